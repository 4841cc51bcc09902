//! Collectives on plain values, for the layers that make communicators, windows and files. All of
//! them block. They use the communicator's collective context, where no receive of the program's
//! can match them.

use bytemuck::Pod;
use opal::buffer::Buffer;
use opal::datatype::{Datatype, Primitive};
use opal::op::Op;

use super::{Reduction, Root};
use crate::core::CoreGuard;
use crate::group::Group;
use crate::request::CommId;
use crate::{Result, pt2pt};

/// Sets a program's tag apart from those of collectives.
const CONSTRUCTION: u32 = 1 << 31;

/// How one group's leader reaches the other's. Only the leaders look at it.
#[derive(Clone, Copy, Debug)]
pub struct Bridge {
    /// A communicator that holds both leaders.
    pub comm: CommId,
    /// The other leader's rank there.
    pub leader: u32,
    /// A tag that both leaders give.
    pub tag: u32,
}

/// The bytes of `values`, as a buffer.
///
/// # Safety
/// The operation that gets the buffer must complete while `values` is still borrowed.
pub(crate) unsafe fn buffer<T: Pod>(values: &mut [T]) -> Buffer {
    // SAFETY: the caller's promise; any bytes make a valid `T`.
    unsafe { Buffer::bytes(values.as_mut_ptr().cast(), size_of_val(values)) }
}

/// Every peer's `value`, in rank order.
pub(crate) fn allgather_value<T: Pod>(
    core: &mut CoreGuard,
    comm: CommId,
    value: T,
) -> Result<Vec<T>> {
    let mut own = [value];
    let mut all = vec![T::zeroed(); core.comm(comm)?.peers() as usize];
    // SAFETY: the call blocks.
    unsafe { super::allgather(core, comm, Some(buffer(&mut own)), buffer(&mut all))? };
    Ok(all)
}

/// Sends `lists[i]` to rank `i`, and returns the lists that this rank receives, joined in rank
/// order.
pub(crate) fn alltoall_lists<T: Pod>(
    core: &mut CoreGuard,
    comm: CommId,
    mut lists: Vec<Vec<T>>,
) -> Result<Vec<T>> {
    let mut lens: Vec<u64> = lists.iter().map(|list| list.len() as u64).collect();
    // SAFETY: the call blocks.
    super::alltoall(core, comm, None, unsafe { buffer(&mut lens) })?;
    let mut given: Vec<_> = lens.iter().map(|&len| vec![T::zeroed(); len as usize]).collect();
    let blocks = |lists: &mut [Vec<T>]| -> Vec<_> {
        // SAFETY: the call that gets them blocks.
        lists.iter_mut().map(|list| unsafe { buffer(list) }).collect()
    };
    super::alltoallv(core, comm, Some(&blocks(&mut lists)), &blocks(&mut given))?;
    Ok(given.concat())
}

/// Gives every rank the root's `values`.
pub(crate) fn bcast_slice<T: Pod>(
    core: &mut CoreGuard,
    comm: CommId,
    root: u32,
    values: &mut [T],
) -> Result<()> {
    // SAFETY: the call blocks.
    super::bcast(core, comm, unsafe { buffer(values) }, Root::Rank(root))
}

/// Gives every member of `group`, a part of `comm`, the words of its rank 0. The members first
/// report up a binary tree, so that none returns before all have entered.
pub(crate) fn bcast_in_group(
    core: &mut CoreGuard,
    comm: CommId,
    group: &Group,
    rank: u32,
    tag: u32,
    words: &mut [u64],
) -> Result<()> {
    let whole = core.comm(comm)?.group().clone();
    let address =
        |rank| whole.rank_of(group.name(rank)).expect("the group is part of the communicator");
    let children = (2 * rank + 1..group.size()).take(2).map(address);
    for child in children.clone() {
        let report = pt2pt::coll_irecv(core, comm, child, CONSTRUCTION | tag, Buffer::EMPTY)?;
        core.wait(report)?;
    }
    if rank > 0 {
        let parent = Bridge { comm, leader: address((rank - 1) / 2), tag };
        sendrecv_slice(core, parent, &mut [], words)?;
    }
    for child in children {
        // SAFETY: the wait follows at once.
        let request =
            pt2pt::coll_isend(core, comm, child, CONSTRUCTION | tag, unsafe { buffer(words) })?;
        core.wait(request)?;
    }
    Ok(())
}

/// Sends `outgoing` over a bridge, and fills `incoming` with what the other end sends.
pub(super) fn sendrecv_slice<T: Pod>(
    core: &mut CoreGuard,
    Bridge { comm, leader, tag }: Bridge,
    outgoing: &mut [T],
    incoming: &mut [T],
) -> Result<()> {
    // SAFETY: both requests are waited for before anything returns.
    let (outgoing, incoming) = unsafe { (buffer(outgoing), buffer(incoming)) };
    let send = pt2pt::coll_isend(core, comm, leader, CONSTRUCTION | tag, outgoing)?;
    let received = pt2pt::coll_irecv(core, comm, leader, CONSTRUCTION | tag, incoming)
        .and_then(|request| core.wait(request));
    core.wait(send)?;
    received?.check().map(drop)
}

/// The least of all ranks' values.
pub(crate) fn world_min(core: &mut CoreGuard, mut value: u32) -> Result<u32> {
    let min = Reduction::predefined(Op::Min, Datatype::of(Primitive::U32))?;
    // SAFETY: the call blocks.
    let buffer = unsafe { buffer(std::slice::from_mut(&mut value)) };
    super::allreduce(core, CommId::WORLD, None, buffer, &min)?;
    Ok(value)
}
