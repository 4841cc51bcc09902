//! Opening, closing and deleting files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::agreement::agree_on_open;
use super::counter::Counter;
use super::disk::{Disk, UNSAFE_CACHE, failure};
use super::hints::Hints;
use super::network::retry_if_stale;
use super::{File, FileState, View, bcast_from_0};
use crate::coll::SegmentState;
use crate::core::{Awaited, CoreGuard};
use crate::info::Info;
use crate::request::CommId;
use crate::{Error, ErrorClass, Result, comm};

/// With one of these and a colon, programs tell ROMIO the kind of file system.
const PREFIXES: [&str; 10] =
    ["ufs", "nfs", "xfs", "gpfs", "lustre", "panfs", "pvfs2", "beegfs", "quobyte", "ime"];

/// A flag of the open: some rank has no locks that exclude the ranks of other hosts.
const LACKS_LOCKS: u8 = 1;

/// A flag of the open: some rank writes without a lock.
const WRITES_UNLOCKED: u8 = 2;

/// How a file is opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    /// The file may be read.
    pub read: bool,
    /// The file may be written.
    pub write: bool,
    /// The file is created if it does not exist.
    pub create: bool,
    /// With `create`, the file must not exist yet.
    pub exclusive: bool,
    /// Closing the file deletes it.
    pub delete_on_close: bool,
    /// The program promises that nobody else opens the file.
    pub unique: bool,
    /// Only the shared pointer is used.
    pub sequential: bool,
    /// The pointers start at the end of the file.
    pub append: bool,
}

impl Mode {
    fn bits(self) -> u64 {
        let Self { read, write, create, exclusive, delete_on_close, unique, sequential, append } =
            self;
        let flags = [read, write, create, exclusive, delete_on_close, unique, sequential, append];
        flags.into_iter().fold(0, |bits, flag| bits << 1 | u64::from(flag))
    }

    fn check(self, name: &Path) -> Result<Self> {
        let problem = match self {
            Self { read: false, write: false, .. } => "allows neither reading nor writing",
            Self { write: false, .. } if self.create || self.exclusive => {
                "creates a file that it does not allow to be written"
            }
            Self { read: true, write: true, sequential: true, .. } => {
                "is sequential, and so must allow only reading or only writing"
            }
            _ => return Ok(self),
        };
        let text = format_args!("cannot open `{}`: the mode {problem}", name.display());
        Err(Error::new(ErrorClass::Amode, text))
    }
}

fn path_of(name: &[u8]) -> &Path {
    let colon = name.iter().position(|&byte| byte == b':');
    let is_prefix =
        |&at: &usize| PREFIXES.iter().any(|it| name[..at].eq_ignore_ascii_case(it.as_bytes()));
    Path::new(OsStr::from_bytes(colon.filter(is_prefix).map_or(name, |at| &name[at + 1..])))
}

/// Deletes a file. This may block for long, so call it with the core released.
pub fn delete(name: &[u8]) -> Result<()> {
    remove(path_of(name))
}

fn remove(path: &Path) -> Result<()> {
    retry_if_stale(path, || std::fs::remove_file(path))
        .map_err(|error| failure("delete", path, error))
}

impl File {
    /// Opens a file on every rank of `parent`, or on none.
    pub fn open(
        core: &mut CoreGuard,
        parent: CommId,
        name: &[u8],
        mode: Result<Mode>,
        info: &Info,
    ) -> Result<Self> {
        if core.comm(parent)?.is_inter() {
            let why = "a file cannot be opened on an intercommunicator; merge it first";
            return Err(Error::new(ErrorClass::Comm, why));
        }
        let comm = comm::dup_locally(core, parent)?;
        // Making a collective segment would cost more than the rest of the open.
        *core.comm_mut(comm)?.upper.get_mut() = SegmentState::Unavailable;
        let path = path_of(name);
        let opened = Self::open_on(core, comm, path, mode.and_then(|it| it.check(path)), info);
        opened.inspect_err(|_| _ = core.free_comm(comm))
    }

    /// Rank 0 opens the file first, and is the only rank that may create it.
    fn open_on(
        core: &mut CoreGuard,
        comm: CommId,
        path: &Path,
        mode: Result<Mode>,
        info: &Info,
    ) -> Result<Self> {
        let record = core.comm(comm)?;
        let (rank, size, owner) = (record.rank(), record.size(), record.group().name(0));
        let mut hints = Hints::new(core, record.group());
        hints.update(info);
        let permissions = hints.permissions.unwrap_or(0o666);
        let open = |core: &mut CoreGuard, mode: Mode| {
            let (mut disk, length) =
                core.unlocked(|| Disk::open(path, mode, permissions, hints.sieves))?;
            disk.forbids_cache = mode.write && hints.spans_hosts;
            if disk.has_unsafe_cache && disk.forbids_cache {
                return Err(disk.error(ErrorClass::UnsupportedOperation, UNSAFE_CACHE));
            }
            Ok((disk, length))
        };

        let first = (rank == 0).then(|| open(core, mode.clone()?));
        let length = first.iter().flatten().map(|(_, length)| *length).next();
        let start = length.filter(|_| mode.as_ref().is_ok_and(|mode| mode.append)).unwrap_or(0);
        let here = (rank == 0).then(|| Counter::open(core, start));
        let bits = mode.as_ref().map_or(0, |mode| mode.bits());
        let from_root = [length.map_or(0, |_| bits), start, here.as_ref().map_or(0, Counter::area)];
        let [first_bits, start, area] = bcast_from_0(core, comm, from_root)
            .inspect_err(|_| here.iter().for_each(Counter::leave_open))?;
        let shared = here.unwrap_or_else(|| Counter::at(owner, area));

        let opened = first.unwrap_or_else(|| match mode.clone()? {
            mode if bits == first_bits => open(core, Mode { create: false, ..mode }),
            // If rank 0 has failed, its error is the one that counts.
            _ => Err(Error::new(
                ErrorClass::NotSame,
                format_args!("cannot open `{}`: the mode differs from rank 0's", path.display()),
            )),
        });
        let flags = opened.as_ref().map_or(0, |(disk, _)| {
            (u8::from(!disk.system.has_locks) * LACKS_LOCKS)
                | (u8::from(!disk.locks_writes) * WRITES_UNLOCKED)
        });
        let agreed = agree_on_open(core, comm, opened, flags);
        let ((mut disk, _), flags) = agreed.inspect_err(|_| shared.close(core))?;
        // Sieving pays only over a network, and is safe only if every rank locks what it writes.
        disk.may_sieve = flags & WRITES_UNLOCKED == 0 && disk.is_network() && disk.is_readable;
        let (mode, view) = (mode?, Arc::new(View::whole()));
        // The program may change its directory before it closes the file.
        let path_to_delete = (mode.delete_on_close && rank == 0)
            .then(|| std::path::absolute(path).unwrap_or_else(|_| PathBuf::from(path)));
        let state =
            FileState { view, pointer: start, atomic: false, hints, split: None, worker: None };
        let disk = Arc::new(disk);
        if mode.write && core.client.takes_snapshots() {
            core.upper.get_mut::<super::Outputs>().add(&disk);
        }
        Ok(Self {
            comm,
            rank,
            size,
            mode,
            disk,
            path_to_delete,
            shared,
            all_have_locks: flags & LACKS_LOCKS == 0,
            ticket_lock: OnceLock::new(),
            agreements: Arc::new(1.into()),
            state: Mutex::new(state),
        })
    }

    /// Completes this rank's writes. If the job takes snapshots, which rely on them, it syncs too.
    fn finish_writes(&self, core: &mut CoreGuard) -> Result<()> {
        let worker = self.state().worker.take();
        let must_last = core.client.takes_snapshots() && !self.mode.delete_on_close;
        core.unlocked(|| {
            worker.into_iter().for_each(|worker| worker.finish());
            if must_last {
                self.disk.sync()?;
            }
            if self.mode.write { self.disk.flush() } else { Ok(()) }
        })
    }

    /// Releases the file without telling the other ranks, which may go on using it but cannot close
    /// it. Like [`File::close`], this must be the last call.
    pub(crate) fn abandon(&self, core: &mut CoreGuard) -> Result<()> {
        self.finish_writes(core)?;
        core.upper.get_mut::<super::Outputs>().remove(&self.disk);
        self.counters().for_each(Counter::leave_open);
        let _ = core.unlocked(|| self.path_to_delete.as_deref().map(remove));
        // Requests that are still pending need the communicator.
        if Arc::strong_count(&self.agreements) == 1 {
            let _ = core.free_comm(self.comm);
        }
        Ok(())
    }

    /// Closes the file, even if an error is returned. It is collective, and must be the last call.
    pub fn close(&self, core: &mut CoreGuard) -> Result<()> {
        let flushed = self.finish_writes(core);
        core.upper.get_mut::<super::Outputs>().remove(&self.disk);
        // Requests that the program has freed still need the communicator.
        core.wait_until(Awaited::AnyRequest, |_| Arc::strong_count(&self.agreements) == 1)?;
        let mut outcome = self.agree(core, flushed);
        self.counters().for_each(|counter| counter.close(core));
        if self.mode.delete_on_close {
            let delete = || match self.path_to_delete.as_deref().map_or(Ok(()), remove) {
                // Another handle has deleted it first.
                Err(error) if error.class() == ErrorClass::NoSuchFile => Ok(()),
                outcome => outcome,
            };
            outcome = outcome.and(self.on_rank_0(core, delete));
        }
        outcome.and(core.free_comm(self.comm))
    }
}
