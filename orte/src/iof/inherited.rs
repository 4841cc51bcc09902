//! The regular files that `mpirun` was given as descriptors above 2. The ranks on its host inherit
//! them, and share their offsets with it. Knows nothing of what the files hold.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, RawFd};
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::Mode;
use opal::help::Result;
use serde::{Deserialize, Serialize};

use crate::error;

/// The state of one inherited descriptor at some moment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Inherited {
    number: RawFd,
    path: OsString,
    inode: u64,
    flags: i32,
    offset: u64,
    /// Whether the offset has moved since the job began.
    is_used: bool,
}

/// The inherited descriptors as they are now. Those that lead to the same file as standard output
/// or error are left out, since their offsets follow the output.
pub fn list() -> Vec<Inherited> {
    let key = |number| crate::sys::file_key(link(number));
    let is_apart = |&number: &RawFd| number > 2 && ![key(1), key(2)].contains(&key(number));
    crate::sys::open_numbers().into_iter().filter(is_apart).filter_map(Inherited::note).collect()
}

impl Inherited {
    fn note(number: RawFd) -> Option<Self> {
        let mut file = duplicate(number)?;
        let inode = file.metadata().ok().filter(|status| status.is_file())?.ino();
        let (path, flags) = (fs::read_link(link(number)).ok()?, fcntl(&file, FcntlArg::F_GETFL));
        let (path, flags, offset) = (path.into(), flags.ok()?, file.stream_position().ok()?);
        Some(Self { number, path, inode, flags, offset, is_used: false })
    }

    /// The state that this descriptor has now.
    pub fn now(&self) -> Self {
        let offset = duplicate(self.number).and_then(|mut file| file.stream_position().ok());
        let offset = offset.unwrap_or(self.offset);
        Self { offset, is_used: self.is_used || offset != self.offset, ..self.clone() }
    }

    /// Fails if the job has used the descriptor and a new `mpirun` cannot provide it. Nothing is
    /// changed.
    pub fn check(&self) -> Result<()> {
        let length = match Self::note(self.number) {
            Some(given) if self.is_like(&given) => fs::metadata(link(self.number)).ok(),
            _ if duplicate(self.number).is_some() => None,
            _ => self.open().and_then(|file| file.metadata().ok()),
        };
        if !self.is_used || length.is_some_and(|status| status.len() >= self.offset) {
            return Ok(());
        }
        Err(error!(
            "the job had used {} bytes of {} as descriptor {}, which is now gone, shorter or \
             another file; give this command that file under the same number",
            self.offset,
            self.path.display(),
            self.number
        ))
    }

    /// Opens the file under its number, unless that is taken.
    pub fn reopen(&self) {
        let Some(file) = self.open() else { return };
        if file.as_raw_fd() == self.number {
            let _ = fcntl(&file, FcntlArg::F_SETFD(nix::fcntl::FdFlag::empty()));
            let _ = file.into_raw_fd();
        } else if descriptor_flags(self.number) == Err(Errno::EBADF) {
            // `F_DUPFD` takes the lowest free number from ours on, and does not set close-on-exec.
            let _ = fcntl(&file, FcntlArg::F_DUPFD(self.number));
        }
    }

    /// Restores the saved offset if the descriptor leads to the same file, and returns whether it
    /// does.
    pub fn rewind(&self) -> io::Result<bool> {
        let is_there = Self::note(self.number).is_some_and(|given| self.is_like(&given));
        let file = duplicate(self.number).filter(|_| is_there);
        file.map_or(Ok(false), |mut file| file.seek(SeekFrom::Start(self.offset)).map(|_| true))
    }

    /// Marks the descriptor as used if the earlier run, from which `saved` comes, had used it.
    pub fn adopt_use(&mut self, saved: &Self) {
        self.is_used |= saved.is_used;
    }

    pub fn number(&self) -> RawFd {
        self.number
    }

    fn is_like(&self, other: &Self) -> bool {
        self.inode == other.inode || self.path == other.path
    }

    /// Opens the file by its path, if that still leads to the same inode.
    fn open(&self) -> Option<File> {
        fs::metadata(&self.path).ok().filter(|it| it.is_file() && it.ino() == self.inode)?;
        let flags = OFlag::from_bits_retain(self.flags & (libc::O_ACCMODE | libc::O_APPEND));
        nix::fcntl::open(&*self.path, flags | OFlag::O_CLOEXEC, Mode::empty()).ok().map(File::from)
    }
}

pub(super) fn link(number: RawFd) -> String {
    format!("/proc/self/fd/{number}")
}

fn descriptor_flags(number: RawFd) -> nix::Result<i32> {
    // SAFETY: this touches no memory, and fails if the number is not open.
    Errno::result(unsafe { libc::fcntl(number, libc::F_GETFD) })
}

/// A duplicate of the descriptor, if ranks inherit one with this number.
pub(super) fn duplicate(number: RawFd) -> Option<File> {
    descriptor_flags(number).ok().filter(|&flags| flags == 0)?;
    // SAFETY: the descriptor is open and lacks close-on-exec, so nothing in this program owns it.
    unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned().ok().map(File::from)
}
