//! The cases of `tests/bench/checkpoint.c` and `whole.c`. No peer has them, so each is set beside a
//! plain operation.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::job::Runner;
use super::library::Library;
use super::report::{self, BaselineRow};

/// Each case, and what it is compared with.
pub const CASES: [(&str, &str); 9] = [
    ("checkpoint-pause", "`memcpy`"),
    ("checkpoint-write", "`write` and `fsync`"),
    ("checkpoint-poll", "`MPI_Barrier`"),
    ("checkpoint-recovery", "`read`"),
    ("whole-between", "no checkpoint directory"),
    ("whole-pause", "`fork`"),
    ("whole-shared", "`memcpy`"),
    ("whole-restore", "`read` into new memory"),
    ("whole-restore-warm", "`read` into memory in use"),
];

/// The jobs of a round, each with its program and how the names of its cases begin. `DIR` is the
/// checkpoint directory.
const JOBS: [(&str, &[&str], &str); 6] = [
    ("checkpoint", &["checkpoint"], "--checkpoint-dir DIR PROGRAM DIR"),
    ("whole", &["whole-between"], "PROGRAM between plain-between"),
    ("whole", &["whole-between"], "--checkpoint-dir DIR PROGRAM between whole-between"),
    ("whole", &["whole-pause", "whole-restore"], "PROGRAM plain DIR"),
    ("whole", &["whole-shared"], "--checkpoint-dir DIR --checkpoint-every 1 PROGRAM shared DIR"),
    (
        "whole",
        &["whole-pause", "whole-restore"],
        "--checkpoint-dir DIR --checkpoint-every 4 --max-restarts 5 \
         --mca errmgr_autor_timing 1 PROGRAM private DIR",
    ),
];

/// Runs the jobs for each round, with their snapshots under `work`, and returns the table.
pub fn measure(
    runner: &Runner,
    skein: &Library,
    work: &Path,
    rounds: usize,
    wants: impl Fn(&str) -> bool,
) -> Result<String> {
    let cases = Vec::from_iter(CASES.into_iter().filter(|(case, _)| wants(case)));
    let mut jobs = JOBS.to_vec();
    jobs.retain(|(_, starts, _)| {
        cases.iter().any(|(case, _)| starts.iter().any(|it| case.starts_with(it)))
    });
    for (family, ..) in &jobs {
        skein.compile(&format!("{family}.c"), &work.join(family))?;
    }
    let (dir, mut results) = (work.join("snapshots"), Vec::new());
    for number in 0..rounds {
        eprintln!("Snapshots, round {} of {rounds}", number + 1);
        for (family, _, line) in &jobs {
            let program = work.join(family);
            let words = line.split(' ').map(|word| match word {
                "DIR" => dir.as_os_str(),
                "PROGRAM" => program.as_os_str(),
                word => OsStr::new(word),
            });
            // An interrupted run may have left the directory.
            let _ = fs::remove_dir_all(&dir);
            fs::create_dir(&dir)?;
            let job = runner.with_snapshots(skein, &Vec::from_iter(words));
            let _ = fs::remove_dir_all(&dir);
            let (found, messages) = job?;
            results.extend(found);
            for case in ["whole-restore", "whole-restore-warm"] {
                results
                    .extend(messages.lines().filter_map(restore_time).map(|it| (case.into(), it)));
            }
        }
        // The order alternates, so that neither of two compared jobs always runs first.
        jobs.reverse();
    }

    let times = |case: &str| {
        let times = results.iter().filter(|(name, _)| name == case).map(|(_, seconds)| *seconds);
        report::median(&report::sorted(times)).with_context(|| format!("{case} gave no result"))
    };
    let mut rows = Vec::new();
    for (case, baseline) in cases {
        let plain = times(&format!("plain-{}", case.split_once('-').map_or(case, |it| it.1)))?;
        rows.push(BaselineRow { case, ours: times(case)?, baseline, plain });
    }
    Ok(report::beside_baselines(&rows))
}

/// The time from the relaunch until every rank runs again, read from the line of
/// `errmgr_autor_timing`.
fn restore_time(line: &str) -> Option<f64> {
    let phase = |name| line.split_once(name)?.1.split(' ').next()?.parse::<f64>().ok();
    Some(phase(", restart ")? + phase(", finish ")?)
}
