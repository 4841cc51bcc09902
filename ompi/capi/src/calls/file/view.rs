//! Views and file pointers.

use ompi::io::{File, View, Whence};

use super::datarep::stored;
use super::{hints, non_negative};
use crate::prelude::*;

pub fn file_set_view(
    mpi: &mut Mpi,
    fh: FileId,
    disp: isize,
    etype: TypeId,
    filetype: TypeId,
    datarep: &[u8],
    info: Option<InfoId>,
) -> Result<()> {
    let (file, mut accepted) = (mpi.file(fh)?, None);
    let view = (|| {
        let is_current = disp == MPI_DISPLACEMENT_CURRENT.of(mpi.abi) as isize;
        let displacement = (!is_current).then(|| non_negative(&file, "disp", disp)).transpose()?;
        let datarep = mpi.objects().datarep(datarep).ok_or_else(|| {
            let problem = format!(
                "argument `datarep` is \"{}\"; use \"native\", \"internal\", \"external32\" or a \
                 name given to MPI_Register_datarep",
                datarep.escape_ascii()
            );
            file.error(ErrorClass::UnsupportedDatarep, problem)
        })?;
        for (name, id) in [("etype", etype), ("filetype", filetype)] {
            if !mpi.objects().types.get(id)?.committed {
                let problem =
                    format_args!("argument `{name}` is not committed; call MPI_Type_commit");
                return Err(file.error(ErrorClass::Type, problem));
            }
        }
        let view = View::new(&stored(mpi, &datarep, etype)?, &stored(mpi, &datarep, filetype)?);
        let view = view.map_err(|error| file.error(error.class(), error))?;
        let objects = mpi.objects();
        accepted =
            Some((objects.type_ref(etype)?, objects.type_ref(filetype)?, datarep, hints(info)?));
        Ok((displacement, view))
    })();
    file.set_view(mpi, view)?;
    let (etype, filetype, datarep, info) = accepted.expect("the view was set");
    file.set_hints(&info);
    *mpi.objects_mut().files.get_mut(fh)? = FileRecord { file, etype, filetype, datarep };
    Ok(())
}

pub fn file_get_view(
    mpi: &mut Mpi,
    fh: FileId,
    disp: Out<isize>,
    etype: Out<TypeId>,
    filetype: Out<TypeId>,
    datarep: Text,
) -> Result<()> {
    let record = mpi.objects().files.get(fh)?;
    datarep.write(record.datarep.name(), MPI_MAX_DATAREP_STRING.of(mpi.abi) as usize)?;
    disp.set(record.file.displacement() as isize);
    for (out, type_ref) in [(etype, record.etype.clone()), (filetype, record.filetype.clone())] {
        out.set(mpi.objects_mut().handle_of(&type_ref));
    }
    Ok(())
}

pub fn file_get_type_extent(mpi: &mut Mpi, fh: FileId, datatype: TypeId) -> Result<isize> {
    let datarep = mpi.objects().files.get(fh)?.datarep.clone();
    Ok(stored(mpi, &datarep, datatype)?.extent())
}

pub fn file_get_byte_offset(mpi: &mut Mpi, fh: FileId, offset: isize) -> Result<isize> {
    let file = mpi.file(fh)?;
    Ok(file.byte_offset(non_negative(&file, "offset", offset)?)? as isize)
}

pub fn file_get_position(mpi: &mut Mpi, fh: FileId) -> Result<isize> {
    Ok(mpi.file(fh)?.position()? as isize)
}

pub fn file_get_position_shared(mpi: &mut Mpi, fh: FileId) -> Result<isize> {
    Ok(mpi.file(fh)?.shared_position(mpi)? as isize)
}

fn whence_of(abi: Abi, file: &File, whence: i32) -> Result<Whence> {
    match whence {
        _ if whence == MPI_SEEK_SET.of(abi) => Ok(Whence::Start),
        _ if whence == MPI_SEEK_CUR.of(abi) => Ok(Whence::Current),
        _ if whence == MPI_SEEK_END.of(abi) => Ok(Whence::End),
        _ => Err(file.error(
            ErrorClass::Arg,
            format_args!("argument `whence` is {whence}; use MPI_SEEK_SET, _CUR or _END"),
        )),
    }
}

pub fn file_seek(mpi: &mut Mpi, fh: FileId, offset: isize, whence: i32) -> Result<()> {
    let file = mpi.file(fh)?;
    let whence = whence_of(mpi.abi, &file, whence)?;
    file.seek(mpi, offset as i64, whence)
}

pub fn file_seek_shared(mpi: &mut Mpi, fh: FileId, offset: isize, whence: i32) -> Result<()> {
    let file = mpi.file(fh)?;
    let to = whence_of(mpi.abi, &file, whence).map(|whence| (offset as i64, whence));
    file.seek_shared(mpi, to)
}
