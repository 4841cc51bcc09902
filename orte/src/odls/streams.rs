//! The ranks' standard streams on this host. Knows nothing of lines or tags.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::{posix_openpt, unlockpt};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};

use crate::proto::host::{Event, Stream};

const CHUNK: usize = 64 << 10;
/// The most reads that empty a stream, should a process that is no rank keep filling it.
const LAST_READS: usize = 64;

struct Reader {
    rank: u32,
    stream: Stream,
    file: File,
}

pub struct Streams {
    epoll: Epoll,
    readers: HashMap<u64, Reader>,
    buffer: Vec<u8>,
}

impl Streams {
    pub fn new() -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        Ok(Self { epoll, readers: HashMap::new(), buffer: vec![0; CHUNK] })
    }

    /// Opens a stream, and gives the rank's end. With `terminal` that is a terminal if one can be
    /// had, because C's `stdout` then writes each line as it is printed.
    pub fn open(&mut self, rank: u32, stream: Stream, terminal: bool) -> io::Result<OwnedFd> {
        let (ours, theirs) = match terminal.then(open_terminal) {
            Some(Ok(ends)) => ends,
            _ => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
        };
        fcntl(&ours, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let token = u64::from(rank) * 2 + stream as u64;
        self.epoll.add(&ours, EpollEvent::new(EpollFlags::EPOLLIN, token))?;
        self.readers.insert(token, Reader { rank, stream, file: ours.into() });
        Ok(theirs)
    }

    pub fn is_empty(&self) -> bool {
        self.readers.is_empty()
    }

    /// Reads once from some of the streams that are ready; those left out come first next time.
    pub fn poll(&mut self, events: &mut Vec<Event>) -> io::Result<()> {
        let mut ready = [EpollEvent::empty(); 64];
        let count = self.epoll.wait(&mut ready, EpollTimeout::ZERO)?;
        for event in &ready[..count] {
            self.read(event.data(), events);
        }
        Ok(())
    }

    /// Reads all that has been written. A terminal passes its bytes on in the background, but a read
    /// waits for that before it finds nothing, which `epoll_wait` does not.
    pub fn drain(&mut self, events: &mut Vec<Event>) {
        for token in self.tokens() {
            let _ = (0..LAST_READS).all(|_| self.read(token, events));
        }
    }

    /// Reads what is left, and closes every stream.
    pub fn finish(&mut self, events: &mut Vec<Event>) {
        for token in self.tokens() {
            let _ = (0..LAST_READS).all(|_| self.read(token, events));
            self.close(token, events);
        }
    }

    fn tokens(&self) -> Vec<u64> {
        let mut tokens: Vec<_> = self.readers.keys().copied().collect();
        tokens.sort_unstable();
        tokens
    }

    /// Whether there was anything to read.
    fn read(&mut self, token: u64, events: &mut Vec<Event>) -> bool {
        let Some(Reader { rank, stream, file }) = self.readers.get_mut(&token) else {
            return false;
        };
        match file.read(&mut self.buffer) {
            Ok(count @ 1..) => {
                events.push(Event::Output {
                    rank: *rank,
                    stream: *stream,
                    bytes: self.buffer[..count].into(),
                });
                return true;
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // A terminal reports its end as an error.
            Ok(0) | Err(_) => self.close(token, events),
        }
        false
    }

    fn close(&mut self, token: u64, events: &mut Vec<Event>) {
        if let Some(Reader { rank, stream, file }) = self.readers.remove(&token) {
            let _ = self.epoll.delete(file);
            events.push(Event::Closed { rank, stream });
        }
    }
}

impl AsFd for Streams {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}

/// Both ends of a terminal that changes no byte, and is as large as ours if we have one.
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
