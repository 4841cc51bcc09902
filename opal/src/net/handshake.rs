//! The messages by which two ends prove that they hold the key and are who the other expects.
//! Owns no socket or clock, and does not decide which connection is kept.
//!
//! | Message | From | Body |
//! |---|---|---|
//! | hello | caller | `SKEINet`, the version, the caller's and the callee's name, a nonce |
//! | challenge | callee | a nonce, a generation |
//! | proof | caller | a generation |
//! | verdict | callee, if it is the judge | a generation |
//!
//! Each body is followed by a code that covers it and, through the previous code, all that went
//! before. As each end adds a nonce, a recording gets no further than a challenge. The judge's last
//! message numbers the connection; any other gives the newest generation that its sender knows.

use super::{PeerId, sign, verify};

const MAGIC: &[u8; 8] = b"SKEINet\x01";
const MAC: usize = 16;

/// The length of the longest message, which is the hello.
pub(super) const LONGEST: usize = MAGIC.len() + 3 * 16 + MAC;

pub(super) type Nonce = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Message {
    Hello,
    Challenge,
    Proof,
    Verdict,
}

/// A whole, authentic message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Heard {
    Hello(PeerId),
    Challenge(u64),
    Proof(u64),
    Verdict(u64),
}

/// The other end lacks the key, wants another peer, or speaks something else.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Stranger;

/// One end of one handshake.
pub(super) struct Handshake {
    key: [u8; 16],
    /// The key that a caller of another job proves instead, if such callers are admitted.
    guest_key: Option<[u8; 16]>,
    me: PeerId,
    nonce: Nonce,
    /// The code of the last message, in either direction.
    chain: [u8; MAC],
    next: Message,
    partial: Vec<u8>,
}

impl Handshake {
    /// An end that goes on with [`hello`](Self::hello) if it calls, and by receiving if not.
    pub fn new(key: [u8; 16], me: PeerId, nonce: Nonce) -> Self {
        let (chain, partial) = ([0; MAC], Vec::new());
        Self { key, guest_key: None, me, nonce, chain, next: Message::Hello, partial }
    }

    /// The same end, for which a caller of another job must have this key.
    pub fn with_guests(self, guest_key: Option<[u8; 16]>) -> Self {
        Self { guest_key, ..self }
    }

    /// The caller's first message.
    pub fn hello(&mut self, peer: PeerId) -> Vec<u8> {
        self.seal([&MAGIC[..], &name(self.me), &name(peer), &self.nonce].concat())
    }

    /// The answer to the message just heard.
    pub fn answer(&mut self, generation: u64) -> Vec<u8> {
        let nonce = if self.next == Message::Challenge { &self.nonce[..] } else { &[] };
        self.seal([nonce, &generation.to_le_bytes()].concat())
    }

    /// How many bytes the next message still lacks.
    pub fn wanted(&self) -> usize {
        let length = match self.next {
            Message::Hello => LONGEST,
            Message::Challenge => 16 + 8 + MAC,
            Message::Proof | Message::Verdict => 8 + MAC,
        };
        length - self.partial.len()
    }

    /// Takes at most [`wanted`](Self::wanted) bytes.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<Option<Heard>, Stranger> {
        let missing = self.wanted().checked_sub(bytes.len()).ok_or(Stranger)?;
        self.partial.extend(bytes);
        if self.next == Message::Hello && self.partial.iter().zip(MAGIC).any(|(a, b)| a != b) {
            return Err(Stranger);
        }
        if missing > 0 {
            return Ok(None);
        }
        let message = std::mem::take(&mut self.partial);
        let (body, mac) = message.split_last_chunk().ok_or(Stranger)?;
        let word = |index: usize| u64::from_le_bytes(body.as_chunks().0[index]);
        if self.next == Message::Hello && word(1) != self.me.0 {
            self.key = self.guest_key.unwrap_or(self.key);
        }
        if !verify(&self.key, &[MAGIC, &[self.next as u8], &self.chain, body], mac) {
            return Err(Stranger);
        }
        let heard = match self.next {
            Message::Hello => {
                let (caller, callee) = (PeerId(word(1), word(2)), PeerId(word(3), word(4)));
                if callee != self.me || caller == self.me {
                    return Err(Stranger);
                }
                Heard::Hello(caller)
            }
            Message::Challenge => Heard::Challenge(word(2)),
            Message::Proof => Heard::Proof(word(0)),
            Message::Verdict => Heard::Verdict(word(0)),
        };
        self.advance(*mac);
        Ok(Some(heard))
    }

    fn seal(&mut self, mut body: Vec<u8>) -> Vec<u8> {
        let mac = sign(&self.key, &[MAGIC, &[self.next as u8], &self.chain, &body]);
        self.advance(mac);
        body.extend(mac);
        body
    }

    fn advance(&mut self, mac: [u8; MAC]) {
        self.chain = mac;
        self.next = match self.next {
            Message::Hello => Message::Challenge,
            Message::Challenge => Message::Proof,
            Message::Proof | Message::Verdict => Message::Verdict,
        };
    }
}

fn name(PeerId(job, rank): PeerId) -> [u8; 16] {
    (u128::from(job) | u128::from(rank) << 64).to_le_bytes()
}
