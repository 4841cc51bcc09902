//! Telling the program how a datatype was made.

use std::sync::Arc;

use super::bad_argument;
use crate::prelude::*;

fn recipe(mpi: &Mpi, id: TypeId, wide: bool) -> Result<Option<Arc<Recipe>>> {
    let recipe = mpi.objects().types.get(id)?.recipe.clone();
    if !wide && recipe.as_ref().is_some_and(|recipe| !recipe.large_counts.is_empty()) {
        let message = "the datatype was made with large counts; use this call's `_c` form";
        return Err(Error::new(ErrorClass::Type, message));
    }
    Ok(recipe)
}

/// The combiner, and the numbers of integers, addresses, large counts and datatypes.
fn envelope(mpi: &Mpi, id: TypeId, wide: bool) -> Result<(Constant, [usize; 4])> {
    Ok(recipe(mpi, id, wide)?.map_or((MPI_COMBINER_NAMED, [0; 4]), |recipe| {
        let Recipe { integers, addresses, large_counts, ingredients, .. } = &*recipe;
        (recipe.combiner, [integers.len(), addresses.len(), large_counts.len(), ingredients.len()])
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
    contents(mpi, id, integers, addresses, None, datatypes)
}

pub fn type_get_contents_c(
    mpi: &mut Mpi,
    id: TypeId,
    integers: Array<i32>,
    addresses: Array<isize>,
    large_counts: Array<isize>,
    datatypes: Array<TypeId>,
) -> Result<()> {
    contents(mpi, id, integers, addresses, Some(large_counts), datatypes)
}

fn contents(
    mpi: &mut Mpi,
    id: TypeId,
    integers: Array<i32>,
    addresses: Array<isize>,
    large_counts: Option<Array<isize>>,
    datatypes: Array<TypeId>,
) -> Result<()> {
    let Some(recipe) = recipe(mpi, id, large_counts.is_some())? else {
        return Err(Error::new(ErrorClass::Type, "a named predefined datatype has no contents"));
    };
    for (name, room, needed) in [
        ("max_integers", integers.len(), recipe.integers.len()),
        ("max_addresses", addresses.len(), recipe.addresses.len()),
        ("max_large_counts", large_counts.map_or(0, |all| all.len()), recipe.large_counts.len()),
        ("max_datatypes", datatypes.len(), recipe.ingredients.len()),
    ] {
        if room < needed {
            return Err(bad_argument(format_args!(
                "argument `{name}` is {room}, but MPI_Type_get_envelope says {needed}"
            )));
        }
    }
    integers.fill(recipe.integers.iter().copied());
    addresses.fill(recipe.addresses.iter().copied());
    if let Some(large_counts) = large_counts {
        large_counts.fill(recipe.large_counts.iter().copied());
    }
    datatypes.fill(recipe.ingredients.iter().map(|it| mpi.objects_mut().handle_of(it)));
    Ok(())
}
