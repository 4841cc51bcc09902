//! The control channel under a whole job, on UDP and on verbs, when datagrams are lost.

use anyhow::Result;
use skein_tests::{Job, Trial, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        datagrams_carry_a_job_through_loss,
        verbs_datagrams_carry_a_job_through_an_outage,
        a_daemon_follows_the_heads_choice_of_datagrams
    ]
}

/// Each host drops a tenth of its UDP, and all TCP to the job's ports. Each has a bridge with the
/// same address, and `node0` also has an address that the others cannot reach.
fn datagrams_carry_a_job_through_loss() -> Result<()> {
    let script = r#"
        for host in node0 node1 node2; do
            on $host nft 'add table inet lossy
                add chain inet lossy in { type filter hook input priority 0; }
                add rule inet lossy in udp dport 50000-50009 numgen random mod 10 0 counter drop
                add rule inet lossy in tcp dport 50000-50009 drop'
            on $host ip link add docker0 up type bridge
            on $host ip address add 172.17.0.1/16 dev docker0
        done
        ip address add 192.0.2.1/24 dev docker0
        export OMPI_MCA_btl_tcp_ports=50000-50009 OMPI_MCA_oob_ud_carrier=udp
        seq 50000 > input
        mpirun --mca oob ud --host node0,node1,node2 --stdin all -l cat < input > output
        for rank in 0 1 2; do
            sed -n "s/^\[$rank\] //p" output | cmp - input
        done
        mpirun --mca oob ud --host node1,node2 sh -c 'exit $((PMI_RANK * 3))' || echo "status $?"
        for host in node0 node1 node2; do
            on $host nft list table inet lossy | grep -c 'counter packets [1-9]'
        done
    "#;
    let outcome = Job::script(script)?.on_cluster()?.run()?;
    let expected = "status 3\n1\n1\n1\n";
    outcome.check(outcome.stdout == expected, expected)?;
    outcome.exited(0)
}

/// A script in the verbs VM, where `mpirun` is on `rxe0` and the host `nodeN` is on `rxeN`.
fn with_verbs(script: &str) -> Result<Job> {
    let job = Job::script(script)?.env("OMPI_MCA_plm_rsh_agent", "as-host");
    job.env("OMPI_MCA_oob", "ud").timeout(300).in_verbs_vm()
}

/// The variable `long` makes the launch command longer than one datagram.
fn verbs_datagrams_carry_a_job_through_an_outage() -> Result<()> {
    let script = r#"
        seq 20000 > input
        export long=$(seq 5000)
        {
            head -n 10000 input
            until [ -e started ]; do sleep 0.1; done
            ip link set veth1 down
            { sleep 2; ip link set veth1 up; } &
            tail -n +10001 input
            wait
        } | sending 'veth0>100 veth1>100 tcp==0 udp==0' mpirun --host node0,node1 --stdin all -l \
            -x long sh -c '[ $PMI_RANK = 0 ] || touch started; cat; echo "$long"' > output
        for rank in 0 1; do
            sed -n "s/^\[$rank\] //p" output | cmp - <(cat input; seq 5000)
        done
        mpirun --host node1 sh -c 'uname -n; exit 3' || echo "status $?"
    "#;
    let outcome = with_verbs(script)?.run()?;
    outcome.check(outcome.stdout == "node1\nstatus 3\n", "the host's name and its status")?;
    outcome.exited(0)
}

fn a_daemon_follows_the_heads_choice_of_datagrams() -> Result<()> {
    let script = r#"
        by_udp() { sending 'udp>0 rxe1/sent_pkts==0' mpirun "$@" --host node1 uname -n; }
        by_udp --mca oob_ud_carrier udp
        mpirun --host node7 true 2>&1 || echo "refused"

        # A daemon with several ports takes the one on the head's link.
        second-pair
        mkdir .openmpi
        echo 'btl_openib_if_include = rxe2' > .openmpi/mca-params.conf
        echo $'#!/bin/sh\nOMPI_MCA_btl_openib_if_include=rxe0,rxe1,rxe3 exec "$2"' > agent
        chmod +x agent
        sending 'veth3>2 rxe1/sent_pkts==0 rxe0/sent_pkts==0' \
            mpirun --mca plm_rsh_agent ./agent --host node3 echo "second link"

        ip link set veth3 down
        by_udp
        mpirun --mca oob_ud_carrier verbs --host node1 true 2>&1 || echo "refused"
    "#;
    let outcome = with_verbs(script)?.run()?;
    outcome.exited(0)?;
    let remedy = "oob_ud_carrier udp";
    let in_order = [
        "node1\n",
        "on node7",
        remedy,
        "refused",
        "second link",
        "node1\n",
        "rxe2:1 is down",
        remedy,
        "refused",
    ];
    let rest = in_order.iter().try_fold(&*outcome.stdout, |text, it| Some(text.split_once(it)?.1));
    outcome.check(rest.is_some(), format_args!("{in_order:?}, in that order"))
}
