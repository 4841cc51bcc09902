//! Restarts after a fault, on one host and from the beginning.

mod common;

use common::{prints, run, says};

/// `fates N` lets the first N attempts read `die` from a named pipe, and the next one `live`. Ranks
/// leave notes in another, which `notes` prints. Unlike files, pipes stay as they are in a recovery.
const PIPES: &str = "
    mkfifo fates notes; exec 7<> fates 8<> notes
    fates() { for _ in $(seq $1); do echo die; done >&7; echo live >&7; }
    notes() { echo end >&8; sed '/^end$/Q' <&8; }
";

/// A job of three ranks, in which rank 1 does `deed` in the first `times` attempts.
fn job(flags: &str, times: u32, deed: &str) -> String {
    format!(
        "{PIPES} ulimit -c 0; fates {times}; mpirun -n 3 {flags} sh -c '
            if [ $PMI_RANK = 1 ]; then
                echo $SKEIN_JOB_KEY > notes; read fate < fates; [ $fate = die ] && {deed}; touch done
            fi
            until [ -e done ]; do sleep .02; done'"
    )
}

#[test]
fn a_killed_or_crashed_rank_restarts_the_job() {
    let parts = ["rank 1", "SIGKILL", "restarted from the beginning in ", "restart 1 of 1"];
    says(&job("--max-restarts 1", 1, "kill -KILL $$"), 0, &parts);
    says(&job("--enable-recovery", 1, "kill -SEGV $$"), 0, &["SIGSEGV", "restart 1 of 3"]);
    let alone = "fates 1; mpirun -n 1 --enable-recovery sh -c \
                 'read fate < fates; [ $fate = live ] || kill -9 $$'";
    says(&[PIPES, alone].concat(), 0, &["rank 0", "restart 1 of 3"]);
}

#[test]
fn restarts_are_counted_and_each_has_its_own_key() {
    let script =
        job("--max-restarts 2", 9, "kill -KILL $$") + "; echo $? $(notes | sort -u | wc -l)";
    let outcome = run(&script);
    assert_eq!(outcome.stdout, "137 3\n", "{outcome:?}");
    let lines = Vec::from_iter(outcome.stderr.lines());
    assert!(lines.len() == 3 && lines[2].contains("giving up after 2 restarts"), "{outcome:?}");
}

#[test]
fn what_is_deliberate_is_not_retried() {
    says(&job("--enable-recovery", 1, "exit 3"), 3, &["status 3"]);
    says(&job("--enable-recovery --timeout 0.3", 1, "sleep 999"), 110, &["timed out"]);
    says(&job("--enable-recovery", 1, "kill -TERM $PPID && sleep 999"), 143, &["SIGTERM"]);
    says(&job("--enable-recovery", 1, "kill -USR1 $PPID && sleep 999"), 138, &["SIGUSR1"]);
    says(&job("--max-restarts 2 --disable-recovery", 1, "kill -KILL $$"), 137, &["SIGKILL"]);
    says("mpirun --max-restarts -1 true", 1, &["--max-restarts", "0 or more"]);
}

#[test]
fn the_new_attempt_has_the_same_input_and_files_and_no_survivors() {
    let script = r#"fates 1; cat > rank <<'END'
            read fate < fates
            if [ $fate = live ]; then cat; echo second; exit; fi
            read line; echo $line
            env -i sleep 999 & echo $! > notes
            setsid sleep 999 & echo $! > notes
            kill -KILL $$
END
        printf 'first\nrest\n' | mpirun -n 1 --enable-recovery -outfile-pattern out sh rank 2> said
        for pid in $(notes); do await "! running $pid"; done; cat out"#;
    prints(&[PIPES, script].concat(), "first\nrest\nsecond");
}

#[test]
fn a_rank_that_kills_its_whole_group_is_restarted_too() {
    says(&job("--enable-recovery", 1, "kill -KILL 0"), 0, &["rank 0", "restart 1 of 3"]);
}

#[test]
fn the_phases_can_be_timed() {
    let outcome = run(&job("--enable-recovery --mca errmgr_autor_timing 1", 1, "kill -KILL $$"));
    let times = outcome.stderr.lines().nth(1).unwrap_or_default();
    for phase in ["setup", "terminate", "rebuild", "restart", "finish"] {
        assert!(times.contains(&format!("{phase} ")), "{outcome:?}");
    }
}
