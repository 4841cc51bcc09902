//! How a file is known again: what a snapshot notes of it, and what a restore concludes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use nix::unistd::Pid;
use opal::help::Result;

use super::record::{Descriptor, Mapped, OpenFile, Source, Target};
use crate::error;
use crate::sstore::carried;
use crate::sys::inode::{Stamp, Status};

/// A larger mapped file is known by its length and time alone.
const LARGEST_SUMMED: u64 = 1 << 30;

/// Opens what must be a plain file, for reading.
pub fn open(path: &Path) -> io::Result<(File, Stamp)> {
    // Opening a pipe would wait.
    let file = opal::sys::open::to_read(path)?;
    let status = Status::of(file.as_fd())?;
    if status.is_file() { Ok((file, status.stamp)) } else { Err(io::Error::other("it is no file")) }
}

/// The offset that stands for the end of a directory, wherever that is.
pub const DIRECTORY_END: u64 = u64::MAX;

/// Reads some of a directory's entries, and says whether there were any. It allocates nothing.
pub fn skip_entries(directory: BorrowedFd) -> nix::Result<bool> {
    let mut room = [0u64; 128];
    // SAFETY: the call gets that much room.
    let read = unsafe {
        libc::syscall(
            libc::SYS_getdents64,
            directory.as_raw_fd(),
            &raw mut room,
            size_of_val(&room),
        )
    };
    nix::Error::result(read).map(|read| read > 0)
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

/// The checksums of the blocks by which the first `len` bytes are known.
fn samples(file: &File, len: u64) -> io::Result<Vec<u32>> {
    crate::util::samples::blocks(file, len).map(|block| Ok(crc32fast::hash(&block?))).collect()
}

/// How the program has a file open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Reading,
    /// It writes at the end, or has come to that.
    Extending,
    Rewriting,
}

impl Use {
    pub fn of(flags: i32, offset: u64, len: u64) -> Self {
        match flags & libc::O_ACCMODE {
            libc::O_RDONLY => Self::Reading,
            _ if flags & libc::O_APPEND != 0 || offset >= len => Self::Extending,
            _ => Self::Rewriting,
        }
    }
}

impl Descriptor {
    /// A copy of the file that this had as standard input, if one is needed and `launcher` has it.
    pub fn input_copy(&self, launcher: Pid) -> Option<PathBuf> {
        match &self.source {
            Source::Opened { target: Target::File(file), flags, .. }
                if self.number == 0 && flags & libc::O_ACCMODE == libc::O_RDONLY =>
            {
                file.copy_given_to(launcher)
            }
            _ => None,
        }
    }
}

impl OpenFile {
    /// `then` is from the moment of the snapshot. What has been written is made durable.
    ///
    /// A file that has been replaced or cut since gets no samples. Either the job has done that,
    /// and the journal answers for the file, or it will be found to differ.
    pub fn note(path: &Path, then: Stamp, how: Use) -> io::Result<Self> {
        let Stamp { identity, len, .. } = then;
        let file = open(path).ok().filter(|(_, now)| now.identity == identity).map(|it| it.0);
        file.iter().filter(|_| how != Use::Reading).try_for_each(File::sync_data)?;
        let samples = file.and_then(|file| samples(&file, len).ok()).unwrap_or_default();
        Ok(Self { path: path.into(), identity, len, samples })
    }

    /// For a file that the job has not changed since the snapshot. It fails if others have changed
    /// it so that the program cannot go on with it.
    pub fn judge(&self, how: Use) -> Result<()> {
        self.judge_at(self.path.as_ref(), how)
    }

    /// A path of the standard input of `launcher`, if that is like this file and its own path is not.
    fn copy_given_to(&self, launcher: Pid) -> Option<PathBuf> {
        let copy = PathBuf::from(format!("/proc/{launcher}/fd/0"));
        let is_file = copy.metadata().is_ok_and(|it| it.is_file());
        let stands_in = || self.judge_at(&copy, Use::Reading).is_ok();
        (is_file && self.judge(Use::Reading).is_err() && stands_in()).then_some(copy)
    }

    fn judge_at(&self, path: &Path, how: Use) -> Result<()> {
        let refusal = |what: &str| {
            error!(
                "{}, which the program has open, {what}; put back the file that it had, or name \
                 it to ompi-restart --keep",
                path.display()
            )
        };
        let unreadable = |error| refusal(&format!("cannot be read: {error}"));
        let (file, now) = open(path).map_err(unreadable)?;
        if now.len < self.len {
            return Err(refusal(&format!("has {} bytes, and had {}", now.len, self.len)));
        }
        let is_equal = samples(&file, self.len).map_err(unreadable)? == self.samples;
        let is_same = now.identity == self.identity || now.identity.is_other_view_of(self.identity);
        match how {
            _ if is_equal && (is_same || now.len == self.len) => Ok(()),
            // Others may have their own parts of it.
            Use::Rewriting if is_same => Ok(()),
            _ if is_same => Err(refusal("has been rewritten since the snapshot")),
            _ => Err(refusal("is not the file that was saved")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Whether a restore takes a file that held `before`, and was rewritten or replaced with `after`.
    fn is_taken(how: Use, before: &str, after: &str, replaced: bool) -> bool {
        let dir = tempfile::tempdir().unwrap();
        let (path, other) = (dir.path().join("file"), dir.path().join("other"));
        fs::write(&path, before).unwrap();
        let saved = OpenFile::note(&path, open(&path).unwrap().1, how).unwrap();
        fs::write(if replaced { &other } else { &path }, after).unwrap();
        if replaced {
            fs::rename(other, &path).unwrap();
        }
        saved.judge(how).is_ok()
    }

    #[test]
    fn others_may_add_to_an_open_file_or_copy_it() {
        for (how, before, after, replaced, expected) in [
            (Use::Extending, "a\n", "a\nb\n", false, true),
            (Use::Extending, "a\n", "a\nb\n", true, false),
            (Use::Extending, "", "b\n", true, false),
            (Use::Extending, "a\n", "a", false, false),
            (Use::Extending, "a\n", "c\n", false, false),
            (Use::Rewriting, "a\n", "c\nb\n", false, true),
            (Use::Rewriting, "a\n", "c\n", true, false),
            (Use::Reading, "a\n", "a\n", true, true),
            (Use::Reading, "a\n", "a\nb\n", false, true),
            (Use::Reading, "a\n", "b\n", false, false),
        ] {
            assert_eq!(
                is_taken(how, before, after, replaced),
                expected,
                "{how:?} {after:?} {replaced}"
            );
        }
    }
}
