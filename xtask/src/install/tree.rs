//! Puts files under a prefix. Knows nothing of what they are.
//!
//! A file is replaced by renaming, so running jobs keep the one that they have mapped and new ones
//! never see half of it. A file that is already right is left alone.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The permissions of an installed file.
#[derive(Clone, Copy)]
pub enum Mode {
    Program = 0o755,
    Data = 0o644,
}

/// An installation prefix.
pub struct Tree {
    prefix: PathBuf,
}

impl Tree {
    /// Makes the prefix if it does not exist.
    pub fn create(prefix: &Path) -> Result<Tree> {
        let prefix = std::path::absolute(prefix)?;
        ensure!(
            !prefix.to_string_lossy().contains(':'),
            "the prefix {} has a colon, at which PATH and run paths are split; choose another",
            prefix.display()
        );
        fs::create_dir_all(&prefix).with_context(|| {
            format!("choose a prefix that you can write to: cannot create {}", prefix.display())
        })?;
        Ok(Tree { prefix })
    }

    /// Where a file is installed.
    pub fn path(&self, name: &str) -> PathBuf {
        self.prefix.join(name)
    }

    /// Installs a copy of the file `from`.
    pub fn copy(&self, name: &str, from: &Path, mode: Mode) -> Result<()> {
        let bytes = fs::read(from).with_context(|| format!("cannot read {}", from.display()))?;
        self.write(name, &bytes, mode)
    }

    /// Installs a file that holds `bytes`.
    pub fn write(&self, name: &str, bytes: &[u8], mode: Mode) -> Result<()> {
        let path = self.prefix.join(name);
        let same_kind = fs::symlink_metadata(&path)
            .is_ok_and(|old| old.is_file() && old.permissions().mode() & 0o777 == mode as u32);
        if same_kind && fs::read(&path).is_ok_and(|old| old == bytes) {
            return Ok(());
        }
        replace(&path, |new| {
            fs::write(new, bytes)?;
            fs::set_permissions(new, Permissions::from_mode(mode as u32))
        })
    }

    /// Installs a symbolic link to `sibling`, a file in the same directory.
    pub fn link(&self, name: &str, sibling: &str) -> Result<()> {
        let path = self.prefix.join(name);
        if fs::read_link(&path).is_ok_and(|old| old == Path::new(sibling)) {
            return Ok(());
        }
        replace(&path, |new| symlink(sibling, new))
    }
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let dir = path.parent().expect("installed files are under the prefix");
    let new = dir.join(format!(".skein-install-{}", std::process::id()));
    let result =
        fs::create_dir_all(dir).and_then(|()| make(&new)).and_then(|()| fs::rename(&new, path));
    if result.is_err() {
        let _ = fs::remove_file(&new);
    }
    result.with_context(|| format!("cannot install {}", path.display()))
}
