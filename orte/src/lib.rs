//! The runtime of Skein MPI: `mpirun`, and the [`client`] that ranks use to reach it.
//!
//! `mpirun` has two parts, which share nothing but the messages of `plm::message`. The *head* reads
//! the command line (`cli`, `appfile`), finds the hosts (`ras`), places the ranks (`rmaps`), runs
//! the job (`plm`), decides how it ends (`errmgr`) and merges its output (`iof`). The *host* part
//! (`odls`) starts one host's processes, reads their output and serves their clients (`wire`).
//! On other hosts that part runs in a daemon (`orted`), which the head reaches through `oob`.
//! Under another launcher, a client speaks `pmi` or `pmix` instead, and `odls` serves PMI to
//! programs that run on another MPI library.

// Whole processes are saved on x86-64 alone, and parts of other modules serve only that.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code, unused_imports))]

pub mod client;
#[doc(hidden)]
pub mod diagnosis;
#[doc(hidden)]
pub mod mpirun;
pub mod name;
#[doc(hidden)]
pub mod netcheck;
#[doc(hidden)]
pub mod orted;
#[doc(hidden)]
pub mod programs;
#[doc(hidden)]
pub mod restart;
#[doc(hidden)]
pub mod sstore;

mod ancestry;
mod appfile;
mod checkpoint;
mod cli;
mod crs;
mod direct;
mod doors;
mod errmgr;
mod host_variables;
mod info;
mod inode;
mod iof;
mod journal;
mod manual;
mod maps;
mod nodes;
mod odls;
mod oob;
mod plm;
mod pmi;
mod pmix;
mod pubsub;
mod ras;
mod rmaps;
mod samples;
mod snapc;
mod wire;

#[doc(hidden)]
pub use rmaps::Level;

/// The name that the kernel has for this host.
fn hostname() -> String {
    nix::unistd::gethostname().map_or("localhost".into(), |name| name.to_string_lossy().into())
}

/// This process's descriptors. One of them is that of the listing, and is closed by now.
fn open_numbers() -> Vec<std::os::fd::RawFd> {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// An [`opal::help::Error`] with a formatted message.
macro_rules! error {
    ($($message:tt)+) => { opal::help::Error::new(format_args!($($message)+)) };
}
use error;

/// A count with its noun: "1 slot", "2 slots".
fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
