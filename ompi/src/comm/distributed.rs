//! Making communicators with a distributed graph. Ranks are never reordered.

use super::{create, topology};
use crate::core::{Core, CoreGuard};
use crate::request::CommId;
use crate::topo::{DistGraph, Edge, Topology};
use crate::{Error, ErrorClass, Result, coll};

/// On the wire, which of its lists an edge belongs in.
const SOURCE: u32 = 0;
const DESTINATION: u32 = 1;

/// A graph of which each rank gives its own edges, in the order to keep.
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

/// A graph of which any rank gives any edges, each with the rank that it starts at. Both ends
/// list an edge by the rank that gave it and then as given, so they agree on repeated ones.
pub fn create_dist_graph(
    core: &mut CoreGuard,
    parent: CommId,
    edges: &[(u32, Edge)],
    weighted: bool,
) -> Result<CommId> {
    let size = check_ends(core, parent, "sources", edges.iter().map(|(start, _)| *start))?;
    check_ends(core, parent, "destinations", edges.iter().map(|(_, edge)| edge.rank))?;
    let mut news = vec![Vec::new(); size as usize];
    for &(start, Edge { rank: end, weight }) in edges {
        news[start as usize].push([DESTINATION, end, weight]);
        news[end as usize].push([SOURCE, start, weight]);
    }
    let ours = coll::alltoall_lists(core, parent, news)?;
    let list = |which| {
        let words = ours.iter().filter(|words| words[0] == which);
        words.map(|&[_, rank, weight]| Edge { rank, weight }).collect()
    };
    create_adjacent_graph(core, parent, list(SOURCE), list(DESTINATION), weighted)
}

/// Gives the size of `parent`, if it has all these ranks.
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
