//! The collectives through one leader per host. Leaders hold blocks in the order of places, so
//! that those of a host, or of a run of hosts, are one message.
//!
//! Every message must fill its receive: a short one would shift the blocks of other ranks.

use std::ops::Range;

use super::allgather::allgather_blocks;
use super::gather::{forwards, gather_by_tree, gather_linear, scatter_by_tree, scatter_linear};
use super::placement::{Placement, Position};
use super::reduce::Operation;
use super::schedule::{HostStep, Schedule};
use super::span::{Blocks, Span, cuts};
use super::team::Team;

/// Whether gather and scatter go through leaders. Longer blocks are bound by the root's link, and
/// a leader would only add a copy and the memory for it.
pub(crate) fn relays_blocks(block_len: usize) -> bool {
    block_len < 256 << 10
}

/// Whether an all-to-all goes through leaders. Each leader sorts all of its host's blocks alone and
/// sends to every other leader, which is faster only while there is little data.
pub(crate) fn relays_alltoall(placement: &Placement, block_len: usize) -> bool {
    /// A shorter block costs as much to copy as one of this length.
    const SHORTEST: usize = 32;
    let blocks = placement.max_per_host() as usize * placement.size() as usize;
    block_len <= 1 << 10 && placement.hosts() <= 64 && blocks * block_len.max(SHORTEST) <= 1 << 20
}

/// Writes a collective of this host's ranks as messages, unless the caller carries it out.
fn on_host(plan: &mut Schedule, at: Position, step: HostStep, op: Option<Operation>) {
    match plan.delegates_host && at.host.size() > 1 {
        true => plan.delegate(step),
        false => by_messages(plan, at.host, step, op),
    }
}

/// Writes a collective of a host's `team` as messages. A reduction needs its `op`.
pub(crate) fn by_messages(
    plan: &mut Schedule,
    team: impl Team,
    step: HostStep,
    op: Option<Operation>,
) {
    match step {
        HostStep::Barrier | HostStep::Release => super::barrier(plan, team),
        HostStep::Bcast { data, root } => super::bcast(plan, team, data, root),
        HostStep::Reduce { input, output, root, .. } => {
            super::reduce(plan, team, input, output, op.expect("a reduction has one"), root)
        }
    }
}

fn bcast_on_host(plan: &mut Schedule, at: Position, data: Span) {
    on_host(plan, at, HostStep::Bcast { data, root: at.leader }, None);
}

pub(crate) fn barrier(plan: &mut Schedule, at: Position) {
    on_host(plan, at, HostStep::Barrier, None);
    if let Some(leaders) = at.leaders {
        super::barrier(plan, leaders);
    }
    on_host(plan, at, HostStep::Release, None);
}

pub(crate) fn bcast(plan: &mut Schedule, at: Position, data: Span) {
    if let Some(leaders) = at.leaders {
        super::bcast(plan, leaders, data, leaders.root_host);
    }
    bcast_on_host(plan, at, data);
}

/// Combines the operands host by host, as [`allreduce`] does. `output` matters only at the root.
pub(crate) fn reduce(plan: &mut Schedule, at: Position, input: Span, output: Span, op: Operation) {
    let to = |output| HostStep::Reduce { input, output, root: at.leader, for_allreduce: false };
    let Some(leaders) = at.leaders else {
        return on_host(plan, at, to(Span::EMPTY), Some(op));
    };
    let mut share = input;
    if at.host.size() > 1 {
        share = if leaders.is_root() { output } else { plan.scratch(input.len) };
        on_host(plan, at, to(share), Some(op));
    }
    super::reduce(plan, leaders, share, output, op, leaders.root_host);
}

pub(crate) fn allreduce(
    plan: &mut Schedule,
    at: Position,
    input: Span,
    output: Span,
    op: Operation,
) {
    let mut share = input;
    if at.host.size() > 1 {
        let step = HostStep::Reduce { input, output, root: at.leader, for_allreduce: true };
        on_host(plan, at, step, Some(op));
        share = output;
    }
    if let Some(leaders) = at.leaders {
        super::allreduce(plan, leaders, share, output, op);
    }
    bcast_on_host(plan, at, output);
}

/// Gathers on each host and then among the leaders. `whole` matters only at the root.
pub(crate) fn gather(plan: &mut Schedule, at: Position, own: Span, whole: Span) {
    let Some(leaders) = at.leaders else {
        return gather_linear(plan, at.host, own, |_| Span::EMPTY, at.leader, Schedule::recv);
    };
    let held = LeaderBuffers::new(plan, at, leaders.is_root(), own, whole);
    let members = Blocks::even(held.share, at.host.size());
    gather_linear(plan, at.host, own, |member| members.block(member), at.leader, Schedule::recv);
    if forwards(plan, leaders.size(), held.block_len) {
        let len = |hosts| held.bytes(hosts).len();
        gather_by_tree(plan, leaders, held.share, held.sorted, leaders.root_host, len);
    } else {
        gather_linear(
            plan,
            leaders,
            held.share,
            |host| held.of_host(host),
            leaders.root_host,
            Schedule::recv,
        );
    }
    if leaders.is_root() && !at.placement.is_consecutive() {
        pairs(at.placement, whole, held.sorted).for_each(|(to, from)| plan.copy(from, to));
    }
}

/// Scatters among the leaders and then on each host. `whole` matters only at the root.
pub(crate) fn scatter(plan: &mut Schedule, at: Position, whole: Span, own: Span) {
    let Some(leaders) = at.leaders else {
        return scatter_linear(plan, at.host, |_| Span::EMPTY, own, at.leader, Schedule::recv);
    };
    let held = LeaderBuffers::new(plan, at, leaders.is_root(), own, whole);
    if leaders.is_root() && !at.placement.is_consecutive() {
        pairs(at.placement, whole, held.sorted).for_each(|(from, to)| plan.copy(from, to));
    }
    if forwards(plan, leaders.size(), held.block_len) {
        let len = |hosts| held.bytes(hosts).len();
        scatter_by_tree(plan, leaders, held.sorted, held.share, leaders.root_host, len);
    } else {
        scatter_linear(
            plan,
            leaders,
            |host| held.of_host(host),
            held.share,
            leaders.root_host,
            Schedule::recv,
        );
    }
    let members = Blocks::even(held.share, at.host.size());
    // In place, the root's block is part of its input, which is not written.
    let stays = leaders.is_root() && own.slot == whole.slot;
    let own = if stays { members.block(at.leader) } else { own };
    scatter_linear(plan, at.host, |member| members.block(member), own, at.leader, Schedule::recv);
}

pub(crate) fn allgather(plan: &mut Schedule, at: Position, own: Span, whole: Span) {
    let blocks = Blocks::even(whole, at.placement.size());
    match at.placement.is_consecutive() {
        true => allgather_sorted(plan, at, own, blocks),
        false => allgatherv(plan, at, own, |rank| blocks.block(rank)),
    }
}

/// Leaves every rank's block in every rank's `sorted`, which has one block for each place.
pub(super) fn allgather_sorted(plan: &mut Schedule, at: Position, own: Span, sorted: Blocks) {
    let first = at.host.places().start;
    gather_linear(
        plan,
        at.host,
        own,
        |member| sorted.block(first + member),
        at.leader,
        Schedule::recv,
    );
    if let Some(leaders) = at.leaders {
        let len = |host| sorted.bytes(at.placement.places_on(host..host + 1)).len();
        let cuts = cuts((0..leaders.size()).map(len));
        let shares = Blocks::at(sorted.whole(), &cuts);
        allgather_blocks(plan, leaders, shares.block(leaders.me()), shares);
    }
    bcast_on_host(plan, at, sorted.whole());
}

/// The blocks travel end to end in the order of places, and each rank sorts them out itself.
pub(crate) fn allgatherv(
    plan: &mut Schedule,
    at: Position,
    own: Span,
    block: impl Fn(u32) -> Span,
) {
    let size = at.placement.size();
    let block = |place| block(at.placement.rank_at(place));
    let cuts = cuts((0..size).map(|place| block(place).len));
    let sorted = Blocks::at(plan.scratch(cuts[size as usize]), &cuts);
    allgather_sorted(plan, at, own, sorted);
    (0..size).for_each(|place| plan.copy(sorted.block(place), block(place)));
}

/// Each pair of hosts trades one message, of all the blocks that their ranks have for each other.
pub(crate) fn alltoall(plan: &mut Schedule, at: Position, input: Span, output: Span) {
    let Position { placement, host, leader, .. } = at;
    let (size, here) = (placement.size(), host.size());
    let sorted = if placement.is_consecutive() { input } else { plan.scratch(input.len) };
    if sorted != input {
        pairs(placement, input, sorted).for_each(|(from, to)| plan.copy(from, to));
    }
    let Some(leaders) = at.leaders else {
        gather_linear(plan, host, sorted, |_| Span::EMPTY, leader, Schedule::recv);
        return scatter_linear(plan, host, |_| Span::EMPTY, output, leader, Schedule::recv);
    };
    // Both buffers are viewed in two ways: as one row for each member of this host, or as one share
    // for each host.
    let [inbox, outbox] = [(); 2].map(|()| plan.scratch(input.len * here as usize));
    let row = |of: Span, member| Blocks::even(Blocks::even(of, here).block(member), size);
    let share = |of: Span, host| Blocks::even(of, size).run(placement.places_on(host..host + 1));

    gather_linear(plan, host, sorted, |member| row(inbox, member).whole(), leader, Schedule::recv);
    for to in 0..placement.hosts() {
        for member in 0..here {
            let blocks = row(inbox, member).run(placement.places_on(to..to + 1));
            plan.copy(blocks, Blocks::even(share(outbox, to), here).block(member));
        }
    }
    super::alltoallv(plan, leaders, |to| share(outbox, to), |from| share(inbox, from));
    for place in 0..size {
        let sent = Blocks::even(Blocks::even(inbox, size).block(place), here);
        for member in 0..here {
            plan.copy(sent.block(member), row(outbox, member).block(placement.rank_at(place)));
        }
    }
    scatter_linear(
        plan,
        host,
        |member| row(outbox, member).whole(),
        output,
        leader,
        Schedule::recv,
    );
}

/// Where a leader keeps the blocks of a gather or a scatter.
struct LeaderBuffers<'a> {
    placement: &'a Placement,
    block_len: usize,
    /// The blocks of the leader's own host.
    share: Span,
    /// All blocks in the order of places at the root. It is empty at the other leaders.
    sorted: Span,
}

impl<'a> LeaderBuffers<'a> {
    fn new(plan: &mut Schedule, at: Position<'a>, is_root: bool, own: Span, whole: Span) -> Self {
        let (placement, here) = (at.placement, at.host.size() as usize);
        if !is_root {
            let share = if here == 1 { own } else { plan.scratch(own.len * here) };
            return LeaderBuffers { placement, block_len: own.len, share, sorted: Span::EMPTY };
        }
        let sorted = if placement.is_consecutive() { whole } else { plan.scratch(whole.len) };
        let blocks = Blocks::even(sorted, placement.size());
        let (block_len, share) = (blocks.block(0).len, blocks.run(at.host.places()));
        LeaderBuffers { placement, block_len, share, sorted }
    }

    fn bytes(&self, hosts: Range<u32>) -> Range<usize> {
        let places = self.placement.places_on(hosts);
        places.start as usize * self.block_len..places.end as usize * self.block_len
    }

    fn of_host(&self, host: u32) -> Span {
        self.sorted.part(self.bytes(host..host + 1))
    }
}

/// Each rank's block in a span ordered by rank, and in one ordered by place.
fn pairs(placement: &Placement, ranked: Span, sorted: Span) -> impl Iterator<Item = (Span, Span)> {
    let [ranked, sorted] = [ranked, sorted].map(|span| Blocks::even(span, placement.size()));
    (0..placement.size())
        .map(move |place| (ranked.block(placement.rank_at(place)), sorted.block(place)))
}
