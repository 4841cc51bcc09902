//! A connection that has passed the handshake, which is encrypted if either end asked for that.

use std::fmt;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::sys::socket::{MsgFlags, sendmsg};

use super::noise::Cipher;
use super::records::Records;
use crate::sys::registry::Held;
use crate::sys::socket;

/// A non-blocking stream whose writes never raise SIGPIPE. It asks two things of its user:
/// - after `WouldBlock`, the next write must begin with the same bytes;
/// - it is readable whenever [`has_input`](Self::has_input) says so, whatever its descriptor says.
pub struct Socket {
    stream: Held<TcpStream>,
    records: Option<Box<Records>>,
}

/// Reads and writes the socket's bytes as they are, with no encryption.
struct Raw<'a>(BorrowedFd<'a>);

impl Read for Raw<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        socket::receive(self.0, out)
    }
}

impl Write for Raw<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        socket::send(self.0, bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket {
    pub(super) fn new(stream: Held<TcpStream>, cipher: Option<Cipher>) -> Self {
        Self { stream, records: cipher.map(|cipher| Box::new(Records::new(cipher))) }
    }

    /// Whether bytes have been taken from the descriptor and wait to be read.
    #[inline]
    pub fn has_input(&self) -> bool {
        self.records.as_ref().is_some_and(|records| records.has_input())
    }

    /// The address of the other end.
    pub fn peer_address(&self) -> io::Result<SocketAddr> {
        self.stream.peer_addr()
    }

    /// The interface that has the address of this end.
    pub fn interface(&self) -> Option<String> {
        let ours = self.stream.local_addr().ok()?.ip().to_canonical();
        let mut interfaces = super::interfaces::list().ok()?.into_iter();
        interfaces.find(|it| it.subnet.address == ours).map(|it| it.name)
    }

    /// Ends the connection. Dropping the socket is not enough while a forked child holds it too.
    pub fn shut_down(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

impl Read for Socket {
    #[inline]
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut raw = Raw(self.stream.as_fd());
        match &mut self.records {
            None => raw.read(out),
            Some(records) => records.read(raw, out),
        }
    }

    fn read_vectored(&mut self, parts: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        match self.records {
            None => (&*self.stream).read_vectored(parts),
            Some(_) => parts.iter_mut().find(|it| !it.is_empty()).map_or(Ok(0), |it| self.read(it)),
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    #[inline]
    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let fd = self.stream.as_fd();
        match (&mut self.records, parts) {
            (Some(records), _) => records.write(Raw(fd), parts),
            (None, [only]) => Raw(fd).write(only),
            (None, _) => {
                Ok(sendmsg::<()>(fd.as_raw_fd(), parts, &[], MsgFlags::MSG_NOSIGNAL, None)?)
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let secrecy = if self.records.is_some() { "encrypted" } else { "not encrypted" };
        write!(f, "{:?}, {secrecy}", *self.stream)
    }
}
