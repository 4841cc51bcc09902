//! Gather and scatter. In each, `own` is this member's block; the whole matters only at the root.

use std::ops::Range;

use super::bcast::down_the_tree;
use super::schedule::Schedule;
use super::span::{Blocks, Span};
use super::team::{Address, Team};
use super::tree::Tree;

/// Whether blocks of this length are worth forwarding along a tree.
pub(super) fn forwards(plan: &Schedule, members: u32, block_len: usize) -> bool {
    members > plan.cutoffs.few_members && block_len < plan.cutoffs.long_gather_block
}

pub(crate) fn gather(plan: &mut Schedule, team: impl Team, own: Span, whole: Span, root: u32) {
    let blocks = Blocks::even(whole, team.size());
    let block_len = if team.me() == root { blocks.block(root).len } else { own.len };
    if !forwards(plan, team.size(), block_len) {
        return gatherv(plan, team, own, |member| blocks.block(member), root);
    }
    gather_by_tree(plan, team, own, whole, root, |members| members.len() * block_len);
}

/// Gathers blocks whose lengths all members know: `len` gives the total for a run of members.
pub(super) fn gather_by_tree(
    plan: &mut Schedule,
    team: impl Team,
    own: Span,
    whole: Span,
    root: u32,
    len: impl Fn(Range<u32>) -> usize,
) {
    let tree = Tree::new(team, root);
    let place = subtree_space(plan, team, root, own, whole, len);
    for child in tree.children() {
        plan.recv(team.address(child.member), place(child.subtree));
    }
    plan.copy(own, place(team.me()..team.me() + 1));
    plan.wait();
    if let Some(parent) = tree.parent() {
        plan.send(team.address(parent), place(tree.subtree()));
        plan.wait();
    }
}

/// Only the root knows the lengths, so every block goes straight to it.
pub(crate) fn gatherv(
    plan: &mut Schedule,
    team: impl Team,
    own: Span,
    block: impl Fn(u32) -> Span,
    root: u32,
) {
    gather_linear(plan, team, own, block, root, Schedule::recv_up_to);
}

pub(crate) fn scatter(plan: &mut Schedule, team: impl Team, whole: Span, own: Span, root: u32) {
    let blocks = Blocks::even(whole, team.size());
    let block_len = if team.me() == root { blocks.block(root).len } else { own.len };
    if forwards(plan, team.size(), block_len) {
        scatter_by_tree(plan, team, whole, own, root, |members| members.len() * block_len);
    } else {
        scatterv(plan, team, |member| blocks.block(member), own, root);
    }
}

/// Scatters blocks whose lengths all members know: `len` gives the total for a run of members.
pub(super) fn scatter_by_tree(
    plan: &mut Schedule,
    team: impl Team,
    whole: Span,
    own: Span,
    root: u32,
    len: impl Fn(Range<u32>) -> usize,
) {
    let place = subtree_space(plan, team, root, own, whole, len);
    down_the_tree(plan, team, root, &place);
    plan.copy(place(team.me()..team.me() + 1), own);
}

/// Only the root knows the lengths, so every block comes straight from it.
pub(crate) fn scatterv(
    plan: &mut Schedule,
    team: impl Team,
    block: impl Fn(u32) -> Span,
    own: Span,
    root: u32,
) {
    scatter_linear(plan, team, block, own, root, Schedule::recv_up_to);
}

/// Posts a receive that a message must fill, or one that may be left short.
type Receive = fn(&mut Schedule, Address, Span);

/// Brings each member's `own` straight to its `block` at `root`.
pub(super) fn gather_linear(
    plan: &mut Schedule,
    team: impl Team,
    own: Span,
    block: impl Fn(u32) -> Span,
    root: u32,
    recv: Receive,
) {
    if team.me() == root {
        for member in (1..team.size()).map(|distance| team.ahead(distance)) {
            plan.wait_if_full();
            recv(plan, team.address(member), block(member));
        }
        plan.copy(own, block(root));
    } else {
        plan.send(team.address(root), own);
    }
    plan.wait();
}

/// Sends each member its `block` straight from `root`, into its `own`.
pub(super) fn scatter_linear(
    plan: &mut Schedule,
    team: impl Team,
    block: impl Fn(u32) -> Span,
    own: Span,
    root: u32,
    recv: Receive,
) {
    if team.me() == root {
        for member in (1..team.size()).map(|distance| team.ahead(distance)) {
            plan.wait_if_full();
            plan.send(team.address(member), block(member));
        }
        plan.copy(block(root), own);
    } else {
        recv(plan, team.address(root), own);
    }
    plan.wait();
}

/// Finds room for the blocks of this member's subtree, and tells where a run of them lies.
fn subtree_space<T: Team, L: Fn(Range<u32>) -> usize>(
    plan: &mut Schedule,
    team: T,
    root: u32,
    own: Span,
    whole: Span,
    len: L,
) -> impl Fn(Range<u32>) -> Span + use<T, L> {
    let subtree = Tree::new(team, root).subtree();
    let room = match subtree.len() {
        _ if team.me() == root => whole,
        1 => own,
        _ => plan.scratch(len(subtree.clone())),
    };
    move |members| room.part(len(subtree.start..members.start)..len(subtree.start..members.end))
}
