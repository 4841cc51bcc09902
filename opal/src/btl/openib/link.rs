//! The records of a peer, and of each lane that leads to it.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::address::Address;
use super::eager_rdma::{RingReader, RingWriter};
use super::events::Subscription;
use super::eviction::Usage;
use super::failover::Failover;
use super::head::{Control, Route};
use super::memory::KeyExchange;
use super::pairs::Pairs;
use super::sequence::{ReceiveState, SendState};
use crate::net::PeerId;

/// The most lanes of a process, so that a token fits its place in a work request's id.
pub(super) const MAX_LANES: usize = 1 << 20;

pub(super) struct Link {
    pub peer: PeerId,
    pub address: Address,
    pub lanes: Range<usize>,
    /// The first lane that is up, which carries the frames.
    pub current: Option<usize>,
    pub rx: ReceiveState,
    pub tx: SendState,
    /// The control frames that wait for any lane.
    pub controls: VecDeque<Control>,
    /// The transfers that have chunks to post, and the lane that took the last.
    pub transfers: VecDeque<usize>,
    pub last_lane: usize,
    pub keys: KeyExchange,
    /// How many chunks and atomic operations have completed.
    pub completed: u64,
    pub usage: Usage,
    pub failover: Failover,
    /// Whether the peer has answered our call with WAIT, because it is short of queue pairs.
    pub is_queued_at_peer: bool,
    /// For how long the link has been connecting with no lane up.
    pub down_for: Duration,
    pub last_error: Option<String>,
    /// Whether the link is in the transport's list of links with work to do.
    pub scheduled: bool,
}

/// A port of ours and a port of a peer, and the connection between them if there is one.
#[derive(Default)]
pub(super) struct Lane {
    pub link: usize,
    /// The index of our port, of its device, and of the peer's port in its address.
    pub rail: usize,
    pub adapter: usize,
    pub theirs: usize,
    /// Counts its connections, so that what is left of an old one can be told apart.
    pub generation: u8,
    pub connection: Option<Connection>,
    /// The link's activity when a connection of this lane last failed with work to do.
    pub failed_at: Option<u64>,
}

pub(super) struct Connection {
    pub pairs: Pairs,
    /// Has the service thread migrate the queue pairs or, once the connection has ended, ignore
    /// their events.
    pub subscriptions: Vec<Subscription>,
    /// Whether both ends have joined.
    pub up: bool,
    pub controls: VecDeque<Control>,
    pub ring_in: Option<RingReader>,
    pub ring_out: Option<RingWriter>,
    /// How many frames have come by send since the ring was last open.
    pub sends_received: u32,
}

impl Link {
    /// A number that grows whenever the link gets anything done.
    pub fn activity(&self) -> u64 {
        self.rx.delivered.count() + self.tx.window.end() + self.completed
    }
}

impl Lane {
    /// The index of the lane that a token names.
    #[inline(always)]
    pub fn index_of(token: u32) -> usize {
        (token >> 8) as usize
    }

    /// Its connection, if that is the one which `token` names.
    #[inline(always)]
    pub fn named(&mut self, token: u32) -> Option<&mut Connection> {
        self.connection.as_mut().filter(|connection| connection.pairs.token == token)
    }

    #[inline(always)]
    pub fn up(&mut self) -> Option<&mut Connection> {
        self.connection.as_mut().filter(|connection| connection.up)
    }
}

impl Connection {
    pub fn new(pairs: Pairs) -> Self {
        let (subscriptions, controls) = Default::default();
        Self {
            pairs,
            subscriptions,
            up: false,
            controls,
            ring_in: None,
            ring_out: None,
            sends_received: 0,
        }
    }

    /// The route of a frame that is about to be posted.
    #[inline(always)]
    pub fn route(&mut self) -> Route {
        let ring_read = self.ring_in.as_mut().map_or(0, RingReader::report);
        Route { token: self.pairs.peer_token, ring_read }
    }
}
