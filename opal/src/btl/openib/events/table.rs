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
    pub(super) fn subscribe(&self, id: Id, value: V) -> Subscription {
        let _replaced = lock(&self.0).insert(id, value);
        let table = Arc::clone(&self.0);
        Subscription(Box::new(move || {
            // The entry is dropped after the lock is released. It may own a queue pair, whose
            // destruction waits for an event to be acknowledged, and that event's handler waits for
            // the lock.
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
pub struct Subscription(Box<dyn Fn() + Send + Sync>);

impl Drop for Subscription {
    fn drop(&mut self) {
        (self.0)();
    }
}
