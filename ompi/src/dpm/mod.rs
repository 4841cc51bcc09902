//! Dynamic processes: spawning, connecting and parting. Published names are the runtime's.
//!
//! Two groups meet in two steps. Their roots get a `line` to each other, through a `port` or from
//! the program, and over it the groups trade their members and the members' `cards`. A spawned job
//! connects to a port of its parents in this way. Messages between jobs then travel over TCP.

mod cards;
mod departed;
mod line;
mod meet;
mod part;
mod port;
mod talk;

use std::sync::Arc;

use opal::btl::LinkId;
use opal::class::FastMap;
use opal::progress::handover::Borrower;
use opal::progress::service::Service;
pub use orte::client::{INFINITE_UNIVERSE, SpawnApp};
use orte::proto::name::Name;

use crate::engine::{CommId, Context, Inside, State};
use crate::{Error, ErrorClass, Result};

/// A process's ties with other jobs.
#[derive(Default)]
pub(crate) struct Dpm {
    /// For the service thread, should the network be opened later.
    pub borrower: Option<Borrower<State>>,
    /// Whether the network is open only for other jobs' sake.
    pub has_opened_network: bool,
    /// The key with which we admit their processes, once we do.
    guest_key: Option<[u8; 16]>,
    service: Option<Service>,
    /// The link to each of their processes that has been met.
    guests: FastMap<Name, LinkId>,
    ports: Vec<port::Port>,
    /// The context tells the communicator from a later one in its place.
    parent: Option<(CommId, Context)>,
    has_met: bool,
}

impl Dpm {
    /// Why a restart could not bring this process back.
    pub fn obstacle_to_snapshot(&self) -> Option<String> {
        let deed = match self.has_met || self.guest_key.is_some() {
            true => "has spawned or connected to other processes",
            false if !self.ports.is_empty() => "has an open port",
            false => return None,
        };
        Some(format!("{deed}, which a restart cannot bring back; take snapshots before that"))
    }
}

impl State {
    /// The intercommunicator to the processes that spawned this job, until it is freed.
    pub fn parent_comm(&self) -> Option<CommId> {
        let (id, context) = self.dpm.parent?;
        self.comm(id).is_ok_and(|comm| comm.context() == context).then_some(id)
    }
}

impl Inside<'_> {
    /// Publishes a port under a service's name.
    pub fn publish_name(&mut self, service: &[u8], port: &[u8]) -> Result<()> {
        let client = Arc::clone(&self.client);
        self.unsaved(|it| it.outside(|| client.publish(service, port)))
            .map_err(|why| Error::new(ErrorClass::Service, why))
    }

    /// Takes a published name back.
    pub fn unpublish_name(&mut self, service: &[u8], port: &[u8]) -> Result<()> {
        let client = Arc::clone(&self.client);
        self.unsaved(|it| it.outside(|| client.unpublish(service, port)))
            .map_err(|why| Error::new(ErrorClass::Service, why))
    }

    /// The port that is published under a service's name.
    pub fn lookup_name(&mut self, service: &[u8]) -> Result<Vec<u8>> {
        let client = Arc::clone(&self.client);
        let found = self.unsaved(|it| it.outside(|| client.lookup(service)));
        found.map_err(|why| Error::new(ErrorClass::Name, why))?.ok_or_else(|| {
            let service = String::from_utf8_lossy(service);
            let message = format_args!(
                "neither this job nor another of yours on this host has published \"{service:.60}\""
            );
            Error::new(ErrorClass::Name, message)
        })
    }
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorClass::Other, cause)
}
