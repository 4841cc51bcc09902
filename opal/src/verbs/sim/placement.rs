//! The way from an adapter to its host's memory, on which the bytes of a write may be late.
//!
//! The adapter acknowledges a write before its bytes are in memory, as real ones do. Only a
//! completion at the same adapter, or a read or an atomic through it, shows that the bytes are
//! there.

use super::memory::Span;
use super::model::Model;

/// The steps by which the start of a write is late, and a write with relaxed ordering.
const LATE: u64 = 4;
const RELAXED: u64 = 200;

/// The bytes at the end of a write that overtake the rest.
const EARLY: usize = 16;

/// Bytes on their way to memory.
pub(super) struct Write {
    adapter: usize,
    relaxed: bool,
    span: Span,
    bytes: Vec<u8>,
    due: u64,
}

impl Model {
    /// Carries out a write that has reached `adapter`, into the region with this key.
    pub fn place(&mut self, adapter: usize, key: u32, span: Span, mut bytes: Vec<u8>) {
        if self.hardware(adapter).places_in_order {
            span.write(&bytes);
            return;
        }
        let relaxed = self.is_relaxed(key);
        if !relaxed {
            self.land_writes(|write| write.adapter == adapter && !write.relaxed);
            let end = bytes.split_off(bytes.len().saturating_sub(EARLY));
            span.after(bytes.len()).write(&end);
        }
        let due = self.clock + if relaxed { RELAXED } else { LATE };
        self.writes.push(Write { adapter, relaxed, span, bytes, due });
    }

    /// Puts in memory all that an adapter has accepted.
    pub fn finish_writes(&mut self, adapter: usize) {
        self.land_writes(|write| write.adapter == adapter);
    }

    pub fn land_due_writes(&mut self) {
        let clock = self.clock;
        self.land_writes(|write| write.due <= clock);
    }

    fn land_writes(&mut self, wanted: impl Fn(&Write) -> bool) {
        for write in self.writes.extract_if(.., |write| wanted(write)) {
            if write.span.is_mapped() {
                write.span.write(&write.bytes);
            }
        }
    }
}
