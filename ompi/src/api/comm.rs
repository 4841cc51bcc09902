//! Communicators: their accessors, and the calls that make new ones.

use super::{Group, Mpi};
use crate::coll::Bridge;
use crate::core::{CallName, CoreGuard};
use crate::group::Likeness;
use crate::request::CommId;
use crate::topo::{Cartesian, Graph, Topology};
use crate::{Error, ErrorClass, Result, TAG_UB, comm};

/// An intracommunicator or an intercommunicator. Dropping it frees it without sending anything, and
/// its pending requests continue.
///
/// It cannot outlive MPI:
///
/// ```compile_fail,E0505
/// let mpi = ompi::init().unwrap();
/// let world = mpi.world();
/// mpi.finalize();
/// world.barrier();
/// ```
#[derive(Debug)]
pub struct Comm<'mpi> {
    mpi: &'mpi Mpi,
    pub(super) id: CommId,
}

impl<'mpi> Comm<'mpi> {
    pub(super) fn new(mpi: &'mpi Mpi, id: CommId) -> Self {
        Self { mpi, id }
    }

    #[inline(always)]
    pub(super) fn call<R>(&self, work: impl FnOnce(&mut CoreGuard, CommId) -> R) -> R {
        self.mpi.call(|core| work(core, self.id))
    }

    #[inline(always)]
    pub(super) fn call_as<R>(
        &self,
        name: CallName,
        work: impl FnOnce(&mut CoreGuard, CommId) -> R,
    ) -> R {
        self.mpi.call_as(name, |core| work(core, self.id))
    }

    #[inline]
    fn read<R>(&self, read: impl FnOnce(&crate::core::Comm) -> R) -> R {
        self.mpi.read_comm(self.id, read)
    }

    fn group_of(&self, members: crate::group::Group) -> Group {
        Group { members, me: self.call(|core, _| core.job().name()) }
    }

    /// The [`Mpi`] that this communicator belongs to.
    #[inline]
    pub fn mpi(&self) -> &'mpi Mpi {
        self.mpi
    }

    /// This process's rank in the local group.
    #[inline]
    pub fn rank(&self) -> u32 {
        self.read(crate::core::Comm::rank)
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> u32 {
        self.read(crate::core::Comm::size)
    }

    /// The size of the other group, if this is an intercommunicator.
    pub fn remote_size(&self) -> Option<u32> {
        self.read(|comm| comm.is_inter().then(|| comm.peers()))
    }

    /// The local group.
    pub fn group(&self) -> Group {
        self.group_of(self.read(|comm| comm.group().clone()))
    }

    /// The other group, if this is an intercommunicator.
    pub fn remote_group(&self) -> Option<Group> {
        self.read(|comm| comm.remote_group().cloned()).map(|members| self.group_of(members))
    }

    /// Compares the groups of two communicators.
    pub fn compare(&self, other: &Comm) -> Result<Likeness> {
        self.call(|core, comm| comm::compare(core, comm, other.id))
    }

    /// The grid, if this communicator has a Cartesian topology.
    pub fn cartesian(&self) -> Option<Cartesian> {
        self.call(|core, comm| comm::cartesian(core, comm).ok().cloned())
    }

    /// The graph, if this communicator has a graph topology.
    pub fn graph(&self) -> Option<Graph> {
        self.call(|core, comm| comm::graph(core, comm).ok().cloned())
    }
}

/// Every member makes these calls, unless noted otherwise. A rank that is left out gets `None`.
impl Comm<'_> {
    /// Makes a communicator with the same groups and topology, whose messages are kept separate.
    pub fn dup(&self) -> Result<Self> {
        self.derive(&"MPI_Comm_dup", comm::dup)
    }

    /// Makes one communicator for each colour, ordered by key and then by rank.
    ///
    /// ```
    /// # ompi::run(|world| {
    /// let half = world.split(Some(world.rank() % 2), 0)?.expect("it gave a colour");
    /// assert_eq!(half.rank(), world.rank() / 2);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn split(&self, color: Option<u32>, key: i64) -> Result<Option<Self>> {
        self.derive_subset(&"MPI_Comm_split", |core, comm| comm::split(core, comm, color, key))
    }

    /// Makes one communicator for each set of ranks that can share memory.
    pub fn split_shared(&self, key: i64) -> Result<Option<Self>> {
        self.derive_subset(&"MPI_Comm_split_type", |core, id| {
            comm::split_by_host(core, id, true, key)
        })
    }

    /// Makes a communicator of the members of `group`.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        self.derive_subset(&"MPI_Comm_create", |core, comm| {
            comm::create(core, comm, &group.members)
        })
    }

    /// Makes a communicator of the members of `group`. Only those members make the call.
    pub fn create_group(&self, group: &Group, tag: u32) -> Result<Option<Self>> {
        let tag = checked(tag)?;
        self.derive_subset(&"MPI_Comm_create_group", |core, comm| {
            comm::create_among(core, comm, &group.members, tag)
        })
    }

    /// Makes an intercommunicator to another group that makes the same call. This group's `leader`
    /// reaches the other group's leader as rank `remote_leader` of `bridge`.
    pub fn create_inter(
        &self,
        leader: u32,
        bridge: &Comm,
        remote_leader: u32,
        tag: u32,
    ) -> Result<Self> {
        let bridge = checked(tag).map(|tag| Bridge { comm: bridge.id, leader: remote_leader, tag });
        self.derive(&"MPI_Intercomm_create", |core, comm| {
            comm::create_intercomm(core, comm, leader, bridge)
        })
    }

    /// Merges the groups of an intercommunicator. The group that passes `high` comes second.
    pub fn merge(&self, high: bool) -> Result<Self> {
        self.derive(&"MPI_Intercomm_merge", |core, comm| comm::merge_intercomm(core, comm, high))
    }

    /// Makes a communicator of the first ranks, laid out on `grid`.
    pub fn create_cartesian(&self, grid: &Cartesian) -> Result<Option<Self>> {
        self.create_topology(&"MPI_Cart_create", Topology::Cartesian(grid.clone()))
    }

    /// Makes a communicator of the first ranks, laid out on `graph`.
    pub fn create_graph(&self, graph: &Graph) -> Result<Option<Self>> {
        self.create_topology(&"MPI_Graph_create", Topology::Graph(graph.clone()))
    }

    /// Makes the slice of a Cartesian communicator through this rank, along the axes to `keep`.
    pub fn slice(&self, keep: &[bool]) -> Result<Self> {
        self.derive(&"MPI_Cart_sub", |core, comm| comm::slice_cartesian(core, comm, keep))
    }

    fn create_topology(&self, name: CallName, topology: Topology) -> Result<Option<Self>> {
        self.derive_subset(name, |core, comm| comm::create_topology(core, comm, topology))
    }

    fn derive(
        &self,
        name: CallName,
        make: impl FnOnce(&mut CoreGuard, CommId) -> Result<CommId>,
    ) -> Result<Self> {
        Ok(Self::new(self.mpi, self.call_as(name, make)?))
    }

    /// Runs a constructor that may leave this rank out.
    fn derive_subset(
        &self,
        name: CallName,
        make: impl FnOnce(&mut CoreGuard, CommId) -> Result<Option<CommId>>,
    ) -> Result<Option<Self>> {
        Ok(self.call_as(name, make)?.map(|id| Self::new(self.mpi, id)))
    }
}

fn checked(tag: u32) -> Result<u32> {
    if tag > TAG_UB {
        return Err(Error::new(ErrorClass::Tag, format_args!("tag is {tag}, above {TAG_UB}")));
    }
    Ok(tag)
}

impl Drop for Comm<'_> {
    fn drop(&mut self) {
        if self.id != CommId::WORLD && self.id != CommId::SELF && !self.mpi.is_forked() {
            self.call(|core, comm| core.free_comm(comm)).expect("only a drop frees it");
        }
    }
}
