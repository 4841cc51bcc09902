//! The record of every mapping and descriptor that the library holds in a rank.
//!
//! Whatever is not listed here belongs to the program. An entry lasts as long as its owner.

use std::fmt;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Mutex;

use super::lock;
use crate::class::Slab;

/// Something that the kernel holds for the library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// Shared or registered memory.
    Mapping {
        /// Where it starts.
        address: usize,
        /// Its length in bytes.
        len: usize,
    },
    /// An open descriptor.
    Descriptor(RawFd),
}

static HELD: Mutex<Slab<Resource>> = Mutex::new(Slab::new());

/// What the library holds now. It prints as a summary, for messages about exhausted limits.
pub struct Inventory(pub Vec<Resource>);

/// Lists what the library holds now.
pub fn inventory() -> Inventory {
    Inventory(lock(&HELD).iter().map(|(_, resource)| *resource).collect())
}

impl fmt::Display for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut mappings, mut bytes) = (0, 0);
        for resource in &self.0 {
            if let Resource::Mapping { len, .. } = resource {
                mappings += 1;
                bytes += len;
            }
        }
        let descriptors = self.0.len() - mappings;
        write!(f, "{descriptors} descriptors, and {} KiB in {mappings} mappings", bytes >> 10)
    }
}

/// Keeps a resource listed until it is dropped.
#[derive(Debug)]
pub(crate) struct Entry(usize);

impl Entry {
    pub(crate) fn new(resource: Resource) -> Self {
        Self(lock(&HELD).insert(resource))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        lock(&HELD).remove(self.0);
    }
}

/// The owner of a descriptor, listed for as long as it lives.
#[derive(Debug)]
pub struct Held<T> {
    _entry: Entry,
    owner: T,
}

impl<T: AsFd> Held<T> {
    /// Lists `owner`'s descriptor.
    pub fn new(owner: T) -> Self {
        Self { _entry: Entry::new(Resource::Descriptor(owner.as_fd().as_raw_fd())), owner }
    }
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.owner
    }
}

impl<T: AsFd> AsFd for Held<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}
