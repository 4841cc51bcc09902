//! Resets: of simulated connections at every step, and of real ones.

use std::os::fd::{AsFd, AsRawFd};

use fastrand::Rng;

use super::session::{HEADER, PIECE};
use super::*;
use crate::oob::tests::{End, KEY, message, settings, wait};

/// Two sessions, and the bytes on their way from each.
struct Pair {
    random: Rng,
    sessions: [Session; 2],
    wires: [Vec<u8>; 2],
    said: [Vec<Delivery>; 2],
    heard: [Vec<Delivery>; 2],
}

impl Pair {
    /// Each side queues messages of these lengths. One side closes, or both.
    fn new(seed: u64, lengths: &[usize]) -> Self {
        let mut sessions = [Session::default(), Session::default()];
        let said = [0, 1].map(|side| {
            let messages = lengths.iter().map(|&length| message(side, length));
            messages.clone().for_each(|message| sessions[side].send(message).unwrap());
            messages.map(Delivery::Message).chain([Delivery::End]).collect()
        });
        sessions[..=seed as usize % 2].iter_mut().for_each(Session::close);
        let (wires, heard) = Default::default();
        Self { random: Rng::with_seed(seed), sessions, wires, said, heard }
    }

    /// One side writes or reads some bytes. Returns whether there is more to do.
    fn step(&mut self) -> bool {
        let (side, writes) = (self.random.usize(..2), self.random.bool());
        let most = self.random.choice([1, 5, HEADER, 40, PIECE, 3 * PIECE]).unwrap();
        let session = &mut self.sessions[side];
        if writes {
            let output = session.output();
            let count = output.len().min(most);
            self.wires[side].extend_from_slice(&output[..count]);
            session.wrote(count);
        } else {
            let wire = &mut self.wires[1 - side];
            let count = wire.len().min(most);
            session.input(&wire[..count], |delivery| self.heard[1 - side].push(delivery)).unwrap();
            wire.drain(..count);
        }
        if session.backlog() == 0 {
            assert!(self.heard[side].len() >= self.said[side].len() - 1);
        }
        !self.sessions.iter().all(Session::finished)
    }

    fn reset(&mut self) {
        self.wires = Default::default();
        self.sessions.iter_mut().for_each(Session::reconnected);
    }

    fn finish(mut self) {
        assert!((0..100_000).any(|_| !self.step()), "the sessions are stuck");
        assert!(self.heard == self.said);
        assert_eq!(self.sessions.map(|session| session.backlog()), [0, 0]);
    }
}

#[test]
fn a_reset_at_any_step_loses_doubles_and_reorders_nothing() {
    for seed in 0..8 {
        for steps in 0.. {
            let mut pair = Pair::new(seed, &[3, 0, PIECE + 1, 20, PIECE]);
            let more = (0..steps).all(|_| pair.step());
            pair.reset();
            pair.finish();
            if !more {
                break;
            }
        }
    }
}

#[test]
fn a_long_message_gets_through_resets_that_never_stop() {
    for seed in 0..10 {
        let mut pair = Pair::new(seed, &[30 * PIECE, 0, 7]);
        let ended = (0..100_000).any(|step| {
            if step % 25 == 0 {
                pair.reset();
            }
            !pair.step()
        });
        assert!(ended, "seed {seed}");
        pair.finish();
    }
}

#[test]
fn damage_is_refused_or_read_as_no_more_than_it_holds() {
    let mut sender = Session::default();
    [5, 0, 9].into_iter().for_each(|length| sender.send(message(0, length)).unwrap());
    sender.close();
    let sound = sender.output().to_vec();
    let refusal = |index: usize, byte: u8| {
        let (mut bytes, mut delivered) = (sound.clone(), 0);
        bytes[index] = byte;
        let result = Session::default().input(&bytes, |delivery| {
            if let Delivery::Message(message) = delivery {
                delivered += message.len();
            }
        });
        assert!(delivered < sound.len());
        result.err().unwrap_or_default()
    };
    (0..sound.len()).for_each(|index| (0..=255).for_each(|byte| drop(refusal(index, byte))));
    assert!(refusal(0, 2).contains("version 2"));
    assert!(refusal(6, 1).contains("count of our messages"));
    assert!(refusal(HEADER + 5, 1).contains("damaged"));
    assert!(refusal(HEADER + 6, 1).contains("out of turn"));
}

/// Resets every connection, so that both of its ends get ECONNRESET.
fn reset(end: &Tcp) {
    for stream in end.peers.values().filter_map(|peer| peer.stream.as_ref()) {
        let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
        // SAFETY: the address is alive and has the length given.
        let result = unsafe {
            libc::connect(stream.as_fd().as_raw_fd(), &nowhere, size_of_val(&nowhere) as _)
        };
        assert_eq!(result, 0);
    }
}

fn ends() -> [End<Tcp>; 2] {
    let network = Network::new(&settings("tcp")).unwrap();
    let [head, mut daemon] = [0, 1].map(|me| {
        End::new(|it| Tcp::open(it, &network, KEY, PeerId(1, me)).unwrap(), Tcp::timeout)
    });
    daemon.connect(0, &head.contact()).unwrap();
    [head, daemon]
}

#[test]
fn real_connections_are_reset_in_mid_run() {
    let (mut ends, mut random) = (ends(), Rng::with_seed(1));
    let length = |index: usize| [9, 300_000, 0, 4000][index % 4];
    let mut heard = [0; 2];
    for round in 0..20 {
        for (end, peer) in ends.iter_mut().zip([1, 0]) {
            (4 * round..4 * round + 4).for_each(|n| end.send(peer, message(n, length(n))));
        }
        reset(&ends[random.usize(..2)]);
        // Some messages are left on their way for the next reset.
        while heard.iter().any(|&count| count < if round == 19 { 80 } else { 4 * round + 1 }) {
            for side in wait(&ends) {
                for event in ends[side].poll() {
                    let (peer, bytes) =
                        (1 - side as u32, message(heard[side], length(heard[side])));
                    assert!(
                        event == Event::Message { peer, bytes },
                        "{:.200}",
                        format!("{event:?}")
                    );
                    heard[side] += 1;
                }
            }
        }
    }
    assert!(ends[0].peers[&1].generation >= 10);
}

#[test]
fn a_peer_that_exits_or_cannot_be_reached_again_is_lost() {
    for (survivor, resets) in [(0, false), (1, false), (0, true), (1, true)] {
        let mut ends = Vec::from(ends());
        while !ends.iter().all(|end| end.peers.values().any(|peer| peer.session.heard())) {
            wait(&ends).into_iter().for_each(|side| assert_eq!(ends[side].poll(), []));
        }
        let dead = 1 - survivor;
        if resets {
            reset(&ends[dead]);
        }
        ends.remove(dead);
        let events = loop {
            wait(&ends);
            let events = ends[0].poll();
            if !events.is_empty() {
                break events;
            }
            for outage in ends[0].peers.values_mut().filter_map(|peer| peer.outage.as_mut()) {
                outage.ticks_left = outage.ticks_left.min(2);
            }
        };
        let [Event::Lost { peer, why }] = &events[..] else { panic!("{events:?}") };
        assert_eq!((*peer, why.contains("broke")), (dead as u32, resets), "{why}");
        ends[0].send(*peer, vec![1]);
        assert_eq!(ends[0].backlog(*peer), 0);
    }
}
