//! Dynamic processes: spawning, connecting and publishing names. The runtime stores the names.
//!
//! Two groups connect in two steps. Their roots first get a `stream` to each other, through a
//! `port` or from the program. Over it, the groups exchange their members and the members'
//! addresses. A spawned job connects to a port of its parents in this way. Messages between jobs
//! then travel over TCP.

mod connect;
mod port;
mod stream;

use std::sync::Arc;

pub use orte::client::{INFINITE_UNIVERSE, SpawnApp};

pub use connect::*;
pub use port::*;

use crate::core::{Core, CoreGuard};
use crate::interjob::OtherJobs;
use crate::request::{CommId, Context};
use crate::{Error, ErrorClass, Result};

/// A process's open ports and its parents.
#[derive(Default)]
pub(crate) struct Dpm {
    ports: Vec<port::Port>,
    /// The intercommunicator to the parents. The context tells it from a later one with the same
    /// ID.
    parent: Option<(CommId, Context)>,
    has_connected: bool,
}

/// Why a restart could not bring this process back.
pub(crate) fn obstacle_to_snapshot(core: &Core) -> Option<String> {
    let dpm = core.upper.get::<Dpm>();
    let reason = match dpm.has_connected || core.upper.get::<OtherJobs>().key.is_some() {
        true => "has spawned or connected to other processes",
        false if !dpm.ports.is_empty() => "has an open port",
        false => return None,
    };
    Some(format!("{reason}, which a restart cannot bring back; take snapshots before that"))
}

/// The intercommunicator to the processes that spawned this job, until it is freed.
pub fn parent_comm(core: &Core) -> Option<CommId> {
    let (id, context) = core.upper.get::<Dpm>().parent?;
    core.comm(id).is_ok_and(|comm| comm.context() == context).then_some(id)
}

/// Publishes a port under a service's name.
pub fn publish_name(core: &mut CoreGuard, service: &[u8], port: &[u8]) -> Result<()> {
    let client = Arc::clone(&core.client);
    core.uninterrupted(|it| it.unlocked(|| client.publish(service, port)))
        .map_err(|why| Error::new(ErrorClass::Service, why))
}

/// Takes a published name back.
pub fn unpublish_name(core: &mut CoreGuard, service: &[u8], port: &[u8]) -> Result<()> {
    let client = Arc::clone(&core.client);
    core.uninterrupted(|it| it.unlocked(|| client.unpublish(service, port)))
        .map_err(|why| Error::new(ErrorClass::Service, why))
}

/// The port that is published under a service's name.
pub fn lookup_name(core: &mut CoreGuard, service: &[u8]) -> Result<Vec<u8>> {
    let client = Arc::clone(&core.client);
    let found = core.uninterrupted(|it| it.unlocked(|| client.lookup(service)));
    found.map_err(|why| Error::new(ErrorClass::Name, why))?.ok_or_else(|| {
        let service = String::from_utf8_lossy(service);
        let message = format_args!(
            "neither this job nor another of yours on this host has published \"{service:.60}\""
        );
        Error::new(ErrorClass::Name, message)
    })
}
