//! Process launch: how the head starts a daemon on each other host, and reaches every host's part of
//! the job. Knows nothing of what the head does with the hosts' events.
//!
//! `method` says how a daemon is started, `ticket` what it starts with, and `daemon_set` what becomes of
//! it. `hosts` routes the head's commands, and `launch` describes the ranks to their hosts.

pub mod agents;
mod daemon_set;
pub mod heartbeat;
pub mod hosts;
pub mod invitation;
pub mod launch;
pub mod local_step;
pub mod method;
pub mod remote;
pub mod signals;
mod slurm;
pub mod ticket;

use std::time::Duration;

use opal::mca::Settings;

use crate::cli::Options;
use crate::ras::Allocation;
use crate::rmaps::Policy;
use crate::sys::topology::Topology;

/// How long a launcher such as ssh gets to exit after its daemon has.
pub const LAUNCHER_EXIT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Plan<'a> {
    pub options: &'a Options,
    pub settings: &'a Settings,
    pub allocation: &'a Allocation,
    pub policy: &'a Policy,
    /// The topology of this host.
    pub topology: &'a Topology,
}
