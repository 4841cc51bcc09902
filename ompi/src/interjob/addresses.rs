//! How the processes of different jobs learn to reach each other.
//!
//! Whenever two groups form an intercommunicator that spans jobs, every member gets every other
//! member's address. So the members of any communicator that is derived from it can reach each
//! other.

use opal::btl::sm::Sm;
use opal::mca::Settings;
use opal::progress::service::Service;
use orte::proto::name::Name;
use serde::{Deserialize, Serialize};

use super::OtherJobs;
use crate::coll::serialized::{self, decode, encode};
use crate::coll::{self, Bridge};
use crate::core::{Core, CoreGuard, service};
use crate::error::failure;
use crate::group::Group;
use crate::mtl::BtlEvents;
use crate::request::{CommId, Context};
use crate::{ErrorClass, Result, wireup};

/// Where a process listens, and the key that admits other jobs there. The key differs from the one
/// that its own job uses.
#[derive(Serialize, Deserialize)]
pub(crate) struct PeerAddress {
    name: Name,
    address: Vec<u8>,
    key: [u8; 16],
}

/// The addresses of a group's members, or the reason why one member has none.
pub(crate) type Addresses = Result<Vec<PeerAddress>, String>;

fn spans_jobs(core: &Core, group: &Group) -> bool {
    let job = core.job().name().job;
    group.names().any(|name| name.job != job)
}

fn own_address(core: &mut Core) -> Result<PeerAddress> {
    if core.transports.network.inter_job().is_none() {
        open_tcp_for_other_jobs(core)?;
    }
    let key = match core.upper.get::<OtherJobs>().key {
        Some(key) => key,
        None => {
            *core.upper.get_mut::<OtherJobs>().key.insert(orte::sys::random().map_err(failure)?)
        }
    };
    let tcp = core.transports.network.inter_job_mut().as_mut().expect("it has been opened");
    let address = tcp.accept_other_jobs(key).to_vec();
    Ok(PeerAddress { name: core.job().name(), address, key })
}

fn open_tcp_for_other_jobs(core: &mut Core) -> Result<()> {
    let settings = Settings::load().map_err(failure)?;
    if !settings.btl.allows("tcp") {
        return Err(failure("the btl parameter leaves no transport between jobs; add tcp to it"));
    }
    let tcp = wireup::open_tcp(&core.client, &settings)?;
    let system = |error| failure(format_args!("cannot prepare for other jobs: {error}"));
    if core.transports.sm().doorbell().is_none() {
        *core.transports.sm() = Sm::alone().map_err(system)?;
    }
    let borrower = core.upper.get::<OtherJobs>().borrower.clone().expect("start-up has set it");
    let watch = Service::start().map_err(system)?;
    service::watch_transport(&watch, tcp.watched(), borrower, core.wait_policy.oversubscribed)
        .map_err(system)?;
    core.upper.get_mut::<OtherJobs>().service = Some(watch);
    core.upper.get_mut::<OtherJobs>().has_opened_network = !core.transports.network.is_open();
    *core.transports.network.inter_job_mut() = Some(Box::new(tcp));
    Ok(())
}

fn add_peer(core: &mut Core, PeerAddress { name, address, key }: PeerAddress) -> Result<()> {
    if name.job != core.job().name().job {
        let tcp = core
            .transports
            .network
            .inter_job_mut()
            .as_mut()
            .expect("our own address has been gathered");
        let why =
            "the other job's addresses cannot be read; run both with one release of Skein MPI";
        let link = tcp.add_inter_job_peer(wireup::peer_id(name), &address, key);
        let link = link.ok_or_else(|| failure(why))?;
        core.mtl.add_link(link, core.transports.network.capabilities(link));
        core.upper.get_mut::<OtherJobs>().links.insert(name, link);
    }
    Ok(())
}

/// Has every member of `comm` accept connections from other jobs, and gathers their addresses.
pub(crate) fn gather_addresses(core: &mut CoreGuard, comm: CommId) -> Result<Addresses> {
    let own = own_address(core).map_err(|error| error.to_string());
    Ok(serialized::allgather(core, comm, &own)?.into_iter().collect())
}

/// Adds the intercommunicator of `comm` and `remote`, whose members make the same call. Unless all
/// are of one job, they first learn each other's addresses, which the roots exchange with
/// `sendrecv`.
pub(crate) fn add_intercomm(
    core: &mut CoreGuard,
    context: Context,
    (comm, root): (CommId, u32),
    remote: Group,
    sendrecv: impl FnOnce(&mut CoreGuard, &[u8]) -> Result<Vec<u8>>,
) -> Result<CommId> {
    let group = core.comm(comm)?.group().clone();
    if !spans_jobs(core, &group) && !spans_jobs(core, &remote) {
        return core.add_comm(context, group, Some(remote));
    }
    let ours = gather_addresses(core, comm)?;
    let theirs = serialized::run_at_root(core, (comm, root), ErrorClass::Other, |core| {
        decode::<Addresses>(&sendrecv(core, &encode(&ours))?)
    })?;
    let addresses = ours.and_then(|ours| Ok(ours.into_iter().chain(theirs?).collect()));
    let inter = core.add_comm(context, group, Some(remote))?;
    connect_members(core, inter, addresses)
}

/// Calls [`add_intercomm`] for two groups whose leaders exchange the addresses over a bridge.
pub(crate) fn add_intercomm_over(
    core: &mut CoreGuard,
    context: Context,
    local: (CommId, u32),
    remote: Group,
    bridge: Option<Bridge>,
) -> Result<CommId> {
    add_intercomm(core, context, local, remote, |core, bytes| {
        serialized::sendrecv(core, bridge.expect("the leader has one"), bytes)
    })
}

/// Connects the members of a new intracommunicator again, since their jobs may have disconnected.
pub(crate) fn reconnect(core: &mut CoreGuard, comm: CommId) -> Result<CommId> {
    if !spans_jobs(core, core.comm(comm)?.group()) {
        return Ok(comm);
    }
    let addresses = gather_addresses(core, comm)?;
    connect_members(core, comm, addresses)
}

/// Records the addresses of a new communicator's members. If that fails, it frees the communicator.
fn connect_members(core: &mut CoreGuard, comm: CommId, addresses: Addresses) -> Result<CommId> {
    let addresses = addresses.map_err(failure);
    let learnt =
        addresses.and_then(|all| all.into_iter().try_for_each(|peer| add_peer(core, peer)));
    // Recording a peer's address cancels an earlier goodbye, so nobody may say goodbye until all
    // have recorded the addresses. The barrier also connects the jobs, so that each notices the
    // other's death from now on.
    match learnt.and_then(|()| coll::barrier(core, comm)) {
        Ok(()) => Ok(comm),
        Err(error) => core.free_comm(comm).and(Err(error)),
    }
}
