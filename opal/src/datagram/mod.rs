//! Reliable, ordered messages over datagrams that may be lost, doubled or reordered. Owns no socket
//! or clock: datagrams and the time go in, and datagrams, events and a deadline come out.
//!
//! - Each datagram is signed with the job's key, and names its sender. The first one makes a record
//!   of the sender; one with a bad signature is dropped unanswered. Encryption is left to the user.
//! - Each start of a process has a higher *incarnation*. Only a datagram that names the receiver's
//!   is acted on, so two processes first exchange a `Hello` and an `Ack`, and nothing that was meant
//!   for an earlier incarnation is delivered to a later one.
//! - Only the expected id is taken. A batch gets one answer for each peer: an `Ack` of everything so
//!   far, or a `Nack` of the first gap. The sender goes back on a `Nack` or a timeout (`window`).
//! - The steps of a large message and the `End` take ids like any message (`transfer`), so they are
//!   neither lost nor do they overtake one.

mod conversation;
mod packet;
#[cfg(test)]
mod tests;
mod transfer;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::num::NonZeroU64;
use std::time::Duration;

use self::conversation::Conversation;
use self::packet::{OVERHEAD, Packet};
use self::transfer::Delivery;
use crate::net::PeerId;

/// The length of the longest message.
pub const MESSAGE_LIMIT: usize = 256 << 20;
/// For how long datagrams are sent again before their peer counts as lost.
const GIVE_UP_AFTER: Duration = Duration::from_secs(25);

/// Who we are, and what carries our datagrams.
#[derive(Clone, Copy)]
pub struct Config {
    /// The job's key.
    pub key: [u8; 16],
    /// Our name.
    pub me: PeerId,
    /// Higher than that of any earlier process with our name.
    pub incarnation: NonZeroU64,
    /// The length of the longest datagram to send.
    pub datagram_size: usize,
}

/// What has happened with a peer. Each incarnation has at most one `Closed` or `Lost`, and no event
/// after that.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// The peer's next message.
    Message(Vec<u8>),
    /// One of the two ends has closed, and the peer's last message has been delivered.
    Closed,
    /// The peer is lost, and what was queued for it is dropped.
    Lost(Loss),
}

/// Why a peer is lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    /// The peer answered none of our retransmissions.
    Silent,
    /// A later incarnation of the peer has sent a datagram, which begins a new conversation.
    Restarted,
    /// A message to or from the peer is longer than [`MESSAGE_LIMIT`].
    TooLong,
    /// The peer broke the protocol.
    OutOfTurn,
}

impl Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Silent => write!(f, "it acknowledged no datagram for {GIVE_UP_AFTER:?}"),
            Self::Restarted => f.write_str("it was restarted"),
            Self::TooLong => f.write_str("a message is longer than the limit of 256 MiB"),
            Self::OutOfTurn => f.write_str("it sent a message out of turn"),
        }
    }
}

/// One process's end of the protocol. An `A` is a return address, which it only compares.
///
/// Times count from any fixed moment. After each call that takes `&mut self`, call
/// [`transmit`](Self::transmit).
pub struct Endpoint<A> {
    config: Config,
    peers: BTreeMap<PeerId, Conversation<A>>,
    /// Peers that are not in `peers` any more, and the last incarnation to ignore.
    lost: BTreeMap<PeerId, u64>,
    /// Peers that may have something to send.
    touched: BTreeSet<PeerId>,
    /// The deadline of each peer that is not touched, if it has one.
    timers: BTreeSet<(Duration, PeerId)>,
    events: Vec<(PeerId, Event)>,
    datagram: Vec<u8>,
}

impl<A: Clone + Eq> Endpoint<A> {
    /// An endpoint that knows no peer.
    pub fn new(config: Config) -> Self {
        assert!(config.datagram_size >= OVERHEAD + 8, "a datagram has room for a request");
        Self {
            config,
            peers: BTreeMap::new(),
            lost: BTreeMap::new(),
            touched: BTreeSet::new(),
            timers: BTreeSet::new(),
            events: Vec::new(),
            datagram: Vec::new(),
        }
    }

    /// Looks for `peer` at all of `addresses` at once.
    pub fn connect(&mut self, peer: PeerId, addresses: Vec<A>) {
        if let Some(conversation) = self.touch(peer) {
            conversation.add_addresses(addresses);
        }
    }

    /// Queues a message. One for a peer that is closed or lost is dropped.
    pub fn send(&mut self, peer: PeerId, message: Vec<u8>) {
        if message.len() > MESSAGE_LIMIT {
            self.lose(peer, Loss::TooLong);
        } else if let Some(conversation) = self.touch(peer) {
            conversation.transfers.send(message);
        }
    }

    /// Ends the conversation, once what either side has queued is delivered.
    pub fn close(&mut self, peer: PeerId) {
        if let Some(conversation) = self.touch(peer) {
            conversation.transfers.close();
        }
    }

    /// The bytes of the messages that `peer` has not acknowledged. An empty message counts as one,
    /// and so does a `close` that the peer still has to learn of.
    pub fn backlog(&self, peer: PeerId) -> usize {
        self.peers.get(&peer).map_or(0, |conversation| conversation.transfers.backlog())
    }

    /// Takes a batch of datagrams, each with its return address. No reference to them is kept.
    pub fn receive<'a>(&mut self, now: Duration, batch: impl IntoIterator<Item = (A, &'a [u8])>) {
        let Config { key, me, .. } = self.config;
        let decode = |(source, datagram)| Some((source, Packet::decode(&key, me, datagram)?));
        let mut packets: Vec<_> = batch.into_iter().filter_map(decode).collect();
        // Answers come first, as they arrived. Sorting the rest undoes reordering within the batch.
        packets.sort_by_key(|(_, p)| p.kind.is_numbered().then_some((p.from, p.id)));
        for (source, packet) in packets {
            self.take(now, source, packet);
        }
    }

    fn take(&mut self, now: Duration, source: A, packet: Packet) {
        let (peer, incarnation) = (packet.from, packet.from_incarnation);
        match self.peers.get(&peer).map_or(0, |conversation| conversation.incarnation) {
            known if incarnation < known => return,
            known if incarnation > known && known != 0 => self.lose(peer, Loss::Restarted),
            _ => {}
        }
        if self.lost.get(&peer).is_some_and(|&last| incarnation > last) {
            self.lost.remove(&peer);
        }
        let for_us = packet.to_incarnation == self.config.incarnation.get();
        let Some(conversation) = self.touch(peer) else { return };
        match conversation.receive(now, (source, packet), for_us) {
            Ok(None) => {}
            Ok(Some(Delivery::Message(bytes))) => self.events.push((peer, Event::Message(bytes))),
            Ok(Some(Delivery::End)) => self.events.push((peer, Event::Closed)),
            Err(loss) => self.lose(peer, loss),
        }
    }

    /// Acts on the deadlines that have passed. Receive what has arrived first.
    pub fn expire(&mut self, now: Duration) {
        while let Some(&(_, peer)) = self.timers.first().filter(|(deadline, _)| *deadline <= now) {
            if let Some(Err(loss)) = self.touch(peer).map(|conversation| conversation.expire(now)) {
                self.lose(peer, loss);
            }
        }
    }

    /// Gives `send` every datagram that is due. It may drop any.
    pub fn transmit(&mut self, now: Duration, mut send: impl FnMut(&A, &[u8])) {
        let Config { key, me: from, incarnation, datagram_size } = self.config;
        while let Some(peer) = self.touched.pop_first() {
            let Some(conversation) = self.peers.get_mut(&peer) else { continue };
            let (from_incarnation, to_incarnation) = (incarnation.get(), conversation.incarnation);
            conversation.transmit(now, datagram_size - OVERHEAD, |to, (kind, id, stamp, body)| {
                let packet =
                    Packet { kind, from, from_incarnation, to_incarnation, id, stamp, body };
                packet.encode(&key, peer, &mut self.datagram);
                to.iter().for_each(|address| send(address, &self.datagram));
            });
            self.timers.extend(conversation.deadline().map(|deadline| (deadline, peer)));
        }
    }

    /// When to call [`expire`](Self::expire), as of the last [`transmit`](Self::transmit). It has
    /// passed already if there are events to take.
    pub fn deadline(&self) -> Option<Duration> {
        let timer = self.timers.first().map(|&(deadline, _)| deadline);
        if self.events.is_empty() { timer } else { Some(Duration::ZERO) }
    }

    /// Takes the events so far.
    pub fn events(&mut self) -> Vec<(PeerId, Event)> {
        std::mem::take(&mut self.events)
    }

    /// Ignores `peer` from now on, in every incarnation.
    pub fn abandon(&mut self, peer: PeerId) {
        self.touch(peer);
        self.peers.remove(&peer);
        self.lost.insert(peer, u64::MAX);
    }

    /// The conversation with a peer that is not lost, begun if need be. It is marked as changed, so
    /// that the next `transmit` looks at it and sets its timer again.
    fn touch(&mut self, peer: PeerId) -> Option<&mut Conversation<A>> {
        if self.lost.contains_key(&peer) {
            return None;
        }
        let conversation = self.peers.entry(peer).or_insert_with(Conversation::new);
        if let Some(deadline) = conversation.deadline() {
            self.timers.remove(&(deadline, peer));
        }
        self.touched.insert(peer);
        Some(conversation)
    }

    fn lose(&mut self, peer: PeerId, loss: Loss) {
        self.touch(peer);
        let Some(conversation) = self.peers.remove(&peer) else { return };
        self.lost.insert(peer, conversation.incarnation);
        if !conversation.transfers.peer_ended() {
            self.events.push((peer, Event::Lost(loss)));
        }
    }
}
