//! The sending half of go-back-N: which datagrams are on their way, how many may be, and when to
//! try again or give up. Knows nothing of what they hold.

use std::collections::VecDeque;
use std::time::Duration;

use super::PATIENCE;
use super::packet::Kind;

/// The most datagrams that are sent ahead of their acknowledgement.
pub const WIDEST: usize = 32;
const FIRST_WIDTH: usize = 8;
const NARROWEST: usize = 2;
const SHORTEST_WAIT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// The kind and the body of a numbered datagram.
pub type Item = (Kind, Vec<u8>);

pub struct Window {
    /// The items from id `acknowledged` on.
    kept: VecDeque<Item>,
    acknowledged: u64,
    /// How many of those have been sent since the last rewind.
    sent: usize,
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
        Self {
            kept: VecDeque::new(),
            acknowledged: 0,
            sent: 0,
            rewound_at: Duration::ZERO,
            width: FIRST_WIDTH,
            round_trip: Duration::ZERO,
            tries: 0,
            waited: Duration::ZERO,
            deadline: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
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
        while self.sent < self.width {
            if self.sent == self.kept.len() {
                self.kept.extend(fresh());
            }
            let Some(item) = self.kept.get(self.sent) else { break };
            send(self.acknowledged + self.sent as u64, item);
            self.sent += 1;
        }
    }

    /// Takes an answer to the datagram sent at `stamp`: all ids below `next` have come, and if `gap`
    /// then `next` itself is missing. `done` gets the items that this settles.
    pub fn acknowledge(
        &mut self,
        now: Duration,
        (next, gap, stamp): (u64, bool, Duration),
        done: impl FnMut(Item),
    ) {
        let count = next.checked_sub(self.acknowledged).filter(|&n| n <= self.kept.len() as u64);
        let Some(count) = count.map(|count| count as usize) else { return };
        // Answers that settle nothing must not keep alive a path that drops our larger datagrams.
        if count > 0 || self.kept.is_empty() {
            let sample = now.saturating_sub(stamp).min(LONGEST_WAIT);
            self.round_trip = (self.round_trip * 3 + sample) / 4;
            (self.tries, self.waited, self.deadline) = (0, Duration::ZERO, None);
        }
        self.kept.drain(..count).for_each(done);
        self.acknowledged = next;
        self.sent = self.sent.saturating_sub(count);
        if !gap {
            self.width = (self.width + count).min(WIDEST);
        } else if stamp >= self.rewound_at {
            // What was sent before the last rewind brings no news of a gap.
            self.rewind(now, self.width / 2);
        }
    }

    /// Keeps the timer running for as long as an answer is `expected`.
    pub fn set_timer(&mut self, now: Duration, expected: bool) {
        self.deadline = expected.then(|| self.deadline.unwrap_or(now + self.timeout()));
    }

    /// The deadline has passed. Returns whether to try again.
    pub fn expire(&mut self, now: Duration) -> bool {
        self.waited += self.timeout();
        self.tries += 1;
        self.deadline = None;
        self.rewind(now, NARROWEST);
        self.waited < PATIENCE
    }

    fn timeout(&self) -> Duration {
        ((self.round_trip * 2).max(SHORTEST_WAIT) * (1 << self.tries.min(8))).min(LONGEST_WAIT)
    }

    fn rewind(&mut self, now: Duration, width: usize) {
        (self.sent, self.rewound_at, self.width) = (0, now, width.max(NARROWEST));
    }
}
