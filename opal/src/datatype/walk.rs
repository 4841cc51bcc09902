//! Walks a layout to copy any range of its packed bytes, keeping no state between calls and
//! allocating nothing. It does not know the direction of the copy.
//!
//! Every function requires that the packed range lies inside the layout, and that the bytes it
//! stands for are valid in memory and in the stream. `at.packed` is where the range starts.

use super::copy::Cursor;
use super::layout::{Entry, Layout, Shape};

/// Elements this simple are copied a field at a time across a batch, so that the inner loop is
/// long and has one block length. A batch stays in the first-level cache.
const FEW_BLOCKS: usize = 8;
const BATCH: usize = 32;
const SMALL_ELEMENT: usize = 256;

/// Copies packed bytes `offset..offset + len` of an endless array of `element`.
pub(super) unsafe fn array<const PACK: bool>(
    element: &Layout,
    stride: isize,
    mut at: Cursor<PACK>,
    offset: usize,
    mut len: usize,
) {
    let size = element.size;
    if len == 0 || size == 0 {
        return;
    }
    // SAFETY: the partial first element, the whole ones and the partial last make up the range.
    unsafe {
        if element.is_block() && stride == size as isize {
            return at.advanced(element.offset.wrapping_add_unsigned(offset), 0).block(len);
        }
        let (index, skip) = divide(offset, size);
        at = at.advanced(stride.wrapping_mul(index as isize), 0);
        if skip > 0 {
            let head = len.min(size - skip);
            part(element, at, skip, head);
            at = at.advanced(stride, head);
            len -= head;
        }
        let (count, tail) = divide(len, size);
        elements(element, stride, at, count);
        if tail > 0 {
            part(element, at.advanced(stride.wrapping_mul(count as isize), len - tail), 0, tail);
        }
    }
}

/// Quotient and remainder, without the slow instruction in the commonest case.
#[inline(always)]
fn divide(bytes: usize, size: usize) -> (usize, usize) {
    if bytes < size { (0, bytes) } else { (bytes / size, bytes % size) }
}

/// Copies `count` whole elements.
unsafe fn elements<const PACK: bool>(
    element: &Layout,
    stride: isize,
    mut at: Cursor<PACK>,
    count: usize,
) {
    let size = element.size;
    // SAFETY: each branch copies each of the `count` elements once.
    unsafe {
        if element.is_block() {
            at.advanced(element.offset, 0).strided(size, count, stride, size);
        } else if element.blocks <= FEW_BLOCKS.min(count) && size <= SMALL_ELEMENT {
            for done in (0..count).step_by(BATCH) {
                let batch = BATCH.min(count - done);
                columns(element, at, &|at, length| at.strided(length, batch, stride, size));
                at = at.advanced(stride.wrapping_mul(BATCH as isize), BATCH * size);
            }
        } else {
            for _ in 0..count {
                part(element, at, 0, size);
                at = at.advanced(stride, size);
            }
        }
    }
}

/// Calls `visit` with the place and length of each block of one element.
fn columns<const PACK: bool>(
    layout: &Layout,
    at: Cursor<PACK>,
    visit: &impl Fn(Cursor<PACK>, usize),
) {
    let mut at = at.advanced(layout.offset, 0);
    match &layout.shape {
        Shape::Block => visit(at, layout.size),
        Shape::Repeat { stride, body } => {
            for _ in 0..layout.size / body.size {
                columns(body, at, visit);
                at = at.advanced(*stride, body.size);
            }
        }
        Shape::Gather(offsets) => {
            let length = layout.size / offsets.len();
            for (index, &offset) in offsets.iter().enumerate() {
                visit(at.advanced(offset, index * length), length);
            }
        }
        Shape::List(entries) => {
            for entry in entries.iter() {
                columns(&entry.layout, at.advanced(0, entry.start), visit);
            }
        }
    }
}

/// Copies packed bytes `offset..offset + len` of one element.
#[inline]
unsafe fn part<const PACK: bool>(layout: &Layout, at: Cursor<PACK>, offset: usize, len: usize) {
    let at = at.advanced(layout.offset, 0);
    // SAFETY: the same range is handed on.
    unsafe {
        match &layout.shape {
            Shape::Block => at.advanced(offset as isize, 0).block(len),
            Shape::Repeat { stride, body } => array(body, *stride, at, offset, len),
            Shape::Gather(offsets) => gather(offsets, layout.size / offsets.len(), at, offset, len),
            Shape::List(entries) => list(entries, at, offset, len),
        }
    }
}

unsafe fn gather<const PACK: bool>(
    offsets: &[isize],
    length: usize,
    mut at: Cursor<PACK>,
    offset: usize,
    mut len: usize,
) {
    let (mut index, skip) = divide(offset, length);
    // SAFETY: the partial first block, the whole ones and the partial last make up the range.
    unsafe {
        if skip > 0 {
            let head = len.min(length - skip);
            at.advanced(offsets[index].wrapping_add_unsigned(skip), 0).block(head);
            at = at.advanced(0, head);
            len -= head;
            index += 1;
        }
        let (count, tail) = divide(len, length);
        at.gathered(length, &offsets[index..index + count]);
        if tail > 0 {
            at.advanced(offsets[index + count], len - tail).block(tail);
        }
    }
}

unsafe fn list<const PACK: bool>(
    entries: &[Entry],
    mut at: Cursor<PACK>,
    offset: usize,
    mut len: usize,
) {
    let first = if offset == 0 { 0 } else { entries.partition_point(|it| it.start <= offset) - 1 };
    let mut skip = offset - entries[first].start;
    for Entry { layout, .. } in &entries[first..] {
        let take = len.min(layout.size - skip);
        // SAFETY: this is the share of the range that falls in this entry.
        unsafe { part(layout, at, skip, take) };
        len -= take;
        if len == 0 {
            return;
        }
        at = at.advanced(0, take);
        skip = 0;
    }
}
