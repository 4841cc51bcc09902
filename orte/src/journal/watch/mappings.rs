//! The files that the job's processes have mapped for writing. No system call reveals a change
//! through a mapping, so each file counts as changing for as long as it is mapped.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use super::caller::Caller;
use crate::journal::recorder::find;
use crate::sys::inode::Identity;
use crate::sys::maps::{self, Area};

/// For each process and file, the highest offset that has been asked for.
#[derive(Default)]
pub struct Mappings(HashMap<(Caller, Identity), u64>);

/// Collects what `pick` makes of each shared mapping of `file` in `process`.
fn scan<T>(process: Caller, file: Identity, pick: impl Fn(&Area) -> Option<T>) -> Vec<T> {
    let text = std::fs::read(process.entry("maps")).unwrap_or_default();
    let areas = maps::areas(&text).filter(|area| area.is_shared && area.inode == file.inode);
    areas.filter_map(|area| pick(&area)).collect()
}

/// The files that have lost a name, each with one that it may still have.
type Unlinked = HashMap<Identity, PathBuf>;

/// The path of a mapped file, and the bytes of it that `area` covers if it is `len` long.
fn reach(
    area: &Area,
    len: u64,
    file: Identity,
    unlinked: &Unlinked,
) -> Option<(PathBuf, Range<u64>)> {
    let path = match maps::is_nameless(area.name) {
        true => unlinked.get(&file).filter(|path| find(file, [path.as_path()]).is_some())?.clone(),
        false => maps::path_of(area.name),
    };
    Some((path, area.offset..area.offset.saturating_add(len)))
}

impl Mappings {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes a mapping, and returns whether it is the process's first of this file.
    pub fn add(&mut self, process: Caller, file: Identity, end: u64) -> bool {
        let known = self.0.get(&(process, file)).copied();
        self.0.insert((process, file), known.unwrap_or(0).max(end));
        known.is_none()
    }

    /// The file and range that the mapping at `address` covers at its new length, if it is tracked.
    pub fn grown(
        &self,
        caller: Caller,
        address: u64,
        len: u64,
        unlinked: &Unlinked,
    ) -> Vec<(PathBuf, Range<u64>)> {
        let grown = |&(process, file): &(Caller, Identity)| {
            scan(process, file, |area| {
                let is_inside = area.range.contains(&(address as usize));
                let before = is_inside.then(|| address - area.range.start as u64)?;
                reach(area, len.saturating_add(before), file, unlinked)
            })
        };
        self.0.keys().filter(|(process, _)| caller.belongs_to(*process)).flat_map(grown).collect()
    }

    /// Forgets the mappings that have been unmapped, and returns their files.
    pub fn take_unmapped(&mut self) -> Vec<Identity> {
        let is_gone =
            |&(process, file): &_, _: &mut u64| scan(process, file, |_| Some(())).is_empty();
        self.0.extract_if(is_gone).map(|((_, file), _)| file).collect()
    }

    /// Forgets all mappings, and returns the file of each.
    pub fn take_all(&mut self) -> Vec<Identity> {
        self.0.drain().map(|((_, file), _)| file).collect()
    }

    /// The files and ranges that each process can still write through its mappings.
    pub fn writable_ranges(&self, unlinked: &Unlinked) -> Vec<(Caller, PathBuf, Range<u64>)> {
        let reached = |(&(process, file), &end): (&(Caller, Identity), &u64)| {
            let len = |area: &Area| end.saturating_sub(area.offset).min(area.range.len() as u64);
            let found = scan(process, file, |area| reach(area, len(area), file, unlinked));
            found.into_iter().map(move |(path, range)| (process, path, range))
        };
        self.0.iter().flat_map(reached).collect()
    }
}
