//! The runtime's programs as one binary that goes by the name it is started under. An installation
//! links all the names to `mpirun`, so it is optimised, stored and paged in only once.

mod manual;
pub mod mpirun;
pub mod ompi_checkpoint;
pub mod ompi_info;
pub mod ompi_ps;
pub mod ompi_restart;
pub mod opal_restart;
pub mod skein_check;
mod spawner;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use opal::help::Result;

use crate::util::say;

/// Runs the program that this process is named after; under any other name, `mpirun`.
///
/// # Safety
/// The process must have no other thread, since some of the programs fork.
pub unsafe fn main() -> ExitCode {
    let started_as = std::env::args_os().next().unwrap_or_default();
    match Path::new(&started_as).file_name().and_then(|name| name.to_str()) {
        Some("ompi-checkpoint") => ompi_checkpoint::main(),
        Some("ompi-ps") => ompi_ps::main(),
        Some("ompi_info") => ompi_info::main(),
        Some("skein-check") => exit_status(skein_check::PAGE.name, skein_check::run()),
        Some("ompi-restart") => ompi_restart::tool::main(),
        // SAFETY: the caller's promise.
        Some("opal-restart") => unsafe { opal_restart::main() },
        // SAFETY: the caller's promise.
        Some("orted") => unsafe { crate::orted::main() },
        Some(crate::proto::rank::SPAWNER_PROGRAM) => spawner::main(),
        // SAFETY: the caller's promise.
        _ => unsafe { mpirun::main() },
    }
}

/// This process's arguments, as text.
fn words() -> impl Iterator<Item = String> {
    std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned())
}

/// The exit status for a program's `outcome`. An error is printed after the program's name.
fn exit_status(program: &str, outcome: Result<ExitCode>) -> ExitCode {
    outcome.inspect_err(|error| say(program, error)).unwrap_or(ExitCode::FAILURE)
}

/// Writes a program's answer to standard output, which may have been closed.
fn print(text: impl Display) -> ExitCode {
    let _ = write!(io::stdout(), "{text}");
    ExitCode::SUCCESS
}

fn print_line(text: impl Display) -> ExitCode {
    print(format!("{text}\n"))
}
