//! A ring of frames from one process to another. It knows nothing of doorbells or of sleeping.
//!
//! A frame takes one slot, which is one cache line, and the writer stores the slot's stamp last. So
//! a short message costs the reader one cache miss. Longer payloads lie in a separate data area,
//! because in the slots a payload from the last lap could be mistaken for a stamp. The reader
//! publishes its position only after each quarter of the ring, and the writer looks at that
//! position only when it seems to be out of room.

use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::cells::Cells;
use super::segment::CachePadded;
use super::stores::StoreTuner;
use crate::btl::frame::{Frame, FrameKey, Header, SHORT_PAYLOAD, WHOLE_PAYLOAD};
use crate::buffer::Buffer;
use crate::sys::cache::{self, LINE};
use crate::sys::copy::Store;
use crate::sys::memfd::Mapping;
use crate::sys::sync::{AtomicBool, AtomicU32, note_read, note_write};

/// The longest fragment. Longer ones overlap the two copies less, and gain nothing.
const FRAGMENT: usize = 32 << 10;

/// The fixed cost of a frame, including the fence after a streamed one, as the number of bytes that
/// could be copied in the same time.
const OVERHEAD: usize = 4 << 10;

/// The longest payload whose lines the reader prefetches while it waits for the frame.
const FETCHED_EARLY: u32 = 512;

/// The longest payload whose fragments go in cells. A longer one would push the cells out of the
/// cache before it ends.
const LONGEST_IN_CELLS: usize = 128 << 10;

const SHORT: u8 = 0;

/// The sizes of a ring, both powers of two.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) slots: usize,
    pub(super) data: usize,
}

impl Shape {
    pub(super) fn cell(&self) -> usize {
        (self.data / 8).min(FRAGMENT)
    }

    pub(super) fn len(&self) -> usize {
        size_of::<Control>() + self.slots * LINE + self.data
    }
}

#[repr(C)]
struct Control {
    /// The slots and the bytes of data that the reader is done with.
    read: CachePadded<[AtomicU32; 2]>,
    /// Whether the reader polls this ring. If not, the writer rings its doorbell.
    watched: CachePadded<AtomicBool>,
    /// Whether the reader has sent a frame the other way that the writer must poll for, even if the
    /// writer's program only sends.
    poll_requested: CachePadded<AtomicBool>,
    /// Whether the writer has frames that found no room.
    backlog: CachePadded<AtomicBool>,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Full {
    words: [[u8; 8]; 3],
    len: u32,
    /// The cell that holds the payload, or [`IN_RING`].
    cell: u8,
}

const IN_RING: u8 = u8::MAX;

#[repr(C)]
union Body {
    short: [u8; SHORT_PAYLOAD],
    full: Full,
}

#[repr(C, align(64))]
struct Slot {
    key: FrameKey,
    body: Body,
    /// From the low end: a short frame's length (8 bits), the kind (8), the frame's number (16).
    stamp: AtomicU32,
}

const _: () = assert!(size_of::<Slot>() == LINE && WHOLE_PAYLOAD <= OVERHEAD);

/// The ring's addresses and sizes, and the position that one end keeps for itself. Positions wrap.
struct End {
    control: NonNull<Control>,
    slots: NonNull<Slot>,
    data: NonNull<u8>,
    slot_mask: u32,
    data_len: u32,
    frames: u32,
    bytes: u32,
    _mapping: Arc<Mapping>,
}

// SAFETY: an end is used by one thread at a time, and the stamps order it against the other end.
unsafe impl Send for End {}

impl End {
    fn new(mapping: &Arc<Mapping>, offset: usize, shape: Shape) -> Self {
        assert!(shape.slots.is_power_of_two() && (4..1 << 16).contains(&shape.slots));
        assert!(shape.data.is_power_of_two() && (4 * OVERHEAD..1 << 30).contains(&shape.data));
        assert!(offset.is_multiple_of(align_of::<Control>()));
        let slots = offset + size_of::<Control>();
        Self {
            control: mapping.range(offset, size_of::<Control>()).cast(),
            slots: mapping.range(slots, shape.slots * LINE).cast(),
            data: mapping.range(slots + shape.slots * LINE, shape.data),
            slot_mask: shape.slots as u32 - 1,
            data_len: shape.data as u32,
            frames: 0,
            bytes: 0,
            _mapping: Arc::clone(mapping),
        }
    }

    #[inline(always)]
    fn control(&self) -> &Control {
        // SAFETY: it is aligned, atomic, and inside the mapping that this end keeps.
        unsafe { self.control.as_ref() }
    }

    #[inline(always)]
    fn slot(&self) -> *mut Slot {
        self.slots.as_ptr().wrapping_add((self.frames & self.slot_mask) as usize)
    }

    #[inline(always)]
    fn stamp(&self) -> &AtomicU32 {
        // SAFETY: the slot is inside the mapping, and this borrows only its atomic field.
        unsafe { &(*self.slot()).stamp }
    }

    /// Where the next payload of `len` bytes lies, and the position after it. A payload starts on
    /// a line and never wraps. `len` is at most a quarter of the data area.
    #[inline(always)]
    fn locate_payload(&self, len: u32) -> (*mut u8, u32) {
        let padded = len.next_multiple_of(LINE as u32);
        let at = self.bytes & (self.data_len - 1);
        let (at, skipped) =
            if at + padded > self.data_len { (0, self.data_len - at) } else { (at, 0) };
        (self.data.as_ptr().wrapping_add(at as usize), self.bytes.wrapping_add(skipped + padded))
    }
}

pub(super) struct Producer {
    end: End,
    /// The positions up to which there was room at the last look.
    frame_limit: u32,
    byte_limit: u32,
    stores: StoreTuner,
}

impl Producer {
    pub(super) fn new(mapping: &Arc<Mapping>, offset: usize, shape: Shape) -> Self {
        let (end, stores) = (End::new(mapping, offset, shape), StoreTuner::default());
        Self { frame_limit: end.slot_mask + 1, byte_limit: end.data_len, stores, end }
    }

    #[inline(always)]
    fn look_for_room(&mut self) {
        // Pairs with the releases in `Consumer::publish`.
        let [frames, bytes] = &self.end.control().read.0;
        self.frame_limit = frames.load(Acquire).wrapping_add(self.end.slot_mask + 1);
        self.byte_limit = bytes.load(Acquire).wrapping_add(self.end.data_len);
    }

    #[inline(always)]
    fn has_room(&self, up_to_byte: u32) -> bool {
        self.end.frames != self.frame_limit && self.byte_limit.wrapping_sub(up_to_byte) as i32 >= 0
    }

    #[inline(always)]
    fn commit(
        &mut self,
        key: FrameKey,
        (kind, short_len): (u8, usize),
        fill: impl FnOnce(&mut Body),
    ) {
        let (slot, number) = (self.end.slot(), self.end.frames.wrapping_add(1));
        note_write(slot);
        // SAFETY: the caller has seen room, so the reader is done with this slot, and will not look
        // past its stamp until that is stored.
        unsafe {
            (*slot).key = key;
            fill(&mut (*slot).body);
            // Pairs with the acquire in `Consumer::peek`.
            (*slot).stamp.store(number << 16 | u32::from(kind) << 8 | short_len as u32, Release);
        }
        self.end.frames = number;
    }

    /// Starts to take a coming slot from the reader's cache.
    #[inline(always)]
    pub(super) fn prefetch_slot(&self) {
        let index = self.end.frames.wrapping_add(2) & self.end.slot_mask;
        cache::claim(self.end.slots.as_ptr().wrapping_add(index as usize));
    }

    /// Looks at the reader's position, if a push from a payload of `total` bytes would need that.
    #[inline(always)]
    pub(super) fn refresh(&mut self, total: usize) {
        if !self.has_room(self.end.locate_payload(self.fragment(total).min(total) as u32).1) {
            self.look_for_room();
        }
    }

    #[inline(always)]
    pub(super) fn push_short(&mut self, key: FrameKey, payload: &Buffer) -> bool {
        if self.end.frames == self.frame_limit {
            return false;
        }
        self.commit(
            key,
            (SHORT, payload.len()),
            #[inline(always)]
            |body| {
                // SAFETY: any bytes are a valid array.
                payload.read(0, &mut unsafe { &mut body.short }[..payload.len()]);
            },
        );
        true
    }

    /// The fragment length for a payload of `total` bytes. Shorter fragments overlap the writer's
    /// copy with the reader's more, but each has a fixed cost. The square root balances the two.
    #[inline]
    fn fragment(&self, total: usize) -> usize {
        if total <= OVERHEAD {
            return OVERHEAD;
        }
        let longest = FRAGMENT.min(self.end.data_len as usize / 4);
        let count = ((total / OVERHEAD) as f32).sqrt() as usize;
        total.div_ceil(count.max(total.div_ceil(longest))).next_multiple_of(LINE)
    }

    #[inline(always)]
    pub(super) fn push(
        &mut self,
        cells: &mut Cells,
        header: &Header,
        payload: &Buffer,
        at: usize,
    ) -> Option<usize> {
        assert_ne!(header.kind, SHORT);
        let len = self.fragment(payload.len()).min(payload.len() - at);
        let (data, after) = self.end.locate_payload(len as u32);
        if !self.has_room(after) {
            return None;
        }
        let may_use_cell = len > FETCHED_EARLY as usize
            && payload.len() <= LONGEST_IN_CELLS
            && (payload.len() <= OVERHEAD || self.stores.allows_cached());
        let cell = may_use_cell.then(|| cells.take(len)).flatten();
        let data = cell.map_or(data, |cell| cells.address(cell, len));
        note_write(data);
        // SAFETY: the range is inside the data area or our cell, and the reader is done with it.
        let out = unsafe { slice::from_raw_parts_mut(data, len) };
        if cell.is_some() {
            payload.share(at, out, Store::Cached);
        } else {
            match len <= FETCHED_EARLY as usize {
                // A waiting reader would fetch claimed lines back before they have been written.
                true => payload.read(at, out),
                false => self.stores.write(len, |store| payload.share(at, out, store)),
            }
            self.end.bytes = after;
        }
        let (words, cell) = (header.words.map(u64::to_ne_bytes), cell.unwrap_or(IN_RING));
        let full = Full { words, len: len as u32, cell };
        self.commit(header.key, (header.kind, 0), |body| body.full = full);
        Some(len)
    }

    #[inline(always)]
    pub(super) fn is_watched(&self) -> bool {
        self.end.control().watched.0.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn is_poll_requested(&self) -> bool {
        self.end.control().poll_requested.0.load(Relaxed)
    }

    pub(super) fn set_backlog(&self, backlog: bool) {
        self.end.control().backlog.0.store(backlog, Relaxed);
    }
}

/// What came of offering a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    /// No frame has arrived.
    Empty,
    /// The frame was left in place.
    Declined,
    /// The frame was taken.
    Taken,
}

pub(super) struct Consumer {
    end: End,
    /// The positions at which the present quarter ends, and the reader publishes its position.
    frame_mark: u32,
    byte_mark: u32,
    /// The number of cache lines in the last payload, if it was short. A reader that waits
    /// prefetches as many lines of the next payload, so that they arrive together with their slot.
    expected: u32,
}

impl Consumer {
    pub(super) fn new(mapping: &Arc<Mapping>, offset: usize, shape: Shape) -> Self {
        let end = End::new(mapping, offset, shape);
        Self { frame_mark: (end.slot_mask + 1) / 4, byte_mark: end.data_len / 4, expected: 0, end }
    }

    /// The stamp of the next frame, if it has arrived.
    #[inline(always)]
    fn peek(&self) -> Option<u32> {
        let stamp = self.end.stamp().load(Acquire);
        ((stamp >> 16) as u16 == self.end.frames.wrapping_add(1) as u16).then_some(stamp)
    }

    #[inline(always)]
    pub(super) fn has_frame(&self) -> bool {
        self.peek().is_some()
    }

    /// Takes the next frame if it is a short one with this key that fits `into`, and gives its
    /// length. `made_room` runs when the writer has been told of more room.
    #[inline(always)]
    pub(super) fn take_short(
        &mut self,
        key: FrameKey,
        into: &Buffer,
        made_room: impl FnOnce(),
    ) -> Option<usize> {
        let slot = self.end.slot();
        // The low 16 bits hold the kind above the length, so any other kind gives too long a
        // length.
        let len = usize::from(self.peek()? as u16);
        note_read(slot);
        // SAFETY: the stamp says that the writer is done with the slot, until we publish.
        let (found, short) = unsafe { ((*slot).key, &(*slot).body.short) };
        let bytes = short.get(..len).filter(|_| found == key && len <= into.len())?;
        into.write(0, bytes);
        self.end.frames = self.end.frames.wrapping_add(1);
        if self.end.frames == self.frame_mark {
            self.publish();
            made_room();
        }
        Some(len)
    }

    /// Shows the next frame to `take`, and moves past it if that returns true. `made_room` runs
    /// when the writer has been told of more room.
    #[inline(always)]
    pub(super) fn offer(
        &mut self,
        cells: &mut Cells,
        take: impl FnOnce(Frame<'_>) -> bool,
        made_room: impl FnOnce(),
    ) -> Offer {
        let Some(stamp) = self.peek() else {
            let next = self.end.locate_payload(0).0;
            (0..self.expected as usize)
                .for_each(|line| cache::fetch(next.wrapping_add(line * LINE)));
            return Offer::Empty;
        };
        note_read(self.end.slot());
        // SAFETY: the stamp says that the writer is done with the slot, until we publish.
        let (key, body) = unsafe { ((*self.end.slot()).key, &(*self.end.slot()).body) };
        let (frame, after, cell) = match (stamp >> 8) as u8 {
            SHORT => {
                // SAFETY: any bytes are a valid array.
                let short = unsafe { &body.short };
                (Frame::Short(key, &short[..usize::from(stamp as u8)]), self.end.bytes, IN_RING)
            }
            kind => {
                // SAFETY: any bytes are a valid `Full`.
                let Full { words, len, cell } = unsafe { body.full };
                assert!(len <= self.end.data_len / 4, "a shared ring has been overwritten");
                let (data, after) = match cell {
                    IN_RING => self.end.locate_payload(len),
                    cell => (cells.address(cell, len as usize), self.end.bytes),
                };
                self.expected = if len <= FETCHED_EARLY { len.div_ceil(LINE as u32) } else { 0 };
                // SAFETY: the range is inside the data area or the cell; the stamp covers it too.
                let payload = unsafe { slice::from_raw_parts(data, len as usize) };
                let header = Header { kind, key, words: words.map(u64::from_ne_bytes) };
                (Frame::Full(header, payload), after, cell)
            }
        };
        if !take(frame) {
            return Offer::Declined;
        }
        if cell != IN_RING {
            cells.keep(cell);
        }
        self.end.frames = self.end.frames.wrapping_add(1);
        self.end.bytes = after;
        if self.end.frames == self.frame_mark || after.wrapping_sub(self.byte_mark) as i32 >= 0 {
            self.publish();
            made_room();
        }
        Offer::Taken
    }

    #[inline(always)]
    fn publish(&mut self) {
        let [frames, bytes] = &self.end.control().read.0;
        frames.store(self.end.frames, Release);
        bytes.store(self.end.bytes, Release);
        self.frame_mark = self.end.frames.wrapping_add((self.end.slot_mask + 1) / 4);
        self.byte_mark = self.end.bytes.wrapping_add(self.end.data_len / 4);
    }

    pub(super) fn set_watched(&self, watched: bool) {
        self.end.control().watched.0.store(watched, Relaxed);
    }

    pub(super) fn request_poll(&self, requested: bool) {
        self.end.control().poll_requested.0.store(requested, Relaxed);
    }

    pub(super) fn writer_has_backlog(&self) -> bool {
        self.end.control().backlog.0.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::super::cells::CELLS;
    use super::*;
    use crate::sys::memfd;

    /// One process's ends, and what it has yet to receive.
    struct Side(Producer, Consumer, Cells, VecDeque<(Header, std::ops::Range<usize>)>);

    #[test]
    fn frames_arrive_whole_and_in_order_and_a_drained_ring_has_room() {
        let shape = Shape { slots: 8, data: 64 << 10 };
        let (second, cells) = (shape.len(), 2 * shape.len());
        let len = cells + CELLS * shape.cell();
        let mapping = Arc::new(Mapping::new(&memfd::create(len).unwrap(), len).unwrap());
        let mut sides = [(0, second), (second, 0)].map(|(out, back)| {
            let cells = Cells::new(&mapping, cells, shape.cell(), out == 0);
            let producer = Producer::new(&mapping, out, shape);
            Side(producer, Consumer::new(&mapping, back, shape), cells, VecDeque::new())
        });
        let mut random = fastrand::Rng::with_seed(2);
        let mut source: Vec<u8> = (0..80_000).map(|_| random.u8(..)).collect();
        // Enough frames for the numbers in the stamps to wrap.
        for step in 0..400_000 {
            if random.bool() {
                sides.swap(0, 1);
            }
            let [Side(producer, consumer, cells, due), Side(.., in_flight)] = &mut sides;
            if random.bool() {
                let len = random.usize(..=[SHORT_PAYLOAD, 3000, 70_000][step % 3]);
                let from = random.usize(..10_000);
                // SAFETY: the range is inside `source`, and the buffer is gone after the push.
                let payload = unsafe { Buffer::bytes(source.as_mut_ptr().add(from), len) };
                let header = Header { kind: 7, key: [step as u64, 1], words: [2, 3, len as u64] };
                producer.refresh(len);
                let sent = match len <= SHORT_PAYLOAD {
                    true => producer.push_short(header.key, &payload).then_some(len),
                    false => producer.push(cells, &header, &payload, 0),
                };
                assert!(sent.is_some() || !in_flight.is_empty());
                assert!(len > WHOLE_PAYLOAD || sent.is_none_or(|sent| sent == len));
                in_flight.extend(sent.map(|sent| (header, from..from + sent)));
            } else {
                let expected = due.pop_front();
                let check = |frame: Frame<'_>| {
                    let (header, range) = expected.clone().unwrap();
                    match frame {
                        Frame::Short(key, got) => key == header.key && got == &source[range],
                        Frame::Full(found, got) => found == header && got == &source[range],
                    }
                };
                let outcome = if expected.is_some() { Offer::Taken } else { Offer::Empty };
                assert_eq!(consumer.offer(cells, check, || {}), outcome);
            }
        }
    }
}
