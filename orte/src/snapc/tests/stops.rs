//! The votes of model ranks that are saved whole, in any order and with any delay.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

use crate::proto::snapc::{Note, Order, Report, Verdict, Vote};
use crate::snapc::coordinator::{Action, Coordinator, Outcome, Task};

/// The steps that all must agree to before a rank enters.
const STEPS: u32 = 3;

#[derive(Default)]
struct Rank {
    orders: VecDeque<Order>,
    reports: VecDeque<Report>,
    /// During a stop, the steps that have been agreed.
    agreed: Option<u32>,
    has_left: bool,
}

impl Rank {
    fn vote(&mut self, random: &mut Rng) {
        let vote = match random.u8(..40) {
            _ if self.has_left => Vote::Busy,
            0 => Vote::Busy,
            1 => Vote::No("has a socket".into()),
            2..8 if self.agreed == Some(0) => Vote::Again,
            _ if self.agreed == Some(STEPS - 1) => Vote::Copied,
            _ => Vote::Yes,
        };
        self.agreed = self.agreed.filter(|_| !matches!(vote, Vote::Busy | Vote::No(_)));
        self.reports.push_back(Report::Vote(vote));
    }

    fn obey(&mut self, random: &mut Rng) {
        match (self.orders.pop_front(), self.agreed) {
            // The connection of a rank that has left may be closed.
            (Some(Order::Stop { .. }), None) if self.has_left && random.bool() => {}
            (Some(Order::Stop { .. }), None) => {
                self.agreed = Some(0);
                self.vote(random);
            }
            (Some(Order::Verdict(Verdict::Off)), _) => self.agreed = None,
            (Some(Order::Verdict(verdict)), Some(agreed)) => {
                self.agreed = Some(agreed + u32::from(verdict == Verdict::Go));
                match self.agreed {
                    Some(STEPS) => self.reports.push_back(Report::Enter),
                    _ => self.vote(random),
                }
            }
            (Some(Order::Write { .. }), Some(STEPS)) => {
                self.agreed = None;
                self.reports.push_back(Report::Written(Ok(Vec::new())));
            }
            (None | Some(Order::Proceed | Order::Due), _) => {}
            (order, agreed) => panic!("{order:?} after {agreed:?} steps"),
        }
    }
}

#[test]
fn all_ranks_are_saved_or_none_and_none_is_left_waiting() {
    let mut commits = 0;
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let mut coordinator = Coordinator::new(Some(Duration::from_millis(20)));
        let size = random.u32(1..5);
        let attempt = coordinator.expect(size);
        coordinator.place([0]);
        coordinator.number_cuts_after(seed);
        let (mut last_cut, mut unanswered, mut is_cut) = (seed, None, false);
        let greeting =
            || Rank { reports: [Report::Hello, Report::Stoppable].into(), ..Rank::default() };
        let mut ranks = Vec::from_iter((0..size).map(|_| greeting()));
        for step in 0..4000 {
            let (now, at) = (Duration::from_millis(step), random.u32(..size));
            let rank = &mut ranks[at as usize];
            if random.bool() {
                rank.obey(&mut random);
            } else if let Some(report) = rank.reports.pop_front() {
                coordinator.on_note(at, Note { attempt, report }, now);
            } else if step > 3000 && at == size - 1 && rank.agreed.is_none() && !rank.has_left {
                rank.has_left = true;
                rank.reports.push_back(Report::Leave);
            }
            if let Some(number) = unanswered.take_if(|_| random.u8(..20) == 0) {
                coordinator.on_cut_done(0, number, Ok(()), now);
            }
            coordinator.tick(now);
            for action in coordinator.take_actions() {
                let (global, directory) = Default::default();
                match action {
                    Action::Order(to, order) => {
                        to.iter()
                            .for_each(|&at| ranks[at as usize].orders.push_back(order.clone()));
                    }
                    Action::Cut(_, number) => {
                        let is_still =
                            |rank: &Rank| rank.agreed == Some(STEPS - 1) && rank.orders.is_empty();
                        assert!(ranks.iter().all(is_still) && number > last_cut, "seed {seed}");
                        (last_cut, unanswered, is_cut) = (number, Some(number), true);
                    }
                    Action::Store(Task::Begin) => {
                        assert!(ranks.iter().all(|rank| rank.agreed == Some(STEPS)), "seed {seed}");
                        coordinator.on_stored(Outcome::Begun { global, directory }, now);
                    }
                    Action::Store(Task::Commit(_)) => {
                        assert!(std::mem::take(&mut is_cut) && unanswered.is_none(), "seed {seed}");
                        commits += 1;
                        coordinator.on_stored(Outcome::Stable { global, seq: 0 }, now);
                    }
                    Action::Say(line) => assert!(line.contains("refused: rank"), "{line}"),
                    other => panic!("{other:?}"),
                }
            }
        }
        assert!(ranks.iter().all(|rank| rank.agreed.is_none()), "seed {seed}: a rank waits");
    }
    assert!(commits > 300, "{commits}");
}
