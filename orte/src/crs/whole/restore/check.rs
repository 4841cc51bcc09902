//! Finds anything that would keep a saved process from being restored on this host. It changes
//! nothing, so all ranks can be checked before any file is rolled back to the snapshot.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::Path;

use nix::sys::statfs::{EXT4_SUPER_MAGIC, statfs};
use nix::unistd::{AccessFlags, Pid, access};
use opal::help::Result;

use super::{plan_memory, read, reopen, require_kernel};
use crate::crs::whole::files::{self, DIRECTORY_END, Use};
use crate::crs::whole::record::{Kind, Record, Source, Target};
use crate::error;
use crate::sstore::Saved;
use crate::sys::inode::Stamp;

pub struct Checker<'a> {
    /// Whether a path needs no check, because the undo restores the file or the user keeps it.
    is_exempt: &'a dyn Fn(&Path) -> bool,
    /// Whether the undo may put entries into the directory at a path.
    is_refilled: &'a dyn Fn(&Path) -> bool,
    /// Whether the processes are to run on this host.
    runs_here: bool,
    /// The mapped files that have been found unchanged.
    unchanged: HashSet<(OsString, Stamp)>,
}

impl<'a> Checker<'a> {
    pub fn new(
        is_exempt: &'a dyn Fn(&Path) -> bool,
        is_refilled: &'a dyn Fn(&Path) -> bool,
        runs_here: bool,
    ) -> Self {
        Self { is_exempt, is_refilled, runs_here, unchanged: HashSet::new() }
    }

    pub fn check(&mut self, saved: &Saved) -> Result<()> {
        let record = read(saved)?;
        if self.runs_here {
            require_kernel().map_err(|error| error!("it {error}"))?;
            plan_memory(&record)?;
        }
        let directory = Path::new(&record.directory);
        if let Err(errno) = access(&directory.join("."), AccessFlags::X_OK)
            && !(self.is_exempt)(directory)
        {
            return Err(super::unenterable(&record, errno.into()));
        }
        for mapped in &record.files {
            if self.unchanged.insert((mapped.path.clone(), mapped.stamp)) {
                let reopened = mapped.reopen(saved.sequence());
                self.unless_exempt(mapped.path.as_ref(), reopened.map(drop))?;
            }
        }
        self.check_open_files(&record)
    }

    fn unless_exempt(&self, path: &Path, outcome: Result<()>) -> Result<()> {
        outcome.or_else(|why| if (self.is_exempt)(path) { Ok(()) } else { Err(why) })
    }

    /// Checks a directory that the program has read in part, whose saved offset is valid only if
    /// the entries keep their order. Only ext4 gives an entry that is made again the offset that it
    /// had, since that is a hash of its name.
    fn check_listing(&self, directory: &Path) -> Result<()> {
        let system =
            directory.ancestors().find_map(|it| statfs(it).ok()).map(|it| it.filesystem_type());
        match (self.is_refilled)(directory) && system != Some(EXT4_SUPER_MAGIC) {
            false => Ok(()),
            true => Err(error!(
                "it was part way through listing {}, and the undo would put entries back there in \
                 another order; to restart without undoing that directory, name it to ompi-restart --keep",
                directory.display()
            )),
        }
    }

    fn check_open_files(&self, record: &Record) -> Result<()> {
        for object in &record.objects {
            let (Kind::Named(identity), path) = (object.kind, Path::new(&object.name)) else {
                continue;
            };
            let found = files::open(path).ok().filter(|(_, stamp)| stamp.identity == identity);
            self.unless_exempt(path, found.map(drop).ok_or_else(|| reopen::unmappable(object)))?;
        }
        for descriptor in &record.descriptors {
            let Source::Opened { target, flags, offset, locks } = &descriptor.source else {
                continue;
            };
            let path = match target {
                _ if descriptor.input_copy(Pid::this()).is_some() => continue,
                Target::File(file) => {
                    let checked = file.check_unchanged(Use::of(*flags, *offset, file.len));
                    self.unless_exempt(file.path.as_ref(), checked)?;
                    &file.path
                }
                Target::Path(path) if [0, DIRECTORY_END].contains(offset) => path,
                Target::Path(path) => self.check_listing(path.as_ref()).map(|()| path)?,
                Target::Object(_) => continue,
            };
            match reopen::open(path, *flags, 0) {
                // Closing the file releases the locks again.
                Ok(opened) => reopen::take_locks(opened.as_fd(), locks, path)?,
                Err(error) => {
                    let why = reopen::unopenable(descriptor.number, path, &error);
                    self.unless_exempt(path.as_ref(), Err(why))?;
                }
            }
        }
        Ok(())
    }
}
