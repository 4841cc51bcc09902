//! Jobs whose adapters cannot reach every peer, or have too few queue pairs for them all.

use anyhow::Result;
use skein_tests::{Abi, Job, Trial, compile, trials};

use crate::verbs::count_passes;

pub fn trials() -> Vec<Trial> {
    trials![a_job_outlives_its_verbs_links]
}

/// Each job has a directory of its own, so that two can wait side by side.
const SCRIPT: &str = r#"
    everyone=$1 outage=$2
    export OMPI_MCA_btl=^sm OMPI_MCA_btl_tcp_if_include=lo SHMEM_SYMMETRIC_SIZE=1M
    second-pair
    trap 'tail -n 20 */log >&2' ERR
    declare -A jobs
    start() { mkdir $1; (cd $1; exec env "${@:2}" 2> log) & jobs[$1]=$!; }
    finish() { for job; do touch $job/stop; wait ${jobs[$job]}; echo "$job at $SECONDS s"; done; }

    # Each rank has room for two of its three peers, and no other transport.
    start few OMPI_MCA_btl=openib,self OMPI_MCA_btl_openib_max_queue_pairs=9 \
        OMPI_MCA_btl_base_verbose=1 across 2 2 "$everyone" 20000
    finish few
    grep -q 'closed to make room' few/log
    if grep 'the lane from' few/log; then exit 1; fi

    # All ports are active, and no cable joins the first two ranks to the last. Rank 2 has no verbs.
    start apart mpirun -n 2 -x OMPI_MCA_btl_openib_if_include=rxe2 "$everyone" 70000 : \
        -n 1 -x OMPI_MCA_btl=tcp,self "$everyone" 70000 : \
        -n 1 -x OMPI_MCA_btl_openib_if_include=rxe1 "$everyone" 70000
    finish apart

    # The only link is cut for good, under a job with one verbs endpoint and under one with two.
    start one across 1 1 "$outage"
    start two OMPI_MCA_hw_rdma_channel=1 across 1 1 "$outage"
    for job in one two; do
        until [ -e $job/running ]; do kill -0 ${jobs[$job]}; sleep 0.2; done
    done
    [ -z "$(cat one/log two/log)" ]
    ip link set veth0 down
    finish one two
    for job in apart one two; do grep -v IBV_EVENT_PORT_ERR $job/log | sed "s/^/$job: /"; done
"#;

fn a_job_outlives_its_verbs_links() -> Result<()> {
    let programs = [compile("programs/everyone.c", Abi::Mpich)?, crate::shmem::program("outage")?];
    let outcome = Job::script(SCRIPT)?.args(programs).timeout(600).in_verbs_vm()?.run()?;
    count_passes(&outcome, 4 + 4 + 2 + 2)?;
    for job in ["apart: ", "one: ", "two: "] {
        let lines = Vec::from_iter(outcome.stdout.lines().filter(|line| line.starts_with(job)));
        let words = ["cannot reach rank", "on localhost over verbs", "over TCP"];
        let is_told = matches!(lines[..], [line] if words.iter().all(|it| line.contains(it)));
        outcome.check(is_told, format_args!("{job}one line with {words:?}"))?;
    }
    Ok(())
}
