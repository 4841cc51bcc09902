//! `cargo xtask soak`: the suite's tests of random kills, with many more kills.

use std::time::Instant;

use anyhow::{Context, Result, bail};

use crate::{shell, system};

const USAGE: &str = "\
Usage: cargo xtask soak [--kills N] [--seed S]

Kills the ranks of the example solvers, and their mpirun, at random moments. Every job must end
with the same bits as an undisturbed one.

  --kills N  at least so many kills in all (default 1000)
  --seed S   seeds the moments and the victims (default 1)";

/// Selects the tests that share the kills: C and Rust, over shared memory and over TCP.
const FILTER: [&str; 3] = ["recovery::kills_in_", "--skip", "verbs"];
const TESTS: u32 = 4;

/// Runs the command with the options that follow its name.
pub fn run(arguments: &[&str]) -> Result<()> {
    let (mut kills, mut seed) = (1000, 1);
    let mut words = arguments.iter().flat_map(|word| word.splitn(2, '='));
    while let Some(option) = words.next() {
        let mut number = || {
            let number = words.next().and_then(|word| word.parse::<u32>().ok());
            number.with_context(|| format!("{option} needs a whole number"))
        };
        match option {
            "--kills" => kills = number()?,
            "--seed" => seed = number()?,
            "--help" | "-h" => {
                println!("{USAGE}");
                return Ok(());
            }
            _ => bail!("soak has no option `{option}`\n\n{USAGE}"),
        }
    }
    system::require(&[system::C])?;

    let started = Instant::now();
    let mut cargo = shell::cargo(["test", "-q", "-p", "skein-tests", "--test", "suite", "--"]);
    cargo.args(FILTER).env("SKEIN_TEST_SEED", seed.to_string());
    shell::run(cargo.env("SKEIN_TEST_KILLS", kills.div_ceil(TESTS).to_string()))?;
    println!("Seed {seed}: every digest was right, in {} s", started.elapsed().as_secs());
    Ok(())
}
