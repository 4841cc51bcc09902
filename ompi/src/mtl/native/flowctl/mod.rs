//! Flow control and recovery. One state machine, [`recovery`], serves three events:
//!
//! - [`flood`]: a receiver's unexpected messages exceed its [`budget`]. The [`questions`] of a
//!   survey tell whether that budget must grow.
//! - [`reconnect`]: a link has broken, and has a new connection.
//! - [`quiesce`]: the job takes a snapshot. This involves all ranks, and the other events only two.

mod budget;
mod flood;
mod questions;
mod quiesce;
mod reconnect;
mod recovery;

use std::collections::VecDeque;

use opal::btl::LinkId;

pub(super) use quiesce::Signal;
pub(crate) use reconnect::Reconnects;

use crate::mtl::Limits;
use crate::request::MessageId;
use budget::Budget;
use questions::Questions;
use quiesce::Quiescing;
use recovery::{Place, Recovery};

/// A process's flow control.
pub(super) struct Flow {
    pub budget: Budget,
    /// The peers that have sent unexpected payloads since the budget was spent.
    overdrawn: Vec<LinkId>,
    /// The bytes of unexpected messages that have been received since the budget was spent.
    drained: usize,
    /// The messages whose senders defer their payloads, oldest first. Some of them may have been
    /// received since.
    deferred: VecDeque<MessageId>,
    /// How many messages have been added to `deferred` so far.
    deferred_so_far: u64,
    /// How many peers want envelopes only from us, plus the lost peers on this host. While there
    /// are any, no send may go straight to a ring.
    pub throttled: usize,
    questions: Questions,
    quiesce: Quiescing,
}

impl Flow {
    pub fn new(limits: Limits, (rank, size): (u32, u32)) -> Self {
        let (overdrawn, deferred) = Default::default();
        Self {
            budget: Budget::new(limits, size),
            overdrawn,
            drained: 0,
            deferred,
            deferred_so_far: 0,
            throttled: 0,
            questions: Questions::default(),
            quiesce: Quiescing::new(rank, size),
        }
    }

    /// Whether a sender may be waiting for our budget.
    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }
}

/// The flow control between this process and one peer. Most peers never need any.
pub(super) struct PeerFlow {
    /// The recovery machine for our budget, of which this process is the root.
    ours: Recovery,
    /// Whether the peer is to send envelopes only, and whether our last alarm said so.
    closed: bool,
    told_closed: bool,
    /// If the peer is overdrawn, the bytes that it has added to the spent budget, less those that
    /// have been received since.
    excess: Option<usize>,
    /// The recovery machine for the peer's budget.
    theirs: Recovery,
}

impl Default for PeerFlow {
    fn default() -> Self {
        let [ours, theirs] = [true, false].map(|is_root| Recovery::new(Place::of_pair(is_root)));
        Self { ours, closed: false, told_closed: false, excess: None, theirs }
    }
}
