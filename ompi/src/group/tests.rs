//! Tests the group operations against a model made of plain vectors.

use super::*;

fn name(job: u64, rank: u32) -> Name {
    Name { job: JobId(job), rank }
}

fn members(group: &Group) -> Vec<Name> {
    group.names().collect()
}

fn ranks(group: &Group) -> Vec<u32> {
    group.names().map(|name| name.rank).collect()
}

/// Members of two jobs, often in order so that both representations occur.
fn random_names(rng: &mut fastrand::Rng) -> Vec<Name> {
    let mut all: Vec<_> = (1..=2).flat_map(|job| (0..4).map(move |rank| name(job, rank))).collect();
    if rng.bool() {
        rng.shuffle(&mut all);
    }
    let start = rng.usize(..4);
    all[start..rng.usize(start..=8)].to_vec()
}

#[test]
fn set_operations_match_a_naive_model() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let (a, b) = (random_names(&mut rng), random_names(&mut rng));
        let (left, right) = (Group::new(a.clone()), Group::new(b.clone()));
        let (both, only_a): (Vec<_>, Vec<_>) = a.iter().partition(|name| b.contains(name));
        let only_b: Vec<_> = b.iter().copied().filter(|name| !a.contains(name)).collect();
        assert_eq!(members(&left), a);
        assert_eq!(members(&left.intersection(&right)), both);
        assert_eq!(members(&left.difference(&right)), only_a);
        assert_eq!(members(&left.union(&right)), [&a[..], &only_b].concat());
        for (name, rank) in a.iter().zip(0..) {
            let there = b.iter().position(|other| other == name).map(|at| at as u32);
            assert_eq!(left.translate(rank, &right), Ok(there));
        }
        let likeness = match (a == b, only_a.is_empty() && only_b.is_empty()) {
            (true, _) => Likeness::Identical,
            (false, true) => Likeness::Similar,
            (false, false) => Likeness::Unequal,
        };
        assert_eq!(left.compare(&right), likeness);
    }
}

#[test]
fn selections_keep_the_right_order() {
    let world = Group::job(JobId(1), 8);
    let ranges =
        [RankRange { first: 7, last: 2, stride: -2 }, RankRange { first: 0, last: 9, stride: 10 }];
    assert_eq!(ranks(&world.include([5, 0, 3]).unwrap()), [5, 0, 3]);
    assert_eq!(ranks(&world.exclude([5, 0, 3]).unwrap()), [1, 2, 4, 6, 7]);
    assert_eq!(ranks(&world.include_ranges(&ranges).unwrap()), [7, 5, 3, 0]);
    assert_eq!(ranks(&world.exclude_ranges(&ranges).unwrap()), [1, 2, 4, 6]);
    assert_eq!(world.include([]).unwrap().compare(&Group::EMPTY), Likeness::Identical);
}

#[test]
fn errors_name_the_bad_rank() {
    let world = Group::job(JobId(1), 4);
    let message = |result: Result<Group>| result.unwrap_err().to_string();
    let range = |first, last, stride| world.include_ranges(&[RankRange { first, last, stride }]);
    assert_eq!(message(world.include([1, -1])), "rank -1 is outside a group of 4");
    assert_eq!(message(world.exclude([2, 1, 2])), "rank 2 is listed twice");
    assert_eq!(message(range(0, i32::MAX, 1)), "rank 4 is outside a group of 4");
    assert_eq!(range(0, 3, 0).unwrap_err().class(), ErrorClass::Arg);
    assert_eq!(range(3, 0, 1).unwrap_err().class(), ErrorClass::Arg);
    assert_eq!(world.translate(4, &world).unwrap_err().class(), ErrorClass::Rank);
}

#[test]
fn a_whole_job_is_never_listed() {
    let world = Group::job(JobId(1), u32::MAX);
    assert_eq!(world.rank_of(name(1, 4_000_000_000)), Some(4_000_000_000));
    assert_eq!(world.rank_of(name(2, 0)), None);
}
