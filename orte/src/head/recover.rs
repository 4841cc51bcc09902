//! Carries out what [`Autor`] decides: it clears the hosts, has a snapshot chosen, and launches the
//! job again.

use std::time::Duration;

use opal::help::Result;

use super::Head;
use super::rollback::Stage;
use super::snapshot_search::SnapshotSearch;
use crate::errmgr::autor::{Action, Autor, Limits, Progress, RestartPoint};
use crate::error;
use crate::plm::Plan;
use crate::proto::host::{Command, Event, Failure, Kind};
use crate::proto::name::JobId;
use crate::proto::rank::Request;
use crate::proto::snapc::{Note, Report};
use crate::rmaps::{self, Map};
use crate::util::counted;

/// How often a job that takes snapshots is restarted, unless the user gives a number.
const USUAL_RESTARTS: u32 = 3;
/// A host gets the heartbeat timeout plus this time to end its ranks.
const KILL_MARGIN: Duration = Duration::from_secs(5);

pub struct Recovery {
    pub autor: Autor,
    /// Where the ranks were last launched.
    pub map: Option<Map>,
    /// The attempt that waits for a snapshot, and the search once it has begun.
    search: Option<(u32, Option<SnapshotSearch>)>,
    /// Why the newest snapshot that was tried has been refused, and its number.
    refusal: Option<(String, u64)>,
    /// The snapshot that a resumed job's first launch takes instead of the one that it was given.
    pub fallback: Option<RestartPoint>,
}

impl Recovery {
    pub fn new(&Plan { options, settings, .. }: &Plan, takes_snapshots: bool) -> Self {
        let restarts = match (options.recovery, options.max_restarts) {
            (Some(false), _) => 0,
            (_, Some(count)) => count,
            (asked, None) if asked.unwrap_or(takes_snapshots) => USUAL_RESTARTS,
            _ => 0,
        };
        let seconds = |count: u32| Duration::from_secs(count.max(1).into());
        let autor = Autor::new(Limits {
            restarts,
            terminate: seconds(settings.orte_heartbeat_timeout) + KILL_MARGIN,
            phase: seconds(settings.errmgr_autor_timeout),
            show_times: settings.errmgr_autor_timing,
        });
        Self { autor, map: None, search: None, refusal: None, fallback: None }
    }

    pub fn is_searching(&self) -> bool {
        self.search.is_some()
    }

    /// Tells `autor` that a restarted rank runs again, if the rank's snapshot report shows that.
    pub fn on_snapc_note(&mut self, rank: u32, note: &Note, now: Duration) {
        let has_resumed = matches!(note.report, Report::Restored | Report::Enter);
        if has_resumed && note.attempt == self.autor.attempt() {
            self.autor.on_progress(rank, Progress::Restored, now);
        }
    }

    /// The line for the failure that has ended the job.
    pub fn explain(&self, Failure { message, kind, .. }: &Failure) -> String {
        if *kind == Kind::Final || !self.autor.is_enabled() || self.autor.may_restart() {
            return message.clone();
        }
        let restarts = counted(self.autor.attempt(), "restart");
        format!("{message}; giving up after {restarts}; --max-restarts sets this limit")
    }
}

impl Head<'_> {
    /// Notes what an event means for recovery, and returns the event if the job is to see it too.
    pub(super) fn filter_for_recovery(
        &mut self,
        node: u32,
        event: Event,
        now: Duration,
    ) -> Option<Event> {
        let autor = &mut self.recovery.autor;
        if let Event::Failed(_) = event {
            self.rollbacks.lose(node);
        }
        match &event {
            _ if autor.is_lost(node) => return None,
            &Event::Cleared { attempt } => autor.on_cleared(node, attempt, now),
            Event::Failed(failure)
                if failure.kind == Kind::Fault
                    && autor.is_enabled()
                    && self.recovery.map.is_some() =>
            {
                let has_ranks = self.hosts.nodes.contains(&node);
                autor.lose(node, has_ranks.then(|| failure.clone()), now);
                if !has_ranks {
                    self.output.say(&format!("{}; it ran no rank", failure.message));
                    return None;
                }
            }
            &Event::Request { rank, request: Request::Join { .. } }
            | &Event::JoinedByPmi { rank } => autor.on_progress(rank, Progress::Joined, now),
            &Event::Request { rank, request: Request::Finalize } => {
                autor.on_progress(rank, Progress::Restored, now)
            }
            _ => {}
        }
        Some(event)
    }

    /// Takes the steps of a recovery that are due. False if there were none.
    pub(super) fn recover(&mut self, now: Duration) -> bool {
        let autor = &mut self.recovery.autor;
        if let Some(faults) = self.job.take_faults() {
            autor.begin(faults, self.hosts.nodes.iter().copied(), now);
        }
        if self.job.is_over() {
            autor.end(now);
            self.recovery.search = None;
        }
        if self.rollbacks.is_waiting() {
            autor.prolong(now);
        }
        autor.tick(now, |node| self.hosts.name(node).into());
        let mut has_acted = self.search(now);
        while let Some(action) = self.recovery.autor.next_action() {
            has_acted = true;
            match action {
                Action::Clear { attempt } => {
                    self.input.serve([]);
                    self.abandon_cut();
                    self.snapshots.coordinator.reset();
                    self.names.clear();
                    self.diagnosis.forget_all();
                    self.hosts.route(Command::Clear { attempt });
                }
                Action::Choose { attempt } => self.recovery.search = Some((attempt, None)),
                Action::Say(line) => self.output.say(&line),
                Action::Fail(failure) => self.job.interrupt(failure, now),
            }
        }
        has_acted
    }

    /// Advances the search for a snapshot to restart from. Returns true if the search has just
    /// ended.
    fn search(&mut self, now: Duration) -> bool {
        let Some((attempt, search)) = &mut self.recovery.search else { return false };
        let refusal = &self.recovery.refusal;
        let newest = self.snapshots.newest().map(|seq| seq - u64::from(refusal.is_some()));
        let choice = match (&search, self.snapshots.global().zip(newest)) {
            // The last snapshot may yet be committed.
            (None, _) if !self.snapshots.coordinator.is_settled() => return false,
            (None, None) => Ok(None),
            (None, Some((global, newest))) => {
                match SnapshotSearch::start(&self.reactor, global.into(), newest) {
                    Ok(started) => {
                        *search = Some(started);
                        return false;
                    }
                    Err(error) => Err(format!("the snapshots cannot be read: {error}")),
                }
            }
            (Some(search), _) => match search.choice() {
                None => return false,
                Some(Ok((snapshot, ties, damaged))) => {
                    if let Some((why, seq)) = refusal {
                        self.output.say(&format!("snapshot {seq} is passed over: {why}"));
                    }
                    damaged.iter().for_each(|line| self.output.say(line));
                    let ties = snapshot.is_whole().then_some(ties);
                    let point =
                        RestartPoint { seq: snapshot.seq, directory: snapshot.directory(), ties };
                    self.snapshots.adopt(snapshot);
                    Ok(Some(point))
                }
                Some(Err(error)) => {
                    Err(refusal.as_ref().map_or(error.to_string(), |it| it.0.clone()))
                }
            },
        };
        match (*attempt, choice) {
            (0, Ok(point)) => self.recovery.fallback = point,
            (0, Err(why)) => self.job.interrupt(Failure::new(1, why), now),
            (attempt, choice) => self.recovery.autor.on_chosen(attempt, choice, now),
        }
        (self.recovery.search, self.recovery.refusal) = (None, None);
        true
    }

    /// Starts a search for an older snapshot, because the newest has been refused for the reason
    /// `why`. If there can be no older snapshot, `why` is returned as the error.
    pub(super) fn fall_back(&mut self, why: &str) -> Result<()> {
        let seq = self.snapshots.newest().filter(|&seq| seq > 0).ok_or_else(|| error!("{why}"))?;
        self.recovery.refusal = Some((why.into(), seq));
        self.recovery.search = Some((self.recovery.autor.attempt(), None));
        self.recovery.autor.choose_again(self.started.elapsed());
        Ok(())
    }

    /// Launches the job again if a recovery has come so far. False if there was nothing to do.
    pub(super) fn relaunch(&mut self, plan: &Plan) -> bool {
        let Some(point) = self.recovery.autor.wants_launch() else { return false };
        let remote = self.hosts.remote.as_ref();
        if remote.is_some_and(|remote| remote.daemons.is_starting() || remote.daemons.suspended)
            || self.rollbacks.is_waiting()
        {
            return false;
        }
        if let Err(error) = self.move_and_launch(plan, point.cloned()) {
            self.recovery.autor.fail(&error.to_string());
        }
        true
    }

    fn move_and_launch(&mut self, plan: &Plan, point: Option<RestartPoint>) -> Result<()> {
        let Recovery { autor, map: Some(old), .. } = &self.recovery else { return Ok(()) };
        let remote = self.hosts.remote.as_ref();
        let is_lost =
            |node| autor.is_lost(node) || remote.is_some_and(|it| it.is_lost(node as usize));
        let ties = point.as_ref().and_then(|point| point.ties.as_deref()).unwrap_or_default();
        let topologies = self.topologies(plan);
        let map = rmaps::evacuate(old, ties, plan.allocation, &topologies, plan.policy, is_lost)?;
        self.hosts
            .remote
            .iter_mut()
            .zip(&point)
            .for_each(|(it, point)| it.use_build_of(&point.directory));
        if !self.has_daemons(plan, &map)? {
            return Ok(());
        }
        match self.roll_back(plan, &map, point.as_ref().map(|point| point.directory.as_path()))? {
            Stage::Waiting => Ok(()),
            Stage::Refused(why) => self.fall_back(&why),
            Stage::Done => {
                let id = JobId::random()?;
                self.job.renew(id, self.recovery.autor.may_restart());
                self.launch(plan, map, point.as_ref())
            }
        }
    }
}
