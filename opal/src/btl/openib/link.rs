//! The records of a peer, and of each lane that leads to it.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::address::Address;
use super::eager_rdma::{Inward, Outward};
use super::events::Listing;
use super::eviction::Usage;
use super::failover::Failover;
use super::head::{Control, Route};
use super::loans::KeyExchange;
use super::pairs::Pairs;
use super::sequence::{Arrivals, Departures};
use crate::net::PeerId;

/// The most lanes of a process, so that a token fits its place in a work request's id.
pub(super) const MAX_LANES: usize = 1 << 20;

pub(super) struct Link {
    pub peer: PeerId,
    pub address: Address,
    /// The indices of its lanes.
    pub lanes: Range<usize>,
    /// The first of them that is up, which carries the frames.
    pub current: Option<usize>,
    pub arrivals: Arrivals,
    pub departures: Departures,
    /// Alarms and signals that wait for a lane.
    pub controls: VecDeque<Control>,
    /// The transfers that have chunks to post, and the lane that took the last.
    pub transfers: VecDeque<usize>,
    pub last_lane: usize,
    pub keys: KeyExchange,
    /// How many chunks and atomic operations have completed.
    pub completed: u64,
    pub usage: Usage,
    pub failover: Failover,
    /// Whether the peer has answered our call with word that it is short of queue pairs.
    pub is_queued_at_peer: bool,
    /// For how long it has been connecting with no lane up, and the last thing that went wrong.
    pub down_for: Duration,
    pub trouble: Option<String>,
    /// Whether it is in the list of those with something to do.
    pub listed: bool,
}

/// A port of ours and a port of a peer, and the connection between them if there is one.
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
    /// What the service thread does about its events: migrate it, or once it has ended, nothing.
    pub listings: Vec<Listing>,
    /// Whether both ends have joined.
    pub up: bool,
    pub controls: VecDeque<Control>,
    pub inward: Option<Inward>,
    pub outward: Option<Outward>,
    /// The frames that have come by send since the ring was last open.
    pub heard: u32,
}

impl Link {
    /// A number that grows whenever the link gets anything done.
    pub fn activity(&self) -> u64 {
        self.arrivals.delivered.count() + self.departures.window.end() + self.completed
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
        let (listings, controls) = Default::default();
        Self { pairs, listings, up: false, controls, inward: None, outward: None, heard: 0 }
    }

    /// The route of a frame that is about to be posted.
    #[inline(always)]
    pub fn route(&mut self) -> Route {
        let ring_read = self.inward.as_mut().map_or(0, Inward::report);
        Route { token: self.pairs.peer_token, ring_read }
    }
}
