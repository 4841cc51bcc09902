//! Packing by the program: as the bytes of a message, with no header, or as external32.

use opal::datatype::Datatype;

use super::{addressable, bad_argument};
use crate::prelude::*;

/// Packed elements are converted about this many bytes at a time, which stay in the cache.
const PIECE: usize = 64 << 10;

pub fn pack(
    mpi: &mut Mpi,
    from: Data,
    to: Buffer,
    position: Out<usize>,
    comm: CommId,
) -> Result<()> {
    mpi.comm_record(comm)?;
    let (from, at) = (from.buffer(mpi)?, position.get()?);
    window(&to, "outsize", at, from.len())?.copy_from(&from);
    position.set(at + from.len());
    Ok(())
}

pub fn unpack(
    mpi: &mut Mpi,
    from: Buffer,
    position: Out<usize>,
    to: Data,
    comm: CommId,
) -> Result<()> {
    mpi.comm_record(comm)?;
    let (to, at) = (to.buffer(mpi)?, position.get()?);
    // Open MPI, MPICH and Intel MPI all let a program unpack an empty message.
    if from.is_empty() {
        return Ok(());
    }
    to.copy_from(&window(&from, "insize", at, to.len())?);
    position.set(at + to.len());
    Ok(())
}

pub fn pack_size(mpi: &mut Mpi, count: usize, id: TypeId, comm: CommId) -> Result<usize> {
    mpi.comm_record(comm)?;
    addressable(count.checked_mul(mpi.datatype(id)?.size()), "incount")
}

pub fn pack_external(
    mpi: &mut Mpi,
    datarep: &[u8],
    from: Data,
    to: Buffer,
    position: Out<isize>,
) -> Result<()> {
    external(mpi, datarep, from, (&to, "outsize"), position, |datatype, native, external| {
        let (native, mut converted) = (native.to_vec(), vec![0; external.len()]);
        datatype
            .check_external(&native)
            .map_err(|error| Error::new(ErrorClass::Conversion, error))?;
        datatype.to_external(&native, &mut converted);
        external.write(0, &converted);
        Ok(())
    })
}

pub fn unpack_external(
    mpi: &mut Mpi,
    datarep: &[u8],
    from: Buffer,
    position: Out<isize>,
    to: Data,
) -> Result<()> {
    external(mpi, datarep, to, (&from, "insize"), position, |datatype, native, external| {
        let mut converted = vec![0; native.len()];
        datatype.from_external(&external.to_vec(), &mut converted);
        native.write(0, &converted);
        Ok(())
    })
}

pub fn pack_external_size(
    mpi: &mut Mpi,
    datarep: &[u8],
    count: usize,
    id: TypeId,
) -> Result<isize> {
    check_datarep(datarep)?;
    let bytes = count.checked_mul(mpi.datatype(id)?.external_size());
    Ok(addressable(bytes, "incount")? as isize)
}

/// Calls `convert(datatype, native, external)` on matching pieces, and advances the position.
fn external(
    mpi: &Mpi,
    datarep: &[u8],
    data: Data,
    (stream, size_name): (&Buffer, &str),
    position: Out<isize>,
    convert: impl Fn(&Datatype, &Buffer, &Buffer) -> Result<()>,
) -> Result<()> {
    check_datarep(datarep)?;
    let (native, count) = (data.buffer(mpi)?, data.count()?);
    let datatype = mpi.datatype(data.type_id(mpi.abi)?)?;
    let (size, external_size) = (datatype.size(), datatype.external_size());
    let at = usize::try_from(position.get()?)
        .map_err(|_| bad_argument("argument `position` must not be negative"))?;
    let stream = window(stream, size_name, at, count * external_size)?;
    if let Some(fitting) = PIECE.checked_div(size) {
        let step = fitting.max(1);
        for first in (0..count).step_by(step) {
            let piece =
                |all: &Buffer, each| all.window(first * each, step.min(count - first) * each);
            convert(datatype, &piece(&native, size), &piece(&stream, external_size))?;
        }
    }
    position.set((at + stream.len()) as isize);
    Ok(())
}

/// Fortran pads the name with blanks.
fn check_datarep(datarep: &[u8]) -> Result<()> {
    if datarep.trim_ascii_end() == b"external32" {
        return Ok(());
    }
    let name = datarep.escape_ascii();
    Err(bad_argument(format_args!("argument `datarep` is \"{name}\"; use \"external32\"")))
}

fn window(stream: &Buffer, size_name: &str, at: usize, len: usize) -> Result<Buffer> {
    let size = stream.len();
    if at > size || len > size - at {
        let message = format_args!(
            "the data takes {len} bytes from position {at}, but argument `{size_name}` is {size}"
        );
        return Err(Error::new(ErrorClass::Truncate, message));
    }
    Ok(stream.window(at, len))
}
