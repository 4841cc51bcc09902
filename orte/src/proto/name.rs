//! The names of jobs and of their processes. Knows nothing of communicators or hosts.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// A job's identity, drawn at random when it starts.
#[derive(
    Debug, Default, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct JobId(pub u64);

/// One process: a job, and a rank in that job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    /// The job that the process belongs to.
    pub job: JobId,
    /// Its rank there, from 0.
    pub rank: u32,
}

impl JobId {
    /// Draws the identity of a new job.
    pub(crate) fn random() -> opal::help::Result<Self> {
        Ok(Self(u64::from_le_bytes(crate::sys::random()?)))
    }
}

impl Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.job, self.rank)
    }
}
