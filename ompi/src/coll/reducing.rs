//! The collectives that reduce: their argument checks, and which plan each one runs.
//!
//! In place, `recv` holds this rank's input first.

use opal::buffer::Buffer;

use super::check::{Arguments, Payload};
use super::form::{DONE, Form, done};
use super::members::{Members, Role, Root, check_same_len, copy_own, unless_aliased};
use super::plan::{self, Blocks, inter};
use super::reduction::Reduction;
use super::{Kind, check, hier, shm};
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
    let members = Members::of(core, comm)?;
    let role = members.role(root)?;
    let arguments = || {
        members.all_to_one(root, role, Payload::whole(&send), Payload::Whole(&recv)).with(reduction)
    };
    check::if_due(core, comm, F::BLOCKS, arguments)?;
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
    let hosts = hier::hosts(core, comm)?.filter(|hosts| hosts.can_reduce(reduction));
    hier::run(core, form, comm, &hosts, Kind::Reduce, Some(reduction), |run| {
        let (team, op) = (members.team, reduction.operation());
        let ((input, output), plan) = (run.bind_pair(send, recv), &mut run.plan);
        match (role, &hosts) {
            (Role::Member { root }, None) => plan::reduce(plan, team, input, output, op, root),
            (Role::Member { root }, Some(hosts)) => {
                plan::hier::reduce(plan, hosts.position(root), input, output, op)
            }
            (Role::Root { .. }, _) => inter::reduce_as_root(plan, output),
            (Role::Opposite { root }, _) => inter::reduce(plan, team, input, op, root),
            (Role::Idle, _) => {}
        }
    })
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
    let members = Members::of(core, comm)?;
    let arguments = || Arguments::of_vector(send.as_ref().unwrap_or(&recv)).with(reduction);
    check::if_due(core, comm, F::BLOCKS, arguments)?;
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
            return shm::allreduce(core, comm, send, &recv, kernel).map(done);
        }
        if shm::keeps_segment_order(core, comm) {
            let on = (comm, members);
            return shm::allreduce_in_segment_order(core, on, send, recv, (reduction, kernel))
                .map(done);
        }
    }
    allreduce_by_schedule(core, form, comm, members, send, recv, reduction)
}

#[inline(never)]
fn allreduce_by_schedule<'r>(
    core: &mut CoreGuard,
    form: impl Form<'r>,
    comm: CommId,
    Members { team, remote }: Members,
    send: Option<Buffer>,
    recv: Buffer,
    reduction: &Reduction<'r>,
) -> Result<RequestId> {
    let hosts = hier::hosts(core, comm)?.filter(|hosts| hosts.can_reduce(reduction));
    hier::run(core, form, comm, &hosts, Kind::Allreduce, Some(reduction), |run| {
        let (input, output) = run.bind_pair(send, recv);
        let (plan, op) = (&mut run.plan, reduction.operation());
        match (remote, &hosts) {
            (None, None) => plan::allreduce(plan, team, input, output, op),
            (None, Some(hosts)) => {
                plan::hier::allreduce(plan, hosts.position(0), input, output, op)
            }
            (Some(_), _) => inter::allreduce(plan, team, input, output, op),
        }
    })
}

/// A reduction whose result is scattered: rank `i` gets the next `lens[i]` packed bytes.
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
    let members = Members::of(core, comm)?;
    check::if_due(core, comm, F::BLOCKS, || {
        members.reduce_scatter_arguments(lens).with(reduction)
    })?;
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
    let cuts = plan::cuts(lens.iter().copied());
    form.run(core, comm, Kind::ReduceScatter, Some(reduction), |run| {
        let ((input, output), op) = (run.bind_pair(send, recv), reduction.operation());
        let (input, own) = (Blocks::at(input, &cuts), output.first(own_len));
        match members.remote {
            None => plan::reduce_scatter(&mut run.plan, members.team, input, own, op),
            Some(_) => inter::reduce_scatter(&mut run.plan, members.team, input, own, op),
        }
    })
}

/// A reduction whose result is scattered in equal blocks. See [`reduce_scatter_as`].
pub fn reduce_scatter_block_as<'r, F: Form<'r>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<Buffer>,
    recv: Buffer,
    reduction: &Reduction<'r>,
) -> Result<RequestId> {
    let size = Members::of(core, comm)?.team.size as usize;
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
    let members = Members::of(core, comm)?;
    let arguments = || Arguments::of_vector(send.as_ref().unwrap_or(&recv)).with(reduction);
    check::if_due(core, comm, F::BLOCKS, arguments)?;
    check_one_group(members)?;
    let send = input_for(send, &recv)?;
    if F::BLOCKS && members.alone() {
        return send.map_or(Ok(()), |send| copy_own(&send, &recv)).map(done);
    }
    form.run(core, comm, Kind::Scan, Some(reduction), |run| {
        let (input, output) = run.bind_pair(send, recv);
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
    let members = Members::of(core, comm)?;
    let arguments = || Arguments::of_vector(send.as_ref().unwrap_or(&recv)).with(reduction);
    check::if_due(core, comm, F::BLOCKS, arguments)?;
    check_one_group(members)?;
    let send = if members.team.rank == 0 { send } else { input_for(send, &recv)? };
    if F::BLOCKS && members.alone() {
        return Ok(DONE);
    }
    form.run(core, comm, Kind::Exscan, Some(reduction), |run| {
        let (input, output) = run.bind_pair(send, recv);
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

/// Checks that a reduction's input is as long as its result. Returns the input, or `None` if the
/// reduction is in place.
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
