//! One descriptor, and what the system's errors mean to MPI. It knows no view and no other rank.
//!
//! Every method may block for long, so callers are outside the engine.

use std::fmt::Display;
use std::fs::{self, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, OnceLock};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl, posix_fallocate};
use nix::libc;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statfs::{self, FsType, fstatfs};
use opal::buffer::Buffer;
use opal::sys::registry::Held;

use super::direct::Scratch;
use super::patch::Patch;
use super::{Direction, Mode, locked};
use crate::{Error, ErrorClass, Result};

pub(super) struct Disk {
    file: Held<fs::File>,
    name: PathBuf,
    /// The size beyond which the kernel would end this process with SIGXFSZ.
    size_limit: u64,
    system: OnceLock<Option<FsType>>,
    /// Whether it has changed since the last sync.
    is_dirty: AtomicBool,
    /// The outcome of the syncs so far. The kernel reports lost writes only once.
    synced: Mutex<Result<()>>,
    /// The kernel's locks keep processes apart, and this one the threads.
    turn: Mutex<()>,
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

impl Disk {
    /// Opens the file, and gives its size too. A new file gets `permissions`, less the umask.
    pub fn open(name: &Path, mode: Mode, permissions: u32) -> Result<(Self, u64)> {
        let fail = |error| failure("open", name, error);
        let mut options = OpenOptions::new();
        options.write(mode.write).create(mode.create).create_new(mode.create && mode.exclusive);
        // Without it, opening a pipe would wait for its other end.
        options.mode(permissions).custom_flags(libc::O_NONBLOCK);
        // A patch needs to read.
        let file = options.read(true).open(name).or_else(|error| match error.kind() {
            io::ErrorKind::PermissionDenied if !mode.read => options.read(false).open(name),
            _ => Err(error),
        });
        let file = file.map_err(fail)?;
        let about = file.metadata().map_err(fail)?;
        if about.is_dir() {
            return Err(fail(Errno::EISDIR.into()));
        }
        let limit = getrlimit(Resource::RLIMIT_FSIZE).ok().filter(|_| about.is_file());
        let disk = Self {
            file: Held::new(file),
            name: name.into(),
            size_limit: limit.map_or(u64::MAX, |(soft, _)| soft),
            system: OnceLock::new(),
            is_dirty: AtomicBool::new(mode.create),
            synced: Mutex::new(Ok(())),
            turn: Mutex::default(),
            scratch: Mutex::default(),
        };
        Ok((disk, about.len()))
    }

    pub fn name(&self) -> &Path {
        &self.name
    }

    pub fn error(&self, class: ErrorClass, problem: impl Display) -> Error {
        Error::new(class, format_args!("`{}`: {problem}", self.name.display()))
    }

    fn tried<T>(&self, act: &str, outcome: Result<T, impl Into<io::Error>>) -> Result<T> {
        outcome.map_err(|error| failure(act, &self.name, error.into()))
    }

    /// Call it after a change, also one that failed, so that no sync meanwhile can miss it.
    pub fn soil(&self) {
        self.is_dirty.store(true, SeqCst);
    }

    fn changed(&self, act: &str, outcome: Result<(), impl Into<io::Error>>) -> Result<()> {
        self.soil();
        self.tried(act, outcome)
    }

    fn check_limit(&self, act: &str, size: u64) -> Result<()> {
        self.tried(act, if size > self.size_limit { Err(Errno::EFBIG) } else { Ok(()) })
    }

    fn system(&self) -> Option<FsType> {
        *self.system.get_or_init(|| Some(fstatfs(&self.file).ok()?.filesystem_type()))
    }

    /// Fills a contiguous buffer as far as the file goes, and says how far that is.
    pub fn read(&self, at: u64, mut into: Buffer) -> Result<usize> {
        let (into, mut done) = (into.as_bytes_mut().unwrap_or_default(), 0);
        while done < into.len() {
            match self.file.read_at(&mut into[done..], at + done as u64) {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => done += self.tried("read", read)?,
            }
        }
        Ok(done)
    }

    /// Writes all of a contiguous buffer.
    pub fn write(&self, at: u64, from: &Buffer) -> Result<()> {
        self.check_limit("write", at + from.len() as u64)?;
        self.changed("write", self.file.write_all_at(from.as_bytes().unwrap_or_default(), at))
    }

    /// Whether the file system keeps mappings and writes coherent, and rewrites blocks in place.
    pub fn takes_patches(&self) -> bool {
        let known = [statfs::EXT4_SUPER_MAGIC, FsType(libc::XFS_SUPER_MAGIC), statfs::TMPFS_MAGIC];
        self.system().is_some_and(|system| known.contains(&system))
    }

    pub fn patch(&self, span: Range<u64>) -> Option<Patch> {
        Patch::new(&self.file, span)
    }

    pub fn size(&self) -> Result<u64> {
        Ok(self.tried("find the size of", self.file.metadata())?.len())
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
        self.changed(ACT, persistently(|| posix_fallocate(&self.file, 0, size as i64)))
    }

    /// Puts this rank's changes on the device. Once that has failed, it always does.
    pub fn sync(&self) -> Result<()> {
        let mut synced = locked(&self.synced);
        if self.is_dirty.swap(false, SeqCst) {
            match self.file.sync_data() {
                // A device with nothing to store.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
                outcome => *synced = synced.clone().and(self.tried("sync", outcome)),
            }
        }
        synced.clone()
    }

    /// Makes an NFS client drop what it has cached, which it does whenever it takes a lock.
    pub fn revalidate(&self) {
        if self.system() == Some(statfs::NFS_SUPER_MAGIC) {
            let _ = self.lock(0..1, Direction::Read);
        }
    }

    /// Reports what a network file system keeps back until a descriptor is closed.
    pub fn flush(&self) -> Result<()> {
        // A process that has no descriptor to spare does without the report.
        self.file.try_clone().map_or(Ok(()), |twin| self.tried("close", nix::unistd::close(twin)))
    }

    /// Waits until no other atomic access conflicts with this one.
    pub fn lock(&self, span: Range<u64>, direction: Direction) -> Result<Lock<'_>> {
        let lock = Lock { disk: self, span, _turn: locked(&self.turn) };
        let kind = if direction == Direction::Read { libc::F_RDLCK } else { libc::F_WRLCK };
        self.tried("lock, as atomic mode must,", lock.set(kind))?;
        Ok(lock)
    }
}

fn persistently<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            outcome => return outcome,
        }
    }
}

/// A lock on some bytes, which lasts until it is dropped.
pub(super) struct Lock<'a> {
    disk: &'a Disk,
    span: Range<u64>,
    _turn: MutexGuard<'a, ()>,
}

impl Lock<'_> {
    fn set(&self, kind: i32) -> nix::Result<i32> {
        let request = libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: self.span.start as i64,
            l_len: (self.span.end - self.span.start) as i64,
            l_pid: 0,
        };
        persistently(|| fcntl(&self.disk.file, FcntlArg::F_OFD_SETLKW(&request)))
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        let _ = self.set(libc::F_UNLCK);
    }
}
