//! MPI-IO: files that the ranks of a communicator open together. This module knows no ABI.
//!
//! An access finds its position in the `view` (`access`). This rank then carries it out alone
//! (`direct`, `background`) or, if the `plan` says so, through aggregators (`two_phase`). System
//! calls go through `disk`, always with the core released, and depend on the kind of file `system`.
//! A collective call ends with an `agreement`, so a failure on any rank is the same error on all.

mod access;
mod agreement;
mod background;
mod collective;
mod conversion;
mod counter;
mod coverage;
mod direct;
mod disk;
mod hints;
mod lock;
mod mapping;
mod network;
mod open;
mod outputs;
mod plan;
mod sigbus;
mod system;
mod ticket_lock;
mod two_phase;
mod view;

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use bytemuck::Pod;
use opal::buffer::Buffer;

pub use access::{Access, Direction, Position};
pub use conversion::{Conversion, External32, external_width};
pub use open::{Mode, delete};
pub(crate) use outputs::{Outputs, sync_outputs};
pub use view::View;

use crate::core::CoreGuard;
use crate::info::Info;
use crate::request::{CommId, Peer, Status, Tag};
use crate::{Error, ErrorClass, Result, coll, pt2pt};
use background::Worker;
use counter::Counter;
use disk::Disk;
use hints::Hints;
use ticket_lock::TicketLock;

/// One rank's handle to an open file. Threads may share it.
pub struct File {
    comm: CommId,
    rank: u32,
    size: u32,
    mode: Mode,
    disk: Arc<Disk>,
    /// The path that rank 0 deletes when the file is closed.
    path_to_delete: Option<PathBuf>,
    /// The shared pointer.
    shared: Counter,
    /// Whether the kernel's locks work between all ranks of the file.
    all_have_locks: bool,
    ticket_lock: OnceLock<TicketLock>,
    /// Counts the agreements, to give each a tag. Each holds a clone until it is complete.
    agreements: Arc<AtomicU32>,
    /// This mutex is never held across a wait or a system call.
    state: Mutex<FileState>,
}

struct FileState {
    view: Arc<View>,
    /// The individual pointer. Like the shared one, it counts the bytes that the view shows.
    pointer: u64,
    atomic: bool,
    hints: Hints,
    /// The outcome of the split access that has begun.
    split: Option<Status>,
    worker: Option<Worker>,
}

/// What a seek counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    /// The offset counts from the start of the view.
    Start,
    /// The offset counts from the pointer.
    Current,
    /// The offset counts from the end of the file.
    End,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl File {
    /// The file's private communicator, on which its requests are made.
    pub fn comm(&self) -> CommId {
        self.comm
    }

    /// How the file was opened.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// An error that names the file.
    pub fn error(&self, class: ErrorClass, problem: impl Display) -> Error {
        self.disk.error(class, problem)
    }

    fn state(&self) -> MutexGuard<'_, FileState> {
        locked(&self.state)
    }

    fn view(&self) -> Arc<View> {
        Arc::clone(&self.state().view)
    }

    fn check_not_sequential(&self) -> Result<()> {
        if self.mode.sequential {
            let why = "it was opened for sequential access; use the shared pointer, without seeks";
            return Err(self.error(ErrorClass::UnsupportedOperation, why));
        }
        Ok(())
    }

    fn check_allows(&self, direction: Direction) -> Result<()> {
        match direction {
            Direction::Read if !self.mode.read => {
                Err(self.error(ErrorClass::Access, "it was opened only for writing"))
            }
            Direction::Write if !self.mode.write => {
                Err(self.error(ErrorClass::ReadOnly, "it was opened only for reading"))
            }
            _ => Ok(()),
        }
    }

    /// Fails on every rank unless all have the same `value` and none has an error. It is
    /// collective.
    fn agree_on(&self, core: &mut CoreGuard, what: &str, value: Result<u64>) -> Result<u64> {
        let first = bcast_from_0(core, self.comm, value.clone().unwrap_or(0))?;
        let checked = value.and_then(|value| match value == first {
            true => Ok(value),
            false => Err(self.error(
                ErrorClass::NotSame,
                format_args!("{what} is {value} here, but {first} on rank 0; make them equal"),
            )),
        });
        self.agree(core, checked)
    }

    /// Runs `work` on rank 0 with the core released, and returns its outcome on every rank.
    fn on_rank_0(&self, core: &mut CoreGuard, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let outcome = if self.rank == 0 { core.unlocked(work) } else { Ok(()) };
        self.agree(core, outcome)
    }

    /// The file's length in bytes.
    pub fn size(&self, core: &mut CoreGuard) -> Result<u64> {
        core.unlocked(|| self.disk.size())
    }

    /// Truncates or extends the file. It is collective.
    pub fn set_size(&self, core: &mut CoreGuard, size: Result<u64>) -> Result<()> {
        let size = self.agree_on_size(core, self.check_not_sequential().and(size))?;
        self.on_rank_0(core, || self.disk.set_size(size))
    }

    /// Reserves room for the first `size` bytes, extending the file if need be. It is collective.
    pub fn preallocate(&self, core: &mut CoreGuard, size: Result<u64>) -> Result<()> {
        let size = self.agree_on_size(core, size)?;
        self.on_rank_0(core, || self.disk.preallocate(size))
    }

    fn agree_on_size(&self, core: &mut CoreGuard, size: Result<u64>) -> Result<u64> {
        self.agree_on(core, "the size", self.check_allows(Direction::Write).and(size))
    }

    /// Puts every rank's writes on the device, where all ranks then see them. It is collective.
    pub fn sync(&self, core: &mut CoreGuard) -> Result<()> {
        let synced = core.unlocked(|| self.disk.sync());
        self.agree(core, synced)?;
        core.unlocked(|| self.disk.revalidate());
        Ok(())
    }

    /// Whether accesses that overlap exclude each other.
    pub fn is_atomic(&self) -> bool {
        self.state().atomic
    }

    /// Turns atomic mode on or off. It is collective.
    pub fn set_atomic(&self, core: &mut CoreGuard, atomic: bool) -> Result<()> {
        self.agree_on(core, "the flag", Ok(atomic.into()))?;
        if atomic {
            self.prepare_ticket_lock(core)?;
        }
        self.state().atomic = atomic;
        Ok(())
    }

    /// The hints in use.
    pub fn hints(&self) -> Info {
        let mut info = self.state().hints.report();
        info.set("filename", self.disk.name.as_os_str().as_encoded_bytes());
        info
    }

    /// Applies the hints that are known and valid, and ignores the rest. Rank 0's hints decide.
    pub fn set_hints(&self, info: &Info) {
        let hints = &mut self.state().hints;
        // Whether the ranks lock what they write was decided when the file was opened.
        let sieves = hints.sieves;
        hints.update(info);
        hints.sieves = sieves;
    }

    /// The byte of the file at which the view starts.
    pub fn displacement(&self) -> u64 {
        self.view().displacement
    }

    /// Changes the view, and sets both pointers to its start. It is collective. Without a
    /// displacement, the view starts at the shared pointer.
    pub fn set_view(&self, core: &mut CoreGuard, view: Result<(Option<u64>, View)>) -> Result<()> {
        let checked = view.and_then(|(displacement, view)| {
            if displacement.is_none() != self.mode.sequential {
                let why = "the displacement must be MPI_DISPLACEMENT_CURRENT if the file was \
                           opened for sequential access, and only then";
                return Err(self.error(ErrorClass::Arg, why));
            }
            let usable = view.check_order(self.mode.write);
            usable.map_err(|error| self.error(error.class(), error))?;
            Ok((displacement, view))
        });
        let (displacement, mut view) = self.agree(core, checked)?;
        let pointer = if self.rank == 0 { self.shared.replace(0) } else { 0 };
        let pointer = bcast_from_0(core, self.comm, pointer)?;
        view.displacement = displacement.map_or_else(|| self.view().byte_offset(pointer), Ok)?;
        let mut state = self.state();
        (state.view, state.pointer) = (Arc::new(view), 0);
        Ok(())
    }

    /// The byte of the file at which an offset in the view lies.
    pub fn byte_offset(&self, offset: u64) -> Result<u64> {
        let view = self.view();
        view.byte_offset(view.bytes(offset)?)
    }

    /// The individual pointer, as an offset in the view.
    pub fn position(&self) -> Result<u64> {
        self.check_not_sequential()?;
        let state = self.state();
        Ok(state.view.etypes(state.pointer))
    }

    /// Moves the individual pointer.
    pub fn seek(&self, core: &mut CoreGuard, offset: i64, whence: Whence) -> Result<()> {
        let pointer = self.state().pointer;
        let pointer = core.unlocked(|| self.seek_target(pointer, offset, whence))?;
        self.state().pointer = pointer;
        Ok(())
    }

    /// The shared pointer, as an offset in the view.
    pub fn shared_position(&self, core: &mut CoreGuard) -> Result<u64> {
        Ok(self.view().etypes(self.shared.advance(core, 0)?))
    }

    /// Moves the shared pointer. It is collective.
    pub fn seek_shared(&self, core: &mut CoreGuard, to: Result<(i64, Whence)>) -> Result<()> {
        self.agree_on(core, "the offset", to.clone().map(|(offset, _)| offset as u64))?;
        let (offset, whence) = to?;
        let pointer = if self.rank == 0 { self.shared.advance(core, 0)? } else { 0 };
        self.on_rank_0(core, || {
            self.seek_target(pointer, offset, whence).map(|to| _ = self.shared.replace(to))
        })
    }

    fn seek_target(&self, pointer: u64, offset: i64, whence: Whence) -> Result<u64> {
        self.check_not_sequential()?;
        let view = self.view();
        let base = view.etypes(match whence {
            Whence::Start => 0,
            Whence::Current => pointer,
            Whence::End => view.shown_of(self.disk.size()?),
        });
        view.bytes(base.checked_add_signed(offset).ok_or_else(|| {
            let why = format_args!("a seek by {offset} from {base} ends before the view's start");
            self.error(ErrorClass::Arg, why)
        })?)
    }
}

/// Sends a copy of `bytes`, with no request to wait for.
fn send_copy(core: &mut CoreGuard, comm: CommId, to: Peer, tag: Tag, bytes: &[u8]) -> Result<()> {
    // SAFETY: the send copies the bytes before it returns.
    unsafe { Buffer::reading(bytes, |bytes| pt2pt::send_detached(core, comm, to, tag, bytes)) }
}

/// Broadcasts rank 0's `value`.
fn bcast_from_0<T: Pod>(core: &mut CoreGuard, comm: CommId, value: T) -> Result<T> {
    let mut value = [value];
    coll::bcast_slice(core, comm, 0, &mut value)?;
    Ok(value[0])
}
