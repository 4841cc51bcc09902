//! The thread that does the store's work for the head, whose loop must never wait for a disk.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};

use opal::help::Result;

use super::machine::{Outcome, Task};
use crate::error;
use crate::sstore::{Description, Global, Pending, Snapshot};

/// Where a job's snapshots go.
pub enum Place {
    /// A directory that is made for the first snapshot, so that a job with none leaves nothing.
    /// Unless the user has named it, it is named after `pid`, the process id that the user sees.
    New {
        base: PathBuf,
        reference: Option<String>,
        pid: u32,
        description: Box<Description>,
    },
    Open(Box<Global>),
}

/// What is written into a sequence directory before its manifest.
pub type Addition = Box<dyn FnOnce(&Path) -> Result<()> + Send>;

enum Work {
    Add(Addition),
    Task(Task),
    Adopt(Box<Snapshot>),
}

pub struct Clerk {
    tasks: Sender<Work>,
    outcomes: Receiver<Outcome>,
    /// Has a byte for each outcome.
    bell: UnixStream,
}

impl Clerk {
    pub fn start(mut place: Place) -> io::Result<Self> {
        let ((tasks, inbox), (outbox, outcomes)) = (channel(), channel());
        let (bell, mut ringer) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        super::spawn("skein-sstore", move || {
            let (mut pending, mut addition) = (None, None);
            for work in inbox {
                let task = match (work, &mut place) {
                    (Work::Task(task), _) => task,
                    (Work::Add(new), _) => {
                        addition = Some(new);
                        continue;
                    }
                    (Work::Adopt(snapshot), Place::Open(store)) => {
                        store.adopt(&snapshot);
                        continue;
                    }
                    (Work::Adopt(_), Place::New { .. }) => continue,
                };
                let outcome = perform(&mut place, &mut pending, task, addition.take());
                let _ = outbox.send(outcome.unwrap_or_else(|why| Outcome::Failed(why.to_string())));
                let _ = ringer.write_all(&[0]);
            }
        })?;
        Ok(Self { tasks, outcomes, bell })
    }

    pub fn assign(&self, task: Task) {
        self.tasks.send(Work::Task(task)).expect("the store's thread lives as long as its clerk");
    }

    /// The next task, which is a commit, fails unless this succeeds first.
    pub fn precede_commit(&self, addition: Addition) {
        let _ = self.tasks.send(Work::Add(addition));
    }

    pub fn adopt(&self, snapshot: Snapshot) {
        let _ = self.tasks.send(Work::Adopt(snapshot.into()));
    }

    pub fn outcome(&mut self) -> Option<Outcome> {
        self.bell.read_exact(&mut [0]).ok()?;
        Some(self.outcomes.recv().expect("the store's thread lives as long as its clerk"))
    }
}

impl AsFd for Clerk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

fn perform(
    place: &mut Place,
    pending: &mut Option<Pending>,
    task: Task,
    addition: Option<Addition>,
) -> Result<Outcome> {
    if let Place::New { base, reference, pid, description } = place {
        // Process ids come round again, and then the store finds a free name.
        let usual = Some(format!("ompi_global_snapshot_{pid}.ckpt"));
        let name = reference.clone().or(usual.filter(|name| !base.join(name).exists()));
        *place = Place::Open(Global::create(base, name.as_deref(), description)?.into());
    }
    let Place::Open(store) = place else { unreachable!("it was opened above") };
    let global = store.path().to_owned();
    match (task, pending.take()) {
        (Task::Begin, _) => {
            let directory = pending.insert(store.begin()?).directory.clone();
            Ok(Outcome::Begun { global, directory })
        }
        (Task::Commit(receipts), Some(pending)) => {
            let Ok(locals) = receipts.iter().map(|bytes| postcard::from_bytes(bytes)).collect()
            else {
                store.abandon(pending);
                return Err(error!("a rank's report is damaged"));
            };
            if let Some(Err(error)) = addition.map(|add| add(&pending.directory)) {
                store.abandon(pending);
                return Err(error);
            }
            Ok(Outcome::Stable { global, seq: store.commit(pending, locals)?.seq })
        }
        (_, pending) => {
            pending.into_iter().for_each(|pending| store.abandon(pending));
            Ok(Outcome::Abandoned)
        }
    }
}
