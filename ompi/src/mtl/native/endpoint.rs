//! The protocol's state for one peer.

use std::collections::VecDeque;

use opal::btl::{Capabilities, MemoryHandle, RemoteKey};

use super::Packet;
use super::flowctl::PeerFlow;
use crate::Error;
use crate::request::{MessageId, RequestId};

/// Where the rest of a message goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sink {
    Receive(RequestId),
    Unexpected(MessageId),
}

/// An eager message of which only a part has arrived.
pub(super) struct Partial {
    pub sink: Sink,
    pub arrived: usize,
    pub total: usize,
}

/// An announced message whose bytes are wanted, for its receive or because the budget has room.
#[derive(Clone, Copy)]
pub(super) struct Inbound {
    pub sink: Sink,
    pub send: u32,
    pub address: Option<u64>,
    pub key: Option<RemoteKey>,
    pub arrived: usize,
    /// The message's length, or the buffer's if that is less.
    pub len: usize,
}

#[derive(Default)]
pub(super) struct Endpoint {
    /// Control packets that wait for room. They go first, and always find room in the end, because
    /// receiving never waits for sending.
    pub control: VecDeque<Packet>,
    /// Sends whose envelope or eager bytes wait for room, in the order in which they must match.
    pub queued: VecDeque<RequestId>,
    /// Sends that have received a CTS, in the order of those.
    pub outbound: VecDeque<RequestId>,
    /// Matched messages for which the next flush tries a single copy or RDMA, before it sends a
    /// CTS.
    pub pulls: VecDeque<Inbound>,
    /// Messages whose bytes are on their way, in the order in which they were asked for.
    pub inbound: VecDeque<Inbound>,
    /// Sends to be written to the peer's memory.
    pub puts: VecDeque<(RequestId, MemoryHandle)>,
    /// The numbers of the registrations that the next flush ends.
    pub to_deregister: Vec<u32>,
    pub partial: Option<Partial>,
    /// How many sends to this peer are not complete.
    pub sends: usize,
    /// Whether the link is in the list of those with something to flush.
    pub listed: bool,
    /// Whether the peer has been told that frames wait for room.
    pub blocked: bool,
    /// Whether we may have sent to the peer.
    pub used: bool,
    /// Whether the link has had a connection, so that the peer may need answers.
    pub connected: bool,
    /// The capabilities of the link's transport, if the link is on the network.
    pub network: Option<Capabilities>,
    /// Whether the peer's budget is spent, so that it wants envelopes without payloads.
    pub throttled: bool,
    /// Why the link was lost for good, if it was.
    pub lost: Option<Error>,
    pub flow: Option<Box<PeerFlow>>,
}
