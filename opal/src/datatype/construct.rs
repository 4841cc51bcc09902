//! MPI's type constructors, other than those for multidimensional arrays. Each combines its
//! operands' bounds, layouts and signatures, and knows the inside of none of them.

use std::sync::Arc;

use super::bounds::Bounds;
use super::layout::{Layout, Sequence};
use super::signature::{self, Run, Signature};
use super::{Datatype, Description, Error, MAX_DEPTH, Primitive};

impl Datatype {
    /// `count` elements of `old`, one after another.
    pub fn contiguous(count: usize, old: &Datatype) -> Result<Datatype, Error> {
        old.repeated(count, old.extent())
    }

    /// `count` blocks of `length` elements, which start `stride` elements apart.
    pub fn vector(
        count: usize,
        length: usize,
        stride: isize,
        old: &Datatype,
    ) -> Result<Datatype, Error> {
        let stride = if count > 1 { old.extents(stride)? } else { 0 };
        Datatype::hvector(count, length, stride, old)
    }

    /// `count` blocks of `length` elements, which start `stride` bytes apart.
    pub fn hvector(
        count: usize,
        length: usize,
        stride: isize,
        old: &Datatype,
    ) -> Result<Datatype, Error> {
        Datatype::contiguous(length, old)?.repeated(count, stride)
    }

    /// Blocks given as `(length, displacement)`, both in elements of `old`.
    pub fn indexed(
        blocks: impl IntoIterator<Item = (usize, isize)>,
        old: &Datatype,
    ) -> Result<Datatype, Error> {
        let mut members = Members::default();
        for (length, displacement) in blocks.into_iter().filter(|&(length, _)| length > 0) {
            members.push(length, old.extents(displacement)?, old)?;
        }
        members.finish_as(old)
    }

    /// Blocks given as `(length, displacement)`, the displacement in bytes.
    pub fn hindexed(
        blocks: impl IntoIterator<Item = (usize, isize)>,
        old: &Datatype,
    ) -> Result<Datatype, Error> {
        let mut members = Members::default();
        for (length, displacement) in blocks {
            members.push(length, displacement, old)?;
        }
        members.finish_as(old)
    }

    /// Blocks of `length` elements, at displacements counted in elements of `old`.
    pub fn indexed_block(
        length: usize,
        displacements: impl IntoIterator<Item = isize>,
        old: &Datatype,
    ) -> Result<Datatype, Error> {
        Datatype::indexed(displacements.into_iter().map(|at| (length, at)), old)
    }

    /// Blocks of `length` elements, at displacements counted in bytes.
    pub fn hindexed_block(
        length: usize,
        displacements: impl IntoIterator<Item = isize>,
        old: &Datatype,
    ) -> Result<Datatype, Error> {
        Datatype::hindexed(displacements.into_iter().map(|at| (length, at)), old)
    }

    /// Fields given as `(length, displacement in bytes, type)`. Unless a field sets the upper
    /// bound explicitly, the extent is padded to the strictest field's alignment.
    pub fn structure<'a>(
        fields: impl IntoIterator<Item = (usize, isize, &'a Datatype)>,
    ) -> Result<Datatype, Error> {
        let mut members = Members::default();
        for (length, displacement, field) in fields {
            members.push(length, displacement, field)?;
        }
        let signature = Signature::of_runs(members.runs);
        assemble(members.bounds.padded()?, members.layouts.finish(), signature, members.depth + 1)
    }

    /// A datatype with the same data as this one, but another lower bound and extent.
    pub fn resized(&self, lb: isize, extent: isize) -> Result<Datatype, Error> {
        let Description { bounds, layout, signature, depth, .. } = &*self.0;
        assemble(bounds.resized(lb, extent)?, Layout::clone(layout), signature.clone(), *depth)
    }

    /// MPI-1's `MPI_LB`: no data, but as a field it sets a struct's lower bound.
    pub fn lower_marker() -> Datatype {
        leaf(Bounds::lower_marker(), Layout::block(0, 0), Primitive::Byte)
    }

    /// MPI-1's `MPI_UB`: no data, but as a field it sets a struct's upper bound.
    pub fn upper_marker() -> Datatype {
        leaf(Bounds::upper_marker(), Layout::block(0, 0), Primitive::Byte)
    }

    #[cold]
    pub(super) fn predefined(primitive: Primitive) -> Datatype {
        let Some((value, index)) = primitive.pair() else {
            let bounds = Bounds::scalar(primitive.size(), primitive.align());
            return leaf(bounds, Layout::block(0, primitive.size()), primitive);
        };
        let index_at = value.size().next_multiple_of(index.align()) as isize;
        let fields = [(1, 0, Datatype::of(value)), (1, index_at, Datatype::of(index))];
        let pair = Datatype::structure(fields).expect("two scalars cannot overflow");
        leaf(pair.0.bounds, Layout::clone(&pair.0.layout), primitive)
    }

    /// The bytes that `count` extents make.
    pub(super) fn extents(&self, count: impl TryInto<isize>) -> Result<isize, Error> {
        let count = count.try_into().ok();
        count.and_then(|count| self.extent().checked_mul(count)).ok_or(Error::Overflow)
    }

    fn repeated(&self, count: usize, stride: isize) -> Result<Datatype, Error> {
        checked_size(0, count, self)?;
        let bounds = self.0.bounds.repeated(0, count, stride)?;
        let layout = Layout::repeat(&self.0.layout, count, stride);
        let depth = self.0.depth + usize::from(count > 1);
        assemble(bounds, layout, self.0.signature.clone(), depth)
    }
}

/// The blocks or fields of a type being built.
#[derive(Default)]
struct Members {
    size: usize,
    depth: usize,
    bounds: Bounds,
    layouts: Sequence,
    runs: Vec<Run>,
}

impl Members {
    fn push(&mut self, length: usize, at: isize, member: &Datatype) -> Result<(), Error> {
        let Description { size, extent, depth, bounds, layout, signature, .. } = &*member.0;
        self.size = checked_size(self.size, length, member)?;
        self.depth = self.depth.max(depth + usize::from(length > 1));
        self.bounds = self.bounds.join(&bounds.repeated(at, length, *extent)?);
        self.layouts.push(Layout::repeat(layout, length, *extent).moved(at));
        signature::extend(&mut self.runs, signature, length * size);
        Ok(())
    }

    /// Finishes a type whose members are all `old`.
    fn finish_as(self, old: &Datatype) -> Result<Datatype, Error> {
        assemble(self.bounds, self.layouts.finish(), old.0.signature.clone(), self.depth + 1)
    }
}

/// `size` plus the size of `count` elements, if that fits in an `isize`.
fn checked_size(size: usize, count: usize, element: &Datatype) -> Result<usize, Error> {
    let total = size as u128 + count as u128 * element.size() as u128;
    isize::try_from(total).map(|total| total as usize).map_err(|_| Error::Overflow)
}

fn leaf(bounds: Bounds, layout: Layout, primitive: Primitive) -> Datatype {
    assemble(bounds, layout, Signature::Uniform(primitive), 0).expect("a leaf cannot overflow")
}

pub(super) fn assemble(
    bounds: Bounds,
    layout: Layout,
    signature: Signature,
    depth: usize,
) -> Result<Datatype, Error> {
    if depth > MAX_DEPTH {
        return Err(Error::TooDeep);
    }
    let (size, extent) = (layout.size, bounds.extent()?);
    let dense = layout.is_block() && layout.offset == 0 && extent == size as isize;
    let layout = Arc::new(layout);
    Ok(Datatype(Arc::new(Description { size, extent, dense, depth, bounds, layout, signature })))
}
