//! Reading and writing. The table says which direction, position and coordination each call has.

use std::sync::Arc;

use ompi::io::{self, Access, Direction, File};
use ompi::request::Status;

use super::datarep::conversion;
use super::non_negative;
use crate::prelude::*;

/// Where an access starts: at an explicit offset, or at one of the two file pointers.
pub enum Position {
    At(isize),
    Individual,
    Shared,
}

/// How a blocking access involves the file's other ranks.
pub enum Coordination {
    Independent,
    Collective,
    /// Collective, in the order of the ranks.
    Ordered,
}

impl Coordination {
    fn run(self, mpi: &mut Mpi, file: &File, access: Result<Access>) -> Result<Status> {
        match self {
            Self::Independent => file.access(mpi, access?),
            Self::Collective => file.access_all(mpi, access),
            Self::Ordered => file.access_ordered(mpi, access),
        }
    }
}

/// Checks the arguments. The inner error is one that a collective call must share with all ranks.
fn checked(
    mpi: &mut Mpi,
    fh: FileId,
    data: Data,
    direction: Direction,
    position: Position,
) -> Result<(Arc<File>, Result<Access>)> {
    let file = mpi.file(fh)?;
    let start = match position {
        Position::At(offset) => non_negative(&file, "offset", offset).map(io::Position::At),
        Position::Individual => Ok(io::Position::Own),
        Position::Shared => Ok(io::Position::Shared),
    };
    let access = start.and_then(|start| {
        let memory = data.buffer(mpi)?;
        Ok(Access { direction, start, memory, conversion: conversion(mpi, fh, &data)? })
    });
    Ok((file, access))
}

pub fn file_access(
    mpi: &mut Mpi,
    fh: FileId,
    buf: Data,
    status: StatusOut,
    direction: Direction,
    position: Position,
    coordination: Coordination,
) -> Result<()> {
    let (file, access) = checked(mpi, fh, buf, direction, position)?;
    let outcome = coordination.run(mpi, &file, access);
    status.set(outcome.as_ref().unwrap_or(&Status::EMPTY));
    outcome.map(drop)
}

pub fn file_access_begin(
    mpi: &mut Mpi,
    fh: FileId,
    buf: Data,
    direction: Direction,
    position: Position,
    coordination: Coordination,
) -> Result<()> {
    let (file, access) = checked(mpi, fh, buf, direction, position)?;
    file.begin_split(|| coordination.run(mpi, &file, access))
}

pub fn file_access_end(mpi: &mut Mpi, fh: FileId, _buf: usize, status: StatusOut) -> Result<()> {
    status.set(&mpi.file(fh)?.end_split()?);
    Ok(())
}

pub fn file_iaccess(
    mpi: &mut Mpi,
    fh: FileId,
    buf: Data,
    direction: Direction,
    position: Position,
) -> Result<RequestId> {
    let (file, access) = checked(mpi, fh, buf, direction, position)?;
    file.start(mpi, access?)
}

pub fn file_iaccess_all(
    mpi: &mut Mpi,
    fh: FileId,
    buf: Data,
    direction: Direction,
    position: Position,
) -> Result<RequestId> {
    let (file, access) = checked(mpi, fh, buf, direction, position)?;
    file.start_all(mpi, access)
}
