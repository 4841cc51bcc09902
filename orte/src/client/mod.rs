//! A rank's side of the runtime: joining the job, exchanging values with the other ranks, and
//! leaving. Knows nothing of MPI or of what the values mean.
//!
//! ```
//! use orte::client::Client;
//!
//! let client = Client::start(&opal::mca::Settings::load()?)?;
//! client.put("greeting", b"hello")?;
//! client.fence()?;
//! assert_eq!(client.get(0, "greeting")?.as_deref(), Some(&b"hello"[..]));
//! client.finalize()?;
//! # Ok::<(), opal::help::Error>(())
//! ```

mod checkpointer;
mod direct;
mod foreign;
#[cfg(target_arch = "x86_64")]
mod handlers;
mod job;
mod join;
mod names;
mod native;
mod pmi;
mod pmix;
mod resume;
mod snapc;
mod spawn;
mod stdio;
mod stop;
mod store;
#[cfg(target_arch = "x86_64")]
mod writes;
/// On other architectures, every write to a file is held for the journal.
#[cfg(not(target_arch = "x86_64"))]
mod writes {
    pub fn attach() {}
}

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{env, fmt};

use opal::help::{Error, Result};
use opal::mca::Settings;
use opal::sys::incarnation;

pub use self::checkpointer::Checkpointer;
pub use self::job::Job;
pub(crate) use self::join::is_launched;
use self::names::OwnNames;
use self::native::Link;
pub(crate) use self::resume::resume;
use self::spawn::Spawner;
#[doc(hidden)]
pub use self::stop::{Library, Resumed, Stop, Verdict};
use self::store::Store;
use crate::journal::lease::WATCHED_VARIABLE;
use crate::proto::note::Note;
use crate::proto::rank::abort_status;
use crate::proto::rank::{self, Reply, Request};
pub use crate::proto::rank::{INFINITE_UNIVERSE, Spawn, SpawnApp};
use crate::util::lock;

/// The longest abort message that is sent whole, in bytes.
const MESSAGE_LIMIT: usize = 64 << 10;

/// A process's membership of a job.
pub struct Client {
    job: Job,
    /// In a restored process, the job as its latest launch describes it. The box is never freed.
    moved: AtomicPtr<Job>,
    launcher: Launcher,
    /// The process that joined. A child that it forks has a copy of this value, and is no member.
    process: u32,
    checkpointer: Option<Checkpointer>,
    /// Held throughout every request except an abort or a fetch, so that replies stay in order.
    request_lock: Mutex<()>,
    /// The values that ranks have put. This lock is never held while waiting for the launcher.
    store: Mutex<Store>,
    /// The spawners that this process has started, in a job that `mpirun` did not start.
    spawners: Mutex<Vec<Spawner>>,
    names: Mutex<Option<OwnNames>>,
}

enum Launcher {
    Singleton,
    Mpirun(Link),
    Direct(Box<dyn direct::Session>),
}

impl Client {
    /// Joins the job of the `mpirun` or the PMI or PMIx launcher that started this process, or makes
    /// it a job of one rank if none did. Fails if another launcher started it as one of several.
    /// A process that a rank has started inherits the launcher's variables, but is a job of its own.
    ///
    /// Rank 0 prints what `mpi_show_mca_params` asks for, and without `mpirun` the warnings.
    pub fn start(settings: &Settings) -> Result<Self> {
        let Some((job, launcher)) = join::find_job(settings)? else {
            return Ok(Self::of(join::singleton()?, Launcher::Singleton, None));
        };
        if job.name().rank == 0 && !matches!(launcher, Launcher::Mpirun(_)) {
            for warning in settings.warnings() {
                let _ = writeln!(io::stderr(), "Skein MPI: {warning}");
            }
        }
        if job.name().rank == 0 {
            let _ = io::stderr().write_all(settings.shown().as_bytes());
        }
        let is_under_mpirun = matches!(launcher, Launcher::Mpirun(_));
        let server = env::var(rank::SERVER_VARIABLE).ok().filter(|_| is_under_mpirun);
        if is_under_mpirun && env::var_os(WATCHED_VARIABLE).is_some() {
            writes::attach();
        }
        let checkpointer = Checkpointer::start(&job, server.as_deref())?;
        Ok(Self::of(job, launcher, checkpointer))
    }

    fn of(job: Job, launcher: Launcher, checkpointer: Option<Checkpointer>) -> Self {
        let (moved, request_lock, store, spawners, names) = Default::default();
        let process = incarnation::process_id();
        Self { job, moved, launcher, process, checkpointer, request_lock, store, spawners, names }
    }

    /// Whether this process is a forked copy of the one that joined, and so must not act as the rank.
    pub fn is_forked(&self) -> bool {
        self.process != incarnation::process_id()
    }

    /// The job that this process belongs to.
    #[inline]
    pub fn job(&self) -> &Job {
        // SAFETY: it is null, or comes from a box that is never freed.
        unsafe { self.moved.load(Ordering::Acquire).as_ref() }.unwrap_or(&self.job)
    }

    /// The job on the hosts that it had at first, before any restore of this process.
    #[doc(hidden)]
    pub fn first_job(&self) -> &Job {
        &self.job
    }

    /// This rank's part in snapshots, if the job has a checkpoint directory or is a restart.
    #[inline]
    pub fn checkpointer(&self) -> Option<&Checkpointer> {
        self.checkpointer.as_ref()
    }

    /// Publishes a value, which other ranks can [`get`](Self::get) after the next
    /// [`fence`](Self::fence). A rank may put 1 MiB between two fences.
    pub fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let mut store = lock(&self.store);
        // The encoding adds two lengths to each entry.
        let bytes = store.unsent_bytes + key.len() + value.len() + 2;
        if bytes > rank::PUT_LIMIT {
            return Err(Error::new(format_args!(
                "\"{key:.60}\" takes this rank past the 1 MiB that it may put between two fences"
            )));
        }
        store.unsent_bytes = bytes;
        store.unsent.insert(key.into(), value.into());
        store.own.insert(key.into(), value.into());
        Ok(())
    }

    /// Waits until every rank has called this. Other threads may [`get`](Self::get) and
    /// [`abort`](Self::abort) meanwhile.
    pub fn fence(&self) -> Result<()> {
        let _ordered = lock(&self.request_lock);
        let mut store = lock(&self.store);
        let values = std::mem::take(&mut store.unsent);
        store.unsent_bytes = 0;
        drop(store);
        let link = match &self.launcher {
            Launcher::Singleton => return Ok(()),
            Launcher::Direct(session) => return session.fence(&values),
            Launcher::Mpirun(link) => link,
        };
        let Reply::Fenced(records) = link.ask(&Request::Fence { values })? else {
            return Err(unexpected_reply());
        };
        lock(&self.store).pass_fence(records);
        Ok(())
    }

    /// The value that `rank` put under `key` before the last fence. Never waits for another rank,
    /// but in a large job, or under another launcher, the first call for a rank may ask the launcher.
    pub fn get(&self, rank: u32, key: &str) -> Result<Option<Vec<u8>>> {
        let size = self.job.size();
        if rank >= size {
            return Err(Error::new(format_args!("there is no rank {rank} in a job of {size}")));
        }
        match &self.launcher {
            Launcher::Direct(session) if rank != session.server().rank() => session.get(rank, key),
            Launcher::Mpirun(link) if rank != self.job.name().rank => self.fetch(link, rank, key),
            _ => Ok(lock(&self.store).own.get(key).cloned()),
        }
    }

    fn fetch(&self, link: &Link, rank: u32, key: &str) -> Result<Option<Vec<u8>>> {
        loop {
            let store = lock(&self.store);
            if let Some(value) = store.look_up(rank, key) {
                return Ok(value);
            }
            let fences = store.fences;
            drop(store);
            let Reply::Fetched(records) = link.ask(&Request::Fetch { rank })? else {
                return Err(unexpected_reply());
            };
            lock(&self.store).learn(fences, records);
        }
    }

    /// Leaves the job without waiting for the other ranks. A process that joined and exits without
    /// this ends the job as a failure. A snapshot that this rank is writing is finished first.
    /// Without `mpirun`, it waits for the processes that this one has spawned.
    /// In a forked child it does nothing.
    pub fn finalize(&self) -> Result<()> {
        if self.is_forked() {
            return Ok(());
        }
        self.checkpointer.iter().for_each(Checkpointer::finish);
        self.withdraw_names();
        self.wait_for_spawners();
        let _ordered = lock(&self.request_lock);
        match &self.launcher {
            Launcher::Singleton => Ok(()),
            Launcher::Direct(session) => session.server().finalize(),
            Launcher::Mpirun(link) => match link.ask(&Request::Finalize)? {
                Reply::Done => Ok(()),
                _ => Err(unexpected_reply()),
            },
        }
    }

    /// Ends the whole job with the status `code`. `mpirun` prints `message` if this is the job's
    /// first failure; without `mpirun` the rank prints it. C's streams are flushed, and exit
    /// handlers do not run. In a forked child it ends only that child.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        self.abort_with(code, message, |message| Request::Abort { code, message })
    }

    /// Aborts with status 1 because this rank has lost its connection to another. That is not the
    /// program's own decision, so `mpirun` may restart the job.
    pub fn abort_unreachable(&self, message: &str) -> ! {
        self.abort_with(1, message, |message| Request::Unreachable { message })
    }

    fn abort_with(&self, code: i32, message: &str, request: impl FnOnce(String) -> Request) -> ! {
        flush_streams();
        if self.is_forked() {
            let _ = io::stderr().write_all(format!("in a forked child: {message}\n").as_bytes());
            // SAFETY: `_exit` has no precondition.
            unsafe { libc::_exit(abort_status(code).into()) }
        }
        let message = &message[..message.floor_char_boundary(MESSAGE_LIMIT)];
        let request = request(message.into());
        if !matches!(&self.launcher, Launcher::Mpirun(link) if link.ask(&request).is_ok()) {
            // In one write, so that the lines of several ranks do not mix.
            let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
        }
        if let Launcher::Direct(session) = &self.launcher {
            session.server().abort(abort_status(code));
        }
        // SAFETY: `_exit` has no precondition. Exit handlers could call back into the library.
        unsafe { libc::_exit(abort_status(code).into()) }
    }

    /// The connection to the launcher, to be polled for hang-up only (`POLLRDHUP`), which means
    /// that the launcher is gone. A singleton has none.
    pub fn launcher(&self) -> Option<BorrowedFd<'_>> {
        match &self.launcher {
            Launcher::Singleton => None,
            Launcher::Mpirun(link) => Some(link.as_fd()),
            Launcher::Direct(session) => Some(session.server().as_fd()),
        }
    }

    /// Whether `mpirun` started this process, and so takes its notes.
    #[doc(hidden)]
    pub fn is_under_mpirun(&self) -> bool {
        matches!(self.launcher, Launcher::Mpirun(_))
    }

    /// Sends a note to `mpirun`, and may wait for room. A lost connection is reported elsewhere.
    #[doc(hidden)]
    pub fn note(&self, note: Note) {
        if let Launcher::Mpirun(link) = &self.launcher
            && !self.is_forked()
        {
            let _ = link.tell(&Request::Note(note));
        }
    }

    /// Whether a short note could be sent without waiting, which a long stop of `mpirun` prevents.
    #[doc(hidden)]
    pub fn can_note(&self) -> bool {
        matches!(&self.launcher, Launcher::Mpirun(link) if link.has_room())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("job", self.job()).finish_non_exhaustive()
    }
}

/// Writes what Rust's and C's streams hold, before the process is ended.
fn flush_streams() {
    let _ = io::stdout().flush();
    // SAFETY: a null stream means all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

fn unexpected_reply() -> Error {
    Error::new("mpirun gave an answer that does not fit the request")
}
