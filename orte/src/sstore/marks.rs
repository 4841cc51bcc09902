//! The files that tie a snapshot to its cut, which is the moment at which no rank's program ran:
//! the cut's number, and where the job's streams stood then.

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

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Marks {
    /// Cuts are numbered from 1, through the whole life of a job's directory.
    pub cut: u64,
}

impl Marks {
    /// Those of the snapshot in a sequence directory. An earlier release's snapshot has none.
    pub fn read(sequence: &Path) -> Result<Option<Self>> {
        let path = sequence.join(MARKS);
        if disk::is_absent(&path) {
            return Ok(None);
        }
        lines::read(&path, |lines| {
            lines.literal(VERSION_KEY, VERSION)?;
            Ok(Some(Self { cut: lines.get("Cut")? }))
        })
    }

    /// The highest cut of any snapshot in a job's directory, or 0.
    pub fn last_cut(global: &Path) -> u64 {
        let present = choose::sequences(global).unwrap_or_default().into_iter();
        let marks = present.filter_map(|seq| Self::read(&sequence_directory(global, seq)).ok()?);
        marks.map(|marks| marks.cut).max().unwrap_or(0)
    }

    /// The lowest cut that a snapshot in a job's directory may have, if there is any snapshot.
    pub fn first_cut(global: &Path) -> Option<u64> {
        let present = choose::sequences(global).ok()?.into_iter();
        let present = present.map(|seq| sequence_directory(global, seq));
        let committed = present.filter(|sequence| !disk::is_absent(&sequence.join(MANIFEST)));
        committed.map(|sequence| Self::read(&sequence).ok().flatten().unwrap_or_default().cut).min()
    }

    /// Writes them durably into a sequence directory that has no manifest yet.
    pub fn write(&self, sequence: &Path) -> Result<()> {
        let mut lines = lines::Writer::new();
        lines.put_literal(VERSION_KEY, VERSION);
        lines.put("Cut", self.cut);
        disk::write(&sequence.join(MARKS), &lines.finish()?.0)?;
        disk::sync_directory(sequence)
    }
}

/// Notes in each snapshot after a cut that output from before it is being taken out of `file`.
pub fn supersede(global: &Path, cut: u64, file: &Path) -> Result<()> {
    let sequences =
        choose::sequences(global)?.into_iter().map(|seq| sequence_directory(global, seq));
    let is_later = |sequence: &PathBuf| {
        Marks::read(sequence).is_ok_and(|it| it.is_some_and(|it| it.cut > cut))
    };
    let mark = format!("{SUPERSEDED_MAGIC}{}", file.display());
    sequences
        .filter(is_later)
        .try_for_each(|sequence| disk::replace(&sequence.join(SUPERSEDED), &mark))
}

/// Fails if a restart from an older snapshot has taken output that this one builds on out of a
/// file, unless that file is among those to `keep`.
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

/// Writes where the streams stood. It is durable once the sequence directory is synced.
pub fn write_streams(sequence: &Path, position: &impl Serialize) -> Result<()> {
    let (path, body) = (sequence.join(STREAMS), crate::proto::to_bytes(position));
    let mut output = disk::Output::create(&path)?;
    output.write(&[STREAMS_MAGIC, &crc32fast::hash(&body).to_le_bytes(), &body].concat())?;
    output.finish()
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
