//! The file calls. This file has opening, closing, sizes, hints and consistency.
//!
//! A collective call hands a bad argument to the engine as an error, so that every rank learns of it.

pub mod access;
pub mod datarep;
pub mod view;

use std::sync::Arc;

use ompi::io::{self, File, Mode};

use super::groups::publish_group;
use super::info::hints;
use crate::prelude::*;
use crate::raise;

fn non_negative(file: &File, name: &str, value: isize) -> Result<u64> {
    u64::try_from(value).map_err(|_| {
        let problem = format_args!("argument `{name}` is {value}, but must not be negative");
        file.error(ErrorClass::Arg, problem)
    })
}

fn amode_of(abi: Abi, mode: Mode) -> i32 {
    let flags = [
        (mode.read && !mode.write, MPI_MODE_RDONLY),
        (mode.write && !mode.read, MPI_MODE_WRONLY),
        (mode.read && mode.write, MPI_MODE_RDWR),
        (mode.create, MPI_MODE_CREATE),
        (mode.exclusive, MPI_MODE_EXCL),
        (mode.delete_on_close, MPI_MODE_DELETE_ON_CLOSE),
        (mode.unique, MPI_MODE_UNIQUE_OPEN),
        (mode.sequential, MPI_MODE_SEQUENTIAL),
        (mode.append, MPI_MODE_APPEND),
    ];
    flags.into_iter().filter(|(set, _)| *set).map(|(_, flag)| flag.of(abi)).sum()
}

fn mode_of(abi: Abi, amode: i32, filename: &[u8]) -> Result<Mode> {
    let has = |flag: Constant| amode & flag.of(abi) != 0;
    let mode = Mode {
        read: has(MPI_MODE_RDONLY) || has(MPI_MODE_RDWR),
        write: has(MPI_MODE_WRONLY) || has(MPI_MODE_RDWR),
        create: has(MPI_MODE_CREATE),
        exclusive: has(MPI_MODE_EXCL),
        delete_on_close: has(MPI_MODE_DELETE_ON_CLOSE),
        unique: has(MPI_MODE_UNIQUE_OPEN),
        sequential: has(MPI_MODE_SEQUENTIAL),
        append: has(MPI_MODE_APPEND),
    };
    // Other MPI libraries ignore flags that they do not know.
    if [MPI_MODE_RDONLY, MPI_MODE_WRONLY, MPI_MODE_RDWR].map(has).iter().filter(|&&it| it).count()
        == 1
    {
        return Ok(mode);
    }
    let message = format!(
        "cannot open `{}`: argument `amode` is {amode:#x}; give exactly one of MPI_MODE_RDONLY, \
         MPI_MODE_WRONLY and MPI_MODE_RDWR",
        String::from_utf8_lossy(filename)
    );
    Err(Error::new(ErrorClass::Amode, message))
}

pub fn file_open(
    mpi: &mut Mpi,
    comm: CommId,
    filename: &[u8],
    amode: i32,
    info: Option<InfoId>,
    fh: Out<FileId>,
) -> Result<()> {
    fh.set_null();
    let (info, mode) = (hints(info), mode_of(mpi.abi, amode, filename));
    let mode = info.as_ref().map_err(Error::clone).and(mode);
    let file = Arc::new(File::open(mpi, comm, filename, mode, &info.unwrap_or_default())?);
    let (hidden, byte) = (file.comm(), TypeRef::Predefined(TypeId::named(MPI_BYTE)));
    let record = FileRecord { file, etype: byte.clone(), filetype: byte, datarep: Datarep::Native };
    let id = mpi.objects_mut().files.insert(record);
    Owner::from(id).adopt(Owner::File(None).handler()?, Some(hidden));
    fh.set(id);
    Ok(())
}

pub fn file_close(mpi: &mut Mpi, fh: Out<FileId>) -> Result<()> {
    let id = fh.get().inspect_err(|_| raise::route_to(None))?;
    let closed = mpi.file(id).inspect_err(|_| raise::route_to(None))?.close(mpi);
    let (record, owner) = (mpi.objects_mut().files.remove(id)?, Owner::from(id));
    match closed {
        Ok(()) => owner.forget(),
        // The file's error handler has yet to be called, so its entry stays until the next file
        // gets this handle.
        Err(_) => {
            owner.adopt(owner.handler()?, None);
            raise::route_to(id);
        }
    }
    // The last close of a deleted file frees its blocks, which can be slow, so it runs outside the
    // engine.
    mpi.unlocked(|| drop(record));
    fh.set_null();
    closed
}

pub fn file_delete(mpi: &mut Mpi, filename: &[u8], info: Option<InfoId>) -> Result<()> {
    hints(info)?;
    mpi.unlocked(|| io::delete(filename))
}

pub fn file_get_amode(mpi: &mut Mpi, fh: FileId) -> Result<i32> {
    Ok(amode_of(mpi.abi, mpi.file(fh)?.mode()))
}

pub fn file_get_group(mpi: &mut Mpi, fh: FileId) -> Result<GroupId> {
    let members = mpi.comm(mpi.file(fh)?.comm())?.group().clone();
    Ok(publish_group(mpi, None, members))
}

pub fn file_get_size(mpi: &mut Mpi, fh: FileId) -> Result<isize> {
    Ok(mpi.file(fh)?.size(mpi)? as isize)
}

pub fn file_set_size(mpi: &mut Mpi, fh: FileId, size: isize) -> Result<()> {
    let file = mpi.file(fh)?;
    file.set_size(mpi, non_negative(&file, "size", size))
}

pub fn file_preallocate(mpi: &mut Mpi, fh: FileId, size: isize) -> Result<()> {
    let file = mpi.file(fh)?;
    file.preallocate(mpi, non_negative(&file, "size", size))
}

pub fn file_get_info(mpi: &mut Mpi, fh: FileId) -> Result<InfoId> {
    let used = mpi.file(fh)?.hints();
    Ok(infos().insert(used))
}

pub fn file_set_info(mpi: &mut Mpi, fh: FileId, info: Option<InfoId>) -> Result<()> {
    let file = mpi.file(fh)?;
    let outcome = hints(info).map(|hints| file.set_hints(&hints));
    // Other libraries wait for all ranks here, and programs order their accesses by that.
    coll::barrier(mpi, file.comm())?;
    outcome
}

pub fn file_get_atomicity(mpi: &mut Mpi, fh: FileId) -> Result<bool> {
    Ok(mpi.file(fh)?.is_atomic())
}

pub fn file_set_atomicity(mpi: &mut Mpi, fh: FileId, flag: bool) -> Result<()> {
    mpi.file(fh)?.set_atomic(mpi, flag)
}

pub fn file_sync(mpi: &mut Mpi, fh: FileId) -> Result<()> {
    mpi.file(fh)?.sync(mpi)
}
