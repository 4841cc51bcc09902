//! The collectives that only move data: their argument checks, and which plan each one runs.

use opal::buffer::Buffer;

use super::form::{DONE, Form, done};
use super::members::{self, Members, Role, Root, check_same_len, copy_own, unless_aliased};
use super::plan::across;
use super::{Kind, check, flat, hier, shm};
use crate::Result;
use crate::coll::check::Share::{self, Blocks, Part, Whole};
use crate::coll::check::Terms;
use crate::core::CoreGuard;
use crate::request::{CommId, RequestId};

/// Completes once every member has called it.
#[inline]
pub fn barrier_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
) -> Result<RequestId> {
    let members = members::members(core, comm)?;
    if check::is_due(core) {
        check::compare_arguments(core, comm, F::BLOCKS, Terms::default())?;
    }
    if F::BLOCKS && members.alone() {
        return Ok(DONE);
    }
    if F::BLOCKS && shm::wants_segment(core, comm, members)? {
        return shm::barrier_on_segment(core, comm).map(done);
    }
    if let Some(hosts) = hier::hosts(core, comm)? {
        return hosts.barrier(core, form);
    }
    flat::barrier_by_messages(core, form, comm, members, Kind::Barrier)
}

/// Copies the root's `data` to every other member's.
#[inline]
pub fn bcast_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    data: Buffer,
    root: Root,
) -> Result<RequestId> {
    let members = members::members(core, comm)?;
    let role = members.role(root)?;
    if check::is_due(core) {
        check::compare_arguments(
            core,
            comm,
            F::BLOCKS,
            members.outwards(root, role, Whole(&data), Whole(&data)),
        )?;
    }
    if F::BLOCKS && members.alone() {
        return Ok(DONE);
    }
    if F::BLOCKS
        && let Role::Member { root } = role
        && shm::suits_bcast(core, comm, members, data.len())?
    {
        return shm::bcast_on_segment(core, comm, &data, root).map(done);
    }
    if let (Some(hosts), Role::Member { root }) = (hier::hosts(core, comm)?, role) {
        return hosts.bcast(core, form, data, root);
    }
    flat::bcast_by_messages(core, form, comm, members, data, role)
}

/// Collects every member's `send` in the root's `recv`, in rank order.
pub fn gather_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<Buffer>,
    recv: Buffer,
    root: Root,
) -> Result<RequestId> {
    let members = members::members(core, comm)?;
    let role = members.role(root)?;
    if check::is_due(core) {
        check::compare_arguments(
            core,
            comm,
            F::BLOCKS,
            members.inwards(root, role, Share::whole(&send), Part(&recv)),
        )?;
    }
    members.check_in_place_at_root(role, send.is_none())?;
    if members.is_root(role) {
        members.block_len(&recv)?;
    }
    if F::BLOCKS && members.alone() {
        return send.map_or(Ok(()), |send| copy_own(&send, &recv)).map(done);
    }
    if let (Some(hosts), Role::Member { root }) = (hier::hosts(core, comm)?, role)
        && across::relays_blocks(rooted_block_len(members, root, &send, &recv))
    {
        return hosts.gather(core, form, send, recv, root);
    }
    flat::gather_by_messages(core, form, comm, members, send, recv, role)
}

/// Collects every member's `send` in its own one of the root's `recv`.
pub fn gatherv_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<Buffer>,
    recv: &[Buffer],
    root: Root,
) -> Result<RequestId> {
    let members = members::members(core, comm)?;
    let role = members.role(root)?;
    if check::is_due(core) {
        check::compare_arguments(
            core,
            comm,
            F::BLOCKS,
            members.inwards(root, role, Share::whole(&send), Blocks(recv)),
        )?;
    }
    members.check_in_place_at_root(role, send.is_none())?;
    if members.is_root(role) {
        members.check_blocks(recv)?;
    }
    if F::BLOCKS && members.alone() {
        return send.map_or(Ok(()), |send| copy_own(&send, &recv[0])).map(done);
    }
    flat::gatherv_by_messages(core, form, comm, members, send, recv, role)
}

/// Deals equal blocks of the root's `send` to the members, in rank order.
pub fn scatter_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Buffer,
    recv: Option<Buffer>,
    root: Root,
) -> Result<RequestId> {
    let members = members::members(core, comm)?;
    let role = members.role(root)?;
    if check::is_due(core) {
        check::compare_arguments(
            core,
            comm,
            F::BLOCKS,
            members.outwards(root, role, Part(&send), Share::whole(&recv)),
        )?;
    }
    members.check_in_place_at_root(role, recv.is_none())?;
    if members.is_root(role) {
        members.block_len(&send)?;
    }
    if F::BLOCKS && members.alone() {
        return recv.map_or(Ok(()), |recv| copy_own(&send, &recv)).map(done);
    }
    if let (Some(hosts), Role::Member { root }) = (hier::hosts(core, comm)?, role)
        && across::relays_blocks(rooted_block_len(members, root, &recv, &send))
    {
        return hosts.scatter(core, form, send, recv, root);
    }
    flat::scatter_by_messages(core, form, comm, members, send, recv, role)
}

/// Gives each member its own one of the root's `send`.
pub fn scatterv_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: &[Buffer],
    recv: Option<Buffer>,
    root: Root,
) -> Result<RequestId> {
    let members = members::members(core, comm)?;
    let role = members.role(root)?;
    if check::is_due(core) {
        check::compare_arguments(
            core,
            comm,
            F::BLOCKS,
            members.outwards(root, role, Blocks(send), Share::whole(&recv)),
        )?;
    }
    members.check_in_place_at_root(role, recv.is_none())?;
    if members.is_root(role) {
        members.check_blocks(send)?;
    }
    if F::BLOCKS && members.alone() {
        return recv.map_or(Ok(()), |recv| copy_own(&send[0], &recv)).map(done);
    }
    flat::scatterv_by_messages(core, form, comm, members, send, recv, role)
}

/// Collects every member's `send` in every member's `recv`, in rank order.
pub fn allgather_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<Buffer>,
    recv: Buffer,
) -> Result<RequestId> {
    let members = members::members(core, comm)?;
    if check::is_due(core) {
        check::compare_arguments(
            core,
            comm,
            F::BLOCKS,
            Terms::among_all(send.as_ref().map_or(Part(&recv), Whole), Part(&recv)),
        )?;
    }
    members.check_in_place(send.is_none())?;
    let block_len = members.block_len(&recv)?;
    if let (Some(send), None) = (&send, members.remote) {
        check_same_len(send.len(), block_len)?;
    }
    if F::BLOCKS && members.alone() {
        return send.map_or(Ok(()), |send| copy_own(&send, &recv)).map(done);
    }
    if F::BLOCKS && !recv.is_empty() && shm::wants_segment(core, comm, members)? {
        return shm::allgather_on_segment(core, comm, send, &recv).map(done);
    }
    if let Some(hosts) = hier::hosts(core, comm)? {
        return hosts.allgather(core, form, send, recv);
    }
    flat::allgather_by_messages(core, form, comm, members, send, recv)
}

/// Collects every member's `send` in its own one of every member's `recv`.
pub fn allgatherv_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<Buffer>,
    recv: &[Buffer],
) -> Result<RequestId> {
    let members = members::members(core, comm)?;
    if check::is_due(core) {
        check::compare_arguments(
            core,
            comm,
            F::BLOCKS,
            Terms::among_all(
                send.as_ref()
                    .or(recv.get(members.team.rank as usize))
                    .map_or(Share::Nothing, Whole),
                Blocks(recv),
            ),
        )?;
    }
    members.check_in_place(send.is_none())?;
    members.check_blocks(recv)?;
    // This may fail on one rank only, so a blocking call plays its part before it says so.
    let own_len_agrees = match (&send, members.remote) {
        (Some(send), None) => check_same_len(send.len(), recv[members.team.rank as usize].len()),
        _ => Ok(()),
    };
    if F::BLOCKS && members.alone() {
        return own_len_agrees.and(send.map_or(Ok(()), |send| copy_own(&send, &recv[0]))).map(done);
    }
    if !F::BLOCKS {
        own_len_agrees.clone()?;
    }
    own_len_agrees.and(match hier::hosts(core, comm)? {
        Some(hosts) => hosts.allgatherv(core, form, send, |rank| recv[rank as usize].clone()),
        None => flat::allgatherv_by_messages(core, form, comm, members, send, recv),
    })
}

/// Makes block `j` of member `i`'s `send` block `i` of member `j`'s `recv`.
pub fn alltoall_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<Buffer>,
    recv: Buffer,
) -> Result<RequestId> {
    let members = members::members(core, comm)?;
    if check::is_due(core) {
        check::compare_arguments(
            core,
            comm,
            F::BLOCKS,
            Terms::among_all(Part(send.as_ref().unwrap_or(&recv)), Part(&recv)),
        )?;
    }
    members.check_in_place(send.is_none())?;
    let send = if members.remote.is_none() { unless_aliased(send, &recv) } else { send };
    let block_len = members.block_len(&recv)?;
    if let Some(send) = &send {
        let send_block_len = members.block_len(send)?;
        if members.remote.is_none() {
            check_same_len(send_block_len, block_len)?;
        }
    }
    if F::BLOCKS && members.alone() {
        return send.map_or(Ok(()), |send| copy_own(&send, &recv)).map(done);
    }
    if F::BLOCKS
        && shm::fits_alltoall(recv.len(), block_len)
        && shm::wants_segment(core, comm, members)?
    {
        return shm::alltoall_on_segment(core, comm, send, &recv).map(done);
    }
    if let Some(hosts) = hier::hosts(core, comm)?
        && across::relays_alltoall(&hosts.placement, block_len)
    {
        return hosts.alltoall(core, form, send, recv);
    }
    flat::alltoall_by_messages(core, form, comm, members, send, recv)
}

/// An all-to-all in which each block has its own length, place and datatype.
pub fn alltoallv_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<&[Buffer]>,
    recv: &[Buffer],
) -> Result<RequestId> {
    let members = members::members(core, comm)?;
    if check::is_due(core) {
        check::compare_arguments(
            core,
            comm,
            F::BLOCKS,
            Terms::among_all(Blocks(send.unwrap_or(recv)), Blocks(recv)),
        )?;
    }
    members.check_in_place(send.is_none())?;
    members.check_blocks(recv)?;
    members.check_blocks(send.unwrap_or(recv))?;
    if F::BLOCKS && members.alone() {
        return send.map_or(Ok(()), |send| copy_own(&send[0], &recv[0])).map(done);
    }
    flat::alltoallv_by_messages(core, form, comm, members, send, recv)
}

/// The length of a block of a gather or a scatter, whose `whole` matters only at the root.
fn rooted_block_len(members: Members, root: u32, own: &Option<Buffer>, whole: &Buffer) -> usize {
    match own {
        Some(own) if root != members.team.rank => own.len(),
        _ => whole.len() / members.peers(),
    }
}
