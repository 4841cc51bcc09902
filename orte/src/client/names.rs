//! A rank's use of published names. `mpirun` keeps the names of its ranks, and any other process
//! keeps its own. A PMI or PMIx launcher whose job spans hosts keeps a copy too.

use std::io;
use std::sync::Arc;

use opal::help::{Error, Result};
use opal::progress::service::{self, Event};

use super::{Client, Launcher, direct};
use crate::proto::rank::{Reply, Request, Service};
use crate::pubsub::{self, Directory, Listener, Scope};
use crate::util::lock;

/// A directory that the service thread serves.
pub(super) type OwnNames = Directory<service::Service>;

/// Has the service thread answer lookups until the result is dropped.
fn watch(listener: Arc<Listener>) -> io::Result<service::Service> {
    let service = service::Service::start()?;
    service.watch(listener.clone(), Event::Readable, move || listener.answer())?;
    Ok(service)
}

impl Client {
    /// Publishes `port` under `name`, until it is unpublished or the job ends.
    pub fn publish(&self, name: &[u8], port: &[u8]) -> Result<()> {
        self.use_names(Service::Publish { name: name.into(), port: port.into() })?;
        let Some(server) = self.name_server() else { return Ok(()) };
        let alias = pubsub::alias(name);
        // Slurm would silently replace a name that is published already.
        let published = server.lookup(&alias).and_then(|found| match found {
            Some(_) => Err(Error::new(pubsub::taken(name))),
            None => server.publish(&alias, port),
        });
        if published.is_err() {
            self.use_names(Service::Unpublish { name: name.into(), port: port.into() })?;
        }
        published
    }

    /// Undoes [`publish`](Self::publish).
    pub fn unpublish(&self, name: &[u8], port: &[u8]) -> Result<()> {
        self.use_names(Service::Unpublish { name: name.into(), port: port.into() })?;
        self.name_server().map_or(Ok(()), |server| server.unpublish(&pubsub::alias(name)))
    }

    /// The port that this job, or else another job of the user on this host, has published as
    /// `name`.
    pub fn lookup(&self, name: &[u8]) -> Result<Option<Vec<u8>>> {
        if let Reply::Found(Some(port)) = self.use_names(Service::Lookup { name: name.into() })? {
            return Ok(Some(port));
        }
        let kept = self.name_server().map(|server| server.lookup(&pubsub::alias(name)));
        Ok(kept.transpose()?.flatten().or_else(|| pubsub::ask_host(name)))
    }

    /// The launcher, if the job's ranks can find each other's names only through it.
    fn name_server(&self) -> Option<&dyn direct::Server> {
        let spans_hosts = self.job.local_ranks().len() < self.job.size() as usize;
        match &self.launcher {
            Launcher::Direct(session) if spans_hosts => Some(session.server()),
            _ => None,
        }
    }

    fn use_names(&self, service: Service) -> Result<Reply> {
        pubsub::check(&service)?;
        if let Launcher::Mpirun(link) = &self.launcher {
            let _ordered = lock(&self.request_lock);
            return link.ask(&Request::Service(service));
        }
        let mut names = lock(&self.names);
        let directory = names.get_or_insert_with(|| Directory::new(Scope::Host));
        match directory.serve(service, watch) {
            Reply::Refused(why) => Err(Error::new(why)),
            reply => Ok(reply),
        }
    }

    pub(super) fn withdraw_names(&self) {
        *lock(&self.names) = None;
    }
}
