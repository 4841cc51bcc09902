//! The exchange with a rank's neighbours in a topology.

use super::schedule::Schedule;
use super::span::Span;
use super::team::Address;
use crate::topo::Neighbors;

/// Exchanges all blocks in one round. Neighbours list each other in any order, so batches could
/// wait for each other.
pub(crate) fn neighbor_alltoallv(
    plan: &mut Schedule,
    neighbors: &Neighbors,
    outgoing: impl Fn(u32) -> Span,
    incoming: impl Fn(u32) -> Span,
) {
    let me = neighbors.rank();
    for (block, rank) in neighbors.sources().filter(|&(_, rank)| rank != me) {
        plan.recv_up_to(Address::Local(rank), incoming(block));
    }
    let mut loops = neighbors.sources().filter(|&(_, rank)| rank == me);
    for (block, rank) in neighbors.destinations() {
        if rank != me {
            plan.send(Address::Local(rank), outgoing(block));
        } else if let Some((place, _)) = loops.next() {
            plan.copy(outgoing(block), incoming(place));
        }
    }
    plan.wait();
}
