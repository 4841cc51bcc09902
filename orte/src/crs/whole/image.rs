//! The image of a whole process, and the writing of that image while the process runs on.

use std::fs;
use std::os::fd::RawFd;
use std::path::Path;

use nix::sys::resource::{Resource::RLIMIT_STACK, getrlimit};
use opal::help::Result;
use opal::sys::registry::Resource;

use super::descriptors::{self, Inherited, Owners, unrestorable};
use super::files::Checksums;
use super::forked_copy::ForkedCopy;
use super::gather::Gathered;
use super::memory::{self, Layout};
use super::objects::Objects;
use super::record::{self, Machine, Record, Vdso};
use crate::crs::{Image, Library, Ties};
use crate::proto::name::Name;
use crate::proto::to_bytes;
use crate::sstore::{self, CRS_WHOLE, Local};
use crate::{error, proto};

/// The fields of `/proc/PID/stat`, counted from 1, that make up a `prctl_mm_map`. The sixth entry,
/// the end of the heap, is not in that file and is only a placeholder.
const BOUNDS: [usize; 11] = [26, 27, 45, 46, 47, 47, 28, 48, 49, 50, 51];

/// What is kept from one snapshot to the next.
#[derive(Default)]
pub struct Reused {
    pub gathered: Gathered,
    pub checksums: Checksums,
    pub machine: Option<Machine>,
    pub given: Inherited,
}

pub struct Whole {
    pub(super) child: ForkedCopy,
    pub(super) reused: Reused,
    pub(super) library: Library,
    pub(super) held: Vec<Resource>,
    pub(super) link: RawFd,
    pub(super) neighbours: Vec<u32>,
    /// Whether the program's threads stay stopped while the image is written.
    pub(super) stays_stopped: bool,
}

impl Whole {
    fn describe(&mut self, objects: &mut Objects) -> Result<(Record, Layout)> {
        let Self { child, reused: Reused { gathered, checksums, machine, given }, library, .. } =
            self;
        let lost = |error| error!("cannot look at the copy of its process: {error}");
        if gathered.has_child {
            return Err(unrestorable("has a child process"));
        }
        let owners = Owners { library, held: &self.held, link: self.link, given };
        let descriptors = descriptors::describe(gathered, &owners, objects)?;
        let smaps = fs::read(child.path("smaps")).map_err(lost)?;
        let layout = Layout::of(&smaps, gathered.text(gathered.maps), library, objects, checksums)?;
        memory::require_all_memory(&smaps, gathered, library, &self.held)?;

        let status = fs::read(child.path("stat")).map_err(lost)?;
        let status = String::from_utf8_lossy(&status);
        // The second field is a name, which may hold anything.
        let fields = Vec::from_iter(status.rsplit(") ").next().unwrap_or_default().split(' '));
        let mut bounds =
            BOUNDS.map(|at| fields.get(at - 3).and_then(|it| it.parse().ok()).unwrap_or(0));
        bounds[5] = gathered.heap_end;
        let directory = fs::read_link(child.path("cwd")).map_err(lost)?;
        if bounds.contains(&0) || layout.regions.is_empty() {
            return Err(lost(std::io::Error::other("it has ended, or /proc hides it")));
        }
        if !directory.is_dir() {
            return Err(unrestorable(format_args!("works in {}", directory.display())));
        }
        // SAFETY: the calls take no pointer.
        let takes_auditor =
            unsafe { libc::getauxval(libc::AT_BASE) != 0 && libc::getauxval(libc::AT_SECURE) == 0 };
        let program = fs::read_link(child.path("exe")).ok().filter(|_| takes_auditor);
        let vdso = Vdso::here()?;
        let record = Record {
            protocol: proto::VERSION,
            machine: machine.get_or_insert_with(Machine::here).clone(),
            was_in_vdso: gathered.places.iter().any(|place| vdso.range().contains(place)),
            vdso,
            entry: gathered.entry,
            bounds,
            stack_limit: getrlimit(RLIMIT_STACK).map_or(0, |(soft, _)| soft),
            program: program.and_then(|path| layout.index_of(&path)),
            directory: directory.into(),
            neighbours: self.neighbours.clone(),
            regions: Vec::new(),
            files: Vec::new(),
            objects: Vec::new(),
            descriptors,
            owners: Vec::new(),
        };
        Ok((record, layout))
    }
}

impl Image for Whole {
    fn write(&mut self, directory: &Path, name: Name) -> Result<Local> {
        let mut objects = Objects::default();
        let has_locks = descriptors::has_posix_lock(&self.reused.gathered);
        let (record, mut layout) = match self.stays_stopped && !has_locks {
            // Use no other thread here, since the watchdog would mistake the wait for it for a held
            // lock.
            true => self.describe(&mut objects)?,
            false => with_own_descriptors(|| self.describe(&mut objects))?,
        };
        let (child, gathered) = (&self.child, &self.reused.gathered);
        let ties = Ties {
            first: self.neighbours[0],
            must_share_host: layout.must_share_host || self.library.must_share_host,
        };
        sstore::write_parts(directory, name, CRS_WHOLE, |out| {
            let mut owners =
                out.part(record::MEMORY, |out| layout.write(child, &gathered.threads, out))?;
            owners.extend(objects.lock_owners(gathered, &layout.regions));
            let objects = out.part(record::SHARED, |out| objects.write(gathered, out))?;
            let record =
                Record { regions: layout.regions, files: layout.files, objects, owners, ..record };
            out.part(record::PROCESS, |out| out.write(&to_bytes(&(record::VERSION, record))))?;
            out.part(record::TIES, |out| out.write(&to_bytes(&ties)))
        })
    }
}

/// Runs `work` on a thread that has its own table of descriptors. Closing a file in the program's
/// table would release the program's POSIX locks on that file.
fn with_own_descriptors<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().name("skein-crs".into()).spawn_scoped(scope, || {
                // SAFETY: this thread uses none of the descriptors that it has inherited.
                unsafe {
                    if libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_UNSHARE)
                        != 0
                    {
                        libc::unshare(libc::CLONE_FILES);
                    }
                }
                work()
            });
        let thread = thread.map_err(|error| error!("cannot start a thread: {error}"))?;
        thread.join().unwrap_or_else(|_| Err(error!("the thread that describes it has failed")))
    })
}
