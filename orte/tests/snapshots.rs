//! Jobs that take snapshots. Started as `$SELF rank STEP...`, this program is one of their ranks.

mod common;

use std::time::Duration;

use libtest_mimic::{Arguments, Trial};
use opal::help::Result;
use opal::mca::Settings;
use orte::client::Client;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let Some((first, steps)) = arguments.split_first()
        && first == "rank"
    {
        return rank(steps).unwrap();
    }
    macro_rules! trials {
        ($($test:ident),+ $(,)?) => {
            vec![$(Trial::test(stringify!($test), || { $test(); Ok(()) })),+]
        };
    }
    let trials = trials![
        the_last_snapshot_is_stable_when_mpirun_exits,
        a_period_makes_snapshots_due,
        parameters_choose_the_place,
        the_directory_lasts_from_the_launch_for_as_long_as_it_holds_something,
        a_new_job_says_how_to_resume_the_old,
        trouble_is_told_once_and_the_job_lives,
        a_signal_ends_the_job_after_a_snapshot,
        the_tool_takes_lists_and_ends,
        the_tool_says_why_it_cannot,
        only_a_ranks_first_program_takes_part,
        a_killed_job_goes_on_from_its_last_good_snapshot,
        a_job_with_no_good_snapshot_does_not_start_anew,
        bad_flags_are_named,
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

/// A rank's state is its rank and the number of times that it has saved.
fn rank(steps: &[String]) -> Result<()> {
    let client = Client::start(&Settings::load()?)?;
    let rank = client.job().name().rank as u8;
    let say = |line: &str| (rank == 0).then(|| println!("{line}"));
    let Some(checkpointer) = client.checkpointer() else {
        say("no snapshots");
        return client.finalize();
    };
    let mut state = [rank, 0];
    if let Some(saved) = checkpointer.saved()? {
        saved.read("state", &mut state)?;
        assert_eq!(state[0], rank);
        checkpointer.restored();
        say(&format!("restored {}", state[1]));
    }
    let is_restored = state[1] > 0;
    checkpointer.prepare(state.len());
    let mut save = || {
        state[1] += 1;
        checkpointer.save(&[("state", &state), ("empty", &[])])
    };
    for step in steps {
        match step.as_str() {
            "save" => assert!(save()),
            "fail" => assert!(!save()),
            "refuse" if rank == 0 => checkpointer.refuse("a message is unreceived"),
            "refuse" => {}
            "ready" => std::fs::write("ready", "").unwrap(),
            "pid" => std::fs::write(format!("pid.{rank}"), std::process::id().to_string()).unwrap(),
            // The first time, the process waits here to be killed.
            "victim" if !is_restored => std::thread::sleep(Duration::from_secs(999)),
            "victim" => {}
            "await" => loop {
                client.put("due", &[checkpointer.is_due().into()])?;
                client.fence()?;
                if client.get(0, "due")? == Some(vec![1]) {
                    break;
                }
                std::thread::sleep(Duration::from_millis(5));
            },
            _ => panic!("there is no step {step}"),
        }
    }
    client.finalize()
}

/// `job` runs two ranks in the shell's place. `other` makes them two hosts, through a mock `ssh`.
const PRELUDE: &str = r#"
    for name in ompi-checkpoint orted; do ln $PREFIX/bin/mpirun $PREFIX/bin/$name; done
    job() { exec mpirun -n 2 --oversubscribe --timeout 60 "$@"; }
    resume() { (job --sstore-load "$1:$(ls "$1"):local:::$2" $SELF rank "${@:3}"); }
    other() {
        printf '#!/bin/sh\nexec /bin/sh\n' > login; chmod +x login
        echo --host localhost,far --mca plm_rsh_agent $PWD/login --mca btl_tcp_if_include lo
    }
"#;

#[track_caller]
fn prints(script: &str, expected: &str) {
    common::prints(&[PRELUDE, script].concat(), expected);
}

#[track_caller]
fn says(script: &str, status: i32, parts: &[&str]) -> String {
    common::says(&[PRELUDE, script].concat(), status, parts).stdout
}

fn the_last_snapshot_is_stable_when_mpirun_exits() {
    for hosts in ["", "$(other)"] {
        let script = format!(
            "(job {hosts} --checkpoint-dir 'a: b ' $SELF rank save save save)
            resume 'a: b ' 2 save; resume 'a: b ' 3"
        );
        prints(&script, "restored 3\nrestored 4");
    }
}

fn a_period_makes_snapshots_due() {
    prints(
        "(job --checkpoint-dir d --checkpoint-every 0.05 $SELF rank await save await save)
        resume d 1",
        "restored 2",
    );
}

fn parameters_choose_the_place() {
    prints("job $SELF rank", "no snapshots");
    prints("(job --checkpoint-dir d $SELF rank); test ! -e d/*", "");
    prints(
        "job -am ft-enable-cr $SELF rank save & wait; ls ~/ompi_global_snapshot_$!.ckpt/0 | grep -c opal",
        "2",
    );
    let named = "(job --mca snapc_base_global_snapshot_dir d \
                 --mca sstore_base_global_snapshot_ref mine $SELF rank save)";
    says(&format!("{named}; test -d d/mine/0 && {named}"), 1, &["d/mine exists", "ompi-restart"]);
}

fn the_directory_lasts_from_the_launch_for_as_long_as_it_holds_something() {
    for (flags, base) in [("--checkpoint-dir a/b", "a/b"), ("--enable-recovery", ".")] {
        let job = |deed| format!("(job {flags} sh -c 'cd {base}/ompi_global_*.ckpt && {deed}')");
        prints(&format!("{} && ls", job("mkdir -p journal")), "");
        prints(&format!("{} 2> /dev/null; echo $?; ls", job("exit 3")), "3");
        prints(&format!("{} && test -d {base}/*/undone", job("mkdir -p undone")), "");
    }
    prints("mkdir d; (job --checkpoint-dir d true); ls . d", ".:\nd\n\nd:");
    prints("job ls", "");
}

fn a_new_job_says_how_to_resume_the_old() {
    let script = "for _ in 1 2; do (job --checkpoint-dir d $SELF rank save); done; ls d | wc -l";
    assert_eq!(says(script, 0, &["new job", "ompi-restart --rerun /"]), "2\n");
}

fn trouble_is_told_once_and_the_job_lives() {
    let script = "job --checkpoint-dir d $SELF rank refuse save refuse refuse save";
    says(script, 0, &["refused: a message is unreceived"]);
    prints(
        "touch file; (job --checkpoint-dir file/d $SELF rank fail fail fail 2> said) && cut -c-21 said",
        "mpirun: cannot write \nmpirun: a snapshot fa",
    );
    // The limit stands for a full disk under one rank. The job was to end, and goes on instead.
    let script = "mpirun --oversubscribe --checkpoint-dir d --checkpoint-on-signal USR1 \
        -n 1 $SELF rank ready await fail : -n 1 sh -c 'ulimit -f 0; exec $SELF rank await fail' &
        await 'test -e ready'; kill -USR1 $!; wait $! && test ! -e d/*/0";
    says(script, 0, &["a snapshot failed", "rank 1"]);
}

fn a_signal_ends_the_job_after_a_snapshot() {
    for (hosts, signal) in [("", "TERM"), ("$(other)", "USR1"), ("$(other)", "XCPU")] {
        let script = format!(
            "job {hosts} --checkpoint-dir d --checkpoint-on-signal {signal} \
                $SELF rank save ready await save unreachable &
            await 'test -e ready'; kill -{signal} $!; wait $!; echo $?; resume d 1"
        );
        let stdout = says(&script, 0, &[signal, "after snapshot 1", "ompi-restart /"]);
        assert_eq!(stdout, "75\nrestored 2\n");
    }
}

fn the_tool_takes_lists_and_ends() {
    for hosts in ["", "$(other)"] {
        let script = format!(
            "job {hosts} --checkpoint-dir d $SELF rank await save await save await save unreachable &
            tool() {{ ompi-checkpoint \"$@\" | sed \"s/_$!/_PID/\"; }}
            tool $!; tool --status $! | wc -l; tool --list $!; tool --term $!; wait $!; echo $?
            tool -l --mca sstore_base_global_snapshot_dir d | grep -c ',2]'"
        );
        let name = "ompi_global_snapshot_PID.ckpt";
        assert_eq!(
            says(&script, 0, &["--term ended the job after snapshot 2"]),
            format!(
                "Snapshot Ref.:   0 {name}\n5\nSnapshot Ref.: {name}\t[0,1]\n\
                 Snapshot Ref.:   2 {name}\n75\n1\n"
            )
        );
    }
}

fn the_tool_says_why_it_cannot() {
    let ask =
        "2> /dev/null & ompi-checkpoint $!; status=$?; kill $! 2> /dev/null; wait; exit $status";
    says(&format!("job sleep 60 {ask}"), 1, &["no checkpoint directory"]);
    says(&format!("job --checkpoint-dir d $SELF rank await {ask}"), 1, &["ended before"]);
    says(&format!("job --checkpoint-dir d $SELF rank await refuse {ask}"), 1, &["unreceived"]);
    says(&format!("sleep 60 {ask}"), 1, &["(sleep) runs no job"]);
    says("ompi-checkpoint 99999999", 1, &["no process 99999999"]);
    says("ompi-checkpoint --term", 1, &["no job is named"]);
    says("ompi-checkpoint mpirun", 1, &["no process id"]);
}

fn only_a_ranks_first_program_takes_part() {
    let script = "job --checkpoint-dir d sh -c '$SELF rank save; $SELF rank save'";
    assert_eq!(says(script, 0, &["only the first MPI program"]), "no snapshots\n");
}

/// Kills rank 1 of a job that has two snapshots, after `meanwhile`.
fn killed(hosts: &str, meanwhile: &str) -> common::Outcome {
    common::run(&format!(
        "{PRELUDE} job {hosts} --checkpoint-dir 'a b' $SELF rank pid save save victim &
        await 'test -s pid.0 -a -s pid.1 && test -e a*/*/1/manifest.data'
        damage() {{ printf xx > a*/*/$1/opal_snapshot_0.ckpt/image; }}
        {meanwhile}; kill -KILL $(< pid.1); wait $!"
    ))
}

fn a_killed_job_goes_on_from_its_last_good_snapshot() {
    for hosts in ["", "$(other)"] {
        let outcome = killed(hosts, ":");
        assert_eq!((outcome.status, &*outcome.stdout), (0, "restored 2\n"), "{outcome:?}");
        let is_told = outcome.stderr.contains("(SIGKILL); restarted from snapshot 1 in ");
        assert!(is_told && outcome.stderr.ends_with("(restart 1 of 3)\n"), "{outcome:?}");
    }
    let outcome = killed("", "damage 1");
    assert_eq!((outcome.status, &*outcome.stdout), (0, "restored 1\n"), "{outcome:?}");
    assert!(outcome.stderr.starts_with("mpirun: snapshot 1 is damaged"), "{outcome:?}");
    assert!(outcome.stderr.contains("restarted from snapshot 0"), "{outcome:?}");
}

fn a_job_with_no_good_snapshot_does_not_start_anew() {
    for meanwhile in ["damage 0; damage 1", "mv a* elsewhere"] {
        let outcome = killed("", meanwhile);
        assert_eq!((outcome.status, &*outcome.stdout), (137, ""), "{outcome:?}");
        assert!(outcome.stderr.contains("(SIGKILL); cannot restart the job: "), "{outcome:?}");
    }
}

fn bad_flags_are_named() {
    says("job --checkpoint-every 5 true", 1, &["add --checkpoint-dir"]);
    says("job --checkpoint-dir '' true", 1, &["--checkpoint-dir", "empty"]);
    says("job --checkpoint-dir d --checkpoint-every soon true", 1, &["-every", "\"soon\""]);
    says("job --checkpoint-dir d --checkpoint-on-signal KILL true", 1, &["KILL", "USR1"]);
    says("job --sstore-load d true", 1, &["--sstore-load", "ompi-restart"]);
}
