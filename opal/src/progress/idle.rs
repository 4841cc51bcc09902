//! What to do after a poll that found nothing: spin, then yield, then sleep.
//!
//! This module only decides. The caller polls, pauses and owns the clock.

use std::time::{Duration, Instant};

/// The number of polls for which a process spins, which takes some microseconds.
const SPINS: u32 = 1024;

/// How long a process with a processor of its own stays awake. Waking takes tens of microseconds,
/// which is then at most a hundredth of the wait.
const AWAKE_ALONE: Duration = Duration::from_millis(5);

/// How long a process that shares its processor goes on yielding.
const AWAKE_OVERSUBSCRIBED: Duration = Duration::from_micros(300);

/// A peer runs no fence between sending and looking whether we sleep, so it can miss a process that
/// is just falling asleep. The first sleep is short for that reason. By its end the peer's stores
/// are visible.
const FIRST_SLEEP: Duration = Duration::from_millis(1);

const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// How long to sleep between polls when nobody can wake us, after waiting for `so_far`. It adds at
/// most an eighth to a long wait.
pub fn poll_interval(so_far: Duration) -> Duration {
    (so_far / 8).clamp(Duration::from_micros(50), Duration::from_millis(4))
}

/// How to pass the time until the next poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// Poll again at once.
    Spin,
    /// Let another process run.
    Yield,
    /// Sleep until woken, or for this long.
    Sleep(Duration),
}

/// The state of one stretch of polls that found nothing.
#[derive(Clone, Copy, Debug)]
pub struct Idler {
    oversubscribed: bool,
    polls: u32,
    since: Option<Instant>,
    sleep: Duration,
}

impl Idler {
    /// `oversubscribed` says that other ranks need this processor, so that spinning would delay them.
    #[inline]
    pub fn new(oversubscribed: bool) -> Self {
        Self {
            oversubscribed,
            polls: if oversubscribed { SPINS } else { 0 },
            since: None,
            sleep: FIRST_SLEEP,
        }
    }

    /// Counts a poll that made a system call, which is as long as many spins.
    #[inline]
    pub fn count_system_call(&mut self) {
        self.polls = (self.polls + SPINS / 128).min(SPINS);
    }

    /// Notes that a poll found work, or that a peer woke us.
    #[inline]
    pub fn reset(&mut self) {
        *self = Self::new(self.oversubscribed);
    }

    /// Notes a poll that found nothing. `now` is not called while spinning.
    #[inline]
    pub fn pause(&mut self, now: impl FnOnce() -> Instant) -> Pause {
        if self.polls < SPINS {
            self.polls += 1;
            return Pause::Spin;
        }
        let now = now();
        let awake = if self.oversubscribed { AWAKE_OVERSUBSCRIBED } else { AWAKE_ALONE };
        // A restored process may have an earlier clock.
        let since = *self.since.insert(self.since.map_or(now, |since| since.min(now)));
        if now - since < awake {
            return Pause::Yield;
        }
        let sleep = self.sleep;
        self.sleep = (sleep * 2).min(LONGEST_SLEEP);
        Pause::Sleep(sleep)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spins_then_yields_then_sleeps_ever_longer() {
        let start = Instant::now();
        let mut idler = Idler::new(false);
        assert!((0..SPINS).all(|_| idler.pause(|| unreachable!()) == Pause::Spin));
        assert_eq!(idler.pause(|| start), Pause::Yield);
        let late = || start + AWAKE_ALONE;
        assert_eq!(idler.pause(late), Pause::Sleep(FIRST_SLEEP));
        assert_eq!(idler.pause(late), Pause::Sleep(FIRST_SLEEP * 2));
        assert_eq!((0..20).map(|_| idler.pause(late)).last(), Some(Pause::Sleep(LONGEST_SLEEP)));
        idler.reset();
        assert_eq!(idler.pause(late), Pause::Spin);
    }

    #[test]
    fn an_oversubscribed_process_never_spins() {
        assert_eq!(Idler::new(true).pause(Instant::now), Pause::Yield);
    }
}
