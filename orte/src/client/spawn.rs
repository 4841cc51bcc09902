//! Having new jobs started. `mpirun` does that for its own ranks. Any other process starts an
//! `mpirun` for each job, its *spawner*, and the two end together if either fails.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, PoisonError};

use opal::help::{Error, Result};
use opal::mca::installed_prefix;
use opal::progress::service::{Event, Service};
use opal::sys::registry::Held;

use super::{Client, Launcher, out_of_turn};
use crate::error;
use crate::proto::rank::{self, Commission, Reply, Request, SPAWNER_PROGRAM, Spawn};
use crate::proto::{self, frame};

/// A spawner's process, and our end of its connection.
type Running = (Child, Held<UnixStream>);

/// A spawner that is watched.
pub(super) struct Spawner {
    process: Arc<Mutex<Option<Running>>>,
    _watch: Service,
}

impl std::fmt::Debug for Spawner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Spawner")
    }
}

impl Client {
    /// Starts a job, and waits until all its processes have joined it. If that fails, none is left.
    pub fn spawn(self: &Arc<Self>, spawn: Spawn) -> Result<()> {
        if frame::encode(&spawn).len() > rank::PUT_LIMIT {
            return Err(error!("the commands and their arguments take over 1 MiB; shorten them"));
        }
        match &self.launcher {
            Launcher::Mpirun(link) => {
                let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
                link.ask(&Request::Spawn(spawn)).map(drop)
            }
            Launcher::Singleton | Launcher::Direct(_) => self.commission(spawn),
        }
    }

    fn commission(self: &Arc<Self>, spawn: Spawn) -> Result<()> {
        let mpirun =
            installed_prefix().map(|prefix| prefix.join("bin/mpirun")).ok_or_else(|| {
                error!("this library is not in an installation; start the program with mpirun")
            })?;
        let failed = |error: io::Error| error!("cannot have {} spawn: {error}", mpirun.display());
        let (mut ours, theirs) = UnixStream::pair().map_err(failed)?;
        let child =
            Command::new(&mpirun).arg0(SPAWNER_PROGRAM).stdin(OwnedFd::from(theirs)).spawn();
        let mut child = child.map_err(failed)?;
        let universe_size = self.job.universe_size();
        let commission = Commission { version: proto::VERSION, universe_size, spawn };
        let reply = ours
            .write_all(&frame::encode(&commission))
            .and_then(|()| frame::receive_exactly(&ours, rank::REQUEST_LIMIT));
        let watch = match reply.map_err(failed) {
            Ok(Reply::Done) => {
                Service::start().and_then(|it| Ok((it, ours.try_clone()?))).map_err(failed)
            }
            Ok(Reply::Refused(why)) => Err(Error::new(why)),
            Ok(_) => Err(out_of_turn()),
            Err(error) => Err(error),
        };
        let (watch, watched) = match watch {
            Ok(watch) => watch,
            Err(error) => {
                let _ = ours.shutdown(std::net::Shutdown::Write);
                let _ = child.wait();
                return Err(error);
            }
        };
        let process = Arc::new(Mutex::new(Some((child, Held::new(ours)))));
        let (client, ended) = (Arc::downgrade(self), Arc::clone(&process));
        let follow = move || client.upgrade().iter().for_each(|client| client.follow(&ended));
        watch.watch(Held::new(watched), Event::HangUp, follow).map_err(failed)?;

        let mut spawners = self.spawners.lock().unwrap_or_else(PoisonError::into_inner);
        spawners.retain(|it| !it.process.try_lock().is_ok_and(|process| process.is_none()));
        spawners.push(Spawner { process, _watch: watch });
        Ok(())
    }

    /// Waits for a spawner to end, unless that has been done, and shares its fate.
    fn follow(&self, process: &Mutex<Option<(Child, Held<UnixStream>)>>) {
        let mut process = process.lock().unwrap_or_else(PoisonError::into_inner);
        let Some((mut child, stream)) = process.take() else { return };
        // The program may reap its children itself, so the status comes over the socket.
        let mut status = [1];
        let _ = (&*stream).read_exact(&mut status);
        let _ = child.wait();
        if status != [0] {
            let rank = self.job.name().rank;
            self.abort(
                status[0].into(),
                &format!("rank {rank} ends: a job that it spawned has failed"),
            );
        }
    }

    pub(super) fn await_offspring(&self) {
        let spawners =
            std::mem::take(&mut *self.spawners.lock().unwrap_or_else(PoisonError::into_inner));
        for Spawner { process, _watch: watch } in spawners {
            drop(watch);
            self.follow(&process);
        }
    }
}
