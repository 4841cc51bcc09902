//! The sockets through which tools reach an `mpirun` on their host. Each has an abstract name made
//! from its kind and `mpirun`'s process id, so it needs no port and no file. Each end speaks only
//! to its own user.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

/// A socket's name up to the process id. It includes the pid namespace, since containers may share
/// a network namespace and use the same process ids.
fn prefix(kind: &str) -> String {
    let namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |file| file.ino());
    format!("{kind}-{namespace}-")
}

fn address(kind: &str, pid: u32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{}{pid}", prefix(kind)))
}

/// Opens a non-blocking listener.
pub fn listen(kind: &str, pid: u32) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&address(kind, pid)?)?;
    listener.set_nonblocking(true).map(|()| listener)
}

pub fn connect(kind: &str, pid: u32) -> io::Result<UnixStream> {
    let stream = UnixStream::connect_addr(&address(kind, pid)?)?;
    if !super::is_own_user(&stream) {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "it belongs to another user"));
    }
    Ok(stream)
}

/// The process ids of the `mpirun`s that listen on a socket of this kind, ascending.
pub fn owners(kind: &str) -> io::Result<Vec<u32>> {
    let (sockets, prefix) = (std::fs::read("/proc/net/unix")?, format!(" @{}", prefix(kind)));
    let sockets = String::from_utf8_lossy(&sockets);
    let pids = sockets.lines().filter_map(|line| line.split_once(&prefix)?.1.parse().ok());
    Ok(std::collections::BTreeSet::from_iter(pids).into_iter().collect())
}
