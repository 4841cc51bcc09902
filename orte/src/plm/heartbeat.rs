//! The timing of heartbeats. Silence is counted in beats and not in time, so a process that was
//! itself stopped does not wake up to find all its peers dead.

use std::time::Duration;

/// A peer that sends nothing for this many beats counts as lost.
pub const BEATS: u32 = 25;

#[derive(Debug)]
pub struct Heartbeat {
    interval: Duration,
    next: Duration,
}

impl Heartbeat {
    /// A heartbeat for which [`BEATS`] beats take the time `silence`.
    pub fn new(silence: Duration) -> Self {
        Self { interval: silence / BEATS, next: silence / BEATS }
    }

    pub fn interval(&self) -> Duration {
        self.interval
    }

    pub fn deadline(&self) -> Duration {
        self.next
    }

    /// Whether a beat is due. Beats that were slept through are not made up for.
    pub fn beats(&mut self, now: Duration) -> bool {
        let is_due = self.next <= now;
        if is_due {
            self.next = now + self.interval;
        }
        is_due
    }
}
