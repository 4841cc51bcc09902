//! Unix sockets across network namespaces. An abstract name exists in one namespace only, and a
//! socket stays in the namespace that it was made in, whoever uses it. So a process in a container
//! borrows sockets from one outside, over a stream that the two share.

use std::io::{self, IoSlice, IoSliceMut, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use nix::errno::Errno;
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType,
};

use super::lock;

/// The lines that ask for each type of socket.
const REQUESTS: [(SockType, &[u8]); 2] = [
    (SockType::Stream, b"cmd=skein_socket_1 type=stream\n"),
    (SockType::Datagram, b"cmd=skein_socket_1 type=datagram\n"),
];

/// Names a network namespace on this host. It is 0 where `/proc` does not tell.
pub type Namespace = u64;

static LENDER: Mutex<Option<UnixStream>> = Mutex::new(None);

/// Makes [`socket()`] ask the other end of `stream` for sockets from now on. With `None`, it asks
/// the kernel again.
pub fn borrow_from(stream: Option<UnixStream>) {
    *lock(&LENDER) = stream;
}

/// A new Unix socket, and its namespace.
pub fn socket(kind: SockType) -> io::Result<(OwnedFd, Namespace)> {
    let lender = lock(&LENDER);
    let Some(mut stream) = lender.as_ref() else { return own_socket(kind) };
    let request = REQUESTS.iter().find(|(known, _)| *known == kind);
    stream.write_all(request.ok_or(io::ErrorKind::Unsupported)?.1)?;
    let mut namespace = [0; 8];
    let [socket] = receive(stream.as_fd(), &mut namespace)?;
    Ok((socket, Namespace::from_le_bytes(namespace)))
}

/// If `request` asks for a socket, sends one on `stream` and gives true.
pub fn lend(stream: BorrowedFd<'_>, request: &[u8]) -> io::Result<bool> {
    let Some(&(kind, _)) = REQUESTS.iter().find(|(_, line)| *line == request) else {
        return Ok(false);
    };
    let (socket, namespace) = own_socket(kind)?;
    send(stream, &namespace.to_le_bytes(), &[socket.as_fd()]).map(|()| true)
}

fn own_socket(kind: SockType) -> io::Result<(OwnedFd, Namespace)> {
    let socket = socket::socket(AddressFamily::Unix, kind, SockFlag::SOCK_CLOEXEC, None)?;
    Ok((socket, std::fs::metadata("/proc/self/ns/net").map_or(0, |it| it.ino())))
}

/// Sends a few bytes with some descriptors, without waiting.
pub(crate) fn send(stream: BorrowedFd<'_>, bytes: &[u8], files: &[BorrowedFd]) -> io::Result<()> {
    let files = Vec::from_iter(files.iter().map(AsRawFd::as_raw_fd));
    let (text, rights) = ([IoSlice::new(bytes)], [ControlMessage::ScmRights(&files)]);
    let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
    Ok(socket::sendmsg::<()>(stream.as_raw_fd(), &text, &rights, flags, None).map(drop)?)
}

/// Receives what [`send`] sent.
pub(crate) fn receive<const N: usize>(
    stream: BorrowedFd<'_>,
    bytes: &mut [u8],
) -> io::Result<[OwnedFd; N]> {
    let len = bytes.len();
    let (mut parts, mut control) = ([IoSliceMut::new(bytes)], nix::cmsg_space!([RawFd; N]));
    loop {
        let (stream, flags) = (stream.as_raw_fd(), MsgFlags::MSG_CMSG_CLOEXEC);
        let message = match socket::recvmsg::<()>(stream, &mut parts, Some(&mut control), flags) {
            Err(Errno::EINTR) => continue,
            message => message?,
        };
        let mut files = Vec::new();
        for part in message.cmsgs()? {
            if let ControlMessageOwned::ScmRights(numbers) = part {
                // SAFETY: the kernel has just made these descriptors for us.
                files.extend(numbers.into_iter().map(|it| unsafe { OwnedFd::from_raw_fd(it) }));
            }
        }
        let files = files.try_into().ok().filter(|_| message.bytes == len);
        return files.ok_or_else(|| io::Error::other("no socket came"));
    }
}
