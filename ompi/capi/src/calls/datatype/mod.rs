//! The datatype calls. This file has what the constructors share, and commit, dup and free.

pub mod array;
pub mod construct;
pub mod decode;
pub mod kinds;
pub mod pack;
pub(super) mod remake;
pub mod size;

use std::fmt::Display;
use std::sync::Arc;

use opal::datatype::{self, Datatype};

use super::attributes::{copy_attributes, delete_attributes};
use crate::prelude::*;

fn bad_argument(message: impl Display) -> Error {
    Error::new(ErrorClass::Arg, message)
}

/// A size in bytes that follows from the argument `name`, unless it overflowed.
fn addressable(bytes: Option<usize>, name: &str) -> Result<usize> {
    bytes.filter(|&bytes| isize::try_from(bytes).is_ok()).ok_or_else(|| {
        let message = format_args!("argument `{name}` describes more memory than there can be");
        Error::new(ErrorClass::Count, message)
    })
}

/// Gives a handle to what a constructor made from the datatypes `from`.
fn register(
    mpi: &mut Mpi,
    made: Result<Datatype, datatype::Error>,
    mut contents: Contents,
    from: &[TypeId],
) -> Result<TypeId> {
    let mut record = TypeRecord::new(made.map_err(bad_argument)?);
    let objects = mpi.objects_mut();
    contents.old_types = from.iter().map(|&id| objects.type_ref(id)).collect::<Result<_>>()?;
    record.contents = Some(Arc::new(contents));
    Ok(objects.types.insert(record))
}

pub fn type_commit(mpi: &mut Mpi, datatype: Out<TypeId>) -> Result<()> {
    mpi.objects_mut().types.get_mut(datatype.get()?)?.committed = true;
    Ok(())
}

pub fn type_dup(mpi: &mut Mpi, old: TypeId) -> Result<TypeId> {
    let record = mpi.objects().types.get(old)?;
    let (datatype, committed) = (record.datatype.clone(), record.committed);
    let id = register(mpi, Ok(datatype), Contents::new(MPI_COMBINER_DUP, false), &[old])?;
    mpi.objects_mut().types.get_mut(id)?.committed = committed;
    copy_attributes(mpi, old, id).inspect_err(|_| mpi.objects_mut().release_type(id))?;
    Ok(id)
}

/// Pending operations and derived datatypes hold the description itself, so they are not affected.
pub fn type_free(mpi: &mut Mpi, datatype: Out<TypeId>) -> Result<()> {
    let id = datatype.get()?;
    mpi.objects().check_type_is_freeable(id)?;
    delete_attributes(mpi, id)?;
    mpi.objects_mut().release_type(id);
    datatype.set_null();
    Ok(())
}
