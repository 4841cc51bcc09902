//! Reduce-scatter: each member gets one block of the reduced vector.

use super::fold::{Folded, Partial};
use super::gather::scatter_by_tree;
use super::reduce::{Operation, reduce};
use super::schedule::Schedule;
use super::span::{Blocks, Span};
use super::team::{Team, distances};

/// `own` receives this member's block. In place, it is the start of the input.
pub(crate) fn reduce_scatter(
    plan: &mut Schedule,
    team: impl Team,
    input: Blocks,
    own: Span,
    op: Operation,
) {
    // Halving combines distant members first, which keeps rank order only with fewer than four
    // members.
    if team.size() > 1 && (op.commutes || team.size() < 4) {
        return halving(plan, team, input, own);
    }
    let result = if team.me() == 0 { plan.scratch(input.whole().len) } else { Span::EMPTY };
    reduce(plan, team, input.whole(), result, op, 0);
    scatter_by_tree(plan, team, result, own, 0, |members| input.bytes(members).len());
}

/// In each round, two halves of a run of members trade the blocks that belong to the other half.
fn halving(plan: &mut Schedule, team: impl Team, input: Blocks, own: Span) {
    let active = Folded::new(team, 0);
    if let Some(proxy) = active.proxy() {
        plan.send(proxy, input.whole());
        plan.wait();
        plan.recv(proxy, own);
        return plan.wait();
    }
    if team.size() == 2 && own.slot != input.whole().slot {
        // The only round can work in the output itself.
        let peer = 1 - team.me();
        plan.send(team.address(peer), input.block(peer));
        let mut partial = Partial::new(input.block(team.me()), own);
        return partial.combine_all(plan, team.address(peer), peer == 0);
    }
    let result = input.moved_to(plan.scratch(input.whole().len));
    let mut partial = Partial::new(input.whole(), result.whole());
    active.combine_partner(plan, &mut partial);
    for distance in distances(active.size()).rev() {
        let half_of = |member: u32| {
            let first = member & !(distance - 1);
            input.bytes(active.acted_for(first..first + distance))
        };
        let (me, peer) = (active.me(), active.me() ^ distance);
        plan.send(active.address(peer), partial.now().part(half_of(peer)));
        partial.combine(plan, active.address(peer), peer < me, half_of(me));
    }
    if let Some(partner) = active.partner() {
        plan.send(team.address(partner), result.block(partner));
    }
    plan.copy(result.block(team.me()), own);
    plan.wait();
}
