//! Questions about the library, the process and its place in a communicator; timers; handles as ints.

use ompi::info::Info;

use crate::library;
use crate::prelude::*;

pub fn get_version(abi: Abi, version: Out<i32>, subversion: Out<i32>) -> Result<()> {
    version.set(MPI_VERSION.of(abi));
    subversion.set(MPI_SUBVERSION.of(abi));
    Ok(())
}

pub fn get_library_version(abi: Abi, version: Text) -> Result<i32> {
    let which = if abi == Abi::Mpich { "MPICH" } else { "standard" };
    let text = format!("Skein MPI {} (MPI 5.0, {which} ABI)", env!("CARGO_PKG_VERSION"));
    let capacity = MPI_MAX_LIBRARY_VERSION_STRING.of(abi) as usize;
    Ok(version.write(text.as_bytes(), capacity)? as i32)
}

/// A library that does not have the standard ABI answers -1.
pub fn abi_get_version(abi: Abi, abi_major: Out<i32>, abi_minor: Out<i32>) -> Result<()> {
    let number = |constant: Constant| if abi == Abi::Standard { constant.of(abi) } else { -1 };
    abi_major.set(number(MPI_ABI_VERSION));
    abi_minor.set(number(MPI_ABI_SUBVERSION));
    Ok(())
}

pub fn abi_get_info(_abi: Abi) -> Result<InfoId> {
    let mut sizes = Info::new();
    for key in ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"] {
        sizes.set(key, size_of::<i64>().to_string());
    }
    Ok(infos().insert(sizes))
}

pub fn get_processor_name(abi: Abi, name: Text) -> Result<i32> {
    let host = library::engine()?.job().hostname();
    Ok(name.write(host.as_bytes(), MPI_MAX_PROCESSOR_NAME.of(abi) as usize)? as i32)
}

// Programs ask for their rank and size in MPI_COMM_WORLD from any thread, whatever level they asked
// for, so those answers do not enter the engine.

pub fn comm_rank(abi: Abi, comm: CommId) -> Result<i32> {
    Ok(match comm {
        CommId::WORLD => library::engine()?.job().name().rank,
        _ => library::enter(abi)?.comm(comm)?.rank(),
    } as i32)
}

pub fn comm_size(abi: Abi, comm: CommId) -> Result<i32> {
    Ok(match comm {
        CommId::WORLD => library::engine()?.job().size(),
        _ => library::enter(abi)?.comm(comm)?.size(),
    } as i32)
}

pub fn wtime() -> f64 {
    opal::sys::incarnation::seconds()
}

pub fn wtick() -> f64 {
    use nix::time::ClockId;
    let resolution = ClockId::CLOCK_MONOTONIC.res();
    resolution.map_or(1e-9, |tick| std::time::Duration::from(tick).as_secs_f64())
}

/// MPI_Pcontrol does nothing. It exists for profilers to intercept.
pub fn pcontrol(_level: i32) -> Result<()> {
    Ok(())
}

/// Serves handles of every kind: a handle's value is its own integer form.
pub fn comm_toint(handle: u32) -> i32 {
    handle as i32
}

pub fn comm_fromint(integer: i32) -> usize {
    integer as u32 as usize
}
