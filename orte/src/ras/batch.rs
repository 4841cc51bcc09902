//! The schedulers that list a job's hosts one by one, in a file or a variable: PBS, LSF, Grid
//! Engine, LoadLeveler and Cobalt.

use std::path::{Path, PathBuf};

use opal::help::{Result, read_text};

use super::pool::Pool;
use super::select::{Context, Grant};
use super::{Node, Scheduler};
use crate::error;
use crate::util::count;

const REMEDY: &str = "restore what the scheduler wrote, or add --mca ras hostfile";

pub fn pbs(job: &Context) -> Result<Option<Grant>> {
    let id = job.get("PBS_JOBID").unwrap_or_default();
    let named = job.get("PBS_NODEFILE").map(PathBuf::from);
    let directory = named.as_deref().and_then(Path::parent);
    let own =
        directory.unwrap_or(job.settings.ras_pbs_nodefile_dir.as_deref().unwrap_or(".").as_ref());
    let own = own.join(id);
    let file = named.filter(|named| named.exists() || !own.exists()).unwrap_or(own.clone());

    let smp = job.settings.ras_pbs_smp;
    let each = if smp { count(&job.get("PBS_PPN").unwrap_or_default()) } else { Ok(1) };
    let each = each.map_err(|error| error.at("PBS_PPN"))?;
    let pool = host_on_each_line(job, &file, Some(each))?;
    if let Some(node) = pool.nodes.iter().find(|node| smp && node.slots != Some(each)) {
        let (file, name) = (file.display(), &node.name);
        return Err(error!("{file}: {name} is named twice; turn ras_pbs_smp off"));
    }
    // A script may point the variable at a shorter list of its own.
    if file == own {
        agree(job, "PBS_NP", &[pool.slots()], &file.to_string_lossy())?;
    }
    Ok(Some(Grant::new(Scheduler::Pbs, pool)))
}

pub fn lsf(job: &Context) -> Result<Option<Grant>> {
    let sources = ["LSB_MCPU_HOSTS", "LSB_DJOB_HOSTFILE", "LSB_HOSTS"];
    let Some((source, text)) = job.first(&sources) else { return Ok(None) };
    let mut pool = Pool::default();
    if source == "LSB_DJOB_HOSTFILE" {
        pool = host_on_each_line(job, text.as_ref(), Some(1))?;
    } else {
        let mut words = text.split_whitespace();
        while let Some(host) = words.next() {
            let slots = if source == "LSB_HOSTS" { Some("1") } else { words.next() };
            let slots =
                slots.ok_or_else(|| error!("{source}: {host:.40} has no count; {REMEDY}"))?;
            let slots = Some(count(slots).map_err(|error| error.at(source))?);
            pool.add(&Node { slots, ..job.names.node(host, source)? })?;
        }
    }
    agree(job, "LSB_DJOB_NUMPROC", &[pool.slots()], source)?;

    // LSF leaves this file empty unless the job asked for affinity.
    if let Some(file) = job.get("LSB_AFFINITY_HOSTFILE") {
        each_line(file.as_ref(), |words, place| {
            let node = pool.position(job.names.name(words[0]));
            let cpus =
                words.get(1).and_then(|list| list.split(',').map(|n| n.parse().ok()).collect());
            let (node, cpus) = node.zip(cpus).ok_or_else(|| {
                error!(
                    "{place}: expected a host of the job and its CPUs, as in \"a 0,1\"; {REMEDY}"
                )
            })?;
            pool.nodes[node].affinity.push(cpus);
            Ok(())
        })?;
    }
    Ok(Some(Grant::new(Scheduler::Lsf, pool)))
}

pub fn sge(job: &Context) -> Result<Option<Grant>> {
    let file = job.get("PE_HOSTFILE").unwrap_or_default();
    let (mut pool, mut lines) = (Pool::default(), 0);
    each_line(file.as_ref(), |words, place| {
        let [host, slots, _queue, _processors] = words else {
            return Err(error!("{place}: expected host, slots, queue and processors; {REMEDY}"));
        };
        let slots = Some(count(slots).map_err(|error| error.at(place))?);
        lines += 1;
        pool.add(&Node { slots, ..job.names.node(host, place)? }).map(drop)
    })?;
    agree(job, "NHOSTS", &[pool.nodes.len() as u64, lines], &file)?;
    Ok(Some(Grant::new(Scheduler::Sge, not_empty(pool, file.as_ref())?)))
}

pub fn loadleveler(job: &Context) -> Result<Option<Grant>> {
    let file = job.get("LOADL_HOSTFILE").unwrap_or_default();
    Ok(Some(Grant::new(Scheduler::LoadLeveler, host_on_each_line(job, file.as_ref(), Some(1))?)))
}

/// Cobalt hands out whole nodes.
pub fn cobalt(job: &Context) -> Result<Option<Grant>> {
    let file = job.get("COBALT_NODEFILE").unwrap_or_default();
    Ok(Some(Grant::new(Scheduler::Cobalt, host_on_each_line(job, file.as_ref(), None)?)))
}

/// Reads a file that has one host on each line. Each line adds `slots` to its host.
fn host_on_each_line(job: &Context, file: &Path, slots: Option<u32>) -> Result<Pool> {
    let mut pool = Pool::default();
    each_line(file, |words, place| match words {
        [host] => pool.add(&Node { slots, ..job.names.node(host, place)? }).map(drop),
        _ => Err(error!("{place}: expected one host on the line; {REMEDY}")),
    })?;
    not_empty(pool, file)
}

/// Calls `visit` with the words of each line that has any, and the line's `file:number`.
fn each_line(file: &Path, mut visit: impl FnMut(&[&str], &str) -> Result<()>) -> Result<()> {
    for (number, line) in (1..).zip(read_text(file)?.split_inclusive('\n')) {
        let words: Vec<_> = line.split('#').next().unwrap_or(line).split_whitespace().collect();
        if words.is_empty() {
            continue;
        }
        let place = format!("{}:{number}", file.display());
        // Schedulers end every line. A cut-off "node12" could read "node1", another job's host.
        if !line.ends_with('\n') {
            return Err(error!(
                "{place}: the file seems cut off; if it is whole, end its last line"
            ));
        }
        visit(&words, &place)?;
    }
    Ok(())
}

fn not_empty(pool: Pool, file: &Path) -> Result<Pool> {
    if pool.nodes.is_empty() {
        return Err(error!("{}: it names no host; {REMEDY}", file.display()));
    }
    Ok(pool)
}

/// Fails if the scheduler states a total in `variable` that is none of those `found` in `source`.
fn agree(job: &Context, variable: &str, found: &[u64], source: &str) -> Result<()> {
    match job.get(variable) {
        Some(stated) if !stated.parse().is_ok_and(|stated| found.contains(&stated)) => Err(error!(
            "{source}: it adds up to {}, but {variable} is {stated:.20}; {REMEDY}",
            found[0]
        )),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ras::select::try_with;
    use crate::util::mutations;

    /// Every cut of `sample` is refused, and any other damage is refused or keeps the stated total.
    fn withstands_damage(
        sample: &str,
        hosts: Option<usize>,
        run: impl Fn(&str) -> Result<Option<Pool>>,
    ) {
        let whole = run(sample).unwrap().unwrap();
        for end in 1..sample.len() {
            assert!(run(&sample[..end]).is_err(), "{:?}", &sample[..end]);
        }
        for pool in mutations(sample).filter_map(|text| run(&text).ok().flatten()) {
            match hosts {
                Some(most) => assert!((1..=most).contains(&pool.nodes.len())),
                None => assert_eq!(pool.slots(), whole.slots()),
            }
        }
    }

    #[test]
    fn damaged_files_never_change_the_size_of_the_job() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("7.server");
        let path = file.to_str().unwrap();
        withstands_damage("n1\nn1\nn12.site\n", None, |text| {
            std::fs::write(path, text).unwrap();
            try_with(pbs, &[("PBS_JOBID", "7.server"), ("PBS_NODEFILE", path), ("PBS_NP", "3")])
        });
        withstands_damage("a 2 q@a UNDEFINED\nb 16 q@b <NULL>\n", Some(2), |text| {
            std::fs::write(path, text).unwrap();
            try_with(sge, &[("PE_HOSTFILE", path), ("NHOSTS", "2")])
        });
        for text in mutations("a 0,1 0 1\na 2,3\n") {
            std::fs::write(path, text).unwrap();
            match try_with(lsf, &[("LSB_HOSTS", "a a"), ("LSB_AFFINITY_HOSTFILE", path)]) {
                Ok(pool) => assert!(!pool.unwrap().nodes[0].affinity.contains(&Vec::new())),
                Err(error) => assert!(error.to_string().starts_with(path)),
            }
        }
    }

    #[test]
    fn a_damaged_lsf_list_never_changes_the_size_of_the_job() {
        withstands_damage("hostA 4 hostB 12", None, |text| {
            try_with(lsf, &[("LSB_MCPU_HOSTS", text), ("LSB_DJOB_NUMPROC", "16")])
        });
    }
}
