//! Merges the logs since a cut into what they say of each name and each file. It reads no file.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::heartbeat::last_change;
use super::log::{Log, store_of};
use super::provenance::{Moment, Provenance};
use super::range_set::RangeSet;
use super::record::{Author, Node, Record, State, Volume};
use crate::sys::inode::Identity;

#[derive(Debug, Default)]
pub struct Name {
    /// What was under the name at the cut.
    pub before: Node,
    /// False if none of the job's calls has left the name different from `before`.
    pub has_changed: bool,
    pub provenance: Provenance<Node>,
}

/// The old contents of a range, which are at `at` in `store`.
#[derive(Debug, Clone)]
pub struct Piece {
    pub range: Range<u64>,
    pub store: PathBuf,
    pub at: u64,
}

#[derive(Debug, Default)]
pub struct File {
    /// The file's state at the cut, unless the file has been created since.
    pub before: Option<State>,
    pub is_created: bool,
    /// The paths under which the file has been changed.
    pub paths: Vec<PathBuf>,
    /// The journal's links to the file and copies of it.
    pub stores: Vec<PathBuf>,
    /// How many names the file had before it last lost one.
    pub links: u32,
    is_deleted: bool,
    /// The saved old contents. No two pieces overlap.
    pub pieces: Vec<Piece>,
    pub saved: RangeSet,
    /// Where the job has written, and how many bytes it has appended.
    pub written: RangeSet,
    pub appended: u64,
    /// Whether the job may have written more than `written` and `appended` show.
    pub has_lost_writes: bool,
    /// The mode and owner that the job has last set, and whether it may have set others since.
    pub set: Option<(u32, (u32, u32))>,
    pub is_setting: bool,
    /// Whether the job has begun any change of the file.
    pub is_touched: bool,
    /// Tracks the file's length and modification time, to detect changes by somebody else.
    pub provenance: Provenance<(u64, i64)>,
}

impl File {
    /// The file's length at the cut.
    pub fn base(&self) -> u64 {
        self.before.filter(|_| !self.is_created).map_or(0, |state| state.len)
    }

    fn add_piece(&mut self, Piece { range, store, at }: Piece) {
        for gap in self.saved.gaps(range.start..range.end.min(self.base())) {
            let at = at + gap.start - range.start;
            self.saved.insert(gap.clone());
            let continues = |it: &&mut Piece| {
                let end = it.at + it.range.end - it.range.start;
                (it.range.end, end, &it.store) == (gap.start, at, &store)
            };
            match self.pieces.last_mut().filter(continues) {
                Some(last) => last.range.end = gap.end,
                None => self.pieces.push(Piece { range: gap, store: store.clone(), at }),
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct History {
    pub names: BTreeMap<PathBuf, Name>,
    pub files: BTreeMap<Identity, File>,
    /// The time after which neither the job nor an undo has changed anything.
    pub last_change: i64,
    /// Maps the identity of an undo's copy, or of a file as another host sees it, to the identity
    /// under which `files` lists the file.
    aliases: HashMap<Identity, Identity>,
    last_seen: HashMap<PathBuf, Identity>,
}

/// The names and files that one log has changed on the chosen volumes.
#[derive(Default)]
struct Touched<'a> {
    names: HashSet<&'a Path>,
    files: HashSet<Identity>,
}

impl History {
    /// The history of the volumes that `is_chosen` picks, as the host `here` reads the logs.
    pub fn of(
        logs: &[Log],
        here: &Author,
        mut is_chosen: impl FnMut(&Author, Volume, Option<&Path>) -> bool,
    ) -> Self {
        // `None` stands for the end of a log.
        let (mut merged, mut hosts) = (Vec::new(), HashMap::new());
        for (index, log) in logs.iter().enumerate() {
            let host = *hosts.entry(&log.author.hostname).or_insert(index);
            let at = |time| Moment { log: index, host, epoch: log.epoch, time };
            merged.extend(log.entries.iter().map(|entry| (at(entry.time), Some(&entry.record))));
            merged.push((at(i64::MAX), None));
        }
        merged.sort_by_key(|(at, _)| (at.epoch, at.time));

        let mut this = Self::default();
        merged.iter().filter_map(|(_, record)| *record).for_each(|it| this.learn_aliases(it));
        let mut touched = Vec::from_iter(logs.iter().map(|_| Touched::default()));
        for (at, record) in merged {
            let (log, touched) = (&logs[at.log], &mut touched[at.log]);
            match record {
                Some(Record::Naming { path, volume, before }) => {
                    if is_chosen(&log.author, *volume, Some(path.as_ref())) {
                        touched.names.insert(path.as_ref());
                        this.on_naming(at, path.as_ref(), before);
                    }
                }
                Some(Record::Changing { file, path, volume, before }) => {
                    let path = path.as_deref().map(Path::new);
                    if is_chosen(&log.author, *volume, path) {
                        touched.files.insert(*file);
                        this.on_changing(at, *file, path, *before);
                    }
                }
                Some(record) => this.on_record(at, log, touched, record),
                None => this.on_end_of_log(at, log, touched, log.may_be_short(here)),
            }
        }
        this
    }

    fn learn_aliases(&mut self, record: &Record) {
        match record {
            Record::Naming { path, before: Node::File(file), .. }
            | Record::Named { path, after: Node::File(file) }
            | Record::Changing { file, path: Some(path), .. } => {
                let known = self.identify(path.as_ref(), *file);
                if known != *file {
                    self.aliases.insert(*file, known);
                }
                self.last_seen.insert(path.into(), known);
            }
            &Record::Replaced { file, copy } => drop(self.aliases.insert(copy, self.listed(file))),
            _ => {}
        }
    }

    fn listed(&self, file: Identity) -> Identity {
        self.aliases.get(&file).copied().unwrap_or(file)
    }

    /// The identity under which the file that has been found at `path` is listed.
    pub fn identify(&self, path: &Path, file: Identity) -> Identity {
        let seen = self.last_seen.get(path).filter(|seen| seen.is_other_view_of(file));
        *self.aliases.get(&file).or(seen).unwrap_or(&file)
    }

    /// Applies [`identify`](Self::identify) to a file's node, and returns other nodes unchanged.
    pub fn normalize(&self, path: &Path, node: &Node) -> Node {
        match node {
            &Node::File(file) => Node::File(self.identify(path, file)),
            node => node.clone(),
        }
    }

    fn listed_node(&self, node: &Node) -> Node {
        if let &Node::File(file) = node { Node::File(self.listed(file)) } else { node.clone() }
    }

    fn file(&mut self, file: Identity) -> &mut File {
        self.files.entry(self.listed(file)).or_default()
    }

    fn on_naming(&mut self, at: Moment, path: &Path, before: &Node) {
        let before = self.listed_node(before);
        let first = || Name { before: before.clone(), ..Name::default() };
        let name = self.names.entry(path.into()).or_insert_with(first);
        name.provenance.begin(at, &before);
        name.has_changed |= before != name.before;
        // If somebody else has put back what the name had at the cut, an undo destroys no work of
        // theirs.
        name.provenance.changed_by_others &= before != name.before;
    }

    fn on_changing(&mut self, at: Moment, file: Identity, path: Option<&Path>, before: State) {
        let file = self.file(file);
        file.paths
            .extend(path.filter(|it| !file.paths.iter().any(|old| old == it)).map(Into::into));
        let was_changed = file.provenance.changed_by_others;
        file.provenance.begin(at, &(before.len, before.modified));
        // A deleted file's mappings are not followed past a cut, so it may change unrecorded. But
        // nobody other than the job can reach it.
        file.provenance.changed_by_others &= was_changed || path.is_some() && !file.is_deleted;
        file.provenance.changed_by_others &= *file.before.get_or_insert(before) != before;
        file.is_touched = true;
    }

    fn on_record(&mut self, at: Moment, log: &Log, touched: &mut Touched, record: &Record) {
        let has = |file: &Identity| touched.files.contains(file);
        match record {
            Record::Named { path, after } if touched.names.contains(Path::new(path)) => {
                let after = self.listed_node(after);
                if let Node::File(file) = after {
                    self.files.entry(file).and_modify(|file| file.is_deleted = false);
                }
                self.names.entry(path.into()).and_modify(|name| {
                    name.has_changed |= after != name.before;
                    name.provenance.end(at, after);
                });
            }
            &Record::Created(file) => {
                touched.files.insert(file);
                self.file(file).is_created = true;
            }
            &Record::Kept { file, store, state, links } => {
                let (file, store) = (self.file(file), store.map(|it| store_of(&log.path, it)));
                file.before.get_or_insert(state);
                file.stores.retain(|known| Some(known) != store.as_ref());
                file.stores.extend(store);
                (file.links, file.is_deleted) = (links, links <= 1);
            }
            &Record::Changed { file, after } if has(&file) => {
                let file = self.file(file);
                if std::mem::take(&mut file.is_setting) {
                    file.set = Some((after.mode, after.owner));
                }
                file.provenance.end(at, (after.len, after.modified));
            }
            &Record::Saved { file, ref range, store, at } if has(&file) => {
                let store = store_of(&log.path, store);
                self.file(file).add_piece(Piece { range: range.clone(), store, at });
            }
            &Record::Writes { file, ref range, appended } if has(&file) => {
                let file = self.file(file);
                file.written.insert(range.clone());
                file.appended = file.appended.saturating_add(appended);
            }
            &Record::Truncated { file, len } => {
                let file = self.file(file);
                file.written.truncate(len.max(file.base()));
                file.appended = file.appended.min(len.saturating_sub(file.base()));
                if file.has_lost_writes {
                    file.written.insert(file.base()..len);
                    file.saved.clone().iter().for_each(|range| file.written.insert(range));
                    file.has_lost_writes = false;
                }
            }
            &Record::Sets(file) if has(&file) => self.file(file).is_setting = true,
            &Record::Replaced { file, .. } => {
                let file = self.file(file);
                (file.provenance, file.links) = (Provenance::default(), 1);
            }
            _ => {}
        }
    }

    /// Notes the changes whose outcome is unknown at the end of a log.
    fn on_end_of_log(&mut self, at: Moment, log: &Log, touched: &Touched, may_be_short: bool) {
        let until = last_change(log, may_be_short);
        self.last_change = self.last_change.max(until);
        for &path in &touched.names {
            let Some(name) = self.names.get_mut(path) else { continue };
            if may_be_short || name.provenance.is_open_in(at.log) {
                name.provenance.lose_outcome(at.epoch, until);
                name.has_changed = true;
            }
        }
        for &file in &touched.files {
            let file = self.file(file);
            let is_open = file.provenance.is_open_in(at.log);
            if may_be_short || is_open {
                file.provenance.lose_outcome(at.epoch, until);
            }
            file.has_lost_writes |= may_be_short;
        }
    }
}
