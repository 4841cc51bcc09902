//! Where a datatype's bytes are, as a tree of loops that is simplified while it is built.
//!
//! It knows nothing of primitives or bounds. Callers have already refused sizes that overflow;
//! displacements wrap, because only their sums need be real addresses.

use std::sync::Arc;

#[derive(Clone, Debug)]
pub(super) struct Layout {
    /// Added to every displacement in `shape`.
    pub offset: isize,
    /// The number of packed bytes. Only the root of a tree may have none.
    pub size: usize,
    /// How many contiguous blocks the tree flattens to.
    pub blocks: usize,
    pub shape: Shape,
}

#[derive(Clone, Debug)]
pub(super) enum Shape {
    /// `size` contiguous bytes.
    Block,
    /// As many copies of `body` as make up `size`, `stride` apart.
    Repeat { stride: isize, body: Arc<Layout> },
    /// Blocks of one length at irregular places.
    Gather(Arc<[isize]>),
    /// Anything else, in packed order.
    List(Arc<[Entry]>),
}

#[derive(Debug)]
pub(super) struct Entry {
    /// The packed offset of this entry in its list, so that a seek is a binary search.
    pub start: usize,
    pub layout: Layout,
}

impl Layout {
    pub fn block(offset: isize, size: usize) -> Layout {
        Layout { offset, size, blocks: 1, shape: Shape::Block }
    }

    pub fn is_block(&self) -> bool {
        matches!(self.shape, Shape::Block)
    }

    pub fn moved(mut self, by: isize) -> Layout {
        self.offset = self.offset.wrapping_add(by);
        self
    }

    /// `count` copies of `body`, `stride` apart.
    pub fn repeat(body: &Arc<Layout>, count: usize, stride: isize) -> Layout {
        let size = body.size * count;
        if size == 0 {
            return Layout::block(0, 0);
        }
        if count == 1 || body.continues_at(stride) {
            let blocks = if body.is_block() { 1 } else { body.blocks * count };
            return Layout { size, blocks, ..Layout::clone(body) };
        }
        let shape = Shape::Repeat { stride, body: Arc::clone(body) };
        Layout { offset: 0, size, blocks: body.blocks * count, shape }
    }

    /// Whether a copy `stride` further on merely lengthens this block or loop.
    fn continues_at(&self, stride: isize) -> bool {
        match &self.shape {
            Shape::Block => stride == self.size as isize,
            Shape::Repeat { stride: inner, body } => {
                inner.checked_mul((self.size / body.size) as isize) == Some(stride)
            }
            Shape::Gather(_) | Shape::List(_) => false,
        }
    }
}

/// Layouts being joined in packed order.
#[derive(Default)]
pub(super) struct Sequence {
    entries: Vec<Entry>,
    size: usize,
}

impl Sequence {
    /// Lists up to this long are spliced into their parent, which lets their ends merge with
    /// their neighbours. Longer ones are shared, or nesting would multiply memory.
    const SPLICE_LIMIT: usize = 8;

    pub fn push(&mut self, layout: Layout) {
        match &layout.shape {
            Shape::List(entries) if entries.len() <= Self::SPLICE_LIMIT => {
                for entry in entries.iter() {
                    self.append(entry.layout.clone().moved(layout.offset));
                }
            }
            _ if layout.size == 0 => {}
            _ => self.append(layout),
        }
    }

    fn append(&mut self, layout: Layout) {
        let start = self.size;
        self.size += layout.size;
        if let Some(Entry { layout: last, .. }) = self.entries.last_mut()
            && last.is_block()
            && layout.is_block()
            && last.offset.wrapping_add_unsigned(last.size) == layout.offset
        {
            last.size += layout.size;
        } else {
            self.entries.push(Entry { start, layout });
        }
    }

    pub fn finish(mut self) -> Layout {
        if self.entries.len() <= 1 {
            return self.entries.pop().map_or(Layout::block(0, 0), |entry| entry.layout);
        }
        let layouts = || self.entries.iter().map(|entry| &entry.layout);
        let blocks = layouts().map(|layout| layout.blocks).sum();
        let length = self.entries[0].layout.size;
        let shape = if layouts().all(|layout| layout.is_block() && layout.size == length) {
            equal_blocks(layouts().map(|layout| layout.offset).collect(), length)
        } else {
            Shape::List(self.entries.into())
        };
        Layout { offset: 0, size: self.size, blocks, shape }
    }
}

/// The shape of two or more blocks of `length` bytes: a loop if they are evenly spaced.
fn equal_blocks(offsets: Arc<[isize]>, length: usize) -> Shape {
    let stride = offsets[1].wrapping_sub(offsets[0]);
    if offsets.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == stride) {
        Shape::Repeat { stride, body: Arc::new(Layout::block(offsets[0], length)) }
    } else {
        Shape::Gather(offsets)
    }
}
