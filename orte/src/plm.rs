//! Process launch: how the head starts a daemon on each other host, and reaches every host's part of
//! the job. Knows nothing of what the head does with the hosts' events.
//!
//! `method` says how a daemon is started, `ticket` what it starts with, and `fleet` what becomes of
//! it. `hosts` routes the head's commands, and `launch` describes the ranks to their hosts.

pub mod agents;
mod fleet;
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

/// How long launchers get to follow their daemons.
pub const LAST_LAUNCHER: Duration = Duration::from_secs(1);

/// What a job is made from.
pub struct Plan<'a> {
    pub options: &'a Options,
    pub settings: &'a Settings,
    pub allocation: &'a Allocation,
    pub policy: &'a Policy,
    /// This host's.
    pub topology: &'a Topology,
}
