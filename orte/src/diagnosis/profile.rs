//! The report of `--profile`, from the ranks' totals.

use std::collections::BTreeMap;
use std::time::Duration;

use super::status::{listed, named};
use super::text;
use crate::proto::note::{Profile, Totals};

const MOST_ROUTES: usize = 24;

/// The profiles that have come, by world and rank.
#[derive(Default)]
pub struct Profiles(BTreeMap<u32, BTreeMap<u32, Profile>>);

impl Profiles {
    /// A rank that runs several programs in turn has their totals added up.
    pub fn add(&mut self, world: u32, rank: u32, profile: Profile) {
        let sum = self.0.entry(world).or_default().entry(rank).or_default();
        sum.lasted += profile.lasted;
        sum.left_out += profile.left_out;
        sum.calls.extend(profile.calls);
        sum.routes = profile.routes;
    }

    /// One report for each world.
    pub fn reports(&self) -> Vec<String> {
        if self.0.is_empty() {
            return vec!["there is no profile, since no rank came to MPI_Finalize".into()];
        }
        self.0.iter().map(|(&world, ranks)| report(world, ranks)).collect()
    }
}

fn report(world: u32, ranks: &BTreeMap<u32, Profile>) -> String {
    let lasted = ranks.values().map(|it| it.lasted).max().unwrap_or_default();
    let who = named(world, &Vec::from_iter(ranks.keys().copied()));
    let mut report = format!("profile of {who}, over {}", text::time(lasted));
    report += &calls(ranks);
    report += &imbalance(ranks);
    report += &routes(ranks);
    let left_out: u64 = ranks.values().map(|it| it.left_out).sum();
    if left_out != 0 {
        report +=
            &format!("\nthe timeline lacks the last {left_out} calls; raise mpi_timeline_limit");
    }
    report
}

/// The least and the most of the ranks' times, each with its rank.
fn extremes(times: impl Iterator<Item = (Duration, u32)> + Clone) -> [(Duration, u32); 2] {
    [times.clone().min(), times.max()].map(Option::unwrap_or_default)
}

fn at_rank((time, rank): (Duration, u32)) -> String {
    format!("{} (rank {rank})", text::time(time))
}

fn calls(ranks: &BTreeMap<u32, Profile>) -> String {
    let mut calls = BTreeMap::<_, (Totals, BTreeMap<u32, Duration>)>::new();
    for (&rank, profile) in ranks {
        for (call, totals) in &profile.calls {
            let (sum, times) = calls.entry(call).or_default();
            sum.count += totals.count;
            sum.bytes = sum.bytes.saturating_add(totals.bytes);
            sum.time += totals.time;
            *times.entry(rank).or_default() += totals.time;
        }
    }
    let mut calls = Vec::from_iter(calls);
    calls.sort_by_key(|(_, (sum, _))| std::cmp::Reverse(sum.time));
    let whole: Duration = ranks.values().map(|it| it.lasted).sum();
    let titles = ["Call", "Count", "Bytes", "Time", "Share", "Least", "Most"];
    let mut rows = vec![titles.map(String::from).to_vec()];
    for (call, (sum, times)) in calls {
        let [least, most] = extremes(times.iter().map(|(&rank, &time)| (time, rank))).map(at_rank);
        let share = format!("{:.1}%", 100.0 * sum.time.div_duration_f64(whole));
        let (bytes, time) = (text::bytes(sum.bytes), text::time(sum.time));
        rows.push(vec![text::plain(call), sum.count.to_string(), bytes, time, share, least, most]);
    }
    text::table(&rows)
}

fn imbalance(ranks: &BTreeMap<u32, Profile>) -> String {
    let outside =
        |it: &Profile| it.lasted.saturating_sub(it.calls.iter().map(|it| it.1.time).sum());
    let times = ranks.iter().map(|(&rank, profile)| (outside(profile), rank));
    let mean = times.clone().map(|it| it.0).sum::<Duration>() / ranks.len() as u32;
    let [least, most] = extremes(times);
    let excess = 100.0 * (most.0 - mean).div_duration_f64(mean.max(Duration::from_nanos(1)));
    let (least, most, mean) = (at_rank(least), at_rank(most), text::time(mean));
    format!(
        "\nimbalance: {excess:.0}%; the time outside MPI is from {least} to {most}, and {mean} on average"
    )
}

/// Ranks that reached the same peers over a transport share a line.
fn routes(ranks: &BTreeMap<u32, Profile>) -> String {
    let mut peers = BTreeMap::<_, Vec<u32>>::new();
    for (&rank, profile) in ranks {
        for (transport, reached) in &profile.routes {
            for &peer in reached {
                peers.entry((transport, rank)).or_default().push(peer);
                peers.entry((transport, peer)).or_default().push(rank);
            }
        }
    }
    let sorted = |mut ranks: Vec<u32>| {
        ranks.sort_unstable();
        ranks.dedup();
        ranks
    };
    let mut groups = BTreeMap::<_, Vec<u32>>::new();
    for ((transport, rank), mut peers) in peers {
        peers.push(rank);
        groups.entry((transport, sorted(peers))).or_default().push(rank);
    }
    let (mut lines, mut upwards) = (Vec::new(), BTreeMap::<_, Vec<u32>>::new());
    for ((transport, group), members) in groups {
        if group == members {
            lines.push((members[0], format!("{transport}: among {}", text::ranks(&members))));
            continue;
        }
        for rank in members {
            let above = &group[group.partition_point(|&peer| peer <= rank)..];
            if !above.is_empty() {
                upwards.entry((transport, above.to_vec())).or_default().push(rank);
            }
        }
    }
    for ((transport, above), below) in upwards {
        let (below, above) = (sorted(below), text::ranks(&above));
        lines.push((below[0], format!("{transport}: {} with {above}", text::ranks(&below))));
    }
    if lines.is_empty() {
        return String::new();
    }
    lines.sort();
    format!("\ntransports:{}", listed(lines.into_iter().map(|it| it.1).collect(), MOST_ROUTES))
}
