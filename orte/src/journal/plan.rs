//! Compares a history with the files as they are, and works out what an undo must do, or what is
//! in its way. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, eaccess, geteuid};
use opal::sys::open::to_read;

use super::copy;
use super::history::{File, History, Name, Piece};
use super::record::{Node, State};
use super::search::search;
use crate::sys::inode::{Identity, Stamp, Status};

const FOREIGN: &str = "something other than the job has changed it too";

/// Why the job's changes to a file cannot be undone. The path `/` stands for any file.
#[derive(Debug, Clone, PartialEq)]
pub struct Obstacle {
    pub path: PathBuf,
    pub why: String,
}

/// Where the undo finds a file, and so how it brings the file back.
#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    /// The file is under a name that it is to lose, or is a link in the journal.
    Moved(PathBuf),
    /// The file is under a name that it keeps.
    Linked(PathBuf),
    /// The journal has a copy, and the file itself is gone.
    Copied(PathBuf),
}

impl Source {
    pub fn path(&self) -> &Path {
        let (Self::Moved(path) | Self::Linked(path) | Self::Copied(path)) = self;
        path
    }
}

/// The work that gives a file its old contents and state back.
#[derive(Debug)]
pub struct Repair {
    pub source: Source,
    /// The name under which the file's present contents are set aside.
    pub name: PathBuf,
    pub state: State,
    pub pieces: Vec<Piece>,
}

/// What is under a changed name now, and what was there at the cut.
#[derive(Debug)]
pub struct ChangedName {
    pub now: Node,
    pub before: Node,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub names: BTreeMap<PathBuf, ChangedName>,
    /// The source of each file that is to get a name back.
    pub sources: BTreeMap<Identity, Source>,
    pub repairs: BTreeMap<Identity, Repair>,
    /// The files that still have some name after the undo.
    pub lasting: BTreeSet<Identity>,
    /// The plan may be carried out only if this is empty.
    pub obstacles: Vec<Obstacle>,
}

struct Planner<'a> {
    history: &'a History,
    job: &'a Path,
    keep: &'a [PathBuf],
    /// The names of each file, as far as they are in the history.
    holders: BTreeMap<Identity, Vec<PathBuf>>,
    plan: Plan,
}

impl Plan {
    /// Makes the plan, which leaves alone what is at or under the paths in `keep`.
    pub fn of(history: &History, job: &Path, keep: &[PathBuf]) -> Self {
        let mut planner =
            Planner { history, job, keep, holders: BTreeMap::new(), plan: Self::default() };
        let mut directories = BTreeSet::new();
        for (path, name) in &history.names {
            // A path through what has become a symbolic link would lead to another file.
            let is_gone = |it| history.names.contains_key(it) && !directories.contains(it);
            let observed = planner.observe(path, name, path.ancestors().skip(1).any(is_gone));
            if planner.or_obstacle(path, observed) == Some(true) {
                directories.insert(path.as_path());
            }
        }
        for path in Vec::from_iter(planner.plan.names.keys().cloned()) {
            let checked = planner.check_directories(&path);
            planner.or_obstacle(&path, checked);
        }
        planner.plan_files();
        planner.plan
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.repairs.is_empty()
    }
}

fn refusal<T>(why: &str) -> io::Result<T> {
    Err(io::Error::other(why))
}

/// Fails unless we may write to `path`, or own it and so can give ourselves that right.
fn require_writable(path: &Path) -> io::Result<()> {
    match eaccess(path, AccessFlags::W_OK) {
        Err(nix::Error::EACCES) if Status::behind(path)?.owner.0 == geteuid().as_raw() => Ok(()),
        outcome => Ok(outcome?),
    }
}

impl Planner<'_> {
    fn keeps(&self, path: &Path) -> bool {
        self.keep.iter().any(|kept| path.starts_with(kept))
    }

    fn or_obstacle<T>(&mut self, path: &Path, outcome: io::Result<T>) -> Option<T> {
        if let Err(error) = &outcome
            && !self.keeps(path)
        {
            self.plan.obstacles.push(Obstacle { path: path.into(), why: error.to_string() });
        }
        outcome.ok()
    }

    /// Adds a name to the plan if it must change. Returns whether it is a directory now.
    fn observe(&mut self, path: &Path, name: &Name, is_gone: bool) -> io::Result<bool> {
        let (now, status) = if is_gone { (Node::Absent, None) } else { Node::at(path)? };
        let (now, before) = (self.history.normalize(path, &now), name.before.clone());
        if let Node::File(file) = now {
            self.holders.entry(file).or_default().push(path.into());
        }
        let is_directory = now.is_directory();
        let holds_kept = is_directory && self.keep.iter().any(|kept| kept.starts_with(path));
        if now != before && name.has_changed && !self.keeps(path) && !holds_kept {
            let changed = status.filter(|_| !is_directory).map_or(0, |it| it.stamp.changed);
            if !name.provenance.explains(&now, changed) {
                self.or_obstacle::<()>(path, refusal(FOREIGN));
            }
            self.plan.names.insert(path.into(), ChangedName { now, before });
        }
        Ok(is_directory)
    }

    /// Fails unless the parent of a changed name is writable. Adds an obstacle for each foreign
    /// entry in a directory that must go.
    fn check_directories(&mut self, path: &Path) -> io::Result<()> {
        let ChangedName { now, before } = &self.plan.names[path];
        let parent = path.parent().unwrap_or(path);
        if !self.plan.names.contains_key(parent) {
            let named = |error| io::Error::other(format!("its directory: {error}"));
            require_writable(parent).map_err(named)?;
        }
        if now.is_directory() && !before.is_directory() {
            for entry in path.read_dir()? {
                let entry = entry?;
                // NFS gives such a name to a deleted file until it is closed.
                let is_deleted = crate::sys::maps::is_nameless(entry.file_name().as_bytes());
                if !is_deleted && !self.plan.names.contains_key(&entry.path()) {
                    let why = "it is not the job's, and lies in a directory that the job has made";
                    self.or_obstacle::<()>(&entry.path(), refusal(why));
                }
            }
        }
        Ok(())
    }

    fn plan_files(&mut self) {
        let mut wanted = BTreeMap::new();
        for (path, ChangedName { before, .. }) in &self.plan.names {
            if let &Node::File(file) = before {
                wanted.insert(file, path.clone());
            }
        }
        let (history, unchanged) = (self.history, File::default());
        let all = wanted.keys().chain(history.files.keys()).chain(self.holders.keys());
        for identity in BTreeSet::from_iter(all.copied()) {
            let file = history.files.get(&identity).unwrap_or(&unchanged);
            let holder = self.holders.get(&identity).and_then(|names| names.first());
            let name = wanted.get(&identity).or(holder).or(file.paths.last()).cloned();
            // A file that has had no name since the cut needs no undo: a snapshot stores nameless
            // files.
            let Some(name) = name else { continue };
            let planned = self.plan_file(identity, file, &name, wanted.contains_key(&identity));
            self.or_obstacle(&name, planned);
        }
    }

    /// The paths that lead to the file itself and not to a copy, with those in the journal last.
    fn find(&self, identity: Identity, file: &File) -> Vec<(PathBuf, Status)> {
        let named = self.holders.get(&identity).into_iter().flatten();
        let others = file.paths.iter().filter(|path| !self.history.names.contains_key(*path));
        let holds = |path: &PathBuf| {
            let status = Node::at(path).ok()?.1?;
            let found = self.history.identify(path, status.identity());
            let is_link = file.stores.contains(path) && found.is_other_view_of(identity);
            (found == identity || is_link).then(|| (path.clone(), status))
        };
        named.chain(others).chain(&file.stores).filter_map(holds).collect()
    }

    fn plan_file(
        &mut self,
        identity: Identity,
        file: &File,
        name: &Path,
        is_wanted: bool,
    ) -> io::Result<()> {
        let mut places = self.find(identity, file);
        if places.is_empty() && file.links > 1 && !file.is_created {
            let why = "it had another name, a hard link, that cannot be found";
            places.push(search(identity, name, self.job).map_or_else(|| refusal(why), Ok)?);
        }
        let is_leaving =
            |path: &PathBuf| self.plan.names.contains_key(path) || file.stores.contains(path);
        let leaving = places.iter().filter(|(path, _)| is_leaving(path)).count();
        let source =
            match (places.iter().find(|it| is_leaving(&it.0)), &places[..], file.stores.last()) {
                (Some((path, _)), ..) => Source::Moved(path.clone()),
                (None, [(path, _), ..], _) => Source::Linked(path.clone()),
                (None, [], Some(copy)) if is_wanted => Source::Copied(copy.clone()),
                (None, [], store) if !is_wanted && (file.is_created || store.is_some()) => {
                    return Ok(());
                }
                _ => {
                    return refusal(
                        "something other than the job has moved, replaced or deleted it",
                    );
                }
            };
        if is_wanted {
            self.plan.sources.insert(identity, source.clone());
        }
        let has_other_name = places.iter().any(|(_, status)| status.links as usize > leaving);
        let stays = is_wanted || has_other_name && !file.is_created;
        self.plan.lasting.extend(stays.then_some(identity));
        let is_kept = self.keeps(name) || places.iter().any(|(path, _)| self.keeps(path));
        let is_copy = matches!(source, Source::Copied(_));
        let is_changed = file.is_created || file.is_touched;
        if !is_copy && (is_kept || !is_changed) {
            return Ok(());
        }
        let now = Status::behind(source.path())?;
        // Nobody else can reach a file that is only in the journal.
        let is_named = places.iter().any(|(path, _)| !file.stores.contains(path));
        // A file's ctime also moves when the job links, unlinks or renames it.
        let Stamp { len, modified, changed, .. } = now.stamp;
        let is_early = changed <= self.history.last_change;
        let written = if is_early { modified.min(changed) } else { changed };
        let is_ours = match !is_named && !has_other_name {
            true => !file.provenance.changed_by_others,
            false => file.provenance.explains(&(len, modified), written),
        } && has_only_our_tail(file, source.path(), len)?;
        let Some(before) = file.before.filter(|_| stays) else {
            return if is_ours || !is_named { Ok(()) } else { refusal(FOREIGN) };
        };

        let pieces = differing_pieces(file, source.path(), len)?;
        let has_changed = !pieces.is_empty() || len != before.len;
        // A mode that somebody else has set stays.
        let state = match file.is_setting || file.set == Some((now.mode, now.owner)) || is_copy {
            true => before,
            false => State { mode: now.mode, owner: now.owner, ..before },
        };
        if has_changed && !is_ours {
            return refusal(FOREIGN);
        }
        if is_copy || is_ours && (has_changed || State::from(now) != state) {
            require_writable(source.path())?;
            // The present contents must be readable, since they are set aside.
            to_read(source.path())?;
            self.plan.repairs.insert(identity, Repair { source, name: name.into(), state, pieces });
        }
        Ok(())
    }
}

/// Whether the job's writes account for all that lies beyond the file's old end.
fn has_only_our_tail(file: &File, path: &Path, len: u64) -> io::Result<bool> {
    let gaps = file.written.gaps(file.base()..len);
    if file.has_lost_writes || gaps.iter().map(|it| it.end - it.start).sum::<u64>() <= file.appended
    {
        return Ok(true);
    }
    // Zeros may be holes between our writes.
    let opened = to_read(path)?;
    let counts = gaps.into_iter().map(|gap| copy::count_nonzero(&opened, gap));
    Ok(counts.sum::<io::Result<u64>>()? <= file.appended)
}

/// The saved pieces that the job has overwritten and that differ from the file's present contents.
fn differing_pieces(file: &File, path: &Path, len: u64) -> io::Result<Vec<Piece>> {
    let mut wanted = if file.has_lost_writes { file.saved.clone() } else { file.written.clone() };
    wanted.truncate(file.base());
    if wanted.iter().any(|range| !file.saved.gaps(range).is_empty()) {
        return refusal("some of its old contents were not saved");
    }
    let mut differing = Vec::new();
    for piece in &file.pieces {
        let named = |error| io::Error::other(format!("{}: {error}", piece.store.display()));
        let (opened, store) = (to_read(path)?, to_read(&piece.store).map_err(named)?);
        if store.metadata()?.len() < piece.at + (piece.range.end - piece.range.start) {
            return Err(named(io::ErrorKind::UnexpectedEof.into()));
        }
        for range in wanted.within(piece.range.clone()) {
            let at = piece.at + range.start - piece.range.start;
            if range.end > len || !copy::are_equal(&opened, range.clone(), &store, at)? {
                differing.push(Piece { range, store: piece.store.clone(), at });
            }
        }
    }
    Ok(differing)
}
