//! Exit statuses, signals, and what is left afterwards.

mod common;

use common::{prints, says};

#[test]
fn the_first_cause_gives_the_status_and_the_only_line() {
    let job = |deed| {
        format!("ulimit -c 0; mpirun -n 3 sh -c '[ $PMI_RANK = 1 ] && {deed}; exec sleep 999'")
    };
    says(&job("exit 3"), 3, &["rank 1", "status 3"]);
    says(&job("kill -SEGV $$"), 139, &["rank 1", "SIGSEGV"]);
}

#[test]
fn a_program_that_cannot_run_is_named() {
    assert_eq!(
        says("mpirun -n 1 echo ran : -n 2 ./absent", 127, &["./absent", "not found"]).stdout,
        ""
    );
    says("touch plain; mpirun -n 2 ./plain", 126, &["chmod +x"]);
    says(
        "echo '#!/absent' > s; chmod +x s; mpirun -n 1 sleep 999 : -n 1 ./s",
        126,
        &["rank 1", "#!"],
    );
}

#[test]
fn tolerated_failures_give_the_status_of_the_lowest_rank() {
    let script = "mpirun --mca orte_abort_on_non_zero_status 0 -n 1 sh -c 'sleep .5; echo late; exit 4' : -n 1 sh -c 'exit 5'";
    assert_eq!(says(script, 4, &["rank 0"]).stdout, "late\n");
}

#[test]
fn the_time_limit_gives_110() {
    says("mpirun --timeout 0.2 -n 2 sleep 999", 110, &["timed out"]);
    says("MPIEXEC_TIMEOUT=1 mpiexec -n 2 sleep 999", 110, &["timed out"]);
}

/// Starts two ranks in the background, as `$job`. Each runs `start`, which leaves a child
/// running, and waits for ever. The file `pids` lists all four processes.
fn waiting_job(start: &str) -> String {
    format!(
        r#"touch pids
        mpirun -n 2 sh -c '{start} printf "$$\n$!\n" >> pids; while :; do wait; done' & job=$!
        await '[ $(wc -l < pids) = 4 ]'"#
    )
}

const ALL_GONE: &str = r#"for pid in $(cat pids); do await "! running $pid"; done"#;

#[test]
fn killing_mpirun_leaves_no_descendant_and_no_file() {
    for start in ["sleep 999 &", "env -i sleep 999 &", "setsid sleep 999 &"] {
        let job = waiting_job(start);
        prints(
            &format!(
                "mkdir tmp; export TMPDIR=$PWD/tmp; {job}; disown; kill -KILL $job; {ALL_GONE}; ls -A tmp"
            ),
            "",
        );
    }
}

#[test]
fn ranks_get_sigterm_and_then_sigkill() {
    let job = waiting_job(r#"trap "" TERM; sleep 999 & trap "echo term" TERM;"#);
    let outcome = says(
        &format!("{job}; kill $job; wait $job; status=$?; {ALL_GONE}; exit $status"),
        143,
        &["SIGTERM"],
    );
    assert_eq!(outcome.stdout, "term\nterm\n");
}

#[test]
fn user_signals_are_passed_on() {
    let script = r#"touch out
        mpirun -n 2 sh -c 'trap "echo one" USR1; trap "echo two; exit 0" USR2; echo ready; while :; do sleep 999 & wait; done' > out &
        await '[ $(wc -l < out) = 2 ]'; kill -USR1 $!
        await '[ $(wc -l < out) = 4 ]'; kill -USR2 $!
        wait $! && uniq out"#;
    prints(script, "ready\none\ntwo");
}

#[test]
fn suspending_mpirun_suspends_the_ranks() {
    let script = r#"mpirun -n 1 sh -c 'echo $$ > pid; exec sleep 999' & job=$!; await '[ -s pid ]'
        stopped() { grep -q '^State:.T' /proc/$1/status; }
        kill -TSTP $job; await 'stopped $(cat pid) && stopped $job'
        kill -CONT $job; await '! stopped $(cat pid)'; kill -INT $job; wait $job"#;
    says(script, 130, &["SIGINT"]);
}

#[test]
fn background_children_finish_their_work() {
    let holds_output =
        "mpirun -n 1 sh -c '(until [ -s err ]; do sleep .05; done; echo late) &' 2> err";
    prints(&format!("{holds_output}; grep -c 'waiting for their background' err"), "late\n1");
    let detached =
        "mpirun -n 1 sh -c '(until [ -e go ]; do sleep .02; done; touch done) > log 2>&1 &'";
    prints(&format!("{detached}; touch go; await '[ -e done ]'"), "");
}

#[test]
fn a_failed_job_leaves_no_background_child() {
    let script = format!("mpirun -n 1 sh -c 'sleep 999 & echo $! > pids; exit 3'; {ALL_GONE}");
    says(&script, 0, &["status 3"]);
}
