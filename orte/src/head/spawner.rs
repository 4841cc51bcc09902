//! `mpirun` as a *spawner*: it has no ranks, and spawns one job for a process that no `mpirun`
//! started, its *patron*.
//!
//! Standard input is a socket to the patron. A [`Commission`] comes in, and a reply and later one
//! byte of exit status go out. If the patron hangs up, the job is killed.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use opal::help::Result;
use opal::mca::Settings;

use crate::cli::{App, Options};
use crate::plm::Plan;
use crate::proto::rank::Commission;
use crate::proto::rank::Reply;
use crate::proto::{self, frame};
use crate::rmaps::Policy;
use crate::sys::topology::Topology;
use crate::{error, ras};

pub struct Patron(UnixStream);

impl Patron {
    pub fn reply(&self, reply: &Reply) {
        let _ = (&self.0).write_all(&frame::encode(reply));
    }
}

impl AsFd for Patron {
    /// Readable once the patron has hung up.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Runs the spawner.
pub fn main() -> ExitCode {
    let Ok(socket) = io::stdin().as_fd().try_clone_to_owned() else { return ExitCode::FAILURE };
    let patron = Patron(socket.into());
    let status = run(&patron).unwrap_or_else(|error| {
        patron.reply(&Reply::Refused(error.to_string()));
        1
    });
    let _ = (&patron.0).write_all(&[status]);
    status.into()
}

fn run(patron: &Patron) -> Result<u8> {
    let commission = frame::receive::<Commission>(&patron.0).ok();
    let Commission { universe_size, spawn, .. } =
        commission.filter(|it| it.version == proto::VERSION).ok_or_else(|| {
            error!("mpirun is of another release than the library; install both anew")
        })?;
    // A scheduler's other hosts are not ours to use: the patron's own launcher has them.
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
    super::start::run_for(&plan, None, Some((patron, spawn)))
}
