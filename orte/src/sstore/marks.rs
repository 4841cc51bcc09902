//! The file that ties a snapshot to its cut, which is the moment at which no rank's program ran.

use std::path::Path;

use opal::help::Result;

use super::{choose, disk, lines, sequence_directory};

const MARKS: &str = "marks";
const VERSION_KEY: &str = "Marks Format";
const VERSION: &str = "1";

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

    /// Writes them durably into a sequence directory that has no manifest yet.
    pub fn write(&self, sequence: &Path) -> Result<()> {
        let mut lines = lines::Writer::new();
        lines.put_literal(VERSION_KEY, VERSION);
        lines.put("Cut", self.cut);
        disk::write(&sequence.join(MARKS), &lines.finish()?.0)?;
        disk::sync_directory(sequence)
    }
}
