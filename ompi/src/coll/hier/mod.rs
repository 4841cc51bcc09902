//! Collectives on a communicator that spans hosts, with several ranks on some of them.
//!
//! Each is one schedule on the communicator itself, in which only leaders talk between hosts. Some
//! blocking calls do their steps within a host apart from it, on a segment (`stages`).

mod stages;

use std::sync::Arc;

use opal::buffer::Buffer;

use super::form::{Form, done};
use super::plan::{Blocks, Placement, Position, Span, across};
use super::reduction::Reduction;
use crate::Result;
use crate::coll::Kind;
use crate::core::{Core, CoreGuard};
use crate::request::{CommId, RequestId};

/// Whether a communicator's collectives go through leaders.
#[derive(Default)]
pub(crate) enum Spread {
    /// No collective has asked yet.
    #[default]
    Unknown,
    Flat,
    Hosts(Arc<Hosts>),
}

/// A communicator whose collectives go through leaders.
pub(crate) struct Hosts {
    pub(super) placement: Placement,
    whole: CommId,
    /// This process's rank in `whole`.
    rank: u32,
    /// The ranks of `whole` on this host.
    here: CommId,
}

/// A communicator's hosts, if its collectives go through leaders. This sends nothing.
#[inline(always)]
pub(super) fn hosts(core: &mut CoreGuard, comm: CommId) -> Result<Option<Arc<Hosts>>> {
    match core.comm(comm)?.upper.get::<Spread>() {
        Spread::Flat => Ok(None),
        Spread::Hosts(hosts) => Ok(Some(hosts.clone())),
        Spread::Unknown => find_hosts(core, comm),
    }
}

#[cold]
fn find_hosts(core: &mut CoreGuard, whole: CommId) -> Result<Option<Arc<Hosts>>> {
    let Some(placement) = placement(core, whole)? else {
        *core.comm_mut(whole)?.upper.get_mut() = Spread::Flat;
        return Ok(None);
    };
    let rank = core.comm(whole)?.rank();
    let neighbours = placement.host_of(rank).places().map(|place| placement.rank_at(place));
    let here = core.host_comm(whole, neighbours)?;
    let hosts = Arc::new(Hosts { placement, whole, rank, here });
    *core.comm_mut(whole)?.upper.get_mut() = Spread::Hosts(hosts.clone());
    Ok(Some(hosts))
}

fn placement(core: &Core, comm: CommId) -> Result<Option<Placement>> {
    // A restore on other hosts must not change the algorithm, perhaps in the middle of a call.
    let (comm, job) = (core.comm(comm)?, core.client.first_job());
    // We know the hosts of our own job only. If the group mixes jobs, every member sees that.
    if comm.is_inter()
        || job.local_ranks().len() == job.size() as usize
        || comm.group().names().any(|name| name.job != job.name().job)
    {
        return Ok(None);
    }
    Ok(Placement::of(comm.group().names().map(|name| job.node_of(name.rank))))
}

impl Hosts {
    fn position(&self, root: u32) -> Position<'_> {
        self.placement.position(self.rank, root)
    }

    /// Whether operands may be combined host by host.
    pub(super) fn can_reduce(&self, reduction: &Reduction) -> bool {
        reduction.operation().commutes || self.placement.is_consecutive()
    }

    #[inline(never)]
    pub(super) fn barrier<F: Form<'static>>(
        &self,
        core: &mut CoreGuard,
        form: F,
    ) -> Result<RequestId> {
        if F::BLOCKS {
            return self.barrier_in_stages(core).map(done);
        }
        self.barrier_by_messages(core, form, Kind::Barrier)
    }

    /// A barrier that makes no segment.
    pub(super) fn barrier_by_messages(
        &self,
        core: &mut CoreGuard,
        form: impl Form<'static>,
        kind: Kind,
    ) -> Result<RequestId> {
        form.run(core, self.whole, kind, None, |run| {
            across::barrier(&mut run.plan, self.position(0))
        })
    }

    #[inline(never)]
    pub(super) fn bcast<F: Form<'static>>(
        &self,
        core: &mut CoreGuard,
        form: F,
        data: Buffer,
        root: u32,
    ) -> Result<RequestId> {
        if F::BLOCKS {
            return self.bcast_in_stages(core, data, root).map(done);
        }
        form.run(core, self.whole, Kind::Bcast, None, |run| {
            let data = run.bind(data);
            across::bcast(&mut run.plan, self.position(root), data);
        })
    }

    #[inline(never)]
    pub(super) fn reduce<'r, F: Form<'r>>(
        &self,
        core: &mut CoreGuard,
        form: F,
        send: Option<Buffer>,
        recv: Buffer,
        reduction: &Reduction<'r>,
        root: u32,
    ) -> Result<RequestId> {
        if F::BLOCKS {
            return self.reduce_in_stages(core, send, recv, reduction, root).map(done);
        }
        form.run(core, self.whole, Kind::Reduce, Some(reduction), |run| {
            let (output, op) = (run.bind(recv), reduction.operation());
            let input = run.bind_or(send, output);
            across::reduce(&mut run.plan, self.position(root), input, output, op);
        })
    }

    #[inline(never)]
    pub(super) fn allreduce<'r, F: Form<'r>>(
        &self,
        core: &mut CoreGuard,
        form: F,
        send: Option<Buffer>,
        recv: Buffer,
        reduction: &Reduction<'r>,
    ) -> Result<RequestId> {
        if F::BLOCKS {
            return self.allreduce_in_stages(core, send, recv, reduction).map(done);
        }
        form.run(core, self.whole, Kind::Allreduce, Some(reduction), |run| {
            let (output, op) = (run.bind(recv), reduction.operation());
            let input = run.bind_or(send, output);
            across::allreduce(&mut run.plan, self.position(0), input, output, op);
        })
    }

    #[inline(never)]
    pub(super) fn gather(
        &self,
        core: &mut CoreGuard,
        form: impl Form<'static>,
        send: Option<Buffer>,
        recv: Buffer,
        root: u32,
    ) -> Result<RequestId> {
        form.run(core, self.whole, Kind::Gather, None, |run| {
            let whole = run.bind(recv);
            let own = run.bind_or(send, self.own_block(whole));
            across::gather(&mut run.plan, self.position(root), own, whole);
        })
    }

    #[inline(never)]
    pub(super) fn scatter(
        &self,
        core: &mut CoreGuard,
        form: impl Form<'static>,
        send: Buffer,
        recv: Option<Buffer>,
        root: u32,
    ) -> Result<RequestId> {
        form.run(core, self.whole, Kind::Scatter, None, |run| {
            let whole = run.bind(send);
            let own = run.bind_or(recv, self.own_block(whole));
            across::scatter(&mut run.plan, self.position(root), whole, own);
        })
    }

    #[inline(never)]
    pub(super) fn allgather<F: Form<'static>>(
        &self,
        core: &mut CoreGuard,
        form: F,
        send: Option<Buffer>,
        recv: Buffer,
    ) -> Result<RequestId> {
        let size = self.placement.size();
        if !self.placement.is_consecutive() {
            let len = recv.len() / size as usize;
            return self.allgatherv(core, form, send, |rank| recv.window(rank as usize * len, len));
        }
        if F::BLOCKS {
            return self.allgather_in_stages(core, send, recv).map(done);
        }
        form.run(core, self.whole, Kind::Allgather, None, |run| {
            let whole = run.bind(recv);
            let own = run.bind_or(send, self.own_block(whole));
            across::allgather(&mut run.plan, self.position(0), own, Blocks::even(whole, size));
        })
    }

    #[inline(never)]
    pub(super) fn allgatherv<F: Form<'static>>(
        &self,
        core: &mut CoreGuard,
        form: F,
        send: Option<Buffer>,
        block: impl Fn(u32) -> Buffer,
    ) -> Result<RequestId> {
        if F::BLOCKS {
            return self.allgatherv_in_stages(core, send, block).map(done);
        }
        let blocks: Vec<Buffer> = (0..self.placement.size()).map(block).collect();
        form.run(core, self.whole, Kind::Allgather, None, |run| {
            let block = run.bind_each(&blocks);
            let own = run.bind_or(send, block(self.rank));
            across::allgatherv(&mut run.plan, self.position(0), own, block);
        })
    }

    #[inline(never)]
    pub(super) fn alltoall(
        &self,
        core: &mut CoreGuard,
        form: impl Form<'static>,
        send: Option<Buffer>,
        recv: Buffer,
    ) -> Result<RequestId> {
        form.run(core, self.whole, Kind::Alltoall, None, |run| {
            let output = run.bind(recv);
            let input = run.bind_or(send, output);
            across::alltoall(&mut run.plan, self.position(0), input, output);
        })
    }

    /// Where this rank's block lies when it is in place.
    fn own_block(&self, whole: Span) -> Span {
        Blocks::even(whole, self.placement.size()).block(self.rank)
    }
}
