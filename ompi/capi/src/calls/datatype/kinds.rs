//! Finding a predefined datatype by its properties. Fortran's kinds are those of gfortran.

use opal::datatype::{Datatype, Primitive};

use super::{bad_argument, register};
use crate::prelude::*;

/// Decimal precision and range, then the real and the complex primitive.
const REALS: &[(i32, i32, Primitive, Primitive)] = &[
    (6, 37, Primitive::F32, Primitive::ComplexF32),
    (15, 307, Primitive::F64, Primitive::ComplexF64),
    #[cfg(target_arch = "x86_64")]
    (18, 4931, Primitive::LongDouble, Primitive::ComplexLongDouble),
    (33, 4931, Primitive::F128, Primitive::ComplexF128),
];

/// Decimal range and primitive.
const INTEGERS: &[(i32, Primitive)] = &[
    (2, Primitive::I8),
    (4, Primitive::I16),
    (9, Primitive::I32),
    (18, Primitive::I64),
    (38, Primitive::I128),
];

pub fn type_create_f90_real(mpi: &mut Mpi, p: i32, r: i32) -> Result<TypeId> {
    let (real, _) = floating(mpi.abi, p, r)?;
    kind(mpi, real, MPI_COMBINER_F90_REAL, &[p, r])
}

pub fn type_create_f90_complex(mpi: &mut Mpi, p: i32, r: i32) -> Result<TypeId> {
    let (_, complex) = floating(mpi.abi, p, r)?;
    kind(mpi, complex, MPI_COMBINER_F90_COMPLEX, &[p, r])
}

pub fn type_create_f90_integer(mpi: &mut Mpi, r: i32) -> Result<TypeId> {
    let Some(&(_, integer)) = INTEGERS.iter().find(|&&(range, _)| r <= range) else {
        return Err(bad_argument(format_args!("no integer has range {r}; the most is 38")));
    };
    kind(mpi, integer, MPI_COMBINER_F90_INTEGER, &[r])
}

/// MPI_UNDEFINED is negative, so every kind satisfies it.
fn floating(abi: Abi, p: i32, r: i32) -> Result<(Primitive, Primitive)> {
    if [p, r] == [MPI_UNDEFINED.of(abi); 2] {
        return Err(bad_argument("arguments `p` and `r` must not both be MPI_UNDEFINED"));
    }
    match REALS.iter().find(|&&(precision, range, ..)| p <= precision && r <= range) {
        Some(&(.., real, complex)) => Ok((real, complex)),
        None => Err(bad_argument(format_args!(
            "no real has precision {p} and range {r}; the most are 33 and 4931"
        ))),
    }
}

/// Gives the datatype for a Fortran kind. The program cannot free such a datatype, so equal
/// arguments give the same handle.
fn kind(
    mpi: &mut Mpi,
    primitive: Primitive,
    combiner: Constant,
    arguments: &[i32],
) -> Result<TypeId> {
    for &id in &mpi.objects().fortran_kinds {
        let contents = mpi.objects().types.get(id)?.contents.as_ref();
        if contents.is_some_and(|it| it.combiner == combiner && it.integers == arguments) {
            return Ok(id);
        }
    }
    let contents = Contents::new(combiner, false).ints(arguments);
    let id = register(mpi, Ok(Datatype::of(primitive).clone()), contents, &[])?;
    mpi.objects_mut().types.get_mut(id)?.committed = true;
    mpi.objects_mut().fortran_kinds.push(id);
    Ok(id)
}

pub fn type_match_size(mpi: &mut Mpi, class: i32, size: i32, datatype: Out<TypeId>) -> Result<()> {
    const CLASSES: [(Constant, &[Constant]); 3] = [
        (
            MPI_TYPECLASS_INTEGER,
            &[MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_INTEGER16],
        ),
        (MPI_TYPECLASS_REAL, &[MPI_REAL2, MPI_REAL4, MPI_REAL8, MPI_REAL16]),
        (MPI_TYPECLASS_COMPLEX, &[MPI_COMPLEX4, MPI_COMPLEX8, MPI_COMPLEX16, MPI_COMPLEX32]),
    ];
    let Some((_, members)) = CLASSES.iter().find(|(name, _)| name.of(mpi.abi) == class) else {
        return Err(bad_argument(format_args!(
            "argument `typeclass` is {class}; use MPI_TYPECLASS_INTEGER, _REAL or _COMPLEX"
        )));
    };
    for id in members.iter().copied().map(TypeId::named) {
        if usize::try_from(size) == Ok(mpi.datatype(id)?.size()) {
            datatype.set(id);
            return Ok(());
        }
    }
    Err(bad_argument(format_args!("no datatype of this class has {size} bytes")))
}

/// Only the named pairs exist. For any other the standard's answer is MPI_DATATYPE_NULL.
pub fn type_get_value_index(
    mpi: &mut Mpi,
    value: TypeId,
    index: TypeId,
    pair: Out<TypeId>,
) -> Result<()> {
    const PAIRS: [[Constant; 3]; 9] = [
        [MPI_FLOAT, MPI_INT, MPI_FLOAT_INT],
        [MPI_DOUBLE, MPI_INT, MPI_DOUBLE_INT],
        [MPI_LONG, MPI_INT, MPI_LONG_INT],
        [MPI_INT, MPI_INT, MPI_2INT],
        [MPI_SHORT, MPI_INT, MPI_SHORT_INT],
        [MPI_LONG_DOUBLE, MPI_INT, MPI_LONG_DOUBLE_INT],
        [MPI_INTEGER, MPI_INTEGER, MPI_2INTEGER],
        [MPI_REAL, MPI_REAL, MPI_2REAL],
        [MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION, MPI_2DOUBLE_PRECISION],
    ];
    mpi.datatype(value)?;
    mpi.datatype(index)?;
    let mut pairs = PAIRS.iter().map(|row| row.map(TypeId::named));
    pair.set_option(pairs.find(|row| row[..2] == [value, index]).map(|row| row[2]));
    Ok(())
}
