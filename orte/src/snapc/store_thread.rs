//! The thread that does the store's work for the head, whose loop must never wait for a disk.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};

use opal::help::Result;

use super::coordinator::{Outcome, Task};
use crate::error;
use crate::journal::Journal;
use crate::reactor::{Interest, Reactor, Watched};
use crate::sstore::cut;
use crate::sstore::installation::Installation;
use crate::sstore::{self, CRS_WHOLE, Description, Global, Local, Pending, Snapshot, finished};

pub enum JobDirectory {
    /// A directory that is yet to be made. If that fails at the launch, each snapshot tries again.
    /// Unless the user has named it, it is named after `pid`, the process id that the user sees.
    New {
        base: PathBuf,
        reference: Option<String>,
        pid: u32,
        description: Box<Description>,
    },
    Open(Box<Global>),
}

/// A function that writes further files into a snapshot's directory, before the manifest is written.
pub type Addition = Box<dyn FnOnce(&Path) -> Result<()> + Send>;

impl JobDirectory {
    /// Takes over the directory of a job that no longer runs.
    pub fn resume(path: &Path) -> Result<Self> {
        let (store, journal) = (Global::resume(path)?, Journal::of(path));
        // If the directory cannot be written, the restart's check refuses it later.
        if !journal.exists() && journal.create().is_ok() {
            let cuts = Some(cut::last(path)).filter(|&last| last > 0);
            let marked = cuts.map_or(Ok(()), |last| journal.mark_broken(last));
            marked.map_err(|error| error!("cannot write to {}: {error}", path.display()))?;
        }
        Ok(Self::Open(store.into()))
    }

    /// The path of the job's directory. If that has yet to be made, this fixes its name for good.
    pub fn fix_path(&mut self) -> PathBuf {
        match self {
            Self::Open(store) => store.path().into(),
            Self::New { base, reference, pid, .. } => {
                base.join(reference.get_or_insert_with(|| usual_name(*pid)))
            }
        }
    }

    /// The job's directory, which is made if need be.
    pub fn open(&mut self) -> Result<&mut Global> {
        if let Self::New { base, reference, pid, description } = self {
            // Process ids are reused. If the usual name is taken, the store finds a free one.
            let usual = Some(usual_name(*pid));
            let name = reference.clone().or(usual.filter(|name| !base.join(name).exists()));
            let store = Global::create(base, name.as_deref(), description)?;
            if let Err(error) = Journal::of(store.path()).create() {
                let why = error!("cannot write to {}: {error}", store.path().display());
                store.dispose();
                return Err(why);
            }
            *self = Self::Open(store.into());
        }
        let Self::Open(store) = self else { unreachable!("it was opened above") };
        Ok(store)
    }

    /// Marks the job if it `has_finished`, and removes a directory that nobody will need.
    fn close(self, has_finished: bool) -> Result<()> {
        let Self::Open(store) = self else { return Ok(()) };
        // A job without a snapshot is marked as finished only so that `ompi-restart` does not
        // resume an older job of the same checkpoint directory.
        let hides = || store.path().parent().is_some_and(|base| !sstore::jobs(base).is_empty());
        if store.is_disposable() && !(has_finished && hides()) {
            store.dispose();
        } else if has_finished {
            finished::mark(store.path())?;
        }
        Ok(())
    }
}

fn usual_name(pid: u32) -> String {
    format!("ompi_global_snapshot_{pid}.ckpt")
}

enum Work {
    Add(Addition),
    Task(Task),
    Adopt(Box<Snapshot>),
    Close(bool, Sender<Result<()>>),
}

pub struct StoreThread {
    tasks: Sender<Work>,
    outcomes: Receiver<Outcome>,
    /// The thread writes a byte to this socket for each outcome.
    doorbell: Watched<UnixStream>,
}

impl StoreThread {
    pub fn start(reactor: &Reactor, mut directory: JobDirectory) -> io::Result<Self> {
        let ((tasks, inbox), (outbox, outcomes)) = (channel(), channel());
        let (doorbell, mut writer) = UnixStream::pair()?;
        doorbell.set_nonblocking(true)?;
        let doorbell = reactor.watch(doorbell, Interest::Read)?;
        let mut installation = Installation::hold();
        opal::sys::threads::spawn("skein-sstore", move || {
            let (mut pending, mut addition) = (None, None);
            for work in inbox {
                let task = match (work, &mut directory) {
                    (Work::Task(task), _) => task,
                    (Work::Add(new), _) => {
                        addition = Some(new);
                        continue;
                    }
                    (Work::Adopt(snapshot), JobDirectory::Open(store)) => {
                        store.adopt(&snapshot);
                        continue;
                    }
                    (Work::Adopt(_), JobDirectory::New { .. }) => continue,
                    (Work::Close(has_finished, answer), _) => {
                        let _ = answer.send(directory.close(has_finished));
                        return;
                    }
                };
                let outcome =
                    perform(&mut directory, &mut pending, &mut installation, task, addition.take());
                let _ = outbox.send(outcome.unwrap_or_else(|why| Outcome::Failed(why.to_string())));
                let _ = writer.write_all(&[0]);
            }
        })?;
        Ok(Self { tasks, outcomes, doorbell })
    }

    pub fn assign(&self, task: Task) {
        self.tasks.send(Work::Task(task)).expect("the store's thread is running");
    }

    /// Runs `addition` before the next task, which is a commit, and fails that commit if it fails.
    pub fn precede_commit(&self, addition: Addition) {
        let _ = self.tasks.send(Work::Add(addition));
    }

    pub fn adopt(&self, snapshot: Snapshot) {
        let _ = self.tasks.send(Work::Adopt(snapshot.into()));
    }

    /// Marks the job if it `has_finished`, removes a directory that holds nothing, and waits.
    pub fn close(self, has_finished: bool) -> Result<()> {
        let (answer, answered) = channel();
        let _ = self.tasks.send(Work::Close(has_finished, answer));
        let outcome = answered.recv().expect("the store's thread is running");
        outcome.map_err(|why| why.at("the job has finished, but ompi-restart will not know that"))
    }

    pub fn outcome(&mut self) -> Option<Outcome> {
        self.doorbell.read_exact(&mut [0]).ok()?;
        Some(self.outcomes.recv().expect("the store's thread is running"))
    }
}

fn perform(
    directory: &mut JobDirectory,
    pending: &mut Option<Pending>,
    installation: &mut Installation,
    task: Task,
    addition: Option<Addition>,
) -> Result<Outcome> {
    let store = directory.open()?;
    let global = store.path().to_owned();
    match (task, pending.take()) {
        (Task::Begin, _) => {
            let directory = pending.insert(store.begin()?).directory.clone();
            Ok(Outcome::Begun { global, directory })
        }
        (Task::Commit(receipts), Some(pending)) => {
            let locals = receipts.iter().map(|bytes| postcard::from_bytes(bytes));
            let Ok(locals) = locals.collect::<Result<Vec<Local>, _>>() else {
                store.abandon(pending);
                return Err(error!("a rank's report is damaged"));
            };
            if let Some(Err(error)) = addition.map(|add| add(&pending.directory)) {
                store.abandon(pending);
                return Err(error);
            }
            if locals.iter().any(|local| local.crs == CRS_WHOLE)
                && let Err(why) = installation.copy_for(&pending.directory)
            {
                store.abandon(pending);
                return Err(why);
            }
            let seq = store.commit(pending, locals)?.seq;
            cut::first(&global).into_iter().for_each(|cut| Journal::of(&global).prune(cut));
            Ok(Outcome::Stable { global, seq })
        }
        (_, pending) => {
            pending.into_iter().for_each(|pending| store.abandon(pending));
            Ok(Outcome::Abandoned)
        }
    }
}
