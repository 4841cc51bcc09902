//! Turns measurements into ratios and Markdown tables. It runs nothing.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::cases;

/// One round of measurements.
pub struct Round {
    /// The bare shared flag's one-way time.
    pub flag: f64,
    /// The bare socket's seconds by case.
    pub socket: BTreeMap<String, f64>,
    /// Seconds by case, for each library. Ours is first.
    pub times: Vec<BTreeMap<String, f64>>,
}

impl Round {
    /// A round in which these many libraries have yet to run.
    pub fn new(flag: f64, libraries: usize) -> Round {
        Round { flag, socket: BTreeMap::new(), times: vec![BTreeMap::new(); libraries] }
    }

    /// The fastest peer's time over ours: above 1, we are faster.
    fn ratio(&self, case: &str) -> Option<f64> {
        let (ours, peers) = self.times.split_first()?;
        let fastest = peers.iter().filter_map(|peer| peer.get(case).copied()).reduce(f64::min)?;
        Some(fastest / ours.get(case)?)
    }
}

/// A library's median time for a case.
pub fn time(rounds: &[Round], library: usize, case: &str) -> Option<f64> {
    median(&sorted(rounds.iter().filter_map(|round| round.times[library].get(case).copied())))
}

/// The median of a case's ratios.
pub fn ratio(rounds: &[Round], case: &str) -> Option<f64> {
    median(&sorted(rounds.iter().filter_map(|round| round.ratio(case))))
}

/// A row of costs, one for each library, already formatted.
pub type CostRow = (&'static str, Vec<Option<String>>);

/// A case's cells: its name, each library's time, the ratio and its range. Also the ratio itself.
fn compare(case: &str, libraries: usize, rounds: &[Round]) -> (Vec<String>, Option<f64>) {
    let mut cells = vec![case.to_owned()];
    for library in 0..libraries {
        cells.push(time(rounds, library, case).map_or("-".into(), duration));
    }
    let ratios = sorted(rounds.iter().filter_map(|round| round.ratio(case)));
    let ratio = median(&ratios);
    cells.extend(match ratio {
        Some(ratio) => {
            [format!("{ratio:.2}"), format!("{:.2} to {:.2}", ratios[0], ratios[ratios.len() - 1])]
        }
        None => ["-".into(), "-".into()],
    });
    (cells, ratio)
}

/// The table of the cases over TCP, with the bare socket beside them.
pub fn tcp(titles: &[&str], cases: &[&str], rounds: &[Round]) -> String {
    let more = ["Ratio", "Range", "Bare socket", "Ours over it"];
    let mut text = header(&[&["Case"], titles, &more].concat());
    for &case in cases {
        let mut cells = compare(case, titles.len(), rounds).0;
        let bare = rounds.iter().filter_map(|round| round.socket.get(case).copied());
        let over = |round: &Round| Some(round.times[0].get(case)? / round.socket.get(case)?);
        let over = median(&sorted(rounds.iter().filter_map(over)));
        cells.push(median(&sorted(bare)).map_or("-".into(), duration));
        cells.push(over.map_or("-".into(), |over| format!("{over:.2}")));
        text += &row(&cells);
    }
    text + "\n" + &flag(rounds)
}

/// The table of times and ratios, and the summary under it.
pub fn times(titles: &[&str], cases: &[&str], rounds: &[Round]) -> String {
    let mut text = header(&[&["Case"], titles, &["Ratio", "Range"]].concat());
    let mut in_mean = Vec::new();
    for &case in cases {
        let (cells, ratio) = compare(case, titles.len(), rounds);
        in_mean.extend(ratio.filter(|_| cases::in_mean(case)).map(|ratio| (case, ratio)));
        text += &row(&cells);
    }
    text += "\nTimes are medians over the rounds. Ratio is the median, over the rounds, of the \
             fastest peer's time divided by ours.\n\n";
    if let Some((worst, least)) = in_mean.iter().min_by(|a, b| a.1.total_cmp(&b.1)) {
        let mean = geometric_mean(&in_mean.iter().map(|case| case.1).collect::<Vec<_>>());
        let all = cases.iter().all(|case| cases::in_mean(case));
        let but = if all { "" } else { ", without matching and launch" };
        text += &format!(
            "- Geometric mean of {} cases{but}: **{mean:.2}**\n\
             - Minimum: **{least:.2}** ({worst})\n",
            in_mean.len()
        );
    }
    text + &flag(rounds)
}

fn flag(rounds: &[Round]) -> String {
    let flag = median(&sorted(rounds.iter().map(|round| round.flag).filter(|it| it.is_finite())));
    flag.map_or(String::new(), |flag| format!("- Bare shared flag, one way: {}\n", duration(flag)))
}

/// The table of instruction counts and memory.
pub fn costs(titles: &[&str], rows: Vec<CostRow>) -> String {
    let mut text = header(&[&["Cost"], titles].concat());
    for (name, values) in rows {
        let values = values.into_iter().map(|value| value.unwrap_or("-".into()));
        text += &row(&[name.to_owned()].into_iter().chain(values).collect::<Vec<_>>());
    }
    text
}

/// A case that only we can run, and the plain operation that it is compared with.
pub struct BaselineRow {
    pub case: &'static str,
    pub ours: f64,
    pub baseline: &'static str,
    pub plain: f64,
}

/// The table of the cases that only we can run, each beside its baseline.
pub fn beside_baselines(rows: &[BaselineRow]) -> String {
    let mut text = header(&["Case", "Skein MPI", "Baseline", "Its time", "Ours over it"]);
    for &BaselineRow { case, ours, baseline, plain } in rows {
        let over = format!("{:.2}", ours / plain);
        text += &row(&[case.into(), duration(ours), baseline.into(), duration(plain), over]);
    }
    text
}

pub fn header(titles: &[&str]) -> String {
    format!("| {} |\n|---|{}\n", titles.join(" | "), "---:|".repeat(titles.len() - 1))
}

pub fn row(cells: &[String]) -> String {
    format!("| {} |\n", cells.join(" | "))
}

pub fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

pub fn median(sorted: &[f64]) -> Option<f64> {
    let upper = sorted.get(sorted.len() / 2)?;
    Some((upper + sorted[(sorted.len() - 1) / 2]) / 2.0)
}

pub fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

/// Three significant digits, and a unit.
pub fn duration(seconds: f64) -> String {
    let (value, unit) = match seconds {
        ..1e-6 => (seconds * 1e9, "ns"),
        1e-6..1e-3 => (seconds * 1e6, "µs"),
        1e-3..1.0 => (seconds * 1e3, "ms"),
        _ => (seconds, "s"),
    };
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit}")
}

/// At most one decimal, and a binary unit.
pub fn bytes(count: f64) -> String {
    let unit = (count.max(1.0).log2() as usize / 10).min(3);
    let value = (count / f64::from(1 << (10 * unit)) * 10.0).round() / 10.0;
    format!("{value} {}", ["B", "KiB", "MiB", "GiB"][unit])
}

/// Times a job and its baseline in each round. Gives four cells: the two medians, and the median
/// and the range of the rounds' ratios. `time` is told whether it runs the baseline.
pub fn beside_baseline(rounds: usize, time: impl Fn(bool) -> Result<f64>) -> Result<[String; 4]> {
    let mut pairs = vec![[0.0; 2]; rounds];
    for (number, pair) in pairs.iter_mut().enumerate() {
        // The order alternates, so that neither job always runs first.
        for side in [number % 2, 1 - number % 2] {
            pair[side] = time(side == 1)?;
        }
    }
    let values = |value: fn(&[f64; 2]) -> f64| sorted(pairs.iter().map(value));
    let middle = |values: &[f64]| median(values).context("there was no round");
    let ratios = values(|[ours, baseline]| ours / baseline);
    Ok([
        duration(middle(&values(|pair| pair[0]))?),
        duration(middle(&values(|pair| pair[1]))?),
        format!("{:.3}", middle(&ratios)?),
        format!("{:.3} to {:.3}", ratios[0], ratios[rounds - 1]),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round(cases: &[(&str, [f64; 3])]) -> Round {
        let of =
            |i: usize| cases.iter().map(|(case, times)| (case.to_string(), times[i])).collect();
        Round { flag: 7e-8, socket: BTreeMap::new(), times: (0..3).map(of).collect() }
    }

    #[test]
    fn ratios_are_taken_within_a_round_against_its_fastest_peer() {
        let rounds = [[1.0, 2.0, 9.0], [4.0, 40.0, 12.0], [8.0, 4.0, 5.0]]
            .map(|times| round(&[("barrier", times)]));
        let text = times(&["us", "a", "b"], &["barrier"], &rounds);
        assert!(text.contains("| barrier | 4.00 s | 4.00 s | 9.00 s | 2.00 | 0.50 to 3.00 |"));
    }

    #[test]
    fn matching_and_launch_stay_out_of_the_mean() {
        let cases = [("rate", 8.0), ("barrier", 0.5), ("match-posted", 99.0), ("launch", 0.1)];
        let rounds = [round(&cases.map(|(case, peer)| (case, [1.0, peer, peer])))];
        let text = times(&["us", "a", "b"], &cases.map(|case| case.0), &rounds);
        assert!(text.contains("2 cases, without matching and launch: **2.00**"), "{text}");
        assert!(text.contains("Minimum: **0.50** (barrier)"), "{text}");
    }
}
