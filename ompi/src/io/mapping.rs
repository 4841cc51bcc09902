//! A short-lived mapping of part of a file, through which many small pieces are written without a
//! system call each. Unlike reading, changing and writing back, it never stores to the bytes between.

use std::ffi::c_void;
use std::fs::File;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;

use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, munmap};
use opal::buffer::Buffer;
use opal::datatype::Run;

use super::sigbus;

pub(super) struct Mapping {
    start: NonNull<c_void>,
    len: usize,
    /// The offset in the file at which the mapping starts.
    origin: u64,
}

impl Mapping {
    /// Maps `span`. Returns `None` unless every page can be made writable now.
    pub fn new(file: &File, span: Range<u64>) -> Option<Self> {
        let origin = span.start - span.start % opal::sys::maps::page_size() as u64;
        let len = NonZeroUsize::new((span.end - origin) as usize)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mmap(None, len, access, MapFlags::MAP_SHARED, file, origin as i64) };
        let mapping = Self { start: start.ok()?, len: len.get(), origin };
        // SAFETY: the range was just mapped, and the advice does not change its contents.
        unsafe { madvise(mapping.start, mapping.len, MmapAdvise::MADV_POPULATE_WRITE) }.ok()?;
        Some(mapping)
    }

    /// Stores each of `sources` at the blocks of the file that its run names. Returns false if a
    /// page was lost meanwhile, in which case any part of the data may be missing.
    pub fn write(self, runs: &[Run], sources: &[Buffer]) -> bool {
        // SAFETY: the mapping outlives the buffer, through which only our own bytes are touched.
        let memory = unsafe { Buffer::bytes(self.start.as_ptr().cast(), self.len) };
        let store = || scatter(runs, sources, self.origin, &memory);
        // SAFETY: the mapping is ours, and is dropped next.
        unsafe { sigbus::survives(self.start, self.len, store) }
    }
}

/// Copies each of `sources` to its run in `image`, which holds the file from `origin` on.
pub(super) fn scatter(runs: &[Run], sources: &[Buffer], origin: u64, image: &Buffer) {
    for (run, packed) in runs.iter().zip(sources) {
        image.scatter(&Run { offset: run.offset - origin as isize, ..*run }, packed);
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and nothing points into it any more.
        let _ = unsafe { munmap(self.start, self.len) };
    }
}
