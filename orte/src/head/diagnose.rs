//! Carries out what the [`Inquiry`] decides, and gives the reports of `diagnosis` their facts.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use opal::help::Result;

use super::Head;
use crate::diagnosis::mpir::Table;
use crate::diagnosis::profile::Profiles;
use crate::diagnosis::requests::{self, Desk};
use crate::diagnosis::status::{Picture, Process, State, named};
use crate::diagnosis::survey::{Answers, Finding, Inquiry, PATIENCE};
use crate::diagnosis::timeline::Timeline;
use crate::errmgr::Stage;
use crate::plm::Plan;
use crate::proto::host::{Command, Failure, Started, TRACE_PATIENCE};
use crate::proto::note::{DEADLOCK_STATUS, Note};
use crate::reactor::Reactor;

/// The ranks are surveyed this long before a time limit, so that it still ends the job on time.
const LAST_LOOK: Duration = Duration::from_millis(400);

/// The longest that a periodic snapshot waits for the proof of a deadlock.
const LONGEST_DELAY: Duration = Duration::from_secs(5);

/// The survey before the time limit.
enum LastLook {
    Pending,
    Begun(u64),
    Taken(Answers),
    Shown,
}

pub struct Diagnosis {
    desk: Desk,
    inquiry: Inquiry,
    finds_deadlocks: bool,
    has_shown_failover: bool,
    /// The tools that wait for each survey.
    tools: BTreeMap<u64, UnixStream>,
    last_look: LastLook,
    /// Whether the ranks' stacks are still to be asked for, and the nodes that owe theirs.
    wants_stacks: bool,
    tracing: BTreeSet<u32>,
    command: String,
    /// The processes of this attempt, by their numbers.
    started: BTreeMap<u32, Started>,
    profiles: Option<Profiles>,
    timeline: Option<Timeline>,
}

impl Diagnosis {
    pub fn new(
        reactor: &Reactor,
        &Plan { options, settings, .. }: &Plan,
        pid: u32,
    ) -> Result<Self> {
        let programs = options.apps.iter().map(|app| app.argv.join(" ".as_ref()));
        let timeline = settings.mpi_timeline.as_ref().map(|path| Timeline::create(path.as_ref()));
        Ok(Self {
            desk: Desk::open(reactor, pid),
            inquiry: Inquiry::default(),
            finds_deadlocks: settings.errmgr_detect_deadlock,
            has_shown_failover: false,
            tools: BTreeMap::new(),
            last_look: LastLook::Pending,
            wants_stacks: options.stack_traces,
            tracing: BTreeSet::new(),
            command: Vec::from_iter(programs).join(" : ".as_ref()).to_string_lossy().into(),
            started: BTreeMap::new(),
            profiles: settings.mpi_profile.then(Profiles::default),
            timeline: timeline.transpose()?,
        })
    }

    /// Notes that a rank will answer no more.
    pub fn forget(&mut self, rank: u32) {
        self.inquiry.left(rank);
    }

    /// Notes that all ranks are to be replaced.
    pub fn forget_all(&mut self) {
        std::mem::take(&mut self.started).into_keys().for_each(|rank| self.forget(rank));
    }
}

impl Head<'_> {
    pub(super) fn hear(&mut self, number: u32, note: Note) {
        let (diagnosis, Some((world, rank))) = (&mut self.diagnosis, self.job.place_of(number))
        else {
            return;
        };
        match note {
            Note::Stalled(blocked) if diagnosis.finds_deadlocks => {
                diagnosis.inquiry.stalled(number, blocked)
            }
            Note::Answer(survey, activity) => diagnosis.inquiry.answered(number, survey, activity),
            Note::Timeline(names, spans) => {
                if let Some(timeline) = &mut diagnosis.timeline {
                    timeline.add(number, &named(world, &[rank]), &names, &spans);
                }
            }
            Note::Profile(profile) => {
                if let Some(profiles) = &mut diagnosis.profiles {
                    profiles.add(world, rank, profile);
                }
            }
            Note::Failover(line) => {
                if !std::mem::replace(&mut diagnosis.has_shown_failover, true) {
                    self.output.say(&line);
                }
            }
            Note::Stalled(_) | Note::Reachable(_) => {}
        }
    }

    /// Once all the command line's ranks run, debuggers are told. None has left `MPI_Init` by then.
    pub(super) fn note_started(&mut self, processes: Vec<Started>) {
        processes.iter().for_each(|process| self.output.note_pid(process.rank, process.pid));
        let (started, size) = (&mut self.diagnosis.started, self.job.first_size());
        let has_news = processes.iter().any(|process| process.rank < size);
        started.extend(processes.into_iter().map(|process| (process.rank, process)));
        if has_news && started.len() >= size as usize {
            let entry = |(&rank, it): (&u32, &Started)| {
                (self.job.hostname(rank).into(), it.file.clone(), it.pid)
            };
            self.signals.publish(&Table::from_iter(started.range(..size).map(entry)));
        }
    }

    /// When [`diagnose`](Self::diagnose) is next due.
    pub(super) fn diagnosis_deadline(&self) -> Option<Duration> {
        let due = [self.last_look_due(), self.diagnosis.inquiry.deadline()];
        due.into_iter().flatten().min()
    }

    fn last_look_due(&self) -> Option<Duration> {
        let limit = self.job.time_limit()?;
        matches!(self.diagnosis.last_look, LastLook::Pending)
            .then(|| limit - LAST_LOOK.min(limit / 2))
    }

    /// Takes the steps that are due. Call it before the job learns the time.
    pub(super) fn diagnose(&mut self, now: Duration) {
        if let Some(tool) = self.diagnosis.desk.poll() {
            let survey = self.diagnosis.inquiry.survey(self.job.members(), now + PATIENCE);
            self.diagnosis.tools.insert(survey, tool);
        }
        if let Some(limit) = self.job.time_limit()
            && self.last_look_due().is_some_and(|due| due <= now)
        {
            let survey = self.diagnosis.inquiry.survey(self.job.members(), limit);
            self.diagnosis.last_look = LastLook::Begun(survey);
        }
        if self.snapshots.is_stopping() {
            self.diagnosis.inquiry.disturbed(now);
        }
        for finding in self.diagnosis.inquiry.act(now, || self.job.members()) {
            match finding {
                Finding::Ask { ranks, .. } if ranks.is_empty() => {}
                Finding::Ask { survey, ranks } => {
                    self.hosts.route(Command::Survey { ranks, survey })
                }
                Finding::Surveyed { survey, answers } => self.surveyed(survey, answers, now),
                Finding::Deadlock { knot, answers } if self.job.is_running() => {
                    let report = self.picture(answers, now).deadlock(&knot);
                    self.job.interrupt(Failure::new(DEADLOCK_STATUS, report), now);
                }
                Finding::Deadlock { .. } => {}
            }
        }
        let needs_quiet = self.diagnosis.inquiry.needs_quiet();
        self.snapshots.postpone(if needs_quiet { LONGEST_DELAY } else { Duration::ZERO });
        if self.job.time_limit().is_some_and(|limit| limit <= now)
            && let LastLook::Taken(answers) =
                std::mem::replace(&mut self.diagnosis.last_look, LastLook::Shown)
            && self.job.is_running()
            && !self.job.members().is_empty()
        {
            let picture = self.picture(answers, now);
            self.output.say(&format!("at the time limit:{}{}", picture.states(), picture.hints()));
        }
        if self.job.time_limit().is_some_and(|limit| limit <= now)
            && std::mem::take(&mut self.diagnosis.wants_stacks)
            && self.job.is_running()
            && !self.diagnosis.started.is_empty()
        {
            let ranks = Vec::from_iter(self.diagnosis.started.keys().copied());
            self.diagnosis.tracing =
                ranks.iter().map(|&it| self.hosts.nodes[it as usize]).collect();
            // The other hosts may hear of it only when this one has done its part.
            self.job.reprieve = 2 * TRACE_PATIENCE + PATIENCE;
            self.hosts.route(Command::Trace { ranks });
        }
    }

    /// Shows a node's stacks. The last node's let the time limit end the job.
    pub(super) fn traced(&mut self, node: u32, stacks: Vec<(u32, String)>) {
        for (number, stack) in stacks {
            let Some((world, rank)) = self.job.place_of(number) else { continue };
            let (name, host) = (named(world, &[rank]), self.job.hostname(number));
            let stack = stack.trim_end().replace('\n', "\n  ");
            self.output.say(&format!("the stack of {name} on {host}:\n  {stack}"));
        }
        if self.diagnosis.tracing.remove(&node) && self.diagnosis.tracing.is_empty() {
            self.job.reprieve = Duration::ZERO;
        }
    }

    fn surveyed(&mut self, survey: u64, answers: Answers, now: Duration) {
        if let Some(tool) = self.diagnosis.tools.remove(&survey) {
            requests::tell(tool, &self.picture(answers, now));
        } else if matches!(self.diagnosis.last_look, LastLook::Begun(it) if it == survey) {
            self.diagnosis.last_look = LastLook::Taken(answers);
        }
    }

    fn picture(&self, mut answers: Answers, now: Duration) -> Picture {
        let process = |number| {
            let (world, rank) = self.job.place_of(number)?;
            let state = match self.job.stage(number) {
                Stage::Unjoined => State::Unjoined,
                Stage::Joined => answers.remove(&number).map_or(State::Silent, State::Joined),
                Stage::JoinedByPmi => State::OtherLibrary,
                Stage::Finalized => State::Finalized,
                Stage::Exited => State::Exited,
            };
            let pid = self.diagnosis.started.get(&number).map(|it| it.pid);
            Some(Process { world, rank, host: self.job.hostname(number).into(), pid, state })
        };
        let processes = (0..).map_while(process).collect();
        Picture { command: self.diagnosis.command.clone(), elapsed: now, processes }
    }

    /// Says what `--profile` and `--timeline` have gathered.
    pub(super) fn report_profile(&mut self) {
        for report in self.diagnosis.profiles.iter().flat_map(Profiles::reports) {
            self.output.say(&report);
        }
        match self.diagnosis.timeline.take().map(Timeline::finish) {
            Some(Ok(line)) => self.output.say(&line),
            Some(Err(error)) if self.job.failure().is_some() => self.output.say(&error.to_string()),
            Some(Err(error)) => self.job.interrupt(Failure::new(1, error), self.started.elapsed()),
            None => {}
        }
    }
}
