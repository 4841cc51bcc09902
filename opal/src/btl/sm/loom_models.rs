//! Loom's models of the ring and the doorbell. See "Concurrency" in `docs/testing.md`.

use std::sync::LazyLock;

use loom::thread::{spawn, yield_now};

use super::cells::{CELLS, Cells};
use super::ring::{Consumer, Producer, Shape};
use super::*;
use crate::btl::frame::{Header, SHORT_PAYLOAD};
use crate::sys::memfd::Mapping;
use crate::sys::sync::{check, note_read};

/// The smallest data area. Four of the longest fragments fill it.
const DATA: usize = 16 << 10;

/// One process's ends of the two rings of a pair.
struct Side {
    producer: Producer,
    consumer: Consumer,
    cells: Cells,
}

impl Side {
    fn pair(slots: usize) -> [Self; 2] {
        let shape = Shape { slots, data: DATA };
        let (second, cells) = (shape.len(), 2 * shape.len());
        let len = cells + CELLS * shape.cell();
        let mapping = Arc::new(Mapping::new(&memfd::create(len).unwrap(), len).unwrap());
        [(0, second), (second, 0)].map(|(out, back)| Self {
            producer: Producer::new(&mapping, out, shape),
            consumer: Consumer::new(&mapping, back, shape),
            cells: Cells::new(&mapping, cells, shape.cell(), out == 0),
        })
    }

    /// Sends `len` bytes of the value `number` in one frame, as soon as there is room.
    fn send(&mut self, number: u8, len: usize) {
        let header = Header { kind: 1, key: [number.into(), 0], words: [0; 3] };
        let mut bytes = vec![number; len];
        // SAFETY: the vector outlives the buffer.
        let payload = unsafe { Buffer::bytes(bytes.as_mut_ptr(), len) };
        loop {
            self.producer.refresh(len);
            if match len <= SHORT_PAYLOAD {
                true => self.producer.push_short(header.key, &payload),
                false => self.producer.push(&mut self.cells, &header, &payload, 0).is_some(),
            } {
                return;
            }
            yield_now();
        }
    }

    /// Waits for the next frame, checks that [`Side::send`] made it from these arguments, and gives
    /// the address at which its payload lay.
    fn receive(&mut self, number: u8, len: usize) -> usize {
        let mut address = 0;
        let mut take = |frame: Frame<'_>| {
            let (Frame::Short(key, bytes) | Frame::Full(Header { key, .. }, bytes)) = frame;
            note_read(bytes.as_ptr());
            assert!(key == [number.into(), 0] && bytes == vec![number; len]);
            address = bytes.as_ptr().addr();
            true
        };
        while self.consumer.offer(&mut self.cells, &mut take, || {}) == Offer::Empty {
            yield_now();
        }
        address
    }

    /// Waits for a frame of one byte, and takes it by the fast path of a short receive.
    fn receive_short(&mut self, number: u8) {
        let mut byte = !number;
        // SAFETY: the byte outlives the buffer's last use.
        let into = unsafe { Buffer::bytes(&raw mut byte, 1) };
        while self.consumer.take_short([number.into(), 0], &into, || {}).is_none() {
            yield_now();
        }
        assert_eq!(byte, number);
    }
}

#[test]
fn a_frame_is_read_only_after_all_of_it_is_written() {
    check(3, || {
        let [mut writer, mut reader] = Side::pair(64);
        let writer = spawn(move || (0..).zip([1, 1, 100]).for_each(|(n, len)| writer.send(n, len)));
        reader.receive_short(0);
        reader.receive(1, 1);
        reader.receive(2, 100);
        writer.join().unwrap();
    });
}

#[test]
fn a_slot_is_used_again_only_after_it_is_read() {
    check(3, || {
        let [mut writer, mut reader] = Side::pair(4);
        (0..4).for_each(|number| writer.send(number, 1));
        let writer = spawn(move || (4..6).for_each(|number| writer.send(number, 1)));
        reader.receive_short(0);
        reader.receive(1, 1);
        writer.join().unwrap();
        (2..6).for_each(|number| reader.receive_short(number));
    });
}

#[test]
fn the_data_area_is_used_again_only_after_it_is_read() {
    check(3, || {
        let [mut writer, mut reader] = Side::pair(64);
        (0..4).for_each(|number| writer.send(number, DATA / 4));
        let writer = spawn(move || (4..6).for_each(|number| writer.send(number, DATA / 4)));
        let first = [0, 1].map(|number| reader.receive(number, DATA / 4));
        writer.join().unwrap();
        assert_eq!([2, 3, 4, 5].map(|number| reader.receive(number, DATA / 4))[2..], first);
    });
}

#[test]
fn a_cell_goes_back_and_forth_with_its_frames() {
    check(3, || {
        let [mut one, mut other] = Side::pair(4);
        let other = spawn(move || {
            let cell = other.receive(0, 1024);
            other.send(1, 1024);
            assert_eq!(other.receive(2, 1024), cell);
            cell
        });
        one.send(0, 1024);
        let cell = one.receive(1, 1024);
        one.send(2, 1024);
        assert_eq!(other.join().unwrap(), cell);
    });
}

/// Rank 0's transport on a host of `N + 1` ranks, and the ports that lead to it from the others.
fn host<const N: usize>() -> (Sm, [Port; N]) {
    static ADDRESS: LazyLock<Address> = LazyLock::new(|| Contact::open([0; 16]).unwrap().address());
    let layout = Layout::new(N + 1);
    let segment = Segment::map(&memfd::create(layout.len()).unwrap(), layout).unwrap();
    let sm = Sm {
        ports: (0..=N).map(|peer| Some(Port::new(&segment, 0, peer, *ADDRESS, false))).collect(),
        port_indices: (0..=N as u32).collect(),
        doorbell: Some(segment.doorbell(0)),
        ..Sm::default()
    };
    (sm, std::array::from_fn(|index| Port::new(&segment, index + 1, 0, *ADDRESS, false)))
}

fn send(port: &mut Port) {
    assert!(port.send_short([0; 2], &Buffer::EMPTY));
}

/// Receives `count` frames as the engine does once it has stopped spinning. A sleep never times out.
fn sleep_for_frames(sm: &mut Sm, mut count: usize) {
    while count > 0 {
        sm.prepare_to_sleep();
        if !sm.poll(|_, _| count -= 1) {
            sm.doorbell().unwrap().sleep(Duration::MAX);
        }
        sm.finish_sleep();
    }
}

#[test]
fn no_wake_up_is_lost_when_peers_ring_a_rank_that_is_falling_asleep() {
    check(2, || {
        let (mut sm, ports) = host::<2>();
        let writers = ports.map(|mut port| spawn(move || send(&mut port)));
        sleep_for_frames(&mut sm, 2);
        writers.into_iter().for_each(|writer| writer.join().unwrap());
    });
}

/// The writer of a watched ring runs no fence, so only a send that begins after the reader has
/// prepared to sleep is sure to wake it. The first sleep is short to cover the other sends.
#[test]
fn the_writer_of_a_watched_ring_wakes_a_rank_that_has_prepared_to_sleep() {
    check(3, || {
        let (mut sm, [mut port]) = host();
        send(&mut port);
        sleep_for_frames(&mut sm, 1);
        sm.prepare_to_sleep();
        let writer = spawn(move || send(&mut port));
        if !sm.poll(|_, _| {}) {
            sm.doorbell().unwrap().sleep(Duration::MAX);
            sm.finish_sleep();
            sleep_for_frames(&mut sm, 1);
        }
        writer.join().unwrap();
    });
}
