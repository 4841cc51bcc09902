//! The ranks' standard streams on this host. Knows nothing of lines or tags.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::{posix_openpt, unlockpt};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};

use crate::proto::host::{Event, Stream};
use crate::reactor::{Group, Interest, Reactor, Watched};

const CHUNK: usize = 64 << 10;
/// The most reads in one turn of the loop, which bounds the output that the turn has to hold.
const READS_PER_TURN: usize = 64;
/// The most reads with which a stream is emptied, in case some other process keeps filling it.
const LAST_READS: usize = 64;

/// A rank and one of its streams.
type Source = (u32, Stream);

pub struct Streams {
    group: Group<Source>,
    readers: BTreeMap<Source, Watched<File>>,
    buffer: Vec<u8>,
}

impl Streams {
    pub fn new(reactor: &Reactor) -> Self {
        Self { group: reactor.group(), readers: BTreeMap::new(), buffer: vec![0; CHUNK] }
    }

    /// Opens a stream, and returns the rank's end. With `terminal`, that is a pseudo-terminal if
    /// one is available, because C's `stdout` then writes each line as it is printed.
    pub fn open(&mut self, rank: u32, stream: Stream, terminal: bool) -> io::Result<OwnedFd> {
        let (ours, theirs) = match terminal.then(open_terminal) {
            Some(Ok(ends)) => ends,
            _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
        };
        fcntl(&ours, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let reader = self.group.watch(ours.into(), (rank, stream), Interest::ReadOnce)?;
        self.readers.insert((rank, stream), reader);
        Ok(theirs)
    }

    pub fn is_empty(&self) -> bool {
        self.readers.is_empty()
    }

    /// Whether a stream waits to be read. The reactor does not report it again until it has been.
    pub fn has_ready(&self) -> bool {
        self.group.has_ready()
    }

    /// Reads once from some of the streams that are ready; those left out come first next time.
    pub fn poll(&mut self, events: &mut Vec<Event>) -> io::Result<()> {
        for _ in 0..READS_PER_TURN {
            let Some(source) = self.group.next_ready() else { break };
            self.read(source, events);
            if let Some(reader) = self.readers.get_mut(&source) {
                reader.set_interest(Interest::ReadOnce)?;
            }
        }
        Ok(())
    }

    /// Reads all that has been written, without asking the reactor. A terminal passes its bytes on
    /// in the background, and a read waits for that, whereas the reactor would miss them.
    pub fn drain(&mut self, events: &mut Vec<Event>) {
        for source in Vec::from_iter(self.readers.keys().copied()) {
            let _ = (0..LAST_READS).all(|_| self.read(source, events));
        }
    }

    /// Reads what is left, and closes every stream.
    pub fn finish(&mut self, events: &mut Vec<Event>) {
        self.drain(events);
        let open = std::mem::take(&mut self.readers).into_keys();
        events.extend(open.map(|(rank, stream)| Event::Closed { rank, stream }));
    }

    /// Reads once from a stream, and returns whether it had any bytes.
    fn read(&mut self, (rank, stream): Source, events: &mut Vec<Event>) -> bool {
        let Some(reader) = self.readers.get_mut(&(rank, stream)) else { return false };
        match reader.read(&mut self.buffer) {
            Ok(count @ 1..) => {
                events.push(Event::Output { rank, stream, bytes: self.buffer[..count].into() });
                return true;
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // A terminal reports its end as an error.
            Ok(0) | Err(_) => {
                self.readers.remove(&(rank, stream));
                events.push(Event::Closed { rank, stream });
            }
        }
        false
    }
}

/// Opens both ends of a raw pseudo-terminal, which has the size of our own terminal if we have one.
fn open_terminal() -> Result<(OwnedFd, OwnedFd), Errno> {
    let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let ours = posix_openpt(flags)?;
    unlockpt(&ours)?;
    let mut size = libc::winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: each request gets the argument that it documents, and the last returns a descriptor
    // that nothing else owns.
    let theirs = unsafe {
        libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &mut size);
        libc::ioctl(ours.as_raw_fd(), libc::TIOCSWINSZ, &size);
        OwnedFd::from_raw_fd(Errno::result(libc::ioctl(
            ours.as_raw_fd(),
            libc::TIOCGPTPEER,
            flags.bits(),
        ))?)
    };
    let mut modes = tcgetattr(&theirs)?;
    cfmakeraw(&mut modes);
    tcsetattr(&theirs, SetArg::TCSANOW, &modes)?;
    Ok((ours.into(), theirs))
}
