//! Checkpoint and restart of one rank. A component captures an [`Image`] while the rank is
//! quiesced, and the image is written while the rank runs on. This module does not know when
//! snapshots are taken, or how the ranks agree on one.
//!
//! The component `named` saves the buffers that a program has named. The component `whole` saves
//! the whole process of any other program.

pub mod environment;
mod named;
#[cfg_attr(not(target_arch = "x86_64"), path = "unsupported.rs")]
pub mod whole;

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::Path;

use opal::help::Result;
use serde::{Deserialize, Serialize};

pub use self::named::Named;
use crate::error;
use crate::proto::Key;
use crate::proto::name::Name;
use crate::proto::nodes::Nodes;
use crate::sstore::{Local, Snapshot};

/// A copy of a rank's state at one moment, which the running rank can no longer change.
pub trait Image: Send {
    /// Writes the local snapshot of the process `name` into a pending snapshot's `directory`.
    fn write(&mut self, directory: &Path, name: Name) -> Result<Local>;
}

/// What the MPI library reports about its shared memory and devices when a process is saved whole.
#[derive(Debug, Default)]
pub struct Library {
    /// The memory of the message rings. It is empty while the job is quiesced, so it is not saved.
    pub rings: Range<usize>,
    /// For each collective segment, by its address, the parts that hold live data. Ranks that are
    /// restored on different hosts each go on with a private copy.
    pub coll_segments: BTreeMap<usize, Vec<Range<usize>>>,
    /// Whether the verbs devices that are open are the library's.
    pub has_verbs: bool,
    /// Whether the ranks of this host must stay together, even if they map no memory in common.
    pub must_share_host: bool,
}

/// The outcome of saving a whole process.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub enum Capture {
    Taken(Box<whole::Whole>),
    /// There is nothing to write: another rank has failed, or the image has been written already.
    Over,
    /// This rank has failed. The text says why, and is printed after the rank's number.
    Failed(String),
    /// The call has returned in a new process, which has been restored from the image.
    Resumed(Resumption),
}

/// What a restored process learns from its restorer.
pub struct Resumption {
    /// The addresses of the collective segments that the process no longer shares with others.
    pub detached_segments: Vec<usize>,
    /// The bytes that the restorer's caller has passed for the library inside the image.
    pub rejoin_info: Vec<u8>,
}

/// The launch that a process has joined in order to be restored.
pub struct NewJob<'a> {
    pub rank: u32,
    pub key: Key,
    pub nodes: &'a Nodes,
    /// The connection to `mpirun`, which the restored process takes over.
    pub launcher: BorrowedFd<'a>,
    /// Publishes a value under a key, for the other ranks to `get` after the next `fence`.
    pub put: &'a dyn Fn(&str, &[u8]) -> Result<()>,
    pub fence: &'a dyn Fn() -> Result<()>,
    pub get: Get<'a>,
}

/// Looks up the value that a rank has published under a key.
type Get<'a> = &'a dyn Fn(u32, &str) -> Result<Option<Vec<u8>>>;

/// Which other ranks a saved process must be restored with.
#[derive(Debug, Serialize, Deserialize)]
struct Ties {
    /// The first rank on the host where the process was saved.
    first: u32,
    /// Whether the ranks of that host must be restored on one host.
    must_share_host: bool,
}

/// The sets of a snapshot's ranks that must each be restored on one host, because they share memory
/// that cannot be divided.
pub fn tied_ranks(snapshot: &Snapshot) -> Result<Vec<Vec<u32>>> {
    let mut hosts = BTreeMap::<u32, (Vec<u32>, bool)>::new();
    for local in snapshot.locals.iter().filter(|_| snapshot.is_whole()) {
        let ties = postcard::from_bytes(&snapshot.read_part(local, whole::TIES)?);
        let Ties { first, must_share_host } =
            ties.map_err(|_| error!("a rank's record is damaged"))?;
        let host = hosts.entry(first).or_default();
        host.0.push(local.name.rank);
        host.1 |= must_share_host;
    }
    Ok(hosts.into_values().filter(|host| host.1 && host.0.len() > 1).map(|host| host.0).collect())
}
