//! The datatype constructors, other than those for multidimensional arrays.

use std::iter::zip;

use opal::datatype::Datatype;

use super::register;
use crate::prelude::*;

pub fn type_contiguous(mpi: &mut Mpi, count: usize, old: TypeId, wide: bool) -> Result<TypeId> {
    let made = Datatype::contiguous(count, mpi.datatype(old)?);
    let contents = Contents::new(MPI_COMBINER_CONTIGUOUS, wide).counts(&[count]);
    register(mpi, made, contents, &[old])
}

pub fn type_vector(
    mpi: &mut Mpi,
    count: usize,
    length: usize,
    stride: isize,
    old: TypeId,
    wide: bool,
) -> Result<TypeId> {
    let made = Datatype::vector(count, length, stride, mpi.datatype(old)?);
    let contents =
        Contents::new(MPI_COMBINER_VECTOR, wide).counts(&[count, length]).strides(&[stride]);
    register(mpi, made, contents, &[old])
}

pub fn type_create_hvector(
    mpi: &mut Mpi,
    count: usize,
    length: usize,
    stride: isize,
    old: TypeId,
    wide: bool,
) -> Result<TypeId> {
    let made = Datatype::hvector(count, length, stride, mpi.datatype(old)?);
    let contents =
        Contents::new(MPI_COMBINER_HVECTOR, wide).counts(&[count, length]).spans(&[stride]);
    register(mpi, made, contents, &[old])
}

pub fn type_indexed(
    mpi: &mut Mpi,
    lengths: &[usize],
    displacements: &[isize],
    old: TypeId,
    wide: bool,
) -> Result<TypeId> {
    let made = Datatype::indexed(blocks(lengths, displacements), mpi.datatype(old)?);
    let contents = Contents::new(MPI_COMBINER_INDEXED, wide)
        .counts(&[lengths.len()])
        .counts(lengths)
        .strides(displacements);
    register(mpi, made, contents, &[old])
}

pub fn type_create_hindexed(
    mpi: &mut Mpi,
    lengths: &[usize],
    displacements: &[isize],
    old: TypeId,
    wide: bool,
) -> Result<TypeId> {
    let made = Datatype::hindexed(blocks(lengths, displacements), mpi.datatype(old)?);
    let contents = Contents::new(MPI_COMBINER_HINDEXED, wide)
        .counts(&[lengths.len()])
        .counts(lengths)
        .spans(displacements);
    register(mpi, made, contents, &[old])
}

pub fn type_create_indexed_block(
    mpi: &mut Mpi,
    length: usize,
    displacements: &[isize],
    old: TypeId,
    wide: bool,
) -> Result<TypeId> {
    let made = Datatype::indexed_block(length, displacements.iter().copied(), mpi.datatype(old)?);
    let contents = Contents::new(MPI_COMBINER_INDEXED_BLOCK, wide)
        .counts(&[displacements.len(), length])
        .strides(displacements);
    register(mpi, made, contents, &[old])
}

pub fn type_create_hindexed_block(
    mpi: &mut Mpi,
    length: usize,
    displacements: &[isize],
    old: TypeId,
    wide: bool,
) -> Result<TypeId> {
    let made = Datatype::hindexed_block(length, displacements.iter().copied(), mpi.datatype(old)?);
    let contents = Contents::new(MPI_COMBINER_HINDEXED_BLOCK, wide)
        .counts(&[displacements.len(), length])
        .spans(displacements);
    register(mpi, made, contents, &[old])
}

pub fn type_create_resized(
    mpi: &mut Mpi,
    old: TypeId,
    lb: isize,
    extent: isize,
    wide: bool,
) -> Result<TypeId> {
    let made = mpi.datatype(old)?.resized(lb, extent);
    let contents = Contents::new(MPI_COMBINER_RESIZED, wide).spans(&[lb, extent]);
    register(mpi, made, contents, &[old])
}

pub fn type_create_struct(
    mpi: &mut Mpi,
    lengths: &[usize],
    displacements: &[isize],
    types: &[TypeId],
    wide: bool,
) -> Result<TypeId> {
    let members: Vec<_> = types.iter().map(|&id| mpi.datatype(id)).collect::<Result<_>>()?;
    let fields = zip(blocks(lengths, displacements), members);
    let made = Datatype::structure(fields.map(|((length, at), member)| (length, at, member)));
    let contents = Contents::new(MPI_COMBINER_STRUCT, wide)
        .counts(&[lengths.len()])
        .counts(lengths)
        .spans(displacements);
    register(mpi, made, contents, types)
}

fn blocks(lengths: &[usize], displacements: &[isize]) -> impl Iterator<Item = (usize, isize)> {
    zip(lengths.iter().copied(), displacements.iter().copied())
}
