//! `mpirun` as a *spawner*: it has no ranks, and spawns one job for a process that no `mpirun`
//! started, the *requester*.
//!
//! Standard input is a socket to the requester. A [`SpawnerRequest`] comes in, and a reply and
//! later one byte of exit status go out. If the requester hangs up, the job is killed.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use opal::help::Result;
use opal::mca::Settings;

use crate::cli::{App, Options};
use crate::head::{self, Requester};
use crate::plm::Plan;
use crate::proto::rank::{Reply, SpawnerRequest};
use crate::proto::{self, frame};
use crate::rmaps::Policy;
use crate::sys::topology::Topology;
use crate::{error, ras};

/// Runs the spawner.
pub fn main() -> ExitCode {
    let Ok(socket) = io::stdin().as_fd().try_clone_to_owned() else { return ExitCode::FAILURE };
    let requester = Requester(socket.into());
    let status = run(&requester).unwrap_or_else(|error| {
        requester.reply(&Reply::Refused(error.to_string()));
        1
    });
    let _ = (&requester.0).write_all(&[status]);
    status.into()
}

fn run(requester: &Requester) -> Result<u8> {
    let request = frame::receive::<SpawnerRequest>(&requester.0).ok();
    let SpawnerRequest { universe_size, spawn, .. } =
        request.filter(|it| it.version == proto::VERSION).ok_or_else(|| {
            error!("mpirun is of another release than the library; install both anew")
        })?;
    // A scheduler's other hosts are not ours to use, since the requester's own launcher has them.
    let settings = &Settings::load_with(&[("ras".into(), "hostfile".into())])?;
    opal::trace::init(settings);
    let options = &Options {
        apps: vec![App::default()],
        universe_size: Some(universe_size),
        recovery: Some(false),
        ..Options::default()
    };
    let (policy, allocation) =
        (&Policy::new(options, settings)?, &ras::allocate(options, settings)?);
    let plan = Plan { options, settings, allocation, policy, topology: &Topology::of_this_host() };
    head::run(&plan, None, Some((requester, spawn)))
}
