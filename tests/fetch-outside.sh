#!/bin/bash
# Fetches the outside programs that the tests run, into a cache outside the checkout.
# Usage: tests/fetch-outside.sh [PACKAGE...]    (default: all)
set -euo pipefail

packages=(mpich mpich4 imb netpipe scalapack shmem4py mpi4py h5py-petsc rsmpi nwchem lammps fenics cp2k glibc
    openmpi4 openmpi5 lmod)
tests=$(cd "$(dirname "$0")" && pwd)
pip=(python3 -m pip --quiet --disable-pip-version-check)

cache=${SKEIN_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/skein-mpi/tests}

need() {
    command -v "$1" >/dev/null || { echo "fetch-outside: needs $1: $2" >&2; exit 1; }
}

# Unpacks Debian packages without installing them, and so without the MPICH that they depend on.
unpack_debs() {
    local into=$1
    shift
    need apt-get "these packages are Debian's"
    apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$@"
    for deb in *.deb; do dpkg -x "$deb" "$into"; done
}

# Makes a conda environment of conda-forge's packages.
conda_environment() {
    local into=$1
    shift
    need micromamba "install it from conda-forge"
    micromamba create --quiet --yes --prefix "$into" --channel conda-forge "$@"
}

fetch_mpich() {
    conda_environment "$1" mpich=5
}

# Debian's MPICH 4, whose Fortran modules Debian's gfortran can read.
fetch_mpich4() {
    unpack_debs "$1" libmpich-dev libmpich12
}

fetch_imb() {
    need python3 "sudo apt-get install python3-pip"
    "${pip[@]}" download --no-deps impi-rt
    python3 -m zipfile -e impi_rt-*.whl wheel
    mkdir -p "$1/bin"
    find wheel -type f -name 'IMB-*' -exec install -m 755 -t "$1/bin" {} +
    test -x "$1/bin/IMB-MPI1"
}

fetch_netpipe() {
    unpack_debs "$1" netpipe-mpich2
}

fetch_scalapack() {
    unpack_debs "$1" scalapack-mpi-test scalapack-test-common libscalapack-mpich2.2 \
        libblas3 liblapack3 libgfortran5 libquadmath0
}

# The source, which the tests build against the tree, and the packages that it runs with.
fetch_shmem4py() {
    need python3 "sudo apt-get install python3-pip python3-dev"
    "${pip[@]}" install --root-user-action=ignore --target "$1/packages" \
        'numpy<2' cffi setuptools wheel mpi4py==4.1.2
    PYTHONPATH=$1/packages "${pip[@]}" download --no-deps --no-build-isolation --no-binary shmem4py \
        shmem4py==1.0.0
    mkdir "$1/source"
    tar -xf shmem4py-1.0.0.tar.gz -C "$1/source" --strip-components=1
}

# The published wheel; the source, which has the test suite; and what both run and build with.
fetch_mpi4py() {
    need python3 "sudo apt-get install python3-pip python3-dev"
    local install=("${pip[@]}" install --root-user-action=ignore --only-binary :all: --target)
    "${pip[@]}" download --only-binary :all: --no-deps --dest "$1/download" mpi4py==4.1.2
    "${install[@]}" "$1/wheel" "$1"/download/*.whl
    "${install[@]}" "$1/packages" --no-compile 'numpy<3' cffi 'cython<3.3' setuptools wheel
    PYTHONPATH=$1/packages "${pip[@]}" download --no-deps --no-build-isolation --no-binary mpi4py \
        mpi4py==4.1.2
    mkdir "$1/source"
    tar -xf mpi4py-4.1.2.tar.gz -C "$1/source" --strip-components=1
}

fetch_h5py-petsc() {
    conda_environment "$1" python=3.12 mpich=5 'h5py=*=mpi_mpich*' petsc4py mpi4py
}

fetch_nwchem() {
    unpack_debs "$1" nwchem-mpich nwchem-data libscalapack-mpich2.2 libblas3 liblapack3 \
        libgfortran5 libquadmath0 libpython3.11
}

# This build asks for packages that it never loads, and that not every mirror has for MPICH. So it
# is installed by its address, beside the libraries that it does load.
fetch_lammps() {
    conda_environment "$1" python=3.10 mpich fftw libnetcdf=4.9.2 'libpnetcdf=1.13=mpi_mpich*' \
        kim-api n2p2=2.2.0 libcblas liblapack libjpeg-turbo libpng
    local found
    found=$(micromamba search --json --channel conda-forge lammps=2024.02.07=cpu_py310_h580d745_mpi_mpich_2)
    micromamba install --quiet --yes --prefix "$1" "$(grep -m 1 -oP '"url": *"\K[^"]*' <<< "$found")"
}

fetch_fenics() {
    conda_environment "$1" python=3.12 mpich fenics-dolfinx 'netcdf4=*=mpi_mpich*'
}

# CP2K needs a newer glibc than Debian 12 has, so it runs on the one in this system root.
fetch_cp2k() {
    conda_environment "$1" 'cp2k=*=mpi_mpich*' sysroot_linux-64=2.39
}

# The C libraries of RHEL 8 and 9, each with a libgcc_s that asks for no newer one.
fetch_glibc() {
    conda_environment "$1/2.28" sysroot_linux-64=2.28 libgcc
    conda_environment "$1/2.34" sysroot_linux-64=2.34 libgcc
}

# Debian's Open MPI 4.1, for its mpirun. It runs on the system's libpmix2.
fetch_openmpi4() {
    unpack_debs "$1" openmpi-bin openmpi-common libopenmpi3
}

# Open MPI 5, for its mpirun and its own libpmix.
fetch_openmpi5() {
    conda_environment "$1" openmpi=5
}

# Debian cannot install its Lmod beside Environment Modules.
fetch_lmod() {
    conda_environment "$1" lmod
}

# For the benchmark only: the same programs, built for Open MPI.
fetch_for-openmpi() {
    unpack_debs "$1" libscalapack-openmpi2.2 netpipe-openmpi
    conda_environment "$1/petsc" python=3.12 openmpi=5 petsc4py mpi4py
}

fetch_rsmpi() {
    cargo vendor --quiet --locked --respect-source-config \
        --manifest-path "$tests/programs/rsmpi/Cargo.toml" "$1/crates" >/dev/null
}

[ $# -gt 0 ] || set -- "${packages[@]}"
mkdir -p "$cache"
cache=$(cd "$cache" && pwd)
downloads=$(mktemp -d)
trap 'rm -rf "$downloads"' EXIT

for name; do
    if ! declare -F "fetch_$name" >/dev/null; then
        echo "fetch-outside: no package \`$name\`; choose from ${packages[*]}" >&2
        exit 2
    fi
    [ ! -e "$cache/$name/.complete" ] || continue
    echo "Fetching $name into $cache/$name"
    rm -rf "${cache:?}/$name"
    mkdir "$downloads/$name"
    cd "$downloads/$name"
    "fetch_$name" "$cache/$name"
    touch "$cache/$name/.complete"
done
