//! A recovery or restart undoes what the job has done to files since its snapshot, or is refused.
//!
//! `kill_file_job` kills `programs/undo/shuffle.c` at random moments. The other programs there wait after
//! chosen steps, so that a script can take a snapshot, change a file or kill at a known point.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use skein_tests::outside::Package;
use skein_tests::{Abi, Job, Trial, compile, compile_with, prefix, source_dir, trial, trials};

use crate::recovery::{run_kills, script};

pub fn trials() -> Vec<Trial> {
    if !cfg!(target_arch = "x86_64") {
        return vec![trial("undo::all", || Err(skein_tests::missing("x86-64")))];
    }
    let mut trials = trials![
        watching_changes_no_result,
        kills_on_one_host,
        kills_with_snapshots_on_another_file_system,
        kills_on_three_hosts,
        kills_on_nfs,
        a_program_that_names_its_state_has_its_files_undone,
        another_job_s_lines_in_a_shared_log_stay,
        lines_added_to_an_input_that_fortran_has_open_stay,
        files_that_only_others_changed_stay,
        an_edited_file_refuses_the_restart_until_it_is_kept,
        a_program_that_names_its_state_is_never_refused,
        files_go_back_to_the_older_snapshot_if_the_newer_is_damaged,
        files_go_back_to_the_older_snapshot_if_the_newer_is_refused,
        what_is_undone_is_set_aside_whole,
        the_job_s_directory_goes_if_it_holds_nothing,
        the_limit_brings_a_new_snapshot,
        an_unwatched_job_resumes_only_from_its_last_moment,
        a_signal_fails_no_call_that_is_held,
        what_a_job_leaves_in_the_background_can_still_write,
        a_host_that_has_been_given_up_changes_no_more_files,
        a_snapshot_whose_output_has_been_taken_out_is_passed_over,
        a_restored_rank_s_children_can_print,
        a_deleted_link_does_not_count,
        a_name_that_nfs_hides_does_not_count,
        a_process_in_the_background_fails_the_snapshot,
        a_line_added_to_a_mapped_file_refuses,
        a_listing_goes_on_or_refuses,
        a_change_after_the_whole_job_was_killed_refuses,
        a_program_that_names_its_state_needs_no_old_input,
        fortran_s_direct_rewound_and_scratch_files,
        h5py_reopens_its_file_at_each_step,
    ];
    let habits = "update counter append shared rotate rewind scratch outputs input";
    trials.extend(habits.split(' ').map(|habit| {
        trial(format!("undo::habit_{habit}"), move || {
            check(&format!(r#"survives "$program" {habit}"#))
        })
    }));
    trials
}

/// A script in which `kill_file_job FILES SNAPSHOTS FLAG...` runs the tester. `cargo xtask soak` sets the
/// variables.
fn kill_file_job(text: &str, kills: u64, salt: u64) -> Result<Job> {
    const PRELUDE: &str = r#"
        tester=("$@")
        kill_file_job() { "${tester[@]}" "$1" "$2" mpirun --oversubscribe "${@:3}"; }
    "#;
    let number = |name, default| env::var(name).map_or(Ok(default), |value| value.parse());
    let (kills, seed) = (number("SKEIN_TEST_KILLS", kills)?, number("SKEIN_TEST_SEED", 0)?);
    let job = Job::script(&[PRELUDE, text].concat())?.arg(env!("CARGO_BIN_EXE_kill_file_job"));
    let job = job.args([kills, seed * 16 + salt].map(|number| number.to_string()));
    Ok(job.arg(compile("programs/undo/shuffle.c", Abi::Mpich)?).timeout(300 + 3 * kills))
}

/// This also shows that the tester's program leaves the same files and lines in every run.
fn watching_changes_no_result() -> Result<()> {
    run_kills(kill_file_job("kill_file_job files 'snap shots'", 0, 0)?)
}

fn kills_on_one_host() -> Result<()> {
    run_kills(kill_file_job("kill_file_job files 'snap shots'", 30, 1)?)
}

/// The journal cannot keep a file on another file system by a link or a rename, and must copy it.
fn kills_with_snapshots_on_another_file_system() -> Result<()> {
    let text = "mkdir other; mount -t tmpfs tmpfs other; kill_file_job files other/snapshots";
    run_kills(kill_file_job(text, 16, 2)?.isolated()?)
}

fn kills_on_three_hosts() -> Result<()> {
    run_kills(
        kill_file_job("kill_file_job files snapshots --host node1,node0,node2", 16, 3)?
            .on_cluster()?,
    )
}

/// Two hosts see the files and the snapshots at one path, each through a client of its own.
fn kills_on_nfs() -> Result<()> {
    let text = r#"
        cat > login << 'END'
#!/bin/sh
exec unshare --uts --mount sh -ec 'echo far > /proc/sys/kernel/hostname
    mount --bind /run/client1 /run/client0; exec sh'
END
        chmod +x login
        SERVER_VIEW=/run/export/files kill_file_job /run/client0/files /run/client0/snapshots \
            --host localhost:2,far:1 --mca plm_rsh_agent "$PWD/login" --mca btl_tcp_if_include lo
    "#;
    run_kills(kill_file_job(text, 24, 4)?.in_nfs_lab()?)
}

/// Shell functions for a job of two ranks that works in the directory `w`. `$!` is the running job.
const PRELUDE: &str = r#"
    seq 40 > in
    # fill: makes the files that are in `w` before a job.
    fill() { :; }
    fresh() { rm -rf w "$dir" hold.*; mkdir w; fill; }
    # expect COMMAND...: keeps what an undisturbed job leaves.
    expect() { fresh; mpirun -n 2 "$@" < in > expected.out; rm -rf expected; mv w expected; }
    as_expected() { diff -r w expected >&2; diff out expected.out >&2; }
    # begin COMMAND...: starts a job, which waits after steps 10, 20 and 30.
    begin() {
        fresh; touch hold.{10,20,30}; : > out
        mpirun -n 2 --checkpoint-dir "$dir" "$@" < in > out 2> err &
        reach 10
    }
    reach() { rm -f $(seq -f hold.%g $(($1 - 1))); await "grep -qx 'step $1' out"; }
    save() { ompi-checkpoint $! > answer; }
    ranks() { for it in $(cat /proc/$!/task/*/children); do ! grep -qsz ^PMI_RANK= /proc/$it/environ || echo $it; done; }
    kill_rank() { kill -KILL $(ranks | tail -n 1); }
    kill_mpirun() {
        local ranks=$(ranks) rank
        kill -KILL $!; status 137 wait $! 2> /dev/null
        for rank in $ranks; do await "[ ! -e /proc/$rank/cwd ]"; done
    }
    # recover FROM: kills a rank, and lets the job run to its end once it has been restarted from there.
    recover() {
        kill_rank; await "grep -q 'restarted from $1' err || ! kill -0 $! 2> /dev/null"
        rm hold.*; wait $!; said any "restarted from $1"
    }
    info() { ompi-restart --info "$dir" &> answer; }
    resume() { rm -f hold.*; ompi-restart "$@" "$dir" < in >> out 2> err; }
    # The files are the very same ones, and have not even been written again.
    state() { find w -printf '%p %i %m %T@\n' -type f -exec cksum {} + | sort; }
    # survives COMMAND...: it ends as if undisturbed after a snapshot, and after each kind of fault.
    survives() {
        expect "$@"
        begin "$@"; save; rm hold.*; wait $!; said 0; as_expected
        begin "$@"; save; reach 30; recover 'snapshot 0'; as_expected
        begin "$@"; reach 30; recover 'the beginning'; as_expected
        begin "$@"; save; reach 20; save; reach 30; kill_mpirun; resume; as_expected
    }
"#;

fn scripted(text: &str, program: PathBuf) -> Result<Job> {
    script(&[PRELUDE, text].concat(), program)
}

fn habits() -> Result<PathBuf> {
    compile("programs/undo/habits.c", Abi::Mpich)
}

fn check(text: &str) -> Result<()> {
    scripted(text, habits()?)?.run()?.exited(0)
}

fn check_fortran(text: &str) -> Result<()> {
    crate::fortran::require_compiler()?;
    let mpifort = prefix()?.join("bin/mpifort");
    let program = compile_with(&mpifort, "whole", "programs/undo/records.f90", &[])?;
    scripted(&["fill() { seq 40 > w/input; }\n", text].concat(), program)?.run()?.exited(0)
}

fn a_program_that_names_its_state_has_its_files_undone() -> Result<()> {
    check(r#"survives "$program" named counter append outputs"#)
}

fn another_job_s_lines_in_a_shared_log_stay() -> Result<()> {
    check(
        r#"
        expect "$program" shared counter
        begin "$program" shared counter; save; reach 20
        mpirun -n 1 sh -c 'echo theirs >> w/results.csv'
        reach 30; before=$(state)
        kill_rank; await "grep -q restarted err || ! kill -0 $! 2> /dev/null"; rm hold.*
        wait $! && exit 1
        said any 'w/results.csv'; is "$(grep -c 'restarted from' err)" 0; is "$(state)" "$before"

        resume --keep w/results.csv
        is "$(grep -c theirs w/results.csv)" 1; cmp w/count expected/count

        # A line from before the snapshot is in nobody's way.
        begin "$program" shared counter; echo theirs >> w/results.csv
        reach 20; save; reach 30; recover 'snapshot 0'
        sed -i '10a theirs' expected/results.csv; as_expected
        "#,
    )
}

fn lines_added_to_an_input_that_fortran_has_open_stay() -> Result<()> {
    check_fortran(
        r#"
        expect "$program"
        begin "$program"; save; reach 30
        echo 41 | tee -a w/input >> expected/input
        recover 'snapshot 0'; as_expected
        "#,
    )
}

fn files_that_only_others_changed_stay() -> Result<()> {
    check(
        r#"
        fill() { echo old | tee w/edited w/deleted > w/renamed; }
        meddle() { (cd $1; echo new > edited; rm deleted; mv renamed moved; mkdir made; echo new > made/file); }
        expect "$program" outputs counter; meddle expected
        begin "$program" outputs counter; save; reach 30; meddle w
        recover 'snapshot 0'; as_expected
        "#,
    )
}

fn an_edited_file_refuses_the_restart_until_it_is_kept() -> Result<()> {
    check(
        r#"
        expect "$program" counter outputs
        # The edits are one that lengthens, one in place, and one that replaces the file.
        for edit in 'echo mine >> w/output.25' 'echo -n mine 1<> w/output.25' 'sed -i s/line/mine/ w/output.25'; do
            begin "$program" counter outputs; save; reach 30; kill_mpirun
            before=$(state); info; is "$(state)" "$before"
            eval "$edit"; before=$(state); cp out printed
            status 1 info; grep -q w/output.25 answer
            status 1 resume; said any w/output.25; is "$(grep -c 'restarted from' err)" 0
            is "$(state)" "$before"; cmp out printed
        done

        expect "$program" counter append
        begin "$program" counter append; save; reach 30; kill_mpirun
        echo mine >> w/appended; { cat w/appended; tail -n 30 expected/appended; } > kept
        status 1 resume; said any w/appended
        resume --keep w/appended
        mv kept expected/appended; as_expected
        "#,
    )
}

fn a_program_that_names_its_state_is_never_refused() -> Result<()> {
    check(
        r#"
        expect "$program" named counter append
        begin "$program" named counter append; save; reach 30
        echo mine >> w/appended; { cat w/appended; tail -n 30 expected/appended; } > kept
        recover 'snapshot 0'; said any w/appended
        mv kept expected/appended; as_expected
        "#,
    )
}

fn files_go_back_to_the_older_snapshot_if_the_newer_is_damaged() -> Result<()> {
    check(
        r#"
        habits=("$program" update counter append rotate rewind scratch outputs)
        twice() { begin "${habits[@]}"; save; reach 20; save; reach 30; }
        expect "${habits[@]}"
        twice; truncate -s 10 "$dir"/*/1/opal_snapshot_1.ckpt/image
        recover 'snapshot 0'; as_expected
        twice; kill_mpirun; resume --seq 0; as_expected
        "#,
    )
}

/// The program has the file `table` open only in the newer snapshot.
fn files_go_back_to_the_older_snapshot_if_the_newer_is_refused() -> Result<()> {
    check(
        r#"
        fill() { echo 7 > w/table; }
        expect "$program" consult counter append
        fill() { echo 12345 > w/table; }
        twice() { begin "$program" consult counter append; save; reach 20; save; reach 30; echo 7 > w/table; }
        twice; recover 'snapshot 0'; said any w/table
        is "$(grep -c 'restarted from' err)" 1; as_expected
        twice; kill_mpirun; resume; said any w/table; as_expected
        "#,
    )
}

fn what_is_undone_is_set_aside_whole() -> Result<()> {
    check(
        r#"
        begin "$program" outputs rewind counter append; save; reach 30; cp -r w lost
        recover 'snapshot 0'; is "$(grep -c 'set aside in' err)" 1
        aside=$(echo "$PWD/$dir"/*/undone/*); said any "set aside in .*${aside#"$PWD"}"
        for name in output.{11..30} rows count; do cmp lost/$name "$aside$PWD/w/$name"; done
        is "$(tail -n 20 "$aside$PWD/w/appended" | tr -d '\0')" "$(tail -n 20 lost/appended)"
        [ ! -e "$aside$PWD/w/output.10" ]

        # With nothing to undo there is no such line.
        begin "$program" outputs; save; recover 'snapshot 0'
        is "$(grep -c 'set aside in' err)" 0
        "#,
    )
}

fn the_job_s_directory_goes_if_it_holds_nothing() -> Result<()> {
    check(
        r#"
        begin "$program" append; job=$(echo "$dir"/*.ckpt); [ -d "$job" ]
        rm hold.*; wait $!; [ ! -e "$job" ]
        begin "$program" append; recover 'the beginning'
        is "$(cat "$dir"/*/undone/*"$PWD/w/appended" | wc -l)" 10
        "#,
    )
}

/// Each step rewrites 200,000 bytes, so the limit is passed between steps 10 and 20.
fn the_limit_brings_a_new_snapshot() -> Result<()> {
    check(
        r#"
        fill() { for step in {1..40}; do yes $step | head -c 200000 > w/old.$step; done; }
        saved() { last_stable 2> /dev/null || true; }
        expect "$program" bulk
        begin --mca sstore_base_undo_limit 3000000 "$program" bulk; is "$(saved)" ''
        reach 20; await '[ -n "$(saved)" ]'
        reach 30; recover snapshot; as_expected
        begin "$program" bulk; reach 30; recover 'the beginning'; as_expected
        "#,
    )
}

fn an_unwatched_job_resumes_only_from_its_last_moment() -> Result<()> {
    check(
        r#"
        unwatched=(--mca sstore_base_watch_files 0 "$program" update append)
        expect "$program" update append
        begin "${unwatched[@]}"; said 1 watch
        save; reach 30; before=$(state)
        kill_rank; await "grep -q restarted err || ! kill -0 $! 2> /dev/null"; rm hold.*
        wait $! && exit 1
        is "$(grep -c 'restarted from' err)" 0
        status 1 info
        status 1 resume; is "$(state)" "$before"

        begin "${unwatched[@]}"; ompi-checkpoint --term $! > answer; status 75 wait $!
        resume; as_expected

        # Once the job has gone on from that snapshot, its files may have changed again.
        begin "${unwatched[@]}"; ompi-checkpoint --term $! > answer; status 75 wait $!
        ompi-restart "$dir" < in >> out 2> err &
        reach 30; kill_mpirun; before=$(state)
        status 1 resume; is "$(state)" "$before"
        "#,
    )
}

fn a_signal_fails_no_call_that_is_held() -> Result<()> {
    let program = compile("programs/undo/interrupted.c", Abi::Mpich)?;
    scripted(r#"mpirun -n 1 --checkpoint-dir "$dir" "$program""#, program)?.run()?.exited(0)
}

fn what_a_job_leaves_in_the_background_can_still_write() -> Result<()> {
    check(
        r#"
        late='until [ -e go ]; do sleep .01; done; echo late > draft; mv draft left'
        mpirun -n 1 --checkpoint-dir "$dir" sh -c "($late) > /dev/null 2>&1 &" | cat
        touch go; await '[ -e left ]'; is "$(cat left)" late
        await '! grep -qsx skein-listener /proc/[0-9]*/comm'
        "#,
    )
}

/// The script raises the journal's fence, as a restart on other hosts does to bar the old hosts.
fn a_host_that_has_been_given_up_changes_no_more_files() -> Result<()> {
    check(
        r#"
        mpirun -n 1 --checkpoint-dir "$dir" sh -c 'while echo line >> log; do sleep .01; done; sleep 999' 2> err &
        await '[ -s log ]'
        echo 1000 > "$(echo "$dir"/*/journal/fence)"
        status 1 wait $!; said any 'restarted elsewhere'
        "#,
    )
}

fn a_snapshot_whose_output_has_been_taken_out_is_passed_over() -> Result<()> {
    check(
        r#"
        expect "$program" counter append
        begin "$program" counter append; save; reach 20; save; reach 30; kill_mpirun
        touch hold.15; ompi-restart --seq 0 "$dir" < in >> out 2> err &
        await 'grep -q "set aside" err'; await "grep -qx 'step 15' out"; kill_mpirun
        status 1 resume --seq 1; said any 'taken output out of .*/out'
        resume; said any 'snapshot 1 is passed over'; as_expected
        "#,
    )
}

fn a_restored_rank_s_children_can_print() -> Result<()> {
    check(r#"echo 'echo child $1' > script; survives "$program" shell"#)
}

fn a_deleted_link_does_not_count() -> Result<()> {
    check(
        r#"
        fill() { echo old > w/one; ln w/one w/other; }
        echo 'case $1 in 15) rm w/other; echo new >> w/one;; 16|35) stat -c %h w/one;; esac' > script
        survives "$program" shell
        "#,
    )
}

/// NFS keeps a deleted name of an open file as a hidden link, which goes when the file is closed.
fn a_name_that_nfs_hides_does_not_count() -> Result<()> {
    let text = r#"
        program=$(realpath "$program"); cp in /run/client0; cd /run/client0
        fill() { echo one > w/one; ln w/one w/other; echo two > w/two; ln w/two w/second; }
        echo '[ $1 = 15 ] || exit 0; { rm w/one; rm w/other; } < w/one
            perl -e "rename qw(w/two), qw(w/second)"; rm w/second; ln w/two w/third; rm w/third; stat -c %h w/two' > script
        expect "$program" shell
        begin "$program" shell; save; reach 30; recover 'snapshot 0'; as_expected
    "#;
    scripted(text, habits()?)?.in_nfs_lab()?.run()?.exited(0)
}

fn a_process_in_the_background_fails_the_snapshot() -> Result<()> {
    check(
        r#"
        echo '[ $1 != 5 ] || (until [ -e go ]; do sleep .01; done; echo late > w/late) &' > script
        begin "$program" shell
        status 1 ompi-checkpoint $! 2> answer; grep -q 'in the background' answer
        touch go; await 'save 2> /dev/null'; reach 30; recover snapshot; is "$(cat w/late)" late
        "#,
    )
}

fn a_line_added_to_a_mapped_file_refuses() -> Result<()> {
    check(
        r#"
        fill() { echo 7 > w/table; }
        survives "$program" mapped
        begin "$program" mapped; save; reach 30; echo mine >> w/table; kill_mpirun
        status 1 resume; said any w/table; is "$(xargs < w/table)" '7 mine'
        "#,
    )
}

/// tmpfs gives an entry that is made again a new place in its directory.
fn a_listing_goes_on_or_refuses() -> Result<()> {
    let text = r#"
        mkdir queue; mount -t tmpfs tmpfs queue
        fill() { ln -s ../queue w; rm -f queue/*; (cd queue; seq $entries | xargs touch); }
        entries=3500
        begin "$program" listing; save; reach 30; kill_mpirun; before=$(ls queue)
        status 1 resume; said any 'part way through listing .*/queue'; is "$(ls queue)" "$before"

        # Here the kernel has given all entries by the snapshot, and the last are in the program's buffer.
        entries=1100
        expect "$program" listing
        begin "$program" listing; save; reach 30; recover 'snapshot 0'; cmp out expected.out
    "#;
    scripted(text, habits()?)?.isolated()?.run()?.exited(0)
}

/// The keeper (the leader of the ranks' process group) is killed too, so nothing seals the log.
fn a_change_after_the_whole_job_was_killed_refuses() -> Result<()> {
    check(
        r#"
        echo '[ $1 != 15 ] || while true; do echo $1 > w/scratch; rm w/scratch; touch busy; done' > script
        begin --keep-file busy "$program" shell; save; rm hold.*; await '[ -e busy ]'
        keeper=$(ps -o pgid= $(ranks | head -n 1) | xargs)
        kill -STOP $keeper; kill -KILL -- $! -$keeper; status 137 wait $! 2> /dev/null
        await "! kill -0 -- -$keeper 2> /dev/null"; sleep 1
        echo mine > w/scratch
        status 1 info; status 1 resume; said any w/scratch; is "$(cat w/scratch)" mine
        "#,
    )
}

fn a_program_that_names_its_state_needs_no_old_input() -> Result<()> {
    check(
        r#"
        expect "$program" named append
        begin "$program" named append; save; reach 30; kill_mpirun; rm in hold.*
        ompi-restart "$dir" < /dev/null >> out 2> err; said any "this command's input"; as_expected
        "#,
    )
}

fn fortran_s_direct_rewound_and_scratch_files() -> Result<()> {
    check_fortran(r#"survives "$program""#)
}

fn h5py_reopens_its_file_at_each_step() -> Result<()> {
    let python = Package::H5pyPetsc.prefix()?.join("bin/python");
    let job =
        scripted(r#"survives "$2" "$program""#, source_dir().join("programs/undo/reopen.py"))?;
    job.arg(python).env("OPENBLAS_NUM_THREADS", "1").timeout(300).isolated()?.run()?.exited(0)
}
