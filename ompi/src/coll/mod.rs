//! Collective operations. They know communicators and point-to-point, but no ABI.
//!
//! A call checks its arguments (`movement`, `reducing`, `neighbors`), has an algorithm write this
//! rank's steps (`plan`), and carries them out (`executor`), at once or behind a request (`form`).
//! When a communicator spans hosts, most calls go through one leader per host (`hier`). Ranks that
//! share memory use a collective segment for the commonest blocking calls instead (`shm`). In every
//! call, a buffer of `None` means "in place", and a buffer that does not matter on this rank is
//! never touched.

mod blocking;
pub(crate) mod check;
mod executor;
mod form;
mod hier;
mod kind;
mod members;
mod movement;
mod neighbors;
mod plan;
mod reducing;
mod reduction;
pub(crate) mod serialized;
mod shm;
mod values;

pub use blocking::*;
pub(crate) use executor::ExecutorPool;
pub use form::{Blocking, Deferred, Form};
pub(crate) use hier::Hierarchy;
pub(crate) use kind::{Kind, TagCounts};
pub use members::Root;
pub use movement::*;
pub use neighbors::*;
pub use reducing::*;
pub use reduction::Reduction;
pub(crate) use shm::{CollSegments, SegmentState, detach_segments, list_segments};
pub use values::*;
