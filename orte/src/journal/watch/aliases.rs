//! Finds a file that a rank holds under a deleted name while the file has another hard link. A
//! snapshot would store it as a nameless file, and a restore would then make two separate files.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::caller::Caller;
use crate::journal::search::search;
use crate::sys::inode::{Identity, Status};
use crate::sys::maps::{areas, is_nameless};

/// The inodes that a process has open or mapped under deleted names.
fn deleted(process: Caller) -> Vec<u64> {
    let handles =
        process.entry("fd").read_dir().into_iter().flatten().flatten().map(|it| it.path());
    let open = handles
        .filter(|it| it.read_link().is_ok_and(|name| is_nameless(name.as_os_str().as_bytes())));
    let open = open.filter_map(|handle| Status::cached(&handle).ok().filter(|it| it.links > 0));
    let open = open.map(|status| status.identity().inode);
    let maps = std::fs::read(process.entry("maps")).unwrap_or_default();
    let mapped = areas(&maps).filter(|area| area.is_shared && is_nameless(area.name));
    open.chain(mapped.map(|area| area.inode)).collect()
}

/// Fails if a rank holds one of the `unlinked` files under a deleted name while it has another, and
/// stores that other name in the map. The other entries are dropped if `is_still`, which means that
/// no call is under way that may yet delete or move a name.
pub fn require_none(
    unlinked: &mut HashMap<Identity, PathBuf>,
    ranks: &[Caller],
    job: &Path,
    is_still: bool,
) -> Result<(), String> {
    if unlinked.is_empty() {
        return Ok(());
    }
    let (held, mut outcome) = (Vec::from_iter(ranks.iter().copied().flat_map(deleted)), Ok(()));
    unlinked.retain(|&file, path| {
        let found = held.contains(&file.inode).then(|| search(file, path, job)).flatten();
        let Some((other, _)) = found else { return !is_still };
        outcome = Err(format!(
            "a rank uses {} under another name that has been deleted, and a restart would part the two",
            other.display()
        ));
        *path = other;
        true
    });
    outcome
}
