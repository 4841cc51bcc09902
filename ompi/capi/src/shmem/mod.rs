//! OpenSHMEM's C interface, over `oshmem::engine`. It owns the handles and the numbers of `shmem.h`.
//!
//! A call passes through the shim, an entry point that is generated for each representation of its
//! type, and one of the functions here. Any error ends the job.
//!
//! An `unsafe` function here needs what the specification makes the program promise: that a non-null
//! local pointer has room for its elements, and that no thread uses a handle that another destroys.

mod atomics;
mod collectives;
mod contexts;
mod entry;
mod handles;
mod memory;
mod ordering;
mod rma;
pub mod setup;
mod state;
mod teams;
mod waits;

#[allow(dead_code, reason = "some are for programs only")]
mod constants {
    include!("../../generated/shmem/constants.rs");
}

use std::ptr::NonNull;

use oshmem::engine::{Checked, Misuse};

/// A pointer of the program's that must not be null.
#[inline(always)]
fn required<T>(argument: &'static str, at: *mut T) -> Checked<NonNull<T>> {
    NonNull::new(at).ok_or_else(|| Misuse::new(argument, "is NULL"))
}
