//! The layout of the memory that the ranks of one host share: a doorbell for each rank, a ring for
//! each ordered pair, and cells for each pair. Every process derives the same layout from the
//! number of ranks.

use std::fs::File;
use std::io;
use std::sync::Arc;

use super::cells::{CELLS, Cells};
use super::doorbell::Doorbell;
use super::ring::{Consumer, Producer, Shape};
use crate::sys::maps::page_size;
use crate::sys::memfd::Mapping;

/// Processors fetch lines in pairs, so what different ranks write lies this far apart.
#[repr(C, align(128))]
pub(super) struct CachePadded<T>(pub(super) T);

/// The data areas that lead to one rank add up to about this much.
const DATA_PER_RANK: usize = 4 << 20;

/// Where everything lies, for some number of ranks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    ranks: usize,
    ring: Shape,
    /// No two rings share a page, so that each can lie in the memory near its users.
    page: usize,
}

impl Layout {
    /// The number of rings grows with the square of the number of ranks, so each ring is smaller on
    /// a host with more ranks.
    pub(super) fn new(ranks: usize) -> Self {
        let share = |total: usize| total / ranks.next_power_of_two();
        let ring = Shape {
            slots: share(2048).clamp(32, 256),
            data: share(DATA_PER_RANK).clamp(16 << 10, 1 << 20),
        };
        Self { ranks, ring, page: page_size() }
    }

    fn doorbell_len(&self) -> usize {
        Doorbell::len(self.ranks).next_multiple_of(align_of::<CachePadded<()>>())
    }

    fn ring_offset(&self, from: usize, to: usize) -> usize {
        let doorbells = (self.ranks * self.doorbell_len()).next_multiple_of(self.page);
        doorbells + (to * self.ranks + from) * self.ring.len().next_multiple_of(self.page)
    }

    fn cells_offset(&self, one: usize, other: usize) -> usize {
        let (low, high) = (one.min(other), one.max(other));
        self.ring_offset(0, self.ranks) + (high * (high + 1) / 2 + low) * CELLS * self.ring.cell()
    }

    pub(super) fn len(&self) -> usize {
        self.cells_offset(0, self.ranks)
    }
}

pub(super) struct Segment {
    layout: Layout,
    mapping: Arc<Mapping>,
}

impl Segment {
    pub(super) fn map(file: &File, layout: Layout) -> io::Result<Self> {
        Ok(Self { layout, mapping: Arc::new(Mapping::new(file, layout.len())?) })
    }

    pub(super) fn addresses(&self) -> std::ops::Range<usize> {
        let start = self.mapping.range(0, 0).addr().get();
        start..start + self.layout.len()
    }

    pub(super) fn doorbell(&self, rank: usize) -> Doorbell {
        Doorbell::new(&self.mapping, rank * self.layout.doorbell_len(), self.layout.ranks)
    }

    /// The cells of `me` and `peer`. Each rank asks once for each peer.
    pub(super) fn cells(&self, me: usize, peer: usize) -> Cells {
        let offset = self.layout.cells_offset(me, peer);
        Cells::new(&self.mapping, offset, self.layout.ring.cell(), me < peer)
    }

    /// The two rings between `me` and `peer`. Each rank asks once for each peer.
    pub(super) fn rings(&self, me: usize, peer: usize) -> (Producer, Consumer) {
        let Layout { ring, .. } = self.layout;
        let producer = Producer::new(&self.mapping, self.layout.ring_offset(me, peer), ring);
        (producer, Consumer::new(&self.mapping, self.layout.ring_offset(peer, me), ring))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_ring_has_pages_of_its_own_whatever_their_size() {
        for (ranks, page) in [(3, 4 << 10), (3, 64 << 10), (130, 16 << 10), (130, 64 << 10)] {
            let layout = Layout { page, ..Layout::new(ranks) };
            let mut end = ranks * layout.doorbell_len();
            for ring in 0..ranks * ranks {
                let start = layout.ring_offset(ring % ranks, ring / ranks);
                assert!(start >= end && start.is_multiple_of(page));
                end = start + layout.ring.len();
            }
            assert!(layout.cells_offset(0, 0) >= end);
        }
    }
}
