//! The intracommunicator algorithms, on every team size up to 33.

use fastrand::Rng;

use super::super::{self as plan, Blocks, Span, Whole, cuts, segment_order};
use super::sim::{Job, Op, Rank, WIDTH};
use super::{OPS, ORDERED, bytes, compose, even, lookup, ragged, reduced};

/// An operation that neither associates nor commutes, so a result shows how its operands were
/// grouped.
const UNGROUPABLE: Op = |a, b| a.rotate_left(5).wrapping_mul(31) ^ b;

struct Case {
    size: u32,
    root: u32,
    long: bool,
    in_place: bool,
    random: Rng,
}

impl Case {
    /// Builds each rank's part with `build`, which is also given the rank as an index.
    fn job(&self, mut build: impl FnMut(&mut Rank, Whole, usize)) -> Job {
        let mut job = Job::new(self.size, 0, self.long);
        for (me, rank) in job.ranks.iter_mut().enumerate() {
            build(rank, Whole { rank: me as u32, size: self.size }, me);
        }
        job
    }

    fn run(&self, op: Op, build: impl FnMut(&mut Rank, Whole, usize)) -> Job {
        let mut job = self.job(build);
        job.run(op, &mut self.random.clone());
        job
    }

    /// A short block for each rank.
    fn blocks(&mut self) -> Vec<Vec<u8>> {
        let len = self.random.usize(..6);
        even(&mut self.random, self.size, len)
    }

    /// A vector for each rank; if the case is long, with enough elements to share out.
    fn vectors(&mut self) -> Vec<Vec<u8>> {
        let count = self.random.usize(..5) + if self.long { self.size as usize } else { 0 };
        even(&mut self.random, self.size, count * WIDTH)
    }
}

/// Tries every size, short and long, in place and not, with every root or else three seeds.
fn each_case(rooted: bool, check: impl Fn(&mut Case)) {
    let mut seeds = Rng::with_seed(1);
    for size in 1..=33 {
        for root in 0..if rooted { size } else { 3 } {
            for (long, in_place) in [(false, false), (false, true), (true, false), (true, true)] {
                println!("size {size}, root {root}, long {long}, in place {in_place}");
                check(&mut Case { size, root, long, in_place, random: seeds.fork() });
            }
        }
    }
}

#[test]
fn nobody_leaves_a_barrier_before_everybody_has_come() {
    each_case(true, |case| {
        let mut job = case.job(|rank, team, _| plan::barrier(&mut rank.plan, team));
        assert_eq!(job.run_without(Some(case.root as usize), compose, &mut case.random), []);
        job.run(compose, &mut case.random);
    });
}

#[test]
fn bcast_reaches_everybody_and_only_reads_the_root() {
    each_case(true, |case| {
        let len = case.random.usize(..80);
        let data = bytes(&mut case.random, len);
        case.run(compose, |rank, team, _| {
            let span = if team.rank == case.root { rank.input(&data) } else { rank.output(&data) };
            plan::bcast(&mut rank.plan, team, span, case.root);
        });
    });
}

#[test]
fn gather_and_scatter_keep_rank_order() {
    each_case(true, |case| {
        let (blocks, root) = (case.blocks(), case.root);
        case.run(compose, |rank, team, me| {
            let whole = if team.rank == root { rank.output(&blocks.concat()) } else { Span::EMPTY };
            let place = Blocks::even(whole, team.size).block(team.rank);
            let own = rank.input_or_at(case.in_place && team.rank == root, place, &blocks[me]);
            plan::gather(&mut rank.plan, team, own, whole, root);
        });
        case.run(compose, |rank, team, me| {
            let whole = if team.rank == root { rank.input(&blocks.concat()) } else { Span::EMPTY };
            let own = match case.in_place && team.rank == root {
                true => Blocks::even(whole, team.size).block(root),
                false => rank.output(&blocks[me]),
            };
            plan::scatter(&mut rank.plan, team, whole, own, root);
        });
    });
}

#[test]
fn gatherv_and_scatterv_move_ragged_blocks() {
    each_case(true, |case| {
        let (blocks, root) = (ragged(&mut case.random, case.size), case.root);
        let at_root = |team: Whole| blocks.iter().filter(move |_| team.rank == root);
        case.run(compose, |rank, team, me| {
            let spans: Vec<_> = at_root(team).map(|block| rank.output(block)).collect();
            let own = match spans.get(me) {
                Some(&place) => rank.input_or_at(case.in_place, place, &blocks[me]),
                None => rank.input(&blocks[me]),
            };
            plan::gatherv(&mut rank.plan, team, own, lookup(&spans), root);
        });
        case.run(compose, |rank, team, me| {
            let spans: Vec<_> = at_root(team).map(|block| rank.input(block)).collect();
            let own = match spans.get(me) {
                Some(&place) if case.in_place => place,
                _ => rank.output(&blocks[me]),
            };
            plan::scatterv(&mut rank.plan, team, lookup(&spans), own, root);
        });
    });
}

#[test]
fn allgather_gives_everybody_every_block() {
    each_case(false, |case| {
        let blocks = case.blocks();
        case.run(compose, |rank, team, me| {
            let whole = rank.output(&blocks.concat());
            let place = Blocks::even(whole, team.size).block(team.rank);
            let own = rank.input_or_at(case.in_place, place, &blocks[me]);
            plan::allgather(&mut rank.plan, team, own, whole);
        });
        let blocks = ragged(&mut case.random, case.size);
        case.run(compose, |rank, team, me| {
            let spans: Vec<_> = blocks.iter().map(|block| rank.output(block)).collect();
            let own = rank.input_or_at(case.in_place, spans[me], &blocks[me]);
            plan::allgatherv(&mut rank.plan, team, own, lookup(&spans));
        });
    });
}

#[test]
fn alltoall_transposes() {
    each_case(false, |case| {
        let len = case.random.usize(..6);
        let rows: Vec<_> = (0..case.size).map(|_| even(&mut case.random, case.size, len)).collect();
        case.run(compose, |rank, team, me| {
            let column: Vec<u8> = rows.iter().flat_map(|row| row[me].clone()).collect();
            let output = rank.output(&column);
            let input = rank.input_or_at(case.in_place, output, &rows[me].concat());
            plan::alltoall(&mut rank.plan, team, input, output);
        });
    });
}

#[test]
fn alltoallv_transposes_ragged_blocks() {
    each_case(false, |case| {
        let mut rows: Vec<_> =
            (0..case.size).map(|_| ragged(&mut case.random, case.size)).collect();
        if case.in_place {
            // In place, the two blocks of a pair have one length.
            for (a, b) in (0..rows.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
                rows[a][b] = bytes(&mut case.random, rows[b][a].len());
            }
        }
        case.run(compose, |rank, team, me| {
            let incoming: Vec<_> = rows.iter().map(|row| rank.output(&row[me])).collect();
            let outgoing: Vec<_> = (rows[me].iter().zip(&incoming))
                .map(|(block, &place)| rank.input_or_at(case.in_place, place, block))
                .collect();
            if case.in_place {
                plan::alltoallv_in_place(&mut rank.plan, team, lookup(&incoming));
            } else {
                plan::alltoallv(&mut rank.plan, team, lookup(&outgoing), lookup(&incoming));
            }
        });
    });
}

#[test]
fn reduce_keeps_rank_order_at_every_root() {
    each_case(true, |case| {
        let vectors = case.vectors();
        case.run(compose, |rank, team, me| {
            let at_root = team.rank == case.root;
            let output =
                if at_root { rank.output(&reduced(compose, &vectors)) } else { Span::EMPTY };
            let input = rank.input_or_at(case.in_place && at_root, output, &vectors[me]);
            plan::reduce(&mut rank.plan, team, input, output, ORDERED, case.root);
        });
    });
}

#[test]
fn allreduce_keeps_rank_order() {
    each_case(false, |case| {
        let vectors = case.vectors();
        let result = reduced(compose, &vectors);
        case.run(compose, |rank, team, me| {
            let output = rank.output(&result);
            let input = rank.input_or_at(case.in_place, output, &vectors[me]);
            plan::allreduce(&mut rank.plan, team, input, output, ORDERED);
        });
    });
}

#[test]
fn allreduce_groups_operands_alike_on_every_rank_and_run() {
    each_case(false, |case| {
        let vectors = case.vectors();
        let mut results = Vec::new();
        for _ in 0..2 {
            case.random.u64(..);
            let mut job = case.run(UNGROUPABLE, |rank, team, me| {
                let data = rank.in_place(&vectors[me]);
                plan::allreduce(&mut rank.plan, team, data, data, OPS[1].1);
            });
            let data = Span::given(0, vectors[0].len());
            results.extend(job.ranks.iter_mut().map(|rank| rank.bytes(data).to_vec()));
        }
        assert!(results.iter().all(|result| *result == results[0]));
    });
}

/// What a segment's tree gives at `member`.
fn subtree_result(vectors: &[Vec<u8>], member: usize, root: usize) -> Vec<u8> {
    let children = segment_order::children(member, root, vectors.len());
    let operands = children.map(|child| subtree_result(vectors, child, root));
    reduced(UNGROUPABLE, &Vec::from_iter([vectors[member].clone()].into_iter().chain(operands)))
}

#[test]
fn reductions_in_segment_order_group_operands_as_a_segment_does() {
    each_case(true, |case| {
        let (vectors, root) = (case.vectors(), case.root);
        let result = subtree_result(&vectors, root as usize, root as usize);
        case.run(UNGROUPABLE, |rank, team, me| {
            let is_root = me == root as usize;
            let output = if is_root { rank.output(&result) } else { Span::EMPTY };
            let input = rank.input_or_at(case.in_place && is_root, output, &vectors[me]);
            segment_order::reduce(&mut rank.plan, team, input, output, ORDERED, root);
        });
    });
    each_case(false, |case| {
        let vectors = case.vectors();
        let (by_tree, by_slices) = (subtree_result(&vectors, 0, 0), reduced(UNGROUPABLE, &vectors));
        for (sliced, result) in [(false, by_tree), (true, by_slices)] {
            case.run(UNGROUPABLE, |rank, team, me| {
                let output = rank.output(&result);
                let input = rank.input_or_at(case.in_place, output, &vectors[me]);
                let plan = &mut rank.plan;
                match sliced {
                    true => segment_order::allreduce_by_slices(plan, team, input, output, ORDERED),
                    false => segment_order::allreduce_by_tree(plan, team, input, output, ORDERED),
                }
            });
        }
    });
}

#[test]
fn reduce_scatter_gives_each_rank_its_block() {
    each_case(false, |case| {
        let cuts = cuts(ragged(&mut case.random, case.size).iter().map(Vec::len));
        let vectors = even(&mut case.random, case.size, cuts[case.size as usize]);
        for (op, operation) in OPS {
            let result = reduced(op, &vectors);
            case.run(op, |rank, team, me| {
                let block = &result[cuts[me]..cuts[me + 1]];
                let (input, own) = if case.in_place {
                    let input = rank.in_place(&vectors[me]);
                    rank.expect(input.first(block.len()), block);
                    (input, input.first(block.len()))
                } else {
                    (rank.input(&vectors[me]), rank.output(block))
                };
                plan::reduce_scatter(
                    &mut rank.plan,
                    team,
                    Blocks::at(input, &cuts),
                    own,
                    operation,
                );
            });
        }
    });
}

#[test]
fn scans_reduce_the_ranks_before() {
    each_case(false, |case| {
        let vectors = case.vectors();
        case.run(compose, |rank, team, me| {
            let output = rank.output(&reduced(compose, &vectors[..=me]));
            let input = rank.input_or_at(case.in_place, output, &vectors[me]);
            plan::scan(&mut rank.plan, team, input, output);
        });
        case.run(compose, |rank, team, me| {
            let output = match me {
                0 => rank.input(&vectors[0]),
                _ => rank.output(&reduced(compose, &vectors[..me])),
            };
            let input = rank.input_or_at(case.in_place, output, &vectors[me]);
            plan::exscan(&mut rank.plan, team, input, output);
        });
    });
}
