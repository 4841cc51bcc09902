//! The sending half of a link's byte stream: the records that are kept until the peer acknowledges
//! them, and the limits on their memory. Sequence numbers count bytes. It owns no socket.

use std::io::IoSlice;

use smallvec::SmallVec;

use super::record::{HEAD, Head};
use crate::btl::MESSAGE_OVERHEAD;
use crate::buffer::Buffer;
use crate::replay::{BadAck, SendWindow};

/// The most copied bytes that may be unacknowledged. Each record counts for
/// [`MESSAGE_OVERHEAD`] more than its length, so this also bounds the receiver's memory.
pub(super) const WINDOW: usize = 2 << 20;

/// The most bytes that may wait for the socket, and so stand ahead of an urgent frame.
const BACKLOG: u64 = 512 << 10;

/// A segment of copies takes no more records once it is this long.
const SEGMENT: usize = 32 << 10;

/// The most segments in one write.
const GATHER: usize = 8;

pub(super) enum Segment {
    /// Whole records, and how many there are.
    Copied(Vec<u8>, usize),
    /// A contiguous payload in the program's own memory.
    ZeroCopy(Buffer),
}

impl Segment {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Copied(bytes, _) => bytes,
            Self::ZeroCopy(buffer) => buffer.as_bytes().unwrap_or_default(),
        }
    }
}

#[derive(Default)]
struct Copies {
    /// Their bytes, plus [`MESSAGE_OVERHEAD`] for each record.
    weight: usize,
    /// Emptied segments, whose pages need not be faulted in again.
    spare: Vec<Vec<u8>>,
}

impl Copies {
    fn release(&mut self, segment: Segment) {
        if let Segment::Copied(mut bytes, records) = segment {
            self.weight -= bytes.len() + records * MESSAGE_OVERHEAD;
            bytes.clear();
            if self.spare.len() < 3 {
                self.spare.push(bytes);
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    pub window: SendWindow<Segment>,
    copies: Copies,
}

impl Outbox {
    /// Whether another frame may be added. An acknowledgement may always be added.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.copies.weight < WINDOW && self.unwritten() < BACKLOG
    }

    #[inline]
    pub fn unwritten(&self) -> u64 {
        self.window.unsent()
    }

    /// Frees the spare segments.
    pub fn shrink(&mut self) {
        self.copies.spare = Vec::new();
    }

    /// Adds a record, with a copy of its payload.
    #[inline]
    pub fn push(&mut self, head: Head, payload: &Buffer) {
        let Self { window, copies } = self;
        if !matches!(window.last_mut(), Some(Segment::Copied(last, _)) if last.len() < SEGMENT) {
            window.push(0, Segment::Copied(copies.spare.pop().unwrap_or_default(), 0));
        }
        let Some(Segment::Copied(last, records)) = window.last_mut() else { unreachable!() };
        let before = last.len();
        last.extend_from_slice(head.encode(&mut [0; HEAD]));
        payload.append_to(last);
        *records += 1;
        let len = last.len() - before;
        copies.weight += len + MESSAGE_OVERHEAD;
        window.extend_last(len as u64);
    }

    /// Adds a record whose contiguous payload is read from where it is, until it is acknowledged.
    pub fn push_zero_copy(&mut self, head: Head, payload: Buffer) {
        self.push(head, &Buffer::EMPTY);
        self.window.push(payload.len() as u64, Segment::ZeroCopy(payload));
    }

    /// The first few pieces of what is not written yet.
    #[inline]
    pub fn next_write(&self) -> SmallVec<[IoSlice<'_>; GATHER]> {
        let written = |start| self.window.cursor().saturating_sub(start) as usize;
        let pending = self.window.pending().take(GATHER);
        pending.map(|(start, segment)| IoSlice::new(&segment.bytes()[written(start)..])).collect()
    }

    /// Frees the first `count` bytes. False if so many were never written. A stale count does no
    /// harm, and is to be expected because a replay repeats acknowledgements too.
    pub fn acknowledge(&mut self, count: u64) -> bool {
        self.window.acknowledge(count, |done| self.copies.release(done)) != Err(BadAck::NeverSent)
    }

    /// Goes back to byte `count`, the first that the peer lacks. False if that count is impossible.
    pub fn resume_at(&mut self, count: u64) -> bool {
        self.window.resume_at(count, |done| self.copies.release(done)).is_ok()
    }
}
