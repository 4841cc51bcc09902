//! Automatic recovery: the steps from a halted job to a running one. A state machine with no clock
//! or descriptor. It knows neither how a snapshot is read nor where a rank goes.
//!
//! | Phase | Lasts until |
//! |---|---|
//! | setup | the [`Job`](super::Job) has gathered the faults, and halts |
//! | terminate | every host has ended its ranks, or is given up |
//! | rebuild | a snapshot is chosen, every rank has a host, and the files are undone |
//! | restart | the ranks have joined |
//! | finish | they have restored their state |
//!
//! Each launch is a numbered *attempt*, and answers to an earlier one are ignored. A host that is
//! lost before the launch adds to the causes. Any fault after it begins another recovery.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::time::Duration;

use crate::proto::host::{Failure, Kind};
use crate::util::counted;

/// More causes than this are counted, and not listed.
const LISTED: usize = 3;
const PHASES: [&str; 5] = ["setup", "terminate", "rebuild", "restart", "finish"];

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub restarts: u32,
    /// The time that hosts get to end their ranks.
    pub terminate: Duration,
    /// The time limit of each later phase.
    pub phase: Duration,
    pub show_times: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RestartPoint {
    pub seq: u64,
    pub directory: PathBuf,
    /// For a snapshot of whole processes, the sets of ranks that must share a host.
    pub ties: Option<Vec<Vec<u32>>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Have every host end its ranks, and answer with [`Autor::on_cleared`].
    Clear {
        attempt: u32,
    },
    /// Find the last stable snapshot, and answer with [`Autor::on_chosen`].
    Choose {
        attempt: u32,
    },
    Say(String),
    Fail(Failure),
}

/// Why a job has halted.
#[derive(Debug, Clone)]
pub struct Faults {
    /// The failures, of which there is at least one: lost hosts first, and then ranks in order.
    pub failures: Vec<Failure>,
    /// When the first failure was noticed.
    pub since: Duration,
    /// Whether some rank had joined, so that the new ranks can be expected to join.
    pub uses_mpi: bool,
}

/// How far a restarted rank has come. A rank that has finalized counts as restored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Joined,
    Restored,
}

#[derive(Debug, PartialEq, Eq)]
enum Phase {
    /// The recovery waits for these nodes to end their ranks.
    Terminating(BTreeSet<u32>),
    Choosing,
    Placing,
    /// The recovery waits for two sets of ranks: those yet to join, and those yet to restore.
    Restarting([BTreeSet<u32>; 2]),
}

#[derive(Debug)]
struct Recovery {
    faults: Faults,
    phase: Phase,
    until: Duration,
    point: Option<RestartPoint>,
    /// When each of the [`PHASES`] has ended.
    ends: Vec<Duration>,
}

#[derive(Debug)]
pub struct Autor {
    limits: Limits,
    attempt: u32,
    lost: BTreeSet<u32>,
    recovery: Option<Recovery>,
    actions: VecDeque<Action>,
}

impl Autor {
    pub fn new(limits: Limits) -> Self {
        Self { limits, attempt: 0, lost: BTreeSet::new(), recovery: None, actions: VecDeque::new() }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// The number of the latest launch, or of the one being prepared. The first is 0.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    pub fn is_enabled(&self) -> bool {
        self.limits.restarts > 0
    }

    pub fn may_restart(&self) -> bool {
        self.attempt < self.limits.restarts
    }

    pub fn is_lost(&self, node: u32) -> bool {
        self.lost.contains(&node)
    }

    /// When [`tick`](Self::tick) is next due.
    pub fn deadline(&self) -> Option<Duration> {
        self.recovery.as_ref().map(|recovery| recovery.until)
    }

    /// `Some` if the ranks are to be launched now, with the snapshot to start from if there is one.
    pub fn wants_launch(&self) -> Option<Option<&RestartPoint>> {
        let recovery =
            self.recovery.as_ref().filter(|recovery| recovery.phase == Phase::Placing)?;
        Some(recovery.point.as_ref())
    }

    /// Begins the recovery of a job that has halted with ranks on these `nodes`.
    pub fn begin(&mut self, faults: Faults, nodes: impl Iterator<Item = u32>, now: Duration) {
        self.end(now);
        self.attempt += 1;
        let phase = Phase::Terminating(nodes.filter(|node| !self.is_lost(*node)).collect());
        let until = now + self.limits.terminate;
        self.recovery = Some(Recovery { faults, phase, until, point: None, ends: vec![now] });
        self.actions.push_back(Action::Clear { attempt: self.attempt });
        self.advance(now);
    }

    /// Bars a node from running ranks again. `failure` is given if ranks were running there.
    pub fn lose(&mut self, node: u32, failure: Option<Failure>, now: Duration) {
        self.lost.insert(node);
        match &mut self.recovery {
            None | Some(Recovery { phase: Phase::Restarting(_), .. }) => {}
            Some(Recovery { faults, .. }) => drop(faults.failures.splice(..0, failure)),
        }
        self.on_cleared(node, self.attempt, now);
    }

    pub fn on_cleared(&mut self, node: u32, attempt: u32, now: Duration) {
        if let Some(Recovery { phase: Phase::Terminating(nodes), .. }) = &mut self.recovery
            && attempt == self.attempt
        {
            nodes.remove(&node);
            self.advance(now);
        }
    }

    /// Takes the chosen snapshot: `None` if none was ever committed, and an error if none is good.
    pub fn on_chosen(
        &mut self,
        attempt: u32,
        choice: Result<Option<RestartPoint>, String>,
        now: Duration,
    ) {
        let is_awaited =
            |it: &&mut Recovery| it.phase == Phase::Choosing && attempt == self.attempt;
        let Some(recovery) = self.recovery.as_mut().filter(is_awaited) else { return };
        match choice {
            Ok(point) => {
                (recovery.point, recovery.phase) = (point, Phase::Placing);
                recovery.until = now + self.limits.phase;
            }
            Err(why) => self.fail(&why),
        }
    }

    /// The chosen snapshot has been refused, so [`on_chosen`](Self::on_chosen) is to follow again.
    pub fn choose_again(&mut self, now: Duration) {
        self.recovery.iter_mut().for_each(|recovery| recovery.phase = Phase::Choosing);
        self.prolong(now);
    }

    /// Restarts the timer of a phase that is making progress, such as the undoing of large files.
    pub fn prolong(&mut self, now: Duration) {
        self.recovery.iter_mut().for_each(|recovery| recovery.until = now + self.limits.phase);
    }

    /// Notes that the hosts have been told to start `size` ranks.
    pub fn on_launched(&mut self, size: u32, now: Duration) {
        let Some(recovery) = &mut self.recovery else { return };
        let awaited = [recovery.faults.uses_mpi, recovery.point.is_some()];
        let ranks = awaited.map(|is_awaited| (0..size).filter(|_| is_awaited).collect());
        (recovery.phase, recovery.until) = (Phase::Restarting(ranks), now + self.limits.phase);
        recovery.ends.push(now);
        self.advance(now);
    }

    pub fn on_progress(&mut self, rank: u32, progress: Progress, now: Duration) {
        if let Some(Recovery { phase: Phase::Restarting(ranks), .. }) = &mut self.recovery {
            for awaited in &mut ranks[..=progress as usize] {
                awaited.remove(&rank);
            }
            self.advance(now);
        }
    }

    /// Ends the job, because it cannot be restarted.
    pub fn fail(&mut self, why: &str) {
        let Some(Recovery { faults, .. }) = self.recovery.take() else { return };
        let message = format!("{}; cannot restart the job: {why}", faults.describe());
        self.actions.push_back(Action::Fail(Failure::new(faults.failures[0].status, message)));
    }

    /// Ends a recovery that is under way, since its attempt is over, and reports its faults.
    pub fn end(&mut self, now: Duration) {
        match self.recovery.take() {
            Some(recovery @ Recovery { phase: Phase::Restarting(_), .. }) => {
                self.report(recovery, now)
            }
            Some(Recovery { faults, .. }) => self.actions.push_back(Action::Say(faults.describe())),
            None => {}
        }
    }

    /// Handles a phase that has run out of time. `name` gives a node's name.
    pub fn tick(&mut self, now: Duration, name: impl Fn(u32) -> String) {
        let Some(recovery) = self.recovery.as_ref().filter(|it| it.until <= now) else { return };
        let overdue = |what| {
            let seconds = self.limits.phase.as_secs();
            format!("{what} within {seconds} s; errmgr_autor_timeout sets this limit")
        };
        match &recovery.phase {
            Phase::Terminating(nodes) => {
                let seconds = self.limits.terminate.as_secs();
                for node in nodes.clone() {
                    let message = format!("{} did not end its ranks in {seconds} s", name(node));
                    self.lose(node, Some(Failure::new(1, message)), now);
                }
            }
            Phase::Choosing => self.fail(&overdue("no snapshot could be read")),
            Phase::Placing => self.fail(&overdue("the spare hosts did not answer")),
            // The ranks are running. They may be slow or never ask for their state, which is no fault.
            Phase::Restarting(_) => self.end(now),
        }
    }

    /// Moves on to the next phase, if the present one has nobody left to wait for.
    fn advance(&mut self, now: Duration) {
        let Some(recovery) = &mut self.recovery else { return };
        match &recovery.phase {
            Phase::Terminating(nodes) if nodes.is_empty() => {
                (recovery.phase, recovery.until) = (Phase::Choosing, now + self.limits.phase);
                recovery.ends.push(now);
                self.actions.push_back(Action::Choose { attempt: self.attempt });
            }
            Phase::Restarting([joining, restoring]) if joining.is_empty() => {
                recovery.ends.resize(PHASES.len() - 1, now);
                if restoring.is_empty() {
                    self.end(now);
                }
            }
            _ => {}
        }
    }

    fn report(&mut self, Recovery { faults, phase, point, mut ends, .. }: Recovery, now: Duration) {
        let origin = point.map_or("the beginning".into(), |it| format!("snapshot {}", it.seq));
        let seconds = now.saturating_sub(faults.since).as_secs_f64();
        let late = match phase {
            Phase::Restarting([joining, restoring]) => joining.union(&restoring).count() as u32,
            _ => 0,
        };
        let outcome = match late {
            0 => format!("restarted from {origin} in {seconds:.2} s"),
            _ => format!(
                "{} had not resumed from {origin} after {seconds:.2} s",
                counted(late, "rank")
            ),
        };
        let (cause, attempt, most) = (faults.describe(), self.attempt, self.limits.restarts);
        let line = format!("{cause}; {outcome} (restart {attempt} of {most})");
        self.actions.push_back(Action::Say(line));
        if self.limits.show_times {
            ends.resize(PHASES.len(), now);
            let mut start = faults.since;
            let times = PHASES.iter().zip(ends).map(|(phase, end)| {
                let time = end.saturating_sub(std::mem::replace(&mut start, end));
                format!("{phase} {:.3} s", time.as_secs_f64())
            });
            let line = format!("restart {attempt}: {}", Vec::from_iter(times).join(", "));
            self.actions.push_back(Action::Say(line));
        }
    }
}

impl Faults {
    fn describe(&self) -> String {
        // A lost connection is only a symptom if there is any other failure.
        let mut causes =
            Vec::from_iter(self.failures.iter().filter(|it| it.kind != Kind::Unreachable));
        if causes.is_empty() {
            causes.extend(self.failures.first());
        }
        let listed = causes.iter().take(LISTED).map(|failure| failure.message.as_str());
        let listed = Vec::from_iter(listed).join("; ");
        match causes.len().saturating_sub(LISTED) {
            0 => listed,
            more => format!("{listed}; {}", counted(more as u32, "more failure")),
        }
    }
}
