//! Chooses between ordinary and streaming stores for long payloads that another processor will
//! read. Now and then it makes a trial, in which it times one write of each kind.
//!
//! Between cores that share a cache, ordinary stores win. Between chiplets or sockets, taking each
//! line back from its last reader can cost twice as much as going through memory. No processor says
//! which holds, and a virtual machine's CPUs move from the one case to the other as it runs.

use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use crate::sys::copy::Store;

/// Shorter payloads always take ordinary stores.
const SHORTEST: usize = 2048;

/// The number of writes between two trials, while the trials agree with the present choice.
const INTERVAL: u8 = 128;

/// This many trials at the start follow each other at once, because the earliest ones write memory
/// that no reader has had yet, and so mislead.
const EARLY_TRIALS: u8 = 48;

/// How many trials in a row must disagree with the choice before it changes.
const TO_SWITCH: u8 = 3;

/// How many times as much as streaming stores the ordinary ones must cost, for a change to
/// streaming and for staying with it. Both exceed one because only the writer is timed, while the
/// reader of a streamed payload has to go to memory.
const TO_STREAM: f32 = 1.5;
const TO_STAY: f32 = 1.25;

/// One writer's choice of stores, and the state of its trials.
#[derive(Default)]
pub(super) struct StoreTuner {
    chosen: Store,
    countdown: u8,
    disagreements: u8,
    trials: u8,
    /// The kind of store that the present trial has timed first, and its seconds for each byte.
    timed: Option<(Store, f32)>,
    /// The kind that the next trial times first. The kinds take turns, since the fragments of one
    /// message differ in cost.
    next_first: Store,
}

impl StoreTuner {
    /// Whether the next write may use ordinary stores outside [`StoreTuner::write`], and so go
    /// untimed. If so, it counts towards the next trial.
    #[inline(always)]
    pub fn allows_cached(&mut self) -> bool {
        self.chosen == Store::Cached && self.next_trial().is_none()
    }

    /// Has `fill` write `len` bytes, and tells it which kind of store to use.
    #[inline(always)]
    pub fn write(&mut self, len: usize, fill: impl FnOnce(Store)) {
        let (store, start) = if len < SHORTEST { (Store::Cached, None) } else { self.begin() };
        fill(store);
        if let Some(start) = start {
            self.end(store, start, len);
        }
    }

    #[inline]
    fn begin(&mut self) -> (Store, Option<Instant>) {
        match self.next_trial() {
            Some(store) => (store, Some(time_after_stores())),
            None => (self.chosen, None),
        }
    }

    #[cold]
    fn end(&mut self, store: Store, start: Instant, len: usize) {
        self.record(store, (time_after_stores() - start).as_secs_f32() / len as f32);
    }

    /// The kind of store for the next write, if that write is part of a trial.
    #[inline]
    fn next_trial(&mut self) -> Option<Store> {
        if let Some(left) = self.countdown.checked_sub(1) {
            self.countdown = left;
            return None;
        }
        Some(self.timed.map_or(self.next_first, |(first, _)| first.other()))
    }

    fn record(&mut self, store: Store, cost: f32) {
        let Some((_, first)) = self.timed.take() else {
            self.timed = Some((store, cost));
            return;
        };
        let ratio = if store == Store::Cached { cost / first } else { first / cost };
        let agrees = match self.chosen {
            Store::Cached => ratio < TO_STREAM,
            Store::Streamed => ratio > TO_STAY,
        };
        self.disagreements = if agrees { 0 } else { self.disagreements + 1 };
        if self.disagreements == TO_SWITCH {
            (self.chosen, self.disagreements) = (self.chosen.other(), 0);
        }
        self.trials = self.trials.saturating_add(1);
        let is_steady = self.disagreements == 0 && self.trials > EARLY_TRIALS;
        self.countdown = if is_steady { INTERVAL } else { 0 };
        self.next_first = store;
    }
}

/// The time after all earlier stores have completed.
#[cold]
fn time_after_stores() -> Instant {
    fence(Ordering::SeqCst);
    Instant::now()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 2,000 writes stream, if ordinary stores cost `ratio` times as much. One timing in
    /// 20 is interrupted.
    fn streamed(stores: &mut StoreTuner, ratio: f32, random: &mut fastrand::Rng) -> usize {
        let mut write = || {
            let Some(store) = stores.next_trial() else { return stores.chosen };
            let cost = if store == Store::Cached { ratio } else { 1.0 };
            stores.record(store, if random.u8(..20) == 0 { cost * 50.0 } else { cost });
            store
        };
        (0..2000).filter(|_| write() == Store::Streamed).count()
    }

    #[test]
    fn the_choice_follows_the_machine_and_ignores_noise() {
        let (mut stores, mut random) = (StoreTuner::default(), fastrand::Rng::with_seed(4));
        for (ratio, expected) in
            [(0.5, 0..80), (3.0, 1700..2000), (1.4, 1970..2000), (0.9, 0..300), (1.4, 0..30)]
        {
            let count = streamed(&mut stores, ratio, &mut random);
            assert!(expected.contains(&count), "{count} at {ratio}");
        }
    }
}
