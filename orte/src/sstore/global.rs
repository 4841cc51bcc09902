//! A job's directory as its head sees it: the lock, the numbering, commits and pruning.
//!
//! The order of a commit makes it safe against a kill at any point: the ranks' files are synced,
//! the manifest is renamed into place, the directories are synced, and only then is anything
//! removed.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use opal::help::Result;

use super::manifest::{self, Entry, Manifest};
use super::verify::verify;
use super::{Description, GLOBAL_METADATA, IMAGE, LOCAL_METADATA, Local, MANIFEST, Snapshot};
use super::{UNDONE, choose, disk, lines, local_directory, sequence_directory};
use crate::error;

const LOCK: &str = "lock";
/// How many good snapshots pruning leaves.
const KEEP: usize = 2;
/// How long a head that has just been killed may take to let go of its lock.
const LOCK_WAIT: Duration = Duration::from_secs(1);

/// One job's directory, locked until this is dropped or the process ends.
#[derive(Debug)]
pub struct Global {
    path: PathBuf,
    /// The locked file, or `None` if the file system gives no locks.
    lock: Option<File>,
    index: Manifest,
    next: u64,
    /// The snapshots that this head began.
    own: Vec<u64>,
    /// By sequence number, the fingerprint that a snapshot had when it was written or verified.
    trusted: BTreeMap<u64, u64>,
    stable: Option<Snapshot>,
    /// How many directories were made for this job: its own, and those above it. A resumed job has
    /// 0.
    made: usize,
}

/// A snapshot that the ranks are writing.
#[derive(Debug)]
pub struct Pending {
    pub seq: u64,
    /// What the ranks give to [`write_local`](super::write_local).
    pub directory: PathBuf,
    begun: String,
}

impl Global {
    /// Makes a directory for a new job in `base`, which is created if need be. Without a
    /// `reference` it is named after this process. It is never one that exists.
    pub fn create(base: &Path, reference: Option<&str>, description: &Description) -> Result<Self> {
        if let Some(name) = reference
            && Path::new(name).file_name() != Some(name.as_ref())
        {
            return Err(error!("{name:?} cannot name a job's snapshots; give a name, not a path"));
        }
        manifest::require_programs(description)?;
        let (started, description) = (lines::now().as_nanos(), description.clone());
        let index = Manifest { started, description, entries: Vec::new() };
        let text = index.text(&[])?;
        let base = &disk::absolute(base)?;
        let made = 1 + base.ancestors().take_while(|above| disk::is_absent(above)).count();
        let make = || disk::make_directories(base).and_then(|()| claim(base, reference));
        // A job that ends just now may have removed the base again.
        let path = make().or_else(|why| if disk::is_absent(base) { make() } else { Err(why) })?;
        let initialize = || {
            let lock = lock(&path)?;
            disk::replace(&path.join(GLOBAL_METADATA), &text)?;
            disk::sync_directory(&path)?;
            disk::sync_directory(base)?;
            Ok(lock)
        };
        let lock = initialize().inspect_err(|_| disk::remove_tree(&path))?;
        Ok(Self { made, ..Self::new(path, lock, index, 0) })
    }

    /// Takes over the directory of a job that no longer runs. Its new snapshots get later numbers
    /// than any that is there.
    pub fn resume(path: &Path) -> Result<Self> {
        let path = disk::absolute(path)?;
        // Check once before taking the lock, so as to leave no lock file in some other directory.
        choose::describe(&path)?;
        let lock = lock(&path)?;
        let index = choose::describe(&path)?;
        let listed = index.entries.iter().map(|entry| entry.seq);
        let last = choose::sequences(&path)?.into_iter().chain(listed).max();
        Ok(Self::new(path, lock, index, last.map_or(0, |last| last.saturating_add(1))))
    }

    /// Whether a job that still runs has this directory.
    pub fn is_in_use(path: &Path) -> bool {
        File::open(path.join(LOCK))
            .is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    fn new(path: PathBuf, lock: Option<File>, index: Manifest, next: u64) -> Self {
        let (own, trusted) = (Vec::new(), BTreeMap::new());
        Self { path, lock, index, next, own, trusted, stable: None, made: 0 }
    }

    /// Whether this head made the directory, and it holds no snapshot and nothing that was undone.
    pub fn is_disposable(&self) -> bool {
        self.made > 0 && !choose::any_taken(&self.path) && disk::is_absent(&self.path.join(UNDONE))
    }

    /// Removes the directory, and those above it that were made for it and are empty.
    pub fn dispose(self) {
        // NFS keeps a name for a file that is open, and so would keep its directory.
        drop(self.lock);
        disk::remove_tree(&self.path);
        for above in self.path.ancestors().take(self.made).skip(1) {
            let _ = std::fs::remove_dir(above);
        }
    }

    /// The directory, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The directory's name.
    pub fn reference(&self) -> String {
        super::reference(&self.path)
    }

    pub fn description(&self) -> &Description {
        &self.index.description
    }

    /// The snapshot that was last committed or adopted, from memory.
    pub fn stable(&self) -> Option<&Snapshot> {
        self.stable.as_ref()
    }

    /// Records the snapshot that the job goes on from, which [`choose`](choose::choose) has just
    /// verified. Pruning then need not verify it again, but must verify any later snapshot.
    pub fn adopt(&mut self, snapshot: &Snapshot) {
        self.trusted.retain(|&seq, _| seq < snapshot.seq);
        if let Ok(fingerprint) = self.fingerprint(snapshot.seq) {
            self.trusted.insert(snapshot.seq, fingerprint);
        }
        self.stable = Some(snapshot.clone());
    }

    /// Makes the directory of the next snapshot.
    pub fn begin(&mut self) -> Result<Pending> {
        loop {
            let (seq, directory) = (self.next, sequence_directory(&self.path, self.next));
            let Some(next) = seq.checked_add(1) else {
                return Err(error!("{} has the last number; remove it", directory.display()));
            };
            let claimed = disk::claim_directory(&directory)?;
            self.next = next;
            if claimed {
                self.own.push(seq);
                return Ok(Pending { seq, directory, begun: lines::timestamp(lines::now()) });
            }
        }
    }

    /// Makes a snapshot stable, given the receipts of all ranks in any order, and then prunes.
    /// A failure abandons it and touches no other.
    pub fn commit(&mut self, pending: Pending, mut locals: Vec<Local>) -> Result<Snapshot> {
        locals.sort_unstable_by_key(|local| local.name.rank);
        let (begun, finished) = (pending.begun.clone(), lines::timestamp(lines::now()));
        let entry = Entry { seq: pending.seq, begun, finished, locals };
        if let Err(error) = self.write_manifest(&pending.directory, &entry) {
            self.abandon(pending);
            return Err(error);
        }
        let snapshot = entry.clone().into_snapshot(&self.path, self.description().clone());
        self.stable = Some(snapshot.clone());
        self.index.entries.push(entry);
        self.prune(pending.seq);
        Ok(snapshot)
    }

    /// Removes what was written of a snapshot. This head does not use its number again.
    pub fn abandon(&mut self, pending: Pending) {
        self.remove(pending.seq);
    }

    fn write_manifest(&mut self, directory: &Path, entry: &Entry) -> Result<()> {
        entry.require_ranks(self.description().size())?;
        for local in &entry.locals {
            let dir = local_directory(directory, local.name.rank);
            let image = disk::inspect(&dir.join(LOCAL_METADATA))
                .and_then(|_| disk::inspect(&dir.join(IMAGE)))
                .map_err(|why| error!("{why}; all hosts must share the checkpoint directory"))?;
            if image.len() != local.bytes {
                return Err(error!("{} is not as its rank wrote it", dir.display()));
            }
        }
        disk::replace(&directory.join(MANIFEST), &self.index.text(std::slice::from_ref(entry))?)?;
        disk::sync_directory(directory)?;
        disk::sync_directory(&self.path)?;
        self.trusted.insert(entry.seq, self.fingerprint(entry.seq)?);
        Ok(())
    }

    /// Removes what is older than the last good snapshots, and what was never finished. Whatever
    /// fails here is tried again at the next commit.
    fn prune(&mut self, newest: u64) {
        let Ok(present) = choose::sequences(&self.path) else { return };
        let (mut good, mut obsolete) = (1, Vec::new());
        for &seq in present.range(..newest).rev() {
            if good >= KEEP || !choose::has_manifest(&self.path, seq) {
                obsolete.push(seq);
            } else if present.first() != Some(&seq) && self.is_good(seq) {
                good += 1;
            }
        }
        // Without a lock, snapshots that this head did not begin may belong to a job that still
        // runs.
        obsolete.retain(|seq| self.lock.is_some() || self.own.contains(seq));
        let entries = &mut self.index.entries;
        entries.retain(|entry| present.contains(&entry.seq) && !obsolete.contains(&entry.seq));
        if let Ok(text) = self.index.text(&self.index.entries) {
            let _ = disk::replace(&self.path.join(GLOBAL_METADATA), &text);
        }
        obsolete.into_iter().for_each(|seq| self.remove(seq));
    }

    /// Reads a snapshot again only if its files have been touched since it was known to be good.
    fn is_good(&self, seq: u64) -> bool {
        let Ok(fingerprint) = self.fingerprint(seq) else { return false };
        self.trusted.get(&seq) == Some(&fingerprint) || verify(&self.path, seq).is_ok()
    }

    /// A digest of the sizes and times of a snapshot's files.
    fn fingerprint(&self, seq: u64) -> Result<u64> {
        let dir = sequence_directory(&self.path, seq);
        let locals = (0..self.description().size()).map(|rank| local_directory(&dir, rank));
        let files = locals.flat_map(|local| [local.join(LOCAL_METADATA), local.join(IMAGE)]);
        let mut hasher = DefaultHasher::new();
        for path in files.chain([dir.join(MANIFEST)]) {
            let file = disk::inspect(&path)?;
            (file.len(), file.ino(), file.mtime(), file.mtime_nsec()).hash(&mut hasher);
        }
        Ok(hasher.finish())
    }

    /// Removes a snapshot. The manifest goes first, so that whatever a kill leaves is plainly
    /// incomplete.
    fn remove(&mut self, seq: u64) {
        let directory = sequence_directory(&self.path, seq);
        disk::remove_file(&directory.join(MANIFEST));
        disk::remove_tree(&directory);
        self.trusted.remove(&seq);
        self.own.retain(|&own| own != seq);
    }
}

/// Makes a job's directory under a new name. Another job, on any host, may have had our process id.
fn claim(base: &Path, reference: Option<&str>) -> Result<PathBuf> {
    let (pid, mut attempt) = (std::process::id(), 1);
    loop {
        let path = base.join(match (reference, attempt) {
            (Some(name), _) => name.into(),
            (None, 1) => format!("ompi_global_snapshot_{pid}.ckpt"),
            (None, _) => format!("ompi_global_snapshot_{pid}_{attempt}.ckpt"),
        });
        if disk::claim_directory(&path)? {
            return Ok(path);
        }
        if reference.is_some() {
            return Err(error!(
                "{} exists already; resume it with ompi-restart, or give \
                 sstore_base_global_snapshot_ref another name",
                path.display()
            ));
        }
        attempt += 1;
    }
}

/// Locks a job's directory. The kernel holds the lock, so it ends with its holder, and a copy of
/// the directory is not locked.
fn lock(global: &Path) -> Result<Option<File>> {
    // A directory that cannot be written can still be restarted from.
    let path = &global.join(LOCK);
    let Ok(file) = disk::open(path).or_else(|_| File::open(path)) else { return Ok(None) };
    let deadline = Instant::now() + LOCK_WAIT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::Error(_)) => return Ok(None),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(10));
            }
            Err(TryLockError::WouldBlock) => {
                return Err(error!(
                    "{} is in use by a job that still runs; end that job first",
                    global.display()
                ));
            }
        }
    }
}
