//! Snapshots, automatic recovery and restart, in whole jobs.
//!
//! The example solvers are killed at random moments by `kill_solver`. The scripts make their own
//! assertions about `tests/programs/snapshots.c`, whose arguments are a list of things to do.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use skein_tests::{Abi, Job, Trial, compile, compile_with, prefix, rust_example, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        kills_in_c,
        kills_in_c_over_tcp,
        kills_in_rust,
        kills_in_rust_over_tcp,
        kills_in_c_over_verbs,
        both_solvers_agree_and_need_no_directory,
        without_a_directory_nothing_is_saved_or_retried,
        one_line_tells_of_a_recovery,
        a_kill_during_a_write_falls_back,
        deliberate_endings_are_not_retried,
        restarts_are_used_up,
        the_tool_asks_for_a_snapshot,
        a_full_disk_fails_only_that_snapshot,
        an_unwritable_directory_fails_only_that_snapshot,
        a_damaged_snapshot_is_passed_over,
        another_shape_is_refused_with_both_figures,
        traffic_refuses_a_snapshot,
        a_snapshot_has_every_operation_on_a_window,
        a_second_job_starts_beside_the_first,
        a_lost_host_s_ranks_move,
        a_slurm_job_resumes_on_other_hosts,
    ]
}

const PRELUDE: &str = r#"
    trap 'tail -n 20 out err >&2' EXIT
    touch out err
    dir='snap shots'
    cp "$1" 'the program'
    job() { mpirun -n 3 --checkpoint-dir "$dir" "$@" > out 2> err; }
    program='./the program'
    restart() { ompi-restart --rerun "$@" "$dir" > out 2> err; }
    # status N COMMAND...: the command ends with that status.
    status() { local status=0; "${@:2}" || status=$?; is $status $1; }
    printed() { is "$(xargs < out)" "$1"; }
    # said LINES PATTERN...: standard error has so many lines, and matches each pattern.
    said() { [ $1 = any ] || is $(wc -l < err) $1; for text in "${@:2}"; do grep -Eq -- "$text" err; done; }
    # The action `kill` strikes once after this. No recovery puts back what was taken from a pipe.
    doom() { [ -p doom ] || { mkfifo doom; exec 7<> doom; }; echo >&7; }
    # The action that waits until a snapshot is stable.
    stable() { echo "!until grep -qs 'Finished Seq: $1\$' '$dir'/*/global_snapshot_meta.data; do sleep .01; done"; }
    last_stable() { sed -n 's/^# Finished Seq: //p' "$dir"/*/global_snapshot_meta.data | tail -n 1; }
"#;

/// A script with `program` copied to a name with a space in it.
pub fn script(text: &str, program: PathBuf) -> Result<Job> {
    Ok(Job::script(&[crate::launch::PRELUDE, PRELUDE, text].concat())?.arg(program))
}

fn actions(abi: Abi) -> Result<PathBuf> {
    compile("programs/snapshots.c", abi)
}

fn check(text: &str) -> Result<()> {
    script(text, actions(Abi::Mpich)?)?.run()?.exited(0)
}

fn check_both_abis(text: &str) -> Result<()> {
    Abi::ALL.into_iter().try_for_each(|abi| script(text, actions(abi)?)?.run()?.exited(0))
}

fn c_solver(abi: Abi) -> Result<PathBuf> {
    // The source's `..` must not lead both ABIs' programs to one path.
    let (wrapper, variant) = (prefix()?.join("bin").join(abi.wrapper()), [abi.name(), "/tests"]);
    compile_with(&wrapper, &variant.concat(), "../examples/wave.c", &[])
}

const EXEC: &str = r#"exec "$@""#;

/// `kill_solver` on a solver, from a script that ends in [`EXEC`]. `cargo xtask soak` sets the variables.
pub fn kill_solver(
    text: &str,
    solver: PathBuf,
    btl: &str,
    kills: u64,
    salt: u64,
    launcher: &str,
) -> Result<Job> {
    let number = |name, default| env::var(name).map_or(Ok(default), |value| value.parse());
    let (kills, seed) = (number("SKEIN_TEST_KILLS", kills)?, number("SKEIN_TEST_SEED", 0)?);
    let job = Job::script(text)?.arg(env!("CARGO_BIN_EXE_kill_solver"));
    let job = job.args([kills, seed * 16 + salt].map(|number| number.to_string())).arg(solver);
    Ok(job.args(launcher.split(' ')).env("OMPI_MCA_btl", btl).timeout(300 + kills))
}

pub fn run_kills(kill_solver: Job) -> Result<()> {
    let outcome = kill_solver.run()?;
    outcome.exited(0)?;
    if env::var_os("SKEIN_TEST_KILLS").is_some() {
        print!("{}", outcome.stdout);
    }
    Ok(())
}

fn kills_in_c() -> Result<()> {
    run_kills(kill_solver(EXEC, c_solver(Abi::Mpich)?, "^tcp,openib", 24, 0, "mpirun -n 4")?)
}

fn kills_in_c_over_tcp() -> Result<()> {
    run_kills(kill_solver(EXEC, c_solver(Abi::Standard)?, "tcp,self", 24, 1, "mpirun -n 3")?)
}

fn kills_in_rust() -> Result<()> {
    run_kills(kill_solver(EXEC, rust_example("wave")?, "^tcp,openib", 24, 2, "mpirun -n 3")?)
}

fn kills_in_rust_over_tcp() -> Result<()> {
    run_kills(kill_solver(EXEC, rust_example("wave")?, "tcp,self", 24, 3, "mpirun -n 2")?)
}

fn kills_in_c_over_verbs() -> Result<()> {
    let kill_solver = kill_solver(EXEC, c_solver(Abi::Mpich)?, "openib,self", 2, 4, "across 1 1")?;
    run_kills(kill_solver.timeout(900).in_verbs_vm()?)
}

fn both_solvers_agree_and_need_no_directory() -> Result<()> {
    let text = r#"
        mpirun -n 3 "$program" 100 > out 2> err; said 0
        grep -Ex 'digest [0-9a-f]{16}' out
        is "$(mpirun -n 3 "$2" 100)" "$(< out)"
        [ "$(mpirun -n 3 "$2" 101)" != "$(< out)" ]
    "#;
    script(text, c_solver(Abi::Mpich)?)?.arg(rust_example("wave")?).run()?.exited(0)
}

fn without_a_directory_nothing_is_saved_or_retried() -> Result<()> {
    check_both_abis(
        r#"
        touch go
        mpirun -n 3 "$program" save wait pending unreceived > out 2> err
        printed 'from 0 waiting done'; said 0
        "$program" save wait > out 2> err
        printed 'from 0 waiting done'; said 0
        is "$(ls | xargs)" 'err go out the program'
        doom; status 137 mpirun -n 3 "$program" save kill > out 2> err
        printed 'from 0'
        "#,
    )
}

fn one_line_tells_of_a_recovery() -> Result<()> {
    check_both_abis(
        r#"
        doom; job "$program" save save "$(stable 1)" kill save
        printed 'from 0 from 2 done'; said 1 'rank 2' 'SIGKILL|signal 9' 'snapshot 1' '[0-9] m?s'
        is "$(find "$dir"/* -perm /077)" ''
        restart; printed 'from 5 done'

        rm -r "$dir"
        doom; job "$program" kill
        printed 'from 0 done'; said 2 'rank 2.*beginning' 'set aside'
        "#,
    )
}

fn a_kill_during_a_write_falls_back() -> Result<()> {
    check(
        r#"
        echo 20000000 > bytes
        doom; job "$program" save "$(stable 0)" save kill
        # On a fast disk the write may have won.
        [[ $(xargs < out) = 'from 0 from '[13]' done' ]]
        restart; printed 'from 3 done'
        "#,
    )
}

fn deliberate_endings_are_not_retried() -> Result<()> {
    check(
        r#"
        status 7 job "$program" save "$(stable 0)" abort; printed 'from 0'
        rm -r "$dir"
        status 9 job "$program" save "$(stable 0)" exit; printed 'from 0'
        "#,
    )
}

fn restarts_are_used_up() -> Result<()> {
    check(
        r#"
        status 139 job "$program" save "$(stable 0)" crash
        printed 'from 0 from 1'; said any 'restart 3 of 3' max-restarts
        rm -r "$dir"
        status 139 job --max-restarts 1 "$program" save "$(stable 0)" crash
        printed 'from 0 from 1'; said 2 'restart 1 of 1'
        rm -r "$dir"
        doom; status 137 job --max-restarts 0 "$program" save "$(stable 0)" kill
        printed 'from 0'
        restart; printed 'from 1 done'
        "#,
    )
}

fn the_tool_asks_for_a_snapshot() -> Result<()> {
    check(
        r#"
        mpirun -n 3 --checkpoint-dir "$dir" "$program" wait > out 2> err &
        await 'grep -q waiting out'
        ompi-checkpoint $! > answer
        grep -Ex "Snapshot Ref.:   0 .*ompi_global_snapshot_$!.ckpt" answer
        is "$(last_stable)" 0
        await 'grep -q taken out'
        ompi-checkpoint --term $! > answer
        grep '^Snapshot Ref.:   1 ' answer
        status 75 wait $!
        printed 'from 0 waiting taken'
        restart; printed 'from 1 done'
        "#,
    )
}

/// Runs a script with a small disk of its own at `$dir`.
fn on_a_small_disk(text: &str) -> Result<()> {
    let text = format!(r#"mkdir "$dir"; mount -t tmpfs -o size=2m tmpfs "$dir"; {text}"#);
    script(&text, actions(Abi::Mpich)?)?.isolated()?.run()?.exited(0)
}

fn a_full_disk_fails_only_that_snapshot() -> Result<()> {
    on_a_small_disk(
        r#"
        # The filler is in the job's own directory, so that deleting it frees the space at once.
        fill="!cd '$dir'/*.ckpt && cat /dev/zero > filler 2> /dev/null || true"
        job "$program" save "$(stable 0)" "$fill" save
        printed 'from 0 done'; said 2 'snapshot failed.*No space left' 'cannot record the output'
        is "$(last_stable)" 0
        rm "$dir"/*/filler
        restart; printed 'from 1 done'

        rm -r "$dir"/*
        told='!until [ -s err ]; do sleep .01; done'
        job "$program" save "$(stable 0)" "$fill" save "$told" "!rm '$dir'/*/filler" save
        said 1 'No space left'
        restart; printed 'from 7 done'
        "#,
    )
}

/// The directory is mounted read-only, since permissions would not stop root.
fn an_unwritable_directory_fails_only_that_snapshot() -> Result<()> {
    on_a_small_disk(
        r#"
        shut="!mount --bind '$dir' '$dir' && mount -o remount,bind,ro '$dir'"
        job "$program" save "$(stable 0)" "$shut" save
        printed 'from 0 done'; said 3 "snapshot failed.*$dir.*Read-only" 'cannot record the output' 'has finished'
        job "$program" save; printed 'from 0 done'; said any 'Read-only' "$dir"
        umount "$dir"
        restart --seq 0; printed 'from 1 done'
        "#,
    )
}

fn a_damaged_snapshot_is_passed_over() -> Result<()> {
    check(
        r#"
        image() { find "$dir"/*/$1/opal_snapshot_1.ckpt -type f -size +90k; }
        spoil() { printf spoilt | dd of="$(image $1)" bs=1 seek=50000 conv=notrunc status=none; }
        job "$program" save save
        spoil 1
        status 1 restart --seq 1; printed ''
        restart; printed 'from 1 done'; said any '/1/opal_snapshot_1.ckpt'

        rm -r "$dir"; job "$program" save save
        spoil 0; truncate -s 10 "$(image 1)"
        status 1 restart; printed ''; said any '/0/opal_snapshot_1.ckpt' '/1/opal_snapshot_1.ckpt'

        # The same, in an automatic recovery.
        rm -r "$dir"
        doom; job "$program" save save "$(stable 1)" "!rm -rf '$dir'/*/1/opal_snapshot_1.ckpt" kill
        printed 'from 0 from 1 done'; said any '/1/opal_snapshot_1.ckpt'
        rm -r "$dir"
        doom; job "$program" save "$(stable 0)" "!rm -r '$dir'/*/0/opal_snapshot_1.ckpt" kill && exit 1
        printed 'from 0'; said any '/0/opal_snapshot_1.ckpt'
        "#,
    )
}

fn another_shape_is_refused_with_both_figures() -> Result<()> {
    check(
        r#"
        job "$program" save
        for ranks in 2 4; do
            SKEIN_RESTORE=$(echo "$PWD/$dir"/*/0) mpirun -n $ranks "$program" > out 2> err && exit 1
            printed ''; said any "one of $ranks ranks, but the snapshot is of 3"
        done
        echo 100008 > bytes
        restart && exit 1
        printed ''; said any 'memory' '100000.*100008|100008.*100000'
        "#,
    )
}

fn traffic_refuses_a_snapshot() -> Result<()> {
    check(
        r#"
        for btl in ^tcp,openib tcp,self; do
            export OMPI_MCA_btl=$btl
            job "$program" save pending
            printed 'from 0 done'; said 1 'rank 2' 'request|pending'
            restart; printed 'from 1 done'
            rm -r "$dir"
            job "$program" unreceived save
            printed 'from 0 done'; said 1 'rank 2' 'message' 'receive'
            restart; printed 'from 2 done'
            rm -r "$dir"
        done
        "#,
    )
}

fn a_snapshot_has_every_operation_on_a_window() -> Result<()> {
    check(
        r#"
        for btl in ^tcp,openib tcp,self; do
            export OMPI_MCA_btl=$btl
            job "$program" window; printed 'from 0 done'; said 0
            restart; printed 'from 1 done'
            rm -r "$dir"
        done
        "#,
    )
}

fn a_second_job_starts_beside_the_first() -> Result<()> {
    check(
        r#"
        job "$program" save; first=$(ls -d "$dir"/*.ckpt)
        job "$program" '!true' save; printed 'from 0 done'; said 1 ompi-restart
        second=$(ls -d "$dir"/*.ckpt | grep -vxF "$first")
        restart; printed 'from 2 done'; said any "${second##*/}"
        dir=$first restart; printed 'from 1 done'
        "#,
    )
}

/// A script prelude for the solver in the lab. So that no fault can come too late, `solve` runs for
/// ever at first, and after a restart for 500 steps more than the snapshot holds.
const SOLVER: &str = r#"
    cat > solve << 'END'
#!/bin/bash
echo $$ $(hostname) > place.$PMI_RANK
[ -n "$SKEIN_RESTORE" ] || exec './the program' 1000000000000
exec './the program' $(($(od -An -N8 -tu8 "$SKEIN_RESTORE/opal_snapshot_0.ckpt/image") + 500))
END
    chmod +x solve
    hosts() { cut -d ' ' -f 2 place.* | sort -u | xargs; }
    # resumed RANKS: the job went on from a snapshot, to the digest of an undisturbed one.
    resumed() {
        local step=$(sed -n 's/^starting at step //p' out | tail -n 1)
        [ $step -gt 0 ]
        is "$(tail -n 1 out)" "$(mpirun -n $1 "$program" $((step + 500)) | tail -n 1)"
    }
"#;

fn a_lost_host_s_ranks_move() -> Result<()> {
    let text = r#"
        flags=(-n 3 $all --oversubscribe --checkpoint-dir "$dir" --checkpoint-every 0.1)
        mpirun "${flags[@]}" ./solve > out 2> err & await '[ -n "$(last_stable 2> /dev/null)" ]'
        read -r rank host < place.1; is $host node1
        kill -KILL $(awk '/^PPid/ { print $2 }' /proc/$rank/status)
        wait $!; resumed 3; said 1 node1
        is "$(hosts)" 'node0 node2'
        nothing-left

        rm -r "$dir"
        mpirun "${flags[@]}" --mca orte_heartbeat_timeout 3 ./solve > out 2> err & await '[ -n "$(last_stable 2> /dev/null)" ]'
        cut-off node2
        wait $!; resumed 3; said any node2
        is "$(hosts)" 'node0 node1'
        restore-network
    "#;
    let text = [SOLVER, text].concat();
    script(&text, c_solver(Abi::Mpich)?)?.on_cluster()?.run()?.exited(0)
}

fn a_slurm_job_resumes_on_other_hosts() -> Result<()> {
    let text = r#"
        batch() { sbatch -Q --wait -n 2 -o out -e err "$@"; }
        batch -w node1 --wrap "exec mpirun --checkpoint-dir '$dir' --checkpoint-on-signal USR1 ./solve" &
        await 'grep -q starting out'
        scancel --batch --signal USR1 $(squeue -h -o %i)
        status 75 wait $!
        printed 'starting at step 0'; is "$(hosts)" node1

        batch -N 2 -w node0,node2 --wrap "exec ompi-restart '$dir'"
        resumed 2; is "$(hosts)" 'node0 node2'
    "#;
    let text = [SOLVER, text].concat();
    script(&text, c_solver(Abi::Mpich)?)?.on_slurm_cluster()?.run()?.exited(0)
}
