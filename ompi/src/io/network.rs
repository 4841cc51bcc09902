//! Bypasses the caches that a network file system's client keeps of pages, sizes and names.

use std::fs::{self, File, Metadata};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Mutex;

use nix::NixPath;
use nix::fcntl::{AT_FDCWD, FcntlArg, OFlag, fcntl};
use nix::libc;

use super::locked;

/// A multiple of every page size.
const PAGE: usize = 64 << 10;

/// The most bytes in one read. The client asks for all of them at once.
const LONGEST_READ: usize = 16 << 20;

/// Turns direct I/O on or off. With it, reads and writes of exactly the given bytes go to the
/// server. Returns whether the setting changed.
pub(super) fn set_direct(file: &File, is_direct: bool) -> bool {
    let Ok(old) = fcntl(file, FcntlArg::F_GETFL).map(OFlag::from_bits_retain) else { return false };
    let mut new = old;
    new.set(OFlag::O_DIRECT, is_direct);
    new != old && fcntl(file, FcntlArg::F_SETFL(new)).is_ok()
}

/// Memory that direct reads pass through, in pages that hold nothing else.
///
/// The kernel fills the pages that a buffer had when the read began. If the program forks meanwhile
/// and then stores to such a page, it gets a copy, and the bytes would go only to its child.
#[derive(Default)]
pub(super) struct BounceBuffer(Mutex<Vec<u8>>);

impl BounceBuffer {
    /// Does what [`FileExt::read_at`] does, by way of this buffer.
    pub fn read_at(&self, file: &File, into: &mut [u8], at: u64) -> io::Result<usize> {
        let len = into.len().min(LONGEST_READ);
        let mut memory = std::mem::take(&mut *locked(&self.0));
        if memory.len() < len + 2 * PAGE {
            memory = vec![0; len.next_power_of_two() + 2 * PAGE];
        }
        let skipped = memory.as_ptr().addr().wrapping_neg() % PAGE;
        let pages = &mut memory[skipped..skipped + len];
        let read = file.read_at(pages, at);
        let read = read.inspect(|&read| into[..read].copy_from_slice(&pages[..read]));
        *locked(&self.0) = memory;
        read
    }
}

/// Makes the client ask the server for the attributes of `path`, or of `base` if that is empty.
fn refresh(base: BorrowedFd, path: &Path) {
    let flags = libc::AT_STATX_FORCE_SYNC | libc::AT_EMPTY_PATH;
    let mut about = MaybeUninit::<libc::statx>::uninit();
    let (base, wanted, about) = (base.as_raw_fd(), libc::STATX_BASIC_STATS, about.as_mut_ptr());
    // SAFETY: the kernel reads the path up to its zero byte, and writes at most one `statx`.
    let _ = path.with_nix_path(|path| unsafe {
        libc::syscall(libc::SYS_statx, base, path.as_ptr(), flags, wanted, about)
    });
}

/// Makes the client learn the size that the file has now.
pub(super) fn refresh_size(file: &File) {
    refresh(file.as_fd(), Path::new(""));
}

/// Makes the client notice what other hosts have created, renamed or deleted on the way to `name`.
/// It would otherwise go by what it remembers, for up to a minute.
pub(super) fn refresh_directories(name: &Path) {
    let directories: Vec<&Path> = name.ancestors().skip(1).collect();
    directories.into_iter().rev().for_each(|directory| refresh(AT_FDCWD, directory));
}

/// Does `work` on the file `name`, and again if it failed on what may be a stale cached name.
pub(super) fn retry_if_stale<T>(name: &Path, work: impl Fn() -> io::Result<T>) -> io::Result<T> {
    work().or_else(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle => {
            refresh_directories(name);
            work()
        }
        _ => Err(error),
    })
}

/// Whether the server still has the file that was `opened` under this name.
pub(super) fn is_current(name: &Path, opened: &Metadata) -> bool {
    refresh_directories(name);
    fs::metadata(name).is_ok_and(|now| (now.dev(), now.ino()) == (opened.dev(), opened.ino()))
}
