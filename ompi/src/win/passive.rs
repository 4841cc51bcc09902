//! Epochs in which the target takes no part: locks and flushes.

use std::sync::atomic::{Ordering, fence};

use super::{Epoch, Flavor, Lock, Window, WindowId, unsynchronised};
use crate::core::CoreGuard;
use crate::request::Peer;
use crate::{Error, ErrorClass, Result, osc};

/// How many flushes of mapped memory pass between two rounds of progress: when all parts are
/// mapped, when they are but the host is oversubscribed, and when some part is not mapped, so that
/// requests arrive.
const CREDIT: u32 = 1024;
const CREDIT_OVERSUBSCRIBED: u32 = 128;
const CREDIT_UNMAPPED: u32 = 16;

impl Window {
    /// Ends our loads from mapped parts, and with `remotely` makes our stores visible to all.
    #[inline(always)]
    pub(super) fn finish_mapped(&mut self, remotely: bool) {
        // A processor with weak ordering could let a later access overtake a get.
        fence(Ordering::Acquire);
        if remotely && self.stored {
            self.stored = false;
            fence(Ordering::SeqCst);
        }
    }
}

/// Makes progress now and then, since a program may poll a window and call nothing else.
fn progress_if_due(core: &mut CoreGuard, id: WindowId) -> Result<()> {
    let oversubscribed = core.is_oversubscribed();
    let window = super::window_mut(core, id)?;
    if window.credit > 0 {
        window.credit -= 1;
        return Ok(());
    }
    window.credit = match window.all_mapped {
        true if oversubscribed => CREDIT_OVERSUBSCRIBED,
        true => CREDIT,
        false => CREDIT_UNMAPPED,
    };
    core.progress();
    Ok(())
}

/// Completes the operations on one rank, or on all, locally. With `remotely`, they complete at the
/// target too.
pub(super) fn finish_access(
    core: &mut CoreGuard,
    id: WindowId,
    rank: Option<u32>,
    remotely: bool,
) -> Result<()> {
    let window = super::window_mut(core, id)?;
    window.finish_mapped(remotely);
    let (label, checked) = (window.label, window.flavor == Flavor::Dynamic);
    match rank {
        Some(rank) if window.targets[rank as usize].mapped.is_none() => {
            let location = window.data.location(rank, 0);
            osc::flush_target(core, location, remotely)?;
        }
        None if !window.all_mapped => osc::flush_targets(core, remotely)?,
        _ => {}
    }
    if checked && core.rma.take_refusal(label) {
        let why = "an operation was outside the memory that its target has attached";
        return Err(Error::new(ErrorClass::RmaRange, why));
    }
    Ok(())
}

/// Begins an epoch on one rank. If `take` is false, the program asserts that no lock conflicts, and
/// none is taken.
pub fn lock(
    core: &mut CoreGuard,
    id: WindowId,
    target: Peer,
    lock: Lock,
    take: bool,
) -> Result<()> {
    let window = super::window_mut(core, id)?;
    let Some(rank) = window.rank_of(target)? else { return Ok(()) };
    if window.targets[rank as usize].held.is_some() {
        return Err(unsynchronised(format_args!("rank {rank} is locked already")));
    }
    let others = match window.epoch {
        Epoch::Locks(count) => count,
        _ => window.check_no_epoch().map(|()| 0)?,
    };
    window.enter(Epoch::Locks(others + 1));
    window.targets[rank as usize].held = Some((lock, take));
    if take {
        let counters = window.counters(rank);
        if let Err(error) = super::lock::acquire(core, counters, lock) {
            super::window_mut(core, id)?.targets[rank as usize].held = Some((lock, false));
            return Err(unlock(core, id, target).err().unwrap_or(error));
        }
    }
    super::window_mut(core, id)?.targets[rank as usize].open = true;
    Ok(())
}

/// Completes the operations on a locked rank, and ends the epoch.
pub fn unlock(core: &mut CoreGuard, id: WindowId, target: Peer) -> Result<()> {
    let window = super::window_mut(core, id)?;
    let Some(rank) = window.rank_of(target)? else { return Ok(()) };
    let target = &mut window.targets[rank as usize];
    let Some((lock, taken)) = target.held.take() else {
        return Err(unsynchronised(format_args!("rank {rank} has no lock of its own from us")));
    };
    target.open = false;
    // On x86-64, releasing a mapped lock is a full fence too.
    window.stored &= !(cfg!(target_arch = "x86_64") && taken && target.mapped.is_some());
    let counters = window.counters(rank);
    let mut finished = finish_access(core, id, Some(rank), true);
    if taken {
        finished = finished.and(super::lock::release(core, counters, lock));
    }
    let window = super::window_mut(core, id)?;
    window.enter(match window.epoch {
        Epoch::Locks(count @ 2..) => Epoch::Locks(count - 1),
        _ => Epoch::None,
    });
    progress_if_due(core, id).and(finished)
}

/// Begins a shared epoch on every rank. The locks are taken in the order of the ranks, so that
/// two callers cannot wait for each other.
pub fn lock_all(core: &mut CoreGuard, id: WindowId, take: bool) -> Result<()> {
    let window = super::window_mut(core, id)?;
    window.check_no_epoch()?;
    window.enter(Epoch::AllLocked(take));
    for rank in 0..if take { window.targets.len() as u32 } else { 0 } {
        let counters = super::window(core, id)?.counters(rank);
        if let Err(error) = super::lock::acquire(core, counters, Lock::Shared) {
            super::window_mut(core, id)?.enter(Epoch::None);
            return release_shared(core, id, rank).and(Err(error));
        }
    }
    Ok(())
}

/// Releases the shared locks on the first `ranks` ranks, even if one of them is lost.
fn release_shared(core: &mut CoreGuard, id: WindowId, ranks: u32) -> Result<()> {
    let mut released = Ok(());
    for rank in 0..ranks {
        let counters = super::window(core, id)?.counters(rank);
        released = released.and(super::lock::release(core, counters, Lock::Shared));
    }
    released
}

/// Completes all operations, and ends the epoch of [`lock_all`].
pub fn unlock_all(core: &mut CoreGuard, id: WindowId) -> Result<()> {
    let window = super::window_mut(core, id)?;
    let Epoch::AllLocked(taken) = window.epoch else {
        return Err(unsynchronised("the window's targets have not all been locked at once"));
    };
    window.enter(Epoch::None);
    let locks = if taken { window.targets.len() as u32 } else { 0 };
    let finished = finish_access(core, id, None, true).and(release_shared(core, id, locks));
    progress_if_due(core, id).and(finished)
}

/// Completes the operations on a locked rank, or with `None` on all locked ranks, locally. With
/// `remotely`, they complete at the target too.
pub fn flush(
    core: &mut CoreGuard,
    id: WindowId,
    target: Option<Peer>,
    remotely: bool,
) -> Result<()> {
    let window = super::window(core, id)?;
    let rank = match target.map(|target| window.rank_of(target)).transpose()? {
        Some(None) => return Ok(()),
        rank => rank.flatten(),
    };
    let is_open = |rank: u32| window.all_open || window.targets[rank as usize].open;
    if !(window.passive && rank.is_none_or(is_open)) {
        return Err(unsynchronised("a flush needs a lock on its target"));
    }
    finish_access(core, id, rank, remotely)?;
    progress_if_due(core, id)
}

/// Orders this process's loads and stores on the window's memory.
pub fn sync(core: &mut CoreGuard, id: WindowId) -> Result<()> {
    progress_if_due(core, id)?;
    fence(Ordering::SeqCst);
    Ok(())
}
