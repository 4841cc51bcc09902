//! OpenSHMEM for Rust programs: safe, typed, and with no C library behind it.
//!
//! ```
//! oshmem::run(|shmem| {
//!     let greetings = shmem.array::<u32>(1)?;
//!     let next = (shmem.my_pe() + 1) % shmem.n_pes();
//!     greetings.store(0, shmem.my_pe(), next)?;
//!     shmem.barrier_all()?;
//!     println!("PE {} was greeted by PE {}", shmem.my_pe(), greetings.to_vec()[0]);
//!     Ok(())
//! })?;
//! # Ok::<(), oshmem::Error>(())
//! ```
//!
//! Start with [`run`] or [`init`], or with [`within`] in an MPI program. Each processing element
//! (PE) reads and writes the others' copies of a [`Symmetric`] array; a [`Team`] has the collectives.
//!
//! The crate also holds the engine of Skein MPI's OpenSHMEM library for C. Like all that this
//! documentation hides, it is not part of the API, and may change in any release.

mod api;
#[doc(hidden)]
pub mod engine;

pub use api::*;
pub use ompi::{Element, Error, ErrorClass, InPlace, Op, Result, UserOp, element};
