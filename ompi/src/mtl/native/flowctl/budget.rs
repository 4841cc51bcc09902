//! The memory that a receiver gives to messages which come before their receives, and how that
//! grows when a program turns out to rely on it.

use opal::btl::MESSAGE_OVERHEAD;

use crate::mtl::{Growth, Limits};

/// The most that one sender may add to a spent budget.
const LARGEST_ALLOWANCE: usize = 128 << 10;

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

    /// The bytes for which a message with a payload of this length counts.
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

    pub fn limits(&self) -> Limits {
        self.limits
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
    pub fn is_half_free(&self) -> bool {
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
    use std::time::Duration;

    use super::Growth::{Exhausted, Fixed, Grown};
    use super::*;

    fn growths(cap: Option<usize>) -> [(Growth, usize); 3] {
        let mut budget = Budget::new(Limits { budget: 1000, cap, stall: Duration::ZERO }, 2);
        [(); 3].map(|()| (budget.grow(), budget.limits().budget))
    }

    #[test]
    fn the_budget_doubles_up_to_its_cap_unless_it_is_fixed() {
        assert_eq!(growths(Some(3000)), [(Grown, 2000), (Grown, 3000), (Exhausted, 3000)]);
        assert_eq!(growths(None), [(Fixed, 1000); 3]);
    }
}
