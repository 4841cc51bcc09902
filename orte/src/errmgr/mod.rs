//! The life of a job: who has joined, when a fence is complete, what failed first, and how the rest
//! is ended. A state machine with no clock or descriptor: events and the time since launch go in,
//! commands and a deadline come out.
//!
//! A rank may run several MPI programs one after another. The Nth programs of all ranks form
//! *round* N, which they see as a job of its own.
//!
//! Spawned processes are ranks too, numbered on from the last. `worlds` tells them apart.
//!
//! A job that may be restarted does not end after a fault. It *halts*, and `autor` takes over.

pub mod autor;
mod store;
#[cfg(test)]
mod tests;
mod worlds;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use nix::sys::signal::Signal;

use self::autor::Faults;
use self::worlds::World;
pub use self::worlds::{EXTERNAL_REQUESTER, Stage};
use crate::proto::host::{Command, Event, Exit, Failure, Kind};
use crate::proto::name::JobId;
use crate::proto::rank::{Reply, Request, abort_status};

/// After a rank fails, the others get this long to write their last output and exit by themselves.
const SETTLE: Duration = Duration::from_millis(200);
/// How long other faults are gathered before a job halts.
const WINDOW: Duration = Duration::from_millis(20);
/// A rank whose MPI process vanished gets this long to exit, since its status tells more.
const AWAIT_EXIT: Duration = Duration::from_secs(1);
/// The user is told if the ranks' descendants hold the output open this long after the last exit.
const LINGER: Duration = Duration::from_secs(3);
const KILLED: u8 = 128 + libc::SIGKILL as u8;
const TIMEOUT_STATUS: u8 = 110;

#[derive(Debug, Default, Clone, Copy)]
pub struct Rules {
    pub timeout: Option<Duration>,
    /// The time between SIGTERM and SIGKILL.
    pub kill_after: Duration,
    pub end_on_non_zero: bool,
    pub require_finalize: bool,
    /// Whether a fault halts the job instead of ending it.
    pub may_restart: bool,
    /// In a job with more ranks than this, a fence delivers only the values of a rank's own node.
    pub direct_modex_cutoff: u32,
    /// Whether the ranks must encrypt their traffic between hosts.
    pub encrypts: bool,
}

/// What the ranks of one node are told about it.
#[derive(Debug, Clone)]
pub struct NodeInfo {
    pub hostname: String,
    pub oversubscribed: bool,
}

#[derive(Debug, Default)]
struct Rank {
    /// The index of the rank's world.
    world: usize,
    app: u32,
    node: u32,
    /// How many rounds the rank has finished. A `joined` rank is in the round after those.
    round: u32,
    joined: bool,
    /// Whether the rank last joined through PMI, on another MPI library.
    by_pmi: bool,
    exited: bool,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Phase {
    #[default]
    Running,
    /// This rank failed first, but we do not know how yet.
    AwaitingExit(u32),
    Settling,
    /// A fault has halted the job. The ranks' events are ignored, since the ranks will be replaced.
    Halted,
    Terminating,
    Lingering,
    Over,
}

#[derive(Debug, Default)]
pub struct Job {
    id: JobId,
    universe_size: u32,
    worlds: Vec<World>,
    /// The nodes that have had ranks.
    hosts: BTreeSet<u32>,
    /// Of the launches on all nodes, how many have running ranks, and how many have output open.
    running: usize,
    with_open_output: usize,
    rules: Rules,
    ranks: Vec<Rank>,
    phase: Phase,
    /// When the phase ends by itself.
    until: Option<Duration>,
    cause: Option<Failure>,
    /// The lowest rank that exited with a non-zero status without ending the job, and its failure.
    tolerated: Option<(u32, Failure)>,
    interrupted: bool,
    /// How long the job outlives its time limit, so that the ranks' stacks can be read.
    pub grace_period: Duration,
    /// The faults so far by rank, with lost hosts under `None`, and the time of the first.
    faults: BTreeMap<Option<u32>, Vec<Failure>>,
    failed_at: Duration,
    /// The signals that `mpirun` has forwarded. A rank that dies of one is not restarted.
    forwarded: BTreeSet<i32>,
    /// For each spawn, when to warn the user that it is slow, and the index of its world.
    slow_spawns: VecDeque<(Duration, usize)>,
    commands: Vec<Command>,
    notices: Vec<String>,
}

impl Job {
    /// A job with no ranks yet. Its time limit runs from now.
    pub fn new(id: JobId, rules: Rules) -> Self {
        Self { id, rules, ..Self::default() }
    }

    /// Gives the job its ranks, each as its program and its index in `node_infos`.
    pub fn place(
        &mut self,
        ranks: impl Iterator<Item = (u32, u32)>,
        node_infos: Vec<NodeInfo>,
        universe_size: u32,
    ) {
        self.populate(self.id, ranks, node_infos, None);
        self.universe_size = universe_size;
    }

    /// Makes a halted job a new one with no ranks. Its time limit runs on.
    pub fn renew(&mut self, id: JobId, may_restart: bool) {
        *self = Self::new(id, Rules { may_restart, ..self.rules });
    }

    /// The faults that have halted the job. They are returned only once.
    pub fn take_faults(&mut self) -> Option<Faults> {
        (self.is_halted() && !self.faults.is_empty()).then(|| Faults {
            failures: std::mem::take(&mut self.faults).into_values().flatten().collect(),
            since: self.failed_at,
            uses_mpi: self.ranks.iter().any(|rank| rank.joined || rank.round > 0),
        })
    }

    pub fn is_halted(&self) -> bool {
        self.phase == Phase::Halted
    }

    pub fn expect_signal(&mut self, signal: i32) {
        self.forwarded.insert(signal);
    }

    pub fn id(&self) -> JobId {
        self.id
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.commands)
    }

    /// Lines that tell the user why the job is waiting.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    /// When [`tick`](Self::tick) is next due.
    pub fn deadline(&self) -> Option<Duration> {
        let spawn = self.slow_spawns.front().map(|&(due, _)| due);
        let limit = self.rules.timeout.map(|limit| limit + self.grace_period);
        self.until.into_iter().chain(limit).chain(spawn).min()
    }

    /// When the job's time runs out, or `None` if it has no limit or the limit has passed.
    pub fn time_limit(&self) -> Option<Duration> {
        self.rules.timeout
    }

    pub fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    /// Whether a signal or the time limit has asked for the end.
    pub fn is_interrupted(&self) -> bool {
        self.interrupted
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.cause.as_ref().or(self.tolerated.as_ref().map(|(_, failure)| failure))
    }

    pub fn handle(&mut self, event: Event, now: Duration) {
        match event {
            Event::Failed(failure) if failure.kind == Kind::Fault && self.can_halt() => {
                self.fail_at(None, failure, now)
            }
            Event::Failed(failure) if failure.kind == Kind::Fault && self.is_halted() => {
                // Once the faults have been taken, `autor` records a lost host itself.
                if self.faults.is_empty() {
                    return;
                }
                self.faults.entry(None).or_default().push(failure);
            }
            // Even at the very end, a lost host may have taken output with it.
            Event::Failed(failure) => self.interrupt(failure, now),
            _ if self.is_over() || self.is_halted() => {}
            event if self.on_failed_spawn(&event) => {}
            Event::Request { rank, request } => self.on_request(rank, request, now),
            Event::JoinedByPmi { rank } => self.join(rank, true, now),
            Event::Vanished { rank } => self.on_vanished(rank, now),
            Event::Exited { rank, exit } => self.on_exited(rank, exit, now),
            Event::AllExited => {
                self.running = self.running.saturating_sub(1);
                if self.running == 0 && self.phase == Phase::Running {
                    self.enter(Phase::Lingering, now + LINGER);
                }
            }
            Event::Quiet if self.with_open_output > 1 => self.with_open_output -= 1,
            Event::Quiet if self.will_halt() => self.halt(),
            Event::Quiet => self.finish(),
            // The other events do not concern the life of the job.
            _ => {}
        }
    }

    pub fn tick(&mut self, now: Duration) {
        if let Some(limit) = self.rules.timeout.take_if(|limit| *limit + self.grace_period <= now) {
            let seconds = limit.as_secs_f64();
            let message = format!("the job timed out after {seconds} s; --timeout sets this limit");
            self.interrupted = true;
            self.interrupt(Failure::new(TIMEOUT_STATUS, message), now);
        }
        self.report_slow_spawns(now);
        if self.until.take_if(|until| *until <= now).is_some() {
            match self.phase {
                Phase::AwaitingExit(rank) => self.interrupt(self.unfinalized(rank), now),
                Phase::Settling if self.will_halt() => self.halt(),
                Phase::Settling => self.terminate(now),
                Phase::Terminating => self.finish(),
                Phase::Lingering => self.notices.push(
                    "the ranks have exited; waiting for their background processes, which still \
                     have the job's output open (redirect that output to let the job end first)"
                        .into(),
                ),
                Phase::Running | Phase::Halted | Phase::Over => {}
            }
        }
    }

    /// Ends the job because `mpirun` got a signal. After a second one, it does not wait for the
    /// ranks.
    pub fn on_signal(&mut self, signal: i32, now: Duration) {
        if std::mem::replace(&mut self.interrupted, true) {
            return self.finish();
        }
        let message = format!("the job was ended by {}", signal_name(signal));
        self.interrupt(Failure::new(128 + signal as u8, message), now);
    }

    /// Kills the ranks at once and prints nothing, because `mpirun` itself was killed.
    pub fn on_mpirun_killed(&mut self) {
        self.interrupted = true;
        self.cause = Some(Failure::new(KILLED, ""));
        self.finish();
    }

    /// Ends the job at once, for a reason that no rank has caused.
    pub fn interrupt(&mut self, failure: Failure, now: Duration) {
        if self.will_halt() {
            self.cause = None;
        }
        self.cause.get_or_insert(failure);
        if self.ranks.is_empty() || self.is_halted() {
            self.finish();
        } else if !matches!(self.phase, Phase::Terminating | Phase::Over) {
            self.terminate(now);
        }
    }

    fn on_request(&mut self, rank: u32, request: Request, now: Duration) {
        let (ranks, reply) = match request {
            Request::Join { .. } => return self.join(rank, false, now),
            Request::Fence { values } => {
                self.arrive(rank, values);
                return self.check_fences(now);
            }
            Request::Fetch { rank: other } => (vec![rank], self.fetch(rank, other)),
            Request::Attach { .. } | Request::Spawn(_) | Request::Service(_) | Request::Note(_) => {
                return;
            }
            Request::Finalize => {
                tracing::info!("rank {rank} finalized");
                self.leave(rank, now);
                (vec![rank], Reply::Done)
            }
            Request::Abort { code, message } => {
                self.fail(rank, self.aborted(rank, code, &message), now);
                // MPICH returns from MPI_Abort, and counts on its launcher to end it at once.
                let is_settling = self.phase == Phase::Settling && !self.will_halt();
                if self.ranks[rank as usize].by_pmi && is_settling {
                    self.terminate(now);
                }
                (vec![rank], Reply::Done)
            }
            Request::Unreachable { message } => {
                let failure =
                    Failure { kind: Kind::Unreachable, ..self.aborted(rank, 1, &message) };
                self.fail(rank, failure, now);
                (vec![rank], Reply::Done)
            }
        };
        self.commands.push(Command::Reply { ranks, reply });
    }

    fn aborted(&self, rank: u32, code: i32, message: &str) -> Failure {
        let message = match message.trim_end() {
            "" => format!("{} aborted with code {code}", self.name(rank)),
            message if self.is_spawned(rank) => {
                format!("a spawned job on {}: {message}", self.hostname(rank))
            }
            message if self.hosts.len() > 1 && !message.contains(self.hostname(rank)) => {
                format!("{}: {message}", self.hostname(rank))
            }
            message => message.into(),
        };
        Failure::new(abort_status(code), message)
    }

    fn leave(&mut self, rank: u32, now: Duration) {
        let state = &mut self.ranks[rank as usize];
        (state.round, state.joined) = (state.round + 1, false);
        self.worlds[state.world].note_leaver(rank, state.round);
        self.check_fences(now);
    }

    fn on_vanished(&mut self, rank: u32, now: Duration) {
        if !self.rules.require_finalize {
            self.leave(rank, now);
        } else if self.ranks[rank as usize].exited {
            self.fail(rank, self.unfinalized(rank), now);
        } else if self.phase == Phase::Running {
            self.enter(Phase::AwaitingExit(rank), now + AWAIT_EXIT);
        }
    }

    fn on_exited(&mut self, rank: u32, exit: Exit, now: Duration) {
        tracing::info!("rank {rank} ended: {exit:?}");
        let state = &mut self.ranks[rank as usize];
        state.exited = true;
        self.worlds[state.world].note_leaver(rank, u32::MAX);
        let unfinalized =
            state.joined && self.rules.require_finalize || self.phase == Phase::AwaitingExit(rank);
        let name = self.name(rank);
        match exit {
            Exit::Signal(signal) => {
                let message = format!("{name} was killed by {}", signal_name(signal));
                let kind = if self.forwarded.contains(&signal) { Kind::Final } else { Kind::Fault };
                self.fail(rank, Failure { kind, ..Failure::new(128 + signal as u8, message) }, now);
            }
            Exit::Status(0) if unfinalized => self.fail(rank, self.unfinalized(rank), now),
            Exit::Status(0) => {}
            Exit::Status(status) => {
                let failure = Failure::new(status, format!("{name} exited with status {status}"));
                if self.rules.end_on_non_zero || unfinalized {
                    self.fail(rank, failure, now);
                } else if self.tolerated.as_ref().is_none_or(|(lowest, _)| rank < *lowest) {
                    self.tolerated = Some((rank, failure));
                }
            }
        }
        self.check_absence(rank, now);
        self.check_fences(now);
    }

    /// Records a rank's failure as the job's cause, unless another came first.
    fn fail(&mut self, rank: u32, failure: Failure, now: Duration) {
        self.fail_at(Some(rank), failure, now);
    }

    /// Records a rank's failure, or with `None` a host's, and decides whether it is the job's cause.
    fn fail_at(&mut self, rank: Option<u32>, failure: Failure, now: Duration) {
        let is_news = rank.is_none() || !self.faults.contains_key(&rank);
        let is_cause = match (self.phase, &self.cause) {
            (Phase::Running | Phase::Lingering, _) => true,
            (Phase::AwaitingExit(awaited), _) => rank.is_none_or(|rank| rank == awaited),
            (Phase::Settling, Some(cause)) if self.can_halt() && is_news => match cause.kind {
                Kind::Fault => false,
                Kind::Unreachable => failure.kind != Kind::Unreachable,
                // A rank may abort because its peer was killed, before the kill is reported. No
                // abort causes a SIGKILL, so the kill replaces the abort as the cause.
                Kind::Final => failure.kind == Kind::Fault && failure.status == KILLED,
            },
            _ => false,
        };
        if failure.kind != Kind::Final && is_news {
            self.faults.entry(rank).or_default().push(failure.clone());
        }
        if is_cause {
            let halts = failure.kind == Kind::Fault && self.can_halt();
            if self.cause.replace(failure).is_none() {
                self.failed_at = now;
            }
            self.enter(Phase::Settling, now + if halts { WINDOW } else { SETTLE });
        }
    }

    fn can_halt(&self) -> bool {
        let is_live =
            matches!(self.phase, Phase::Running | Phase::AwaitingExit(_) | Phase::Settling);
        self.rules.may_restart && is_live && !self.ranks.is_empty()
    }

    fn will_halt(&self) -> bool {
        self.can_halt() && self.cause.as_ref().is_some_and(|cause| cause.kind != Kind::Final)
    }

    fn halt(&mut self) {
        (self.phase, self.until, self.cause) = (Phase::Halted, None, None);
    }

    fn terminate(&mut self, now: Duration) {
        // A stopped process acts on SIGTERM only once it runs again.
        self.commands.extend([libc::SIGTERM, libc::SIGCONT].map(Command::Signal));
        self.enter(Phase::Terminating, now + self.rules.kill_after);
    }

    fn finish(&mut self) {
        if !self.is_over() {
            self.commands.push(Command::Finish { strays: self.cause.is_some() });
            (self.phase, self.until) = (Phase::Over, None);
        }
    }

    fn enter(&mut self, phase: Phase, until: Duration) {
        (self.phase, self.until) = (phase, Some(until));
    }

    fn unfinalized(&self, rank: u32) -> Failure {
        Failure::new(1, format!("{} exited without calling MPI_Finalize", self.name(rank)))
    }
}

fn signal_name(signal: i32) -> String {
    match Signal::try_from(signal) {
        Ok(known) => format!("signal {signal} ({known})"),
        Err(_) => format!("signal {signal}"),
    }
}
