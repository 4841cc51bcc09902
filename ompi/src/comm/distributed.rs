//! Making communicators with a distributed graph. Ranks are never reordered.

use crate::engine::{CommId, Inside};
use crate::topo::{DistGraph, Edge, Topology};
use crate::{Error, ErrorClass, Result};

/// On the wire, which of its lists an edge belongs in.
const SOURCE: u32 = 0;
const DESTINATION: u32 = 1;

impl Inside<'_> {
    /// A graph of which each rank gives its own edges, in the order to keep.
    pub fn create_adjacent_graph(
        &mut self,
        parent: CommId,
        sources: Vec<Edge>,
        destinations: Vec<Edge>,
        weighted: bool,
    ) -> Result<CommId> {
        let size = self.check_ends(parent, "sources", sources.iter().map(|edge| edge.rank))?;
        self.check_ends(parent, "destinations", destinations.iter().map(|edge| edge.rank))?;
        let graph = DistGraph { size, sources, destinations, weighted };
        let group = self.comm(parent)?.group().clone();
        self.add_shaped(parent, group, Topology::Distributed(graph))
    }

    /// A graph of which any rank gives any edges, each with the rank that it starts at. Both ends
    /// list an edge by the rank that gave it and then as given, so they agree on repeated ones.
    pub fn create_dist_graph(
        &mut self,
        parent: CommId,
        edges: &[(u32, Edge)],
        weighted: bool,
    ) -> Result<CommId> {
        let size = self.check_ends(parent, "sources", edges.iter().map(|(start, _)| *start))?;
        self.check_ends(parent, "destinations", edges.iter().map(|(_, edge)| edge.rank))?;
        let mut news = vec![Vec::new(); size as usize];
        for &(start, Edge { rank: end, weight }) in edges {
            news[start as usize].push([DESTINATION, end, weight]);
            news[end as usize].push([SOURCE, start, weight]);
        }
        let ours = self.route(parent, news)?;
        let list = |which| {
            let words = ours.iter().filter(|words| words[0] == which);
            words.map(|&[_, rank, weight]| Edge { rank, weight }).collect()
        };
        self.create_adjacent_graph(parent, list(SOURCE), list(DESTINATION), weighted)
    }

    /// Gives the size of `parent`, if it has all these ranks.
    fn check_ends(
        &self,
        parent: CommId,
        argument: &str,
        mut ranks: impl Iterator<Item = u32>,
    ) -> Result<u32> {
        self.check_intra(parent)?;
        let size = self.comm(parent)?.size();
        let Some(rank) = ranks.find(|&rank| rank >= size) else { return Ok(size) };
        let last = size - 1;
        let why =
            format_args!("{argument} holds {rank}, but the communicator has ranks 0 to {last}");
        Err(Error::new(ErrorClass::Rank, why))
    }
}
