//! Batches: one request for many scattered blocks.
//!
//! The payload is a record for each run of blocks, and then the packed operand. The target gathers
//! the blocks, changes them and scatters them again, so an element may lie in several blocks.

use std::ops::ControlFlow;

use opal::buffer::Buffer;
use opal::datatype::{Datatype, Run};

use super::Change;
use super::area::Area;

/// The most bytes of elements in a batch. A record's length and count have 16 bits.
pub(crate) const MOST_DATA: usize = 32 << 10;

/// The size of a record: 8 bytes for the offset, 4 for the stride, and 2 each for the length and
/// the count.
const RECORD: usize = 16;

pub(crate) const LONGEST_PAYLOAD: usize = (RECORD + 1) * MOST_DATA;

pub(crate) struct Batch {
    pub area: u64,
    pub change: Change,
    /// How many bytes of the payload are records.
    pub records: usize,
    pub payload: Vec<u8>,
    pub old: Option<Buffer>,
}

/// The records that describe `len` packed bytes, from `offset` on, of an array at `base`.
pub(crate) fn records(base: u64, datatype: &Datatype, offset: usize, len: usize) -> Vec<u8> {
    assert!(len <= MOST_DATA);
    let mut bytes = Vec::new();
    let _ = datatype.runs::<()>(offset, len, |run| {
        let mut record = |offset: isize, stride: i32, count: usize| {
            bytes.extend(base.wrapping_add(offset as u64).to_le_bytes());
            bytes.extend(stride.to_le_bytes());
            bytes.extend([run.len as u16, count as u16].map(u16::to_le_bytes).as_flattened());
        };
        match i32::try_from(run.stride) {
            Ok(stride) => record(run.offset, stride, run.count),
            Err(_) => starts(run).for_each(|offset| record(offset, 0, 1)),
        }
        ControlFlow::Continue(())
    });
    bytes
}

/// The displacement of each block.
fn starts(run: Run) -> impl Iterator<Item = isize> {
    (0..run.count).map(move |index| run.at(index))
}

fn decode(record: &[u8; RECORD]) -> Run {
    let bits = u128::from_le_bytes(*record);
    let (len, count) = (usize::from((bits >> 96) as u16), usize::from((bits >> 112) as u16));
    Run { offset: bits as isize, stride: (bits >> 64) as i32 as isize, len, count }
}

/// How many bytes the records describe. Returns `None` if they are malformed or describe too many.
pub(crate) fn data_len(records: &[u8]) -> Option<usize> {
    let (records, []) = records.as_chunks() else { return None };
    records.iter().map(decode).try_fold(0, |total, run| {
        Some(total + run.bytes()).filter(|&sum| sum > total && sum <= MOST_DATA)
    })
}

/// The blocks of a batch, as runs. Each run's offsets are relative to the memory that it is paired
/// with.
pub(crate) struct Blocks(Vec<(Buffer, Run)>);

impl Blocks {
    /// Finds the blocks of records that [`data_len`] accepts. Returns `None` if any is outside the
    /// area.
    pub fn locate(area: &Area, records: &[u8]) -> Option<Self> {
        let mut found = Vec::with_capacity(records.len() / RECORD);
        for run in records.as_chunks().0.iter().map(decode) {
            let reach = run.stride * (run.count as isize - 1);
            let lowest = run.offset.wrapping_add(reach.min(0));
            if let Some(memory) = area.locate(lowest as u64, reach.unsigned_abs() + run.len) {
                found.push((memory, Run { offset: -reach.min(0), ..run }));
                continue;
            }
            // The blocks may lie in different pieces.
            for start in starts(run) {
                let block = Run::block(0, run.len);
                found.push((area.locate(start as u64, run.len)?, block));
            }
        }
        Some(Self(found))
    }

    /// Copies each run with `copy`, which gets its memory and its share of `packed`.
    fn each(&self, packed: &Buffer, copy: impl Fn(&Run, &Buffer, &Buffer)) {
        let mut done = 0;
        for (memory, run) in &self.0 {
            copy(run, memory, &packed.window(done, run.bytes()));
            done += run.bytes();
        }
    }

    fn scatter(&self, packed: &Buffer) {
        self.each(packed, |run, memory, packed| memory.scatter(run, packed));
    }

    /// Changes the `len` bytes of the blocks, and with `fetch` returns what they held.
    pub fn apply(&self, change: Change, operand: &Buffer, len: usize, fetch: bool) -> Vec<u8> {
        if !fetch && matches!(change, Change::Replace(_)) {
            self.scatter(operand);
            return Vec::new();
        }
        let mut bytes = vec![0; len];
        // SAFETY: the buffer is not used once the vector has moved.
        let packed = unsafe { Buffer::bytes(bytes.as_mut_ptr(), len) };
        self.each(&packed, |run, memory, packed| memory.gather(run, packed));
        if matches!(change, Change::Read(_)) {
            return bytes;
        }
        let old = if fetch { packed.to_vec() } else { Vec::new() };
        change.apply_locked(&packed, operand);
        self.scatter(&packed);
        old
    }
}
