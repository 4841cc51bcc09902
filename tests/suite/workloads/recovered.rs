//! NWChem and LAMMPS are killed some steps after a snapshot, and end with an undisturbed run's results.

use anyhow::Result;
use skein_tests::outside::Package;
use skein_tests::{Job, Trial, source_dir, trial};

use super::{all, chemistry};
use crate::recovery::script;

pub fn trials() -> Vec<Trial> {
    if !all() || !cfg!(target_arch = "x86_64") {
        return Vec::new();
    }
    vec![
        trial("workloads::nwchem::recovered", nwchem),
        trial("workloads::lammps::recovered", lammps),
    ]
}

/// The undisturbed job works in `expected` and the other in `w`. `$program` is the input.
const PRELUDE: &str = r#"
    export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
    # twice SAVED KILLED COMMAND...: the patterns are of the output at the snapshot and at the kill.
    twice() {
        mkdir expected w; cp "$program" expected/input; cp "$program" w/input
        mpirun -n 2 --wdir expected "${@:3}" > expected.out
        mpirun -n 2 --wdir w --checkpoint-dir "$dir" "${@:3}" > out 2> err &
        await "grep -Eq '$1' out"; await "ompi-checkpoint $! &> answer"
        await "grep -Eq '$2' out"
        for it in $(cat /proc/$!/task/*/children); do ! grep -qsz ^PMI_RANK=1 /proc/$it/environ || rank=$it; done
        grep -q libskein.so /proc/$rank/maps; kill -KILL $rank
        wait $!; said any 'restarted from snapshot'
    }
"#;

fn job(text: &str, input: &str) -> Result<Job> {
    let input = source_dir().join("programs/inputs").join(input);
    script(&[PRELUDE, text].concat(), input)?.timeout(600).isolated()
}

/// NWChem rewrites its database in place. The database has dates in it, so a second job reads it back.
/// The ranks take work as they become free, so even undisturbed runs differ in their last digits.
fn nwchem() -> Result<()> {
    let text = r#"
        # near A B: the files have the same words, but for the last places of their numbers.
        near() {
            is "$(wc -lw < $1 | xargs)" "$(wc -lw < $2 | xargs)"; [ -s $1 ]
            paste <(xargs -n 1 < $1) <(xargs -n 1 < $2) |
                awk '$1 != $2 && ($1 !~ /[0-9]/ || ($1 - $2) ^ 2 > 1e-12) { print; exit 1 }' >&2
        }
        twice '^@ +0 ' '^@ +2 ' "$2" input
        for it in out expected.out; do awk '/^@ +[0-9]/ { print $2, $3 }' $it > $it.steps; done
        near out.steps expected.out.steps
        is "$(ls w)" "$(ls expected)"
        for frame in expected/frame*; do near $frame w/${frame#*/}; done

        printf 'restart water\ntask dft energy\n' > again.nw
        for it in w expected; do
            mpirun -n 2 --wdir $it "$2" ../again.nw | grep 'Total DFT energy' > $it.energy
        done
        near w.energy expected.energy
    "#;
    let (job, program) = chemistry::with_nwchem(job(text, "relaxation.nw")?)?;
    job.arg(program).run()?.exited(0)
}

fn lammps() -> Result<()> {
    let text = r#"
        twice '^ +200 ' '^ +1600 ' "$2" -in input
        diff -r --exclude log.lammps w expected >&2
        steps() { sed -n '/^ *Step/,/^Loop/p' $1 | grep -v ^Loop; }
        is "$(steps expected.out | wc -l)" 82
        is "$(steps w/log.lammps)" "$(steps expected/log.lammps)"
        is "$(steps out)" "$(steps expected.out)"
    "#;
    job(text, "melt.lmp")?.arg(Package::Lammps.prefix()?.join("bin/lmp_mpi")).run()?.exited(0)
}
