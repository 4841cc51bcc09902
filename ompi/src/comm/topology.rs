//! Communicators with a topology. Ranks are never reordered.

use std::sync::Arc;

use super::create;
use crate::core::{Core, CoreGuard};
use crate::group::Group;
use crate::request::CommId;
use crate::topo::{Cartesian, DistGraph, Graph, Topology};
use crate::{Error, ErrorClass, Result, coll};

/// This process's rank in a topology laid over `parent`, unless it is left over.
pub fn rank_in_topology(core: &Core, parent: CommId, topology: &Topology) -> Result<Option<u32>> {
    create::check_intra(core, parent)?;
    let (parent, needed) = (core.comm(parent)?, topology.size());
    let size = parent.size();
    if needed > size {
        let why =
            format_args!("the topology needs {needed} ranks, but the communicator has {size}");
        return Err(Error::new(ErrorClass::Arg, why));
    }
    Ok(Some(parent.rank()).filter(|&rank| rank < needed))
}

/// A communicator of as many of the parent's first ranks as the topology holds.
pub fn create_topology(
    core: &mut CoreGuard,
    parent: CommId,
    topology: Topology,
) -> Result<Option<CommId>> {
    let rank = rank_in_topology(core, parent, &topology)?;
    let group = core.comm(parent)?.group().include(0..topology.size().into())?;
    if rank.is_none() {
        // Those left over take part too, to stay in step with the others.
        coll::barrier(core, parent)?;
        return core.next_context(parent).map(|_| None);
    }
    add_with_topology(core, parent, group, topology).map(Some)
}

/// The slice of a Cartesian communicator through this rank, along the kept axes.
pub fn slice_cartesian(core: &mut CoreGuard, parent: CommId, keep: &[bool]) -> Result<CommId> {
    let comm = core.comm(parent)?;
    let (grid, ranks) = cartesian(core, parent)?.slice(comm.rank(), keep)?;
    let group = comm.group().include(ranks.into_iter().map(i64::from))?;
    add_with_topology(core, parent, group, Topology::Cartesian(grid))
}

/// The grid of a Cartesian communicator.
pub fn cartesian(core: &Core, comm: CommId) -> Result<&Cartesian> {
    match core.comm(comm)?.topology.as_deref() {
        Some(Topology::Cartesian(grid)) => Ok(grid),
        _ => Err(no_topology("Cartesian")),
    }
}

/// The graph of a graph communicator.
pub fn graph(core: &Core, comm: CommId) -> Result<&Graph> {
    match core.comm(comm)?.topology.as_deref() {
        Some(Topology::Graph(graph)) => Ok(graph),
        _ => Err(no_topology("graph")),
    }
}

/// This rank's part of a distributed graph.
pub fn dist_graph(core: &Core, comm: CommId) -> Result<&DistGraph> {
    match core.comm(comm)?.topology.as_deref() {
        Some(Topology::Distributed(graph)) => Ok(graph),
        _ => Err(no_topology("distributed graph")),
    }
}

fn no_topology(kind: &str) -> Error {
    Error::new(ErrorClass::Topology, format_args!("the communicator has no {kind} topology"))
}

pub(super) fn add_with_topology(
    core: &mut CoreGuard,
    parent: CommId,
    group: Group,
    topology: Topology,
) -> Result<CommId> {
    coll::barrier(core, parent)?;
    let context = core.next_context(parent)?;
    let comm = create::add_sibling(core, context, group, None)?;
    core.comm_mut(comm)?.topology = Some(Arc::new(topology));
    Ok(comm)
}
