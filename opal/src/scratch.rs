//! Temporary files that have no name, so that they vanish when they are closed.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statvfs::fstatvfs;

use crate::mca::Settings;

/// The space that is left free for the files of the program and of other users.
const RESERVE: u64 = 1 << 30;

/// Where temporary files go.
pub fn directory(settings: &Settings) -> PathBuf {
    settings.orte_tmpdir_base.as_ref().map_or_else(std::env::temp_dir, PathBuf::from)
}

/// Makes an empty file in [`directory`], if there is ample room there to write `len` bytes, and the
/// process has descriptors to spare.
pub fn create(len: u64) -> io::Result<File> {
    // A write past this limit would end the process with SIGXFSZ.
    if len > getrlimit(Resource::RLIMIT_FSIZE)?.0 {
        return Err(ErrorKind::FileTooLarge.into());
    }
    let mut options = File::options();
    options.read(true).write(true).mode(0o600).custom_flags(libc::O_TMPFILE);
    static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings::load().unwrap_or_default());
    let file = options.open(directory(&SETTINGS))?;
    // A new descriptor has the lowest free number, so this leaves the upper half to the program.
    if file.as_raw_fd() as u64 >= getrlimit(Resource::RLIMIT_NOFILE)?.0 / 2 {
        return Err(io::Error::from_raw_os_error(libc::EMFILE));
    }
    let space = fstatvfs(&file)?;
    if space.blocks_available().saturating_mul(space.fragment_size()) < len + RESERVE {
        return Err(ErrorKind::StorageFull.into());
    }
    Ok(file)
}
