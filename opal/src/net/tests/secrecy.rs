//! Encrypted streams and messages, through short reads and writes and through changed bytes.

use std::collections::VecDeque;
use std::io::{ErrorKind, IoSlice};

use fastrand::Rng;

use super::KEY;
use crate::net::noise::{PAYLOAD_LIMIT, RECORD_LIMIT};
use crate::net::records::Records;
use crate::net::tests::pipe::Pipe;
use crate::net::{Cipher, Exchange, Forged};

fn ciphers() -> [Cipher; 2] {
    let [mut caller, mut callee] = [true, false].map(|calls| Exchange::new(&KEY, b"test", calls));
    callee.read(&caller.write(&[])).unwrap();
    caller.read(&callee.write(&[])).unwrap();
    [caller.finish(), callee.finish()]
}

#[test]
fn a_stream_arrives_whole_however_it_is_cut() {
    for seed in 0..10 {
        let mut rng = Rng::with_seed(seed);
        let mut source = vec![0; 1 << 20];
        rng.fill(&mut source);
        let [mut writer, mut reader] = ciphers().map(Records::new);
        let mut pipe = Pipe(VecDeque::new(), rng.fork());
        let (mut written, mut offered, mut got) = (0, 0, Vec::new());
        let mut out = vec![0; 100_000];
        while got.len() < source.len() {
            let mut length =
                || [3, 300, 3000, 100_000].map(|most| rng.usize(1..most))[rng.usize(..4)];
            offered = source.len().min(offered.max(written + length()));
            let (head, rest) = source[written..offered].split_at(length().min(offered - written));
            written += writer.write(&mut pipe, &[head, rest].map(IoSlice::new)).unwrap_or(0);
            // A reader that waits for the descriptor reads only when one of these holds.
            while reader.has_input() || !pipe.0.is_empty() {
                match reader.read(&mut pipe, &mut out[..length()]) {
                    Ok(len) => got.extend_from_slice(&out[..len]),
                    Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
                }
            }
            assert_eq!(got.len(), written, "seed {seed}");
        }
        assert!(got == source, "seed {seed}");
    }
}

#[test]
fn a_read_of_exactly_one_record_leaves_the_next_with_the_source() {
    let [mut writer, mut reader] = ciphers().map(Records::new);
    let mut wire = Vec::new();
    for payload in [&[1; 16][..], &[2]] {
        writer.write(&mut wire, &[IoSlice::new(payload)]).unwrap();
    }
    assert_eq!(reader.read(&wire[..], &mut [0; 16]).unwrap(), 16);
    assert!(!reader.has_input());
}

#[test]
fn a_changed_repeated_or_dropped_record_is_never_delivered() {
    const TEXT: &[u8] = b"a secret";
    const RECORD: usize = 4 + TEXT.len() + 16;
    for change in 0..RECORD + 2 {
        let [mut writer, mut reader] = ciphers().map(Records::new);
        let mut wire = Vec::new();
        (0..3).for_each(|_| _ = writer.write(&mut wire, &[IoSlice::new(TEXT)]).unwrap());
        assert!(!wire.windows(TEXT.len()).any(|window| window == TEXT));
        match change {
            ..RECORD => wire[RECORD + change] ^= 16,
            RECORD => wire.copy_within(..RECORD, RECORD),
            _ => drop(wire.drain(RECORD..2 * RECORD)),
        }
        let (mut wire, mut out) = (&wire[..], [0; 100]);
        assert_eq!(reader.read(&mut wire, &mut out).unwrap(), TEXT.len());
        assert!(reader.read(&mut wire, &mut out).is_err(), "change {change}");
    }
}

#[test]
fn a_message_of_any_length_arrives_only_whole() {
    for len in [0, 1, PAYLOAD_LIMIT - 1, PAYLOAD_LIMIT, PAYLOAD_LIMIT + 1, 60 * PAYLOAD_LIMIT] {
        let [mut sender, mut receiver] = ciphers();
        let message = vec![7; len];
        assert!(receiver.decrypt(&sender.encrypt(&message)) == Ok(message.clone()));
        let records = sender.encrypt(&message);
        let cut = &records[..RECORD_LIMIT.min(records.len() - 1)];
        assert_eq!(receiver.decrypt(cut).err(), Some(Forged));
    }
}

/// Whoever learns the key later can answer a recorded first message, but gets other keys by that.
#[test]
fn the_key_does_not_open_a_recording() {
    let [mut caller, mut callee, mut later] =
        [true, false, false].map(|calls| Exchange::new(&KEY, b"test", calls));
    let first = caller.write(&[]);
    callee.read(&first).unwrap();
    caller.read(&callee.write(&[])).unwrap();
    let recorded = caller.finish().encrypt(b"a secret");

    later.read(&first).unwrap();
    later.write(&[]);
    assert_eq!(later.finish().decrypt(&recorded), Err(Forged));
    assert_eq!(callee.finish().decrypt(&recorded).unwrap(), b"a secret");
}
