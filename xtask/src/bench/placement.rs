//! Keeps apart the times that were taken while the two CPUs were near each other, and far apart.
//!
//! The host of a virtual machine may move its CPUs every few seconds, which changes every time by
//! more than the libraries differ. So a job times a bare flag before and after each case.

use std::collections::BTreeMap;

use super::report::{self, Round};

/// The range of the flag's times that counts as the nearer placement, as multiples of their tenth
/// percentile. Slower times mark the farther placement. Faster ones, as when the CPUs share a core,
/// are too rare to compare.
const NEAR: [f64; 2] = [0.7, 2.0];

type Times = BTreeMap<String, f64>;

/// The flag's times around a case, if the job took them.
fn flags(times: &Times, case: &str) -> Option<[f64; 2]> {
    let flag = |when| times.get(&format!("{when}:{case}")).copied();
    Some([flag("before")?, flag("after")?])
}

/// Records the flag's times around a program that does not take them itself.
pub fn note(times: &mut Times, case: &str, [before, after]: [f64; 2]) {
    times.extend([(format!("before:{case}"), before), (format!("after:{case}"), after)]);
}

/// The rounds of each placement that has any, nearest first. A library's Nth time for a case in a
/// placement goes to its Nth round, so rounds stay as they are on a machine that does not move.
pub fn split(rounds: Vec<Round>, cases: &[&str]) -> Vec<Vec<Round>> {
    let jobs = rounds.iter().flat_map(|round| round.times.iter().chain([&round.socket]));
    let all = jobs.flat_map(|times| cases.iter().filter_map(|case| flags(times, case))).flatten();
    let all = report::sorted(all);
    let Some(usual) = all.get(all.len() / 10) else { return vec![rounds] };
    let [floor, limit] = NEAR.map(|factor| usual * factor);

    let placement = |is_far: bool| {
        let is_here = |flag: &f64| *flag >= floor && (*flag > limit) == is_far;
        let flag = report::median(&Vec::from_iter(all.iter().copied().filter(is_here)))?;
        let libraries = rounds[0].times.len();
        let mut kept = Vec::from_iter(rounds.iter().map(|_| Round::new(flag, libraries)));
        for &case in cases {
            let samples = |job: &dyn Fn(&Round) -> &Times| {
                let jobs = rounds.iter().map(job).filter(|times| times.contains_key(case));
                let has_any = jobs.clone().next().is_some();
                let here =
                    jobs.filter(|it| flags(it, case).is_none_or(|it| it.iter().all(is_here)));
                has_any.then(|| here.map(|times| times[case]).collect::<Vec<_>>())
            };
            let found = Vec::from_iter((0..libraries).map(|at| samples(&|round| &round.times[at])));
            let socket = samples(&|round| &round.socket).unwrap_or_default();
            // A round that lacked the fastest peer would flatter us.
            let count = found.iter().flatten().map(Vec::len).min().unwrap_or(0);
            for (number, round) in kept.iter_mut().enumerate().take(count) {
                for (times, found) in round.times.iter_mut().zip(&found) {
                    times.extend(found.as_ref().map(|found| (case.to_owned(), found[number])));
                }
                round.socket.extend(socket.get(number).map(|&time| (case.to_owned(), time)));
            }
        }
        kept.retain(|round| !round.times[0].is_empty());
        (!kept.is_empty()).then_some(kept)
    };
    [false, true].into_iter().filter_map(placement).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each library's time, and the flag before and after it.
    fn round(jobs: [[f64; 3]; 2]) -> Round {
        let names = ["rate", "before:rate", "after:rate"].map(String::from);
        let times = jobs.map(|values| names.clone().into_iter().zip(values).collect());
        Round { times: times.into(), ..Round::new(0.0, 0) }
    }

    #[test]
    fn times_are_compared_only_with_those_of_the_same_placement() {
        let rounds = vec![
            round([[10.0, 1.0, 1.0], [90.0, 4.0, 4.0]]),
            round([[30.0, 4.0, 4.0], [20.0, 1.1, 1.0]]),
            round([[15.0, 1.0, 4.0], [21.0, 1.0, 1.0]]),
        ];
        let placements = split(rounds, &["rate"]);
        let found = placements.iter().map(|it| (it.len(), it[0].flag, report::ratio(it, "rate")));
        assert!(found.eq([(1, 1.0, Some(2.0)), (1, 4.0, Some(3.0))]));
    }

    #[test]
    fn a_rare_fast_flag_does_not_merge_the_placements() {
        let near = || round([[10.0, 1.0, 1.0], [20.0, 1.0, 1.0]]);
        let far = || round([[30.0, 4.0, 4.0], [90.0, 4.0, 4.0]]);
        let rounds = vec![round([[5.0, 0.4, 1.0], [20.0, 1.0, 1.0]]), near(), near(), far()];
        let placements = split(rounds, &["rate"]);
        let found = placements.iter().map(|it| (it.len(), report::ratio(it, "rate")));
        assert!(found.eq([(2, Some(2.0)), (1, Some(3.0))]));
    }
}
