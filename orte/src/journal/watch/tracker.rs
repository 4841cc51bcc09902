//! Tells the recorder of each change that a held call would make, and finds out when the change
//! is over. The kernel does not report that, so it is inferred from what the caller does next.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::caller::{Caller, name_behind};
use super::effects::{Effect, Place};
use super::leases::{Leases, Terms, slot_of};
use super::listener::Answer;
use super::mappings::Mappings;
use super::pending::Pending;
use crate::journal::heartbeat::Heartbeat;
use crate::journal::lease::{self, Slot};
use crate::journal::log;
use crate::journal::record::Record;
use crate::journal::recorder::Recorder;
use crate::sys::inode::{Identity, Status};

/// What the tracker reports to the host's loop.
#[derive(Debug, Clone, PartialEq)]
pub enum Alarm {
    /// A snapshot should end the epoch: the journal is nearly full, or has a gap for this reason.
    Full(Option<String>),
    /// The job has been restarted on other hosts, so the processes here must end.
    Fenced,
}

pub struct Tracker {
    pub recorder: Recorder,
    /// The name of this host's logs, and the epoch of the open one.
    name: String,
    epoch: u64,
    /// The epoch in which the launch began. If the journal's fence rises above it, the launch ends.
    first_epoch: u64,
    /// An epoch whose log has a gap, and which could not be marked so yet.
    unmarked: Option<u64>,
    pending: HashMap<Caller, Pending>,
    /// The table of leases of each listener, by the listener's number.
    leases: HashMap<usize, Leases>,
    mappings: Mappings,
    heartbeat: Heartbeat,
    /// Until when files may be changed without another look at the fence, by [`lease::now`].
    until: u64,
    is_fenced: bool,
    /// Whether this epoch has raised an alarm for a gap, and one for being nearly full.
    has_alarmed: [bool; 2],
    pub alarms: Vec<Alarm>,
}

impl Tracker {
    pub fn new(recorder: Recorder, name: String, epoch: u64) -> Self {
        let (pending, leases, mappings, has_alarmed, alarms) = Default::default();
        Self {
            heartbeat: Heartbeat::new(&recorder.log.path),
            recorder,
            name,
            epoch,
            first_epoch: epoch,
            unmarked: None,
            pending,
            leases,
            mappings,
            until: 0,
            is_fenced: false,
            has_alarmed,
            alarms,
        }
    }

    /// Records the effects of a call that this listener holds, and says how the call goes on.
    pub fn on_call(
        &mut self,
        listener: usize,
        caller: Caller,
        call: (i32, u64),
        effects: io::Result<Vec<Effect>>,
    ) -> Answer {
        self.complete(caller);
        let mut pending = Pending::new(call);
        let (mut answer, mut has_missed) = (Answer::Proceed, effects.is_err());
        for effect in
            effects.inspect_err(|error| self.note_unrecorded(None, error)).unwrap_or_default()
        {
            if let Effect::Fail(errno) = effect {
                answer = Answer::Fail(errno);
            }
            // A caller that has been killed changes nothing.
            if let Err(error) = self.record(listener, caller, &effect, &mut pending)
                && !caller.is_dead()
            {
                self.note_unrecorded(subject(caller, effect), &error);
                has_missed = true;
            }
        }
        if !pending.names.is_empty() || !pending.files.is_empty() {
            self.pending.insert(caller, pending);
        } else if !has_missed {
            return answer;
        }
        self.renew();
        self.flush();
        if self.recorder.is_nearly_full() && !std::mem::replace(&mut self.has_alarmed[1], true) {
            self.alarms.push(Alarm::Full(None));
        }
        if self.is_fenced { Answer::Fail(Errno::EROFS) } else { answer }
    }

    /// Notes a change that could not be recorded.
    fn note_unrecorded(&mut self, path: Option<PathBuf>, error: &io::Error) {
        let what = path.as_ref().map_or("files".into(), |path| path.display().to_string());
        self.report_gap(format!("a change to {what} cannot be recorded: {error}"));
        self.recorder.note_unrecorded(path, error.to_string());
    }

    fn report_gap(&mut self, why: String) {
        if !std::mem::replace(&mut self.has_alarmed[0], true) {
            self.alarms.push(Alarm::Full(Some(why)));
        }
    }

    /// Marks the epoch as broken if `outcome` is a failure to write its log.
    fn check(&mut self, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            self.unmarked = Some(self.epoch);
            let job = self.recorder.journal.job.display();
            self.report_gap(format!("changes to files cannot be recorded in {job}: {error}"));
        }
        self.unmarked.take_if(|epoch| self.recorder.journal.mark_broken(*epoch).is_ok());
    }

    pub fn announce(&mut self, record: Record) {
        self.recorder.log.announce(record);
        self.flush();
    }

    fn flush(&mut self) {
        let flushed = self.recorder.log.flush();
        self.check(flushed);
    }

    /// Begins a new term of the leases if the last is over. This writes the log before it reads the
    /// fence, and a rollback raises the fence before it reads the logs, so one of the two sees the
    /// other.
    fn renew(&mut self) {
        let now = lease::now();
        if now >= self.until && !self.is_fenced {
            self.recorder.log.renew();
            self.flush();
            self.is_fenced =
                self.recorder.journal.fence().is_ok_and(|fence| fence > self.first_epoch);
            self.alarms.extend(self.is_fenced.then_some(Alarm::Fenced));
            self.until = if self.is_fenced { 0 } else { now + lease::TERM.as_nanos() as u64 };
        }
    }

    fn record(
        &mut self,
        listener: usize,
        caller: Caller,
        effect: &Effect,
        pending: &mut Pending,
    ) -> io::Result<()> {
        match effect {
            Effect::Name(path, how) => {
                let is_recorded = self.recorder.begin_name_change(path, *how)?;
                pending.names.extend(is_recorded.then(|| path.clone()));
            }
            Effect::Change(handle, range) => {
                self.change(handle, range.clone(), 0, &mut pending.files)?;
            }
            Effect::Set(handle) => {
                if let Some((file, _)) = self.change(handle, 0..0, 0, &mut pending.files)? {
                    self.recorder.log.announce(Record::Sets(file));
                }
            }
            &Effect::Write { descriptor, place, len, may_lease } => {
                pending.allow_for(len);
                let may_lease = may_lease && self.free_slot(listener, caller, descriptor);
                let terms =
                    self.write(&caller.handle(descriptor), place, len, &mut pending.files)?;
                if may_lease {
                    self.lease(listener, descriptor, terms);
                }
            }
            &Effect::Stream(descriptor) => {
                if self.free_slot(listener, caller, descriptor) {
                    self.lease(listener, descriptor, None);
                }
            }
            Effect::Map(handle, range) => {
                self.map(caller.process()?, handle, range.clone(), &mut pending.files)?
            }
            &Effect::Remap(address, len) => {
                for (path, range) in
                    self.mappings.grown(caller, address, len, &self.recorder.unlinked)
                {
                    self.map(caller.process()?, &path, range, &mut pending.files)?;
                }
            }
            Effect::Attributes(handle) => {
                let file = self.recorder.begin_change(handle, || name_behind(handle))?;
                pending.files.extend(file);
                if file.is_some_and(|file| !self.recorder.has_created(file)) {
                    return Err(io::Error::other("extended attributes and flags are not saved"));
                }
            }
            Effect::Invalidate(descriptors) => {
                self.end_leases(listener, |it, _| descriptors.contains(&it))
            }
            Effect::Open => {
                if let Some(process) = self.table_owner(listener, caller) {
                    self.end_leases(listener, |it, slot| {
                        slot.has_expired() || !process.handle(it).is_symlink()
                    });
                }
            }
            Effect::Attach | Effect::Fail(_) => {}
        }
        Ok(())
    }

    /// Announces a change, and adds its file to `files`. If the file is recorded, returns it and a
    /// range that may be written without saving more.
    fn change(
        &mut self,
        handle: &Path,
        range: Range<u64>,
        appended: u64,
        files: &mut Vec<Identity>,
    ) -> io::Result<Option<(Identity, Range<u64>)>> {
        let Some(file) = self.recorder.begin_change(handle, || name_behind(handle))? else {
            return Ok(None);
        };
        files.push(file);
        let free = self.recorder.save(file, handle, range.clone())?;
        if !range.is_empty() || appended != 0 {
            self.recorder.log.push(Record::Writes { file, range, appended });
        }
        Ok(Some((file, free)))
    }

    /// Announces a write. If the file is recorded, returns the terms of a lease for later writes.
    fn write(
        &mut self,
        handle: &Path,
        place: Place,
        len: u64,
        files: &mut Vec<Identity>,
    ) -> io::Result<Option<Terms>> {
        let (written, appended) = match place {
            Place::At(offset) | Place::Current(offset) => (offset..offset.saturating_add(len), 0),
            Place::End => (0..0, len),
        };
        let Some((file, free)) = self.change(handle, written.clone(), appended, files)? else {
            return Ok(None);
        };
        let (old_len, users) = self.recorder.progress(file);
        if matches!(place, Place::Current(_)) && users > 1 {
            // Another write may move the offset first.
            self.recorder.log.push(Record::Writes { file, range: 0..0, appended: len });
        }
        let scattered = if written.start >= old_len { old_len } else { u64::MAX };
        let window = (place != Place::End).then_some(scattered..free.end);
        Ok(Some(Terms { file, window, written, until: 0 }))
    }

    /// The caller's process, if that process has the listener's table of leases.
    fn table_owner(&self, listener: usize, caller: Caller) -> Option<Caller> {
        Some(self.leases.get(&listener)?.process).filter(|&process| caller.belongs_to(process))
    }

    /// Ends the lease in a descriptor's slot, and returns whether the caller can get a new one.
    fn free_slot(&mut self, listener: usize, caller: Caller, descriptor: RawFd) -> bool {
        let is_lessee = self.table_owner(listener, caller).is_some();
        if is_lessee {
            self.end_leases(listener, |other, _| slot_of(other) == slot_of(descriptor));
        }
        is_lessee
    }

    fn lease(&mut self, listener: usize, descriptor: RawFd, mut terms: Option<Terms>) {
        if let Some(terms) = &mut terms {
            self.renew();
            terms.until = self.until;
        }
        if let Some(leases) = self.leases.get_mut(&listener) {
            let offered = leases.offer(descriptor, terms, &mut self.recorder);
            self.check(offered);
        }
    }

    fn end_leases(&mut self, listener: usize, is_chosen: impl Fn(RawFd, &Slot) -> bool) {
        if let Some(leases) = self.leases.get_mut(&listener) {
            let ended = leases.end(is_chosen, false, &mut self.recorder);
            self.check(ended);
        }
    }

    fn map(
        &mut self,
        process: Caller,
        handle: &Path,
        range: Range<u64>,
        files: &mut Vec<Identity>,
    ) -> io::Result<()> {
        // The rest of the last page can be written too, but only as far as the file reaches.
        let page = opal::sys::maps::page_size() as u64;
        let page_end = range.end.checked_next_multiple_of(page).unwrap_or(u64::MAX);
        let end = Status::behind(handle)?.stamp.len.clamp(range.end, page_end);
        let changed = self.change(handle, range.start..end, 0, files);
        // Note the mapping even if its contents were not saved, so that the next epoch tries again.
        if let Some(&file) = files.last()
            && self.mappings.add(process, file, range.end)
        {
            self.recorder.add_change(file);
        }
        changed.map(drop)
    }

    /// Makes a table of leases for the caller's process, in place of any that its listener had.
    pub fn attach(&mut self, listener: usize, caller: Caller) -> io::Result<File> {
        let (leases, file) = Leases::new(caller.process()?, &self.recorder)?;
        if let Some(mut old) = self.leases.insert(listener, leases) {
            let ended = old.end(|_, _| true, true, &mut self.recorder);
            self.check(ended);
        }
        Ok(file)
    }

    fn complete(&mut self, caller: Caller) {
        if let Some(pending) = self.pending.remove(&caller) {
            pending.complete(&mut self.recorder);
        }
    }

    /// Completes the calls that are over, and says whether all are.
    pub fn complete_ended(&mut self) -> bool {
        for (_, pending) in self.pending.extract_if(|&caller, pending| pending.is_over(caller)) {
            pending.complete(&mut self.recorder);
        }
        self.pending.is_empty()
    }

    /// Records the outcome of what has ended since the last tick.
    pub fn tick(&mut self) {
        self.complete_ended();
        self.leases.values_mut().for_each(|leases| leases.expire_idle(&self.recorder));
        for listener in Vec::from_iter(self.leases.keys().copied()) {
            self.end_leases(listener, |_, slot| slot.has_expired());
        }
        if !self.mappings.is_empty() && lease::now() >= self.until {
            // A mapping that has been announced may not be there yet.
            if self.pending.values().all(|it| i64::from(it.call.0) != libc::SYS_mmap) {
                let unmapped = self.mappings.take_unmapped();
                unmapped.into_iter().for_each(|file| self.recorder.end_change(file));
            }
            self.renew();
        }
        self.recorder.record_outcomes();
        self.heartbeat.beat(&self.recorder.log.path);
        let written = self.recorder.log.catch_up();
        self.check(written);
    }

    /// Whether ticks have nothing to do until the next call.
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
            && self.unmarked.is_none()
            && self.mappings.is_empty()
            && self.recorder.is_settled()
            && !self.leases.values().any(Leases::has_files)
    }

    /// Ends the epoch and begins another. Returns the paths to sync to make the old epoch durable.
    ///
    /// A call may be under way, since a snapshot stops neither a rank's children nor the other
    /// threads of a program that names its state. The new epoch records the outcome of such a call.
    pub fn cut(&mut self, epoch: u64) -> BTreeSet<PathBuf> {
        self.complete_ended();
        let files = self.pending.values().flat_map(|pending| &pending.files);
        let paths = files.filter_map(|&file| Some((file, self.recorder.path_of(file)?)));
        let paths = HashMap::from_iter(paths);
        let end = |leases: &mut Leases| leases.end(|_, _| true, true, &mut self.recorder);
        let ended = Vec::from_iter(self.leases.values_mut().map(end));
        self.check(ended.into_iter().collect());
        let mapped = self.mappings.writable_ranges(&self.recorder.unlinked);
        self.mappings.take_all().into_iter().for_each(|file| self.recorder.end_change(file));
        let (mut dirty, sealed) =
            self.recorder.cut(log::path_of(&self.recorder.journal, epoch, &self.name));
        self.check(sealed);

        (self.epoch, self.until, self.has_alarmed) = (epoch, 0, [false; 2]);
        self.pending.values_mut().for_each(|it| it.announce_again(&paths, &mut self.recorder));
        // Mapped ranges are saved anew in every epoch, so they do not count towards the limit.
        let limit = std::mem::replace(&mut self.recorder.limit, u64::MAX);
        for (process, path, range) in mapped {
            let mut files = Vec::new();
            if let Err(error) = self.map(process, &path, range, &mut files) {
                self.recorder.note_unrecorded(Some(path), error.to_string());
            }
            files.into_iter().for_each(|file| self.recorder.end_change(file));
        }
        self.recorder.limit = limit;
        self.recorder.reset_copied();
        // Nothing needs these records before the snapshot is committed.
        let written = self.recorder.log.write_for_later().map(|paths| dirty.extend(paths));
        self.check(written);
        dirty
    }

    /// Ends the last epoch. Returns false if a gap could not be marked.
    pub fn close(mut self) -> bool {
        self.pending.drain().for_each(|(_, pending)| pending.complete(&mut self.recorder));
        self.mappings.take_all().into_iter().for_each(|file| self.recorder.end_change(file));
        self.cut(self.epoch);
        self.unmarked.is_none()
    }
}

/// The name of the file that an effect is about.
fn subject(caller: Caller, effect: Effect) -> Option<PathBuf> {
    let handle = match effect {
        Effect::Name(path, _) => return Some(path),
        Effect::Change(handle, _)
        | Effect::Set(handle)
        | Effect::Map(handle, _)
        | Effect::Attributes(handle) => handle,
        Effect::Write { descriptor, .. } => caller.handle(descriptor),
        _ => return None,
    };
    name_behind(&handle).ok().flatten()
}
