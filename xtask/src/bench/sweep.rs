//! The study `sweep`: messages and collectives at every size from 1 B to 64 MiB.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::cases::Shape;
use super::job::Runner;
use super::library::Library;
use super::placement;
use super::plot::{self, Curve};
use super::report::{self, Round};

pub const KINDS: [&str; 6] =
    ["latency", "broadcast", "reduce", "allreduce", "allgather", "alltoall"];
const LAST_POWER: u32 = 26;

/// Each power of two, one byte more, and an odd size halfway to the next.
fn sizes() -> Vec<u64> {
    let around = |power: u32| [1u64 << power, (1 << power) + 1, (3 << power >> 1) | 1];
    let mut sizes: Vec<u64> = (0..LAST_POWER).flat_map(around).chain([1 << LAST_POWER]).collect();
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

/// Runs the rounds, leaves the plot and every time under `work`, and returns the summary.
pub fn measure(
    runner: &Runner,
    libraries: &[Library],
    work: &Path,
    rounds: usize,
    wants: impl Fn(&str) -> bool,
) -> Result<String> {
    let swept = libraries.iter().map(|library| library.with_program("sweep", work));
    let swept = swept.collect::<Result<Vec<_>>>()?;
    let titles: Vec<&str> = libraries.iter().map(|library| library.kind.title()).collect();
    let sizes = sizes();
    let mut summary = report::header(&[
        "Call",
        "Bare flag",
        "Sizes",
        "Mean ratio",
        "Least ratio",
        "At",
        "Steepest step",
        "At",
    ]);
    let mut details = String::new();
    for kind in KINDS.into_iter().filter(|kind| wants(kind)) {
        let cases: Vec<String> = sizes.iter().map(|size| format!("{kind}-{size}")).collect();
        let cases: Vec<&str> = cases.iter().map(String::as_str).collect();
        let round = |number: usize| {
            eprintln!("Sweep of {kind}, round {} of {rounds}", number + 1);
            let mut round = Round::new(runner.flag(&libraries[0])?, swept.len());
            for index in (0..swept.len()).map(|turn| (number + turn) % swept.len()) {
                round.times[index] = runner.time(&swept[index], Shape::Pair, &cases)?.results;
            }
            Ok(round)
        };
        let rounds = (0..rounds).map(round).collect::<Result<Vec<_>>>()?;
        let placements = placement::split(rounds, &cases);
        details.extend(placements.iter().map(|it| report::times(&titles, &cases, it) + "\n"));
        let fullest = placements.into_iter().max_by_key(|rounds| {
            cases.iter().filter(|case| report::time(rounds, 0, case).is_some()).count()
        });
        let rounds = fullest.context("the CPUs moved during every case; try more rounds")?;
        let curve = |library: usize| {
            let time = |case| report::time(&rounds, library, case);
            let points = sizes.iter().zip(&cases).filter_map(|(&x, case)| Some((x, time(case)?)));
            Curve { title: titles[library], points: points.collect() }
        };
        let curves: Vec<Curve> = (0..titles.len()).map(curve).collect();
        if kind == "latency" {
            fs::write(work.join("sweep.svg"), plot::latency_and_bandwidth(&curves))?;
        }
        let ratios = sizes.iter().zip(&cases);
        let ratios = ratios.filter_map(|(&size, case)| Some((size, report::ratio(&rounds, case)?)));
        let mut cells = summarise(&ratios.collect::<Vec<_>>(), &curves[0]);
        cells.splice(..0, [kind.into(), report::duration(rounds[0].flag)]);
        summary += &report::row(&cells);
    }
    fs::write(work.join("sweep.md"), details)?;
    eprintln!("Every time is in {0}/sweep.md, and the plot in {0}/sweep.svg", work.display());
    Ok(summary)
}

/// Summarises one sweep. A step is our time at one byte past a power of two, divided by our time at
/// the power itself.
fn summarise(ratios: &[(u64, f64)], ours: &Curve) -> Vec<String> {
    let by_value = |a: &(u64, f64), b: &(u64, f64)| a.1.total_cmp(&b.1);
    let pairs = ours.points.windows(2).filter(|pair| pair[0].0 + 1 == pair[1].0);
    let steepest = pairs.map(|pair| (pair[0].0, pair[1].1 / pair[0].1)).max_by(by_value);
    let mean = report::geometric_mean(&ratios.iter().map(|it| it.1).collect::<Vec<_>>());
    let mut cells = vec![
        ours.points.len().to_string(),
        if mean.is_nan() { "-".into() } else { format!("{mean:.2}") },
    ];
    for extreme in [ratios.iter().copied().min_by(by_value), steepest] {
        let shown =
            extreme.map(|(size, value)| [format!("{value:.2}"), report::bytes(size as f64)]);
        cells.extend(shown.unwrap_or(["-".into(), "-".into()]));
    }
    cells
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cliff_is_found_where_one_more_byte_costs_most() {
        assert!(sizes().starts_with(&[1, 2, 3, 4, 5, 7, 8, 9, 13]));
        let points = vec![(64, 1.0), (65, 1.1), (97, 4.0), (128, 5.0), (129, 7.5)];
        let row = summarise(&[(64, 4.0), (128, 0.25)], &Curve { title: "us", points });
        assert_eq!(row, ["5", "1.00", "0.25", "128 B", "1.50", "128 B"]);
    }
}
