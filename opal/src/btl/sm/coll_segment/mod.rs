//! A collective segment: shared memory in which each member of a group posts bytes for all the
//! others to read. It never waits, and knows nothing of the collectives that use it.
//!
//! All members go through the same numbered steps. In a step a member may post once, and read what
//! the others have posted in that step. A post is one cache line, whose step number is stored last.
//! A longer post lies in a chunk, to which the line points. Lines and chunks are used in turn, so a
//! member can run some steps ahead of its slowest reader.

mod detached;
#[cfg(all(test, feature = "loom"))]
mod loom_models;

use std::fs::File;
use std::io;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::segment::CachePadded;
use super::stores::StoreTuner;
use crate::sys::copy::Store;
use crate::sys::maps::page_size;
use crate::sys::memfd::Mapping;
use crate::sys::sync::{AtomicBool, AtomicU64, fence, note_read, note_write};

/// The longest post.
pub const CHUNK: usize = 32 << 10;

const CHUNKS: usize = 8;
const LINES: usize = 32;
const INLINE: usize = 48;

/// Stands in `Line::sizes` in place of a length, if the body holds a length and a chunk's number.
const IN_CHUNK: u64 = 0xff;

#[repr(C)]
union Body {
    inline: [u8; INLINE],
    chunk: [u32; 2],
}

#[repr(C, align(64))]
struct Line {
    step: AtomicU64,
    /// The poster's total, above a low byte that is the inline length or [`IN_CHUNK`].
    sizes: u64,
    body: Body,
}

#[repr(C)]
struct Member {
    /// The step that the member is in. It no longer reads the posts of earlier steps.
    step: CachePadded<AtomicU64>,
    /// Whether somebody sleeps until this member posts or steps.
    awaited: CachePadded<AtomicBool>,
    lines: [Line; LINES],
}

/// What a member has posted.
#[derive(Clone, Copy)]
pub struct Post<'a> {
    /// The bytes.
    pub bytes: &'a [u8],
    /// The length of the whole buffer of which these bytes are a piece.
    pub total: usize,
}

/// One member's view of a segment.
pub struct CollSegment {
    members: NonNull<Member>,
    chunks: NonNull<u8>,
    size: usize,
    me: usize,
    step: u64,
    /// The last step in which we posted.
    posted: u64,
    /// A step that every member is known to have reached.
    slowest_step: u64,
    /// The step in which each of our chunks was last posted.
    chunk_steps: [u64; CHUNKS],
    next_chunk: usize,
    stores: StoreTuner,
    _mapping: Mapping,
}

// SAFETY: a view is used by one thread at a time, and the stamps order it against the others.
unsafe impl Send for CollSegment {}

impl CollSegment {
    fn chunks_offset(size: usize) -> usize {
        (size * size_of::<Member>()).next_multiple_of(page_size())
    }

    /// The bytes of a segment for `size` members. Only those in use take memory.
    pub fn len(size: usize) -> usize {
        Self::chunks_offset(size) + size * CHUNKS * CHUNK
    }

    /// Maps a new file of [`CollSegment::len`] bytes, as member `me`.
    ///
    /// # Safety
    /// Each member may map the file once, with the same `size`, and nothing else may write to it.
    /// Otherwise a post could change while it is borrowed.
    ///
    /// ```compile_fail,E0133
    /// use opal::{btl::sm::coll_segment::CollSegment, sys::memfd};
    /// let file = memfd::create(CollSegment::len(2)).unwrap();
    /// let twice = [CollSegment::map(&file, 2, 0), CollSegment::map(&file, 2, 0)];
    /// ```
    pub unsafe fn map(file: &File, size: usize, me: usize) -> io::Result<Self> {
        assert!(me < size);
        let mapping = Mapping::new(file, Self::len(size))?;
        Ok(Self {
            members: mapping.range(0, size * size_of::<Member>()).cast(),
            chunks: mapping.range(Self::chunks_offset(size), size * CHUNKS * CHUNK),
            size,
            me,
            step: 0,
            posted: 0,
            slowest_step: 1,
            chunk_steps: [0; CHUNKS],
            next_chunk: 0,
            stores: StoreTuner::default(),
            _mapping: mapping,
        })
    }

    /// How many members there are.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The index of the member that has this view.
    #[inline(always)]
    pub fn me(&self) -> usize {
        self.me
    }

    #[inline(always)]
    fn member(&self, member: usize) -> *mut Member {
        assert!(member < self.size);
        self.members.as_ptr().wrapping_add(member)
    }

    #[inline(always)]
    fn step_of(&self, member: usize) -> &AtomicU64 {
        // SAFETY: the member is inside the mapping, and this borrows only an atomic field.
        unsafe { &(*self.member(member)).step.0 }
    }

    #[inline(always)]
    fn awaited(&self, member: usize) -> &AtomicBool {
        // SAFETY: the member is inside the mapping, and this borrows only an atomic field.
        unsafe { &(*self.member(member)).awaited.0 }
    }

    #[inline(always)]
    fn line(&self, member: usize) -> *mut Line {
        // SAFETY: the member is inside the mapping.
        unsafe { &raw mut (*self.member(member)).lines[self.step as usize % LINES] }
    }

    #[inline(always)]
    fn chunk(&self, member: usize, chunk: usize) -> *mut u8 {
        self.chunks.as_ptr().wrapping_add((member * CHUNKS + chunk % CHUNKS) * CHUNK)
    }

    /// Goes on to the next step, and gives up the posts of this one.
    #[inline(always)]
    pub fn advance(&mut self) {
        self.step += 1;
        // Pairs with the acquire in `update_slowest_step`.
        self.step_of(self.me).store(self.step, Release);
    }

    /// The step that all must have reached before we post `len` bytes.
    #[inline(always)]
    fn needed(&self, len: usize) -> u64 {
        let line = (self.step + 1).saturating_sub(LINES as u64);
        if len <= INLINE { line } else { line.max(self.chunk_steps[self.next_chunk] + 1) }
    }

    /// A member that may still be reading what a post of `len` bytes would overwrite.
    #[inline(always)]
    pub fn slow_reader(&mut self, len: usize) -> Option<usize> {
        let needed = self.needed(len);
        if self.slowest_step >= needed { None } else { self.update_slowest_step(needed) }
    }

    fn update_slowest_step(&mut self, needed: u64) -> Option<usize> {
        let mut slowest_step = self.step;
        for member in 0..self.size {
            slowest_step = slowest_step.min(self.step_of(member).load(Acquire));
            if slowest_step < needed {
                return Some(member);
            }
        }
        self.slowest_step = slowest_step;
        None
    }

    /// Posts the `len` bytes that `fill` writes, as a piece of `total` bytes. Panics if there is a
    /// [`CollSegment::slow_reader`], or if we have posted in this step.
    #[inline(always)]
    pub fn post(&mut self, total: usize, len: usize, fill: impl FnOnce(&mut [u8], Store)) {
        assert!(self.posted < self.step && self.slowest_step >= self.needed(len) && len <= CHUNK);
        self.posted = self.step;
        let line = self.line(self.me);
        note_write(line);
        // SAFETY: every member has left the step in which this line and this chunk were last
        // posted, and none looks at them again before it sees the stamp.
        unsafe {
            if len <= INLINE {
                fill(&mut (&mut (*line).body.inline)[..len], Store::Cached);
                (*line).sizes = (total as u64) << 8 | len as u64;
            } else {
                let chunk = self.next_chunk;
                let out = slice::from_raw_parts_mut(self.chunk(self.me, chunk), len);
                self.stores.write(len, |store| fill(out, store));
                (self.chunk_steps[chunk], self.next_chunk) = (self.step, (chunk + 1) % CHUNKS);
                (*line).body.chunk = [len as u32, chunk as u32];
                (*line).sizes = (total as u64) << 8 | IN_CHUNK;
            }
            // Pairs with the acquire in `has_posted`.
            (*line).step.store(self.step, Release);
        }
    }

    /// Whether `member` has posted in this step.
    #[inline(always)]
    pub fn has_posted(&self, member: usize) -> bool {
        // SAFETY: the line is inside the mapping, and this borrows only its atomic field.
        unsafe { (*self.line(member)).step.load(Acquire) == self.step }
    }

    /// What `member` has posted in this step. Panics if it has not.
    #[inline(always)]
    pub fn read(&self, member: usize) -> Post<'_> {
        assert!(self.has_posted(member));
        note_read(self.line(member));
        // SAFETY: the poster leaves the line and its chunk alone until we advance, which this
        // borrow prevents. Any bytes are valid in both fields of the body.
        unsafe {
            let line = &*self.line(member);
            let bytes = match line.sizes & 0xff {
                IN_CHUNK => {
                    let [len, chunk] = line.body.chunk.map(|word| word as usize);
                    slice::from_raw_parts(self.chunk(member, chunk), len.min(CHUNK))
                }
                len => &line.body.inline[..len as usize],
            };
            Post { bytes, total: (line.sizes >> 8) as usize }
        }
    }

    /// Tells `member` that we are about to sleep until it posts or steps.
    pub fn await_member(&self, member: usize) {
        self.awaited(member).store(true, Relaxed);
        fence(SeqCst);
    }

    /// Whether another member has called [`CollSegment::await_member`] for us since the last call.
    /// If so, the caller must wake the members.
    #[inline(always)]
    pub fn take_awaited(&self) -> bool {
        let awaited = self.awaited(self.me);
        awaited.load(Relaxed) && awaited.swap(false, SeqCst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::memfd;

    /// What `member` posts in `step`, if it does.
    fn content(step: u64, member: usize) -> Option<Vec<u8>> {
        let mut random = fastrand::Rng::with_seed(step * 8 + member as u64);
        let len = [0, 7, INLINE, INLINE + 1, 900][random.usize(..5)];
        // Member 0 posts always and reads never, so it runs ahead as far as it may.
        (member == 0 || random.bool()).then(|| (0..len).map(|_| random.u8(..)).collect())
    }

    #[test]
    fn a_post_lasts_until_its_slowest_reader_has_moved_on() {
        const SIZE: usize = 3;
        let file = memfd::create(CollSegment::len(SIZE)).unwrap();
        // SAFETY: each member maps the new file once.
        let mut segments =
            [0, 1, 2].map(|me| unsafe { CollSegment::map(&file, SIZE, me) }.unwrap());
        segments.iter_mut().for_each(CollSegment::advance);
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let segment = &mut segments[random.usize(..6).saturating_sub(3)];
            let step = segment.step;
            if let Some(bytes) = content(step, segment.me).filter(|_| segment.posted < step) {
                if segment.slow_reader(bytes.len()).is_none() {
                    segment.post(step as usize, bytes.len(), |out, _| out.copy_from_slice(&bytes));
                }
                continue;
            }
            let posters = (0..SIZE).filter(|_| segment.me != 0);
            let posts: Vec<_> = posters.filter_map(|m| Some((m, content(step, m)?))).collect();
            if posts.iter().all(|(member, _)| segment.has_posted(*member)) {
                for (member, bytes) in posts {
                    assert_eq!(segment.read(member).bytes, bytes);
                    assert_eq!(segment.read(member).total, step as usize);
                }
                segment.advance();
            }
        }
        assert!(segments.iter().all(|segment| segment.step > 1000));
    }
}
