//! The safe Rust API: types and lifetimes over the engine. It holds no protocol.
//!
//! Three rules keep it sound, whatever the other PEs do. Symmetric memory is only ever copied,
//! never lent, and any bytes make a valid `Element`, so a race gives a mixed value and no worse. The
//! engine gets a pointer to the program's memory only for one blocking call or one `Scope`. And
//! nothing but the heap is symmetric, so no PE can reach anything else.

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
