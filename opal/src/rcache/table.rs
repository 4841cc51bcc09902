//! Ranges of addresses with a value each, in order of use. Knows nothing of verbs or the kernel.

use std::ops::Range;

pub(super) struct Entry<T> {
    pub range: Range<usize>,
    pub value: T,
    used: u64,
}

/// Entries may overlap, but none lies inside another, so starts and ends are both in order.
pub(super) struct Table<T> {
    entries: Vec<Entry<T>>,
    bytes: usize,
    clock: u64,
}

fn inside(inner: &Range<usize>, outer: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl<T> Table<T> {
    pub fn new() -> Self {
        Self { entries: Vec::new(), bytes: 0, clock: 0 }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The sum of the entries' lengths.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// An entry that covers `range` and whose value `accepts` takes. It becomes the most recently
    /// used.
    #[inline]
    pub fn find(&mut self, range: &Range<usize>, accepts: impl Fn(&T) -> bool) -> Option<&T> {
        let after = self.entries.partition_point(|entry| entry.range.start <= range.start);
        let entry = (self.entries[..after].iter_mut().rev())
            .take_while(|entry| entry.range.end >= range.end)
            .find(|entry| accepts(&entry.value))?;
        self.clock += 1;
        entry.used = self.clock;
        Some(&entry.value)
    }

    /// Removes the entries that overlap `range` and are `chosen`.
    pub fn remove(&mut self, range: &Range<usize>, mut chosen: impl FnMut(&Entry<T>) -> bool) {
        let first = self.entries.partition_point(|entry| entry.range.end <= range.start);
        let count = self.entries[first..].partition_point(|entry| entry.range.start < range.end);
        for entry in self.entries.extract_if(first..first + count, |entry| chosen(entry)) {
            self.bytes -= entry.range.len();
        }
    }

    /// Removes the entries that cover `range` or lie inside it, and shows each to `removed`.
    pub fn remove_nested(&mut self, range: &Range<usize>, mut removed: impl FnMut(&T)) {
        self.remove(range, |entry| {
            let nested = inside(&entry.range, range) || inside(range, &entry.range);
            if nested {
                removed(&entry.value);
            }
            nested
        });
    }

    /// Adds an entry, in place of those that cover it or lie inside it.
    pub fn insert(&mut self, range: Range<usize>, value: T) {
        self.remove_nested(&range, |_| {});
        let at = self.entries.partition_point(|entry| entry.range.start < range.start);
        self.bytes += range.len();
        self.clock += 1;
        self.entries.insert(at, Entry { range, value, used: self.clock });
    }

    /// Removes the least recently used entry that is `idle`, and gives its length.
    pub fn evict(&mut self, idle: impl Fn(&T) -> bool) -> Option<usize> {
        let candidates = self.entries.iter().enumerate().filter(|(_, entry)| idle(&entry.value));
        let (oldest, _) = candidates.min_by_key(|(_, entry)| entry.used)?;
        let len = self.entries.remove(oldest).range.len();
        self.bytes -= len;
        Some(len)
    }
}
