//! The messages by which two ends find that they hold the key and are who the other expects. Owns
//! no socket or clock, and does not decide which connection is kept.
//!
//! | Message | From | What it is |
//! |---|---|---|
//! | hello | caller | `SKEINet`, the version, the caller's and the callee's name; then the first message of the key exchange, which covers those |
//! | challenge | callee | The second message of the key exchange |
//! | proof | caller | A record, which a recording of a hello cannot be followed with |
//! | verdict | callee, if it is the judge | A record |
//!
//! Each carries a generation, and a byte that says whether its sender wants the connection
//! encrypted. The judge's last message numbers the connection; the challenge or the proof of the
//! other end gives the newest generation that it knows.

use std::mem;

use super::PeerId;
use super::noise::{Cipher, EXCHANGE_OVERHEAD, Exchange, Forged, TAG};

const MAGIC: &[u8; 8] = b"SKEINet\x02";
/// The part of a hello that is not encrypted.
const NAMES: usize = MAGIC.len() + 2 * 16;
const PAYLOAD: usize = 8 + 1;

/// The length of the longest message, which is the hello.
pub(super) const LONGEST: usize = NAMES + EXCHANGE_OVERHEAD + PAYLOAD;

/// The next message, and what makes or reads it.
enum Next {
    Hello,
    Challenge(Exchange),
    Proof(Cipher),
    Verdict(Cipher),
}

/// A whole, authentic message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Heard {
    Hello(PeerId),
    Challenge(u64),
    Proof(u64),
    Verdict(u64),
}

/// One end of one handshake.
pub(super) struct Handshake {
    key: [u8; 16],
    /// The key that a caller of another job holds instead, if such callers are admitted.
    guest_key: Option<[u8; 16]>,
    me: PeerId,
    /// Whether we, or the other end in what it has said so far, want the connection encrypted.
    encrypts: bool,
    next: Next,
    partial: Vec<u8>,
}

impl Handshake {
    /// An end that goes on with [`hello`](Self::hello) if it calls, and by receiving if not.
    pub fn new(key: [u8; 16], me: PeerId, encrypts: bool) -> Self {
        Self { key, guest_key: None, me, encrypts, next: Next::Hello, partial: Vec::new() }
    }

    /// The same end, for which a caller of another job must have this key.
    pub fn with_guests(self, guest_key: Option<[u8; 16]>) -> Self {
        Self { guest_key, ..self }
    }

    /// The caller's first message.
    pub fn hello(&mut self, peer: PeerId) -> Vec<u8> {
        let names = [&MAGIC[..], &name(self.me), &name(peer)].concat();
        let mut exchange = Exchange::new(&self.key, &names, true);
        let message = [names, exchange.write(&self.payload(0))].concat();
        self.next = Next::Challenge(exchange);
        message
    }

    /// The answer to the message just heard.
    pub fn answer(&mut self, generation: u64) -> Vec<u8> {
        let payload = self.payload(generation);
        let message;
        (message, self.next) = match mem::replace(&mut self.next, Next::Hello) {
            Next::Hello => unreachable!("a message has been heard"),
            Next::Challenge(mut exchange) => {
                (exchange.write(&payload), Next::Proof(exchange.finish()))
            }
            Next::Proof(mut cipher) | Next::Verdict(mut cipher) => {
                (cipher.encrypt(&payload), Next::Verdict(cipher))
            }
        };
        message
    }

    fn payload(&self, generation: u64) -> Vec<u8> {
        [&generation.to_le_bytes()[..], &[self.encrypts.into()]].concat()
    }

    /// How many bytes the next message still lacks.
    pub fn wanted(&self) -> usize {
        let length = match self.next {
            Next::Hello => LONGEST,
            Next::Challenge(_) => EXCHANGE_OVERHEAD + PAYLOAD,
            Next::Proof(_) | Next::Verdict(_) => TAG + PAYLOAD,
        };
        length - self.partial.len()
    }

    /// Takes at most [`wanted`](Self::wanted) bytes. An error means that the other end lacks the
    /// key, wants another peer, or speaks something else.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<Option<Heard>, Forged> {
        let missing = self.wanted().checked_sub(bytes.len()).ok_or(Forged)?;
        self.partial.extend(bytes);
        if matches!(self.next, Next::Hello) && self.partial.iter().zip(MAGIC).any(|(a, b)| a != b) {
            return Err(Forged);
        }
        if missing > 0 {
            return Ok(None);
        }
        let message = mem::take(&mut self.partial);
        let heard;
        (heard, self.next) = match mem::replace(&mut self.next, Next::Hello) {
            Next::Hello => self.receive_hello(&message)?,
            Next::Challenge(mut exchange) => {
                let generation = self.note(&exchange.read(&message)?);
                (Heard::Challenge(generation), Next::Proof(exchange.finish()))
            }
            Next::Proof(mut cipher) => {
                (Heard::Proof(self.note(&cipher.decrypt(&message)?)), Next::Verdict(cipher))
            }
            Next::Verdict(mut cipher) => {
                (Heard::Verdict(self.note(&cipher.decrypt(&message)?)), Next::Verdict(cipher))
            }
        };
        Ok(Some(heard))
    }

    fn receive_hello(&mut self, message: &[u8]) -> Result<(Heard, Next), Forged> {
        let (names, rest) = message.split_at(NAMES);
        let (caller, callee) =
            (PeerId(word(names, 1), word(names, 2)), PeerId(word(names, 3), word(names, 4)));
        if callee != self.me || caller == self.me {
            return Err(Forged);
        }
        let key = self.guest_key.filter(|_| caller.0 != self.me.0).unwrap_or(self.key);
        let mut exchange = Exchange::new(&key, names, false);
        self.note(&exchange.read(rest)?);
        Ok((Heard::Hello(caller), Next::Challenge(exchange)))
    }

    /// Takes a message's payload, and gives its generation.
    fn note(&mut self, payload: &[u8]) -> u64 {
        self.encrypts |= payload[PAYLOAD - 1] != 0;
        word(payload, 0)
    }

    /// After the last message, the cipher of the connection, if either end wants one.
    pub fn finish(self) -> Option<Cipher> {
        let Next::Verdict(cipher) = self.next else { unreachable!("the proof has passed") };
        self.encrypts.then_some(cipher)
    }
}

fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[index])
}

fn name(PeerId(job, rank): PeerId) -> [u8; 16] {
    (u128::from(job) | u128::from(rank) << 64).to_le_bytes()
}
