//! One host's part in bringing files back to a cut: it chooses the logs and volumes that this host
//! is responsible for, and checks that the journal is complete.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::heartbeat::Heartbeat;
use super::history::History;
use super::layout::{Journal, open_mark};
use super::log::{self, Log, Writer};
use super::plan::{Obstacle, Plan};
use super::record::{Author, Entry, Node, Record, Volume};
use super::recorder::Recorder;
use super::{copy, lease, seal, undo};
use crate::proto::host::RollbackSpec;
use crate::sys::inode::{Identity, Status};

/// How long after its lease has ended a host may still be sending what it has written.
const LAST_WRITE: Duration = Duration::from_secs(1);

/// A plan that has no obstacle.
pub struct Checked {
    plan: Plan,
    /// The paths and the files that the job has changed.
    names: HashSet<PathBuf>,
    files: HashSet<Identity>,
    /// The directories that have lost an entry.
    emptied: HashSet<PathBuf>,
    keep: Vec<PathBuf>,
    /// A message for each file that cannot be undone, and that a *lenient* plan (one for a program
    /// that saves named state) leaves as it is.
    pub notices: Vec<String>,
}

impl Checked {
    pub fn has_changes(&self) -> bool {
        !self.plan.is_empty()
    }

    /// Whether the undo may put entries into a directory.
    pub fn refills(&self, directory: &Path) -> bool {
        self.emptied.contains(directory)
            && !self.keep.iter().any(|kept| directory.starts_with(kept))
    }

    /// Whether the journal has recorded the file at `path`, or the user has asked to keep it.
    pub fn covers(&self, path: &Path) -> bool {
        self.names.contains(path)
            || self.keep.iter().any(|kept| path.starts_with(kept))
            || Status::behind(path).is_ok_and(|status| self.files.contains(&status.identity()))
    }
}

impl Obstacle {
    fn anywhere(why: impl ToString) -> Self {
        Self { path: "/".into(), why: why.to_string() }
    }

    fn subject(&self) -> String {
        match self.path.parent() {
            None => "files".into(),
            Some(_) => self.path.display().to_string(),
        }
    }

    fn refusal(&self) -> String {
        let (subject, why) = (self.subject(), &self.why);
        let path = self.path.to_string_lossy();
        let word = shlex::try_quote(&path).unwrap_or_default();
        format!(
            "the job's changes to {subject} cannot be undone: {why}; to restart without undoing \
             them, give ompi-restart --keep {word}"
        )
    }
}

/// An obstacle for each sign in a log that some changes are missing from it.
fn gaps(log: &Log, here: &Author) -> Vec<Obstacle> {
    let (mut gaps, mut unwatched, mut is_synced) = (Vec::new(), None, true);
    let host = &log.author.hostname;
    for record in log.records() {
        match record {
            Record::Unrecorded { path, why } => {
                let path = path.clone().unwrap_or("/".into()).into();
                gaps.push(Obstacle { path, why: why.clone() });
            }
            Record::Unwatched { why } => unwatched = Some(why),
            Record::Still => unwatched = None,
            &Record::Synced(is_now) => is_synced = is_now,
            _ => {}
        }
    }
    let unwatched = unwatched.map(|why| format!("they were not watched on {host}, as {why}"));
    let is_short = !is_synced && log.may_be_short(here);
    let lost = is_short.then(|| format!("{host} went down before it had stored their record"));
    gaps.extend(unwatched.into_iter().chain(lost).map(Obstacle::anywhere));
    gaps
}

/// An obstacle for each thing that the job has destroyed on the disks of an absent host.
fn out_of_reach(history: &History, host: &str) -> Vec<Obstacle> {
    let names = history.names.iter().filter(|(_, name)| name.before != Node::Absent);
    let names = names.filter(|(_, name)| name.has_changed);
    let files =
        history.files.values().filter(|file| !file.is_created).filter_map(|it| it.paths.last());
    let files = files.filter(|path| !history.names.contains_key(*path));
    let why = format!("it is on a disk of {host}, where the job no longer runs");
    let obstacle = |path: &PathBuf| Obstacle { path: path.clone(), why: why.clone() };
    names.map(|(path, _)| path).chain(files).map(obstacle).collect()
}

pub struct Rollback<'a> {
    pub spec: &'a RollbackSpec,
}

impl Rollback<'_> {
    fn journal(&self) -> Journal {
        Journal::of(self.spec.job.as_ref())
    }

    /// Forbids the hosts of earlier epochs to change files, and waits for their leases to end.
    fn fence(&self, epoch: u64) -> io::Result<()> {
        let (journal, longest_wait) = (self.journal(), lease::TERM + LAST_WRITE);
        if !journal.exists() {
            return Ok(());
        }
        let (raised, began) = (journal.raise_fence(epoch)?, std::time::Instant::now());
        // A log that cannot be read is skipped here, since the check reports it.
        let mut logs = Log::since(&journal, self.spec.cut).unwrap_or_default();
        loop {
            let lapsed =
                raised + began.elapsed().as_nanos() as i64 - longest_wait.as_nanos() as i64;
            logs.retain(|log| !log.is_sealed() && log.modified > lapsed);
            if logs.is_empty() || began.elapsed() > longest_wait {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(20));
            logs = logs.iter().filter_map(|log| Log::read(&log.path, log.epoch).ok()?).collect();
        }
    }

    fn logs(&self, here: &Author) -> io::Result<Vec<Log>> {
        let journal = self.journal();
        if self.spec.has_gap || journal.last_broken().is_some_and(|epoch| epoch >= self.spec.cut) {
            let job = journal.job.display();
            return Err(io::Error::other(format!("their record could not be written to {job}")));
        }
        if !journal.exists() {
            // The first release kept no journal, and hosts need not share the directory of a job
            // that takes no snapshots.
            let why = format!("{} has no journal", journal.job.display());
            return if self.spec.cut == 0 { Ok(Vec::new()) } else { Err(io::Error::other(why)) };
        }
        let mut logs = Log::since(&journal, self.spec.cut)?;
        for log in logs.iter_mut().filter(|log| !log.is_sealed() && !log.may_be_short(here)) {
            let time = log.entries.last().map_or(0, |entry| entry.time);
            let writes = seal::leased_writes(&journal, log);
            log.entries.extend(writes.into_iter().map(|record| Entry { time, record }));
        }
        Ok(logs)
    }

    /// Makes the plan without changing anything. An error names the file that is in the way.
    pub fn check(&self) -> Result<Checked, String> {
        self.plan(Ok(()))
    }

    /// Fences off the hosts of the epochs before `epoch`, and then runs [`check`](Self::check).
    pub fn fence_and_check(&self, epoch: u64) -> Result<Checked, String> {
        let job = self.spec.job.display();
        let unwritable = |error| io::Error::other(format!("cannot write to {job}: {error}"));
        self.plan(self.fence(epoch).map_err(unwritable))
    }

    fn plan(&self, fenced: io::Result<()>) -> Result<Checked, String> {
        let here = Author::here();
        let (logs, mut obstacles) = match fenced.and_then(|()| self.logs(&here)) {
            Ok(logs) => (logs, Vec::new()),
            Err(error) => (Vec::new(), vec![Obstacle::anywhere(error)]),
        };
        obstacles.extend(logs.iter().flat_map(|log| gaps(log, &here)));

        // A container has its own host name, but may have some of this host's disks.
        let mut mounted = HashMap::new();
        let mut is_own = |author: &Author, device: u64, path: Option<&Path>| {
            let above = |path: &Path| path.ancestors().find_map(|it| Status::cached(it).ok());
            let is_mounted = || path.and_then(above).is_some_and(|it| it.system == device);
            author.hostname == here.hostname
                || author.boot == here.boot && *mounted.entry(device).or_insert_with(is_mounted)
        };
        let history = History::of(&logs, &here, |author, volume: Volume, path| {
            volume.map_or(self.spec.takes_shared, |device| is_own(author, device, path))
        });
        let (mut names, mut files, mut emptied) = (HashSet::new(), HashSet::new(), HashSet::new());
        for (log, record) in logs.iter().flat_map(|log| log.records().map(move |it| (log, it))) {
            let (path, volume, file) = match record {
                Record::Naming { path, volume, .. } => (Some(Path::new(path)), volume, None),
                Record::Changing { file, path, volume, .. } => {
                    (path.as_deref().map(Path::new), volume, Some(*file))
                }
                _ => continue,
            };
            if volume.is_none_or(|device| is_own(&log.author, device, path)) {
                names.extend(path.map(Path::to_owned));
                if matches!(record, Record::Naming { before, .. } if *before != Node::Absent) {
                    emptied.extend(path.and_then(Path::parent).map(Path::to_owned));
                }
                files.extend(file);
            }
        }
        let is_absent =
            |name: &&String| self.spec.hosts.as_ref().is_some_and(|it| !it.contains(name));
        let absent = logs.iter().map(|log| &log.author.hostname).filter(is_absent);
        for host in BTreeSet::from_iter(absent) {
            let history = History::of(&logs, &here, |author, volume, path| {
                author.hostname == *host && volume.is_some_and(|it| !is_own(author, it, path))
            });
            obstacles.extend(out_of_reach(&history, host));
        }

        let (mut keep, mut notices) =
            (Vec::from_iter(self.spec.keep.iter().map(PathBuf::from)), Vec::new());
        loop {
            let mut plan = Plan::of(&history, self.spec.job.as_ref(), &keep);
            obstacles.append(&mut plan.obstacles);
            let kept = keep.len();
            for obstacle in obstacles.drain(..) {
                if keep.iter().any(|kept| obstacle.path.starts_with(kept)) {
                    continue;
                } else if !self.spec.is_lenient {
                    return Err(obstacle.refusal());
                }
                let (subject, why) = (obstacle.subject(), &obstacle.why);
                notices.push(format!("the job's changes to {subject} are not undone: {why}"));
                keep.push(obstacle.path);
            }
            if keep.len() == kept {
                return Ok(Checked { plan, names, files, emptied, keep, notices });
            }
        }
    }

    /// Refreshes this host's cache of the shared files that another host has undone.
    pub fn refresh(&self) {
        let logs = Log::since(&self.journal(), self.spec.cut).unwrap_or_default();
        let paths = logs.iter().flat_map(Log::records).filter_map(|record| match record {
            Record::Naming { path, volume: None, .. }
            | Record::Changing { path: Some(path), volume: None, .. } => Some(Path::new(path)),
            _ => None,
        });
        // The set's order refreshes a directory before its entries.
        BTreeSet::from_iter(paths).into_iter().for_each(|path| drop(Node::at(path)));
    }

    /// Undoes the changes, and records the undo in `epoch`. Returns whether anything has been set
    /// aside in the directory `aside`.
    pub fn undo(&self, epoch: u64, aside: &Path) -> Result<bool, String> {
        let journal = self.journal();
        let failed = |error| format!("the job's changes to files cannot be undone: {error}");
        if !journal.exists() {
            return self.check().map(|_| false);
        }
        let lock = open_mark(&journal.lock(&Author::here().boot)).map_err(failed)?;
        // A file system without locks is unlikely to be shared by two hosts of one kernel.
        let _ = lock.lock();
        let Checked { plan, .. } = self.check()?;
        if plan.is_empty() {
            return Ok(false);
        }
        let carry_out = || {
            let path = log::path_of(&journal, epoch, &log::new_name()?);
            let mut recorder = Recorder::new(journal.clone(), Writer::new(path, false), u64::MAX)?;
            let (log, (working, is_working)) = (recorder.log.path.clone(), channel::<()>());
            opal::sys::threads::spawn("skein-undo", move || {
                let mut heartbeat = Heartbeat::new(&log);
                while is_working.recv_timeout(heartbeat.beat(&log))
                    == Err(RecvTimeoutError::Timeout)
                {}
            })?;
            let has_set_aside = undo::carry_out(&plan, &mut recorder, aside)?;
            drop(working);
            let (dirty, sealed) = recorder.cut(PathBuf::new());
            sealed.and_then(|()| copy::sync(dirty))?;
            Ok(has_set_aside)
        };
        carry_out().map_err(failed)
    }
}
