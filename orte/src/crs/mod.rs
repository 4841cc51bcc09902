//! How a rank is saved. A component captures an [`Image`] while the rank is at rest, and the image
//! is written while the rank runs on. Knows nothing of when, or of other ranks.
//!
//! `named` saves the buffers that a program names, and `whole` the process of any other.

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

/// A rank's state at one moment, apart from the rank's own memory.
pub trait Image: Send {
    /// Writes the local snapshot of the process `name` into a pending snapshot's `directory`.
    fn write(&mut self, directory: &Path, name: Name) -> Result<Local>;
}

/// What the library says of its own shared memory and devices, when a whole process is saved.
#[derive(Debug, Default)]
pub struct Library {
    /// Memory that holds nothing while the job is at rest, and is made anew.
    pub rings: Range<usize>,
    /// By its address, memory of which only these parts matter. Ranks that are parted each go on
    /// with a copy.
    pub coll_segments: BTreeMap<usize, Vec<Range<usize>>>,
    /// Whether the verbs devices that are open are the library's.
    pub has_verbs: bool,
    /// Whether the ranks of this host must stay together, even if they map no memory in common.
    pub is_tied: bool,
}

impl Library {
    #[cfg(target_arch = "x86_64")]
    fn coll_segment_at(&self, address: usize) -> Option<&[Range<usize>]> {
        self.coll_segments.get(&address).map(Vec::as_slice)
    }
}

/// What has come of saving a whole process.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub enum Capture {
    Taken(Box<whole::Whole>),
    /// Another rank has failed, or the image has been dealt with.
    Over,
    /// Why this one has, to follow its number.
    Failed(String),
    /// This is another process, which has been restored from the image.
    Resumed(Resumption),
}

/// What a restored process learns from its restorer.
pub struct Resumption {
    /// The addresses of the segments that it no longer shares.
    pub divided: Vec<usize>,
    pub news: Vec<u8>,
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
    pub get: &'a dyn Fn(u32, &str) -> Result<Option<Vec<u8>>>,
}

/// With whom a saved process must be restored.
#[derive(Debug, Serialize, Deserialize)]
struct Ties {
    /// The first rank of its host.
    first: u32,
    /// Whether the ranks of that host must have one host again.
    is_tied: bool,
}

/// The sets of a snapshot's ranks that share memory which cannot be divided.
pub fn tied_ranks(snapshot: &Snapshot) -> Result<Vec<Vec<u32>>> {
    let mut hosts = BTreeMap::<u32, (Vec<u32>, bool)>::new();
    for local in snapshot.locals.iter().filter(|_| snapshot.is_whole()) {
        let ties = postcard::from_bytes(&snapshot.read_part(local, whole::TIES)?);
        let Ties { first, is_tied } = ties.map_err(|_| error!("a rank's record is damaged"))?;
        let host = hosts.entry(first).or_default();
        host.0.push(local.name.rank);
        host.1 |= is_tied;
    }
    Ok(hosts.into_values().filter(|host| host.1 && host.0.len() > 1).map(|host| host.0).collect())
}
