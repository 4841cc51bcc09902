//! Copies, compares and syncs the contents of files. Holes stay holes, and the kernel shares
//! blocks between the two files where the file system can.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek, syncfs};
use opal::sys::open::to_read;

const CHUNK: usize = 256 << 10;
/// With more files than this to sync, their whole file systems are synced instead.
const SYNCED_SINGLY: usize = 64;

/// The parts of `range` that are not holes.
fn data(file: &File, Range { mut start, end }: Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let mut parts = Vec::new();
    while start < end {
        let from = match lseek(file, start as i64, Whence::SeekData) {
            Err(Errno::ENXIO) => break,
            from => from?,
        };
        start = end.min(lseek(file, from, Whence::SeekHole)? as u64);
        parts.extend((start > from as u64).then_some(from as u64..start));
    }
    Ok(parts)
}

/// How many bytes of `range` are not in holes.
pub fn size(file: &File, range: Range<u64>) -> io::Result<u64> {
    Ok(data(file, range)?.iter().map(|part| part.end - part.start).sum())
}

/// Copies `range` of `from` to the offset `at` of `to`, which grows if need be.
pub fn copy(mut from: &File, range: Range<u64>, mut to: &File, at: u64) -> io::Result<()> {
    let moved = |offset: u64| offset - range.start + at;
    let (len, mut done) = (to.metadata()?.len(), range.start);
    for part in data(from, range.clone())?.into_iter().chain(Some(range.end..range.end)) {
        for stale in data(to, moved(done)..len.min(moved(part.start)))? {
            to.seek(SeekFrom::Start(stale.start))?;
            io::copy(&mut io::repeat(0).take(stale.end - stale.start), &mut to)?;
        }
        if !part.is_empty() {
            from.seek(SeekFrom::Start(part.start))?;
            to.seek(SeekFrom::Start(moved(part.start)))?;
            io::copy(&mut from.take(part.end - part.start), &mut to)?;
        }
        done = part.end;
    }
    match to.metadata()?.len() < moved(range.end) {
        true => to.set_len(moved(range.end)),
        false => Ok(()),
    }
}

fn chunks(range: Range<u64>) -> impl Iterator<Item = (u64, usize)> {
    range.clone().step_by(CHUNK).map(move |at| (at, (range.end - at).min(CHUNK as u64) as usize))
}

/// Whether `range` of `first` equals the bytes of `second` from the offset `at` on.
pub fn are_equal(first: &File, range: Range<u64>, second: &File, at: u64) -> io::Result<bool> {
    for (offset, len) in chunks(range.clone()) {
        let (mut one, mut other) = (vec![0; len], vec![0; len]);
        first.read_exact_at(&mut one, offset)?;
        second.read_exact_at(&mut other, offset - range.start + at)?;
        if one != other {
            return Ok(false);
        }
    }
    Ok(true)
}

/// How many bytes of `range` are not zero.
pub fn count_nonzero(file: &File, range: Range<u64>) -> io::Result<u64> {
    let mut count = 0;
    for (offset, len) in data(file, range)?.into_iter().flat_map(chunks) {
        let mut bytes = vec![0; len];
        file.read_exact_at(&mut bytes, offset)?;
        count += bytes.iter().filter(|&&byte| byte != 0).count() as u64;
    }
    Ok(count)
}

/// Makes these files and directories durable, and skips those that are gone.
pub fn sync(paths: BTreeSet<PathBuf>) -> io::Result<()> {
    let mut systems = BTreeSet::new();
    for path in &paths {
        let synced = match paths.len() {
            ..=SYNCED_SINGLY => to_read(path).map(|file| file.sync_all()),
            _ if !path.metadata().is_ok_and(|it| systems.insert(it.dev())) => continue,
            _ => to_read(path).map(|file| Ok(syncfs(file)?)),
        };
        match synced {
            // Some file systems cannot sync a directory, and do not need to.
            Ok(Err(error)) if error.kind() != io::ErrorKind::InvalidInput => {
                return Err(io::Error::other(format!("cannot sync {}: {error}", path.display())));
            }
            _ => {}
        }
    }
    Ok(())
}
