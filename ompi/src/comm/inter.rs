//! Joining two groups in an intercommunicator, and merging one into a single group.

use orte::proto::name::Name;

use super::create;
use crate::coll::serialized::{self, decode, encode};
use crate::coll::{self, Bridge};
use crate::core::{Core, CoreGuard};
use crate::group::Group;
use crate::request::{CommId, Context};
use crate::{Error, ErrorClass, Result, interjob};

/// The bits of a new intercommunicator's context, and the members of its other group.
pub(crate) type RemoteGroup = (u64, Vec<Name>);

/// An intercommunicator between the members of `local` and those of another group that makes the
/// same call. A bridge that the binding could not make sense of is passed as its error, so that the
/// leader can tell its group instead of leaving it waiting.
pub fn create_intercomm(
    core: &mut CoreGuard,
    local: CommId,
    leader: u32,
    bridge: Result<Bridge>,
) -> Result<CommId> {
    create::check_intra(core, local)?;
    let group = core.comm(local)?.group().clone();
    if leader >= group.size() {
        let size = group.size();
        let why = format_args!("the local leader {leader} is outside a communicator of {size}");
        return Err(Error::new(ErrorClass::Rank, why));
    }
    // The leaders meet after this, so neither group returns before all of both have entered.
    coll::barrier(core, local)?;
    let valid_bridge = bridge.as_ref().ok().copied();
    let (context, remote) = ask_leader(core, (local, leader), |core| {
        let bridge = check_bridge(core, &group, bridge?)?;
        exchange_groups(core, &group, |core, ours| serialized::sendrecv(core, bridge, ours))
    })?;
    if remote.intersection(&group).size() > 0 {
        let why = "the two groups of an intercommunicator must not overlap";
        return Err(Error::new(ErrorClass::Comm, why));
    }
    interjob::add_intercomm_over(core, context, (local, leader), remote, valid_bridge)
}

/// Gives every member of `local` the context and the remote group, which only the leader can `find`.
/// If the leader fails, all members fail.
pub(super) fn ask_leader(
    core: &mut CoreGuard,
    (local, leader): (CommId, u32),
    find: impl FnOnce(&mut CoreGuard) -> Result<RemoteGroup>,
) -> Result<(Context, Group)> {
    let own = (core.comm(local)?.rank() == leader).then(|| find(core));
    let sent = own.as_ref().map(|own| own.as_ref().ok());
    let found: Option<RemoteGroup> = serialized::bcast(core, (local, leader), sent)?;
    own.transpose()?;
    let why = format_args!(
        "the local leader, rank {leader}, was given no valid way to the remote leader"
    );
    let (context, members) = found.ok_or_else(|| Error::new(ErrorClass::Other, why))?;
    Ok((Context::from_bits(context), Group::new(members)))
}

fn check_bridge(core: &Core, group: &Group, bridge: Bridge) -> Result<Bridge> {
    let (near, far) = create::groups(core, bridge.comm)?;
    let peers = far.unwrap_or(near);
    let (leader, size) = (bridge.leader, peers.size());
    if leader >= size || group.contains(peers.name(leader)) {
        let why = format_args!(
            "the remote leader {leader} must be one of the peer communicator's {size} ranks, \
             and outside the local group"
        );
        return Err(Error::new(ErrorClass::Rank, why));
    }
    Ok(bridge)
}

/// The leaders' part of making an intercommunicator. Through `sendrecv`, each tells the other its
/// group's members and a unique context, and both derive the new context from those two.
pub(crate) fn exchange_groups(
    core: &mut CoreGuard,
    group: &Group,
    sendrecv: impl FnOnce(&mut CoreGuard, &[u8]) -> Result<Vec<u8>>,
) -> Result<RemoteGroup> {
    let ours = create::unique_context(core).to_bits();
    let answer = sendrecv(core, &encode(&(ours, Vec::from_iter(group.names()))))?;
    let (theirs, members): RemoteGroup = decode(&answer)?;
    Ok((Context::from_bits(ours.min(theirs)).derive(ours.max(theirs)).to_bits(), members))
}

/// An intracommunicator of both groups. The group that says `high` comes second; if they say the
/// same, their first members' names decide.
pub fn merge_intercomm(core: &mut CoreGuard, inter: CommId, high: bool) -> Result<CommId> {
    let (group, Some(remote)) = create::groups(core, inter)? else {
        return Err(Error::new(ErrorClass::Comm, "only an intercommunicator can be merged"));
    };
    let (context, local) = (core.next_context(inter)?, core.local_comm(inter)?);
    coll::barrier(core, local)?;
    let theirs = coll::allgather_value(core, inter, u8::from(high))?[0] != 0;
    let we_lead = (high, group.name(0)) < (theirs, remote.name(0));
    core.add_comm(context, if we_lead { group.union(&remote) } else { remote.union(&group) }, None)
}
