//! What `--encrypt` costs: the cases of TCP, each beside the same job without it.

use anyhow::{Context, Result, ensure};

use super::cases::Shape;
use super::job::{self, Runner};
use super::library::Library;
use super::report;
use crate::shell;

/// Each of these runs the TCP case whose name has the same ending.
pub const CASES: [&str; 5] = [
    "encrypt-latency-8",
    "encrypt-latency-4k",
    "encrypt-latency-64k",
    "encrypt-latency-4m",
    "encrypt-rate",
];

/// Runs each case with and without encryption in every round, and returns the table.
pub fn measure(
    runner: &Runner,
    skein: &Library,
    rounds: usize,
    wants: impl Fn(&str) -> bool,
) -> Result<String> {
    let mut text = report::header(&["Case", "Encrypted", "Plain", "Over it", "Range"]);
    for case in CASES.into_iter().filter(|case| wants(case)) {
        eprintln!("Encryption: {case}");
        let tcp = case.replace("encrypt", "tcp");
        let cells = report::beside_baseline(rounds, |is_baseline| {
            let mut command = runner.launcher(skein, Shape::Tcp);
            command.args((!is_baseline).then_some("--encrypt"));
            let run = runner.finish(command.arg(&skein.program).args(["time", &tcp]))?;
            ensure!(run.status.success(), "`{}` failed\n{}", shell::show(&command), run.stderr);
            job::parse(&run.stdout).results.remove(&tcp).context("the job gave no result")
        })?;
        text += &report::row(&[&[case.into()], &cells[..]].concat());
    }
    Ok(text)
}
