//! shmem4py, built unchanged with `oshcc`, and its own test suite.

use std::path::Path;
use std::{env, fs};

use anyhow::Result;
use skein_tests::outside::Package;
use skein_tests::{Job, Outcome, Trial};
use tempfile::TempDir;

pub fn trials() -> Vec<Trial> {
    skein_tests::trials![builds_and_passes_on_1_2_and_4_pes]
}

/// Without optimisation, its 1,500 wrappers compile in a fraction of the time.
const BUILD: &str = r#"cp -r "$1" source && cd source
    CFLAGS='-O0 -g0' python3 -m pip install --quiet --disable-pip-version-check --no-index \
        --no-build-isolation --no-deps --no-cache-dir --target "$2" ."#;

/// Each PE writes a report of its own, since their progress marks would mix.
const SUITE: &str = r#"oshrun -np "$1" sh -c \
    'python3 -m unittest discover -s "$0" 2> report.$OMPI_COMM_WORLD_RANK' "$2" || status=$?
    cat report.*; exit ${status:-0}"#;

const WITH_MPI4PY: &str = "
from mpi4py import MPI
from shmem4py import shmem
ranks = shmem.full(1, MPI.COMM_WORLD.allreduce(1), dtype='i')
assert shmem.atomic_fetch(ranks, 1 - MPI.COMM_WORLD.rank) == shmem.n_pes() == 2
shmem.barrier_all()
";

/// All the runs are one test, because the build takes longer than they do together.
fn builds_and_passes_on_1_2_and_4_pes() -> Result<()> {
    let package = Package::Shmem4py.prefix()?;
    let (source, built) = (package.join("source"), TempDir::new()?);
    let path = env::join_paths([built.path(), &package.join("packages")])?;
    let run = |script: &str, arguments: [&Path; 2]| -> Result<Outcome> {
        let job = Job::script(script)?.args(arguments).timeout(600).env("PYTHONPATH", &path);
        let job = job.env("PYTHONDONTWRITEBYTECODE", "1").env("OPENBLAS_NUM_THREADS", "1");
        job.run()
    };

    run(BUILD, [&source, built.path()])?.exited(0)?;
    for pes in [1, 2, 4] {
        let outcome = run(SUITE, [Path::new(&pes.to_string()), &source.join("test")])?;
        outcome.exited(0)?;
        let reports = &outcome.stdout;
        outcome.check(reports.matches("Ran 110 tests").count() == pes, "110 tests on each PE")?;
        let clean = reports.lines().filter(|line| *line == "OK").count();
        outcome.check(clean == pes, "no test skipped, and none failed")?;
    }

    let program = built.path().join("both.py");
    fs::write(&program, WITH_MPI4PY)?;
    run(r#"oshrun -np "$1" python3 "$2""#, [Path::new("2"), &program])?.exited(0)
}
