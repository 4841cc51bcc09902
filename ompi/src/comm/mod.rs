//! The collective calls that make communicators. The records of communicators are the core's.

mod create;
mod distributed;
mod from_group;
mod hardware;
mod inter;
mod topology;

use opal::class::FastMap;

pub use create::*;
pub use distributed::*;
pub use from_group::*;
pub use hardware::*;
pub use inter::*;
pub use topology::*;

use crate::request::Context;

/// What this layer must remember of earlier constructors.
#[derive(Default)]
pub(crate) struct History {
    /// By the hash of its arguments, how often a communicator has been made from groups alone.
    made_from_groups: FastMap<Context, u64>,
    has_split_by_host: bool,
}

/// Whether the program has asked which ranks share its host, and so may count on the answer.
pub(crate) fn has_split_by_host(core: &crate::core::Core) -> bool {
    core.upper.get::<History>().has_split_by_host
}
