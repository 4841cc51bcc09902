//! Placements, and the algorithms that go through leaders, on seeded layouts of every kind.

use fastrand::Rng;

use super::super::{
    self as plan, Address, Blocks, Placement, Position, Schedule, Span, Step, cuts, hier,
    team::Team,
};
use super::sim::{Job, Rank, WIDTH};
use super::{ORDERED, compose, even, ragged, reduced};

struct Case {
    nodes: Vec<u32>,
    placement: Placement,
    size: u32,
    root: u32,
    long: bool,
    in_place: bool,
    random: Rng,
}

impl Case {
    /// Runs what `build` writes for each rank, and checks that only leaders talk between hosts.
    fn run(&self, root: u32, mut build: impl FnMut(&mut Rank, Position, u32)) {
        let mut job = Job::new(self.size, 0, self.long);
        let leads = |rank| self.placement.position(rank, root).leaders.is_some();
        for (me, rank) in (0..).zip(&mut job.ranks) {
            build(rank, self.placement.position(me, root), me);
            for step in rank.plan.steps() {
                if let &Step::Send(Address::Local(to), _) = step {
                    let near = self.nodes[me as usize] == self.nodes[to as usize];
                    assert!(near || leads(me) && leads(to), "{me} sends to {to}");
                }
            }
        }
        job.run(compose, &mut self.random.clone());
    }

    fn blocks(&mut self) -> Vec<Vec<u8>> {
        let len = self.random.usize(..6);
        even(&mut self.random, self.size, len)
    }
}

/// Uneven hosts with any numbers, holding runs of ranks, dealt in turn, or shuffled.
fn each_case(check: impl Fn(&mut Case)) {
    let mut random = Rng::with_seed(3);
    for round in 0..240 {
        let (size, hosts) = (random.u32(3..24), random.u32(2..9));
        let mut nodes: Vec<_> = (0..size).map(|_| random.u32(..hosts) * 7).collect();
        match round % 3 {
            0 => nodes.sort_unstable_by(|a, b| b.cmp(a)),
            1 => nodes = (0..size).map(|rank| rank % hosts).collect(),
            _ => {}
        }
        let Some(placement) = Placement::of(nodes.iter().copied()) else { continue };
        assert!(round % 3 != 0 || placement.is_consecutive());
        let random = random.fork();
        let mut case =
            Case { nodes, placement, size, root: 0, long: false, in_place: false, random };
        for variant in 0..8 {
            (case.long, case.in_place) = (variant & 1 != 0, variant & 2 != 0);
            case.root = case.random.u32(..size);
            println!("{:?}, root {}, variant {variant}", case.nodes, case.root);
            check(&mut case);
        }
    }
}

#[test]
fn one_host_and_one_rank_a_host_need_no_leaders() {
    for nodes in [&[][..], &[4], &[4, 4, 4], &[2, 0, 1]] {
        assert!(Placement::of(nodes.iter().copied()).is_none());
    }
}

#[test]
fn ranks_are_listed_host_by_host() {
    let placement = Placement::of([9, 2, 9, 5, 2, 9].into_iter()).unwrap();
    assert!((0..6).map(|place| placement.rank_at(place)).eq([0, 2, 5, 1, 4, 3]));
    assert_eq!(
        (placement.hosts(), placement.max_per_host(), placement.is_consecutive()),
        (3, 3, false)
    );
}

#[test]
fn each_host_has_one_leader_and_the_root_is_one() {
    each_case(|case| {
        let at = |rank| case.placement.position(rank, case.root);
        let leaders = at(case.root).leaders.expect("the root leads its host");
        assert!(leaders.is_root());
        for rank in 0..case.size {
            let Position { host, leader, .. } = at(rank);
            let near = |&other: &u32| case.nodes[other as usize] == case.nodes[rank as usize];
            let members = (0..host.size()).map(|member| host.address(member));
            assert!(members.eq((0..case.size).filter(near).map(Address::Local)));
            assert_eq!(host.address(host.me()), Address::Local(rank));
            let Address::Local(leader) = host.address(leader) else { unreachable!() };
            assert_eq!(at(rank).leaders.is_some(), rank == leader);
            assert_eq!(leaders.address(at(leader).leaders.unwrap().me()), Address::Local(leader));
        }
    });
}

#[test]
fn reducing_host_by_host_keeps_the_order_of_consecutive_ranks() {
    each_case(|case| {
        if !case.placement.is_consecutive() {
            return;
        }
        let vectors = even(&mut case.random, case.size, 9 * WIDTH);
        case.run(case.root, |rank, at, me| {
            let input = rank.input(&vectors[me as usize]);
            let partial = rank.in_place(&[0; 9 * WIDTH]);
            plan::reduce(&mut rank.plan, at.host, input, partial, ORDERED, at.leader);
            if let Some(leaders) = at.leaders {
                plan::reduce(&mut rank.plan, leaders, partial, partial, ORDERED, leaders.root_host);
            }
            if me == case.root {
                rank.expect(partial, &reduced(compose, &vectors));
            }
        });
    });
}

#[test]
fn gather_and_scatter_keep_rank_order() {
    each_case(|case| {
        let (blocks, root) = (case.blocks(), case.root);
        case.run(root, |rank, at, me| {
            let whole = if me == root { rank.output(&blocks.concat()) } else { Span::EMPTY };
            let place = Blocks::even(whole, case.size).block(me);
            let own = rank.input_or_at(case.in_place && me == root, place, &blocks[me as usize]);
            hier::gather(&mut rank.plan, at, own, whole);
        });
        case.run(root, |rank, at, me| {
            let whole = if me == root { rank.input(&blocks.concat()) } else { Span::EMPTY };
            let own = match case.in_place && me == root {
                true => Blocks::even(whole, case.size).block(root),
                false => rank.output(&blocks[me as usize]),
            };
            hier::scatter(&mut rank.plan, at, whole, own);
        });
    });
}

#[test]
fn every_rank_gets_all_blocks_in_the_order_of_places() {
    each_case(|case| {
        let blocks = ragged(&mut case.random, case.size);
        let sorted = (0..case.size).map(|place| &blocks[case.placement.rank_at(place) as usize]);
        let cuts = cuts(sorted.clone().map(Vec::len));
        let all: Vec<u8> = sorted.flatten().copied().collect();
        case.run(0, |rank, at, me| {
            let whole = rank.output(&all);
            let sorted = Blocks::at(whole, &cuts);
            let place = sorted.block(at.host.places().start + at.host.me());
            let own = rank.input_or_at(case.in_place, place, &blocks[me as usize]);
            hier::allgather_sorted(&mut rank.plan, at, own, sorted);
        });
    });
}

#[test]
fn alltoall_transposes() {
    each_case(|case| {
        let len = case.random.usize(..4);
        let rows: Vec<_> = (0..case.size).map(|_| even(&mut case.random, case.size, len)).collect();
        case.run(0, |rank, at, me| {
            let column: Vec<u8> = rows.iter().flat_map(|row| row[me as usize].clone()).collect();
            let output = rank.output(&column);
            let input = rank.input_or_at(case.in_place, output, &rows[me as usize].concat());
            hier::alltoall(&mut rank.plan, at, input, output);
        });
    });
}

#[test]
fn a_leader_of_a_thousand_hosts_takes_few_steps() {
    const SIZE: u32 = 64 * 1024;
    let placement = Placement::of((0..SIZE).map(|rank| rank / 64)).unwrap();
    assert!(placement.is_consecutive() && !hier::relays_alltoall(&placement, 8));
    let (own, whole) = (Span::given(0, 8), Span::given(1, SIZE as usize * 8));
    for rank in [0, 7, SIZE / 2, SIZE - 1] {
        let mut plan = Schedule::default();
        hier::gather(&mut plan, placement.position(rank, 7), own, whole);
        hier::scatter(&mut plan, placement.position(rank, 7), whole, own);
        let sorted = Blocks::even(whole, SIZE);
        // The broadcast within a host is left out, since a segment does it in one step.
        plan.delegates_host = true;
        hier::allgather_sorted(&mut plan, placement.position(rank, 0), own, sorted);
        assert!((1..3 * (64 + 40)).contains(&plan.steps().len()), "{}", plan.steps().len());
    }
}
