//! The collective algorithms, as functions that append one rank's steps to a [`Schedule`].
//!
//! They know nothing of memory, datatypes, communicators or transports. Each keeps these rules:
//!
//! - The choice of algorithm depends only on values that every member shares.
//! - Operands are combined in rank order, unless the operation commutes and order costs time. The
//!   grouping never depends on timing, so every run gives the same bits.
//! - It cannot deadlock even if every send waits for its receive.
//! - It ends with nothing in flight, so algorithms can follow one another in a schedule.
//! - An input span that equals the place where that input belongs in the output means "in place".

mod allgather;
mod alltoall;
mod barrier;
mod bcast;
mod fold;
mod gather;
pub(super) mod hier;
pub(super) mod inter;
mod neighbors;
mod placement;
mod reduce;
mod reduce_scatter;
mod scan;
mod schedule;
pub(super) mod segment_order;
mod span;
mod team;
#[cfg(test)]
mod tests;
mod tree;

pub(super) use allgather::{allgather, allgatherv};
pub(super) use alltoall::{alltoall, alltoallv, alltoallv_in_place};
pub(super) use barrier::barrier;
pub(super) use bcast::bcast;
pub(super) use gather::{gather, gatherv, scatter, scatterv};
pub(super) use neighbors::neighbor_alltoallv;
pub(super) use placement::{Placement, Position};
pub(super) use reduce::{Operation, allreduce, reduce};
pub(super) use reduce_scatter::reduce_scatter;
pub(super) use scan::{exscan, scan};
pub(super) use schedule::{HostStep, Schedule, Step};
pub(super) use span::{Blocks, Slot, Span, cuts};
pub(super) use team::{Address, Whole};
