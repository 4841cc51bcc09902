//! MPI_Alloc_mem and MPI_Free_mem.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::prelude::*;

/// The unit of allocation: a cache line.
#[repr(align(64))]
struct Line {
    _bytes: MaybeUninit<[u8; 64]>,
}

/// The live allocations by address. Each is the spare capacity of an empty vector.
fn allocations() -> MutexGuard<'static, BTreeMap<usize, Vec<Line>>> {
    static ALLOCATIONS: Mutex<BTreeMap<usize, Vec<Line>>> = Mutex::new(BTreeMap::new());
    ALLOCATIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The alignment that an info object asks for, if it is a power of two.
fn alignment(info: Option<InfoId>) -> Result<usize> {
    let Some(info) = info else { return Ok(1) };
    let infos = infos();
    let text = infos.get(info)?.get("mpi_minimum_memory_alignment");
    let bytes = text.and_then(|text| str::from_utf8(text).ok()?.trim().parse::<usize>().ok());
    Ok(bytes.filter(|bytes| bytes.is_power_of_two()).unwrap_or(1))
}

pub fn alloc_mem(size: isize, info: Option<InfoId>) -> Result<usize> {
    let size = crate::args::size(Arg { raw: size as i64, name: &"size" }, ErrorClass::Arg)?;
    let alignment = alignment(info)?;
    let padding = alignment.saturating_sub(size_of::<Line>());
    let mut lines = Vec::<Line>::new();
    lines
        .try_reserve_exact((size.max(1) + padding).div_ceil(size_of::<Line>()))
        .map_err(|_| Error::new(ErrorClass::NoMem, format_args!("cannot allocate {size} bytes")))?;
    let address = lines.as_mut_ptr().expose_provenance().next_multiple_of(alignment);
    allocations().insert(address, lines);
    Ok(address)
}

pub fn free_mem(base: usize) -> Result<()> {
    if base != 0 && allocations().remove(&base).is_none() {
        let message = "argument `base` did not come from MPI_Alloc_mem, or was freed already";
        return Err(Error::new(ErrorClass::Base, message));
    }
    Ok(())
}
