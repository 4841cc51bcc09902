//! Carries out what the [`Surveyor`] decides, and collects the data for the reports of `diagnosis`.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use opal::help::Result;

use super::Head;
use crate::diagnosis::mpir::Table;
use crate::diagnosis::profile::Profiles;
use crate::diagnosis::requests::{self, ToolListener};
use crate::diagnosis::status::{JobStatus, Process, State, named};
use crate::diagnosis::survey::{ANSWER_TIMEOUT, Action, Answers, Surveyor};
use crate::diagnosis::timeline::Timeline;
use crate::errmgr::Stage;
use crate::plm::Plan;
use crate::proto::host::{Command, Failure, Started, TRACE_TIMEOUT};
use crate::proto::note::{DEADLOCK_STATUS, Note};
use crate::reactor::Reactor;

/// The ranks are surveyed this long before the time limit, so that the job still ends on time.
const FINAL_SURVEY_LEAD: Duration = Duration::from_millis(400);

/// The longest that a periodic snapshot waits for the proof of a deadlock.
const LONGEST_DELAY: Duration = Duration::from_secs(5);

/// The state of the survey that asks the ranks what they are doing just before the time limit.
#[derive(Default)]
enum FinalSurvey {
    #[default]
    Pending,
    Begun(u64),
    Taken(Answers),
    Shown,
}

#[derive(Default)]
pub struct Diagnosis {
    listener: ToolListener,
    surveyor: Surveyor,
    finds_deadlocks: bool,
    has_shown_failover: bool,
    /// The connection of the tool that waits for each survey, by the survey's number.
    tools: BTreeMap<u64, UnixStream>,
    final_survey: FinalSurvey,
    /// Whether the ranks' stacks are still to be requested. `tracing` has the nodes yet to answer.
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
            listener: ToolListener::open(reactor, pid),
            finds_deadlocks: settings.errmgr_detect_deadlock,
            wants_stacks: options.stack_traces,
            command: Vec::from_iter(programs).join(" : ".as_ref()).to_string_lossy().into(),
            profiles: settings.mpi_profile.then(Profiles::default),
            timeline: timeline.transpose()?,
            ..Self::default()
        })
    }

    /// Tells the surveyor that a rank has left, so that no survey waits for its answer.
    pub fn forget(&mut self, rank: u32) {
        self.surveyor.on_left(rank);
    }

    /// Notes that all ranks are to be replaced.
    pub fn forget_all(&mut self) {
        std::mem::take(&mut self.started).into_keys().for_each(|rank| self.forget(rank));
    }
}

impl Head<'_> {
    pub(super) fn on_note(&mut self, number: u32, note: Note) {
        let (diagnosis, Some((world, rank))) = (&mut self.diagnosis, self.job.place_of(number))
        else {
            return;
        };
        match note {
            Note::Stalled(blocked) if diagnosis.finds_deadlocks => {
                diagnosis.surveyor.on_stalled(number, blocked)
            }
            Note::Answer(survey, activity) => {
                diagnosis.surveyor.on_answer(number, survey, activity)
            }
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

    /// Records started processes. Once all the command line's ranks run, their table is published
    /// for debuggers; no rank has left `MPI_Init` by then.
    pub(super) fn on_started(&mut self, processes: Vec<Started>) {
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
        let due = [self.final_survey_due(), self.diagnosis.surveyor.deadline()];
        due.into_iter().flatten().min()
    }

    fn final_survey_due(&self) -> Option<Duration> {
        let limit = self.job.time_limit()?;
        matches!(self.diagnosis.final_survey, FinalSurvey::Pending)
            .then(|| limit - FINAL_SURVEY_LEAD.min(limit / 2))
    }

    /// Takes the steps that are due. Call it before `Job::tick`, which may end the job.
    pub(super) fn diagnose(&mut self, now: Duration) {
        if let Some(tool) = self.diagnosis.listener.poll() {
            let survey = self.diagnosis.surveyor.survey(self.job.members(), now + ANSWER_TIMEOUT);
            self.diagnosis.tools.insert(survey, tool);
        }
        if let Some(limit) = self.job.time_limit()
            && self.final_survey_due().is_some_and(|due| due <= now)
        {
            let survey = self.diagnosis.surveyor.survey(self.job.members(), limit);
            self.diagnosis.final_survey = FinalSurvey::Begun(survey);
        }
        if self.snapshots.coordinator.is_stopping() {
            self.diagnosis.surveyor.on_snapshot(now);
        }
        for action in self.diagnosis.surveyor.act(now, || self.job.members()) {
            match action {
                Action::Ask { ranks, .. } if ranks.is_empty() => {}
                Action::Ask { survey, ranks } => {
                    self.hosts.route(Command::Survey { ranks, survey })
                }
                Action::Surveyed { survey, answers } => self.on_surveyed(survey, answers, now),
                Action::Deadlock { deadlocked, answers } if self.job.is_running() => {
                    let report = self.job_status(answers, now).deadlock(&deadlocked);
                    self.job.interrupt(Failure::new(DEADLOCK_STATUS, report), now);
                }
                Action::Deadlock { .. } => {}
            }
        }
        let needs_quiet = self.diagnosis.surveyor.needs_quiet();
        self.snapshots.coordinator.postpone(if needs_quiet {
            LONGEST_DELAY
        } else {
            Duration::ZERO
        });
        if self.job.time_limit().is_some_and(|limit| limit <= now)
            && let FinalSurvey::Taken(answers) =
                std::mem::replace(&mut self.diagnosis.final_survey, FinalSurvey::Shown)
            && self.job.is_running()
            && !self.job.members().is_empty()
        {
            let job_status = self.job_status(answers, now);
            self.output.say(&format!(
                "at the time limit:{}{}",
                job_status.states(),
                job_status.hints()
            ));
        }
        if self.job.time_limit().is_some_and(|limit| limit <= now)
            && std::mem::take(&mut self.diagnosis.wants_stacks)
            && self.job.is_running()
            && !self.diagnosis.started.is_empty()
        {
            let ranks = Vec::from_iter(self.diagnosis.started.keys().copied());
            self.diagnosis.tracing =
                ranks.iter().map(|&it| self.hosts.nodes[it as usize]).collect();
            // The other hosts may get the command only after this host has read its stacks.
            self.job.grace_period = 2 * TRACE_TIMEOUT + ANSWER_TIMEOUT;
            self.hosts.route(Command::Trace { ranks });
        }
    }

    /// Prints a node's stacks. Once the last node has answered, the time limit may end the job.
    pub(super) fn on_traced(&mut self, node: u32, stacks: Vec<(u32, String)>) {
        for (number, stack) in stacks {
            let Some((world, rank)) = self.job.place_of(number) else { continue };
            let (name, host) = (named(world, &[rank]), self.job.hostname(number));
            let stack = stack.trim_end().replace('\n', "\n  ");
            self.output.say(&format!("the stack of {name} on {host}:\n  {stack}"));
        }
        if self.diagnosis.tracing.remove(&node) && self.diagnosis.tracing.is_empty() {
            self.job.grace_period = Duration::ZERO;
        }
    }

    fn on_surveyed(&mut self, survey: u64, answers: Answers, now: Duration) {
        if let Some(tool) = self.diagnosis.tools.remove(&survey) {
            requests::reply(tool, &self.job_status(answers, now));
        } else if matches!(self.diagnosis.final_survey, FinalSurvey::Begun(it) if it == survey) {
            self.diagnosis.final_survey = FinalSurvey::Taken(answers);
        }
    }

    fn job_status(&self, mut answers: Answers, now: Duration) -> JobStatus {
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
        JobStatus { command: self.diagnosis.command.clone(), elapsed: now, processes }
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
