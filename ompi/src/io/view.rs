//! Views: which bytes of a file a rank sees, and in what order. It makes no system call.
//!
//! The bytes shown are numbered from zero. The filetype is walked as it is, never flattened.

use std::ops::{ControlFlow, Range};

use opal::datatype::{Datatype, Primitive, Run};

use crate::{Error, ErrorClass, Result};

/// A filetype, repeated without end from some byte of the file.
pub struct View {
    pub(super) displacement: u64,
    etype_size: u64,
    filetype: Datatype,
    /// Whether each byte of one filetype lies after the one before it.
    tile_ascends: bool,
    /// The less regular of the orders in which the etype and the filetype lay out their bytes.
    order: Order,
}

/// How the blocks of a datatype lie, from good to bad.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Order {
    Ascending,
    Overlapping,
    Descending,
    Negative,
}

impl Order {
    fn of(datatype: &Datatype) -> Self {
        if datatype.size() == 0 {
            return Self::Ascending;
        } else if datatype.true_lb() < 0 {
            return Self::Negative;
        } else if datatype.ascends() {
            return Self::Ascending;
        }
        let (mut order, mut last) = (Self::Ascending, 0..0);
        let mut follow = |block: Range<isize>| {
            if block.start < last.end {
                let descends = block.start < last.start;
                order = order.max(if descends { Self::Descending } else { Self::Overlapping });
            }
            last = block;
        };
        let _ = datatype.runs::<()>(0, datatype.size(), |run| {
            // The blocks of a run all follow each other as its first two do.
            for index in (0..run.count.min(2)).chain((run.count > 2).then(|| run.count - 1)) {
                follow(run.at(index)..run.at(index) + run.len as isize);
            }
            ControlFlow::Continue(())
        });
        order
    }
}

fn too_far() -> Error {
    Error::new(ErrorClass::Arg, "the offset lies outside any file; check it and the view")
}

impl View {
    /// The default view, which shows every byte of the file.
    pub(super) fn whole() -> Self {
        let byte = Datatype::of(Primitive::Byte);
        Self::new(byte, byte).expect("a byte is a valid etype and filetype")
    }

    /// Makes a view. Both types must describe the data as it is stored in the file.
    pub fn new(etype: &Datatype, filetype: &Datatype) -> Result<Self> {
        let (unit, size) = (etype.size(), filetype.size());
        if unit == 0 {
            return Err(Error::new(ErrorClass::Type, "the etype holds no data"));
        }
        if !size.is_multiple_of(unit) {
            let why =
                format!("the filetype's {size} bytes are no whole number of etypes of {unit}");
            return Err(Error::new(ErrorClass::Arg, why));
        }
        let order = Order::of(etype).max(Order::of(filetype));
        let (filetype, tile_ascends) = (filetype.clone(), filetype.ascends());
        Ok(Self { displacement: 0, etype_size: unit as u64, filetype, tile_ascends, order })
    }

    /// Refuses types whose blocks lie as MPI forbids. The class is the one that MPICH gives.
    pub(super) fn check_order(&self, is_writable: bool) -> Result<()> {
        let problem = match self.order {
            Order::Negative => "has a negative displacement; move the view's start instead",
            Order::Descending => {
                "has displacements that descend; sort them, and put the order into the datatype \
                 of the buffer"
            }
            Order::Overlapping if is_writable => {
                "has blocks that overlap, which only a file opened just for reading allows"
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorClass::Io, format_args!("the etype or the filetype {problem}")))
    }

    /// Whether the view shows every byte from its start on.
    pub(super) fn is_contiguous(&self) -> bool {
        self.filetype.is_dense()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.filetype.size() == 0
    }

    pub(super) fn bytes(&self, etypes: u64) -> Result<u64> {
        let bytes = etypes.checked_mul(self.etype_size);
        bytes.filter(|&bytes| i64::try_from(bytes).is_ok()).ok_or_else(too_far)
    }

    pub(super) fn etypes(&self, bytes: u64) -> u64 {
        bytes.div_ceil(self.etype_size)
    }

    /// Rounds `bytes` down to a whole number of etypes.
    pub(super) fn whole_etypes(&self, bytes: u64) -> u64 {
        bytes - bytes % self.etype_size
    }

    fn tiles(&self, shown: &Range<u64>) -> [u64; 2] {
        [shown.start, shown.end - 1].map(|at| at / self.filetype.size() as u64)
    }

    /// Whether each byte of `shown` lies after the one before it in the file. Bytes that overlap do
    /// not, and are still read and written in order.
    pub(super) fn ascends(&self, shown: &Range<u64>) -> bool {
        let [first, last] = self.tiles(shown);
        self.tile_ascends
            && (first == last || self.filetype.extent() >= self.filetype.true_extent())
    }

    /// The part of the file that holds `shown`, which must not be empty. The methods below take
    /// only ranges that have passed this check.
    pub(super) fn bounds(&self, shown: &Range<u64>) -> Result<Range<u64>> {
        let origin = i128::from(self.displacement) + self.filetype.true_lb() as i128;
        let [first, last] = self
            .tiles(shown)
            .map(|tile| origin + i128::from(tile) * self.filetype.extent() as i128);
        let (low, high) = (first.min(last), first.max(last) + self.filetype.true_extent() as i128);
        if low < 0 || high.max(shown.end.into()) > i64::MAX.into() {
            return Err(too_far());
        }
        Ok(match self.ascends(shown) {
            true => self.place(shown.start)..self.place(shown.end - 1) + 1,
            false => low as u64..high as u64,
        })
    }

    pub(super) fn byte_offset(&self, at: u64) -> Result<u64> {
        if self.is_empty() {
            return Ok(self.displacement);
        }
        self.bounds(&(at..at.saturating_add(1))).map(|_| self.place(at))
    }

    fn place(&self, at: u64) -> u64 {
        let first = self.runs(at..at + 1, |run| ControlFlow::Break(run.offset as u64));
        first.break_value().expect("a byte lies somewhere")
    }

    /// Calls `visit` with the runs of the file at which the bytes of `shown` lie.
    pub(super) fn runs<B>(
        &self,
        shown: Range<u64>,
        mut visit: impl FnMut(Run) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        self.filetype.runs(shown.start as usize, (shown.end - shown.start) as usize, |run| {
            visit(Run { offset: run.offset.wrapping_add(self.displacement as isize), ..run })
        })
    }

    /// The first byte of `shown`, which must ascend, at or beyond offset `place`, or else its end.
    pub(super) fn first_from(&self, mut shown: Range<u64>, place: u64) -> u64 {
        while !shown.is_empty() {
            let middle = shown.start.midpoint(shown.end);
            match self.place(middle) < place {
                true => shown.start = middle + 1,
                false => shown.end = middle,
            }
        }
        shown.start
    }

    /// How many bytes the view shows of a file of this size.
    pub(super) fn shown_of(&self, size: u64) -> u64 {
        let tiles = match u64::try_from(self.filetype.extent()) {
            Ok(extent @ 1..) => size.saturating_sub(self.displacement).div_ceil(extent),
            _ => 1,
        };
        let most = tiles.saturating_mul(self.filetype.size() as u64).min(i64::MAX as u64);
        self.first_from(0..most, size)
    }

    /// About how many contiguous pieces `len` bytes make.
    pub(super) fn pieces(&self, len: u64) -> u64 {
        let pieces = u128::from(len) * self.filetype.blocks() as u128;
        pieces.div_ceil(self.filetype.size() as u128) as u64
    }
}
