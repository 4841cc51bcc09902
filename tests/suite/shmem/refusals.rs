//! Bad calls, `shmem_global_exit` and the standard's environment variables.

use anyhow::Result;
use skein_tests::{Job, Outcome, Trial, trial, trials};

use super::{TCP, build, oshrun, program};

/// A case of `shmem_misuse.c`, and what its message must hold. PE 2 is the one that makes the call.
const BAD_CALLS: &[(&str, &[&str])] = &[
    ("early_put", &["shmem_long_put", "PE ", "shmem_init"]),
    ("early_malloc", &["shmem_malloc", "PE ", "shmem_init"]),
    ("early_barrier", &["shmem_barrier_all", "PE ", "shmem_init"]),
    ("early_atomic", &["shmem_long_atomic_inc", "PE ", "shmem_init"]),
    ("late_put", &["shmem_long_put", "PE ", "shmem_finalize"]),
    ("free_twice", &["shmem_free: ptr", "PE "]),
    ("free_global", &["shmem_free: ptr", "PE "]),
    ("realloc_inside", &["shmem_realloc: ptr", "PE "]),
    ("alignment", &["shmem_align: alignment", "PE ", "24"]),
    ("root", &["shmem_long_broadcast: PE_root", "PE "]),
    ("collective_dest", &["shmem_long_sum_reduce: dest", "PE ", "symmetric"]),
    ("active_set", &["shmem_barrier: PE_size", "PE "]),
    ("put_dest", &["PE 2: shmem_long_put: dest", "symmetric"]),
    ("put_self", &["PE 2: shmem_putmem: dest", "symmetric"]),
    ("put_null", &["PE 2: shmem_long_p: dest", "symmetric"]),
    ("null_source", &["PE 2: shmem_long_put: source"]),
    ("put_past_end", &["PE 2: shmem_putmem: dest"]),
    ("put_overflow", &["PE 2: shmem_long_put: "]),
    ("iput_past_end", &["PE 2: shmem_long_iput: dest"]),
    ("get_source", &["PE 2: shmem_long_get: source", "symmetric"]),
    ("atomic_dest", &["PE 2: shmem_long_atomic_fetch_add: dest", "symmetric"]),
    ("atomic_unaligned", &["PE 2: shmem_long_atomic_inc: dest", "align"]),
    ("signal_address", &["PE 2: shmem_putmem_signal: sig_addr", "symmetric"]),
    ("signal_operator", &["PE 2: shmem_putmem_signal: sig_op", "99"]),
    ("lock", &["PE 2: shmem_set_lock: lock", "symmetric"]),
    ("lock_not_held", &["PE 2: shmem_clear_lock: lock"]),
    ("comparison", &["PE 2: shmem_long_wait_until: cmp", "99"]),
    ("pe_high", &["PE 2: shmem_long_put: pe", "3"]),
    ("pe_negative", &["PE 2: shmem_long_g: pe", "-1"]),
    ("pe_of_atomic", &["PE 2: shmem_long_atomic_inc: pe", "1073741824"]),
    ("pe_of_context", &["PE 2: shmem_ctx_long_p: pe"]),
    ("context", &["PE 2: shmem_ctx_long_p: ctx"]),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![
        global_exit_ends_every_pe_with_its_status,
        the_heap_has_the_size_that_was_asked_for,
        a_full_heap_gives_null_and_one_message,
        a_size_that_makes_no_sense_is_refused,
        of_different_sizes_all_get_the_largest,
        the_globals_of_another_program_are_refused,
        version_info_and_debug_are_printed_on_request,
    ];
    for &(case, words) in BAD_CALLS {
        trials.push(trial(format!("shmem::refusals::{case}"), move || bad_call(case, words)));
    }
    trials
}

fn misuse(case: &str, flags: &[&str]) -> Result<Outcome> {
    let text = r#"oshrun -n 3 "$@" || status=$?
        cmp -s -n 4096 canary /dev/zero && echo unharmed
        exit $status"#;
    Job::script(text)?.args(flags).arg(program("misuse")?).arg(case).isolated()?.run()
}

fn bad_call(case: &str, words: &[&str]) -> Result<()> {
    [&[][..], &TCP].into_iter().try_for_each(|flags| {
        let outcome = misuse(case, flags)?;
        outcome.failed_saying(words)?;
        outcome.check(outcome.stdout == "unharmed\n", "no store to the bad address")
    })
}

/// When one PE calls `shmem_global_exit`, another waits inside the library, and a third outside it.
fn global_exit_ends_every_pe_with_its_status() -> Result<()> {
    for flags in [&[][..], &TCP] {
        for status in [7, 0] {
            let outcome = misuse(&format!("exit_{status}"), flags)?;
            outcome.exited(status)?;
            outcome
                .check(outcome.stdout.starts_with("last words\n"), "its output to be flushed")?;
        }
    }
    Ok(())
}

fn heap(variable: &str, value: &str, expected: &str, bytes: usize) -> Result<Outcome> {
    let job = oshrun(3)?.arg(program("heap")?).arg(expected).arg(bytes.to_string());
    job.env(variable, value).run()
}

/// The standard says that a fraction is rounded up, and that any text after the unit is ignored.
fn the_heap_has_the_size_that_was_asked_for() -> Result<()> {
    for (variable, value, bytes) in [
        ("SHMEM_SYMMETRIC_SIZE", "3000000", 3_000_000),
        ("SHMEM_SYMMETRIC_SIZE", "3.1M", 3_250_586),
        ("SHMEM_SYMMETRIC_SIZE", "20kk", 20 << 10),
        ("SHMEM_SYMMETRIC_SIZE", ".5g", 1 << 29),
        ("SMA_SYMMETRIC_SIZE", "5m", 5 << 20),
    ] {
        heap(variable, value, "fits", bytes)?.passed(3)?;
        heap(variable, value, "exceeds", bytes + (4 << 20))?.exited(0)?;
    }
    Ok(())
}

fn a_full_heap_gives_null_and_one_message() -> Result<()> {
    let outcome = heap("SHMEM_SYMMETRIC_SIZE", "1M", "exceeds", 64 << 20)?;
    crate::verbs::count_passes(&outcome, 3)?;
    let said = ["1 MiB", "64 MiB", "SHMEM_SYMMETRIC_SIZE"].map(|it| outcome.stderr.contains(it));
    outcome.check(said == [true; 3], "the heap's size, the request and the variable")?;
    outcome.check(outcome.stderr.lines().count() == 1, "one message")
}

fn a_size_that_makes_no_sense_is_refused() -> Result<()> {
    ["plenty", "-1M", "12Q", "99999999T"].into_iter().try_for_each(|value| {
        heap("SHMEM_SYMMETRIC_SIZE", value, "fits", 8)?
            .failed_saying(&["SHMEM_SYMMETRIC_SIZE", value])
    })
}

fn of_different_sizes_all_get_the_largest() -> Result<()> {
    let text =
        r#"oshrun -n 1 -x SHMEM_SYMMETRIC_SIZE=1M "$@" : -n 1 -x SHMEM_SYMMETRIC_SIZE=64M "$@""#;
    Job::script(text)?.arg(program("heap")?).args(["fits", "30000000"]).run()?.passed(2)
}

fn the_globals_of_another_program_are_refused() -> Result<()> {
    let other = build("programs/shmem_misuse.c", "other", &["-O0"])?;
    let job = oshrun(2)?.arg(other).args(["put_global", ":", "-n", "1"]).arg(program("misuse")?);
    job.arg("put_global").run()?.failed_saying(&["PE 2: shmem_long_put: ", "program"])
}

fn version_info_and_debug_are_printed_on_request() -> Result<()> {
    let variables = ["SHMEM_VERSION", "SHMEM_INFO", "SHMEM_SYMMETRIC_SIZE", "SHMEM_DEBUG"];
    for (name, words) in
        [("VERSION", &["Skein MPI", "1.5"][..]), ("INFO", &variables), ("DEBUG", &["heap"])]
    {
        for start in ["SHMEM_", "SMA_"] {
            let outcome = heap(&[start, name].concat(), "1", "fits", 8)?;
            crate::verbs::count_passes(&outcome, 3)?;
            let lines = outcome.stdout.lines().chain(outcome.stderr.lines());
            let mut said: Vec<_> = lines.filter(|line| !line.starts_with("rank ")).collect();
            let all = words.iter().all(|word| said.iter().any(|line| line.contains(word)));
            outcome.check(all, format_args!("{words:?} for {start}{name}"))?;
            said.sort();
            outcome.check(said.windows(2).all(|pair| pair[0] != pair[1]), "each line once")?;
        }
    }
    Ok(())
}
