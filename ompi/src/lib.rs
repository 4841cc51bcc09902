//! MPI for Rust programs: safe, typed, and with no C library behind it.
//!
//! ```
//! ompi::run(|world| {
//!     let mut total = 0;
//!     world.allreduce(&world.rank(), &mut total, ompi::Op::Sum)?;
//!     println!("rank {} of {}: the ranks add up to {total}", world.rank(), world.size());
//!     Ok(())
//! })?;
//! # Ok::<(), ompi::Error>(())
//! ```
//!
//! Start with [`run`] or [`init`]. Nearly everything else is a method of [`Comm`]. Messages are
//! [`Data`] made of [`Element`](trait@Element)s, or serde values; [`tests!`] runs tests on several ranks.
//!
//! The crate also holds the engine of Skein MPI's C and OpenSHMEM libraries. Its modules, like all
//! that this documentation hides, are not part of the API, and may change in any release.

mod api;
#[doc(hidden)]
pub mod attr;
#[doc(hidden)]
pub mod coll;
#[doc(hidden)]
pub mod comm;
#[doc(hidden)]
pub mod core;
#[doc(hidden)]
pub mod diagnosis;
#[doc(hidden)]
pub mod dpm;
#[doc(hidden)]
pub mod engine;
mod error;
#[doc(hidden)]
pub mod ft;
#[doc(hidden)]
pub mod group;
#[doc(hidden)]
pub mod info;
#[doc(hidden)]
pub mod interjob;
#[doc(hidden)]
pub mod io;
mod mtl;
#[doc(hidden)]
pub mod netcheck;
#[doc(hidden)]
pub mod osc;
#[doc(hidden)]
pub mod pt2pt;
#[doc(hidden)]
pub mod request;
#[doc(hidden)]
pub mod rma;
mod scratch;
mod stall;
#[doc(hidden)]
pub mod topo;
#[doc(hidden)]
pub mod win;
mod wireup;

pub use api::*;
#[doc(inline)]
pub use coll::Root;
pub use error::{Error, ErrorClass, Result};
#[doc(inline)]
pub use group::Likeness;
#[doc(inline)]
pub use request::{Peer, TAG_UB, Tag};
#[doc(inline)]
pub use topo::{Axis, Cartesian, Graph, dims_create};
#[doc(inline)]
pub use win::Lock;
