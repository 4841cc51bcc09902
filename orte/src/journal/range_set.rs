//! A set of offsets in a file, kept as disjoint ranges.

use std::collections::BTreeMap;
use std::ops::Range;

/// Maps the start of each range to its end. No two ranges touch.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct RangeSet(BTreeMap<u64, u64>);

impl RangeSet {
    pub fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start >= end {
            return;
        }
        while let Some((&from, &to)) = self.0.range(..=end).next_back().filter(|it| *it.1 >= start)
        {
            self.0.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        self.0.insert(start, end);
    }

    /// Drops the offsets from `len` on.
    pub fn truncate(&mut self, len: u64) {
        self.0.split_off(&len);
        if let Some(mut last) = self.0.last_entry() {
            *last.get_mut() = len.min(*last.get());
        }
    }

    pub fn around(&self, offset: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.0.range(..=offset).next_back()?;
        (offset < end).then_some(start..end)
    }

    /// The parts of `range` that are not in the set.
    pub fn gaps(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let mut at = self.around(range.start).map_or(range.start, |held| held.end);
        let mut gaps = Vec::new();
        for (&start, &end) in self.0.range(at..range.end.max(at)) {
            gaps.push(at..start);
            at = end;
        }
        gaps.extend((at < range.end).then_some(at..range.end));
        gaps
    }

    /// The parts of `range` that are in the set.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.around(range.start).map_or(range.start, |held| held.start);
        let held = self.0.range(first..range.end.max(first));
        held.map(move |(&start, &end)| start.max(range.start)..end.min(range.end))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_list_of_flags() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut spans, mut flags) = (RangeSet::default(), [false; 40]);
            for _ in 0..20 {
                let (start, end) = (random.usize(..40), random.usize(..=40));
                let gaps = spans.gaps(start as u64..end as u64);
                assert!(gaps.iter().all(|gap| !gap.is_empty()), "seed {seed}");
                let missing = (start..end).filter(|&at| !flags[at]).map(|at| at as u64);
                assert!(gaps.into_iter().flatten().eq(missing), "seed {seed}");
                let held = (start..end).filter(|&at| flags[at]).map(|at| at as u64);
                assert!(spans.within(start as u64..end as u64).flatten().eq(held), "seed {seed}");
                if random.u8(..5) == 0 {
                    spans.truncate(end as u64);
                    flags[end..].fill(false);
                } else {
                    spans.insert(start as u64..end as u64);
                    (start..end).for_each(|at| flags[at] = true);
                }
            }
        }
    }
}
