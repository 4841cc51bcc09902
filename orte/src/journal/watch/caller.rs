//! A thread whose system call the seccomp filter holds, as `/proc` shows it: its memory, its
//! descriptors, and the files that its paths lead to.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, IoSliceMut, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::journal::layout::FileSystem;
use crate::sys::inode::Status;
use crate::sys::maps::is_nameless;

const DELETED: &[u8] = b" (deleted)";
/// A divisor of every page size, so a read that stops at a multiple of it stays within one page.
const PAGE: usize = 4096;
/// The kernel follows no more symbolic links than this.
const LINKS: usize = 40;

/// The paths that mean something else to each process, and what they stand for in its directory.
const OWN_PATHS: [(&str, &str); 6] = [
    ("/proc/self", ""),
    ("/proc/thread-self", ""),
    ("/dev/fd", "fd"),
    ("/dev/stdin", "fd/0"),
    ("/dev/stdout", "fd/1"),
    ("/dev/stderr", "fd/2"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Caller(pub i32);

/// What a descriptor has in common with its duplicates.
pub struct Description {
    pub offset: u64,
    pub flags: i32,
}

impl Caller {
    pub fn entry(self, name: impl std::fmt::Display) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    /// A path in `/proc` that leads to the file behind one of the thread's descriptors.
    pub fn handle(self, descriptor: RawFd) -> PathBuf {
        self.entry(format_args!("fd/{descriptor}"))
    }

    /// The first bytes of a file in the thread's `/proc` directory.
    fn text(self, name: impl std::fmt::Display) -> io::Result<String> {
        let mut bytes = [0; 256];
        let len = File::open(self.entry(name))?.read(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes[..len]).into())
    }

    /// The main thread of this thread's process.
    pub fn process(self) -> io::Result<Self> {
        let status = self.text("status")?;
        let id = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
        id.map(Self).ok_or(io::ErrorKind::InvalidData.into())
    }

    /// Whether the thread has ended, or has been killed and is about to.
    pub fn is_dead(self) -> bool {
        // A dying process loses its memory first.
        self.text("statm").map_or(true, |sizes| sizes.starts_with("0 "))
    }

    pub fn belongs_to(self, process: Self) -> bool {
        self == process || process.entry(format_args!("task/{}", self.0)).exists()
    }

    /// Whether the thread is in the call with this number and first argument, or `None` if it runs.
    pub fn is_in(self, (number, first): (i32, u64)) -> Option<bool> {
        let text = self.text("syscall").unwrap_or_default();
        (text.trim() != "running").then(|| text.starts_with(&format!("{number} {first:#x} ")))
    }

    pub fn description(self, descriptor: RawFd) -> io::Result<Description> {
        let text = self.text(format_args!("fdinfo/{descriptor}"))?;
        let field = |key: &str| text.lines().find_map(|line| Some(line.strip_prefix(key)?.trim()));
        let offset = field("pos:").and_then(|it| it.parse().ok());
        let flags = field("flags:").and_then(|it| i32::from_str_radix(it, 8).ok());
        let description = offset.zip(flags).map(|(offset, flags)| Description { offset, flags });
        description.ok_or(io::ErrorKind::InvalidData.into())
    }

    pub fn bytes(self, address: u64, len: usize) -> io::Result<Vec<u8>> {
        let (mut bytes, remote) = (vec![0; len], [RemoteIoVec { base: address as usize, len }]);
        match process_vm_readv(Pid::from_raw(self.0), &mut [IoSliceMut::new(&mut bytes)], &remote)?
        {
            read if read == len => Ok(bytes),
            _ => Err(Errno::EFAULT.into()),
        }
    }

    pub fn words(self, address: u64, count: usize) -> io::Result<Vec<u64>> {
        let bytes = self.bytes(address, 8 * count)?;
        Ok(bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect())
    }

    pub fn string(self, mut address: u64) -> io::Result<PathBuf> {
        let mut all = Vec::new();
        while all.len() < libc::PATH_MAX as usize {
            let bytes = self.bytes(address, (PAGE - address as usize % PAGE).min(512))?;
            let end = memchr::memchr(0, &bytes);
            all.extend(&bytes[..end.unwrap_or(bytes.len())]);
            if end.is_some() {
                return Ok(OsString::from_vec(all).into());
            }
            address += bytes.len() as u64;
        }
        Err(Errno::EFAULT.into())
    }

    /// Resolves `path` from the directory descriptor `from`, as the thread would. Symbolic links
    /// are resolved in all but the last component, and with `follows` there too, except under
    /// `/proc`.
    pub fn resolve(self, from: RawFd, path: &Path, follows: bool) -> io::Result<PathBuf> {
        let mut base = if from == libc::AT_FDCWD { self.entry("cwd") } else { self.handle(from) };
        if path.as_os_str().is_empty() {
            return Ok(base);
        }
        let mut path = path.to_owned();
        for _ in 0..LINKS {
            let own = OWN_PATHS
                .iter()
                .find_map(|(own, entry)| Some((entry, path.strip_prefix(own).ok()?)));
            let whole = match (own, path.strip_prefix("/")) {
                (Some((entry, rest)), _) => self.entry(entry).join(rest),
                (None, Ok(rest)) => self.entry("root").join(rest),
                (None, Err(_)) => base.join(&path),
            };
            let (Some(directory), Some(last), Some(_)) =
                (whole.parent(), whole.file_name(), path.file_name())
            else {
                return canonical(&whole);
            };
            base = canonical(directory)?;
            let name = base.join(last);
            match (follows && !name.starts_with("/proc")).then(|| name.read_link()) {
                Some(Ok(target)) => path = target,
                _ => return Ok(name),
            }
        }
        Err(Errno::ELOOP.into())
    }

    /// Whether the thread has our root and mount namespace, so that paths mean the same to both.
    pub fn shares_our_root(self) -> bool {
        let view = |process: &Path| ["ns/mnt", "root"].map(|it| process.join(it).read_link().ok());
        view(&self.entry("")) == view("/proc/self".as_ref())
    }
}

/// The path of a directory, with no symbolic link in it.
fn canonical(directory: &Path) -> io::Result<PathBuf> {
    let flags = libc::O_PATH | libc::O_DIRECTORY;
    let opened = File::options().read(true).custom_flags(flags).open(directory)?;
    let own = PathBuf::from(format!("/proc/self/fd/{}", opened.as_raw_fd()));
    let (path, status) = (own.read_link()?, Status::cached(&own)?);
    match Status::cached(&path) {
        Ok(found) if found.key() == status.key() => Ok(path),
        _ if status.links == 0 => Err(Errno::ENOENT.into()),
        _ => Err(io::Error::other(format!(
            "{} is another directory to the launcher",
            path.display()
        ))),
    }
}

/// The name of the file that `handle` leads to, or `None` if it has been deleted.
pub fn name_behind(handle: &Path) -> io::Result<Option<PathBuf>> {
    if !handle.starts_with("/proc") {
        return Ok(Some(handle.into()));
    }
    let name = match fs::read_link(handle) {
        // `EINVAL` means that the handle is no link, and so is the name. Any other error means that
        // the process has died.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => handle.into(),
        name => name?,
    };
    let bytes = name.as_os_str().as_bytes();
    if !is_nameless(bytes) || bytes.ends_with(DELETED) && name.exists() {
        return Ok(Some(name));
    }
    // A file that another host has renamed looks deleted.
    let former = bytes.strip_suffix(DELETED).filter(|former| !is_nameless(former));
    let is_shared = FileSystem::of(handle)? == FileSystem::Network;
    Ok(former.filter(|_| is_shared).map(|former| OsStr::from_bytes(former).into()))
}
