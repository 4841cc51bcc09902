//! What the kernel says of a file, in terms that hold on every host that mounts it.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::path::Path;

use nix::NixPath;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

/// What tells one file from another, also on another host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub inode: u64,
    /// The sum of the file's creation time, in nanoseconds since 1970, and a checksum of its
    /// handle. Either is zero if unknown. The time alone is too coarse to tell two quick uses of an
    /// inode apart.
    pub birth: i64,
}

impl Identity {
    /// Whether the two may be one file as seen by an NFS server and by its client. The server knows
    /// the file's creation time, and the client only its handle.
    pub fn is_other_view_of(self, other: Self) -> bool {
        let is_handle = |it: Self| u32::try_from(it.birth).is_ok();
        self.inode == other.inode && is_handle(self) != is_handle(other)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub identity: Identity,
    pub len: u64,
    pub modified: i64,
    pub changed: i64,
}

#[derive(Debug, Clone, Copy)]
pub struct Status {
    pub stamp: Stamp,
    /// The `S_IFMT` bits of the mode are in `kind`, and the other bits are in `mode`.
    pub kind: u32,
    pub mode: u32,
    /// The user and the group.
    pub owner: (u32, u32),
    pub links: u32,
    /// The device that holds the file's file system.
    pub system: u64,
    /// The major and minor number of a device.
    pub device: (u32, u32),
}

/// On a network file system, this sends what has been written and asks the server.
const FRESH: i32 = libc::AT_STATX_FORCE_SYNC;

impl Status {
    /// The status of an open file. It allocates nothing.
    pub fn of(file: BorrowedFd) -> nix::Result<Self> {
        Self::ask(file.as_raw_fd(), c"", libc::AT_EMPTY_PATH | FRESH)
    }

    /// The status of the file that `path` leads to, through any symbolic links.
    pub fn behind(path: &Path) -> nix::Result<Self> {
        path.with_nix_path(|path| Self::ask(libc::AT_FDCWD, path, FRESH))?
    }

    /// The status of that file from this host's cache, in which the length and the times may be
    /// old.
    pub fn cached(path: &Path) -> nix::Result<Self> {
        path.with_nix_path(|path| Self::ask(libc::AT_FDCWD, path, libc::AT_STATX_DONT_SYNC))?
    }

    /// The status of the entry at `path` itself, even if that is a symbolic link.
    pub fn at(path: &Path) -> nix::Result<Self> {
        let flags = libc::AT_SYMLINK_NOFOLLOW | FRESH;
        path.with_nix_path(|path| Self::ask(libc::AT_FDCWD, path, flags))?
    }

    fn ask(from: RawFd, path: &CStr, flags: i32) -> nix::Result<Self> {
        // SAFETY: zeros are a valid `statx`, and the call gets one to fill.
        let found = unsafe {
            let mut found: libc::statx = std::mem::zeroed();
            let wanted = libc::STATX_BASIC_STATS | libc::STATX_BTIME;
            Errno::result(libc::statx(from, path.as_ptr(), flags, wanted, &mut found))?;
            found
        };
        let time = |it: libc::statx_timestamp| {
            it.tv_sec.wrapping_mul(1_000_000_000).wrapping_add(it.tv_nsec.into())
        };
        let made = if found.stx_mask & libc::STATX_BTIME == 0 { 0 } else { time(found.stx_btime) };
        let is_file = u32::from(found.stx_mode) & libc::S_IFMT == libc::S_IFREG;
        let birth =
            made.wrapping_add(if is_file { handle_checksum(from, path, flags).into() } else { 0 });
        Ok(Self {
            stamp: Stamp {
                identity: Identity { inode: found.stx_ino, birth },
                len: found.stx_size,
                modified: time(found.stx_mtime),
                changed: time(found.stx_ctime),
            },
            kind: u32::from(found.stx_mode) & libc::S_IFMT,
            mode: u32::from(found.stx_mode) & !libc::S_IFMT,
            owner: (found.stx_uid, found.stx_gid),
            links: found.stx_nlink,
            system: libc::makedev(found.stx_dev_major, found.stx_dev_minor),
            device: (found.stx_rdev_major, found.stx_rdev_minor),
        })
    }

    pub fn is_file(&self) -> bool {
        self.kind == libc::S_IFREG
    }

    pub fn identity(&self) -> Identity {
        self.stamp.identity
    }

    /// The device and inode, which tell the file from all others on this host.
    pub fn key(&self) -> (u64, u64) {
        (self.system, self.stamp.identity.inode)
    }
}

/// A checksum of the handle by which NFS would know a file, which differs for each use of an inode.
/// It is zero if there is no handle. The `flags` are those of `statx`.
fn handle_checksum(from: RawFd, path: &CStr, flags: i32) -> u32 {
    // A `file_handle`: its room, its type and its bytes.
    let (mut handle, mut mount) = ([0u32; 34], 0);
    handle[0] = 128;
    let follow = if flags & libc::AT_SYMLINK_NOFOLLOW == 0 { libc::AT_SYMLINK_FOLLOW } else { 0 };
    let (call, flags) = (libc::SYS_name_to_handle_at, flags & libc::AT_EMPTY_PATH | follow);
    // SAFETY: the handle has the room that it says.
    match unsafe {
        libc::syscall(call, from, path.as_ptr(), &raw mut handle, &raw mut mount, flags)
    } {
        0 => crc32fast::hash(handle.map(u32::to_le_bytes).as_flattened()),
        _ => 0,
    }
}
