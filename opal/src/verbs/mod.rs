//! Safe owners for the objects of libibverbs, which is loaded at run time if the host has it.
//!
//! Each owner holds an `Arc` of the objects that it depends on, so they are released in the right
//! order. An error from the library carries its errno. No policy lives here.

pub(crate) mod api;
mod attributes;
mod completion;
#[cfg(test)]
mod conformance;
pub mod datagrams;
mod device;
mod event;
mod memory;
mod path;
#[cfg(test)]
mod process_tests;
mod queue_pair;
mod raw;
mod shared_queue;
#[cfg(any(test, feature = "verbs-sim"))]
pub mod sim;
mod state;
mod work;
mod xrc;

pub use attributes::{Attributes, Gid, GidEntry, GidKind, LinkLayer, Mtu, Port, Transport};
pub use completion::{Channel, Completion, CompletionQueue, Status};
pub use device::{Device, Listed, Verbs};
pub use event::{Element, Event, EventKind};
pub use memory::{Access, Domain, Pool, Region};
pub use path::{AddressHandle, Alternate, Global, Path};
pub use queue_pair::{Capacity, Kind, QueuePair};
pub use raw::Id;
pub use shared_queue::SharedQueue;
pub use state::{Migration, Receiving, Sending, Snapshot, State};
pub use work::{Flags, Operation, Partial, Remote, Span, Work};
pub use xrc::XrcDomain;
