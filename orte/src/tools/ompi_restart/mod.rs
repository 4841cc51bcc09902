//! Resuming a job from its snapshots, under a new `mpirun`. Knows nothing of how they are taken.
//!
//! The first `mpirun` leaves its flags and hosts in each snapshot (`record`). From them
//! `ompi-restart` (`tool`, `request`) makes an appfile with an entry for each rank (`entries`) and
//! a command line (`command`). Each entry runs `opal-restart` (`rank`), which restores the rank's
//! `environment` and becomes its program. Whole processes of another build are left to that
//! build's `ompi-restart` (`handover`, `first_release`).

mod command;
mod entries;
mod first_release;
mod handover;
pub(crate) mod readiness;
pub mod request;
pub mod tool;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

pub(crate) use self::entries::fold;
use crate::cli::appfile::quote;

/// Writes a line to standard error in a program's own voice.
pub(super) fn say(program: &str, message: impl Display) {
    let _ = io::stderr().write_all(format!("{program}: {message}\n").as_bytes());
}

/// Words as a shell would need them.
fn line(words: &[OsString]) -> String {
    Vec::from_iter(words.iter().map(|word| quote(word))).join(" ")
}

/// Answers a question on standard output.
pub(super) fn print(text: impl Display) -> ExitCode {
    let _ = writeln!(io::stdout(), "{text}");
    ExitCode::SUCCESS
}
