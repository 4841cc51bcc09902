//! The safe Rust API: types and lifetimes over the engine. It holds no protocol.
//!
//! Three rules keep the API sound, whatever the other PEs do. First, symmetric memory is only ever
//! copied, never borrowed, and any bytes make a valid `Element`, so the worst outcome of a race is
//! a mixed value. Second, the engine gets a pointer to the program's memory only for one blocking
//! call or one `Scope`. Third, only the heap is symmetric, so no PE can reach other memory.

mod atomic;
mod heap;
mod lock;
mod scope;
mod shmem;
mod symmetric;
mod team;

pub use atomic::{Integer, Signal};
pub use lock::{Lock, LockGuard};
pub use scope::Scope;
pub use shmem::{Shmem, init, run, within};
pub use symmetric::Symmetric;
pub use team::Team;

#[doc(inline)]
pub use crate::engine::Comparison;
