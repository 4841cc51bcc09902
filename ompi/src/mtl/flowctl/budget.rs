//! The memory that a receiver gives to messages which come before their receives, and how that
//! grows when a program turns out to rely on it. Time comes in as an argument.

use std::time::{Duration, Instant};

/// What a message costs besides its payload.
const OVERHEAD: usize = 192;

/// A longer gap between two looks at the clock was spent computing, or stopped, and is no stall.
const ATTENTIVE: Duration = Duration::from_secs(1);

/// The user's choices.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub budget: usize,
    /// The most that the budget grows to; `None` if it stays fixed.
    pub cap: Option<usize>,
    pub stall: Duration,
}

/// What came of a stall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stall {
    Grown,
    /// The budget is fixed, and the senders go on waiting.
    Fixed,
    /// The budget is at its cap.
    Exhausted,
}

pub(crate) struct Budget {
    limits: Limits,
    used: usize,
    /// How long the present stall has lasted, and when that was last added to.
    stalled: Option<(Duration, Instant)>,
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self { limits, used: 0, stalled: None }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    pub fn limit(&self) -> usize {
        self.limits.budget
    }

    #[inline]
    pub fn take(&mut self, payload: usize) {
        self.used += payload + OVERHEAD;
    }

    #[inline]
    pub fn give_back(&mut self, payload: usize) {
        self.used -= payload + OVERHEAD;
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.used > self.limits.budget
    }

    /// Whether enough is free that senders would not be stopped again at once.
    #[inline]
    pub fn is_ample(&self) -> bool {
        self.used <= self.limits.budget / 2
    }

    pub fn end_stall(&mut self) {
        self.stalled = None;
    }

    /// Notes that the program waits in the library while senders wait for the budget.
    pub fn stall(&mut self, now: Instant) -> Option<Stall> {
        let (lasted, last) = self.stalled.get_or_insert((Duration::ZERO, now));
        let gap = now - std::mem::replace(last, now);
        *lasted = if gap > ATTENTIVE { Duration::ZERO } else { *lasted + gap };
        if *lasted < self.limits.stall {
            return None;
        }
        self.end_stall();
        Some(match self.limits.cap {
            None => Stall::Fixed,
            Some(cap) if self.limits.budget >= cap => Stall::Exhausted,
            Some(cap) => {
                self.limits.budget = self.limits.budget.saturating_mul(2).max(OVERHEAD).min(cap);
                Stall::Grown
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stalls(cap: Option<usize>, gap_ms: u64, looks: u32) -> (Vec<Stall>, usize) {
        let mut budget = Budget::new(Limits { budget: 1000, cap, stall: Duration::from_secs(5) });
        let (start, gap) = (Instant::now(), Duration::from_millis(gap_ms));
        ((0..looks).filter_map(|n| budget.stall(start + gap * n)).collect(), budget.limit())
    }

    #[test]
    fn the_budget_doubles_after_each_stall_up_to_its_cap() {
        assert_eq!(stalls(Some(3000), 250, 20), (vec![], 1000));
        assert_eq!(stalls(Some(3000), 250, 21), (vec![Stall::Grown], 2000));
        let expected = vec![Stall::Grown, Stall::Grown, Stall::Exhausted];
        assert_eq!(stalls(Some(3000), 250, 63), (expected, 3000));
    }

    #[test]
    fn a_fixed_budget_stays_and_computing_is_no_stall() {
        assert_eq!(stalls(None, 250, 21), (vec![Stall::Fixed], 1000));
        assert_eq!(stalls(Some(3000), 2000, 100), (vec![], 1000));
    }
}
