//! The sockets through which tools reach an `mpirun` on their host. Each has an abstract name made
//! from `mpirun`'s process id, so it needs no port and no file. Each end speaks only to its own user.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

/// Containers may share a network namespace and still number their processes alike.
fn stem(door: &str) -> String {
    let namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |file| file.ino());
    format!("{door}-{namespace}-")
}

fn address(door: &str, pid: u32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{}{pid}", stem(door)))
}

/// Opens a door that never blocks.
pub fn open(door: &str, pid: u32) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&address(door, pid)?)?;
    listener.set_nonblocking(true).map(|()| listener)
}

pub fn enter(door: &str, pid: u32) -> io::Result<UnixStream> {
    let stream = UnixStream::connect_addr(&address(door, pid)?)?;
    if !super::is_own_user(&stream) {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "it belongs to another user"));
    }
    Ok(stream)
}

/// The process ids under which such a door is open, ascending.
pub fn owners(door: &str) -> io::Result<Vec<u32>> {
    let (sockets, stem) = (std::fs::read("/proc/net/unix")?, format!(" @{}", stem(door)));
    let sockets = String::from_utf8_lossy(&sockets);
    let pids = sockets.lines().filter_map(|line| line.split_once(&stem)?.1.parse().ok());
    Ok(std::collections::BTreeSet::from_iter(pids).into_iter().collect())
}
