//! Checks every byte of a snapshot, on all the cores that this process may use.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use crc32fast::Hasher;
use opal::help::Result;

use super::installation::InstallationCopy;
use super::local::{CHUNK, Image};
use super::manifest::{Entry, Manifest};
use super::{MANIFEST, local_directory, sequence_directory};
use crate::error;

/// How many bytes of a part one thread checks at a time, so that even one large buffer is checked
/// in parallel.
pub const SPAN: u64 = 8 << 20;

/// A snapshot's metadata, if all of its files are as they were written.
pub fn verify(global: &Path, seq: u64) -> Result<(Manifest, Entry)> {
    let dir = &sequence_directory(global, seq);
    let (manifest, entry) = Manifest::of(dir)?;
    if entry.seq != seq {
        return Err(error!("{} is that of snapshot {}", dir.join(MANIFEST).display(), entry.seq));
    }
    InstallationCopy::of(dir)?;
    let images = in_parallel(&entry.locals, |local| {
        Image::of(&local_directory(dir, local.name.rank), local)
    })?;
    let parts = || images.iter().flat_map(|image| image.parts.iter().map(move |p| (image, p)));
    let mut spans = Vec::new();
    for (image, (_, part)) in parts() {
        let end = part.offset + part.bytes;
        let starts = (part.offset..end).step_by(SPAN as usize);
        spans.extend(starts.map(|start| (image, start, end.min(start + SPAN))));
    }
    let mut sums = in_parallel(&spans, |&(image, start, end)| sum(image, start, end))?.into_iter();
    for (image, (name, part)) in parts() {
        let mut whole = Hasher::new();
        sums.by_ref().take(part.bytes.div_ceil(SPAN) as usize).for_each(|sum| whole.combine(&sum));
        if whole.finalize() != part.checksum {
            return Err(image.damaged(name));
        }
    }
    Ok((manifest, entry))
}

fn sum(image: &Image, start: u64, end: u64) -> Result<Hasher> {
    let (file, mut hasher) = (image.open()?, Hasher::new());
    let length = |offset: u64| (end - offset).min(CHUNK as u64) as usize;
    let mut buffer = vec![0; length(start)];
    for offset in (start..end).step_by(CHUNK) {
        let chunk = &mut buffer[..length(offset)];
        image.read(&file, offset, chunk)?;
        hasher.update(chunk);
    }
    Ok(hasher)
}

/// The result for each item in order, or the error of the first that fails.
fn in_parallel<T: Sync, U: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let mut done = Vec::new();
        loop {
            let at = next.fetch_add(1, Relaxed);
            let Some(item) = items.get(at) else { return done };
            done.push((at, work(item).inspect_err(|_| next.store(items.len(), Relaxed))));
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(items.len());
    let mut done = thread::scope(|scope| {
        // The share of a thread that cannot be started falls to the others.
        let start = |_| thread::Builder::new().spawn_scoped(scope, worker).ok();
        let others: Vec<_> = (1..threads).filter_map(start).collect();
        let mut done = worker();
        for other in others {
            done.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_unstable_by_key(|(at, _)| *at);
    done.into_iter().map(|(_, result)| result).collect()
}
