//! The record of the calls that are asleep, and of how long nothing has happened.

use std::time::Instant;

use opal::class::Slab;

use super::{Awaited, CallName};

pub(crate) struct Sleeper {
    pub call: CallName,
    pub awaited: Awaited,
    pub since: Instant,
    pub polls: u64,
}

/// The calls that are asleep.
#[derive(Default)]
pub(crate) struct Sleepers {
    pub all: Slab<Sleeper>,
    pub generation: u64,
    /// From when this generation's stall is timed, until `mpirun` has been told.
    pub timed_from: Option<Instant>,
    /// Once a snapshot has woken the calls: how many frames have come, and since when neither that
    /// count has changed nor a new wait has begun.
    lull: Option<(u64, Instant)>,
    /// The last call that polled in vain for long, and when.
    pub polled: Option<(CallName, Instant)>,
    /// Counts the blocking waits that have gone to sleep, and the polls that found nothing.
    pub long_waits: u64,
    pub empty_polls: u64,
}

impl Sleepers {
    pub fn are_absent(&self) -> bool {
        self.all.is_empty()
    }

    /// What each of them waits for.
    pub fn awaited(&self) -> impl Iterator<Item = Awaited> {
        self.all.iter().map(|(_, sleeper)| sleeper.awaited)
    }

    /// Notes that something has happened.
    pub fn stir(&mut self) {
        self.generation += 1;
        self.all.iter_mut().for_each(|(_, sleeper)| sleeper.polls = 0);
        self.timed_from = (!self.all.is_empty()).then(Instant::now);
    }

    /// A wait that is woken in vain falls asleep again, and then `has_slept`.
    pub fn add(&mut self, call: CallName, awaited: Awaited, has_slept: bool) -> usize {
        if let Some((_, since)) = self.lull.as_mut().filter(|_| !has_slept) {
            *since = Instant::now();
        }
        let key = self.all.insert(Sleeper { call, awaited, since: Instant::now(), polls: 0 });
        self.stir();
        key
    }

    /// Notes that a snapshot is about to wake the calls, when `news` frames have come.
    pub fn disturb(&mut self, news: u64) {
        self.lull.get_or_insert((news, self.timed_from.unwrap_or_else(Instant::now)));
    }

    /// Times a new generation's stall from before the snapshots that have ended the last ones.
    pub fn carry_over(&mut self, news: u64) {
        match &mut self.lull {
            Some((before, since)) if *before == news => self.timed_from = Some(*since),
            Some(lull) => *lull = (news, Instant::now()),
            None => {}
        }
    }

    pub fn remove(&mut self, key: usize) {
        self.all.remove(key);
        self.stir();
    }
}
