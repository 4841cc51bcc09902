//! One host's log of one epoch: writing it durably, and reading it back.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use super::layout::{FileSystem, Journal, make_directories};
use super::record::{Author, Entry, Record, VERSION, frame, unframe};
use crate::sys::inode::Status;

/// On a local disk, syncs may take 1/`SYNC_SHARE` of the time, after a first `SYNC_ALLOWANCE`. A
/// program that changes files faster runs on without syncs, and the log says so.
const SYNC_SHARE: u32 = 100;
const SYNC_ALLOWANCE: Duration = Duration::from_millis(20);

/// How far the head's clock is ahead of this host's, in nanoseconds.
pub static CLOCK_OFFSET: AtomicI64 = AtomicI64::new(0);

/// This host's time in nanoseconds since 1970.
pub fn own_time() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64
}

/// Creates a file that must not exist yet, accessible to the owner only.
pub fn create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
}

/// A name for the logs of one launch on this host.
pub fn new_name() -> io::Result<String> {
    let unique = u64::from_le_bytes(crate::sys::random().map_err(io::Error::other)?);
    Ok(format!("{}-{unique:016x}", crate::sys::hostname().replace(['/', '.'], "_")))
}

pub fn path_of(journal: &Journal, epoch: u64, name: &str) -> PathBuf {
    journal.epoch(epoch).join(format!("{name}.log"))
}

/// The path of a store: one of the numbered files beside a log that hold old contents.
pub fn store_of(log: &Path, store: u32) -> PathBuf {
    log.with_extension(store.to_string())
}

#[derive(Default)]
pub struct Writer {
    pub path: PathBuf,
    /// The file is created for the first record, so that a job which changes nothing leaves no log.
    file: Option<File>,
    buffer: Vec<u8>,
    /// The time of the last record, or zero until the header has been written.
    last_time: i64,
    /// The stores and directories that have changed since the last sync.
    unsynced: Vec<PathBuf>,
    /// Whether a record that announces a change has yet to be synced to the disk.
    owes_sync: bool,
    /// What the last [`Record::Synced`] has said.
    is_synced: bool,
    /// The earliest time at which a sync fits [`SYNC_SHARE`], or `None` if syncs are not limited.
    next_sync: Option<Instant>,
}

impl Writer {
    /// With `is_urgent`, syncs on a local disk are limited to [`SYNC_SHARE`], to keep the job fast.
    pub fn new(path: PathBuf, is_urgent: bool) -> Self {
        let next_sync = (is_urgent && FileSystem::is_local(&path)).then(Instant::now);
        Self { path, next_sync, is_synced: true, ..Self::default() }
    }

    /// The writer for the next epoch, which inherits this writer's budget for syncs.
    pub fn next(&self, path: PathBuf) -> Self {
        Self { next_sync: self.next_sync, ..Self::new(path, false) }
    }

    /// Opens an existing log for appending, after its last whole frame.
    pub fn resume(log: &Log) -> io::Result<Self> {
        let file = File::options().append(true).open(&log.path)?;
        file.set_len(log.len)?;
        let last_time = log.entries.last().map_or(1, |entry| entry.time);
        Ok(Self { file: Some(file), last_time, ..Self::new(log.path.clone(), false) })
    }

    fn is_empty(&self) -> bool {
        self.file.is_none() && self.buffer.is_empty()
    }

    pub fn push(&mut self, record: Record) {
        if self.last_time == 0 {
            frame(&(VERSION, Author::here()), &mut self.buffer);
        }
        self.last_time = (own_time() + CLOCK_OFFSET.load(Relaxed)).max(self.last_time + 1);
        frame(&Entry { time: self.last_time, record }, &mut self.buffer);
    }

    /// Adds a record that an undo needs, so that the next [`flush`](Self::flush) syncs it.
    pub fn announce(&mut self, record: Record) {
        self.push(record);
        self.owes_sync = true;
    }

    /// Updates the log's modification time, to tell other hosts that the job may still change files.
    pub fn renew(&mut self) {
        self.push(Record::Renewed);
        self.owes_sync |= self.next_sync.is_none();
    }

    /// Returns the path of a store, and has the store synced before the next announcement is.
    pub fn store(&mut self, store: u32) -> io::Result<PathBuf> {
        self.open()?;
        let path = store_of(&self.path, store);
        if self.unsynced.last() != Some(&path) {
            self.unsynced.push(path.clone());
        }
        Ok(path)
    }

    fn open(&mut self) -> io::Result<&File> {
        match &mut self.file {
            Some(file) => Ok(file),
            none => {
                let epoch = self.path.parent().unwrap_or(&self.path);
                // A job's directory that has been removed is not made again.
                epoch.parent().unwrap_or(epoch).metadata()?;
                make_directories(epoch)?;
                self.unsynced.extend(epoch.parent().map(Into::into));
                Ok(none.insert(create(&self.path)?))
            }
        }
    }

    /// Writes the buffered records, and syncs them if they announce a change.
    pub fn flush(&mut self) -> io::Result<()> {
        let may_sync = self.next_sync.is_none_or(|at| at <= Instant::now());
        if self.owes_sync && self.is_synced {
            if !may_sync {
                self.push(Record::Synced(false));
                self.is_synced = false;
            }
            return self.sync();
        }
        self.write()
    }

    /// Writes the buffered records, and returns the paths that the caller must sync for them.
    pub fn write_for_later(&mut self) -> io::Result<Vec<PathBuf>> {
        if self.is_empty() {
            return Ok(Vec::new());
        }
        self.write()?;
        self.owes_sync = false;
        let own = self.path.ancestors().take(2).map(Into::into);
        Ok(self.unsynced.drain(..).chain(own).collect())
    }

    fn write(&mut self) -> io::Result<()> {
        let buffer = std::mem::take(&mut self.buffer);
        if buffer.is_empty() { Ok(()) } else { self.open()?.write_all(&buffer) }
    }

    fn sync(&mut self) -> io::Result<()> {
        let began = Instant::now();
        self.open()?;
        if !self.unsynced.is_empty() {
            let directory = self.path.parent().map(Into::into);
            super::copy::sync(self.unsynced.drain(..).chain(directory).collect())?;
        }
        self.write()?;
        self.open()?.sync_data()?;
        self.owes_sync = false;
        if let Some(next) = &mut self.next_sync {
            let earliest = began.checked_sub(SYNC_ALLOWANCE * SYNC_SHARE).unwrap_or(began);
            *next = earliest.max(*next) + began.elapsed() * SYNC_SHARE;
        }
        Ok(())
    }

    /// Writes what is buffered, and syncs a log that has skipped syncs if the budget allows that now.
    pub fn catch_up(&mut self) -> io::Result<()> {
        if !self.is_synced && self.next_sync.is_none_or(|at| at <= Instant::now()) {
            self.sync()?;
            self.push(Record::Synced(true));
            self.is_synced = true;
        }
        self.write()
    }

    pub fn is_synced(&self) -> bool {
        self.is_synced
    }

    /// Ends the log, and returns the paths that the caller must sync.
    pub fn seal(mut self) -> io::Result<Vec<PathBuf>> {
        if !self.is_empty() {
            self.push(Record::Sealed);
        }
        self.write_for_later()
    }
}

#[derive(Debug)]
pub struct Log {
    pub path: PathBuf,
    pub epoch: u64,
    pub author: Author,
    pub entries: Vec<Entry>,
    /// When the log was last written, by its file system's clock.
    pub modified: i64,
    pub is_local: bool,
    /// The length of the log without a torn last frame.
    len: u64,
}

impl Log {
    /// Reads a log. Returns `None` if its author was stopped before the first record.
    pub fn read(path: &Path, epoch: u64) -> io::Result<Option<Self>> {
        let file = File::open(path)?;
        let modified = Status::of(file.as_fd())?.stamp.modified;
        let bytes = fs::read(path)?;
        let mut rest = &bytes[..];
        let Some(header) = unframe(&mut rest)? else { return Ok(None) };
        let (version, author) = postcard::take_from_bytes(header).map_err(io::Error::other)?;
        if VERSION != version {
            let why = format!("it has version {version}, and this release reads {VERSION}");
            return Err(io::Error::other(why));
        }
        let author = postcard::from_bytes(author).map_err(io::Error::other)?;
        let mut entries = Vec::new();
        while let Some(entry) = unframe(&mut rest)? {
            entries.push(postcard::from_bytes(entry).map_err(io::Error::other)?);
        }
        let (len, is_local) = ((bytes.len() - rest.len()) as u64, FileSystem::is_local(path));
        Ok(Some(Self { path: path.into(), epoch, author, entries, modified, is_local, len }))
    }

    /// The logs of the epochs from `first` on.
    pub fn since(journal: &Journal, first: u64) -> io::Result<Vec<Self>> {
        let mut logs = Vec::new();
        for epoch in journal.epochs()?.into_iter().filter(|&epoch| epoch >= first) {
            for entry in journal.epoch(epoch).read_dir()? {
                let path = entry?.path();
                if path.extension().is_some_and(|it| it == "log") {
                    let named = |error| io::Error::other(format!("{}: {error}", path.display()));
                    logs.extend(Self::read(&path, epoch).map_err(named)?);
                }
            }
        }
        Ok(logs)
    }

    pub fn is_sealed(&self) -> bool {
        self.entries.last().is_some_and(|entry| entry.record == Record::Sealed)
    }

    /// Whether the log's last records may have been lost in a crash of its host.
    pub fn may_be_short(&self, here: &Author) -> bool {
        !self.is_sealed() && self.author.boot != here.boot
    }

    pub fn records(&self) -> impl DoubleEndedIterator<Item = &Record> {
        self.entries.iter().map(|entry| &entry.record)
    }
}
