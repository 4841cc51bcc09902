//! The collectives. One function serves the blocking, non-blocking and persistent forms of a call:
//! the generated entry point passes the form, and stores the request. The persistent form takes no hints.
//!
//! Each call works out which of its arguments matter on this rank and converts only those: the
//! others may be garbage. The engine checks the root and where MPI_IN_PLACE may stand.

mod aliasing;

use ompi::coll::Form;

use crate::prelude::*;

/// Which arguments of a rooted collective matter on this rank.
struct Role {
    /// Whether the root's arguments matter, because this rank is the root.
    root: bool,
    /// Whether this rank sends or receives a block or a vector of its own.
    member: bool,
    /// The number of blocks that the root has.
    peers: usize,
}

impl Role {
    fn new(mpi: &Mpi, comm: CommId, root: Root) -> Result<Role> {
        let comm = mpi.comm(comm)?;
        let at_root = if comm.is_inter() { Root::Here } else { Root::Rank(comm.rank()) };
        let member = matches!(root, Root::Rank(_));
        Ok(Role { root: root == at_root, member, peers: comm.peers() as usize })
    }

    fn own(&self, mpi: &Mpi, data: Data) -> Result<Option<Buffer>> {
        if self.member { data.or_in_place(mpi) } else { Ok(Some(Buffer::EMPTY)) }
    }

    fn whole(&self, mpi: &Mpi, data: Data) -> Result<Buffer> {
        if self.root { data.repeated(mpi, self.peers) } else { Ok(Buffer::EMPTY) }
    }

    fn blocks(&self, mpi: &Mpi, blocks: Blocks) -> Result<Vec<Buffer>> {
        if self.root { blocks.buffers(mpi, self.peers) } else { Ok(Vec::new()) }
    }
}

fn peers(mpi: &Mpi, comm: CommId) -> Result<usize> {
    Ok(mpi.comm(comm)?.peers() as usize)
}

/// Checks this rank's own data against its block of `whole`. In an intercommunicator a rank has no
/// block of its own.
fn check_own_block(
    mpi: &Mpi,
    comm: CommId,
    (data, own): (Data, &Option<Buffer>),
    (all, whole): (Data, &Buffer),
) -> Result<()> {
    let comm = mpi.comm(comm)?;
    if comm.is_inter() || !all.has_type_of(&data) {
        return Ok(());
    }
    aliasing::check_block(own.as_ref(), whole, comm.rank() as usize, comm.size() as usize)
}

/// Checks this rank's own data against its entry in `blocks`, which may differ in length.
fn check_own_varying_block(
    mpi: &Mpi,
    comm: CommId,
    (data, own): (Data, &Option<Buffer>),
    (all, blocks): (Blocks, &[Buffer]),
) -> Result<()> {
    let comm = mpi.comm(comm)?;
    let block =
        blocks.get(comm.rank() as usize).filter(|_| !comm.is_inter() && all.has_type_of(&data));
    block.map_or(Ok(()), |block| aliasing::check(own.as_ref(), block))
}

#[inline(always)]
pub fn barrier(mpi: &mut Mpi, comm: CommId, form: impl Form<'static>) -> Result<RequestId> {
    coll::barrier_as(mpi, form, comm)
}

#[inline(always)]
pub fn bcast(
    mpi: &mut Mpi,
    buffer: Data,
    root: Root,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let data = if root == Root::Null { Buffer::EMPTY } else { buffer.buffer(mpi)? };
    coll::bcast_as(mpi, form, comm, data, root)
}

pub fn gather(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    root: Root,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let role = Role::new(mpi, comm, root)?;
    let (send, recv) = (role.own(mpi, sendbuf)?, role.whole(mpi, recvbuf)?);
    check_own_block(mpi, comm, (sendbuf, &send), (recvbuf, &recv))?;
    coll::gather_as(mpi, form, comm, send, recv, root)
}

pub fn gatherv(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Blocks,
    root: Root,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let role = Role::new(mpi, comm, root)?;
    let (send, recv) = (role.own(mpi, sendbuf)?, role.blocks(mpi, recvbuf)?);
    check_own_varying_block(mpi, comm, (sendbuf, &send), (recvbuf, &recv))?;
    coll::gatherv_as(mpi, form, comm, send, &recv, root)
}

pub fn scatter(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    root: Root,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let role = Role::new(mpi, comm, root)?;
    let (send, recv) = (role.whole(mpi, sendbuf)?, role.own(mpi, recvbuf)?);
    check_own_block(mpi, comm, (recvbuf, &recv), (sendbuf, &send))?;
    coll::scatter_as(mpi, form, comm, send, recv, root)
}

pub fn scatterv(
    mpi: &mut Mpi,
    sendbuf: Blocks,
    recvbuf: Data,
    root: Root,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let role = Role::new(mpi, comm, root)?;
    let (send, recv) = (role.blocks(mpi, sendbuf)?, role.own(mpi, recvbuf)?);
    check_own_varying_block(mpi, comm, (recvbuf, &recv), (sendbuf, &send))?;
    coll::scatterv_as(mpi, form, comm, &send, recv, root)
}

pub fn allgather(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let peers = peers(mpi, comm)?;
    let (send, recv) = (sendbuf.or_in_place(mpi)?, recvbuf.repeated(mpi, peers)?);
    check_own_block(mpi, comm, (sendbuf, &send), (recvbuf, &recv))?;
    coll::allgather_as(mpi, form, comm, send, recv)
}

pub fn allgatherv(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Blocks,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let peers = peers(mpi, comm)?;
    let (send, recv) = (sendbuf.or_in_place(mpi)?, recvbuf.buffers(mpi, peers)?);
    check_own_varying_block(mpi, comm, (sendbuf, &send), (recvbuf, &recv))?;
    coll::allgatherv_as(mpi, form, comm, send, &recv)
}

pub fn alltoall(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let peers = peers(mpi, comm)?;
    let (send, recv) = (sendbuf.repeated_or_in_place(mpi, peers)?, recvbuf.repeated(mpi, peers)?);
    if sendbuf.has_type_of(&recvbuf) {
        aliasing::check(send.as_ref(), &recv)?;
    }
    coll::alltoall_as(mpi, form, comm, send, recv)
}

pub fn alltoallv(
    mpi: &mut Mpi,
    sendbuf: Blocks,
    recvbuf: Blocks,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let peers = peers(mpi, comm)?;
    let (send, recv) = (sendbuf.or_in_place(mpi, peers)?, recvbuf.buffers(mpi, peers)?);
    if sendbuf.shares_counts_with(&recvbuf) {
        let mut pairs = send.iter().flatten().zip(&recv);
        pairs.try_for_each(|(from, to)| aliasing::check(Some(from), to))?;
    }
    coll::alltoallv_as(mpi, form, comm, send.as_deref(), &recv)
}

pub fn reduce(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    root: Root,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    if root == Root::Null {
        // A rank that passes MPI_PROC_NULL moves no data, and not even its datatype matters. It
        // does the same in every rooted collective, so a broadcast serves.
        return coll::bcast_as(mpi, form, comm, Buffer::EMPTY, root);
    }
    let role = Role::new(mpi, comm, root)?;
    let send = role.own(mpi, sendbuf)?;
    let recv = if role.root { recvbuf.buffer(mpi)? } else { Buffer::EMPTY };
    let reduction = mpi.reduction(op, recvbuf.type_id(mpi.abi)?)?;
    aliasing::check(send.as_ref(), &recv)?;
    coll::reduce_as(mpi, form, comm, send, recv, &reduction, root)
}

#[inline(always)]
pub fn allreduce(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let (send, recv) = (sendbuf.or_in_place(mpi)?, recvbuf.buffer(mpi)?);
    let reduction = mpi.reduction(op, recvbuf.type_id(mpi.abi)?)?;
    aliasing::check(send.as_ref(), &recv)?;
    coll::allreduce_as(mpi, form, comm, send, recv, &reduction)
}

pub fn reduce_scatter(
    mpi: &mut Mpi,
    sendbuf: Shares,
    recvbuf: Shares,
    op: OpId,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let (rank, size) = mpi.comm(comm).map(|comm| (comm.rank() as usize, comm.size() as usize))?;
    let mut shares = recvbuf.counts(size)?;
    let total = shares.iter().try_fold(0isize, |total, &count| total.checked_add_unsigned(count));
    let total =
        total.ok_or_else(|| Error::new(ErrorClass::Count, "recvcounts add up to too much"))?;
    let send = sendbuf.data(total as usize).or_in_place(mpi)?;
    let recvbuf = recvbuf.data(if send.is_some() { shares[rank] } else { total as usize });
    let recv = recvbuf.buffer(mpi)?;
    let datatype = recvbuf.type_id(mpi.abi)?;
    let element = mpi.datatype(datatype)?.size();
    shares.iter_mut().for_each(|share| *share *= element);
    let reduction = mpi.reduction(op, datatype)?;
    aliasing::check(send.as_ref(), &recv)?;
    coll::reduce_scatter_as(mpi, form, comm, send, recv, &shares, &reduction)
}

pub fn reduce_scatter_block(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let size = mpi.comm(comm)?.size() as usize;
    let send = sendbuf.repeated_or_in_place(mpi, size)?;
    let recv = recvbuf.repeated(mpi, if send.is_some() { 1 } else { size })?;
    let reduction = mpi.reduction(op, recvbuf.type_id(mpi.abi)?)?;
    aliasing::check(send.as_ref(), &recv)?;
    coll::reduce_scatter_block_as(mpi, form, comm, send, recv, &reduction)
}

pub fn scan(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let (send, recv) = (sendbuf.or_in_place(mpi)?, recvbuf.buffer(mpi)?);
    let reduction = mpi.reduction(op, recvbuf.type_id(mpi.abi)?)?;
    aliasing::check(send.as_ref(), &recv)?;
    coll::scan_as(mpi, form, comm, send, recv, &reduction)
}

pub fn exscan(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    op: OpId,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let first = mpi.comm(comm)?.rank() == 0;
    let send = sendbuf.or_in_place(mpi)?;
    let recv = if first && send.is_some() { Buffer::EMPTY } else { recvbuf.buffer(mpi)? };
    // The first rank receives nothing, but it checks for aliasing too, or it would go on alone when
    // the others are refused.
    let is_same = first && sendbuf.address() == recvbuf.address();
    aliasing::check(send.as_ref(), send.as_ref().filter(|_| is_same).unwrap_or(&recv))?;
    let reduction = mpi.reduction(op, recvbuf.type_id(mpi.abi)?)?;
    coll::exscan_as(mpi, form, comm, send, recv, &reduction)
}

/// The numbers of this rank's sources and destinations.
fn degrees(mpi: &mut Mpi, comm: CommId) -> Result<(usize, usize)> {
    mpi.neighbors(comm).map(|neighbors| (neighbors.indegree(), neighbors.outdegree()))
}

/// The buffer of `blocks` equal blocks, which does not matter if there are none.
fn unless_empty(mpi: &Mpi, data: Data, blocks: usize) -> Result<Buffer> {
    if blocks == 0 { Ok(Buffer::EMPTY) } else { data.repeated(mpi, blocks) }
}

pub fn neighbor_allgather(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let (from, to) = degrees(mpi, comm)?;
    let (send, recv) = (unless_empty(mpi, sendbuf, to.min(1))?, unless_empty(mpi, recvbuf, from)?);
    coll::neighbor_allgather_as(mpi, form, comm, send, recv)
}

pub fn neighbor_allgatherv(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Blocks,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let (from, to) = degrees(mpi, comm)?;
    let (send, recv) = (unless_empty(mpi, sendbuf, to.min(1))?, recvbuf.buffers(mpi, from)?);
    coll::neighbor_allgatherv_as(mpi, form, comm, send, &recv)
}

pub fn neighbor_alltoall(
    mpi: &mut Mpi,
    sendbuf: Data,
    recvbuf: Data,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let (from, to) = degrees(mpi, comm)?;
    let (send, recv) = (unless_empty(mpi, sendbuf, to)?, unless_empty(mpi, recvbuf, from)?);
    coll::neighbor_alltoall_as(mpi, form, comm, send, recv)
}

pub fn neighbor_alltoallv(
    mpi: &mut Mpi,
    sendbuf: Blocks,
    recvbuf: Blocks,
    comm: CommId,
    form: impl Form<'static>,
) -> Result<RequestId> {
    let (from, to) = degrees(mpi, comm)?;
    let (send, recv) = (sendbuf.buffers(mpi, to)?, recvbuf.buffers(mpi, from)?);
    coll::neighbor_alltoallv_as(mpi, form, comm, &send, &recv)
}

pub fn reduce_local(mpi: &mut Mpi, inbuf: Data, inoutbuf: Data, op: OpId) -> Result<()> {
    let (input, inout) = (inbuf.buffer(mpi)?, inoutbuf.buffer(mpi)?);
    let reduction = mpi.reduction(op, inoutbuf.type_id(mpi.abi)?)?;
    aliasing::check(Some(&input), &inout)?;
    coll::reduce_local(mpi, input, inout, &reduction)
}
