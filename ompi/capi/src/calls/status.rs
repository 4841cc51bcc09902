//! Reading, setting and converting a status. The calls for a status's counts are in
//! `datatype::size`.

use crate::prelude::*;

pub fn status_get(status: CStatus, field: Field) -> Result<i32> {
    Ok(status.get(field))
}

pub fn status_set(status: CStatus, value: i32, field: Field) -> Result<()> {
    status.set(field, value);
    Ok(())
}

pub fn test_cancelled(status: CStatus) -> Result<bool> {
    Ok(status.cancelled())
}

pub fn status_set_cancelled(status: CStatus, flag: bool) -> Result<()> {
    status.set_cancelled(flag);
    Ok(())
}

/// Serves every conversion between C and Fortran, whose statuses all have one layout.
pub fn status_c2f(from: CStatus, to: CStatus) -> Result<()> {
    for field in [Field::Source, Field::Tag, Field::Error] {
        to.set(field, from.get(field));
    }
    to.set_bytes(from.bytes());
    to.set_cancelled(from.cancelled());
    Ok(())
}
