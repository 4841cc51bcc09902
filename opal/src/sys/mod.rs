//! Thin, safe wrappers over what Linux and the processor offer. No policy lives here.
//!
//! Writing to another process's memory is not offered outside the crate:
//!
//! ```compile_fail,E0603
//! use opal::sys::cma::write;
//! ```

pub mod cache;
pub(crate) mod cma;
pub mod copy;
pub mod descriptors;
pub mod fork;
pub mod futex;
pub mod heap;
pub mod incarnation;
pub mod job_socket;
pub mod maps;
pub mod membarrier;
pub mod memfd;
pub mod netns;
pub mod open;
pub mod placed;
pub mod poll;
pub mod rebind;
pub mod registry;
pub mod socket;
pub(crate) mod sync;
pub mod threads;
pub mod userfaultfd;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex`, even if a thread has panicked while holding it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
