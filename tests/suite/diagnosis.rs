//! A job that explains itself: deadlocks, `--check`, `ompi-ps`, debuggers and `--profile`.

use anyhow::{Context, Result};
use serde_json::Value;
use skein_tests::{Abi, Job, Outcome, Trial, compile, missing, trial, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        deadlocks_are_reported,
        a_rank_that_can_still_act_is_no_deadlock,
        deadlocks_across_hosts,
        a_deadlock_over_verbs,
        check_names_both_ranks_values,
        a_running_job_is_listed,
        debuggers_find_the_ranks,
        ranks_run_under_gdb_and_valgrind,
        the_profile_and_the_timeline,
        ompi_info_lists_every_parameter,
    ]
}

/// Correct programs, in which `--check` must find nothing. Together they make every kind of call
/// that it checks.
pub fn right_programs() -> Vec<Trial> {
    let makes_mistakes = |name: &str| ["coll_errors", "coll_requests"].contains(&name);
    let is_sampled = |name: &String| {
        name.starts_with("coll_") && !makes_mistakes(name) || name == "p2p_sendrecv"
    };
    let checked = |name| {
        trial(format!("diagnosis::check_passes::{name}"), move || {
            let program = compile(&format!("c/{name}.c"), Abi::Mpich)?;
            Job::mpirun(3)?.arg("--check").arg(program).run()?.passed(3)
        })
    };
    crate::c::programs().into_iter().filter(is_sampled).map(checked).collect()
}

const PRELUDE: &str = r#"
    cp "$1" mistakes
    # ends STATUS NAME COMMAND...: the command ends so within 15 s, with its errors in the file NAME.
    ends() { local status=0; timeout 15 "${@:3}" > $2.out 2> $2 || status=$?; [ $status = $1 ] || { cat $2 >&2; is $status $1; }; }
    says() { for text in "${@:2}"; do grep -qF -- "$text" $1 || is "$(< $1)" "$text"; done; }
    # Waits for the jobs in the background, each of which must succeed.
    gather() { for job in "${started[@]}"; do wait $job; done; started=(); }
    start() { "$@" & started+=($!); }
    pid_of() { sed -n "s/^rank $1 is //p" $2; }
"#;

fn script(text: &str) -> Result<Job> {
    let text = [crate::launch::PRELUDE, PRELUDE, text].concat();
    Ok(Job::script(&text)?.arg(compile("programs/mistakes.c", Abi::Mpich)?))
}

fn require(program: &str) -> Result<()> {
    let found = Job::new(program).arg("--version").run();
    found.map(drop).map_err(|_| missing(format_args!("the package {program}")))
}

fn deadlocks_are_reported() -> Result<()> {
    let text = r#"
        start ends 35 long mpirun -n 2 ./mistakes long_sends
        start ends 35 collectives mpirun -n 4 ./mistakes collectives
        start ends 35 ring mpirun -n 12 --max-restarts 2 ./mistakes ring
        start ends 35 tag mpirun -n 2 ./mistakes wrong_tag threads
        start ends 35 worker mpirun -n 3 ./mistakes beside_a_worker
        start ends 35 finalize mpirun -n 2 ./mistakes one_barrier
        start ends 110 off mpirun -n 2 --no-deadlock-detection --timeout 6 ./mistakes ring
        gather
        says long 'deadlock: ranks 0-1 can never go on' 'rank 0 -> rank 1 -> rank 0' \
            'rank 0: in MPI_Send of 1048576 bytes to rank 1, tag 3, on MPI_COMM_WORLD' \
            'rank 1: holds an unmatched message of 1048576 bytes from rank 0, tag 3' MPI_Sendrecv
        says collectives 'ranks 0-2: in MPI_Barrier on MPI_COMM_WORLD' 'rank 3: in MPI_Bcast on'
        says finalize 'rank 0: in MPI_Barrier' 'rank 1: in MPI_Finalize'
        ends 15 board mpirun -n 2 ./mistakes on_a_board; says board MPI_Barrier MPI_Allreduce 'another collective'
        says ring 'ranks 0-11: each rank r in MPI_Recv from rank r+1, tag 0' '2 more -> rank 0'
        says tag 'rank 0: in MPI_Finalize' 'rank 1: in MPI_Recv from rank 0, tag 5' \
            'from rank 0, tag 6, on MPI_COMM_WORLD; only its tag differs'
        says worker 'deadlock: ranks 1-2 can' 'rank 0: computing' 'rank 1: in MPI_Waitany' \
            'in MPI_Wait for a receive from rank 1, tag 4, on "pair\n\u{1b}[2J", where that is rank 0'
        says off 'at the time limit:' 'rank 1: in MPI_Recv from rank 0' 'timed out'
    "#;
    script(text)?.run()?.exited(0)
}

fn a_rank_that_can_still_act_is_no_deadlock() -> Result<()> {
    let text = r#"
        start mpirun -n 3 ./mistakes computing
        start mpirun -n 2 ./mistakes other_thread
        start mpirun -n 2 sh -c '[ $PMI_RANK = 0 ] || sleep 6; exec ./mistakes nothing'
        start mpirun -n 2 ./mistakes late_message > stopped
        await '[ "$(pid_of 1 stopped)" ]'
        # It has said that it is stalled, and is then stopped with its message in the ring.
        sleep 3; kill -STOP $(pid_of 1 stopped); touch go
        sleep 6; kill -CONT $(pid_of 1 stopped)
        gather
    "#;
    script(text)?.run()?.exited(0)
}

fn deadlocks_across_hosts() -> Result<()> {
    let text = r#"
        start ends 35 ring mpirun $all ./mistakes ring
        start ends 35 long mpirun --host node1,node2 ./mistakes long_sends
        start mpirun --host node0:2,node1:2 --profile ./mistakes uneven_work 2> profile
        gather
        says ring 'rank 2 on node2: in MPI_Recv from rank 0' 'rank 0 -> rank 1 -> rank 2 -> rank 0'
        says long 'rank 0 on node1: in MPI_Send of 1048576 bytes to rank 1'
        says profile 'sm: among ranks 0-1' 'sm: among ranks 2-3' 'tcp: '

        # Both ranks wait and both answer mpirun, while the network holds a message back.
        start mpirun --host node1,node2 ./mistakes late_message > held
        await '[ "$(pid_of 1 held)" ]'
        on node2 nft 'add table inet held; add chain inet held in { type filter hook input priority 0; };
            add rule inet held in ip saddr 10.77.0.2 drop; add rule inet held in ip6 saddr fd77::2 drop'
        touch go; sleep 6
        ompi-ps > seen
        says seen 'rank 0 on node1: in MPI_Recv from rank 1' 'rank 1 on node2: in MPI_Recv from rank 0'
        on node2 nft delete table inet held
        gather
    "#;
    script(text)?.on_cluster()?.run()?.exited(0)
}

fn a_deadlock_over_verbs() -> Result<()> {
    let program = compile("programs/mistakes.c", Abi::Mpich)?;
    let job =
        Job::script(r#"ompi_info; exec across 1 1 "$1" long_sends"#)?.arg(program).timeout(300);
    let outcome = job.env("OMPI_MCA_btl", "openib,self").in_verbs_vm()?.run()?;
    outcome.check(outcome.stdout.contains("rxe1:1           openib, up"), "the devices")?;
    outcome.failed_saying(&["deadlock: ranks 0-1", "rank 1: holds an unmatched message"])
}

fn check_names_both_ranks_values() -> Result<()> {
    let text = r#"
        start ends 35 buffering mpirun -n 2 --check ./mistakes buffering
        finds() { ends 1 $1 mpirun -n 2 --check ./mistakes $1; says "$@"; is $(wc -l < $1) 1; }
        finds call 'disagree on the call' 'rank 0 calls MPI_Bcast' 'rank 1 calls MPI_Barrier'
        finds root 'disagree on the root in a collective on MPI_COMM_WORLD' 'root 0' 'root 1'
        finds operation 'disagree on the operation' MPI_Allreduce MPI_SUM MPI_MAX
        finds amount 'rank 0 calls MPI_Gatherv for 8 bytes of MPI_INT, and rank 1 gives 12 bytes'
        finds immediate 'disagree on the root' MPI_Ireduce
        finds types 'rank 0 sends 4 MPI_INT, tag 2, on MPI_COMM_WORLD, and rank 1 receives it as 4 MPI_FLOAT'
        finds struct_types 'sends 2 MPI_INT + 1 MPI_DOUBLE' 'as 2 MPI_INT + 1 MPI_LONG'
        finds request_left 'rank 1 calls MPI_Finalize with a pending request, a receive from rank 0, tag 9'
        finds message_left 'rank 1 calls MPI_Finalize with an unreceived message of 4 bytes from rank 0, tag 8'
        finds freed_message_left 'unreceived message of 8 bytes'
        for unnoticed in buffering types message_left; do mpirun -n 2 ./mistakes $unnoticed; done
        gather
        says buffering 'rank 1: in MPI_Send of 4 bytes to rank 0' 'relies on buffering is unsafe'
    "#;
    script(text)?.run()?.exited(0)
}

fn json(outcome: &Outcome) -> Result<Value> {
    outcome.exited(0)?;
    serde_json::from_str(&outcome.stdout).with_context(|| outcome.to_string())
}

fn a_running_job_is_listed() -> Result<()> {
    let text = r#"
        is "$(ompi-ps)" 'You have no job whose mpirun is on this host.'
        ends 1 none ompi-ps $$; says none 'no such mpirun'
        ends 1 typo ompi-ps --rank; says typo 'did you mean --ranks?'
        start mpirun -n 4 ./mistakes each_its_own > /dev/null; job=$!
        start mpirun -n 2 sh -c 'until [ -e go ]; do sleep .05; done'
        await "ompi-ps > all; grep -q 'rank 1: polling with MPI_Test' all && grep -q 'ranks 2-3: in' all"
        says all "mpirun $job: ./mistakes each_its_own, 4 ranks" 'rank 0: computing' \
            'ranks 2-3: in MPI_Wait for a receive from rank 0, tag 1' 'ranks 0-1: running, before MPI_Init'
        rank=$(ompi-ps --ranks $job | awk '$1 == "rank" && $2 == 3 { print $4 }')
        grep -qz '^PMI_RANK=3$' /proc/$rank/environ
        kill -STOP $rank
        ompi-ps --json $job
        kill -CONT $rank
        touch go; gather
    "#;
    let outcome = script(text)?.isolated()?.run()?;
    let ranks = &json(&outcome)?["jobs"][0]["ranks"];
    let states = ranks[0]["state"] == "computing" && ranks[3]["state"] == "silent";
    outcome.check(states && ranks[2]["calls"][0] == "MPI_Wait", "each rank's state")
}

fn debuggers_find_the_ranks() -> Result<()> {
    require("gdb")?;
    let text = r#"
        show=(-ex 'set language c' -ex 'printf "table %d %s %s %d\n", MPIR_proctable_size,
            MPIR_proctable[1].host_name, MPIR_proctable[1].executable_name, MPIR_proctable[1].pid')
        show[3]=${show[3]//$'\n'/}
        gdb -q -batch -nx -ex 'set language c' -ex starti -ex 'set var MPIR_being_debugged = 1' \
            -ex 'break MPIR_Breakpoint' -ex continue "${show[@]}" -ex 'shell sleep .5; touch go; echo released' \
            -ex continue --args mpirun --host node0,node1 ./mistakes late_message > launched 2>&1
        says launched "table 2 node1 $PWD/mistakes $(pid_of 1 launched)" 'exited normally'
        is "$(grep -m 1 -E '^(released|rank . is)' launched)" released

        rm go; start mpirun --host node0,node2 ./mistakes late_message > out
        await '[ "$(pid_of 1 out)" ]'
        gdb -q -batch -nx -p $! "${show[@]}" > attached 2>&1
        says attached "table 2 node2 $PWD/mistakes $(pid_of 1 out)"
        touch go; gather
    "#;
    script(text)?.on_cluster()?.run()?.exited(0)
}

fn ranks_run_under_gdb_and_valgrind() -> Result<()> {
    require("gdb").and(require("valgrind"))?;
    let text = r#"
        mpirun -n 2 gdb -q -batch -nx -ex 'break test_finish' -ex run -ex 'print rank' -ex continue \
            --args ./mistakes uneven_work > debugged
        says debugged '$1 = 0' '$1 = 1' 'rank 0 of 2 passed' 'rank 1 of 2 passed'
        mpirun -n 2 valgrind -q --error-exitcode=9 ./mistakes uneven_work
    "#;
    script(text)?.run()?.passed(2)
}

fn the_profile_and_the_timeline() -> Result<()> {
    let text = r#"
        ends 1 refused mpirun -n 1 --timeline no/such/file ./mistakes nothing; says refused no/such/file
        ends 1 full mpirun -n 2 --timeline /dev/full ./mistakes nothing; says full incomplete
        mpirun -n 3 --profile --timeline 'the timeline' ./mistakes uneven_work > /dev/null 2> profile
        tr -s ' ' < profile > squeezed
        says squeezed 'profile of ranks 0-2' 'MPI_Send 5000 39.1 KiB' 'MPI_Recv 5000 39.1 KiB' \
            'MPI_Allreduce 3 3.0 KiB' 'sm: among ranks 0-2' 'the timeline is in the timeline'
        grep -q '^imbalance: .* to .* (rank 1), and' profile
        cat 'the timeline'
    "#;
    let outcome = script(text)?.run()?;
    let timeline = json(&outcome)?;
    let events = timeline["traceEvents"].as_array().context("a list of events")?;
    let named = |name: &'static str| events.iter().filter(move |event| event["name"] == name);
    let waited = |it: &Value| it["pid"] == 0 && it["ph"] == "X" && it["dur"].as_f64() > Some(1e5);
    anyhow::ensure!(named("MPI_Send").count() == 5000 && named("process_name").count() == 3);
    anyhow::ensure!(named("MPI_Allreduce").any(waited), "rank 0 did not wait for rank 1");
    Ok(())
}

fn ompi_info_lists_every_parameter() -> Result<()> {
    let text = r#"
        export OMPI_MCA_btl_tcp_eager_limit=1k
        mkdir .openmpi; echo 'mpi_check = 1' > .openmpi/mca-params.conf
        ompi_info > all
        says all 'Skein MPI ' 'self, sm, tcp' 'tcp, up, 127.0.0.1/8' 'mca-params.conf:1)'
        ompi_info --param btl tcp --level 9 > some
        says some 'btl_tcp_eager_limit = "1k"' 'source: OMPI_MCA_btl_tcp_eager_limit' 'The largest message'
        is $(grep -c btl_sm_ some) 0
        ends 1 typo ompi_info --param mpi_chek; says typo 'did you mean mpi_check?'
        ompi_info --json --mca btl self
    "#;
    let outcome = script(text)?.isolated()?.run()?;
    let report = json(&outcome)?;
    let parameters = report["parameters"].as_array().context("a list of parameters")?;
    let manual = include_str!("../../docs/parameters.md");
    let is_listed =
        |it: &Value| manual.contains(&format!("`{}`", it["name"].as_str().unwrap_or("?")));
    outcome.check(
        parameters.len() > 80 && parameters.iter().all(is_listed),
        "the manual's parameters",
    )?;
    outcome
        .check(parameters[0]["value"] == "self" && parameters[0]["source"] == "--mca", "its source")
}
