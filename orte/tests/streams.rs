//! The ranks' input and output.

mod common;

use common::{prints, says};

#[test]
fn rank_0_gets_exactly_the_input_and_the_others_none() {
    let script = "seq 200000 | mpirun -n 2 -l sh -c 'sleep .3; cksum' | sort";
    prints(script, "[0] 3581800518 1288895\n[1] 4294967295 0");
}

#[test]
fn unread_input_is_left_for_the_next_command() {
    prints("seq 3 | { mpirun -n 2 sh -c 'read line; true'; cat; }", "2\n3");
}

#[test]
fn input_goes_where_it_is_sent() {
    for (choice, expected) in
        [("1", "[0] 0\n[1] 99999"), ("all", "[0] 99999\n[1] 99999"), ("none", "[0] 0\n[1] 0")]
    {
        prints(
            &format!("seq 99999 > in; mpirun -n 2 -l --stdin {choice} wc -l < in | sort"),
            expected,
        );
    }
}

#[test]
fn tagged_lines_are_whole_and_the_last_survives_a_failure() {
    let expected: String =
        (0..4).map(|r| format!("[1,{r}]<stdout>:ABCD\n[1,{r}]<stdout>:end\n")).collect();
    let job = "mpirun -n 4 --tag-output sh -c 'printf AB; sleep .1; echo CD; printf end";
    prints(&format!("{job}' | sort"), expected.trim_end());
    let fail = "touch $PMI_RANK; [ $PMI_RANK = 2 ] || sleep 999; until [ $(ls | wc -l) = 4 ]; do sleep .02; done; exit 3";
    assert_eq!(says(&format!("{job}; {fail}' | sort"), 0, &["rank 2"]).stdout, expected);
}

#[test]
fn untagged_lines_are_not_spliced_even_behind_a_slow_reader() {
    let script = r#"mpirun -n 3 sh -c 'yes $(printf %05000d 0 | tr 0 $PMI_RANK) | head -n 300' |
        { sleep 1.5; sort; } | uniq -c | awk '{ print $1, length($2) }'"#;
    prints(script, "300 5000\n300 5000\n300 5000");
}

#[test]
fn binary_output_is_untouched() {
    let script = "head -c 3000000 /dev/urandom > data
        mpirun -n 1 cat data | cmp - data; mpirun -n 1 cat data : -n 1 true | cmp - data
        mpirun -n 3 cat data | wc -c";
    prints(script, "9000000");
}

#[test]
fn buffered_lines_show_at_once_and_survive_a_crash() {
    // sed writes through C's stdout, and here waits for more input.
    let script = r#"mkfifo in; mpirun -n 1 sh -c 'echo $$ > pid; exec sed s/a/b/' < in > out & exec 3> in
        echo a >&3; await 'grep -qs b out'; kill -KILL $(cat pid); wait $!"#;
    says(script, 137, &["rank 0", "SIGKILL"]);
}

#[test]
fn a_prompt_shows_and_does_not_hold_other_ranks_for_long() {
    let script = r#"mkfifo in; touch out
        mpirun -n 1 sh -c 'printf "name? "; read x' : -n 1 sh -c 'until [ -s out ]; do sleep .02; done; echo other' < in > out &
        exec 3> in; await 'grep -q other out'; echo >&3; wait $!; cat out"#;
    prints(script, "name? other");
}

#[test]
fn the_streams_stay_apart_unless_merged() {
    let job = "-n 1 sh -c 'echo out; echo err >&2'";
    prints(
        &format!("mpirun {job} 2> e; cat e; mpirun --merge-stderr-to-stdout {job}"),
        "out\nerr\nout\nerr",
    );
    prints(
        &format!("mpirun --output-filename d:nocopy {job}; cat d/1/rank.0/std{{err,out}}"),
        "err\nout",
    );
    prints(&format!("mpiexec -outfile-pattern o.%r -errfile e {job}; cat o.0 e"), "out\nerr");
    prints("mpirun --timestamp-output -l -n 1 echo x | tr 1-9 0", "[0000-00-00 00:00:00.000][0] x");
}

#[test]
fn streams_with_one_destination_keep_their_order() {
    prints(
        "mpirun -n 1 sh -c 'for i in $(seq 200); do echo $i >&$((i % 2 + 1)); done' 2>&1 | cmp - <(seq 200)",
        "",
    );
}

#[test]
fn a_reader_that_leaves_or_a_full_disk_ends_the_job() {
    prints("mpirun -n 2 yes | head -n 1; echo ${PIPESTATUS[0]}", "y\n141");
    says("mpirun -n 1 echo lost > /dev/full", 1, &["cannot write"]);
}

#[test]
fn a_reader_that_stalls_does_not_defeat_the_time_limit() {
    says("mkfifo out; exec 3<> out; mpirun --timeout .3 -n 2 yes > out", 110, &["timed out"]);
}
