//! The snapshot store: what is on disk, and which of it can be trusted. Knows nothing of when a
//! snapshot is taken or how ranks are reached. `docs/snapshot-format.md` describes the files.
//!
//! The head owns a job's directory (`global`), each rank writes and reads its own part of a
//! snapshot (`local`), and any process may look for a snapshot to restart from (`choose`,
//! `verify`). The job's directory also has the copy of Skein MPI that its images need
//! (`installation`), each snapshot's `cut`, and a mark if the job has `finished`. Below these
//! modules are the metadata (`manifest`, `lines`) and the durable operations (`disk`).

mod choose;
pub mod cut;
mod disk;
pub(crate) mod finished;
mod global;
pub(crate) mod installation;
mod lines;
mod local;
mod manifest;
#[cfg(test)]
mod tests;
mod verify;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::choose::{any_taken, choose, choose_up_to, find, jobs, list};
pub(crate) use self::disk::replace;
pub use self::global::{Global, Pending};
pub(crate) use self::lines::VERSION;
pub(crate) use self::local::{LocalWriter, write_parts};
pub use self::local::{Saved, write_local};
use crate::proto::name::{JobId, Name};

/// The file in a job's directory that describes the job and lists its snapshots.
pub const GLOBAL_METADATA: &str = "global_snapshot_meta.data";
/// The file in a rank's directory that describes its image.
pub const LOCAL_METADATA: &str = "snapshot_meta.data";
/// The directory in a job's directory where a restart sets aside what it undoes.
pub const UNDONE: &str = "undone";
/// The crs component of programs that name their own state.
pub const CRS_SELF: &str = "self";
/// The crs component of all other programs, whose whole processes are saved.
pub const CRS_WHOLE: &str = "whole";
/// The file in a sequence directory whose arrival commits the snapshot.
pub(crate) const MANIFEST: &str = "manifest.data";
const IMAGE: &str = "image";

/// All that a restart needs to know of a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Description {
    /// The job as it was first started.
    pub job: JobId,
    /// The job's programs, in the order of their ranks.
    pub programs: Vec<Program>,
    /// The job's `--mca` settings.
    pub parameters: Vec<(String, String)>,
    pub am: Option<String>,
    pub tune: Option<String>,
    /// Words of `mpirun`'s command line that a restart repeats, such as the checkpoint flags.
    pub flags: Vec<OsString>,
    /// `mpirun`'s working directory, if it is not the first program's.
    pub directory: Option<PathBuf>,
}

/// One of a job's programs.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// The program, then its arguments.
    pub argv: Vec<OsString>,
    pub environment: BTreeMap<OsString, OsString>,
    /// The working directory.
    pub directory: PathBuf,
    /// Directories searched before `PATH`.
    pub path: Option<OsString>,
    /// How many ranks run the program.
    pub count: u32,
    /// The program's hosts, as the lines of a hostfile. Without any, it shares the first program's.
    pub hosts: Vec<String>,
}

impl Description {
    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.programs.iter().fold(0, |size, program| size.saturating_add(program.count))
    }

    /// The program that `rank` runs.
    pub fn program_of(&self, rank: u32) -> Option<&Program> {
        let mut end = 0;
        self.programs.iter().find(|program| {
            end += u64::from(program.count);
            u64::from(rank) < end
        })
    }
}

/// The receipt for one rank's files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Local {
    pub name: Name,
    /// How the rank was saved.
    pub crs: String,
    /// The size of the rank's image.
    pub bytes: u64,
    /// The checksum of the rank's metadata, which holds the checksums of its image.
    pub checksum: u32,
}

/// A committed snapshot.
#[derive(Debug, Clone, PartialEq)]
pub struct Snapshot {
    pub seq: u64,
    /// The job's directory, as an absolute path.
    pub global: PathBuf,
    /// When it was committed, as `ctime` writes it, in UTC.
    pub timestamp: String,
    pub description: Description,
    /// One for each rank, in order.
    pub locals: Vec<Local>,
}

impl Snapshot {
    /// The name of the job's directory.
    pub fn reference(&self) -> String {
        reference(&self.global)
    }

    /// The directory that holds the job's.
    pub fn base(&self) -> &Path {
        self.global.parent().unwrap_or(&self.global)
    }

    /// The sequence directory.
    pub fn directory(&self) -> PathBuf {
        sequence_directory(&self.global, self.seq)
    }

    /// The path of the snapshot's manifest.
    pub fn metadata(&self) -> PathBuf {
        self.directory().join(MANIFEST)
    }

    /// Whether it holds whole processes, and not the state that they name.
    pub fn is_whole(&self) -> bool {
        self.locals.iter().any(|local| local.crs == CRS_WHOLE)
    }

    /// A small part of one rank's image.
    pub(crate) fn read_part(&self, local: &Local, part: &str) -> opal::help::Result<Vec<u8>> {
        let dir = local_directory(&self.directory(), local.name.rank);
        Saved::of(&dir, local, self.locals.len() as u32)?.read_all(part)
    }

    /// The size of all its images.
    pub fn bytes(&self) -> u64 {
        self.locals.iter().fold(0, |sum, local| sum.saturating_add(local.bytes))
    }
}

/// The job of the snapshot in a sequence directory, from its manifest alone.
pub fn description(sequence: &Path) -> opal::help::Result<Description> {
    manifest::Manifest::of(sequence).map(|(manifest, _)| manifest.description)
}

/// The snapshot in a sequence directory, from its manifest alone.
pub(crate) fn peek(sequence: &Path) -> opal::help::Result<Snapshot> {
    let (manifest, entry) = manifest::Manifest::of(sequence)?;
    Ok(entry.into_snapshot(sequence.parent().unwrap_or(sequence), manifest.description))
}

/// The snapshot that a restart tries first, from its manifest alone.
pub(crate) fn peek_first(global: &Path, seq: Option<u64>) -> Option<Snapshot> {
    let present = choose::sequences(global).ok()?.into_iter().rev();
    present
        .filter(|&it| seq.is_none_or(|seq| seq == it))
        .find_map(|seq| peek(&sequence_directory(global, seq)).ok())
}

/// The name of a rank's directory.
pub fn local_reference(rank: u32) -> String {
    format!("opal_snapshot_{rank}.ckpt")
}

/// A rank's directory in a sequence directory.
pub fn local_directory(sequence: &Path, rank: u32) -> PathBuf {
    sequence.join(local_reference(rank))
}

fn sequence_directory(global: &Path, seq: u64) -> PathBuf {
    global.join(seq.to_string())
}

/// The name of a job's directory.
pub(crate) fn reference(global: &Path) -> String {
    global.file_name().unwrap_or_default().to_string_lossy().into()
}
