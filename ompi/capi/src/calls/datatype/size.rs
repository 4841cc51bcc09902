//! Sizes, bounds and addresses, and the counts in a status.

use crate::prelude::*;

pub fn type_size(mpi: &mut Mpi, id: TypeId, size: Out<usize>) -> Result<()> {
    size.set(mpi.datatype(id)?.size());
    Ok(())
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

pub fn type_extent(mpi: &mut Mpi, id: TypeId, extent: Out<isize>) -> Result<()> {
    extent.set(mpi.datatype(id)?.extent());
    Ok(())
}

pub fn type_lb(mpi: &mut Mpi, id: TypeId, lb: Out<isize>) -> Result<()> {
    lb.set(mpi.datatype(id)?.lb());
    Ok(())
}

pub fn type_ub(mpi: &mut Mpi, id: TypeId, ub: Out<isize>) -> Result<()> {
    let datatype = mpi.datatype(id)?;
    ub.set(datatype.lb() + datatype.extent());
    Ok(())
}

pub fn get_address(location: usize, address: Out<isize>) -> Result<()> {
    address.set(location as isize);
    Ok(())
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
