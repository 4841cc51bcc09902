//! Copies what a pipe holds and leaves it there. Most jobs never read their standard input, and
//! must not take it from whoever does next, as in a shell's `while read` loop.

use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;

use crate::sys::unread_bytes;

/// The shortest and the longest pause between two looks into the pipe.
const PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(100));

pub struct Peek {
    /// The bytes at the head of the pipe that have been copied.
    seen: usize,
    pause: Duration,
}

impl Peek {
    /// Returns `None` unless `input` is a pipe.
    pub fn new(input: BorrowedFd) -> Option<Self> {
        let is_pipe = fstat(input).is_ok_and(|it| it.st_mode & libc::S_IFMT == libc::S_IFIFO);
        is_pipe.then_some(Self { seen: 0, pause: PAUSES.0 })
    }

    /// The pause before the next look, once the pipe holds data and so is always readable.
    pub fn pause(&self) -> Option<Duration> {
        (self.seen > 0).then_some(self.pause)
    }

    /// The bytes that are new since the last look, and whether the input ends with them.
    pub fn look(&mut self, pipe: BorrowedFd) -> io::Result<(Vec<u8>, bool)> {
        self.pause = PAUSES.1.min(2 * self.pause);
        let mut state = [PollFd::new(pipe, PollFlags::POLLIN)];
        poll(&mut state, PollTimeout::ZERO)?;
        let has_no_writer = state[0].revents().is_some_and(|it| it.contains(PollFlags::POLLHUP));
        let (held, mut bytes) = (unread_bytes(pipe)? as usize, Vec::new());
        if held > self.seen {
            let (mut reader, writer) = io::pipe()?;
            let (from, to) = (pipe.as_raw_fd(), writer.as_raw_fd());
            // SAFETY: both descriptors are open, and the call touches none of our memory.
            match Errno::result(unsafe { libc::tee(from, to, held, libc::SPLICE_F_NONBLOCK) }) {
                Ok(_) | Err(Errno::EAGAIN) => drop(writer),
                Err(errno) => return Err(errno.into()),
            }
            reader.read_to_end(&mut bytes)?;
            bytes.drain(..self.seen.min(bytes.len()));
            self.seen += bytes.len();
        }
        Ok((bytes, has_no_writer && held <= self.seen))
    }

    /// Takes what has been copied out of the pipe.
    pub fn consume(self, pipe: BorrowedFd) -> io::Result<()> {
        let mut bytes = vec![0; self.seen.min(unread_bytes(pipe)? as usize)];
        let mut rest = &mut bytes[..];
        while !rest.is_empty() {
            match nix::unistd::read(pipe, rest)? {
                0 => break,
                count => rest = &mut rest[count..],
            }
        }
        Ok(())
    }
}
