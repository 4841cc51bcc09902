//! What a rank and its launcher say to each other, and how a message is framed: four bytes of
//! length, little-endian, then its postcard encoding. Owns no socket.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read};

use opal::help::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::diagnosis::note::Note;
use crate::name::JobId;
use crate::nodes::Nodes;

/// The protocol's version. In every version [`Request::Join`] and [`Reply::Refused`] come first and
/// keep their fields, so that a mismatch can be reported.
pub const VERSION: u32 = 8;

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

const HEADER: usize = 4;

/// The secret that proves membership of a job.
pub type Key = [u8; 16];

/// What one rank has put, by key.
pub type Values = BTreeMap<String, Vec<u8>>;
/// Some ranks, each with all that it has put before the last fence.
pub type Records = Vec<(u32, Values)>;

/// From a rank to its launcher. Each but the last two gets one [`Reply`].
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
    Stranded {
        message: String,
    },
    /// It is answered once all the new processes have joined.
    Spawn(Spawn),
    Service(Service),
    /// Begins a joined rank's second connection, which then carries `snapc::message`.
    Attach {
        key: Key,
        rank: u32,
    },
    Note(Note),
}

impl Request {
    /// Whether `reply` can be meant for this, while other threads wait for theirs.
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
    pub broods: Vec<Brood>,
    /// What the new processes are told, to find their parents by.
    pub parent: String,
}

/// The processes of a new job that run one program.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Brood {
    /// The program, then its arguments.
    pub argv: Vec<OsString>,
    /// How many there are.
    pub count: u32,
    /// Their working directory.
    pub directory: OsString,
    /// Directories searched before `PATH`.
    pub path: Option<OsString>,
    /// The keys of the spawn's info object, with their values.
    pub keys: Vec<(String, OsString)>,
    /// The name and the text of each hostfile that they name.
    pub hostfiles: Vec<(String, String)>,
}

impl Brood {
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
    /// In a large job, it holds only the ranks of the same node.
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
    /// The number of the job's rank 0.
    pub first: u32,
    /// How a spawned job finds its parents.
    pub parent: Option<String>,
    pub appnum: u32,
    pub universe_size: u32,
    pub hostname: String,
    pub nodes: Nodes,
    pub oversubscribed: bool,
    /// Whether the launcher demands encryption. A wrapper can lose a parameter, but not this.
    pub encrypts: bool,
}

/// Random bytes from the kernel, for keys and identities.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::new(format_args!("the system gives no random bytes: {error}")))?;
    Ok(bytes)
}

/// The frame that carries `message`.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER]).expect("a Vec has room");
    let length = u32::try_from(frame.len() - HEADER).unwrap_or(u32::MAX);
    frame[..HEADER].copy_from_slice(&length.to_le_bytes());
    frame
}

/// Takes the first message off the front of `received`, if it has arrived whole.
pub fn decode<T: DeserializeOwned>(received: &mut Vec<u8>, limit: usize) -> io::Result<Option<T>> {
    let Some((header, rest)) = received.split_first_chunk::<HEADER>() else { return Ok(None) };
    let length = u32::from_le_bytes(*header) as usize;
    if length > limit {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a message is too long"));
    }
    let Some(body) = rest.get(..length) else { return Ok(None) };
    let message = postcard::from_bytes(body).map_err(io::Error::other)?;
    received.drain(..HEADER + length);
    Ok(Some(message))
}

/// Blocks for the one message that `stream` is about to deliver. Memory grows with the bytes that
/// arrive, not with the length that the frame claims.
pub fn receive<T: DeserializeOwned>(mut stream: impl Read) -> io::Result<T> {
    let mut received = Vec::new();
    let mut chunk = [0; 4096];
    loop {
        match stream.read(&mut chunk) {
            Ok(0) => return Err(io::Error::other("it closed the connection")),
            Ok(count) => received.extend_from_slice(&chunk[..count]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        if let Some(message) = decode(&mut received, usize::MAX)? {
            return Ok(message);
        }
    }
}

/// As [`receive`], for a stream on which more may follow the message.
pub fn receive_exactly<T: DeserializeOwned>(mut stream: impl Read, limit: usize) -> io::Result<T> {
    let mut header = [0; HEADER];
    stream.read_exact(&mut header).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it closed the connection"),
        _ => error,
    })?;
    let length = u64::from(u32::from_le_bytes(header)).min(limit as u64);
    receive(header.chain(stream.take(length)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_decodes_only_when_whole() {
        let request = Request::Fence { values: [("k".into(), vec![7; 300])].into() };
        let mut received = Vec::new();
        for byte in encode(&request) {
            assert_eq!(decode::<Request>(&mut received, REQUEST_LIMIT).unwrap(), None);
            received.push(byte);
        }
        assert!(decode::<Request>(&mut received.clone(), 100).is_err());
        assert_eq!(decode(&mut received, REQUEST_LIMIT).unwrap(), Some(request));
        assert!(received.is_empty());
    }

    #[test]
    fn a_damaged_frame_never_panics_or_reads_as_more_than_it_holds() {
        let mut random = fastrand::Rng::with_seed(1);
        let values = ["a", "b", "c"].map(|key| (key.into(), vec![1; 20])).into();
        let whole = encode(&Request::Fence { values });
        for _ in 0..5000 {
            let mut frame = whole.clone();
            frame[random.usize(..whole.len())] = random.u8(..);
            if let Ok(Some(request)) = decode::<Request>(&mut frame, REQUEST_LIMIT) {
                assert!(encode(&request).len() <= whole.len());
            }
        }
    }
}
