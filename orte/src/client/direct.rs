//! What the launchers that start ranks directly have in common, whether they speak `pmi` or `pmix`:
//! what a rank can ask of one, and how ranks work out their job from where each finds itself.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::os::fd::AsFd;
use std::panic::{RefUnwindSafe, UnwindSafe};

use opal::help::Result;
use serde::{Deserialize, Serialize};

use crate::proto::name::JobId;
use crate::proto::nodes::Nodes;
use crate::proto::nodes::number_nodes;
use crate::proto::rank::{Values, Welcome};

/// A job that this process has joined. Its descriptor hangs up when the launcher is gone.
pub trait Session: AsFd + Debug + Send + Sync + UnwindSafe + RefUnwindSafe {
    fn rank(&self) -> u32;

    /// Publishes `values`, and waits for every rank to do so. The caller keeps other fences out.
    fn fence(&self, values: &Values) -> Result<()>;

    /// What another rank put under `key` before the last fence.
    fn get(&self, rank: u32, key: &str) -> Result<Option<Vec<u8>>>;

    /// Publishes `port` with the launcher, under a name of letters, digits and dashes.
    fn publish(&self, name: &str, port: &[u8]) -> Result<()>;

    fn unpublish(&self, name: &str) -> Result<()>;

    /// What any rank has published with the launcher.
    fn lookup(&self, name: &str) -> Result<Option<Vec<u8>>>;

    fn finalize(&self) -> Result<()>;

    /// Asks the launcher to end the job, and returns if it does not.
    fn abort(&self, status: u8);
}

/// What a launcher has told a rank.
pub struct Told {
    pub rank: u32,
    pub size: u32,
    pub appnum: u32,
    pub universe_size: Option<u32>,
    /// If it has not said which ranks share a node, their host names do.
    pub nodes: Option<Nodes>,
}

impl Told {
    /// The facts of the job `job`, where `place` gives what each rank has published.
    pub fn welcome(self, job: JobId, place: impl Fn(u32) -> Result<Place>) -> Result<Welcome> {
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

/// Where a rank finds itself. The launcher has bound it, and we leave that as it is.
#[derive(Debug, Serialize, Deserialize)]
pub struct Place {
    pub hostname: String,
    /// Its CPU set, which is empty if unknown.
    pub cpus: BTreeSet<usize>,
    /// How many of them its cgroup lets it use at once.
    pub usable: usize,
}

impl Place {
    pub fn here() -> Self {
        let cpus = opal::cpus::allowed().into_iter().collect();
        Self { hostname: crate::sys::hostname(), cpus, usable: opal::cpus::usable() }
    }
}

/// Whether some of a node's ranks outnumber the CPUs that they may use.
fn oversubscribed(places: &[Place]) -> bool {
    let all: BTreeSet<_> = places.iter().flat_map(|place| &place.cpus).copied().collect();
    let sets: BTreeSet<_> = places.iter().map(|place| &place.cpus).chain([&all]).collect();
    let confined_to = |set| places.iter().filter(|place| place.cpus.is_subset(set)).count();
    let has_quota = |place: &&Place| place.usable != place.cpus.len();
    sets.into_iter().any(|set| !set.is_empty() && confined_to(set) > set.len())
        || places.iter().filter(has_quota).any(|place| place.usable < places.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_oversubscribed_if_any_of_its_ranks_must_share() {
        let crowded = |ranks: &[(&[usize], usize)]| {
            let place = |&(cpus, usable): &(&[usize], usize)| Place {
                hostname: String::new(),
                cpus: cpus.iter().copied().collect(),
                usable,
            };
            oversubscribed(&ranks.iter().map(place).collect::<Vec<_>>())
        };
        assert!(!crowded(&[(&[0], 1), (&[1], 1)]));
        assert!(!crowded(&[(&[0, 1], 2), (&[0, 1], 2)]));
        assert!(!crowded(&[(&[], 2000), (&[], 2000)]));
        assert!(crowded(&[(&[0], 1), (&[0], 1), (&[1, 2, 3], 3)]));
        assert!(crowded(&[(&[0, 1], 2), (&[1, 2], 2), (&[0, 2], 2), (&[0], 1)]));
        assert!(crowded(&[(&[0, 1, 2], 1), (&[0, 1, 2], 1)]));
    }
}
