//! Numbers that tools may watch. Each is read from state that the engine keeps anyway.

use super::Engine;
use crate::core::Core;
use crate::mtl::{FlowControl, Mtl};
use crate::pt2pt::Buffers;

/// The class of a performance variable in the tool interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// How much of something is in use.
    Level,
    /// How much of something there is.
    Size,
    /// How often something has happened.
    Count,
}

/// A performance variable of the tool interface.
pub struct Counter {
    /// The variable's name. As in a parameter's name, the first word is the framework.
    pub name: &'static str,
    /// The variable's class.
    pub measure: Measure,
    /// The description that the tool interface gives to programs.
    pub help: &'static str,
    read: fn(&Core) -> usize,
}

impl Counter {
    /// Every counter.
    pub const ALL: &[Self] = &[
        Self {
            name: "mtl_posted_receives",
            measure: Measure::Level,
            help: "Receives that no message has matched.",
            read: |core| core.mtl.requests().posted(),
        },
        Self {
            name: "mtl_unexpected_messages",
            measure: Measure::Level,
            help: "Messages that have been taken in before their receives.",
            read: |core| core.mtl.unexpected_messages(),
        },
        Self {
            name: "mtl_unexpected_bytes",
            measure: Measure::Level,
            help: "The bytes that unexpected messages take, in memory or in temporary files.",
            read: |core| core.mtl.unexpected_bytes(),
        },
        Self {
            name: "mtl_unexpected_limit",
            measure: Measure::Size,
            help: "The bytes that unexpected messages may take: mtl_flowctl_budget, as it has grown.",
            read: |core| core.mtl.limits().budget,
        },
        Self {
            name: "mtl_throttled_peers",
            measure: Measure::Level,
            help: "Peers that have asked this rank to keep its messages, for lack of memory.",
            read: |core| core.mtl.throttled_links(),
        },
        Self {
            name: "mpi_pending_requests",
            measure: Measure::Level,
            help: "Operations under way, the library's own among them.",
            read: |core| core.mtl.requests().pending(),
        },
        Self {
            name: "mpi_buffered_bytes",
            measure: Measure::Level,
            help: "The bytes of buffered sends that have not left.",
            read: |core| core.upper.get::<Buffers>().used(),
        },
        Self {
            name: "mpi_communicators",
            measure: Measure::Level,
            help: "Communicators that exist, the library's own among them.",
            read: |core| core.comms.len(),
        },
        Self {
            name: "btl_network_polls",
            measure: Measure::Count,
            help: "How often the network has been polled.",
            read: |core| core.wait_policy.network_polls as usize,
        },
    ];
}

impl Engine {
    /// Reads a counter. Any thread may, at any thread level: it waits for a moment in which no
    /// call is at work, as the service thread does.
    pub fn read(&self, counter: &Counter) -> u64 {
        let borrower = self.core.borrower();
        loop {
            match borrower.try_borrow(|core| (counter.read)(core)) {
                Some(value) => return value as u64,
                None => std::thread::yield_now(),
            }
        }
    }
}
