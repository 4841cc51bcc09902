//! Distributed graphs, of which each rank keeps only the edges that it is an end of.

/// An edge as one of its ends sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The other end.
    pub rank: u32,
    /// The weight, which means nothing in a graph without weights.
    pub weight: u32,
}

/// One rank's part of a directed graph. Loops and repeated edges are allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DistGraph {
    /// The number of ranks.
    pub size: u32,
    /// The edges that lead here.
    pub sources: Vec<Edge>,
    /// The edges that start here.
    pub destinations: Vec<Edge>,
    /// Whether the edges were given weights.
    pub weighted: bool,
}
