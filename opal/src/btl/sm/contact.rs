//! How the ranks of a host reach each other outside the rings: their addresses, and the passing of
//! shared memory. No parent hands anything down, so this works under any launcher.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::unistd::{Pid, getpid};

use super::FILE_TIMEOUT;
use super::namespaces::{self, Directories};
use crate::class::FastMap;
use crate::sys::cma;
use crate::sys::job_socket::{self, JobSocket, Key};
use crate::sys::netns::Namespace;
use crate::sys::registry::Held;

/// The version of the address, and of the layout of all that is shared.
const VERSION: u8 = 2;

/// What a rank publishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    files: job_socket::Address,
    wake_socket: job_socket::Address,
    pid: i32,
    /// A random word and its address in the rank's memory. A peer reads it to check that `pid`
    /// names this rank, which it may not in another pid namespace.
    cookie: (u64, u64),
    /// The network namespace in which the two sockets' names are valid.
    namespace: Namespace,
    /// One digest of each of the directories in which ranks of several namespaces may meet.
    directories: Directories,
}

impl Address {
    /// The address as opaque bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (value, at) = (self.cookie.0.to_le_bytes(), self.cookie.1.to_le_bytes());
        let (pid, namespace) = (self.pid.to_le_bytes(), self.namespace.to_le_bytes());
        let directories = self.directories.map(u64::to_le_bytes);
        let surroundings = [&namespace, directories.as_flattened()].concat();
        [&[VERSION][..], &self.files, &self.wake_socket, &pid, &value, &at, &surroundings].concat()
    }

    /// Reads what [`Address::to_bytes`] wrote; `None` for anything else, or another version.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&files, rest) = bytes.strip_prefix(&[VERSION])?.split_first_chunk()?;
        let (&wake_socket, rest) = rest.split_first_chunk()?;
        let (&pid, rest) = rest.split_first_chunk()?;
        let (&[value, at, namespace, ref directories @ ..], []) = rest.as_chunks::<8>() else {
            return None;
        };
        let directories = <[[u8; 8]; _]>::try_from(directories).ok()?.map(u64::from_le_bytes);
        let [value, at, namespace] = [value, at, namespace].map(u64::from_le_bytes);
        let (pid, cookie) = (i32::from_le_bytes(pid), (value, at));
        Some(Self { files, wake_socket, pid, cookie, namespace, directories })
    }

    /// The process, if the kernel lets us read it and it is the one that published this.
    pub(super) fn readable_process(&self) -> Option<Pid> {
        let pid = Pid::from_raw(self.pid);
        cma::read_word(pid, self.cookie.1).is_ok_and(|value| value == self.cookie.0).then_some(pid)
    }
}

/// This rank's sockets.
pub struct Contact {
    files: JobSocket,
    wake_socket: Arc<JobSocket>,
    cookie: Box<u64>,
    key: Key,
    namespace: Namespace,
    /// Files that came before they were asked for.
    early: FastMap<u64, Option<Held<File>>>,
}

impl Contact {
    /// Opens the sockets, for the job that has this key.
    pub fn open(key: Key) -> io::Result<Self> {
        let (files, namespace) = JobSocket::open_where(key)?;
        Ok(Self {
            files,
            key,
            namespace,
            wake_socket: Arc::new(JobSocket::open(key)?),
            cookie: Box::new(RandomState::new().hash_one(getpid())),
            early: FastMap::default(),
        })
    }

    /// The address that this rank publishes to its peers.
    pub fn address(&self) -> Address {
        let cookie = (*self.cookie, (&raw const *self.cookie).expose_provenance() as u64);
        let (files, wake_socket) = (self.files.address(), self.wake_socket.address());
        let (namespace, directories) = (self.namespace, namespaces::directories());
        Address { files, wake_socket, pid: getpid().as_raw(), cookie, namespace, directories }
    }

    /// Gives addresses at which these ranks reach each other. If they are in several network
    /// namespaces, all but the first get new sockets. Each calls this with its own index as `me`.
    pub(super) fn share_namespace(
        &mut self,
        me: usize,
        published: &[Address],
    ) -> io::Result<Vec<Address>> {
        let (first, count) = (published[0], published.len());
        // A namespace of zero is unknown, because that rank has no `/proc`.
        let mut known = published.iter().map(|it| it.namespace).filter(|&it| it != 0);
        if known.next().is_none_or(|one| known.all(|other| other == one)) {
            return Ok(published.to_vec());
        }
        let seen = Vec::from_iter(published.iter().map(|it| it.directories));
        let path = namespaces::socket_path(&seen, first.cookie.0)?;
        let table = if me == 0 {
            namespaces::lead(&path, self.key, [first.files, first.wake_socket], count)?
        } else {
            let ([files, wake_socket], table) = namespaces::join(&path, self.key, me, count)?;
            (self.files, self.wake_socket) = (files, Arc::new(wake_socket));
            table
        };
        let moved =
            |(&old, [files, wake_socket]): (_, [_; 2])| Address { files, wake_socket, ..old };
        Ok(published.iter().zip(table).map(moved).collect())
    }

    /// The socket on which peers wake our service thread.
    pub fn wake_socket(&self) -> Arc<JobSocket> {
        Arc::clone(&self.wake_socket)
    }

    /// Wakes a peer's service thread. A lost datagram does no harm, since a rank that waits sends
    /// another.
    pub(super) fn wake_service_thread(&self, peer: &Address) {
        let _ = self.files.send(peer.wake_socket, 0, None);
    }

    /// Sends `file` to `peer` under `label`. The error is `WouldBlock` while the peer has no room.
    pub fn send_file(&mut self, peer: &Address, label: u64, file: Option<&File>) -> io::Result<()> {
        // The peer may be waiting for room to send a file to us.
        self.collect()?;
        self.files.send(peer.files, label, file.map(File::as_fd))
    }

    /// Takes the file that a peer sends under `label`. The error is `WouldBlock` until it has come.
    pub fn take_file(&mut self, label: u64) -> io::Result<Held<File>> {
        self.collect()?;
        let file = self.early.remove(&label).ok_or(io::ErrorKind::WouldBlock)?;
        file.ok_or_else(|| Errno::EMFILE.into())
    }

    fn collect(&mut self) -> io::Result<()> {
        while let Some(datagram) = self.files.receive()? {
            self.early.insert(datagram.label, datagram.file);
        }
        Ok(())
    }

    /// Repeats an attempt that would block, after each datagram or pause, until [`FILE_TIMEOUT`].
    pub(super) fn retry<T>(
        &mut self,
        pause_millis: u16,
        mut attempt: impl FnMut(&mut Self) -> io::Result<T>,
    ) -> io::Result<T> {
        let deadline = Instant::now() + FILE_TIMEOUT;
        loop {
            match attempt(self) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                done => return done,
            }
            if Instant::now() > deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            match poll(&mut [PollFd::new(self.files.as_fd(), PollFlags::POLLIN)], pause_millis) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_survives_its_encoding_and_nothing_else_decodes() {
        let address = Contact::open([0; 16]).unwrap().address();
        let mut bytes = address.to_bytes();
        assert_eq!(Address::from_bytes(&bytes), Some(address));
        assert!((0..bytes.len()).all(|len| Address::from_bytes(&bytes[..len]).is_none()));
        bytes[0] += 1;
        assert_eq!(Address::from_bytes(&bytes), None);
    }

    #[test]
    fn a_process_that_lacks_the_cookie_is_not_read() {
        let contact = Contact::open([0; 16]).unwrap();
        let mut address = contact.address();
        address.cookie.0 ^= 1;
        assert_eq!(address.readable_process(), None);
    }
}
