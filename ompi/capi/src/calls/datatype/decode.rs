//! Telling the program how a datatype was made.

use std::sync::Arc;

use super::bad_argument;
use crate::prelude::*;

fn contents_of(mpi: &Mpi, id: TypeId, wide: bool) -> Result<Option<Arc<Contents>>> {
    let contents = mpi.objects().types.get(id)?.contents.clone();
    if !wide && contents.as_ref().is_some_and(|contents| !contents.large_counts.is_empty()) {
        let message = "the datatype was made with large counts; use this call's `_c` form";
        return Err(Error::new(ErrorClass::Type, message));
    }
    Ok(contents)
}

/// The combiner, and the numbers of integers, addresses, large counts and datatypes.
fn envelope(mpi: &Mpi, id: TypeId, wide: bool) -> Result<(Constant, [usize; 4])> {
    Ok(contents_of(mpi, id, wide)?.map_or((MPI_COMBINER_NAMED, [0; 4]), |contents| {
        let Contents { integers, addresses, large_counts, old_types, .. } = &*contents;
        (contents.combiner, [integers.len(), addresses.len(), large_counts.len(), old_types.len()])
    }))
}

pub fn type_get_envelope(
    mpi: &mut Mpi,
    id: TypeId,
    integers: Out<usize>,
    addresses: Out<usize>,
    datatypes: Out<usize>,
    combiner: Out<i32>,
) -> Result<()> {
    let (constant, [ints, aints, _, types]) = envelope(mpi, id, false)?;
    for (out, number) in [(integers, ints), (addresses, aints), (datatypes, types)] {
        out.set_exact(number)?;
    }
    combiner.set(constant.of(mpi.abi));
    Ok(())
}

pub fn type_get_envelope_c(
    mpi: &mut Mpi,
    id: TypeId,
    integers: Out<usize>,
    addresses: Out<usize>,
    large_counts: Out<usize>,
    datatypes: Out<usize>,
    combiner: Out<i32>,
) -> Result<()> {
    let (constant, numbers) = envelope(mpi, id, true)?;
    for (out, number) in [integers, addresses, large_counts, datatypes].iter().zip(numbers) {
        out.set(number);
    }
    combiner.set(constant.of(mpi.abi));
    Ok(())
}

pub fn type_get_contents(
    mpi: &mut Mpi,
    id: TypeId,
    integers: Array<i32>,
    addresses: Array<isize>,
    datatypes: Array<TypeId>,
) -> Result<()> {
    store_contents(mpi, id, integers, addresses, None, datatypes)
}

pub fn type_get_contents_c(
    mpi: &mut Mpi,
    id: TypeId,
    integers: Array<i32>,
    addresses: Array<isize>,
    large_counts: Array<isize>,
    datatypes: Array<TypeId>,
) -> Result<()> {
    store_contents(mpi, id, integers, addresses, Some(large_counts), datatypes)
}

fn store_contents(
    mpi: &mut Mpi,
    id: TypeId,
    integers: Array<i32>,
    addresses: Array<isize>,
    large_counts: Option<Array<isize>>,
    datatypes: Array<TypeId>,
) -> Result<()> {
    let Some(contents) = contents_of(mpi, id, large_counts.is_some())? else {
        return Err(Error::new(ErrorClass::Type, "a named predefined datatype has no contents"));
    };
    for (name, room, needed) in [
        ("max_integers", integers.len(), contents.integers.len()),
        ("max_addresses", addresses.len(), contents.addresses.len()),
        ("max_large_counts", large_counts.map_or(0, |all| all.len()), contents.large_counts.len()),
        ("max_datatypes", datatypes.len(), contents.old_types.len()),
    ] {
        if room < needed {
            return Err(bad_argument(format_args!(
                "argument `{name}` is {room}, but MPI_Type_get_envelope says {needed}"
            )));
        }
    }
    integers.fill(contents.integers.iter().copied());
    addresses.fill(contents.addresses.iter().copied());
    if let Some(large_counts) = large_counts {
        large_counts.fill(contents.large_counts.iter().copied());
    }
    datatypes.fill(contents.old_types.iter().map(|it| mpi.objects_mut().handle_of(it)));
    Ok(())
}
