//! NWChem as Debian builds it, and CP2K as conda-forge does. Each computes the energy of water.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use skein_tests::outside::Package;
use skein_tests::{Job, Outcome, Trial, source_dir};

use super::{Place, all, placed_trials, run};

pub fn trials() -> Vec<Trial> {
    let mut trials = placed_trials("nwchem", nwchem);
    // CP2K's environment takes 3 GB, so only `cargo xtask workloads` runs it.
    if all() {
        trials.extend(placed_trials("cp2k", cp2k));
    }
    trials
}

fn mpirun(ranks: usize, place: Place, input: &str) -> Result<Job> {
    let job = place.mpirun(ranks)?.args(["-x", "OMP_NUM_THREADS=1"]);
    Ok(job.file(source_dir().join("programs/inputs").join(input)))
}

/// Checks the number at the end of the line with this label against the energy on MPICH.
fn check_energy(outcome: &Outcome, label: &str, on_mpich: f64) -> Result<()> {
    let line = outcome.stdout.lines().find(|line| line.contains(label));
    let energy = line.and_then(|line| line.split_whitespace().last()?.parse::<f64>().ok());
    let agrees = energy.is_some_and(|energy| (energy - on_mpich).abs() < 1e-9);
    outcome.check(agrees, format_args!("an energy of {on_mpich}, not {energy:?}"))
}

/// Gives a job the variables that NWChem needs. Also returns the program.
pub fn with_nwchem(job: Job) -> Result<(Job, PathBuf)> {
    let usr = Package::Nwchem.prefix()?.join("usr");
    let libraries = usr.join(format!("lib/{}-linux-gnu", env::consts::ARCH));
    let search = env::join_paths(["", "blas", "lapack"].map(|dir| libraries.join(dir)))?;
    let job = job
        .env("LD_LIBRARY_PATH", search)
        .env("NWCHEM_BASIS_LIBRARY", usr.join("share/nwchem/libraries/"));
    Ok((job, usr.join("bin/nwchem.mpich")))
}

fn nwchem(ranks: usize, place: Place) -> Result<()> {
    let (job, program) = with_nwchem(mpirun(ranks, place, "water.nw")?)?;
    let job = job.args(["-x", "LD_LIBRARY_PATH", "-x", "NWCHEM_BASIS_LIBRARY"]);
    let outcome = run(job.arg(program).arg("water.nw"), ranks)?;
    check_energy(&outcome, "Total SCF energy", -74.963063120)
}

fn cp2k(ranks: usize, place: Place) -> Result<()> {
    let prefix = Package::Cp2k.prefix()?;
    let glibc = prefix.join("x86_64-conda-linux-gnu/sysroot/lib64");
    let job = mpirun(ranks, place, "water.inp")?
        .env("CP2K_DATA_DIR", prefix.join("share/cp2k/data"))
        .args(["-x", "CP2K_DATA_DIR"])
        .arg(glibc.join("ld-linux-x86-64.so.2"))
        .arg("--library-path")
        .args([glibc, prefix.join("bin/cp2k.psmp")]);
    let outcome = run(job.args(["-i", "water.inp"]), ranks)?;
    check_energy(&outcome, "ENERGY| Total FORCE_EVAL", -17.088632712421)
}
