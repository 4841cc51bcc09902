//! Decides when the budget for unexpected messages must grow: only if the job cannot go on
//! otherwise. It times this rank's wait, answers the surveys of other ranks, and runs its own.

mod livelock;
mod partners;

use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use opal::btl::LinkId;
use orte::proto::name::Name;
use orte::proto::note::{self, Ranks};

use crate::core::{Awaited, Core};
use crate::diagnosis;
use crate::mtl::{Finding, FlowControl, Growth, Mtl, Reply, Survey, Surveys, Waiting};
use crate::request::Envelope;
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
    polls: Polls,
    wait: Option<Wait>,
    hold_up: Option<HoldUp>,
    /// The last warning, if any: the outcome of a stall, or `Some(None)` for a long hold-up.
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

/// Forgets the times of the present wait, since a restored process has other clocks.
pub(crate) fn on_restore(core: &mut Core) {
    (watch(core).wait, watch(core).hold_up) = (None, None);
}

fn watch(core: &mut Core) -> &mut StallWatch {
    core.upper.get_mut()
}

/// Notes a probe that found nothing.
pub(crate) fn on_empty_probe(core: &mut Core, pattern: Envelope) {
    watch(core).polls.probed(pattern);
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map_or(Duration::ZERO, Duration::from)
}

/// Notes that the program is waiting, in a call that sleeps or by polling.
#[cold]
pub(crate) fn on_long_wait(core: &mut Core) {
    core.mtl.use_spare_budget();
    // Messages that complete nothing do not end the one blocked call of a single thread.
    let is_blocked = !core.wait_policy.threaded
        && core.sleepers.awaited().any(|awaited| !awaited.may_be_a_poll());
    let mark = (core.sleepers.long_waits, if is_blocked { 0 } else { core.mtl.activity() });
    let now = Instant::now();
    let current = watch(core).wait.take().filter(|wait| wait.mark == mark);
    let is_new = current.is_none();
    let mut wait = current.unwrap_or_else(|| Wait::new(mark, now));
    livelock::watch_for_livelock(core, now - wait.since, now);
    if is_new {
        watch(core).polls.clear();
    }
    if now >= wait.examine_at {
        wait.examine_at = now + EXAMINE_EVERY;
        wait.baseline.get_or_insert_with(|| (now, processor_time(), core.sleepers.empty_polls));
        examine(core, &mut wait, now);
    }
    if wait.survey.is_some() {
        advance_survey(core, &mut wait, now);
    }
    watch(core).wait = Some(wait);
}

/// Notes a pause between two polls of a remote lock, or a wait for a one-sided operation. The
/// latter may be a way to poll, but is more likely to be work.
#[cold]
pub(crate) fn on_remote_poll(core: &mut Core, awaited: Awaited) {
    watch(core).polls.for_anybody = true;
    if matches!(awaited, Awaited::Outside) {
        core.sleepers.empty_polls += 1;
        on_long_wait(core);
    } else {
        livelock::watch_for_livelock(core, Duration::ZERO, Instant::now());
    }
}

/// The ranks that wait for our budget.
fn held_up_senders(core: &mut Core) -> Vec<Name> {
    core.mtl.deferred_links().into_iter().map(|link| core.peer_of(link)).collect()
}

/// Answers the open questions and starts a survey, if the wait has lasted long enough.
fn examine(core: &mut Core, wait: &mut Wait, now: Instant) {
    let (stall, lasted) = (core.mtl.limits().stall, now - wait.since);
    // With a fixed budget there is nothing to find out after the warning.
    let may_survey = wait.survey.is_none()
        && now >= wait.survey_at
        && watch(core).told != Some(Some(Growth::Fixed))
        && core.mtl.oldest_deferred_link().is_some();
    if lasted < stall || !(may_survey || core.mtl.is_asked()) {
        return;
    }
    let Some((waiting, releasers)) = classify(core, wait, now) else { return };
    // A late rank often listens for any message meanwhile, so that is weak evidence of a deadlock.
    // It counts in full only for a rank that holds up senders itself.
    let told = match (waiting, &releasers) {
        (Waiting::Idle, None) if core.mtl.oldest_deferred_link().is_none() => Waiting::Uncertain,
        _ => waiting,
    };
    let releasers = releasers.filter(|runs| runs.len() <= MOST_RUNS);
    let releasers = releasers.unwrap_or_else(|| diagnosis::all_known_ranks(core));
    if lasted >= told.threshold(stall) {
        core.mtl.answer_questions(told, lasted, &releasers);
    }
    if may_survey && now - wait.timed_from >= waiting.threshold(stall) {
        core.mtl.begin_survey();
        wait.survey = Some(Survey::new(core.job().name(), waiting, releasers, now));
    }
}

/// How this rank waits, and the ranks that could release it if it has named them. Returns `None` if
/// the rank is not waiting.
fn classify(core: &mut Core, wait: &Wait, now: Instant) -> Option<(Waiting, Option<Vec<Ranks>>)> {
    if !core.mtl.has_no_transfers() {
        return None;
    }
    let (then, used, polls) = wait.baseline?;
    let polls = core.sleepers.empty_polls - polls;
    if core.sleepers.is_empty() {
        if polls < FEWEST_POLLS {
            return None;
        }
    } else if let Some(releasers) = diagnosis::awaited_ranks(core) {
        return Some((Waiting::Blocked, Some(releasers)));
    }
    let idle = IDLE_POLL.saturating_mul(polls.try_into().unwrap_or(u32::MAX));
    let is_idle = processor_time().saturating_sub(used) <= idle + (now - then) / IDLE_DIVISOR;
    let partners = partners::current_partners(core);
    // A receiver that asks for a sender which it holds up counts as idle, even if it computes
    // meanwhile.
    let is_idle = is_idle || holds_up_one_of(core, &partners);
    let named = (!partners.anybody && !partners.named.is_empty()).then_some(partners.named);
    Some((if is_idle { Waiting::Idle } else { Waiting::Uncertain }, named.map(note::runs)))
}

/// Whether this process holds up a sender that is among the `partners` it has named.
fn holds_up_one_of(core: &mut Core, partners: &partners::Partners) -> bool {
    held_up_senders(core).iter().any(|name| partners.named.contains(name))
}

fn advance_survey(core: &mut Core, wait: &mut Wait, now: Instant) {
    let Some(survey) = &mut wait.survey else { return };
    for (link, reply) in core.mtl.take_replies() {
        survey.on_reply(core.peer_of(link), reply, now);
    }
    let questions = survey.next_questions();
    for name in survey.unanswered().to_vec() {
        match link_to_ask(core, name) {
            Ok(link) if questions.contains(&name) => core.mtl.ask_peer(link),
            Ok(_) => {}
            Err(waiting) => survey.on_reply(name, Reply::Waited(waiting, Duration::MAX), now),
        }
    }
    let Some(finding) = survey.finding() else { return };
    // A larger budget cannot help a wait that depends on none of the senders. If all ranks are
    // blocked the budget grows all the same, since no deadlock is reported while a sender may still
    // go on.
    let would_help = finding == Finding::Stalled(Waiting::Blocked)
        || held_up_senders(core).into_iter().any(|name| survey.has_reached(name));
    wait.survey = None;
    let Finding::Stalled(waiting) = finding else { return };
    let stall = core.mtl.limits().stall;
    wait.survey_at = now + stall;
    if would_help && now - wait.timed_from >= waiting.threshold(stall) {
        wait.timed_from = now;
        grow_budget(core, waiting);
    }
}

/// The link to a rank, or else what to assume of it. Only a rank of another job can lack one.
fn link_to_ask(core: &mut Core, name: Name) -> Result<LinkId, Waiting> {
    match core.link_to(name) {
        // A rank that has left will release nobody any more.
        Ok(link) if core.has_left(link) => Err(Waiting::Blocked),
        Ok(link) => Ok(link),
        Err(_) => Err(Waiting::Uncertain),
    }
}

/// Acts on a stall in which the weakest evidence of a deadlock is `waiting`.
fn grow_budget(core: &mut Core, waiting: Waiting) {
    const REMEDY: &str = "receive them sooner, or raise mtl_flowctl_max_budget";
    let Some(flood) = describe_flood(core) else { return };
    let spill = waiting != Waiting::Blocked && core.mtl.limits().cap.is_some();
    let growth = core.mtl.grow_budget(spill);
    let outlook = match growth {
        Growth::Grown => "its budget for them now grows, up to mtl_flowctl_max_budget",
        Growth::Fixed => "mtl_flowctl_strict keeps it waiting",
        Growth::Exhausted if waiting == Waiting::Blocked => {
            core.fail(format_args!("{flood}; {REMEDY}"))
        }
        // A rank that polls or has other threads may yet go on by itself.
        Growth::Exhausted => &format!("if the job does not go on, {REMEDY}"),
    };
    warn(core, Some(growth), &flood, outlook);
}

fn describe_flood(core: &mut Core) -> Option<String> {
    let link = core.mtl.oldest_deferred_link()?;
    let (held, sender) =
        (core.mtl.limits().budget as f64 / f64::from(1 << 20), core.describe_peer(link));
    Some(format!(
        "holds {held} MiB of messages that it has not received, and {sender} waits to send more"
    ))
}

/// Prints a warning, unless the last one was of the same `kind`.
fn warn(core: &mut Core, kind: Option<Growth>, flood: &str, outlook: &str) {
    if watch(core).told.replace(kind) != Some(kind) {
        eprintln!("Skein MPI: {} {flood}; {outlook}", core.describe_self());
    }
}
