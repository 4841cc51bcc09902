//! mpi4py's own test suite, whole: on its published wheel, and built for the standard ABI.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use skein_tests::outside::Package;
use skein_tests::{Job, Trial};
use tempfile::TempDir;

use super::{Place, all};

const TESTS: usize = 2127;

pub fn trials() -> Vec<Trial> {
    let mut trials = skein_tests::trials![wheel_on_2_ranks];
    if all() {
        trials.extend(skein_tests::trials![
            wheel_on_1_rank,
            wheel_on_3_ranks,
            wheel_across_three_hosts,
            built_for_the_standard_abi,
            futures_spawn_and_connect,
        ]);
    }
    trials
}

/// Some tests need two ranks, and skip on one.
fn wheel_on_1_rank() -> Result<()> {
    suite(&Package::Mpi4py.prefix()?.join("wheel"), 1, Place::OneHost, 185)
}

fn wheel_on_2_ranks() -> Result<()> {
    suite(&Package::Mpi4py.prefix()?.join("wheel"), 2, Place::OneHost, 100)
}

fn wheel_on_3_ranks() -> Result<()> {
    suite(&Package::Mpi4py.prefix()?.join("wheel"), 3, Place::OneHost, 100)
}

fn wheel_across_three_hosts() -> Result<()> {
    suite(&Package::Mpi4py.prefix()?.join("wheel"), 3, Place::Hosts("node0,node1,node2"), 100)
}

fn built_for_the_standard_abi() -> Result<()> {
    // Without optimisation, mpi4py compiles in a fraction of the time.
    const BUILD: &str = r#"cp -r "$1" source && cd source
        MPI4PY_BUILD_MPICC=mpicc_abi CFLAGS='-O0 -g0' python3 -m pip install --quiet --no-index \
            --disable-pip-version-check --no-build-isolation --no-deps --no-cache-dir --target "$2" .
        readelf --dynamic "$2"/mpi4py/MPI.*.so"#;
    let (package, built) = (Package::Mpi4py.prefix()?, TempDir::new()?);
    let build = Job::script(BUILD)?.arg(package.join("source")).arg(built.path()).timeout(1200);
    let outcome = build.env("PYTHONPATH", package.join("packages")).run()?;
    outcome.exited(0)?;
    outcome.check(outcome.stdout.contains("[libmpi_abi.so.1]"), "a link to libmpi_abi.so.1")?;
    suite(built.path(), 2, Place::OneHost, 100)
}

/// The tests of `mpi4py.futures`, which its suite leaves out. Workers are spawned, or are a job that
/// has published its name.
fn futures_spawn_and_connect() -> Result<()> {
    const SCRIPT: &str = r#"mpirun -n 1 python3 "$1/test_futures.py"
        mpirun -n 2 python3 -m mpi4py.futures.server --service workers &
        ask='from mpi4py import MPI; MPI.Lookup_name("workers")'
        until mpirun -n 1 python3 -c "$ask" 2> /dev/null; do sleep .1; done
        mpirun -n 1 python3 "$1/test_service.py" --service workers
        wait $!"#;
    let package = Package::Mpi4py.prefix()?;
    let path = env::join_paths(["wheel", "packages"].map(|part| package.join(part)))?;
    let job = Job::script(SCRIPT)?.arg(package.join("source/demo/futures")).env("PYTHONPATH", path);
    let outcome = job.timeout(600).isolated()?.run()?;
    outcome.exited(0)?;
    outcome.check(counts(&outcome.stderr) == Some((121, 0)), "121 tests, none skipped")
}

/// The interpreter that the packages were fetched for. Other hosts may find another by its name.
fn interpreter() -> Result<String> {
    let outcome = Job::new("python3").args(["-c", "import sys; print(sys.executable)"]).run()?;
    outcome.exited(0)?;
    Ok(outcome.stdout.trim_end().into())
}

/// Runs every test on the mpi4py in `installed`. A call that is broken or missing often makes a
/// test skip, not fail, hence `most_skips`.
fn suite(installed: &Path, ranks: usize, place: Place, most_skips: usize) -> Result<()> {
    // Each rank writes a report of its own, since their lines would mix.
    const RANK: &str = r#"exec "$@" 2> "$0/$OMPI_COMM_WORLD_RANK""#;
    let (package, reports) = (Package::Mpi4py.prefix()?, TempDir::new()?);
    let path = env::join_paths([installed, &package.join("packages")])?;
    let job = place.mpirun(ranks)?.timeout(1500).env("PYTHONPATH", path);
    // The ranks fill the slots of a list of hosts, and the suite spawns more.
    let job = job.args(["--oversubscribe", "-x", "PYTHONPATH", "-x", "OPENBLAS_NUM_THREADS=1"]);
    let job = job.args(["sh", "-c", RANK]).arg(reports.path()).arg(interpreter()?);
    let ended = job.arg(package.join("source/test/main.py")).args(["--no-builddir", "-v"]).run();

    let reports = (0..ranks).map(|rank| fs::read(reports.path().join(rank.to_string())));
    let reports: Vec<String> =
        reports.map(|bytes| String::from_utf8_lossy(&bytes.unwrap_or_default()).into()).collect();
    let shown = || reports.iter().map(|report| ending(report)).collect::<Vec<_>>().join("\n");
    let outcome = ended.with_context(shown)?;
    outcome.exited(0).with_context(shown)?;
    let processes = outcome.processes_on_skein()?;
    outcome.check(processes > ranks, "the ranks and those that they spawn on our library")?;
    for (rank, report) in reports.iter().enumerate() {
        let (ran, skipped) = counts(report).with_context(shown)?;
        println!("mpi4py, rank {rank} of {ranks}: {ran} tests, {skipped} skipped, none failed");
        ensure!(ran == TESTS, "rank {rank} ran {ran} tests, not {TESTS}");
        let skips: Vec<_> = report.lines().filter(|line| line.contains(" skipped ")).collect();
        ensure!(skipped <= most_skips, "over {most_skips} skips:\n{}", skips.join("\n"));
    }
    Ok(())
}

/// How many tests ran and how many of them were skipped, if the report is of a success.
fn counts(report: &str) -> Option<(usize, usize)> {
    let mut lines = report.lines().rev();
    let skipped = match lines.find(|line| line.starts_with("OK"))? {
        "OK" => 0,
        verdict => verdict.strip_prefix("OK (skipped=")?.strip_suffix(')')?.parse().ok()?,
    };
    let ran = lines.find_map(|line| line.strip_prefix("Ran "))?.split(' ').next()?;
    Some((ran.parse().ok()?, skipped))
}

/// A report without its passes and skips: the failures, or the test in which it stopped.
fn ending(report: &str) -> String {
    let told = |line: &&str| !line.ends_with("... ok") && !line.contains("... skipped ");
    report.lines().filter(told).take(200).collect::<Vec<_>>().join("\n")
}
