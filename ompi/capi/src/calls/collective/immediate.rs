//! The non-blocking collectives.

use ompi::engine::Deferred::Immediate;

use super::convert;
use crate::prelude::*;

pub fn ibarrier(mpi: &mut Mpi, comm: CommId, request: Out<RequestId>) -> Result<()> {
    mpi.barrier_as(Immediate, comm).map(|id| request.set(id))
}

pub fn ibcast(
    mpi: &mut Mpi,
    buffer: Data,
    root: Root,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::bcast(mpi, Immediate, buffer, root, comm).map(|id| request.set(id))
}

pub fn igather(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    root: Root,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::gather(mpi, Immediate, sendbuf, recvbuf, root, comm).map(|id| request.set(id))
}

pub fn igatherv(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Blocks,
    root: Root,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::gatherv(mpi, Immediate, sendbuf, recvbuf, root, comm).map(|id| request.set(id))
}

pub fn iscatter(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    root: Root,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::scatter(mpi, Immediate, sendbuf, recvbuf, root, comm).map(|id| request.set(id))
}

pub fn iscatterv(
    mpi: &mut Mpi,
    sendbuf: Blocks,
    recvbuf: Data,
    root: Root,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::scatterv(mpi, Immediate, sendbuf, recvbuf, root, comm).map(|id| request.set(id))
}

pub fn iallgather(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::allgather(mpi, Immediate, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn iallgatherv(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Blocks,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::allgatherv(mpi, Immediate, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn ialltoall(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::alltoall(mpi, Immediate, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn ialltoallv(
    mpi: &mut Mpi,
    sendbuf: Blocks,
    recvbuf: Blocks,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::alltoallv(mpi, Immediate, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn ialltoallw(
    mpi: &mut Mpi,
    sendbuf: Blocks,
    recvbuf: Blocks,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::alltoallv(mpi, Immediate, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn ireduce(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    root: Root,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::reduce(mpi, Immediate, sendbuf, recvbuf, op, root, comm).map(|id| request.set(id))
}

#[inline(always)]
pub fn iallreduce(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::allreduce(mpi, Immediate, sendbuf, recvbuf, op, comm).map(|id| request.set(id))
}

pub fn ireduce_scatter(
    mpi: &mut Mpi,
    sendbuf: Shares,
    recvbuf: Shares,
    op: OpId,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::reduce_scatter(mpi, Immediate, sendbuf, recvbuf, op, comm).map(|id| request.set(id))
}

pub fn ireduce_scatter_block(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::reduce_scatter_block(mpi, Immediate, sendbuf, recvbuf, op, comm)
        .map(|id| request.set(id))
}

pub fn iscan(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::scan(mpi, Immediate, sendbuf, recvbuf, op, comm).map(|id| request.set(id))
}

pub fn iexscan(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::exscan(mpi, Immediate, sendbuf, recvbuf, op, comm).map(|id| request.set(id))
}

pub fn ineighbor_allgather(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::neighbor_allgather(mpi, Immediate, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn ineighbor_allgatherv(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Blocks,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::neighbor_allgatherv(mpi, Immediate, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn ineighbor_alltoall(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::neighbor_alltoall(mpi, Immediate, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn ineighbor_alltoallv(
    mpi: &mut Mpi,
    sendbuf: Blocks,
    recvbuf: Blocks,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::neighbor_alltoallv(mpi, Immediate, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn ineighbor_alltoallw(
    mpi: &mut Mpi,
    sendbuf: Blocks,
    recvbuf: Blocks,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    convert::neighbor_alltoallv(mpi, Immediate, sendbuf, recvbuf, comm).map(|id| request.set(id))
}
