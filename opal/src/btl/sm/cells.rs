//! Cells: buffers for payloads, which two processes share. A cell belongs to whichever of the two
//! last received a payload in it.
//!
//! The cache lines that a process has just read are in its cache, so it can write an answer there
//! without waiting for them. A process that only sends runs out of cells, and then uses the data
//! area of its ring.

use std::ptr::NonNull;
use std::sync::Arc;

use crate::sys::memfd::Mapping;

pub(super) const CELLS: usize = 8;

/// One side's view of a pair's cells.
pub(super) struct Cells {
    start: NonNull<u8>,
    cell_len: usize,
    /// The first `count` entries are the cells that we hold, with the most recently read one last.
    held: [u8; CELLS],
    count: u8,
    _mapping: Arc<Mapping>,
}

// SAFETY: a view is used by one thread at a time, and the frames that pass a cell order its uses.
unsafe impl Send for Cells {}

impl Cells {
    /// Each side starts with half of the cells at `offset`. Exactly one of the two is `first`.
    pub fn new(mapping: &Arc<Mapping>, offset: usize, cell_len: usize, first: bool) -> Self {
        let held = std::array::from_fn(|at| if first { at } else { CELLS - 1 - at } as u8);
        let start = mapping.range(offset, CELLS * cell_len);
        Self { start, cell_len, held, count: CELLS as u8 / 2, _mapping: Arc::clone(mapping) }
    }

    /// Takes one of our cells to send `len` bytes in, if we hold one and they fit.
    #[inline(always)]
    pub fn take(&mut self, len: usize) -> Option<u8> {
        self.count = self.count.checked_sub(1).filter(|_| len <= self.cell_len)?;
        Some(self.held[usize::from(self.count)])
    }

    /// Keeps a cell whose payload has been read.
    #[inline(always)]
    pub fn keep(&mut self, cell: u8) {
        self.held[usize::from(self.count)] = cell;
        self.count += 1;
    }

    /// The address of a cell. Panics unless it has `len` bytes.
    #[inline(always)]
    pub fn address(&self, cell: u8, len: usize) -> *mut u8 {
        let cell = usize::from(cell);
        assert!(cell < CELLS && len <= self.cell_len, "a shared ring has been overwritten");
        self.start.as_ptr().wrapping_add(cell * self.cell_len)
    }
}
