//! Brings the sockets of a host's ranks into one network namespace, if containers have given them
//! several. The first rank makes new sockets for all, and hands them out at a socket in a directory
//! that all share. That socket's file is gone before `MPI_Init` returns.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use super::FILE_TIMEOUT;
use crate::sys::job_socket::{Address, JobSocket, Key};
use crate::sys::netns;

/// The directories that are tried, in order.
const DIRECTORIES: [&str; 4] = ["/dev/shm", "/tmp", "/var/tmp", "."];

/// Identifies the directory that a rank sees under each of the [`DIRECTORIES`]. An entry is 0 if
/// the rank cannot write there.
pub type Directories = [u64; DIRECTORIES.len()];

pub fn directories() -> Directories {
    DIRECTORIES.map(|path| {
        let about = nix::unistd::access(path, nix::unistd::AccessFlags::W_OK).ok();
        let about = about.and_then(|()| std::fs::metadata(path).ok());
        about.map_or(0, |it| it.dev().rotate_left(40) ^ it.ino())
    })
}

/// The path of the socket at which ranks that see these directories meet. `unique` is a random word
/// that all of them know.
pub fn socket_path(seen: &[Directories], unique: u64) -> io::Result<PathBuf> {
    let is_shared = |&at: &usize| seen.iter().all(|it| it[at] != 0 && it[at] == seen[0][at]);
    let at = (0..DIRECTORIES.len()).find(is_shared).ok_or_else(|| {
        io::Error::other(
            "they share no network namespace, and not /dev/shm, /tmp, /var/tmp or the working \
             directory; let their containers share one, or leave sm out of the btl parameter",
        )
    })?;
    Ok(Path::new(DIRECTORIES[at]).join(format!(".skein-{unique:016x}")))
}

/// Makes new sockets for the other ranks, and gives the addresses of all `count` ranks. The first
/// rank calls this, with the addresses of its own two sockets in `own`.
pub fn lead(
    path: &Path,
    key: Key,
    own: [Address; 2],
    count: usize,
) -> io::Result<Vec<[Address; 2]>> {
    let listener = UnixListener::bind(path)?;
    let served = serve(&listener, key, own, count);
    let _ = std::fs::remove_file(path);
    served
}

fn serve(
    listener: &UnixListener,
    key: Key,
    own: [Address; 2],
    count: usize,
) -> io::Result<Vec<[Address; 2]>> {
    let (mut table, mut streams) = (vec![own; count], Vec::new());
    let until = Instant::now() + FILE_TIMEOUT;
    while streams.len() + 1 < count {
        if Instant::now() > until {
            return Err(ErrorKind::TimedOut.into());
        }
        if poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], 1000u16) != Ok(1) {
            continue;
        }
        let (mut stream, _) = listener.accept()?;
        let (mut their_key, mut index) = (Key::default(), [0; 8]);
        let greeted = check_user(&stream).and_then(|()| stream.read_exact(&mut their_key));
        if greeted.and_then(|()| stream.read_exact(&mut index)).is_ok()
            && their_key == key
            && let Some(entry) = table.get_mut(u64::from_le_bytes(index) as usize)
        {
            let sockets = [JobSocket::open(key)?, JobSocket::open(key)?];
            *entry = sockets.each_ref().map(JobSocket::address);
            netns::send(stream.as_fd(), &[0], &sockets.each_ref().map(AsFd::as_fd))?;
            streams.push(stream);
        }
    }
    let bytes = table.as_flattened().as_flattened();
    streams.into_iter().try_for_each(|mut stream| stream.write_all(bytes))?;
    Ok(table)
}

/// Gets new sockets for the rank with this `index` from the first rank. Gives those, and the
/// addresses of all ranks.
pub fn join(
    path: &Path,
    key: Key,
    index: usize,
    count: usize,
) -> io::Result<([JobSocket; 2], Vec<[Address; 2]>)> {
    let until = Instant::now() + FILE_TIMEOUT;
    let mut stream = loop {
        match UnixStream::connect(path) {
            Err(_) if Instant::now() < until => std::thread::sleep(Duration::from_millis(2)),
            stream => break stream?,
        }
    };
    check_user(&stream)?;
    stream.write_all(&[&key[..], &(index as u64).to_le_bytes()].concat())?;
    let [files, wake_socket] = netns::receive(stream.as_fd(), &mut [0])?;
    let mut table = vec![[Address::default(); 2]; count];
    stream.read_exact(table.as_flattened_mut().as_flattened_mut())?;
    Ok(([JobSocket::adopt(files, key)?, JobSocket::adopt(wake_socket, key)?], table))
}

/// Fails unless the other end has our user.
fn check_user(stream: &UnixStream) -> io::Result<()> {
    if getsockopt(stream, PeerCredentials)?.uid() != nix::unistd::geteuid().as_raw() {
        return Err(ErrorKind::PermissionDenied.into());
    }
    stream.set_read_timeout(Some(FILE_TIMEOUT))
}
