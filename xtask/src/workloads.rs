//! `cargo xtask workloads`: fetches the outside programs, and runs every test of them.

use std::process::Command;

use anyhow::{Result, bail};

use crate::{shell, system};

const USAGE: &str = "\
Usage: cargo xtask workloads [NAME]

Fetches other people's programs and test suites, and runs them all on this library. A test that
cannot run here fails. NAME picks the tests whose names start with it: benchmarks, cp2k, fenicsx,
first_release, h5py, lammps, mpi4py, netcdf4, nwchem, petsc4py, rsmpi, scalapack, shmem4py, or a
longer start such as scalapack::xdlu.";

/// Runs the command with the arguments that follow its name.
pub fn run(arguments: &[&str]) -> Result<()> {
    let name = match arguments {
        [] => "",
        ["--help" | "-h"] => {
            println!("{USAGE}");
            return Ok(());
        }
        [name] if !name.starts_with('-') => name,
        _ => bail!("workloads takes one name at most, and no option\n\n{USAGE}"),
    };
    system::require(&[system::C, system::UNSHARE, system::IP, system::READELF])?;
    shell::run(&mut Command::new(shell::root().join("tests/fetch-outside.sh")))?;

    let suite = |flag| {
        let mut cargo = shell::cargo(["test", "-p", "skein-tests", "--test", "suite", "--", flag]);
        cargo.arg(format!("workloads::{name}"));
        cargo.env("SKEIN_TEST_WORKLOADS", "all").env("CI", "true");
        cargo
    };
    let listed = suite("--list").output()?;
    if listed.status.success() && listed.stdout.is_empty() {
        bail!("no test's name starts with `{name}`\n\n{USAGE}");
    }
    // The tests run one at a time, since each job has several ranks.
    shell::run(&mut suite("--test-threads=1"))
}
