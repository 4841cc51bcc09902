//! The collectives that only move data: their argument checks, and which plan each one runs.

use std::sync::Arc;

use opal::buffer::Buffer;

use super::check::Arguments;
use super::check::Payload::{self, Blocks, Part, Whole};
use super::form::{DONE, Form, done, run_schedule};
use super::hier::Hosts;
use super::members::{Members, Role, Root, check_same_len, copy_own, unless_aliased};
use super::plan::{self, Schedule, Span, inter};
use super::{Kind, check, hier, shm};
use crate::Result;
use crate::core::CoreGuard;
use crate::request::{CommId, RequestId};

/// Completes once every member has called it.
#[inline]
pub fn barrier_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
) -> Result<RequestId> {
    let members = Members::of(core, comm)?;
    check::if_due(core, comm, F::BLOCKS, Arguments::default)?;
    if F::BLOCKS && members.alone() {
        return Ok(DONE);
    }
    if F::BLOCKS && shm::wants_segment(core, comm, members)? {
        return shm::barrier(core, comm).map(done);
    }
    barrier_by_schedule(core, form, comm, members)
}

#[inline(never)]
fn barrier_by_schedule(
    core: &mut CoreGuard,
    form: impl Form<'static>,
    comm: CommId,
    members: Members,
) -> Result<RequestId> {
    let hosts = hier::hosts(core, comm)?;
    hier::run(core, form, comm, &hosts, Kind::Barrier, None, |run| {
        plan_barrier(&mut run.plan, members, &hosts)
    })
}

/// The barrier of MPI_Finalize. It uses only messages, so that it creates no collective segment.
pub(crate) fn last_barrier(core: &mut CoreGuard) -> Result<()> {
    let (members, hosts) = (Members::of(core, CommId::WORLD)?, hier::hosts(core, CommId::WORLD)?);
    run_schedule(core, CommId::WORLD, Kind::Finalize, None, |run| {
        plan_barrier(&mut run.plan, members, &hosts)
    })
}

fn plan_barrier(plan: &mut Schedule, members: Members, hosts: &Option<Arc<Hosts>>) {
    match (members.remote, hosts) {
        (None, None) => plan::barrier(plan, members.team),
        (None, Some(hosts)) => plan::hier::barrier(plan, hosts.position(0)),
        (Some(_), _) => inter::barrier(plan, members.team),
    }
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
    let members = Members::of(core, comm)?;
    let role = members.role(root)?;
    let arguments = || members.one_to_all(root, role, Whole(&data), Whole(&data));
    check::if_due(core, comm, F::BLOCKS, arguments)?;
    if F::BLOCKS && members.alone() {
        return Ok(DONE);
    }
    if F::BLOCKS
        && let Role::Member { root } = role
        && shm::suits_bcast(core, comm, members, data.len())?
    {
        return shm::bcast(core, comm, &data, root).map(done);
    }
    bcast_by_schedule(core, form, comm, members, data, role)
}

#[inline(never)]
fn bcast_by_schedule(
    core: &mut CoreGuard,
    form: impl Form<'static>,
    comm: CommId,
    Members { team, .. }: Members,
    data: Buffer,
    role: Role,
) -> Result<RequestId> {
    let hosts = hier::hosts(core, comm)?;
    hier::run(core, form, comm, &hosts, Kind::Bcast, None, |run| {
        let (data, plan) = (run.bind(data), &mut run.plan);
        match (role, &hosts) {
            (Role::Member { root }, None) => plan::bcast(plan, team, data, root),
            (Role::Member { root }, Some(hosts)) => {
                plan::hier::bcast(plan, hosts.position(root), data)
            }
            (Role::Root { .. }, _) => inter::bcast_as_root(plan, data),
            (Role::Opposite { root }, _) => inter::bcast(plan, team, data, root),
            (Role::Idle, _) => {}
        }
    })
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
    let members = Members::of(core, comm)?;
    let role = members.role(root)?;
    let arguments = || members.all_to_one(root, role, Payload::whole(&send), Part(&recv));
    check::if_due(core, comm, F::BLOCKS, arguments)?;
    members.check_in_place_at_root(role, send.is_none())?;
    if members.is_root(role) {
        members.block_len(&recv)?;
    }
    if F::BLOCKS && members.alone() {
        return send.map_or(Ok(()), |send| copy_own(&send, &recv)).map(done);
    }
    let hosts = relaying_hosts(core, comm, members, role, &send, &recv)?;
    form.run(core, comm, Kind::Gather, None, |run| {
        let (team, whole) = (members.team, run.bind(recv));
        let (own, plan) = (run.bind_or(send, members.own_block(whole)), &mut run.plan);
        match (role, &hosts) {
            (Role::Member { root }, None) => plan::gather(plan, team, own, whole, root),
            (Role::Member { root }, Some(hosts)) => {
                plan::hier::gather(plan, hosts.position(root), own, whole)
            }
            (Role::Root { remote }, _) => inter::gather_as_root(plan, remote, whole),
            (Role::Opposite { root }, _) => inter::gather(plan, team, own, root),
            (Role::Idle, _) => {}
        }
    })
}

/// Collects the `send` of member `i` in the root's `recv[i]`.
pub fn gatherv_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<Buffer>,
    recv: &[Buffer],
    root: Root,
) -> Result<RequestId> {
    let members = Members::of(core, comm)?;
    let role = members.role(root)?;
    let arguments = || members.all_to_one(root, role, Payload::whole(&send), Blocks(recv));
    check::if_due(core, comm, F::BLOCKS, arguments)?;
    members.check_in_place_at_root(role, send.is_none())?;
    if members.is_root(role) {
        members.check_blocks(recv)?;
    }
    if F::BLOCKS && members.alone() {
        return send.map_or(Ok(()), |send| copy_own(&send, &recv[0])).map(done);
    }
    form.run(core, comm, Kind::Gather, None, |run| {
        let (own, block) = (run.bind_or(send, Span::EMPTY), run.bind_each(recv));
        match role {
            Role::Member { root } => plan::gatherv(&mut run.plan, members.team, own, block, root),
            Role::Root { remote } => inter::gatherv_as_root(&mut run.plan, remote, block),
            Role::Opposite { root } => inter::gatherv(&mut run.plan, own, root),
            Role::Idle => {}
        }
    })
}

/// Distributes equal blocks of the root's `send` to the members, in rank order.
pub fn scatter_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Buffer,
    recv: Option<Buffer>,
    root: Root,
) -> Result<RequestId> {
    let members = Members::of(core, comm)?;
    let role = members.role(root)?;
    let arguments = || members.one_to_all(root, role, Part(&send), Payload::whole(&recv));
    check::if_due(core, comm, F::BLOCKS, arguments)?;
    members.check_in_place_at_root(role, recv.is_none())?;
    if members.is_root(role) {
        members.block_len(&send)?;
    }
    if F::BLOCKS && members.alone() {
        return recv.map_or(Ok(()), |recv| copy_own(&send, &recv)).map(done);
    }
    let hosts = relaying_hosts(core, comm, members, role, &recv, &send)?;
    form.run(core, comm, Kind::Scatter, None, |run| {
        let (team, whole) = (members.team, run.bind(send));
        let (own, plan) = (run.bind_or(recv, members.own_block(whole)), &mut run.plan);
        match (role, &hosts) {
            (Role::Member { root }, None) => plan::scatter(plan, team, whole, own, root),
            (Role::Member { root }, Some(hosts)) => {
                plan::hier::scatter(plan, hosts.position(root), whole, own)
            }
            (Role::Root { remote }, _) => inter::scatter_as_root(plan, remote, whole),
            (Role::Opposite { root }, _) => inter::scatter(plan, team, own, root),
            (Role::Idle, _) => {}
        }
    })
}

/// Sends the root's `send[i]` to member `i`.
pub fn scatterv_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: &[Buffer],
    recv: Option<Buffer>,
    root: Root,
) -> Result<RequestId> {
    let members = Members::of(core, comm)?;
    let role = members.role(root)?;
    let arguments = || members.one_to_all(root, role, Blocks(send), Payload::whole(&recv));
    check::if_due(core, comm, F::BLOCKS, arguments)?;
    members.check_in_place_at_root(role, recv.is_none())?;
    if members.is_root(role) {
        members.check_blocks(send)?;
    }
    if F::BLOCKS && members.alone() {
        return recv.map_or(Ok(()), |recv| copy_own(&send[0], &recv)).map(done);
    }
    form.run(core, comm, Kind::Scatter, None, |run| {
        let (block, own) = (run.bind_each(send), recv.map(|recv| run.bind(recv)));
        match (role, own) {
            (Role::Member { root }, _) => {
                let own = own.unwrap_or_else(|| block(root));
                plan::scatterv(&mut run.plan, members.team, block, own, root);
            }
            (Role::Root { remote }, _) => inter::scatterv_as_root(&mut run.plan, remote, block),
            (Role::Opposite { root }, Some(own)) => inter::scatterv(&mut run.plan, own, root),
            _ => {}
        }
    })
}

/// Collects every member's `send` in every member's `recv`, in rank order.
pub fn allgather_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<Buffer>,
    recv: Buffer,
) -> Result<RequestId> {
    let members = Members::of(core, comm)?;
    let arguments = || Arguments::among_all(send.as_ref().map_or(Part(&recv), Whole), Part(&recv));
    check::if_due(core, comm, F::BLOCKS, arguments)?;
    members.check_in_place(send.is_none())?;
    let block_len = members.block_len(&recv)?;
    if let (Some(send), None) = (&send, members.remote) {
        check_same_len(send.len(), block_len)?;
    }
    if F::BLOCKS && members.alone() {
        return send.map_or(Ok(()), |send| copy_own(&send, &recv)).map(done);
    }
    if F::BLOCKS && !recv.is_empty() && shm::wants_segment(core, comm, members)? {
        return shm::allgather(core, comm, send, &recv).map(done);
    }
    let hosts = hier::hosts(core, comm)?;
    hier::run(core, form, comm, &hosts, Kind::Allgather, None, |run| {
        let (team, whole) = (members.team, run.bind(recv));
        let (own, plan) = (run.bind_or(send, members.own_block(whole)), &mut run.plan);
        match (members.remote, &hosts) {
            (None, None) => plan::allgather(plan, team, own, whole),
            (None, Some(hosts)) => plan::hier::allgather(plan, hosts.position(0), own, whole),
            (Some(_), _) => inter::allgather(plan, team, own, whole),
        }
    })
}

/// Collects the `send` of member `i` in every member's `recv[i]`.
pub fn allgatherv_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<Buffer>,
    recv: &[Buffer],
) -> Result<RequestId> {
    let members = Members::of(core, comm)?;
    let own = || send.as_ref().or(recv.get(members.team.rank as usize));
    let arguments = || Arguments::among_all(own().map_or(Payload::Nothing, Whole), Blocks(recv));
    check::if_due(core, comm, F::BLOCKS, arguments)?;
    members.check_in_place(send.is_none())?;
    members.check_blocks(recv)?;
    // This check may fail on one rank only. A blocking call therefore takes part in the collective
    // before it reports the error, so that the other ranks do not hang.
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
    let (team, hosts) = (members.team, hier::hosts(core, comm)?);
    own_len_agrees.and(hier::run(core, form, comm, &hosts, Kind::Allgather, None, |run| {
        let block = run.bind_each(recv);
        let own = send.map_or_else(|| block(team.rank), |send| run.bind(send));
        let plan = &mut run.plan;
        match (members.remote, &hosts) {
            (None, None) => plan::allgatherv(plan, team, own, block),
            (None, Some(hosts)) => plan::hier::allgatherv(plan, hosts.position(0), own, block),
            (Some(remote), _) => inter::allgatherv(plan, team, remote, own, block),
        }
    }))
}

/// Makes block `j` of member `i`'s `send` block `i` of member `j`'s `recv`.
pub fn alltoall_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<Buffer>,
    recv: Buffer,
) -> Result<RequestId> {
    let members = Members::of(core, comm)?;
    let arguments = || Arguments::among_all(Part(send.as_ref().unwrap_or(&recv)), Part(&recv));
    check::if_due(core, comm, F::BLOCKS, arguments)?;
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
        return shm::alltoall(core, comm, send, &recv).map(done);
    }
    let hosts = hier::hosts(core, comm)?;
    let hosts = hosts.filter(|hosts| plan::hier::relays_alltoall(&hosts.placement, block_len));
    form.run(core, comm, Kind::Alltoall, None, |run| {
        let (team, (input, output), plan) =
            (members.team, run.bind_pair(send, recv), &mut run.plan);
        match (members.remote, &hosts) {
            (None, None) => plan::alltoall(plan, team, input, output),
            (None, Some(hosts)) => plan::hier::alltoall(plan, hosts.position(0), input, output),
            (Some(remote), _) => {
                let blocks = |whole| move |member| plan::Blocks::even(whole, remote).block(member);
                inter::alltoallv(plan, team, remote, blocks(input), blocks(output));
            }
        }
    })
}

/// An all-to-all in which each block has its own length, place and datatype.
pub fn alltoallv_as<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    send: Option<&[Buffer]>,
    recv: &[Buffer],
) -> Result<RequestId> {
    let members = Members::of(core, comm)?;
    let arguments = || Arguments::among_all(Blocks(send.unwrap_or(recv)), Blocks(recv));
    check::if_due(core, comm, F::BLOCKS, arguments)?;
    members.check_in_place(send.is_none())?;
    members.check_blocks(recv)?;
    members.check_blocks(send.unwrap_or(recv))?;
    if F::BLOCKS && members.alone() {
        return send.map_or(Ok(()), |send| copy_own(&send[0], &recv[0])).map(done);
    }
    form.run(core, comm, Kind::Alltoall, None, |run| {
        let (team, incoming) = (members.team, run.bind_each(recv));
        let (outgoing, plan) = (send.map(|send| run.bind_each(send)), &mut run.plan);
        match (outgoing, members.remote) {
            (None, _) => plan::alltoallv_in_place(plan, team, incoming),
            (Some(outgoing), None) => plan::alltoallv(plan, team, outgoing, incoming),
            (Some(outgoing), Some(size)) => inter::alltoallv(plan, team, size, outgoing, incoming),
        }
    })
}

/// The communicator's hosts, if a gather or a scatter of these buffers goes through their leaders.
/// `whole` matters only at the root.
fn relaying_hosts(
    core: &mut CoreGuard,
    comm: CommId,
    members: Members,
    role: Role,
    own: &Option<Buffer>,
    whole: &Buffer,
) -> Result<Option<Arc<Hosts>>> {
    let block_len = || match own {
        Some(own) if !members.is_root(role) => own.len(),
        _ => whole.len() / members.peers(),
    };
    Ok(hier::hosts(core, comm)?.filter(|_| plan::hier::relays_blocks(block_len())))
}
