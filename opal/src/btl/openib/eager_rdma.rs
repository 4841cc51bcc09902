//! Rings into which a frequent peer writes its small frames, which spares a receive request and a
//! completion for each.
//!
//! A frame ends where its slot does, with a checksum, its length and a stamp. The stamp says that it
//! has begun to arrive, and the checksum that it is whole: few devices promise to place a write's
//! bytes in order, and none where the processor or relaxed ordering on the bus may change that.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering, fence};

use siphasher::sip::SipHasher13;

use super::head::Control;
use super::slots::SMALL;
use crate::verbs::{Access, Domain, Pool, Remote};

const CHECKSUM: usize = size_of::<u64>();
pub(super) const TRAILER: usize = CHECKSUM + size_of::<u32>();

/// The longest frame that fits a slot.
pub(super) const LONGEST: usize = SMALL - TRAILER;

/// The stamp of the frame at a head index. It differs from the last lap's, and from fresh memory.
#[inline(always)]
fn stamp(head: u64) -> u16 {
    head.wrapping_add(1) as u16
}

/// The checksum covers the head index and the length, so that no frame of another lap can pass.
#[inline]
fn checksum(head: u64, frame: &[u8]) -> [u8; CHECKSUM] {
    SipHasher13::new_with_keys(head, 0).hash(frame).to_le_bytes()
}

pub(super) struct RingReader {
    pool: Pool,
    head: u64,
    reported: u64,
    /// Whether the peer has been told that we poll it.
    pub open: bool,
}

impl RingReader {
    pub fn new(domain: &Arc<Domain>, slots: u32) -> io::Result<(Self, Control)> {
        let pool = Pool::new(domain, slots as usize, SMALL, Access::REMOTE_WRITE)?;
        let (address, rkey) = (pool.region().address() as u64, pool.region().rkey());
        let reader = Self { pool, head: 0, reported: 0, open: true };
        Ok((reader, Control::Ring { address, rkey, slots }))
    }

    /// Copies out the next frame, if all of it has arrived, and returns it.
    #[inline]
    pub fn take<'a>(&mut self, out: &'a mut [u8; LONGEST]) -> Option<&'a [u8]> {
        let end = self.pool.slot(self.head as usize % self.pool.slots()).wrapping_add(LONGEST);
        // SAFETY: the word is aligned, and is the slot's last.
        let word = unsafe { AtomicU32::from_ptr(end.add(CHECKSUM).cast()) };
        let trailer = u32::from_le(word.load(Ordering::Acquire));
        if (trailer >> 16) as u16 != stamp(self.head) {
            return None;
        }
        let out = &mut out[..usize::from(trailer as u16).min(LONGEST)];
        // SAFETY: both ranges are inside the slot. The device may still be writing them, so only the
        // copy is used, and the fence keeps the compiler from reading the slot in its place.
        let sum = unsafe {
            std::ptr::copy_nonoverlapping(end.sub(out.len()), out.as_mut_ptr(), out.len());
            end.cast::<[u8; CHECKSUM]>().read()
        };
        fence(Ordering::Acquire);
        if sum != checksum(self.head, out) {
            return None;
        }
        self.head += 1;
        Some(out)
    }

    /// How many slots have been read, which is about to be sent to the peer.
    #[inline]
    pub fn report(&mut self) -> u16 {
        self.reported = self.head;
        self.head as u16
    }

    /// Whether the slot just read leaves half the ring unreported, which calls for a `RingRead`.
    #[inline]
    pub fn is_report_due(&self) -> bool {
        self.head - self.reported == self.pool.slots() as u64 / 2
    }
}

pub(super) struct RingWriter {
    start: Remote,
    slots: u64,
    head: u64,
    read: u64,
    pub open: bool,
}

impl RingWriter {
    pub fn new(start: Remote, slots: u32) -> Self {
        Self { start, slots: u64::from(slots).min(1 << 15), head: 0, read: 0, open: true }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.open && self.head - self.read < self.slots
    }

    /// Takes the peer's report. One that another has overtaken is ignored.
    #[inline]
    pub fn note_read(&mut self, read: u16) {
        let more = u64::from(read.wrapping_sub(self.read as u16));
        if more <= self.head - self.read {
            self.read += more;
        }
    }

    /// Adds the trailer to the frame of `len` bytes in `slot`, and says where the two go.
    #[inline]
    pub fn seal(&mut self, slot: &mut [u8], len: usize) -> Remote {
        let trailer = u32::from(stamp(self.head)) << 16 | len as u32;
        let (frame, rest) = slot.split_at_mut(len);
        rest[..CHECKSUM].copy_from_slice(&checksum(self.head, frame));
        rest[CHECKSUM..TRAILER].copy_from_slice(&trailer.to_le_bytes());
        let offset = self.head % self.slots * SMALL as u64 + (LONGEST - len) as u64;
        self.head += 1;
        Remote { address: self.start.address.wrapping_add(offset), ..self.start }
    }
}
