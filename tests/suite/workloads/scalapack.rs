//! ScaLAPACK's testers, as Debian builds them for MPICH.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use skein_tests::outside::Package;
use skein_tests::{Outcome, Trial, trial};

use super::{Place, all};

/// The testers by family, with their precisions.
const FAMILIES: [(&str, &str); 5] = [
    ("sdcz", "x?lu x?dblu x?dtlu x?gblu x?llt x?pbllt x?ptllt x?inv x?qr x?ls"),
    ("sdcz", "x?brd x?hrd x?trd x?sep x?gsep x?nep PBLAS/?pb1tst PBLAS/?pb2tst PBLAS/?pb3tst"),
    ("sd", "x?svd x?syevr x?hseqr"),
    ("cz", "x?evc x?heevr"),
    ("CF", "BLACS/x?btest"),
];

const SAMPLE: [&str; 7] = ["xdlu", "xsqr", "xcgblu", "xdinv", "xdtrd", "xdsyevr", "PBLAS/dpb3tst"];

/// In ScaLAPACK 2.2.1 these testers branch on a `REAL` that they never set, `EST` in `PSGERFS` and
/// `PSPORFS`. It may hold half of an address, so the ranks agree only if their addresses are alike.
const NEED_FIXED_ADDRESSES: [&str; 2] = ["xslu", "xsllt"];

pub fn trials() -> Vec<Trial> {
    let mut trials = skein_tests::trials![xdlu_across_three_hosts];
    for (precisions, names) in FAMILIES {
        for (name, precision) in
            names.split(' ').flat_map(|n| precisions.chars().map(move |p| (n, p)))
        {
            let tester = name.replace('?', &precision.to_string());
            if all() || SAMPLE.contains(&tester.as_str()) {
                trials.push(trial(format!("workloads::scalapack::{tester}"), move || {
                    passes(&tester, Place::OneHost)
                }));
            }
        }
    }
    trials
}

fn xdlu_across_three_hosts() -> Result<()> {
    passes("xdlu", Place::Hosts("node0:1,node1:2,node2:1"))
}

fn passes(tester: &str, place: Place) -> Result<()> {
    let outcome = run(tester, place)?;
    if tester.starts_with("BLACS/") {
        // The last check of the BLACS testers is that BLACS_ABORT ends the job.
        outcome.exited(255)?;
        outcome.check(outcome.stdout.contains("final auxiliary test"), "its last check")?;
    } else {
        outcome.exited(0)?;
    }
    outcome.loaded_skein(4)?;
    let (passed, failed) = results(&outcome.stdout);
    println!("{tester}: {passed} checks passed, {failed} did not");
    outcome.check(passed > 0 && failed == 0, "checks that pass, and none that fail")?;
    outcome.check(tester != "xdlu" || passed == 240, "240 checks")
}

fn run(tester: &str, place: Place) -> Result<Outcome> {
    let libraries =
        Package::Scalapack.prefix()?.join(format!("usr/lib/{}-linux-gnu", env::consts::ARCH));
    let search = env::join_paths(["", "blas", "lapack"].map(|dir| libraries.join(dir)))?;
    let program = libraries.join("scalapack/mpich-tests").join(tester);
    let mpirun = place.mpirun(4)?.env("LD_LIBRARY_PATH", search).args(["-x", "LD_LIBRARY_PATH"]);
    let unrandomised = NEED_FIXED_ADDRESSES.contains(&tester).then_some(["setarch", "-R"]);
    let mut job = mpirun.args(unrandomised.into_iter().flatten()).arg(&program);
    for input in inputs(program.parent().context("a program is in a directory")?)? {
        job = job.file(input);
    }
    job.run()
}

fn inputs(dir: &Path) -> Result<impl Iterator<Item = PathBuf>> {
    let files = fs::read_dir(dir)?.flatten().map(|entry| entry.path());
    Ok(files.filter(|path| path.extension().is_some_and(|extension| extension == "dat")))
}

/// Counts the checks that passed and failed, in any of the testers' styles of report.
fn results(report: &str) -> (usize, usize) {
    let (mut passed, mut failed) = (0, 0);
    for line in report.lines() {
        let numbers: Vec<usize> =
            line.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        match numbers[..] {
            [count] if line.contains("tests completed and passed") => passed += count,
            [count] if line.contains("tests completed and failed") => failed += count,
            // PBLAS: a row for each routine, with its total, passed, failed and skipped.
            [_, good, bad, _] if line.trim_start().starts_with('|') => {
                passed += good;
                failed += bad;
            }
            // BLACS: total, passed, skipped and failed.
            [_, good, _, bad] if line.contains(" TESTS; ") => {
                passed += good;
                failed += bad;
            }
            // x?hseqr: a row for each check, with four whole numbers, a time and the verdict.
            [_, _, _, _] if line.split_whitespace().count() == 6 => {
                passed += usize::from(line.ends_with(" PASSED"));
                failed += usize::from(line.ends_with(" FAILED"));
            }
            // The singular value testers: a line for each check.
            _ if line.starts_with("Passed") => passed += 1,
            _ if line.starts_with("Failed") => failed += 1,
            _ => {}
        }
    }
    (passed, failed)
}
