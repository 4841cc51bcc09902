//! What a link has sent, kept until the peer acknowledges it. Every byte has a number: its place
//! in the stream. It owns no socket.

use std::collections::VecDeque;
use std::io::IoSlice;

use smallvec::SmallVec;

use super::record::{HEAD, Head};
use crate::btl::MESSAGE_OVERHEAD;
use crate::buffer::Buffer;

/// The most bytes of copies that may be unacknowledged. Each record counts for
/// [`MESSAGE_OVERHEAD`] more than its length, so this also bounds the receiver's memory.
pub(super) const WINDOW: usize = 2 << 20;

/// The most bytes that may wait for the socket, and so stand ahead of an urgent frame.
const BACKLOG: u64 = 512 << 10;

/// A segment of copies takes no more records once it is this long.
const SEGMENT: usize = 32 << 10;

/// The most pieces in one write.
const GATHER: usize = 8;

enum Segment {
    /// Whole records, and their number.
    Copied(Vec<u8>, usize),
    /// The program's own memory, which is contiguous.
    Lent(Buffer),
}

impl Segment {
    fn len(&self) -> usize {
        match self {
            Self::Copied(bytes, _) => bytes.len(),
            Self::Lent(buffer) => buffer.len(),
        }
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Copied(bytes, _) => bytes,
            Self::Lent(buffer) => buffer.as_bytes().unwrap_or_default(),
        }
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    segments: VecDeque<Segment>,
    /// The numbers of the first byte kept, of the first not yet written, and of the next to come.
    first: u64,
    written: u64,
    end: u64,
    acknowledged: u64,
    /// The bytes in copied segments, and the weight of their records.
    copied: usize,
    /// Emptied segments, whose pages need not be faulted in again.
    spare: Vec<Vec<u8>>,
}

impl Outbox {
    /// Whether another frame may be added. Acknowledgements always may.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.copied < WINDOW && self.unwritten() < BACKLOG
    }

    #[inline]
    pub fn unwritten(&self) -> u64 {
        self.end - self.written
    }

    /// The number of the next byte to come.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Whether the peer has all bytes before this number.
    pub fn has_delivered(&self, number: u64) -> bool {
        self.acknowledged >= number
    }

    /// Frees the memory that holds nothing.
    pub fn shrink(&mut self) {
        self.spare = Vec::new();
    }

    /// Adds a record, with a copy of its payload.
    #[inline]
    pub fn copy(&mut self, head: Head, payload: &Buffer) {
        if !matches!(self.segments.back(), Some(Segment::Copied(last, _)) if last.len() < SEGMENT) {
            self.segments.push_back(Segment::Copied(self.spare.pop().unwrap_or_default(), 0));
        }
        let Some(Segment::Copied(last, records)) = self.segments.back_mut() else { unreachable!() };
        let before = last.len();
        last.extend_from_slice(head.encode(&mut [0; HEAD]));
        payload.append_to(last);
        *records += 1;
        self.copied += last.len() - before + MESSAGE_OVERHEAD;
        self.end += (last.len() - before) as u64;
    }

    /// Adds a record whose contiguous payload is read from where it is, until it is acknowledged.
    pub fn lend(&mut self, head: Head, payload: Buffer) {
        self.copy(head, &Buffer::EMPTY);
        self.end += payload.len() as u64;
        self.segments.push_back(Segment::Lent(payload));
    }

    /// The start of what is not written yet.
    #[inline]
    pub fn next_write(&self) -> SmallVec<[IoSlice<'_>; GATHER]> {
        let (mut at, mut start) = (self.segments.len(), self.end);
        while start > self.written {
            at -= 1;
            start -= self.segments[at].len() as u64;
        }
        let mut skip = (self.written - start) as usize;
        let pieces = self.segments.range(at..).take(GATHER);
        pieces.map(|piece| IoSlice::new(&piece.bytes()[std::mem::take(&mut skip)..])).collect()
    }

    #[inline]
    pub fn wrote(&mut self, len: usize) {
        self.written += len as u64;
    }

    /// Forgets what the peer has received. False if it cannot have received that much.
    pub fn acknowledge(&mut self, number: u64) -> bool {
        if number > self.written {
            return false;
        }
        self.acknowledged = self.acknowledged.max(number);
        while let Some(done) = self.segments.pop_front_if(|s| self.first + s.len() as u64 <= number)
        {
            self.first += done.len() as u64;
            if let Segment::Copied(mut bytes, records) = done {
                self.copied -= bytes.len() + records * MESSAGE_OVERHEAD;
                bytes.clear();
                if self.spare.len() < 3 {
                    self.spare.push(bytes);
                }
            }
        }
        true
    }

    /// Goes back to the first byte that the peer lacks. False if that cannot be `number`.
    pub fn rewind(&mut self, number: u64) -> bool {
        let possible = number >= self.acknowledged && self.acknowledge(number);
        if possible {
            self.written = number;
        }
        possible
    }
}
