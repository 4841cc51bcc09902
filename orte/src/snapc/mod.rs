//! The head's coordinator of snapshots. `machine` decides, `clerk` works the store, and `tool`
//! serves `ompi-checkpoint`; this file joins them to the head's loop. Knows nothing of how a rank
//! is saved, or of how a job is recovered.

mod clerk;
pub mod config;
mod describe;
mod machine;
pub mod message;
#[cfg(test)]
mod tests;
pub mod tool;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::unistd::{AccessFlags, access};
use opal::help::Result;

use self::clerk::{Clerk, Place};
pub use self::config::Config;
pub use self::describe::describe;
use self::machine::{Action, Coordinator, Outcome};
use self::message::{ATTEMPT_VARIABLE, Note, RESTORE_VARIABLE};
use self::tool::{Answer, Desk, Question};
use crate::error;
use crate::plm::message::{Command, Failure, Launch};
use crate::sstore::{self, Description, Global};

/// `mpirun`'s status when it ends a job after a snapshot: `EX_TEMPFAIL`, "try again later".
const SUSPENDED: u8 = 75;

/// What the head is to do.
pub enum Effect {
    Send(Command),
    Say(String),
    End(Failure),
}

/// A job's snapshots. Without a checkpoint directory it only tells tools so.
pub struct Snapshots {
    config: Option<Config>,
    /// The process id that the user sees.
    pid: u32,
    machine: Coordinator,
    desk: Desk,
    clerk: Option<Clerk>,
    global: Option<PathBuf>,
    newest: Option<u64>,
    effects: Vec<Effect>,
}

impl Snapshots {
    pub fn new(config: Option<Config>, pid: u32) -> Self {
        let mut effects = Vec::new();
        let desk = Desk::open(pid).unwrap_or_else(|error| {
            let warning = format!("ompi-checkpoint will not reach this job: {error}");
            effects.extend(config.as_ref().map(|_| Effect::Say(warning)));
            Desk::default()
        });
        let machine = Coordinator::new(config.as_ref().and_then(|config| config.period));
        Self { config, pid, machine, desk, clerk: None, global: None, newest: None, effects }
    }

    pub fn is_enabled(&self) -> bool {
        self.config.is_some()
    }

    /// The job's directory. A new job has none until its first snapshot begins.
    pub fn global(&self) -> Option<&Path> {
        self.global.as_deref()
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

    /// Makes the store ready, unless it is. Fails only if a restarted job cannot have its directory.
    pub fn open(&mut self, describe: impl FnOnce() -> Result<Description>) -> Result<()> {
        let Some(config) = self.config.as_ref().filter(|_| self.clerk.is_none()) else {
            return Ok(());
        };
        let place = if let Some(load) = &config.load {
            (self.global, self.newest) = (Some(load.global.clone()), Some(load.seq));
            Place::Open(Global::resume(&load.global)?.into())
        } else {
            self.effects.extend(survey(&config.base).map(Effect::Say));
            let (base, reference) = (config.base.clone(), config.reference.clone());
            Place::New { base, reference, pid: self.pid, description: describe()?.into() }
        };
        let clerk =
            Clerk::start(place).map_err(|error| error!("cannot take snapshots: {error}"))?;
        self.clerk = Some(clerk);
        Ok(())
    }

    /// Tells the `size` ranks of a launch whether they take snapshots, and in which attempt.
    pub fn equip(&mut self, launch: &mut Launch, size: u32) {
        let attempt = self.machine.expect(size);
        let load = self.config.as_ref().and_then(|config| config.load.as_ref());
        for variables in launch.programs.iter_mut().map(|program| &mut program.environment) {
            if let Some(load) = load.filter(|_| attempt == 0) {
                let directory = load.global.join(load.seq.to_string());
                variables.insert(RESTORE_VARIABLE.into(), directory.into());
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

    /// Whether no snapshot is being begun, committed or removed.
    pub fn is_settled(&self) -> bool {
        self.machine.is_settled()
    }

    pub fn report(&mut self, rank: u32, note: Note, now: Duration) {
        if self.clerk.is_some() {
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

    /// Descriptors that are readable when [`poll`](Self::poll) has work.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.desk.descriptors().chain(self.clerk.iter().map(AsFd::as_fd))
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
                    self.desk.answer(tool, &Answer::Located(self.global.clone().map(Into::into)));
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
                Action::Store(task) => {
                    self.clerk.as_ref().expect("reports are taken only with a clerk").assign(task);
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

fn restart_command(global: &Path) -> String {
    let path = global.to_string_lossy();
    format!("ompi-restart {}", shlex::try_quote(&path).unwrap_or_default())
}

/// Starts a thread that takes none of the process's signals.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = std::thread::Builder::new().name(name.into()).spawn(work);
    mask.thread_set_mask()?;
    thread
}
