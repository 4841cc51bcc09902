//! The files that tie a snapshot to its cut, which is the moment at which all ranks were stopped:
//! the cut's number, and the positions of the job's streams at that moment. Cuts are numbered from
//! 1, through the whole life of a job's directory.

use std::path::{Path, PathBuf};

use opal::help::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{MANIFEST, choose, disk, lines, sequence_directory};
use crate::error;

const MARKS: &str = "marks";
const VERSION_KEY: &str = "Marks Format";
const VERSION: &str = "1";
const STREAMS: &str = "streams";
const STREAMS_MAGIC: &[u8] = b"Skein streams 1\n";
const SUPERSEDED: &str = "superseded";
const SUPERSEDED_MAGIC: &str = "Skein superseded 1\n";

/// The cut of the snapshot in a sequence directory. An earlier release's snapshot has none.
pub fn read(sequence: &Path) -> Result<Option<u64>> {
    let path = sequence.join(MARKS);
    if disk::is_absent(&path) {
        return Ok(None);
    }
    lines::read(&path, |lines| {
        lines.literal(VERSION_KEY, VERSION)?;
        lines.get("Cut").map(Some)
    })
}

/// Writes the cut's number durably into a sequence directory that has no manifest yet.
pub fn write(sequence: &Path, cut: u64) -> Result<()> {
    let mut lines = lines::Writer::new();
    lines.put_literal(VERSION_KEY, VERSION);
    lines.put("Cut", cut);
    disk::write(&sequence.join(MARKS), lines.finish()?.0)?;
    disk::sync_directory(sequence)
}

/// Each sequence directory of a job, with its cut, or with 0 if that cannot be read.
fn all(global: &Path) -> Result<impl Iterator<Item = (u64, PathBuf)>> {
    let present = choose::sequences(global)?.into_iter().map(|seq| sequence_directory(global, seq));
    Ok(present.map(|sequence| (read(&sequence).ok().flatten().unwrap_or(0), sequence)))
}

/// The highest cut of any snapshot in a job's directory, or 0.
pub fn last(global: &Path) -> u64 {
    all(global).into_iter().flatten().map(|(cut, _)| cut).max().unwrap_or(0)
}

/// The lowest cut that a committed snapshot in a job's directory may have, if there is one.
pub fn first(global: &Path) -> Option<u64> {
    let committed = all(global).ok()?.filter(|(_, it)| !disk::is_absent(&it.join(MANIFEST)));
    committed.map(|(cut, _)| cut).min()
}

/// Notes, in each snapshot later than `cut`, that a restart is removing from `file` output that
/// the snapshot builds on.
pub fn supersede(global: &Path, cut: u64, file: &Path) -> Result<()> {
    let mark = format!("{SUPERSEDED_MAGIC}{}", file.display());
    let mut later = all(global)?.filter(|&(other, _)| other > cut);
    later.try_for_each(|(_, sequence)| disk::replace(&sequence.join(SUPERSEDED), &mark))
}

/// Fails if a restart from an older snapshot has removed, from a file, output that this snapshot
/// builds on, unless that file is among those to `keep`.
pub fn require_output(sequence: &Path, keep: &[PathBuf]) -> Result<()> {
    let Ok(mark) = std::fs::read_to_string(sequence.join(SUPERSEDED)) else { return Ok(()) };
    let file = Path::new(mark.strip_prefix(SUPERSEDED_MAGIC).unwrap_or("/"));
    match keep.iter().any(|kept| file.starts_with(kept)) {
        true => Ok(()),
        false => Err(error!(
            "a restart from an older snapshot has taken output out of {}, which would stay missing; \
             to restart all the same, name that file to ompi-restart --keep",
            file.display()
        )),
    }
}

/// Writes the positions of the streams. The file is durable once the sequence directory is synced.
pub fn write_streams(sequence: &Path, position: &impl Serialize) -> Result<()> {
    let body = crate::proto::to_bytes(position);
    let checksum = crc32fast::hash(&body).to_le_bytes();
    disk::write(&sequence.join(STREAMS), [STREAMS_MAGIC, &checksum, &body].concat())
}

pub fn read_streams<T: DeserializeOwned>(sequence: &Path) -> Result<T> {
    let path = sequence.join(STREAMS);
    disk::inspect(&path)?;
    let bytes = std::fs::read(&path).map_err(|error| disk::unreadable(&path, &error))?;
    let parts = bytes.strip_prefix(STREAMS_MAGIC).and_then(<[u8]>::split_first_chunk);
    let sound = parts.filter(|(checksum, body)| **checksum == crc32fast::hash(body).to_le_bytes());
    let position = sound.and_then(|(_, body)| postcard::from_bytes(body).ok());
    position.ok_or_else(|| error!("{} is damaged, or is of another release", path.display()))
}
