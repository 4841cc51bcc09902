//! The study `scale`: what large jobs hold, and how costs grow with ten times the load.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::job;
use super::library::Library;
use super::report::{self, bytes, duration};
use crate::shell;

/// Ranks, and the hosts that they are on.
const JOBS: [(u32, u32); 7] = [(16, 1), (64, 1), (256, 1), (512, 1), (16, 4), (64, 16), (256, 64)];

/// Each case, and its usual count.
const LOADS: [(&str, u32); 4] =
    [("requests", 100_000), ("communicators", 10_000), ("blocks", 100_000), ("hostfile", 6_000)];

/// Runs everything `rounds` times, and returns two tables of medians.
pub fn measure(skein: &Library, work: &Path, rounds: usize) -> Result<String> {
    let program = work.join("scale");
    skein.compile("scale.c", &program)?;
    let mpirun = skein.prefix.join("bin/mpirun");

    let titles = ["Ranks", "Hosts", "Launch", "Memory", "Descriptors"];
    let mut text =
        report::header(&[&titles[..], &["Memory after all", "Descriptors after all"]].concat());
    for (ranks, hosts) in JOBS {
        eprintln!("{ranks} ranks on {hosts} hosts");
        let mut command = Command::new("timeout");
        command.arg("300");
        if hosts > 1 {
            command.env("HOSTS", hosts.to_string()).arg(shell::root().join("tests/labs/cluster"));
        }
        command.args(["sh", "-c", r#"exec "$@" footprint "$(date +%s.%N)""#, "sh"]).arg(&mpirun);
        if hosts > 1 {
            let hosts = (0..hosts).map(|host| format!("node{host}:{}", ranks / hosts));
            command.arg("--host").arg(hosts.collect::<Vec<_>>().join(","));
        }
        command.args(["--oversubscribe", "-n", &ranks.to_string()]).arg(&program);
        let found = match medians(&mut command, rounds) {
            Err(error) if hosts > 1 => {
                eprintln!("Left out; the lab of docs/testing.md needs root: {error:#}");
                continue;
            }
            found => found?,
        };
        let mut cells = vec![ranks.to_string(), hosts.to_string(), duration(found["launch"])];
        for peers in ["few", "all"] {
            cells.push(bytes(found[&format!("memory-{peers}")]));
            cells.push(format!("{:.0}", found[&format!("descriptors-{peers}")]));
        }
        text += &report::row(&cells);
    }

    let titles = ["Load", "Count", "Time", "At ten times", "Memory", "At ten times"];
    text += &format!("\n{}", report::header(&titles));
    for (case, usual) in LOADS {
        let at = |count: u32| {
            let mut command = Command::new("timeout");
            command.arg("300");
            if case == "hostfile" {
                let file = work.join("hostfile");
                let lines = (0..count).map(|host| format!("node{host}.invalid slots=1\n"));
                fs::write(&file, lines.collect::<String>())?;
                command.arg(&program).arg("run").arg(&mpirun).arg("--hostfile").arg(file);
                command.args(["--do-not-launch", "true"]);
            } else {
                command
                    .arg(&mpirun)
                    .args(["-n", "2"])
                    .arg(&program)
                    .args([case, &count.to_string()]);
            }
            medians(&mut command, rounds)
        };
        let (small, large) = (at(usual)?, at(10 * usual)?);
        let growth = |name: &str| format!("{:.1}x", large[name] / small[name]);
        let (time, memory) = (duration(small["time"]), bytes(small["memory"]));
        let cells =
            [case.into(), usual.to_string(), time, growth("time"), memory, growth("memory")];
        text += &report::row(&cells);
    }
    Ok(text)
}

/// The median of each result that a command prints.
fn medians(command: &mut Command, rounds: usize) -> Result<BTreeMap<String, f64>> {
    let mut values = BTreeMap::<_, Vec<_>>::new();
    for _ in 0..rounds {
        let output = command.output().context("cannot start `timeout`; install coreutils")?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{}` failed\n{errors}", shell::show(command));
        for (name, value) in job::parse(&String::from_utf8_lossy(&output.stdout)).results {
            values.entry(name).or_default().push(value);
        }
    }
    let median = |values: Vec<f64>| report::median(&report::sorted(values.into_iter()));
    Ok(values.into_iter().filter_map(|(name, values)| Some((name, median(values)?))).collect())
}
