//! The neighbourhood collectives. A block that faces past the end of a grid is not touched.

use std::sync::Arc;

use opal::buffer::Buffer;

use super::check::Arguments;
use super::form::Form;
use super::plan::{self, Blocks};
use super::{Kind, check};
use crate::core::CoreGuard;
use crate::request::{CommId, RequestId};
use crate::topo::Neighbors;
use crate::{Error, ErrorClass, Result};

/// Returns the communicator's neighbours. `--check` compares only which call the ranks are in,
/// since the schedule itself checks the amounts of data.
fn checked_neighbors(core: &mut CoreGuard, comm: CommId, blocks: bool) -> Result<Arc<Neighbors>> {
    let neighbors = core.neighbors(comm)?.clone();
    check::if_due(core, comm, blocks, Arguments::default)?;
    Ok(neighbors)
}

/// Gives every destination `send`, and collects an equal block from each source in `recv`.
pub fn neighbor_allgather_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Buffer,
    recv: Buffer,
) -> Result<RequestId> {
    let neighbors = checked_neighbors(core, comm, F::BLOCKS)?;
    let sources = even(&recv, neighbors.indegree())?;
    form.run(core, comm, Kind::Neighbors, None, |run| {
        let (own, incoming) = (run.bind(send), Blocks::even(run.bind(recv), sources));
        plan::neighbor_alltoallv(&mut run.plan, &neighbors, |_| own, |at| incoming.block(at));
    })
}

/// Gives every destination `send`, and collects the block of source `i` in `recv[i]`.
pub fn neighbor_allgatherv_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Buffer,
    recv: &[Buffer],
) -> Result<RequestId> {
    let neighbors = checked_neighbors(core, comm, F::BLOCKS)?;
    check_blocks(recv, neighbors.indegree())?;
    form.run(core, comm, Kind::Neighbors, None, |run| {
        let (own, incoming) = (run.bind(send), run.bind_each(recv));
        plan::neighbor_alltoallv(&mut run.plan, &neighbors, |_| own, incoming);
    })
}

/// Sends an equal block of `send` to each destination, and collects the sources' blocks in `recv`.
pub fn neighbor_alltoall_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Buffer,
    recv: Buffer,
) -> Result<RequestId> {
    let neighbors = checked_neighbors(core, comm, F::BLOCKS)?;
    let (to, from) = (even(&send, neighbors.outdegree())?, even(&recv, neighbors.indegree())?);
    form.run(core, comm, Kind::Neighbors, None, |run| {
        let blocks = |whole, count| move |at| Blocks::even(whole, count).block(at);
        let (outgoing, incoming) = (blocks(run.bind(send), to), blocks(run.bind(recv), from));
        plan::neighbor_alltoallv(&mut run.plan, &neighbors, outgoing, incoming);
    })
}

/// A neighbourhood all-to-all in which each block has its own length, place and datatype.
pub fn neighbor_alltoallv_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: &[Buffer],
    recv: &[Buffer],
) -> Result<RequestId> {
    let neighbors = checked_neighbors(core, comm, F::BLOCKS)?;
    check_blocks(send, neighbors.outdegree())?;
    check_blocks(recv, neighbors.indegree())?;
    form.run(core, comm, Kind::Neighbors, None, |run| {
        let (outgoing, incoming) = (run.bind_each(send), run.bind_each(recv));
        plan::neighbor_alltoallv(&mut run.plan, &neighbors, outgoing, incoming);
    })
}

/// Checks that `whole` holds an equal block for each neighbour, and gives the number to cut it into.
fn even(whole: &Buffer, degree: usize) -> Result<u32> {
    let (len, count) = (whole.len(), degree.max(1));
    if !len.is_multiple_of(count) {
        let why = format_args!("a buffer of {len} bytes does not hold {degree} equal blocks");
        return Err(Error::new(ErrorClass::Count, why));
    }
    Ok(count as u32)
}

fn check_blocks(blocks: &[Buffer], degree: usize) -> Result<()> {
    let given = blocks.len();
    if given != degree {
        let why = format_args!("{given} blocks were given for {degree} neighbours; give one each");
        return Err(Error::new(ErrorClass::Count, why));
    }
    Ok(())
}
