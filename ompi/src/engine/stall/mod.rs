//! Decides when the budget for unexpected messages must grow: only if the job cannot go on
//! otherwise. It times this rank's wait, answers the surveys of other ranks, and runs its own.

mod livelock;
mod partners;

use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use opal::btl::LinkId;
use orte::proto::name::Name;
use orte::proto::note::{self, Ranks};

use super::{Awaited, State};
use crate::mtl::{Finding, Growth, Reply, Survey, Waiting};
use livelock::HoldUp;
use partners::Polls;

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
    pub polls: Polls,
    wait: Option<Wait>,
    hold_up: Option<HoldUp>,
    /// What the user has been told last, if anything: the outcome of a stall, or only of a hold-up.
    told: Option<Option<Growth>>,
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
        (self.wait, self.hold_up) = (None, None);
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
        let is_blocked = !self.wait_policy.threaded
            && self.sleepers.awaited().any(|awaited| !awaited.may_be_a_poll());
        let mark = (self.stall.long_waits, if is_blocked { 0 } else { self.mtl.activity() });
        let now = Instant::now();
        let current = self.stall.wait.take().filter(|wait| wait.mark == mark);
        let is_new = current.is_none();
        let mut wait = current.unwrap_or_else(|| Wait::new(mark, now));
        self.watch_for_livelock(now - wait.since, now);
        if is_new {
            self.stall.polls.clear();
        }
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

    /// Notes a pause between two polls of a remote lock, or a wait for a one-sided operation. The
    /// latter may be a way to poll, but is more likely to be work.
    #[cold]
    pub(super) fn note_remote_poll(&mut self, awaited: Awaited) {
        self.stall.polls.for_anybody = true;
        if matches!(awaited, Awaited::Outside) {
            self.stall.vain_polls += 1;
            self.watch_for_stall();
        } else {
            self.watch_for_livelock(Duration::ZERO, Instant::now());
        }
    }

    /// The ranks that wait for our budget.
    fn held_up_senders(&mut self) -> Vec<Name> {
        self.mtl.starved_links().into_iter().map(|link| self.name_behind(link)).collect()
    }

    /// Answers the open questions and starts a survey, if the wait has lasted long enough.
    fn examine(&mut self, wait: &mut Wait, now: Instant) {
        let (stall, lasted) = (self.mtl.tuning().limits.stall, now - wait.since);
        // With a fixed budget there is nothing to find out after the warning.
        let may_survey = wait.survey.is_none()
            && now >= wait.survey_at
            && self.stall.told != Some(Some(Growth::Fixed))
            && self.mtl.starved().is_some();
        if lasted < stall || !(may_survey || self.mtl.is_asked()) {
            return;
        }
        let Some((waiting, releasers)) = self.classify(wait, now) else { return };
        // A late rank often listens for any message meanwhile. A receiver is judged by its senders.
        let told = match (waiting, &releasers) {
            (Waiting::Idle, None) if self.mtl.starved().is_none() => Waiting::Uncertain,
            _ => waiting,
        };
        let releasers = releasers.filter(|runs| runs.len() <= MOST_RUNS);
        let releasers = releasers.unwrap_or_else(|| self.everybody());
        if lasted >= told.threshold(stall) {
            self.mtl.answer_questions(told, lasted, &releasers);
        }
        if may_survey && now - wait.timed_from >= waiting.threshold(stall) {
            self.mtl.begin_survey();
            wait.survey = Some(Survey::new(self.job().name(), waiting, releasers, now));
        }
    }

    /// How this rank waits, and the ranks that could release it if it has named them. `None` if it is
    /// not waiting.
    fn classify(&mut self, wait: &Wait, now: Instant) -> Option<(Waiting, Option<Vec<Ranks>>)> {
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
            return Some((Waiting::Blocked, Some(releasers)));
        }
        let idle = IDLE_POLL.saturating_mul(polls.try_into().unwrap_or(u32::MAX));
        let is_idle = processor_time().saturating_sub(used) <= idle + (now - then) / IDLE_DIVISOR;
        let partners = self.current_partners();
        // Computing explains nothing for a receiver that asks for a sender which it holds up.
        let is_idle = is_idle || self.holds_up_one_of(&partners);
        let named = (!partners.anybody && !partners.named.is_empty()).then_some(partners.named);
        Some((if is_idle { Waiting::Idle } else { Waiting::Uncertain }, named.map(note::runs)))
    }

    /// Whether this process holds up a sender that is among the `partners` it has named.
    fn holds_up_one_of(&mut self, partners: &partners::Partners) -> bool {
        self.held_up_senders().iter().any(|name| partners.named.contains(name))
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
        // A larger budget cannot help a wait that depends on none of the senders. If all are blocked
        // it grows all the same, since the senders must come to rest for a deadlock report.
        let would_help = finding == Finding::Stalled(Waiting::Blocked)
            || self.held_up_senders().into_iter().any(|name| survey.has_reached(name));
        wait.survey = None;
        let Finding::Stalled(waiting) = finding else { return };
        let stall = self.mtl.tuning().limits.stall;
        wait.survey_at = now + stall;
        if would_help && now - wait.timed_from >= waiting.threshold(stall) {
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
            Err(_) => Err(Waiting::Uncertain),
        }
    }

    /// Acts on a stall in which the weakest evidence of a deadlock is `waiting`.
    fn grow_budget(&mut self, waiting: Waiting) {
        const REMEDY: &str = "receive them sooner, or raise mtl_flowctl_max_budget";
        let Some(flood) = self.describe_flood() else { return };
        if waiting != Waiting::Blocked && self.mtl.tuning().limits.cap.is_some() {
            self.mtl.start_spilling();
        }
        let growth = self.mtl.grow_budget();
        let outlook = match growth {
            Growth::Grown => "its budget for them now grows, up to mtl_flowctl_max_budget",
            Growth::Fixed => "mtl_flowctl_strict keeps it waiting",
            Growth::Exhausted if waiting == Waiting::Blocked => {
                self.fail(format_args!("{flood}; {REMEDY}"))
            }
            // A rank that polls or has other threads may yet go on by itself.
            Growth::Exhausted => &format!("if the job does not go on, {REMEDY}"),
        };
        self.warn(Some(growth), &flood, outlook);
    }

    fn describe_flood(&mut self) -> Option<String> {
        let link = self.mtl.starved()?;
        let (held, sender) =
            (self.mtl.budget() as f64 / f64::from(1 << 20), self.describe_peer(link));
        Some(format!(
            "holds {held} MiB of messages that it has not received, and {sender} waits to send more"
        ))
    }

    /// Prints a warning, unless the last one was of the same `kind`.
    fn warn(&mut self, kind: Option<Growth>, flood: &str, outlook: &str) {
        if self.stall.told.replace(kind) != Some(kind) {
            eprintln!("Skein MPI: {} {flood}; {outlook}", self.describe_self());
        }
    }
}
