//! Data representations: how a datatype lies in a file, and the program's own conversions.

use std::ops::Range;
use std::sync::Arc;

use ompi::io::{Conversion, External32, external_width};
use opal::class::FastMap;
use opal::datatype::{Datatype, Primitive};

use crate::calls::datatype::remake::remake;
use crate::prelude::*;
use crate::raise;

pub fn register_datarep(
    mpi: &mut Mpi,
    datarep: &[u8],
    read: DatarepFn,
    write: DatarepFn,
    extent: DatarepFn,
    extra: usize,
    wide: bool,
) -> Result<()> {
    let room = MPI_MAX_DATAREP_STRING.of(mpi.abi) as usize;
    let (class, problem) = if !(1..room).contains(&datarep.len()) {
        (ErrorClass::Arg, format!("argument `datarep` must have 1 to {} characters", room - 1))
    } else if mpi.objects().datarep(datarep).is_some() {
        (ErrorClass::DupDatarep, format!("\"{}\" is defined already", datarep.escape_ascii()))
    } else if extent.is_null() {
        (ErrorClass::Arg, "argument `dtype_file_extent_fn` is a null pointer".into())
    } else {
        let user = UserDatarep { name: datarep.into(), read, write, extent, extra, wide };
        mpi.objects_mut().datareps.push(Arc::new(user));
        return Ok(());
    };
    raise::route_to(None);
    Err(Error::new(class, problem))
}

/// A datatype as it lies in a file.
pub(super) fn stored(mpi: &mut Mpi, datarep: &Datarep, id: TypeId) -> Result<Datatype> {
    measure(mpi, datarep, id).map(|(stored, _)| stored)
}

/// Gives a datatype as it lies in a file, and the width there of each of its primitives.
fn measure(
    mpi: &mut Mpi,
    datarep: &Datarep,
    id: TypeId,
) -> Result<(Datatype, FastMap<Primitive, usize>)> {
    let (abi, mut widths) = (mpi.abi, FastMap::default());
    if matches!(datarep, Datarep::Native | Datarep::Internal) {
        return Ok((mpi.datatype(id)?.clone(), widths));
    }
    let stored = remake(abi, &mpi.objects().type_ref(id)?, &mut |id| {
        let native = mpi.datatype(id)?.clone();
        let Some(primitive) = native.primitive().filter(|_| native.size() > 0) else {
            return Ok(native);
        };
        let width = match datarep {
            Datarep::User(user) => mpi.unlocked(|| user.width(abi, id))?,
            _ => external_width(primitive),
        };
        widths.insert(primitive, width);
        let bytes = Datatype::contiguous(width, Datatype::of(Primitive::Byte));
        bytes.map_err(|error| Error::new(ErrorClass::Type, error))
    })?;
    Ok((stored, widths))
}

/// How `data` is converted for this file, if it is.
pub(super) fn conversion(
    mpi: &mut Mpi,
    fh: FileId,
    data: &Data,
) -> Result<Option<Box<dyn Conversion>>> {
    let datarep = mpi.objects().files.get(fh)?.datarep.clone();
    let id = data.type_id(mpi.abi)?;
    Ok(match &datarep {
        Datarep::Native | Datarep::Internal => None,
        Datarep::External32 => Some(Box::new(External32(mpi.datatype(id)?.clone()))),
        Datarep::User(user)
            if data.is_section() && !(user.read.is_null() && user.write.is_null()) =>
        {
            return Err(user.failure("its conversions need a contiguous buffer; copy the section"));
        }
        Datarep::User(user) => {
            let (datatype, user) = (mpi.datatype(id)?.clone(), Arc::clone(user));
            let (stored, widths) = measure(mpi, &datarep, id)?;
            let (memory, stored_size) = ((data.address(), id), stored.size());
            Some(Box::new(UserConversion { user, memory, datatype, stored_size, widths }))
        }
    })
}

struct UserConversion {
    user: Arc<UserDatarep>,
    /// The buffer and the datatype as the program gave them.
    memory: (usize, TypeId),
    datatype: Datatype,
    stored_size: usize,
    widths: FastMap<Primitive, usize>,
}

impl UserConversion {
    /// Runs a conversion function. Gives false if there is none, and the caller must then copy the
    /// bytes.
    fn convert(&self, by: DatarepFn, packed: &Range<usize>, stored: &mut [u8]) -> Result<bool> {
        let user = &self.user;
        if by.is_null() && self.stored_size != self.datatype.size() {
            return Err(user.failure("it changes the data's size, but has no conversion function"));
        }
        if by.is_null() {
            return Ok(false);
        }
        let [position, end] = [packed.start, packed.end]
            .map(|bytes| self.datatype.elements_in(bytes).expect("no primitive is cut"));
        if !user.wide && i32::try_from(end - position).is_err() {
            return Err(user.failure("too many elements at once; use MPI_Register_datarep_c"));
        }
        let converted = by.convert(self.memory, (position, end - position), stored, user.extra);
        converted
            .map(|()| true)
            .map_err(|code| user.failure(format_args!("a conversion returned {code}")))
    }
}

impl Conversion for UserConversion {
    fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    fn stored_size(&self) -> usize {
        self.stored_size
    }

    fn width(&self, primitive: Primitive) -> usize {
        self.widths.get(&primitive).copied().unwrap_or(primitive.size())
    }

    fn encode(&self, memory: &Buffer, packed: Range<usize>, stored: &mut [u8]) -> Result<()> {
        if !self.convert(self.user.write, &packed, stored)? {
            memory.read(packed.start, stored);
        }
        Ok(())
    }

    fn decode(&self, stored: &mut [u8], memory: &Buffer, packed: Range<usize>) -> Result<()> {
        if !self.convert(self.user.read, &packed, stored)? {
            memory.write(packed.start, &stored[..packed.len()]);
        }
        Ok(())
    }
}
