//! The handshake and the written forms, given damaged input.

use std::net::IpAddr;

use fastrand::Rng;

use super::{ENDS, KEY};
use crate::net::handshake::{Handshake, Message};
use crate::net::interfaces::Selection;
use crate::net::ports::Ports;
use crate::net::{Contact, Forged, PeerId};

/// Runs a handshake in random pieces, letting `alter` change each message by its number.
fn run_handshake(
    rng: &mut Rng,
    callee: Handshake,
    mut alter: impl FnMut(usize, &mut Vec<u8>),
) -> Vec<Message> {
    let mut ends = [Handshake::new(KEY, ENDS[0], true), callee];
    let (mut message, mut decoded) = (ends[0].hello(ENDS[1]), Vec::new());
    for step in 0..4 {
        let end = &mut ends[1 - step % 2];
        assert_eq!(end.wanted(), message.len());
        assert!(!message.windows(16).any(|window| window == KEY));
        alter(step, &mut message);
        while !message.is_empty() {
            let piece: Vec<_> = message.drain(..rng.usize(1..=message.len())).collect();
            match end.receive(&piece) {
                Ok(whole) => decoded.extend(whole),
                Err(Forged) => return decoded,
            }
        }
        message = end.answer(10 + step as u64);
    }
    decoded
}

fn callee() -> Handshake {
    Handshake::new(KEY, ENDS[1], true)
}

#[test]
fn a_handshake_arrives_whole_however_it_is_cut() {
    let all = [
        Message::Hello(ENDS[0]),
        Message::Challenge(10),
        Message::Proof(11),
        Message::Confirmation(12),
    ];
    for seed in 0..50 {
        assert_eq!(run_handshake(&mut Rng::with_seed(seed), callee(), |_, _| ()), all);
    }
}

#[test]
fn a_message_with_any_bit_flipped_or_of_noise_is_refused() {
    let (mut rng, mut noise) = (Rng::with_seed(1), Rng::with_seed(2));
    for (step, length) in [97, 57, 25, 25].into_iter().enumerate() {
        for bit in 0..length * 8 {
            let flip = |at, bytes: &mut Vec<u8>| {
                if at == step {
                    bytes[bit / 8] ^= 1 << (bit % 8);
                }
            };
            assert_eq!(run_handshake(&mut rng, callee(), flip).len(), step);
            let replace = |at, bytes: &mut Vec<u8>| {
                if at == step {
                    noise.fill(&mut bytes[bit % 9..]);
                }
            };
            assert_eq!(run_handshake(&mut rng, callee(), replace).len(), step);
        }
    }
}

#[test]
fn the_wrong_key_job_or_rank_is_refused() {
    for (key, me) in [([8; 16], ENDS[1]), (KEY, PeerId(2, 1)), (KEY, PeerId(1, 2))] {
        assert_eq!(
            run_handshake(&mut Rng::with_seed(1), Handshake::new(key, me, true), |_, _| ()),
            []
        );
    }
}

#[test]
fn a_recording_gets_no_further_than_a_challenge() {
    let mut recording = Vec::new();
    run_handshake(&mut Rng::with_seed(1), callee(), |_, bytes| recording.push(bytes.clone()));
    let mut later = callee();
    assert_eq!(later.receive(&recording[0]), Ok(Some(Message::Hello(ENDS[0]))));
    later.answer(10);
    assert_eq!(later.receive(&recording[2]), Err(Forged));

    let mut caller = Handshake::new(KEY, ENDS[0], true);
    caller.hello(ENDS[1]);
    assert_eq!(caller.receive(&recording[1]), Err(Forged));
}

#[test]
fn a_connection_is_encrypted_if_either_end_asks() {
    for wishes in [[false, false], [false, true], [true, false], [true, true]] {
        let mut ends = [0, 1].map(|end| Handshake::new(KEY, ENDS[end], wishes[end]));
        let mut message = ends[0].hello(ENDS[1]);
        for end in [1, 0, 1] {
            ends[end].receive(&message).unwrap();
            message = ends[end].answer(1);
        }
        assert_eq!(ends.map(|end| end.finish().is_some()), [wishes.contains(&true); 2]);
    }
}

#[test]
fn a_contact_is_read_exactly_or_refused() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2000 {
        let addresses = (0..rng.usize(..5)).map(|_| match rng.bool() {
            true => IpAddr::V4(rng.u32(..).into()),
            false => IpAddr::V6(rng.u128(..).into()),
        });
        let addresses = addresses.collect();
        let contact = Contact { host: rng.u64(..), port: rng.u16(..), addresses };
        let (word, mut bytes) = (contact.to_string(), contact.to_bytes());
        assert_eq!(word.parse(), Ok(contact));
        let cut = &word[..rng.usize(..word.len())];
        for damaged in [cut.into(), format!("{cut}é"), format!("{word}00")] {
            assert!(damaged.parse::<Contact>().is_err(), "{damaged}");
        }
        let at = rng.usize(..bytes.len());
        bytes[at] = rng.u8(..);
        match Contact::from_bytes(&bytes) {
            Ok(other) => assert_eq!(other.to_bytes(), bytes),
            Err(error) => assert_eq!(error.to_string().contains("version"), at == 0),
        }
    }
}

#[test]
fn random_settings_are_read_or_refused() {
    let pieces = ["0", "1", "65535", "99999", "10.0.0.0", "::", ":", "-", ",", "/", " ", "é", "lo"];
    let mut rng = Rng::with_seed(1);
    for _ in 0..20_000 {
        let text: String = (0..rng.usize(..6)).map(|_| rng.choice(pieces).unwrap()).collect();
        if let Ok(ports) = Ports::parse(&text) {
            assert_eq!(Ports::parse(&ports.to_string()), Ok(ports));
        }
        if let Ok(selection) = Selection::parse(&text) {
            assert_eq!(selection.is_empty(), text.trim_matches([',', ' ']).is_empty());
        }
    }
}
