//! A registrar that records what it is asked, and memory to give it.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, PROT_READ, PROT_WRITE};
use opal::buffer::Buffer;
use opal::rcache::{Cache, Registrar};
use opal::verbs::Access;

/// A whole number of pages on every processor.
pub const UNIT: usize = 64 << 10;

#[derive(Clone)]
pub struct Fake {
    pub pinned: Arc<AtomicUsize>,
    /// Stands for the limit on locked memory.
    pub limit: usize,
}

#[derive(Debug)]
pub struct Pinned {
    pub range: Range<usize>,
    pub access: Access,
    /// The first word at the time. Tests write a new one whenever the memory has new pages.
    pub stamp: u64,
    total: Arc<AtomicUsize>,
}

impl Fake {
    pub fn new(limit: usize) -> Self {
        Self { pinned: Arc::default(), limit }
    }
}

impl Registrar for Fake {
    type Region = Pinned;

    unsafe fn pin(&self, range: Range<usize>, access: Access) -> io::Result<Pinned> {
        if self.pinned.load(SeqCst) + range.len() > self.limit {
            return Err(io::Error::from_raw_os_error(libc::ENOMEM));
        }
        let page = range.start & !(opal::sys::maps::page_size() - 1);
        let writes = access.contains(Access::LOCAL_WRITE);
        if writes && libc::madvise(page as _, range.end - page, libc::MADV_POPULATE_WRITE) != 0 {
            return Err(io::Error::from_raw_os_error(libc::EFAULT));
        }
        self.pinned.fetch_add(range.len(), SeqCst);
        let stamp = (range.start as *const u64).read_unaligned();
        Ok(Pinned { range, access, stamp, total: Arc::clone(&self.pinned) })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.total.fetch_sub(self.range.len(), SeqCst);
    }
}

pub fn cache() -> Cache<Fake> {
    Cache::with_limit(Fake::new(usize::MAX), usize::MAX)
}

pub fn buffer(at: usize, len: usize) -> Buffer {
    unsafe { Buffer::bytes(at as *mut u8, len) }
}

pub fn map_with(at: usize, len: usize, flags: i32, file: i32) -> usize {
    let flags = if at == 0 { flags } else { flags | MAP_FIXED };
    let start = unsafe { libc::mmap(at as _, len, PROT_READ | PROT_WRITE, flags, file, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    start as usize
}

/// New private pages at `at`, or anywhere if that is 0.
pub fn map(at: usize, len: usize) -> usize {
    map_with(at, len, MAP_PRIVATE | MAP_ANONYMOUS, -1)
}

pub fn unmap(at: usize, len: usize) {
    assert_eq!(unsafe { libc::munmap(at as _, len) }, 0);
}

pub fn advise(at: usize, len: usize, advice: i32) {
    assert_eq!(unsafe { libc::madvise(at as _, len, advice) }, 0);
}

pub fn protect(at: usize, len: usize, protection: i32) {
    assert_eq!(unsafe { libc::mprotect(at as _, len, protection) }, 0);
}

pub fn stamp(at: usize, stamp: u64) {
    unsafe { (at as *mut u64).write_volatile(stamp) };
}

/// Registers the memory for a send, and says whether the cache had it.
pub fn hit(cache: &mut Cache<Fake>, at: usize, len: usize) -> bool {
    let before = cache.counts().hits;
    cache.register(&buffer(at, len), Access::REMOTE_READ).unwrap();
    cache.counts().hits > before
}

/// Puts the memory in the cache, and checks that it is there.
#[track_caller]
pub fn keep(cache: &mut Cache<Fake>, at: usize, len: usize) {
    hit(cache, at, len);
    assert!(hit(cache, at, len), "the memory is not cached");
}

/// Runs `body` in a child process, which must succeed.
#[track_caller]
pub fn in_child(body: impl FnOnce()) {
    let child = unsafe { libc::fork() };
    if child == 0 {
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
        unsafe { libc::_exit(result.is_err().into()) };
    }
    let mut status = -1;
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!(status, 0);
}
