//! One file descriptor, and what the system's errors mean to MPI. It knows no view or other rank.
//!
//! Every method may block for long, so callers release the core first.

use std::fmt::Display;
use std::fs::{self, Metadata, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate, posix_fallocate};
use nix::libc;
use nix::sys::resource::{Resource, getrlimit};
use opal::buffer::Buffer;
use opal::sys::registry::Held;

use super::direct::{Scratch, ScratchBuffer};
use super::lock::{self, Lock, retry_on_eintr};
use super::network::{self, BounceBuffer};
use super::system::{Kind, System, is_exported};
use super::{Direction, Mode, locked};
use crate::{Error, ErrorClass, Result};

/// Why hosts may not write to one file through their caches, and the remedy.
pub(super) const UNSAFE_CACHE: &str = "its file system has caches that cannot be bypassed, so \
    hosts would overwrite each other's bytes; use another one, or open the file on the ranks of \
    one host";

/// How many bytes are rewritten at a time, to reserve room on a server that has no call for that.
const REWRITE_CHUNK: u64 = 4 << 20;

pub(super) struct Disk {
    pub file: Held<fs::File>,
    pub name: PathBuf,
    /// The size beyond which the kernel would end this process with SIGXFSZ.
    size_limit: u64,
    pub system: System,
    pub is_readable: bool,
    /// Whether accesses go through a network client's cache, which could not be bypassed.
    pub has_unsafe_cache: bool,
    /// Whether several hosts may write, so that no access may go through such a cache.
    pub forbids_cache: bool,
    /// Whether every write locks its bytes, because some host may be sieving. A lock also makes an NFS
    /// client write through a cache that could not be bypassed.
    pub locks_writes: bool,
    /// Whether small pieces may be written by reading, changing and writing back their span.
    pub may_sieve: bool,
    bounce: BounceBuffer,
    /// Whether the file has changed since the last sync.
    is_dirty: AtomicBool,
    /// The outcome of the syncs so far. The kernel reports lost writes only once.
    synced: Mutex<Result<()>>,
    /// The thread that holds a range lock also holds this mutex.
    mutex: Mutex<()>,
    /// Memory that one access leaves for the next.
    pub scratch: Mutex<Scratch>,
}

/// The error for a system call that failed to `act` on the file `name`.
pub(super) fn failure(act: &str, name: &Path, error: io::Error) -> Error {
    let class = match Errno::from_raw(error.raw_os_error().unwrap_or(0)) {
        Errno::ENOENT => ErrorClass::NoSuchFile,
        Errno::EEXIST => ErrorClass::FileExists,
        Errno::EACCES | Errno::EPERM => ErrorClass::Access,
        Errno::EROFS => ErrorClass::ReadOnly,
        Errno::ENOSPC => ErrorClass::NoSpace,
        Errno::EDQUOT | Errno::EFBIG => ErrorClass::Quota,
        Errno::EBUSY | Errno::ETXTBSY => ErrorClass::FileInUse,
        Errno::ENAMETOOLONG | Errno::ENOTDIR | Errno::EISDIR | Errno::ELOOP => ErrorClass::BadFile,
        _ if error.raw_os_error().is_none() && error.kind() == io::ErrorKind::InvalidInput => {
            ErrorClass::BadFile
        }
        _ => ErrorClass::Io,
    };
    Error::new(class, format_args!("cannot {act} `{}`: {error}", name.display()))
}

/// Opens a file, for reading too if that is allowed, and says whether it can be read.
fn open_file(name: &Path, mode: Mode, permissions: u32) -> io::Result<(fs::File, Metadata, bool)> {
    let mut options = OpenOptions::new();
    options.write(mode.write).create(mode.create).create_new(mode.create && mode.exclusive);
    // Mapped writes and data sieving both need read access.
    let (file, is_readable) =
        match opal::sys::open::without_blocking(options.mode(permissions).read(true), name) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !mode.read => {
                (opal::sys::open::without_blocking(options.read(false), name)?, false)
            }
            file => (file?, true),
        };
    let about = file.metadata()?;
    Ok((file, about, is_readable))
}

impl Disk {
    /// Opens the file, and gives its size too. A new file gets `permissions`, less the umask.
    /// `sieves` says that the program has asked for data sieving.
    pub fn open(name: &Path, mode: Mode, permissions: u32, sieves: bool) -> Result<(Self, u64)> {
        let open = || {
            network::retry_if_stale(name, || open_file(name, mode, permissions))
                .map_err(|error| failure("open", name, error))
        };
        let (mut file, mut about, mut is_readable) = open()?;
        let mut system = System::of(&file, &about);
        let is_network = system.kind == Kind::Network;
        let mut has_unsafe_cache = false;
        if is_network {
            let is_new = mode.create && mode.exclusive;
            if !is_new && !network::is_current(name, &about) {
                (file, about, is_readable) = open()?;
            }
            has_unsafe_cache = !network::set_direct(&file, true);
            let direction = if mode.write { Direction::Write } else { Direction::Read };
            system.has_locks = system.has_locks && lock::probe(&file, about.dev(), direction);
        }
        let locks_writes = mode.write
            && system.has_locks
            && (has_unsafe_cache || sieves && (is_network || is_exported(name)));
        let limit = getrlimit(Resource::RLIMIT_FSIZE).ok().filter(|_| about.is_file());
        let disk = Self {
            file: Held::new(file),
            name: name.into(),
            size_limit: limit.map_or(u64::MAX, |(soft, _)| soft),
            system,
            is_readable,
            has_unsafe_cache,
            forbids_cache: false,
            locks_writes,
            may_sieve: false,
            bounce: BounceBuffer::default(),
            is_dirty: AtomicBool::new(mode.create),
            synced: Mutex::new(Ok(())),
            mutex: Mutex::default(),
            scratch: Mutex::default(),
        };
        let size = if is_network { disk.size()? } else { about.len() };
        Ok((disk, size))
    }

    pub fn is_network(&self) -> bool {
        self.system.kind == Kind::Network
    }

    pub fn error(&self, class: ErrorClass, problem: impl Display) -> Error {
        Error::new(class, format_args!("`{}`: {problem}", self.name.display()))
    }

    fn checked<T>(&self, act: &str, outcome: Result<T, impl Into<io::Error>>) -> Result<T> {
        outcome.map_err(|error| failure(act, &self.name, error.into()))
    }

    /// Call this after each change, even a failed one, so that a concurrent sync cannot miss it.
    pub fn mark_dirty(&self) {
        self.is_dirty.store(true, SeqCst);
    }

    fn changed(&self, act: &str, outcome: Result<(), impl Into<io::Error>>) -> Result<()> {
        self.mark_dirty();
        self.checked(act, outcome)
    }

    fn check_limit(&self, act: &str, size: u64) -> Result<()> {
        self.checked(act, if size > self.size_limit { Err(Errno::EFBIG) } else { Ok(()) })
    }

    /// Runs a read or write. If direct I/O refuses it as unaligned, it is repeated through the
    /// cache, provided that the cache is safe.
    fn with_cache_fallback<T>(&self, mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        call().or_else(|error| match error.raw_os_error() {
            Some(libc::EINVAL) if self.is_network() && self.forbids_cache => {
                Err(io::Error::other(format!("{error}; {UNSAFE_CACHE}")))
            }
            Some(libc::EINVAL) if self.is_network() => {
                network::set_direct(&self.file, false);
                call()
            }
            _ => Err(error),
        })
    }

    /// Fills a contiguous buffer as far as the file goes, and returns the number of bytes read.
    pub fn read(&self, at: u64, mut into: Buffer) -> Result<usize> {
        let (into, mut done) = (into.as_bytes_mut().unwrap_or_default(), 0);
        while done < into.len() {
            let (into, at) = (&mut into[done..], at + done as u64);
            let read = self.with_cache_fallback(|| match self.is_network() {
                true => self.bounce.read_at(&self.file, into, at),
                false => self.file.read_at(into, at),
            });
            match read {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => done += self.checked("read", read)?,
            }
        }
        Ok(done)
    }

    /// Writes all of a contiguous buffer.
    pub fn write(&self, at: u64, from: &Buffer) -> Result<()> {
        self.check_limit("write", at + from.len() as u64)?;
        let bytes = from.as_bytes().unwrap_or_default();
        self.changed("write", self.with_cache_fallback(|| self.file.write_all_at(bytes, at)))
    }

    /// Reads a span, lets `change` alter it, and writes it back. What lies beyond the end of the
    /// file reads as zeros. No other rank may write there meanwhile.
    pub fn rewrite(
        &self,
        span: Range<u64>,
        room: &mut ScratchBuffer,
        change: impl FnOnce(&Buffer),
    ) -> Result<()> {
        let mut image = room.prefix((span.end - span.start) as usize);
        let read = self.read(span.start, image.clone())?;
        image.as_bytes_mut().unwrap_or_default()[read..].fill(0);
        change(&image);
        self.write(span.start, &image)
    }

    pub fn size(&self) -> Result<u64> {
        self.revalidate();
        Ok(self.checked("find the size of", self.file.metadata())?.len())
    }

    pub fn set_size(&self, size: u64) -> Result<()> {
        if size > self.size()? {
            self.check_limit("resize", size)?;
        }
        self.changed("resize", self.file.set_len(size))
    }

    pub fn preallocate(&self, size: u64) -> Result<()> {
        const ACT: &str = "reserve room for";
        self.check_limit(ACT, size)?;
        if size == 0 {
            return Ok(());
        }
        if !self.is_network() {
            return self
                .changed(ACT, retry_on_eintr(|| posix_fallocate(&self.file, 0, size as i64)));
        }
        match retry_on_eintr(|| fallocate(&self.file, FallocateFlags::empty(), 0, size as i64)) {
            // The C library's substitute would ask the server twice for each block.
            Err(Errno::EOPNOTSUPP) => {
                let mut room = ScratchBuffer::default();
                (0..size).step_by(REWRITE_CHUNK as usize).try_for_each(|start| {
                    let span = start..size.min(start + REWRITE_CHUNK);
                    let _lock = self.lock(span.clone(), Direction::Write)?;
                    self.rewrite(span, &mut room, |_| {})
                })
            }
            outcome => self.changed(ACT, outcome),
        }
    }

    /// Puts this rank's changes on the device. After one failure, every later sync fails too.
    pub fn sync(&self) -> Result<()> {
        let mut synced = locked(&self.synced);
        // Some parallel file systems drop what they have read ahead only in a sync.
        if self.is_dirty.swap(false, SeqCst) || self.system.kind == Kind::Parallel {
            match self.file.sync_data() {
                // This is a device or a file system with nothing to store.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EROFS)) => {}
                outcome => *synced = synced.clone().and(self.checked("sync", outcome)),
            }
        }
        synced.clone()
    }

    /// Makes a network file system's client learn what other hosts have done to the size.
    pub fn revalidate(&self) {
        if self.is_network() {
            network::refresh_size(&self.file);
        }
    }

    /// Reports the write errors that a file system holds back until a descriptor is closed.
    pub fn flush(&self) -> Result<()> {
        match self.file.try_clone() {
            Ok(twin) => self.checked("close", nix::unistd::close(twin)),
            // The process has no descriptor to spare.
            Err(_) => self.sync(),
        }
    }

    /// Locks `span`, waiting for conflicting locks. Returns `None` if no lock can be taken.
    pub fn lock(&self, span: Range<u64>, direction: Direction) -> Result<Option<Lock<'_>>> {
        if !self.system.has_locks {
            return Ok(None);
        }
        let mutex = locked(&self.mutex);
        self.checked("lock", Lock::take(&self.file, self.system.kind, mutex, span, direction))
    }

    /// The lock that a write needs outside atomic mode, which on most file systems is none.
    pub fn lock_for_write(&self, span: Range<u64>) -> Result<Option<Lock<'_>>> {
        if self.locks_writes { self.lock(span, Direction::Write) } else { Ok(None) }
    }
}
