//! Every change that the store makes to a file system. Files are private to their owner, changes
//! are durable where a function says so, and errors name the path and the remedy.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use opal::help::{Error, Result};

use crate::error;

/// Makes one change to the file system. Tests make each such step fail in turn.
fn step<T>(verb: &str, path: &Path, change: impl FnOnce() -> io::Result<T>) -> Result<T> {
    #[cfg(test)]
    super::tests::fault().map_err(|error| failure(verb, path, &error))?;
    change().map_err(|error| failure(verb, path, &error))
}

fn failure(verb: &str, path: &Path, error: &io::Error) -> Error {
    let remedy = match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space there",
        ErrorKind::NotFound => "the checkpoint directory must exist, and be shared by all hosts",
        ErrorKind::AlreadyExists => "check that no other job uses it",
        _ => "check the checkpoint directory and its permissions",
    };
    error!("cannot {verb} {}: {error}; {remedy}", path.display())
}

pub fn unreadable(path: &Path, error: &io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => error!("{} is missing", path.display()),
        _ => error!("cannot read {}: {error}", path.display()),
    }
}

/// The status of what must be a plain file: opening anything else might never return.
pub fn inspect(path: &Path) -> Result<Metadata> {
    let status = path.metadata().map_err(|error| unreadable(path, &error))?;
    status.is_file().then_some(status).ok_or_else(|| error!("{} is not a file", path.display()))
}

/// Opens what must be a plain file, for reading.
pub fn open_to_read(path: &Path) -> Result<File> {
    inspect(path)?;
    File::open(path).map_err(|error| unreadable(path, &error))
}

/// Whether the path is known not to exist, as opposed to being unreadable for now.
pub fn is_absent(path: &Path) -> bool {
    matches!(path.try_exists(), Ok(false))
}

/// A directory's absolute path, ending in its name. Symbolic links are not resolved, since they may
/// lead to different places on different hosts.
pub fn absolute(path: &Path) -> Result<PathBuf> {
    let whole = std::path::absolute(path).and_then(|whole| match whole.file_name() {
        Some(_) => Ok(whole.components().collect()),
        None => whole.canonicalize(),
    });
    whole.map_err(|error| unreadable(path, &error))
}

/// Makes a directory and those above it, durably.
pub fn make_directories(path: &Path) -> Result<()> {
    let new = path.ancestors().take_while(|above| is_absent(above)).count();
    step("create", path, || DirBuilder::new().mode(0o700).recursive(true).create(path))?;
    // A parent that existed already may be writable but not readable, and then cannot be synced.
    path.ancestors().skip(1).take(new).for_each(|above| drop(sync_directory(above)));
    Ok(())
}

/// Makes a directory, or returns false if the name is taken. Of the processes that race for one
/// name, exactly one succeeds.
pub fn claim_directory(path: &Path) -> Result<bool> {
    step("create", path, || match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        result => result.map(|()| true),
    })
}

pub fn sync_directory(path: &Path) -> Result<()> {
    step("sync", path, || match File::open(path)?.sync_all() {
        // Some network file systems have no such call, and need none.
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        result => result,
    })
}

/// Opens a file to write, creating it if need be.
pub fn open(path: &Path) -> Result<File> {
    let mut options = OpenOptions::new();
    step("create", path, || options.write(true).create(true).truncate(true).mode(0o600).open(path))
}

/// A file that is being written from start to end.
pub struct Output<'a> {
    path: &'a Path,
    file: File,
    /// How much has been written, and how much of that is on its way to the disk.
    written: u64,
    flushed: u64,
}

impl<'a> Output<'a> {
    pub fn create(path: &'a Path) -> Result<Self> {
        Ok(Self { path, file: open(path)?, written: 0, flushed: 0 })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        step("write", self.path, || self.file.write_all(bytes))?;
        self.written += bytes.len() as u64;
        // Start the write-back early, so that the disk works while the rest is copied. `finish`
        // reports any error.
        if self.written - self.flushed >= 8 << 20 {
            let (start, length) = (self.flushed as _, (self.written - self.flushed) as _);
            let file = self.file.as_raw_fd();
            // SAFETY: the descriptor is open, and the call touches none of our memory.
            unsafe { libc::sync_file_range(file, start, length, libc::SYNC_FILE_RANGE_WRITE) };
            self.flushed = self.written;
        }
        Ok(())
    }

    /// Waits until the contents are on the disk.
    pub fn finish(self) -> Result<()> {
        step("write", self.path, || self.file.sync_all())
    }
}

pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let mut output = Output::create(path)?;
    output.write(contents.as_ref())?;
    output.finish()
}

/// Replaces the file at `path` atomically. The change is durable once its directory is synced.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    let draft = path.with_extension("new");
    write(&draft, text).and_then(|()| rename(&draft, path)).inspect_err(|_| remove_file(&draft))
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    step("replace", to, || fs::rename(from, to))
}

/// Makes a file executable for its owner, and links other `names` in its directory to it. On a file
/// system without modes or links that fails silently, since the file can still be copied elsewhere.
pub fn make_program(path: &Path, names: &[&str]) {
    let _ = step("change", path, || fs::set_permissions(path, fs::Permissions::from_mode(0o700)));
    for link in names.iter().map(|name| path.with_file_name(name)) {
        let _ = step("create", &link, || symlink(path.file_name().unwrap_or_default(), &link));
    }
}

pub fn remove(path: &Path) -> Result<()> {
    step("remove", path, || fs::remove_file(path))
}

/// Removes a file, ignoring failure: a file that stays costs only space.
pub fn remove_file(path: &Path) {
    let _ = remove(path);
}

pub fn remove_tree(path: &Path) {
    let _ = step("remove", path, || fs::remove_dir_all(path));
}
