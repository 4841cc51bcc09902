//! How full a shared receive queue should be. It knows no device.

/// How many buffers to keep posted, and when to ask for more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Targets {
    /// The buffers that the queue has.
    pub posted: u32,
    /// With no more than this many posted, those given back are posted again.
    pub low: u32,
    /// With fewer than this posted, the device raises its event. Zero is off.
    pub limit: u32,
}

/// The sizes that a queue grows between.
#[derive(Clone, Copy, Debug)]
pub(super) struct Growth {
    pub capacity: u32,
    pub low: u32,
    pub initial: u32,
    pub limit: u32,
}

impl Growth {
    /// The targets after the limit has been reached `doublings` times.
    pub(super) fn after(self, doublings: u32) -> Targets {
        let initial = self.initial.max(1);
        let doubled = |count: u32| u64::from(count) << doublings.min(32);
        if doubled(initial) >= self.capacity.into() || self.limit == 0 {
            return Targets { posted: self.capacity, low: self.low, limit: 0 };
        }
        let posted = doubled(initial) as u32;
        let low = doubled(initial - initial / 4) as u32;
        Targets { posted, low, limit: self.limit.min(posted) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_double_up_to_the_configured_values() {
        let growth = Growth { capacity: 100, low: 90, initial: 16, limit: 3 };
        let steps = [0, 1, 2, 3, u32::MAX].map(|doublings| growth.after(doublings));
        let steps = steps.map(|Targets { posted, low, limit }| (posted, low, limit));
        assert_eq!(steps, [(16, 12, 3), (32, 24, 3), (64, 48, 3), (100, 90, 0), (100, 90, 0)]);
    }

    #[test]
    fn a_queue_never_starts_empty_nor_small_without_a_limit() {
        let first = |initial, limit| Growth { capacity: 8, low: 6, initial, limit }.after(0);
        assert_eq!(first(0, 5), Targets { posted: 1, low: 1, limit: 1 });
        assert_eq!(first(2, 0), Targets { posted: 8, low: 6, limit: 0 });
    }
}
