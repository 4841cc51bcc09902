//! Opens every file that a saved process had open or mapped, after the files have been rolled back.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;

use nix::fcntl::OFlag;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use opal::help::{Error, Result};

use super::super::descriptors::Inherited;
use super::super::files::DIRECTORY_END;
use super::super::record::{Lock, Mapped, Object, Record, SHARED, Source, Target};
use crate::crs::whole::no_malloc::read_entries;
use crate::error;
use crate::sstore::Saved;

pub struct Reopened {
    /// Each list is in the order of the record's. A descriptor that is a duplicate has `None`.
    pub files: Vec<OwnedFd>,
    pub objects: Vec<OwnedFd>,
    pub descriptors: Vec<Option<OwnedFd>>,
}

pub fn open(path: &OsStr, flags: i32, offset: u64) -> io::Result<OwnedFd> {
    // These flags only say how the file was first found or made, and must not be used again.
    let spent = libc::O_NOFOLLOW | libc::O_TMPFILE | libc::O_ASYNC;
    let flags = OFlag::from_bits_retain(flags & !spent) | OFlag::O_CLOEXEC;
    let mut file = File::from(nix::fcntl::open(path, flags, Mode::empty())?);
    match offset {
        0 => {}
        DIRECTORY_END => while !read_entries(file.as_fd(), &mut [0; 1024])?.is_empty() {},
        _ => file.seek(SeekFrom::Start(offset)).map(drop)?,
    }
    Ok(file.into())
}

/// The error for a mapped file that the program writes.
pub fn unmappable(object: &Object) -> Error {
    let path = object.name.display();
    error!("{path}, which the program has mapped, is gone or is another file; put it back")
}

pub fn unopenable(number: RawFd, name: &OsStr, error: &io::Error) -> Error {
    error!("cannot open descriptor {number}, {}, again: {error}; put it back", name.display())
}

pub fn take_locks(file: BorrowedFd, locks: &[Lock], name: &OsStr) -> Result<()> {
    match locks.iter().all(|lock| take(file, lock)) {
        true => Ok(()),
        false => {
            Err(error!("cannot lock {} again; end the process that has locked it", name.display()))
        }
    }
}

impl Reopened {
    /// `memory` has the objects that have no name, and `given` what the launcher has passed down.
    pub fn new(
        record: &Record,
        saved: &Saved,
        memory: Vec<Option<File>>,
        given: &Inherited,
        link: BorrowedFd,
    ) -> Result<Self> {
        // The check has let a file differ only if the journal has restored it or the user keeps it.
        // The recorded checksum of such a file may have been taken after the snapshot's moment.
        let as_it_is = |it: &Mapped, why| open(&it.path, libc::O_RDONLY, 0).map_err(|_| why);
        let files = record
            .files
            .iter()
            .map(|it| it.reopen(saved.sequence()).map(Into::into).or_else(|why| as_it_is(it, why)));
        let open_named = |it: &Object| open(&it.name, libc::O_RDWR, 0).map_err(|_| unmappable(it));
        let objects = record.objects.iter().zip(memory);
        let objects =
            objects.map(|(it, file)| file.map_or_else(|| open_named(it), |it| Ok(it.into())));
        let mut this = Self {
            files: files.collect::<Result<_>>()?,
            objects: objects.collect::<Result<_>>()?,
            descriptors: Vec::new(),
        };
        for descriptor in &record.descriptors {
            let (mut name, mut locks) = (OsStr::new("a file without a name"), &[][..]);
            let opened = match &descriptor.source {
                Source::Duplicate(_) => {
                    this.descriptors.push(None);
                    continue;
                }
                Source::Link => link.try_clone_to_owned(),
                Source::Library => idle(),
                &Source::Launcher(number) => from_launcher(number, given),
                Source::Opened { target: Target::File(file), flags, offset, locks: held } => {
                    (name, locks) = (&file.path, held);
                    let copy = descriptor.input_copy(Pid::parent());
                    open(copy.as_ref().map_or(name, |it| it.as_os_str()), *flags, *offset)
                }
                Source::Opened { target: Target::Path(path), flags, offset, locks: held } => {
                    (name, locks) = (path, held);
                    open(path, *flags, *offset)
                }
                Source::Opened { target: Target::Object(index), flags, offset, .. } => {
                    let path = format!("/proc/self/fd/{}", this.objects[*index].as_raw_fd());
                    open(path.as_ref(), flags & !libc::O_DIRECT, *offset)
                }
            };
            let opened = opened.map_err(|error| unopenable(descriptor.number, name, &error))?;
            take_locks(opened.as_fd(), locks, name)?;
            this.descriptors.push(Some(opened));
        }
        Ok(this)
    }

    /// Gives the objects that have no name the contents that they had.
    pub fn fill(&self, record: &Record, saved: &Saved) -> Result<()> {
        let failed = |error| error!("cannot bring back a deleted file or shared memory: {error}");
        let (image, start) = saved.place(SHARED)?;
        let mut chunk = vec![0; 256 << 10];
        for (object, file) in record.objects.iter().zip(&self.objects) {
            let file = File::from(file.try_clone().map_err(failed)?);
            for (offset, stored) in &object.pieces {
                for at in stored.clone().step_by(chunk.len()) {
                    let len = chunk.len().min((stored.end - at) as usize);
                    image.read_exact_at(&mut chunk[..len], start + at).map_err(failed)?;
                    file.write_all_at(&chunk[..len], offset + at - stored.start).map_err(failed)?;
                }
            }
        }
        Ok(())
    }
}

/// Takes a lock, and returns whether it could. A POSIX lock is lost again at `exec`, so the script
/// takes it once more.
fn take(file: BorrowedFd, lock: &Lock) -> bool {
    // SAFETY: the words are a `flock`.
    unsafe {
        match lock.command {
            Some(command) => libc::fcntl(file.as_raw_fd(), command, &lock.words()) == 0,
            None => libc::flock(file.as_raw_fd(), lock.operation()) == 0,
        }
    }
}

impl Lock {
    /// The operation with which `flock` takes the lock.
    pub fn operation(&self) -> i32 {
        libc::LOCK_NB | if self.is_exclusive { libc::LOCK_EX } else { libc::LOCK_SH }
    }

    /// The `struct flock` with which `fcntl` takes the lock.
    pub fn words(&self) -> [usize; 4] {
        let kind = if self.is_exclusive { libc::F_WRLCK } else { libc::F_RDLCK };
        [kind as usize, self.start as usize, self.len as usize, 0]
    }
}

/// A placeholder for a library's descriptor: it can be polled and closed, and is silent until written.
fn idle() -> io::Result<OwnedFd> {
    Ok(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?.into())
}

/// A copy of the descriptor that the launcher has passed under this number, or else a descriptor
/// whose every use fails.
fn from_launcher(number: RawFd, given: &Inherited) -> io::Result<OwnedFd> {
    if number > 2 && !given.iter().any(|(it, _)| *it == number) {
        return open("/dev/null".as_ref(), libc::O_PATH, 0);
    }
    // SAFETY: it was open when this process started, and nothing closes it.
    unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned()
}
