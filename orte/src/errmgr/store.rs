//! The key-value store. It holds the values that ranks send with a fence until all ranks have
//! entered it, and keeps them for later fetches. Knows nothing of why a rank might not enter.

use std::collections::BTreeMap;

use crate::proto::rank::{Records, Values};

#[derive(Debug, Default)]
pub struct Store {
    /// The fences that some rank waits in, by round.
    open: BTreeMap<u32, BTreeMap<u32, Values>>,
    /// The round of the last complete fence, and the values that each rank has put in that round.
    round: u32,
    known: Vec<Values>,
}

impl Store {
    /// Records that a rank has entered a fence, and returns whether it was the last of `size`.
    pub fn arrive(&mut self, round: u32, rank: u32, values: Values, size: usize) -> bool {
        let arrived = self.open.entry(round).or_default();
        arrived.insert(rank, values);
        if arrived.len() < size {
            return false;
        }
        if std::mem::replace(&mut self.round, round) != round {
            self.known.clear();
        }
        self.known.resize(size, Values::new());
        for (rank, values) in self.open.remove(&round).unwrap_or_default() {
            self.known[rank as usize].extend(values);
        }
        true
    }

    /// The values of each of `ranks`, leaving out ranks that do not exist.
    pub fn records(&self, ranks: impl IntoIterator<Item = u32>) -> Records {
        let record = |rank| Some((rank, self.known.get(rank as usize)?.clone()));
        ranks.into_iter().filter_map(record).collect()
    }

    /// Each round with an open fence, and the lowest rank that waits in it.
    pub fn waiting(&self) -> impl Iterator<Item = (u32, u32)> {
        self.open.iter().filter_map(|(round, arrived)| Some((*round, *arrived.keys().next()?)))
    }
}
