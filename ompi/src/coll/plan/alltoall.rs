//! All-to-all.
//!
//! The direct forms meet their peers in turns: in turn `t`, members whose numbers add up to `t`
//! (modulo the size) trade blocks. Both sides of a pair reach it in the same turn, so the earliest
//! unfinished turn can always finish, wherever each member ends its batches.

use super::schedule::Schedule;
use super::span::{Blocks, Span};
use super::team::{Address, Team, distances};

pub(crate) fn alltoall(plan: &mut Schedule, team: impl Team, input: Span, output: Span) {
    let size = team.size();
    let (outgoing, incoming) = (Blocks::even(input, size), Blocks::even(output, size));
    let short = incoming.block(0).len < plan.cutoffs.long_alltoall_block;
    if short && size >= plan.cutoffs.many_alltoall_members {
        bruck(plan, team, outgoing, incoming);
    } else if input == output {
        alltoallv_in_place(plan, team, |member| incoming.block(member));
    } else {
        alltoallv(plan, team, |member| outgoing.block(member), |member| incoming.block(member));
    }
}

pub(crate) fn alltoallv(
    plan: &mut Schedule,
    team: impl Team,
    outgoing: impl Fn(u32) -> Span,
    incoming: impl Fn(u32) -> Span,
) {
    let peers = turns(team.me(), team.size()).filter(|&member| member != team.me());
    exchange_blocks(plan, peers, |member| team.address(member), &outgoing, &incoming);
    plan.copy(outgoing(team.me()), incoming(team.me()));
    plan.wait();
}

/// Sets each block aside before its replacement arrives, a bounded amount at a time.
pub(crate) fn alltoallv_in_place(
    plan: &mut Schedule,
    team: impl Team,
    block: impl Fn(u32) -> Span,
) {
    let peers = turns(team.me(), team.size()).filter(|&member| member != team.me());
    let lens = peers.clone().map(|member| block(member).len);
    let longest = lens.clone().max().unwrap_or(0);
    let room = plan.scratch(lens.sum::<usize>().min(plan.cutoffs.swap_space).max(longest));
    let mut used = 0;
    for member in peers {
        let block = block(member);
        if used + block.len > room.len {
            plan.wait();
            used = 0;
        }
        plan.wait_if_full();
        let aside = room.part(used..used + block.len);
        used += block.len;
        plan.copy(block, aside);
        plan.recv_up_to(team.address(member), block);
        plan.send(team.address(member), aside);
    }
    plan.wait();
}

/// The peer of member `me` in each turn.
pub(super) fn turns(me: u32, size: u32) -> impl Iterator<Item = u32> + Clone {
    (0..size).map(move |turn| (turn + size - me) % size)
}

/// Trades blocks with `peers` in batches, and leaves the last batch in flight.
pub(super) fn exchange_blocks(
    plan: &mut Schedule,
    peers: impl Iterator<Item = u32> + Clone,
    address: impl Fn(u32) -> Address,
    outgoing: impl Fn(u32) -> Span,
    incoming: impl Fn(u32) -> Span,
) {
    let batch = plan.cutoffs.batch;
    let mut peers = peers.filter(|&peer| outgoing(peer).len + incoming(peer).len > 0).peekable();
    while peers.peek().is_some() {
        plan.wait();
        // Receives go first, so that a block that arrives early needs no second copy.
        for peer in peers.clone().take(batch) {
            plan.recv_up_to(address(peer), incoming(peer));
        }
        for peer in peers.by_ref().take(batch) {
            plan.send(address(peer), outgoing(peer));
        }
    }
}

/// Bruck's algorithm: a block that must go `i` places ahead makes one hop for each bit of `i`.
fn bruck(plan: &mut Schedule, team: impl Team, outgoing: Blocks, incoming: Blocks) {
    let (me, size) = (team.me(), team.size());
    let total = incoming.whole().len;
    let held = incoming.moved_to(plan.scratch(total));
    let (leaving, arriving) = (plan.scratch(total / 2), plan.scratch(total / 2));

    plan.copy(outgoing.run(me..size), held.run(0..size - me));
    plan.copy(outgoing.run(0..me), held.run(size - me..size));
    for distance in distances(size) {
        // The runs of blocks whose index has this bit set, each with its place in the message.
        let starts = (distance..size).step_by(2 * distance as usize);
        let runs = starts.scan(0, |end, start| {
            let run = held.run(start..size.min(start + distance));
            *end += run.len;
            Some((run, *end - run.len..*end))
        });
        let mut len = 0;
        for (run, place) in runs.clone() {
            len = place.end;
            plan.copy(run, leaving.part(place));
        }
        plan.recv(team.address(team.behind(distance)), arriving.first(len));
        plan.send(team.address(team.ahead(distance)), leaving.first(len));
        plan.wait();
        for (run, place) in runs {
            plan.copy(arriving.part(place), run);
        }
    }
    for distance in 0..size {
        plan.copy(held.block(distance), incoming.block(team.behind(distance)));
    }
}
