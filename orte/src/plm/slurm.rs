//! Builds the `srun` command for a step with one task on each of some nodes, which gets all the
//! CPUs, memory and GPUs that the job has there. Starts no step.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::sys::host_variables::{SLURM_NODE, is_listed};

/// The job's options, as `sbatch` and `salloc` leave them for `srun`. They would give a step only
/// a part of each node, or other nodes, or take its streams from us.
const STEP_OPTIONS: &str = "SLURM_CPUS_PER_* SRUN_CPUS_PER_TASK SLURM_TRES_* SLURM_GPUS* \
    SLURM_GPU_BIND SLURM_GRES* SLURM_NTASKS_PER_* SLURM_MEM_PER_* SLURM_MEM_BIND* SLURM_CPU_BIND* \
    SLURM_THREADS_PER_CORE SLURM_HINT SLURM_EXACT SLURM_EXCLUSIVE SLURM_DISTRIBUTION \
    SLURM_DIST_PLANESIZE SLURM_HOSTFILE SLURM_ARBITRARY_NODELIST SLURM_BCAST SLURM_LABELIO \
    SLURM_STDOUTMODE SLURM_STDERRMODE SRUN_OUTPUT SRUN_ERROR SLURM_WAIT SLURM_STEP_GPUS";

/// The variables that a daemon may need to start. Slurm sends a step's environment in the clear, so
/// all others reach the ranks by the control channel. Slurm adds its own `SLURM_` variables.
const EXPORTED: &str = "PATH LD_LIBRARY_PATH HOME USER LOGNAME LANG LC_* TZ TMPDIR TMP XDG_* \
    KRB5CCNAME IBV_* RDMAV_* MLX4_* MLX5_* APPTAINER_BIND* SINGULARITY_BIND*";

/// The variables that show that the job has GPUs.
const GPU_SIGNS: &str = "SLURM_GPUS* SLURM_JOB_GPUS SLURM_NTASKS_PER_GPU SLURM_NTASKS_PER_TRES";

/// The `srun` command for these nodes, without its program. `extra` are the user's arguments.
pub fn srun(nodes: &[&str], extra: &[String]) -> Command {
    let mut command = Command::new("srun");
    command.args(["--nodes", "--ntasks"].map(|flag| format!("{flag}={}", nodes.len())));
    command.arg(format!("--nodelist={}", nodes.join(",")));
    command.args(["--ntasks-per-node=1", "--kill-on-bad-exit=1", "--mpi=none", "--cpu-bind=none"]);
    command.args(["--job-name=orted", "--input=all", "--chdir=/"]);
    let mut export = OsString::from("--export=SLURM_JOB_ID");
    for (name, _) in std::env::vars_os() {
        if is_listed(STEP_OPTIONS, &name) || is_listed(SLURM_NODE, &name) || name == "SLURM_JWT" {
            command.env_remove(name);
        } else if is_listed(EXPORTED, &name) {
            export.extend([",".into(), name]);
        }
    }
    command.arg(export).args(extra);
    // These options are given as variables, because older releases lack the flags.
    command
        .envs(["SLURM_OVERLAP", "SLURM_WHOLE", "SLURM_EXTERNAL_LAUNCHER"].map(|name| (name, "1")));
    // Ctrl-C is for the ranks, and srun would act on it.
    command.process_group(0);
    command
}

/// The arguments that give a step all of the job's GPUs, if it has any. Without them a step repeats
/// the job's request, which is for all nodes, or for each task, or less than `--exclusive` gave.
pub fn all_gpus() -> Option<Vec<String>> {
    std::env::vars_os().find(|(name, value)| {
        is_listed(GPU_SIGNS, name)
            || name == "SLURM_TRES_PER_TASK" && value.to_string_lossy().contains("gpu")
    })?;
    // Slurm does not count a step's GPUs by the socket, so this flag gets the step all that its job
    // has on each node. No fixed count would do, since the nodes' shares may differ.
    let gpus = "--gpus-per-socket=1".to_owned();
    // A step that names one generic resource must name all.
    let others = requested_gres().map(|list| without_gpus(&list)).filter(|list| !list.is_empty());
    Some([gpus].into_iter().chain(others.map(|list| format!("--gres={list}"))).collect())
}

/// What the job has asked for with `--gres`, which no variable tells.
fn requested_gres() -> Option<String> {
    let job = std::env::var("SLURM_JOB_ID").ok()?;
    let mut squeue = Command::new("squeue");
    squeue.args(["--noheader", "--format=%b", &format!("--jobs={job}")]).stdin(Stdio::null());
    Some(String::from_utf8(squeue.output().ok()?.stdout).ok()?.lines().next()?.into())
}

fn without_gpus(list: &str) -> String {
    let entries = list.trim().split(',').filter(|entry| !matches!(*entry, "N/A" | "(null)"));
    let entries = entries.map(|it| it.trim_start_matches("gres:").trim_start_matches("gres/"));
    Vec::from_iter(entries.filter(|entry| entry.split([':', '=']).next() != Some("gpu"))).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_generic_resources_are_asked_for_again() {
        assert_eq!(without_gpus("gres:gpu:a100:2,gres:nic:1,gres/gpumem:9"), "nic:1,gpumem:9");
        assert_eq!(without_gpus("gres/gpu") + &without_gpus("N/A"), "");
    }
}
