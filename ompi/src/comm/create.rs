//! Making communicators from the members of one parent.
//!
//! No context is negotiated. A call that all of the parent's members make takes the parent's next
//! context. In any other call, the leader generates a unique one. A result of `None` is
//! MPI_COMM_NULL.
//!
//! Every blocking constructor still waits until all its callers have entered it. The standard does
//! not promise that, but other libraries behave so, and programs use it to separate two phases of
//! messages that share a tag.

use std::sync::atomic::{AtomicU64, Ordering};

use orte::proto::name::Name;

use crate::coll::{self, Deferred};
use crate::core::{Core, CoreGuard};
use crate::group::{Group, Likeness};
use crate::request::{CommId, Context, RequestId};
use crate::{Error, ErrorClass, Result};

/// The colour, on the wire, of a rank that joins no communicator.
const NO_COLOR: i64 = -1;

/// A communicator with the same groups and topology.
pub fn dup(core: &mut CoreGuard, parent: CommId) -> Result<CommId> {
    coll::barrier(core, parent)?;
    dup_locally(core, parent)
}

/// Starts a duplication. The request completes once every member has started it.
pub fn idup(core: &mut CoreGuard, parent: CommId) -> Result<(CommId, RequestId)> {
    let comm = dup_locally(core, parent)?;
    Ok((comm, coll::barrier_as(core, Deferred::Immediate, comm)?))
}

/// Makes a duplicate without sending a message, for a caller that synchronises the members itself.
pub fn dup_locally(core: &mut Core, parent: CommId) -> Result<CommId> {
    let (group, remote) = groups(core, parent)?;
    let topology = core.comm(parent)?.topology.clone();
    let context = core.next_context(parent)?;
    let comm = core.add_comm(context, group, remote)?;
    core.comm_mut(comm)?.topology = topology;
    Ok(comm)
}

/// One communicator for each colour, ordered by key and then by old rank.
pub fn split(
    core: &mut CoreGuard,
    parent: CommId,
    color: Option<u32>,
    key: i64,
) -> Result<Option<CommId>> {
    let (group, remote) = groups(core, parent)?;
    let context = core.next_context(parent)?;
    let choice = [color.map_or(NO_COLOR, i64::from), key];
    let near = if remote.is_some() { core.local_comm(parent)? } else { parent };
    let group = with_color(&group, &coll::allgather_value(core, near, choice)?, color);
    let remote_part = |remote| {
        coll::allgather_value(core, parent, choice).map(|all| with_color(&remote, &all, color))
    };
    let remote = remote.map(remote_part).transpose()?;
    if group.size() == 0 || remote.as_ref().is_some_and(|remote| remote.size() == 0) {
        return Ok(None);
    }
    add_sibling(core, context, group, remote).map(Some)
}

/// One communicator for each set of ranks that share memory, of those that `join`.
pub fn split_by_host(
    core: &mut CoreGuard,
    parent: CommId,
    join: bool,
    key: i64,
) -> Result<Option<CommId>> {
    let (group, remote) = groups(core, parent)?;
    let names = || group.names().chain(remote.iter().flat_map(Group::names));
    let me = core.job().name();
    let first = names().filter(|&name| core.shared_link(name).is_some()).fold(me, Name::min);
    let node = names().filter(|&name| name < first).count() as u32;
    core.upper.get_mut::<super::History>().has_split_by_host = true;
    split(core, parent, join.then_some(node), key)
}

/// A communicator of `group`, called by all of the parent. Members may pass disjoint groups.
pub fn create(core: &mut CoreGuard, parent: CommId, group: &Group) -> Result<Option<CommId>> {
    check_subgroup(core, parent, group)?;
    let rank = group.rank_of(core.job().name());
    if core.comm(parent)?.is_inter() {
        return split(core, parent, rank.map(|_| 0), rank.map_or(0, i64::from));
    }
    coll::barrier(core, parent)?;
    let context = core.next_context(parent)?;
    rank.map(|_| add_sibling(core, context, group.clone(), None)).transpose()
}

/// A communicator of `group`, called by the group's members alone.
pub fn create_among(
    core: &mut CoreGuard,
    parent: CommId,
    group: &Group,
    tag: u32,
) -> Result<Option<CommId>> {
    check_intra(core, parent)?;
    check_subgroup(core, parent, group)?;
    let Some(rank) = group.rank_of(core.job().name()) else { return Ok(None) };
    let mut context = [if rank == 0 { unique_context(core).to_bits() } else { 0 }];
    coll::bcast_in_group(core, parent, group, rank, tag, &mut context)?;
    core.add_comm(Context::from_bits(context[0]), group.clone(), None).map(Some)
}

/// How alike two communicators are.
pub fn compare(core: &Core, a: CommId, b: CommId) -> Result<Likeness> {
    let (first, second) = (core.comm(a)?, core.comm(b)?);
    if a == b {
        return Ok(Likeness::Identical);
    }
    let remote = match (first.remote_group(), second.remote_group()) {
        (None, None) => Likeness::Identical,
        (Some(first), Some(second)) => first.compare(second),
        _ => Likeness::Unequal,
    };
    Ok(first.group().compare(second.group()).max(remote).max(Likeness::Congruent))
}

/// Adds one of the disjoint communicators that a single call makes. Each gets a context of its
/// own, so that a context names one communicator in the whole job.
pub(super) fn add_sibling(
    core: &mut Core,
    context: Context,
    group: Group,
    remote: Option<Group>,
) -> Result<CommId> {
    let leader = group.name(0);
    let leader = remote.as_ref().map_or(leader, |remote| leader.min(remote.name(0)));
    core.add_comm(salted(context, leader), group, remote)
}

/// A context that neither this process nor any other will generate again.
pub(super) fn unique_context(core: &Core) -> Context {
    static NEXT_CONTEXT: AtomicU64 = AtomicU64::new(0);
    salted(Context::from_bits(0), core.job().name())
        .derive(NEXT_CONTEXT.fetch_add(1, Ordering::Relaxed))
}

pub(super) fn groups(core: &Core, comm: CommId) -> Result<(Group, Option<Group>)> {
    let comm = core.comm(comm)?;
    Ok((comm.group().clone(), comm.remote_group().cloned()))
}

pub(crate) fn check_intra(core: &Core, comm: CommId) -> Result<()> {
    if core.comm(comm)?.is_inter() {
        return Err(Error::new(ErrorClass::Comm, "this call does not take an intercommunicator"));
    }
    Ok(())
}

fn check_subgroup(core: &Core, parent: CommId, group: &Group) -> Result<()> {
    let members = core.comm(parent)?.group();
    let Some(rank) = group.names().position(|name| !members.contains(name)) else { return Ok(()) };
    let why = format_args!("the group's rank {rank} is not a member of the communicator");
    Err(Error::new(ErrorClass::Group, why))
}

pub(super) fn salted(context: Context, name: Name) -> Context {
    context.derive(name.job.0).derive(name.rank.into())
}

/// The members that chose `color`, given each member's colour and key.
fn with_color(group: &Group, choices: &[[i64; 2]], color: Option<u32>) -> Group {
    let Some(color) = color.map(i64::from) else { return Group::EMPTY };
    let mut ranks: Vec<u32> =
        (0..group.size()).filter(|&rank| choices[rank as usize][0] == color).collect();
    // The sort is stable, so equal keys stay in rank order.
    ranks.sort_by_key(|&rank| choices[rank as usize][1]);
    Group::new(ranks.into_iter().map(|rank| group.name(rank)).collect())
}
