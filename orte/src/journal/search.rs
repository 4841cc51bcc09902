//! Finds another name of a file that has lost the one by which it was known.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use crate::sys::inode::{Identity, Status};
use crate::sys::maps::is_nameless;

/// The most directory entries that one search looks at.
const SEARCHED: usize = 100_000;

/// Looks for `file` in ever larger trees around `near`, on the same file system and outside the
/// `job`'s directory.
pub fn search(file: Identity, near: &Path, job: &Path) -> Option<(PathBuf, Status)> {
    let system = near.ancestors().skip(1).find_map(|it| Status::cached(it).ok())?.system;
    let job = Status::cached(job).ok().map(|it| it.key());
    let (mut budget, mut done) = (SEARCHED, None);
    for top in near.ancestors().skip(1) {
        let mut directories = vec![top.to_owned()];
        while let Some(directory) = directories.pop() {
            if !Status::cached(&directory)
                .is_ok_and(|it| it.system == system && Some(it.key()) != job)
            {
                continue;
            }
            for entry in directory.read_dir().into_iter().flatten().flatten() {
                budget = budget.checked_sub(1)?;
                let path = entry.path();
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    directories.extend((Some(path.as_path()) != done).then_some(path));
                } else if entry.ino() == file.inode
                    && !is_nameless(path.as_os_str().as_bytes())
                    && let Some(status) = Status::at(&path).ok().filter(|it| it.identity() == file)
                {
                    return Some((path, status));
                }
            }
        }
        done = Some(top);
    }
    None
}
