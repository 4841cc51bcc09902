//! Carries out a plan. The undo's own changes are recorded like the job's, so that it may be killed
//! at any step, and so that a newer snapshot can still be restored after an older one.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File, FileTimes, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::sys::stat::{Mode, SFlag, mknod};
use nix::unistd::{AccessFlags, eaccess};
use opal::sys::open::to_read;

use super::layout::make_directories;
use super::plan::{ChangedName, Plan, Repair, Source};
use super::range_set::RangeSet;
use super::record::{Node, Record};
use super::recorder::{NameChange, Recorder};
use super::{copy, log};
use crate::sys::inode::{Identity, Status};

/// A file up to this size is set aside whole. Of a larger one, only the parts that change are.
const SET_ASIDE_WHOLE: u64 = 64 << 20;

struct Undo<'a> {
    plan: &'a Plan,
    recorder: &'a mut Recorder,
    /// The directory for what the undo would destroy, and the paths in it that need a sync.
    aside: &'a Path,
    unsynced: BTreeSet<PathBuf>,
    /// For each name that is to get a file back, the file and its temporary name.
    staged: BTreeMap<&'a Path, (Identity, PathBuf)>,
    /// The names whose change has been announced.
    announced: Vec<PathBuf>,
    /// The modes that directories are to end with.
    modes: BTreeMap<PathBuf, u32>,
}

fn at<T>(path: &Path, outcome: io::Result<T>) -> io::Result<T> {
    outcome.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Carries out `plan`, and returns whether anything was set aside in `aside`. Errors name the file.
pub fn carry_out(plan: &Plan, recorder: &mut Recorder, aside: &Path) -> io::Result<bool> {
    let (unsynced, staged, announced, modes) = Default::default();
    let mut undo = Undo { plan, recorder, aside, unsynced, staged, announced, modes };
    // All that needs room in the job's directory comes before the first change.
    let files = undo.prepare_repairs()?;
    undo.prepare_names()?;
    // Linking a file into the journal updates its ctime, so the log must show the undo at work
    // first.
    undo.recorder.log.flush()?;
    for (path, ChangedName { now, .. }) in &plan.names {
        at(path, undo.preserve(path, now))?;
    }
    let has_set_aside = !undo.unsynced.is_empty();
    copy::sync(std::mem::take(&mut undo.unsynced))?;
    undo.recorder.log.flush()?;

    for (file, repair) in files {
        at(&repair.name, apply(repair, repair.source.path()))?;
        undo.recorder.log.push(Record::Truncated { file, len: repair.state.len });
        undo.recorder.end_change(file);
        undo.recorder.record_outcome(file, Some(repair.source.path()));
    }
    undo.recorder.log.flush()?;
    undo.stage()?;
    undo.rename()?;
    undo.announced.iter().for_each(|path| undo.recorder.end_name_change(path));
    Ok(has_set_aside)
}

/// Gives the file at `path` its old contents and state.
fn apply(Repair { state, pieces, .. }: &Repair, path: &Path) -> io::Result<()> {
    let mut now = Status::behind(path)?;
    if eaccess(path, AccessFlags::R_OK | AccessFlags::W_OK).is_err() {
        now.mode |= 0o600;
        set_mode(path, now.mode)?;
    }
    let file = File::options().read(true).write(true).open(path)?;
    file.set_len(state.len)?;
    for piece in pieces {
        let len = piece.range.end - piece.range.start;
        copy::copy(&to_read(&piece.store)?, piece.at..piece.at + len, &file, piece.range.start)?;
    }
    // A file server would set the modification time again when it gets the data, so sync first.
    file.sync_all()?;
    // Only the file's owner may set these. If that fails, the job cannot have changed them either.
    if now.owner != state.owner {
        let _ = chown(path, Some(state.owner.0), Some(state.owner.1));
    }
    let _ = set_mode(path, state.mode);
    let modified = SystemTime::UNIX_EPOCH + Duration::from_nanos(state.modified.max(0) as u64);
    let _ = file.set_times(FileTimes::new().set_modified(modified));
    Ok(())
}

impl<'a> Undo<'a> {
    /// Chooses the path at which the file called `name` is set aside, and creates its directory.
    fn place(&mut self, name: &Path) -> io::Result<PathBuf> {
        let mut place = self.aside.join(name.strip_prefix("/").unwrap_or(name));
        // Hosts may each have their own file of one name.
        while place.is_symlink() || place.exists() {
            place.as_mut_os_string().push(format!(".{}", crate::sys::hostname()));
        }
        make_directories(place.parent().unwrap_or(self.aside))?;
        let made =
            place.ancestors().skip(1).take_while(|it| it.starts_with(&self.recorder.journal.job));
        self.unsynced.extend(made.map(Into::into));
        Ok(place)
    }

    fn set_aside(&mut self, store: &Path, name: &Path) -> io::Result<()> {
        let place = self.place(name)?;
        fs::hard_link(store, &place).or_else(|_| fs::copy(store, &place).map(drop))?;
        self.unsynced.insert(place);
        Ok(())
    }

    /// Saves and sets aside what the repairs in place will destroy, and returns those repairs.
    fn prepare_repairs(&mut self) -> io::Result<Vec<(Identity, &'a Repair)>> {
        let in_place =
            self.plan.repairs.values().filter(|it| !matches!(it.source, Source::Copied(_)));
        in_place.map(|it| Ok((at(&it.name, self.prepare_repair(it))?, it))).collect()
    }

    fn prepare_repair(&mut self, repair: &Repair) -> io::Result<Identity> {
        let (handle, name) = (repair.source.path(), &repair.name);
        let is_in_journal = handle.starts_with(&self.recorder.journal.job);
        let path = if is_in_journal { name } else { handle };
        let file = self.recorder.begin_change(handle, || Ok(Some(path.into())))?;
        let file = file.ok_or_else(|| io::Error::other("it is no longer a file"))?;
        self.recorder.log.push(Record::Sets(file));
        let (len, old_len) = (Status::behind(handle)?.stamp.len, repair.state.len);
        let mut changed = RangeSet::default();
        repair.pieces.iter().for_each(|piece| changed.insert(piece.range.clone()));
        changed.insert(len.min(old_len)..len.max(old_len));
        let mut parts = changed.clone();
        if len <= SET_ASIDE_WHOLE && !parts.is_empty() {
            parts.insert(0..len);
        }
        parts.truncate(len);
        if !parts.is_empty() {
            let store = self.recorder.save_apart(file, handle, &parts)?;
            self.set_aside(&store, name)?;
        }
        changed
            .iter()
            .for_each(|range| self.recorder.log.push(Record::Writes { file, range, appended: 0 }));
        Ok(file)
    }

    fn announce(&mut self, path: &Path) -> io::Result<()> {
        at(path, self.recorder.begin_name_change(path, NameChange::Other))?;
        self.announced.push(path.into());
        Ok(())
    }

    fn prepare_names(&mut self) -> io::Result<()> {
        let (plan, unique) = (self.plan, log::new_name()?);
        for (path, ChangedName { before, .. }) in &plan.names {
            self.announce(path)?;
            // A lasting directory exists both now and after the undo.
            let is_lasting = |it: &&Path| {
                plan.names
                    .get(*it)
                    .is_none_or(|it| it.now.is_directory() && it.before.is_directory())
            };
            let lasting = path.ancestors().skip(1).find(is_lasting).unwrap_or(path);
            if !plan.names.contains_key(lasting)
                && !self.modes.contains_key(lasting)
                && eaccess(lasting, AccessFlags::W_OK).is_err()
            {
                self.modes.insert(lasting.into(), Status::behind(lasting)?.mode);
                self.announce(lasting)?;
            }
            match *before {
                Node::File(file) => {
                    let temporary = lasting.join(format!(".undo-{unique}-{}", self.staged.len()));
                    self.announce(&temporary)?;
                    self.staged.insert(path, (file, temporary));
                }
                Node::Directory { mode } => drop(self.modes.insert(path.clone(), mode)),
                _ => {}
            }
        }
        Ok(())
    }

    /// Saves a file that the undo will delete in the journal, and sets it aside for the user.
    fn preserve(&mut self, path: &Path, now: &Node) -> io::Result<()> {
        match now {
            Node::File(file) if !self.plan.lasting.contains(file) => {
                let store = self.recorder.keep(path, Status::at(path)?)?;
                self.set_aside(&store, path)
            }
            Node::File(file) if !self.plan.sources.contains_key(file) => {
                self.recorder.note_unlinked(Status::at(path)?);
                Ok(())
            }
            Node::Symlink(target) => symlink(target, self.place(path)?),
            _ => Ok(()),
        }
    }

    /// Moves, links or copies each file that is to get a name back to its temporary name.
    fn stage(&mut self) -> io::Result<()> {
        let going = self.plan.names.iter().filter(|(_, rename)| rename.now.is_directory());
        for path in going.map(|(path, _)| path).chain(self.modes.keys()) {
            if path.is_dir() && eaccess(path, AccessFlags::all()).is_err() {
                at(path, set_mode(path, 0o700))?;
            }
        }
        let mut first: BTreeMap<Identity, &Path> = BTreeMap::new();
        for (name, (file, temporary)) in &self.staged {
            let staged = match (first.get(file).copied(), &self.plan.sources[file]) {
                (Some(staged), _) => fs::hard_link(staged, temporary),
                (None, Source::Linked(path)) => fs::hard_link(path, temporary),
                (None, Source::Moved(path)) => fs::rename(path, temporary),
                (None, Source::Copied(_)) => {
                    replace(*file, &self.plan.repairs[file], temporary, &mut self.recorder.log)
                }
            };
            at(name, staged)?;
            first.entry(*file).or_insert(temporary);
        }
        self.recorder.log.flush()
    }

    /// Removes what is under the changed names now, and puts back what was there at the cut.
    fn rename(&mut self) -> io::Result<()> {
        let stays = |it: &ChangedName| it.now.is_directory() && it.before.is_directory();
        let names = || self.plan.names.iter().filter(|(_, rename)| !stays(rename));
        for (path, ChangedName { now, .. }) in names().rev() {
            let removed = match now {
                Node::Absent => Ok(()),
                Node::Directory { .. } => fs::remove_dir(path),
                _ => fs::remove_file(path),
            };
            // A file that has been staged has left its name already.
            if !removed.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
                at(path, removed)?;
            }
        }
        for (path, ChangedName { before, .. }) in names() {
            let made = match *before {
                Node::Absent => Ok(()),
                Node::File(_) => fs::rename(&self.staged[path.as_path()].1, path),
                Node::Directory { .. } => DirBuilder::new().mode(0o700).create(path),
                Node::Symlink(ref target) => symlink(target, path),
                Node::Special { mode } => {
                    let made = mknod(path, SFlag::from_bits_truncate(mode), Mode::empty(), 0);
                    made.map_err(Into::into).and_then(|()| set_mode(path, mode & !libc::S_IFMT))
                }
            };
            at(path, made)?;
        }
        self.modes.iter().rev().try_for_each(|(path, &mode)| at(path, set_mode(path, mode)))
    }
}

/// Creates a file at `path` to replace a deleted one of which the journal has only a copy.
fn replace(file: Identity, repair: &Repair, path: &Path, log: &mut log::Writer) -> io::Result<()> {
    let from = to_read(repair.source.path())?;
    let len = from.metadata()?.len().min(repair.state.len);
    copy::copy(&from, 0..len, &log::create(path)?, 0)?;
    apply(repair, path)?;
    log.push(Record::Truncated { file, len: repair.state.len });
    log.announce(Record::Replaced { file, copy: Status::at(path)?.identity() });
    Ok(())
}
