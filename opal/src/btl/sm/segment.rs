//! The layout of the memory that the ranks of one host share: a doorbell for each, a ring for each
//! ordered pair, and cells for each pair. Every process derives the same layout from the number of ranks.

use std::fs::File;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::time::Duration;

use super::cells::{CELLS, Cells};
use super::ring::{Consumer, Producer, Shape};
use crate::sys::futex;
use crate::sys::maps::page_size;
use crate::sys::memfd::Mapping;

/// Processors fetch lines in pairs, so what different ranks write lies this far apart.
#[repr(C, align(128))]
pub(super) struct Apart<T>(pub(super) T);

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
    /// Rings grow with the square of the ranks, so they shrink as the ranks grow.
    pub(super) fn new(ranks: usize) -> Self {
        let share = |total: usize| total / ranks.next_power_of_two();
        let ring = Shape {
            slots: share(2048).clamp(32, 256),
            data: share(DATA_PER_RANK).clamp(16 << 10, 1 << 20),
        };
        Self { ranks, ring, page: page_size() }
    }

    fn doorbell_len(&self) -> usize {
        (size_of::<Flags>() + self.ranks.div_ceil(64) * 8).next_multiple_of(align_of::<Apart<()>>())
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

/// The shared memory, mapped.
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
        let len = self.layout.doorbell_len();
        let flags = self.mapping.range(rank * len, len).cast();
        Doorbell {
            flags,
            words: self.layout.ranks.div_ceil(64),
            _mapping: Arc::clone(&self.mapping),
        }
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

#[repr(C)]
struct Flags {
    /// The futex: one while the rank sleeps or is about to.
    asleep: AtomicU32,
    /// Whether a bit of the bitmap that follows may be set.
    rung: AtomicU32,
}

/// Where a rank sleeps, and where peers whose rings it does not watch ring for it.
#[derive(Clone)]
pub struct Doorbell {
    flags: NonNull<Flags>,
    words: usize,
    _mapping: Arc<Mapping>,
}

// SAFETY: all that a doorbell points to is atomic.
unsafe impl Send for Doorbell {}

impl Doorbell {
    #[inline(always)]
    fn flags(&self) -> &Flags {
        // SAFETY: the pointer is aligned and inside the mapping that the doorbell keeps.
        unsafe { self.flags.as_ref() }
    }

    fn bitmap(&self) -> &[AtomicU64] {
        // SAFETY: `Layout::doorbell_len` leaves this many words after the flags.
        unsafe { std::slice::from_raw_parts(self.flags.add(1).cast().as_ptr(), self.words) }
    }

    /// Tells the doorbell's owner to look at the ring from `caller`.
    #[cold]
    pub(super) fn ring(&self, caller: usize) {
        // Releases the frame to the acquire in `answer`.
        self.bitmap()[caller / 64].fetch_or(1 << (caller % 64), Release);
        self.flags().rung.store(1, Release);
        fence(SeqCst);
        self.wake();
    }

    #[inline(always)]
    pub(super) fn is_rung(&self) -> bool {
        self.flags().rung.load(Relaxed) != 0
    }

    /// Reports, and forgets, who has rung.
    pub(super) fn answer(&self, mut caller: impl FnMut(usize)) {
        self.flags().rung.swap(0, SeqCst);
        for (index, word) in self.bitmap().iter().enumerate() {
            let mut bits = if word.load(Relaxed) == 0 { 0 } else { word.swap(0, Acquire) };
            while bits != 0 {
                caller(index * 64 + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }

    /// Wakes the doorbell's owner if it sleeps.
    #[inline(always)]
    pub fn wake(&self) {
        if self.is_asleep() {
            self.wake_sleeper();
        }
    }

    #[cold]
    fn wake_sleeper(&self) {
        if self.flags().asleep.swap(0, SeqCst) != 0 {
            futex::wake(&self.flags().asleep);
        }
    }

    #[inline(always)]
    pub(super) fn is_asleep(&self) -> bool {
        self.flags().asleep.load(Relaxed) != 0
    }

    pub(super) fn set_asleep(&self, asleep: bool) {
        self.flags().asleep.store(asleep.into(), Relaxed);
    }

    /// Sleeps, after [`Sm::prepare_to_sleep`](super::Sm::prepare_to_sleep), for at most `timeout`. True if it was woken.
    pub fn sleep(&self, timeout: Duration) -> bool {
        futex::wait(&self.flags().asleep, 1, timeout);
        !self.is_asleep()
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
