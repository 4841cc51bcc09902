//! Judges what the ranks have found, and puts it in words. Does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Limits;

/// A pair is slow if its latency or bandwidth is worse by this factor than that of the best quarter
/// of comparable pairs.
const SLOWER: f64 = 3.0;

/// What one end of a pair has measured.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measures {
    pub transport: String,
    /// This end's interface or ports, if the transport has any.
    pub device: String,
    /// The latency in microseconds.
    pub latency: f64,
    /// The rate at which this end has sent, in megabytes a second.
    pub bandwidth: f64,
}

pub type Outcome = Result<Measures, String>;

/// What one rank has found.
#[derive(Debug, Serialize, Deserialize)]
pub struct Findings {
    pub host: String,
    pub node: u32,
    /// The outcome with each partner.
    pub outcomes: BTreeMap<u32, Outcome>,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Good,
    Slow(String),
    Failed(String),
}

struct Pair {
    ranks: [u32; 2],
    is_local: bool,
    /// The worse of its two ends' figures.
    measures: Option<Measures>,
    verdict: Verdict,
}

pub struct Report<'a> {
    ranks: &'a [Findings],
    pairs: Vec<Pair>,
    rounds_left: usize,
}

impl Pair {
    fn new(ranks: [u32; 2], all: &[Findings]) -> Self {
        let [first, second] = ranks.map(|rank| &all[rank as usize]);
        let ends = [first.outcomes.get(&ranks[1]), second.outcomes.get(&ranks[0])];
        let (measures, verdict) = match ends {
            [Some(Ok(first)), Some(Ok(second))] => (Some(merge(first, second)), Verdict::Good),
            _ => {
                let told = |(end, of): (Option<&Outcome>, &Findings)| {
                    Some(format!("{}: {}", of.host, end?.as_ref().err()?))
                };
                let whys = Vec::from_iter(ends.into_iter().zip([first, second]).filter_map(told));
                (None, Verdict::Failed(whys.join("; ")))
            }
        };
        Self { ranks, is_local: first.node == second.node, measures, verdict }
    }
}

fn merge(first: &Measures, second: &Measures) -> Measures {
    let both =
        |one: &String, other| if one == other { one.clone() } else { format!("{one}/{other}") };
    Measures {
        transport: both(&first.transport, &second.transport),
        device: both(&first.device, &second.device),
        latency: first.latency.max(second.latency),
        bandwidth: first.bandwidth.min(second.bandwidth),
    }
}

/// What the best quarter of some pairs reaches. The median would be spoilt by one bad host of
/// three.
struct Baseline {
    latency: f64,
    bandwidth: f64,
    has_verbs: bool,
}

impl Baseline {
    fn of<'a>(pairs: impl Iterator<Item = &'a Measures> + Clone) -> Option<Self> {
        let quartile = |figure: fn(&Measures) -> f64| {
            let mut figures = Vec::from_iter(pairs.clone().map(figure));
            figures.sort_unstable_by(f64::total_cmp);
            figures.get(figures.len() / 4).copied()
        };
        Some(Self {
            latency: quartile(|it| it.latency)?,
            bandwidth: -quartile(|it| -it.bandwidth)?,
            has_verbs: pairs.clone().any(|it| it.transport == "verbs"),
        })
    }

    fn judge(&self, pair: &Measures, limits: &Limits) -> Verdict {
        if pair.latency > limits.latency {
            Verdict::Failed(format!("over --max-latency {}", limits.latency))
        } else if pair.bandwidth < limits.bandwidth {
            Verdict::Failed(format!("under --min-bandwidth {}", limits.bandwidth))
        } else if self.has_verbs && pair.transport != "verbs" {
            Verdict::Slow("other pairs use verbs".into())
        } else if pair.bandwidth * SLOWER < self.bandwidth {
            Verdict::Slow(format!("other pairs reach {:.0} MB/s", self.bandwidth))
        } else if pair.latency > self.latency * SLOWER {
            Verdict::Slow(format!("other pairs take {:.2} us", self.latency))
        } else {
            Verdict::Good
        }
    }
}

impl<'a> Report<'a> {
    /// Takes each rank's findings, and how many rounds there was no time for.
    pub fn new(ranks: &'a [Findings], limits: &Limits, rounds_left: usize) -> Self {
        let named = (0..).zip(ranks).flat_map(|(rank, findings): (u32, _)| {
            findings.outcomes.keys().map(move |&other| [rank.min(other), rank.max(other)])
        });
        let named = BTreeSet::from_iter(named.filter(|pair| (pair[1] as usize) < ranks.len()));
        let mut pairs = Vec::from_iter(named.into_iter().map(|pair| Pair::new(pair, ranks)));
        pairs.sort_by_key(|pair| !pair.is_local);
        for like in pairs.chunk_by_mut(|one, other| one.is_local == other.is_local) {
            let limits = if like[0].is_local { Limits::default() } else { *limits };
            let Some(baseline) = Baseline::of(like.iter().flat_map(|it| &it.measures)) else {
                continue;
            };
            for Pair { measures, verdict, .. } in like {
                if let Some(measures) = measures {
                    *verdict = baseline.judge(measures, &limits);
                }
            }
        }
        Self { ranks, pairs, rounds_left }
    }

    pub fn has_passed(&self) -> bool {
        self.failed() == 0
    }

    fn failed(&self) -> usize {
        self.pairs.iter().filter(|pair| matches!(pair.verdict, Verdict::Failed(_))).count()
    }

    /// The hosts that are slow or fail with every other that they met, unless all do.
    fn suspects(&self) -> Vec<&str> {
        let mut hosts = BTreeMap::new();
        for pair in self.pairs.iter().filter(|pair| !pair.is_local) {
            for end in pair.ranks.map(|rank| &self.ranks[rank as usize]) {
                let (_, met, good) = hosts.entry(end.node).or_insert((end.host.as_str(), 0, false));
                (*met, *good) = (*met + 1, *good || pair.verdict == Verdict::Good);
            }
        }
        let any_good = hosts.values().any(|&(.., good)| good);
        let suspects = hosts.into_values().filter(|&(_, met, good)| any_good && met > 1 && !good);
        suspects.map(|(host, ..)| host).collect()
    }

    fn cells(&self, pair: &Pair) -> [String; 6] {
        let [from, to] =
            pair.ranks.map(|rank| format!("{}[{rank}]", self.ranks[rank as usize].host));
        let [route, latency, bandwidth] = match &pair.measures {
            Some(it) => [
                format!("{} {}", it.transport, it.device),
                format!("{:.2} us", it.latency),
                format!("{:.1} MB/s", it.bandwidth),
            ],
            None => ["-"; 3].map(String::from),
        };
        let verdict = match &pair.verdict {
            Verdict::Good => "ok".into(),
            Verdict::Slow(why) => format!("SLOW: {why}"),
            Verdict::Failed(why) => format!("FAILED: {why}"),
        };
        [from, to, route, latency, bandwidth, verdict]
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = ["HOST[RANK]", "HOST[RANK]", "ROUTE", "LATENCY", "BANDWIDTH", "RESULT"];
        let mut rows = vec![heading.map(String::from)];
        rows.extend(self.pairs.iter().map(|pair| self.cells(pair)));
        let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        let [a, b, c, d, e] = std::array::from_fn(width);
        for [from, to, route, latency, bandwidth, verdict] in &rows {
            write!(f, "{from:a$}  {to:b$}  {route:c$}  ")?;
            writeln!(f, "{latency:>d$}  {bandwidth:>e$}  {verdict}")?;
        }

        let hosts = BTreeSet::from_iter(self.ranks.iter().map(|rank| rank.node)).len();
        let slow =
            self.pairs.iter().filter(|pair| matches!(pair.verdict, Verdict::Slow(_))).count();
        let (pairs, failed) = (self.pairs.len(), self.failed());
        let plural = |count| if count == 1 { "" } else { "s" };
        write!(f, "\n{pairs} pair{} on {hosts} host{}: ", plural(pairs), plural(hosts))?;
        writeln!(f, "{} ok, {slow} slow, {failed} failed.", pairs - slow - failed)?;
        let (met, all) =
            (self.pairs.iter().filter(|it| !it.is_local).count(), hosts * (hosts - 1) / 2);
        if met < all {
            let flag = if self.rounds_left == 0 { "--rounds" } else { "--seconds" };
            writeln!(f, "That covers {met} of the {all} pairs of hosts; raise {flag} for more.")?;
        }
        match self.suspects().join(", ") {
            none if none.is_empty() => Ok(()),
            hosts => writeln!(f, "No pair with another host is ok on: {hosts}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The report on three hosts, where rank 2 has this outcome with both others.
    fn report(last: Outcome, limits: Limits) -> (String, bool) {
        let findings = |rank: u32| {
            let outcome = if rank == 2 { last.clone() } else { end("verbs", 2.0, 9000.0) };
            let others = (0..3).filter(|&other| other != rank);
            let outcomes = others.map(|other| (other, outcome.clone())).collect();
            Findings { host: format!("n{rank}"), node: rank, outcomes }
        };
        let all = [0, 1, 2].map(findings);
        let report = Report::new(&all, &limits, 0);
        (Vec::from_iter(report.to_string().split_whitespace()).join(" "), report.has_passed())
    }

    fn end(transport: &str, latency: f64, bandwidth: f64) -> Outcome {
        Ok(Measures { transport: transport.into(), device: "d:1".into(), latency, bandwidth })
    }

    #[test]
    fn one_bad_host_of_three_is_named() {
        for (last, words, passes) in [
            (end("verbs", 2.0, 900.0), "900.0 MB/s SLOW: other pairs reach 9000 MB/s", true),
            (end("verbs", 7.0, 9000.0), "SLOW: other pairs take 2.00 us", true),
            (end("tcp", 2.0, 9000.0), "SLOW: other pairs use verbs", true),
            (Err("wrong data".into()), "n0[0] n2[2] - - - FAILED: n2: wrong data", false),
        ] {
            let (text, passed) = report(last, Limits::default());
            assert!(text.contains("n0[0] n1[1] verbs d:1 2.00 us 9000.0 MB/s ok"), "{text}");
            assert!(text.contains(words) && text.ends_with("is ok on: n2"), "{text}");
            assert_eq!(passed, passes);
        }
    }

    #[test]
    fn only_a_limit_fails_a_cluster_that_is_slow_everywhere() {
        let (good, usual) = (end("verbs", 2.0, 9000.0), Limits::default());
        assert!(report(good.clone(), usual).0.ends_with("3 ok, 0 slow, 0 failed."));
        for limits in [Limits { latency: 1.5, ..usual }, Limits { bandwidth: 1e4, ..usual }] {
            let (text, passed) = report(good.clone(), limits);
            assert!(!passed && text.ends_with("0 ok, 0 slow, 3 failed."), "{text}");
        }
    }
}
