//! Collectives between the two groups of an intercommunicator.
//!
//! `team` is this process's group and `remote` the size of the other. Most forms run an algorithm
//! inside a group and cross over through its leader, member 0. A rooted form has one function for
//! the root and one for the other group; the root's own group does nothing.

use super::alltoall::{exchange_blocks, turns};
use super::gather::{forwards, scatter_by_tree};
use super::reduce::Operation;
use super::schedule::Schedule;
use super::span::{Blocks, Span, cuts};
use super::team::Address::{self, Remote};
use super::team::Team;

const LEADER: u32 = 0;
const OTHER_LEADER: Address = Remote(LEADER);

pub(crate) fn barrier(plan: &mut Schedule, team: impl Team) {
    super::barrier(plan, team);
    if team.me() == LEADER {
        plan.signal(OTHER_LEADER, OTHER_LEADER);
    }
    super::barrier(plan, team);
}

pub(crate) fn bcast_as_root(plan: &mut Schedule, data: Span) {
    plan.swap(OTHER_LEADER, data, Span::EMPTY);
}

pub(crate) fn bcast(plan: &mut Schedule, team: impl Team, data: Span, root: u32) {
    exchange_at_leader(plan, team, root, Span::EMPTY, data);
    super::bcast(plan, team, data, LEADER);
}

pub(crate) fn gather_as_root(plan: &mut Schedule, remote: u32, whole: Span) {
    let blocks = Blocks::even(whole, remote);
    if forwards(plan, remote, blocks.block(0).len) {
        plan.swap(OTHER_LEADER, Span::EMPTY, whole);
    } else {
        gatherv_as_root(plan, remote, |member| blocks.block(member));
    }
}

pub(crate) fn gather(plan: &mut Schedule, team: impl Team, own: Span, root: u32) {
    if !forwards(plan, team.size(), own.len) {
        return gatherv(plan, own, root);
    }
    let whole = leaders_scratch(plan, team, own.len * team.size() as usize);
    super::gather(plan, team, own, whole, LEADER);
    exchange_at_leader(plan, team, root, whole, Span::EMPTY);
}

pub(crate) fn gatherv_as_root(plan: &mut Schedule, remote: u32, block: impl Fn(u32) -> Span) {
    exchange_blocks(plan, 0..remote, Remote, |_| Span::EMPTY, block);
    plan.wait();
}

pub(crate) fn gatherv(plan: &mut Schedule, own: Span, root: u32) {
    plan.swap(Remote(root), own, Span::EMPTY);
}

pub(crate) fn scatter_as_root(plan: &mut Schedule, remote: u32, whole: Span) {
    let blocks = Blocks::even(whole, remote);
    if forwards(plan, remote, blocks.block(0).len) {
        plan.swap(OTHER_LEADER, whole, Span::EMPTY);
    } else {
        scatterv_as_root(plan, remote, |member| blocks.block(member));
    }
}

pub(crate) fn scatter(plan: &mut Schedule, team: impl Team, own: Span, root: u32) {
    if !forwards(plan, team.size(), own.len) {
        return scatterv(plan, own, root);
    }
    let whole = leaders_scratch(plan, team, own.len * team.size() as usize);
    exchange_at_leader(plan, team, root, Span::EMPTY, whole);
    super::scatter(plan, team, whole, own, LEADER);
}

pub(crate) fn scatterv_as_root(plan: &mut Schedule, remote: u32, block: impl Fn(u32) -> Span) {
    exchange_blocks(plan, 0..remote, Remote, block, |_| Span::EMPTY);
    plan.wait();
}

pub(crate) fn scatterv(plan: &mut Schedule, own: Span, root: u32) {
    plan.recv_up_to(Remote(root), own);
    plan.wait();
}

pub(crate) fn allgather(plan: &mut Schedule, team: impl Team, own: Span, whole: Span) {
    let ours = leaders_scratch(plan, team, own.len * team.size() as usize);
    super::gather(plan, team, own, ours, LEADER);
    exchange_at_leader(plan, team, LEADER, ours, whole);
    super::bcast(plan, team, whole, LEADER);
}

/// Only the other group knows this group's lengths, so each block goes straight to its leader.
pub(crate) fn allgatherv(
    plan: &mut Schedule,
    team: impl Team,
    remote: u32,
    own: Span,
    block: impl Fn(u32) -> Span,
) {
    let cuts = cuts((0..remote).map(|member| block(member).len));
    let packed = Blocks::at(plan.scratch(cuts[remote as usize]), &cuts);
    plan.send(OTHER_LEADER, own);
    if team.me() == LEADER {
        // The leaders' own blocks are in each other's first batch, so neither holds up the other.
        for member in 0..remote {
            plan.recv(Remote(member), packed.block(member));
            plan.wait_if_full();
        }
    }
    plan.wait();
    super::bcast(plan, team, packed.whole(), LEADER);
    for member in 0..remote {
        plan.copy(packed.block(member), block(member));
    }
}

pub(crate) fn alltoallv(
    plan: &mut Schedule,
    team: impl Team,
    remote: u32,
    outgoing: impl Fn(u32) -> Span,
    incoming: impl Fn(u32) -> Span,
) {
    let peers = turns(team.me(), team.size().max(remote)).filter(|&member| member < remote);
    exchange_blocks(plan, peers, Remote, outgoing, incoming);
    plan.wait();
}

pub(crate) fn reduce_as_root(plan: &mut Schedule, output: Span) {
    plan.swap(OTHER_LEADER, Span::EMPTY, output);
}

pub(crate) fn reduce(plan: &mut Schedule, team: impl Team, input: Span, op: Operation, root: u32) {
    let ours = reduce_to_leader(plan, team, input, op);
    exchange_at_leader(plan, team, root, ours, Span::EMPTY);
}

pub(crate) fn allreduce(
    plan: &mut Schedule,
    team: impl Team,
    input: Span,
    output: Span,
    op: Operation,
) {
    let ours = reduce_to_leader(plan, team, input, op);
    exchange_at_leader(plan, team, LEADER, ours, output);
    super::bcast(plan, team, output, LEADER);
}

/// The blocks of `input` say how the other group's result, which is equally long, is divided among
/// this group.
pub(crate) fn reduce_scatter(
    plan: &mut Schedule,
    team: impl Team,
    input: Blocks,
    own: Span,
    op: Operation,
) {
    let ours = reduce_to_leader(plan, team, input.whole(), op);
    let theirs = leaders_scratch(plan, team, ours.len);
    exchange_at_leader(plan, team, LEADER, ours, theirs);
    scatter_by_tree(plan, team, theirs, own, LEADER, |members| input.bytes(members).len());
}

fn reduce_to_leader(plan: &mut Schedule, team: impl Team, input: Span, op: Operation) -> Span {
    let result = leaders_scratch(plan, team, input.len);
    super::reduce(plan, team, input, result, op, LEADER);
    result
}

fn leaders_scratch(plan: &mut Schedule, team: impl Team, len: usize) -> Span {
    if team.me() == LEADER { plan.scratch(len) } else { Span::EMPTY }
}

/// The leader exchanges messages with `peer` of the other group. The other members do nothing.
fn exchange_at_leader(
    plan: &mut Schedule,
    team: impl Team,
    peer: u32,
    outgoing: Span,
    incoming: Span,
) {
    if team.me() == LEADER {
        plan.swap(Remote(peer), outgoing, incoming);
    }
}
