//! The record of the calls that are asleep, and of how long nothing has happened.

use std::time::Instant;

use opal::class::Slab;

use super::{Awaited, CallName};

pub(crate) struct Sleeper {
    pub call: CallName,
    pub awaited: Awaited,
    pub since: Instant,
    /// How often the call has polled in vain in this generation.
    pub polls: u64,
}

#[derive(Default)]
pub(crate) struct Sleepers {
    pub all: Slab<Sleeper>,
    /// Grows whenever a call falls asleep or wakes, or a frame arrives for one that sleeps.
    pub generation: u64,
    /// The time from which this generation's stall is measured, until it has been reported.
    pub timed_from: Option<Instant>,
    /// Once the calls have been interrupted: how many frames have arrived, and since when neither
    /// that count has changed nor a new wait has begun.
    quiet: Option<(u64, Instant)>,
    /// The last call that polled in vain for a long time, and when it did.
    pub polled: Option<(CallName, Instant)>,
    /// Counts the blocking waits that have gone to sleep, and the polls that found nothing.
    pub long_waits: u64,
    pub empty_polls: u64,
}

impl Sleepers {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// What each sleeping call waits for.
    pub fn awaited(&self) -> impl Iterator<Item = Awaited> {
        self.all.iter().map(|(_, sleeper)| sleeper.awaited)
    }

    /// Begins a new generation, because something has happened.
    pub fn on_activity(&mut self) {
        self.generation += 1;
        self.all.iter_mut().for_each(|(_, sleeper)| sleeper.polls = 0);
        self.timed_from = (!self.all.is_empty()).then(Instant::now);
    }

    /// Records a call that falls asleep. `has_slept` says that the same wait has slept before.
    pub fn add(&mut self, call: CallName, awaited: Awaited, has_slept: bool) -> usize {
        if let Some((_, since)) = self.quiet.as_mut().filter(|_| !has_slept) {
            *since = Instant::now();
        }
        let key = self.all.insert(Sleeper { call, awaited, since: Instant::now(), polls: 0 });
        self.on_activity();
        key
    }

    /// Notes that another thread is about to wake the calls for its own ends, after `frames` frames.
    pub fn on_interruption(&mut self, frames: u64) {
        self.quiet.get_or_insert((frames, self.timed_from.unwrap_or_else(Instant::now)));
    }

    /// If only interruptions have ended the last generations, measures the stall from before them.
    pub fn carry_over(&mut self, frames: u64) {
        match &mut self.quiet {
            Some((before, since)) if *before == frames => self.timed_from = Some(*since),
            Some(quiet) => *quiet = (frames, Instant::now()),
            None => {}
        }
    }

    pub fn remove(&mut self, key: usize) {
        self.all.remove(key);
        self.on_activity();
    }
}
