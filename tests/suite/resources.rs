//! Jobs on a machine that is short of CPUs, memory or permissions, and what they take from it.

use std::fs;

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use skein_tests::{Abi, Job, Trial, compile, skip};

pub fn trials() -> Vec<Trial> {
    skein_tests::trials![
        thirty_two_ranks_exchange_with_a_small_dev_shm,
        sixty_four_ranks_run_on_two_cpus,
        large_messages_arrive_when_kernel_copy_is_denied,
        ranks_stay_inside_the_mask_and_do_not_spin,
        waiting_ranks_sleep,
        a_rank_starts_in_under_8_mib,
        a_job_opens_no_port_and_names_no_file,
        transfers_finish_while_the_other_rank_computes,
        a_message_may_pass_2_gib,
        a_low_limit_on_file_sizes_is_named,
        communicators_that_are_seldom_used_take_no_shared_memory,
        shared_memory_for_collectives_has_a_cap,
        collectives_go_by_messages_when_memory_is_short,
        reductions_are_repeatable_on_many_ranks,
    ]
}

fn job(ranks: usize, settings: &[&str], program: &str) -> Result<Job> {
    let program = compile(&format!("programs/{program}.c"), Abi::Mpich)?;
    Ok(Job::mpirun(ranks)?.args(settings).arg(program))
}

const NO_SINGLE_COPY: &[&str] = &["--mca", "btl_sm_single_copy", "0"];

/// The last `count` CPUs that we may use, as a list for `taskset`.
fn last_cpus(count: usize) -> Result<String> {
    let mask = sched_getaffinity(Pid::from_raw(0))?;
    let cpus = (0..CpuSet::count()).rev().filter(|&cpu| mask.is_set(cpu) == Ok(true));
    Ok(cpus.take(count).map(|cpu| cpu.to_string()).collect::<Vec<_>>().join(","))
}

fn thirty_two_ranks_exchange_with_a_small_dev_shm() -> Result<()> {
    for settings in [&[], NO_SINGLE_COPY] {
        job(32, settings, "everyone")?.arg("262147").isolated()?.run()?.passed(32)?;
    }
    Ok(())
}

fn sixty_four_ranks_run_on_two_cpus() -> Result<()> {
    for bytes in ["24", "20001"] {
        let job = job(64, &[], "everyone")?.arg(bytes);
        job.under(["taskset", "-c", &last_cpus(2)?]).run()?.passed(64)?;
    }
    Ok(())
}

fn large_messages_arrive_when_kernel_copy_is_denied() -> Result<()> {
    for when in ["start", "midway", "midway-one"] {
        for ranks in [2, 3] {
            job(ranks, &[], "no_kernel_copy")?.arg(when).run()?.passed(ranks)?;
        }
    }
    Ok(())
}

fn ranks_stay_inside_the_mask_and_do_not_spin() -> Result<()> {
    let cpu = last_cpus(1)?;
    job(4, &[], "one_cpu")?.arg(&cpu).under(["taskset", "-c", &cpu]).run()?.passed(4)
}

/// Two ranks may have a CPU each, and so spin before they sleep. Five oversubscribe the host.
fn waiting_ranks_sleep() -> Result<()> {
    job(2, &[], "idle")?.arg("5").run()?.passed(2)?;
    job(5, &[], "idle")?.arg("2").run()?.passed(5)
}

fn a_rank_starts_in_under_8_mib() -> Result<()> {
    [2, 64].into_iter().try_for_each(|n| job(n, &[], "footprint")?.arg("memory").run()?.passed(n))
}

fn a_job_opens_no_port_and_names_no_file() -> Result<()> {
    job(3, &[], "footprint")?.arg("names").isolated()?.run()?.passed(3)
}

fn transfers_finish_while_the_other_rank_computes() -> Result<()> {
    [&[], NO_SINGLE_COPY]
        .into_iter()
        .try_for_each(|flags| job(2, flags, "overlap")?.run()?.passed(2))
}

/// Returns the error that skips the test, unless this many GiB of memory are free.
pub fn require_memory(gib: u64) -> Result<()> {
    let memory = fs::read_to_string("/proc/meminfo")?;
    let available = memory.split_whitespace().skip_while(|&word| word != "MemAvailable:").nth(1);
    if available.context("no MemAvailable in /proc/meminfo")?.parse::<u64>()? < gib << 20 {
        return Err(skip(format_args!("needs {gib} GiB of free memory")));
    }
    Ok(())
}

fn a_message_may_pass_2_gib() -> Result<()> {
    require_memory(6)?;
    for settings in [&[], NO_SINGLE_COPY] {
        job(2, settings, "huge_message")?.timeout(300).run()?.passed(2)?;
    }
    Ok(())
}

/// Shared memory counts against the limit on file sizes, `ulimit -f`.
fn a_low_limit_on_file_sizes_is_named() -> Result<()> {
    let limited = ["bash", "-c", r#"ulimit -f 100; exec "$@""#, "-"];
    job(2, &[], "everyone")?.arg("8").under(limited).run()?.failed_saying(&["ulimit -f"])
}

fn communicators_that_are_seldom_used_take_no_shared_memory() -> Result<()> {
    job(2, &[], "many_communicators")?.args(["200", "2", "4"]).run()?.passed(2)
}

/// Without the cap of 8 MiB for each of the two ranks, these communicators would take 50 MiB.
fn shared_memory_for_collectives_has_a_cap() -> Result<()> {
    job(2, &[], "many_communicators")?.args(["100", "9", "20"]).run()?.passed(2)
}

fn collectives_go_by_messages_when_memory_is_short() -> Result<()> {
    let unlimited = ["--mca", "coll_sm_max_memory", "100g"];
    let limited = ["bash", "-c", r#"ulimit -v 300000; exec "$@""#, "-"];
    let many = job(3, &unlimited, "many_communicators")?.args(["60", "9", "24"]);
    many.under(limited).run()?.passed(3)?;
    // Only one of the ranks lacks the memory.
    let script = r#"mpirun -n 2 "$@" : -n 1 env OMPI_MCA_coll_sm_max_memory=0 "$@""#;
    let program = compile("programs/many_communicators.c", Abi::Mpich)?;
    Job::script(script)?.arg(program).args(["20", "9", "8"]).run()?.passed(3)
}

/// With more than nine ranks, the tree of a reduction has several levels.
fn reductions_are_repeatable_on_many_ranks() -> Result<()> {
    Job::mpirun(12)?.arg(compile("c/coll_repeatable.c", Abi::Mpich)?).run()?.passed(12)
}
