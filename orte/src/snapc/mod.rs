//! The head's coordinator of snapshots. `machine` decides, `clerk` works the store, and `tool`
//! serves `ompi-checkpoint`; this file joins them to the head's loop. Knows nothing of how a rank
//! is saved, or of how a job is recovered.

pub mod config;
mod coordinator;
pub mod requests;
pub mod restart;
mod store_thread;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::{AccessFlags, access};
use opal::help::Result;
use opal::mca::Settings;

pub use self::config::Config;
use self::coordinator::{Action, Coordinator, Outcome, Task};
use self::requests::Desk;
use self::restart::restart_command;
use self::store_thread::{Addition, Clerk, Place};
use crate::error;
use crate::journal::Journal;
use crate::proto::checkpoint::{Answer, Question};
use crate::proto::host::{Command, Failure, Launch};
use crate::proto::snapc::{ATTEMPT_VARIABLE, Note, RESTORE_VARIABLE};
use crate::reactor::Reactor;
use crate::sstore::cut;
use crate::sstore::{self, Description};

/// `mpirun`'s status when it ends a job after a snapshot: `EX_TEMPFAIL`, "try again later".
const SUSPENDED: u8 = 75;

/// What the head is to do.
pub enum Effect {
    Send(Command),
    /// Send [`Command::Cut`] to these nodes.
    Cut {
        nodes: Vec<u32>,
        number: u64,
    },
    Say(String),
    End(Failure),
}

/// A job's snapshots. Without a checkpoint directory it only tells tools so.
pub struct Snapshots {
    reactor: Reactor,
    config: Option<Config>,
    /// The process id that the user sees.
    pid: u32,
    machine: Coordinator,
    desk: Desk,
    is_open: bool,
    clerk: Option<Clerk>,
    global: Option<PathBuf>,
    /// The path that it has, or will have once it can be made.
    intended: Option<PathBuf>,
    newest: Option<u64>,
    /// What is to be written with the snapshot under way.
    additions: Vec<Addition>,
    effects: Vec<Effect>,
}

impl Snapshots {
    pub fn new(reactor: &Reactor, config: Option<Config>, pid: u32) -> Self {
        let mut effects = Vec::new();
        let desk = Desk::open(reactor, pid).unwrap_or_else(|error| {
            let warning = format!("ompi-checkpoint will not reach this job: {error}");
            effects.extend(config.as_ref().map(|_| Effect::Say(warning)));
            Desk::default()
        });
        let machine = Coordinator::new(config.as_ref().and_then(|config| config.period));
        Self {
            reactor: reactor.clone(),
            config,
            pid,
            machine,
            desk,
            is_open: false,
            clerk: None,
            global: None,
            intended: None,
            newest: None,
            additions: Vec::new(),
            effects,
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.config.is_some()
    }

    /// The job's directory. It is there from [`open`](Self::open) on, unless it cannot be made.
    pub fn global(&self) -> Option<&Path> {
        self.global.as_deref()
    }

    /// The job's directory, even if it has yet to be made.
    pub fn intended(&self) -> Option<&Path> {
        self.intended.as_deref()
    }

    /// The number of the last stable snapshot: the one last committed, or else restarted from.
    pub fn newest(&self) -> Option<u64> {
        self.newest
    }

    /// A recovery goes on from this snapshot, so the store is to trust no later one.
    pub fn adopt(&mut self, snapshot: sstore::Snapshot) {
        self.newest = Some(snapshot.seq);
        if let Some(clerk) = &self.clerk {
            clerk.adopt(snapshot);
        }
    }

    /// Makes the job's directory, or takes that of a restarted job, unless that has been done. A job
    /// that takes no snapshots gets one only if it `recovers`. A new job runs even without it.
    pub fn open(
        &mut self,
        settings: &Settings,
        recovers: bool,
        describe: impl FnOnce() -> Result<Description>,
    ) -> Result<()> {
        if std::mem::replace(&mut self.is_open, true) {
            return Ok(());
        }
        let pid = self.pid;
        let new = |base, reference| -> Result<Place> {
            Ok(Place::New { base, reference, pid, description: describe()?.into() })
        };
        let mut place = match &self.config {
            Some(Config { load: Some(load), .. }) => {
                self.newest = Some(load.seq);
                Place::resume(&load.global)?
            }
            Some(config) => {
                self.effects.extend(survey(&config.base).map(Effect::Say));
                new(config.base.clone(), config.reference.clone())?
            }
            None if recovers => {
                new(config::base(settings).unwrap_or(opal::scratch::directory(settings)), None)?
            }
            None => return Ok(()),
        };
        // The survey has told of a place that cannot be written, and so will each snapshot.
        self.global = place.open().ok().map(|store| store.path().to_owned());
        self.intended = Some(place.fix());
        let clerk = Clerk::start(&self.reactor, place)
            .map_err(|error| error!("cannot take snapshots: {error}"))?;
        self.clerk = Some(clerk);
        // A launch in which nothing was recorded has had the number after its fence.
        let used = |job| cut::last(job).max(Journal::of(job).last_epoch()) + 1;
        let resumed = self.global.as_deref().filter(|_| self.newest.is_some());
        self.machine.number_cuts_after(resumed.map_or(0, used));
        Ok(())
    }

    /// The number of the epoch in which changes to files are recorded now.
    pub fn epoch(&self) -> u64 {
        self.machine.last_cut()
    }

    /// Begins an epoch that no snapshot belongs to, and gives its number.
    pub fn next_epoch(&mut self) -> u64 {
        self.machine.number_cuts_after(self.epoch() + 1);
        self.epoch()
    }

    /// Makes a snapshot due, if the job takes any.
    pub fn hasten(&mut self) {
        self.machine.hasten();
    }

    /// Has `addition` write into the snapshot of the last cut, on the store's thread and before the
    /// commit. Call it before the last node's answer is passed on.
    pub fn add(&mut self, addition: Addition) {
        self.additions.push(addition);
    }

    /// A node has answered [`Command::Cut`].
    pub fn cut_answered(
        &mut self,
        node: u32,
        number: u64,
        result: Result<(), String>,
        now: Duration,
    ) {
        self.machine.cut_answered(node, number, result, now);
    }

    /// Tells the ranks of a launch whether they take snapshots, and in which attempt. `nodes` has
    /// the node of each.
    pub fn equip(&mut self, launch: &mut Launch, nodes: &[u32]) {
        let attempt = self.machine.expect(nodes.len() as u32);
        self.machine.place(nodes.iter().copied());
        let load = self.config.as_ref().and_then(|config| config.load.as_ref());
        for variables in launch.programs.iter_mut().map(|program| &mut program.environment) {
            if let Some(load) = load.filter(|_| attempt == 0) {
                variables.insert(RESTORE_VARIABLE.into(), load.sequence().into());
            }
            if self.is_enabled() {
                variables.insert(ATTEMPT_VARIABLE.into(), attempt.to_string().into());
            } else {
                variables.remove(std::ffi::OsStr::new(ATTEMPT_VARIABLE));
            }
        }
    }

    /// The ranks are to be started anew, so what the present ones still report has no effect.
    pub fn reset(&mut self) {
        self.machine.reset();
    }

    /// The job is over.
    pub fn close(&mut self) {
        self.machine.close();
    }

    /// Lets go of the job's directory, and removes it if it holds nothing. The job `has_finished` if
    /// the ranks have all ended well, and their output is written.
    pub fn leave(&mut self, has_finished: bool) {
        // A store that is still at work has kept an interrupted job waiting long enough.
        if let Some(clerk) = self.clerk.take().filter(|_| self.is_settled()) {
            clerk.close(has_finished && self.is_enabled()).unwrap_or_else(crate::util::say);
        }
    }

    /// Whether no snapshot is being begun, committed or removed.
    pub fn is_settled(&self) -> bool {
        self.machine.is_settled()
    }

    pub fn report(&mut self, rank: u32, note: Note, now: Duration) {
        if self.is_enabled() && self.clerk.is_some() {
            self.machine.report(rank, note, now);
        }
    }

    /// Takes `signal` if it is the one that asks for a snapshot. One that would otherwise end the
    /// job does so when it comes again.
    pub fn takes(&mut self, signal: Signal) -> bool {
        let insists = matches!(signal, Signal::SIGINT | Signal::SIGTERM | Signal::SIGQUIT);
        self.config.as_ref().is_some_and(|config| config.signal == Some(signal))
            && (self.machine.signalled(signal as i32) || !insists)
    }

    /// Makes periodic snapshots so much later, until this is called again.
    pub fn postpone(&mut self, delay: Duration) {
        self.machine.postpone(delay);
    }

    /// Whether the ranks are being stopped for a snapshot.
    pub fn is_stopping(&self) -> bool {
        self.machine.is_stopping()
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.machine.deadline()
    }

    pub fn poll(&mut self, now: Duration) {
        for (tool, question) in self.desk.poll() {
            match question {
                _ if !self.is_enabled() => {
                    let why = "the job has no checkpoint directory; start it with mpirun \
                               --checkpoint-dir DIR";
                    self.desk.answer(tool, &Answer::Failed(why.into()));
                }
                Question::Take { term } => self.machine.ask(tool, term),
                Question::Locate => {
                    let global = self.newest.and(self.global.clone());
                    self.desk.answer(tool, &Answer::Located(global.map(Into::into)));
                }
            }
        }
        if let Some(outcome) = self.clerk.as_mut().and_then(Clerk::outcome) {
            match &outcome {
                Outcome::Begun { global, .. } => self.global = Some(global.clone()),
                Outcome::Stable { seq, .. } => self.newest = Some(*seq),
                Outcome::Abandoned | Outcome::Failed(_) => {}
            }
            self.machine.stored(outcome, now);
        }
    }

    /// Carries out the machine's decisions, and gives those that are the head's to carry out.
    pub fn act(&mut self, now: Duration) -> Vec<Effect> {
        self.machine.tick(now);
        for action in self.machine.take_actions() {
            match action {
                Action::Order(ranks, order) => {
                    self.effects.push(Effect::Send(Command::Snapc { ranks, order }));
                }
                Action::Cut(nodes, number) => {
                    self.additions = vec![Box::new(move |sequence| cut::write(sequence, number))];
                    self.effects.push(Effect::Cut { nodes, number });
                }
                Action::Store(task) => {
                    let clerk = self.clerk.as_ref().expect("reports are taken only with a clerk");
                    if matches!(task, Task::Commit(_)) {
                        // The marks come last, and sync the directory for all.
                        let mut all = std::mem::take(&mut self.additions).into_iter().rev();
                        clerk.precede_commit(Box::new(move |to| all.try_for_each(|add| add(to))));
                    }
                    clerk.assign(task);
                }
                Action::Answer(tool, answer) => self.desk.answer(tool, &answer),
                Action::Say(line) => self.effects.push(Effect::Say(line)),
                Action::End { signal, global, seq } => {
                    let signal = signal.and_then(|number| Signal::try_from(number).ok());
                    let cause = signal.map_or("ompi-checkpoint --term", Signal::as_str);
                    let resume = restart_command(&global);
                    let line = format!(
                        "{cause} ended the job after snapshot {seq}; resume it with {resume}"
                    );
                    self.effects.push(Effect::End(Failure::new(SUSPENDED, line)));
                }
            }
        }
        std::mem::take(&mut self.effects)
    }
}

/// What the user should know about the checkpoint directory of a new job.
fn survey(base: &Path) -> Option<String> {
    let nearest = base.ancestors().find(|path| path.exists())?;
    // Looking up `.` in it fails unless it is a directory.
    if let Err(errno) = access(&nearest.join("."), AccessFlags::W_OK | AccessFlags::X_OK) {
        let (base, why) = (base.display(), errno.desc());
        return Some(format!(
            "cannot write to {base}: {why}; snapshots will fail until that changes"
        ));
    }
    let resume = restart_command(sstore::jobs(base).first()?);
    Some(format!(
        "{} holds snapshots, and this is a new job beside them; to resume instead, run {resume}",
        base.display()
    ))
}
