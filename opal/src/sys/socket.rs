//! Reads and writes of a socket as bare system calls. libc's wrappers are cancellation points,
//! which costs two locked instructions each in a process that has threads.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::{MSG_NOSIGNAL, SYS_recvfrom, SYS_sendto, syscall};

fn length(result: libc::c_long) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// Receives into `out`, as `recv` does.
#[inline]
pub fn receive(socket: BorrowedFd<'_>, out: &mut [u8]) -> io::Result<usize> {
    let (fd, none) = (socket.as_raw_fd(), 0usize);
    // SAFETY: the slice is valid for its length, and no address is asked for.
    length(unsafe { syscall(SYS_recvfrom, fd, out.as_mut_ptr(), out.len(), 0, none, none) })
}

/// Sends `bytes` as `send` does, but never raises SIGPIPE.
#[inline]
pub fn send(socket: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    let (fd, none) = (socket.as_raw_fd(), 0usize);
    // SAFETY: the slice is valid for its length, and no address is given.
    length(unsafe {
        syscall(SYS_sendto, fd, bytes.as_ptr(), bytes.len(), MSG_NOSIGNAL, none, none)
    })
}
