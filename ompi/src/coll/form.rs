//! The forms of a collective: blocking, non-blocking and persistent. All run the same schedules.

use super::executor::{Executor, ExecutorPool, Needs};
use super::kind::Kind;
use super::plan::HostStep;
use super::reduction::Reduction;
use crate::Result;
use crate::core::{Core, CoreGuard, Task};
use crate::request::{CommId, RequestId, Status};

/// The request of a collective that is complete when its call returns.
pub(super) const DONE: RequestId = RequestId::SENT;

#[inline(always)]
pub(super) fn done((): ()) -> RequestId {
    DONE
}

/// The form of a collective, which decides when it runs. Its reduction, if any, lives for `'r`.
pub trait Form<'r>: Copy {
    /// Whether the call may wait. A call that may wait returns [`RequestId::SENT`].
    const BLOCKS: bool;

    /// Runs, starts or stores the schedule that `build` writes. Every member must call this, even
    /// one with nothing to do, so that the members' tag counters stay equal.
    fn run(
        self,
        core: &mut CoreGuard,
        comm: CommId,
        kind: Kind,
        reduction: Option<&Reduction<'r>>,
        build: impl FnOnce(&mut Executor),
    ) -> Result<RequestId>;
}

/// The collective is complete when the call returns.
#[derive(Clone, Copy, Debug)]
pub struct Blocking;

/// The call returns a request and waits for nobody. The buffers must last as long as the request;
/// the communicator, datatypes and operation need not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deferred {
    /// The request is under way, or complete.
    Immediate,
    /// The request is persistent. Ranks may start several such in different orders.
    Persistent,
}

impl Form<'_> for Blocking {
    const BLOCKS: bool = true;

    #[inline(always)]
    fn run(
        self,
        core: &mut CoreGuard,
        comm: CommId,
        kind: Kind,
        reduction: Option<&Reduction>,
        build: impl FnOnce(&mut Executor),
    ) -> Result<RequestId> {
        run_schedule(core, comm, kind, reduction, build).map(done)
    }
}

impl Form<'static> for Deferred {
    const BLOCKS: bool = false;

    #[inline(always)]
    fn run(
        self,
        core: &mut CoreGuard,
        comm: CommId,
        kind: Kind,
        reduction: Option<&Reduction<'static>>,
        build: impl FnOnce(&mut Executor),
    ) -> Result<RequestId> {
        // A persistent request would hold on to more scratch than it needs.
        let mut executor = match self {
            Self::Immediate => core.upper.get_mut::<ExecutorPool>().take(),
            Self::Persistent => Box::default(),
        };
        build(&mut executor);
        defer_schedule(core, self, comm, kind, reduction, executor)
    }
}

/// Runs the schedule that `build` writes to its end.
#[inline]
pub(super) fn run_schedule(
    core: &mut CoreGuard,
    comm: CommId,
    kind: Kind,
    reduction: Option<&Reduction>,
    build: impl FnOnce(&mut Executor),
) -> Result<()> {
    let mut executor = core.upper.get_mut::<ExecutorPool>().take();
    build(&mut executor);
    complete_schedule(core, comm, kind, reduction, executor, None)
}

/// Carries out a step that a schedule leaves to its caller.
pub(super) type OnHost<'a> = &'a dyn Fn(&mut CoreGuard, &Executor, HostStep) -> Result<()>;

/// Runs a schedule that has been written to its end.
pub(super) fn complete_schedule(
    core: &mut CoreGuard,
    comm: CommId,
    kind: Kind,
    reduction: Option<&Reduction>,
    mut executor: Box<Executor>,
    on_host: Option<OnHost>,
) -> Result<()> {
    executor.prepare(core, comm, kind, true)?;
    while let Some(needs) = executor.advance(core, reduction) {
        let outcome = match (needs, on_host) {
            (Needs::Request(request), _) => core.wait_while_pending(request),
            (Needs::Host, Some(on_host)) => on_host(core, &executor, executor.host_step()),
            (Needs::Host, None) => {
                unreachable!("only a caller that asks for it gets such a step")
            }
        };
        executor.note(outcome);
    }
    let outcome = executor.conclude();
    core.upper.get_mut::<ExecutorPool>().put_back(executor);
    outcome
}

/// Gives a written schedule its request. The first messages of an immediate collective leave before
/// the request is made, since many calls then complete and need none.
fn defer_schedule(
    core: &mut CoreGuard,
    form: Deferred,
    comm: CommId,
    kind: Kind,
    reduction: Option<&Reduction<'static>>,
    mut executor: Box<Executor>,
) -> Result<RequestId> {
    executor.prepare(core, comm, kind, false)?;
    let task = |executor| Collective { executor: Some(executor), reduction: reduction.cloned() };
    if form == Deferred::Persistent {
        executor.isolate(core.next_context(comm)?)?;
        return Ok(core.persistent_task(comm, task(executor)));
    }
    if executor.advance(core, reduction).is_some() {
        return Ok(core.start_task(comm, task(executor)));
    }
    let outcome = executor.conclude();
    core.upper.get_mut::<ExecutorPool>().put_back(executor);
    Ok(outcome.map_or_else(|error| core.closed_request(comm, Err(error)), done))
}

/// The work behind a collective's request.
struct Collective {
    /// The executor, or `None` once it has been returned to the pool.
    executor: Option<Box<Executor>>,
    reduction: Option<Reduction<'static>>,
}

impl Task for Collective {
    fn advance(&mut self, core: &mut CoreGuard) -> Option<Result<Status>> {
        let executor = self.executor.as_mut().expect("a task is released last");
        let needed = executor.advance(core, self.reduction.as_ref());
        needed.is_none().then(|| executor.conclude().map(|()| Status::EMPTY))
    }

    fn release(&mut self, core: &mut Core) {
        if let Some(executor) = self.executor.take() {
            core.upper.get_mut::<ExecutorPool>().put_back(executor);
        }
    }
}
