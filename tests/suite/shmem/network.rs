//! OpenSHMEM across the hosts of the cluster lab and over verbs: connecting, and outages.

use std::path::PathBuf;

use anyhow::Result;
use skein_tests::{Job, Trial, trials};

use super::{build, check_maps, families, family, gups, over_tcp, program};
use crate::verbs::count_passes;

pub fn trials() -> Vec<Trial> {
    trials![
        connections_are_made_on_first_use_or_in_order_at_the_start,
        every_family_passes_on_three_hosts,
        totals_stay_exact_while_connections_are_reset,
        a_pe_out_of_reach_is_named,
        every_family_passes_over_verbs,
        the_second_endpoint_carries_the_same_answers,
        totals_stay_exact_while_a_link_goes_down,
    ]
}

/// For scripts that act while `$1`, which is `contention.c`, runs. `start` takes the launcher's
/// words, `round` waits until the job has finished another round, and `finish` ends it.
const PRELUDE: &str = r#"
    contention=$1
    round() { rm -f running; until [ -e running ]; do kill -0 $job; sleep 0.05; done; }
    start() { rm -f stop; "$@" "$contention" until-stopped & job=$!; round; }
    finish() { touch stop; wait $job; }
"#;

fn contending(text: &str) -> Result<Job> {
    Ok(Job::script(&[PRELUDE, text].concat())?.arg(family("contention")?))
}

fn programs(names: &[impl AsRef<str>]) -> Result<Vec<PathBuf>> {
    names.iter().map(|name| family(name.as_ref())).collect()
}

fn connections_are_made_on_first_use_or_in_order_at_the_start() -> Result<()> {
    let program = build("programs/shmem_connections.c", "oshcc", &["-rdynamic"])?;
    over_tcp(16)?.arg(&program).run()?.passed(16)?;
    over_tcp(16)?.args(["--mca", "bulk_connect", "1"]).arg(&program).arg("all").run()?.passed(16)
}

/// The first and last PEs, which are the targets of contention, each have a neighbour on their host.
const HOSTS: &str = "oshrun --host node0:2,node1:1,node2:2";

fn every_family_passes_on_three_hosts() -> Result<()> {
    let text = format!(
        r#"{HOSTS} "$gups" 10
        for program; do echo "$program"; {HOSTS} "$program"; done
        {HOSTS} "$misuse" exit_7 2> /dev/null || echo "status $?""#
    );
    let programs = programs(&families())?;
    let job = Job::script(&text)?.env("gups", gups()?).env("misuse", program("misuse")?);
    let outcome = job.args(&programs).on_cluster()?.run()?;
    count_passes(&outcome, programs.len() * 5)?;
    outcome.check(outcome.stderr.is_empty(), "nothing on standard error")?;
    outcome.check(outcome.stdout.ends_with("last words\nstatus 7\n"), "a global exit with 7")?;
    let maps = ["xx---", "xx---", "--x--", "---xx", "---xx"];
    check_maps(&outcome, "heap", &maps)?;
    check_maps(&outcome, "globals", &maps)
}

fn totals_stay_exact_while_connections_are_reset() -> Result<()> {
    let text = format!(
        "start {HOSTS} --mca btl_base_verbose 1 2> log
        trap 'grep -v connection log >&2 || true' ERR
        for host in node1 node2 node0 node1 node2 node0; do reset-connections $host; round; done
        finish
        grep -q 'the connection to rank . broke' log"
    );
    contending(&text)?.on_cluster()?.run()?.passed(5)
}

/// The lab itself checks that no process is left on any host.
fn a_pe_out_of_reach_is_named() -> Result<()> {
    let text = r#"
        for host in node1 node2; do
            on $host nft 'add table inet wall
                add chain inet wall in { type filter hook input priority 0; }
                add rule inet wall in iifname eth0 tcp dport 50000-50009 drop'
        done
        oshrun --host node1,node2 --mca btl_tcp_ports 50000-50009 \
            --mca btl_tcp_connect_timeout 1 "$1"
    "#;
    let outcome = Job::script(text)?.arg(family("memory")?).on_cluster()?.run()?;
    outcome.failed_saying(&["rank 0 on node1", "rank 1 on node2", "10.77.0.", ":5000"])
}

/// The verbs transport pins the whole symmetric heap, so these jobs get a small heap.
fn over_verbs(job: Job) -> Result<Job> {
    let job = job.env("OMPI_MCA_btl", "openib,self").env("SHMEM_SYMMETRIC_SIZE", "8M");
    job.timeout(600).in_verbs_vm()
}

/// Runs each program with one PE on the first device and `right` on the second.
fn verbs_jobs(names: &[impl AsRef<str>], right: usize, second_endpoint: &str) -> Result<()> {
    let text = format!(
        r#"sending 'veth0>50 veth1>50 tcp==0' bash -ec '
            for program; do echo "$program at $SECONDS s"; across 1 {right} "$program"; done
        ' - "$@""#
    );
    let job = Job::script(&text)?.args(programs(names)?);
    let outcome = over_verbs(job.env("OMPI_MCA_hw_rdma_channel", second_endpoint))?.run()?;
    count_passes(&outcome, names.len() * (1 + right))?;
    outcome.check(outcome.stderr.is_empty(), "nothing on standard error")
}

fn every_family_passes_over_verbs() -> Result<()> {
    verbs_jobs(&families(), 1, "0")
}

fn the_second_endpoint_carries_the_same_answers() -> Result<()> {
    verbs_jobs(&["rma", "contention", "progress"], 1, "1")
}

/// First the only link goes down and comes back. Then one of two links goes down for good.
fn totals_stay_exact_while_a_link_goes_down() -> Result<()> {
    let text = "
        start across 1 1
        ip link set veth1 down; sleep 2; ip link set veth1 up
        finish
        second-pair
        left=rxe0,rxe2 right=rxe1,rxe3 OMPI_MCA_hw_rdma_channel=1 start across 1 1
        ip link set veth1 down
        round
        finish
        [ $(packets tcp) = 0 ]
    ";
    count_passes(&over_verbs(contending(text)?)?.run()?, 4)
}
