//! Which bytes of a stripe some rank has written, a bit for each. Adding up lengths would not do:
//! pieces that overlap could hide a hole.

use std::ops::Range;

use opal::datatype::Run;

#[derive(Default)]
pub(super) struct Coverage {
    /// The last bit is never set.
    words: Vec<u64>,
}

/// The bits of word `index` that lie in `range`, which must overlap that word.
fn clip(index: usize, range: &Range<usize>) -> u64 {
    u64::MAX << range.start.saturating_sub(index * 64)
        & u64::MAX >> (index * 64 + 64).saturating_sub(range.end)
}

impl Coverage {
    pub fn reset(&mut self, len: usize) {
        self.words.clear();
        self.words.resize(len / 64 + 1, 0);
    }

    /// Notes a run whose blocks ascend.
    pub fn mark(&mut self, run: &Run) {
        let stride = run.stride as usize;
        if run.count < 8 || stride > 64 {
            let starts = (0..run.count).map(|index| run.at(index) as usize);
            return starts.for_each(|start| self.fill(start..start + run.len, || u64::MAX));
        }
        // Short strides are marked a word at a time, with a pattern that slides.
        let block = (1u128 << run.len) - 1;
        let pattern = (0..128).step_by(stride).fold(0, |bits, at| bits | block << at);
        let (mut phase, step) = ((-(run.offset % 64)).rem_euclid(run.stride) as usize, 64 % stride);
        self.fill(run.offset as usize..run.end() as usize, || {
            let bits = (pattern >> phase) as u64;
            phase += step;
            phase -= if phase >= stride { stride } else { 0 };
            bits
        });
    }

    #[inline]
    fn fill(&mut self, range: Range<usize>, mut bits: impl FnMut() -> u64) {
        let (first, last) = (range.start / 64, (range.end - 1) / 64);
        self.words[first] |= bits() & clip(first, &range);
        if last > first {
            self.words[first + 1..last].iter_mut().for_each(|word| *word |= bits());
            self.words[last] |= bits() & clip(last, &range);
        }
    }

    /// The index of the first bit from `from` on that differs from the bits of `skipped`.
    fn find(&self, from: usize, skipped: u64) -> Option<usize> {
        let mut index = from / 64;
        let mut bits = (self.words[index] ^ skipped) & u64::MAX << (from % 64);
        if bits == 0 {
            index += 1 + self.words[index + 1..].iter().position(|&word| word != skipped)?;
            bits = self.words[index] ^ skipped;
        }
        Some(index * 64 + bits.trailing_zeros() as usize)
    }

    /// The maximal ranges of marked bytes, in order.
    pub fn stretches(&self) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = self.find(end, 0)?;
            end = self.find(start, u64::MAX)?;
            Some(start..end)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stretches_are_exactly_the_marked_bytes() {
        let mut coverage = Coverage::default();
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut marked = vec![false; 64 * rng.usize(5..20) + rng.usize(..2)];
            coverage.reset(marked.len());
            for _ in 0..rng.usize(..4) {
                let (offset, stride) = (rng.usize(..200), rng.usize(1..100));
                let len = rng.usize(1..=stride);
                let count = rng.usize(1..=(marked.len() - offset - len) / stride + 1);
                coverage.mark(&Run {
                    offset: offset as isize,
                    len,
                    count,
                    stride: stride as isize,
                });
                (0..count).for_each(|index| marked[offset + index * stride..][..len].fill(true));
            }
            let stretches: Vec<_> = coverage.stretches().collect();
            assert!(stretches.windows(2).all(|pair| pair[0].end < pair[1].start), "seed {seed}");
            let expected = (0..marked.len()).filter(|&at| marked[at]);
            assert!(stretches.into_iter().flatten().eq(expected), "seed {seed}");
        }
    }
}
