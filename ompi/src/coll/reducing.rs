//! The collectives that reduce: their argument checks, and which plan each one runs.
//!
//! In place, `recv` holds this rank's input first.

use opal::buffer::Buffer;

use super::form::{DONE, Form, done};
use super::members::{self, Members, Role, Root, check_same_len, copy_own, unless_aliased};
use super::reduction::Reduction;
use super::{Kind, check, flat, hier, plan, shm};
use crate::coll::check::{Share, Terms};
use crate::core::CoreGuard;
use crate::request::{CommId, RequestId};
use crate::{Error, ErrorClass, Result};

/// Combines the members' vectors, element by element and in rank order, in the root's `recv`.
pub fn reduce_as<'r, F: Form<'r>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<Buffer>,
    recv: Buffer,
    reduction: &Reduction<'r>,
    root: Root,
) -> Result<RequestId> {
    let members = members::members(core, comm)?;
    let role = members.role(root)?;
    if check::is_due(core) {
        check::compare_arguments(
            core,
            comm,
            F::BLOCKS,
            members.inwards(root, role, Share::whole(&send), Share::Whole(&recv)).with(reduction),
        )?;
    }
    members.check_in_place_at_root(role, send.is_none())?;
    let send = match role {
        Role::Member { root } if root == members.team.rank => input_for(send, &recv)?,
        _ => send,
    };
    if F::BLOCKS && members.alone() {
        return send.map_or(Ok(()), |send| copy_own(&send, &recv)).map(done);
    }
    if F::BLOCKS
        && let Role::Member { root } = role
        && send.as_ref().unwrap_or(&recv).len() >= shm::LARGE
        && shm::reduce_in_segment_order(core, comm, &send, &recv, reduction, root)?
    {
        return Ok(DONE);
    }
    if let (Some(hosts), Role::Member { root }) = (hier::hosts(core, comm)?, role)
        && hosts.can_reduce(reduction)
    {
        return hosts.reduce(core, form, send, recv, reduction, root);
    }
    flat::reduce_by_messages(core, form, comm, members, send, recv, reduction, role)
}

/// A reduction whose result every member gets, bit for bit the same.
#[inline]
pub fn allreduce_as<'r, F: Form<'r>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<Buffer>,
    recv: Buffer,
    reduction: &Reduction<'r>,
) -> Result<RequestId> {
    let members = members::members(core, comm)?;
    if check::is_due(core) {
        check::compare_arguments(
            core,
            comm,
            F::BLOCKS,
            Terms::of_vector(send.as_ref().unwrap_or(&recv)).with(reduction),
        )?;
    }
    members.check_in_place(send.is_none())?;
    let send = input_for(send, &recv)?;
    if F::BLOCKS && members.alone() {
        return send.map_or(Ok(()), |send| copy_own(&send, &recv)).map(done);
    }
    if F::BLOCKS
        && let Some(kernel) = reduction.kernel()
        && !recv.is_empty()
    {
        if shm::wants_segment(core, comm, members)? {
            return shm::allreduce_on_segment(core, comm, send, &recv, kernel).map(done);
        }
        if shm::keeps_segment_order(core, comm) {
            let on = (comm, members);
            return shm::allreduce_in_segment_order(core, on, send, recv, (reduction, kernel))
                .map(done);
        }
    }
    if let Some(hosts) = hier::hosts(core, comm)?
        && hosts.can_reduce(reduction)
    {
        return hosts.allreduce(core, form, send, recv, reduction);
    }
    flat::allreduce_by_messages(core, form, comm, members, send, recv, reduction)
}

/// A reduction whose result is dealt out: rank `i` gets the next `lens[i]` packed bytes.
///
/// In place, `recv` is the whole vector, and this rank's block ends up at its start.
pub fn reduce_scatter_as<'r, F: Form<'r>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<Buffer>,
    recv: Buffer,
    lens: &[usize],
    reduction: &Reduction<'r>,
) -> Result<RequestId> {
    let members = members::members(core, comm)?;
    if check::is_due(core) {
        check::compare_arguments(core, comm, F::BLOCKS, members.dealing(lens).with(reduction))?;
    }
    members.check_in_place(send.is_none())?;
    let (size, width) = (members.team.size as usize, reduction.operation().width);
    let total = lens.iter().try_fold(0usize, |total, &len| total.checked_add(len));
    let (Some(total), true) = (total, lens.len() == size) else {
        let why = format_args!("recvcounts must divide the vector among the {size} ranks");
        return Err(Error::new(ErrorClass::Count, why));
    };
    if lens.iter().any(|len| !len.is_multiple_of(width)) {
        let why = "a rank's share of the vector is not a whole number of elements";
        return Err(Error::new(ErrorClass::Count, why));
    }
    let own_len = lens[members.team.rank as usize];
    check_same_len(send.as_ref().unwrap_or(&recv).len(), total)?;
    if send.is_some() {
        check_same_len(own_len, recv.len())?;
    }
    let (send, recv) = match send {
        Some(send) if send.aliases(&recv) => (None, send),
        send => (send, recv),
    };
    if F::BLOCKS && members.alone() {
        return send.map_or(Ok(()), |send| copy_own(&send, &recv)).map(done);
    }
    flat::reduce_scatter_by_messages(core, form, comm, members, send, recv, lens, reduction)
}

/// [`CoreGuard::reduce_scatter_as`] with equal blocks.
pub fn reduce_scatter_block_as<'r, F: Form<'r>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<Buffer>,
    recv: Buffer,
    reduction: &Reduction<'r>,
) -> Result<RequestId> {
    let size = members::members(core, comm)?.team.size as usize;
    let len = if send.is_some() { recv.len() } else { recv.len() / size };
    let lens = smallvec::SmallVec::<[usize; 32]>::from_elem(len, size);
    reduce_scatter_as(core, form, comm, send, recv, &lens, reduction)
}

/// Gives rank `i` the reduction of the vectors of ranks `0..=i`.
pub fn scan_as<'r, F: Form<'r>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<Buffer>,
    recv: Buffer,
    reduction: &Reduction<'r>,
) -> Result<RequestId> {
    let members = members::members(core, comm)?;
    if check::is_due(core) {
        check::compare_arguments(
            core,
            comm,
            F::BLOCKS,
            Terms::of_vector(send.as_ref().unwrap_or(&recv)).with(reduction),
        )?;
    }
    check_one_group(members)?;
    let send = input_for(send, &recv)?;
    if F::BLOCKS && members.alone() {
        return send.map_or(Ok(()), |send| copy_own(&send, &recv)).map(done);
    }
    form.run(core, comm, Kind::Scan, Some(reduction), |run| {
        let output = run.bind(recv);
        let input = run.bind_or(send, output);
        plan::scan(&mut run.plan, members.team, input, output);
    })
}

/// Gives rank `i` the reduction of the vectors of ranks `0..i`. Rank 0's `recv` is not written.
pub fn exscan_as<'r, F: Form<'r>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<Buffer>,
    recv: Buffer,
    reduction: &Reduction<'r>,
) -> Result<RequestId> {
    let members = members::members(core, comm)?;
    if check::is_due(core) {
        check::compare_arguments(
            core,
            comm,
            F::BLOCKS,
            Terms::of_vector(send.as_ref().unwrap_or(&recv)).with(reduction),
        )?;
    }
    check_one_group(members)?;
    let send = if members.team.rank == 0 { send } else { input_for(send, &recv)? };
    if F::BLOCKS && members.alone() {
        return Ok(DONE);
    }
    form.run(core, comm, Kind::Exscan, Some(reduction), |run| {
        let output = run.bind(recv);
        let input = run.bind_or(send, output);
        plan::exscan(&mut run.plan, members.team, input, output);
    })
}

/// `inout = input op inout`, on this process alone.
pub fn reduce_local(
    core: &mut CoreGuard,
    input: Buffer,
    inout: Buffer,
    reduction: &Reduction,
) -> Result<()> {
    check_same_len(input.len(), inout.len())?;
    reduction.apply(core, &input, &inout, &inout);
    Ok(())
}

/// Checks the input of a reduction whose result is as long, and gives `None` if it is in place.
#[inline(always)]
fn input_for(send: Option<Buffer>, recv: &Buffer) -> Result<Option<Buffer>> {
    if let Some(send) = &send {
        check_same_len(send.len(), recv.len())?;
    }
    Ok(unless_aliased(send, recv))
}

fn check_one_group(members: Members) -> Result<()> {
    if members.remote.is_some() {
        let why = "comm is an intercommunicator, which has no scans; merge it first";
        return Err(Error::new(ErrorClass::Comm, why));
    }
    Ok(())
}
