//! A rank's connection to `mpirun`. It pairs requests with replies, and does not interpret them.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, SockType, UnixAddr};
use opal::help::{Error, Result};
use opal::sys::netns;

use crate::proto::frame;
use crate::proto::rank::{self, Reply, Request};
use crate::util::lock;

/// How long a request that depends on no other rank may go unanswered.
const REPLY_TIMEOUT: Duration = Duration::from_secs(300);
/// How long an aborting rank waits to hear that its message has arrived.
const ABORT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Link {
    stream: UnixStream,
    /// Held while a frame is written, so that an abort from another thread cannot split it.
    writing: Mutex<()>,
    inbox: Mutex<Inbox>,
    /// Notified whenever a thread stops reading.
    read: Condvar,
}

/// One thread at a time reads the socket, and leaves the other threads' replies here.
#[derive(Default)]
struct Inbox {
    has_reader: bool,
    replies: Vec<Reply>,
}

/// A new connection to the `mpirun` or daemon with this socket.
pub(super) fn connect(server: &str) -> Result<UnixStream> {
    let connect = || {
        let stream = UnixStream::from(netns::socket(SockType::Stream)?.0);
        socket::connect(stream.as_raw_fd(), &UnixAddr::new_abstract(server.as_bytes())?)?;
        if !crate::sys::is_own_user(&stream) {
            return Err(io::Error::other("it belongs to another user"));
        }
        stream.set_write_timeout(Some(REPLY_TIMEOUT))?;
        Ok(stream)
    };
    // In another network namespace the socket's name is not found, but the inherited PMI socket
    // still reaches the launcher.
    let connected = connect().or_else(|error| match crate::client::pmi::offered_socket() {
        Some(lender) if error.kind() == io::ErrorKind::ConnectionRefused => {
            lender.set_read_timeout(Some(REPLY_TIMEOUT))?;
            netns::borrow_from(Some(lender));
            connect().map_err(|_| error)
        }
        _ => Err(error),
    });
    connected.map_err(|error: io::Error| {
        Error::new(format_args!(
            "cannot reach the mpirun that started this program: {error}; a rank must keep \
                 mpirun's user, and its network namespace or the descriptor PMI_FD, and a program \
                 that is to run alone must not inherit {}",
            rank::SERVER_VARIABLE
        ))
    })
}

impl Link {
    pub fn connect(server: &str) -> Result<Self> {
        let (writing, inbox, read) = Default::default();
        Ok(Self { stream: connect(server)?, writing, inbox, read })
    }

    /// Sends `request` and waits for its reply. The caller must not run another request at the same
    /// time whose reply could be taken for this one's.
    pub fn ask(&self, request: &Request) -> Result<Reply> {
        let timeout = match request {
            // Other ranks may take any time to arrive. `mpirun` bounds this wait: it ends the job
            // when one of them no longer can, or at `--timeout`.
            Request::Fence { .. } | Request::Spawn(_) => None,
            Request::Abort { .. } | Request::Unreachable { .. } => Some(ABORT_TIMEOUT),
            Request::Join { .. }
            | Request::Attach { .. }
            | Request::Fetch { .. }
            | Request::Service(_)
            | Request::Note(_)
            | Request::Finalize => Some(REPLY_TIMEOUT),
        };
        match self.exchange(request, timeout) {
            Ok(Reply::Refused(why)) => Err(Error::new(why)),
            Ok(reply) => Ok(reply),
            Err(error) => Err(Error::new(format_args!("mpirun does not answer: {error}"))),
        }
    }

    /// Sends a request, and waits for no reply.
    pub fn tell(&self, request: &Request) -> io::Result<()> {
        let _writing = lock(&self.writing);
        (&self.stream).write_all(&frame::encode(request))
    }

    /// Whether a short request could be sent without waiting.
    pub fn has_room(&self) -> bool {
        poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1)
    }

    fn exchange(&self, request: &Request, timeout: Option<Duration>) -> io::Result<Reply> {
        self.tell(request)?;
        let mut inbox = lock(&self.inbox);
        loop {
            if let Some(at) = inbox.replies.iter().position(|it| request.is_answered_by(it)) {
                return Ok(inbox.replies.remove(at));
            }
            if inbox.has_reader {
                let woken = self.read.wait_timeout(inbox, timeout.unwrap_or(Duration::MAX));
                let wait;
                (inbox, wait) = woken.unwrap_or_else(PoisonError::into_inner);
                if wait.timed_out() {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                continue;
            }
            inbox.has_reader = true;
            drop(inbox);
            let timed = self.stream.set_read_timeout(timeout);
            let reply = timed.and_then(|()| frame::receive_exactly(&self.stream, usize::MAX));
            inbox = lock(&self.inbox);
            inbox.has_reader = false;
            self.read.notify_all();
            inbox.replies.push(reply?);
        }
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fetch_is_answered_while_another_thread_waits_in_a_fence() {
        let (stream, mut launcher) = UnixStream::pair().unwrap();
        launcher.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let (writing, inbox, read) = Default::default();
        let link = Link { stream, writing, inbox, read };
        let fetched = Reply::Fetched(vec![(3, Default::default())]);
        std::thread::scope(|scope| {
            let fence = scope.spawn(|| link.ask(&Request::Fence { values: Default::default() }));
            frame::receive::<Request>(&launcher).unwrap();
            let fetch = scope.spawn(|| link.ask(&Request::Fetch { rank: 3 }));
            frame::receive::<Request>(&launcher).unwrap();
            launcher.write_all(&frame::encode(&fetched)).unwrap();
            assert_eq!(fetch.join().unwrap().unwrap(), fetched);
            launcher.write_all(&frame::encode(&Reply::Fenced(Vec::new()))).unwrap();
            assert_eq!(fence.join().unwrap().unwrap(), Reply::Fenced(Vec::new()));
        });
    }
}
