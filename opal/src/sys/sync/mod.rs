//! The atomics, fences and waits of the lock-free code: the rings, the doorbell, the collective
//! segment and the handover. They are the standard library's and the kernel's, except that opal's
//! unit tests with the feature `loom` swap in a model of each. It knows none of those algorithms.

#[cfg(all(test, feature = "loom"))]
mod loom_shim;

#[cfg(all(test, feature = "loom"))]
pub(crate) use loom_shim::*;
#[cfg(not(all(test, feature = "loom")))]
pub(crate) use native::*;

#[cfg(not(all(test, feature = "loom")))]
mod native {
    pub use std::hint::spin_loop;
    pub use std::sync::Mutex;
    pub use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
    pub use std::sync::atomic::{compiler_fence, fence};
    pub use std::thread::{sleep, yield_now};

    pub use crate::sys::futex;
    pub use crate::sys::membarrier::Membarrier;

    /// Marks a read of plain shared bytes in the cache line at this address, for loom to check.
    #[inline(always)]
    pub fn note_read<T>(_: *const T) {}

    /// Marks a write of plain shared bytes in the cache line at this address, for loom to check.
    #[inline(always)]
    pub fn note_write<T>(_: *const T) {}
}
