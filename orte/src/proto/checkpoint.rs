//! What `ompi-checkpoint` asks of `mpirun`, and the answers that it gets.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Question {
    /// With `term`, the job ends after the snapshot.
    Take {
        term: bool,
    },
    Locate,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Failed(String),
    /// More answers follow.
    Reached(Stage),
    Stable {
        global: OsString,
        seq: u64,
    },
    /// The job's directory, once it has one.
    Located(Option<OsString>),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Requested,
    Writing,
    Committing,
}
