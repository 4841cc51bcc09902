//! Making communicators from the members of one parent.
//!
//! No context is negotiated. A call that all of the parent's members make takes the parent's next
//! context; any other has its leader coin one. A result of `None` is MPI_COMM_NULL.
//!
//! Every blocking constructor still waits until all its callers have entered it. The standard does
//! not promise that, but other libraries behave so, and programs use it to separate two phases of
//! messages that share a tag.

use std::sync::atomic::{AtomicU64, Ordering};

use orte::proto::name::Name;

use crate::engine::{CommId, Context, Deferred, Inside, RequestId};
use crate::group::{Group, Likeness};
use crate::{Error, ErrorClass, Result};

/// The colour, on the wire, of a rank that joins no communicator.
const NO_COLOR: i64 = -1;

impl Inside<'_> {
    /// A communicator with the same groups and topology.
    pub fn dup_comm(&mut self, parent: CommId) -> Result<CommId> {
        self.barrier(parent)?;
        self.dup_comm_locally(parent)
    }

    /// Starts a duplication. The request completes once every member has started it.
    pub fn idup_comm(&mut self, parent: CommId) -> Result<(CommId, RequestId)> {
        let comm = self.dup_comm_locally(parent)?;
        Ok((comm, self.barrier_as(Deferred::Immediate, comm)?))
    }

    /// A duplicate that takes no message, for a caller that goes on to synchronise the members.
    pub fn dup_comm_locally(&mut self, parent: CommId) -> Result<CommId> {
        let (group, remote) = self.groups(parent)?;
        let topology = self.comm(parent)?.topology.clone();
        let context = self.next_context(parent)?;
        let comm = self.add_comm(context, group, remote)?;
        self.comm_mut(comm)?.topology = topology;
        Ok(comm)
    }

    /// One communicator for each colour, ordered by key and then by old rank.
    pub fn split_comm(
        &mut self,
        parent: CommId,
        color: Option<u32>,
        key: i64,
    ) -> Result<Option<CommId>> {
        let (group, remote) = self.groups(parent)?;
        let context = self.next_context(parent)?;
        let choice = [color.map_or(NO_COLOR, i64::from), key];
        let near = if remote.is_some() { self.local_comm(parent)? } else { parent };
        let group = with_color(&group, &self.collect(near, choice)?, color);
        let remote = match remote {
            Some(remote) => Some(with_color(&remote, &self.collect(parent, choice)?, color)),
            None => None,
        };
        if group.size() == 0 || remote.as_ref().is_some_and(|remote| remote.size() == 0) {
            return Ok(None);
        }
        self.add_sibling(context, group, remote).map(Some)
    }

    /// One communicator for each set of ranks that share memory, of those that `join`.
    pub fn split_comm_by_node(
        &mut self,
        parent: CommId,
        join: bool,
        key: i64,
    ) -> Result<Option<CommId>> {
        let (group, remote) = self.groups(parent)?;
        let names = || group.names().chain(remote.iter().flat_map(Group::names));
        let me = self.job().name();
        let first = names().filter(|&name| self.shared_link(name).is_some()).fold(me, Name::min);
        let node = names().filter(|&name| name < first).count() as u32;
        self.knows_neighbours = true;
        self.split_comm(parent, join.then_some(node), key)
    }

    /// A communicator of `group`, called by all of the parent. Members may pass disjoint groups.
    pub fn create_comm(&mut self, parent: CommId, group: &Group) -> Result<Option<CommId>> {
        self.check_subgroup(parent, group)?;
        let rank = group.rank_of(self.job().name());
        if self.comm(parent)?.is_inter() {
            return self.split_comm(parent, rank.map(|_| 0), rank.map_or(0, i64::from));
        }
        self.barrier(parent)?;
        let context = self.next_context(parent)?;
        rank.map(|_| self.add_sibling(context, group.clone(), None)).transpose()
    }

    /// A communicator of `group`, called by the group's members alone.
    pub fn create_comm_among(
        &mut self,
        parent: CommId,
        group: &Group,
        tag: u32,
    ) -> Result<Option<CommId>> {
        self.check_intra(parent)?;
        self.check_subgroup(parent, group)?;
        let Some(rank) = group.rank_of(self.job().name()) else { return Ok(None) };
        let mut context = [if rank == 0 { self.coin_context().to_bits() } else { 0 }];
        self.meet_among(parent, group, rank, tag, &mut context)?;
        self.add_comm(Context::from_bits(context[0]), group.clone(), None).map(Some)
    }

    /// How alike two communicators are.
    pub fn compare_comms(&self, a: CommId, b: CommId) -> Result<Likeness> {
        let (first, second) = (self.comm(a)?, self.comm(b)?);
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
        &mut self,
        context: Context,
        group: Group,
        remote: Option<Group>,
    ) -> Result<CommId> {
        let leader = group.name(0);
        let leader = remote.as_ref().map_or(leader, |remote| leader.min(remote.name(0)));
        self.add_comm(salted(context, leader), group, remote)
    }

    /// A context that neither this process nor another will come by again.
    pub(crate) fn coin_context(&self) -> Context {
        static COINED: AtomicU64 = AtomicU64::new(0);
        salted(Context::from_bits(0), self.job().name())
            .derive(COINED.fetch_add(1, Ordering::Relaxed))
    }

    pub(super) fn groups(&self, comm: CommId) -> Result<(Group, Option<Group>)> {
        let comm = self.comm(comm)?;
        Ok((comm.group().clone(), comm.remote_group().cloned()))
    }

    pub(crate) fn check_intra(&self, comm: CommId) -> Result<()> {
        if self.comm(comm)?.is_inter() {
            return Err(Error::new(
                ErrorClass::Comm,
                "this call does not take an intercommunicator",
            ));
        }
        Ok(())
    }

    fn check_subgroup(&self, parent: CommId, group: &Group) -> Result<()> {
        let members = self.comm(parent)?.group();
        match group.names().position(|name| !members.contains(name)) {
            None => Ok(()),
            Some(rank) => Err(Error::new(
                ErrorClass::Group,
                format_args!("the group's rank {rank} is not a member of the communicator"),
            )),
        }
    }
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
