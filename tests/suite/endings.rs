//! How a job of MPI ranks ends when something goes wrong, and what it says.

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use skein_tests::{Abi, Job, Outcome, Trial, compile, prefix};

pub fn trials() -> Vec<Trial> {
    skein_tests::trials![
        an_exit_status_is_passed_on,
        abort_gives_its_code,
        a_crash_gives_its_signal_and_keeps_what_was_printed,
        leaving_without_finalize_fails_the_job,
        a_missing_second_program_ends_the_first,
        a_program_that_never_calls_init_does_not_hang_the_others,
        the_fatal_handler_names_rank_call_and_argument,
        a_shared_window_names_the_rank_that_has_no_memory,
        calls_outside_init_and_finalize_are_named,
        a_singleton_reports_its_own_end,
        unsupported_functions_refuse,
        nothing_outlives_a_killed_launcher,
        sigterm_ends_the_job,
    ]
}

/// The other ranks would wait for 999 s, so if the job ends in time, the launcher has ended it.
fn job(fault: &str, abi: Abi) -> Result<Job> {
    Ok(Job::mpirun(4)?.arg(compile("programs/faults.c", abi)?).arg(fault).timeout(30))
}

/// Asserts one message, which blames rank 1 and none of the ranks that were ended because of it.
fn blames_rank_one(outcome: &Outcome, words: &[&str]) -> Result<()> {
    outcome.failed_saying(words)?;
    let blames = |rank| {
        outcome.stderr.matches(&format!("rank {rank} ")).count()
            + outcome.stderr.matches(&format!("rank {rank}:")).count()
    };
    outcome.check([0, 1, 2, 3].map(blames) == [0, 1, 0, 0], "only rank 1 to be named, once")
}

fn an_exit_status_is_passed_on() -> Result<()> {
    let outcome = job("exit", Abi::Mpich)?.run()?;
    outcome.exited(3)?;
    outcome.check(outcome.stderr.lines().count() == 1, "one line")?;
    blames_rank_one(&outcome, &["3"])
}

fn abort_gives_its_code() -> Result<()> {
    for abi in Abi::ALL {
        let outcome = job("abort", abi)?.run()?;
        outcome.exited(7)?;
        outcome.check(outcome.stdout == "last words\n", "the rank's output")?;
        blames_rank_one(&outcome, &["MPI_Abort"])?;
    }
    Ok(())
}

fn a_crash_gives_its_signal_and_keeps_what_was_printed() -> Result<()> {
    let outcome = job("segv", Abi::Mpich)?.run()?;
    outcome.exited(139)?;
    outcome.check(outcome.stdout == "last words\n", "the rank's output")?;
    blames_rank_one(&outcome, &["SIGSEGV"])
}

fn leaving_without_finalize_fails_the_job() -> Result<()> {
    blames_rank_one(&job("no-finalize", Abi::Mpich)?.run()?, &["MPI_Finalize"])
}

fn a_missing_second_program_ends_the_first() -> Result<()> {
    let outcome = job("hang", Abi::Mpich)?.args([":", "-n", "1", "./not-there"]).run()?;
    outcome.failed_saying(&["not-there"])
}

fn a_program_that_never_calls_init_does_not_hang_the_others() -> Result<()> {
    job("hang", Abi::Mpich)?.args([":", "-n", "1", "true"]).run()?.failed_saying(&["rank 4"])
}

fn the_fatal_handler_names_rank_call_and_argument() -> Result<()> {
    for abi in Abi::ALL {
        blames_rank_one(&job("bad-rank", abi)?.run()?, &["MPI_Send", "99", "MPI_ERR_RANK"])?;
        blames_rank_one(&job("bad-count", abi)?.run()?, &["MPI_Recv", "count", "-5"])?;
        job("truncate", abi)?.run()?.failed_saying(&["rank 1", "MPI_Recv", "MPI_ERR_TRUNCATE"])?;
        blames_rank_one(&job("second-init", abi)?.run()?, &["MPI_Init"])?;
    }
    Ok(())
}

fn a_shared_window_names_the_rank_that_has_no_memory() -> Result<()> {
    let outcome = job("huge-window", Abi::Mpich)?.run()?;
    outcome.failed_saying(&["rank 0 cannot allocate the window's memory", "MPI_ERR_NO_MEM"])
}

fn calls_outside_init_and_finalize_are_named() -> Result<()> {
    job("before-init", Abi::Mpich)?.run()?.failed_saying(&["MPI_Barrier", "MPI_Init"])?;
    job("after-finalize", Abi::Standard)?.run()?.failed_saying(&["MPI_Barrier", "MPI_Finalize"])
}

fn a_singleton_reports_its_own_end() -> Result<()> {
    let program = compile("programs/faults.c", Abi::Mpich)?;
    Job::new(&program).arg("bad-rank").run()?.failed_saying(&["MPI_Send", "99"])?;
    let aborted = Job::new(&program).arg("abort").run()?;
    aborted.check(aborted.stdout == "last words\n", "the buffered output")?;
    aborted.exited(7)
}

fn unsupported_functions_refuse() -> Result<()> {
    let program = compile("programs/unsupported.c", Abi::Mpich)?;
    Job::mpirun(2)?.arg(&program).run()?.passed(2)?;
    let fatal = Job::mpirun(2)?.arg(&program).arg("fatal").run()?;
    fatal.failed_saying(&["MPIX_Isend_enqueue", "MPI_ERR_UNSUPPORTED_OPERATION"])
}

/// The ranks are behind a shell, so they are not the launcher's own children.
fn signal_the_launcher(signal: Signal) -> Result<Outcome> {
    let mut running = Job::new(prefix()?.join("bin/mpiexec"))
        .args(["-n", "3", "sh", "-c", r#""$0" hang; true"#])
        .arg(compile("programs/faults.c", Abi::Mpich)?)
        .timeout(30)
        .spawn()?;
    running.await_output("ready", 3)?;
    kill(running.pid(), signal)?;
    running.wait()
}

fn nothing_outlives_a_killed_launcher() -> Result<()> {
    let outcome = signal_the_launcher(Signal::SIGKILL)?;
    outcome.check(outcome.status.code().is_none(), "death by the signal")
}

fn sigterm_ends_the_job() -> Result<()> {
    let outcome = signal_the_launcher(Signal::SIGTERM)?;
    outcome.check(!outcome.status.success(), "a failure")
}
