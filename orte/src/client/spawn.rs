//! Spawns jobs. `mpirun` starts them for its own ranks. Any other process starts a new `mpirun` for
//! each job, called its *spawner*, and the two end together if either fails.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use opal::help::{Error, Result};
use opal::mca::installed_prefix;
use opal::progress::service::{Event, Service};
use opal::sys::registry::Held;

use super::{Client, Launcher, unexpected_reply};
use crate::error;
use crate::proto::rank::{self, Reply, Request, SPAWNER_PROGRAM, Spawn, SpawnerRequest};
use crate::proto::{self, frame};
use crate::util::lock;

/// A spawner's process, and our end of its connection.
type Running = (Child, Held<UnixStream>);

/// A running spawner, whose end the service thread watches for.
pub(super) struct Spawner {
    process: Arc<Mutex<Option<Running>>>,
    _watch: Service,
}

impl Client {
    /// Starts a job, and waits until all its processes have joined it. If that fails, none is left.
    pub fn spawn(self: &Arc<Self>, spawn: Spawn) -> Result<()> {
        if frame::encode(&spawn).len() > rank::PUT_LIMIT {
            return Err(error!("the commands and their arguments take over 1 MiB; shorten them"));
        }
        match &self.launcher {
            Launcher::Mpirun(link) => {
                let _ordered = lock(&self.request_lock);
                link.ask(&Request::Spawn(spawn)).map(drop)
            }
            Launcher::Singleton | Launcher::Direct(_) => self.start_spawner(spawn),
        }
    }

    fn start_spawner(self: &Arc<Self>, spawn: Spawn) -> Result<()> {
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
        let request = SpawnerRequest { version: proto::VERSION, universe_size, spawn };
        let reply = ours
            .write_all(&frame::encode(&request))
            .and_then(|()| frame::receive_exactly(&ours, rank::REQUEST_LIMIT));
        let watch = match reply.map_err(failed) {
            Ok(Reply::Done) => {
                Service::start().and_then(|it| Ok((it, ours.try_clone()?))).map_err(failed)
            }
            Ok(Reply::Refused(why)) => Err(Error::new(why)),
            Ok(_) => Err(unexpected_reply()),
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
        let wait_for_spawner =
            move || client.upgrade().iter().for_each(|client| client.wait_for_spawner(&ended));
        watch.watch(Held::new(watched), Event::HangUp, wait_for_spawner).map_err(failed)?;

        let mut spawners = lock(&self.spawners);
        spawners.retain(|it| !it.process.try_lock().is_ok_and(|process| process.is_none()));
        spawners.push(Spawner { process, _watch: watch });
        Ok(())
    }

    /// Waits for a spawner to end, unless that has been done, and aborts if its job has failed.
    fn wait_for_spawner(&self, process: &Mutex<Option<Running>>) {
        let mut process = lock(process);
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

    pub(super) fn wait_for_spawners(&self) {
        let spawners = std::mem::take(&mut *lock(&self.spawners));
        for Spawner { process, _watch: watch } in spawners {
            drop(watch);
            self.wait_for_spawner(&process);
        }
    }
}
