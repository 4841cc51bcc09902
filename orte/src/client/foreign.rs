//! Recognises launchers whose protocols we do not speak, so that their ranks stop instead of each
//! running as a job of one.

use std::env;

use opal::help::Result;

use crate::error;

/// Variables that hold the size of a job.
const SIZES: &[&str] = &[OPEN_MPI, "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMI_SIZE"];
const OPEN_MPI: &str = "OMPI_COMM_WORLD_SIZE";

/// The variables that reveal a launcher. A launcher that may run inside another comes first.
const SIGNS: &[(&str, &str)] = &[
    (OPEN_MPI, "Open MPI's mpirun without its PMIX variables"),
    ("MV2_COMM_WORLD_SIZE", "MVAPICH's mpirun_rsh"),
    ("PALS_RANKID", "a launcher with Cray's PMI"),
    ("ALPS_APP_PE", "aprun, with Cray's PMI"),
    ("PMI_CONTROL_PORT", "a launcher with Cray's PMI"),
    ("PMI_SIZE", "a launcher such as MPICH's mpiexec that left no PMI_FD or PMI_PORT"),
    ("SLURM_STEP_NUM_TASKS", "Slurm's srun without PMI"),
    ("PMIX_RANK", "a PMIx launcher that left no PMIX_NAMESPACE"),
];

/// Whether PMI variables, if any, belong to a launcher further out than the one that started us.
/// Open MPI passes on those of the `srun` that started its daemons.
pub(super) fn hides_pmi() -> bool {
    env::var_os(OPEN_MPI).is_some()
}

/// Whether a launcher says that this process is the only one of its job.
pub(super) fn is_alone() -> bool {
    let sizes: Vec<_> = SIZES.iter().filter_map(|name| env::var(name).ok()).collect();
    !sizes.is_empty() && sizes.iter().all(|size| size.trim() == "1")
}

/// Fails if another launcher started this process, unless as the only one of its job.
pub(super) fn refuse() -> Result<()> {
    let mut signs =
        SIGNS.iter().filter_map(|&(name, launcher)| Some((name, env::var(name).ok()?, launcher)));
    let Some((name, value, launcher)) = signs.next().filter(|_| !is_alone()) else { return Ok(()) };
    let or_srun = if env::var_os("SLURM_STEP_NUM_TASKS").is_some() {
        "srun --mpi=pmi2, srun --mpi=pmix or "
    } else {
        ""
    };
    let names: Vec<_> = [name].into_iter().chain(signs.map(|(name, ..)| name)).collect();
    Err(error!(
        "this program uses Skein MPI but was started by {launcher} ({name}={value}), whose ranks \
         it cannot join; start it with {or_srun}Skein MPI's mpirun, or unset {} to run it alone",
        names.join(" and ")
    ))
}
