//! A rank's part in snapshots: it copies its state, has a thread write the copy, and finds what a
//! restart has left for it. Knows nothing of how traffic is quiesced.

use std::env;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;

use opal::help::Result;

use super::snapc::{self, Channel};
use super::stop::Participant;
use super::{Job, stdio};
use crate::crs::{Image, Named};
use crate::error;
use crate::proto::name::Name;
use crate::proto::snapc::{ATTEMPT_VARIABLE, Order, RESTORE_VARIABLE, Report};
use crate::sstore::{Saved, local_directory};
use crate::util::lock;

/// The longest reason for a refusal that is sent whole, in bytes.
const REASON_LIMIT: usize = 4 << 10;

/// Takes a rank's snapshots, and finds the one that it restarts from.
pub struct Checkpointer {
    name: Name,
    /// `None` if the job restores, but has no checkpoint directory.
    channel: Option<Arc<Channel>>,
    restore: Option<PathBuf>,
    /// Whether the program saves named state, and so is never saved whole.
    names: AtomicBool,
    /// The copy of the state. Its lock is also held while an answer is awaited, to keep answers in
    /// order.
    stage: Mutex<Stage>,
}

/// The copy of the rank's state. It is in `image`, unless the `writer` thread has it.
#[derive(Default)]
struct Stage {
    image: Named,
    writer: Option<JoinHandle<Named>>,
    /// The size for which the image is to be pre-faulted once the restarted program runs.
    expected: usize,
}

impl Checkpointer {
    /// `server` is the socket's name of the `mpirun` whose job this process has joined, if any.
    pub(super) fn start(job: &Job, server: Option<&str>) -> Result<Option<Self>> {
        let name = job.name();
        let restore = env::var_os(RESTORE_VARIABLE).filter(|path| !path.is_empty());
        let attempt = env::var(ATTEMPT_VARIABLE).ok().and_then(|text| text.parse().ok());
        let mut channel = None;
        if let Some((server, attempt)) = server.zip(attempt) {
            let opened = Channel::new(snapc::attach(server, job)?, attempt);
            let opened = opened.map_err(|error| error!("cannot prepare for snapshots: {error}"))?;
            opened.report(Report::Hello);
            match opened.answer() {
                Some(Order::Proceed) => channel = Some(Arc::new(opened)),
                Some(_) => return Ok(None),
                None => return Err(error!("mpirun does not answer: it closed the connection")),
            }
        }
        let (restore, stage) = (restore.map(PathBuf::from), Mutex::default());
        let names = AtomicBool::new(false);
        Ok((channel.is_some() || restore.is_some()).then_some(Self {
            name,
            channel,
            restore,
            names,
            stage,
        }))
    }

    /// Whether this rank's whole process may come to be saved. All ranks get the same answer.
    #[doc(hidden)]
    pub(super) fn may_save_whole(&self) -> bool {
        self.can_save() && self.restore.is_none()
    }

    /// From now on, a thread runs `participant` whenever the whole process is to be saved.
    pub(super) fn offer_whole(&self, participant: Participant) {
        if let Some(channel) = &self.channel {
            channel.offer(participant);
        }
    }

    /// Declares that the program names its state, so that its whole process is never saved.
    #[doc(hidden)]
    #[inline]
    pub fn choose_named(&self) {
        if !self.names_state() {
            self.names.store(true, Relaxed);
            self.channel.iter().for_each(|channel| channel.report(Report::Names));
        }
    }

    /// Whether [`choose_named`](Self::choose_named) has been called.
    #[doc(hidden)]
    #[inline]
    pub fn names_state(&self) -> bool {
        self.names.load(Relaxed)
    }

    /// Whether a snapshot is due, by the period or at a tool's or signal's request. Only rank 0 is
    /// told.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.channel.as_ref().is_some_and(|channel| channel.is_due())
    }

    /// Whether the job has a checkpoint directory. All ranks get the same answer.
    pub fn can_save(&self) -> bool {
        self.channel.is_some()
    }

    /// Says that the parts will have `bytes` in all, so that the first copy takes no page faults.
    pub fn prepare(&self, bytes: usize) {
        if self.can_save() {
            let mut stage = self.stage();
            match self.restore {
                // A restart should be quick, so it prepares the image once the program runs again.
                Some(_) => stage.expected = bytes,
                None => stage.image.prepare(bytes),
            }
        }
    }

    /// Takes a snapshot of these named parts. Every rank must call it, with no message under way.
    ///
    /// It waits until the previous snapshot is committed or given up, copies the parts, and leaves the writing to
    /// a thread. If the job is to end after this snapshot, it returns only if that fails. False,
    /// on all ranks alike, means that the snapshot has failed already and that the user is told.
    pub fn save(&self, parts: &[(&str, &[u8])]) -> bool {
        let Some(channel) = &self.channel else { return false };
        let mut stage = self.stage();
        stdio::flush();
        channel.report(Report::ReadAhead(stdio::read_ahead()));
        // The head makes the directory while we copy.
        channel.report(Report::Enter);
        let captured = stage.image.capture(parts);
        let Some(Order::Write { directory, last }) = channel.answer() else { return false };
        if last {
            super::flush_streams();
        }
        let started = captured.and_then(|()| {
            let (mut image, name) = (std::mem::take(&mut stage.image), self.name);
            let channel = Arc::clone(channel);
            opal::sys::threads::spawn("skein-crs", move || {
                channel.report(write(&mut image, directory.as_ref(), name));
                image
            })
            .map_err(|error| error!("cannot start a thread: {error}"))
        });
        match started {
            Ok(writer) => stage.writer = Some(writer),
            Err(error) => channel.report(Report::Written(Err(error.to_string()))),
        }
        if last {
            channel.answer();
        }
        !last
    }

    /// Tells the user why there is no snapshot. Rank 0 calls this when no rank will
    /// [`save`](Self::save).
    pub fn refuse(&self, why: &str) {
        if let Some(channel) = &self.channel {
            let _turn = lock(&self.stage);
            channel.report(Report::Refuse(why[..why.floor_char_boundary(REASON_LIMIT)].into()));
            channel.answer();
        }
    }

    /// This rank's local snapshot, if this run is a restart.
    pub fn saved(&self) -> Result<Option<Saved>> {
        let local = self.restore.as_ref().map(|path| local_directory(path, self.name.rank));
        match local.map(|path| Saved::open(&path)).transpose()? {
            Some(saved) if saved.is_whole() => {
                Err(error!("the snapshot holds whole processes; resume it with ompi-restart"))
            }
            saved => Ok(saved),
        }
    }

    /// Tells `mpirun` that this rank runs again after a restart. Standard input was replayed from
    /// its beginning for the program's start-up, and now skips to where it was at the snapshot.
    pub fn restored(&self) {
        if let Some(channel) = &self.channel {
            let mut stage = self.stage();
            channel.report(Report::AskLag);
            if let Some(Order::Lag(Some(lag))) = channel.answer() {
                stdio::skip(lag);
            }
            channel.report(Report::Restored);
            let (mut image, bytes) = (std::mem::take(&mut stage.image), stage.expected);
            let prepare = move || {
                image.prepare(bytes);
                image
            };
            // If the thread cannot start, the first snapshot takes the page faults.
            stage.writer = opal::sys::threads::spawn("skein-crs", prepare).ok();
        }
    }

    /// Waits until the last snapshot is written, and `mpirun` knows it.
    pub(super) fn finish(&self) {
        if let Some(channel) = &self.channel {
            let mut stage = self.stage();
            stage.image = Named::default();
            channel.withdraw();
            channel.report(Report::Leave);
            channel.answer();
            channel.close();
        }
    }

    /// Locks the copy of the state, after waiting for the thread that has it.
    fn stage(&self) -> MutexGuard<'_, Stage> {
        let mut stage = lock(&self.stage);
        if let Some(writer) = stage.writer.take() {
            stage.image = writer.join().unwrap_or_default();
        }
        stage
    }
}

impl fmt::Debug for Checkpointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpointer").field("restore", &self.restore).finish_non_exhaustive()
    }
}

pub(super) fn write(image: &mut impl Image, directory: &Path, name: Name) -> Report {
    let local = image.write(directory, name).map_err(|error| error.to_string());
    Report::Written(local.map(|local| crate::proto::to_bytes(&local)))
}
