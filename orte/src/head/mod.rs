//! The head: `mpirun`'s main loop. It launches the job and carries events between the hosts, the
//! state machines and the user's streams. It owns the clock and the one blocking wait, and knows
//! nothing of how a host is reached or a process is started.

mod describe;
mod diagnose;
mod prebuilt;
mod recover;
mod replay;
mod rollback;
mod signal_filter;
mod signals;
mod snapshot_search;
mod spawning;
mod start;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};

use self::diagnose::Diagnosis;
use self::prebuilt::Prebuilt;
use self::recover::Recovery;
use self::replay::StreamPositions;
use self::rollback::Rollbacks;
use self::signal_filter::{Receiver, SignalFilter};
pub use self::spawning::Requester;
use self::spawning::Spawning;
pub use self::start::run;
use crate::errmgr::Job;
use crate::iof::{Forwarder, Source};
use crate::plm::hosts::Hosts;
use crate::plm::local_step::LocalStep;
use crate::plm::remote::Remote;
use crate::plm::signals::{SignalPolicy, Signals};
use crate::plm::{LAUNCHER_EXIT_TIMEOUT, Plan};
use crate::proto::host::{Event, Failure};
use crate::proto::rank::Request;
use crate::proto::snapc::Report;
use crate::pubsub::{Directory, Listener};
use crate::reactor::{Interest, Reactor, Watched, sleep_on};
use crate::snapc::{Effect, Snapshots};

/// How long the output of an interrupted job may wait for a reader that takes nothing.
const FINAL_WRITE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the daemons of an interrupted job get to report their end.
const FINAL_REPORT_TIMEOUT: Duration = Duration::from_secs(3);

struct Head<'a> {
    job: Job,
    recovery: Recovery,
    hosts: Hosts<'a>,
    input: Source,
    output: Forwarder,
    replay: StreamPositions,
    rollbacks: Rollbacks,
    signals: Signals,
    signal_policy: SignalPolicy,
    signal_filter: SignalFilter,
    local_step: Option<LocalStep>,
    snapshots: Snapshots,
    spawning: Spawning,
    names: Directory<Watched<Arc<Listener>>>,
    diagnosis: Diagnosis,
    prebuilt: Prebuilt,
    requester: Option<&'a Requester>,
    reactor: Reactor,
    started: Instant,
}

impl Head<'_> {
    /// Runs the job to its end. The ranks are launched once all their daemons are up.
    fn run(&mut self, plan: &Plan) -> io::Result<u8> {
        let mut launched = self.requester.is_some();
        while !self.job.is_over() {
            let is_ready = |remote: &Remote| remote.daemons.is_ready() && !remote.daemons.suspended;
            let may_launch = |this: &Self| {
                this.hosts.remote.as_ref().is_none_or(is_ready)
                    && this.local_step.as_ref().and_then(LocalStep::deadline).is_none()
                    && !this.rollbacks.is_waiting()
                    && !this.recovery.is_searching()
            };
            if !launched && may_launch(self) {
                match self.map_and_launch(plan) {
                    Ok(done) => launched = done,
                    Err(error) => {
                        self.job.interrupt(Failure::new(1, error), self.started.elapsed())
                    }
                }
            }
            self.exchange();
            let has_news = self.rollbacks.has_answers() || self.recovery.fallback.is_some();
            let is_due = !launched && has_news && may_launch(self);
            if !self.job.is_over() && !is_due && !self.advance_spawns(plan) && !self.relaunch(plan)
            {
                self.wait(None)?;
            }
        }
        self.exchange();
        self.finish_snapshots()?;
        self.shut_down_daemons()?;
        self.abandon_cut();
        self.output.finish("");
        self.output.report_exits();
        self.report_profile();
        self.output
            .finish(&self.job.failure().map_or_else(String::new, |it| self.recovery.explain(it)));
        if self.job.failure().is_some() {
            self.output.say(self.prebuilt.explanation());
        }
        self.drain()?;
        Ok(self.job.failure().map_or(0, |failure| failure.status))
    }

    /// Passes events and commands between the hosts and the state machines until none is left.
    fn exchange(&mut self) {
        let now = self.started.elapsed();
        self.diagnose(now);
        self.job.tick(now);
        self.job.take_notices().iter().for_each(|line| self.output.say(line));
        loop {
            self.coordinate(now);
            let events = self.hosts.take_events();
            let was_silent = events.is_empty();
            for (node, event) in events {
                match event {
                    Event::Output { .. } | Event::Closed { .. } => self.on_output(node, event),
                    Event::Snapc { rank, note } => {
                        self.recovery.on_snapc_note(rank, &note, now);
                        self.replay.on_snapc_note(rank, &note);
                        self.rollbacks.is_named |= note.report == Report::Names;
                        self.snapshots.on_note(rank, note, now);
                    }
                    Event::Drained { number, input } => self.on_drained(node, number, input),
                    Event::Cut { number, result } => {
                        self.snapshots.coordinator.on_cut_done(node, number, result, now)
                    }
                    Event::Restorable { epoch, result } => {
                        self.rollbacks.on_answer(node, epoch, result)
                    }
                    Event::JournalFull { gap } => self.on_journal_full(gap),
                    Event::Signalled(number) => {
                        if let Ok(signal) = number.try_into() {
                            self.on_signal(signal, Receiver::Step(Some(node)));
                        }
                    }
                    Event::Unwatched(line) => self.on_unwatched(&line),
                    Event::InputTaken { wants_more } => self.input.taken(node, wants_more),
                    Event::Request { rank, request: Request::Spawn(spawn) } => {
                        self.spawning.push(rank, spawn, now)
                    }
                    Event::Request { rank, request: Request::Service(service) } => {
                        self.serve_names(rank, service)
                    }
                    Event::Traced(stacks) => self.on_traced(node, stacks),
                    Event::Started(processes) => self.on_started(processes),
                    Event::Request { rank, request: Request::Note(note) } => {
                        self.on_note(rank, note)
                    }
                    event => {
                        if let Event::Request { rank, request: Request::Finalize } = event {
                            self.diagnosis.forget(rank);
                        }
                        if let Event::Exited { rank, exit } = event {
                            self.output.note_exit(rank, exit);
                        }
                        if let (Event::JoinedByPmi { .. }, Some(why), Some(_)) =
                            (&event, self.prebuilt.multi_host_refusal(), &self.hosts.remote)
                        {
                            self.job.interrupt(Failure::new(1, why), now);
                        } else if let Event::JoinedByPmi { rank } = event
                            && rank < self.job.first_size()
                        {
                            self.prebuilt.notice().iter().for_each(|line| self.output.say(line));
                        }
                        if let Some(event) = self.filter_for_spawns(node, event)
                            && let Some(event) = self.filter_for_recovery(node, event, now)
                        {
                            self.job.handle(event, now);
                        }
                    }
                }
            }
            let was_silent = !self.recover(now) && was_silent;
            if let Err(failure) = self.output.write() {
                self.job.interrupt(failure, now);
            }
            self.pass_signals(now);
            let commands = self.job.take_commands();
            let mut is_quiet = was_silent && commands.is_empty();
            commands.into_iter().for_each(|command| self.deliver(command));
            let has_room = self.has_room();
            if let Some(remote) = self.hosts.remote.as_mut().filter(|_| has_room) {
                is_quiet &= !remote.daemons.give_credit();
            }
            if is_quiet {
                return;
            }
        }
    }

    /// Whether more of the ranks' output may be read.
    fn has_room(&self) -> bool {
        // A lost host never answers a snapshot's cut, so the output held for a cut stops the
        // reading only while the job runs.
        !(self.output.is_congested() || self.replay.is_congested() && self.job.is_running())
    }

    fn coordinate(&mut self, now: Duration) {
        for effect in self.snapshots.act(now) {
            match effect {
                Effect::Send(command) => self.hosts.route(command),
                Effect::Cut { nodes, number } => self.begin_cut(nodes, number),
                Effect::Say(line) => self.output.say(&line),
                Effect::End(failure) => self.job.interrupt(failure, now),
            }
        }
    }

    /// Commits a snapshot that all ranks have written, and removes any other that is under way.
    fn finish_snapshots(&mut self) -> io::Result<()> {
        self.snapshots.coordinator.close();
        self.input.serve([]);
        self.copy_input(false);
        let mut until = None;
        loop {
            self.exchange();
            let now = self.started.elapsed();
            if self.snapshots.coordinator.is_settled()
                || self.job.is_interrupted()
                    && *until.get_or_insert(now + FINAL_REPORT_TIMEOUT) <= now
            {
                return Ok(());
            }
            self.wait(until)?;
        }
    }

    /// Sleeps until there is work or `until` has come, and takes in what has arrived.
    fn wait(&mut self, until: Option<Duration>) -> io::Result<()> {
        let reading = self.has_room();
        let (signalled, typed, is_orphaned) = {
            // These are watched for one wait at a time. Their descriptors change, or must not wake
            // the loop at other times, and input blocks unless this very wait has found it ready.
            let watch = |fd, interest| self.reactor.watch::<BorrowedFd>(fd, interest);
            let until_over = |fd: Option<_>| {
                fd.filter(|_| !self.job.is_over()).map(|fd| watch(fd, Interest::Read)).transpose()
            };
            let signals = watch(self.signals.as_fd(), Interest::Read)?;
            let input = until_over(self.input.awaited())?;
            let requester = until_over(self.requester.map(|it| it.0.as_fd()))?;
            let _console =
                self.output.blocked().map(|fd| watch(fd, Interest::Write)).transpose()?;
            self.reactor.wait(self.timeout(until, reading))?;
            let is_ready = |it: Option<Watched<BorrowedFd>>| it.is_some_and(|it| it.take_ready());
            (signals.take_ready(), is_ready(input), is_ready(requester))
        };
        if is_orphaned {
            self.job.on_mpirun_killed();
        }
        self.names.watches().filter(|it| it.take_ready()).for_each(|it| it.answer());
        self.snapshots.poll(self.started.elapsed());
        if signalled {
            self.take_signals();
        }
        self.poll_local_step();
        self.copy_input(typed);
        self.hosts.poll(reading, self.started.elapsed())
    }

    /// How long the loop may sleep: until the first deadline of any component, or `until`.
    fn timeout(&self, until: Option<Duration>, reading: bool) -> Option<Duration> {
        let now = self.started.elapsed();
        let deadlines = [
            until,
            self.job.deadline(),
            self.recovery.autor.deadline(),
            self.snapshots.coordinator.deadline(),
            self.local_step.as_ref().and_then(LocalStep::deadline),
            self.signal_filter.deadline(),
            self.spawning.deadline().filter(|_| self.job.is_running()),
            self.diagnosis_deadline(),
        ];
        let left = deadlines.into_iter().flatten().min().map(|at| at.saturating_sub(now));
        let hosts = self.hosts.timeout(reading, now);
        [left, hosts, self.output.timeout(), self.input.timeout()].into_iter().flatten().min()
    }

    /// Takes the daemons' last output, and waits until they and their launchers have gone.
    fn shut_down_daemons(&mut self) -> io::Result<()> {
        let mut until = None;
        while self.hosts.remote.as_ref().is_some_and(|remote| !remote.daemons.is_gone()) {
            let now = self.started.elapsed();
            if self.job.is_interrupted() && *until.get_or_insert(now + FINAL_REPORT_TIMEOUT) <= now
            {
                break;
            }
            self.wait(until)?;
            self.exchange();
        }
        self.hosts.remote.iter_mut().for_each(Remote::dismiss_launchers);
        let until = self.started.elapsed() + LAUNCHER_EXIT_TIMEOUT;
        while self.hosts.remote.as_ref().is_some_and(Remote::has_launchers)
            && self.started.elapsed() < until
        {
            self.wait(Some(until))?;
            self.exchange();
        }
        self.hosts.remote = None;
        Ok(())
    }

    /// Writes the last output. A slow reader such as a pager is waited for, unless the user or the
    /// time limit has ended the job.
    fn drain(&mut self) -> io::Result<()> {
        loop {
            let now = self.started.elapsed();
            self.job.tick(now);
            if let Err(failure) = self.output.write() {
                if self.job.failure().is_none() {
                    self.output.finish(&failure.message);
                }
                self.job.interrupt(failure, now);
                continue;
            }
            let Some(blocked) = self.output.blocked() else { return Ok(()) };
            let mut descriptors = [
                PollFd::new(self.signals.as_fd(), PollFlags::POLLIN),
                PollFd::new(blocked, PollFlags::POLLOUT),
            ];
            if !self.job.is_interrupted() {
                sleep_on(&mut descriptors, self.job.deadline().map(|at| at.saturating_sub(now)))?;
            } else if !sleep_on(&mut descriptors, Some(FINAL_WRITE_TIMEOUT))? {
                self.output.abandon_blocked();
            }
            self.take_signals();
        }
    }
}
