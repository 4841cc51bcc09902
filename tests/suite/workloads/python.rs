//! h5py with parallel HDF5, petsc4py with MUMPS, FEniCSx and netCDF4, as conda-forge builds them
//! for MPICH.

use anyhow::Result;
use skein_tests::outside::Package;
use skein_tests::{Outcome, Trial, source_dir};

use super::{Case, Place, placed_trials, run};

pub fn trials() -> Vec<Trial> {
    let cases: [(&str, Case); 4] =
        [("h5py", h5py), ("petsc4py", petsc4py), ("fenicsx", fenicsx), ("netcdf4", netcdf4)];
    cases.into_iter().flat_map(|(name, case)| placed_trials(name, case)).collect()
}

fn python(package: Package, script: &str, ranks: usize, place: Place) -> Result<Outcome> {
    let bin = package.prefix()?.join("bin");
    // FEniCSx compiles its forms with the environment's compiler.
    let path = format!("PATH={}:/usr/bin:/bin", bin.display());
    let job = place.mpirun(ranks)?.args(["-x", "OPENBLAS_NUM_THREADS=1", "env", &path]);
    let job = job.arg(bin.join("python")).args(["-W", "ignore::DeprecationWarning"]);
    run(job.arg(source_dir().join("programs").join(script)), ranks)
}

fn h5py(ranks: usize, place: Place) -> Result<()> {
    python(Package::H5pyPetsc, "h5py_writes.py", ranks, place)?.passed(ranks)
}

fn netcdf4(ranks: usize, place: Place) -> Result<()> {
    python(Package::Fenics, "netcdf_writes.py", ranks, place)?.passed(ranks)
}

fn fenicsx(ranks: usize, place: Place) -> Result<()> {
    const ON_MPICH: &str = "integral 0.034946927967\n";
    let outcome = python(Package::Fenics, "fenics_poisson.py", ranks, place)?;
    outcome.check(outcome.stdout == ON_MPICH, ON_MPICH)
}

fn petsc4py(ranks: usize, place: Place) -> Result<()> {
    const RESULTS: &str = "CG: steps 66, norm 1481.68214674\nMUMPS: steps 1, norm 1481.68214674\n";
    let outcome = python(Package::H5pyPetsc, "petsc_laplacian.py", ranks, place)?;
    outcome.check(outcome.stdout == RESULTS, RESULTS)
}
