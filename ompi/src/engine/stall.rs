//! Decides when the budget for unexpected messages must grow: only if the job cannot go on
//! otherwise. It times this rank's wait, answers the surveys of other ranks, and runs its own.

use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use opal::btl::LinkId;
use orte::diagnosis::note::Ranks;
use orte::name::Name;

use super::State;
use crate::mtl::{Finding, Growth, Reply, Survey, Waiting};

/// How often a waiting rank examines its wait. That takes time in proportion to its requests.
const EXAMINE_EVERY: Duration = Duration::from_millis(100);

/// The processor time that an idle rank may use: this much for each poll, with the sleep that the
/// program puts between polls, and this fraction of the time besides.
const IDLE_POLL: Duration = Duration::from_micros(200);
const IDLE_DIVISOR: u32 = 50;

/// A rank that has polled less often than this is computing, and not waiting.
const FEWEST_POLLS: u64 = 4;

/// Each run of ranks in an answer takes a frame. With more than this, a rank names everybody.
const MOST_RUNS: usize = 64;

/// The present wait of this rank, and its survey.
#[derive(Default)]
pub(crate) struct StallWatch {
    /// Counts the blocking waits that have gone to sleep, and the polls that found nothing.
    pub long_waits: u64,
    pub vain_polls: u64,
    wait: Option<Wait>,
    /// What the user has been told last.
    told: Option<Growth>,
}

/// A stretch of time in which the program has got nothing from the library.
struct Wait {
    /// Counters that change when the program does get something.
    mark: (u64, u64),
    since: Instant,
    /// The time, the processor time and the count of polls soon after the wait began.
    baseline: Option<(Instant, Duration, u64)>,
    examine_at: Instant,
    survey: Option<Survey>,
    /// From when this rank's own need for a larger budget is timed, and when to survey next.
    timed_from: Instant,
    survey_at: Instant,
}

impl Wait {
    fn new(mark: (u64, u64), now: Instant) -> Self {
        let examine_at = now + EXAMINE_EVERY;
        let (since, timed_from, survey_at) = (now, now, now);
        Self { mark, since, baseline: None, examine_at, survey: None, timed_from, survey_at }
    }
}

impl StallWatch {
    /// For a restored process, which has other clocks.
    pub fn forget_wait(&mut self) {
        self.wait = None;
    }
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map_or(Duration::ZERO, Duration::from)
}

impl State {
    /// Notes that the program is waiting, in a call that sleeps or by polling.
    #[cold]
    pub(super) fn watch_for_stall(&mut self) {
        self.mtl.use_spare_budget();
        // Messages that complete nothing do not end the one blocked call of a single thread.
        let is_blocked = !self.sleepers.are_absent() && !self.patience.threaded;
        let mark = (self.stall.long_waits, if is_blocked { 0 } else { self.mtl.activity() });
        let now = Instant::now();
        let current = self.stall.wait.take().filter(|wait| wait.mark == mark);
        let mut wait = current.unwrap_or_else(|| Wait::new(mark, now));
        if now >= wait.examine_at {
            wait.examine_at = now + EXAMINE_EVERY;
            wait.baseline.get_or_insert_with(|| (now, processor_time(), self.stall.vain_polls));
            self.examine(&mut wait, now);
        }
        if wait.survey.is_some() {
            self.advance_survey(&mut wait, now);
        }
        self.stall.wait = Some(wait);
    }

    /// Answers the open questions and starts a survey, if the wait has lasted long enough.
    fn examine(&mut self, wait: &mut Wait, now: Instant) {
        let (stall, lasted) = (self.mtl.tuning().limits.stall, now - wait.since);
        // With a fixed budget there is nothing to find out after the warning.
        let may_survey = wait.survey.is_none()
            && now >= wait.survey_at
            && self.stall.told != Some(Growth::Fixed)
            && self.mtl.starved().is_some();
        if lasted < stall || !(may_survey || self.mtl.is_asked()) {
            return;
        }
        let Some((waiting, releasers)) = self.classify(wait, now) else { return };
        if lasted >= waiting.threshold(stall) {
            self.mtl.answer_questions(waiting, lasted, &releasers);
        }
        if may_survey && now - wait.timed_from >= waiting.threshold(stall) {
            self.mtl.begin_survey();
            wait.survey = Some(Survey::new(self.job().name(), waiting, releasers, now));
        }
    }

    /// How this rank waits, and the ranks that could release it. `None` if it is not waiting.
    fn classify(&mut self, wait: &Wait, now: Instant) -> Option<(Waiting, Vec<Ranks>)> {
        if !self.mtl.is_still() {
            return None;
        }
        let (then, used, polls) = wait.baseline?;
        let polls = self.stall.vain_polls - polls;
        if self.sleepers.are_absent() {
            if polls < FEWEST_POLLS {
                return None;
            }
        } else if let Some(releasers) = self.releasers() {
            let is_short = releasers.len() <= MOST_RUNS;
            return Some((Waiting::Blocked, if is_short { releasers } else { self.everybody() }));
        }
        let idle = IDLE_POLL.saturating_mul(polls.try_into().unwrap_or(u32::MAX));
        let is_idle = processor_time().saturating_sub(used) <= idle + (now - then) / IDLE_DIVISOR;
        Some((if is_idle { Waiting::Idle } else { Waiting::Busy }, self.everybody()))
    }

    fn advance_survey(&mut self, wait: &mut Wait, now: Instant) {
        let Some(survey) = &mut wait.survey else { return };
        for (link, reply) in self.mtl.take_replies() {
            survey.on_reply(self.name_behind(link), reply, now);
        }
        let questions = survey.next_questions();
        for name in survey.unanswered().to_vec() {
            match self.link_to_ask(name) {
                Ok(link) if questions.contains(&name) => self.mtl.ask(link),
                Ok(_) => {}
                Err(waiting) => survey.on_reply(name, Reply::Waited(waiting, Duration::MAX), now),
            }
        }
        let Some(finding) = survey.finding() else { return };
        wait.survey = None;
        let Finding::Stalled(waiting) = finding else { return };
        let stall = self.mtl.tuning().limits.stall;
        wait.survey_at = now + stall;
        if now - wait.timed_from >= waiting.threshold(stall) {
            wait.timed_from = now;
            self.grow_budget(waiting);
        }
    }

    /// The link to a rank, or else what to assume of it. Only a rank of another job can lack one.
    fn link_to_ask(&mut self, name: Name) -> Result<LinkId, Waiting> {
        match self.link_to(name) {
            // It will release nobody any more.
            Ok(link) if self.has_left(link) => Err(Waiting::Blocked),
            Ok(link) => Ok(link),
            Err(_) => Err(Waiting::Busy),
        }
    }

    /// Acts on a stall in which the weakest evidence of a deadlock is `waiting`.
    fn grow_budget(&mut self, waiting: Waiting) {
        let Some(link) = self.mtl.starved() else { return };
        let (held, sender) =
            (self.mtl.budget() as f64 / f64::from(1 << 20), self.describe_peer(link));
        let flooded = format!(
            "holds {held} MiB of messages that it has not received, and {sender} waits to send more"
        );
        const REMEDY: &str = "receive them sooner, or raise mtl_flowctl_max_budget";
        let growth = self.mtl.grow_budget();
        let outlook = match growth {
            Growth::Grown => "its budget for them now grows, up to mtl_flowctl_max_budget",
            Growth::Fixed => "mtl_flowctl_strict keeps it waiting",
            Growth::Exhausted if waiting == Waiting::Blocked => {
                self.fail(format_args!("{flooded}; {REMEDY}"))
            }
            // A rank that polls or has other threads may yet go on by itself.
            Growth::Exhausted => &format!("if the job does not go on, {REMEDY}"),
        };
        if self.stall.told.replace(growth) != Some(growth) {
            eprintln!("Skein MPI: {} {flooded}; {outlook}", self.describe_self());
        }
    }
}
