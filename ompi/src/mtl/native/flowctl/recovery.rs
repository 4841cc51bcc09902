//! The recovery machine: one participant's part in draining traffic and starting it again.
//!
//! The participants form a tree, which for two peers is one root and one child. An alarm opens an
//! epoch. Each participant drains, waits for its children's fan-in and reports; the root then sends
//! the fan-out, which ends the epoch. The machine owns no link or clock. It is changed only by the
//! thread that holds the engine, so two threads cannot both start a recovery.

/// What a participant must do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Send the fan-in to the parent.
    Report,
    /// Send the fan-out to the children, and go on.
    Release,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Idle,
    Draining,
    Reported,
    Released,
}

/// A participant's place in the tree.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub is_root: bool,
    /// How many children the participant has, which is at most 32.
    pub children: u32,
}

impl Place {
    /// The place of one of two peers.
    pub fn of_pair(is_root: bool) -> Self {
        Self { is_root, children: is_root.into() }
    }
}

#[derive(Debug)]
pub(crate) struct Recovery {
    place: Place,
    epoch: u64,
    phase: Phase,
    /// The latest epoch for which a fan-in has come, and a bit for each child that sent one.
    fan_in: (u64, u32),
}

impl Recovery {
    pub fn new(place: Place) -> Self {
        Self { place, epoch: 0, phase: Phase::Idle, fan_in: (0, 0) }
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn is_root(&self) -> bool {
        self.place.is_root
    }

    fn is_active(&self) -> bool {
        self.phase != Phase::Idle
    }

    /// Opens `epoch` in place of any earlier one. If the epoch is not new, it does nothing and
    /// returns false.
    pub fn alarm(&mut self, epoch: u64) -> bool {
        let new = epoch > self.epoch;
        if new {
            (self.epoch, self.phase) = (epoch, Phase::Draining);
        }
        new
    }

    /// Opens the next epoch, unless one is open.
    pub fn raise(&mut self) -> Option<u64> {
        (!self.is_active() && self.alarm(self.epoch + 1)).then_some(self.epoch)
    }

    /// Notes a child's report, which may come before our own alarm.
    pub fn fan_in(&mut self, child: u32, epoch: u64) {
        if epoch > self.fan_in.0 {
            self.fan_in = (epoch, 0);
        }
        if epoch == self.fan_in.0 && child < self.place.children {
            self.fan_in.1 |= 1 << child;
        }
    }

    pub fn fan_out(&mut self, epoch: u64) {
        if epoch == self.epoch && self.phase == Phase::Reported {
            self.phase = Phase::Released;
        }
    }

    /// The step that is due now, if any. `drained` says whether our own traffic has ended.
    pub fn step(&mut self, drained: bool) -> Option<Step> {
        let reports = if self.fan_in.0 == self.epoch { self.fan_in.1.count_ones() } else { 0 };
        let ready = self.phase == Phase::Draining && drained && reports == self.place.children;
        if ready && !self.place.is_root {
            self.phase = Phase::Reported;
            Some(Step::Report)
        } else if ready || self.phase == Phase::Released {
            self.phase = Phase::Idle;
            Some(Step::Release)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy)]
    enum Signal {
        Alarm,
        FanIn(u32),
        FanOut,
    }

    /// Signals overtake each other and are doubled. One is lost only when a new alarm follows, as
    /// when a connection is reset.
    #[test]
    fn an_epoch_ends_only_after_all_have_drained_whatever_the_signals_do() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let size = random.usize(2..8);
            let children = |at: usize| (2 * at + 1..2 * at + 3).filter(move |&child| child < size);
            let place = |at| Place { is_root: at == 0, children: children(at).count() as u32 };
            let mut all: Vec<_> = (0..size).map(|at| Recovery::new(place(at))).collect();
            let (mut drained, mut released) = (vec![0; size], vec![0; size]);
            let (mut signals, mut latest) = (Vec::new(), 0);
            for step in 0..2000 {
                if step == 0 || (step < 1000 && random.u32(..100) == 0) {
                    latest += 1;
                    signals.retain(|_| random.bool());
                    signals.extend((0..size).map(|to| (to, latest, Signal::Alarm)));
                }
                if !signals.is_empty() {
                    let at = random.usize(..signals.len());
                    let doubled = random.u8(..4) == 0;
                    match if doubled { signals[at] } else { signals.swap_remove(at) } {
                        (to, epoch, Signal::Alarm) => _ = all[to].alarm(epoch),
                        (to, epoch, Signal::FanIn(child)) => all[to].fan_in(child, epoch),
                        (to, epoch, Signal::FanOut) => all[to].fan_out(epoch),
                    }
                }
                let at = random.usize(..size);
                let epoch = all[at].epoch();
                if random.bool() {
                    drained[at] = epoch;
                }
                match all[at].step(drained[at] == epoch) {
                    Some(Step::Report) => {
                        signals.push(((at - 1) / 2, epoch, Signal::FanIn((at as u32 - 1) % 2)));
                    }
                    Some(Step::Release) => {
                        assert!(drained.iter().all(|&rest| rest >= epoch), "seed {seed}");
                        assert!(released[at] < epoch, "seed {seed}: released twice");
                        released[at] = epoch;
                        signals.extend(children(at).map(|to| (to, epoch, Signal::FanOut)));
                    }
                    None => {}
                }
            }
            assert_eq!(released, vec![latest; size], "seed {seed}");
        }
    }

    #[test]
    fn a_second_recovery_cannot_start_inside_the_first() {
        let mut root = Recovery::new(Place::of_pair(true));
        assert_eq!((root.raise(), root.raise()), (Some(1), None));
        root.fan_in(0, 1);
        assert_eq!(root.step(true), Some(Step::Release));
        assert_eq!(root.raise(), Some(2));
    }
}
