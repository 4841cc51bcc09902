//! Whole jobs over the openib transport, on the two Soft-RoCE devices of the verbs VM.
//!
//! The scripts use the commands in `tests/labs/verbs-commands`.

use std::path::PathBuf;

use anyhow::Result;
use skein_tests::outside::Package;
use skein_tests::{Abi, Job, Outcome, Trial, compile, trial, trials};

/// The condition that the verbs link carried the job's traffic both ways, and TCP carried none.
const BY_VERBS: &str = "veth0>50 veth1>50 tcp==0";

const PER_PEER: &str = "P,128,32:P,2048,16:P,12288,16:P,65536,8";

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![
        netpipe_passes_its_checks,
        imb_completes_19_sections,
        windows_use_rdma,
        a_shared_receive_queue_grows,
        a_receiver_that_is_not_ready_loses_nothing,
        an_outage_changes_no_answer,
        one_of_two_links_may_be_lost,
        a_link_that_stays_down_names_both_ranks,
        replaced_pages_are_not_served_from_the_cache,
        a_rank_may_start_children,
        other_hosts_take_verbs_by_default,
        one_host_opens_no_device,
    ];
    let mut add = |name: &str, starts: &'static [&str], ranks, setting: Option<_>| {
        trials.push(trial(format!("verbs::{name}"), move || c_tests(starts, ranks, setting)));
    };
    // These and `three_ranks` cover all the point-to-point programs but `p2p_deep_queues`, whose
    // 200,000 messages take minutes.
    let short = &["p2p_cancel", "p2p_completion", "p2p_envelopes", "p2p_modes", "p2p_probe"];
    add("point_to_point", short, [1, 1], None);
    add("threads", &["threads_multiple"], [1, 1], None);
    add("message_sizes", &["p2p_sizes", "p2p_truncation"], [1, 1], None);
    add("collectives", &["coll_"], [1, 1], None);
    add("three_ranks", &["p2p_order", "p2p_sendrecv", "coll_mixed"], [2, 1], None);
    add(
        "per_peer_queues",
        &["p2p_order", "p2p_truncation"],
        [1, 1],
        Some(("OMPI_MCA_btl_openib_receive_queues", PER_PEER)),
    );
    let sample = &["p2p_sendrecv", "p2p_truncation"];
    add("get_in_place_of_put", sample, [1, 1], Some(("OMPI_MCA_btl_openib_flags", "send,get")));
    for fault in FAULTS {
        trials.push(trial(format!("verbs::start_up::{}", fault.name), move || start_up(fault)));
    }
    trials
}

fn program(name: &str) -> Result<PathBuf> {
    compile(&format!("programs/{name}.c"), Abi::Mpich)
}

/// A script whose jobs have only openib, unless it changes `OMPI_MCA_btl`.
fn script(text: &str) -> Result<Job> {
    Job::script(text)?.env("OMPI_MCA_btl", "openib,self").timeout(600).in_verbs_vm()
}

/// One rank on each device, for a program that is still to be added.
fn pair() -> Result<Job> {
    script(&format!(r#"sending '{BY_VERBS}' across 1 1 "$@""#))
}

/// Checks that a job succeeded with this many passes, whatever it wrote to standard error.
pub fn count_passes(outcome: &Outcome, passes: usize) -> Result<()> {
    outcome.exited(0)?;
    let passed = outcome.stdout.matches("passed on Skein MPI").count();
    outcome.check(passes > 0 && passed == passes, format_args!("{passes} passes, not {passed}"))
}

/// Runs the C tests whose names have one of `starts`, with so many ranks on each device.
fn c_tests(starts: &[&str], [left, right]: [usize; 2], set: Option<(&str, &str)>) -> Result<()> {
    let mut names = crate::c::programs();
    names.retain(|name| starts.iter().any(|start| name.starts_with(start)));
    let mut job = script(&format!(
        r#"sending '{BY_VERBS}' bash -ec '
            for program; do echo "$program at $SECONDS s"; across {left} {right} "$program"; done
        ' - "$@""#
    ))?;
    for name in &names {
        job = job.arg(compile(&format!("c/{name}.c"), Abi::Mpich)?);
    }
    let outcome = set.into_iter().fold(job, |job, (name, value)| job.env(name, value)).run()?;
    count_passes(&outcome, names.len() * (left + right))?;
    outcome.check(outcome.stderr.is_empty(), "nothing on standard error")
}

fn netpipe_passes_its_checks() -> Result<()> {
    let program = Package::Netpipe.prefix()?.join("usr/bin/NPmpich2");
    let outcome = pair()?.arg(program).args(["-i", "-n", "5", "-u", "1048576"]).run()?;
    outcome.exited(0)?;
    outcome.check(outcome.stderr.matches("Integrity check passed").count() == 36, "36 passes")
}

fn imb_completes_19_sections() -> Result<()> {
    let program = Package::Imb.prefix()?.join("bin/IMB-MPI1");
    let outcome = pair()?.arg(program).args(["-msglog", "12:17", "-iter", "3"]).run()?;
    outcome.exited(0)?;
    outcome.check(outcome.stdout.matches("# Benchmarking ").count() == 19, "19 sections")?;
    outcome.check(outcome.stdout.contains("All processes entering MPI_Finalize"), "its last line")
}

/// The first program's target is stopped, so nothing but its device can answer.
fn windows_use_rdma() -> Result<()> {
    let both = r#"timeout 120 across 1 1 "$1"; across 1 1 "$2""#;
    let job = script(&format!(r#"sending '{BY_VERBS}' bash -ec '{both}' - "$@""#))?;
    let job = job.arg(program("stopped_target")?).arg(compile("c/win_data.c", Abi::Mpich)?);
    let outcome = job.run()?;
    count_passes(&outcome, 4)?;
    outcome.check(outcome.stderr.is_empty(), "nothing on standard error")
}

/// A job that sends a burst to a sleeping receiver, which has only this shared receive queue.
fn burst(queue: &str, conditions: &str) -> Result<Job> {
    let job = script(&format!(r#"sending '{BY_VERBS} {conditions}' across 1 1 "$1""#))?;
    let job = job.env("OMPI_MCA_btl_openib_receive_queues", queue);
    Ok(job.env("OMPI_MCA_btl_openib_use_eager_rdma", "0").arg(program("unready")?))
}

fn a_shared_receive_queue_grows() -> Result<()> {
    let job = burst("S,65536,128,96,64,8,4", "")?.env("OMPI_MCA_btl_openib_verbose", "1");
    let outcome = job.run()?;
    count_passes(&outcome, 2)?;
    outcome.check(outcome.stderr.contains("grows from 8 to"), "a report of growth")
}

fn a_receiver_that_is_not_ready_loses_nothing() -> Result<()> {
    let job = burst("S,65536,8,4,64,8", "rxe0/retry_rnr_exceeded_err>0")?;
    count_passes(&job.env("OMPI_MCA_btl_openib_ib_rnr_retry", "0").run()?, 2)
}

/// A script that acts while a job runs. `start` starts it, `busy LINK...` waits for traffic on each
/// link, and `finish` ends it.
fn churning(text: &str) -> Result<Job> {
    const PRELUDE: &str = r#"
        await() { until eval "$1"; do kill -0 $job; sleep 0.2; done; }
        start() { rm -f running stop; "$@" "$churn" & job=$!; await '[ -e running ]'; }
        busy() { for link; do await "((\$(packets $link) > $(packets $link) + 1000))"; done; }
        finish() { touch stop; wait $job; }
    "#;
    Ok(script(&[PRELUDE, text].concat())?.env("churn", program("churn")?).timeout(240))
}

fn an_outage_changes_no_answer() -> Result<()> {
    let text = "
        start across 1 1
        busy veth0
        ip link set veth1 down; sleep 2; ip link set veth1 up
        busy veth0 veth1
        finish
        [ $(packets tcp) = 0 ]
    ";
    count_passes(&churning(text)?.run()?, 2)
}

/// The first link is taken down, since every connection starts on that link.
fn one_of_two_links_may_be_lost() -> Result<()> {
    let text = "
        second-pair
        left=rxe0,rxe2 right=rxe1,rxe3 start across 1 1
        busy veth0 veth2
        ip link set veth1 down
        busy veth2 veth3 veth2
        finish
        [ $(packets tcp) = 0 ]
    ";
    count_passes(&churning(text)?.run()?, 2)
}

fn a_link_that_stays_down_names_both_ranks() -> Result<()> {
    let job = churning("start across 1 1; ip link set veth1 down; wait $job")?;
    let outcome = job.env("OMPI_MCA_btl_openib_connect_timeout", "8").run()?;
    outcome.failed_saying(&["rank 0 on localhost", "rank 1 on localhost"])
}

fn replaced_pages_are_not_served_from_the_cache() -> Result<()> {
    let text = r#"for flags in send,put send,get; do
        OMPI_MCA_btl_openib_flags=$flags sending 'veth0>10000' across 1 1 "$1"
    done"#;
    count_passes(&script(text)?.arg(program("remap")?).run()?, 4)
}

fn a_rank_may_start_children() -> Result<()> {
    pair()?.arg(program("children")?).run()?.passed(2)
}

/// The control channel uses datagrams, so any TCP traffic would be the ranks'. The timeout is long,
/// because a rank falls back to TCP if its emulated peer answers too slowly.
fn other_hosts_take_verbs_by_default() -> Result<()> {
    let text = format!(
        r#"unset OMPI_MCA_btl
        export OMPI_MCA_oob_ud_carrier=udp OMPI_MCA_btl_openib_connect_timeout=300
        sending '{BY_VERBS}' mpirun --mca plm_rsh_agent as-host --mca oob ud \
            -n 2 --host node0:2 -x OMPI_MCA_btl_openib_if_include=rxe0 "$1" : \
            -n 1 --host node1 -x OMPI_MCA_btl_openib_if_include=rxe1 "$1"
        across 1 1 env OMPI_MCA_btl=openib,self skein-check > pairs
        grep -qE 'verbs rxe0:1/rxe1:1 .* ok$' pairs || cat pairs >&2"#
    );
    script(&text)?.arg(compile("c/p2p_sendrecv.c", Abi::Mpich)?).run()?.passed(3)
}

fn one_host_opens_no_device() -> Result<()> {
    let text = r#"
        look() {
            start "$@"
            echo "open: $(ls -l /proc/[0-9]*/fd 2> /dev/null | grep -c /dev/infiniband/uverbs)"
            echo "loaded: $(grep -ls libibverbs /proc/[0-9]*/maps | wc -l)"
            finish
        }
        look across 1 1
        unset OMPI_MCA_btl
        look mpirun -n 2
    "#;
    let outcome = churning(text)?.run()?;
    count_passes(&outcome, 4)?;
    let seen = outcome.stdout.lines().filter(|line| !line.starts_with("rank"));
    let expected = ["open: 2", "loaded: 2", "open: 0", "loaded: 0"];
    outcome.check(seen.eq(expected), format_args!("{expected:?}"))
}

/// Something that keeps the transport from starting.
struct Fault {
    name: &'static str,
    /// Commands that cause the fault. They may set `under` to words that go before `mpirun`.
    cause: &'static str,
    /// What the message must hold, besides the host.
    words: &'static [&'static str],
    /// Whether the fault gets a warning when verbs was not asked for.
    warns: bool,
}

const FAULTS: &[Fault] = &[
    Fault {
        name: "no_device",
        cause: "rdma link delete rxe0; rdma link delete rxe1",
        words: &["device", "btl"],
        warns: false,
    },
    Fault {
        name: "no_active_port",
        cause: "ip link set veth0 down; ip link set veth1 down",
        words: &["active", "rxe0", "btl"],
        warns: false,
    },
    Fault {
        name: "little_locked_memory",
        cause: "ulimit -l 64; under='setpriv --bounding-set -ipc_lock'",
        words: &["64 KiB", "ulimit -l"],
        warns: true,
    },
    Fault {
        name: "bad_queues",
        cause: "export OMPI_MCA_btl_openib_receive_queues=S,65536,many",
        words: &["btl_openib_receive_queues", "many"],
        warns: true,
    },
    Fault {
        name: "bad_device_file",
        cause: r"printf '[rxe]\nvendor_id = 1\nmtu\n' > devices.ini
            export OMPI_MCA_btl_openib_device_param_files=$PWD/devices.ini",
        words: &["devices.ini", "3"],
        warns: true,
    },
];

/// A job that demands verbs fails with one message. One that only allows it runs over TCP.
fn start_up(fault: &Fault) -> Result<()> {
    let text = format!(
        r#"{}
        if $under mpirun -n 2 "$1" 100 2>&1; then exit 1; fi
        OMPI_MCA_btl=^sm sending 'tcp>0' $under mpirun -n 2 "$1" 100"#,
        fault.cause
    );
    let outcome = script(&text)?.arg(program("everyone")?).timeout(120).run()?;
    count_passes(&outcome, 2)?;
    let says_once = |text: &str| {
        let lines = text.lines().filter(|line| line.contains(fault.words[0]));
        lines.count() == 1 && fault.words.iter().chain(&["localhost"]).all(|it| text.contains(it))
    };
    let expected = format!("one message with the host and {:?}", fault.words);
    outcome.check(says_once(&outcome.stdout), format_args!("{expected} when demanded"))?;
    outcome.check(!fault.warns || says_once(&outcome.stderr), format_args!("{expected} otherwise"))
}
