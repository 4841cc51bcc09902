//! OpenSHMEM through `oshcc` and `oshrun`. This file runs every `shmem/*.c` on one host, and the
//! programs that need building or starting in a way of their own.

mod network;
mod refusals;

use std::path::PathBuf;

use anyhow::Result;
use skein_tests::{Job, Outcome, Trial, compile_with, prefix, trial, trials};

const TCP: [&str; 3] = ["--mca", "btl", "tcp,self"];

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![
        globals_are_symmetric_however_the_program_is_linked,
        a_thread_may_run_while_the_library_starts,
        only_pes_that_share_memory_are_mapped,
        a_heap_that_cannot_be_mapped_is_still_reached,
        mpi_may_start_and_end_first_or_last,
        globals_that_mpi_is_using_stay_where_they_are,
        an_old_program_runs_under_a_profiler,
        a_cxx_program_runs,
        a_program_started_alone_is_one_pe,
        untouched_memory_costs_nothing,
        gups_verifies_its_table,
    ];
    for name in families() {
        for (variant, pes) in [("n1", 1), ("n2", 2), ("n4", 4), ("tcp", 3)] {
            let name = name.clone();
            trials.push(trial(format!("shmem::{name}::{variant}"), move || {
                let job = if variant == "tcp" { over_tcp(pes)? } else { oshrun(pes)? };
                job.arg(family(&name)?).run()?.passed(pes)
            }));
        }
    }
    trials.extend(network::trials());
    trials.extend(refusals::trials());
    trials
}

fn families() -> Vec<String> {
    crate::c::programs_in("shmem")
}

fn build(source: &str, variant: &str, flags: &[&str]) -> Result<PathBuf> {
    compile_with(&prefix()?.join("bin/oshcc"), variant, source, flags)
}

/// The tables of types make long programs, which compile several times faster unoptimised.
fn family(name: &str) -> Result<PathBuf> {
    let long = ["atomics", "collectives", "rma", "waits"].contains(&name);
    build(&format!("shmem/{name}.c"), "oshcc", if long { &["-O0", "-g0"] } else { &[] })
}

pub fn program(name: &str) -> Result<PathBuf> {
    build(&format!("programs/shmem_{name}.c"), "oshcc", &[])
}

fn gups() -> Result<PathBuf> {
    build("../examples/gups.c", "oshcc/gups", &[])
}

fn oshrun(pes: usize) -> Result<Job> {
    Ok(Job::new(prefix()?.join("bin/oshrun")).arg("-n").arg(pes.to_string()))
}

fn over_tcp(pes: usize) -> Result<Job> {
    oshrun(pes)?.args(TCP).isolated()
}

/// Checks which PEs each PE of `shmem/memory.c` has mapped: `maps` has `x` for those, `-` for others.
fn check_maps(outcome: &Outcome, what: &str, maps: &[&str]) -> Result<()> {
    maps.iter().enumerate().try_for_each(|(pe, map)| {
        let line = format!("PE {pe} maps {what} {map}\n");
        outcome.check(outcome.stdout.contains(&line), format_args!("{line:?}"))
    })
}

fn globals_are_symmetric_however_the_program_is_linked() -> Result<()> {
    let variants: &[(&str, &[&str])] = &[
        ("fixed", &["-fno-pie", "-no-pie"]),
        ("pie_now", &["-fPIE", "-pie", "-Wl,-z,relro,-z,now"]),
        ("pie_lazy", &["-fPIE", "-pie", "-fcommon", "-Wl,-z,norelro,-z,lazy"]),
        #[cfg(target_arch = "x86_64")]
        ("large_data", &["-mcmodel=medium"]),
    ];
    for (variant, flags) in variants {
        let program = build("shmem/memory.c", variant, flags)?;
        oshrun(2)?.arg(&program).run()?.passed(2)?;
        over_tcp(2)?.arg(&program).run()?.passed(2)?;
    }
    Ok(())
}

fn a_thread_may_run_while_the_library_starts() -> Result<()> {
    oshrun(2)?.arg(family("memory")?).arg("threaded").run()?.passed(2)
}

fn only_pes_that_share_memory_are_mapped() -> Result<()> {
    for (job, maps) in [(oshrun(2)?, ["xx", "xx"]), (over_tcp(2)?, ["x-", "-x"])] {
        let outcome = job.arg(family("memory")?).run()?;
        check_maps(&outcome, "heap", &maps)?;
        check_maps(&outcome, "globals", &maps)?;
    }
    Ok(())
}

/// PE 1 has address space for its own heap and one more, while the rest map all three.
fn a_heap_that_cannot_be_mapped_is_still_reached() -> Result<()> {
    let text = r#"for program; do
        oshrun -n 3 sh -c '[ $PMI_RANK != 1 ] || ulimit -v $((20 << 20)); exec "$0"' "$program"
    done"#;
    let programs = ["memory", "rma", "contention", "progress"].map(family);
    let job = Job::script(text)?.args(programs.into_iter().collect::<Result<Vec<_>>>()?);
    let outcome = job.env("SHMEM_SYMMETRIC_SIZE", "8G").isolated()?.run()?;
    crate::verbs::count_passes(&outcome, 4 * 3)?;
    check_maps(&outcome, "heap", &["xxx", "xx-", "xxx"])
}

fn mpi_may_start_and_end_first_or_last() -> Result<()> {
    let run = |order| oshrun(3)?.arg(family("with_mpi")?).arg(order).run()?.passed(3);
    ["mm", "sm", "ss"].into_iter().try_for_each(run)
}

fn globals_that_mpi_is_using_stay_where_they_are() -> Result<()> {
    let run = |with| oshrun(2)?.arg(program("late")?).arg(with).run()?.passed(2);
    ["receive", "window"].into_iter().try_for_each(run)
}

fn an_old_program_runs_under_a_profiler() -> Result<()> {
    let program = build("programs/shmem_legacy.c", "oshcc", &["-std=c99", "-pedantic"])?;
    oshrun(3)?.arg(&program).run()?.passed(3)?;
    over_tcp(3)?.arg(&program).run()?.passed(3)
}

fn a_cxx_program_runs() -> Result<()> {
    let wrapper = prefix()?.join("bin/oshc++");
    let program = compile_with(&wrapper, "oshcc", "programs/shmem_hello.cpp", &["-std=c++11"])?;
    oshrun(2)?.arg(program).run()?.passed(2)
}

fn a_program_started_alone_is_one_pe() -> Result<()> {
    Job::new(family("memory")?).run()?.passed(1)
}

fn untouched_memory_costs_nothing() -> Result<()> {
    for job in [oshrun(2)?, over_tcp(2)?] {
        let job = job.arg(program("heap")?).args(["untouched", "4000000000"]);
        job.env("SHMEM_SYMMETRIC_SIZE", "4G").run()?.passed(2)?;
    }
    Ok(())
}

fn gups_verifies_its_table() -> Result<()> {
    for (job, bits, start) in
        [(oshrun(4)?, "16", "1048576 updates on 4 PEs"), (over_tcp(3)?, "12", "49152 updates on 3")]
    {
        let outcome = job.arg(gups()?).arg(bits).run()?;
        outcome.exited(0)?;
        let right = outcome.stdout.starts_with(start) && outcome.stdout.contains(" 0 wrong words");
        outcome.check(right, format_args!("{start:?} and no wrong word"))?;
    }
    Ok(())
}
