//! Reduce and allreduce. Neighbours are combined first, so all of these keep rank order.

use std::ops::Range;

use super::fold::{Folded, Partial};
use super::schedule::Schedule;
use super::span::Span;
use super::team::{Team, distances};
use super::tree::Tree;

/// What the algorithms need to know of a reduction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    /// The packed bytes of one element, which is never split. At least one.
    pub width: usize,
    pub commutes: bool,
}

/// Reduces along a binomial tree, or by slices if the vector is long. `output` matters only at the
/// root.
pub(crate) fn reduce(
    plan: &mut Schedule,
    team: impl Team,
    input: Span,
    output: Span,
    op: Operation,
    root: u32,
) {
    if team.size() > plan.cutoffs.few_members && is_long(plan, team, input, op) {
        return reduce_by_slices(plan, team, input, output, op, root);
    }
    let tree = Tree::new(team, root);
    let home = match tree.subtree().len() {
        _ if team.me() == root => output,
        1 => Span::EMPTY,
        _ => plan.scratch(input.len),
    };
    let mut partial = Partial::new(input, home);
    for child in tree.children() {
        partial.combine_all(plan, team.address(child.member), child.member < team.me());
    }
    match tree.parent() {
        Some(parent) => plan.send(team.address(parent), partial.now()),
        None => plan.copy(partial.now(), output),
    }
    plan.wait();
}

pub(crate) fn allreduce(
    plan: &mut Schedule,
    team: impl Team,
    input: Span,
    output: Span,
    op: Operation,
) {
    let active = Folded::new(team, 0);
    if let Some(proxy) = active.proxy() {
        plan.send(proxy, input);
        plan.wait();
        plan.recv(proxy, output);
        return plan.wait();
    }
    let mut partial = Partial::new(input, output);
    active.combine_partner(plan, &mut partial);
    if is_long(plan, team, input, op) {
        let slice = |member, distance| slice(input.len, op, member, distance);
        halve(plan, active, &mut partial, slice);
        for distance in distances(active.size()).rev() {
            let peer = active.me() ^ distance;
            let (ours, theirs) = (slice(active.me(), distance), slice(peer, distance));
            plan.swap(active.address(peer), output.part(ours), output.part(theirs));
        }
    } else {
        // Recursive doubling. Both members of a pair compute the same `lower op upper`.
        for distance in distances(active.size()) {
            let peer = active.me() ^ distance;
            plan.send(active.address(peer), partial.now());
            partial.combine_all(plan, active.address(peer), peer < active.me());
        }
    }
    plan.copy(partial.now(), output);
    if let Some(partner) = active.partner() {
        plan.send(team.address(partner), output);
        plan.wait();
    }
}

fn is_long(plan: &Schedule, team: impl Team, vector: Span, op: Operation) -> bool {
    vector.len >= plan.cutoffs.long_reduce && vector.len / op.width >= team.size() as usize
}

/// Each member reduces a slice, and the slices then join on their way to the root.
fn reduce_by_slices(
    plan: &mut Schedule,
    team: impl Team,
    input: Span,
    output: Span,
    op: Operation,
    root: u32,
) {
    let active = Folded::new(team, root);
    if let Some(proxy) = active.proxy() {
        plan.send(proxy, input);
        return plan.wait();
    }
    let home = if team.me() == root { output } else { plan.scratch(input.len) };
    let mut partial = Partial::new(input, home);
    active.combine_partner(plan, &mut partial);
    let slice = |member, distance| slice(input.len, op, member, distance);
    halve(plan, active, &mut partial, slice);

    let bits_unlike_root = active.me() ^ active.number_of(root);
    for distance in distances(active.size()).rev() {
        let peer = active.me() ^ distance;
        if bits_unlike_root & distance != 0 {
            plan.wait();
            plan.send(active.address(peer), home.part(slice(active.me(), distance)));
            break;
        }
        plan.recv(active.address(peer), home.part(slice(peer, distance)));
    }
    plan.wait();
}

/// Recursive halving: in each round a pair splits what both hold, and each reduces one half.
fn halve(
    plan: &mut Schedule,
    active: impl Team,
    partial: &mut Partial,
    slice: impl Fn(u32, u32) -> Range<usize>,
) {
    for distance in distances(active.size()) {
        let (me, peer) = (active.me(), active.me() ^ distance);
        plan.send(active.address(peer), partial.now().part(slice(peer, distance)));
        partial.combine(plan, active.address(peer), peer < me, slice(me, distance));
    }
}

/// The bytes of a vector that `member` keeps after the halving round at distance `last`.
fn slice(len: usize, op: Operation, member: u32, last: u32) -> Range<usize> {
    let mut kept = 0..len / op.width;
    for distance in distances(last * 2) {
        let middle = kept.start.midpoint(kept.end);
        kept = if member & distance == 0 { kept.start..middle } else { middle..kept.end };
    }
    kept.start * op.width..kept.end * op.width
}
