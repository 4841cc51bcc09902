//! The transport over InfiniBand and RoCE.
//!
//! A *link* to a peer has a *lane* for each pair of ports, which `udcm` connects on first use.
//! Frames take the best lane that is up; `transfers` are striped over its equals. A frame is kept in
//! its slot until the device says that it has arrived, so that a lane which fails costs only a replay.
//! `eviction` closes idle links when queue pairs are short, and `failover` moves a link to TCP.
//!
//! A frame passes through `transport`, `send` and `pairs`, and at the other end through `receive`.

pub mod config;
pub mod ini;
pub mod queues;
pub mod udcm;

#[cfg(not(feature = "verbs"))]
mod absent;
#[cfg(feature = "verbs")]
mod adapter;
#[cfg(feature = "verbs")]
mod address;
#[cfg(feature = "verbs")]
mod apm;
#[cfg(feature = "verbs")]
mod budget;
#[cfg(feature = "verbs")]
mod eager_rdma;
#[cfg(feature = "verbs")]
mod events;
#[cfg(feature = "verbs")]
mod eviction;
#[cfg(feature = "verbs")]
mod failover;
#[cfg(all(test, feature = "verbs"))]
mod hardware_tests;
#[cfg(feature = "verbs")]
mod head;
#[cfg(feature = "verbs")]
mod lanes;
#[cfg(feature = "verbs")]
mod link;
#[cfg(feature = "verbs")]
mod memory;
#[cfg(feature = "verbs")]
mod pairs;
#[cfg(feature = "verbs")]
pub mod ports;
#[cfg(feature = "verbs")]
mod receive;
#[cfg(feature = "verbs")]
mod send;
#[cfg(feature = "verbs")]
mod sequence;
#[cfg(feature = "verbs")]
mod slots;
#[cfg(feature = "verbs")]
mod srq;
#[cfg(all(test, feature = "verbs"))]
mod tests;
#[cfg(feature = "verbs")]
mod transfers;
#[cfg(feature = "verbs")]
mod transport;

#[cfg(not(feature = "verbs"))]
pub use absent::Openib;
#[cfg(feature = "verbs")]
pub use transport::Openib;

use crate::help::Error;

/// Why the transport did not open.
#[derive(Debug)]
pub enum Unusable {
    /// This host has no active port. That is reported only to a user who asked for verbs.
    Absent(Error),
    /// The host has an active port that cannot be used, or the parameters are wrong.
    Failed(Error),
}
