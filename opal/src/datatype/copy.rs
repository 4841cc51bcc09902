//! The innermost copy loops. They know blocks and strides, but not the tree that they come from.
//!
//! A call to `memcpy` costs more than a short block does, so each loop is compiled once per class
//! of block length, with moves of a fixed size.

use std::ptr;

/// A place in scattered memory and a place in the packed stream. `PACK` is the direction.
#[derive(Clone, Copy)]
pub(super) struct Cursor<const PACK: bool> {
    pub memory: *mut u8,
    pub packed: *mut u8,
}

/// Runs `$body` with `$copy` defined as the best routine for blocks of `$length` bytes.
macro_rules! with_copier {
    ($length:expr, |$copy:ident| $body:expr) => {
        with_copier!(@arms $length, $copy, $body,
            1 => exact 1, 2 => exact 2, 4 => exact 4, 8 => exact 8, 16 => exact 16,
            32 => exact 32, 64 => exact 64,
            3 => ends 2, 5..8 => ends 4, 9..16 => ends 8, 17..32 => ends 16, 33..64 => ends 32,
            65..=128 => ends 64)
    };
    (@arms $length:expr, $copy:ident, $body:expr, $($class:pat => $how:ident $n:literal),+) => {
        match $length {
            $($class => {
                let $copy = Self::$how::<$n>;
                $body
            })+
            _ => {
                let $copy = Self::any;
                $body
            }
        }
    };
}

/// Every unsafe method requires that the bytes it names are valid on both sides, that the side
/// written is writable, and that the sides do not overlap.
impl<const PACK: bool> Cursor<PACK> {
    /// Moves both places on. The arithmetic wraps, because `memory` may be null plus a partial sum
    /// of displacements.
    #[inline(always)]
    pub fn advanced(self, memory: isize, packed: usize) -> Self {
        Cursor {
            memory: self.memory.wrapping_offset(memory),
            packed: self.packed.wrapping_add(packed),
        }
    }

    #[inline(always)]
    unsafe fn any(self, length: usize) {
        let (from, to) = if PACK { (self.memory, self.packed) } else { (self.packed, self.memory) };
        // SAFETY: the caller vouches for `length` bytes on both sides.
        unsafe { ptr::copy_nonoverlapping(from, to, length) }
    }

    /// Copies a block whose length is `N`.
    #[inline(always)]
    unsafe fn exact<const N: usize>(self, _length: usize) {
        // SAFETY: the block is `N` bytes long.
        unsafe { self.any(N) }
    }

    /// Copies a block of `N` to `2 * N` bytes as its first `N` and its last `N`.
    #[inline(always)]
    unsafe fn ends<const N: usize>(self, length: usize) {
        let last = length - N;
        // SAFETY: the block is at least `N` bytes long, so both moves lie inside it.
        unsafe {
            self.any(N);
            self.advanced(last as isize, last).any(N);
        }
    }

    /// Copies one block.
    #[inline]
    pub unsafe fn block(self, length: usize) {
        // SAFETY: the caller vouches for the block, and each routine suits its length.
        unsafe {
            match length {
                4..=8 => self.ends::<4>(length),
                9..=16 => self.ends::<8>(length),
                17..=32 => self.ends::<16>(length),
                _ => self.any(length),
            }
        }
    }

    /// Copies `count` blocks, `stride` apart in memory and `pitch` apart in the stream.
    pub unsafe fn strided(mut self, length: usize, count: usize, stride: isize, pitch: usize) {
        // SAFETY: the caller vouches for each block, and the copier suits their length.
        unsafe {
            with_copier!(length, |copy| for _ in 0..count {
                copy(self, length);
                self = self.advanced(stride, pitch);
            })
        }
    }

    /// Copies a block at each of `offsets` in memory; they are adjacent in the stream.
    pub unsafe fn gathered(self, length: usize, offsets: &[isize]) {
        // SAFETY: the caller vouches for each block, and the copier suits their length.
        unsafe {
            with_copier!(length, |copy| for (index, &offset) in offsets.iter().enumerate() {
                copy(self.advanced(offset, index * length), length);
            })
        }
    }
}
