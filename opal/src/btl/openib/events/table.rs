//! Hash tables in which the service thread finds the owner of a queue.

use std::sync::{Arc, Mutex};

use super::lock;
use crate::class::FastMap;
use crate::verbs::Id;

pub(super) struct Table<V>(Arc<Mutex<FastMap<Id, V>>>);

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<V: Send + 'static> Table<V> {
    pub(super) fn list(&self, id: Id, value: V) -> Listing {
        let _replaced = lock(&self.0).insert(id, value);
        let table = Arc::clone(&self.0);
        Listing(Box::new(move || {
            // Dropped after the lock: it may own a queue pair, whose destruction waits for the
            // acknowledgement of an event, whose handler waits for the lock.
            let _removed = lock(&table).remove(&id);
        }))
    }

    /// Runs `work` on an entry, which cannot go meanwhile.
    pub(super) fn with<R>(&self, id: Id, work: impl FnOnce(&V) -> R) -> Option<R> {
        lock(&self.0).get(&id).map(work)
    }
}

/// Keeps a queue in one of the service thread's tables until it is dropped.
#[must_use]
pub struct Listing(Box<dyn Fn() + Send + Sync>);

impl Drop for Listing {
    fn drop(&mut self) {
        (self.0)();
    }
}
