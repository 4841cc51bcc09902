//! Disconnecting from the processes of other jobs, after which either side may end without the
//! other.

use opal::btl::LinkId;
use opal::buffer::Buffer;

use super::OtherJobs;
use crate::core::{Awaited, CoreGuard};
use crate::mtl::Mtl;
use crate::request::CommId;
use crate::{Result, coll, pt2pt};

/// The tag of the leaders' messages in a disconnection. No collective's tag has the top bit.
const DISCONNECTION: u32 = 1 << 31;

/// Frees a communicator once its messages have arrived and all members have made this call. Returns
/// the links to pass to [`close_links`]: those to processes of other jobs with which this process
/// shares no other communicator.
pub fn disconnect_comm(core: &mut CoreGuard, id: CommId) -> Result<Vec<LinkId>> {
    let comm = core.comm(id)?;
    let context = comm.context();
    let members: Vec<_> = comm.members().collect();
    core.wait_until(Awaited::AnyRequest, |core| !core.mtl.requests().any_pending_in(context))?;
    disconnect_barrier(core, id)?;
    core.free_comm(id)?;
    let links = &core.upper.get::<OtherJobs>().links;
    let link = |name| links.get(&name).copied().filter(|_| !core.shares_comm_with(name));
    Ok(members.into_iter().filter_map(link).collect())
}

/// A barrier in which another job counts as present once it has finalized. Programs often
/// disconnect on one side only, which other libraries allow.
fn disconnect_barrier(core: &mut CoreGuard, id: CommId) -> Result<()> {
    let comm = core.comm(id)?;
    if comm.remote_group().is_none_or(|remote| remote.name(0).job == comm.group().name(0).job) {
        return coll::barrier(core, id);
    }
    let (is_leader, local) = (comm.rank() == 0, core.local_comm(id)?);
    coll::barrier(core, local)?;
    if is_leader {
        let link = core.link(id, 0)?;
        let arrival = pt2pt::coll_irecv(core, id, 0, DISCONNECTION, Buffer::EMPTY)?;
        if !core.has_left(link) {
            pt2pt::coll_send_detached(core, id, 0, DISCONNECTION, &Buffer::EMPTY)?;
        }
        core.wait_until(Awaited::Request(arrival), |core| {
            !core.is_pending(arrival) || core.has_left(link)
        })?;
        core.mtl.cancel(arrival);
        core.wait(arrival)?;
    }
    coll::barrier(core, local)
}

/// Disconnects from all other jobs. Their service threads answer, so they need make no call.
pub(crate) fn disconnect_all(core: &mut CoreGuard) -> Result<()> {
    let links = core.upper.get::<OtherJobs>().links.values().copied().collect();
    close_links(core, links)
}

/// Waits until each peer has all that was sent to it, and has heard that we need it no more.
pub fn close_links(core: &mut CoreGuard, mut links: Vec<LinkId>) -> Result<()> {
    core.wait_until(Awaited::Flush, |core| {
        if let Some(tcp) = core.transports.network.inter_job_mut() {
            links.retain(|&link| {
                !tcp.has_left(link) && (core.mtl.has_sends(link) || !tcp.say_goodbye(link))
            });
        }
        links.retain(|&link| core.mtl.link_error(link).is_none());
        links.is_empty()
    })
}
