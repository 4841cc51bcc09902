//! What a rank knows of its job. Knows nothing of how it was learnt.

use opal::help::{Error, Result};

use crate::proto::Key;
use crate::proto::name::Name;
use crate::proto::rank::Welcome;

/// A job, as one of its ranks sees it.
#[derive(Clone)]
pub struct Job {
    rank: u32,
    key: Key,
    local_ranks: Vec<u32>,
    facts: Welcome,
}

impl Job {
    pub(super) fn new(number: u32, key: Key, facts: Welcome) -> Result<Self> {
        let rank = number.wrapping_sub(facts.first);
        let Some(here) = facts.nodes.of(rank) else {
            return Err(Error::new(format_args!("the launcher's job has no rank {rank}")));
        };
        let ranks = 0..facts.nodes.size();
        let local_ranks = ranks.filter(|&rank| facts.nodes.of(rank) == Some(here)).collect();
        Ok(Self { rank, key, local_ranks, facts })
    }

    /// What the launcher has said, for [`Job::moved`].
    pub(super) fn facts(&self) -> &Welcome {
        &self.facts
    }

    /// This job under a new launcher. It keeps its identity, which the process has in many places.
    pub(super) fn moved(&self, key: Key, facts: Welcome) -> Result<Self> {
        Self::new(self.rank, key, Welcome { job: self.facts.job, ..facts })
    }

    /// This process's name.
    pub fn name(&self) -> Name {
        Name { job: self.facts.job, rank: self.rank }
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.facts.nodes.size()
    }

    /// Which of the command line's programs this rank runs, from 0.
    pub fn appnum(&self) -> u32 {
        self.facts.appnum
    }

    /// What the process that spawned this job has left for it, if one did.
    pub fn parent(&self) -> Option<&str> {
        self.facts.parent.as_deref()
    }

    /// How many processes the job's hosts have room for.
    pub fn universe_size(&self) -> u32 {
        self.facts.universe_size
    }

    /// The name of this host.
    pub fn hostname(&self) -> &str {
        &self.facts.hostname
    }

    /// The number of the node that runs `rank`.
    ///
    /// # Panics
    /// If the job has no such rank.
    pub fn node_of(&self, rank: u32) -> u32 {
        self.facts.nodes.of(rank).expect("the job has this rank")
    }

    /// The ranks on this node, ascending, this one among them.
    pub fn local_ranks(&self) -> &[u32] {
        &self.local_ranks
    }

    /// The random secret that the job's ranks share, and prove to each other.
    pub fn key(&self) -> &[u8; 16] {
        &self.key
    }

    /// Whether this node's ranks outnumber the CPUs that the job may use there.
    pub fn oversubscribed(&self) -> bool {
        self.facts.oversubscribed
    }

    /// Whether the launcher demands that traffic between hosts is encrypted.
    pub fn encrypts(&self) -> bool {
        self.facts.encrypts
    }
}

impl std::fmt::Debug for Job {
    // Written by hand to keep the key out of logs.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut job = f.debug_struct("Job");
        job.field("name", &self.name()).field("size", &self.size()).finish_non_exhaustive()
    }
}
