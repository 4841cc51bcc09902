//! The algorithms against naive models, on simulated jobs.

mod across_hosts;
mod between_groups;
mod in_one_group;
mod scale;
mod sim;

use fastrand::Rng;

use super::{Operation, Span};
use sim::{Op, WIDTH, combine};

/// Composes the maps `x -> a x + b` held in two halves of a word: associative, not commutative.
fn compose(f: u32, g: u32) -> u32 {
    let (fa, fb, ga, gb) = ((f >> 16) as u16 | 1, f as u16, (g >> 16) as u16 | 1, g as u16);
    u32::from(fa.wrapping_mul(ga)) << 16 | u32::from(fa.wrapping_mul(gb).wrapping_add(fb))
}

const ORDERED: Operation = Operation { width: WIDTH, commutes: false };
const OPS: [(Op, Operation); 2] =
    [(compose, ORDERED), (u32::wrapping_add, Operation { width: WIDTH, commutes: true })];

fn bytes(random: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| random.u8(..)).collect()
}

/// `count` random blocks of one length.
fn even(random: &mut Rng, count: u32, len: usize) -> Vec<Vec<u8>> {
    (0..count).map(|_| bytes(random, len)).collect()
}

/// `count` random blocks of up to three elements, some of them empty.
fn ragged(random: &mut Rng, count: u32) -> Vec<Vec<u8>> {
    let lens: Vec<_> = (0..count).map(|_| random.usize(..4) * WIDTH).collect();
    lens.into_iter().map(|len| bytes(random, len)).collect()
}

fn reduced(op: Op, vectors: &[Vec<u8>]) -> Vec<u8> {
    vectors[1..].iter().fold(vectors[0].clone(), |left, right| combine(op, &left, right))
}

fn lookup(spans: &[Span]) -> impl Fn(u32) -> Span {
    |member| spans[member as usize]
}
