//! What the runtime asks of the operating system and of the host that it runs on. Knows nothing of
//! jobs, ranks or messages.

pub(crate) mod ancestry;
pub(crate) mod host_variables;
pub(crate) mod inode;
pub(crate) mod maps;
pub(crate) mod tool_socket;
pub mod topology;

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;
use opal::help::Result;

use crate::error;

/// The name that the kernel has for this host.
pub(crate) fn hostname() -> String {
    nix::unistd::gethostname().map_or("localhost".into(), |name| name.to_string_lossy().into())
}

/// This process's open descriptors. The list includes the listing's own, which is closed by now.
pub(crate) fn open_numbers() -> Vec<std::os::fd::RawFd> {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Random bytes from the kernel, for keys and identities.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| error!("the system gives no random bytes: {error}"))?;
    Ok(bytes)
}

/// The device and inode of the file that `path` leads to.
pub(crate) fn file_key(path: impl AsRef<Path>) -> Option<(u64, u64)> {
    std::fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

/// Our working directory, by the user's own path if that is known: where a link leads may differ
/// from host to host.
pub(crate) fn working_directory() -> Result<OsString> {
    let real = std::env::current_dir()
        .map_err(|error| error!("cannot find the working directory: {error}; change to another"))?;
    let typed = std::env::var_os("PWD")
        .filter(|typed| Path::new(typed).is_absolute() && file_key(typed) == file_key(&real));
    Ok(typed.unwrap_or(real.into()))
}

/// How many bytes a pipe holds, given either end.
pub fn unread_bytes(pipe: BorrowedFd) -> io::Result<u64> {
    let mut count: libc::c_int = 0;
    // SAFETY: the request writes one `int`.
    Errno::result(unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &mut count) })?;
    Ok(count as u64)
}

/// Reads a signal's name, with or without SIG, or its number.
pub(crate) fn parse_signal(text: &str) -> Option<Signal> {
    let name = text.to_ascii_uppercase();
    match name.parse::<i32>() {
        Ok(number) => number.try_into().ok(),
        Err(_) => format!("SIG{}", name.strip_prefix("SIG").unwrap_or(&name)).parse().ok(),
    }
}

/// An absolute form of `path`, which need not exist.
pub(crate) fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(|error| error!("cannot find {}: {error}", path.display()))
}

/// Whether the process at the other end of a Unix socket belongs to our own user.
pub(crate) fn is_own_user(socket: &impl AsFd) -> bool {
    getsockopt(socket, PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}
