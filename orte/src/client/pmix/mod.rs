//! A rank's membership of a job that `srun --mpi=pmix` or Open MPI's `mpirun` started. Owns what we
//! keep with the launcher's server; `server` makes the calls, through the `libpmix` of `library`.
//!
//! All that a rank puts between two fences is one record, which it puts even if it is empty, since
//! a server would wait for a key that nobody has put. No key is used twice: caches keep the first value.

mod abi;
mod library;
mod offer;
mod server;

use std::collections::HashMap;
use std::fs::File;
use std::sync::Mutex;

use opal::help::{Error, Result};
use opal::mca::Settings;
use opal::sys::registry::Held;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::offer::{descends_from_a_rank, is_offered};
use self::server::{Reach, Server};
use super::direct::{self, LauncherInfo, Location, PREFIX, Server as _};
use crate::proto;
use crate::proto::Key;
use crate::proto::name::JobId;
use crate::proto::nodes::{Nodes, number_nodes};
use crate::proto::rank::{Values, Welcome};
use crate::util::lock;
use crate::{error, sys};

/// A job that this process has joined.
pub struct Session {
    server: Server,
    /// How many programs have joined as this rank before, one after the other.
    turn: u32,
    /// This lock is never held during a fence, so that `get` can go on meanwhile.
    cache: Mutex<Cache>,
    _mark: Option<Held<File>>,
}

#[derive(Default)]
struct Cache {
    fences: u64,
    /// Each rank's values, and how many of its records they come from.
    known: HashMap<u32, (u64, Values)>,
}

impl Session {
    /// Joins the job, which waits for all its ranks.
    pub fn join(settings: &Settings) -> Result<(Self, Key, Welcome)> {
        let library = library::load(settings.orte_pmix_library.as_deref()).map_err(|why| {
            error!(
                "a PMIx launcher has started this program, but libpmix cannot be loaded on {}: \
                 {why}; install it or set orte_pmix_library to its path, or start the job with \
                 srun --mpi=pmi2 or Skein MPI's mpirun",
                crate::sys::hostname()
            )
        })?;
        let server = Server::connect(library).map_err(|error| {
            error!(
                "cannot reach the PMIx server of the launcher that started this program: {error}; \
                 a wrapper must keep the network and the PMIX variables, and a program that is to \
                 run alone must not inherit them"
            )
        })?;
        let mut session = Self { server, turn: 0, cache: Mutex::default(), _mark: offer::mark() };
        let (key, welcome) = session.exchange_job_info(settings).map_err(server_error)?;
        Ok((session, key, welcome))
    }

    /// Exchanges the ranks' locations. Rank 0 draws the job's id and key, and finds every rank's
    /// node.
    fn exchange_job_info(&mut self, settings: &Settings) -> Result<(Key, Welcome)> {
        let rank = self.server.rank();
        let size = self.server.number(None, "pmix.job.size").filter(|&size| rank < size);
        let size = size.ok_or_else(|| error!("it gives no size for a job with a rank {rank}"))?;
        while matches!(self.server.get(rank, &self.key("place"), Reach::Host), Ok(Some(_))) {
            self.turn += 1;
        }
        self.write("place", &Location::here())?;
        if rank == 0 {
            let (job, key): (_, Key) = (JobId::random()?, sys::random()?);
            self.write("job", &(job, key, self.nodes(size)))?;
        }
        self.server.fence(offer::watch_tasks(settings.orte_pmix_timeout))?;

        let (job, key, nodes): (JobId, Key, Option<Nodes>) = self.read("job", 0)?;
        let info = LauncherInfo {
            rank,
            size,
            appnum: self.server.number(Some(rank), "pmix.appnum").unwrap_or(0),
            universe_size: self.server.number(None, "pmix.univ.size"),
            nodes: nodes.filter(|nodes| nodes.size() == size),
        };
        Ok((key, info.welcome(job, |rank| self.read("place", rank))?))
    }

    /// Derives the nodes from the ranks' host names, since no map of PMIx is offered by all launchers.
    fn nodes(&self, size: u32) -> Option<Nodes> {
        let name = |rank| self.server.get(rank, "pmix.hname", Reach::Host).ok().flatten();
        Some(Nodes::new(&number_nodes((0..size).map(name).collect::<Option<Vec<_>>>()?)))
    }

    fn key(&self, name: &str) -> String {
        format!("{PREFIX}-{}-{name}", self.turn)
    }

    fn write(&self, name: &str, record: &impl Serialize) -> Result<()> {
        self.server.put(&self.key(name), &proto::to_bytes(record))
    }

    fn read<T: DeserializeOwned>(&self, name: &str, rank: u32) -> Result<T> {
        let key = self.key(name);
        let missing = |why: &dyn std::fmt::Display| {
            error!(
                "it has no {key} from rank {rank} ({why}); that rank has ended, or does not run \
                 this version of Skein MPI"
            )
        };
        let bytes = self.server.get(rank, &key, Reach::Job).map_err(|error| missing(&error))?;
        direct::decode_record(&bytes.ok_or_else(|| missing(&"not found"))?, rank)
    }
}

impl direct::Session for Session {
    fn server(&self) -> &dyn direct::Server {
        &self.server
    }

    fn fence(&self, values: &Values) -> Result<()> {
        let number = lock(&self.cache).fences + 1;
        self.write(&number.to_string(), values).map_err(server_error)?;
        self.server.fence(|| Ok(())).map_err(server_error)?;
        lock(&self.cache).fences = number;
        Ok(())
    }

    fn get(&self, rank: u32, key: &str) -> Result<Option<Vec<u8>>> {
        let Cache { fences, known } = &mut *lock(&self.cache);
        let (fetched, values) = known.entry(rank).or_default();
        while fetched < fences {
            values.extend(
                self.read::<Values>(&(*fetched + 1).to_string(), rank).map_err(server_error)?,
            );
            *fetched += 1;
        }
        Ok(values.get(key).cloned())
    }
}

fn server_error(error: Error) -> Error {
    error!("cannot go on with the PMIx server of the launcher that started this program: {error}")
}
