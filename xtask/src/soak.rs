//! `cargo xtask soak`: the suite's tests of random kills, with many more kills.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use crate::{shell, system};

const USAGE: &str = "\
Usage: cargo xtask soak [--kills N] [--seed S] [--only whole|named|files]

Kills the ranks of some programs, and their mpirun, at random moments. Every job must end with the
same bits as an undisturbed one.

  --kills N  at least so many kills in all (default 1000)
  --seed S   seeds the moments and the victims (default 1)
  --only M   only the programs that are saved whole, those that name their state, or the one
             that changes files at random";

/// Each kind of program, the filter for its tests, and how many those are.
const MODES: [(&str, &str, u32); 3] = [
    ("whole", "whole::kills_in_", 9),
    ("named", "recovery::kills_in_", 4),
    ("files", "undo::kills_", 3),
];

/// Runs the command with the options that follow its name.
pub fn run(arguments: &[&str]) -> Result<()> {
    let (mut kills, mut seed, mut modes) = (1000, 1, MODES.to_vec());
    let mut words = arguments.iter().flat_map(|word| word.splitn(2, '='));
    while let Some(option) = words.next() {
        let mut number = || {
            let number = words.next().and_then(|word| word.parse::<u32>().ok());
            number.with_context(|| format!("{option} needs a whole number"))
        };
        match option {
            "--kills" => kills = number()?,
            "--seed" => seed = number()?,
            "--only" => {
                let wanted = words.next();
                modes.retain(|(mode, ..)| Some(*mode) == wanted);
                ensure!(!modes.is_empty(), "--only needs `whole`, `named` or `files`");
            }
            "--help" | "-h" => {
                println!("{USAGE}");
                return Ok(());
            }
            _ => bail!("soak has no option `{option}`\n\n{USAGE}"),
        }
    }
    system::require(&[system::C])?;

    let started = Instant::now();
    let tests: u32 = modes.iter().map(|(.., tests)| tests).sum();
    for (_, filter, _) in modes {
        let mut cargo = shell::cargo(["test", "-q", "-p", "skein-tests", "--test", "suite", "--"]);
        cargo
            .args([filter, "--skip", "verbs", "--skip", "nfs"])
            .env("SKEIN_TEST_SEED", seed.to_string());
        shell::run(cargo.env("SKEIN_TEST_KILLS", kills.div_ceil(tests).to_string()))?;
    }
    println!("Seed {seed}: every result was right, in {} s", started.elapsed().as_secs());
    Ok(())
}
