//! Making communicators with a distributed graph. Ranks are never reordered.

use super::{create, topology};
use crate::core::{Core, CoreGuard};
use crate::request::CommId;
use crate::topo::{DistGraph, Edge, Topology};
use crate::{Error, ErrorClass, Result, coll};

/// On the wire, which of its lists an edge belongs in.
const SOURCE: u32 = 0;
const DESTINATION: u32 = 1;

/// Makes a graph in which each rank gives its own edges. Their order is kept.
pub fn create_adjacent_graph(
    core: &mut CoreGuard,
    parent: CommId,
    sources: Vec<Edge>,
    destinations: Vec<Edge>,
    weighted: bool,
) -> Result<CommId> {
    let size = check_ends(core, parent, "sources", sources.iter().map(|edge| edge.rank))?;
    check_ends(core, parent, "destinations", destinations.iter().map(|edge| edge.rank))?;
    let graph = DistGraph { size, sources, destinations, weighted };
    let group = core.comm(parent)?.group().clone();
    topology::add_with_topology(core, parent, group, Topology::Distributed(graph))
}

/// Makes a graph in which any rank may give any edges, each with the rank that it starts at. Both
/// ends order their edges by the rank that gave them, and then as given, so they agree on repeated
/// edges.
pub fn create_dist_graph(
    core: &mut CoreGuard,
    parent: CommId,
    edges: &[(u32, Edge)],
    weighted: bool,
) -> Result<CommId> {
    let size = check_ends(core, parent, "sources", edges.iter().map(|(start, _)| *start))?;
    check_ends(core, parent, "destinations", edges.iter().map(|(_, edge)| edge.rank))?;
    let mut edges_for = vec![Vec::new(); size as usize];
    for &(start, Edge { rank: end, weight }) in edges {
        edges_for[start as usize].push([DESTINATION, end, weight]);
        edges_for[end as usize].push([SOURCE, start, weight]);
    }
    let ours = coll::alltoall_lists(core, parent, edges_for)?;
    let list = |which| {
        let words = ours.iter().filter(|words| words[0] == which);
        words.map(|&[_, rank, weight]| Edge { rank, weight }).collect()
    };
    create_adjacent_graph(core, parent, list(SOURCE), list(DESTINATION), weighted)
}

/// Checks that `parent` has all these ranks, and returns its size.
fn check_ends(
    core: &Core,
    parent: CommId,
    argument: &str,
    mut ranks: impl Iterator<Item = u32>,
) -> Result<u32> {
    create::check_intra(core, parent)?;
    let size = core.comm(parent)?.size();
    let Some(rank) = ranks.find(|&rank| rank >= size) else { return Ok(size) };
    let last = size - 1;
    let why = format_args!("{argument} holds {rank}, but the communicator has ranks 0 to {last}");
    Err(Error::new(ErrorClass::Rank, why))
}
