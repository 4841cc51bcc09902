//! Surveys of the ranks, and the proof of a deadlock. A state machine: notes and the time go in.
//!
//! A rank that has stalled reports that unasked. Stalled ranks that only each other could release
//! are surveyed twice. Each must still have the generation of its stall, and must have polled in
//! between. Then all were blocked at one moment, each has seen all that the others had put in
//! shared memory, and their tallies show that nothing is on a network.
//!
//! A surveyed rank reports its stall again, so a proof that fails is tried again.
//!
//! A snapshot wakes the ranks, and so changes their generations. Each reports at once that it is
//! still stalled, and the proof asks for the next snapshot to be delayed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::deadlock::{self, Suspects};
use crate::proto::note::{Activity, Blocked};

/// For how long stalls are gathered before they are judged.
const GATHER: Duration = Duration::from_millis(300);
/// The time between the two surveys, in which a sleeping rank polls at least three times.
const BETWEEN: Duration = Duration::from_secs(1);
/// How long a survey waits for a rank, which may be stopped.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// Each rank's answer to a survey, by the rank's number.
pub type Answers = BTreeMap<u32, Activity>;

/// What the head is to do.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Survey these ranks.
    Ask { survey: u64, ranks: Vec<u32> },
    /// The survey that [`Surveyor::survey`] began is over.
    Surveyed { survey: u64, answers: Answers },
    /// These ranks will never go on.
    Deadlock { deadlocked: Suspects, answers: Answers },
}

struct Survey {
    awaited: BTreeSet<u32>,
    answers: Answers,
    until: Duration,
}

#[derive(Default)]
enum Proof {
    #[default]
    Idle,
    Gathering(Duration),
    /// There are suspects, but a snapshot has just woken them.
    Settling(Duration),
    First(u64, Suspects),
    Resting(Duration, Suspects),
    Second(u64, Suspects),
}

#[derive(Default)]
pub struct Surveyor {
    stalled: Suspects,
    /// Whether a stall has come that has not been judged.
    has_news: bool,
    proof: Proof,
    /// When the stalls that follow the last snapshot will have been gathered.
    settled: Duration,
    surveys: BTreeMap<u64, Survey>,
    last_survey: u64,
    actions: Vec<Action>,
}

impl Surveyor {
    pub fn on_stalled(&mut self, rank: u32, blocked: Blocked) {
        self.stalled.insert(rank, blocked);
        self.has_news = true;
    }

    pub fn on_answer(&mut self, rank: u32, survey: u64, activity: Activity) {
        if let Some(survey) = self.surveys.get_mut(&survey)
            && survey.awaited.remove(&rank)
        {
            survey.answers.insert(rank, activity);
        }
    }

    /// Notes that a rank has left, and will not answer.
    pub fn on_left(&mut self, rank: u32) {
        self.stalled.remove(&rank);
        self.surveys.values_mut().for_each(|survey| _ = survey.awaited.remove(&rank));
    }

    /// Notes that a snapshot is waking the ranks.
    pub fn on_snapshot(&mut self, now: Duration) {
        self.settled = now + GATHER;
    }

    /// Whether a proof is under way, which a snapshot would spoil.
    pub fn needs_quiet(&self) -> bool {
        !matches!(self.proof, Proof::Idle | Proof::Gathering(_))
    }

    /// Begins a survey that ends by `until`, and gives its number.
    pub fn survey(&mut self, ranks: Vec<u32>, until: Duration) -> u64 {
        self.last_survey += 1;
        let (survey, awaited) = (self.last_survey, ranks.iter().copied().collect());
        self.surveys.insert(survey, Survey { awaited, answers: Answers::new(), until });
        self.actions.push(Action::Ask { survey, ranks });
        survey
    }

    /// When [`act`](Self::act) is next due.
    pub fn deadline(&self) -> Option<Duration> {
        let proof = match self.proof {
            Proof::Gathering(until) | Proof::Settling(until) | Proof::Resting(until, _) => {
                Some(until)
            }
            Proof::Idle => self.has_news.then_some(Duration::ZERO),
            Proof::First(..) | Proof::Second(..) => None,
        };
        let end = |it: &Survey| if it.awaited.is_empty() { Duration::ZERO } else { it.until };
        self.surveys.values().map(end).chain(proof).min()
    }

    /// Takes the steps that are due. `members` lists the ranks that can answer.
    pub fn act(&mut self, now: Duration, members: impl FnOnce() -> Vec<u32>) -> Vec<Action> {
        let is_over = |_: &u64, it: &mut Survey| it.awaited.is_empty() || it.until <= now;
        for (survey, over) in Vec::from_iter(self.surveys.extract_if(.., is_over)) {
            self.conclude(survey, over.answers, now);
        }
        self.proof = match std::mem::take(&mut self.proof) {
            Proof::Idle if self.has_news => Proof::Gathering(now + GATHER),
            Proof::Gathering(until) | Proof::Settling(until) if until <= now => self.suspect(now),
            Proof::Resting(until, first) if until <= now => {
                Proof::Second(self.survey(members(), now + ANSWER_TIMEOUT), first)
            }
            proof => proof,
        };
        std::mem::take(&mut self.actions)
    }

    fn suspect(&mut self, now: Duration) -> Proof {
        self.has_news = false;
        let mut suspects = self.stalled.clone();
        deadlock::drop_releasable(&mut suspects);
        if suspects.is_empty() {
            return Proof::Idle;
        }
        if now < self.settled {
            return Proof::Settling(self.settled);
        }
        self.stalled.retain(|rank, _| !suspects.contains_key(rank));
        let survey = self.survey(suspects.keys().copied().collect(), now + ANSWER_TIMEOUT);
        Proof::First(survey, suspects)
    }

    fn conclude(&mut self, survey: u64, answers: Answers, now: Duration) {
        match std::mem::take(&mut self.proof) {
            Proof::First(awaited, stalled) if awaited == survey => {
                let first = deadlocked_among(&answers, &stalled, |_, _| true);
                if !first.is_empty() {
                    self.proof = Proof::Resting(now + BETWEEN, first);
                }
            }
            Proof::Second(awaited, first) if awaited == survey => {
                let deadlocked = deadlocked_among(&answers, &first, |first, second| {
                    first.tallies == second.tallies && first.polls < second.polls
                });
                if !deadlocked.is_empty() {
                    self.actions.push(Action::Deadlock { deadlocked, answers });
                }
            }
            proof => {
                self.proof = proof;
                self.actions.push(Action::Surveyed { survey, answers });
            }
        }
    }
}

/// The deadlocked ranks among those whose generation is unchanged since `before`, and whose two
/// states pass the test `admits`.
fn deadlocked_among(
    answers: &Answers,
    before: &Suspects,
    admits: fn(&Blocked, &Blocked) -> bool,
) -> Suspects {
    let blocked = before.iter().filter_map(|(&rank, before)| {
        let Activity::Blocked(now) = answers.get(&rank)? else { return None };
        let is_same = (before.name, before.generation) == (now.name, now.generation);
        (is_same && admits(before, now)).then(|| (rank, now.clone()))
    });
    let mut suspects = blocked.collect();
    deadlock::drop_releasable(&mut suspects);
    deadlock::drop_those_with_traffic(&mut suspects);
    deadlock::drop_releasable(&mut suspects);
    suspects
}
