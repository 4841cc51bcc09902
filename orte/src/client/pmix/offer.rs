//! The PMIx server that a process finds in its environment, whether that is meant for it, and
//! whether the other ranks can still come.

use std::env;
use std::fs::{self, File};
use std::time::Instant;

use opal::help::Result;
use opal::sys::registry::Held;

use crate::error;
use crate::sys::ancestry;

const NAMESPACE: &str = "PMIX_NAMESPACE";
/// What comes before `JOB.STEP` in Slurm's namespaces.
const SLURM: &str = "slurm.pmix.";

/// Whether a launcher has offered this process a server.
pub fn is_offered() -> bool {
    let (Ok(namespace), Some(_)) = (env::var(NAMESPACE), env::var_os("PMIX_RANK")) else {
        return false;
    };
    // A step without PMIx inherits the variables of the step that its `srun` ran in.
    match (namespace.strip_prefix(SLURM), env::var("SLURM_STEP_ID")) {
        (Some(job_and_step), Ok(step)) => job_and_step.rsplit('.').next() == Some(&step),
        _ => true,
    }
}

/// Whether an ancestor has joined the job, so that the variables were meant for that process.
pub fn descends_from_a_rank() -> bool {
    let name = mark_name();
    ancestry::ancestors(std::process::id()).any(|pid| ancestry::has_mark(pid, &name))
}

pub(super) fn mark() -> Option<Held<File>> {
    ancestry::mark(&mark_name())
}

fn mark_name() -> String {
    format!("pmix-rank-of-skein[{:.200}]", env::var(NAMESPACE).unwrap_or_default())
}

/// Returns a check that fails once the other ranks can no longer join. Slurm ends a step when a
/// task that has joined dies, but leaves the others waiting for one that ends earlier. It also
/// drops an exchange between hosts after a timeout, which `seconds` mirrors, and tells no rank.
pub(super) fn watch_tasks(seconds: u32) -> impl FnMut() -> Result<()> {
    let is_slurm = env::var(NAMESPACE).is_ok_and(|name| name.starts_with(SLURM));
    let spans_hosts = env::var("SLURM_STEP_NUM_NODES").is_ok_and(|count| count != "1");
    let (start, mut was_short) = (Instant::now(), false);
    move || {
        let is_short = is_slurm && lacks_a_task() == Some(true);
        // A task must be missing twice, since it may have ended just after the fence completed.
        if std::mem::replace(&mut was_short, is_short) && is_short {
            let host = crate::sys::hostname();
            return Err(error!("a task on {host} has ended without calling MPI_Init"));
        }
        if is_slurm && spans_hosts && (1..=start.elapsed().as_secs()).contains(&seconds.into()) {
            return Err(error!(
                "some ranks have not called MPI_Init within {seconds} s; if they are only late, \
                 raise orte_pmix_timeout and Slurm's PMIxTimeout"
            ));
        }
        Ok(())
    }
}

/// Whether a task of this host has ended. The tasks are the children of one `slurmstepd`.
fn lacks_a_task() -> Option<bool> {
    let started = env::var("SLURM_GTIDS").ok()?.split(',').count();
    let is_daemon = |pid: &u32| {
        fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name.starts_with(b"slurmstepd"))
    };
    let daemon = ancestry::ancestors(std::process::id()).find(is_daemon)?;
    let mut running = 0;
    for thread in fs::read_dir(format!("/proc/{daemon}/task")).ok()? {
        let children = fs::read_to_string(thread.ok()?.path().join("children")).ok()?;
        running += children.split_whitespace().count();
    }
    Some(running < started)
}
