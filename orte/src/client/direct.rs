//! What PMI and PMIx launchers have in common: the requests that a rank can send to one, and how
//! the ranks work out their job from each other's hosts and CPUs.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::os::fd::AsFd;
use std::panic::{RefUnwindSafe, UnwindSafe};

use opal::help::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error;
use crate::proto::name::JobId;
use crate::proto::nodes::Nodes;
use crate::proto::nodes::number_nodes;
use crate::proto::rank::{REQUEST_LIMIT, Values, Welcome};

/// The prefix of our keys in a launcher's server. Its digit is the version of the records.
pub const PREFIX: &str = "skein1";

/// A job that this process has joined, with the ranks' values that the server keeps for it.
pub trait Session: Send + Sync + UnwindSafe + RefUnwindSafe {
    fn server(&self) -> &dyn Server;

    /// Publishes `values`, and waits for every rank to do so. The caller runs one fence at a time.
    fn fence(&self, values: &Values) -> Result<()>;

    /// What another rank put under `key` before the last fence.
    fn get(&self, rank: u32, key: &str) -> Result<Option<Vec<u8>>>;
}

/// The requests that a rank passes unchanged to the launcher's server. The descriptor hangs up when
/// the launcher is gone.
pub trait Server: AsFd {
    fn rank(&self) -> u32;

    /// Publishes `port` with the launcher, under a name of letters, digits and dashes.
    fn publish(&self, name: &str, port: &[u8]) -> Result<()>;

    fn unpublish(&self, name: &str) -> Result<()>;

    /// What any rank has published with the launcher.
    fn lookup(&self, name: &str) -> Result<Option<Vec<u8>>>;

    fn finalize(&self) -> Result<()>;

    /// Asks the launcher to end the job, and returns if it does not.
    fn abort(&self, status: u8);
}

/// Decodes a record that `rank` has stored with the server.
pub fn decode_record<T: DeserializeOwned>(bytes: &[u8], rank: u32) -> Result<T> {
    match postcard::take_from_bytes(bytes) {
        Ok((record, [])) if bytes.len() <= REQUEST_LIMIT => Ok(record),
        _ => Err(error!("it returned a damaged record of rank {rank}")),
    }
}

/// What a launcher has told a rank.
pub struct LauncherInfo {
    pub rank: u32,
    pub size: u32,
    pub appnum: u32,
    pub universe_size: Option<u32>,
    /// The node of each rank. If the launcher has not said, the ranks' host names decide.
    pub nodes: Option<Nodes>,
}

impl LauncherInfo {
    /// Describes `job` to this rank. `place` fetches the location that a rank has published.
    pub fn welcome(self, job: JobId, place: impl Fn(u32) -> Result<Location>) -> Result<Welcome> {
        let Self { rank, size, appnum, universe_size, nodes } = self;
        let nodes = match nodes {
            Some(nodes) => nodes,
            None => {
                let names = (0..size).map(|rank| Ok(place(rank)?.hostname));
                Nodes::new(&number_nodes(names.collect::<Result<Vec<_>>>()?))
            }
        };
        let neighbours = (0..size).filter(|&other| nodes.of(other) == nodes.of(rank));
        let oversubscribed = oversubscribed(&neighbours.map(place).collect::<Result<Vec<_>>>()?);
        Ok(Welcome {
            job,
            first: 0,
            parent: None,
            appnum,
            universe_size: universe_size.unwrap_or(0).max(size),
            hostname: crate::sys::hostname(),
            nodes,
            oversubscribed,
            encrypts: false,
        })
    }
}

/// A rank's host and CPUs. The launcher has bound the rank, and we leave that binding as it is.
#[derive(Debug, Serialize, Deserialize)]
pub struct Location {
    pub hostname: String,
    /// The rank's CPU set, which is empty if it is unknown.
    pub cpus: BTreeSet<usize>,
    /// How many of those CPUs the rank's cgroup lets it use at once.
    pub usable: usize,
}

impl Location {
    pub fn here() -> Self {
        let cpus = opal::cpus::allowed().into_iter().collect();
        Self { hostname: crate::sys::hostname(), cpus, usable: opal::cpus::usable() }
    }
}

/// Whether some of a node's ranks outnumber the CPUs that they may use.
fn oversubscribed(places: &[Location]) -> bool {
    let all: BTreeSet<_> = places.iter().flat_map(|place| &place.cpus).copied().collect();
    let sets: BTreeSet<_> = places.iter().map(|place| &place.cpus).chain([&all]).collect();
    let confined_to = |set| places.iter().filter(|place| place.cpus.is_subset(set)).count();
    let has_quota = |place: &&Location| place.usable != place.cpus.len();
    sets.into_iter().any(|set| !set.is_empty() && confined_to(set) > set.len())
        || places.iter().filter(has_quota).any(|place| place.usable < places.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_oversubscribed_if_any_of_its_ranks_must_share() {
        let oversubscribed = |ranks: &[(&[usize], usize)]| {
            let place = |&(cpus, usable): &(&[usize], usize)| Location {
                hostname: String::new(),
                cpus: cpus.iter().copied().collect(),
                usable,
            };
            oversubscribed(&ranks.iter().map(place).collect::<Vec<_>>())
        };
        assert!(!oversubscribed(&[(&[0], 1), (&[1], 1)]));
        assert!(!oversubscribed(&[(&[0, 1], 2), (&[0, 1], 2)]));
        assert!(!oversubscribed(&[(&[], 2000), (&[], 2000)]));
        assert!(oversubscribed(&[(&[0], 1), (&[0], 1), (&[1, 2, 3], 3)]));
        assert!(oversubscribed(&[(&[0, 1], 2), (&[1, 2], 2), (&[0, 2], 2), (&[0], 1)]));
        assert!(oversubscribed(&[(&[0, 1, 2], 1), (&[0, 1, 2], 1)]));
    }
}
