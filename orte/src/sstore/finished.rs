//! The file that marks a job as having run to its end. Only its presence counts; its text says when
//! the job finished.

use std::path::Path;

use opal::help::Result;

use super::disk;
use super::lines::{self, Writer};

const MARK: &str = "finished.data";

/// Marks the job in `global`, durably.
pub fn mark(global: &Path) -> Result<()> {
    let (path, mut out) = (&global.join(MARK), Writer::new());
    out.put("Finished", lines::timestamp(lines::now()));
    // A full disk may still have room for an empty file.
    disk::replace(path, &out.finish()?.0).or_else(|_| disk::write(path, ""))?;
    disk::sync_directory(global)
}

/// Removes the mark from a job that runs again, durably.
pub fn clear(global: &Path) -> Result<()> {
    if !is_marked(global) {
        return Ok(());
    }
    disk::remove(&global.join(MARK))?;
    disk::sync_directory(global)
}

pub fn is_marked(global: &Path) -> bool {
    global.join(MARK).exists()
}

/// When the job finished, in UTC, unless the mark cannot be read.
pub fn time(global: &Path) -> Option<String> {
    lines::read(&global.join(MARK), |reader| reader.get("Finished")).ok()
}
