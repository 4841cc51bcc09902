//! Allgather. In each form, `own` is this member's block.

use super::schedule::Schedule;
use super::span::{Blocks, Span, cuts};
use super::team::{Team, distances};

pub(crate) fn allgather(plan: &mut Schedule, team: impl Team, own: Span, whole: Span) {
    allgather_blocks(plan, team, own, Blocks::even(whole, team.size()));
}

/// An allgather of blocks of any lengths that lie end to end.
pub(super) fn allgather_blocks(plan: &mut Schedule, team: impl Team, own: Span, blocks: Blocks) {
    if prefers_ring(plan, team.size(), blocks.whole().len) {
        ring(plan, team, own, |member| blocks.block(member));
    } else {
        plan.copy(own, blocks.block(team.me()));
        bruck(plan, team, blocks, None);
    }
}

pub(crate) fn allgatherv(
    plan: &mut Schedule,
    team: impl Team,
    own: Span,
    block: impl Fn(u32) -> Span,
) {
    let cuts = cuts((0..team.size()).map(|member| block(member).len));
    let total = cuts[team.size() as usize];
    if prefers_ring(plan, team.size(), total) {
        return ring(plan, team, own, block);
    }
    // The caller's blocks lie anywhere; end to end, a run of them is one message.
    let packed = Blocks::at(plan.scratch(total), &cuts);
    plan.copy(own, packed.block(team.me()));
    bruck(plan, team, packed, None);
    for member in (0..team.size()).filter(|&member| member != team.me()) {
        plan.copy(packed.block(member), block(member));
    }
    plan.copy(own, block(team.me()));
}

/// Up to three members, a ring takes no more rounds than doubling does.
fn prefers_ring(plan: &Schedule, members: u32, total: usize) -> bool {
    members <= 3 || total / members as usize >= plan.cutoffs.long_allgather_block
}

/// Each round passes the newest block on to the next member.
fn ring(plan: &mut Schedule, team: impl Team, own: Span, block: impl Fn(u32) -> Span) {
    let mut newest = own;
    for distance in 1..team.size() {
        plan.wait();
        let incoming = block(team.behind(distance));
        plan.recv(team.address(team.behind(1)), incoming);
        plan.send(team.address(team.ahead(1)), newest);
        newest = incoming;
    }
    plan.copy(own, block(team.me()));
    plan.wait();
}

/// Bruck's algorithm: each round doubles the run of blocks that a member has, from its own on.
///
/// Blocks stay in their final places, so a run that wraps round the end goes as two messages.
/// Nothing is sent to `complete`, a member that has every block already.
pub(super) fn bruck(plan: &mut Schedule, team: impl Team, blocks: Blocks, complete: Option<u32>) {
    let size = team.size();
    for distance in distances(size) {
        let count = distance.min(size - distance);
        let run_from = |first: u32| {
            let end = first + count;
            [blocks.run(first..end.min(size)), blocks.run(0..end.saturating_sub(size))]
        };
        let (from, to) = (team.ahead(distance), team.behind(distance));
        if complete != Some(team.me()) {
            for span in run_from(from) {
                plan.recv(team.address(from), span);
            }
        }
        if complete != Some(to) {
            for span in run_from(team.me()) {
                plan.send(team.address(to), span);
            }
        }
        plan.wait();
    }
}
