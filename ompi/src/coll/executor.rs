//! Carries out a schedule with point-to-point sends and receives. It knows no algorithm.

use opal::btl::LinkId;
use opal::buffer::Buffer;

use super::kind::{self, Kind};
use super::members::copy_own;
use super::plan::{Address, HostStep, Schedule, Slot, Span, Step};
use super::reduction::Reduction;
use crate::core::{Core, CoreGuard};
use crate::request::{CommId, Context, Envelope, RequestId, Status};
use crate::scratch::Aligned;
use crate::{Error, ErrorClass, Result, pt2pt};

/// Scratch up to this size is kept for the next collective, which then takes no page faults.
const KEPT_SCRATCH: usize = 16 << 20;

/// How many idle executors are kept.
const KEPT_EXECUTORS: usize = 32;

/// One collective in progress. An executor never blocks, and its memory is reused by later
/// collectives.
///
/// An error does not stop the executor: the other ranks still need this rank's messages, and its
/// receives must finish before their memory is given back. The first error is reported at the end.
/// Only a lost link stops the executor, since what it would send afterwards is not the collective's
/// data.
///
/// A prepared executor no longer needs its communicator, which may then be freed.
#[derive(Default)]
pub struct Executor {
    pub(super) plan: Schedule,
    given: Vec<Buffer>,
    scratch: Aligned,
    local: Channel,
    remote: Channel,
    /// The link of each send of the plan, in order.
    links: Vec<LinkId>,
    /// Whether the caller stays in the library until the end.
    blocking: bool,
    /// The index of the first step that has not been done.
    next: usize,
    /// How many of the steps before `next` are sends.
    sent: usize,
    /// Each request in flight, with the index of the step that made it.
    in_flight: Vec<(RequestId, usize)>,
    error: Option<Error>,
}

/// What an executor needs before it can go on.
pub(super) enum Needs {
    /// This request must complete.
    Request(RequestId),
    /// The caller must carry out [`Executor::host_step`], and pass the outcome to [`Executor::note`].
    Host,
}

/// Where the messages to one group go.
#[derive(Clone, Copy)]
struct Channel {
    comm: CommId,
    /// The envelope of this rank's sends.
    envelope: Envelope,
}

impl Channel {
    /// The channel of a communicator's next collective.
    #[inline(always)]
    fn next(core: &mut Core, comm: CommId, kind: Kind, blocking: bool) -> Result<Channel> {
        let record = core.comm(comm)?;
        let (context, source) = (record.context().collective(), record.rank());
        let tag = kind::next_coll_tag(core, comm, kind, blocking);
        Ok(Channel { comm, envelope: Envelope { context, source, tag } })
    }
}

impl Default for Channel {
    fn default() -> Self {
        Channel { comm: CommId::SELF, envelope: Envelope::from_key([0; 2]) }
    }
}

/// Idle executors, whose memory later collectives reuse.
#[derive(Default)]
pub(crate) struct ExecutorPool {
    #[expect(clippy::vec_box, reason = "executors move in and out on every call")]
    executors: Vec<Box<Executor>>,
    /// The total length of the executors' scratch memory.
    scratch: usize,
}

impl ExecutorPool {
    #[inline]
    pub(super) fn take(&mut self) -> Box<Executor> {
        let executor = self.executors.pop().unwrap_or_default();
        self.scratch -= executor.scratch.len();
        executor
    }

    /// Returns an executor to the pool. The executor must have nothing in flight.
    #[inline]
    pub(super) fn put_back(&mut self, mut executor: Box<Executor>) {
        executor.plan.clear();
        executor.given.clear();
        executor.links.clear();
        if self.scratch + executor.scratch.len() > KEPT_SCRATCH {
            // The latest executor's scratch is the likeliest to be needed again, so the others go.
            if executor.scratch.len() <= KEPT_SCRATCH {
                (self.executors, self.scratch) = (Vec::new(), 0);
            } else {
                executor.scratch = Aligned::default();
            }
        }
        if self.executors.len() < KEPT_EXECUTORS {
            self.scratch += executor.scratch.len();
            self.executors.push(executor);
        }
    }
}

impl Executor {
    /// Adds one of the caller's buffers to the schedule, and returns the span that stands for it.
    pub(super) fn bind(&mut self, buffer: Buffer) -> Span {
        let span = Span::given(self.given.len() as u32, buffer.len());
        self.given.push(buffer);
        span
    }

    /// Binds a buffer, or returns the span `in_place` if there is none.
    pub(super) fn bind_or(&mut self, buffer: Option<Buffer>, in_place: Span) -> Span {
        buffer.map_or(in_place, |buffer| self.bind(buffer))
    }

    /// Binds the input and the output of a collective. In place, both are `recv`.
    pub(super) fn bind_pair(&mut self, send: Option<Buffer>, recv: Buffer) -> (Span, Span) {
        let output = self.bind(recv);
        (self.bind_or(send, output), output)
    }

    /// Binds one buffer for each member, and returns a function from a member to its span.
    pub(super) fn bind_each<'a>(&mut self, blocks: &'a [Buffer]) -> impl Fn(u32) -> Span + use<'a> {
        let first = self.given.len() as u32;
        self.given.extend_from_slice(blocks);
        move |member| Span::given(first + member, blocks[member as usize].len())
    }

    /// Makes a written plan ready to run as the communicator's next collective.
    #[inline]
    pub(super) fn prepare(
        &mut self,
        core: &mut Core,
        comm: CommId,
        kind: Kind,
        blocking: bool,
    ) -> Result<()> {
        core.check_members(comm)?;
        self.local = Channel::next(core, comm, kind, blocking)?;
        if core.comm(comm)?.is_inter() {
            let local = core.local_comm(comm)?;
            (self.remote, self.local) = (self.local, Channel::next(core, local, kind, blocking)?);
        }
        self.blocking = blocking;
        self.scratch.grow_to(self.plan.scratch_len());
        for step in self.plan.steps() {
            if let Step::Send(to, _) = *step {
                let (channel, rank) = self.route(to);
                self.links.push(core.link(channel.comm, rank).unwrap_or_else(|error| {
                    self.error.get_or_insert(error);
                    LinkId::NONE
                }));
            }
        }
        Ok(())
    }

    /// Moves a prepared plan to a context that nothing else uses, so that it can run at any time.
    pub(super) fn isolate(&mut self, context: Context) -> Result<()> {
        for (tag, channel) in [(0, &mut self.local), (1, &mut self.remote)] {
            channel.envelope = Envelope { context: context.collective(), tag, ..channel.envelope };
        }
        self.error.take().map_or(Ok(()), Err)
    }

    /// The outcome of a run that is done. The plan can then run again.
    #[inline]
    pub(super) fn conclude(&mut self) -> Result<()> {
        (self.next, self.sent) = (0, 0);
        self.error.take().map_or(Ok(()), Err)
    }

    /// Does every step that can be done now. Returns what it needs next, unless it is done.
    pub(super) fn advance(
        &mut self,
        core: &mut CoreGuard,
        reduction: Option<&Reduction>,
    ) -> Option<Needs> {
        while let Some(&step) = self.plan.steps().get(self.next) {
            if self.error.is_some() && self.is_stopped() {
                return self.stop(core);
            }
            let outcome = match step {
                Step::Send(to, span) => {
                    let (Channel { comm, envelope }, _) = self.route(to);
                    let (link, data, blocking) =
                        (self.links[self.sent], self.buffer(span), self.blocking);
                    self.sent += 1;
                    if link != LinkId::NONE {
                        self.track(pt2pt::post_send(
                            core, comm, link, envelope, data, false, blocking,
                        ));
                    }
                    Ok(())
                }
                Step::Recv(from, span) | Step::RecvUpTo(from, span) => {
                    let (Channel { comm, envelope }, source) = self.route(from);
                    let pattern = Envelope { source, ..envelope };
                    self.track(pt2pt::post_receive(core, comm, pattern, self.buffer(span)));
                    Ok(())
                }
                Step::Copy { from, to } => copy_own(&self.buffer(from), &self.buffer(to)),
                Step::Reduce { left, right, out } => {
                    let [left, right, out] = [left, right, out].map(|span| self.buffer(span));
                    let reduction = reduction.expect("a schedule that reduces has a reduction");
                    reduction.apply(core, &left, &right, &out);
                    Ok(())
                }
                Step::OnHost(_) => {
                    self.next += 1;
                    return Some(Needs::Host);
                }
                Step::Wait => match self.reap(core) {
                    Some(pending) => return Some(Needs::Request(pending)),
                    None => Ok(()),
                },
            };
            self.note(outcome);
            self.next += 1;
        }
        None
    }

    fn track(&mut self, request: RequestId) {
        if request != RequestId::SENT {
            self.in_flight.push((request, self.next));
        }
    }

    /// Finishes the requests in flight, up to one that is still pending.
    #[inline(always)]
    fn reap(&mut self, core: &mut CoreGuard) -> Option<RequestId> {
        while let Some(&(request, step)) = self.in_flight.last() {
            if core.is_pending(request) {
                return Some(request);
            }
            self.in_flight.pop();
            let outcome = core.take_outcome(request);
            self.note(outcome.and_then(|status| check_length(self.plan.steps()[step], status)));
        }
        None
    }

    /// Keeps the first error, unless a later one is that of a lost link.
    #[inline]
    pub(super) fn note(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome
            && (self.error.is_none() || error.class() == ErrorClass::ProcAborted)
        {
            self.error = Some(error);
        }
    }

    /// The step that [`Needs::Host`] asks for.
    pub(super) fn host_step(&self) -> HostStep {
        let Step::OnHost(step) = self.plan.steps()[self.next - 1] else { unreachable!() };
        step
    }

    /// Skips the remaining steps, and only waits for what is in flight.
    #[cold]
    fn stop(&mut self, core: &mut CoreGuard) -> Option<Needs> {
        self.reap(core).map(Needs::Request)
    }

    fn is_stopped(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.class() == ErrorClass::ProcAborted)
    }

    fn route(&self, address: Address) -> (Channel, u32) {
        match address {
            Address::Local(rank) => (self.local, rank),
            Address::Remote(rank) => (self.remote, rank),
        }
    }

    #[inline]
    pub(super) fn buffer(&self, span: Span) -> Buffer {
        match span.slot {
            Slot::Given(index) => self.given[index as usize].window(span.offset, span.len),
            Slot::Scratch => self.scratch.window(span.offset, span.len),
        }
    }
}

/// Catches ranks that disagree on a count.
fn check_length(step: Step, status: Status) -> Result<()> {
    let (from, expected, amount) = match step {
        Step::Recv(from, span) | Step::RecvUpTo(from, span) if status.truncated => {
            (from, span.len, "more")
        }
        Step::Recv(from, span) if status.bytes < span.len => (from, span.len, "fewer"),
        _ => return Ok(()),
    };
    let (Address::Local(rank) | Address::Remote(rank)) = from;
    let why = format_args!(
        "rank {rank} sent {amount} than the {expected} bytes expected here; \
         the ranks' counts and datatypes must agree"
    );
    Err(Error::new(ErrorClass::Truncate, why))
}
