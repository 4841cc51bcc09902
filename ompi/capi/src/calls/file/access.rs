//! Reading and writing, in each of MPI's forms.

use std::sync::Arc;

use ompi::engine::{Inside, Status};
use ompi::io::Direction::{self, Read, Write};
use ompi::io::{Access, File, Start};

use super::datarep::conversion;
use super::natural;
use crate::prelude::*;
use Place::{At, Own, Shared};

/// A [`Start`] that has yet to be checked.
enum Place {
    At(isize),
    Own,
    Shared,
}

/// A call's arguments.
struct Call(FileId, Direction, Place, Data);

/// One of the engine's blocking forms of access.
type Form = fn(&File, &mut Inside, Result<Access>) -> Result<Status>;

const ALONE: Form = |file, inside, access| file.access(inside, access?);
const ALL: Form = File::access_all;
const ORDERED: Form = File::access_ordered;

impl Call {
    fn checked(self, mpi: &mut Mpi) -> Result<(Arc<File>, Result<Access>)> {
        let Self(fh, direction, place, data) = self;
        let file = mpi.file(fh)?;
        let start = match place {
            At(offset) => natural(&file, "offset", offset).map(Start::At),
            Own => Ok(Start::Own),
            Shared => Ok(Start::Shared),
        };
        let access = start.and_then(|start| {
            let memory = data.buffer(mpi)?;
            Ok(Access { direction, start, memory, conversion: conversion(mpi, fh, &data)? })
        });
        Ok((file, access))
    }

    fn run(self, mpi: &mut Mpi, form: Form, status: StatusOut) -> Result<()> {
        let (file, access) = self.checked(mpi)?;
        let outcome = form(&file, mpi, access);
        status.set(outcome.as_ref().unwrap_or(&Status::EMPTY));
        outcome.map(drop)
    }

    fn begin(self, mpi: &mut Mpi, form: Form) -> Result<()> {
        let (file, access) = self.checked(mpi)?;
        file.begin_split(|| form(&file, mpi, access))
    }

    fn start(self, mpi: &mut Mpi, request: Out<RequestId>) -> Result<()> {
        let (file, access) = self.checked(mpi)?;
        request.set(file.start(mpi, access?)?);
        Ok(())
    }

    fn start_all(self, mpi: &mut Mpi, request: Out<RequestId>) -> Result<()> {
        let (file, access) = self.checked(mpi)?;
        request.set(file.start_all(mpi, access)?);
        Ok(())
    }
}

fn end(mpi: &mut Mpi, fh: FileId, status: StatusOut) -> Result<()> {
    status.set(&mpi.file(fh)?.end_split()?);
    Ok(())
}

pub fn file_read(mpi: &mut Mpi, fh: FileId, buf: Data, status: StatusOut) -> Result<()> {
    Call(fh, Read, Own, buf).run(mpi, ALONE, status)
}

pub fn file_iread(mpi: &mut Mpi, fh: FileId, buf: Data, request: Out<RequestId>) -> Result<()> {
    Call(fh, Read, Own, buf).start(mpi, request)
}

pub fn file_read_at(
    mpi: &mut Mpi,
    fh: FileId,
    offset: isize,
    buf: Data,
    status: StatusOut,
) -> Result<()> {
    Call(fh, Read, At(offset), buf).run(mpi, ALONE, status)
}

pub fn file_iread_at(
    mpi: &mut Mpi,
    fh: FileId,
    offset: isize,
    buf: Data,
    request: Out<RequestId>,
) -> Result<()> {
    Call(fh, Read, At(offset), buf).start(mpi, request)
}

pub fn file_read_shared(mpi: &mut Mpi, fh: FileId, buf: Data, status: StatusOut) -> Result<()> {
    Call(fh, Read, Shared, buf).run(mpi, ALONE, status)
}

pub fn file_iread_shared(
    mpi: &mut Mpi,
    fh: FileId,
    buf: Data,
    request: Out<RequestId>,
) -> Result<()> {
    Call(fh, Read, Shared, buf).start(mpi, request)
}

pub fn file_read_all(mpi: &mut Mpi, fh: FileId, buf: Data, status: StatusOut) -> Result<()> {
    Call(fh, Read, Own, buf).run(mpi, ALL, status)
}

pub fn file_iread_all(mpi: &mut Mpi, fh: FileId, buf: Data, request: Out<RequestId>) -> Result<()> {
    Call(fh, Read, Own, buf).start_all(mpi, request)
}

pub fn file_read_all_begin(mpi: &mut Mpi, fh: FileId, buf: Data) -> Result<()> {
    Call(fh, Read, Own, buf).begin(mpi, ALL)
}

pub fn file_read_all_end(mpi: &mut Mpi, fh: FileId, _buf: usize, status: StatusOut) -> Result<()> {
    end(mpi, fh, status)
}

pub fn file_read_at_all(
    mpi: &mut Mpi,
    fh: FileId,
    offset: isize,
    buf: Data,
    status: StatusOut,
) -> Result<()> {
    Call(fh, Read, At(offset), buf).run(mpi, ALL, status)
}

pub fn file_iread_at_all(
    mpi: &mut Mpi,
    fh: FileId,
    offset: isize,
    buf: Data,
    request: Out<RequestId>,
) -> Result<()> {
    Call(fh, Read, At(offset), buf).start_all(mpi, request)
}

pub fn file_read_at_all_begin(mpi: &mut Mpi, fh: FileId, offset: isize, buf: Data) -> Result<()> {
    Call(fh, Read, At(offset), buf).begin(mpi, ALL)
}

pub fn file_read_at_all_end(
    mpi: &mut Mpi,
    fh: FileId,
    _buf: usize,
    status: StatusOut,
) -> Result<()> {
    end(mpi, fh, status)
}

pub fn file_read_ordered(mpi: &mut Mpi, fh: FileId, buf: Data, status: StatusOut) -> Result<()> {
    Call(fh, Read, Shared, buf).run(mpi, ORDERED, status)
}

pub fn file_read_ordered_begin(mpi: &mut Mpi, fh: FileId, buf: Data) -> Result<()> {
    Call(fh, Read, Shared, buf).begin(mpi, ORDERED)
}

pub fn file_read_ordered_end(
    mpi: &mut Mpi,
    fh: FileId,
    _buf: usize,
    status: StatusOut,
) -> Result<()> {
    end(mpi, fh, status)
}

pub fn file_write(mpi: &mut Mpi, fh: FileId, buf: Data, status: StatusOut) -> Result<()> {
    Call(fh, Write, Own, buf).run(mpi, ALONE, status)
}

pub fn file_iwrite(mpi: &mut Mpi, fh: FileId, buf: Data, request: Out<RequestId>) -> Result<()> {
    Call(fh, Write, Own, buf).start(mpi, request)
}

pub fn file_write_at(
    mpi: &mut Mpi,
    fh: FileId,
    offset: isize,
    buf: Data,
    status: StatusOut,
) -> Result<()> {
    Call(fh, Write, At(offset), buf).run(mpi, ALONE, status)
}

pub fn file_iwrite_at(
    mpi: &mut Mpi,
    fh: FileId,
    offset: isize,
    buf: Data,
    request: Out<RequestId>,
) -> Result<()> {
    Call(fh, Write, At(offset), buf).start(mpi, request)
}

pub fn file_write_shared(mpi: &mut Mpi, fh: FileId, buf: Data, status: StatusOut) -> Result<()> {
    Call(fh, Write, Shared, buf).run(mpi, ALONE, status)
}

pub fn file_iwrite_shared(
    mpi: &mut Mpi,
    fh: FileId,
    buf: Data,
    request: Out<RequestId>,
) -> Result<()> {
    Call(fh, Write, Shared, buf).start(mpi, request)
}

pub fn file_write_all(mpi: &mut Mpi, fh: FileId, buf: Data, status: StatusOut) -> Result<()> {
    Call(fh, Write, Own, buf).run(mpi, ALL, status)
}

pub fn file_iwrite_all(
    mpi: &mut Mpi,
    fh: FileId,
    buf: Data,
    request: Out<RequestId>,
) -> Result<()> {
    Call(fh, Write, Own, buf).start_all(mpi, request)
}

pub fn file_write_all_begin(mpi: &mut Mpi, fh: FileId, buf: Data) -> Result<()> {
    Call(fh, Write, Own, buf).begin(mpi, ALL)
}

pub fn file_write_all_end(mpi: &mut Mpi, fh: FileId, _buf: usize, status: StatusOut) -> Result<()> {
    end(mpi, fh, status)
}

pub fn file_write_at_all(
    mpi: &mut Mpi,
    fh: FileId,
    offset: isize,
    buf: Data,
    status: StatusOut,
) -> Result<()> {
    Call(fh, Write, At(offset), buf).run(mpi, ALL, status)
}

pub fn file_iwrite_at_all(
    mpi: &mut Mpi,
    fh: FileId,
    offset: isize,
    buf: Data,
    request: Out<RequestId>,
) -> Result<()> {
    Call(fh, Write, At(offset), buf).start_all(mpi, request)
}

pub fn file_write_at_all_begin(mpi: &mut Mpi, fh: FileId, offset: isize, buf: Data) -> Result<()> {
    Call(fh, Write, At(offset), buf).begin(mpi, ALL)
}

pub fn file_write_at_all_end(
    mpi: &mut Mpi,
    fh: FileId,
    _buf: usize,
    status: StatusOut,
) -> Result<()> {
    end(mpi, fh, status)
}

pub fn file_write_ordered(mpi: &mut Mpi, fh: FileId, buf: Data, status: StatusOut) -> Result<()> {
    Call(fh, Write, Shared, buf).run(mpi, ORDERED, status)
}

pub fn file_write_ordered_begin(mpi: &mut Mpi, fh: FileId, buf: Data) -> Result<()> {
    Call(fh, Write, Shared, buf).begin(mpi, ORDERED)
}

pub fn file_write_ordered_end(
    mpi: &mut Mpi,
    fh: FileId,
    _buf: usize,
    status: StatusOut,
) -> Result<()> {
    end(mpi, fh, status)
}
