//! Process topologies: the arithmetic of Cartesian grids and graphs.
//!
//! A topology is a plain value over ranks. It knows nothing of communicators.

mod cartesian;
mod dims;
mod distributed;
mod graph;
mod neighbors;

pub use cartesian::{Axis, Cartesian};
pub use dims::dims_create;
pub use distributed::{DistGraph, Edge};
pub use graph::Graph;
pub use neighbors::Neighbors;

/// The shape attached to a communicator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    /// A grid or torus.
    Cartesian(Cartesian),
    /// A graph that every rank knows whole.
    Graph(Graph),
    /// A graph of which each rank knows its own edges.
    Distributed(DistGraph),
}

impl Topology {
    /// The number of ranks that the shape holds.
    pub fn size(&self) -> u32 {
        match self {
            Self::Cartesian(grid) => grid.size(),
            Self::Graph(graph) => graph.size(),
            Self::Distributed(graph) => graph.size,
        }
    }
}
