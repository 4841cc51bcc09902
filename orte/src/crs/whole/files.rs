//! How a file is known again: what a snapshot notes of it, and what a restore concludes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use opal::help::Result;

use super::record::{Identity, Mapped, OpenFile, Stamp};
use crate::error;
use crate::sstore::carried;

/// An open file is known by so many blocks of this size, which is all of a small one.
const SAMPLES: u64 = 64;
const BLOCK: u64 = 4096;

/// A larger mapped file is known by its length and time alone.
const LARGEST_SUMMED: u64 = 1 << 30;

#[derive(Debug, Clone, Copy)]
pub struct Status {
    pub stamp: Stamp,
    /// The bits of `S_IFMT`.
    pub kind: u32,
    system: u64,
    /// The major and minor number of a device.
    pub device: (u32, u32),
}

impl Status {
    /// Allocates nothing.
    pub fn of(file: BorrowedFd) -> nix::Result<Self> {
        // SAFETY: zeros are a valid `statx`, and the call gets one to fill.
        let found = unsafe {
            let mut found: libc::statx = std::mem::zeroed();
            let wanted = libc::STATX_BASIC_STATS | libc::STATX_BTIME;
            let (file, flags) = (file.as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_STATX_FORCE_SYNC);
            Errno::result(libc::statx(file, c"".as_ptr(), flags, wanted, &mut found))?;
            found
        };
        let time = |it: libc::statx_timestamp| {
            it.tv_sec.wrapping_mul(1_000_000_000).wrapping_add(it.tv_nsec.into())
        };
        let is_dated = found.stx_mask & libc::STATX_BTIME != 0;
        let birth = if is_dated { time(found.stx_btime) } else { handle_checksum(file).into() };
        Ok(Self {
            stamp: Stamp {
                identity: Identity { inode: found.stx_ino, birth },
                len: found.stx_size,
                modified: time(found.stx_mtime),
                changed: time(found.stx_ctime),
            },
            kind: u32::from(found.stx_mode) & libc::S_IFMT,
            system: libc::makedev(found.stx_dev_major, found.stx_dev_minor),
            device: (found.stx_rdev_major, found.stx_rdev_minor),
        })
    }

    pub fn is_file(&self) -> bool {
        self.kind == libc::S_IFREG
    }

    /// What tells it from all others on this host.
    pub fn key(&self) -> (u64, u64) {
        (self.system, self.stamp.identity.inode)
    }
}

/// Of the handle by which NFS would know a file, which differs for each use of an inode. Zero if
/// there is none.
fn handle_checksum(file: BorrowedFd) -> u32 {
    // A `file_handle`: its room, its type and its bytes.
    let (mut handle, mut mount) = ([0u32; 34], 0);
    handle[0] = 128;
    let (file, path, flags) = (file.as_raw_fd(), c"".as_ptr(), libc::AT_EMPTY_PATH);
    // SAFETY: the handle has the room that it says.
    match unsafe {
        libc::syscall(
            libc::SYS_name_to_handle_at,
            file,
            path,
            &raw mut handle,
            &raw mut mount,
            flags,
        )
    } {
        0 => crc32fast::hash(handle.map(u32::to_le_bytes).as_flattened()),
        _ => 0,
    }
}

/// Opens what must be a plain file, for reading.
pub fn open(path: &Path) -> io::Result<(File, Stamp)> {
    // Opening a pipe would wait.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let status = Status::of(file.as_fd())?;
    if status.is_file() { Ok((file, status.stamp)) } else { Err(io::Error::other("it is no file")) }
}

/// The checksums of mapped files, which are read only once.
#[derive(Default)]
pub struct Checksums(HashMap<Stamp, Option<u32>>);

fn checksum(mut file: &File, len: u64) -> io::Result<Option<u32>> {
    if len > LARGEST_SUMMED {
        return Ok(None);
    }
    let (mut hasher, mut chunk) = (crc32fast::Hasher::new(), vec![0; 64 << 10]);
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(Some(hasher.finalize())),
            read => hasher.update(&chunk[..read]),
        }
    }
}

impl Mapped {
    /// `None` unless the file with this inode is at `path`, and can be read.
    pub fn note(path: &Path, inode: u64, known: &mut Checksums) -> Option<Self> {
        let (file, stamp) = open(path).ok().filter(|(_, stamp)| stamp.identity.inode == inode)?;
        let checksum = match known.0.get(&stamp) {
            Some(&checksum) => checksum,
            None => checksum(&file, stamp.len).ok()?,
        };
        known.0.insert(stamp, checksum);
        Some(Self { path: path.into(), stamp, checksum })
    }

    /// Opens the file, if it has the contents that it had. For a library of ours, a copy that the
    /// job of the snapshot in `sequence` carries does as well.
    pub fn reopen(&self, sequence: &Path) -> Result<File> {
        let path = Path::new(&self.path);
        let copy =
            || carried::libraries(sequence, path).iter().find_map(|it| self.open_at(it).ok());
        let file = self.open_at(path).or_else(|refusal| copy().ok_or(refusal))?;
        if !path.file_name().is_some_and(carried::is_library) {
            return Ok(file);
        }
        executable(file).map_err(|error| error!("cannot load {}: {error}", path.display()))
    }

    fn open_at(&self, path: &Path) -> Result<File> {
        let refusal = |what| {
            error!(
                "{}, which the program has mapped, {what}; put back the one that it had",
                path.display()
            )
        };
        let (file, now) =
            open(path).map_err(|error| refusal(format!("cannot be opened: {error}")))?;
        let is_same = now == self.stamp
            || now.len == self.stamp.len
                && match self.checksum {
                    Some(_) => checksum(&file, now.len).ok() == Some(self.checksum),
                    None => now.modified == self.stamp.modified,
                };
        if is_same { Ok(file) } else { Err(refusal("has changed since the snapshot".into())) }
    }
}

/// The file, or a copy in memory if its file system forbids mapping code.
fn executable(mut file: File) -> io::Result<File> {
    if !fstatvfs(&file)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Ok(file);
    }
    let mut copy = File::from(memfd_create(c"skein-library", MFdFlags::MFD_CLOEXEC)?);
    file.rewind()?;
    io::copy(&mut file, &mut copy).map(|_| copy)
}

/// The checksums of blocks that are spread evenly over the first `len` bytes.
fn samples(file: &File, len: u64) -> io::Result<Vec<u32>> {
    let blocks = len.div_ceil(BLOCK);
    let count = blocks.min(SAMPLES);
    let sample = |index: u64| {
        let start = index * (blocks - 1) / (count - 1).max(1) * BLOCK;
        let mut block = vec![0; (len - start).min(BLOCK) as usize];
        file.read_exact_at(&mut block, start)?;
        Ok(crc32fast::hash(&block))
    };
    (0..count).map(sample).collect()
}

/// How the program has a file open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Reading,
    /// It writes at the end.
    Appending,
    /// It is at the end, and may go back.
    Extending,
    Rewriting,
}

impl Use {
    pub fn of(flags: i32, offset: u64, len: u64) -> Self {
        match flags & libc::O_ACCMODE {
            libc::O_RDONLY => Self::Reading,
            _ if flags & libc::O_APPEND != 0 => Self::Appending,
            _ if offset >= len => Self::Extending,
            _ => Self::Rewriting,
        }
    }
}

impl OpenFile {
    /// `then` is from the moment of the snapshot. What has been written is made durable.
    pub fn note(path: &Path, then: Stamp, how: Use) -> io::Result<Self> {
        let (file, now) = open(path)?;
        if now.identity != then.identity || now.len < then.len {
            return Err(io::Error::other("it was replaced or cut meanwhile"));
        }
        if how != Use::Reading {
            file.sync_data()?;
        }
        let Stamp { identity, len, .. } = then;
        Ok(Self { path: path.into(), identity, len, samples: samples(&file, len)? })
    }

    /// Fails unless the file at its path is the one that was saved. Says whether to cut it.
    pub fn judge(&self, how: Use) -> Result<bool> {
        let path = Path::new(&self.path);
        let refusal = |what: &str| {
            error!(
                "{}, which the program has open, {what}; put back the file that it had, or choose \
                 another snapshot with --seq",
                path.display()
            )
        };
        let unreadable = |error| refusal(&format!("cannot be read: {error}"));
        let (file, now) = open(path).map_err(unreadable)?;
        if now.len < self.len {
            return Err(refusal(&format!("has {} bytes, and had {}", now.len, self.len)));
        }
        let found = samples(&file, self.len).map_err(unreadable)?;
        let equal = found.iter().zip(&self.samples).filter(|(now, then)| now == then).count();
        let (is_equal, has_grown) = (equal == found.len(), now.len > self.len);
        // A program may go back to patch a header.
        let is_alike = is_equal || 2 * equal > found.len();
        let is_same = now.identity == self.identity;
        // Inode numbers come round again.
        let is_shown = self.identity.birth != 0 || self.len != 0;
        match how {
            _ if is_equal && !has_grown => Ok(false),
            Use::Reading if is_equal && is_same => Ok(false),
            _ if how != Use::Reading && is_same && is_alike && is_shown => Ok(has_grown),
            Use::Rewriting if is_same => Ok(false),
            // It may be a record of progress, which is written over and over.
            Use::Extending if is_same && !has_grown => Ok(false),
            Use::Appending | Use::Extending if is_equal => Err(error!(
                "{}, which the program appends to, cannot be shown to be the file that was saved; \
                 if it is, cut it back with `truncate -s {}`",
                path.display(),
                self.len
            )),
            _ if is_same => Err(refusal("has been rewritten since the snapshot")),
            _ => Err(refusal("is not the file that was saved")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// What a restore makes of a file that held `before`, and was rewritten or replaced with `after`.
    fn verdict(how: Use, before: &[u8], after: &[u8], replaced: bool) -> Option<bool> {
        let dir = tempfile::tempdir().unwrap();
        let (path, other) = (dir.path().join("file"), dir.path().join("other"));
        fs::write(&path, before).unwrap();
        let saved = OpenFile::note(&path, open(&path).unwrap().1, how).unwrap();
        fs::write(if replaced { &other } else { &path }, after).unwrap();
        if replaced {
            fs::rename(other, &path).unwrap();
        }
        saved.judge(how).ok()
    }

    #[test]
    fn only_the_file_that_was_saved_is_cut() {
        for (how, before, after, replaced, expected) in [
            (Use::Appending, "a\n", "a\nb\n", false, Some(true)),
            (Use::Appending, "a\n", "a\nb\n", true, None),
            (Use::Appending, "", "b\n", false, Some(true)),
            (Use::Appending, "", "b\n", true, None),
            (Use::Appending, "a\n", "c\nb\n", false, None),
            (Use::Appending, "a\n", "a", false, None),
            (Use::Appending, "a\n", "c\n", false, None),
            (Use::Extending, "a\n", "c\n", false, Some(false)),
            (Use::Extending, "a\n", "c\nb\n", false, None),
            (Use::Rewriting, "a\n", "c\nb\n", false, Some(false)),
            (Use::Rewriting, "a\n", "c\n", true, None),
            (Use::Reading, "a\n", "a\n", true, Some(false)),
            (Use::Reading, "a\n", "a\nb\n", false, Some(false)),
            (Use::Reading, "a\n", "b\n", false, None),
        ] {
            let found = verdict(how, before.as_bytes(), after.as_bytes(), replaced);
            assert_eq!(found, expected, "{how:?} {before:?} {after:?} {replaced}");
        }
    }

    #[test]
    fn a_large_file_may_have_a_new_header_but_must_be_the_same_one() {
        let before = vec![1; 1 << 20];
        let after = [&[2][..], &before].concat();
        assert_eq!(verdict(Use::Appending, &before, &after, false), Some(true));
        assert_eq!(verdict(Use::Appending, &before, &[&before[..], &[1]].concat(), true), None);
        assert_eq!(verdict(Use::Appending, &before, &vec![2; 2 << 20], false), None);
    }
}
