//! Tests the cluster lab itself. Tests that use it prove nothing unless its faults and checks work.

use anyhow::{Result, ensure};
use skein_tests::{Job, Trial, trials};

pub fn trials() -> Vec<Trial> {
    trials![leftovers_fail_the_test, faults_take_effect]
}

fn leftovers_fail_the_test() -> Result<()> {
    let script = "ssh node1 'sleep 100 &> /dev/null &'; on node2 touch /dev/shm/segment";
    let result = Job::new("bash").args(["-ec", script]).on_cluster()?.run();
    let error = result.err().map(|error| error.to_string()).unwrap_or_default();
    for line in ["left on node1: sleep 100", "left on node2: /dev/shm/segment"] {
        ensure!(error.contains(line), "expected an error with {line:?}, not {error:?}");
    }
    Ok(())
}

fn faults_take_effect() -> Result<()> {
    let script = r#"
        reach() { on $1 timeout $3 bash -c ": < /dev/tcp/$2/22"; echo "$1 to $2: $?"; }
        exec 3<> /dev/tcp/node1/22
        read -r banner <&3
        reset-connections node1
        echo hello >&3
        timeout 20 cat <&3
        drop-packets node2 1
        cut-off node1
        reach node0 node1 0.5
        reach node1 node2 0.5
        reach node0 node2 20
        restore-network
        reach node1 node2 20
    "#;
    let job = Job::new("bash").args(["-c", &format!("trap '' PIPE; {script}")]);
    let outcome = job.env("LC_ALL", "C").on_cluster()?.run()?;
    let expected =
        "node0 to node1: 124\nnode1 to node2: 124\nnode0 to node2: 0\nnode1 to node2: 0\n";
    outcome.check(outcome.stdout == expected, expected)?;
    outcome.check(outcome.stderr.contains("reset by peer"), "a reset")
}
