//! Limits on the instructions that the short calls execute. Such counts are steadier than times.

use std::fs;

use anyhow::{Context, Result};
use skein_tests::{Job, Trial, compile_with, is_optimised, missing, prefix, skip};
use tempfile::TempDir;

/// The functions of `programs/counted.c`, with the most instructions that each may take.
const BUDGETS: [(&str, u64); 5] = [
    ("counted_send", 112),
    ("counted_recv", 135),
    ("counted_barrier", 295),
    ("counted_put", 100),
    ("counted_shmem_put", 45),
];

pub fn trials() -> Vec<Trial> {
    skein_tests::trials![short_calls_keep_to_their_budgets]
}

/// The cheapest call of each kind counts, since a costlier one has waited or woken the other rank.
fn short_calls_keep_to_their_budgets() -> Result<()> {
    if !is_optimised() || !cfg!(target_arch = "x86_64") {
        return Err(skip("the budgets are those of the optimised build for x86-64"));
    }
    if Job::new("valgrind").arg("--version").run().is_err() {
        return Err(missing("the package valgrind"));
    }
    let program = compile_with(&prefix()?.join("bin/oshcc"), "shmem", "programs/counted.c", &[])?;
    let dir = TempDir::new()?;
    let job = Job::mpirun(2)?
        .args(["valgrind", "--quiet", "--tool=callgrind", "--toggle-collect=counted_*"])
        .args(BUDGETS.map(|(function, _)| format!("--dump-after={function}")))
        .arg("--combine-dumps=yes")
        .arg(format!("--callgrind-out-file={}/%p", dir.path().display()));
    let outcome = job.arg(program).run()?;
    outcome.exited(0)?;

    let profiles = fs::read_dir(dir.path())?.map(|entry| fs::read_to_string(entry?.path()));
    let profiles = profiles.collect::<Result<String, _>>()?;
    let mut excesses = Vec::new();
    for (function, budget) in BUDGETS {
        let trigger = format!("--dump-after={function}\n");
        let totals = profiles.split(&trigger).skip(1).filter_map(|dump| {
            dump.lines().find_map(|line| line.strip_prefix("totals: "))?.parse::<u64>().ok()
        });
        let least = totals.min().filter(|&least| least > 0);
        let least = least.with_context(|| format!("callgrind counted no call of {function}"))?;
        println!("{function}: {least} of {budget}");
        excesses.extend((least > budget).then(|| format!("{function} {least}, over {budget}")));
    }
    outcome.check(excesses.is_empty(), format_args!("no excess, but found {excesses:?}"))
}
