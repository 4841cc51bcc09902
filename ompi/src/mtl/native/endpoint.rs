//! The protocol's state for one peer.

use std::collections::VecDeque;

use opal::btl::{Kind, MemoryHandle, RemoteKey};

use super::Packet;
use super::flowctl::Machines;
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

/// An announced message that has found its receive, or room in the budget.
#[derive(Clone, Copy)]
pub(super) struct Inbound {
    pub sink: Sink,
    pub send: u32,
    pub address: Option<u64>,
    pub keys: Option<RemoteKey>,
    pub arrived: usize,
    /// The message's length, or the buffer's if that is less.
    pub len: usize,
}

#[derive(Default)]
pub(super) struct Endpoint {
    /// Answers that wait for room. They go first, and always find room in the end, because
    /// receiving never waits for sending.
    pub answers: VecDeque<Packet>,
    /// Sends whose envelope or eager bytes wait for room, in the order in which they must match.
    pub queued: VecDeque<RequestId>,
    /// Sends that were asked for their bytes, in the order of asking.
    pub outbound: VecDeque<RequestId>,
    /// Messages to fetch without the sender's help.
    pub pulls: VecDeque<Inbound>,
    /// Messages whose bytes are on their way, in the order of asking.
    pub inbound: VecDeque<Inbound>,
    /// Sends to be written to the peer's memory.
    pub puts: VecDeque<(RequestId, MemoryHandle)>,
    /// The numbers of loans to withdraw.
    pub recalled: Vec<u32>,
    pub partial: Option<Partial>,
    /// How many sends to this peer are not complete.
    pub sends: usize,
    /// Whether the link is in the list of those with something to flush.
    pub listed: bool,
    /// Whether the peer has been told that frames wait for room.
    pub blocked: bool,
    /// Whether we may have sent to the peer.
    pub used: bool,
    /// The transport of its link, if that is on the network.
    pub network: Option<Kind>,
    /// Whether the peer wants envelopes only.
    pub throttled: bool,
    /// Why the link was lost for good, if it was.
    pub lost: Option<Error>,
    pub machines: Option<Box<Machines>>,
}
