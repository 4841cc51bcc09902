//! Tells where any range of packed bytes lies, for memory that is not ours to copy: a file's, or
//! another process's. Nothing is flattened, and a loop of blocks is told as one [`Run`].

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Continue};

use super::Datatype;
use super::copy::Cursor;
use super::layout::{Layout, Shape};

/// `count` blocks of `len` bytes, which start `stride` apart. Neither `count` nor `len` is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// The displacement of the first block.
    pub offset: isize,
    /// The bytes in each block.
    pub len: usize,
    /// The number of blocks.
    pub count: usize,
    /// The distance from one block to the next. It means nothing if there is only one.
    pub stride: isize,
}

impl Run {
    /// One block.
    pub fn block(offset: isize, len: usize) -> Run {
        Run { offset, len, count: 1, stride: 0 }
    }

    /// The bytes in all blocks.
    pub fn bytes(&self) -> usize {
        self.len * self.count
    }

    /// The displacement of a block.
    #[inline]
    pub fn at(&self, index: usize) -> isize {
        self.offset.wrapping_add(self.stride.wrapping_mul(index as isize))
    }

    /// The displacement just past the last block.
    pub fn end(&self) -> isize {
        self.at(self.count - 1).wrapping_add_unsigned(self.len)
    }

    /// Whether every block lies in the first `len` bytes.
    pub fn is_within(&self, len: usize) -> bool {
        let first = self.offset as i128;
        let last = first + (self.count as i128 - 1) * self.stride as i128;
        first.min(last) >= 0 && first.max(last) + self.len as i128 <= len as i128
    }

    /// Copies the blocks in `memory` to `packed` if `PACK`, and otherwise the other way.
    ///
    /// # Safety
    /// The blocks and their packed bytes must be valid for that copy, and must not overlap.
    pub(crate) unsafe fn copy<const PACK: bool>(&self, memory: *mut u8, packed: *mut u8) {
        let at = Cursor::<PACK> { memory, packed }.advanced(self.offset, 0);
        // SAFETY: the caller vouches for both sides.
        unsafe { at.strided(self.len, self.count, self.stride, self.len) }
    }

    /// Merges `next` into this run, if it merely lengthens the one block or adds a block to the
    /// loop.
    fn try_merge(&mut self, next: Run) -> bool {
        if next.count > 1 {
            return false;
        }
        if self.count == 1 && self.end() == next.offset {
            self.len += next.len;
        } else if self.len == next.len && (self.count == 1 || self.at(self.count) == next.offset) {
            self.stride = next.offset.wrapping_sub(self.at(self.count - 1));
            self.count += 1;
        } else {
            return false;
        }
        true
    }
}

impl Datatype {
    /// Shows `visit`, in packed order, where bytes `offset..offset + len` of the packed form of an
    /// array lie, as displacements from the array's address. They wrap if they overflow.
    ///
    /// ```
    /// use std::ops::ControlFlow;
    /// use opal::datatype::{Datatype, Primitive, Run};
    ///
    /// let column = Datatype::vector(4, 1, 3, Datatype::of(Primitive::F64))?;
    /// let mut runs = Vec::new();
    /// let _ = column.runs(4, 20, |run| ControlFlow::<()>::Continue(runs.push(run)));
    /// assert_eq!(runs, [Run::block(4, 4), Run { offset: 24, len: 8, count: 2, stride: 24 }]);
    /// # Ok::<(), opal::datatype::Error>(())
    /// ```
    pub fn runs<B>(
        &self,
        offset: usize,
        len: usize,
        mut visit: impl FnMut(Run) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let mut held: Option<Run> = None;
        array(&self.0.layout, self.extent(), 0, offset, len, &mut |run| {
            if held.as_mut().is_some_and(|held| held.try_merge(run)) {
                return Continue(());
            }
            held.replace(run).map_or(Continue(()), &mut visit)
        })?;
        held.map_or(Continue(()), visit)
    }

    /// Shows `visit` the displacement and length of each contiguous block that holds bytes
    /// `offset..offset + len` of the packed form of an array.
    pub fn for_each_block(&self, offset: usize, len: usize, mut visit: impl FnMut(isize, usize)) {
        let _ = self.runs::<()>(offset, len, |run| {
            (0..run.count).for_each(|index| visit(run.at(index), run.len));
            Continue(())
        });
    }

    /// At most how many contiguous blocks one element has.
    pub fn blocks(&self) -> usize {
        self.0.layout.blocks
    }

    /// Whether each byte of an element lies after the one packed before it.
    pub fn ascends(&self) -> bool {
        ascending_span(&self.0.layout, &mut HashMap::new()).is_some()
    }
}

/// Visits packed bytes `offset..offset + len` of an endless array of `element` at `base`.
fn array<B>(
    element: &Layout,
    stride: isize,
    base: isize,
    offset: usize,
    mut len: usize,
    visit: &mut impl FnMut(Run) -> ControlFlow<B>,
) -> ControlFlow<B> {
    let size = element.size;
    if len == 0 || size == 0 {
        return Continue(());
    }
    if element.is_block() && stride == size as isize {
        let start = base.wrapping_add(element.offset).wrapping_add_unsigned(offset);
        return visit(Run::block(start, len));
    }
    let (mut index, mut skip) = (offset / size, offset % size);
    while len > 0 {
        let at = base.wrapping_add(stride.wrapping_mul(index as isize));
        if element.is_block() && skip == 0 && len >= size {
            let count = len / size;
            visit(Run { offset: at.wrapping_add(element.offset), len: size, count, stride })?;
            (index, len) = (index + count, len % size);
        } else {
            let take = len.min(size - skip);
            part(element, at, skip, take, visit)?;
            (index, len, skip) = (index + 1, len - take, 0);
        }
    }
    Continue(())
}

/// Visits packed bytes `offset..offset + len` of one element.
fn part<B>(
    layout: &Layout,
    base: isize,
    offset: usize,
    mut len: usize,
    visit: &mut impl FnMut(Run) -> ControlFlow<B>,
) -> ControlFlow<B> {
    let base = base.wrapping_add(layout.offset);
    match &layout.shape {
        Shape::Block => visit(Run::block(base.wrapping_add_unsigned(offset), len))?,
        Shape::Repeat { stride, body } => array(body, *stride, base, offset, len, visit)?,
        Shape::Gather(offsets) => {
            let length = layout.size / offsets.len();
            let (mut index, mut skip) = (offset / length, offset % length);
            while len > 0 {
                let take = len.min(length - skip);
                let at = base.wrapping_add(offsets[index]).wrapping_add_unsigned(skip);
                visit(Run::block(at, take))?;
                (index, len, skip) = (index + 1, len - take, 0);
            }
        }
        Shape::List(entries) => {
            let mut index = entries.partition_point(|entry| entry.start <= offset) - 1;
            let mut skip = offset - entries[index].start;
            while len > 0 {
                let take = len.min(entries[index].layout.size - skip);
                part(&entries[index].layout, base, skip, take, visit)?;
                (index, len, skip) = (index + 1, len - take, 0);
            }
        }
    }
    Continue(())
}

/// The displacements at which a layout starts and ends, if it ascends. `seen` keeps the result for
/// each list, which several layouts may share.
fn ascending_span(
    layout: &Layout,
    seen: &mut HashMap<*const (), (isize, isize)>,
) -> Option<(isize, isize)> {
    let then = |a: (isize, isize), b: (isize, isize)| (a.1 <= b.0).then_some((a.0, b.1));
    let key = match &layout.shape {
        Shape::Gather(offsets) => Some(offsets.as_ptr().cast()),
        Shape::List(entries) => Some(entries.as_ptr().cast()),
        Shape::Block | Shape::Repeat { .. } => None,
    };
    let (start, end) = match (&layout.shape, key.and_then(|key| seen.get(&key))) {
        (_, Some(&known)) => known,
        (Shape::Block, _) => (0, layout.size as isize),
        (Shape::Repeat { stride, body }, _) => {
            let (start, end) = ascending_span(body, seen)?;
            let last = stride.wrapping_mul((layout.size / body.size - 1) as isize);
            (end.wrapping_sub(start) <= *stride).then_some((start, end.wrapping_add(last)))?
        }
        (Shape::Gather(offsets), _) => {
            let length = layout.size / offsets.len();
            let mut spans = offsets.iter().map(|&at| (at, at.wrapping_add_unsigned(length)));
            let first = spans.next()?;
            spans.try_fold(first, then)?
        }
        (Shape::List(entries), _) => {
            let first = ascending_span(&entries[0].layout, seen)?;
            entries[1..]
                .iter()
                .try_fold(first, |all, it| then(all, ascending_span(&it.layout, seen)?))?
        }
    };
    seen.extend(key.map(|key| (key, (start, end))));
    Some((start.wrapping_add(layout.offset), end.wrapping_add(layout.offset)))
}
