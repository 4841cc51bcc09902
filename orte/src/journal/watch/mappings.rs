//! The files that the job's processes have mapped for writing. No call tells of their changes, so
//! each counts as changing for as long as it is mapped.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::caller::Caller;
use super::effects::pages;
use crate::inode::Identity;
use crate::maps::{self, Area};

#[derive(Default)]
pub struct Mappings(Vec<(Caller, Identity)>);

/// The shared mappings of a file in a process, as `pick` sees them.
fn scan<T>(process: Caller, file: Identity, pick: impl Fn(&Area) -> Option<T>) -> Vec<T> {
    let text = std::fs::read(process.entry("maps")).unwrap_or_default();
    let areas = maps::areas(&text).filter(|area| area.is_shared && area.inode == file.inode);
    areas.filter_map(|area| pick(&area)).collect()
}

/// The file and the bytes that a mapping reaches with this length, unless the file has been deleted.
fn reach(area: &Area, len: u64) -> Option<(PathBuf, Range<u64>)> {
    let path = Path::new(OsStr::from_bytes(area.name));
    (!maps::is_nameless(area.name)).then(|| (path.into(), pages(area.offset, len)))
}

impl Mappings {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// It says whether the process had not mapped the file before.
    pub fn add(&mut self, process: Caller, file: Identity) -> bool {
        let is_new = !self.0.contains(&(process, file));
        self.0.extend(is_new.then_some((process, file)));
        is_new
    }

    /// What the mapping at an address reaches once it has a new length, if it is one of these.
    pub fn grown(&self, caller: Caller, address: u64, len: u64) -> Vec<(PathBuf, Range<u64>)> {
        let grown = |area: &Area| {
            let holds = area.range.contains(&(address as usize));
            holds.then(|| reach(area, len.saturating_add(address - area.range.start as u64)))?
        };
        let own = self.0.iter().filter(|(process, _)| caller.belongs_to(*process));
        own.flat_map(|&(process, file)| scan(process, file, grown)).collect()
    }

    /// Drops those that have been unmapped, and gives their files.
    pub fn take_unmapped(&mut self) -> Vec<Identity> {
        let is_gone = |&mut (process, file): &mut _| scan(process, file, |_| Some(())).is_empty();
        self.0.extract_if(.., is_gone).map(|(_, file)| file).collect()
    }

    /// Drops all, and gives each one's file.
    pub fn take_all(&mut self) -> Vec<Identity> {
        self.0.drain(..).map(|(_, file)| file).collect()
    }

    /// What each process can still write.
    pub fn reached(&self) -> Vec<(Caller, PathBuf, Range<u64>)> {
        let reached = |&(process, file): &(Caller, Identity)| {
            let found = scan(process, file, |area| reach(area, area.range.len() as u64));
            found.into_iter().map(move |(path, range)| (process, path, range))
        };
        self.0.iter().flat_map(reached).collect()
    }
}
