//! Flow control: a sender floods a receiver, through shared memory and over TCP.

use anyhow::Result;
use skein_tests::{Abi, Job, Outcome, Trial, compile, trial};

type Case = fn(&str) -> Result<()>;

pub fn trials() -> Vec<Trial> {
    let cases: [(&str, Case); 5] = [
        ("five_million_sends_leave_the_receiver_small", five_million_sends),
        ("isends_complete_when_received_last_first", last_first),
        ("the_budget_grows_for_a_program_that_relies_on_it", growth),
        ("a_stall_at_the_cap_names_the_sender", cap),
        ("a_strict_budget_never_grows", strict),
    ];
    let both = |(name, case): (&'static str, Case)| {
        ["sm", "tcp"].map(|btl| trial(format!("floods::{name}::{btl}"), move || case(btl)))
    };
    cases.into_iter().flat_map(both).collect()
}

fn flood(btl: &str, settings: &str, arguments: &str) -> Result<Outcome> {
    let job = Job::mpirun(3)?.args(["--mca", "btl", &format!("self,{btl}")]);
    let job = job.args(settings.split_whitespace()).arg(compile("programs/flood.c", Abi::Mpich)?);
    job.args(arguments.split(' ')).timeout(300).isolated()?.run()
}

fn five_million_sends(btl: &str) -> Result<()> {
    for arguments in ["wait 5000000 1024", "wait 2000000 8", "wait 20000 60000"] {
        flood(btl, "", arguments)?.passed(3)?;
    }
    Ok(())
}

fn last_first(btl: &str) -> Result<()> {
    flood(btl, "--mca mtl_flowctl_strict 1", "reverse 100000")?.passed(3)
}

const SMALL: &str = "--mca mtl_flowctl_budget 8m --mca mtl_flowctl_stall 1";

fn growth(btl: &str) -> Result<()> {
    let outcome = flood(btl, SMALL, "rely 25000 1024")?;
    outcome.exited(0)?;
    let warnings = outcome.stderr.matches("waits to send more").count();
    outcome.check(warnings == 1 && outcome.stderr.contains("8 MiB"), "one warning")
}

fn cap(btl: &str) -> Result<()> {
    let settings = format!("{SMALL} --mca mtl_flowctl_max_budget 16m");
    let outcome = flood(btl, &settings, "rely 100000 1024")?;
    outcome.failed_saying(&["rank 1 on", "16 MiB", "rank 0 on", "raise mtl_flowctl_max_budget"])
}

fn strict(btl: &str) -> Result<()> {
    let settings =
        format!("{SMALL} --mca mtl_flowctl_strict 1 --no-deadlock-detection --timeout 5");
    let outcome = flood(btl, &settings, "rely 14000 2048")?;
    outcome.exited(110)?;
    outcome.failed_saying(&["mtl_flowctl_strict keeps it waiting"])
}
