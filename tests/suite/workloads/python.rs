//! h5py with parallel HDF5, and petsc4py with MUMPS, as conda-forge builds them for MPICH.

use anyhow::Result;
use skein_tests::outside::Package;
use skein_tests::{Outcome, Trial, source_dir, trial};

use super::{Place, all, run};

pub fn trials() -> Vec<Trial> {
    let mut runs = vec![("n3", 3, Place::OneHost)];
    if all() {
        runs.push(("n1", 1, Place::OneHost));
        runs.push(("n2", 2, Place::OneHost));
        runs.push(("across", 4, Place::Hosts("node0:1,node1:2,node2:1")));
    }
    let tests = runs.into_iter().flat_map(|(name, ranks, place)| {
        [
            trial(format!("workloads::h5py::{name}"), move || h5py(ranks, place)),
            trial(format!("workloads::petsc4py::{name}"), move || petsc4py(ranks, place)),
        ]
    });
    tests.collect()
}

fn python(script: &str, ranks: usize, place: Place) -> Result<Outcome> {
    let python = Package::H5pyPetsc.prefix()?.join("bin/python");
    let job = place.mpirun(ranks)?.args(["-x", "OPENBLAS_NUM_THREADS=1"]);
    run(job.arg(python).arg(source_dir().join("programs").join(script)), ranks)
}

fn h5py(ranks: usize, place: Place) -> Result<()> {
    python("h5py_writes.py", ranks, place)?.passed(ranks)
}

fn petsc4py(ranks: usize, place: Place) -> Result<()> {
    const RESULTS: &str = "CG: steps 66, norm 1481.68214674\nMUMPS: steps 1, norm 1481.68214674\n";
    let outcome = python("petsc_laplacian.py", ranks, place)?;
    outcome.check(outcome.stdout == RESULTS, RESULTS)
}
