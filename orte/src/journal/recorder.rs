//! Records what a change of a file or a name would destroy, before the change is made. Knows
//! nothing of system calls: the watcher reports the job's changes, and an undo reports its own.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use opal::sys::open::to_read;

use super::copy;
use super::layout::{FileSystem, Journal};
use super::log::{self, Writer};
use super::range_set::RangeSet;
use super::record::{Node, Record, Volume};
use crate::sys::inode::{Identity, Status};

/// Old contents are saved in aligned pieces of `GRANULE` bytes, at multiples of `BLOCK` in the
/// store, since a reflink needs that alignment.
const GRANULE: u64 = 128 << 10;
const BLOCK: u64 = 4096;
/// The most that is saved ahead of a program that rewrites a file in sequence.
const AHEAD: u64 = 8 << 20;
/// The number of the store (a data file beside the log) that holds the saved pieces.
const PIECES: u32 = 0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum NameChange {
    /// The name gets a new, empty file.
    Create,
    /// The file or directory under the name is deleted.
    Delete,
    /// The file under the name is deleted because a rename puts another in its place.
    Replace,
    /// The file under the name moves to another name.
    MoveAway,
    /// The file under the name gets another hard link.
    Link,
    /// Any other change, which deletes nothing.
    Other,
}

/// A file that the job has changed in this epoch.
struct Tracked {
    path: Option<PathBuf>,
    /// The file's length before its first change.
    len: u64,
    is_local: bool,
    /// The ranges that may be written without saving anything more.
    free: RangeSet,
    /// How many changes are under way, and whether the log shows the file as changing.
    users: u32,
    is_changing: bool,
}

/// A name with changes under way.
#[derive(Default)]
struct Pending {
    users: u32,
    is_creating: bool,
    /// The file that the latest change deletes.
    deleted: Option<Identity>,
    /// If the latest change empties the name, what was under the name before.
    emptied: Option<Node>,
}

#[derive(Default)]
struct Epoch {
    files: HashMap<Identity, Tracked>,
    /// The files that the log shows as changing, with no change under way.
    idle: HashSet<Identity>,
    names: HashMap<PathBuf, Pending>,
    /// A deletion of a file in `created` or `kept` needs nothing more to be saved.
    created: HashSet<Identity>,
    kept: HashMap<Identity, (u32, PathBuf)>,
    /// The paths that must be synced before a later snapshot is committed.
    dirty: BTreeSet<PathBuf>,
    missed: HashSet<Option<PathBuf>>,
    stores: u32,
    pieces: Option<(File, u64)>,
    /// The bytes that have been copied, and those of files that are kept by a link.
    copied: u64,
    linked: u64,
}

pub struct Recorder {
    pub journal: Journal,
    pub log: Writer,
    /// The job's directory, with no symbolic link in its path, and the device that holds it.
    own: (PathBuf, u64),
    systems: HashMap<u64, FileSystem>,
    /// The most bytes that are copied in one epoch.
    pub limit: u64,
    /// The files that have lost a name and may have another, each with a path to search from.
    pub unlinked: HashMap<Identity, PathBuf>,
    /// For each file on a network file system that has lost one of several names, how many are
    /// left. Its link count does not tell, since NFS only hides a deleted name while the file is in
    /// use.
    names_left: HashMap<Identity, u32>,
    epoch: Epoch,
}

impl Recorder {
    pub fn new(journal: Journal, log: Writer, limit: u64) -> io::Result<Self> {
        // The job's directory may be made only later.
        let above = journal.job.ancestors().find(|it| it.exists()).unwrap_or(&journal.job);
        let rest = journal.job.strip_prefix(above).unwrap_or(above);
        let own = (above.canonicalize()?.join(rest), Status::cached(above)?.system);
        let (systems, unlinked, names_left, epoch) = Default::default();
        Ok(Self { journal, log, own, systems, limit, unlinked, names_left, epoch })
    }

    /// Ends the epoch, and begins one with the log at `next`. A change that is under way stays open
    /// in the old log, and is in the new one only if it is announced again. Returns the files to
    /// sync to make the old epoch's changes durable, and whether its log could be sealed.
    pub fn cut(&mut self, next: PathBuf) -> (BTreeSet<PathBuf>, io::Result<()>) {
        self.record_outcomes();
        let (next, mut epoch) = (self.log.next(next), std::mem::take(&mut self.epoch));
        epoch.dirty.extend(epoch.files.into_values().filter_map(|file| file.path));
        let sealed = std::mem::replace(&mut self.log, next).seal().map(|it| epoch.dirty.extend(it));
        (epoch.dirty, sealed)
    }

    /// Leaves what has been copied so far out of the count towards the limit.
    pub fn reset_copied(&mut self) {
        self.epoch.copied = 0;
    }

    /// Notes that a change could not be recorded. Without a `path`, it may have been to any file.
    pub fn note_unrecorded(&mut self, path: Option<PathBuf>, why: String) {
        if self.epoch.missed.insert(path.clone()) {
            self.log.announce(Record::Unrecorded { path: path.map(Into::into), why });
        }
    }

    /// Whether the old contents have come so near to the limit that a snapshot should end the epoch.
    pub fn is_nearly_full(&self) -> bool {
        self.epoch.copied + self.epoch.linked > self.limit / 2
    }

    /// The volume of the file that `handle` leads to, or `None` if changes to it are not recorded.
    fn volume(&mut self, path: &Path, handle: &Path, device: u64) -> io::Result<Option<Volume>> {
        let system = match self.systems.get(&device) {
            Some(&system) => system,
            None => *self.systems.entry(device).or_insert(FileSystem::of(handle)?),
        };
        let is_exempt = system == FileSystem::Kernel || path.starts_with(&self.own.0);
        // All hosts share the job's directory, whatever serves it.
        let is_shared = system == FileSystem::Network || device == self.own.1;
        Ok((!is_exempt).then_some((!is_shared).then_some(device)))
    }

    /// Announces a change of a name. If this returns true, the change is recorded, and the caller
    /// must call [`end_name_change`](Self::end_name_change) afterwards.
    pub fn begin_name_change(&mut self, path: &Path, how: NameChange) -> io::Result<bool> {
        let above = |it| Some((it, Status::cached(it).ok()?));
        let Some((directory, status)) = path.ancestors().skip(1).find_map(above) else {
            return Ok(false);
        };
        let Some(volume) = self.volume(path, directory, status.system)? else { return Ok(false) };
        let (before, status) = Node::at(path)?;
        self.note_location(path, &before);
        let file = status.filter(Status::is_file).map(|status| self.count_names(status, how));
        let deleted = file.filter(|_| matches!(how, NameChange::Delete | NameChange::Replace));
        deleted.map_or(Ok(()), |status| self.unlink(path, status))?;
        let pending = self.epoch.names.entry(path.into()).or_default();
        *pending = Pending {
            users: pending.users + 1,
            is_creating: how == NameChange::Create && before == Node::Absent,
            deleted: deleted.map(|status| status.identity()),
            emptied: (matches!(how, NameChange::Delete | NameChange::MoveAway)
                && pending.users == 0)
                .then(|| before.clone()),
        };
        self.epoch.dirty.insert(directory.into());
        self.log.announce(Record::Naming { path: path.into(), volume, before });
        Ok(true)
    }

    /// Records the outcome of a change of a name, whether the change has succeeded or not.
    pub fn end_name_change(&mut self, path: &Path) {
        let Some(pending) = self.epoch.names.get_mut(path) else { return };
        pending.users -= 1;
        let (is_last, found) = (pending.users == 0, Node::at(path));
        found.iter().for_each(|(node, _)| self.note_location(path, node));
        let pending = is_last.then(|| self.epoch.names.remove(path)).flatten();
        let (Some(Pending { deleted, emptied, .. }), Ok((found, status))) = (pending, found) else {
            return;
        };
        match deleted {
            // A deletion that has failed must not count, and must leave no link behind.
            Some(file) if found == Node::File(file) => {
                self.names_left.entry(file).and_modify(|left| *left += 1);
                if status.is_some_and(|it| it.links > 1)
                    && let Some((_, store)) = self.epoch.kept.remove(&file)
                {
                    let _ = fs::remove_file(store);
                }
            }
            Some(file) if self.names_left.get(&file) == Some(&0) => {
                self.names_left.remove(&file);
            }
            _ => {}
        }
        // If the emptied name is in use again already, that is the work of some other change.
        let after =
            if emptied.is_some_and(|before| before != found) { Node::Absent } else { found };
        self.log.push(Record::Named { path: path.into(), after });
    }

    /// Notes where a file is, and whether the job has just made it.
    fn note_location(&mut self, path: &Path, node: &Node) {
        let &Node::File(file) = node else { return };
        if let Some(tracked) = self.epoch.files.get_mut(&file) {
            tracked.path = Some(path.into());
        }
        let pending = self.epoch.names.get_mut(path);
        if pending.is_some_and(|it| std::mem::take(&mut it.is_creating)) {
            self.epoch.created.insert(file);
            self.log.push(Record::Created(file));
        }
    }

    /// Updates `names_left` for a change, and returns `status` with the earlier link count.
    fn count_names(&mut self, status: Status, how: NameChange) -> Status {
        let (file, is_network) =
            (status.identity(), self.systems.get(&status.system) == Some(&FileSystem::Network));
        let known = self.names_left.get(&file).copied();
        let links = known.map_or(status.links, |left| left.min(status.links));
        match how {
            NameChange::Link if known.is_some() => self.names_left.insert(file, links + 1),
            NameChange::Delete | NameChange::Replace if is_network && status.links > 1 => {
                self.names_left.insert(file, links.saturating_sub(1))
            }
            _ => None,
        };
        Status { links, ..status }
    }

    /// Announces that a file loses a name. The file is kept only if that may be its last name,
    /// since a link in the journal would raise its link count, on which programs such as `gzip`
    /// act.
    fn unlink(&mut self, path: &Path, status: Status) -> io::Result<()> {
        let (file, links) = (status.identity(), status.links);
        let mut under_way = 0;
        if links > 1 {
            self.unlinked.insert(file, path.into());
            let others = self.epoch.names.iter().filter(|(name, _)| *name != path);
            under_way = others.filter(|(_, pending)| pending.deleted == Some(file)).count();
        }
        match self.has_created(file) {
            true => {}
            false if links as usize <= 1 + under_way => drop(self.keep(path, status)?),
            false => self.note_unlinked(status),
        }
        Ok(())
    }

    /// Announces that a file loses a name, and has another by which it can be found.
    pub fn note_unlinked(&mut self, status: Status) {
        let (file, links) = (status.identity(), status.links);
        self.log.announce(Record::Kept { file, store: None, state: status.into(), links });
    }

    /// Links or copies a file that is about to lose a name into a store, and returns that path.
    pub fn keep(&mut self, path: &Path, status: Status) -> io::Result<PathBuf> {
        let file = status.identity();
        if !self.epoch.kept.contains_key(&file) {
            let (store, kept) = self.new_store()?;
            if fs::hard_link(path, &kept).is_ok() {
                self.epoch.linked += status.stamp.len;
            } else {
                let (from, whole) = (to_read(path)?, 0..status.stamp.len);
                self.charge(copy::size(&from, whole.clone())?)?;
                copy::copy(&from, whole, &log::create(&kept)?, 0)?;
            }
            self.epoch.kept.insert(file, (store, kept));
        }
        let (store, kept) = self.epoch.kept[&file].clone();
        let (state, links) = (status.into(), status.links);
        self.log.announce(Record::Kept { file, store: Some(store), state, links });
        Ok(kept)
    }

    pub fn has_created(&self, file: Identity) -> bool {
        self.epoch.created.contains(&file)
    }

    /// The length of a changing file before the epoch's first change, and the number of changes
    /// that are under way.
    pub fn progress(&self, file: Identity) -> (u64, u32) {
        self.epoch.files.get(&file).map_or((0, 0), |tracked| (tracked.len, tracked.users))
    }

    /// The path at which a changing file was last seen, if the file is still there.
    pub fn path_of(&self, file: Identity) -> Option<PathBuf> {
        let path = self.epoch.files.get(&file)?.path.as_deref()?;
        find(file, [path]).map(|_| path.into())
    }

    fn new_store(&mut self) -> io::Result<(u32, PathBuf)> {
        self.epoch.stores += 1;
        Ok((self.epoch.stores, self.log.store(self.epoch.stores)?))
    }

    fn charge(&mut self, bytes: u64) -> io::Result<()> {
        if self.epoch.copied.saturating_add(bytes) > self.limit {
            // This makes a snapshot due, even if little has been copied.
            self.epoch.linked = self.limit;
            let limit = self.limit;
            let why = format!("its old contents would pass sstore_base_undo_limit, {limit} bytes");
            return Err(io::Error::other(why));
        }
        self.epoch.copied += bytes;
        Ok(())
    }

    /// Announces a change of the file that `handle` leads to; `path` finds the file's name. If this
    /// returns an identity, the change is recorded, and the caller must call
    /// [`end_change`](Self::end_change) afterwards.
    pub fn begin_change(
        &mut self,
        handle: &Path,
        path: impl FnOnce() -> io::Result<Option<PathBuf>>,
    ) -> io::Result<Option<Identity>> {
        let cached = Status::cached(handle)?;
        if !cached.is_file() || cached.links == 0 {
            return Ok(None);
        }
        let file = cached.identity();
        if !self.epoch.files.get(&file).is_some_and(|tracked| tracked.is_changing) {
            let path = path()?;
            let name = path.as_deref().unwrap_or(handle);
            let Some(volume) = self.volume(name, handle, cached.system)? else { return Ok(None) };
            let is_local = self.systems[&cached.system] == FileSystem::Local;
            let before = if is_local { cached } else { Status::behind(handle)? };
            let is_known = self.epoch.files.get(&file).is_some_and(|it| it.path == path);
            let tracked = self.epoch.files.entry(file).or_insert_with(|| {
                let (len, mut free) = (before.stamp.len, RangeSet::default());
                free.insert(len..u64::MAX);
                Tracked { path: None, len, is_local, free, users: 0, is_changing: false }
            });
            (tracked.path, tracked.is_changing) = (path.clone(), true);
            let path = path.map(Into::into);
            let record = Record::Changing { file, path, volume, before: before.into() };
            // After a crash of the host, an undo needs only a file's first such record, and none
            // for a new file. The others need no sync.
            match is_known || self.epoch.created.contains(&file) && before.stamp.len == 0 {
                true => self.log.push(record),
                false => self.log.announce(record),
            }
        }
        self.epoch.idle.remove(&file);
        self.add_change(file);
        Ok(Some(file))
    }

    /// Saves what a write to `range` would destroy. Returns the surrounding range that may now be
    /// written without saving more.
    pub fn save(
        &mut self,
        file: Identity,
        handle: &Path,
        range: Range<u64>,
    ) -> io::Result<Range<u64>> {
        let Some(Tracked { free, len, .. }) = self.epoch.files.get(&file) else { return Ok(0..0) };
        let behind = free.around(range.start.saturating_sub(1)).map_or(0, |it| it.end - it.start);
        let end = range.end.saturating_add(behind.min(AHEAD)).min(*len);
        let wider = range.start / GRANULE * GRANULE..end.next_multiple_of(GRANULE);
        if !free.gaps(range.clone()).is_empty() {
            let (gaps, from) = (free.gaps(wider.clone()), to_read(handle)?);
            let len = Status::behind(handle)?.stamp.len;
            for gap in gaps.into_iter().map(|gap| gap.start..gap.end.min(len)) {
                if !gap.is_empty() {
                    self.save_piece(file, &from, gap)?;
                }
            }
            self.epoch.files.entry(file).and_modify(|tracked| tracked.free.insert(wider));
        }
        Ok(self.epoch.files[&file].free.around(range.start).unwrap_or(0..0))
    }

    fn save_piece(&mut self, file: Identity, from: &File, range: Range<u64>) -> io::Result<()> {
        self.charge(copy::size(from, range.clone())?)?;
        let path = self.log.store(PIECES)?;
        let (to, end) = match &mut self.epoch.pieces {
            Some(pieces) => pieces,
            none => none.insert((log::create(&path)?, 0)),
        };
        let at = std::mem::replace(end, *end + (range.end - range.start).next_multiple_of(BLOCK));
        copy::copy(from, range.clone(), to, at)?;
        self.log.announce(Record::Saved { file, range, store: PIECES, at });
        Ok(())
    }

    /// Saves `parts` of a file at their own offsets in a new store, and returns the store's path.
    pub fn save_apart(
        &mut self,
        file: Identity,
        handle: &Path,
        parts: &RangeSet,
    ) -> io::Result<PathBuf> {
        let ((store, path), from) = (self.new_store()?, to_read(handle)?);
        let to = log::create(&path)?;
        for range in parts.iter() {
            copy::copy(&from, range.clone(), &to, range.start)?;
            self.epoch.files.entry(file).and_modify(|tracked| tracked.free.insert(range.clone()));
            self.log.announce(Record::Saved { file, at: range.start, range, store });
        }
        Ok(path)
    }

    /// Whether a changing file is local, so that reading its status flushes no data to a server.
    pub fn is_local(&self, file: Identity) -> bool {
        self.epoch.files.get(&file).is_some_and(|tracked| tracked.is_local)
    }

    /// Counts one more change of `file` as under way.
    pub fn add_change(&mut self, file: Identity) {
        self.epoch.files.entry(file).and_modify(|tracked| tracked.users += 1);
    }

    /// Counts one change of `file` as over. Its state is recorded later, in case more changes follow.
    pub fn end_change(&mut self, file: Identity) {
        if let Some(tracked) = self.epoch.files.get_mut(&file) {
            tracked.users -= 1;
            if tracked.users == 0 {
                self.epoch.idle.insert(file);
            }
        }
    }

    /// Records the state of a file that has no change under way. `handle` is one more path to the
    /// file.
    pub fn record_outcome(&mut self, file: Identity, handle: Option<&Path>) {
        let Some(tracked) =
            self.epoch.files.get_mut(&file).filter(|_| self.epoch.idle.remove(&file))
        else {
            return;
        };
        let places = handle.into_iter().chain(tracked.path.as_deref());
        let places = places.chain(self.epoch.kept.get(&file).map(|kept| kept.1.as_path()));
        if let Some(status) = find(file, places) {
            tracked.is_changing = false;
            self.log.push(Record::Changed { file, after: status.into() });
        }
    }

    pub fn record_outcomes(&mut self) {
        for file in Vec::from_iter(self.epoch.idle.iter().copied()) {
            self.record_outcome(file, None);
        }
    }

    /// Whether there is nothing left to record or to sync.
    pub fn is_settled(&self) -> bool {
        self.epoch.idle.is_empty() && self.log.is_synced()
    }
}

/// The status of `file`, if one of `places` leads to it.
pub fn find<'a>(file: Identity, places: impl IntoIterator<Item = &'a Path>) -> Option<Status> {
    let mut found = places.into_iter().filter_map(|place| Status::behind(place).ok());
    found.find(|status| status.identity() == file)
}
