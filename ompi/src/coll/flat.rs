//! The plan of each collective when any rank may send to any other. The arguments have been checked.

#![expect(clippy::too_many_arguments, reason = "they are those of the calls")]

use opal::buffer::Buffer;

use super::Kind;
use super::form::Form;
use super::members::{Members, Role};
use super::plan::{self, Blocks, Span, inter};
use super::reduction::Reduction;
use crate::Result;
use crate::core::CoreGuard;
use crate::request::{CommId, RequestId};

#[inline(never)]
pub(super) fn barrier_by_messages<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    members: Members,
    kind: Kind,
) -> Result<RequestId> {
    form.run(core, comm, kind, None, |run| match members.remote {
        None => plan::barrier(&mut run.plan, members.team),
        Some(_) => inter::barrier(&mut run.plan, members.team),
    })
}

#[inline(never)]
pub(super) fn bcast_by_messages<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    Members { team, .. }: Members,
    data: Buffer,
    role: Role,
) -> Result<RequestId> {
    form.run(core, comm, Kind::Bcast, None, |run| {
        let data = run.bind(data);
        match role {
            Role::Member { root } => plan::bcast(&mut run.plan, team, data, root),
            Role::Root { .. } => inter::bcast_as_root(&mut run.plan, data),
            Role::Opposite { root } => inter::bcast(&mut run.plan, team, data, root),
            Role::Idle => {}
        }
    })
}

pub(super) fn gather_by_messages<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    members: Members,
    send: Option<Buffer>,
    recv: Buffer,
    role: Role,
) -> Result<RequestId> {
    form.run(core, comm, Kind::Gather, None, |run| {
        let (team, whole) = (members.team, run.bind(recv));
        let own = run.bind_or(send, own_block(members, whole));
        match role {
            Role::Member { root } => plan::gather(&mut run.plan, team, own, whole, root),
            Role::Root { remote } => inter::gather_as_root(&mut run.plan, remote, whole),
            Role::Opposite { root } => inter::gather(&mut run.plan, team, own, root),
            Role::Idle => {}
        }
    })
}

pub(super) fn gatherv_by_messages<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    Members { team, .. }: Members,
    send: Option<Buffer>,
    recv: &[Buffer],
    role: Role,
) -> Result<RequestId> {
    form.run(core, comm, Kind::Gather, None, |run| {
        let (own, block) = (run.bind_or(send, Span::EMPTY), run.bind_each(recv));
        match role {
            Role::Member { root } => plan::gatherv(&mut run.plan, team, own, block, root),
            Role::Root { remote } => inter::gatherv_as_root(&mut run.plan, remote, block),
            Role::Opposite { root } => inter::gatherv(&mut run.plan, own, root),
            Role::Idle => {}
        }
    })
}

pub(super) fn scatter_by_messages<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    members: Members,
    send: Buffer,
    recv: Option<Buffer>,
    role: Role,
) -> Result<RequestId> {
    form.run(core, comm, Kind::Scatter, None, |run| {
        let (team, whole) = (members.team, run.bind(send));
        let own = run.bind_or(recv, own_block(members, whole));
        match role {
            Role::Member { root } => plan::scatter(&mut run.plan, team, whole, own, root),
            Role::Root { remote } => inter::scatter_as_root(&mut run.plan, remote, whole),
            Role::Opposite { root } => inter::scatter(&mut run.plan, team, own, root),
            Role::Idle => {}
        }
    })
}

pub(super) fn scatterv_by_messages<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    Members { team, .. }: Members,
    send: &[Buffer],
    recv: Option<Buffer>,
    role: Role,
) -> Result<RequestId> {
    form.run(core, comm, Kind::Scatter, None, |run| {
        let (block, own) = (run.bind_each(send), recv.map(|recv| run.bind(recv)));
        match (role, own) {
            (Role::Member { root }, _) => {
                let own = own.unwrap_or_else(|| block(root));
                plan::scatterv(&mut run.plan, team, block, own, root);
            }
            (Role::Root { remote }, _) => inter::scatterv_as_root(&mut run.plan, remote, block),
            (Role::Opposite { root }, Some(own)) => inter::scatterv(&mut run.plan, own, root),
            _ => {}
        }
    })
}

pub(super) fn allgather_by_messages<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    members: Members,
    send: Option<Buffer>,
    recv: Buffer,
) -> Result<RequestId> {
    form.run(core, comm, Kind::Allgather, None, |run| {
        let whole = run.bind(recv);
        let own = run.bind_or(send, own_block(members, whole));
        match members.remote {
            None => plan::allgather(&mut run.plan, members.team, own, whole),
            Some(_) => inter::allgather(&mut run.plan, members.team, own, whole),
        }
    })
}

pub(super) fn allgatherv_by_messages<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    Members { team, remote }: Members,
    send: Option<Buffer>,
    recv: &[Buffer],
) -> Result<RequestId> {
    form.run(core, comm, Kind::Allgather, None, |run| {
        let block = run.bind_each(recv);
        let own = send.map_or_else(|| block(team.rank), |send| run.bind(send));
        match remote {
            None => plan::allgatherv(&mut run.plan, team, own, block),
            Some(remote) => inter::allgatherv(&mut run.plan, team, remote, own, block),
        }
    })
}

pub(super) fn alltoall_by_messages<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    Members { team, remote }: Members,
    send: Option<Buffer>,
    recv: Buffer,
) -> Result<RequestId> {
    form.run(core, comm, Kind::Alltoall, None, |run| {
        let output = run.bind(recv);
        let input = run.bind_or(send, output);
        match remote {
            None => plan::alltoall(&mut run.plan, team, input, output),
            Some(remote) => {
                let blocks = |whole| move |member| Blocks::even(whole, remote).block(member);
                inter::alltoallv(&mut run.plan, team, remote, blocks(input), blocks(output));
            }
        }
    })
}

pub(super) fn alltoallv_by_messages<F: Form<'static>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    Members { team, remote }: Members,
    send: Option<&[Buffer]>,
    recv: &[Buffer],
) -> Result<RequestId> {
    form.run(core, comm, Kind::Alltoall, None, |run| {
        let incoming = run.bind_each(recv);
        match (send.map(|send| run.bind_each(send)), remote) {
            (None, _) => plan::alltoallv_in_place(&mut run.plan, team, incoming),
            (Some(outgoing), None) => plan::alltoallv(&mut run.plan, team, outgoing, incoming),
            (Some(outgoing), Some(remote)) => {
                inter::alltoallv(&mut run.plan, team, remote, outgoing, incoming);
            }
        }
    })
}

pub(super) fn reduce_by_messages<'r, F: Form<'r>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    Members { team, .. }: Members,
    send: Option<Buffer>,
    recv: Buffer,
    reduction: &Reduction<'r>,
    role: Role,
) -> Result<RequestId> {
    form.run(core, comm, Kind::Reduce, Some(reduction), |run| {
        let (output, op) = (run.bind(recv), reduction.operation());
        let input = run.bind_or(send, output);
        match role {
            Role::Member { root } => plan::reduce(&mut run.plan, team, input, output, op, root),
            Role::Root { .. } => inter::reduce_as_root(&mut run.plan, output),
            Role::Opposite { root } => inter::reduce(&mut run.plan, team, input, op, root),
            Role::Idle => {}
        }
    })
}

#[inline(never)]
pub(super) fn allreduce_by_messages<'r, F: Form<'r>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    Members { team, remote }: Members,
    send: Option<Buffer>,
    recv: Buffer,
    reduction: &Reduction<'r>,
) -> Result<RequestId> {
    form.run(core, comm, Kind::Allreduce, Some(reduction), |run| {
        let (output, op) = (run.bind(recv), reduction.operation());
        let input = run.bind_or(send, output);
        match remote {
            None => plan::allreduce(&mut run.plan, team, input, output, op),
            Some(_) => inter::allreduce(&mut run.plan, team, input, output, op),
        }
    })
}

pub(super) fn reduce_scatter_by_messages<'r, F: Form<'r>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    Members { team, remote }: Members,
    send: Option<Buffer>,
    recv: Buffer,
    lens: &[usize],
    reduction: &Reduction<'r>,
) -> Result<RequestId> {
    let cuts = plan::cuts(lens.iter().copied());
    form.run(core, comm, Kind::ReduceScatter, Some(reduction), |run| {
        let (output, op) = (run.bind(recv), reduction.operation());
        let input = run.bind_or(send, output);
        let (input, own) = (Blocks::at(input, &cuts), output.first(lens[team.rank as usize]));
        match remote {
            None => plan::reduce_scatter(&mut run.plan, team, input, own, op),
            Some(_) => inter::reduce_scatter(&mut run.plan, team, input, own, op),
        }
    })
}

/// Where this rank's block lies when it is in place.
fn own_block(members: Members, whole: Span) -> Span {
    Blocks::even(whole, members.team.size).block(members.team.rank)
}
