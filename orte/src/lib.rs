//! The runtime of Skein MPI: `mpirun` and its tools, and the [`client`] that ranks use to reach it.
//!
//! `mpirun` has two parts, which share nothing but the messages of `proto::host`. The `head` takes
//! the command line (`cli`), the hosts (`ras`) and the map of ranks (`rmaps`), launches the job
//! (`plm`), decides how it ends (`errmgr`) and merges its output (`iof`). The *host* part (`odls`)
//! starts one host's processes, reads their output and serves their clients. On other hosts that
//! part runs in a daemon (`orted`), which the head reaches through `oob`.
//!
//! A rank's side (`client` and `crs`) knows the messages in [`proto`], and none of the launcher.

// Whole processes are saved on x86-64 alone, and parts of other modules serve only that.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code, unused_imports))]

pub mod client;
pub mod proto;
#[doc(hidden)]
pub mod sstore;
#[doc(hidden)]
pub mod sys;
#[doc(hidden)]
pub mod tools;

mod cli;
mod crs;
mod diagnosis;
mod errmgr;
mod head;
mod iof;
mod journal;
mod odls;
mod oob;
mod orted;
mod plm;
mod pubsub;
mod ras;
mod reactor;
mod rmaps;
mod snapc;
mod util;

/// An [`opal::help::Error`] with a formatted message.
macro_rules! error {
    ($($message:tt)+) => { opal::help::Error::new(format_args!($($message)+)) };
}
use error;
