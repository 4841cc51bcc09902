//! Atomic mode on a file system whose locks do not reach every rank. The ranks of the file then
//! take turns, by a ticket lock in rank 0's memory.

use std::time::{Duration, Instant};

use super::counter::Counter;
use super::{File, bcast_from_0};
use crate::Result;
use crate::core::{Awaited, CoreGuard};

/// How long a waiting rank pauses between polls of rank 0, for each rank that is ahead of it.
const PAUSE: Duration = Duration::from_micros(50);

pub(super) struct TicketLock {
    next_ticket: Counter,
    now_serving: Counter,
}

impl File {
    /// Makes the ticket lock, if atomic mode needs it. It is collective.
    pub(super) fn prepare_ticket_lock(&self, core: &mut CoreGuard) -> Result<()> {
        if self.all_have_locks || !self.mode.write || self.ticket_lock.get().is_some() {
            return Ok(());
        }
        let owner = core.comm(self.comm)?.group().name(0);
        let here = (self.rank == 0).then(|| [(); 2].map(|()| Counter::open(core, 0)));
        let areas = here.as_ref().map_or([0; 2], |it| it.each_ref().map(Counter::area));
        let areas = bcast_from_0(core, self.comm, areas)
            .inspect_err(|_| here.iter().flatten().for_each(Counter::leave_open))?;
        let [next_ticket, now_serving] = here.unwrap_or(areas.map(|it| Counter::at(owner, it)));
        let _ = self.ticket_lock.set(TicketLock { next_ticket, now_serving });
        Ok(())
    }

    /// The shared pointer, and the counters of the ticket lock.
    pub(super) fn counters(&self) -> impl Iterator<Item = &Counter> {
        let lock = self.ticket_lock.get().into_iter();
        lock.flat_map(|it| [&it.next_ticket, &it.now_serving]).chain([&self.shared])
    }

    /// Whether an access must wait for its turn, which needs the core.
    pub(super) fn needs_ticket_lock(&self, atomic: bool) -> bool {
        atomic && self.ticket_lock.get().is_some()
    }

    /// Runs `work` with the core released, under the ticket lock if atomic mode needs that. `work`
    /// must not wait for another rank.
    pub(super) fn run_io<T>(
        &self,
        core: &mut CoreGuard,
        atomic: bool,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(lock) = self.ticket_lock.get().filter(|_| atomic) else {
            return core.unlocked(work);
        };
        let ticket = lock.next_ticket.advance(core, 1)?;
        while let before @ 1.. = ticket - lock.now_serving.advance(core, 0)? {
            let until = Instant::now() + PAUSE * before as u32;
            core.wait_until(Awaited::Outside, |_| Instant::now() >= until)?;
        }
        let outcome = core.unlocked(work);
        lock.now_serving.advance(core, 1)?;
        outcome
    }
}
