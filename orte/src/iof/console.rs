//! `mpirun`'s own standard output and error, written in order and without blocking, so that a
//! stalled reader cannot keep a signal or a time limit from ending the job. Knows nothing of ranks.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Stderr, Stdout};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;

use crate::proto::host::Stream;

pub struct Console {
    stdout: Stdout,
    stderr: Stderr,
    /// For each stream that leads to a regular file, which never keeps a writer waiting: that file,
    /// and whether it is appended to.
    files: [Option<(File, bool)>; 2],
    /// Streams whose output is now thrown away.
    abandoned: [bool; 2],
    queue: VecDeque<(Stream, Vec<u8>)>,
    /// How much of the first entry has been written.
    written: usize,
    backlog: usize,
}

impl Console {
    pub fn new() -> Self {
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let files = [stdout.as_fd(), stderr.as_fd()].map(|fd| {
            fstat(fd).ok().filter(|file| file.st_mode & libc::S_IFMT == libc::S_IFREG)?;
            let appends = fcntl(fd, FcntlArg::F_GETFL).ok()? & libc::O_APPEND != 0;
            Some((fd.try_clone_to_owned().ok()?.into(), appends))
        });
        let queue = VecDeque::new();
        Self { stdout, stderr, files, abandoned: [false; 2], queue, written: 0, backlog: 0 }
    }

    /// Whether both streams lead to the same terminal, pipe or file.
    pub fn is_one_destination(&self) -> bool {
        let identity = |stream| fstat(self.fd(stream)).map(|file| (file.st_dev, file.st_ino));
        identity(Stream::Stdout) == identity(Stream::Stderr)
    }

    /// The regular file that a stream leads to, and whether it is appended to.
    pub fn file(&self, stream: Stream) -> Option<(&File, bool)> {
        let file =
            self.files[stream as usize].as_ref().filter(|_| !self.abandoned[stream as usize]);
        file.map(|(file, appends)| (file, *appends))
    }

    /// A path by which this process can reopen the regular file that a stream leads to.
    pub fn path(&self, stream: Stream) -> Option<PathBuf> {
        self.file(stream).map(|_| super::inherited::link(self.fd(stream).as_raw_fd()).into())
    }

    pub fn queue(&mut self, stream: Stream, bytes: Vec<u8>) {
        if !self.abandoned[stream as usize] {
            self.backlog += bytes.len();
            self.queue.push_back((stream, bytes));
        }
    }

    /// The bytes still to be written.
    pub fn backlog(&self) -> usize {
        self.backlog
    }

    /// The descriptor that the queued bytes wait for.
    pub fn blocked(&self) -> Option<BorrowedFd<'_>> {
        self.queue.front().map(|(stream, _)| self.fd(*stream))
    }

    /// Writes as much as it can without blocking. A stream that fails is abandoned, and so fails once.
    pub fn write(&mut self) -> Result<(), Errno> {
        while let Some((stream, bytes)) = self.queue.front() {
            let (fd, mut rest) = (self.fd(*stream), &bytes[self.written..]);
            if self.file(*stream).is_none() {
                // Other processes share the descriptor, so it must stay blocking. Once it polls as
                // writable, it takes `PIPE_BUF` bytes without blocking.
                if poll(&mut [PollFd::new(fd, PollFlags::POLLOUT)], PollTimeout::ZERO) != Ok(1) {
                    break;
                }
                rest = &rest[..rest.len().min(libc::PIPE_BUF)];
            }
            match nix::unistd::write(fd, rest) {
                Ok(count) => {
                    self.backlog -= count;
                    self.written += count;
                    if self.written == bytes.len() {
                        self.queue.pop_front();
                        self.written = 0;
                    }
                }
                Err(Errno::EAGAIN | Errno::EINTR) => break,
                Err(errno) => {
                    self.abandon_blocked();
                    return Err(errno);
                }
            }
        }
        Ok(())
    }

    /// Gives up on the stream that is to be written next.
    pub fn abandon_blocked(&mut self) {
        if let Some(&(lost, _)) = self.queue.front() {
            self.abandon(lost);
        }
    }

    /// Throws away a stream's output from now on.
    pub fn abandon(&mut self, lost: Stream) {
        if self.queue.front().is_some_and(|(stream, _)| *stream == lost) {
            self.written = 0;
        }
        self.abandoned[lost as usize] = true;
        self.queue.retain(|(stream, _)| *stream != lost);
        self.backlog =
            self.queue.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() - self.written;
    }

    fn fd(&self, stream: Stream) -> BorrowedFd<'_> {
        match stream {
            Stream::Stdout => self.stdout.as_fd(),
            Stream::Stderr => self.stderr.as_fd(),
        }
    }
}
