//! Epochs in which the target takes no part: locks and flushes.

use std::sync::atomic::{Ordering, fence};

use super::{Epoch, Flavor, Lock, Window, WindowId, unsynchronised};
use crate::engine::{Inside, Peer};
use crate::{Error, ErrorClass, Result};

/// How many flushes of mapped memory pass between two turns of progress: in a window that gets no
/// requests, on an oversubscribed host, and in one that gets requests.
const CREDIT: u32 = 1024;
const CREDIT_OVERSUBSCRIBED: u32 = 128;
const CREDIT_ASKED: u32 = 16;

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

impl Inside<'_> {
    /// Makes progress now and then, since a program may poll a window and call nothing else.
    fn tick(&mut self, id: WindowId) -> Result<()> {
        let oversubscribed = self.is_oversubscribed();
        let window = self.window_mut(id)?;
        if window.credit > 0 {
            window.credit -= 1;
            return Ok(());
        }
        window.credit = match window.all_mapped {
            true if oversubscribed => CREDIT_OVERSUBSCRIBED,
            true => CREDIT,
            false => CREDIT_ASKED,
        };
        self.progress();
        Ok(())
    }

    /// Completes the operations on one rank, or on all: here, or with `remotely` there too.
    pub(super) fn finish_access(
        &mut self,
        id: WindowId,
        rank: Option<u32>,
        remotely: bool,
    ) -> Result<()> {
        let window = self.window_mut(id)?;
        window.finish_mapped(remotely);
        let (label, checked) = (window.label, window.flavor == Flavor::Dynamic);
        match rank {
            Some(rank) if window.targets[rank as usize].mapped.is_none() => {
                let place = window.data.place(rank, 0);
                self.finish_with(place, remotely);
            }
            None if !window.all_mapped => self.finish_with_all(remotely),
            _ => {}
        }
        if checked && self.osc.take_refusal(label) {
            let why = "an operation was outside the memory that its target has attached";
            return Err(Error::new(ErrorClass::RmaRange, why));
        }
        Ok(())
    }

    /// Begins an epoch on one rank. Without `take` the program vouches that nobody conflicts.
    pub fn lock(&mut self, id: WindowId, target: Peer, lock: Lock, take: bool) -> Result<()> {
        let window = self.window_mut(id)?;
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
            self.acquire(counters, lock);
        }
        self.window_mut(id)?.targets[rank as usize].open = true;
        Ok(())
    }

    /// Completes the operations on a locked rank, and ends the epoch.
    pub fn unlock(&mut self, id: WindowId, target: Peer) -> Result<()> {
        let window = self.window_mut(id)?;
        let Some(rank) = window.rank_of(target)? else { return Ok(()) };
        let target = &mut window.targets[rank as usize];
        let Some((lock, taken)) = target.held.take() else {
            return Err(unsynchronised(format_args!("rank {rank} has no lock of its own from us")));
        };
        target.open = false;
        // On x86-64, releasing a mapped lock is a full fence too.
        window.stored &= !(cfg!(target_arch = "x86_64") && taken && target.mapped.is_some());
        let counters = window.counters(rank);
        let finished = self.finish_access(id, Some(rank), true);
        if taken {
            self.release(counters, lock);
        }
        let window = self.window_mut(id)?;
        window.enter(match window.epoch {
            Epoch::Locks(count @ 2..) => Epoch::Locks(count - 1),
            _ => Epoch::None,
        });
        self.tick(id).and(finished)
    }

    /// Begins a shared epoch on every rank. The locks are taken in the order of the ranks, so that
    /// two callers cannot wait for each other.
    pub fn lock_all(&mut self, id: WindowId, take: bool) -> Result<()> {
        let window = self.window_mut(id)?;
        window.check_no_epoch()?;
        window.enter(Epoch::AllLocked(take));
        for rank in 0..if take { window.targets.len() as u32 } else { 0 } {
            let counters = self.window(id)?.counters(rank);
            self.acquire(counters, Lock::Shared);
        }
        Ok(())
    }

    /// Completes all operations, and ends the epoch of [`Inside::lock_all`].
    pub fn unlock_all(&mut self, id: WindowId) -> Result<()> {
        let window = self.window_mut(id)?;
        let Epoch::AllLocked(taken) = window.epoch else {
            return Err(unsynchronised("the window's targets have not all been locked at once"));
        };
        window.enter(Epoch::None);
        let locks = if taken { window.targets.len() as u32 } else { 0 };
        let finished = self.finish_access(id, None, true);
        for rank in 0..locks {
            let counters = self.window(id)?.counters(rank);
            self.release(counters, Lock::Shared);
        }
        self.tick(id).and(finished)
    }

    /// Completes the operations on a locked rank, or with `None` on all that are locked: here, or
    /// with `remotely` there too.
    pub fn flush_window(
        &mut self,
        id: WindowId,
        target: Option<Peer>,
        remotely: bool,
    ) -> Result<()> {
        let window = self.window(id)?;
        let rank = match target.map(|target| window.rank_of(target)).transpose()? {
            Some(None) => return Ok(()),
            rank => rank.flatten(),
        };
        let is_open = |rank: u32| window.all_open || window.targets[rank as usize].open;
        if !(window.passive && rank.is_none_or(is_open)) {
            return Err(unsynchronised("a flush needs a lock on its target"));
        }
        self.finish_access(id, rank, remotely)?;
        self.tick(id)
    }

    /// Orders this process's loads and stores on the window's memory.
    pub fn sync_window(&mut self, id: WindowId) -> Result<()> {
        self.tick(id)?;
        fence(Ordering::SeqCst);
        Ok(())
    }
}
