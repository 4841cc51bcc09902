//! Sequence numbers and replay, for every protocol whose data must survive a lost connection or a
//! lost packet: the TCP and verbs transports, the control channel, and reliable datagrams.
//!
//! The sender numbers its data and keeps it until the receiver acknowledges it. An acknowledgement
//! is cumulative: it is the count of the units that have arrived in order. Each protocol chooses its
//! unit, such as a byte or a frame. This module does no I/O and knows no wire format.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::ops::Range;

/// Why an acknowledgement was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadAck {
    /// The peer has already acknowledged more than this.
    Stale,
    /// It covers units that were never sent.
    NeverSent,
}

/// The sending side. It keeps items, each of which covers a range of sequence numbers.
pub struct SendWindow<T> {
    /// The items that may have to be sent again, in the order of their numbers.
    kept: VecDeque<(Range<u64>, T)>,
    acknowledged: u64,
    end: u64,
    /// How many units before `end` are still to be sent, or to be sent again.
    unsent: u64,
    /// How far sending had got before the last rewind. The peer may acknowledge that much.
    high_water: u64,
}

impl<T> Default for SendWindow<T> {
    fn default() -> Self {
        Self { kept: VecDeque::new(), acknowledged: 0, end: 0, unsent: 0, high_water: 0 }
    }
}

impl<T> SendWindow<T> {
    /// The number that the next new unit will get.
    #[inline(always)]
    pub fn end(&self) -> u64 {
        self.end
    }

    /// How many units the peer has acknowledged.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// How many units wait to be sent.
    #[inline(always)]
    pub fn unsent(&self) -> u64 {
        self.unsent
    }

    /// The number of the next unit to send.
    #[inline(always)]
    pub fn cursor(&self) -> u64 {
        self.end - self.unsent
    }

    /// Whether no item is kept.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// Numbers an item of `len` units, and keeps it.
    #[inline]
    pub fn push(&mut self, len: u64, item: T) {
        self.kept.push_back((self.end..self.end + len, item));
        (self.end, self.unsent) = (self.end + len, self.unsent + len);
    }

    /// The newest item that is kept.
    #[inline]
    pub fn last_mut(&mut self) -> Option<&mut T> {
        self.kept.back_mut().map(|(_, item)| item)
    }

    /// Numbers `len` units that the caller has appended to the newest item.
    #[inline]
    pub fn extend_last(&mut self, len: u64) {
        (self.end, self.unsent) = (self.end + len, self.unsent + len);
        self.kept.back_mut().expect("an item has been pushed").0.end = self.end;
    }

    /// The items that are not completely sent, each with the number of its first unit.
    #[inline]
    pub fn pending(&self) -> impl Iterator<Item = (u64, &T)> {
        let cursor = self.cursor();
        let first = match self.kept.back() {
            Some((last, _)) if last.contains(&cursor) => self.kept.len() - 1,
            _ => self.kept.partition_point(|(numbers, _)| numbers.end <= cursor),
        };
        self.kept.range(first..).map(|(numbers, item)| (numbers.start, item))
    }

    /// Notes that the next `len` units have been sent.
    #[inline(always)]
    pub fn mark_sent(&mut self, len: u64) {
        self.unsent -= len;
    }

    /// Takes the peer's word that `count` units have arrived, and gives `release` each item that
    /// is no longer needed.
    pub fn acknowledge(&mut self, count: u64, mut release: impl FnMut(T)) -> Result<(), BadAck> {
        if count > self.high_water.max(self.cursor()) {
            return Err(BadAck::NeverSent);
        }
        let done = self.acknowledged.max(count);
        (self.acknowledged, self.unsent) = (done, self.unsent.min(self.end - done));
        while let Some((_, item)) = self.kept.pop_front_if(|(numbers, _)| numbers.end <= done) {
            release(item);
        }
        if count < done { Err(BadAck::Stale) } else { Ok(()) }
    }

    /// Goes back to the first unacknowledged unit. What was sent before may still arrive.
    pub fn rewind(&mut self) {
        self.high_water = self.high_water.max(self.cursor());
        self.unsent = self.end - self.acknowledged;
    }

    /// Goes back to `count`, which is exactly what the peer has received of a connection that is over.
    pub fn resume_at(&mut self, count: u64, release: impl FnMut(T)) -> Result<(), BadAck> {
        self.acknowledge(count, release)?;
        (self.unsent, self.high_water) = (self.end - count, count);
        Ok(())
    }

    /// Numbers `len` units that have been sent, and that a device keeps until they arrive. If the
    /// device fails, the caller must [`restore`](Self::restore) them.
    #[inline(always)]
    pub fn push_offloaded(&mut self, len: u64) {
        self.end += len;
    }

    /// Keeps an offloaded item of one unit, which may not have arrived. Any order will do.
    pub fn restore(&mut self, number: u64, item: T) {
        let at = self.kept.partition_point(|(numbers, _)| numbers.start < number);
        self.kept.insert(at, (number..number + 1, item));
    }

    /// Removes the oldest restored item, so that it can be offloaded again under its old number.
    pub fn take_restored(&mut self) -> Option<(u64, T)> {
        self.kept.pop_front().map(|(numbers, item)| (numbers.start, item))
    }
}

/// Where a sequence number falls at the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// The unit has been received before.
    Duplicate,
    /// It is the next in order.
    Next,
    /// An earlier unit is missing.
    Early,
}

/// The receiving side: how much has arrived in order, and how much of that the peer knows of.
#[derive(Default)]
pub struct ReceiveCounter {
    count: u64,
    acknowledged: u64,
}

impl ReceiveCounter {
    /// How many units have arrived in order.
    #[inline(always)]
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Counts `len` units that are known to be in order.
    #[inline(always)]
    pub fn advance(&mut self, len: u64) {
        self.count += len;
    }

    /// Says where a unit falls, and counts it if it is the next.
    #[inline(always)]
    pub fn accept(&mut self, number: u64) -> Arrival {
        match number.cmp(&self.count) {
            Ordering::Less => Arrival::Duplicate,
            Ordering::Greater => Arrival::Early,
            Ordering::Equal => {
                self.count += 1;
                Arrival::Next
            }
        }
    }

    /// The full number of a unit of which only the low 32 bits were sent. `None` for a duplicate.
    #[inline(always)]
    pub fn widen(&self, low_bits: u32) -> Option<u64> {
        let ahead = low_bits.wrapping_sub(self.count as u32) as i32;
        Some(self.count + u64::try_from(ahead).ok()?)
    }

    /// The acknowledgement to send, if at least `threshold` units have arrived since the last one.
    #[inline(always)]
    pub fn take_ack(&mut self, threshold: u64) -> Option<u64> {
        (self.count - self.acknowledged >= threshold).then(|| {
            self.acknowledged = self.count;
            self.count
        })
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[test]
    fn packets_arrive_once_and_in_order_through_loss_duplication_and_reordering() {
        for seed in 0..50 {
            let mut random = Rng::with_seed(seed);
            let (mut window, mut counter) = (SendWindow::default(), ReceiveCounter::default());
            (0..200).for_each(|item| window.push(1, item));
            let (mut packets, mut acks) = (Vec::new(), Vec::new());
            let (mut delivered, mut released) = (Vec::new(), Vec::new());
            while !window.is_empty() {
                let next = window.pending().next().map(|(number, &item)| (number, item));
                if let Some(packet) = next.filter(|_| packets.len() < 4) {
                    packets.extend(std::iter::repeat_n(packet, [0, 1, 1, 1, 2][random.usize(..5)]));
                    window.mark_sent(1);
                }
                if !packets.is_empty() && random.bool() {
                    let (number, item) = packets.remove(random.usize(..packets.len().min(2)));
                    delivered.extend((counter.accept(number) == Arrival::Next).then_some(item));
                    acks.extend(counter.take_ack(random.u64(..3)));
                }
                if !acks.is_empty() && random.u8(..3) == 0 {
                    let count = acks.swap_remove(random.usize(..acks.len()));
                    let expected = (count < window.acknowledged()).then_some(BadAck::Stale);
                    assert_eq!(window.acknowledge(count, |it| released.push(it)).err(), expected);
                }
                if random.u8(..10) == 0 {
                    window.rewind();
                }
                assert!(released.len() <= delivered.len(), "seed {seed}");
            }
            assert!(delivered.iter().copied().eq(0..200) && released == delivered, "seed {seed}");
        }
    }

    #[test]
    fn a_byte_stream_resumes_in_the_middle_of_an_item() {
        for seed in 0..50 {
            let mut random = Rng::with_seed(seed);
            let mut window = SendWindow::<Vec<u8>>::default();
            let (mut source, mut in_flight, mut received) = (Vec::new(), Vec::new(), Vec::new());
            while source.len() < 2000 || received.len() < source.len() {
                if source.len() < 2000 {
                    let bytes = Vec::from_iter((0..random.usize(1..20)).map(|_| random.u8(..)));
                    source.extend(&bytes);
                    if window.is_empty() || random.bool() {
                        window.push(0, Vec::new());
                    }
                    window.last_mut().unwrap().extend(&bytes);
                    window.extend_last(bytes.len() as u64);
                }
                let len = random.u64(..=window.unsent().min(30));
                let skip = window.pending().next().map_or(0, |(start, _)| window.cursor() - start);
                let bytes = window.pending().flat_map(|(_, item)| item).skip(skip as usize);
                in_flight.extend(bytes.take(len as usize).copied());
                window.mark_sent(len);
                received.extend(in_flight.drain(..random.usize(..=in_flight.len())));
                if random.u8(..4) == 0 {
                    in_flight.clear();
                    assert_eq!(window.resume_at(received.len() as u64, drop), Ok(()));
                }
            }
            assert_eq!(received, source, "seed {seed}");
        }
    }

    #[test]
    fn only_what_may_have_arrived_can_be_acknowledged() {
        let mut window = SendWindow::default();
        window.push(10, ());
        window.mark_sent(6);
        assert_eq!(window.acknowledge(7, drop), Err(BadAck::NeverSent));
        window.rewind();
        assert_eq!((window.acknowledge(4, drop), window.cursor()), (Ok(()), 4));
        assert_eq!(window.resume_at(3, drop), Err(BadAck::Stale));
        assert_eq!(window.resume_at(5, drop), Ok(()));
        assert_eq!(window.acknowledge(6, drop), Err(BadAck::NeverSent));
    }

    #[test]
    fn restored_items_come_back_in_order_without_those_that_arrived() {
        let mut window = SendWindow::default();
        window.push_offloaded(10);
        [7, 2, 9, 4].into_iter().for_each(|number| window.restore(number, ()));
        assert_eq!(window.acknowledge(3, drop), Ok(()));
        assert!(std::iter::from_fn(|| window.take_restored()).map(|it| it.0).eq([4, 7, 9]));
    }

    #[test]
    fn short_numbers_are_widened_across_their_wrap() {
        let mut counter = ReceiveCounter::default();
        counter.advance(u32::MAX.into());
        let widened = [u32::MAX - 1, u32::MAX, 2].map(|number| counter.widen(number));
        assert_eq!(widened, [None, Some(u32::MAX.into()), Some((1 << 32) + 2)]);
    }
}
