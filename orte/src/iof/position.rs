//! Where a job's streams stand at a cut: what a snapshot holds of them, and whether a job can go
//! back there.

use std::os::fd::RawFd;
use std::path::Path;

use opal::help::Result;
use serde::{Deserialize, Serialize};

use super::inherited::Inherited;
use super::merge::Unwritten;
use super::origin::{InputMark, Resumption};
use super::pipes;
use crate::sstore::cut;

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The number of the cut. The beginning of a job is cut 0.
    pub cut: u64,
    pub input: InputMark,
    pub unwritten: Unwritten,
    pub inherited: Vec<Inherited>,
    /// The descriptors of inherited pipes that had been read in part.
    pub pipes: Vec<RawFd>,
}

impl Position {
    /// Reads the position of the snapshot in `sequence`. In a snapshot of an earlier release, the
    /// streams stand at their beginnings.
    pub fn read(sequence: &Path) -> Result<Self> {
        cut::read(sequence)?.map_or(Ok(Self::default()), |_| cut::read_streams(sequence))
    }

    /// Fails unless this process, with the descriptors that it was given, could resume the stopped
    /// job in the directory `job` from here. It changes nothing.
    pub fn check_resumable(&self, job: &Path) -> Result<Resumption> {
        self.inherited.iter().try_for_each(Inherited::check)?;
        self.pipes.first().map_or(Ok(()), |&number| Err(pipes::refusal(number)))?;
        self.input.find(job)
    }
}
