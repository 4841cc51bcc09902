//! Which of a resumed rank's variables come from the snapshot, and which from the new launch.

use std::env::{join_paths, split_paths};
use std::ffi::{OsStr, OsString};

use crate::sys::host_variables::{
    ADJUSTED, DEVICES, GIVEN_VARIABLE, Variables, describes_node, given, is_job, is_listed,
};

// In these lists, a name that ends in `*` stands for all names with that prefix.

/// MCA parameters. The new launch's value wins, and the saved one is used if it has none.
const SETTINGS: &str = "OMPI_MCA_* PRTE_MCA_* PMIX_MCA_*";
/// The variables that a launcher gives a rank, and those that are valid for only one login.
const LAUNCH: &str = "OMPI_COMM_WORLD_* OMPI_UNIVERSE_SIZE PMI_* PMIX_* HYDRA_* MPI_LOCALRANKID \
    MPI_LOCALNRANKS SKEIN_SERVER SKEIN_JOB_KEY SKEIN_RANK SKEIN_PREFIX SKEIN_RESTORE \
    SKEIN_CHECKPOINT_* SKEIN_HOST_DEVICES HOSTNAME DISPLAY XAUTHORITY KRB5CCNAME XDG_RUNTIME_DIR \
    XDG_SESSION_* DBUS_SESSION_BUS_ADDRESS SSH_*";
/// What a scheduler sets for a job. Without a scheduler, some of these names are the user's own.
const SCHEDULER: &str = "SLURM_* SLURMD_* SRUN_* PBS_* LSB_* LSF_* SGE_* FLUX_* ALPS_* BASIL_* \
    LOADL_* COBALT_* BATCH_PARTITION_ID PE PE_HOSTFILE JOB_ID JOB_NAME QUEUE ARC NHOSTS NSLOTS TMP \
    TMPDIR";

fn is_schedulers(name: &OsStr) -> bool {
    is_listed(SCHEDULER, name) || is_listed(DEVICES, name) || describes_node(name)
}

/// Those of a new launch's variables that [`update`] needs.
pub fn for_whole_process(mut now: Variables) -> Variables {
    now.retain(|name, _| is_schedulers(name) || name == GIVEN_VARIABLE || name == "HOSTNAME");
    now
}

/// Merges a restored process's `own` variables with the new launch's. The process keeps the GPUs
/// that it or a wrapper has chosen, and its `TMPDIR`, which may hold its files.
pub fn update(own: &Variables, now: &Variables) -> Variables {
    let (had, has, is_scheduled) = (given(own), given(now), is_job(own) || is_job(now));
    let source = |name: &OsString| match is_listed(DEVICES, name) {
        true if own.get(name) == had.get(name) => &has,
        true => own,
        false if name == GIVEN_VARIABLE || name == "HOSTNAME" && now.contains_key(name) => now,
        false if is_scheduled && is_schedulers(name) && !is_listed(ADJUSTED, name) => now,
        false => own,
    };
    let entry = |name: &OsString| Some((name.clone(), source(name).get(name)?.clone()));
    own.keys().chain(now.keys()).filter_map(entry).collect()
}

/// The `saved` variables, with those that belong to the launcher or the scheduler taken from `now`.
pub fn restore(saved: &Variables, now: &Variables) -> Variables {
    let (was_scheduled, is_scheduled, devices) = (is_job(saved), is_job(now), given(now));
    let mut variables = saved.clone();
    variables.retain(|name, _| {
        is_listed(SETTINGS, name)
            || !(is_listed(LAUNCH, name) || (was_scheduled && is_schedulers(name)))
    });
    let is_new = |name: &OsStr| {
        is_listed(SETTINGS, name)
            || is_listed(LAUNCH, name)
            || ((was_scheduled || is_scheduled) && is_schedulers(name))
            || (was_scheduled || is_scheduled) && is_listed(ADJUSTED, name)
            || devices.contains_key(name)
    };
    variables.extend(now.clone().into_iter().filter(|(name, _)| is_new(name)));

    // The new installation's audit library goes first in `LD_AUDIT`, before the job's own.
    let listed = |variables: &Variables| {
        Vec::from_iter(variables.get(OsStr::new("LD_AUDIT")).into_iter().flat_map(split_paths))
    };
    let ours = listed(now).into_iter().filter(|path| path.ends_with("libskein_audit.so"));
    let own = listed(saved).into_iter().filter(|path| !path.ends_with("libskein_audit.so"));
    match join_paths(ours.chain(own)) {
        Ok(list) if !list.is_empty() => variables.insert("LD_AUDIT".into(), list),
        _ => variables.remove(OsStr::new("LD_AUDIT")),
    };
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Variables {
        crate::sys::host_variables::parse(text.as_bytes(), b' ')
    }

    #[track_caller]
    fn gives(saved: &str, now: &str, expected: &str) {
        assert_eq!(restore(&read(saved), &read(now)), read(expected));
    }

    #[test]
    fn gpus_are_the_new_hosts_unless_the_rank_chose_them() {
        let gpus = |list| {
            format!("HIP_VISIBLE_DEVICES={list} {GIVEN_VARIABLE}=HIP_VISIBLE_DEVICES={list}")
        };
        gives("HIP_VISIBLE_DEVICES=0", "HIP_VISIBLE_DEVICES=1", "HIP_VISIBLE_DEVICES=0");
        gives("HIP_VISIBLE_DEVICES=0", &gpus(1), &gpus(1));

        let after = |own: String, now: String| update(&read(&own), &for_whole_process(read(&now)));
        let (old, new) =
            (format!("{} SLURM_JOB_ID=1", gpus(0)), format!("{} PBS_JOBID=2", gpus(1)));
        let kept = "A=1 TMPDIR=1";
        assert_eq!(
            after(format!("{old} {kept}"), format!("{new} A=2 TMPDIR=2")),
            read(&format!("{new} {kept}"))
        );
        let chosen = "HIP_VISIBLE_DEVICES=7";
        assert_eq!(after(format!("{old} {chosen}"), new.clone()), read(&format!("{new} {chosen}")));
    }

    #[test]
    fn the_launch_is_new_and_the_rest_is_saved() {
        gives("A=1 PMI_RANK=1 SSH_TTY=1", "A=2 B=2 PMI_RANK=2", "A=1 PMI_RANK=2");
        gives("OMPI_MCA_a=1 OMPI_MCA_b=1", "OMPI_MCA_b=2", "OMPI_MCA_a=1 OMPI_MCA_b=2");
        gives(
            "LD_AUDIT=/1/libskein_audit.so:x",
            "LD_AUDIT=/2/libskein_audit.so:y",
            "LD_AUDIT=/2/libskein_audit.so:x",
        );
    }

    #[test]
    fn some_names_are_a_schedulers_only_if_there_is_one() {
        gives("TMPDIR=1 QUEUE=1", "TMPDIR=2", "TMPDIR=1 QUEUE=1");
        gives("TMPDIR=1 SLURM_JOB_ID=1 SLURM_X=1", "TMPDIR=2", "TMPDIR=2");
        gives("TMPDIR=1 QUEUE=1", "TMPDIR=2 PBS_JOBID=2", "TMPDIR=2 PBS_JOBID=2 QUEUE=1");
    }
}
