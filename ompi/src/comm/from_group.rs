//! Making communicators from groups alone, with no parent.
//!
//! The processes that make the same call hash its arguments, and count how often they have made
//! that call. This gives them the same context without a message.

use orte::proto::name::Name;

use super::create::salted;
use super::inter::{self, RemoteGroup};
use crate::coll::{self, Bridge};
use crate::core::{Core, CoreGuard};
use crate::group::Group;
use crate::request::{CommId, Context};
use crate::{Error, ErrorClass, Result, interjob};

/// What a context is for.
#[derive(Clone, Copy)]
enum Purpose {
    Intra,
    Inter,
    /// The temporary communicator on which a leader tells its group about the remote group.
    LocalGroup,
}

/// One side of an intercommunicator, as a leader knows it.
pub struct Side {
    group: Group,
    leader: Name,
}

impl Side {
    /// Checks that `leader` is a rank of `group`. `which` is "local" or "remote", for the error
    /// message.
    pub fn new(group: Group, leader: i32, which: &str) -> Result<Self> {
        let size = group.size();
        let rank = u32::try_from(leader).ok().filter(|&rank| rank < size).ok_or_else(|| {
            let text = format_args!("{which}_leader is {leader}, outside a group of {size}");
            Error::new(ErrorClass::Rank, text)
        })?;
        Ok(Self { leader: group.name(rank), group })
    }
}

fn hash(purpose: Purpose, tag: &[u8], names: impl Iterator<Item = Name>) -> Context {
    let start = Context::from_bits(u64::MAX).derive(purpose as u64).derive(tag.len() as u64);
    names.fold(tag.iter().fold(start, |context, &byte| context.derive(byte.into())), salted)
}

fn next_context_of(core: &mut Core, call: Context) -> Context {
    let made = core.upper.get_mut::<super::History>().made_from_groups.entry(call).or_default();
    *made += 1;
    call.derive(*made)
}

fn comm_of(core: &mut Core, purpose: Purpose, group: &Group, tag: &[u8]) -> Result<CommId> {
    let context = next_context_of(core, hash(purpose, tag, group.names()));
    core.add_comm(context, group.clone(), None)
}

/// A communicator of the two leaders of the intercommunicator with this `context`.
fn bridge_to(core: &mut Core, other: Name, context: Context) -> Result<Bridge> {
    let me = core.job().name();
    let leaders = Group::new(vec![me.min(other), me.max(other)]);
    let comm = core.add_comm(salted(context, me.min(other)), leaders, None)?;
    Ok(Bridge { comm, leader: (me < other).into(), tag: 0 })
}

/// The context and the remote members, which a leader works out and tells its group.
fn remote_group(core: &mut Core, local: &Side, remote: &Side, tag: &[u8]) -> Result<RemoteGroup> {
    if local.group.intersection(&remote.group).size() > 0 {
        return Err(Error::new(ErrorClass::Group, "the two groups must not overlap"));
    }
    let sides = if local.leader < remote.leader { [local, remote] } else { [remote, local] };
    let names = sides.iter().flat_map(|side| side.group.names().chain([side.leader]));
    let context = next_context_of(core, hash(Purpose::Inter, tag, names));
    Ok((context.to_bits(), remote.group.names().collect()))
}

/// A communicator of `group`, called by its members with the same `tag`.
pub fn create_from_group(core: &mut CoreGuard, group: &Group, tag: &[u8]) -> Result<CommId> {
    let comm = comm_of(core, Purpose::Intra, group, tag)?;
    let comm = interjob::reconnect(core, comm)?;
    coll::barrier(core, comm).map(|()| comm)
}

/// An intercommunicator, called by the members of both sides with the same `tag`. Only the
/// leaders look at `remote`, and they tell their groups if it is an error.
pub fn create_intercomm_from_groups(
    core: &mut CoreGuard,
    local: Side,
    remote: Result<Side>,
    tag: &[u8],
) -> Result<CommId> {
    let near = comm_of(core, Purpose::LocalGroup, &local.group, tag)?;
    let is_leader = local.leader == core.job().name();
    let other = remote.as_ref().ok().filter(|_| is_leader).map(|remote| remote.leader);
    let leader = local.group.rank_of(local.leader).expect("a side holds its leader");
    let found =
        inter::ask_leader(core, (near, leader), |core| remote_group(core, &local, &remote?, tag));
    let inter = found.and_then(|(context, remote)| {
        let bridge = other.map(|other| bridge_to(core, other, context)).transpose()?;
        let inter = interjob::add_intercomm_over(core, context, (near, leader), remote, bridge);
        bridge.map_or(Ok(()), |bridge| core.free_comm(bridge.comm)).and(inter)
    });
    let inter = core.free_comm(near).and(inter)?;
    coll::barrier(core, inter).map(|()| inter)
}
