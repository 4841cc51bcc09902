//! A collective segment whose members have been restored on different hosts. Each member then has a
//! private copy, and sends the others an update whenever it steps or posts.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::{CHUNK, CollSegment, IN_CHUNK, LINES, Line, Member};

/// The bytes of an update that come before the post's chunk: the member's step and the line.
const HEAD: usize = size_of::<u64>() + size_of::<Line>();

impl CollSegment {
    /// The length of the longest update.
    pub const LONGEST_UPDATE: usize = HEAD + CHUNK;

    /// The address at which the segment starts.
    pub fn address(&self) -> usize {
        self.members.addr().get()
    }

    /// The step that this member is in.
    pub fn step(&self) -> u64 {
        self.step
    }

    fn steps(&self) -> impl Iterator<Item = u64> {
        (0..self.size).map(|member| self.step_of(member).load(Acquire))
    }

    /// The furthest step that a member is in.
    pub fn furthest_step(&self) -> u64 {
        self.steps().max().unwrap_or(0)
    }

    fn line_at(&self, member: usize, step: u64) -> *mut Line {
        // SAFETY: the member is inside the mapping.
        unsafe { &raw mut (*self.member(member)).lines[step as usize % LINES] }
    }

    /// The address and length of the chunk that `line` points to, if it has one and was posted in
    /// `step` or later.
    fn chunk_of(&self, member: usize, line: *const Line, step: u64) -> Option<(*mut u8, usize)> {
        // SAFETY: the line is inside the mapping, and any bytes are valid in it.
        let (posted, sizes, [len, chunk]) =
            unsafe { ((*line).step.load(Acquire), (*line).sizes, (*line).body.chunk) };
        (posted >= step && sizes & 0xff == IN_CHUNK)
            .then(|| (self.chunk(member, chunk as usize), CHUNK.min(len as usize)))
    }

    /// The addresses of all the bytes that some member may yet read. No member may be at work on
    /// the segment.
    pub fn live_parts(&self) -> Vec<Range<usize>> {
        let slowest = self.steps().min().unwrap_or(0);
        let lines = (0..self.size).flat_map(|member| (0..LINES as u64).map(move |at| (member, at)));
        let chunks = lines
            .filter_map(|(member, at)| self.chunk_of(member, self.line_at(member, at), slowest));
        let members = (self.members.as_ptr().cast(), self.size * size_of::<Member>());
        [members]
            .into_iter()
            .chain(chunks)
            .map(|(start, len)| start.addr()..start.addr() + len)
            .collect()
    }

    /// Makes the next [`CollSegment::take_awaited`] true, so that the caller sends an update.
    pub fn expect_update(&self) {
        self.awaited(self.me).store(true, Relaxed);
    }

    /// An update for the other members: our step, and our post in that step if there is one.
    pub fn update(&self) -> Vec<u8> {
        let mut update = self.step.to_le_bytes().to_vec();
        if self.posted == self.step {
            let line = self.line(self.me);
            let chunk = self.chunk_of(self.me, line, self.step);
            for (start, len) in [(line.cast(), size_of::<Line>())].into_iter().chain(chunk) {
                // SAFETY: both lie inside the mapping, and only we write them.
                update.extend(unsafe { std::slice::from_raw_parts(start, len) });
            }
        }
        update
    }

    /// Applies another member's [`CollSegment::update`] to our copy. Returns false if it is
    /// malformed.
    pub fn apply_update(&mut self, member: usize, update: &[u8]) -> bool {
        let Some((&step, post)) = update.split_first_chunk() else { return false };
        let step = u64::from_le_bytes(step);
        self.step_of(member).store(step, Relaxed);
        let Some((head, bytes)) = post.split_at_checked(size_of::<Line>()) else {
            return post.is_empty();
        };
        let line = self.line_at(member, step);
        // SAFETY: the copy is ours alone, and the line has that size.
        unsafe { line.cast::<u8>().copy_from_nonoverlapping(head.as_ptr(), head.len()) };
        let Some((chunk, len)) = self.chunk_of(member, line, 0) else { return bytes.is_empty() };
        // SAFETY: the copy is ours alone, and a chunk has room for `len` bytes.
        unsafe { chunk.copy_from_nonoverlapping(bytes.as_ptr(), len.min(bytes.len())) };
        len == bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::sys::memfd;

    const SIZE: usize = 3;

    fn content(step: u64, member: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(step * 8 + member as u64);
        (0..[0, 7, 48, 49, 900][random.usize(..5)]).map(|_| random.u8(..)).collect()
    }

    /// A view like `segment` on new memory, to which only the live parts are copied.
    fn copy(segment: &CollSegment) -> CollSegment {
        let file = memfd::create(CollSegment::len(SIZE)).unwrap();
        // SAFETY: nothing else maps the new file.
        let copy = unsafe { CollSegment::map(&file, SIZE, segment.me) }.unwrap();
        for part in segment.live_parts() {
            let at = |it: &CollSegment| {
                it.members.as_ptr().cast::<u8>().wrapping_add(part.start - segment.address())
            };
            // SAFETY: the part lies inside both mappings.
            unsafe { at(&copy).copy_from(at(segment), part.len()) };
        }
        let CollSegment { step, posted, slowest_step, chunk_steps, next_chunk, .. } = *segment;
        CollSegment { step, posted, slowest_step, chunk_steps, next_chunk, ..copy }
    }

    #[test]
    fn members_that_are_detached_at_any_step_read_what_was_posted_however_late_the_updates() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let file = memfd::create(CollSegment::len(SIZE)).unwrap();
            // SAFETY: each member maps the new file once.
            let mut segments =
                [0, 1, 2].map(|me| unsafe { CollSegment::map(&file, SIZE, me) }.unwrap());
            segments.iter_mut().for_each(CollSegment::advance);
            let mut links: [[VecDeque<Vec<u8>>; SIZE]; SIZE] = Default::default();
            let detached_at = random.usize(..500);
            for turn in 0..6000 {
                if turn == detached_at {
                    segments = segments.each_ref().map(copy);
                }
                let (me, from) = (random.usize(..6).saturating_sub(3), random.usize(..SIZE));
                let segment = &mut segments[me];
                let late = random.usize(..=links[me][from].len());
                assert!(
                    links[me][from].drain(..late).all(|update| segment.apply_update(from, &update))
                );
                let (step, bytes) = (segment.step, content(segment.step, me));
                // Member 0 reads nothing, so it runs ahead as far as it may.
                let posters = (0..SIZE).filter(|_| me != 0);
                if segment.posted < step && segment.slow_reader(bytes.len()).is_none() {
                    segment.post(0, bytes.len(), |out, _| out.copy_from_slice(&bytes));
                } else if segment.posted == step && posters.clone().all(|it| segment.has_posted(it))
                {
                    assert!(posters.clone().all(|it| segment.read(it).bytes == content(step, it)));
                    segment.advance();
                } else {
                    continue;
                }
                for to in (0..SIZE).filter(|&to| to != me && turn >= detached_at) {
                    links[to][me].push_back(segment.update());
                }
            }
            let steps = segments.map(|segment| segment.step);
            assert!(steps.iter().all(|&step| step > 100), "seed {seed}: {steps:?}");
        }
    }
}
