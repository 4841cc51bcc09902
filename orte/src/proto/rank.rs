//! The messages between a rank and its launcher, and the variables by which a rank finds it.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::Key;
use super::name::JobId;
use super::nodes::Nodes;
use super::note::Note;

/// The size of a universe that has no limit, and so no `MPI_UNIVERSE_SIZE`.
pub const INFINITE_UNIVERSE: u32 = i32::MAX as u32;

/// The name of the launcher's abstract Unix socket.
pub const SERVER_VARIABLE: &str = "SKEIN_SERVER";
/// The job's key, as a hexadecimal number.
pub const KEY_VARIABLE: &str = "SKEIN_JOB_KEY";
/// The number that a process is to join as: its rank, unless it was spawned. Spawned processes are
/// numbered on from the last rank.
pub const RANK_VARIABLE: &str = "SKEIN_RANK";

/// The most bytes that one rank may put between two fences.
pub const PUT_LIMIT: usize = 1 << 20;
/// The longest frame that a rank sends.
pub const REQUEST_LIMIT: usize = 2 * PUT_LIMIT;

/// What one rank has put, by key.
pub type Values = BTreeMap<String, Vec<u8>>;
/// Some ranks, each with all that it has put before the last fence.
pub type Records = Vec<(u32, Values)>;

/// From a rank to its launcher. Each request except `Attach` and `Note` gets one [`Reply`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Join {
        version: u32,
        key: Key,
        rank: u32,
    },
    Fence {
        values: Values,
    },
    /// Asks for a rank's values. It may be sent while another request waits for its reply.
    Fetch {
        rank: u32,
    },
    Finalize,
    Abort {
        code: i32,
        message: String,
    },
    /// An abort for the sole reason that another rank cannot be reached.
    Unreachable {
        message: String,
    },
    /// Asks for a new job. The reply comes once all the new processes have joined.
    Spawn(Spawn),
    Service(Service),
    /// Begins a joined rank's second connection, which then carries the messages of `snapc`.
    Attach {
        key: Key,
        rank: u32,
    },
    Note(Note),
}

impl Request {
    /// Whether `reply` can be the answer to this request, while other threads wait for theirs.
    pub fn is_answered_by(&self, reply: &Reply) -> bool {
        match (self, reply) {
            (_, Reply::Refused(_)) | (Self::Fence { .. }, Reply::Fenced(_)) => true,
            (Self::Fetch { rank }, Reply::Fetched(records)) => {
                records.iter().any(|record| record.0 == *rank)
            }
            (Self::Fence { .. } | Self::Fetch { .. }, _) => false,
            (_, reply) => !matches!(reply, Reply::Fenced(_) | Reply::Fetched(_)),
        }
    }
}

/// A new job that a process asks for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spawn {
    /// Its programs, in the order of their ranks.
    pub apps: Vec<SpawnApp>,
    /// What the new processes are told, to find their parents by.
    pub parent: String,
}

/// The processes of a new job that run one program.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpawnApp {
    /// The program, then its arguments.
    pub argv: Vec<OsString>,
    /// How many processes there are.
    pub count: u32,
    /// Their working directory.
    pub directory: OsString,
    /// Directories searched before `PATH`.
    pub path: Option<OsString>,
    /// The keys of the spawn's info object, with their values.
    pub keys: Vec<(String, OsString)>,
    /// The name and the text of each hostfile that the keys name.
    pub hostfiles: Vec<(String, String)>,
}

impl SpawnApp {
    /// A key as Open MPI 4 spells it, but with underscores: `add_host` for `PMIX_ADD_HOST`.
    pub fn plain_key(key: &str) -> String {
        key.strip_prefix("PMIX_").map_or(key.into(), str::to_ascii_lowercase).replace('-', "_")
    }
}

/// A use of the published names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    Publish { name: Vec<u8>, port: Vec<u8> },
    Unpublish { name: Vec<u8>, port: Vec<u8> },
    Lookup { name: Vec<u8> },
}

/// From the launcher to a rank.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Refused(String),
    Welcome(Welcome),
    /// The values of a complete fence. In a large job, only those of the same node's ranks.
    Fenced(Records),
    /// The rank that was asked for, and some beside it.
    Fetched(Records),
    Done,
    /// What is published under a name.
    Found(Option<Vec<u8>>),
    /// The process that asks to join descends from the rank, and is to be a job of its own.
    Alone,
}

/// What a rank learns when it joins.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    pub job: JobId,
    /// The number that the job's rank 0 joins as, which is 0 unless the job was spawned.
    pub first: u32,
    /// How a spawned job finds its parents.
    pub parent: Option<String>,
    pub appnum: u32,
    pub universe_size: u32,
    pub hostname: String,
    pub nodes: Nodes,
    pub oversubscribed: bool,
    /// Whether the launcher demands encryption. Unlike a parameter, a wrapper script cannot drop
    /// it.
    pub encrypts: bool,
}

/// The name under which `mpirun` is a spawner.
pub const SPAWNER_PROGRAM: &str = "skein-spawner";

#[derive(Serialize, Deserialize)]
pub struct SpawnerRequest {
    /// The requester's [`VERSION`](super::VERSION).
    pub version: u32,
    pub universe_size: u32,
    pub spawn: Spawn,
}

/// The exit status for an abort's code: its low byte, unless that would turn failure into success.
pub fn abort_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}
