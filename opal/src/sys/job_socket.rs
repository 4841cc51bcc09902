//! Datagrams between the processes of one job on one host, each with a label and perhaps a file.
//!
//! The sockets are abstract, so they leave nothing on disk. Anyone on the host can write to such a
//! socket, so a datagram counts only if it comes from our user and carries the job's key.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{
    self, ControlMessage, ControlMessageOwned, MsgFlags, SockType, UnixAddr, UnixCredentials,
    sockopt,
};
use nix::unistd::getuid;

use super::netns::{self, Namespace};
use super::registry::Held;

/// The secret that the processes of a job share.
pub type Key = [u8; 16];

/// The name of a [`JobSocket`], as the kernel chose it.
pub type Address = [u8; 5];

const DATAGRAM_LEN: usize = size_of::<Key>() + size_of::<u64>();

/// What a [`JobSocket`] received.
#[derive(Debug)]
pub struct Datagram {
    /// The label that the sender gave it.
    pub label: u64,
    /// Its file; `None` if it had none, or if this process has no descriptor left for it.
    pub file: Option<Held<File>>,
}

/// A socket that never blocks.
#[derive(Debug)]
pub struct JobSocket {
    socket: Held<OwnedFd>,
    address: Address,
    key: Key,
}

impl JobSocket {
    /// Opens a socket under a new name.
    pub fn open(key: Key) -> io::Result<Self> {
        Ok(Self::open_where(key)?.0)
    }

    /// Opens a socket under a new name, and gives the network namespace in which that name is
    /// valid.
    pub(crate) fn open_where(key: Key) -> io::Result<(Self, Namespace)> {
        let (socket, namespace) = netns::socket(SockType::Datagram)?;
        fcntl(&socket, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        socket::setsockopt(&socket, sockopt::PassCred, &true)?;
        socket::bind(socket.as_raw_fd(), &UnixAddr::new_unnamed())?;
        Ok((Self::adopt(socket, key)?, namespace))
    }

    /// Takes over a socket that another process has opened with [`JobSocket::open`].
    pub(crate) fn adopt(socket: OwnedFd, key: Key) -> io::Result<Self> {
        let bound: UnixAddr = socket::getsockname(socket.as_raw_fd())?;
        let address = bound.as_abstract().and_then(|name| name.try_into().ok());
        let address = address.ok_or_else(|| io::Error::other("the socket got no name"))?;
        Ok(Self { socket: Held::new(socket), address, key })
    }

    /// The address at which others reach this socket.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Sends a datagram. `WouldBlock` means that too many are on their way: try again later.
    pub fn send(&self, to: Address, label: u64, file: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let label = label.to_le_bytes();
        let text = [IoSlice::new(&self.key), IoSlice::new(&label)];
        let files = file.map(|file| [file.as_raw_fd()]);
        let rights = files.as_ref().map(|files| ControlMessage::ScmRights(files));
        let (socket, to) = (self.as_fd().as_raw_fd(), UnixAddr::new_abstract(&to)?);
        match socket::sendmsg(socket, &text, rights.as_slice(), MsgFlags::MSG_NOSIGNAL, Some(&to)) {
            Err(Errno::ETOOMANYREFS) => Err(io::ErrorKind::WouldBlock.into()),
            result => Ok(result.map(drop)?),
        }
    }

    /// Takes the next datagram from a process of the job, and drops any others that come before it.
    pub fn receive(&self) -> io::Result<Option<Datagram>> {
        loop {
            let mut text = [0; DATAGRAM_LEN + 1];
            let mut parts = [IoSliceMut::new(&mut text)];
            // Room for as many descriptors as a datagram can carry, so that all can be closed.
            let mut control = nix::cmsg_space!(UnixCredentials, [RawFd; 253]);
            let (socket, flags) = (self.as_fd().as_raw_fd(), MsgFlags::MSG_CMSG_CLOEXEC);
            let message = match socket::recvmsg::<()>(socket, &mut parts, Some(&mut control), flags)
            {
                Err(Errno::EAGAIN) => return Ok(None),
                result => result?,
            };
            // The control data is cut short only when no descriptor is free. Such a datagram has no
            // file to trust, and its key still shows who sent it.
            let mut same_user = message.flags.contains(MsgFlags::MSG_CTRUNC);
            let mut file = None;
            for part in message.cmsgs().into_iter().flatten() {
                match part {
                    ControlMessageOwned::ScmCredentials(sender) => {
                        same_user = sender.uid() == getuid().as_raw();
                    }
                    ControlMessageOwned::ScmRights(descriptors) => {
                        for descriptor in descriptors {
                            // SAFETY: the kernel has just made this descriptor for us.
                            file = Some(Held::new(unsafe { File::from_raw_fd(descriptor) }));
                        }
                    }
                    _ => {}
                }
            }
            if same_user
                && message.bytes == DATAGRAM_LEN
                && let Some(label) = text.strip_prefix(&self.key).and_then(<[u8]>::first_chunk)
            {
                return Ok(Some(Datagram { label: u64::from_le_bytes(*label), file }));
            }
        }
    }
}

impl AsFd for JobSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::super::memfd;
    use super::*;

    #[test]
    fn delivers_files_from_the_job_and_drops_those_of_outsiders() {
        let [member, outsider, receiver] = [1, 2, 1].map(|key| JobSocket::open([key; 16]).unwrap());
        let file = memfd::create(123).unwrap();
        outsider.send(receiver.address(), 5, Some(file.as_fd())).unwrap();
        member.send(receiver.address(), 7, Some(file.as_fd())).unwrap();
        let datagram = receiver.receive().unwrap().unwrap();
        assert_eq!(datagram.label, 7);
        assert_eq!(datagram.file.unwrap().metadata().unwrap().len(), 123);
        assert!(receiver.receive().unwrap().is_none());
    }
}
