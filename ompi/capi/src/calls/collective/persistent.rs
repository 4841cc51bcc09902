//! The persistent collectives. They take no hints.

use ompi::engine::Deferred::Persistent;

use super::convert;
use crate::prelude::*;

pub fn barrier_init(
    mpi: &mut Mpi,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    mpi.barrier_as(Persistent, comm).map(|id| request.set(id))
}

pub fn bcast_init(
    mpi: &mut Mpi,
    buffer: Data,
    root: Root,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::bcast(mpi, Persistent, buffer, root, comm).map(|id| request.set(id))
}

pub fn gather_init(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    root: Root,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::gather(mpi, Persistent, sendbuf, recvbuf, root, comm).map(|id| request.set(id))
}

pub fn gatherv_init(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Blocks,
    root: Root,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::gatherv(mpi, Persistent, sendbuf, recvbuf, root, comm).map(|id| request.set(id))
}

pub fn scatter_init(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    root: Root,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::scatter(mpi, Persistent, sendbuf, recvbuf, root, comm).map(|id| request.set(id))
}

pub fn scatterv_init(
    mpi: &mut Mpi,
    sendbuf: Blocks,
    recvbuf: Data,
    root: Root,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::scatterv(mpi, Persistent, sendbuf, recvbuf, root, comm).map(|id| request.set(id))
}

pub fn allgather_init(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::allgather(mpi, Persistent, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn allgatherv_init(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Blocks,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::allgatherv(mpi, Persistent, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn alltoall_init(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::alltoall(mpi, Persistent, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn alltoallv_init(
    mpi: &mut Mpi,
    sendbuf: Blocks,
    recvbuf: Blocks,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::alltoallv(mpi, Persistent, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn alltoallw_init(
    mpi: &mut Mpi,
    sendbuf: Blocks,
    recvbuf: Blocks,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::alltoallv(mpi, Persistent, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn reduce_init(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    root: Root,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::reduce(mpi, Persistent, sendbuf, recvbuf, op, root, comm).map(|id| request.set(id))
}

pub fn allreduce_init(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::allreduce(mpi, Persistent, sendbuf, recvbuf, op, comm).map(|id| request.set(id))
}

pub fn reduce_scatter_init(
    mpi: &mut Mpi,
    sendbuf: Shares,
    recvbuf: Shares,
    op: OpId,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::reduce_scatter(mpi, Persistent, sendbuf, recvbuf, op, comm).map(|id| request.set(id))
}

pub fn reduce_scatter_block_init(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::reduce_scatter_block(mpi, Persistent, sendbuf, recvbuf, op, comm)
        .map(|id| request.set(id))
}

pub fn scan_init(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::scan(mpi, Persistent, sendbuf, recvbuf, op, comm).map(|id| request.set(id))
}

pub fn exscan_init(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::exscan(mpi, Persistent, sendbuf, recvbuf, op, comm).map(|id| request.set(id))
}

pub fn neighbor_allgather_init(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::neighbor_allgather(mpi, Persistent, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn neighbor_allgatherv_init(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Blocks,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::neighbor_allgatherv(mpi, Persistent, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn neighbor_alltoall_init(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::neighbor_alltoall(mpi, Persistent, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn neighbor_alltoallv_init(
    mpi: &mut Mpi,
    sendbuf: Blocks,
    recvbuf: Blocks,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::neighbor_alltoallv(mpi, Persistent, sendbuf, recvbuf, comm).map(|id| request.set(id))
}

pub fn neighbor_alltoallw_init(
    mpi: &mut Mpi,
    sendbuf: Blocks,
    recvbuf: Blocks,
    comm: CommId,
    _info: Option<InfoId>,
    request: Out<RequestId>,
) -> Result<()> {
    convert::neighbor_alltoallv(mpi, Persistent, sendbuf, recvbuf, comm).map(|id| request.set(id))
}
