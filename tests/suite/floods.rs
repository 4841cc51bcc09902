//! Flow control: a sender floods a receiver, through shared memory and over TCP.

use anyhow::Result;
use skein_tests::{Abi, Job, Outcome, Trial, compile, trial};

type Case = fn(&str) -> Result<()>;

pub fn trials() -> Vec<Trial> {
    let cases: [(&str, Case); 9] = [
        ("five_million_sends_leave_the_receiver_small", five_million_sends),
        ("tiny_sends_of_many_ranks_leave_the_receiver_small", crowd),
        ("isends_complete_when_received_last_first", last_first),
        ("the_budget_grows_for_a_program_that_relies_on_it", growth),
        ("a_late_rank_is_no_reason_to_grow", late),
        ("every_way_of_relying_on_buffering_finishes", rely),
        ("a_receiver_that_polls_stays_small_as_its_budget_grows", poll),
        ("a_stall_at_the_cap_names_the_sender", cap),
        ("a_strict_budget_never_grows", strict),
    ];
    let both = |(name, case): (&'static str, Case)| {
        ["sm", "tcp"].map(|btl| trial(format!("floods::{name}::{btl}"), move || case(btl)))
    };
    let direct = skein_tests::trials![
        srun_tells_a_late_rank_from_a_stall,
        a_late_rank_may_listen_for_messages,
        a_heartbeat_hides_no_stall,
    ];
    cases.into_iter().flat_map(both).chain(direct).collect()
}

fn flood(btl: &str, settings: &str, arguments: &str) -> Result<Outcome> {
    let job = Job::mpirun(3)?.args(["--mca", "btl", &format!("self,{btl}")]);
    let job = job.args(settings.split_whitespace()).arg(compile("programs/flood.c", Abi::Mpich)?);
    job.args(arguments.split(' ')).timeout(300).isolated()?.run()
}

fn five_million_sends(btl: &str) -> Result<()> {
    for arguments in ["wait 5000000 1024", "wait 2000000 8", "wait 20000 60000", "away 20000 32768"]
    {
        flood(btl, "", arguments)?.passed(3)?;
    }
    Ok(())
}

/// If each of the late rank's messages had to wait for its receive, this would take minutes over TCP.
fn crowd(btl: &str) -> Result<()> {
    let job = Job::mpirun(10)?.args(["--mca", "btl", &format!("self,{btl}")]);
    let job = job.arg(compile("programs/flood.c", Abi::Mpich)?).args(["crowd", "500000", "8"]);
    job.timeout(300).isolated()?.run()?.passed(10)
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

/// Parameters for a small budget of unexpected messages, which grows without delay on a stall.
const HASTY: [(&str, &str); 2] =
    [("OMPI_MCA_mtl_flowctl_budget", "1m"), ("OMPI_MCA_mtl_flowctl_stall", "0")];

fn late_ranks(launcher: Job, arguments: &[&str]) -> Result<Job> {
    let job = HASTY.iter().fold(launcher, |job, (name, value)| job.env(name, value));
    Ok(job.arg(compile("programs/late_ranks.c", Abi::Mpich)?).args(arguments))
}

fn four_ranks(btl: &str, arguments: &[&str]) -> Result<Outcome> {
    let mpirun = Job::mpirun(4)?.args(["--mca", "btl", &format!("self,{btl}")]);
    late_ranks(mpirun, arguments)?.isolated()?.run()
}

/// A budget that grows prints a warning, which fails these jobs.
fn late(btl: &str) -> Result<()> {
    four_ranks(btl, &["late"])?.passed(4)?;
    four_ranks(btl, &["bystander"])?.passed(4)
}

fn finished_by_growing(outcome: &Outcome) -> Result<()> {
    outcome.exited(0)?;
    outcome.check(outcome.stderr.contains("its budget for them now grows"), "a warning")
}

fn rely(btl: &str) -> Result<()> {
    let ways = ["test", "probe", "any", "barrier", "chain", "mutual", "self", "threads"];
    ways.into_iter().try_for_each(|way| finished_by_growing(&four_ranks(btl, &["rely", way])?))
}

fn poll(btl: &str) -> Result<()> {
    for arguments in ["poll 75000 4000", "poll 1500000 8"] {
        finished_by_growing(&flood(btl, "--mca mtl_flowctl_stall 0", arguments)?)?;
    }
    // With no room for a file, or few descriptors, the messages stay in memory.
    for limit in ["ulimit -f 20000", "ulimit -n 64; export OMPI_MCA_mtl_flowctl_budget=1m"] {
        let script = format!(r#"{limit}; mpirun -n 2 --mca btl "self,$1" "$2" poll 20000 4000"#);
        let job = Job::script(&script)?.arg(btl).arg(compile("programs/flood.c", Abi::Mpich)?);
        finished_by_growing(&job.env("OMPI_MCA_mtl_flowctl_stall", "0").isolated()?.run()?)?;
    }
    Ok(())
}

fn srun_tells_a_late_rank_from_a_stall() -> Result<()> {
    let srun = |arguments| {
        let srun = Job::new("srun").args(["--mpi=pmi2", "-N", "3", "-n", "4"]);
        late_ranks(srun, arguments)?.on_slurm_cluster()?.run()
    };
    srun(&["late"])?.passed(4)?;
    finished_by_growing(&srun(&["rely", "chain"])?)
}

/// Runs `late_ranks.c` with the default stall time, and a budget of more than half of the flood.
fn unhurried(way: &str) -> Result<Outcome> {
    let job = Job::mpirun(4)?.args(["--mca", "mtl_flowctl_budget", "3m"]);
    job.arg(compile("programs/late_ranks.c", Abi::Mpich)?).arg(way).run()
}

fn a_late_rank_may_listen_for_messages() -> Result<()> {
    unhurried("listener")?.passed(4)
}

fn a_heartbeat_hides_no_stall() -> Result<()> {
    finished_by_growing(&unhurried("heartbeat")?)
}
