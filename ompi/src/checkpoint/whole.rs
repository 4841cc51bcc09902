//! The engine's part in a snapshot of the whole process, on the runtime's thread: it takes the
//! engine from the program, lets all traffic end, and after a restore makes the transports anew.
//!
//! The program's threads may be anywhere outside the engine, or in a wait. Links keep their
//! numbers, and shared memory its addresses, so whatever those threads hold stays valid.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use opal::progress::handover::Borrower;
use opal::progress::service::Service;
use orte::client::{Checkpointer, Library, Resumed, Stop, Verdict};

use crate::Result;
use crate::engine::{Engine, State};
use crate::runtime::{failure, service, wireup};

/// How long a call may keep the engine, and traffic may go on, before a snapshot is given up.
const PATIENCE_FOR_CALL: Duration = Duration::from_secs(5);
const PATIENCE_FOR_REST: Duration = Duration::from_secs(60);

/// A round of the way to rest starts after so many polls in vain, and a longer wait naps.
const QUIET_POLLS: u32 = 16;
const NAP: Duration = Duration::from_micros(20);

struct Keeper {
    borrower: Borrower<State>,
    service: Arc<Mutex<Option<Service>>>,
}

impl Engine {
    /// From now on the runtime may save this process, if the job takes snapshots.
    pub(crate) fn offer_whole_snapshots(&self) {
        let keeper = Keeper { borrower: self.state.borrower(), service: Arc::clone(&self.service) };
        let take_part = move |stop: &mut Stop| {
            keeper.borrower.borrow_within(PATIENCE_FOR_CALL, |state| keeper.take_part(state, stop));
        };
        // SAFETY: the keeper names only the rings, which it makes anew, and the segments.
        unsafe { self.client.offer_whole(take_part) };
    }
}

impl Keeper {
    /// A rank that returns before it has agreed or refused counts as busy.
    fn take_part(&self, state: &mut State, stop: &mut Stop) {
        if state.client.checkpointer().is_some_and(Checkpointer::names_state) {
            return;
        }
        if let Some(why) = state.dpm.obstacle_to_snapshot() {
            return stop.refuse(why);
        }
        if state.unsavable != 0 {
            return;
        }
        let before = state.news();
        state.sleepers.disturb(before);
        if state.come_to_standstill(stop) {
            let has_verbs = state.transports.network.openib.is_some();
            let rings = state.transports.sm().memory();
            let is_tied = state.knows_neighbours;
            let mut library = Library { rings, has_verbs, is_tied, ..Library::default() };
            state.list_segments(&mut library);
            if let Some(resumed) = stop.save(library) {
                resumed.map_err(failure).and_then(|it| self.resume(state, it)).unwrap_or_else(
                    |error| {
                        let rank = state.job().name().rank;
                        state.client.abort(1, &format!("rank {rank} cannot resume: {error}"))
                    },
                );
            }
        }
        // A call that sleeps may have been completed.
        if state.news() != before {
            state.sleepers.stir();
            state.transports.sm().doorbell().inspect(|doorbell| doorbell.wake());
        }
    }

    fn resume(&self, state: &mut State, Resumed { settings, divided }: Resumed) -> Result<()> {
        let client = Arc::clone(&state.client);
        let wireup::Opened { transports, second, wake_socket } = wireup::open(&client, &settings)?;
        let mut old = std::mem::replace(&mut state.transports, transports);
        // The devices are gone, and their library would wait for them.
        std::mem::forget((old.network.openib.take(), state.channel.take()));
        let oversubscribed = settings.mpi_yield_when_idle.unwrap_or(client.job().oversubscribed());
        state.wait_policy.renew(oversubscribed);
        state.stall.forget_wait();
        let links = state.mtl.change_transports(oversubscribed);
        state.open_channel(second);
        for link in links {
            let peer = state.name_behind(link);
            state.link_to(peer)?;
        }
        state.detach_segments(&divided);
        let service =
            service::start(&client, state, &self.borrower, wake_socket).map_err(failure)?;
        *self.service.lock().unwrap_or_else(PoisonError::into_inner) = service;
        old.sm().doorbell().inspect(|doorbell| doorbell.wake());
        Ok(())
    }
}

impl State {
    /// Counts the frames that have come, but for those that only serve to come to rest.
    pub(crate) fn news(&self) -> u64 {
        self.arrivals.wrapping_sub(self.mtl.frames_of_rest())
    }

    /// Polls until `done`, which is told how many polls in a row have been in vain.
    fn poll_until(&mut self, mut done: impl FnMut(&mut Self, u32) -> bool) {
        let mut idle = 0;
        while !done(self, idle) {
            idle = if self.poll_and_count() { 0 } else { idle + 1 };
            if idle > QUIET_POLLS {
                std::thread::sleep(NAP);
            }
        }
    }

    /// Waits until nothing is on its way, or will be before some program goes on. It is collective.
    ///
    /// One round leaves nothing in flight that was sent before it, but what arrives may call for an
    /// answer. So rounds follow each other until one has brought nothing to any rank.
    fn come_to_standstill(&mut self, stop: &mut Stop) -> bool {
        let tree = match self.tree() {
            Ok(tree) => tree,
            Err(error) => {
                stop.refuse(error.to_string());
                return false;
            }
        };
        let began = Instant::now();
        let mut verdict = stop.vote(false, &mut || self.poll_and_count());
        while verdict == Verdict::Again {
            self.poll_until(|_, idle| idle > 0);
            let (was_still, news) = (self.mtl.is_still() && self.osc.is_still(), self.news());
            let mut at_rest = false;
            self.poll_until(|state, _| {
                at_rest = at_rest || state.mtl.come_to_rest(&tree);
                state.mtl.flush(&mut state.transports);
                at_rest && state.mtl.is_flushed()
            });
            self.transports.network.flush();
            let is_quiet = was_still && self.news() == news;
            if !is_quiet && began.elapsed() > PATIENCE_FOR_REST {
                stop.refuse(format!("has traffic that has not ended after {PATIENCE_FOR_REST:?}"));
                return false;
            }
            verdict = stop.vote(is_quiet, &mut || self.poll_and_count());
        }
        verdict == Verdict::Go
    }
}
