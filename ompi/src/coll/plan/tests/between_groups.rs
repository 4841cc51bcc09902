//! The intercommunicator algorithms, on groups of unequal sizes.

use fastrand::Rng;

use super::super::{Blocks, Whole, cuts, inter};
use super::sim::{Job, Rank, WIDTH};
use super::{ORDERED, bytes, compose, even, lookup, ragged, reduced};

/// Two groups, called sides 0 and 1. A root is on side 0.
struct Case {
    sizes: [u32; 2],
    long: bool,
}

impl Case {
    fn job(&self, mut build: impl FnMut(&mut Rank, Whole, usize)) -> Job {
        let mut job = Job::new(self.sizes[0], self.sizes[1], self.long);
        let mut ranks = job.ranks.iter_mut();
        for (side, size) in self.sizes.into_iter().enumerate() {
            for rank in 0..size {
                build(ranks.next().unwrap(), Whole { rank, size }, side);
            }
        }
        job
    }

    fn run(&self, random: &mut Rng, build: impl FnMut(&mut Rank, Whole, usize)) {
        self.job(build).run(compose, random);
    }

    /// Runs a rooted form once for each root.
    fn run_rooted(
        &self,
        random: &mut Rng,
        as_root: impl Fn(&mut Rank),
        opposite: impl Fn(&mut Rank, Whole, u32),
    ) {
        for root in 0..self.sizes[0] {
            self.run(random, |rank, team, side| match side {
                0 if team.rank == root => as_root(rank),
                0 => {}
                _ => opposite(rank, team, root),
            });
        }
    }
}

fn each_case(check: impl Fn(&Case, &mut Rng)) {
    const SIZES: [u32; 7] = [1, 2, 3, 4, 5, 8, 13];
    let mut random = Rng::with_seed(2);
    for sizes in SIZES.into_iter().flat_map(|a| SIZES.map(|b| [a, b])) {
        for long in [false, true] {
            println!("sizes {sizes:?}, long {long}");
            check(&Case { sizes, long }, &mut random);
        }
    }
}

#[test]
fn nobody_leaves_a_barrier_before_both_groups_have_come() {
    each_case(|case, random| {
        let mut job = case.job(|rank, team, _| inter::barrier(&mut rank.plan, team));
        assert_eq!(job.run_without(Some(random.usize(..job.ranks.len())), compose, random), []);
        job.run(compose, random);
    });
}

#[test]
fn bcast_and_reduce_cross_over() {
    each_case(|case, random| {
        let vectors = even(random, case.sizes[1], 15 * WIDTH);
        let as_root = |rank: &mut Rank| {
            let data = rank.input(&vectors[0]);
            inter::bcast_as_root(&mut rank.plan, data);
        };
        case.run_rooted(random, as_root, |rank, team, root| {
            let data = rank.output(&vectors[0]);
            inter::bcast(&mut rank.plan, team, data, root);
        });
        let as_root = |rank: &mut Rank| {
            let output = rank.output(&reduced(compose, &vectors));
            inter::reduce_as_root(&mut rank.plan, output);
        };
        case.run_rooted(random, as_root, |rank, team, root| {
            let input = rank.input(&vectors[team.rank as usize]);
            inter::reduce(&mut rank.plan, team, input, ORDERED, root);
        });
    });
}

#[test]
fn gather_and_scatter_cross_over() {
    each_case(|case, random| {
        let blocks = even(random, case.sizes[1], 3);
        let as_root = |rank: &mut Rank| {
            let whole = rank.output(&blocks.concat());
            inter::gather_as_root(&mut rank.plan, case.sizes[1], whole);
        };
        case.run_rooted(random, as_root, |rank, team, root| {
            let own = rank.input(&blocks[team.rank as usize]);
            inter::gather(&mut rank.plan, team, own, root);
        });
        let as_root = |rank: &mut Rank| {
            let whole = rank.input(&blocks.concat());
            inter::scatter_as_root(&mut rank.plan, case.sizes[1], whole);
        };
        case.run_rooted(random, as_root, |rank, team, root| {
            let own = rank.output(&blocks[team.rank as usize]);
            inter::scatter(&mut rank.plan, team, own, root);
        });
    });
}

#[test]
fn allgather_gives_each_group_the_blocks_of_the_other() {
    each_case(|case, random| {
        let blocks = [even(random, case.sizes[0], 3), even(random, case.sizes[1], 5)];
        case.run(random, |rank, team, side| {
            let own = rank.input(&blocks[side][team.rank as usize]);
            let whole = rank.output(&blocks[1 - side].concat());
            inter::allgather(&mut rank.plan, team, own, whole);
        });
        let blocks = case.sizes.map(|size| ragged(random, size));
        case.run(random, |rank, team, side| {
            let own = rank.input(&blocks[side][team.rank as usize]);
            let spans: Vec<_> = blocks[1 - side].iter().map(|block| rank.output(block)).collect();
            inter::allgatherv(&mut rank.plan, team, case.sizes[1 - side], own, lookup(&spans));
        });
    });
}

#[test]
fn alltoallv_crosses_over() {
    each_case(|case, random| {
        let rows = [0, 1].map(|side| -> Vec<_> {
            (0..case.sizes[side]).map(|_| ragged(random, case.sizes[1 - side])).collect()
        });
        case.run(random, |rank, team, side| {
            let (me, remote) = (team.rank as usize, case.sizes[1 - side]);
            let outgoing: Vec<_> = rows[side][me].iter().map(|block| rank.input(block)).collect();
            let incoming: Vec<_> = rows[1 - side].iter().map(|row| rank.output(&row[me])).collect();
            inter::alltoallv(&mut rank.plan, team, remote, lookup(&outgoing), lookup(&incoming));
        });
    });
}

#[test]
fn each_group_gets_the_reduction_of_the_other() {
    each_case(|case, random| {
        let [a, b] = case.sizes.map(|size| size as usize);
        let vectors = [a, b]
            .map(|size| -> Vec<_> { (0..size).map(|_| bytes(random, a * b * WIDTH)).collect() });
        let results = [reduced(compose, &vectors[1]), reduced(compose, &vectors[0])];
        case.run(random, |rank, team, side| {
            let input = rank.input(&vectors[side][team.rank as usize]);
            let output = rank.output(&results[side]);
            inter::allreduce(&mut rank.plan, team, input, output, ORDERED);
        });
        let cuts = [cuts(vec![b * WIDTH; a]), cuts(vec![a * WIDTH; b])];
        case.run(random, |rank, team, side| {
            let (me, cuts) = (team.rank as usize, &cuts[side]);
            let input = Blocks::at(rank.input(&vectors[side][me]), cuts);
            let own = rank.output(&results[side][cuts[me]..cuts[me + 1]]);
            inter::reduce_scatter(&mut rank.plan, team, input, own, ORDERED);
        });
    });
}
