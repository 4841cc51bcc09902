//! Snapshots of programs that were not written for them, with the programs in `programs/whole`.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use skein_tests::outside::Package;
use skein_tests::{Abi, Job, Trial, compile, compile_with, prefix, source_dir, trials};

use crate::recovery::{self, run_kills, script};

pub fn trials() -> Vec<Trial> {
    if !cfg!(target_arch = "x86_64") {
        return vec![skein_tests::trial("whole::all", || Err(skein_tests::missing("x86-64")))];
    }
    trials![
        kills_in_a_stencil,
        kills_in_a_stencil_over_tcp,
        kills_in_fortran,
        kills_in_an_openmp_hybrid,
        kills_in_cpp_with_logs,
        kills_in_openshmem,
        kills_in_openshmem_over_tcp,
        kills_in_xdlu,
        kills_in_python,
        everything_comes_back,
        a_wrapper_s_redirection_and_limits_come_back,
        a_rust_program_comes_back,
        no_wait_is_cut_short,
        a_write_that_waits_for_room_is_finished,
        a_program_does_nothing_after_its_last_snapshot,
        a_last_snapshot_is_written_though_the_program_holds_malloc_s_lock,
        the_clock_may_be_another,
        what_cannot_be_saved_is_named_and_the_job_goes_on,
        a_wrapper_must_exec,
        snapshots_go_on_after_the_store_has_failed,
        input_from_a_file_goes_on_where_it_was,
        every_family_of_calls_hops_between_transports,
        what_has_changed_refuses_the_restart_and_nothing_is_touched,
        a_program_that_was_replaced_before_the_snapshot_comes_back,
        a_job_goes_from_transport_to_transport,
        jobs_go_between_verbs_and_tcp,
        a_lost_host_s_ranks_move,
        a_job_goes_from_hosts_to_hosts,
        ranks_that_share_a_heap_stay_together,
    ]
}

fn c(name: &str) -> Result<PathBuf> {
    compile(&format!("programs/whole/{name}.c"), Abi::Mpich)
}

fn built(wrapper: &str, source: &str, flags: &[&str]) -> Result<PathBuf> {
    let source = format!("programs/whole/{source}");
    compile_with(&prefix()?.join("bin").join(wrapper), "whole", &source, flags)
}

/// `kill_solver` on a program that `launch` starts with `$steps`, behind a wrapper that says when it
/// begins. `result` prints what must be the same after any kills, besides the digest.
fn kill_solver(launch: &str, result: &str, (btl, ranks): (&str, &str), salt: u64) -> Result<Job> {
    let text = format!(
        r#"
        cat > solver << 'END'
#!/bin/bash
steps=$1
[ $PMI_RANK != 0 ] || {{ rm -f log* data; echo starting at step 0; }}
{launch}
END
        cat > result << 'END'
#!/bin/bash
grep ^digest out | sort -u
{result}
END
        chmod +x solver result
        exec "$@""#
    );
    recovery::kill_solver(&text, "solver".into(), btl, 10, salt, ranks)
}

const SHARED: &str = "^tcp,openib";
const RUN: &str = r#"exec "$PROGRAM" $steps"#;

fn kills(program: PathBuf, result: &str, route: (&str, &str), salt: u64) -> Result<()> {
    run_kills(kill_solver(RUN, result, route, salt)?.env("PROGRAM", program))
}

fn kills_in_a_stencil() -> Result<()> {
    kills(c("stencil")?, "", (SHARED, "mpirun -n 4"), 5)
}

fn kills_in_a_stencil_over_tcp() -> Result<()> {
    let program = compile("programs/whole/stencil.c", Abi::Standard)?;
    kills(program, "", ("tcp,self", "mpirun -n 3"), 6)
}

fn kills_in_fortran() -> Result<()> {
    crate::fortran::require_compiler()?;
    kills(built("mpifort", "relax.f90", &[])?, "cksum log", (SHARED, "mpirun -n 2"), 8)
}

fn kills_in_an_openmp_hybrid() -> Result<()> {
    let kill_solver =
        kill_solver(RUN, "", (SHARED, "mpirun -n 2"), 9)?.env("OMP_WAIT_POLICY", "passive");
    run_kills(kill_solver.env("PROGRAM", built("mpicc", "hybrid.c", &["-fopenmp"])?))
}

fn kills_in_cpp_with_logs() -> Result<()> {
    let result = "cksum log data; sort 'shared log' | cksum";
    kills(built("mpicxx", "journal.cpp", &[])?, result, (SHARED, "mpirun -n 3"), 10)
}

fn symmetric() -> Result<PathBuf> {
    built("oshcc", "symmetric.c", &[])
}

fn kills_in_openshmem() -> Result<()> {
    kills(symmetric()?, "", (SHARED, "oshrun -n 3"), 11)
}

fn kills_in_openshmem_over_tcp() -> Result<()> {
    kills(symmetric()?, "", ("tcp,self", "oshrun -n 2"), 12)
}

/// `$steps` decides how many matrices there are. The report is compared without its times.
fn kills_in_xdlu() -> Result<()> {
    let launch = r#"
        count=$((steps / 16 < 19 ? steps / 16 + 1 : 20)) orders=$(seq -s ' ' 20 3 80)
        [ $PMI_RANK != 0 ] || printf '%s\n' "'title'" "'machine'" "'log'" 10 $count "$orders" \
            "$orders" 2 '2 5' 2 '1 3' 1 3 3 '1 2 4' '4 2 1' 1.0 F > LU.dat
        exec "$PROGRAM""#;
    let result = "grep -q ' 0 tests completed and failed' log && \
                  awk '/^WALL/ { $9 = $10 = $11 = \"\" } 1' log";
    let libraries =
        Package::Scalapack.prefix()?.join(format!("usr/lib/{}-linux-gnu", env::consts::ARCH));
    let search = env::join_paths(["", "blas", "lapack"].map(|dir| libraries.join(dir)))?;
    let kill_solver =
        kill_solver(launch, result, (SHARED, "mpirun -n 4"), 13)?.env("LD_LIBRARY_PATH", search);
    run_kills(kill_solver.env("PROGRAM", libraries.join("scalapack/mpich-tests/xdlu")))
}

fn kills_in_python() -> Result<()> {
    let packages = Package::Mpi4py.prefix()?;
    let search = env::join_paths(["wheel", "packages"].map(|dir| packages.join(dir)))?;
    let kill_solver = kill_solver(
        r#"exec "$PYTHON" "$PROGRAM" $steps"#,
        "cksum log*",
        (SHARED, "mpirun -n 2"),
        14,
    )?;
    // `python3` may be a slow script. OpenBLAS keeps a pool of threads, which would spin.
    let python = Job::new("python3").args(["-c", "import sys; print(sys.executable)"]);
    let python = python.env("HOME", env::var_os("HOME").unwrap_or_default()).run()?.stdout;
    let kill_solver = kill_solver.env("PYTHON", python.trim_end()).env("PYTHONPATH", search);
    let kill_solver =
        kill_solver.env("OPENBLAS_NUM_THREADS", "2").env("OPENBLAS_THREAD_TIMEOUT", "4");
    let kill_solver = kill_solver.env("OMPI_MCA_hwloc_base_binding_policy", "none");
    run_kills(kill_solver.env("PROGRAM", source_dir().join("programs/whole/power.py")))
}

const PRELUDE: &str = r#"
    # start RANKS WORD...: a job in the background, once all its ranks are ready.
    start() {
        mpirun -n $1 --checkpoint-dir "$dir" "${@:2}" > out 2> err &
        await "[ \$(cat out printed.* 2> /dev/null | grep -c ready) = $1 ]"
    }
    suspend() { ompi-checkpoint --term $! > answer; status 75 wait $!; }
    # The ranks of the job in the background, if they are on this host.
    ranks() { for it in $(< /proc/$!/task/$!/children); do ! grep -qsz ^PMI_RANK= /proc/$it/environ || echo $it; done; }
    passed() { is $(grep -c 'passed on' out) $1; }
"#;

fn scripted(text: &str, program: PathBuf) -> Result<Job> {
    script(&[PRELUDE, text].concat(), program)
}

fn check(text: &str, name: &str) -> Result<()> {
    unprivileged(scripted(text, c(name)?)?).run()?.exited(0)
}

/// Runs the job without any of root's capabilities.
fn unprivileged(job: Job) -> Job {
    let words = ["setpriv", "--securebits=+noroot", "--bounding-set=-all", "--inh-caps=-all"];
    if nix::unistd::geteuid().is_root() { job.under(words) } else { job }
}

fn everything_comes_back() -> Result<()> {
    let text = r#"
        start 3 "$program"
        ompi-checkpoint $! > answer
        # Neither the untouched memory nor the libraries are stored.
        is "$(find "$dir" -name image -size +6M)" ''
        touch spoil; await '[ $(grep -c spoilt out) = 3 ]'; rm spoil
        kill -KILL $(ranks | tail -n 1)
        await 'grep -q "restarted from snapshot 0 in" err'
        is "$(tr '\0' + < /proc/$(ranks | sed -n 1p)/cmdline)" "$program+"

        # What has been restored is saved again.
        ompi-checkpoint $! > answer
        kill -KILL $!; status 137 wait $! 2> /dev/null
        touch go; restart; passed 3; said any 'snapshot 1'
        ! grep ready out
    "#;
    check(text, "keepsakes")
}

fn a_wrapper_s_redirection_and_limits_come_back() -> Result<()> {
    let text = r#"
        printf '#!/bin/bash\nulimit -s unlimited; exec "$1" > printed.$PMI_RANK 2>&1\n' > wrapper
        chmod +x wrapper; ulimit -Ss 1024
        start 2 ./wrapper "$program"
        ompi-checkpoint $! > answer
        touch spoil; await '[ $(cat printed.* | grep -c spoilt) = 2 ]'; rm spoil
        kill -KILL $(ranks | sed -n 1p); await 'grep -q "restarted from snapshot 0 in" err'
        touch go; wait $!
        is "$(head -qn 1 printed.* | xargs)" 'ready ready'
        cat printed.* > out; passed 2; ! grep spoilt out
    "#;
    check(text, "keepsakes")
}

/// A Rust program has the library linked into its own executable.
fn a_rust_program_comes_back() -> Result<()> {
    let text = r#"
        mpirun -n 2 "$program" > expected
        # So short a job may end before its first snapshot.
        until [ -n "$(last_stable 2> /dev/null)" ]; do
            mpirun -n 2 --checkpoint-dir "$dir" --checkpoint-every 0.001 "$program" > out 2> err
            said 0; cmp out expected
        done
        restart; cmp out expected
    "#;
    scripted(text, skein_tests::rust_example("heat")?)?.run()?.exited(0)
}

fn no_wait_is_cut_short() -> Result<()> {
    let text = r#"
        start 2 --checkpoint-every 0.02 "$program"
        saved() { await "[ 0\$(last_stable 2> /dev/null) -ge $1 ]"; }
        saved 10; sleep 1.2
        kill -KILL $(ranks | sed -n 1p); await 'grep -q "restarted from snapshot" err'
        saved $(($(last_stable) + 10))
        touch go; wait $!; passed 2; said 1
    "#;
    check(text, "sleepers")
}

fn a_write_that_waits_for_room_is_finished() -> Result<()> {
    let text = r#"
        mkfifo slow
        mpirun -n 1 --checkpoint-dir "$dir" --checkpoint-every 0.02 "$program" > slow 2> err &
        exec 3< slow
        await '[ 0$(last_stable 2> /dev/null) -ge 5 ]'
        is "$(wc -c <&3)" 50000000
        wait $!; said 0
    "#;
    check(text, "torrent")
}

/// `start` is a command that starts `restless`, which is then ended and resumed several times.
fn suspensions(start: &str) -> Result<()> {
    let text = r#"
        kill -USR1 $!; status 75 wait $!
        for hop in 1 2 3; do
            ompi-restart "$dir" > out 2> err &
            await 'grep -q resuming err'; sleep .2; suspend
        done
        touch go; restart; passed 2
    "#;
    check(&[start, text].concat(), "restless")
}

fn a_program_does_nothing_after_its_last_snapshot() -> Result<()> {
    suspensions(r#"start 2 --checkpoint-on-signal USR1 "$program" files"#)
}

fn a_last_snapshot_is_written_though_the_program_holds_malloc_s_lock() -> Result<()> {
    suspensions(r#"MALLOC_ARENA_MAX=1 start 2 --checkpoint-on-signal USR1 "$program" memory"#)
}

/// A time namespace shifts the monotonic clock, as a restart on a host with another uptime does.
fn the_clock_may_be_another() -> Result<()> {
    let text = r#"
        later() { unshare --time --fork --monotonic 1000000 "$@"; }
        later true 2> /dev/null || exit 77
        later mpirun -n 2 --report-pid pid --checkpoint-dir "$dir" "$program" > out 2> err &
        await '[ $(grep -c ready out) = 2 ]'
        ompi-checkpoint --term $(< pid) > answer; status 75 wait $!
        touch go; restart; passed 2
    "#;
    let outcome = scripted(text, c("keepsakes")?)?.run()?;
    if outcome.status.code() == Some(77) {
        return Err(skein_tests::missing("root, and a kernel with time namespaces"));
    }
    outcome.exited(0)
}

fn what_cannot_be_saved_is_named_and_the_job_goes_on() -> Result<()> {
    let text = r#"
        mpirun -n 2 --checkpoint-dir "$dir" "$program" > out 2> err &
        for thing in socket pipe eventpoll ptmx child timer_create MADV_DONTFORK vast port; do
            await "grep -qx $thing out"
            status 1 ompi-checkpoint --term $! 2> answer
            grep -E "rank 1.*$thing.*(cannot bring back|exceed)" answer
            await "grep -q $thing err"; touch $thing
        done
        await 'grep -qx nothing out'
        is "$(find "$dir" -name image)" ''
        suspend; touch nothing; restart; passed 2
    "#;
    check(text, "obstacles")
}

fn a_wrapper_must_exec() -> Result<()> {
    let text = r#"
        start 2 sh -c '"$0"; echo after' "$program"
        status 1 ompi-checkpoint $! 2> answer
        grep 'child of `sh`.*must end in exec' answer
        touch go; wait $!; passed 2
    "#;
    check(text, "keepsakes")
}

fn snapshots_go_on_after_the_store_has_failed() -> Result<()> {
    let text = r#"
        start 2 "$program"
        mkdir -p "$dir"; mv "$dir" away; touch "$dir"
        status 1 ompi-checkpoint $! 2> answer
        rm "$dir"; mv away "$dir"
        suspend; touch go; restart; passed 2
    "#;
    check(text, "keepsakes")
}

fn input_from_a_file_goes_on_where_it_was() -> Result<()> {
    let text = r#"
        printf 'first\nsecond\n' > input
        mpirun -n 1 --checkpoint-dir "$dir" "$program" reads < input > out 2> err &
        await 'grep -q ready out'
        suspend; touch go; restart; passed 1
    "#;
    check(text, "keepsakes")
}

fn what_has_changed_refuses_the_restart_and_nothing_is_touched() -> Result<()> {
    let text = r#"
        start 2 "$program"; suspend
        touch go
        state() { find "$dir"/*/0 home* -type f -exec cksum {} +; }
        # refused PATTERN: a restart says so, and changes no file.
        refused() {
            local before=$(state)
            status 1 restart; printed ''; said any "cannot be (restored|undone): .*$1"
            is "$(state)" "$before"
        }
        cp -p "$program" original
        printf x | dd of="$program" bs=1 seek=9000 conv=notrunc status=none; touch -r original "$program"
        refused 'the program, .* has changed'
        rm "$program"; refused 'the program, .* cannot be opened'
        cp original "$program"

        mv home1/appended kept; echo precious > home1/appended
        refused 'home1/appended, .* is not the file'; mv kept home1/appended
        echo 'precious' > home1/log; refused 'home1/log, .* rewritten'
        echo o > home1/log; refused 'home1/log, .* 2 bytes, and had 4'; echo one > home1/log
        mv home1/mapped kept; cp kept home1/mapped
        refused 'replaced.*home1/mapped'; mv kept home1/mapped
        exec 9< home1/flocked; flock 9; refused 'cannot lock .*home1/flocked'; exec 9<&-
        mv home1 moved; refused 'home1'; mv moved home1
        restart; passed 2
    "#;
    check(text, "keepsakes")
}

fn a_program_that_was_replaced_before_the_snapshot_comes_back() -> Result<()> {
    let text = r#"
        start 2 "$program" replaced
        rm "$program"; cp /bin/false "$program"
        suspend; touch go; restart; passed 2
    "#;
    check(text, "keepsakes")
}

/// Shell functions for programs such as the stencil, which run for `$steps`. `$!` is the running job.
const HOPS: &str = r#"
    saved() { last_stable 2> /dev/null || true; }
    # lasting RANKS FLAG...: finds the steps that take some time, and their result.
    lasting() {
        for ((steps = 50, took = 0; took < 1500; )); do
            steps=$((steps * 2)) began=$(date +%s%3N)
            mpirun -n "$@" "$program" $steps > expected
            took=$(($(date +%s%3N) - began))
        done
    }
    # The job in the background is ended with a snapshot, as soon as it can take one.
    hop() { await "ompi-checkpoint --term $! > answer 2> /dev/null"; status 75 wait $!; }
    again() { ompi-restart "$@" "$dir" > out 2> err & }
"#;

fn hops(text: &str, program: PathBuf) -> Result<Job> {
    Ok(scripted(&[HOPS, text].concat(), program)?.timeout(300))
}

fn a_job_goes_from_transport_to_transport() -> Result<()> {
    let text = r#"
        lasting 4
        mpirun -n 4 --checkpoint-dir "$dir" "$program" $steps > out 2> err &
        await "[ \$(ranks | wc -l) = 4 ]"; sleep .1; hop
        for btl in sm,self tcp,self tcp,self sm,self; do again --mca btl $btl; hop; done
        restart; cmp out expected

        rm -r "$dir"; lasting 4 --mca btl tcp,self
        mpirun -n 4 --mca btl tcp,self --checkpoint-dir "$dir" "$program" $steps > out 2> err &
        sleep .1; hop
        again --mca btl sm,self; hop
        restart; cmp out expected
    "#;
    hops(text, c("stencil")?)?.run()?.exited(0)
}

fn jobs_go_between_verbs_and_tcp() -> Result<()> {
    let text = r#"
        # hops PROGRAM STEPS BTL...: it is saved in the middle of its work on each transport.
        hops() {
            mpirun -n 2 "$1" $2 > expected
            rm -rf "$dir"; OMPI_MCA_btl=$3,self across 1 1 --checkpoint-dir "$dir" "$1" $2 > out 2> err &
            for btl in "${@:4}"; do
                until ompi-checkpoint $! || ! kill -0 $!; do sleep .1; done &> answer
                ompi-checkpoint --term $! > answer || :
                # A job that has finished before its last hop is run again with more steps.
                if wait $!; then cmp out expected; hops "$1" $((2 * $2)) "${@:3}"; return; else is $? 75; fi
                again --mca btl $btl,self
            done
            wait $!; cmp out expected
        }
        hops "$1" 150 openib tcp openib openib
        hops "$2" 300 openib openib
    "#;
    hops(text, c("stencil")?)?.arg(symmetric()?).timeout(900).in_verbs_vm()?.run()?.exited(0)
}

/// The tests of the calls know nothing of snapshots, and check their own results.
fn every_family_of_calls_hops_between_transports() -> Result<()> {
    let text = r#"
        hops=0
        for program; do
            rm -rf "$dir"; mpirun -n 3 --checkpoint-dir "$dir" "$program" > out 2> err &
            for btl in tcp,self sm,self tcp,self sm,self; do
                until ompi-checkpoint --term $! || ! kill -0 $!; do sleep .002; done &> answer
                wait $! && continue 2 || is $? 75
                hops=$((hops + 1)); again --mca btl $btl; sleep .03
            done
            wait $!
        done
        [ $hops -ge $# ]
    "#;
    let families = "coll_mixed coll_move coll_requests comm_inter comm_many io_patterns p2p_modes \
                    p2p_order threads_multiple win_data win_sync";
    let program = |name| compile(&format!("c/{name}.c"), Abi::Mpich);
    let programs = families.split(' ').map(program).collect::<Result<Vec<_>>>()?;
    hops(text, programs[0].clone())?.args(&programs[1..]).run()?.exited(0)
}

fn a_lost_host_s_ranks_move() -> Result<()> {
    let text = r#"
        printf '#!/bin/sh\necho $$ > pid.$PMI_RANK; echo began >&2; exec "./the program" $1\n' > solve
        chmod +x solve; hosts=(--host node0:2,node1:2,node2:1 --oversubscribe)
        lasting 5 "${hosts[@]}"
        mpirun "${hosts[@]}" --checkpoint-dir "$dir" --checkpoint-every 0.1 ./solve $steps > out 2> err &
        await '[ -n "$(saved)" ]'
        kill -KILL $(daemon 2)
        wait $!; cmp out expected; said 6 'node1.*restarted from snapshot'
        nothing-left
    "#;
    hops(text, c("stencil")?)?.on_cluster()?.run()?.exited(0)
}

fn a_job_goes_from_hosts_to_hosts() -> Result<()> {
    let text = r#"
        start 4 --host node0:4 "$program"; suspend
        printf '%s\n' node1:3 node2:1 > hosts
        ompi-restart --hostfile hosts "$dir" > out 2> err &
        await 'grep -q resuming err'; sleep .2; hop
        printf '%s\n' node2:4 > hosts
        touch go; restart --hostfile hosts; passed 4

        rm -r "$dir"; cp "$2" "$program"; lasting 4 --host node0:2,node1:2
        mpirun --host node0:2,node1:2 --checkpoint-dir "$dir" --checkpoint-every 0.1 "$program" $steps > out 2> err &
        await '[ -n "$(saved)" ]'; hop
        for hosts in 'node0:1 node1:2 node2:1' node2:4 'node1:3 node2:1'; do
            printf '%s\n' $hosts > hosts; again --hostfile hosts; hop
        done
        restart; cmp out expected
        nothing-left
    "#;
    hops(text, c("keepsakes")?)?.arg(c("stencil")?).on_cluster()?.run()?.exited(0)
}

fn ranks_that_share_a_heap_stay_together() -> Result<()> {
    let text = r#"
        lasting 4 --host node0:2,node1:2
        mpirun --host node0:2,node1:2 --checkpoint-dir "$dir" --checkpoint-every 0.1 "$program" $steps > out 2> err &
        await '[ -n "$(saved)" ]'; hop
        printf '%s max_slots=%s\n' node0 1 node1 1 node2 2 > hosts
        status 1 restart --hostfile hosts; said any 'rank 0 and the 1 that share memory'
        printf '%s\n' node1:1 node2:3 > hosts
        again --hostfile hosts; hop
        restart; cmp out expected
        nothing-left
    "#;
    hops(text, symmetric()?)?.on_cluster()?.run()?.exited(0)
}
