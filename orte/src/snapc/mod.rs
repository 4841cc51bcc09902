//! Takes a job's snapshots for the head. `coordinator` decides, `store_thread` does the work on
//! disk, and `requests` serves `ompi-checkpoint`. Knows nothing of how a rank is saved, or of how a
//! job is recovered.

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
use self::requests::ToolListener;
use self::restart::restart_command;
use self::store_thread::{Addition, JobDirectory, StoreThread};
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

/// A job's snapshots. If the job has no checkpoint directory, this only refuses the tools'
/// requests.
pub struct Snapshots {
    reactor: Reactor,
    config: Option<Config>,
    /// The process id that the user sees.
    pid: u32,
    pub coordinator: Coordinator,
    listener: ToolListener,
    is_open: bool,
    store_thread: Option<StoreThread>,
    global: Option<PathBuf>,
    /// The path that the job's directory has, or will have once it can be made.
    intended: Option<PathBuf>,
    newest: Option<u64>,
    /// What is to be written with the snapshot under way.
    additions: Vec<Addition>,
    effects: Vec<Effect>,
}

impl Snapshots {
    pub fn new(reactor: &Reactor, config: Option<Config>, pid: u32) -> Self {
        let mut effects = Vec::new();
        let listener = ToolListener::open(reactor, pid).unwrap_or_else(|error| {
            let warning = format!("ompi-checkpoint will not reach this job: {error}");
            effects.extend(config.as_ref().map(|_| Effect::Say(warning)));
            ToolListener::default()
        });
        let coordinator = Coordinator::new(config.as_ref().and_then(|config| config.period));
        Self {
            reactor: reactor.clone(),
            config,
            pid,
            coordinator,
            listener,
            is_open: false,
            store_thread: None,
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
        if let Some(store_thread) = &self.store_thread {
            store_thread.adopt(snapshot);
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
        let new = |base, reference| -> Result<JobDirectory> {
            Ok(JobDirectory::New { base, reference, pid, description: describe()?.into() })
        };
        let mut directory = match &self.config {
            Some(Config { load: Some(load), .. }) => {
                self.newest = Some(load.seq);
                JobDirectory::resume(&load.global)?
            }
            Some(config) => {
                self.effects.extend(directory_warning(&config.base).map(Effect::Say));
                new(config.base.clone(), config.reference.clone())?
            }
            None if recovers => {
                new(config::base(settings).unwrap_or(opal::scratch::directory(settings)), None)?
            }
            None => return Ok(()),
        };
        // If the directory cannot be made, the warning above has said so, and each snapshot will.
        self.global = directory.open().ok().map(|store| store.path().to_owned());
        self.intended = Some(directory.fix_path());
        let store_thread = StoreThread::start(&self.reactor, directory)
            .map_err(|error| error!("cannot take snapshots: {error}"))?;
        self.store_thread = Some(store_thread);
        // Skip one number, since an earlier launch that recorded nothing may have used it.
        let used = |job| cut::last(job).max(Journal::of(job).last_epoch()) + 1;
        let resumed = self.global.as_deref().filter(|_| self.newest.is_some());
        self.coordinator.number_cuts_after(resumed.map_or(0, used));
        Ok(())
    }

    /// Has `addition` write into the snapshot of the last cut, on the store's thread and before the
    /// commit. Call this before the coordinator gets the last node's answer to the cut.
    pub fn add(&mut self, addition: Addition) {
        self.additions.push(addition);
    }

    /// Tells the ranks of a launch whether they take snapshots, and in which attempt. `nodes` has
    /// the node of each.
    pub fn prepare_launch(&mut self, launch: &mut Launch, nodes: &[u32]) {
        let attempt = self.coordinator.expect(nodes.len() as u32);
        self.coordinator.place(nodes.iter().copied());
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

    /// Lets go of the job's directory, and removes it if it holds nothing. The job `has_finished` if
    /// the ranks have all ended well, and their output is written.
    pub fn leave(&mut self, has_finished: bool) {
        // If the store is still at work, the job was interrupted, and must not wait any longer.
        if let Some(store_thread) =
            self.store_thread.take().filter(|_| self.coordinator.is_settled())
        {
            let closed = store_thread.close(has_finished && self.is_enabled());
            closed.unwrap_or_else(|error| crate::util::say("mpirun", error));
        }
    }

    pub fn on_note(&mut self, rank: u32, note: Note, now: Duration) {
        if self.is_enabled() && self.store_thread.is_some() {
            self.coordinator.on_note(rank, note, now);
        }
    }

    /// Consumes `signal` if it asks for a snapshot. A second SIGINT, SIGTERM or SIGQUIT is not
    /// consumed, so that it ends the job.
    pub fn takes(&mut self, signal: Signal) -> bool {
        let insists = matches!(signal, Signal::SIGINT | Signal::SIGTERM | Signal::SIGQUIT);
        self.config.as_ref().is_some_and(|config| config.signal == Some(signal))
            && (self.coordinator.on_signal(signal as i32) || !insists)
    }

    pub fn poll(&mut self, now: Duration) {
        for (tool, question) in self.listener.poll() {
            match question {
                _ if !self.is_enabled() => {
                    let why = "the job has no checkpoint directory; start it with mpirun \
                               --checkpoint-dir DIR";
                    self.listener.answer(tool, &Answer::Failed(why.into()));
                }
                Question::Take { term } => self.coordinator.on_request(tool, term),
                Question::Locate => {
                    let global = self.newest.and(self.global.clone());
                    self.listener.answer(tool, &Answer::Located(global.map(Into::into)));
                }
            }
        }
        if let Some(outcome) = self.store_thread.as_mut().and_then(StoreThread::outcome) {
            match &outcome {
                Outcome::Begun { global, .. } => self.global = Some(global.clone()),
                Outcome::Stable { seq, .. } => self.newest = Some(*seq),
                Outcome::Abandoned | Outcome::Failed(_) => {}
            }
            self.coordinator.on_stored(outcome, now);
        }
    }

    /// Carries out the coordinator's decisions, and returns those that the head must carry out.
    pub fn act(&mut self, now: Duration) -> Vec<Effect> {
        self.coordinator.tick(now);
        for action in self.coordinator.take_actions() {
            match action {
                Action::Order(ranks, order) => {
                    self.effects.push(Effect::Send(Command::Snapc { ranks, order }));
                }
                Action::Cut(nodes, number) => {
                    self.additions = vec![Box::new(move |sequence| cut::write(sequence, number))];
                    self.effects.push(Effect::Cut { nodes, number });
                }
                Action::Store(task) => {
                    let store_thread = self.store_thread.as_ref().expect("reports need a store");
                    if matches!(task, Task::Commit(_)) {
                        // The cut's number is written last, since that syncs the directory for all
                        // additions.
                        let mut all = std::mem::take(&mut self.additions).into_iter().rev();
                        store_thread
                            .precede_commit(Box::new(move |to| all.try_for_each(|add| add(to))));
                    }
                    store_thread.assign(task);
                }
                Action::Answer(tool, answer) => self.listener.answer(tool, &answer),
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
fn directory_warning(base: &Path) -> Option<String> {
    let nearest = base.ancestors().find(|path| path.exists())?;
    // Looking up `.` in the path fails unless the path is a directory.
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
