//! Allocates and frees the memory of symmetric arrays.
//!
//! Dropping an array only marks its block, so a drop never waits and PEs may drop in any order.
//! Each allocation first frees the blocks that all PEs have marked, since no PE can still write to
//! those.

use std::cell::RefCell;
use std::ptr::NonNull;

use super::Shmem;
use crate::{Error, ErrorClass, InPlace, Op, Result};

/// The blocks that have not been freed, in an order that all PEs share.
#[derive(Default)]
pub(super) struct Blocks(RefCell<Vec<Block>>);

struct Block {
    /// Grows with each allocation, so the list is sorted by it.
    serial: u64,
    at: NonNull<u8>,
    in_use: bool,
}

impl Blocks {
    /// Marks a block that this PE has finished with.
    pub fn release(&self, serial: u64) {
        let mut blocks = self.0.borrow_mut();
        let place = blocks.partition_point(|block| block.serial < serial);
        blocks[place].in_use = false;
    }
}

impl Shmem {
    /// Allocates zeroed memory for `len` elements on every PE, and returns it with the block's
    /// serial number. The call succeeds on all PEs or fails on all.
    pub(super) fn allocate<T>(&self, len: usize) -> Result<(NonNull<T>, u64)> {
        let request = [len, size_of::<T>(), align_of::<T>()];
        // After a bitwise or, a word and its complement share a bit unless all PEs gave the same.
        let mut votes: Vec<usize> = request.iter().flat_map(|&word| [word, !word]).collect();
        let first = votes.len();
        for blocks in self.blocks.0.borrow().chunks(usize::BITS as usize) {
            votes.push(blocks.iter().rfold(0, |bits, block| bits << 1 | usize::from(block.in_use)));
        }
        self.world().reduce(InPlace, &mut votes, Op::Bor)?;
        let (requests, in_use) = votes.split_at(first);
        if requests.chunks(2).any(|pair| pair[0] & pair[1] != 0) {
            let why = format_args!(
                "this PE asks for {len} elements of {} bytes, and another for something else; \
                 all must make the same arrays in the same order",
                size_of::<T>()
            );
            return Err(Error::new(ErrorClass::Count, why));
        }

        let mut blocks = self.blocks.0.borrow_mut();
        let mut kept =
            in_use.iter().flat_map(|bits| (0..usize::BITS).map(move |at| bits >> at & 1));
        let unused: Vec<_> = blocks.extract_if(.., |_| kept.next() == Some(0)).collect();
        for block in unused {
            self.pe.free(block.at.as_ptr())?;
        }

        let bytes = len.saturating_mul(size_of::<T>());
        let Some(at) = self.pe.allocate(bytes.max(1), align_of::<T>(), true)? else {
            let why = format_args!(
                "the symmetric heap has no room for {bytes} bytes; raise SHMEM_SYMMETRIC_SIZE"
            );
            return Err(Error::new(ErrorClass::NoMem, why));
        };
        let serial = blocks.last().map_or(0, |block| block.serial + 1);
        blocks.push(Block { serial, at, in_use: true });
        Ok((at.cast(), serial))
    }
}
