//! What the library assumes about Fortran's types, for bindings that are built apart from it.
//!
//! The datatypes and the logical reductions are fixed to gfortran's defaults. So a binding may confirm
//! those, once, and anything else is refused.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use ompi::info::Info;

use crate::prelude::*;

const SIZES: [(&str, &str); 4] = [
    ("mpi_logical_size", "4"),
    ("mpi_integer_size", "4"),
    ("mpi_real_size", "4"),
    ("mpi_double_precision_size", "8"),
];

const LOGICAL_SIZES: &[usize] = &[1, 2, 4, 8, 16];

const OPTIONAL_TYPES: [(&str, &[usize]); 4] = [
    ("logical", LOGICAL_SIZES),
    ("integer", &[1, 2, 4, 8, 16]),
    ("real", &[2, 4, 8, 16]),
    ("complex", &[4, 8, 16, 32]),
];

static INFO_IS_SET: AtomicBool = AtomicBool::new(false);

fn refusal(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorClass::Abi, format_args!("{reason}"))
}

/// The MPICH ABI leaves it to each header which optional types exist, so in that ABI the answer is
/// MPI_INFO_NULL until a binding has set the information.
pub fn abi_get_fortran_info(abi: Abi, info: Out<InfoId>) -> Result<()> {
    let is_known = abi == Abi::Standard || INFO_IS_SET.load(Ordering::Relaxed);
    info.set_option(is_known.then(|| {
        let mut types = Info::new();
        for (key, size) in SIZES {
            types.set(key, size);
        }
        for (family, sizes) in OPTIONAL_TYPES {
            for size in sizes {
                types.set(format!("mpi_{family}{size}_supported"), "true");
            }
        }
        types.set("mpi_double_complex_supported", "true");
        infos().insert(types)
    }));
    Ok(())
}

pub fn abi_set_fortran_info(info: Option<InfoId>) -> Result<()> {
    if let Some(info) = info {
        let infos = infos();
        let info = infos.get(info)?;
        let differs = |(key, size): &(&str, &str)| {
            info.get(key.as_bytes()).is_some_and(|it| it != size.as_bytes())
        };
        if let Some((key, size)) = SIZES.into_iter().find(differs) {
            return Err(refusal(format_args!(
                "`{key}` must be {size}; compile with the default kinds"
            )));
        }
    }
    match INFO_IS_SET.swap(true, Ordering::Relaxed) {
        true => Err(refusal("the Fortran types have been set already")),
        false => Ok(()),
    }
}

/// The bytes of `.TRUE.` and of `.FALSE.`.
fn booleans(size: usize) -> Result<[Vec<u8>; 2]> {
    if !LOGICAL_SIZES.contains(&size) {
        let message =
            format_args!("argument `logical_size` is {size}, but must be 1, 2, 4, 8 or 16");
        return Err(Error::new(ErrorClass::Arg, message));
    }
    Ok([1u128, 0].map(|value| value.to_le_bytes()[..size].to_vec()))
}

pub fn abi_get_fortran_booleans(logical_true: Buffer, logical_false: Buffer) -> Result<bool> {
    let [yes, no] = booleans(logical_true.len())?;
    logical_true.write(0, &yes);
    logical_false.write(0, &no);
    Ok(true)
}

pub fn abi_set_fortran_booleans(logical_true: Buffer, logical_false: Buffer) -> Result<()> {
    // The sizes that have been set. Each is a power of two, and so has a bit of its own.
    static SET: AtomicU8 = AtomicU8::new(0);
    let size = logical_true.len();
    if booleans(size)? != [logical_true.to_vec(), logical_false.to_vec()] {
        return Err(refusal("`logical_true` must be 1 and `logical_false` 0, as in gfortran"));
    }
    match SET.fetch_or(size as u8, Ordering::Relaxed) & size as u8 {
        0 => Ok(()),
        _ => Err(refusal("the logical values of this size have been set already")),
    }
}

/// Raises the error of a call that needs contiguous memory but got an array section, for libmpifort.
/// `handle` is the object whose error handler applies, or 0.
///
/// # Safety
/// `call` and `argument` must be C strings.
#[unsafe(no_mangle)]
unsafe extern "C" fn skein_refuse_section(
    call: *const c_char,
    argument: *const c_char,
    handle: u32,
) -> i32 {
    // SAFETY: the caller guarantees two C strings.
    let [call, argument] =
        [call, argument].map(|it| unsafe { CStr::from_ptr(it) }.to_string_lossy());
    let problem = format_args!(
        "argument `{argument}` is an array section with gaps; this call needs a contiguous array; {}",
        crate::args::section::GFORTRAN_8
    );
    crate::raise::error(Abi::Mpich, &call, handle, Error::new(ErrorClass::Buffer, problem))
}
