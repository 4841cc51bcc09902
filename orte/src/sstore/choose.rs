//! Finds jobs, and the snapshot that a job restarts from. Changes nothing and takes no lock.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use opal::help::Result;

use super::manifest::Manifest;
use super::verify::verify;
use super::{GLOBAL_METADATA, MANIFEST, Snapshot, disk, finished, sequence_directory};
use crate::error;

/// The directories in `base` of the jobs that have taken a snapshot, the newest first. Empty if
/// there is no such directory.
pub fn jobs(base: &Path) -> Vec<PathBuf> {
    let mut jobs = all_jobs(base).unwrap_or_default();
    jobs.retain(|job| any_taken(job));
    jobs
}

/// `dir` if it is a job's directory. Otherwise the newest job in it, preferring those that have
/// taken a snapshot or have finished.
pub fn find(dir: &Path) -> Result<PathBuf> {
    let dir = disk::absolute(dir)?;
    if is_job(&dir) {
        return Ok(dir);
    }
    if let (Ok((_, entry)), Some(job)) = (Manifest::of(&dir), dir.parent()) {
        let (dir, job, seq) = (dir.display(), job.display(), entry.seq);
        return Err(error!("{dir} is one snapshot of a job; name {job}, with --seq {seq}"));
    }
    let remedy = "name the job's --checkpoint-dir, or a job's directory in it";
    let jobs = all_jobs(&dir).map_err(|error| error!("{error}; {remedy}"))?;
    let newest =
        jobs.iter().find(|job| any_taken(job) || finished::is_marked(job)).or(jobs.first());
    newest.cloned().ok_or_else(|| error!("{} holds no snapshots; {remedy}", dir.display()))
}

/// Whether the job has ever committed a snapshot, whatever has become of it since. If so, a
/// failure of [`choose`] means that work would be lost by starting afresh.
pub fn any_taken(global: &Path) -> bool {
    let Ok(present) = sequences(global) else { return true };
    present.iter().any(|&seq| has_manifest(global, seq))
        || Manifest::index(global).map_or(!present.is_empty(), |index| !index.entries.is_empty())
}

/// Returns the snapshot numbered `seq`, or else the newest good one, with every checksum verified.
/// Also returns a sentence about each damaged snapshot or index that was passed over.
pub fn choose(global: &Path, seq: Option<u64>) -> Result<(Snapshot, Vec<String>)> {
    let Some(seq) = seq else { return choose_up_to(global, u64::MAX) };
    let global = &disk::absolute(global)?;
    let (known, notes) = known(global)?;
    if !known.contains(&seq) {
        let known: Vec<_> = known.iter().map(u64::to_string).collect();
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        return Err(error!("{} has no snapshot {seq}; it has {known}", global.display()));
    }
    let snapshot = load(global, seq)
        .map_err(|why| error!("{why}; without --seq, the newest good snapshot is used"))?;
    Ok((snapshot, notes))
}

/// Returns the newest good snapshot whose number is at most `newest`, with notes as from
/// [`choose`].
pub fn choose_up_to(global: &Path, newest: u64) -> Result<(Snapshot, Vec<String>)> {
    let global = &disk::absolute(global)?;
    let (known, mut notes) = known(global)?;
    for &seq in known.range(..=newest).rev() {
        match load(global, seq) {
            Ok(snapshot) => return Ok((snapshot, notes)),
            Err(why) => notes.push(why.to_string()),
        }
    }
    let (name, notes) = (global.display(), notes.iter().map(|note| format!("\n  {note}")));
    let notes: String = notes.collect();
    Err(if any_taken(global) {
        error!("no snapshot in {name} is good; put back a copy, or run the job anew{notes}")
    } else {
        error!("no snapshot has been taken yet in {name}; run the job anew{notes}")
    })
}

/// Each of a job's snapshots, the oldest first, or what is wrong with it. Verifies them all.
pub fn list(global: &Path) -> Result<Vec<(u64, Result<Snapshot>)>> {
    let global = &disk::absolute(global)?;
    Ok(known(global)?.0.into_iter().map(|seq| (seq, load(global, seq))).collect())
}

pub(super) fn has_manifest(global: &Path, seq: u64) -> bool {
    !disk::is_absent(&sequence_directory(global, seq).join(MANIFEST))
}

fn load(global: &Path, seq: u64) -> Result<Snapshot> {
    let (manifest, entry) = verify(global, seq).map_err(|why| {
        let state = if has_manifest(global, seq) { "damaged" } else { "incomplete" };
        why.at(format_args!("snapshot {seq} is {state}"))
    })?;
    Ok(entry.into_snapshot(global, manifest.description))
}

/// The numbers of the snapshots that are there or should be, and a note if the index is damaged.
fn known(global: &Path) -> Result<(BTreeSet<u64>, Vec<String>)> {
    let (mut known, mut notes) = (sequences(global)?, Vec::new());
    match Manifest::index(global) {
        Ok(index) => known.extend(index.entries.iter().map(|entry| entry.seq)),
        Err(why) => notes.push(format!("the list of snapshots is damaged: {why}")),
    }
    Ok((known, notes))
}

/// The numbers of the sequence directories, finished or not.
pub(super) fn sequences(global: &Path) -> Result<BTreeSet<u64>> {
    let number = |path: PathBuf| {
        let name = path.file_name()?.to_str()?;
        name.parse().ok().filter(|seq: &u64| seq.to_string() == name)
    };
    Ok(children(global)?.into_iter().filter_map(number).collect())
}

/// The job's index, or if that is damaged, the newest manifest that is not.
pub(super) fn describe(global: &Path) -> Result<Manifest> {
    Manifest::index(global).or_else(|error| {
        let read = |seq| Manifest::of(&sequence_directory(global, seq)).ok();
        sequences(global)?.into_iter().rev().find_map(read).map(|(job, _)| job).ok_or(error)
    })
}

fn is_job(dir: &Path) -> bool {
    dir.join(GLOBAL_METADATA).exists() || describe(dir).is_ok()
}

fn all_jobs(base: &Path) -> Result<Vec<PathBuf>> {
    let mut jobs = children(&disk::absolute(base)?)?;
    jobs.retain(|dir| is_job(dir));
    jobs.sort_by_cached_key(|job| std::cmp::Reverse((started(job), job.clone())));
    Ok(jobs)
}

/// When a job started, in nanoseconds since 1970. A directory's own time changes when it is copied,
/// so that is used only if no metadata can be read.
fn started(job: &Path) -> Option<u128> {
    describe(job).map(|job| job.started).ok().or_else(|| {
        let changed = job.metadata().ok()?.modified().ok()?;
        Some(changed.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_nanos())
    })
}

fn children(dir: &Path) -> Result<Vec<PathBuf>> {
    let paths = dir.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    paths.map_err(|error| disk::unreadable(dir, &error))
}
