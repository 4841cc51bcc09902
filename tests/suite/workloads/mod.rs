//! Other people's programs and test suites, unchanged. Each job shows which library it loaded.

mod benchmarks;
mod chemistry;
mod first_release;
mod mpi4py;
mod python;
mod recovered;
mod rsmpi;
mod scalapack;
mod shmem4py;

use std::env;

use anyhow::Result;
use skein_tests::{Job, Outcome, Trial, trial};

pub fn trials() -> Vec<Trial> {
    let modules = [
        mpi4py::trials,
        benchmarks::trials,
        chemistry::trials,
        first_release::trials,
        python::trials,
        recovered::trials,
        rsmpi::trials,
        scalapack::trials,
        shmem4py::trials,
    ];
    modules.into_iter().flat_map(|trials| trials()).collect()
}

/// Whether to list every test, as `cargo xtask workloads` asks, and not only the sample.
fn all() -> bool {
    env::var("SKEIN_TEST_WORKLOADS").is_ok_and(|value| value == "all")
}

/// Runs a program on this many ranks, and checks its result.
type Case = fn(usize, Place) -> Result<()>;

/// The tests of a program: on three ranks in the sample, and else also on fewer and across hosts.
fn placed_trials(program: &str, case: Case) -> Vec<Trial> {
    let runs = [
        ("n3", 3, Place::OneHost),
        ("n1", 1, Place::OneHost),
        ("n2", 2, Place::OneHost),
        ("across", 4, Place::Hosts("node0:1,node1:2,node2:1")),
    ];
    let runs = runs.into_iter().take(if all() { runs.len() } else { 1 });
    runs.map(|(name, ranks, place)| {
        trial(format!("workloads::{program}::{name}"), move || case(ranks, place))
    })
    .collect()
}

/// Where a job runs.
#[derive(Clone, Copy)]
enum Place {
    /// On one host with a private network.
    OneHost,
    /// On these hosts of the cluster lab.
    Hosts(&'static str),
}

impl Place {
    /// `mpirun`, to which a program is still to be added.
    fn mpirun(self, ranks: usize) -> Result<Job> {
        const EXPORTED: [&str; 2] = ["LD_DEBUG", "LD_DEBUG_OUTPUT"];
        let mpirun = Job::mpirun(ranks)?.timeout(600).trace_loader();
        match self {
            Place::OneHost => mpirun.isolated(),
            Place::Hosts(hosts) => {
                let job = mpirun.args(["--host", hosts]);
                let job = job.args(EXPORTED.map(|name| ["-x", name]).as_flattened());
                // The sandbox of the lab's sshd kills it if it writes a loader trace.
                let job = job.under(["env", "LD_DEBUG=libs"]).on_cluster()?;
                Ok(job.under(["env", "-u", "LD_DEBUG"]))
            }
        }
    }
}

/// Runs a job of [`Place::mpirun`], which must succeed with each rank on our library.
fn run(job: Job, ranks: usize) -> Result<Outcome> {
    let outcome = job.run()?;
    outcome.exited(0)?;
    outcome.loaded_skein(ranks)?;
    Ok(outcome)
}
