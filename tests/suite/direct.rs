//! Ranks that Slurm's `srun` or MPICH's `mpiexec` (Hydra) starts, with no `mpirun`.

use anyhow::Result;
use skein_tests::outside::Package;
use skein_tests::{Abi, Job, Trial, compile, compile_with, prefix};

pub fn trials() -> Vec<Trial> {
    skein_tests::trials![
        srun_starts_ranks_across_hosts,
        hydra_starts_ranks_across_hosts,
        a_program_built_for_mpich_can_be_redirected_under_srun,
        srun_with_another_protocol_is_refused,
        an_abort_ends_the_step_under_srun,
        an_abort_gives_its_code_under_hydra,
        ranks_end_when_their_launcher_is_killed,
    ]
}

/// A script in which `$1` is the program, and `$HYDRA` is MPICH's `mpiexec` if it is named.
fn script(text: &str, program: &str) -> Result<Job> {
    let job = Job::script(text)?.arg(compile(program, Abi::Mpich)?).timeout(90);
    if text.contains("$HYDRA") {
        return Ok(job.env("HYDRA", Package::Mpich.prefix()?.join("bin/mpiexec.hydra")));
    }
    Ok(job)
}

fn srun_starts_ranks_across_hosts() -> Result<()> {
    let text = r#"set -o pipefail
        for two in false true; do
            OMPI_MCA_orte_pmi2=$two srun --mpi=pmi2 -N 3 -n 5 -m cyclic "$1" | sort
        done
        srun -n 1 "$1""#;
    let outcome = script(text, "programs/whereabouts.c")?.on_slurm_cluster()?.run()?;
    let job = "0/5 app 0: one of 2 on node0\n1/5 app 0: one of 2 on node1\n\
               2/5 app 0: one of 1 on node2\n3/5 app 0: one of 2 on node0\n\
               4/5 app 0: one of 2 on node1\n";
    let expected = job.repeat(2) + "0/1 app 0: one of 1 on node0\n";
    outcome.exited(0)?;
    outcome.check(outcome.stdout == expected, expected)
}

fn hydra_starts_ranks_across_hosts() -> Result<()> {
    let text = r#"set -o pipefail
        for mode in '' -pmi-port '-genv OMPI_MCA_orte_pmi2 true'; do
            "$HYDRA" $mode -launcher ssh -launcher-exec "$(command -v ssh)" -hosts node0,node1 \
                -n 2 "$1" : -n 3 "$1" | sort
        done"#;
    let outcome = script(text, "programs/whereabouts.c")?.on_cluster()?.run()?;
    let job = "0/5 app 0: one of 3 on node0\n1/5 app 0: one of 2 on node1\n\
               2/5 app 1: one of 3 on node0\n3/5 app 1: one of 2 on node1\n\
               4/5 app 1: one of 3 on node0\n";
    outcome.exited(0)?;
    outcome.check(outcome.stdout == job.repeat(3), format_args!("three times\n{job}"))
}

fn a_program_built_for_mpich_can_be_redirected_under_srun() -> Result<()> {
    let mpich = Package::Mpich.prefix()?;
    let rpath = format!("-Wl,-rpath,{}/lib", mpich.display());
    let program = compile_with(&mpich.join("bin/mpicc"), "direct", "programs/hello.c", &[&rpath])?;
    let text = r#"srun --mpi=pmi2 -N 3 -n 4 --export=ALL,LD_AUDIT="$1/lib/libskein_audit.so" "$2""#;
    Job::script(text)?.arg(prefix()?).arg(program).on_slurm_cluster()?.run()?.passed(4)
}

fn srun_with_another_protocol_is_refused() -> Result<()> {
    let text = r#"srun -n 2 --mpi=none "$1" || srun -n 2 --mpi=cray_shasta "$1""#;
    let outcome = script(text, "programs/hello.c")?.on_slurm_cluster()?.run()?;
    outcome.failed_saying(&["srun without PMI", "Cray's PMI", "srun --mpi=pmi2"])?;
    outcome.check(outcome.stdout.is_empty(), "no rank to run")
}

/// Rank 0 would sleep for 999 s, so if the job ends within the timeout, the launcher has ended it.
fn an_abort_ends_the_step_under_srun() -> Result<()> {
    let text = r#"for two in false true; do
            OMPI_MCA_orte_pmi2=$two srun --mpi=pmi2 -N 2 -n 4 "$1" abort || echo failed
        done
        srun --mpi=pmi2 --kill-on-bad-exit -N 2 -n 4 "$1" exit || echo failed"#;
    let outcome = script(text, "programs/faults.c")?.on_slurm_cluster()?.run()?;
    outcome.check(outcome.stdout == "last words\nfailed\n".repeat(3), "three failures")?;
    outcome.check(outcome.stderr.matches("MPI_Abort").count() == 2, "each abort's message")
}

fn an_abort_gives_its_code_under_hydra() -> Result<()> {
    for mode in ["", "-pmi-port", "-genv OMPI_MCA_orte_pmi2 true"] {
        let job = script(r#""$HYDRA" $2 -n 3 "$1" abort"#, "programs/faults.c")?;
        let outcome = job.arg(mode).on_cluster()?.run()?;
        outcome.exited(7)?;
        outcome.failed_saying(&["rank 1", "MPI_Abort"])?;
        outcome.check(outcome.stdout.contains("last words\n"), "the rank's output")?;
    }
    Ok(())
}

/// Hydra's proxy, which serves PMI, is killed together with Hydra, so nothing signals the ranks.
fn ranks_end_when_their_launcher_is_killed() -> Result<()> {
    let text = r#"ready() { until [ "$(grep -c ready out)" = 3 ]; do sleep 0.05; done; }
        for mode in '' -pmi-port; do
            : > out
            "$HYDRA" $mode -n 3 sh -c 'echo $PPID > proxy; exec "$0" hang' "$1" > out &
            ready
            kill -STOP $!
            kill -KILL "$(< proxy)" $!
            nothing-left 10
        done
        : > out
        srun --mpi=pmi2 -N 2 -n 3 "$1" hang > out &
        ready
        kill -KILL $!
        nothing-left 40"#;
    script(text, "programs/faults.c")?.on_slurm_cluster()?.run()?.exited(0)
}
