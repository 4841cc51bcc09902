//! Collectives on a communicator that spans hosts, with several ranks on some of them.
//!
//! Each is one schedule from `plan::across`, in which only leaders talk between hosts. A blocking call
//! does the steps within a host on a hidden communicator of its ranks, which may have a segment.

use std::sync::Arc;

use opal::buffer::Buffer;

use super::executor::{Executor, Spares};
use super::form::{Form, OnHost, complete_schedule, done, run_schedule};
use super::plan::{Blocks, HostStep, Placement, Position, Span, across};
use super::reduction::Reduction;
use super::{members, shm};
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

    /// Runs a schedule whose steps within a host may use shared memory.
    fn run<'r, F: Form<'r>>(
        &self,
        core: &mut CoreGuard,
        form: F,
        kind: Kind,
        reduction: Option<&Reduction<'r>>,
        build: impl FnOnce(&mut Executor),
    ) -> Result<RequestId> {
        if !F::BLOCKS {
            return form.run(core, self.whole, kind, reduction, build);
        }
        // An allgather waits for all ranks anyway, so it may as well make the segment.
        let members = members::members(core, self.here)?;
        if kind == Kind::Allgather && !members.alone() {
            shm::wants_segment(core, self.here, members)?;
        }
        let mut executor = core.upper.get_mut::<Spares>().take();
        executor.plan.delegates_host = true;
        build(&mut executor);
        let on_host: OnHost = &|core, run, step| self.run_on_host(core, run, step, reduction);
        complete_schedule(core, self.whole, kind, reduction, executor, Some(on_host)).map(done)
    }

    /// Carries out a step on this host's segment if it can, and else by messages.
    fn run_on_host(
        &self,
        core: &mut CoreGuard,
        outer: &Executor,
        step: HostStep,
        reduction: Option<&Reduction>,
    ) -> Result<()> {
        let (here, members) = (self.here, members::members(core, self.here)?);
        let kind = match step {
            HostStep::Barrier if shm::wants_segment(core, here, members)? => {
                return shm::barrier_on_segment(core, here);
            }
            HostStep::Release if shm::has_segment(core, here) => {
                return shm::bcast_on_segment(core, here, &Buffer::EMPTY, 0);
            }
            HostStep::Barrier | HostStep::Release => Kind::Barrier,
            HostStep::Bcast { data, root } if shm::suits_bcast(core, here, members, data.len)? => {
                return shm::bcast_on_segment(core, here, &outer.buffer(data), root);
            }
            HostStep::Bcast { .. } => Kind::Bcast,
            HostStep::Reduce { input, output, root, is_shared } => {
                let send = (input != output).then(|| outer.buffer(input));
                let (recv, op) = (outer.buffer(output), reduction.expect("a reduction has one"));
                if (is_shared || input.len >= shm::LARGE)
                    && shm::reduce_in_segment_order(core, here, &send, &recv, op, root)?
                {
                    return Ok(());
                }
                Kind::Reduce
            }
        };
        run_schedule(core, here, kind, reduction, |run| {
            let step = step.map_spans(|span| run.bind(outer.buffer(span)));
            let op = reduction.map(Reduction::operation);
            across::by_messages(&mut run.plan, members.team, step, op);
        })
    }

    #[inline(never)]
    pub(super) fn barrier<F: Form<'static>>(
        &self,
        core: &mut CoreGuard,
        form: F,
    ) -> Result<RequestId> {
        self.run(core, form, Kind::Barrier, None, |run| {
            across::barrier(&mut run.plan, self.position(0))
        })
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
        self.run(core, form, Kind::Bcast, None, |run| {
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
        self.run(core, form, Kind::Reduce, Some(reduction), |run| {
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
        self.run(core, form, Kind::Allreduce, Some(reduction), |run| {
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
        self.run(core, form, Kind::Allgather, None, |run| {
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
        let blocks: Vec<Buffer> = (0..self.placement.size()).map(block).collect();
        self.run(core, form, Kind::Allgather, None, |run| {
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
