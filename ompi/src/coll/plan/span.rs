//! Names for runs of packed bytes. They hold no pointer: the executor decides what a slot is.

use std::ops::Range;

use smallvec::SmallVec;

/// One of the buffers that a schedule works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    /// The caller's buffer with this index.
    Given(u32),
    /// The schedule's own working memory.
    Scratch,
}

/// A run of packed bytes in a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub slot: Slot,
    pub offset: usize,
    pub len: usize,
}

impl Span {
    /// Stands for an argument that does not matter on this rank.
    pub const EMPTY: Span = Span { slot: Slot::Scratch, offset: 0, len: 0 };

    /// All of the caller's buffer number `index`.
    pub fn given(index: u32, len: usize) -> Span {
        Span { slot: Slot::Given(index), offset: 0, len }
    }

    /// A part of this span, counted from its start.
    pub fn part(self, bytes: Range<usize>) -> Span {
        debug_assert!(bytes.start <= bytes.end && bytes.end <= self.len);
        Span { offset: self.offset + bytes.start, len: bytes.len(), ..self }
    }

    /// The first `len` bytes.
    pub fn first(self, len: usize) -> Span {
        self.part(0..len)
    }
}

/// A span cut into consecutive blocks, one for each member of a team.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocks<'a> {
    whole: Span,
    cuts: Cuts<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Cuts<'a> {
    /// Blocks of `len` bytes, of which the first `longer` have one more.
    Even {
        len: usize,
        longer: usize,
    },
    At(&'a [usize]),
}

impl<'a> Blocks<'a> {
    /// Cuts `whole` into `count` blocks, as evenly as bytes allow.
    pub fn even(whole: Span, count: u32) -> Self {
        let count = count as usize;
        Blocks { whole, cuts: Cuts::Even { len: whole.len / count, longer: whole.len % count } }
    }

    /// Cuts `whole` at the offsets that [`cuts`] gave.
    pub fn at(whole: Span, cuts: &'a [usize]) -> Self {
        Blocks { whole, cuts: Cuts::At(cuts) }
    }

    /// The same cuts in another span of the same length.
    pub fn moved_to(self, whole: Span) -> Self {
        Blocks { whole, ..self }
    }

    pub fn whole(self) -> Span {
        self.whole
    }

    pub fn block(self, member: u32) -> Span {
        self.run(member..member + 1)
    }

    /// The blocks of consecutive members, as one span.
    pub fn run(self, members: Range<u32>) -> Span {
        self.whole.part(self.bytes(members))
    }

    /// Where the blocks of consecutive members lie in the whole.
    pub fn bytes(self, members: Range<u32>) -> Range<usize> {
        let start = |member: u32| match self.cuts {
            Cuts::Even { len, longer } => len * member as usize + longer.min(member as usize),
            Cuts::At(cuts) => cuts[member as usize],
        };
        start(members.start)..start(members.end)
    }
}

/// The offsets at which blocks of these lengths start when laid end to end, followed by their total
/// length.
pub(crate) fn cuts(lens: impl IntoIterator<Item = usize>) -> SmallVec<[usize; 32]> {
    let ends = lens.into_iter().scan(0, |end, len| {
        *end += len;
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}
