//! Dynamic processes: spawning, ports and names, under each launcher, on one host and on several.

use anyhow::Result;
use skein_tests::outside::Package;
use skein_tests::{Abi, Job, Trial, compile, source_dir, trials};

use crate::launch::PRELUDE;

pub fn trials() -> Vec<Trial> {
    trials![
        spawned_jobs_work_with_their_parents,
        the_fate_of_children_is_the_jobs,
        ports_and_names_within_a_job,
        separate_jobs_connect,
        children_are_mapped_across_hosts,
        threads_spawn_at_once,
        a_restart_goes_back_to_before_the_spawn,
        slurm_and_hydra_jobs_spawn_and_publish,
        a_wait_for_a_process_that_has_finalized_is_reported,
        a_connection_that_nobody_accepts_times_out,
        a_ranks_children_never_act_as_the_rank,
        nor_do_they_under_srun_or_hydra,
        nor_do_pythons_workers,
    ]
}

fn script(text: &str) -> Result<Job> {
    let job = Job::script(&[PRELUDE, text].concat())?;
    let job = job.env("spawn", compile("programs/spawn.c", Abi::Mpich)?);
    Ok(job.env("ports", compile("programs/ports.c", Abi::Mpich)?))
}

fn on_one_host(text: &str) -> Result<()> {
    script(&["nothing-left() { :; }\n", text].concat())?.isolated()?.run()?.exited(0)
}

fn spawned_jobs_work_with_their_parents() -> Result<()> {
    let [mpich, standard] = Abi::ALL.map(|abi| compile("programs/spawn.c", abi));
    let (mpich, standard) = (mpich?, standard?);
    Job::new(&mpich).isolated()?.run()?.passed(1)?;
    Job::mpirun(3)?.arg(standard).isolated()?.run()?.passed(3)?;
    Job::mpirun(2)?.args(["--mca", "btl", "tcp,self"]).arg(mpich).isolated()?.run()?.passed(2)
}

fn the_fate_of_children_is_the_jobs() -> Result<()> {
    on_one_host(
        r#"
        fails 137 'mpirun: spawned rank 0 on * was killed by signal 9*' mpirun -n 2 "$spawn" kill
        fails 9 'mpirun: a spawned job on *MPI_Abort*' mpirun -n 2 "$spawn" abort
        fails 7 'mpirun: spawned rank 0 on * exited with status 7' mpirun -n 2 "$spawn" late
        for end in kill:137 abort:9 late:7; do
            status=0; "$spawn" ${end%:*} 2> err || status=$?
            is $status ${end#*:} && grep -q 'a job that it spawned has failed' err
        done

        mpirun -n 2 --prepend-rank "$spawn" idle > out 2> err &
        await 'grep -qx "\[2\] waiting" out'; kill -TERM $!; ended 143 '*ended by signal 15*'
        # The harness fails the test if the child outlives its parent.
        "$spawn" idle > alone & await 'grep -q waiting alone'; kill -KILL $!

        mpirun -n 1 --host localhost:2 "$spawn" where 1 '' 1 '' 2 '' > out
        is "$(grep -c '^child 0' out) $(grep -c 'refused.*2 slots.*--oversubscribe' out)" '2 1'
        mpirun -n 2 --mca btl sm,self "$spawn" where 1 '' | grep 'refused.*add tcp'
        "#,
    )
}

fn ports_and_names_within_a_job() -> Result<()> {
    for abi in Abi::ALL {
        Job::mpirun(3)?.arg(compile("programs/ports.c", abi)?).isolated()?.run()?.passed(3)?;
    }
    Ok(())
}

fn separate_jobs_connect() -> Result<()> {
    on_one_host(
        r#"
        export OMPI_MCA_btl_tcp_connect_timeout=2
        for launcher in 'mpirun -n 2' ''; do
            rm -f out; $launcher "$ports" serve 4 > out & await 'grep -qs ^port out'
            mpirun -n 3 "$ports" visit join
            "$ports" visit stay
            "$ports" visit after || is $? 137
            # The server outlives its patience with the clients that have gone.
            [ -z "$launcher" ] || sleep 2.5
            "$ports" visit join "$(sed -n 's/^port //p' out)"
            wait $!
        done
        "$ports" visit stay 2> err || true; grep -q 'has published "the server"' err

        export OMPI_MCA_btl_tcp_connect_timeout=1
        for death in before mute; do
            rm out; mpirun -n 1 "$ports" serve 2 > out 2> err & await 'grep -qs ^port out'
            "$ports" visit $death || is $? 137
            ended 1 '*cannot reach rank 0 of another job*'
        done
        "#,
    )
}

fn children_are_mapped_across_hosts() -> Result<()> {
    let text = r#"
        places() { mpirun "$@" | sed -n 's/^child //p; s/^refused.*\(daemon\|slot\|among\).*/\1/p' | sort | xargs; }
        is "$(places -n 1 --host node0:2,node1,node2 "$spawn" where 3 '')" '0 on node0 1 on node1 2 on node2'
        is "$(places -n 1 --host node1,node0,node2,missing "$spawn" where 1 missing 1 node2 3 '' 1 node7)" \
            '0 on node2 among daemon slot'
        mpirun -n 3 $all --oversubscribe "$spawn"
        fails 137 'mpirun: spawned rank 0 on node1 was killed*' mpirun -n 1 $all "$spawn" kill

        mpirun --host node1,node2 "$ports" serve 2 > out & await 'grep -qs ^port out'
        "$ports" visit stay
        mpirun --host node2,node0 "$ports" visit part "$(sed -n 's/^port //p' out)"
        wait $!
    "#;
    script(text)?.on_cluster()?.run()?.exited(0)
}

fn threads_spawn_at_once() -> Result<()> {
    let program = compile("programs/spawn.c", Abi::Mpich)?;
    Job::new(&program).arg("threads").isolated()?.run()?.passed(1)?;
    Job::mpirun(2)?.arg(program).arg("threads").isolated()?.run()?.passed(2)
}

fn a_restart_goes_back_to_before_the_spawn() -> Result<()> {
    on_one_host(
        r#"
        mpirun -n 2 --checkpoint-dir snapshots "$spawn" recover > out 2> err || is "$(< err)" ''
        is "$(grep -c passed out)" 2
        grep -q 'has spawned or connected' err
        grep -q 'spawned rank 0 on .* was killed' err
        "#,
    )
}

fn slurm_and_hydra_jobs_spawn_and_publish() -> Result<()> {
    let text = r#"set -o pipefail
        places() { "$@" | sed -n 's/^child //p' | sort | xargs; }
        is "$(places salloc -Q -N 3 -n 3 mpirun -n 1 "$spawn" where 2 '')" '0 on node1 1 on node2'
        is "$(places srun --mpi=pmi2 -w node1,node2 -n 2 "$spawn" where 2 '')" '0 on node1 1 on node1'
        hydra=("$HYDRA" -launcher ssh -launcher-exec "$(command -v ssh)" -hosts node0,node1)
        is "$(places "${hydra[@]}" -n 2 "$spawn" where 1 '')" '0 on node0'
        for two in false true; do
            export OMPI_MCA_orte_pmi2=$two
            srun --mpi=pmi2 -N 2 -n 3 "$ports" within
            "${hydra[@]}" -n 3 "$ports" within
        done
    "#;
    let hydra = Package::Mpich.prefix()?.join("bin/mpiexec.hydra");
    script(text)?.env("HYDRA", hydra).timeout(120).on_slurm_cluster()?.run()?.exited(0)
}

/// The jobs mostly sleep, so they run side by side.
fn a_wait_for_a_process_that_has_finalized_is_reported() -> Result<()> {
    let text = r#"
        nothing-left() { :; }
        export OMPI_MCA_btl_tcp_connect_timeout=3
        check() { mkdir "$1"; cd "$1"; fails "${@:2}"; }
        gone='of another job*called MPI_Finalize*'
        jobs=()
        check a 35 "*rank 1 waits in MPI_Recv for rank 1 $gone" mpirun -n 2 "$1" receive & jobs+=($!)
        check b 35 "*rank 0 waits in MPI_Recv for rank 0 $gone" "$1" any & jobs+=($!)
        check c 35 "*rank 0 waits in MPI_Barrier for rank 0 $gone" "$1" barrier & jobs+=($!)
        check d 1 "*cannot reach rank 1 $gone" mpirun -n 2 "$1" send & jobs+=($!)
        mpirun -n 2 "$1" handle > handled & jobs+=($!)
        mpirun -n 2 "$1" disconnect > disconnected
        mpirun -n 2 "$1" patient
        for job in "${jobs[@]}"; do wait $job; done
    "#;
    script(text)?.arg(compile("programs/departed.c", Abi::Mpich)?).isolated()?.run()?.passed(2)
}

fn a_connection_that_nobody_accepts_times_out() -> Result<()> {
    let job = Job::mpirun(2)?.arg(compile("programs/unaccepted.c", Abi::Mpich)?);
    job.env("MPIR_CVAR_CH4_COMM_CONNECT_TIMEOUT", "0.2").isolated()?.run()?.passed(2)
}

fn a_ranks_children_never_act_as_the_rank() -> Result<()> {
    let program = compile("programs/descendants.c", Abi::Mpich)?;
    Job::new(&program).run()?.passed(1)?;
    Job::mpirun(3)?.arg(&program).run()?.passed(3)?;
    let behind_a_script = ["--mca", "btl", "tcp,self", "sh", "-c", r#""$0" && true"#];
    Job::mpirun(2)?.args(behind_a_script).arg(&program).isolated()?.run()?.passed(2)
}

fn nor_do_they_under_srun_or_hydra() -> Result<()> {
    let text = r#"set -o pipefail
        for launcher in 'srun --mpi=pmi2' "$HYDRA" "$HYDRA -pmi-port"; do
            is "$($launcher -n 2 "$1" | grep -c 'of 2 passed')" 2
            is "$($launcher -n 2 sh -c '"$0" && true' "$1" | grep -c 'of 2 passed')" 2
        done
    "#;
    let job = script(text)?.arg(compile("programs/descendants.c", Abi::Mpich)?);
    let hydra = Package::Mpich.prefix()?.join("bin/mpiexec.hydra");
    job.env("HYDRA", hydra).on_slurm_cluster()?.run()?.exited(0)
}

fn nor_do_pythons_workers() -> Result<()> {
    let program = source_dir().join("programs/workers.py");
    let job = Job::mpirun(2)?.env("PYTHONPATH", Package::Mpi4py.prefix()?.join("wheel"));
    let outcome = job.args(["python3", "-B"]).arg(program).run()?;
    outcome.exited(0)?;
    outcome.check(outcome.stdout == "28\n".repeat(6), "28 from each rank for each kind of worker")
}
