//! A rank's use of published names. `mpirun` keeps those of its ranks, and any other process its own.
//! In a job that another launcher has started on several hosts, that launcher keeps them too.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError};

use opal::help::{Error, Result};
use opal::progress::service::{self, Event};
use opal::sys::registry::Held;

use super::{Client, Launcher, direct};
use crate::error;
use crate::proto::rank::{Reply, Request, Service};
use crate::pubsub::{self, Directory, Scope};

/// A directory that the service thread serves.
pub(super) struct OwnNames {
    directory: Arc<Mutex<Directory>>,
    _watch: service::Service,
}

impl std::fmt::Debug for OwnNames {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("OwnNames")
    }
}

impl OwnNames {
    fn open() -> io::Result<Self> {
        let directory = Directory::new(Scope::Host)?;
        let callers = Held::new(directory.as_fd().try_clone_to_owned()?);
        let (directory, watch) = (Arc::new(Mutex::new(directory)), service::Service::start()?);
        let served = Arc::clone(&directory);
        let serve = move || served.lock().unwrap_or_else(PoisonError::into_inner).poll();
        watch.watch(callers, Event::Readable, serve)?;
        Ok(Self { directory, _watch: watch })
    }
}

impl Client {
    /// Publishes `port` under `name`, until it is unpublished or the job ends.
    pub fn publish(&self, name: &[u8], port: &[u8]) -> Result<()> {
        self.use_names(Service::Publish { name: name.into(), port: port.into() })?;
        let Some(session) = self.name_server() else { return Ok(()) };
        let alias = pubsub::alias(name);
        // Slurm would replace what is there.
        let published = session.lookup(&alias).and_then(|found| match found {
            Some(_) => Err(Error::new(pubsub::taken(name))),
            None => session.publish(&alias, port),
        });
        if published.is_err() {
            self.use_names(Service::Unpublish { name: name.into(), port: port.into() })?;
        }
        published
    }

    /// Undoes [`publish`](Self::publish).
    pub fn unpublish(&self, name: &[u8], port: &[u8]) -> Result<()> {
        self.use_names(Service::Unpublish { name: name.into(), port: port.into() })?;
        self.name_server().map_or(Ok(()), |session| session.unpublish(&pubsub::alias(name)))
    }

    /// What this job has published under `name`, or else another of the user's on this host.
    pub fn lookup(&self, name: &[u8]) -> Result<Option<Vec<u8>>> {
        if let Reply::Found(Some(port)) = self.use_names(Service::Lookup { name: name.into() })? {
            return Ok(Some(port));
        }
        let kept = self.name_server().map(|session| session.lookup(&pubsub::alias(name)));
        Ok(kept.transpose()?.flatten().or_else(|| pubsub::ask_host(name)))
    }

    /// The launcher, if the job's ranks can find each other's names only through it.
    fn name_server(&self) -> Option<&dyn direct::Session> {
        let spans_hosts = self.job.local_ranks().len() < self.job.size() as usize;
        match &self.launcher {
            Launcher::Direct(session) if spans_hosts => Some(&**session),
            _ => None,
        }
    }

    fn use_names(&self, service: Service) -> Result<Reply> {
        pubsub::check(&service)?;
        if let Launcher::Mpirun(link) = &self.launcher {
            let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
            return link.ask(&Request::Service(service));
        }
        let mut names = self.names.lock().unwrap_or_else(PoisonError::into_inner);
        let names = match &mut *names {
            Some(names) => names,
            None if matches!(service, Service::Lookup { .. }) => return Ok(Reply::Found(None)),
            none => {
                none.insert(OwnNames::open().map_err(|error| error!("cannot keep names: {error}"))?)
            }
        };
        match names.directory.lock().unwrap_or_else(PoisonError::into_inner).serve(service) {
            Reply::Refused(why) => Err(Error::new(why)),
            reply => Ok(reply),
        }
    }

    pub(super) fn withdraw_names(&self) {
        *self.names.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
