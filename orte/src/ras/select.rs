//! The allocators, and which of them gives a job its nodes. Knows no scheduler's formats.

use std::cmp::Reverse;

use opal::help::Result;
use opal::mca::Settings;

use super::names::Names;
use super::pool::Pool;
use super::{Scheduler, alps, batch, slurm};

/// All that an allocator may look at, besides files.
pub struct Context<'a> {
    pub variables: &'a dyn Fn(&str) -> Option<String>,
    pub settings: &'a Settings,
    pub names: &'a Names,
}

impl Context<'_> {
    /// A variable, unless it is blank.
    pub fn get(&self, name: &str) -> Option<String> {
        Some((self.variables)(name)?.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// The name and value of the first of these variables that is set.
    pub fn first<'n>(&self, names: &[&'n str]) -> Option<(&'n str, String)> {
        names.iter().find_map(|&name| Some((name, self.get(name)?)))
    }

    /// Fails with the reason unless all of these variables are set.
    pub fn require(&self, names: &[&str]) -> Result<(), String> {
        let missing = names.iter().find(|name| self.get(name).is_none());
        missing.map_or(Ok(()), |name| Err(format!("{name} is not set")))
    }
}

/// What a scheduler gives a job.
pub struct Grant {
    pub scheduler: Scheduler,
    pub pool: Pool,
    pub cpus_per_slot: u32,
}

impl Grant {
    pub fn new(scheduler: Scheduler, pool: Pool) -> Self {
        Self { scheduler, pool, cpus_per_slot: 1 }
    }
}

struct Component {
    /// The component's names in the `ras` parameter, the usual one first.
    names: &'static [&'static str],
    priority: fn(&Settings) -> u32,
    /// Whether the component applies to this job, and if not, why.
    query: fn(&Context) -> Result<(), String>,
    /// `None` leaves the job to the next component.
    allocate: fn(&Context) -> Result<Option<Grant>>,
}

/// The component that grants nothing, so that the hostfiles supply the nodes and do not just filter
/// them.
const HOSTFILE: &str = "hostfile";

const COMPONENTS: &[Component] = &[
    Component {
        names: &["slurm"],
        priority: |settings| settings.ras_slurm_priority,
        query: |job| job.require(&["SLURM_JOBID"]).or(job.require(&["SLURM_JOB_ID"])),
        allocate: slurm::allocate,
    },
    Component {
        names: &["pbs", "tm"],
        priority: |settings| settings.ras_pbs_priority,
        query: |job| job.require(&["PBS_ENVIRONMENT", "PBS_JOBID"]),
        allocate: batch::pbs,
    },
    Component {
        names: &["lsf"],
        priority: |settings| settings.ras_lsf_priority,
        query: |job| job.require(&["LSB_JOBID"]),
        allocate: batch::lsf,
    },
    Component {
        names: &["sge", "gridengine"],
        priority: |settings| settings.ras_sge_priority,
        query: |job| job.require(&["SGE_ROOT", "ARC", "PE_HOSTFILE", "JOB_ID"]),
        allocate: batch::sge,
    },
    Component {
        names: &["alps"],
        priority: |settings| settings.ras_alps_priority,
        query: alps::query,
        allocate: alps::allocate,
    },
    Component {
        names: &["loadleveler"],
        priority: |_| 40,
        query: |job| job.require(&["LOADL_HOSTFILE"]),
        allocate: batch::loadleveler,
    },
    Component {
        names: &["cobalt"],
        priority: |_| 40,
        query: |job| job.require(&["COBALT_NODEFILE"]),
        allocate: batch::cobalt,
    },
    Component { names: &[HOSTFILE], priority: |_| 0, query: |_| Ok(()), allocate: |_| Ok(None) },
];

/// Asks every component whether it applies, and tries those that do, by priority.
pub fn ask(job: &Context) -> Result<Option<Grant>> {
    let report = |name: &str, answer: &str| {
        if job.settings.ras_base_verbose > 0 {
            tracing::info!(target: "ras", "{name}: {answer}");
        }
    };
    let list = &job.settings.ras;
    let mut applicable = Vec::new();
    for component @ Component { names, .. } in COMPONENTS {
        let allowed = names[0] == HOSTFILE
            || names.iter().any(|name| list.demands(name))
            || names.iter().all(|name| list.allows(name));
        let priority = (component.priority)(job.settings);
        match allowed.then(|| (component.query)(job)) {
            None => report(names[0], "left out by the ras parameter"),
            Some(Err(why)) => report(names[0], &format!("does not apply, as {why}")),
            Some(Ok(())) => {
                report(names[0], &format!("applies, with priority {priority}"));
                applicable.push((priority, component));
            }
        }
    }
    applicable.sort_by_key(|&(priority, _)| Reverse(priority));
    for (_, Component { names, allocate, .. }) in applicable {
        match allocate(job)? {
            Some(grant) => {
                report(names[0], &format!("chosen, and gives {}", grant.pool));
                return Ok(Some(grant));
            }
            None if names[0] == HOSTFILE => report(HOSTFILE, "chosen"),
            None => report(names[0], "names no hosts"),
        }
    }
    Ok(None)
}

/// Runs an allocator on these variables alone.
#[cfg(test)]
pub fn try_with(
    allocate: fn(&Context) -> Result<Option<Grant>>,
    variables: &[(&str, &str)],
) -> Result<Option<Pool>> {
    let variables = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| v.1.to_owned());
    let (settings, names) = (Settings::default(), Names::new("head", false));
    let grant = allocate(&Context { variables: &variables, settings: &settings, names: &names })?;
    Ok(grant.map(|grant| grant.pool))
}
