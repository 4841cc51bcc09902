//! The runtime's programs as one binary that goes by the name it is started under. An installation
//! links all the names to `mpirun`, so it is optimised, stored and paged in only once.

use std::path::Path;
use std::process::ExitCode;

pub use crate::checkpoint::main as checkpoint;
pub use crate::diagnosis::ps::main as ps;
pub use crate::info::main as info;

/// Runs the program that this process is named after; under any other name, `mpirun`.
///
/// # Safety
/// The process must have no other thread, since some of the programs fork.
pub unsafe fn main() -> ExitCode {
    let started_as = std::env::args_os().next().unwrap_or_default();
    match Path::new(&started_as).file_name().and_then(|name| name.to_str()) {
        Some("ompi-checkpoint") => checkpoint(),
        Some("ompi-ps") => ps(),
        Some("ompi_info") => info(),
        Some("skein-check") => crate::netcheck::main(),
        Some("ompi-restart") => crate::restart::tool::main(),
        // SAFETY: the caller's promise.
        Some("opal-restart") => unsafe { crate::restart::rank::main() },
        // SAFETY: the caller's promise.
        Some("orted") => unsafe { crate::orted::main() },
        Some(crate::plm::patron::SPAWNER_PROGRAM) => crate::plm::patron::main(),
        // SAFETY: the caller's promise.
        _ => unsafe { crate::mpirun::main() },
    }
}
