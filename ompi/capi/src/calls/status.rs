//! Reading, setting and converting a status. Its counts are with the datatype calls.

use crate::prelude::*;

pub fn status_get_source(status: CStatus, source: Out<i32>) -> Result<()> {
    source.set(status.get(Field::Source));
    Ok(())
}

pub fn status_get_tag(status: CStatus, tag: Out<i32>) -> Result<()> {
    tag.set(status.get(Field::Tag));
    Ok(())
}

pub fn status_get_error(status: CStatus, error: Out<i32>) -> Result<()> {
    error.set(status.get(Field::Error));
    Ok(())
}

pub fn test_cancelled(status: CStatus, flag: Out<bool>) -> Result<()> {
    flag.set(status.cancelled());
    Ok(())
}

pub fn status_set_source(status: CStatus, source: i32) -> Result<()> {
    status.set(Field::Source, source);
    Ok(())
}

pub fn status_set_tag(status: CStatus, tag: i32) -> Result<()> {
    status.set(Field::Tag, tag);
    Ok(())
}

pub fn status_set_error(status: CStatus, error: i32) -> Result<()> {
    status.set(Field::Error, error);
    Ok(())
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
