//! The sending half of go-back-N: how many datagrams may be in flight, and when to retransmit or
//! give up. It knows nothing of what the datagrams hold.

use std::time::Duration;

use super::GIVE_UP_AFTER;
use super::packet::Kind;
use crate::replay::SendWindow;

/// The most datagrams that are sent ahead of their acknowledgement.
pub const MAX_WIDTH: usize = 32;
const FIRST_WIDTH: usize = 8;
const MIN_WIDTH: usize = 2;
const SHORTEST_WAIT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// The kind and the body of a numbered datagram.
pub type Item = (Kind, Vec<u8>);

#[derive(Default)]
pub struct Window {
    items: SendWindow<Item>,
    rewound_at: Duration,
    width: usize,
    round_trip: Duration,
    /// The timeouts since the peer last made progress.
    tries: u32,
    /// The sum of those timeouts. It is not read from the clock, which runs on while we are stopped.
    waited: Duration,
    deadline: Option<Duration>,
}

impl Window {
    pub fn new() -> Self {
        Self { width: FIRST_WIDTH, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn tries(&self) -> u32 {
        self.tries
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    /// Sends, each with its id, what is due again and then as much of `fresh` as there is room for.
    pub fn fill(
        &mut self,
        mut fresh: impl FnMut() -> Option<Item>,
        mut send: impl FnMut(u64, &Item),
    ) {
        while self.items.cursor() - self.items.acknowledged() < self.width as u64 {
            if self.items.unsent() == 0 {
                let Some(item) = fresh() else { break };
                self.items.push(1, item);
            }
            self.items.pending().take(1).for_each(|(id, item)| send(id, item));
            self.items.mark_sent(1);
        }
    }

    /// Takes an answer to the datagram sent at `stamp`: all ids below `next` have come, and if `gap`
    /// then `next` itself is missing. `done` gets the items that this acknowledges.
    pub fn acknowledge(
        &mut self,
        now: Duration,
        (next, gap, stamp): (u64, bool, Duration),
        done: impl FnMut(Item),
    ) {
        let before = self.items.acknowledged();
        let Ok(()) = self.items.acknowledge(next, done) else { return };
        let count = (next - before) as usize;
        // Answers that acknowledge nothing must not keep alive a path that drops our larger datagrams.
        if count > 0 || self.items.is_empty() {
            let sample = now.saturating_sub(stamp).min(LONGEST_WAIT);
            self.round_trip = (self.round_trip * 3 + sample) / 4;
            (self.tries, self.waited, self.deadline) = (0, Duration::ZERO, None);
        }
        if !gap {
            self.width = (self.width + count).min(MAX_WIDTH);
        } else if stamp >= self.rewound_at {
            // A gap that is reported for a datagram sent before the last rewind is already being
            // repaired.
            self.rewind(now, self.width / 2);
        }
    }

    /// Keeps the timer running for as long as an answer is `expected`.
    pub fn set_timer(&mut self, now: Duration, expected: bool) {
        self.deadline = expected.then(|| self.deadline.unwrap_or(now + self.timeout()));
    }

    /// Handles a timeout, once the deadline has passed. Returns whether to try again.
    pub fn expire(&mut self, now: Duration) -> bool {
        self.waited += self.timeout();
        self.tries += 1;
        self.deadline = None;
        self.rewind(now, MIN_WIDTH);
        self.waited < GIVE_UP_AFTER
    }

    fn timeout(&self) -> Duration {
        ((self.round_trip * 2).max(SHORTEST_WAIT) * (1 << self.tries.min(8))).min(LONGEST_WAIT)
    }

    fn rewind(&mut self, now: Duration, width: usize) {
        self.items.rewind();
        (self.rewound_at, self.width) = (now, width.max(MIN_WIDTH));
    }
}
