//! What passes between us and one incarnation of one peer: which of its datagrams are taken, what
//! they are answered with, and at which of its addresses. Knows nothing of signatures or other peers.

use std::mem;
use std::time::Duration;

use super::Loss;
use super::packet::{Kind, Packet};
use super::transfer::{Delivery, Transfers};
use super::window::Window;
use crate::replay::{Arrival, ReceiveCounter};

const ADDRESSES: usize = 16;
/// After this many timeouts, all of a peer's addresses are tried.
const TRIES_AT_ONE_ADDRESS: u32 = 2;
/// This process may exit on getting the peer's `End`, so its last datagrams are sent this many
/// times.
const FINAL_COPIES: usize = 3;

/// The one answer to a batch of datagrams.
#[derive(Default)]
struct Answer {
    gap: bool,
    stamp: Duration,
    /// Whether to answer at all of the peer's addresses, because our datagrams are not reaching it.
    everywhere: bool,
    is_final: bool,
}

/// A datagram that lacks only its names: kind, id, stamp and body.
pub type Unsigned<'a> = (Kind, u64, Duration, &'a [u8]);

pub struct Conversation<A> {
    /// The peer's incarnation, or 0 until a datagram has come from it.
    pub incarnation: u64,
    pub transfers: Transfers,
    window: Window,
    /// The peer's return addresses. The first is the one from which it last made progress.
    addresses: Vec<A>,
    received: ReceiveCounter,
    answer: Option<Answer>,
}

impl<A: Clone + Eq> Conversation<A> {
    pub fn new() -> Self {
        Self {
            incarnation: 0,
            transfers: Transfers::default(),
            window: Window::new(),
            addresses: Vec::new(),
            received: ReceiveCounter::default(),
            answer: None,
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.window.deadline()
    }

    pub fn add_addresses(&mut self, addresses: Vec<A>) {
        self.addresses.extend(addresses);
    }

    /// Takes a datagram from the peer. It is `for_us` if it names our own incarnation.
    pub fn receive(
        &mut self,
        now: Duration,
        (source, packet): (A, Packet),
        for_us: bool,
    ) -> Result<Option<Delivery>, Loss> {
        let Packet { kind, id, stamp, body, .. } = packet;
        let mut progress = mem::replace(&mut self.incarnation, packet.from_incarnation) == 0;
        let mut delivery = None;
        if let Kind::Ack | Kind::Nack = kind {
            if for_us {
                self.window.acknowledge(now, (id, kind == Kind::Nack, stamp), |item| {
                    progress = true;
                    self.transfers.on_acknowledged(item);
                });
            }
        } else {
            let answer = self.answer.get_or_insert_default();
            answer.stamp = answer.stamp.max(stamp);
            match (for_us && kind.is_numbered()).then(|| self.received.accept(id)) {
                None | Some(Arrival::Duplicate) => answer.everywhere = true,
                Some(Arrival::Early) => answer.gap = true,
                Some(Arrival::Next) => {
                    (answer.gap, progress) = (false, true);
                    answer.is_final |= kind == Kind::End;
                    delivery = self.transfers.accept(kind, body)?;
                }
            }
        }
        self.record_address(source, progress);
        Ok(delivery)
    }

    /// Records a return address. Only a datagram that makes progress changes the preferred address,
    /// so that a copy of an old datagram cannot redirect the conversation.
    fn record_address(&mut self, source: A, progress: bool) {
        match self.addresses.iter().position(|known| *known == source) {
            Some(index) if progress => self.addresses.swap(0, index),
            None if progress => {
                self.addresses.truncate(ADDRESSES - 1);
                self.addresses.insert(0, source);
            }
            None if self.addresses.len() < ADDRESSES => self.addresses.push(source),
            _ => {}
        }
    }

    /// Handles a timeout, once the deadline has passed.
    pub fn expire(&mut self, now: Duration) -> Result<(), Loss> {
        if self.window.expire(now) { Ok(()) } else { Err(Loss::Silent) }
    }

    /// Gives `send` each datagram that is due, with the addresses that it goes to.
    pub fn transmit(&mut self, now: Duration, room: usize, mut send: impl FnMut(&[A], Unsigned)) {
        let everywhere = &self.addresses[..];
        let Some(first) = everywhere.get(..1) else { return };
        let needs_hello = self.incarnation == 0;
        let searching = needs_hello || self.window.tries() >= TRIES_AT_ONE_ADDRESS;
        let to = if searching { everywhere } else { first };
        let is_final = self.answer.as_ref().is_some_and(|answer| answer.is_final);
        let copies = if is_final { FINAL_COPIES } else { 1 };
        let mut send = |to: &[A], datagram: Unsigned| (0..copies).for_each(|_| send(to, datagram));
        if let Some(answer) = self.answer.take() {
            let kind = if answer.gap { Kind::Nack } else { Kind::Ack };
            let to = if answer.everywhere { everywhere } else { to };
            send(to, (kind, self.received.count(), answer.stamp, &[]));
        }
        if !needs_hello {
            let fresh = || self.transfers.next(room);
            self.window.fill(fresh, |id, (kind, body)| send(to, (*kind, id, now, body)));
        }
        // With none of our datagrams in flight, only a `Hello` shows whether the peer is still
        // there.
        let asking = self.window.is_empty() && (needs_hello || self.transfers.awaiting());
        if asking && self.window.deadline().is_none() && (needs_hello || self.window.tries() > 0) {
            send(to, (Kind::Hello, 0, now, &[]));
        }
        self.window.set_timer(now, asking || !self.window.is_empty());
    }
}
