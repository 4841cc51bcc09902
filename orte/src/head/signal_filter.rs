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
    /// The Slurm step of a node's daemon, or with `None` the step on `mpirun`'s own host.
    Step(Option<u32>),
}

/// How many copies of one signal each step has got, since the last pause of [`SPREAD`].
#[derive(Default)]
struct Burst {
    counts: BTreeMap<Option<u32>, u32>,
    most: u32,
    last: Duration,
}

/// A signal that only `mpirun` or only the steps have got so far. The other's copy may still come.
struct Unmatched {
    signal: i32,
    is_mpiruns: bool,
    until: Duration,
}

#[derive(Default)]
pub struct SignalFilter {
    bursts: BTreeMap<i32, Burst>,
    unmatched: Vec<Unmatched>,
    held: Vec<(i32, Duration)>,
    is_suspended: bool,
}

impl SignalFilter {
    /// Notes a copy of a signal, and returns whether it is the first. `would_harm` says that acting
    /// twice would do damage, and allows more time between `mpirun`'s copy and the steps' copies.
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
        self.unmatched.retain(|copy| now <= copy.until);
        let is_other = |copy: &Unmatched| copy.signal == signal && copy.is_mpiruns != is_mpiruns;
        if let Some(at) = self.unmatched.iter().position(is_other) {
            self.unmatched.remove(at);
            return false;
        }
        let until = now + if would_harm { SPREAD } else { DELAY };
        self.unmatched.push(Unmatched { signal, is_mpiruns, until });
        true
    }

    /// Notes a SIGTSTP or a SIGCONT, and says whether to act on it. A step's copy counts only if it
    /// changes the job's state, so that the last to arrive decides, however late the others are.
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
            let mut signal_filter = SignalFilter::default();
            let new =
                (0..).zip(copies).filter(|&(at, by)| signal_filter.is_new(10, by, false, at * MS));
            assert_eq!(new.count(), sent, "seed {seed}");
        }
    }

    #[test]
    fn a_slow_node_adds_no_signal_and_a_later_one_to_mpirun_does() {
        let mut signal_filter = SignalFilter::default();
        assert!(signal_filter.is_new(10, Receiver::Step(Some(1)), false, Duration::ZERO));
        signal_filter.hold(10, Duration::ZERO);
        assert_eq!(
            (signal_filter.take_due(DELAY - MS), signal_filter.take_due(DELAY)),
            (vec![], vec![10])
        );
        assert!(signal_filter.is_new(10, Receiver::Mpirun, false, 600 * MS));
        assert!(!signal_filter.is_new(10, Receiver::Step(Some(2)), false, 3000 * MS));
        assert!(signal_filter.is_new(12, Receiver::Step(Some(2)), true, 3000 * MS));
        assert!(!signal_filter.is_new(12, Receiver::Mpirun, true, 6000 * MS));
    }
}
