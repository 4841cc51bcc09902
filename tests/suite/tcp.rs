//! The TCP transport in real jobs: connecting, progress in the background, and faults.

use anyhow::Result;
use skein_tests::{Abi, Job, Outcome, Trial, compile, prefix};

pub fn trials() -> Vec<Trial> {
    skein_tests::trials![
        connections_are_made_on_first_use_or_in_bulk,
        a_burst_leaves_while_its_sender_computes,
        transfers_finish_while_the_other_rank_computes,
        waiting_ranks_sleep,
        strangers_do_not_disturb_a_job,
        resets_and_lost_packets_change_no_answer,
        a_job_outlives_a_killed_rank_and_a_silent_host,
        a_blocked_data_port_names_both_ranks_and_each_address,
        a_lost_link_is_an_error_that_ends_in_no_hang,
        a_shared_docker_address_is_skipped_and_ipv6_alone_will_do,
        a_btl_list_that_reaches_no_other_host_is_refused,
    ]
}

fn job(ranks: usize, settings: &[&str], program: &str) -> Result<Job> {
    let program = compile(&format!("programs/{program}.c"), Abi::Mpich)?;
    Ok(Job::mpirun(ranks)?.args(["--mca", "btl", "tcp,self"]).args(settings).arg(program))
}

/// A script in which `$churn` is a program that runs until `finish`, and `begin` waits for it.
fn script(text: &str) -> Result<Job> {
    const PRELUDE: &str = r#"
        begin() { job=$!; until [ -e running ]; do kill -0 $job; sleep 0.05; done; }
        finish() { touch stop; wait $job; }
    "#;
    let job = Job::new("bash").args(["-ec", &[PRELUDE, text].concat()]);
    let job = job.env("churn", compile("programs/churn.c", Abi::Mpich)?);
    Ok(job.env("mpirun", prefix()?.join("bin/mpirun")))
}

fn on_cluster(text: &str) -> Result<Outcome> {
    script(text)?.on_cluster()?.run()
}

fn connections_are_made_on_first_use_or_in_bulk() -> Result<()> {
    job(5, &[], "connections")?.isolated()?.run()?.passed(5)?;
    let bulk = job(20, &["--mca", "bulk_connect", "1"], "connections")?.arg("all");
    bulk.isolated()?.run()?.passed(20)
}

fn a_burst_leaves_while_its_sender_computes() -> Result<()> {
    job(2, &[], "burst")?.isolated()?.run()?.passed(2)
}

fn transfers_finish_while_the_other_rank_computes() -> Result<()> {
    job(2, &[], "overlap")?.isolated()?.run()?.passed(2)
}

fn waiting_ranks_sleep() -> Result<()> {
    job(3, &[], "idle")?.arg("5").isolated()?.run()?.passed(3)
}

fn strangers_do_not_disturb_a_job() -> Result<()> {
    let text = r#"
        "$mpirun" -n 2 --mca btl tcp,self --mca btl_tcp_ports 50000-50001 "$churn" & begin
        for port in 50000 50001; do
            exec {silent}<> /dev/tcp/127.0.0.1/$port
            for _ in {1..20}; do head -c 3000 /dev/urandom > /dev/tcp/127.0.0.1/$port || true; done
        done 2> /dev/null
        finish
    "#;
    script(text)?.isolated()?.run()?.passed(2)
}

fn resets_and_lost_packets_change_no_answer() -> Result<()> {
    let text = r#"
        "$mpirun" --host node0:1,node1:2,node2:1 "$churn" & begin
        for host in node1 node2 node0 node1 node2 node0; do reset-connections $host; sleep 0.4; done
        drop-packets node1 3; sleep 1.5; reset-connections node1; sleep 0.5
        cut-off node2; sleep 2; restore-network
        finish
    "#;
    on_cluster(text)?.passed(4)
}

fn a_job_outlives_a_killed_rank_and_a_silent_host() -> Result<()> {
    // The ranks give up on the silent host before mpirun does, and that is one fault.
    let text = r#"
        "$mpirun" --host node0,node1,node2 --max-restarts 2 --mca orte_heartbeat_timeout 7 \
            --mca btl_tcp_connect_timeout 2 sh -c 'echo $$ > pid.$PMI_RANK; exec "$churn"' 2> log & begin
        rm running; kill -KILL $(< pid.1); begin
        rm running; cut-off node2; begin; restore-network
        finish
        grep -q 'rank 1 on node1 was killed.*restart 1 of 2' log
        grep -q 'node2: lost the host.*restart 2 of 2' log
    "#;
    on_cluster(text)?.passed(3)
}

fn a_blocked_data_port_names_both_ranks_and_each_address() -> Result<()> {
    // Both ranks are on other hosts than mpirun, which they can still reach.
    let text = r#"
        for host in node1 node2; do
            on $host nft 'add table inet wall
                add chain inet wall in { type filter hook input priority 0; }
                add rule inet wall in iifname eth0 tcp dport 50000-50009 drop'
        done
        "$mpirun" --host node1,node2 --mca btl_tcp_ports 50000-50009 \
            --mca btl_tcp_connect_timeout 3 "$churn"
    "#;
    on_cluster(text)?.failed_saying(&["rank 0 on node1", "rank 1 on node2", "10.77.0.", ":5000"])
}

fn a_lost_link_is_an_error_that_ends_in_no_hang() -> Result<()> {
    let text = r#"
        count() { until [ $(ls | grep -c "$1") = $2 ]; do kill -0 ${jobs[0]}; sleep 0.05; done; }
        for mode in errors collective fatal; do
            "$mpirun" --host node1:2,node2:2 --mca btl_tcp_connect_timeout 2 "$lost" $mode \
                2> $mode.log & jobs+=($!)
        done
        trap 'cat *.log >&2' EXIT
        count ready 12
        for host in node1 node2; do
            on $host nft 'add table inet wall
                add chain inet wall in { type filter hook input priority 0; }
                add rule inet wall in iifname eth0 ip saddr { 10.77.0.2, 10.77.0.3 } drop
                add rule inet wall in iifname eth0 ip6 saddr { fd77::2, fd77::3 } drop'
        done
        touch cut; count errors.done 4; touch finish
        for job in ${jobs[@]}; do wait $job || status=$?; [ $status = 1 ]; status=0; done
        for log in *.log; do grep -Eq '^(mpirun: )?rank . on node. cannot reach rank . on node.' $log; done
        [ "$(echo collective.done.*)" = 'collective.done.0 collective.done.2' ]
    "#;
    let job = script(text)?.env("lost", compile("programs/lost_link.c", Abi::Mpich)?);
    job.on_cluster()?.run()?.exited(0)
}

fn a_shared_docker_address_is_skipped_and_ipv6_alone_will_do() -> Result<()> {
    let text = r#"
        for host in node0 node1 node2; do
            on $host sh -c 'ip link add docker0 type bridge; ip addr add 172.17.0.1/16 dev docker0
                ip link set docker0 up'
        done
        touch stop
        "$mpirun" --host node0,node1,node2 "$churn" > /dev/null
        "$mpirun" --host node0,node1,node2 --mca btl_tcp_if_include fd77::/64 \
            --mca btl_base_verbose 1 "$churn" 2> log
        grep -q 'connection .* to rank .*fd77' log
        if grep 'connection .* to rank .*10\.77' log; then exit 1; fi
    "#;
    on_cluster(text)?.passed(3)
}

fn a_btl_list_that_reaches_no_other_host_is_refused() -> Result<()> {
    let outcome = on_cluster(r#""$mpirun" --host node0,node1 --mca btl sm,self "$churn""#)?;
    outcome.failed_saying(&["no transport between", "add tcp"])
}
