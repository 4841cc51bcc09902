//! Jobs of hundreds of ranks, and the start-up exchange that such jobs use.

use anyhow::Result;
use skein_tests::{Abi, Job, Trial, compile};

pub fn trials() -> Vec<Trial> {
    skein_tests::trials![
        five_hundred_and_twelve_ranks_on_one_host,
        two_hundred_and_fifty_six_ranks_on_sixty_four_hosts,
        addresses_are_fetched_on_first_use,
    ]
}

fn five_hundred_and_twelve_ranks_on_one_host() -> Result<()> {
    crate::resources::require_memory(4)?;
    let program = compile("programs/many_ranks.c", Abi::Mpich)?;
    Job::mpirun(512)?.arg(program).timeout(600).run()?.passed(512)
}

fn two_hundred_and_fifty_six_ranks_on_sixty_four_hosts() -> Result<()> {
    crate::resources::require_memory(4)?;
    let hosts: Vec<_> = (0..64).map(|host| format!("node{host}:4")).collect();
    let job = Job::mpirun(256)?.args(["--host", &hosts.join(",")]);
    // All 32,000 connections are made on the CPUs of one machine.
    let job = job.args(["--mca", "btl_tcp_connect_timeout", "120"]);
    let job = job.arg(compile("programs/many_ranks.c", Abi::Mpich)?).timeout(600);
    job.on_cluster()?.env("HOSTS", "64").run()?.passed(256)
}

/// Addresses come 16 at a time, so each rank asks several times.
fn addresses_are_fetched_on_first_use() -> Result<()> {
    let job = Job::mpirun(40)?.args(["--host", "node0:14,node1:13,node2:13", "--map-by", "node"]);
    let job = job.args(["--mca", "orte_direct_modex_cutoff", "0"]);
    job.arg(compile("programs/many_ranks.c", Abi::Mpich)?).on_cluster()?.run()?.passed(40)
}
