//! The command line of an `srun` whose step has one task on each of some nodes, and there all the
//! CPUs, memory and GPUs of the job. Starts no step.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::host_variables::{SLURM_NODE, is_listed};

/// The job's options, as `sbatch` and `salloc` leave them for `srun`. They would give a step only
/// a part of each node, or other nodes, or take its streams from us.
const STEP_OPTIONS: &str = "SLURM_CPUS_PER_* SRUN_CPUS_PER_TASK SLURM_TRES_* SLURM_GPUS* \
    SLURM_GPU_BIND SLURM_GRES* SLURM_NTASKS_PER_* SLURM_MEM_PER_* SLURM_MEM_BIND* SLURM_CPU_BIND* \
    SLURM_THREADS_PER_CORE SLURM_HINT SLURM_EXACT SLURM_EXCLUSIVE SLURM_DISTRIBUTION \
    SLURM_DIST_PLANESIZE SLURM_HOSTFILE SLURM_ARBITRARY_NODELIST SLURM_BCAST SLURM_LABELIO \
    SLURM_STDOUTMODE SLURM_STDERRMODE SRUN_OUTPUT SRUN_ERROR SLURM_WAIT SLURM_STEP_GPUS";

/// They show that the job's GPUs are not counted by the node. A step would inherit that count.
const UNEVEN_GPUS: &str = "SLURM_GPUS SLURM_GPUS_PER_TASK SLURM_GPUS_PER_SOCKET \
    SLURM_NTASKS_PER_GPU SLURM_NTASKS_PER_TRES";

/// It lacks only the program. `extra` are the user's arguments.
pub fn srun(nodes: &[&str], extra: &[String]) -> Command {
    let mut command = Command::new("srun");
    command.args(["--nodes", "--ntasks"].map(|flag| format!("{flag}={}", nodes.len())));
    command.arg(format!("--nodelist={}", nodes.join(",")));
    command.args(["--ntasks-per-node=1", "--kill-on-bad-exit=1", "--mpi=none", "--cpu-bind=none"]);
    command.args(["--job-name=orted", "--input=all", "--export=ALL", "--chdir=/"]);
    // Slurm does not count a step's GPUs by the socket, and gives one that asks so all that its job
    // has on each node. No number would do, since the nodes' shares may differ.
    command.args(has_uneven_gpus().then_some("--gpus-per-socket=1")).args(extra);
    for (name, _) in std::env::vars_os() {
        if is_listed(STEP_OPTIONS, &name) || is_listed(SLURM_NODE, &name) {
            command.env_remove(name);
        }
    }
    // As variables, because older releases lack these flags.
    command
        .envs(["SLURM_OVERLAP", "SLURM_WHOLE", "SLURM_EXTERNAL_LAUNCHER"].map(|name| (name, "1")));
    // Ctrl-C is for the ranks, and srun would act on it.
    command.process_group(0);
    command
}

fn has_uneven_gpus() -> bool {
    std::env::vars_os().any(|(name, value)| {
        is_listed(UNEVEN_GPUS, &name)
            || name == "SLURM_TRES_PER_TASK" && value.to_string_lossy().contains("gpu")
    })
}
