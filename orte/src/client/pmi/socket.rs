//! The connection to a PMI server. Moves bytes, and knows nothing of what they say.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, UnixAddr, getpeername, recv, send};
use opal::sys::registry::Held;

use crate::util::lock;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an aborting rank waits for the launcher to read what it wrote earlier.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// How long an aborting rank waits to be ended by the launcher.
const ABORT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Socket {
    stream: Held<OwnedFd>,
    /// Held while a request is written, so that an abort from another thread cannot split it.
    writing: Mutex<()>,
}

impl Socket {
    pub fn new(stream: impl Into<OwnedFd>) -> Self {
        Self { stream: Held::new(stream.into()), writing: Mutex::new(()) }
    }

    /// The socket that the launcher left open as `number`. Programs that we run do not inherit it.
    pub fn inherited(number: RawFd) -> io::Result<Self> {
        // SAFETY: this touches no memory, and fails if `number` is not open.
        let copy = Errno::result(unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) })?;
        // SAFETY: the copy is new, so nothing else owns it.
        let copy = unsafe { OwnedFd::from_raw_fd(copy) };
        // If the variable outlived the socket, the number may now be a file of the program's.
        getpeername::<UnixAddr>(copy.as_raw_fd())?;
        // SAFETY: the call touches no memory, and `number` is open.
        Errno::result(unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) })?;
        Ok(Self::new(copy))
    }

    /// Connects to `HOST:PORT`.
    pub fn connect(address: &str) -> io::Result<Self> {
        let mut failure = io::Error::other("the host has no address");
        for address in address.to_socket_addrs()? {
            match TcpStream::connect_timeout(&address, CONNECT_TIMEOUT) {
                Ok(stream) => return stream.set_nodelay(true).map(|()| Self::new(stream)),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Writes a request. It is short enough to go in one call, which Slurm demands.
    pub fn send(&self, request: &[u8]) -> io::Result<()> {
        let _writing = lock(&self.writing);
        self.write(request)
    }

    /// Appends the next bytes that arrive.
    pub fn receive(&self, received: &mut Vec<u8>, deadline: Option<Instant>) -> io::Result<()> {
        let mut chunk = [0; 4096];
        loop {
            self.wait(PollFlags::POLLIN, deadline)?;
            match recv(self.stream.as_raw_fd(), &mut chunk, MsgFlags::MSG_DONTWAIT) {
                Ok(0) => return Err(io::Error::other("it closed the connection")),
                Ok(count) => {
                    received.extend_from_slice(&chunk[..count]);
                    return Ok(());
                }
                Err(Errno::EINTR | Errno::EAGAIN) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Writes the request that ends the job, even while another thread awaits a reply, and gives
    /// the launcher time to act on it.
    pub fn send_last(&self, request: &[u8]) {
        let _writing = lock(&self.writing);
        // Hydra discards output that it has not read when it ends a job, and Slurm overlooks a
        // request that it reads together with the one before.
        let queues = [
            (libc::STDOUT_FILENO, libc::FIONREAD),
            (libc::STDERR_FILENO, libc::FIONREAD),
            (self.stream.as_raw_fd(), libc::TIOCOUTQ),
        ];
        let holds_bytes = |&(descriptor, query)| {
            let mut count: libc::c_int = 0;
            // SAFETY: both queries write one int.
            unsafe { libc::ioctl(descriptor, query, &raw mut count) == 0 && count > 0 }
        };
        let start = Instant::now();
        while queues.iter().any(holds_bytes) && start.elapsed() < DRAIN_TIMEOUT {
            std::thread::sleep(Duration::from_millis(1));
        }
        if self.write(request).is_ok() {
            // If we left first, Hydra would report a crash in place of the abort's code.
            let hang_up = PollFlags::from_bits_retain(libc::POLLRDHUP);
            let _ = self.wait(hang_up, Some(Instant::now() + ABORT_TIMEOUT));
        }
    }

    fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match send(self.stream.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL) {
                Ok(count) => bytes = &bytes[count..],
                Err(Errno::EINTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn wait(&self, event: PollFlags, deadline: Option<Instant>) -> io::Result<()> {
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let timeout = left.and_then(|left| PollTimeout::try_from(left).ok());
            match poll(
                &mut [PollFd::new(self.as_fd(), event)],
                timeout.unwrap_or(PollTimeout::NONE),
            ) {
                Ok(0) => return Err(io::Error::other("it does not answer")),
                Ok(_) => return Ok(()),
                Err(Errno::EINTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
