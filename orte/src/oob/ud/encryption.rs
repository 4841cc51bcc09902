//! The encryption of one peer's messages, above the protocol that delivers them once and in order.
//! Owns no socket or clock.
//!
//! The first message in each direction is that end's part of the key exchange, and the end that
//! calls goes first. What is sent before the exchange is over waits here.

use std::mem;

use opal::net::{Cipher, Exchange, Forged, PeerId};

use crate::proto::Key;

const PURPOSE: &[u8] = b"oob/ud 1";

#[derive(Default)]
enum Stage {
    #[default]
    Listening,
    Calling(Exchange),
    Open(Cipher),
}

#[derive(Default)]
pub struct Encryption {
    stage: Stage,
    /// Our message of the key exchange, until it is sent.
    opening: Option<Vec<u8>>,
    waiting: Vec<Vec<u8>>,
    closing: bool,
}

fn exchange(key: &Key, caller: PeerId, callee: PeerId, is_caller: bool) -> Exchange {
    let names = [caller.0, caller.1, callee.0, callee.1].map(u64::to_le_bytes);
    Exchange::new(key, &[PURPOSE, names.as_flattened()].concat(), is_caller)
}

impl Encryption {
    /// Begins the exchange, unless it has begun.
    pub fn call(&mut self, key: &Key, me: PeerId, peer: PeerId) {
        if let Stage::Listening = self.stage {
            let mut exchange = exchange(key, me, peer, true);
            self.opening = Some(exchange.write(&[]));
            self.stage = Stage::Calling(exchange);
        }
    }

    /// Queues a message, unless this end has closed.
    pub fn send(&mut self, message: Vec<u8>) {
        if !self.closing {
            self.waiting.push(message);
        }
    }

    pub fn close(&mut self) {
        self.closing = true;
    }

    /// The bytes that wait for the key exchange, counted as in
    /// [`Oob::backlog`](crate::oob::Oob::backlog).
    pub fn backlog(&self) -> usize {
        let ending = self.closing && !self.is_open();
        self.waiting.iter().map(|message| message.len().max(1)).sum::<usize>() + usize::from(ending)
    }

    fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Open(_))
    }

    /// Passes what may be sent now to `send`, and returns whether the channel is to be closed after
    /// it.
    pub fn transmit(&mut self, mut send: impl FnMut(Vec<u8>)) -> bool {
        self.opening.take().into_iter().for_each(&mut send);
        if let Stage::Open(cipher) = &mut self.stage {
            self.waiting.drain(..).for_each(|message| send(cipher.encrypt(&message)));
        }
        self.closing && self.is_open()
    }

    /// Decrypts the peer's next message. Returns `None` for a message of the key exchange.
    pub fn receive(
        &mut self,
        key: &Key,
        (me, peer): (PeerId, PeerId),
        bytes: &[u8],
    ) -> Result<Option<Vec<u8>>, Forged> {
        if let Stage::Open(cipher) = &mut self.stage {
            return cipher.decrypt(bytes).map(Some);
        }
        let (mut exchange, answers) = match mem::take(&mut self.stage) {
            Stage::Calling(exchange) => (exchange, false),
            _ => (exchange(key, peer, me, false), true),
        };
        exchange.read(bytes)?;
        self.opening = answers.then(|| exchange.write(&[]));
        self.stage = Stage::Open(exchange.finish());
        Ok(None)
    }
}
