//! Flow-control recovery: one machine ([`recovery`]), and what sets it off.
//!
//! - [`flood`]: a receiver's unexpected messages pass its [`budget`]. A [`survey`] tells whether
//!   that budget must grow.
//! - [`relink`]: a link has broken, and has a new connection.
//! - [`quiesce`]: the job takes a checkpoint. This one involves all ranks, and the others two.

mod budget;
mod flood;
mod questions;
mod quiesce;
mod recovery;
mod relink;
mod survey;

use std::collections::VecDeque;

use opal::btl::LinkId;

pub(crate) use budget::{Growth, Limits};
pub(crate) use quiesce::{Rest, Tree, neighbours};
pub(crate) use survey::{Finding, Reply, Survey, Waiting};

use crate::request::MessageId;
use budget::Budget;
use questions::Questions;
use quiesce::Quiesce;
use recovery::{Place, Recovery};

/// A process's flow control.
pub(super) struct Flow {
    pub budget: Budget,
    /// The peers that have added to the budget since it was spent.
    overdrawn: Vec<LinkId>,
    /// The bytes that have been received since then.
    drained: usize,
    /// Messages whose senders were told to keep their payloads, oldest first. Some of them may
    /// have been received since.
    withheld: VecDeque<MessageId>,
    /// How many have been added to that list so far.
    withheld_so_far: u64,
    /// How many peers want envelopes only from us, or are lost although their rings remain.
    pub throttled: usize,
    questions: Questions,
    quiesce: Quiesce,
}

impl Flow {
    pub fn new(limits: Limits, (rank, size): (u32, u32)) -> Self {
        let (overdrawn, withheld) = Default::default();
        Self {
            budget: Budget::new(limits, size),
            overdrawn,
            drained: 0,
            withheld,
            withheld_so_far: 0,
            throttled: 0,
            questions: Questions::default(),
            quiesce: Quiesce::new(rank, size),
        }
    }

    /// Whether a sender may be waiting for our budget.
    pub fn withholds(&self) -> bool {
        !self.withheld.is_empty()
    }
}

/// The machines that we share with one peer. Most peers never need them.
pub(super) struct Machines {
    /// For our budget; we are its root.
    ours: Recovery,
    /// Whether the peer is to send envelopes only, and whether our last alarm said so.
    closed: bool,
    told_closed: bool,
    /// If it is overdrawn, what it has added to the spent budget, less what we have received since.
    excess: Option<usize>,
    /// For the peer's budget.
    theirs: Recovery,
    /// For the link, once it has had a connection, with the last number that the peer received.
    link: Option<(Recovery, u64)>,
}

impl Machines {
    /// The link is a new one, whose connections count from the start.
    pub fn forget_connections(&mut self) {
        self.link = None;
    }
}

impl Default for Machines {
    fn default() -> Self {
        let [ours, theirs] = [true, false].map(|is_root| Recovery::new(Place::of_pair(is_root)));
        Self { ours, closed: false, told_closed: false, excess: None, theirs, link: None }
    }
}
