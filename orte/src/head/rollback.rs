//! Rolls the job's files back for a restart. First all hosts check that the job can go back to its
//! snapshot, and only then do they undo its changes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use opal::help::Result;

use super::Head;
use crate::error;
use crate::plm::Plan;
use crate::proto::host::RollbackSpec;
use crate::proto::host::{Command, Findings, Restore, Setup, Step};
use crate::rmaps::Map;
use crate::sstore::cut;
use crate::sstore::{self, UNDONE};

/// A *gap* is a change to a file that the journal could not record, and it triggers a snapshot.
/// Such snapshots are at least this far apart, so that a job with many gaps still makes progress.
const BETWEEN_GAPS: Duration = Duration::from_secs(60);

/// How far the hosts have come in taking the files back.
pub enum Stage {
    Waiting,
    /// The rollback is refused for this reason, and no file has been changed.
    Refused(String),
    Done,
}

#[derive(Default)]
pub struct Rollbacks {
    run: Option<Run>,
    /// Why the record of changes has a gap, if a host has told of one.
    gap: Option<String>,
    /// The directory in which this restart sets aside what it undoes, and whether it holds any
    /// files.
    aside: (PathBuf, bool),
    /// The earliest time at which a gap may cause another snapshot.
    next_gap_snapshot: Duration,
    /// The lines about unwatched hosts that have been printed.
    told: BTreeSet<String>,
    /// Whether the program saves named state, and so is not saved as whole processes.
    pub is_named: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Checking,
    Undoing,
    Refreshing,
}

/// One phase of a rollback, which all hosts carry out and answer.
struct Run {
    /// The ranks of each node, and the snapshot.
    goal: (BTreeMap<u32, Vec<u32>>, Option<PathBuf>),
    rollback: RollbackSpec,
    epoch: u64,
    phase: Phase,
    awaited: BTreeSet<u32>,
    findings: BTreeMap<u32, Result<Findings, String>>,
}

impl Rollbacks {
    pub fn is_waiting(&self) -> bool {
        self.run.as_ref().is_some_and(|run| !run.awaited.is_empty())
    }

    pub fn has_answers(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.awaited.is_empty())
    }

    pub fn take_aside(&mut self) -> (PathBuf, bool) {
        std::mem::take(&mut self.aside)
    }

    pub fn on_answer(&mut self, node: u32, epoch: u64, result: Result<Findings, String>) {
        if let Some(run) = self.run.as_mut().filter(|run| run.epoch == epoch)
            && run.awaited.remove(&node)
        {
            run.findings.insert(node, result);
        }
    }

    pub fn lose(&mut self, node: u32) {
        if let Some(run) = &mut self.run {
            run.awaited.remove(&node);
        }
    }
}

impl Head<'_> {
    /// How the processes of a launch are watched, if the job can be restarted.
    pub(super) fn watch_setup(&self, plan: &Plan) -> Option<Setup> {
        Some(Setup {
            job: self.snapshots.intended()?.into(),
            epoch: self.snapshots.coordinator.epoch(),
            limit: plan.settings.sstore_base_undo_limit as u64,
            is_wanted: plan.settings.sstore_base_watch_files,
        })
    }

    /// Prints why a host does not watch files. Each line is printed once, whichever hosts send it.
    pub(super) fn on_unwatched(&mut self, line: &str) {
        if self.rollbacks.told.insert(line.into()) {
            self.output.say(line);
        }
    }

    /// Asks for a snapshot, because a host's journal is near its size limit or has a gap.
    pub(super) fn on_journal_full(&mut self, gap: Option<String>) {
        let now = self.started.elapsed();
        let Some(why) = gap else { return self.snapshots.coordinator.request_snapshot() };
        if self.rollbacks.next_gap_snapshot <= now {
            self.rollbacks.next_gap_snapshot = now + BETWEEN_GAPS;
            self.snapshots.coordinator.request_snapshot();
        }
        if self.rollbacks.gap.is_none() {
            self.output
                .say(&format!("{why}; no restart can undo that, until there is a new snapshot"));
            self.rollbacks.gap = Some(why);
        }
    }

    /// Takes the next step in bringing the files back to the snapshot in a sequence directory, or
    /// without one to the job's beginning, for the ranks of `map`.
    pub(super) fn roll_back(
        &mut self,
        plan: &Plan,
        map: &Map,
        sequence: Option<&Path>,
    ) -> Result<Stage> {
        let mut ranks = BTreeMap::<_, Vec<_>>::new();
        (0..).zip(&map.ranks).for_each(|(rank, at)| ranks.entry(at.node).or_default().push(rank));
        let goal = (ranks, sequence.map(Path::to_owned));
        let is_current = |run: &Run| run.goal == goal && run.findings.len() == goal.0.len();
        let Some(mut run) = self.rollbacks.run.take().filter(is_current) else {
            return Ok(self
                .check_hosts(plan, map, goal)
                .unwrap_or_else(|why| Stage::Refused(why.to_string())));
        };
        let (mut notices, mut has_changes) = (BTreeSet::new(), false);
        for (node, result) in std::mem::take(&mut run.findings) {
            let place = self.hosts.remote.as_ref().map(|_| format!("{}: ", self.hosts.name(node)));
            let findings = match result.map_err(|why| place.unwrap_or_default() + &why) {
                Ok(findings) => findings,
                Err(why) if run.phase == Phase::Checking => return Ok(Stage::Refused(why)),
                Err(why) => {
                    return Err(error!(
                        "{why}; nothing is lost, and ompi-restart goes on from here"
                    ));
                }
            };
            notices.extend(findings.notices);
            has_changes |= findings.has_changes;
        }
        notices.iter().for_each(|line| self.output.say(line));
        self.rollbacks.aside.1 |= has_changes && run.phase == Phase::Undoing;
        let next = match run.phase {
            Phase::Checking if has_changes => Some(Phase::Undoing),
            Phase::Undoing if run.goal.0.len() > 1 => Some(Phase::Refreshing),
            _ => None,
        };
        if let Some(phase) = next {
            self.send_step(Run { phase, ..run });
            return Ok(Stage::Waiting);
        }
        self.rollbacks.gap = None;
        self.snapshots.coordinator.next_epoch();
        Ok(Stage::Done)
    }

    /// Makes the head's own checks, and has the hosts make theirs.
    fn check_hosts(
        &mut self,
        plan: &Plan,
        map: &Map,
        goal: (BTreeMap<u32, Vec<u32>>, Option<PathBuf>),
    ) -> Result<Stage> {
        let sequence = goal.1.as_deref();
        self.check_streams(sequence)?;
        let is_lenient = match sequence {
            Some(sequence) => !sstore::peek(sequence)?.is_whole(),
            None => self.rollbacks.is_named,
        };
        let Some(job) = self.snapshots.global() else {
            let gap = self.rollbacks.gap.as_ref().filter(|_| !is_lenient);
            return gap.map_or(Ok(Stage::Done), |why| Err(error!("{why}")));
        };
        let keep = &plan.options.kept_files;
        sequence.filter(|_| !is_lenient).map_or(Ok(()), |it| cut::require_output(it, keep))?;
        if !self.rollbacks.aside.1 {
            let mut numbered = (1u32..).map(|number| job.join(UNDONE).join(number.to_string()));
            self.rollbacks.aside.0 = numbered.find(|it| !it.exists()).unwrap_or_default();
        }
        let node_infos = self.node_infos(map);
        let rollback = RollbackSpec {
            job: job.into(),
            cut: sequence.map(cut::read).transpose()?.flatten().unwrap_or(0),
            takes_shared: false,
            hosts: Some(
                goal.0.keys().map(|&node| node_infos[node as usize].hostname.clone()).collect(),
            ),
            keep: keep.iter().map(Into::into).collect(),
            is_lenient,
            has_gap: false,
        };
        let (epoch, awaited, findings) =
            (self.snapshots.coordinator.next_epoch(), BTreeSet::new(), BTreeMap::new());
        self.send_step(Run { goal, rollback, epoch, phase: Phase::Checking, awaited, findings });
        Ok(Stage::Waiting)
    }

    fn send_step(&mut self, mut run: Run) {
        // This host undoes the shared files if it takes part. It may be their server, which sees
        // them under other identities than its clients do.
        let nodes = || run.goal.0.keys().copied();
        let first = nodes().find(|&node| self.hosts.is_here(node)).or(nodes().next());
        for (&node, ranks) in &run.goal.0 {
            let step = match run.phase {
                Phase::Refreshing => Step::Refresh,
                Phase::Undoing => Step::Undo { aside: self.rollbacks.aside.0.clone().into() },
                Phase::Checking => Step::Check {
                    sequence: run.goal.1.clone().map(Into::into),
                    ranks: ranks.clone(),
                },
            };
            let takes_shared = Some(node) == first;
            let hosts = run.rollback.hosts.as_ref().filter(|_| takes_shared).cloned();
            let rollback = RollbackSpec { takes_shared, hosts, ..run.rollback.clone() };
            self.hosts.send(node, Command::Restore(Restore { rollback, epoch: run.epoch, step }));
            run.awaited.insert(node);
        }
        self.rollbacks.run = Some(run);
    }
}

/// The user's name for the point that a restart goes back to.
pub fn origin(sequence: Option<&Path>) -> String {
    let number = sequence.and_then(Path::file_name);
    number.map_or("the beginning".into(), |number| format!("snapshot {}", number.display()))
}
