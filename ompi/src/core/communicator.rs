//! The record of a communicator. Everything here is local: nothing is sent.

use std::sync::Arc;

use opal::btl::LinkId;
use opal::class::Slab;
use orte::proto::name::Name;

use super::hooks::{CommState, Hooks, Upper};
use super::{CallName, Core};
use crate::group::Group;
use crate::request::{CommId, Context};
use crate::topo::{Neighbors, Topology};
use crate::{Error, ErrorClass, Result};

/// Derives the context of a hidden communicator from its owner's.
const LOCAL_SALT: u64 = u64::MAX;

/// A communicator.
pub struct Comm {
    /// For each rank that a send can address, its link; [`LinkId::NONE`] until the first use.
    pub(crate) links: Box<[u32]>,
    context: Context,
    rank: u32,
    size: u32,
    group: Group,
    remote: Option<Group>,
    /// How many contexts have been derived from this one.
    children: u64,
    /// Its hidden communicator, which holds an intercommunicator's local group or else this host's ranks.
    local: Option<CommId>,
    /// What the layers above keep for it.
    pub(crate) upper: CommState,
    /// What the program has named it, and the call that made it, for reports.
    pub name: Box<str>,
    pub(crate) origin: CallName,
    /// Its topology, if it has one.
    pub topology: Option<Arc<Topology>>,
    /// This rank's neighbours in that topology, once a collective has asked.
    neighbors: Option<Arc<Neighbors>>,
}

impl Comm {
    /// This process's rank in the local group.
    #[inline(always)]
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The size of the local group.
    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The local group.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// The other group of an intercommunicator.
    pub fn remote_group(&self) -> Option<&Group> {
        self.remote.as_ref()
    }

    /// The size of the group that sends address.
    #[inline(always)]
    pub fn peers(&self) -> u32 {
        self.links.len() as u32
    }

    /// Whether it joins two groups.
    #[inline(always)]
    pub fn is_inter(&self) -> bool {
        self.remote.is_some()
    }

    /// The context of its point-to-point messages.
    #[inline(always)]
    pub fn context(&self) -> Context {
        self.context
    }

    /// Whether a process is in either of its groups.
    pub(crate) fn contains(&self, name: Name) -> bool {
        self.group.contains(name) || self.remote.as_ref().is_some_and(|it| it.contains(name))
    }

    /// The members of both its groups.
    pub(crate) fn members(&self) -> impl Iterator<Item = Name> {
        self.group.names().chain(self.remote.iter().flat_map(Group::names))
    }

    /// The process that a send to `rank` reaches.
    pub(crate) fn peer(&self, rank: u32) -> Name {
        self.remote.as_ref().unwrap_or(&self.group).name(rank)
    }
}

#[cold]
pub(crate) fn bad_rank(argument: &str, rank: u32, comm: &Comm) -> Error {
    let group = if comm.is_inter() { "remote group" } else { "communicator" };
    let last = comm.peers() - 1;
    Error::new(
        ErrorClass::Rank,
        format_args!("{argument} is {rank}, but the {group} has ranks 0 to {last}"),
    )
}

/// The communicator that keeps `id` hidden, or else `id` itself.
#[cold]
pub(super) fn owner_of(comms: &Slab<Comm>, id: CommId) -> CommId {
    let owner = comms.iter().find(|(_, comm)| comm.local == Some(id));
    owner.map_or(id, |(owner, _)| owner_of(comms, CommId(owner as u32)))
}

#[cold]
fn unknown() -> Error {
    Error::new(ErrorClass::Comm, "the communicator is not valid, or has been freed")
}

impl Core {
    /// The record of a communicator.
    #[inline(always)]
    pub fn comm(&self, id: CommId) -> Result<&Comm> {
        self.comms.get(id.0 as usize).ok_or_else(unknown)
    }

    /// The record of a communicator, to change.
    #[inline(always)]
    pub fn comm_mut(&mut self, id: CommId) -> Result<&mut Comm> {
        self.comms.get_mut(id.0 as usize).ok_or_else(unknown)
    }

    /// Records a communicator that this process belongs to. Messages for it may have come already.
    pub fn add_comm(
        &mut self,
        context: Context,
        group: Group,
        remote: Option<Group>,
    ) -> Result<CommId> {
        let outside = || Error::new(ErrorClass::Group, "this process is not in the group");
        let rank = group.rank_of(self.job().name()).ok_or_else(outside)?;
        if self.contexts.insert(context, ()).is_some() {
            return Err(Error::new(ErrorClass::Intern, "two communicators have the same context"));
        }
        // Zeroed memory, so that a huge communicator costs pages only for the peers in use.
        let links = vec![LinkId::NONE.0; remote.as_ref().unwrap_or(&group).size() as usize].into();
        let comm = Comm {
            links,
            context,
            rank,
            size: group.size(),
            group,
            remote,
            children: 0,
            local: None,
            upper: Default::default(),
            name: Box::default(),
            origin: self.call.name,
            topology: None,
            neighbors: None,
        };
        Ok(CommId(self.comms.insert(comm) as u32))
    }

    /// Forgets a communicator. Its pending requests go on.
    pub fn free_comm(&mut self, id: CommId) -> Result<()> {
        if id == CommId::WORLD || id == CommId::SELF {
            return Err(Error::new(ErrorClass::Comm, "a predefined communicator cannot be freed"));
        }
        let comm = self.comms.try_remove(id.0 as usize).ok_or_else(unknown)?;
        self.contexts.remove(&comm.context);
        Upper::on_comm_freed(self, comm.context);
        comm.local.map_or(Ok(()), |local| self.free_comm(local))
    }

    /// Whether a process is a member of any of this one's communicators.
    pub(crate) fn shares_comm_with(&self, name: Name) -> bool {
        self.comms.iter().any(|(_, comm)| comm.contains(name))
    }

    /// Whether this is `MPI_COMM_WORLD`, or the hidden communicator of its ranks on this host.
    pub(crate) fn is_world_or_its_host_comm(&self, id: CommId) -> bool {
        id == CommId::WORLD || self.comm(CommId::WORLD).is_ok_and(|world| world.local == Some(id))
    }

    /// A new context, the same on every member of `parent` that has asked equally often.
    pub fn next_context(&mut self, parent: CommId) -> Result<Context> {
        let parent = self.comm_mut(parent)?;
        parent.children += 1;
        Ok(parent.context.derive(parent.children))
    }

    /// A hidden intracommunicator over the local group of `inter`, freed with it.
    pub fn local_comm(&mut self, inter: CommId) -> Result<CommId> {
        let comm = self.comm(inter)?;
        if let Some(local) = comm.local {
            return Ok(local);
        }
        // Both groups derive the same context, but no process is in both.
        let local = self.add_comm(comm.context.derive(LOCAL_SALT), comm.group.clone(), None)?;
        self.comm_mut(inter)?.local = Some(local);
        Ok(local)
    }

    /// Makes the hidden communicator over the `ranks` of an intracommunicator that are on this
    /// host. It is freed with its parent.
    pub(crate) fn host_comm(
        &mut self,
        parent: CommId,
        ranks: impl Iterator<Item = u32>,
    ) -> Result<CommId> {
        let comm = self.comm(parent)?;
        let group = Group::new(ranks.map(|rank| comm.group.name(rank)).collect());
        // Every host derives the same context, but no process is on two.
        let host = self.add_comm(comm.context.derive(LOCAL_SALT), group, None)?;
        self.comm_mut(parent)?.local = Some(host);
        Ok(host)
    }

    /// The ranks that this one exchanges data with in a neighbourhood collective.
    pub fn neighbors(&mut self, comm: CommId) -> Result<&Arc<Neighbors>> {
        let comm = self.comm_mut(comm)?;
        let neighbors = match (comm.neighbors.take(), &comm.topology) {
            (Some(known), _) => known,
            (None, Some(topology)) => Arc::new(Neighbors::of(topology, comm.rank())?),
            (None, None) => {
                let why = "the communicator has no topology; make it with a Cartesian or graph constructor";
                return Err(Error::new(ErrorClass::Topology, why));
            }
        };
        Ok(comm.neighbors.insert(neighbors))
    }

    /// The communicator whose messages or collectives have this context.
    pub(crate) fn comm_with(&self, context: Context) -> Option<CommId> {
        let fits = |comm: &Comm| comm.context().collective() == context.collective();
        self.comms.iter().find(|(_, comm)| fits(comm)).map(|(id, _)| CommId(id as u32))
    }
}
