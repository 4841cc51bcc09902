//! How a restore recognises a file: what a snapshot records about it, and the check against that.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use nix::unistd::Pid;
use opal::help::Result;

use super::record::{Descriptor, Mapped, OpenFile, Source, Target};
use crate::error;
use crate::sstore::installation::{self, Digest};
use crate::sys::inode::{Stamp, Status};

/// A larger mapped file gets no checksum, and is recognised by its length and modification time.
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

/// A cache of the checksums of mapped files, so that each file is read only once.
#[derive(Default)]
pub struct Checksums(HashMap<Stamp, Option<u32>>);

fn checksum(file: &File, path: &Path, len: u64) -> Result<Option<u32>> {
    let read = || Digest::read(file, path, |_| Ok(())).map(|digest| digest.checksum);
    (len <= LARGEST_SUMMED).then(read).transpose()
}

impl Mapped {
    /// Records a mapped file. Returns `None` unless `path` has this inode and can be read.
    pub fn note(path: &Path, inode: u64, known: &mut Checksums) -> Option<Self> {
        let (file, stamp) = open(path).ok().filter(|(_, stamp)| stamp.identity.inode == inode)?;
        let checksum = match known.0.get(&stamp) {
            Some(&checksum) => checksum,
            None => checksum(&file, path, stamp.len).ok()?,
        };
        known.0.insert(stamp, checksum);
        Some(Self { path: path.into(), stamp, checksum })
    }

    /// Opens the file, if its contents are unchanged. If it is one of our libraries, an unchanged
    /// copy that is bundled with the snapshots of `sequence`'s job is accepted too.
    pub fn reopen(&self, sequence: &Path) -> Result<File> {
        let path = Path::new(&self.path);
        let copy =
            || installation::libraries(sequence, path).iter().find_map(|it| self.open_at(it).ok());
        let file = self.open_at(path).or_else(|refusal| copy().ok_or(refusal))?;
        if !path.file_name().is_some_and(installation::is_library) {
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
                    Some(_) => checksum(&file, path, now.len) == Ok(self.checksum),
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
    io::copy(&mut file, &mut copy).map(|_| copy)
}

/// The checksums of the sampled blocks among the first `len` bytes of a file.
fn samples(file: &File, len: u64) -> io::Result<Vec<u32>> {
    crate::util::samples::blocks(file, len).map(|block| Ok(crc32fast::hash(&block?))).collect()
}

/// How the program has a file open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Reading,
    /// The program appends to the file, or its offset is at the end.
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
    /// If this descriptor is standard input from a file that is no longer at its path, and
    /// `launcher` has an equal file as its own standard input, returns a path to that one.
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
    /// Records an open file, whose stamp at the moment of the snapshot was `then`, and flushes what
    /// the program has written to it.
    ///
    /// A file that has been replaced or truncated since that moment gets no samples. If the job
    /// itself changed it, the journal restores it; otherwise a restore finds that it differs.
    pub fn note(path: &Path, then: Stamp, how: Use) -> io::Result<Self> {
        let Stamp { identity, len, .. } = then;
        let file = open(path).ok().filter(|(_, now)| now.identity == identity).map(|it| it.0);
        file.iter().filter(|_| how != Use::Reading).try_for_each(File::sync_data)?;
        let samples = file.and_then(|file| samples(&file, len).ok()).unwrap_or_default();
        Ok(Self { path: path.into(), identity, len, samples })
    }

    /// Checks a file that the job has not changed since the snapshot. It fails if something else
    /// has changed the file so that the program cannot go on with it.
    pub fn check_unchanged(&self, how: Use) -> Result<()> {
        self.check_unchanged_at(self.path.as_ref(), how)
    }

    /// A path to the standard input of `launcher`, if that matches this record and the file at the
    /// recorded path does not.
    fn copy_given_to(&self, launcher: Pid) -> Option<PathBuf> {
        let copy = PathBuf::from(format!("/proc/{launcher}/fd/0"));
        let is_file = copy.metadata().is_ok_and(|it| it.is_file());
        let stands_in = || self.check_unchanged_at(&copy, Use::Reading).is_ok();
        (is_file && self.check_unchanged(Use::Reading).is_err() && stands_in()).then_some(copy)
    }

    fn check_unchanged_at(&self, path: &Path, how: Use) -> Result<()> {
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
            // Other processes may be writing to their own parts of the file.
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

    /// Whether a restore accepts a file that held `before`, and was rewritten or replaced with
    /// `after`.
    fn is_taken(how: Use, before: &str, after: &str, replaced: bool) -> bool {
        let dir = tempfile::tempdir().unwrap();
        let (path, other) = (dir.path().join("file"), dir.path().join("other"));
        fs::write(&path, before).unwrap();
        let saved = OpenFile::note(&path, open(&path).unwrap().1, how).unwrap();
        fs::write(if replaced { &other } else { &path }, after).unwrap();
        if replaced {
            fs::rename(other, &path).unwrap();
        }
        saved.check_unchanged(how).is_ok()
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
