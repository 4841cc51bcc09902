//! The nodes and slots of a Slurm job, from its variables.

use opal::help::{Error, Result};

use super::pool::Pool;
use super::select::{Context, Grant};
use super::{Node, Scheduler};
use crate::error;
use crate::util::{count, nodelist};

const REMEDY: &str = "leave Slurm's variables as it set them, or add --mca ras ^slurm";

pub fn allocate(job: &Context) -> Result<Option<Grant>> {
    // A login to one of a job's nodes has the job's id and nothing else.
    let Some((mut list, text)) = job.first(&["SLURM_NODELIST", "SLURM_JOB_NODELIST"]) else {
        return match job.get("SLURM_JOB_NODELIST_HET_GROUP_0") {
            Some(_) => Err(error!(
                "this is a heterogeneous allocation; start the ranks with srun --mpi=pmix, or name \
                 the hosts and add --mca ras ^slurm"
            )),
            None => Ok(None),
        };
    };
    let unreadable = |variable: &str, why: Error| error!("{variable}: {why}; {REMEDY}");
    let mut hosts = nodelist::expand(&text).map_err(|why| unreadable(list, why))?;

    let entire = job.settings.ras_slurm_use_entire_allocation;
    let source = if entire { "SLURM_JOB_CPUS_PER_NODE" } else { "SLURM_TASKS_PER_NODE" };
    let text = job.get(source).ok_or_else(|| error!("{source} is not set; {REMEDY}"))?;
    let counts = nodelist::counts(&text).map_err(|error| error.at(source))?;
    // In a shell that srun started, the tasks are those of its step.
    if let Some((step, text)) = job.first(&["SLURM_STEP_NODELIST"])
        && counts.len() < hosts.len()
    {
        (list, hosts) = (step, nodelist::expand(&text).map_err(|why| unreadable(step, why))?);
    }
    if counts.len() != hosts.len() {
        let (hosts, counts) = (hosts.len(), counts.len());
        return Err(error!("{list} names {hosts} hosts, but {source} counts {counts}; {REMEDY}"));
    }

    let mut pool = Pool::default();
    for (host, slots) in hosts.iter().zip(counts) {
        let origin = format!("from Slurm's {source}");
        if !pool.add(&Node { slots: Some(slots), origin, ..job.names.node(host, list)? })? {
            return Err(error!("{list} names {host} twice; {REMEDY}"));
        }
    }
    let cpus = job.get("SLURM_CPUS_PER_TASK").map_or(Ok(1), |text| count(&text));
    let cpus = cpus.map_err(|error| error.at("SLURM_CPUS_PER_TASK"))?;
    let cpus_per_slot = if entire { 1 } else { cpus };
    Ok(Some(Grant { scheduler: Scheduler::Slurm, pool, cpus_per_slot }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ras::select::try_with;
    use crate::util::mutations;

    #[test]
    fn damaged_variables_give_an_error_or_a_count_for_each_host() {
        let (list, tasks) = ("a,r[0-1]n[08-09,3],b[1-2]", "2(x3),1,4(x5)");
        let run = |list: &str, tasks: &str| {
            try_with(allocate, &[("SLURM_NODELIST", list), ("SLURM_TASKS_PER_NODE", tasks)])
        };
        assert_eq!(run(list, tasks).unwrap().unwrap().slots(), 27);
        for (bad_list, bad_tasks) in mutations(list).zip(mutations(tasks)) {
            for outcome in [run(&bad_list, tasks), run(list, &bad_tasks)] {
                match outcome {
                    Ok(pool) => assert!(pool.is_none_or(|pool| pool.nodes.len() == 9)),
                    Err(error) => assert!(error.to_string().contains("SLURM_"), "{error}"),
                }
            }
        }
        assert!((1..list.len()).all(|end| run(&list[..end], tasks).is_err()));
        assert!((1..tasks.len()).all(|end| run(list, &tasks[..end]).is_err()));
    }
}
