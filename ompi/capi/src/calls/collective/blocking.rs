//! The blocking collectives, and MPI_Reduce_local.

use ompi::engine::Blocking;

use super::{aliasing, convert};
use crate::prelude::*;

#[inline(always)]
pub fn barrier(mpi: &mut Mpi, comm: CommId) -> Result<()> {
    mpi.barrier_as(Blocking, comm).map(drop)
}

#[inline(always)]
pub fn bcast(mpi: &mut Mpi, buffer: Data, root: Root, comm: CommId) -> Result<()> {
    convert::bcast(mpi, Blocking, buffer, root, comm).map(drop)
}

pub fn gather(mpi: &mut Mpi, sendbuf: Data, recvbuf: Data, root: Root, comm: CommId) -> Result<()> {
    convert::gather(mpi, Blocking, sendbuf, recvbuf, root, comm).map(drop)
}

pub fn gatherv(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Blocks,
    root: Root,
    comm: CommId,
) -> Result<()> {
    convert::gatherv(mpi, Blocking, sendbuf, recvbuf, root, comm).map(drop)
}

pub fn scatter(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    root: Root,
    comm: CommId,
) -> Result<()> {
    convert::scatter(mpi, Blocking, sendbuf, recvbuf, root, comm).map(drop)
}

pub fn scatterv(
    mpi: &mut Mpi,
    sendbuf: Blocks,
    recvbuf: Data,
    root: Root,
    comm: CommId,
) -> Result<()> {
    convert::scatterv(mpi, Blocking, sendbuf, recvbuf, root, comm).map(drop)
}

pub fn allgather(mpi: &mut Mpi, sendbuf: Data, recvbuf: Data, comm: CommId) -> Result<()> {
    convert::allgather(mpi, Blocking, sendbuf, recvbuf, comm).map(drop)
}

pub fn allgatherv(mpi: &mut Mpi, sendbuf: Data, recvbuf: Blocks, comm: CommId) -> Result<()> {
    convert::allgatherv(mpi, Blocking, sendbuf, recvbuf, comm).map(drop)
}

pub fn alltoall(mpi: &mut Mpi, sendbuf: Data, recvbuf: Data, comm: CommId) -> Result<()> {
    convert::alltoall(mpi, Blocking, sendbuf, recvbuf, comm).map(drop)
}

pub fn alltoallv(mpi: &mut Mpi, sendbuf: Blocks, recvbuf: Blocks, comm: CommId) -> Result<()> {
    convert::alltoallv(mpi, Blocking, sendbuf, recvbuf, comm).map(drop)
}

pub fn alltoallw(mpi: &mut Mpi, sendbuf: Blocks, recvbuf: Blocks, comm: CommId) -> Result<()> {
    convert::alltoallv(mpi, Blocking, sendbuf, recvbuf, comm).map(drop)
}

pub fn reduce(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    root: Root,
    comm: CommId,
) -> Result<()> {
    convert::reduce(mpi, Blocking, sendbuf, recvbuf, op, root, comm).map(drop)
}

#[inline(always)]
pub fn allreduce(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    comm: CommId,
) -> Result<()> {
    convert::allreduce(mpi, Blocking, sendbuf, recvbuf, op, comm).map(drop)
}

pub fn reduce_scatter(
    mpi: &mut Mpi,
    sendbuf: Shares,
    recvbuf: Shares,
    op: OpId,
    comm: CommId,
) -> Result<()> {
    convert::reduce_scatter(mpi, Blocking, sendbuf, recvbuf, op, comm).map(drop)
}

pub fn reduce_scatter_block(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    comm: CommId,
) -> Result<()> {
    convert::reduce_scatter_block(mpi, Blocking, sendbuf, recvbuf, op, comm).map(drop)
}

pub fn scan(mpi: &mut Mpi, sendbuf: Data, recvbuf: Data, op: OpId, comm: CommId) -> Result<()> {
    convert::scan(mpi, Blocking, sendbuf, recvbuf, op, comm).map(drop)
}

pub fn exscan(mpi: &mut Mpi, sendbuf: Data, recvbuf: Data, op: OpId, comm: CommId) -> Result<()> {
    convert::exscan(mpi, Blocking, sendbuf, recvbuf, op, comm).map(drop)
}

pub fn neighbor_allgather(mpi: &mut Mpi, sendbuf: Data, recvbuf: Data, comm: CommId) -> Result<()> {
    convert::neighbor_allgather(mpi, Blocking, sendbuf, recvbuf, comm).map(drop)
}

pub fn neighbor_allgatherv(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Blocks,
    comm: CommId,
) -> Result<()> {
    convert::neighbor_allgatherv(mpi, Blocking, sendbuf, recvbuf, comm).map(drop)
}

pub fn neighbor_alltoall(mpi: &mut Mpi, sendbuf: Data, recvbuf: Data, comm: CommId) -> Result<()> {
    convert::neighbor_alltoall(mpi, Blocking, sendbuf, recvbuf, comm).map(drop)
}

pub fn neighbor_alltoallv(
    mpi: &mut Mpi,
    sendbuf: Blocks,
    recvbuf: Blocks,
    comm: CommId,
) -> Result<()> {
    convert::neighbor_alltoallv(mpi, Blocking, sendbuf, recvbuf, comm).map(drop)
}

pub fn neighbor_alltoallw(
    mpi: &mut Mpi,
    sendbuf: Blocks,
    recvbuf: Blocks,
    comm: CommId,
) -> Result<()> {
    convert::neighbor_alltoallv(mpi, Blocking, sendbuf, recvbuf, comm).map(drop)
}

pub fn reduce_local(mpi: &mut Mpi, inbuf: Data, inoutbuf: Data, op: OpId) -> Result<()> {
    let (input, inout) = (inbuf.buffer(mpi)?, inoutbuf.buffer(mpi)?);
    let reduction = mpi.reduction(op, inoutbuf.type_id(mpi.abi)?)?;
    aliasing::check(Some(&input), &inout)?;
    mpi.reduce_local(input, inout, &reduction)
}
