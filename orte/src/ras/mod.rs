//! Allocation: which hosts a job may use, how many slots it has on each, and which of them each
//! program is confined to. Knows nothing of ranks, and asks no name server.
//!
//! `select` finds the scheduler's nodes, if there is a scheduler. `choose` then applies the
//! hostfiles and host lists, which filter those nodes or, without a scheduler, supply them.

mod alps;
mod batch;
mod choose;
mod hostfile;
mod names;
mod pool;
mod select;
mod slurm;
mod view;

use std::fmt::{self, Display};

use opal::help::Result;
use opal::mca::Settings;

pub use self::hostfile::{HostEntry, parse as parse_hostfile, parse_list as parse_hosts};
pub use self::names::{Names, Target};
use self::pool::Pool;
use crate::cli::{Dialect, Options};
use crate::error;

/// A host that ranks can run on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    /// The host's name in messages: without its domain, unless a parameter keeps that.
    pub name: String,
    /// What to log in to: the name in full, as it was given.
    pub address: String,
    /// Whether it is the host that `mpirun` runs on.
    pub here: bool,
    /// The user to log in as.
    pub user: Option<String>,
    /// The port of its login server.
    pub port: Option<u16>,
    /// `None` gives it a slot for each of its cores.
    pub slots: Option<u32>,
    /// Where the slot count came from, as words that follow "2 slots" in a message.
    pub origin: String,
    /// Whether running more ranks than slots needs `--oversubscribe`.
    pub limited: bool,
    /// The most ranks, even with `--oversubscribe`.
    pub max_slots: Option<u32>,
    /// The CPUs that the scheduler has set aside for each slot, if it says.
    pub affinity: Vec<Vec<usize>>,
    /// The `binding=` of the host's line in a hostfile, which takes the place of `--bind-to`.
    pub binding: Option<String>,
}

/// A batch system that gives jobs their hosts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheduler {
    Slurm,
    Pbs,
    Lsf,
    Sge,
    Alps,
    LoadLeveler,
    Cobalt,
}

impl Display for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Slurm => "Slurm",
            Self::Pbs => "PBS",
            Self::Lsf => "LSF",
            Self::Sge => "Grid Engine",
            Self::Alps => "ALPS",
            Self::LoadLeveler => "LoadLeveler",
            Self::Cobalt => "Cobalt",
        })
    }
}

/// The hosts that a job may use.
#[derive(Debug)]
pub struct Allocation {
    /// There is at least one node, and no host appears twice.
    pub nodes: Vec<Node>,
    pub scheduler: Option<Scheduler>,
    /// How many CPUs the scheduler gives each slot.
    pub cpus_per_slot: u32,
    pub choices: Vec<Choice>,
    /// For each program, the index of its choice. Programs with the same one share its slots.
    pub programs: Vec<usize>,
    names: Names,
}

/// The nodes that a program may use.
#[derive(Debug, Default)]
pub struct Choice {
    pub candidates: Vec<Candidate>,
    /// How many of the candidates for `+e` the program takes; `None` is all that are empty.
    pub empty_wanted: Option<u32>,
    /// The node and the count of each line or list item, in order, or nothing if no file or list
    /// named any. Hydra gives the nodes these counts of ranks in turn, over and over.
    pub sequence: Vec<(usize, u32)>,
    pub dialect: Dialect,
}

/// A node that a program may use, and how much of it.
#[derive(Debug, Clone, Copy)]
pub struct Candidate {
    pub node: usize,
    /// `None` is all of the node's slots.
    pub slots: Option<u32>,
    /// Whether the node is a candidate only for `+e`, and so only if no earlier program runs on it.
    pub if_empty: bool,
}

/// The hosts that the scheduler, the flags and the hostfiles describe.
pub fn allocate(options: &Options, settings: &Settings) -> Result<Allocation> {
    let variable = |name: &str| std::env::var(name).ok();
    let mut names = Names::new(&crate::sys::hostname(), settings.orte_keep_fqdn_hostnames);
    // Slurm's name for a host need not be the kernel's.
    names.alias = variable("SLURMD_NODENAME");
    let granted = select::ask(&select::Context { variables: &variable, settings, names: &names })?;
    choose::apply(granted, options, settings, names)
}

impl Allocation {
    /// A function that gives the index of the node that a name or `+nK` stands for.
    pub fn finder(&self) -> impl Fn(&Target) -> Result<usize> + use<'_> {
        let pool: Pool = self.nodes.iter().cloned().collect();
        move |target| {
            let found = pool.find(target, &self.names)?;
            found.ok_or_else(|| error!("{target} is not among the job's hosts ({pool}); use those"))
        }
    }
}
