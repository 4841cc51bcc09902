//! Collectives on a communicator that spans hosts, with several ranks on some of them.
//!
//! Each collective is one schedule from `plan::hier`, in which only leaders talk between hosts. A
//! blocking call does the steps within a host on a hidden communicator of that host's ranks, which
//! may have a collective segment.

use std::sync::Arc;

use opal::buffer::Buffer;

use super::executor::{Executor, ExecutorPool};
use super::form::{Form, OnHost, complete_schedule, done, run_schedule};
use super::members::Members;
use super::plan::{self, HostStep, Placement, Position};
use super::reduction::Reduction;
use super::{Kind, shm};
use crate::Result;
use crate::core::{Core, CoreGuard};
use crate::request::{CommId, RequestId};

/// Whether a communicator's collectives go through leaders.
#[derive(Default)]
pub(crate) enum Hierarchy {
    /// No collective has asked yet.
    #[default]
    Unknown,
    Flat,
    Hosts(Arc<Hosts>),
}

/// A communicator whose collectives go through leaders.
pub(crate) struct Hosts {
    pub(super) placement: Placement,
    /// This process's rank in the communicator.
    rank: u32,
    /// The hidden communicator of the ranks on this host.
    host_comm: CommId,
}

/// A communicator's hosts, if its collectives go through leaders. This sends nothing.
#[inline(always)]
pub(super) fn hosts(core: &mut CoreGuard, comm: CommId) -> Result<Option<Arc<Hosts>>> {
    match core.comm(comm)?.upper.get::<Hierarchy>() {
        Hierarchy::Flat => Ok(None),
        Hierarchy::Hosts(hosts) => Ok(Some(hosts.clone())),
        Hierarchy::Unknown => find_hosts(core, comm),
    }
}

#[cold]
fn find_hosts(core: &mut CoreGuard, whole: CommId) -> Result<Option<Arc<Hosts>>> {
    let Some(placement) = placement(core, whole)? else {
        *core.comm_mut(whole)?.upper.get_mut() = Hierarchy::Flat;
        return Ok(None);
    };
    let rank = core.comm(whole)?.rank();
    let neighbours = placement.host_of(rank).places().map(|place| placement.rank_at(place));
    let host_comm = core.host_comm(whole, neighbours)?;
    let hosts = Arc::new(Hosts { placement, rank, host_comm });
    *core.comm_mut(whole)?.upper.get_mut() = Hierarchy::Hosts(hosts.clone());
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

/// Runs the schedule that `build` writes. If the call blocks and goes through the leaders of `hosts`,
/// its steps within a host may use a collective segment.
#[inline(always)]
pub(super) fn run<'r, F: Form<'r>>(
    core: &mut CoreGuard,
    form: F,
    comm: CommId,
    hosts: &Option<Arc<Hosts>>,
    kind: Kind,
    reduction: Option<&Reduction<'r>>,
    build: impl FnOnce(&mut Executor),
) -> Result<RequestId> {
    let Some(hosts) = hosts.as_ref().filter(|_| F::BLOCKS) else {
        return form.run(core, comm, kind, reduction, build);
    };
    // An allgather waits for all ranks anyway, so it may as well make the segment.
    let members = Members::of(core, hosts.host_comm)?;
    if kind == Kind::Allgather && !members.alone() {
        shm::wants_segment(core, hosts.host_comm, members)?;
    }
    let mut executor = core.upper.get_mut::<ExecutorPool>().take();
    executor.plan.delegates_host = true;
    build(&mut executor);
    let on_host: OnHost = &|core, run, step| hosts.run_on_host(core, run, step, reduction);
    complete_schedule(core, comm, kind, reduction, executor, Some(on_host)).map(done)
}

impl Hosts {
    pub(super) fn position(&self, root: u32) -> Position<'_> {
        self.placement.position(self.rank, root)
    }

    /// Whether operands may be combined host by host.
    pub(super) fn can_reduce(&self, reduction: &Reduction) -> bool {
        reduction.operation().commutes || self.placement.is_consecutive()
    }

    /// Carries out a step on this host's segment if it can, and else by messages.
    fn run_on_host(
        &self,
        core: &mut CoreGuard,
        outer: &Executor,
        step: HostStep,
        reduction: Option<&Reduction>,
    ) -> Result<()> {
        let (host_comm, members) = (self.host_comm, Members::of(core, self.host_comm)?);
        let kind = match step {
            HostStep::Barrier if shm::wants_segment(core, host_comm, members)? => {
                return shm::barrier(core, host_comm);
            }
            HostStep::Release if shm::has_segment(core, host_comm) => {
                return shm::bcast(core, host_comm, &Buffer::EMPTY, 0);
            }
            HostStep::Barrier | HostStep::Release => Kind::Barrier,
            HostStep::Bcast { data, root }
                if shm::suits_bcast(core, host_comm, members, data.len)? =>
            {
                return shm::bcast(core, host_comm, &outer.buffer(data), root);
            }
            HostStep::Bcast { .. } => Kind::Bcast,
            HostStep::Reduce { input, output, root, for_allreduce } => {
                let send = (input != output).then(|| outer.buffer(input));
                let (recv, op) = (outer.buffer(output), reduction.expect("a reduction has one"));
                if (for_allreduce || input.len >= shm::LARGE)
                    && shm::reduce_in_segment_order(core, host_comm, &send, &recv, op, root)?
                {
                    return Ok(());
                }
                Kind::Reduce
            }
        };
        run_schedule(core, host_comm, kind, reduction, |run| {
            let step = step.map_spans(|span| run.bind(outer.buffer(span)));
            let op = reduction.map(Reduction::operation);
            plan::hier::by_messages(&mut run.plan, members.team, step, op);
        })
    }
}
