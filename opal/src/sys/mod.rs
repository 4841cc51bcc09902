//! Thin, safe wrappers over what Linux and the processor offer. No policy lives here.

pub mod cache;
pub mod cma;
pub mod copy;
pub mod futex;
#[doc(hidden)]
pub mod life;
pub mod maps;
pub mod membarrier;
pub mod memfd;
pub mod placed;
pub mod postbox;
pub mod registry;
pub mod socket;
pub mod threads;
pub mod userfaultfd;
