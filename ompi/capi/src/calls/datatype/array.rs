//! The constructors for parts of multidimensional arrays.

use opal::datatype::{Datatype, Distribution, GridAxis, Order, SubarrayAxis};

use super::{bad_argument, register};
use crate::prelude::*;

pub fn type_create_subarray(
    mpi: &mut Mpi,
    sizes: &[usize],
    subsizes: &[usize],
    starts: &[usize],
    order: i32,
    old: TypeId,
    wide: bool,
) -> Result<TypeId> {
    let axis =
        |at: usize| SubarrayAxis { size: sizes[at], subsize: subsizes[at], start: starts[at] };
    let axes: Vec<_> = (0..sizes.len()).map(axis).collect();
    let made = Datatype::subarray(&axes, storage_order(mpi.abi, order)?, mpi.datatype(old)?);
    let contents = Contents::new(MPI_COMBINER_SUBARRAY, wide)
        .ints(&[axes.len() as i32])
        .counts(sizes)
        .counts(subsizes)
        .counts(starts)
        .ints(&[order]);
    register(mpi, made, contents, &[old])
}

pub fn type_create_darray(
    mpi: &mut Mpi,
    size: i32,
    rank: i32,
    sizes: &[usize],
    distribs: &[i32],
    dargs: &[i32],
    psizes: &[i32],
    order: i32,
    old: TypeId,
    wide: bool,
) -> Result<TypeId> {
    let axis = |at: usize| {
        let distribution = distribution(mpi.abi, distribs[at], dargs[at])?;
        let processes = non_negative("array_of_psizes", psizes[at])?;
        Ok(GridAxis { size: sizes[at], distribution, processes })
    };
    let axes: Vec<_> = (0..sizes.len()).map(axis).collect::<Result<_>>()?;
    let (processes, me) = (non_negative("size", size)?, non_negative("rank", rank)?);
    let made =
        Datatype::darray(processes, me, &axes, storage_order(mpi.abi, order)?, mpi.datatype(old)?);
    let contents = Contents::new(MPI_COMBINER_DARRAY, wide)
        .ints(&[size, rank, axes.len() as i32])
        .counts(sizes)
        .ints(distribs)
        .ints(dargs)
        .ints(psizes)
        .ints(&[order]);
    register(mpi, made, contents, &[old])
}

fn non_negative(name: &str, value: i32) -> Result<usize> {
    usize::try_from(value).map_err(|_| {
        bad_argument(format_args!("argument `{name}` has {value}, but must not be negative"))
    })
}

pub(super) fn storage_order(abi: Abi, order: i32) -> Result<Order> {
    match order {
        _ if order == MPI_ORDER_C.of(abi) => Ok(Order::C),
        _ if order == MPI_ORDER_FORTRAN.of(abi) => Ok(Order::Fortran),
        _ => Err(bad_argument(format_args!(
            "argument `order` is {order}; use MPI_ORDER_C or MPI_ORDER_FORTRAN"
        ))),
    }
}

pub(super) fn distribution(abi: Abi, kind: i32, argument: i32) -> Result<Distribution> {
    let given = argument != MPI_DISTRIBUTE_DFLT_DARG.of(abi);
    let length = || given.then(|| non_negative("array_of_dargs", argument)).transpose();
    match kind {
        _ if kind == MPI_DISTRIBUTE_BLOCK.of(abi) => Ok(Distribution::Block(length()?)),
        _ if kind == MPI_DISTRIBUTE_CYCLIC.of(abi) => Ok(Distribution::Cyclic(length()?)),
        _ if kind == MPI_DISTRIBUTE_NONE.of(abi) => Ok(Distribution::None),
        _ => Err(bad_argument(format_args!(
            "argument `array_of_distribs` has {kind}; use MPI_DISTRIBUTE_BLOCK, _CYCLIC or _NONE"
        ))),
    }
}
