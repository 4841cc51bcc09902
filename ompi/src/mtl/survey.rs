//! Finds out whether a receiver that holds up its senders is deadlocked, or only waits for a rank
//! that is late.
//!
//! The receiver asks the ranks that could end its wait whom they wait for, then asks those, and so
//! on. A rank answers only once it has waited for a while itself, so a rank that computes leaves the
//! survey open, and the budget stays as it is. If everybody answers, nobody is left who could release
//! the receiver. The survey needs no launcher. It owns no link or clock.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use orte::proto::name::Name;
use orte::proto::note::Ranks;

/// The most questions that are open at once. Each may need a connection.
const BATCH: usize = 16;

/// How a rank waits, from the strongest sign of a deadlock to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Waiting {
    /// The rank is blocked in a call that only another rank's call can end.
    Blocked,
    /// The rank polls in vain or has other threads, and does nothing else.
    Idle,
    /// The rank polls in vain or has other threads, and may well be late: it computes meanwhile, or
    /// only listens for any message.
    Uncertain,
}

impl Waiting {
    pub const ALL: [Self; 3] = [Self::Blocked, Self::Idle, Self::Uncertain];

    /// How long such a wait must last to count, given the time for a blocked call.
    pub fn threshold(self, blocked: Duration) -> Duration {
        blocked.saturating_mul(match self {
            Self::Blocked => 1,
            Self::Idle => 5,
            Self::Uncertain => 120,
        })
    }
}

/// A part of a rank's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    /// These ranks could end the answering rank's wait.
    WaitsFor(Ranks),
    /// Ends the answer: the rank has waited in this way for this long.
    Waited(Waiting, Duration),
}

/// The result of a survey in which everybody has answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finding {
    /// All ranks were waiting when the survey began. This is the weakest sign of a deadlock among
    /// them.
    Stalled(Waiting),
    /// A rank began to wait during the survey, and may have released one that had answered before.
    Outdated,
}

pub(crate) struct Survey {
    began: Instant,
    /// Every rank that has been named, and the surveyor.
    seen: BTreeSet<Name>,
    /// The long runs of ranks that have been named. The members of a collective all name the same
    /// ones.
    runs: Vec<Ranks>,
    unasked: Vec<Name>,
    unanswered: Vec<Name>,
    finding: Finding,
}

impl Survey {
    /// A survey by `surveyor`, which waits in this way for any of `releasers`.
    pub fn new(surveyor: Name, waiting: Waiting, releasers: Vec<Ranks>, now: Instant) -> Self {
        let mut survey = Self {
            began: now,
            seen: BTreeSet::from([surveyor]),
            runs: Vec::new(),
            unasked: Vec::new(),
            unanswered: Vec::new(),
            finding: Finding::Stalled(waiting),
        };
        releasers.into_iter().for_each(|ranks| survey.add(ranks));
        survey
    }

    fn add(&mut self, run: Ranks) {
        if run.1.len() > BATCH && self.runs.contains(&run) {
            return;
        }
        let names = run.1.clone().map(|rank| Name { job: run.0, rank });
        self.unasked.extend(names.filter(|&name| self.seen.insert(name)));
        self.runs.extend((run.1.len() > BATCH).then_some(run));
    }

    /// The ranks to ask now. There are none until all earlier ones have answered, so that one late
    /// rank spares the others their questions.
    pub fn next_questions(&mut self) -> Vec<Name> {
        if !self.unanswered.is_empty() {
            return Vec::new();
        }
        self.unanswered = self.unasked.split_off(self.unasked.len().saturating_sub(BATCH));
        self.unanswered.clone()
    }

    /// Whether the surveyor's wait depends on this rank, as far as the answers have shown.
    pub fn has_reached(&self, name: Name) -> bool {
        self.seen.contains(&name)
    }

    /// The ranks that have been asked and have not answered.
    pub fn unanswered(&self) -> &[Name] {
        &self.unanswered
    }

    /// Takes in a part of an answer, which has come by `now`.
    pub fn on_reply(&mut self, from: Name, reply: Reply, now: Instant) {
        let Some(at) = self.unanswered.iter().position(|&name| name == from) else { return };
        match reply {
            Reply::WaitsFor(ranks) => self.add(ranks),
            Reply::Waited(waiting, lasted) => {
                self.unanswered.swap_remove(at);
                self.finding = match self.finding {
                    Finding::Stalled(weakest) if lasted >= now - self.began => {
                        Finding::Stalled(weakest.max(waiting))
                    }
                    _ => Finding::Outdated,
                };
            }
        }
    }

    /// The result, once everybody has answered.
    pub fn finding(&self) -> Option<Finding> {
        (self.unasked.is_empty() && self.unanswered.is_empty()).then_some(self.finding)
    }
}

#[cfg(test)]
mod tests {
    use orte::proto::name::JobId;

    use super::*;

    const JOB: JobId = JobId(7);
    const LONG: Duration = Duration::from_secs(1000);

    fn name(rank: u32) -> Name {
        Name { job: JOB, rank }
    }

    /// Random ranks wait for random runs of ranks, or are late. Answers come in any order.
    #[test]
    fn a_stall_is_found_exactly_if_no_late_rank_can_release_the_surveyor() {
        let mut stalls = 0;
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let size = random.u32(2..60);
            let waits = Vec::from_iter((0..size).map(|rank| {
                let (first, longest) = (random.u32(..size), [1, 1, 1, size][random.usize(..4)]);
                let run = first..size.min(first + random.u32(1..=longest));
                let waiting = Waiting::ALL[random.usize(..30).saturating_sub(27)];
                (rank == 0 || random.u32(..size) != 0).then_some((waiting, run))
            }));
            let mut reached = BTreeSet::from([0]);
            for _ in 0..size {
                let runs = reached.iter().filter_map(|&rank| waits[rank as usize].clone());
                reached.extend(Vec::from_iter(runs.flat_map(|(_, run)| run)));
            }
            let ways = reached.iter().map(|&rank| Some(waits[rank as usize].as_ref()?.0));
            let weakest = ways.collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max());

            let (now, (waiting, run)) = (Instant::now(), waits[0].clone().unwrap());
            let mut survey = Survey::new(name(0), waiting, vec![(JOB, run)], now);
            let mut asked = BTreeSet::new();
            loop {
                let mut questions = survey.next_questions();
                assert!(questions.len() <= BATCH && questions.iter().all(|it| asked.insert(*it)));
                if questions.is_empty() {
                    break;
                }
                random.shuffle(&mut questions);
                for from in questions {
                    let Some((waiting, run)) = waits[from.rank as usize].clone() else { continue };
                    survey.on_reply(from, Reply::WaitsFor((JOB, run)), now);
                    survey.on_reply(from, Reply::Waited(waiting, LONG), now);
                }
            }
            assert_eq!(survey.finding(), weakest.map(Finding::Stalled), "seed {seed}");
            stalls += usize::from(weakest.is_some());
        }
        assert!((100..400).contains(&stalls), "{stalls} of the cases were stalls");
    }

    #[test]
    fn a_wait_that_began_during_the_survey_proves_nothing() {
        let began = Instant::now();
        let mut survey = Survey::new(name(0), Waiting::Blocked, vec![(JOB, 1..3)], began);
        assert_eq!(survey.next_questions(), [name(1), name(2)]);
        survey.on_reply(name(1), Reply::Waited(Waiting::Blocked, LONG), began + 2 * LONG);
        assert_eq!(survey.finding(), None);
        survey.on_reply(name(2), Reply::Waited(Waiting::Blocked, 3 * LONG), began + 2 * LONG);
        assert_eq!(survey.finding(), Some(Finding::Outdated));
    }
}
