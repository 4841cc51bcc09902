//! Windows: MPI's one-sided chapter, over the routes of [`osc`](crate::osc). It knows no ABI.
//!
//! Each rank has a part of the window's memory, and a control block with two locks for that part:
//! the one of MPI_Win_lock, and the update lock that makes accumulates atomic. A target whose part
//! and block are both mapped needs no help from its owner. A window is looked up again after every
//! wait, since other threads may have changed it.

mod access;
mod active;
mod control;
mod create;
mod free;
mod lock;
mod passive;
mod short;

use std::fs::File;
use std::ptr::NonNull;

use opal::sys::memfd::Mapping;
use opal::sys::registry::Held;

pub use crate::rma::Change;

pub use crate::osc::{OpIds, Operation};
pub use lock::Lock;

pub use access::*;
pub use active::*;
pub use create::*;
pub use free::*;
pub use passive::*;
pub use short::*;

use crate::core::Core;
use crate::osc::Region;
use crate::request::{CommId, Peer, RequestId};
use crate::rma::UpdateLock;
use crate::{Error, ErrorClass, Result};

/// Names a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowId(pub u32);

/// Where a window's memory came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// The program gave it.
    Created,
    /// The library made each part.
    Allocated,
    /// The library made one block for all parts.
    Shared,
    /// The program attaches it.
    Dynamic,
}

/// A part that loads and stores reach.
#[derive(Clone, Copy)]
struct Mapped {
    start: NonNull<u8>,
    update_lock: UpdateLock,
}

// SAFETY: the window that has the address keeps the memory mapped.
unsafe impl Send for Mapped {}

/// What this process knows of one rank of the window as a target.
struct Target {
    mapped: Option<Mapped>,
    len: usize,
    unit: usize,
    /// Whether an epoch that names this rank lets operations go now.
    open: bool,
    /// The lock that we hold on the target, and whether it was really taken. With MPI_MODE_NOCHECK
    /// it is not.
    held: Option<(Lock, bool)>,
    /// In an epoch that [`start_access`] began, the receive of the target's post.
    post: Option<RequestId>,
}

/// The access epoch of this process.
enum Epoch {
    None,
    Fence,
    /// The epoch of MPI_Win_start, with the ranks of its group.
    Started(Vec<u32>),
    /// The epoch of MPI_Win_lock, with the number of locked targets.
    Locks(u32),
    /// The epoch of MPI_Win_lock_all, with whether the locks were really taken.
    AllLocked(bool),
}

/// A window.
pub struct Window {
    targets: Box<[Target]>,
    /// Whether the epoch lets operations go to every rank.
    all_open: bool,
    /// Whether the epoch is a passive-target one.
    passive: bool,
    /// Whether there has been an operation since the last fence.
    used: bool,
    /// Whether a store to a mapped part may not be visible yet.
    stored: bool,
    /// How many more flushes may pass without progress.
    credit: u32,
    all_mapped: bool,
    epoch: Epoch,
    /// In an exposure epoch, the receives that say that each origin has completed.
    exposure: Option<Vec<RequestId>>,
    flavor: Flavor,
    comm: CommId,
    rank: u32,
    /// The label under which the window's targets report the requests that they refuse.
    label: u64,
    data: Region,
    control: Region,
    _memory: [Option<Mapping>; 2],
    _file: Option<Held<File>>,
}

impl Window {
    /// The window's hidden communicator.
    pub fn comm(&self) -> CommId {
        self.comm
    }

    /// Where the window's memory came from.
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// This process's rank.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The bytes in a rank's part, and in a unit of its displacements.
    pub fn extent(&self, rank: u32) -> Result<(usize, usize)> {
        self.target(rank).map(|target| (target.len, target.unit))
    }

    /// The address, length and unit of a rank's part, which is empty unless loads and stores reach
    /// it. The null rank stands for the lowest rank that has any bytes.
    pub fn shared_part(&self, rank: Peer) -> Result<(*mut u8, usize, usize)> {
        if self.flavor == Flavor::Dynamic {
            return Err(Error::new(ErrorClass::RmaFlavor, "a dynamic window shares no memory"));
        }
        let first = || self.targets.iter().position(|it| it.len > 0);
        let rank = self.rank_of(rank)?.unwrap_or_else(|| first().unwrap_or(0) as u32);
        let Target { mapped, len, unit, .. } = *self.target(rank)?;
        Ok(match mapped.filter(|_| len > 0 || self.flavor == Flavor::Shared) {
            Some(mapped) => (mapped.start.as_ptr(), len, unit),
            None => (std::ptr::null_mut(), 0, unit),
        })
    }

    #[inline]
    fn target(&self, rank: u32) -> Result<&Target> {
        let size = self.targets.len();
        self.targets.get(rank as usize).ok_or_else(|| {
            let why = format_args!("the target is rank {rank}, but the window has {size} ranks");
            Error::new(ErrorClass::Rank, why)
        })
    }

    /// A valid rank, or `None` for the null one.
    #[inline]
    fn rank_of(&self, peer: Peer) -> Result<Option<u32>> {
        match peer {
            Peer::Rank(rank) => self.target(rank).map(|_| Some(rank)),
            Peer::Null => Ok(None),
            Peer::Any => Err(Error::new(ErrorClass::Rank, "the target must not be a wildcard")),
        }
    }

    fn enter(&mut self, epoch: Epoch) {
        self.all_open = matches!(epoch, Epoch::Fence | Epoch::AllLocked(_));
        self.passive = matches!(epoch, Epoch::Locks(_) | Epoch::AllLocked(_));
        (self.epoch, self.used) = (epoch, false);
    }

    /// Fails if an access epoch is open. A fence that no operation followed opened none.
    fn check_no_epoch(&self) -> Result<()> {
        Err(unsynchronised(match self.epoch {
            Epoch::Fence if self.used => {
                "operations have followed the last fence; fence again first"
            }
            Epoch::None | Epoch::Fence => return Ok(()),
            Epoch::Started(_) => "an access epoch has been started; complete it first",
            Epoch::Locks(_) => "a target is locked; unlock it first",
            Epoch::AllLocked(_) => "all targets are locked; unlock them first",
        }))
    }

    fn check_not_exposed(&self) -> Result<()> {
        match self.exposure {
            Some(_) => Err(unsynchronised("an exposure epoch has been posted; wait for it first")),
            None => Ok(()),
        }
    }
}

#[cold]
fn unsynchronised(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorClass::RmaSync, why)
}

#[cold]
fn unknown() -> Error {
    Error::new(ErrorClass::Win, "the window is not valid, or has been freed")
}

/// The windows of a process, by [`WindowId`].
pub(crate) type Windows = opal::class::Slab<Window>;

/// Whether peers may access memory that the program owns.
pub(crate) fn exposes_program_memory(core: &Core) -> bool {
    let mut windows = core.upper.get::<Windows>().iter();
    windows.any(|(_, window)| matches!(window.flavor(), Flavor::Created | Flavor::Dynamic))
}

/// The record of a window.
#[inline]
pub fn window(core: &Core, id: WindowId) -> Result<&Window> {
    core.upper.get::<Windows>().get(id.0 as usize).ok_or_else(unknown)
}

#[inline]
fn window_mut(core: &mut Core, id: WindowId) -> Result<&mut Window> {
    core.upper.get_mut::<Windows>().get_mut(id.0 as usize).ok_or_else(unknown)
}
