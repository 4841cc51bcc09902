//! One rank's neighbours in any topology, as the neighbourhood collectives see them.

use super::{Edge, Topology};
use crate::Result;

/// A rank's neighbours, one for each block of a buffer. An entry is `None` past the end of a grid.
///
/// Where two ranks share several edges, the sender's n-th edge meets the receiver's n-th edge.
#[derive(Debug)]
pub struct Neighbors {
    rank: u32,
    sources: Vec<Option<u32>>,
    destinations: Vec<Option<u32>>,
    is_grid: bool,
}

impl Neighbors {
    /// Finds the neighbours of `rank`. In a distributed graph, that must be this process's rank.
    pub fn of(topology: &Topology, rank: u32) -> Result<Self> {
        let both = |list: Vec<Option<u32>>| (list.clone(), list);
        let ends = |edges: &[Edge]| edges.iter().map(|edge| Some(edge.rank)).collect();
        let (sources, destinations) = match topology {
            Topology::Cartesian(grid) => {
                let shift = |axis| grid.shift(rank, axis, 1).map(<[_; 2]>::from);
                both((0..grid.axes().len()).map(shift).collect::<Result<Vec<_>>>()?.concat())
            }
            Topology::Graph(graph) => {
                both(graph.neighbors(rank)?.iter().copied().map(Some).collect())
            }
            Topology::Distributed(graph) => (ends(&graph.sources), ends(&graph.destinations)),
        };
        let is_grid = matches!(topology, Topology::Cartesian(_));
        Ok(Self { rank, sources, destinations, is_grid })
    }

    /// The rank whose neighbours these are.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The number of blocks in a receive buffer.
    pub fn indegree(&self) -> usize {
        self.sources.len()
    }

    /// The number of blocks in a send buffer.
    pub fn outdegree(&self) -> usize {
        self.destinations.len()
    }

    /// Each block that is received, with its sender.
    pub fn sources(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..).zip(&self.sources).filter_map(|(block, &rank)| Some((block, rank?)))
    }

    /// Each block that is sent, with its receiver.
    ///
    /// In a grid, the block that goes ahead arrives from behind, and so is sent first. That matters
    /// on a periodic axis of one or two ranks, where both neighbours are the same.
    pub fn destinations(&self) -> impl Iterator<Item = (u32, u32)> {
        let blocks = (0..self.outdegree() as u32).map(|block| block ^ u32::from(self.is_grid));
        blocks.filter_map(|block| Some((block, self.destinations[block as usize]?)))
    }
}
