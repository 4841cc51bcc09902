//! General graphs, kept in the standard's form: all edges in a row, and where each node's edges end.

use crate::{Error, ErrorClass, Result};

/// A graph of ranks. Loops and repeated edges are allowed.
///
/// ```
/// let star = ompi::Graph::new(vec![2, 3, 4], vec![1, 2, 0, 0])?;
/// assert_eq!(star.neighbors(0)?, [1, 2]);
/// # Ok::<(), ompi::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    ends: Vec<u32>,
    edges: Vec<u32>,
}

impl Graph {
    /// Makes a graph in which the neighbours of node `i` are `edges[ends[i - 1]..ends[i]]`.
    pub fn new(ends: Vec<u32>, edges: Vec<u32>) -> Result<Self> {
        let (nodes, given) = (ends.len(), edges.len());
        let total = ends.last().map_or(0, |&end| end as usize);
        let why = if let Some(at) = ends.windows(2).position(|pair| pair[0] > pair[1]) {
            format!("index[{}] is below index[{at}]; the counts must be cumulative", at + 1)
        } else if total != given {
            format!("the index counts {total} edges, but there are {given}")
        } else if let Some(node) = edges.iter().find(|&&node| node as usize >= nodes) {
            format!("an edge leads to node {node} in a graph of {nodes}")
        } else {
            return Ok(Self { ends, edges });
        };
        Err(Error::new(ErrorClass::Arg, why))
    }

    /// The number of nodes.
    pub fn size(&self) -> u32 {
        self.ends.len() as u32
    }

    /// For each node, the number of edges of that node and all earlier ones.
    pub fn ends(&self) -> &[u32] {
        &self.ends
    }

    /// Every node's neighbours, in node order.
    pub fn edges(&self) -> &[u32] {
        &self.edges
    }

    /// The neighbours of a rank.
    pub fn neighbors(&self, rank: u32) -> Result<&[u32]> {
        let Some(&end) = self.ends.get(rank as usize) else {
            let why = format_args!("rank {rank} is outside a graph of {}", self.size());
            return Err(Error::new(ErrorClass::Rank, why));
        };
        let start = rank.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        Ok(&self.edges[start as usize..end as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbors_follow_the_index() {
        let graph = Graph::new(vec![2, 2, 3], vec![2, 0, 0]).unwrap();
        assert_eq!(graph.neighbors(0).unwrap(), [2, 0]);
        assert!(graph.neighbors(1).unwrap().is_empty());
        assert_eq!(graph.neighbors(2).unwrap(), [0]);
        assert_eq!(graph.neighbors(3).unwrap_err().class(), ErrorClass::Rank);
    }

    #[test]
    fn malformed_graphs_are_refused() {
        for (ends, edges) in [(vec![2, 1], vec![0]), (vec![1, 2], vec![0]), (vec![1, 1], vec![2])] {
            assert_eq!(Graph::new(ends, edges).unwrap_err().class(), ErrorClass::Arg);
        }
    }
}
