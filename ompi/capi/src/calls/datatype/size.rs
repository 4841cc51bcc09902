//! Sizes, bounds and addresses, and the counts in a status.

use crate::prelude::*;

pub fn type_size(mpi: &mut Mpi, id: TypeId) -> Result<usize> {
    Ok(mpi.datatype(id)?.size())
}

pub fn type_get_extent(
    mpi: &mut Mpi,
    id: TypeId,
    lb: Out<isize>,
    extent: Out<isize>,
) -> Result<()> {
    let datatype = mpi.datatype(id)?;
    lb.set(datatype.lb());
    extent.set(datatype.extent());
    Ok(())
}

pub fn type_get_true_extent(
    mpi: &mut Mpi,
    id: TypeId,
    lb: Out<isize>,
    extent: Out<isize>,
) -> Result<()> {
    let datatype = mpi.datatype(id)?;
    lb.set(datatype.true_lb());
    extent.set(datatype.true_extent());
    Ok(())
}

pub fn type_extent(mpi: &mut Mpi, id: TypeId) -> Result<isize> {
    Ok(mpi.datatype(id)?.extent())
}

pub fn type_lb(mpi: &mut Mpi, id: TypeId) -> Result<isize> {
    Ok(mpi.datatype(id)?.lb())
}

pub fn type_ub(mpi: &mut Mpi, id: TypeId) -> Result<isize> {
    let datatype = mpi.datatype(id)?;
    Ok(datatype.lb() + datatype.extent())
}

pub fn get_address(location: usize) -> Result<isize> {
    Ok(location as isize)
}

pub fn aint_add(base: i64, displacement: i64) -> i64 {
    base.wrapping_add(displacement)
}

pub fn aint_diff(address: i64, other: i64) -> i64 {
    address.wrapping_sub(other)
}

pub fn get_count(mpi: &mut Mpi, status: CStatus, id: TypeId, count: Out<usize>) -> Result<()> {
    let (bytes, size) = (status.bytes(), mpi.datatype(id)?.size());
    count.set_or_undefined(bytes.is_multiple_of(size).then(|| bytes / size.max(1)));
    Ok(())
}

pub fn get_elements(mpi: &mut Mpi, status: CStatus, id: TypeId, count: Out<usize>) -> Result<()> {
    count.set_or_undefined(mpi.datatype(id)?.elements_in(status.bytes()));
    Ok(())
}

pub fn status_set_elements(mpi: &mut Mpi, status: CStatus, id: TypeId, count: usize) -> Result<()> {
    let bytes = mpi.datatype(id)?.bytes_of(count);
    status.set_bytes(super::addressable(bytes, "count")?);
    Ok(())
}
