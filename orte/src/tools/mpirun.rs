//! The `mpirun` program: the steps from a command line to an exit status, in order. Every check of
//! the user's input comes before anything starts.

use std::process::ExitCode;

use opal::help::Result;

use super::ompi_restart;
use super::{exit_status, print};
use crate::cli::{self, Query, appfile};
use crate::plm::Plan;
use crate::sys::topology::Topology;
use crate::util::say;
use crate::{head, ras, rmaps, snapc};

/// Runs `mpirun` with this process's arguments. It takes over the process's signals and children.
///
/// # Safety
/// The process must have no other thread, since the program forks and goes on in the child.
///
/// ```compile_fail,E0133
/// orte::tools::mpirun::main();
/// ```
pub unsafe fn main() -> ExitCode {
    exit_status(cli::PAGE.name, run().map(ExitCode::from))
}

fn run() -> Result<u8> {
    let mut options = cli::parse_configured(std::env::args_os().skip(1).collect())?;
    if let Some(query) = options.query {
        let answer = match query {
            Query::Help => cli::help(false),
            Query::FullHelp => cli::help(true),
            Query::Version => format!("mpirun (Skein MPI) {}\n", env!("CARGO_PKG_VERSION")),
        };
        print(answer);
        return Ok(0);
    }
    appfile::expand(&mut options)?;
    options.require_programs()?;
    ompi_restart::fold(&mut options)?;

    let settings = cli::complete(&mut options)?;
    opal::trace::init(&settings);
    if !options.quiet {
        settings.warnings().iter().for_each(|warning| say(cli::PAGE.name, warning));
    }

    let snapshots = snapc::Config::new(&options, &settings)?;
    let policy = rmaps::Policy::new(&options, &settings)?;
    let allocation = ras::allocate(&options, &settings)?;
    let topology = &Topology::of_this_host();
    let (options, settings, allocation, policy) = (&options, &settings, &allocation, &policy);
    if options.do_not_launch {
        // No other host is asked, so every node is taken to be like this one.
        let topologies = allocation.nodes.iter().map(|_| topology);
        let map = rmaps::map(&options.apps, allocation, topologies, policy)?;
        map.display(allocation, options, settings);
        return Ok(0);
    }
    head::run(&Plan { options, settings, allocation, policy, topology }, snapshots, None)
}
