//! Communicators with a topology. Ranks are never reordered.

use std::sync::Arc;

use crate::engine::{CommId, Inside};
use crate::group::Group;
use crate::topo::{Cartesian, DistGraph, Graph, Neighbors, Topology};
use crate::{Error, ErrorClass, Result};

impl Inside<'_> {
    /// This process's rank in a topology laid over `parent`, unless it is left over.
    pub fn rank_in_topology(&self, parent: CommId, topology: &Topology) -> Result<Option<u32>> {
        self.check_intra(parent)?;
        let (parent, needed) = (self.comm(parent)?, topology.size());
        if needed > parent.size() {
            return Err(Error::new(
                ErrorClass::Arg,
                format_args!(
                    "the topology needs {needed} ranks, but the communicator has {}",
                    parent.size()
                ),
            ));
        }
        Ok(Some(parent.rank()).filter(|&rank| rank < needed))
    }

    /// A communicator of as many of the parent's first ranks as the topology holds.
    pub fn create_topology(
        &mut self,
        parent: CommId,
        topology: Topology,
    ) -> Result<Option<CommId>> {
        let rank = self.rank_in_topology(parent, &topology)?;
        let group = self.comm(parent)?.group().include(0..topology.size().into())?;
        if rank.is_none() {
            // Those left over take part too, to stay in step with the others.
            self.barrier(parent)?;
            return self.next_context(parent).map(|_| None);
        }
        self.add_shaped(parent, group, topology).map(Some)
    }

    /// The slice of a Cartesian communicator through this rank, along the kept axes.
    pub fn slice_cartesian(&mut self, parent: CommId, keep: &[bool]) -> Result<CommId> {
        let comm = self.comm(parent)?;
        let (grid, ranks) = self.cartesian(parent)?.slice(comm.rank(), keep)?;
        let group = comm.group().include(ranks.into_iter().map(i64::from))?;
        self.add_shaped(parent, group, Topology::Cartesian(grid))
    }

    /// The grid of a Cartesian communicator.
    pub fn cartesian(&self, comm: CommId) -> Result<&Cartesian> {
        match self.comm(comm)?.topology.as_deref() {
            Some(Topology::Cartesian(grid)) => Ok(grid),
            _ => {
                Err(Error::new(ErrorClass::Topology, "the communicator has no Cartesian topology"))
            }
        }
    }

    /// The graph of a graph communicator.
    pub fn graph(&self, comm: CommId) -> Result<&Graph> {
        match self.comm(comm)?.topology.as_deref() {
            Some(Topology::Graph(graph)) => Ok(graph),
            _ => Err(Error::new(ErrorClass::Topology, "the communicator has no graph topology")),
        }
    }

    /// This rank's part of a distributed graph.
    pub fn dist_graph(&self, comm: CommId) -> Result<&DistGraph> {
        match self.comm(comm)?.topology.as_deref() {
            Some(Topology::Distributed(graph)) => Ok(graph),
            _ => Err(Error::new(
                ErrorClass::Topology,
                "the communicator has no distributed graph topology",
            )),
        }
    }

    /// Whom this rank trades with in a neighbourhood collective.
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

    pub(super) fn add_shaped(
        &mut self,
        parent: CommId,
        group: Group,
        topology: Topology,
    ) -> Result<CommId> {
        self.barrier(parent)?;
        let context = self.next_context(parent)?;
        let comm = self.add_sibling(context, group, None)?;
        self.comm_mut(comm)?.topology = Some(Arc::new(topology));
        Ok(comm)
    }
}
