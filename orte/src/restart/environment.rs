//! Which of a resumed rank's variables come from the snapshot, and which from the new launch.

use std::collections::BTreeMap;
use std::env::{join_paths, split_paths};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

pub type Variables = BTreeMap<OsString, OsString>;

// In these lists, a name that ends in `_` stands for all that begin so.

/// The new launch's value is the stronger, and the saved one holds where it has none.
const SETTINGS: &str = "OMPI_MCA_ PRTE_MCA_ PMIX_MCA_";
/// What a launcher tells a rank, and what dies with a login.
const LAUNCH: &str = "OMPI_COMM_WORLD_ OMPI_UNIVERSE_SIZE PMI_ PMIX_ HYDRA_ MPI_LOCALRANKID \
    MPI_LOCALNRANKS SKEIN_SERVER SKEIN_JOB_KEY SKEIN_RANK SKEIN_PREFIX SKEIN_RESTORE \
    SKEIN_CHECKPOINT_ HOSTNAME DISPLAY XAUTHORITY KRB5CCNAME XDG_RUNTIME_DIR XDG_SESSION_ \
    DBUS_SESSION_BUS_ADDRESS SSH_";
/// One of these is set in a scheduler's job.
const JOB_IDS: &str = "SLURM_JOB_ID SLURM_JOBID PBS_JOBID LSB_JOBID PE_HOSTFILE \
    ALPS_RESERVATION_ID BASIL_RESERVATION_ID LOADL_HOSTFILE COBALT_NODEFILE";
/// What a scheduler sets for a job. Without one, some of these names are the user's own.
const SCHEDULER: &str = "SLURM_ SLURMD_ SRUN_ PBS_ LSB_ LSF_ SGE_ ALPS_ BASIL_ LOADL_ COBALT_ \
    BATCH_PARTITION_ID PE PE_HOSTFILE JOB_ID JOB_NAME QUEUE ARC NHOSTS NSLOTS TMP TMPDIR \
    CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK";

fn is_listed(list: &str, name: &OsStr) -> bool {
    list.split_whitespace().any(|entry| match entry.ends_with('_') {
        true => name.as_bytes().starts_with(entry.as_bytes()),
        false => name == entry,
    })
}

/// The `saved` variables, but for those that are the launcher's or the scheduler's to give.
pub fn restore(saved: &Variables, now: &Variables) -> Variables {
    let is_scheduled = |variables: &Variables| variables.keys().any(|n| is_listed(JOB_IDS, n));
    let (was_scheduled, is_scheduled) = (is_scheduled(saved), is_scheduled(now));
    let mut variables = saved.clone();
    variables.retain(|name, _| {
        is_listed(SETTINGS, name)
            || !(is_listed(LAUNCH, name) || (was_scheduled && is_listed(SCHEDULER, name)))
    });
    let is_new = |name: &OsStr| {
        is_listed(SETTINGS, name)
            || is_listed(LAUNCH, name)
            || ((was_scheduled || is_scheduled) && is_listed(SCHEDULER, name))
    };
    variables.extend(now.clone().into_iter().filter(|(name, _)| is_new(name)));

    // The new installation's redirect goes before the job's own libraries.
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

    #[track_caller]
    fn gives(saved: &str, now: &str, expected: &str) {
        let read = |text: &str| -> Variables {
            let entries = text.split(' ').filter_map(|entry| entry.split_once('='));
            entries.map(|(name, value)| (name.into(), value.into())).collect()
        };
        assert_eq!(restore(&read(saved), &read(now)), read(expected));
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
