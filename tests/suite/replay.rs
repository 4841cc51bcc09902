//! Standard input and output across recoveries and restarts, with `tests/programs/copier.c`.

use anyhow::Result;
use skein_tests::{Abi, Job, Trial, compile, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        a_recovery_reads_and_writes_each_line_once,
        a_fault_before_the_first_snapshot_begins_the_streams_anew,
        a_restart_goes_on_in_the_input_and_appends_each_line_once,
        the_reader_may_be_on_another_host,
        every_rank_has_its_own_place_in_the_input,
        a_restart_takes_an_unfinished_pipe_again_or_its_rest,
        a_changed_input_file_refuses_the_restart,
        input_past_the_limit_refuses_the_restart,
        input_that_no_rank_reads_stays_in_its_pipe,
        the_lines_of_others_stay,
        the_ranks_own_files_have_each_line_once,
        a_line_marks_the_repetition_in_a_pipe,
        an_inherited_descriptor_gets_its_offset_back,
        an_inherited_pipe_that_was_read_refuses_the_restart,
        what_is_typed_is_read_once,
        a_busy_neighbour_loses_no_line,
        random_kills_lose_and_repeat_nothing,
    ]
}

const PRELUDE: &str = r#"
    kinds=named; [ $(uname -m) != x86_64 ] || kinds='whole named'
    # The stretches between the holds are longer than a pipe and a piece of input.
    { echo title; seq 60000; echo hold a; seq 60001 120000; echo hold b; seq 120001 130000; } > input
    wanted() { sed "1d; s/^/$1 /" input; echo "$1 copied $(($(wc -l < input) - 1)) lines of title"; }
    wanted 0 > wanted
    printf '#!/bin/sh\nexec /bin/sh\n' > login; chmod +x login
    far="--host far,localhost --mca plm_rsh_agent $PWD/login --mca btl_tcp_if_include lo"
    fresh() { rm -rf "$dir" a b; : > out; : > err; }
    copier() { exec mpirun -n 2 --oversubscribe --timeout 100 --checkpoint-dir "$dir" "$@"; }
    reached() { await "grep -qs 'hold $1' ${2:-out}"; }
    snapshot() { ompi-checkpoint $! > answer; }
    # A snapshot at the first hold, and then on to the second.
    advance() { reached a $1; snapshot; touch a; reached b $1; }
    descendants() { for it in $(cat /proc/$1/task/*/children 2> /dev/null); do echo $it; descendants $it; done; }
    kill_rank() {
        for it in $(descendants $!); do
            if [ "$(readlink /proc/$it/exe)" = "$PWD/the program" ]; then kill -KILL $it || :; return; fi
        done
        return 1
    }
    recover() { kill_rank; await "grep -qs 'restarted from' ${1:-err}"; touch a b; wait $!; }
    kill_job() {
        local all=$(descendants $!); kill -KILL $!; wait $! 2> /dev/null || :
        for it in $all; do await "! grep -qs '^State:.[^Z]' /proc/$it/status"; done
        touch a b
    }
    # from file|pipe WORD...: a job in the background, with the input from there.
    from() {
        if [ $1 = file ]; then copier "${@:2}" < input & else cat input | copier "${@:2}" & fi
    }
"#;

fn script(text: &str) -> Result<Job> {
    let program = compile("programs/copier.c", Abi::Mpich)?;
    Ok(crate::recovery::script(&[PRELUDE, text].concat(), program)?.timeout(180))
}

fn check(text: &str) -> Result<()> {
    script(text)?.run()?.exited(0)
}

fn a_recovery_reads_and_writes_each_line_once() -> Result<()> {
    check(
        r#"for kind in $kinds; do for source in file pipe; do
            fresh; from $source "$program" $kind > out 2> err
            advance; recover; cmp out wanted
            said 2 'restarted from snapshot 0' 'since snapshot 0 is set aside in .*/undone/1$'
            is "$(sed -n '1p; $p' "$dir"/*/undone/1/output-out.1 | xargs)" '0 60001 0 hold b'
        done; done"#,
    )
}

fn a_fault_before_the_first_snapshot_begins_the_streams_anew() -> Result<()> {
    check(
        r#"for source in file pipe; do
            fresh; from $source "$program" named > out 2> err
            reached a; recover; cmp out wanted; said any 'restarted from the beginning'
        done
        # The job has only its own part of either file, and no checkpoint directory.
        fresh; { echo skipped; cat input; } > longer
        {
            read; echo before
            mpirun -n 2 --enable-recovery "$program" named <&0 &
            reached a; recover; echo after
        } < longer > out 2> err
        { echo before; cat wanted; echo after; } | cmp - out
        rm -r ~/ompi_global_snapshot_*.ckpt"#,
    )
}

fn a_restart_goes_on_in_the_input_and_appends_each_line_once() -> Result<()> {
    check(
        r#"for kind in $kinds; do for source in file pipe; do
            fresh; from $source "$program" $kind > out 2>&1
            advance; kill_job
            echo between >> out
            ompi-restart "$dir" >> out 2>&1 < /dev/null
            grep '^0 ' out | cmp - wanted
            is "$(grep -v '^0 ' out | cut -c-12 | xargs)" 'between ompi-restart mpirun: what'
        done; done"#,
    )
}

fn the_reader_may_be_on_another_host() -> Result<()> {
    check(
        r#"for kind in $kinds; do for source in file pipe; do
            fresh; from $source $far "$program" $kind > out 2> err
            advance; recover; cmp out wanted
            fresh; from $source $far "$program" $kind > out 2> err
            advance; kill_job; echo localhost slots=2 > hosts
            ompi-restart --hostfile hosts "$dir" >> out 2> err; cmp out wanted
        done; done"#,
    )
}

fn every_rank_has_its_own_place_in_the_input() -> Result<()> {
    check(
        r#"{ echo title; seq 3000; echo hold a; seq 3000; echo hold b; seq 3000; } > input
        for kind in $kinds; do
            fresh; from pipe $far --stdin all "$program" $kind > out 2> err
            await '[ $(grep -c "hold a" out) = 2 ]'; advance; recover
            for rank in 0 1; do grep "^$rank " out | cmp - <(wanted $rank); done
        done"#,
    )
}

fn a_restart_takes_an_unfinished_pipe_again_or_its_rest() -> Result<()> {
    check(
        r#"mkfifo fifo
        for kind in $kinds; do for first in 1 70001; do
            fresh; copier "$program" $kind < fifo > out 2> err &
            exec 8> fifo; head -n 70000 input >&8
            reached a; await '[ $(stat -c %s "$dir"/*/input) = $((24 + $(head -n 70000 input | wc -c))) ]'
            ompi-checkpoint --term $! > answer; status 75 wait $!; exec 8>&-; touch a b
            status 1 ompi-restart "$dir" >> out 2> err < /dev/null; said any 'input had not ended'
            tail -n +$first input | ompi-restart "$dir" >> out 2> err; cmp out wanted
            is $(grep -c 'taken to be the rest' err) $((first > 1))
        done; done"#,
    )
}

fn a_changed_input_file_refuses_the_restart() -> Result<()> {
    // Only a snapshot of whole processes is refused for a changed input, and those need x86-64.
    if !cfg!(target_arch = "x86_64") {
        return Err(skein_tests::missing("x86-64"));
    }
    check(
        r#"from file "$program" whole > out 2> err
        advance; kill_job; cp out before; mv input moved; seq 200000 > input
        status 1 ompi-restart "$dir" >> out 2> err; said any '/input, the job.s standard input, is gone or has changed'
        cmp out before
        ompi-restart "$dir" >> out 2> err < moved; cmp out wanted"#,
    )
}

fn input_past_the_limit_refuses_the_restart() -> Result<()> {
    check(
        r#"limit='--mca iof_base_input_limit 300k'
        from pipe $limit "$program" named > out 2> err
        advance; cp out before; kill_rank; status 137 wait $!; cmp out before
        said 2 'can no longer be restarted' 'cannot restart the job: only the first .* raise iof_base_input_limit'
        status 1 ompi-restart "$dir" >> out 2> err; said any iof_base_input_limit; cmp out before
        # Without a fault all of it arrives, and input that nobody takes does not count.
        fresh; touch a b; from pipe $limit "$program" named > out 2> err; wait $!; cmp out wanted
        fresh; { cat input; yes || :; } | copier $limit --mca iof_base_input_limit 2m "$program" named > out 2> err &
        reached a; kill_rank; await 'grep -q restarted err'; kill $!; status 143 wait $!"#,
    )
}

fn input_that_no_rank_reads_stays_in_its_pipe() -> Result<()> {
    check(
        r#"is "$(seq 3 | while read n; do (copier sleep .1); echo $n; done | xargs)" '1 2 3'
        is "$(seq 3 | { (copier cat); cat; } | xargs)" '1 2 3'
        is "$({ echo 1; sleep .3; seq 2 100000; } | (copier sh -c 'sleep .5; cat') | cksum)" "$(seq 100000 | cksum)""#,
    )
}

fn the_lines_of_others_stay() -> Result<()> {
    check(
        r#"echo first > out; from file "$program" named >> out 2> err
        reached a; echo second >> out; snapshot; echo third >> out; touch a
        reached b; echo '0 60001' >> out; recover
        { echo first; head -n 60001 wanted; printf 'second\nthird\n0 60001\n'; tail -n +60002 wanted; } | cmp - out"#,
    )
}

fn the_ranks_own_files_have_each_line_once() -> Result<()> {
    check(
        r#"file=logs/1/rank.0/stdout
        for ending in recover 'kill_job; ompi-restart "$dir" >> out 2> err'; do
            fresh; rm -rf logs; from file --output-filename logs "$program" named > out 2> err
            advance; eval "$ending"; cmp $file wanted; cmp out wanted
        done"#,
    )
}

fn a_line_marks_the_repetition_in_a_pipe() -> Result<()> {
    check(
        r#"mkfifo fifo; cat fifo > out & reader=$!
        from file "$program" named > fifo 2> err
        advance; recover; wait $reader; said 1
        {
            head -n 120002 wanted; echo 'mpirun: the output since snapshot 0 is repeated from here'
            tail -n +60002 wanted
        } | cmp - out"#,
    )
}

fn an_inherited_descriptor_gets_its_offset_back() -> Result<()> {
    check(
        r#"start() { fresh; copier "$program" ${kinds%% *} 7 7< input > out 2> err & }
        start; reached a; recover; cmp out wanted
        [ "$kinds" != named ] || exit 0
        start; advance; recover; cmp out wanted
        start; advance; kill_job; ompi-restart "$dir" >> out 2> err 7< input; cmp out wanted
        start; advance; kill_job
        status 1 ompi-restart "$dir" >> out 2> err 7< wanted; said any '/input as descriptor 7'
        ompi-restart "$dir" >> out 2> err; cmp out wanted"#,
    )
}

fn an_inherited_pipe_that_was_read_refuses_the_restart() -> Result<()> {
    check(
        r#"start() { fresh; copier "$program" named "$@" 7< <(cat input) > out 2> err & }
        start 7; advance; kill_rank; status 137 wait $!; said 1 'cannot restart.*pipe as descriptor 7'
        status 1 ompi-restart "$dir" >> out 2> err; said any 'pipe as descriptor 7'
        fresh; copier "$program" named 7< <(echo unread) < input > out 2> err &
        advance; recover; cmp out wanted"#,
    )
}

fn what_is_typed_is_read_once() -> Result<()> {
    check(
        r#"cat > typist << 'END'
import os, pty, sys
ours, theirs = pty.openpty()
os.write(ours, open("input", "rb").read() + b"\4")
os.set_inheritable(ours, True)
os.dup2(theirs, 0)
os.execvp(sys.argv[1], sys.argv[1:])
END
        printf '%s\n' title 1 'hold a' 2 'hold b' 3 > input
        for kind in $kinds; do
            fresh; python3 typist mpirun -n 1 --timeout 100 --checkpoint-dir "$dir" "$program" $kind > out 2> err &
            advance; recover; wanted 0 | cmp - out
        done"#,
    )
}

fn a_busy_neighbour_loses_no_line() -> Result<()> {
    check(
        r#"(n=0; until [ -e enough ]; do echo "other $((++n))" >> out; sleep .001; done; echo $n > count) &
        neighbour=$!; trap 'touch enough' EXIT
        printf '%s\n' title 1 'hold a' 2 'hold b' 3 > input
        from file "$program" named >> out 2> err
        advance; recover; touch enough; wait $neighbour
        sed -n 's/^other //p' out | cmp - <(seq $(< count))
        # The job's lines are there once, unless a line says from where they repeat.
        grep -v ^other out > ours
        if grep -q 'is repeated from here' ours; then sed -i 3,5d ours; fi
        wanted 0 | cmp - ours"#,
    )
}

/// The snapshots are taken in the middle of lines, and while both hosts write.
fn random_kills_lose_and_repeat_nothing() -> Result<()> {
    check(
        r#"[ "$kinds" != named ] || exit 0
        { echo title; seq 1000000; echo hold a; } > input; RANDOM=1
        from pipe $far --stdin all --max-restarts 9 --checkpoint-every 0.02 \
            --mca iof_base_use_pty false "$program" whole > out 2> err
        await '[ -s out ]'
        for kills in 1 2 3 4 5; do
            sleep .0$((RANDOM % 9 + 1)); kill_rank; await "grep -q 'restart $kills of' err"
        done
        touch a; wait $!
        for rank in 0 1; do grep "^$rank " out | cmp - <(wanted $rank); done"#,
    )
}
