//! The `ompi-restart` program, which resumes a job under a new `mpirun`. Knows nothing of how
//! snapshots are taken.
//!
//! Each snapshot holds the first `mpirun`'s flags and hosts. From them, `tool` makes an appfile
//! with an entry for each rank (`entries`) and a command line (`command`). Each entry runs
//! `opal-restart`. Whole processes of another build are left to that build's `ompi-restart`
//! (`handover`, `first_release`).

mod command;
mod entries;
mod first_release;
mod handover;
pub(crate) mod readiness;
pub mod request;
pub mod tool;

use std::ffi::OsString;

pub(crate) use self::entries::fold;
use crate::cli::appfile::quote;

/// Joins words into a command line, quoted for a shell.
fn line(words: &[OsString]) -> String {
    Vec::from_iter(words.iter().map(|word| quote(word))).join(" ")
}
