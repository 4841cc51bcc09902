//! Makes one signal for the ranks out of the many copies that a scheduler sends: to each daemon, and
//! perhaps to `mpirun` and to the ranks themselves. A state machine with no clock or descriptor.

use std::collections::BTreeMap;
use std::time::Duration;

/// How long a signal is held back, so that each host knows by then if its ranks have got it too.
const DELAY: Duration = Duration::from_millis(500);
/// The copies of one signal reach all nodes within this time.
const SPREAD: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Receiver {
    Mpirun,
    /// The daemon of a node, or with `None` the step on `mpirun`'s own.
    Step(Option<u32>),
}

/// The copies of one signal that steps have got, since it was last quiet.
#[derive(Default)]
struct Burst {
    counts: BTreeMap<Option<u32>, u32>,
    most: u32,
    last: Duration,
}

/// A signal that `mpirun` or the steps have got, and that the other of the two may still get.
struct Half {
    signal: i32,
    is_mpiruns: bool,
    until: Duration,
}

#[derive(Default)]
pub struct Relay {
    bursts: BTreeMap<i32, Burst>,
    halves: Vec<Half>,
    held: Vec<(i32, Duration)>,
    is_suspended: bool,
}

impl Relay {
    /// Notes a copy, and says whether it is the first of its signal. If to count a signal twice
    /// `would_harm`, more time is allowed between `mpirun`'s copy and the steps'.
    pub fn is_new(&mut self, signal: i32, by: Receiver, would_harm: bool, now: Duration) -> bool {
        if let Receiver::Step(node) = by {
            let burst = self.bursts.entry(signal).or_default();
            if now > burst.last + SPREAD {
                *burst = Burst::default();
            }
            burst.last = now;
            let count = burst.counts.entry(node).or_default();
            *count += 1;
            if *count <= burst.most {
                return false;
            }
            burst.most = *count;
        }
        let is_mpiruns = by == Receiver::Mpirun;
        self.halves.retain(|half| now <= half.until);
        let is_other = |half: &Half| half.signal == signal && half.is_mpiruns != is_mpiruns;
        if let Some(at) = self.halves.iter().position(is_other) {
            self.halves.remove(at);
            return false;
        }
        let until = now + if would_harm { SPREAD } else { DELAY };
        self.halves.push(Half { signal, is_mpiruns, until });
        true
    }

    /// Notes a SIGTSTP or a SIGCONT, and says whether to act on it. A step's counts only if it changes
    /// the job's state, so that the last to arrive decides, however late the others are.
    pub fn is_new_state(&mut self, is_suspended: bool, by: Receiver) -> bool {
        std::mem::replace(&mut self.is_suspended, is_suspended) != is_suspended
            || by == Receiver::Mpirun
    }

    /// Keeps a signal for the ranks until it is due.
    pub fn hold(&mut self, signal: i32, now: Duration) {
        self.held.push((signal, now + DELAY));
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.held.first().map(|&(_, due)| due)
    }

    /// The signals that the ranks are to get by this time.
    pub fn take_due(&mut self, by: Duration) -> Vec<i32> {
        self.held.extract_if(.., |&mut (_, due)| due <= by).map(|(signal, _)| signal).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn each_signal_counts_once_however_its_copies_are_mixed() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (sent, nodes, to_mpirun) = (random.usize(1..4), random.u32(1..6), random.bool());
            let steps = (0..nodes).map(|node| Receiver::Step(node.checked_sub(1)));
            let receivers = Vec::from_iter(steps.chain(to_mpirun.then_some(Receiver::Mpirun)));
            let mut copies = receivers.repeat(sent);
            random.shuffle(&mut copies);
            let mut relay = Relay::default();
            let new = (0..).zip(copies).filter(|&(at, by)| relay.is_new(10, by, false, at * MS));
            assert_eq!(new.count(), sent, "seed {seed}");
        }
    }

    #[test]
    fn a_slow_node_adds_no_signal_and_a_later_one_to_mpirun_does() {
        let mut relay = Relay::default();
        assert!(relay.is_new(10, Receiver::Step(Some(1)), false, Duration::ZERO));
        relay.hold(10, Duration::ZERO);
        assert_eq!((relay.take_due(DELAY - MS), relay.take_due(DELAY)), (vec![], vec![10]));
        assert!(relay.is_new(10, Receiver::Mpirun, false, 600 * MS));
        assert!(!relay.is_new(10, Receiver::Step(Some(2)), false, 3000 * MS));
        assert!(relay.is_new(12, Receiver::Step(Some(2)), true, 3000 * MS));
        assert!(!relay.is_new(12, Receiver::Mpirun, true, 6000 * MS));
    }
}
