//! Containers: free lists, hash tables, and linked lists whose members are free-list indices.

mod list;

pub use list::{KeyedLists, Links, List};

/// A free list: values at stable small indices, which are reused after removal.
pub type Slab<T> = slab::Slab<T>;

/// A hash table for keys that the job itself chooses, so its hash is fast and not keyed.
pub type FastMap<K, V> = rustc_hash::FxHashMap<K, V>;
