//! Collective operations. They know communicators and point-to-point, but no ABI.
//!
//! A call checks its arguments (`movement`, `reducing`, `neighbors`), has an algorithm write this
//! rank's steps (`plan`), and carries them out (`executor`), at once or behind a request (`form`).
//! Between hosts most calls go through leaders (`hosts`), and the others do not (`flat`). Ranks that
//! share memory use it for the commonest blocking calls instead (`node`). In every call, a buffer of
//! `None` means "in place", and a buffer that does not matter on this rank is never touched.

mod blocking;
mod executor;
mod flat;
mod form;
mod hosts;
mod kind;
mod members;
mod memory;
mod movement;
mod neighbors;
mod node;
mod plan;
mod reducing;
mod reduction;

pub(crate) use executor::Spares;
pub use form::{Blocking, Deferred, Form};
pub(crate) use hosts::Spread;
pub(crate) use kind::Kind;
pub use members::Root;
pub(crate) use memory::{Aligned, apply_kernel};
pub(crate) use node::{CollSegments, Node};
pub use reduction::Reduction;
