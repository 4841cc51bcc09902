//! The memory that a target has opened to requests, and the lock that makes updates to it atomic.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use opal::buffer::Buffer;

/// A process that finds the update lock taken spins this often before it yields.
const SPINS: u32 = 128;

/// A spin lock that every process holds while it updates an area, so that elements of any size
/// change atomically, and many at a time. Nobody waits for anything while holding it.
#[derive(Clone, Copy)]
pub(crate) struct UpdateLock(NonNull<AtomicU32>);

// SAFETY: it refers to an atomic.
unsafe impl Send for UpdateLock {}

impl UpdateLock {
    /// # Safety
    /// `word` must be aligned, start as zero, serve only as an update lock, and outlive its use.
    pub unsafe fn new(word: NonNull<u8>) -> Self {
        Self(word.cast())
    }

    /// Runs `work` while holding the update lock, unless somebody else holds it.
    #[inline(always)]
    pub fn try_with<R>(self, work: impl FnOnce() -> R) -> Option<R> {
        (self.word().swap(1, Acquire) == 0).then(
            #[inline(always)]
            || {
                let result = work();
                self.word().store(0, Release);
                result
            },
        )
    }

    pub fn with<R>(self, mut work: impl FnMut() -> R) -> R {
        let mut spins = 0;
        loop {
            if let Some(result) = self.try_with(&mut work) {
                return result;
            }
            while self.word().load(Relaxed) != 0 {
                spins = SPINS.min(spins + 1);
                if spins < SPINS { std::hint::spin_loop() } else { std::thread::yield_now() }
            }
        }
    }

    #[inline(always)]
    fn word(&self) -> &AtomicU32 {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.as_ref() }
    }
}

/// The memory that a rank opens to its peers under one number.
#[derive(Default)]
pub(crate) struct Area {
    /// Contiguous memory, by the offset at which requests find it. Pieces do not overlap.
    pieces: BTreeMap<u64, Buffer>,
    /// The lock for updates. If there is none, updates use the processor's atomic operations.
    pub update_lock: Option<UpdateLock>,
    /// If set, a request outside the pieces is refused under this label, and does not end the job.
    pub label: Option<u64>,
}

impl Area {
    pub fn of(memory: Buffer) -> Self {
        Self { pieces: [(0, memory)].into(), ..Self::default() }
    }

    /// Adds a piece, unless it overlaps another.
    pub fn attach(&mut self, offset: u64, memory: Buffer) -> bool {
        let Some(end) = offset.checked_add(memory.len().max(1) as u64) else { return false };
        let before = self.pieces.range(..end).next_back();
        let apart = before.is_none_or(|(start, piece)| start + piece.len() as u64 <= offset);
        if apart {
            self.pieces.insert(offset, memory);
        }
        apart
    }

    /// Removes the piece that starts at `offset`, and returns whether there was one.
    pub fn detach(&mut self, offset: u64) -> bool {
        self.pieces.remove(&offset).is_some()
    }

    /// The `len` bytes at `offset`, if one piece has them all, or several that follow each other
    /// without a gap.
    pub(super) fn locate(&self, offset: u64, len: usize) -> Option<Buffer> {
        let (start, piece) = self.pieces.range(..=offset).next_back()?;
        let skip = usize::try_from(offset - start).ok()?;
        if len <= piece.len().checked_sub(skip)? {
            return Some(piece.window(skip, len));
        }
        self.across_pieces(*start, skip.checked_add(len)?).map(|all| all.window(skip, len))
    }

    /// Joins the piece at `start` with those that adjoin it, until they have at least `len` bytes.
    #[cold]
    fn across_pieces(&self, start: u64, len: usize) -> Option<Buffer> {
        let (first, mut found) = (self.pieces[&start].contiguous()?.addr(), 0);
        for (offset, piece) in self.pieces.range(start..) {
            let address = piece.contiguous()?.expose_provenance();
            if *offset != start + found as u64 || address != first + found {
                return None;
            }
            found += piece.len();
            if found >= len {
                // SAFETY: the pieces are memory that is open to requests, and they cover these bytes.
                return Some(unsafe {
                    Buffer::bytes(std::ptr::with_exposed_provenance_mut(first), found)
                });
            }
        }
        None
    }
}
