//! One endpoint, host 0, and datagrams made by hand in the name of host 1.

use super::super::packet::{Kind, seal};
use super::super::window::MAX_WIDTH;
use super::*;

fn packet(kind: Kind, id: u64, body: &[u8]) -> Packet<'_> {
    let stamp = Duration::ZERO;
    Packet { kind, from: name(1), from_incarnation: 1, to_incarnation: 1, id, stamp, body }
}

fn signed(packet: Packet) -> Vec<u8> {
    let mut datagram = Vec::new();
    packet.encode(&KEY, name(0), &mut datagram);
    datagram
}

fn datagram(kind: Kind, id: u64, body: &[u8]) -> Vec<u8> {
    signed(packet(kind, id, body))
}

/// The kinds and ids of what `host` sends after a batch.
fn answers(host: &mut Endpoint<usize>, batch: &[Vec<u8>]) -> Vec<(Kind, u64)> {
    host.receive(MS, batch.iter().map(|datagram| (1, &datagram[..])));
    let mut sent = Vec::new();
    host.transmit(MS, |_, datagram| {
        sent.extend(Packet::decode(&KEY, name(1), datagram).map(|packet| (packet.kind, packet.id)));
    });
    sent
}

#[test]
fn a_batch_is_sorted_and_gets_one_answer() {
    let mut host = endpoint(0, 1);
    let mut answer = |ids: &[u8]| {
        let batch: Vec<_> =
            ids.iter().map(|&id| datagram(Kind::Message, id.into(), &[id])).collect();
        answers(&mut host, &batch)
    };
    assert_eq!(answer(&[2, 0, 1, 1]), [(Kind::Ack, 3)]);
    assert_eq!(answer(&[0]), [(Kind::Ack, 3)], "a duplicate is answered with the highest id");
    assert_eq!(answer(&[7, 3, 5]), [(Kind::Nack, 4)]);
    assert_eq!(answer(&[4]), [(Kind::Ack, 5)], "what was past the gap is not kept");
    let expected: Vec<_> = (0..5).map(|id| (name(1), Event::Message(vec![id]))).collect();
    assert_eq!(host.events(), expected);
}

#[test]
fn the_window_opens_to_its_limit_and_a_gap_is_sent_again_once() {
    let mut host = endpoint(0, 1);
    (0..500).for_each(|_| host.send(name(1), vec![1]));
    let mut sent = answers(&mut host, &[datagram(Kind::Ack, 0, &[])]);
    for _ in 0..4 {
        sent = answers(&mut host, &[datagram(Kind::Ack, sent.last().unwrap().1 + 1, &[])]);
    }
    assert_eq!(sent.len(), MAX_WIDTH);
    let nack = [datagram(Kind::Nack, sent[3].1, &[])];
    assert_eq!(answers(&mut host, &nack), sent[3..][..MAX_WIDTH / 2]);
    assert_eq!(answers(&mut host, &nack), []);
    assert_eq!(answers(&mut host, &[datagram(Kind::Ack, 499, &[])]), [], "that was never sent");
}

#[test]
fn a_large_message_takes_five_steps() {
    let mut host = endpoint(0, 1);
    host.send(name(1), vec![1; ROOM + 1]);
    assert_eq!(answers(&mut host, &[datagram(Kind::Ack, 0, &[])]), [(Kind::Request, 0)]);
    let sent = answers(&mut host, &[datagram(Kind::Reply, 0, &[])]);
    assert_eq!(sent, [(Kind::Ack, 1), (Kind::Data, 1), (Kind::Data, 2), (Kind::Complete, 3)]);
    answers(&mut host, &[datagram(Kind::Ack, 4, &[])]);
    assert_eq!(host.backlog(name(1)), ROOM + 1);
    answers(&mut host, &[datagram(Kind::DataOk, 1, &[])]);
    assert_eq!((host.backlog(name(1)), host.deadline()), (0, None));
}

#[test]
fn no_length_is_trusted() {
    for (length, kind, body, loss) in [
        (u64::MAX, Kind::Data, &[0][..], Loss::TooLong),
        (2, Kind::Data, &[0; 3], Loss::OutOfTurn),
        (2, Kind::Complete, &[], Loss::OutOfTurn),
    ] {
        let mut host = endpoint(0, 1);
        let request = datagram(Kind::Request, 0, &length.to_le_bytes());
        answers(&mut host, &[request, datagram(kind, 1, body)]);
        assert_eq!(host.events(), [(name(1), Event::Lost(loss))]);
    }
}

#[test]
fn unsigned_and_damaged_datagrams_leave_no_trace() {
    let sound = packet(Kind::Message, 0, b"hello");
    let (mut wrong_key, mut wrong_host) = (Vec::new(), Vec::new());
    sound.encode(&[8; 16], name(0), &mut wrong_key);
    sound.encode(&KEY, name(2), &mut wrong_host);
    let (sound, mut batch) = (signed(sound), vec![wrong_key, wrong_host]);
    for index in 0..sound.len() {
        batch.push(sound[..index].to_vec());
        for bit in 0..8 {
            batch.push(sound.clone());
            batch.last_mut().unwrap()[index] ^= 1 << bit;
        }
    }
    let mut host = endpoint(0, 1);
    assert_eq!(answers(&mut host, &batch), []);
    assert!(host.peers.is_empty() && host.events.is_empty());
}

#[test]
fn a_copy_from_elsewhere_does_not_move_the_conversation() {
    let mut host = endpoint(0, 1);
    let message = datagram(Kind::Message, 0, b"hello");
    answers(&mut host, std::slice::from_ref(&message));
    host.receive(MS, (2..100).map(|address| (address, &message[..])));
    host.transmit(MS, |_, _| {});
    host.send(name(1), vec![1]);
    let mut destinations = Vec::new();
    host.transmit(MS, |&to, _| destinations.push(to));
    assert_eq!(destinations, [1]);
}

/// The signature is made after the damage, so that the decoder and the protocol see it.
#[test]
fn signed_nonsense_never_panics_or_reads_as_something_else() {
    let mut random = Rng::with_seed(1);
    let mut decoded = 0;
    for _ in 0..1000 {
        let mut host = endpoint(0, 1);
        host.send(name(1), vec![0; random.usize(..3 * ROOM)]);
        for id in 0..12 {
            let body = random.u64(..20).to_le_bytes();
            let body = &body[..random.choice([0, 0, 8, 3]).unwrap()];
            let mut bytes = datagram(Kind::Message, random.u64(..=id / 2), body);
            bytes.truncate(bytes.len() - 16);
            bytes[1] = random.u8(..11);
            let index = random.usize(..bytes.len());
            match random.u8(..8) {
                0 => bytes.truncate(index),
                1 => bytes[index] = random.u8(..),
                2 => bytes[index..].iter_mut().take(8).for_each(|byte| *byte = 255),
                _ => {}
            }
            seal(&KEY, name(0), &mut bytes);
            if let Some(packet) = Packet::decode(&KEY, name(0), &bytes) {
                assert_eq!(signed(packet), bytes);
                decoded += 1;
            }
            answers(&mut host, &[bytes]);
        }
    }
    assert!(decoded > 3000);
}
