//! The memory that a receiver gives to messages which come before their receives, and how that
//! grows when a program turns out to rely on it.

use std::time::Duration;

use opal::btl::MESSAGE_OVERHEAD;

/// The most that one sender may add to a spent budget.
const LARGEST_ALLOWANCE: usize = 128 << 10;

/// The user's choices.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub budget: usize,
    /// The most that the budget grows to; `None` if it stays fixed.
    pub cap: Option<usize>,
    /// How long blocked ranks must have waited before that counts as a stall.
    pub stall: Duration,
}

/// What came of an attempt to grow the budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Growth {
    Grown,
    /// The budget is fixed, and the senders go on waiting.
    Fixed,
    /// The budget is at its cap.
    Exhausted,
}

pub(crate) struct Budget {
    limits: Limits,
    used: usize,
    payloads: u64,
    allowance: usize,
}

impl Budget {
    /// The budget of a rank in a job of this size.
    pub fn new(limits: Limits, ranks: u32) -> Self {
        let allowance = (limits.budget / 8 / ranks as usize).min(LARGEST_ALLOWANCE);
        Self { limits, used: 0, payloads: 0, allowance }
    }

    /// What a message with this payload counts for.
    #[inline]
    pub fn cost(payload: usize) -> usize {
        payload + MESSAGE_OVERHEAD
    }

    /// What each sender may add once the budget is spent. Nearly all programs rely on a few short
    /// messages being buffered, and one sender's flood must not take that from the others.
    pub fn allowance(&self) -> usize {
        self.allowance
    }

    /// How many payloads have been counted so far.
    pub fn payloads(&self) -> u64 {
        self.payloads
    }

    pub fn used(&self) -> usize {
        self.used
    }

    pub fn limit(&self) -> usize {
        self.limits.budget
    }

    #[inline]
    pub fn take(&mut self, payload: usize) {
        self.used += Self::cost(payload);
        self.payloads += 1;
    }

    #[inline]
    pub fn give_back(&mut self, payload: usize) {
        self.used -= Self::cost(payload);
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

    /// Doubles the budget, up to its cap.
    pub fn grow(&mut self) -> Growth {
        match self.limits.cap {
            None => Growth::Fixed,
            Some(cap) if self.limits.budget >= cap => Growth::Exhausted,
            Some(cap) => {
                self.limits.budget =
                    self.limits.budget.saturating_mul(2).max(MESSAGE_OVERHEAD).min(cap);
                Growth::Grown
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Growth::{Exhausted, Fixed, Grown};
    use super::*;

    fn growths(cap: Option<usize>) -> [(Growth, usize); 3] {
        let mut budget = Budget::new(Limits { budget: 1000, cap, stall: Duration::ZERO }, 2);
        [(); 3].map(|()| (budget.grow(), budget.limit()))
    }

    #[test]
    fn the_budget_doubles_up_to_its_cap_unless_it_is_fixed() {
        assert_eq!(growths(Some(3000)), [(Grown, 2000), (Grown, 3000), (Exhausted, 3000)]);
        assert_eq!(growths(None), [(Fixed, 1000); 3]);
    }
}
