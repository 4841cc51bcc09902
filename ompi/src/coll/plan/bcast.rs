//! Broadcast. The root's buffer is only read: it may be constant memory.

use super::allgather::bruck;
use super::schedule::Schedule;
use super::span::{Blocks, Span};
use super::team::Team;
use super::tree::Tree;

pub(crate) fn bcast(plan: &mut Schedule, team: impl Team, data: Span, root: u32) {
    if data.len < plan.cutoffs.long_bcast || team.size() <= plan.cutoffs.few_members {
        down_the_tree(plan, team, root, |_| data);
    } else {
        // The root sends the data about twice in all, instead of once for each of its children.
        let pieces = Blocks::even(data, team.size());
        down_the_tree(plan, team, root, |members| pieces.run(members));
        bruck(plan, team, pieces, Some(root));
    }
}

/// Passes to each subtree the span that `share` gives for its members.
pub(super) fn down_the_tree(
    plan: &mut Schedule,
    team: impl Team,
    root: u32,
    share: impl Fn(std::ops::Range<u32>) -> Span,
) {
    let tree = Tree::new(team, root);
    if let Some(parent) = tree.parent() {
        plan.recv(team.address(parent), share(tree.subtree()));
        plan.wait();
    }
    for child in tree.children().rev() {
        plan.send(team.address(child.member), share(child.subtree));
    }
    plan.wait();
}
