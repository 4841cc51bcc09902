//! Which node runs each rank. The encoding grows with the placement's irregularity, not its size.

use std::collections::HashMap;
use std::hash::Hash;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

/// From `first` on, ranks are dealt `width` at a time to `period` nodes from `node` on, in turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Run {
    first: u32,
    node: u32,
    width: NonZeroU32,
    period: NonZeroU32,
}

impl Run {
    fn node_of(&self, rank: u32) -> u32 {
        self.node.wrapping_add((rank - self.first) / self.width % self.period)
    }

    /// The longest run that starts at `first`, and the rank after it.
    fn starting_at(first: u32, nodes: &[u32]) -> (Self, u32) {
        let end = |run: &Self| {
            let misfit = |&rank: &u32| nodes[rank as usize] != run.node_of(rank);
            (first..nodes.len() as u32).find(misfit).unwrap_or(nodes.len() as u32)
        };
        let count = |count| NonZeroU32::new(count).expect("a run holds its first rank");
        let node = nodes[first as usize];
        let mut run = Self { first, node, width: NonZeroU32::MAX, period: NonZeroU32::MAX };
        run.width = count(end(&run) - first);
        run.period = count((end(&run) - first).div_ceil(run.width.get()));
        (run, end(&run))
    }
}

/// The node of each rank.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nodes {
    size: u32,
    runs: Vec<Run>,
}

impl Nodes {
    pub fn new(nodes: &[u32]) -> Self {
        let (size, mut runs, mut first) = (nodes.len() as u32, Vec::new(), 0);
        while first < size {
            let (run, end) = Run::starting_at(first, nodes);
            runs.push(run);
            first = end;
        }
        Self { size, runs }
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn of(&self, rank: u32) -> Option<u32> {
        let run = self.runs.partition_point(|run| run.first <= rank).checked_sub(1)?;
        (rank < self.size).then(|| self.runs[run].node_of(rank))
    }
}

/// Numbers the nodes from 0 in the order of their first ranks, given a name for each rank's.
pub fn number_nodes<T: Eq + Hash>(names: impl IntoIterator<Item = T>) -> Vec<u32> {
    let mut numbers = HashMap::new();
    let number = |name| {
        let next = numbers.len() as u32;
        *numbers.entry(name).or_insert(next)
    };
    names.into_iter().map(number).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_placement_reads_back() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let list: Vec<_> = (0..random.usize(..30)).map(|_| random.u32(..3)).collect();
            let nodes = Nodes::new(&list);
            assert!((0..40).map_while(|rank| nodes.of(rank)).eq(list.iter().copied()), "{list:?}");
        }
    }

    #[test]
    fn the_usual_placements_take_one_run() {
        for (width, period) in [(64, 1000), (1, 7), (4, 10), (1000, 1)] {
            let list: Vec<_> = (0..999).map(|rank| rank / width % period).collect();
            assert_eq!(Nodes::new(&list).runs.len(), 1);
        }
    }
}
