//! Ranks that a PMIx launcher starts: `srun --mpi=pmix`, and the `mpirun` of Open MPI 4.1 and 5.

use std::env::consts::ARCH;
use std::path::Path;

use anyhow::Result;
use skein_tests::outside::Package;
use skein_tests::{Abi, Job, Trial, compile, compile_with, missing, prefix};

pub fn trials() -> Vec<Trial> {
    skein_tests::trials![srun_runs_jobs_and_ends_them, open_mpi_runs_jobs_and_ends_them]
}

const PRELUDE: &str = r#"
    passes() { ends 0 "${@:2}"; has $1 'passed on Skein MPI'; quiet $1; }
    # Open MPI sometimes warns of a race in its own start of ssh.
    quiet() { sed -i /setpgid/d out; has $1 .; }
    stops() { ends '[1-9]*' "${@:2}"; grep -q "$1" out || is "$(< out)" "$1"; }
"#;

/// The error that skips the test, unless Slurm and Debian's Open MPI find their PMIx.
pub fn require_pmix() -> Result<()> {
    match Path::new(&format!("/usr/lib/{ARCH}-linux-gnu/pmix2/lib/libpmix.so")).exists() {
        true => Ok(()),
        false => Err(missing("the packages libpmix2 and libpmix-dev")),
    }
}

fn script(text: &str) -> Result<Job> {
    require_pmix()?;
    let mut job = crate::site::script(&[PRELUDE, text].concat())?;
    for name in ["whereabouts", "faults", "descendants", "ports"] {
        job = job.env(name, compile(&format!("programs/{name}.c"), Abi::Mpich)?);
    }
    let oshcc = prefix()?.join("bin/oshcc");
    Ok(job.env("shmem", compile_with(&oshcc, "oshcc", "shmem/with_mpi.c", &[])?))
}

/// In `faults`, rank 0 would sleep for 999 s.
fn srun_runs_jobs_and_ends_them() -> Result<()> {
    let text = r#"export SLURM_MPI_TYPE=pmix
        ends 0 srun -N 2 -n 3 -m cyclic "$whereabouts"
        has 2 '^[02]/3 app 0: one of 2 on node0$'; has 1 '^1/3 app 0: one of 1 on node1$'
        passes 3 srun -N 2 -n 3 "$shmem"
        passes 2 srun -n 2 sh -c '"$0" && true' "$descendants"
        passes 3 salloc -Q -N 2 -n 3 mpirun "$shmem"

        stops MPI_Abort srun -N 2 -n 3 "$faults" abort
        stops 'last words' srun -N 2 -n 3 "$faults" no-finalize
        stops 'libpmix cannot be loaded on node' env OMPI_MCA_orte_pmix_library=/absent srun -N 2 "$faults" hang
        early='[ $PMIX_RANK = 1 ] || exec "$0" hang'
        stops 'ended without calling MPI_Init' srun -N 1 -n 2 sh -c "$early" "$faults"
        stops 'not called MPI_Init within 1 s' env OMPI_MCA_orte_pmix_timeout=1 srun -N 2 sh -c "$early" "$faults"
    "#;
    script(text)?.on_slurm_cluster()?.run()?.exited(0)
}

fn open_mpi_runs_jobs_and_ends_them() -> Result<()> {
    let text = r#"export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
        export TMPDIR=$PWD/tmp OMPI_MCA_odls_base_sigkill_timeout=0; mkdir tmp
        libraries=$four/usr/lib/$(uname -m)-linux-gnu
        for program in orterun orted; do
            echo '#!/bin/sh'"
                export LD_LIBRARY_PATH=$libraries OPAL_PREFIX=$four/usr OPAL_PKGLIBDIR=$libraries/openmpi/lib/openmpi3
                TMPDIR=$TMPDIR exec $four/usr/bin/$program "'"$@"' > $program
            chmod +x $program
        done
        for launcher in "./orterun --noprefix --launch-agent $PWD/orted" "$five/bin/mpirun --prtemca prte_tmpdir_base $TMPDIR"; do
            run="$launcher --host node0:2,node1:2 --map-by node --bind-to none"
            ends 0 $run -n 1 "$whereabouts" : -n 2 "$whereabouts"
            has 1 '^0/3 app 0:'; has 2 '^[12]/3 app 1:'; has 1 'one of 1'; quiet 3
            passes 3 $run -n 3 "$shmem"
            passes 3 $run -n 3 "$ports" within
            ends 7 $run -n 3 "$faults" abort; has 1 'MPI_Abort was called on rank 1'
        done

        # Version 5 keeps what a rank's earlier program has put, and has a library of its own.
        passes 6 $run -n 3 sh -c '"$0" && "$0"' "$shmem"
        stops 'signal 11' $run -n 3 "$faults" segv
        : > out
        $launcher -n 2 --oversubscribe sh -c 'echo $$ > rank; exec "$0" hang' "$faults" > out &
        await '[ "$(grep -c ready out)" = 2 ]'
        grep -q "$five/lib/libpmix" /proc/"$(< rank)"/maps
        kill -KILL $!
        nothing-left 20
    "#;
    let (four, five) = (Package::OpenMpi4.prefix()?, Package::OpenMpi5.prefix()?);
    script(text)?.env("four", four).env("five", five).on_cluster()?.run()?.exited(0)
}
