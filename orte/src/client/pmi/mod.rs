//! A rank's membership of a job that Slurm's `srun` or MPICH's `mpiexec` started. Owns what we keep
//! in the launcher's store; `server` speaks the protocol. The server that `mpirun` offers to
//! programs on other MPI libraries is in `odls`.
//!
//! All that a rank puts between two fences is one record, fetched when another rank first asks for
//! a value in it. A server takes no request from a rank that waits in a barrier, so a fence first
//! fetches the last fence's remaining records, and `get` needs no server meanwhile.

mod offer;
mod server;
mod socket;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::env;
use std::fs::File;
use std::sync::Mutex;

use opal::help::{Error, Result};
use opal::mca::Settings;
use opal::sys::registry::Held;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::offer::{
    decline_offer_of, descends_from_a_rank, is_offered, is_offered_by_an_ancestor, offered_socket,
};
use self::server::{Identity, Server};
use self::socket::Socket;
use super::direct::{self, LauncherInfo, Location, PREFIX};
use crate::proto;
use crate::proto::Key;
use crate::proto::name::JobId;
use crate::proto::nodes::Nodes;
use crate::proto::pmi::codec::{self, Version};
use crate::proto::pmi::layout;
use crate::proto::rank::{self, Values, Welcome};
use crate::util::lock;
use crate::{error, sys};

/// A job that this process has joined.
pub struct Session {
    server: Server,
    /// This lock is never held during a barrier, so that `get` can go on meanwhile.
    cache: Mutex<Cache>,
    _mark: Option<Held<File>>,
}

#[derive(Default)]
struct Cache {
    fences: u64,
    /// The ranks whose record of the last fence is still with the server.
    unfetched: BTreeSet<u32>,
    known: HashMap<(u32, String), Vec<u8>>,
}

impl Session {
    /// Joins the job, which waits for all its ranks.
    pub fn join(settings: &Settings) -> Result<(Self, Key, Welcome)> {
        let (socket, identity) = reach_server()?;
        let version = if settings.orte_pmi2 { Version::Two } else { Version::One };
        Self::open(socket, identity, version)
    }

    fn open(socket: Socket, identity: Identity, version: Version) -> Result<(Self, Key, Welcome)> {
        let secrets = (JobId::random()?, sys::random()?);
        let server = Server::greet(socket, identity, version).map_err(server_error)?;
        let session = Self { server, cache: Mutex::default(), _mark: offer::mark() };
        let (key, welcome) = session.exchange_job_info(secrets).map_err(server_error)?;
        Ok((session, key, welcome))
    }

    /// Exchanges the ranks' locations. Rank 0's `secrets` become the job's id and key.
    fn exchange_job_info(&self, secrets: (JobId, Key)) -> Result<(Key, Welcome)> {
        let Server { rank, size, appnum, .. } = self.server;
        let universe_size = self.server.universe_size()?;
        let mapping = self.server.attribute("PMI_process_mapping")?;
        self.write("place", rank, &Location::here())?;
        if rank == 0 {
            self.write("job", 0, &secrets)?;
        }
        self.server.barrier()?;

        let (job, key) = self.read("job", 0)?;
        let nodes = mapping.and_then(|text| layout::read_mapping(&text, size as usize));
        let info = LauncherInfo {
            rank,
            size,
            appnum,
            universe_size,
            nodes: nodes.as_deref().map(Nodes::new),
        };
        Ok((key, info.welcome(job, |rank| self.read("place", rank))?))
    }

    fn fetch(&self, cache: &mut Cache, rank: u32) -> Result<()> {
        let values: Values = self.read(&cache.fences.to_string(), rank).map_err(server_error)?;
        cache.known.extend(values.into_iter().map(|(key, value)| ((rank, key), value)));
        cache.unfetched.remove(&rank);
        Ok(())
    }

    /// Stores a record in as many pieces as it takes.
    fn write(&self, name: &str, rank: u32, record: &impl Serialize) -> Result<()> {
        let bytes = proto::to_bytes(record);
        for (index, piece) in codec::split(&bytes, self.server.value_limit).enumerate() {
            self.server.put(&format!("{PREFIX}-{name}-{rank}-{index}"), &piece)?;
        }
        Ok(())
    }

    fn read<T: DeserializeOwned>(&self, name: &str, rank: u32) -> Result<T> {
        let mut bytes = Vec::new();
        for index in 0.. {
            let key = format!("{PREFIX}-{name}-{rank}-{index}");
            let piece = self.server.get(&key)?.ok_or_else(|| {
                error!(
                    "it has no {key} from rank {rank}; run all ranks with one version of Skein MPI"
                )
            })?;
            if !codec::append(&piece, &mut bytes)? || bytes.len() > rank::REQUEST_LIMIT {
                break;
            }
        }
        direct::decode_record(&bytes, rank)
    }
}

impl direct::Session for Session {
    fn server(&self) -> &dyn direct::Server {
        &self.server
    }

    fn fence(&self, values: &Values) -> Result<()> {
        let mut cache = lock(&self.cache);
        while let Some(&rank) = cache.unfetched.first() {
            self.fetch(&mut cache, rank)?;
        }
        let number = cache.fences + 1;
        self.write(&number.to_string(), self.server.rank, values).map_err(server_error)?;
        drop(cache);

        self.server.barrier().map_err(server_error)?;
        let mut cache = lock(&self.cache);
        cache.fences = number;
        cache.unfetched = (0..self.server.size).filter(|&rank| rank != self.server.rank).collect();
        Ok(())
    }

    fn get(&self, rank: u32, key: &str) -> Result<Option<Vec<u8>>> {
        let mut cache = lock(&self.cache);
        if cache.unfetched.contains(&rank) {
            self.fetch(&mut cache, rank)?;
        }
        Ok(cache.known.get(&(rank, key.into())).cloned())
    }
}

fn reach_server() -> Result<(Socket, Identity)> {
    let number = |name| {
        env::var(name).ok().and_then(|text| text.trim().parse::<i32>().ok()).ok_or_else(|| {
            error!(
                "{name} is missing or is not a number; let the program inherit the PMI variables \
                 that srun or mpiexec sets"
            )
        })
    };
    let unreachable = |name, error| {
        error!(
            "cannot reach the PMI server of the srun or mpiexec that started this program \
             ({name}={}): {error}; a wrapper must keep open descriptors and the network, and a \
             program that is to run alone must not inherit the PMI variables",
            env::var(name).unwrap_or_default()
        )
    };
    if let (None, Ok(address)) = (env::var_os("PMI_FD"), env::var("PMI_PORT")) {
        let identity = Identity::Ticket(number("PMI_ID")?.into());
        let socket = Socket::connect(&address).map_err(|error| unreachable("PMI_PORT", error))?;
        return Ok((socket, identity));
    }
    let (rank, size) = (number("PMI_RANK")?.into(), number("PMI_SIZE")?.into());
    let descriptor = offer::accepted().map_or_else(|| number("PMI_FD"), Ok)?;
    let socket = Socket::inherited(descriptor).map_err(|error| unreachable("PMI_FD", error))?;
    offer::accept(descriptor);
    Ok((socket, Identity::Given { rank, size, job: env::var("PMI_JOBID").ok() }))
}

fn server_error(error: Error) -> Error {
    error!(
        "cannot go on with the PMI server of the srun or mpiexec that started this program: {error}"
    )
}
