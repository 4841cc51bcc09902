//! The cases of `tests/bench/checkpoint.c`. No peer has them, so each is set beside a plain operation.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::job::Runner;
use super::library::Library;
use super::report::{self, BaselineRow};

/// Each case, and what it is compared with.
pub const CASES: [(&str, &str); 4] = [
    ("checkpoint-pause", "`memcpy`"),
    ("checkpoint-write", "`write` and `fsync`"),
    ("checkpoint-poll", "`MPI_Barrier`"),
    ("checkpoint-recovery", "`read`"),
];

/// Runs a job for each round, with its snapshots under `work`, and returns the table.
pub fn measure(
    runner: &Runner,
    skein: &Library,
    work: &Path,
    rounds: usize,
    wants: impl Fn(&str) -> bool,
) -> Result<String> {
    let program = work.join("checkpoint");
    skein.compile("checkpoint.c", &program)?;
    let dir = work.join("snapshots");
    let mut results = Vec::new();
    for number in 0..rounds {
        eprintln!("Snapshots, round {} of {rounds}", number + 1);
        // An interrupted run may have left it.
        let _ = fs::remove_dir_all(&dir);
        fs::create_dir(&dir)?;
        let round = runner.with_snapshots(skein, &program, &dir);
        let _ = fs::remove_dir_all(&dir);
        results.extend(round?);
    }

    let times = |case: &str| {
        let times = results.iter().filter(|(name, _)| name == case).map(|(_, seconds)| *seconds);
        report::median(&report::sorted(times)).with_context(|| format!("{case} gave no result"))
    };
    let mut rows = Vec::new();
    for (case, baseline) in CASES.into_iter().filter(|(case, _)| wants(case)) {
        let plain = times(&case.replace("checkpoint", "plain"))?;
        rows.push(BaselineRow { case, ours: times(case)?, baseline, plain });
    }
    Ok(report::beside_baselines(&rows))
}
