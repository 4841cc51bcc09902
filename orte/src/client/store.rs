//! What a rank has put, and what it has learnt of the others' values. Owns no connection.

use std::collections::HashMap;

use crate::proto::rank::{Records, Values};

#[derive(Default)]
pub(super) struct Store {
    pub unsent: Values,
    pub unsent_bytes: usize,
    pub own: Values,
    /// How many fences have been passed.
    pub fences: u64,
    /// The ranks whose values as of the last fence are here.
    others: HashMap<u32, Values>,
}

impl Store {
    pub fn pass_fence(&mut self, records: Records) {
        self.fences += 1;
        self.others = records.into_iter().collect();
    }

    /// Keeps records that were fetched after this many `fences`, unless a later fence has passed.
    pub fn learn(&mut self, fences: u64, records: Records) {
        if fences == self.fences {
            self.others.extend(records);
        }
    }

    /// Another rank's value, or `None` if only the launcher can tell.
    pub fn look_up(&self, rank: u32, key: &str) -> Option<Option<Vec<u8>>> {
        match self.others.get(&rank) {
            Some(values) => Some(values.get(key).cloned()),
            None => (self.fences == 0).then_some(None),
        }
    }
}
