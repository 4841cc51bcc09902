//! Finds the faster way to write long payloads for another processor, by timing both now and then.
//!
//! Between cores that share a cache, ordinary stores win. Between chiplets or sockets, taking each
//! line back from its last reader can cost twice as much as going through memory. No processor says
//! which holds, and a virtual machine's CPUs move from the one case to the other as it runs.

use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use crate::sys::copy::Store;

/// Shorter payloads always take ordinary stores.
const SHORTEST: usize = 2048;

/// The writes between two trials, while those agree with the choice.
const INTERVAL: u8 = 128;

/// The first trials follow each other at once. They find memory that no reader has had yet.
const EARLY_TRIALS: u8 = 48;

/// How many trials in a row must disagree with it.
const DOUBTS: u8 = 3;

/// What ordinary stores must cost, over streaming ones, for a change to streaming and for staying
/// with it. Only the writer is timed, and the reader of a streamed payload has to go to memory.
const TO_STREAM: f32 = 1.5;
const TO_STAY: f32 = 1.25;

/// One writer's choice.
#[derive(Default)]
pub(super) struct Stores {
    chosen: Store,
    countdown: u8,
    doubts: u8,
    trials: u8,
    /// The way that the trial under way has timed first, and its seconds for a byte.
    timed: Option<(Store, f32)>,
    /// The way that the next trial starts with. They take turns, since a message's pieces differ.
    opener: Store,
}

impl Stores {
    /// Whether the next write may take ordinary stores elsewhere, and so go untimed. If so, it counts.
    #[inline(always)]
    pub fn allows_cached(&mut self) -> bool {
        self.chosen == Store::Cached && self.next_trial().is_none()
    }

    /// Has `fill` write `len` bytes, and tells it how.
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
            Some(store) => (store, Some(settled())),
            None => (self.chosen, None),
        }
    }

    #[cold]
    fn end(&mut self, store: Store, start: Instant, len: usize) {
        self.record(store, (settled() - start).as_secs_f32() / len as f32);
    }

    /// The way of the next write, if that is to be timed.
    #[inline]
    fn next_trial(&mut self) -> Option<Store> {
        if let Some(left) = self.countdown.checked_sub(1) {
            self.countdown = left;
            return None;
        }
        Some(self.timed.map_or(self.opener, |(first, _)| first.other()))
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
        self.doubts = if agrees { 0 } else { self.doubts + 1 };
        if self.doubts == DOUBTS {
            (self.chosen, self.doubts) = (self.chosen.other(), 0);
        }
        self.trials = self.trials.saturating_add(1);
        self.countdown = if self.doubts == 0 && self.trials > EARLY_TRIALS { INTERVAL } else { 0 };
        self.opener = store;
    }
}

/// The time, once earlier stores have been done.
#[cold]
fn settled() -> Instant {
    fence(Ordering::SeqCst);
    Instant::now()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 2,000 writes stream, if ordinary stores cost `ratio` times as much. One timing in
    /// 20 is interrupted.
    fn streamed(stores: &mut Stores, ratio: f32, random: &mut fastrand::Rng) -> usize {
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
        let (mut stores, mut random) = (Stores::default(), fastrand::Rng::with_seed(4));
        for (ratio, expected) in
            [(0.5, 0..80), (3.0, 1700..2000), (1.4, 1970..2000), (0.9, 0..300), (1.4, 0..30)]
        {
            let count = streamed(&mut stores, ratio, &mut random);
            assert!(expected.contains(&count), "{count} at {ratio}");
        }
    }
}
