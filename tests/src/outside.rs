//! Where `tests/fetch-outside.sh` puts other people's programs. Tests themselves fetch nothing.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::missing;

/// Something fetched from a package registry.
#[derive(Clone, Copy)]
pub enum Package {
    /// MPICH with its headers and wrappers, for both ABIs.
    Mpich,
    /// Debian's MPICH 4: its libraries, and Fortran modules that Debian's gfortran can read.
    Mpich4,
    /// The Intel MPI Benchmarks.
    Imb,
    /// Debian's NetPIPE for MPICH.
    Netpipe,
    /// Debian's ScaLAPACK testers for MPICH, with their libraries.
    Scalapack,
    /// The source of shmem4py, and the Python packages that it runs with.
    Shmem4py,
    /// mpi4py's published wheel, its source with the test suite, and the packages that they use.
    Mpi4py,
    /// A conda environment with h5py and petsc4py, built for MPICH.
    H5pyPetsc,
    /// The crates that `tests/programs/rsmpi` is built from.
    Rsmpi,
    /// Debian's NWChem for MPICH, with its libraries and basis sets.
    Nwchem,
    /// A conda environment with LAMMPS, built for MPICH.
    Lammps,
    /// A conda environment with FEniCSx and netCDF4, built for MPICH.
    Fenics,
    /// A conda environment with CP2K, built for MPICH, and the glibc that it needs.
    Cp2k,
    /// Conda environments `2.28` and `2.34`, each with a system root of that glibc.
    Glibc,
    /// Debian's Open MPI 4.1, unpacked.
    OpenMpi4,
    /// A conda environment with Open MPI 5 and its PMIx.
    OpenMpi5,
    /// A conda environment with Lmod.
    Lmod,
}

impl Package {
    /// The directory that it was unpacked in, or the error that skips the test.
    pub fn prefix(self) -> Result<PathBuf> {
        let name = match self {
            Package::Mpich => "mpich",
            Package::Mpich4 => "mpich4",
            Package::Nwchem => "nwchem",
            Package::Lammps => "lammps",
            Package::Fenics => "fenics",
            Package::Cp2k => "cp2k",
            Package::Glibc => "glibc",
            Package::OpenMpi4 => "openmpi4",
            Package::OpenMpi5 => "openmpi5",
            Package::Lmod => "lmod",
            Package::Imb => "imb",
            Package::Netpipe => "netpipe",
            Package::Scalapack => "scalapack",
            Package::Shmem4py => "shmem4py",
            Package::Mpi4py => "mpi4py",
            Package::H5pyPetsc => "h5py-petsc",
            Package::Rsmpi => "rsmpi",
        };
        cache()
            .map(|cache| cache.join(name))
            .filter(|prefix| prefix.join(".complete").exists())
            .ok_or_else(|| missing(format_args!("{name}: run `tests/fetch-outside.sh {name}`")))
    }
}

pub(crate) fn cache() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("SKEIN_TEST_CACHE").or_else(|| Some(user_cache?.join("skein-mpi/tests")))
}

/// Where a conda environment has its glibc.
pub fn system_root(environment: &Path) -> PathBuf {
    environment.join("x86_64-conda-linux-gnu/sysroot")
}
