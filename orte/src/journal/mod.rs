//! Records what a job does to files, so that a restart can undo all of it since its snapshot.
//!
//! Time is divided into *epochs* by *cuts*, at which no rank's program runs. A snapshot belongs to
//! one cut. On each host a `watch` sees every change before the kernel makes it, and has the
//! `recorder` save what it would destroy, in that host's `log` of the epoch. A `rollback` merges
//! the logs into a `history`, compares that with the files in a `plan`, and has the `undo` carry
//! that out. `docs/snapshot-format.md` describes what is stored.

mod copy;
mod history;
mod layout;
pub mod lease;
mod log;
mod plan;
mod pulse;
mod record;
mod recorder;
mod rollback;
mod seal;
mod search;
mod spans;
#[cfg(test)]
mod tests;
mod trail;
mod undo;
pub mod watch;

pub use self::layout::{Journal, System};
pub use self::log::{CLOCK_OFFSET, own_time};
pub use self::rollback::{Checked, Rollback};
pub use self::seal::seal;
