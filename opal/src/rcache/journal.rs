//! The ranges that have lost their pages, from one writer to any number of readers.
//!
//! The writer never waits, locks or allocates. A reader that falls too far behind is told that
//! everything has changed.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread;
use std::time::Duration;

pub(super) const SLOTS: u64 = 1024;

pub(super) struct Journal {
    /// A counter that is odd while the writer may know of a change that it has not yet written.
    sequence: AtomicU64,
    written: AtomicU64,
    slots: [[AtomicUsize; 2]; SLOTS as usize],
}

impl Journal {
    pub fn new() -> Self {
        let slots = [const { [AtomicUsize::new(0), AtomicUsize::new(0)] }; _];
        Self { sequence: AtomicU64::new(0), written: AtomicU64::new(0), slots }
    }

    /// Writes what `collect` returns. A reader that comes after `collect` has begun waits for it.
    pub fn write<I: Iterator<Item = Range<usize>>>(&self, collect: impl FnOnce() -> I) {
        self.sequence.fetch_add(1, SeqCst);
        for range in collect() {
            let [start, end] = &self.slots[(self.written.load(SeqCst) % SLOTS) as usize];
            start.store(range.start, SeqCst);
            end.store(range.end, SeqCst);
            self.written.fetch_add(1, SeqCst);
        }
        self.sequence.fetch_add(1, SeqCst);
    }

    /// Gives `changed` every range from `cursor` on, and moves the cursor past them.
    #[inline]
    pub fn read(&self, cursor: &mut u64, changed: impl FnMut(Range<usize>)) {
        let sequence = self.sequence.load(SeqCst);
        if sequence % 2 == 1 || self.written.load(SeqCst) != *cursor {
            self.catch_up(sequence, cursor, changed);
        }
    }

    #[cold]
    fn catch_up(&self, sequence: u64, cursor: &mut u64, mut changed: impl FnMut(Range<usize>)) {
        // This sleeps instead of spinning, because a bound rank shares its core with the writer.
        while sequence % 2 == 1 && self.sequence.load(SeqCst) == sequence {
            thread::sleep(Duration::from_micros(1));
        }
        let written = self.written.load(SeqCst);
        for at in *cursor..written {
            let [start, end] = &self.slots[(at % SLOTS) as usize];
            let range = start.load(SeqCst)..end.load(SeqCst);
            if self.written.load(SeqCst) - at >= SLOTS {
                changed(0..usize::MAX);
                break;
            }
            changed(range);
        }
        *cursor = written;
    }
}
