//! Records what a job does to files, so that a restart can undo all of it since its snapshot.
//!
//! Time is divided into *epochs* by *cuts*, the moments at which no rank's program runs. A snapshot
//! belongs to one cut. On each host, `watch` sees every change before the kernel makes it, and
//! `recorder` saves what the change would destroy in that host's `log` of the epoch. To go back,
//! `rollback` merges the logs into a `history`, `plan` compares that with the files, and `undo`
//! carries the plan out. `docs/snapshot-format.md` describes what is stored.

mod copy;
mod heartbeat;
mod history;
mod layout;
pub mod lease;
mod log;
mod plan;
mod provenance;
mod range_set;
mod record;
mod recorder;
mod rollback;
mod seal;
mod search;
#[cfg(test)]
mod tests;
mod undo;
pub mod watch;

pub use self::layout::{FileSystem, Journal};
pub use self::log::{CLOCK_OFFSET, own_time};
pub use self::rollback::{Checked, Rollback};
pub use self::seal::seal;
