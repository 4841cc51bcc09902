//! Opens all that a saved process had open or mapped. Only [`Reopened::roll_back`] changes a file.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;

use nix::fcntl::OFlag;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::stat::Mode;
use opal::help::Result;

use super::super::descriptors::Given;
use super::super::files::{Status, Use};
use super::super::record::{Kind, Lock, Object, Record, SHARED, Source, Target};
use super::lengths::Lengths;
use crate::error;
use crate::sstore::Saved;

pub struct Reopened {
    /// In the order of the record's lists. A duplicate has none of its own.
    pub files: Vec<OwnedFd>,
    pub objects: Vec<OwnedFd>,
    pub descriptors: Vec<Option<OwnedFd>>,
    /// The descriptors whose files have grown, by index.
    cuts: Vec<usize>,
}

fn open(path: &OsStr, flags: i32, offset: u64) -> io::Result<OwnedFd> {
    // These say only how the file was found or made.
    let spent = libc::O_NOFOLLOW | libc::O_TMPFILE | libc::O_ASYNC;
    let flags = OFlag::from_bits_retain(flags & !spent) | OFlag::O_CLOEXEC;
    let mut file = File::from(nix::fcntl::open(path, flags, Mode::empty())?);
    if offset != 0 {
        file.seek(SeekFrom::Start(offset))?;
    }
    Ok(file.into())
}

/// A mapped file that the program writes.
fn open_named(object: &Object) -> Result<OwnedFd> {
    let file = open(&object.name, libc::O_RDWR, 0);
    let found = file.as_ref().ok().and_then(|file| Status::of(file.as_fd()).ok());
    let is_same = found.is_some_and(|it| object.kind == Kind::Named(it.stamp.identity));
    file.ok().filter(|_| is_same).ok_or_else(|| {
        let path = object.name.display();
        error!("{path}, which the program has mapped, is gone or is another file; put it back")
    })
}

impl Reopened {
    /// `memory` has the objects that have no name, and `given` what the launcher has passed down.
    pub fn new(
        record: &Record,
        saved: &Saved,
        memory: Vec<Option<File>>,
        given: &Given,
        link: BorrowedFd,
    ) -> Result<Self> {
        let files = record.files.iter().map(|it| it.reopen(saved.sequence()).map(Into::into));
        let objects = record.objects.iter().zip(memory);
        let objects =
            objects.map(|(it, file)| file.map_or_else(|| open_named(it), |it| Ok(it.into())));
        let mut this = Self {
            files: files.collect::<Result<_>>()?,
            objects: objects.collect::<Result<_>>()?,
            descriptors: Vec::new(),
            cuts: Vec::new(),
        };
        for (index, descriptor) in record.descriptors.iter().enumerate() {
            let opened = match &descriptor.source {
                Source::Duplicate(_) => {
                    this.descriptors.push(None);
                    continue;
                }
                Source::Link => link.try_clone_to_owned(),
                Source::Library => idle(),
                &Source::Launcher(number) => from_launcher(number, given),
                &Source::Opened { target: Target::File(ref file), flags, offset, .. } => {
                    // Its contents are in the image if it is written through a mapping.
                    let is_stored = record
                        .objects
                        .iter()
                        .any(|it| it.kind == Kind::Named(file.identity) && it.name == file.path);
                    let how =
                        if is_stored { Use::Rewriting } else { Use::of(flags, offset, file.len) };
                    if file.judge(how)? && flags & libc::O_ACCMODE != libc::O_RDONLY {
                        this.cuts.push(index);
                    }
                    open(&file.path, flags, offset)
                }
                Source::Opened { target: Target::Path(path), flags, offset, .. } => {
                    open(path, *flags, *offset)
                }
                Source::Opened { target: Target::Object(index), flags, offset, .. } => {
                    let path = format!("/proc/self/fd/{}", this.objects[*index].as_raw_fd());
                    open(path.as_ref(), flags & !libc::O_DIRECT, *offset)
                }
            };
            let (name, locks) = match &descriptor.source {
                Source::Opened { target: Target::File(file), locks, .. } => {
                    (&*file.path, &locks[..])
                }
                Source::Opened { target: Target::Path(path), locks, .. } => (&**path, &locks[..]),
                _ => (OsStr::new("a file without a name"), &[][..]),
            };
            let (number, name) = (descriptor.number, name.display());
            let opened = opened.map_err(|error| {
                error!("cannot open descriptor {number}, {name}, again: {error}; put it back")
            })?;
            if !locks.iter().all(|lock| take(opened.as_fd(), lock)) {
                return Err(error!("cannot lock {name} again; end the process that has locked it"));
            }
            this.descriptors.push(Some(opened));
        }
        Ok(this)
    }

    /// Gives the files the lengths, and the objects the contents, that they had.
    pub fn roll_back(&self, record: &Record, saved: &Saved, lengths: &Lengths) -> Result<()> {
        let failed = |error| error!("cannot put a file back as it was: {error}; check the disk");
        for &index in &self.cuts {
            if let Source::Opened { target: Target::File(file), .. } =
                &record.descriptors[index].source
                && let Some(opened) = &self.descriptors[index]
            {
                let cut = nix::unistd::ftruncate(opened, lengths.of_file(file) as i64);
                cut.map_err(|errno| failed(errno.into()))?;
            }
        }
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

/// Whether the lock can be had. A POSIX one is lost again at `exec`, and the script takes it anew.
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
    /// For `flock`.
    pub fn operation(&self) -> i32 {
        libc::LOCK_NB | if self.is_exclusive { libc::LOCK_EX } else { libc::LOCK_SH }
    }

    /// For `fcntl`.
    pub fn words(&self) -> [usize; 4] {
        let kind = if self.is_exclusive { libc::F_WRLCK } else { libc::F_RDLCK };
        [kind as usize, self.start as usize, self.len as usize, 0]
    }
}

/// A descriptor that can be polled, written and closed, and has nothing to read until then.
fn idle() -> io::Result<OwnedFd> {
    Ok(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?.into())
}

/// What the launcher gives under this number, or else something whose every use fails.
fn from_launcher(number: RawFd, given: &Given) -> io::Result<OwnedFd> {
    if number > 2 && !given.iter().any(|(it, _)| *it == number) {
        return open("/dev/null".as_ref(), libc::O_PATH, 0);
    }
    // SAFETY: it was open when this process started, and nothing closes it.
    unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned()
}
