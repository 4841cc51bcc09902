//! The messages by which two ends find that they hold the key and are who the other expects. Owns
//! no socket or clock, and does not decide which connection is kept.
//!
//! | Message | From | What it is |
//! |---|---|---|
//! | hello | caller | `SKEINet`, the version, the caller's and the callee's name; then the first message of the key exchange, which covers those |
//! | challenge | callee | The second message of the key exchange |
//! | proof | caller | A record, which someone who replays a recorded hello cannot make |
//! | confirmation | callee, if it is the leader | A record |
//!
//! Each message carries a generation, and a byte that says whether its sender wants the connection
//! encrypted. The leader's last message numbers the connection. The other end's challenge or proof
//! gives the newest generation that it knows.

use std::mem;

use super::PeerId;
use super::noise::{Cipher, EXCHANGE_OVERHEAD, Exchange, Forged, TAG};

const MAGIC: &[u8; 8] = b"SKEINet\x02";
/// The part of a hello that is not encrypted.
const NAMES: usize = MAGIC.len() + 2 * 16;
const PAYLOAD: usize = 8 + 1;

/// The length of the longest message, which is the hello.
pub(super) const LONGEST: usize = NAMES + EXCHANGE_OVERHEAD + PAYLOAD;

/// The next message of the handshake, with the cryptographic state that writes or reads it.
enum Next {
    Hello,
    Challenge(Exchange),
    Proof(Cipher),
    Confirmation(Cipher),
}

/// A whole, authentic message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Message {
    Hello(PeerId),
    Challenge(u64),
    Proof(u64),
    Confirmation(u64),
}

pub(super) struct Handshake {
    key: [u8; 16],
    /// The key that a caller of another job holds instead, if such callers are admitted.
    inter_job_key: Option<[u8; 16]>,
    me: PeerId,
    /// Whether we, or the other end in what it has said so far, want the connection encrypted.
    encrypts: bool,
    next: Next,
    partial: Vec<u8>,
}

impl Handshake {
    /// A new handshake. The caller continues with [`hello`](Self::hello), and the callee by
    /// receiving.
    pub fn new(key: [u8; 16], me: PeerId, encrypts: bool) -> Self {
        Self { key, inter_job_key: None, me, encrypts, next: Next::Hello, partial: Vec::new() }
    }

    /// Sets the key that a caller from another job must hold.
    pub fn with_inter_job_key(self, inter_job_key: Option<[u8; 16]>) -> Self {
        Self { inter_job_key, ..self }
    }

    /// The caller's first message.
    pub fn hello(&mut self, peer: PeerId) -> Vec<u8> {
        let names = [&MAGIC[..], &name(self.me), &name(peer)].concat();
        let mut exchange = Exchange::new(&self.key, &names, true);
        let message = [names, exchange.write(&self.payload(0))].concat();
        self.next = Next::Challenge(exchange);
        message
    }

    /// The answer to the message that was last received.
    pub fn answer(&mut self, generation: u64) -> Vec<u8> {
        let payload = self.payload(generation);
        let message;
        (message, self.next) = match mem::replace(&mut self.next, Next::Hello) {
            Next::Hello => unreachable!("a message has been received"),
            Next::Challenge(mut exchange) => {
                (exchange.write(&payload), Next::Proof(exchange.finish()))
            }
            Next::Proof(mut cipher) | Next::Confirmation(mut cipher) => {
                (cipher.encrypt(&payload), Next::Confirmation(cipher))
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
            Next::Proof(_) | Next::Confirmation(_) => TAG + PAYLOAD,
        };
        length - self.partial.len()
    }

    /// Takes at most [`wanted`](Self::wanted) bytes. An error means that the other end lacks the
    /// key, wants another peer, or speaks something else.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<Option<Message>, Forged> {
        let missing = self.wanted().checked_sub(bytes.len()).ok_or(Forged)?;
        self.partial.extend(bytes);
        if matches!(self.next, Next::Hello) && self.partial.iter().zip(MAGIC).any(|(a, b)| a != b) {
            return Err(Forged);
        }
        if missing > 0 {
            return Ok(None);
        }
        let message = mem::take(&mut self.partial);
        let decoded;
        (decoded, self.next) = match mem::replace(&mut self.next, Next::Hello) {
            Next::Hello => self.receive_hello(&message)?,
            Next::Challenge(mut exchange) => {
                let generation = self.read_payload(&exchange.read(&message)?);
                (Message::Challenge(generation), Next::Proof(exchange.finish()))
            }
            Next::Proof(mut cipher) => (
                Message::Proof(self.read_payload(&cipher.decrypt(&message)?)),
                Next::Confirmation(cipher),
            ),
            Next::Confirmation(mut cipher) => (
                Message::Confirmation(self.read_payload(&cipher.decrypt(&message)?)),
                Next::Confirmation(cipher),
            ),
        };
        Ok(Some(decoded))
    }

    fn receive_hello(&mut self, message: &[u8]) -> Result<(Message, Next), Forged> {
        let (names, rest) = message.split_at(NAMES);
        let (caller, callee) =
            (PeerId(word(names, 1), word(names, 2)), PeerId(word(names, 3), word(names, 4)));
        if callee != self.me || caller == self.me {
            return Err(Forged);
        }
        let key = self.inter_job_key.filter(|_| caller.0 != self.me.0).unwrap_or(self.key);
        let mut exchange = Exchange::new(&key, names, false);
        self.read_payload(&exchange.read(rest)?);
        Ok((Message::Hello(caller), Next::Challenge(exchange)))
    }

    /// Notes whether a payload asks for encryption, and returns its generation.
    fn read_payload(&mut self, payload: &[u8]) -> u64 {
        self.encrypts |= payload[PAYLOAD - 1] != 0;
        word(payload, 0)
    }

    /// After the last message, the cipher of the connection, if either end wants one.
    pub fn finish(self) -> Option<Cipher> {
        let Next::Confirmation(cipher) = self.next else { unreachable!("the proof has passed") };
        self.encrypts.then_some(cipher)
    }
}

fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[index])
}

fn name(PeerId(job, rank): PeerId) -> [u8; 16] {
    (u128::from(job) | u128::from(rank) << 64).to_le_bytes()
}
