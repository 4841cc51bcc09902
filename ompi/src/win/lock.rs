//! The lock of a rank's part: a ticket lock for readers and writers, which serves in order of arrival.
//!
//! One word of the control block counts requests, and another releases. The owner keeps no queue.

use std::sync::atomic::Ordering::Acquire;

use opal::progress::idle;
use opal::sys::incarnation;

use super::Window;
use super::control::{self, Count, Word};
use crate::core::{Awaited, CoreGuard};
use crate::{Result, osc};

/// How often a lock on another host is polled before pauses are put between the polls.
const EAGER_POLLS: u32 = 8;

/// A kind of lock on a rank's part of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lock {
    /// Others may hold a shared lock too.
    Shared,
    /// Nobody else holds any.
    Exclusive,
}

impl Lock {
    /// Writers count in the low half of a word, and readers in the high one.
    fn weight(self) -> u64 {
        if self == Self::Shared { 1 << 32 } else { 1 }
    }

    /// Whether every conflicting request that came before ours has been released.
    fn is_granted(self, requests: u64, releases: u64) -> bool {
        if self == Self::Shared { requests as u32 == releases as u32 } else { requests == releases }
    }
}

/// The two words of a lock.
pub(super) struct Counters([Word; 2]);

impl Window {
    #[inline]
    pub(super) fn counters(&self, rank: u32) -> Counters {
        Counters([Count::Requests, Count::Releases].map(|count| self.word(rank, count)))
    }
}

pub(super) fn acquire(
    core: &mut CoreGuard,
    Counters([requests, releases]): Counters,
    lock: Lock,
) -> Result<()> {
    let ticket = control::fetch_add(core, requests, lock.weight())?;
    if let Word::Mapped(releases) = releases {
        let mut seen = releases.load(Acquire);
        // Each release starts the wait afresh, so that nobody sleeps deeply when its turn comes.
        while !lock.is_granted(ticket, seen) {
            osc::wait_for_memory(core, || releases.load(Acquire) != seen)?;
            seen = releases.load(Acquire);
        }
        return Ok(());
    }
    let (mut seen, mut polls, mut since) =
        (control::fetch_add(core, releases, 0)?, 0, incarnation::elapsed());
    while !lock.is_granted(ticket, seen) {
        polls += 1;
        if polls > EAGER_POLLS {
            let next = incarnation::elapsed()
                + idle::poll_interval(incarnation::elapsed().saturating_sub(since));
            core.wait_until(Awaited::Outside, |_| incarnation::elapsed() >= next)?;
        }
        let now = control::fetch_add(core, releases, 0)?;
        if std::mem::replace(&mut seen, now) != now {
            (polls, since) = (0, incarnation::elapsed());
        }
    }
    Ok(())
}

pub(super) fn release(
    core: &mut CoreGuard,
    Counters([_, releases]): Counters,
    lock: Lock,
) -> Result<()> {
    control::add(core, releases, lock.weight())
}

#[cfg(test)]
mod tests {
    use super::Lock::{Exclusive, Shared};

    #[test]
    fn the_lock_serves_in_order_of_arrival_even_when_its_counts_wrap() {
        for start in [0, u64::from(u32::MAX) - 1, u64::MAX - 1, u64::MAX << 32] {
            let (mut requests, mut releases) = (start, start);
            let queue = [Shared, Shared, Exclusive, Shared, Shared, Exclusive, Exclusive, Shared];
            let mut waiting = Vec::new();
            for lock in queue {
                waiting.push((lock, requests));
                requests = requests.wrapping_add(lock.weight());
            }
            for together in [2, 1, 2, 1, 1, 1] {
                let granted =
                    waiting.iter().map(|(lock, ticket)| lock.is_granted(*ticket, releases));
                assert!(granted.enumerate().all(|(at, granted)| granted == (at < together)));
                for (lock, _) in waiting.drain(..together) {
                    releases = releases.wrapping_add(lock.weight());
                }
            }
        }
    }
}
