//! The watcher's side of one process's table of leases.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;

use super::caller::Caller;
use crate::journal::lease::{self, Kind, Mapped, SLOTS, SUFFIX, Slot};
use crate::journal::log;
use crate::journal::record::Record;
use crate::journal::recorder::Recorder;
use crate::sys::inode::Identity;

/// What a lease allows, for a file that is recorded.
pub struct Terms {
    pub file: Identity,
    /// The window for the [`Slot`], or `None` for a descriptor that appends.
    pub window: Option<Range<u64>>,
    /// The range of the write that earned the lease, which later writes continue.
    pub written: Range<u64>,
    pub until: u64,
}

pub struct Leases {
    pub process: Caller,
    table: Mapped,
    name: String,
    path: PathBuf,
    /// By slot, the descriptor of each lease, and its file if that is recorded.
    held: HashMap<usize, (RawFd, Option<Identity>)>,
    /// The file that was written last through each descriptor.
    last_written: HashMap<RawFd, Identity>,
    /// By descriptor, what had been noted at the last tick.
    seen: HashMap<RawFd, (Range<u64>, u64)>,
    serial: u64,
}

pub fn slot_of(descriptor: RawFd) -> usize {
    descriptor as usize % SLOTS
}

impl Leases {
    /// Creates a table, and also returns its file for the process to map.
    pub fn new(process: Caller, recorder: &Recorder) -> io::Result<(Self, File)> {
        let name = log::new_name()? + SUFFIX;
        let path = recorder.journal.leases().join(&name);
        let (table, file) = Mapped::create(&path)?;
        let (held, last_written, seen) = Default::default();
        Ok((Self { process, table, name, path, held, last_written, seen, serial: 0 }, file))
    }

    /// Whether a lease is open on a file that is recorded.
    pub fn has_files(&self) -> bool {
        self.held.values().any(|(_, file)| file.is_some())
    }

    /// Grants a lease if the slot is free and the file has been written twice in a row, so that
    /// more writes are likely. A lease with `terms` counts as a change that is under way.
    pub fn offer(
        &mut self,
        descriptor: RawFd,
        terms: Option<Terms>,
        recorder: &mut Recorder,
    ) -> io::Result<()> {
        let (slot, file) = (self.table.slot(descriptor), terms.as_ref().map(|it| it.file));
        let is_first = file.is_some_and(|it| self.last_written.insert(descriptor, it) != file);
        if is_first || self.held.contains_key(&slot_of(descriptor)) {
            return Ok(());
        }
        self.held.insert(slot_of(descriptor), (descriptor, file));
        self.serial += 1;
        let Some(Terms { file, window, written, until }) = terms else {
            slot.set_lease(lease::grant(descriptor, Kind::Free, self.serial), 0..0, 0..0, u64::MAX);
            return Ok(());
        };
        let kind = if window.is_some() { Kind::Window } else { Kind::Append };
        let grant = lease::grant(descriptor, kind, self.serial);
        recorder.add_change(file);
        recorder.log.push(Record::Leased { file, table: self.name.clone(), grant });
        let flushed = recorder.log.flush();
        slot.set_lease(grant, window.unwrap_or(0..0), written, until);
        flushed
    }

    /// Expires the leases under which nothing new has been noted since the last call. The sooner a
    /// file's state is recorded, the fewer changes by others can pass for the job's. Files on a
    /// server are left out, since reading their state takes too long.
    pub fn expire_idle(&mut self, recorder: &Recorder) {
        let local =
            self.held.values().filter(|(_, file)| file.is_some_and(|it| recorder.is_local(it)));
        let notes = local.map(|&(descriptor, _)| (descriptor, self.table.slot(descriptor).notes()));
        for (descriptor, before) in std::mem::replace(&mut self.seen, notes.collect()) {
            if self.seen.get(&descriptor) == Some(&before) {
                self.table.slot(descriptor).expire();
            }
        }
    }

    /// Ends the chosen leases. Unless `forced` is set, a lease with a write under way only expires.
    pub fn end(
        &mut self,
        is_chosen: impl Fn(RawFd, &Slot) -> bool,
        forced: bool,
        recorder: &mut Recorder,
    ) -> io::Result<()> {
        let ends = |_: &usize, &mut (descriptor, file): &mut (RawFd, Option<Identity>)| {
            let slot = self.table.slot(descriptor);
            is_chosen(descriptor, slot) && (slot.expire() || forced || file.is_none())
        };
        let ended = Vec::from_iter(self.held.extract_if(ends).map(|(_, lease)| lease));
        let mut has_notes = false;
        for (descriptor, file) in
            ended.iter().filter_map(|&(descriptor, file)| Some((descriptor, file?)))
        {
            let (range, appended) = self.table.slot(descriptor).notes();
            recorder.log.push(Record::Writes { file, range, appended });
            recorder.end_change(file);
            has_notes = true;
        }
        // Clear the grants only after the flush, so that the table or the log always has the notes.
        let flushed = if has_notes { recorder.log.flush() } else { Ok(()) };
        ended.iter().for_each(|lease| self.table.slot(lease.0).grant.store(0, SeqCst));
        flushed
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
