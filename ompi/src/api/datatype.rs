//! Derived datatypes. They count in whole elements, so none can reach padding or split a value.

use std::marker::PhantomData;
use std::ops::Range;

use opal::datatype::{self as untyped, Order, SubarrayAxis};

use super::sealed::Sealed;
use super::{Data, DataMut, Element};
use crate::{Error, ErrorClass, Result};

/// A pattern of positions in a slice of `T`. Each constructor repeats the pattern it is called on,
/// and counts lengths, strides and displacements in that pattern's extents.
///
/// ```
/// let matrix = [1u8, 2, 3, 4, 5, 6];
/// let column = ompi::Datatype::element().vector(2, 1, 3)?;
/// assert_eq!(ompi::pack(&column.view(&matrix[1..], 1)?), [2, 5]);
/// # Ok::<(), ompi::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Datatype<T> {
    pub(super) pattern: untyped::Datatype,
    item: PhantomData<fn(T) -> T>,
}

fn signed(number: usize) -> Result<isize> {
    let too_large = |_| Error::new(ErrorClass::Type, untyped::Error::Overflow);
    isize::try_from(number).map_err(too_large)
}

impl<T: Element> Datatype<T> {
    fn new(made: Result<untyped::Datatype, untyped::Error>) -> Result<Self> {
        let pattern = made.map_err(|error| Error::new(ErrorClass::Type, error))?;
        Ok(Self { pattern, item: PhantomData })
    }

    /// Makes the pattern of one element.
    pub fn element() -> Self {
        Self { pattern: T::datatype().clone(), item: PhantomData }
    }

    /// Repeats the pattern `count` times, one copy after another.
    pub fn contiguous(&self, count: usize) -> Result<Self> {
        Self::new(untyped::Datatype::contiguous(count, &self.pattern))
    }

    /// Makes `count` blocks of `length` copies each. The blocks start `stride` apart.
    pub fn vector(&self, count: usize, length: usize, stride: usize) -> Result<Self> {
        Self::new(untyped::Datatype::vector(count, length, signed(stride)?, &self.pattern))
    }

    /// Selects the copies in these ranges, in the order given.
    pub fn indexed(&self, blocks: impl IntoIterator<Item = Range<usize>>) -> Result<Self> {
        let blocks = blocks.into_iter().map(|block| Ok((block.len(), signed(block.start)?)));
        Self::new(untyped::Datatype::indexed(blocks.collect::<Result<Vec<_>>>()?, &self.pattern))
    }

    /// Selects a box in a row-major array. Each axis gives its length and the range to take.
    pub fn subarray(&self, axes: &[(usize, Range<usize>)]) -> Result<Self> {
        let axis = |(size, part): &(usize, Range<usize>)| SubarrayAxis {
            size: *size,
            subsize: part.len(),
            start: part.start,
        };
        let axes: Vec<_> = axes.iter().map(axis).collect();
        Self::new(untyped::Datatype::subarray(&axes, Order::C, &self.pattern))
    }

    /// Keeps the positions, but makes the pattern's copies start `extent` elements of `T` apart.
    pub fn resized(&self, extent: usize) -> Result<Self> {
        Self::new(self.pattern.resized(0, signed(extent.saturating_mul(size_of::<T>()))?))
    }

    /// Selects `count` copies of the pattern in `items`, for sending. They must lie within `items`.
    pub fn view<'a>(&self, items: &'a [T], count: usize) -> Result<View<&'a [T]>> {
        self.check(items.len(), count)?;
        Ok(View { items, pattern: self.pattern.clone(), count })
    }

    /// Makes a [`view`](Self::view) that can also be received into.
    pub fn view_mut<'a>(&self, items: &'a mut [T], count: usize) -> Result<View<&'a mut [T]>> {
        self.check(items.len(), count)?;
        Ok(View { items, pattern: self.pattern.clone(), count })
    }

    fn check(&self, len: usize, count: usize) -> Result<()> {
        let pattern = &self.pattern;
        if signed(count.saturating_mul(pattern.size()))? == 0 {
            return Ok(());
        }
        let (first, last) =
            (pattern.true_lb() as i128, (count - 1) as i128 * pattern.extent() as i128);
        let (low, high) =
            (first + last.min(0), first + last.max(0) + pattern.true_extent() as i128);
        if low < 0 || high > (len * size_of::<T>()) as i128 {
            let needed = high.unsigned_abs().div_ceil(size_of::<T>() as u128);
            let why = format!("the view spans {needed} elements, but the slice has {len}");
            return Err(Error::new(ErrorClass::Buffer, why));
        }
        Ok(())
    }
}

/// The elements of a slice that a [`Datatype`] selects. Every call takes it in place of a slice.
#[derive(Clone, Debug)]
pub struct View<S> {
    items: S,
    pattern: untyped::Datatype,
    count: usize,
}

macro_rules! views {
    ($($slice:ty),+) => {$(
        impl<T: Element> Sealed for View<$slice> {}

        impl<T: Element> Data for View<$slice> {
            type Item = T;

            fn items(&self) -> &[T] {
                self.items
            }

            fn selection(&self) -> Option<(&untyped::Datatype, usize)> {
                Some((&self.pattern, self.count))
            }
        }
    )+};
}

views!(&[T], &mut [T]);

impl<T: Element> DataMut for View<&mut [T]> {
    fn items_mut(&mut self) -> &mut [T] {
        self.items
    }
}
