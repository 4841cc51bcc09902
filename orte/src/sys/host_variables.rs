//! The variables whose values hold for one host only: the GPUs that a job has there, and what a
//! scheduler says of the host. The head removes its own host's values from the ranks' environment,
//! and each host adds its own.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use super::ancestry;
use crate::util::{nodelist, split_assignment};

pub type Variables = BTreeMap<OsString, OsString>;

// In these lists, a name that ends in `*` stands for all names with that prefix.

/// One of these is set in a scheduler's job.
const JOB_IDS: &str = "SLURM_JOB_ID SLURM_JOBID PBS_JOBID LSB_JOBID PE_HOSTFILE FLUX_JOB_ID \
    FLUX_URI ALPS_RESERVATION_ID BASIL_RESERVATION_ID LOADL_HOSTFILE COBALT_NODEFILE";
/// The variables that choose among a host's GPUs. Schedulers, containers and users all set them.
pub const DEVICES: &str = "CUDA_VISIBLE_DEVICES* NVIDIA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES \
    HIP_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK";
/// What Slurm says of a node. A step inherits those that Slurm has no value for.
pub const SLURM_NODE: &str = "SLURMD_NODENAME SLURM_NODEID SLURM_CPUS_ON_NODE SLURM_GPUS_ON_NODE \
    SLURM_SHARDS_ON_NODE SLURM_JOB_GPUS SLURM_TOPOLOGY_ADDR*";
/// What the other schedulers say of a host.
const OTHER_NODE: &str = "PBS_NODENUM PBS_VNODENUM PBS_TASKNUM PBS_GPUFILE LSB_BIND_* RM_CPUTASK* \
    RM_MEM_AFFINITY LSF_PM_TASKID SGE_HGR_* SGE_BINDING SGE_JOB_SPOOL_DIR FLUX_URI FLUX_TASK_RANK \
    FLUX_TASK_LOCAL_ID FLUX_JOB_TMPDIR";
/// A scheduler may set these for each host. Where it does not, `mpirun`'s value is the best one.
pub const ADJUSTED: &str = "TMPDIR TMP SLURM_TMPDIR NCPUS QUEUE SGE_ARCH ARC CUDA_MPS_* \
    ONEAPI_DEVICE_SELECTOR SYCL_DEVICE_FILTER";

/// Lists the GPU variables that a rank has from its host, as lines of `NAME=VALUE`.
pub const GIVEN_VARIABLE: &str = "SKEIN_HOST_DEVICES";

/// Whether `NAME` or `PREFIX*` stands for a variable.
pub fn is_named(entry: &[u8], name: &OsStr) -> bool {
    let name = name.as_bytes();
    entry.strip_suffix(b"*").map_or(name == entry, |start| name.starts_with(start))
}

/// Whether any entry of a blank-separated `list` stands for the variable `name`.
pub fn is_listed(list: &str, name: &OsStr) -> bool {
    list.split_whitespace().any(|entry| is_named(entry.as_bytes(), name))
}

/// Whether a scheduler sets this variable to describe one host.
pub fn describes_node(name: &OsStr) -> bool {
    is_listed(SLURM_NODE, name) || is_listed(OTHER_NODE, name)
}

/// Whether these are the variables of a scheduler's job.
pub fn is_job(variables: &Variables) -> bool {
    JOB_IDS.split_whitespace().any(|name| variables.contains_key(OsStr::new(name)))
}

/// Whether this process runs in a scheduler's job.
pub fn is_scheduled() -> bool {
    JOB_IDS.split_whitespace().any(|name| std::env::var_os(name).is_some())
}

/// Reads entries of `NAME=VALUE`, with `between` between them.
pub fn parse(bytes: &[u8], between: u8) -> Variables {
    let entry = |entry: &[u8]| {
        let (name, value) = split_assignment(OsStr::from_bytes(entry));
        Some((name.into(), value?.into()))
    };
    bytes.split(|&byte| byte == between).filter_map(entry).collect()
}

/// The GPU variables that the rank with this environment has from its host.
pub fn given(environment: &Variables) -> Variables {
    let list = environment.get(OsStr::new(GIVEN_VARIABLE));
    list.map(|list| parse(list.as_bytes(), b'\n')).unwrap_or_default()
}

/// Whether the user, and not the scheduler, has set this variable in our environment. The
/// scheduler's values are those with which the job's first process started.
pub fn is_users(name: &OsStr) -> bool {
    static FIRST: LazyLock<Option<Variables>> = LazyLock::new(|| {
        let own = Some(Variables::from_iter(std::env::vars_os())).filter(is_job)?;
        let id = JOB_IDS.split_whitespace().map(OsStr::new).find(|&id| own.contains_key(id))?;
        let read = |pid| Some(parse(&std::fs::read(format!("/proc/{pid}/environ")).ok()?, 0));
        let ancestors = ancestry::ancestors(std::process::id()).map_while(read);
        ancestors.take_while(|theirs| theirs.get(id) == own.get(id)).last().or(Some(own))
    });
    FIRST.as_ref().is_none_or(|first| first.get(name) != std::env::var_os(name).as_ref())
}

/// Removes from a program's environment what the scheduler has set for `mpirun`'s host, except the
/// `pinned` names. Adds to `pinned` what the user has set, so that no host changes it.
pub fn withhold(environment: &mut Variables, pinned: &mut Vec<OsString>) {
    environment.remove(OsStr::new(GIVEN_VARIABLE));
    if is_scheduled() {
        let is_hosts =
            |name: &OsStr| describes_node(name) || is_listed(DEVICES, name) && !is_users(name);
        environment.retain(|name, _| pinned.contains(name) || !is_hosts(name));
        let is_fixed = |name: &&OsString| {
            (is_listed(ADJUSTED, name) || is_listed(DEVICES, name)) && is_users(name)
        };
        pinned.extend(environment.keys().filter(is_fixed).cloned());
    }
}

/// One host's values.
#[derive(Debug, Default)]
pub struct HostVariables {
    values: Variables,
    /// Whether the job is a scheduler's, and Slurm's description of a node is not `mpirun`'s own.
    renumbers: bool,
    is_remote: bool,
}

impl HostVariables {
    /// The values for `mpirun`'s host.
    pub fn of_head() -> Self {
        let own = is_scheduled().then(|| std::env::vars_os().collect());
        Self { values: own.map(|own| select(own, true)).unwrap_or_default(), ..Self::default() }
    }

    /// The values for a daemon's host. `is_scheduled` comes from `mpirun`, since a login may show
    /// no job.
    pub fn of_daemon(is_scheduled: bool) -> Self {
        let values = select(std::env::vars_os().collect(), is_scheduled);
        Self { values, renumbers: is_scheduled, is_remote: true }
    }

    /// The values for `mpirun`'s host, from the environment of a Slurm step there.
    pub fn of_step(environment: Variables) -> Self {
        let mut values = Self::of_head().values;
        values.extend(select(environment, true));
        Self { values, renumbers: true, is_remote: false }
    }

    /// Puts this host's values into a program's environment, but for the `pinned` names.
    pub fn apply(&self, environment: &mut Variables, pinned: &[OsString]) {
        let mut values = self.values.clone();
        let mut present = Vec::new();
        if self.is_remote {
            present.push(("HOSTNAME", crate::sys::hostname()));
        }
        // Slurm numbers the nodes of a step, and the daemons' step has only some of the job's
        // nodes.
        if let Some((index, name)) = self.renumbers.then(|| self.slurm_node(environment)).flatten()
        {
            values.insert("SLURMD_NODENAME".into(), name.into());
            values.insert("SLURM_NODEID".into(), index.to_string().into());
            present.extend(["SLURM_PROCID", "SLURM_GTIDS"].map(|name| (name, index.to_string())));
        }
        present.retain(|(name, _)| environment.contains_key(OsStr::new(name)));
        values.extend(present.into_iter().map(|(name, value)| (name.into(), value.into())));
        values.retain(|name, _| !pinned.contains(name));

        let devices = values.iter().filter(|(name, _)| is_listed(DEVICES, name));
        let lines = devices.map(|(name, value)| [&**name, value].join("=".as_ref()));
        let lines = Vec::from_iter(lines).join("\n".as_ref());
        values.extend((!lines.is_empty()).then(|| (GIVEN_VARIABLE.into(), lines)));
        environment.extend(values);
    }

    /// This host's place among the nodes of a Slurm job, and Slurm's name for it.
    fn slurm_node(&self, environment: &Variables) -> Option<(usize, String)> {
        let list = "SLURM_JOB_NODELIST";
        let list = environment.get(OsStr::new(list)).cloned().or_else(|| std::env::var_os(list))?;
        let name = self.values.get(OsStr::new("SLURMD_NODENAME"));
        let name = name.map_or_else(crate::sys::hostname, |name| name.to_string_lossy().into());
        let nodes = nodelist::expand(list.to_str()?).ok()?;
        let is_ours = |node: &str| node == name || name.split('.').next() == Some(node);
        nodes.into_iter().enumerate().find(|(_, node)| is_ours(node))
    }
}

/// The variables in a process's `environment` that are its host's.
fn select(mut environment: Variables, is_scheduled: bool) -> Variables {
    let is_job = is_scheduled && is_job(&environment);
    // A step has all the GPUs that its job has on the node.
    if let Some(numbers) = environment.remove(OsStr::new("SLURM_STEP_GPUS")) {
        environment.entry("SLURM_JOB_GPUS".into()).or_insert(numbers);
    }
    environment.retain(|name, _| {
        is_listed(DEVICES, name)
            || is_scheduled && describes_node(name)
            || is_job && is_listed(ADJUSTED, name)
    });
    environment
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Variables {
        parse(text.as_bytes(), b' ')
    }

    #[test]
    fn a_step_gives_its_devices_and_its_place_in_the_job() {
        let step = "SLURM_JOB_ID=1 SLURMD_NODENAME=n7 SLURM_NODEID=0 SLURM_NTASKS=1 A=2 \
            SLURM_STEP_GPUS=3 ROCR_VISIBLE_DEVICES=3 ZE_AFFINITY_MASK=3 TMPDIR=/n7";
        let host =
            HostVariables { values: select(read(step), true), renumbers: true, is_remote: false };
        let job = "SLURM_JOB_NODELIST=n[5-7] SLURM_NTASKS=9 A=1 ZE_AFFINITY_MASK=0";
        let mut environment = read(&format!("{job} SLURM_PROCID=0 TMPDIR=/n5"));
        host.apply(&mut environment, &["ZE_AFFINITY_MASK".into()]);
        let own = "SLURMD_NODENAME=n7 SLURM_NODEID=2 SLURM_PROCID=2 SLURM_JOB_GPUS=3 TMPDIR=/n7 \
            ROCR_VISIBLE_DEVICES=3 SKEIN_HOST_DEVICES=ROCR_VISIBLE_DEVICES=3";
        assert_eq!(environment, read(&format!("{job} {own}")));
    }

    #[test]
    fn a_login_gives_only_its_devices() {
        let login = read("TMPDIR=/login HIP_VISIBLE_DEVICES=1 PATH=/bin");
        assert_eq!(select(login, true), read("HIP_VISIBLE_DEVICES=1"));
    }
}
