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
    welcome: Welcome,
}

impl Job {
    pub(super) fn new(number: u32, key: Key, welcome: Welcome) -> Result<Self> {
        let rank = number.wrapping_sub(welcome.first);
        let Some(here) = welcome.nodes.of(rank) else {
            return Err(Error::new(format_args!("the launcher's job has no rank {rank}")));
        };
        let ranks = 0..welcome.nodes.size();
        let local_ranks = ranks.filter(|&rank| welcome.nodes.of(rank) == Some(here)).collect();
        Ok(Self { rank, key, local_ranks, welcome })
    }

    /// What the launcher has said, for [`Job::moved`].
    pub(super) fn welcome(&self) -> &Welcome {
        &self.welcome
    }

    /// Returns this job as a new launcher describes it. The id is kept, since the process has
    /// stored it.
    pub(super) fn moved(&self, key: Key, welcome: Welcome) -> Result<Self> {
        Self::new(self.rank, key, Welcome { job: self.welcome.job, ..welcome })
    }

    /// This process's name.
    pub fn name(&self) -> Name {
        Name { job: self.welcome.job, rank: self.rank }
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.welcome.nodes.size()
    }

    /// Which of the command line's programs this rank runs, from 0.
    pub fn appnum(&self) -> u32 {
        self.welcome.appnum
    }

    /// The text by which this job finds the process that spawned it, if one did.
    pub fn parent(&self) -> Option<&str> {
        self.welcome.parent.as_deref()
    }

    /// How many processes the job's hosts have room for.
    pub fn universe_size(&self) -> u32 {
        self.welcome.universe_size
    }

    /// The name of this host.
    pub fn hostname(&self) -> &str {
        &self.welcome.hostname
    }

    /// The number of the node that runs `rank`.
    ///
    /// # Panics
    /// If the job has no such rank.
    pub fn node_of(&self, rank: u32) -> u32 {
        self.welcome.nodes.of(rank).expect("the job has this rank")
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
        self.welcome.oversubscribed
    }

    /// Whether the launcher demands that traffic between hosts is encrypted.
    pub fn encrypts(&self) -> bool {
        self.welcome.encrypts
    }
}

impl std::fmt::Debug for Job {
    // Written by hand to keep the key out of logs.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut job = f.debug_struct("Job");
        job.field("name", &self.name()).field("size", &self.size()).finish_non_exhaustive()
    }
}
