//! Reductions by messages that combine their operands in the same order as a collective segment.
//!
//! A communicator gets its segment only after some calls, and only if there is memory for one. With
//! these algorithms the bits of a floating-point result do not depend on that.

use std::ops::Range;

use super::reduce::Operation;
use super::schedule::Schedule;
use super::span::Span;
use super::team::Team;

/// The number of children of a node in a segment's tree.
pub(crate) const RADIX: usize = 8;

/// From this many bytes on, each member of an allreduce reduces a slice of the vector.
pub(crate) const SLICED: usize = 16 << 10;

/// The longest message, which bounds the scratch memory however long the vector is.
const LONGEST_CHUNK: usize = if cfg!(test) { 16 } else { 128 << 10 };

/// The children of `member` in the tree of `size` members that has `root` at its top.
pub(crate) fn children(
    member: usize,
    root: usize,
    size: usize,
) -> impl Iterator<Item = usize> + Clone {
    let first = (member + size - root) % size * RADIX + 1;
    (first..size.min(first + RADIX)).map(move |place| (place + root) % size)
}

fn parent(member: usize, root: usize, size: usize) -> Option<usize> {
    let place = (member + size - root) % size;
    place.checked_sub(1).map(|above| (above / RADIX + root) % size)
}

fn chunk_len(op: Operation) -> usize {
    (LONGEST_CHUNK / op.width).max(1) * op.width
}

fn chunks(len: usize, longest: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(longest).map(move |start| start..len.min(start + longest))
}

/// Each member combines its own operand with those of its children, in their order. `output`
/// matters only at the root.
pub(crate) fn reduce(
    plan: &mut Schedule,
    team: impl Team,
    input: Span,
    output: Span,
    op: Operation,
    root: u32,
) {
    let (me, root, size) = (team.me() as usize, root as usize, team.size() as usize);
    let (children, parent) = (children(me, root, size), parent(me, root, size));
    let room = if children.clone().next().is_some() { chunk_len(op).min(input.len) } else { 0 };
    let (incoming, partial) = (plan.scratch(room), plan.scratch(room));
    for bytes in chunks(input.len, chunk_len(op)) {
        let mut left = input.part(bytes.clone());
        for child in children.clone() {
            let (right, out) = match parent {
                Some(_) => (incoming.first(left.len), partial.first(left.len)),
                None => (incoming.first(left.len), output.part(bytes.clone())),
            };
            plan.recv(team.address(child as u32), right);
            plan.wait();
            plan.reduce(left, right, out);
            left = out;
        }
        match parent {
            Some(parent) => plan.send(team.address(parent as u32), left),
            None => plan.copy(left, output.part(bytes)),
        }
        plan.wait();
    }
}

/// An allreduce through the tree that has the first member at its top.
pub(crate) fn allreduce_by_tree(
    plan: &mut Schedule,
    team: impl Team,
    input: Span,
    output: Span,
    op: Operation,
) {
    if team.size() == 2 {
        // Two operands have only one order, so one exchange is enough.
        return super::allreduce(plan, team, input, output, op);
    }
    reduce(plan, team, input, output, op, 0);
    super::bcast(plan, team, output, 0);
}

/// Each member combines all operands of one slice from left to right, and shares the result.
pub(crate) fn allreduce_by_slices(
    plan: &mut Schedule,
    team: impl Team,
    input: Span,
    output: Span,
    op: Operation,
) {
    let (me, size) = (team.me(), team.size() as usize);
    let longest = chunk_len(op).min((input.len / op.width).div_ceil(size).max(1) * op.width);
    let operands: Vec<Span> = (0..size).map(|_| plan.scratch(longest)).collect();
    for bytes in chunks(input.len, longest * size) {
        let slice = |vector: Span, member: u32| {
            let start = (bytes.start + member as usize * longest).min(bytes.end);
            vector.part(start..bytes.end.min(start + longest))
        };
        let (own, out) = (slice(input, me), slice(output, me));
        let operand =
            |member| if member == me { own } else { operands[member as usize].first(own.len) };
        exchange(plan, team, |to| slice(input, to), operand);
        let mut left = operand(0);
        for member in 1..team.size() {
            // In place, `out` holds this member's operand until its turn.
            let result = if member < me { operand(0) } else { out };
            plan.reduce(left, operand(member), result);
            left = result;
        }
        plan.copy(left, out);
        exchange(plan, team, |_| out, |from| slice(output, from));
    }
}

/// Sends one message to every other member, and receives one from each.
fn exchange(
    plan: &mut Schedule,
    team: impl Team,
    outgoing: impl Fn(u32) -> Span,
    incoming: impl Fn(u32) -> Span,
) {
    for distance in 1..team.size() {
        let (from, to) = (team.behind(distance), team.ahead(distance));
        plan.recv(team.address(from), incoming(from));
        plan.send(team.address(to), outgoing(to));
        plan.wait_if_full();
    }
    plan.wait();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_member_but_the_root_is_the_child_of_its_parent_alone() {
        for (size, root) in [(2, 1), (9, 0), (10, 4), (100, 99)] {
            let mut all = vec![root];
            for member in 0..size {
                assert!(
                    children(member, root, size).all(|it| parent(it, root, size) == Some(member))
                );
                all.extend(children(member, root, size));
            }
            all.sort_unstable();
            assert!(all.into_iter().eq(0..size));
            assert_eq!(parent(root, root, size), None);
        }
    }
}
