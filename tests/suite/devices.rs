//! The verbs VM itself, and the crates' own tests on its real devices.

use anyhow::{Result, ensure};
use skein_tests::{Job, Trial, crate_tests_in_verbs_vm, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        conformance,
        registration_cache,
        port_selection,
        the_bindings_survive_fork_and_exec,
        the_vm_has_its_links_and_reports_leftovers,
        datagrams,
        transport
    ]
}

fn conformance() -> Result<()> {
    crate_tests_in_verbs_vm("opal", &["verbs::conformance::common::real::"])
}

fn transport() -> Result<()> {
    crate_tests_in_verbs_vm("opal", &["atomics_cross_real_devices"])
}

fn datagrams() -> Result<()> {
    crate_tests_in_verbs_vm("opal", &["verbs::datagrams::tests::real_"])
}

fn port_selection() -> Result<()> {
    crate_tests_in_verbs_vm("opal", &["openib::ports::tests::real_"])
}

fn the_vm_has_its_links_and_reports_leftovers() -> Result<()> {
    let script = r#"
        second-pair
        echo $greeting $(ls /sys/class/infiniband)
        before=$(packets tcp)
        : 2> /dev/null < /dev/tcp/127.0.0.1/9 || true
        echo "segments: $(($(packets tcp) - before))"
        sleep 100 &> /dev/null &
        touch /dev/shm/segment
    "#;
    let job = Job::new("bash").args(["-ec", script]).env("greeting", "devices:");
    let error = job.in_verbs_vm()?.run().err().map(|error| error.to_string()).unwrap_or_default();
    let lines =
        ["devices: rxe0 rxe1 rxe2 rxe3", "segments: 2", "left: sleep", "left: /dev/shm/seg"];
    for line in lines {
        ensure!(error.contains(line), "expected an error with {line:?}, not {error:?}");
    }
    Ok(())
}

fn the_bindings_survive_fork_and_exec() -> Result<()> {
    crate_tests_in_verbs_vm("opal", &["verbs::process_tests::"])
}

/// Runs all the tests of `rcache` in the VM, since its Debian kernel is older than most hosts'.
fn registration_cache() -> Result<()> {
    crate_tests_in_verbs_vm("rcache", &[])
}
