//! Allocates offsets in a heap. The same calls give the same offsets on every PE. The allocator's
//! records are kept outside the heap, where a stray put cannot reach them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Blocks are whole cache lines, so that PEs that use different blocks never contend.
pub const GRAIN: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub struct Allocator {
    /// The length of the block at each offset.
    blocks: BTreeMap<usize, usize>,
    /// The length of the hole at each offset. No two holes touch.
    holes: BTreeMap<usize, usize>,
    /// The same holes, as length and offset.
    by_len: BTreeSet<(usize, usize)>,
}

impl Allocator {
    /// `len` is a multiple of [`GRAIN`], and not zero.
    pub fn new(len: usize) -> Self {
        Self { blocks: BTreeMap::new(), holes: [(0, len)].into(), by_len: [(len, 0)].into() }
    }

    /// Takes a block from the smallest hole that holds it. `size` is not zero.
    pub fn allocate(&mut self, size: usize, align: usize) -> Option<usize> {
        let len = size.checked_next_multiple_of(GRAIN)?;
        let offset = self.by_len.range((len, 0)..).find_map(|&(room, start)| {
            start.checked_next_multiple_of(align).filter(|offset| offset - start <= room - len)
        })?;
        self.take(offset, len).then_some(offset)
    }

    /// The block that holds the byte at `offset`.
    pub fn block(&self, offset: usize) -> Option<Range<usize>> {
        range_containing(&self.blocks, offset)
    }

    /// Frees the block that starts at `offset`, and returns its length.
    pub fn free(&mut self, offset: usize) -> Option<usize> {
        let len = self.blocks.remove(&offset)?;
        let before = offset.checked_sub(1).and_then(|last| self.remove_hole(last));
        let after = self.remove_hole(offset + len);
        self.add_hole(
            before.map_or(offset, |hole| hole.start)..after.map_or(offset + len, |hole| hole.end),
        );
        Some(len)
    }

    /// Gives the block at `offset` a new size, in place if it can. The new block may overlap the
    /// old one. If there is no room, nothing changes.
    pub fn resize(&mut self, offset: usize, size: usize) -> Option<usize> {
        let len = size.checked_next_multiple_of(GRAIN)?;
        let old_len = self.free(offset)?;
        if self.take(offset, len) {
            return Some(offset);
        }
        self.allocate(len, GRAIN).or_else(|| {
            self.take(offset, old_len);
            None
        })
    }

    /// The length of the largest hole.
    pub fn largest_hole(&self) -> usize {
        self.by_len.last().map_or(0, |&(len, _)| len)
    }

    /// Makes a block of `len` bytes at `offset`, and returns whether those bytes were free.
    fn take(&mut self, offset: usize, len: usize) -> bool {
        let Some(hole) =
            range_containing(&self.holes, offset).filter(|hole| len <= hole.end - offset)
        else {
            return false;
        };
        self.remove_hole(offset);
        self.add_hole(hole.start..offset);
        self.add_hole(offset + len..hole.end);
        self.blocks.insert(offset, len);
        true
    }

    fn add_hole(&mut self, hole: Range<usize>) {
        if !hole.is_empty() {
            self.holes.insert(hole.start, hole.len());
            self.by_len.insert((hole.len(), hole.start));
        }
    }

    fn remove_hole(&mut self, offset: usize) -> Option<Range<usize>> {
        let hole = range_containing(&self.holes, offset)?;
        self.holes.remove(&hole.start);
        self.by_len.remove(&(hole.len(), hole.start));
        Some(hole)
    }
}

fn range_containing(lengths: &BTreeMap<usize, usize>, offset: usize) -> Option<Range<usize>> {
    let (&start, &len) = lengths.range(..=offset).next_back()?;
    (offset < start + len).then_some(start..start + len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_heap_can_be_had_and_no_more() {
        let mut heap = Allocator::new(4096);
        assert_eq!([4097, usize::MAX].map(|size| heap.allocate(size, 1)), [None; 2]);
        assert_eq!(heap.allocate(4096, 1), Some(0));
        assert_eq!((heap.allocate(1, 1), heap.largest_hole()), (None, 0));
    }

    #[test]
    fn only_the_start_of_a_live_block_is_freed() {
        let mut heap = Allocator::new(4096);
        heap.allocate(100, 1);
        assert_eq!([64, 128, 0, 0].map(|offset| heap.free(offset)), [None, None, Some(128), None]);
    }

    #[test]
    fn a_block_grows_in_place_or_slides_down_or_stays() {
        let mut heap = Allocator::new(1024);
        assert_eq!([256, 256].map(|size| heap.allocate(size, 1)), [Some(0), Some(256)]);
        assert_eq!(heap.resize(256, 768), Some(256));
        assert_eq!((heap.resize(256, 769), heap.block(1023)), (None, Some(256..1024)));
        heap.free(0);
        assert_eq!(heap.resize(256, 1024), Some(0));
        assert_eq!((heap.resize(0, 1), heap.largest_hole()), (Some(0), 960));
    }

    #[test]
    fn random_blocks_are_aligned_and_apart_and_all_come_back() {
        const LEN: usize = 1 << 16;
        let (mut random, mut heap) = (fastrand::Rng::with_seed(1), Allocator::new(LEN));
        let mut live: Vec<Range<usize>> = Vec::new();
        for _ in 0..5000 {
            let (size, align) = (random.usize(1..5000), 1 << random.u32(..13));
            let old = (!live.is_empty() && random.bool())
                .then(|| live.swap_remove(random.usize(..live.len())));
            let offset = match &old {
                None => heap.allocate(size, align).inspect(|at| assert_eq!(at % align, 0)),
                Some(old) if random.bool() => heap.resize(old.start, size),
                Some(old) => {
                    assert!(heap.free(old.start).unwrap() >= old.len());
                    continue;
                }
            };
            if let Some(new) = offset.map(|offset| offset..offset + size).or(old) {
                assert!(new.end <= LEN && new.start % GRAIN == 0);
                assert!(live.iter().all(|other| other.end <= new.start || new.end <= other.start));
                live.push(new);
            }
        }
        live.iter().for_each(|block| assert!(heap.free(block.start).is_some()));
        assert_eq!(heap, Allocator::new(LEN));
    }
}
