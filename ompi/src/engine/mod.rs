//! The engine: untyped MPI, which the C libraries and the Rust API both wrap.
//!
//! [`Engine::enter`] gives an [`Inside`], on which every operation is a method. It lends the
//! [`State`] only between waits, so the compiler checks that no call keeps a reference into a
//! transport or a queue while it blocks.

mod counters;
mod failover;
mod files;
mod network;
mod stall;
mod tasks;
mod wait;

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use opal::btl::Transports;
use opal::class::{FastMap, Slab};
use opal::progress::handover::{Guard, Owner};
use opal::progress::service::Service;
use orte::client::{Client, Job};

pub use crate::coll::{Blocking, Deferred, Form, Reduction, Root};
pub use crate::comm::{Bridge, Comm, Resource, Side};
pub use crate::diagnosis::{CallName, count_bytes, program_buffer};
pub use crate::pt2pt::{Attachment, Holder};
pub use crate::request::{
    CommId, Context, MessageId, Mode, Peer, RequestId, RequestState, Status, TAG_UB, Tag,
};
pub use opal::buffer::Buffer;

pub use counters::{Counter, Measure};
pub use tasks::Task;

pub(crate) use tasks::Tasks;
pub(crate) use wait::{Awaited, WaitPolicy};

use crate::diagnosis::{Call, Observer, Sleepers};
use crate::mtl::Mtl;
use crate::osc::{Channel, Osc};

/// One process's part in a job. It may move between threads, but only one may use it at a time,
/// unless [`Engine::allow_threads`] has been called.
pub struct Engine {
    pub(crate) state: Owner<State>,
    pub(crate) client: Arc<Client>,
    /// The parameters that it started with.
    pub settings: opal::mca::Settings,
    pub(crate) service: Arc<Mutex<Option<Service>>>,
}

impl Engine {
    /// Takes the engine over for one call. Panics if a call has it already.
    #[inline(always)]
    pub fn enter(&self) -> Inside<'_> {
        Inside(self.state.enter())
    }

    /// As [`Engine::enter`], if that can be done at once.
    #[inline(always)]
    pub fn try_enter(&self) -> Option<Inside<'_>> {
        self.state.try_enter().map(Inside)
    }

    /// From now on, threads that enter at once take turns, and calls that wait let the others in.
    /// It must return before a second thread uses the engine.
    pub fn allow_threads(&self) {
        self.state.admit_threads();
        self.enter().wait_policy.threaded = true;
    }

    /// The job that this process belongs to.
    pub fn job(&self) -> &Job {
        self.client.job()
    }

    /// The same on the hosts that it had at first, which no restore changes.
    #[doc(hidden)]
    pub fn first_job(&self) -> &Job {
        self.client.first_job()
    }

    /// Ends the job with this exit status, and `message` as its cause.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        self.client.abort(code, message)
    }
}

/// Everything that the application's thread and the service thread take turns at.
pub struct State {
    pub(crate) comms: Slab<Comm>,
    /// The contexts of those communicators, so that a collision is an error and no wrong match.
    pub(crate) contexts: FastMap<Context, ()>,
    pub(crate) mtl: Mtl,
    pub(crate) osc: Osc,
    pub(crate) windows: Slab<crate::win::Window>,
    pub(crate) tasks: Tasks,
    pub(crate) dpm: Box<crate::dpm::Dpm>,
    pub(crate) transports: Transports,
    pub(crate) channel: Option<Box<Channel>>,
    pub(crate) wait_policy: WaitPolicy,
    pub(crate) stall: stall::StallWatch,
    pub(crate) failover: failover::Reported,
    pub(crate) call: Call,
    pub(crate) sleepers: Sleepers,
    pub(crate) observer: Option<Box<Observer>>,
    pub(crate) buffers: crate::pt2pt::Buffers,
    pub(crate) pairings: crate::pt2pt::Pairings,
    pub(crate) outputs: crate::io::Outputs,
    /// By the hash of its arguments, how often a communicator has been made from groups alone.
    pub(crate) made_from_groups: FastMap<Context, u64>,
    pub(crate) spares: crate::coll::Spares,
    pub(crate) coll_segments: crate::coll::CollSegments,
    pub(crate) client: Arc<Client>,
    /// Counts the frames that come over the network, and during a stop all others too.
    pub(crate) arrivals: u64,
    /// Whether the ranks of a host shared memory when the job first started.
    pub(crate) started_with_sm: bool,
    /// Whether the program has asked which ranks share its host, and so may count on that.
    pub(crate) knows_neighbours: bool,
    /// How many calls are at a point where the process cannot be saved.
    pub(crate) unsavable: u32,
    /// If set, a peer that cannot be reached is noted here with the reason, and does not end the job.
    pub(crate) lost_peers: Option<FastMap<orte::proto::name::Name, String>>,
}

impl State {
    /// The job that this process belongs to.
    #[inline]
    pub fn job(&self) -> &Job {
        self.client.job()
    }

    /// Whether a peer or a device may be using memory that the program has lent to MPI.
    pub fn may_use_program_memory(&self) -> bool {
        use crate::win::Flavor::{Created, Dynamic};
        let is_lent = |(_, it): (_, &crate::win::Window)| matches!(it.flavor(), Created | Dynamic);
        self.mtl.requests.pending() != 0 || !self.osc.is_still() || self.windows.iter().any(is_lent)
    }

    /// Whether other ranks need our processor, so that spinning would delay them.
    pub fn is_oversubscribed(&self) -> bool {
        self.wait_policy.oversubscribed
    }
}

/// A call's hold on the engine.
pub struct Inside<'a>(Guard<'a, State>);

impl Inside<'_> {
    /// Leaves the engine while `work` runs, so that it may call MPI.
    pub fn outside<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let call = self.call;
        let result = self.0.outside(work);
        self.call = call;
        result
    }

    /// Runs `work`, which no snapshot of the whole process may cut in two. It must wait only for
    /// ranks that are in the same call.
    pub(crate) fn unsaved<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        self.unsavable += 1;
        let result = work(self);
        self.unsavable -= 1;
        result
    }

    /// Gives a thread that waits for the engine its turn, and says if there was one.
    fn pass(&mut self) -> bool {
        let call = self.call;
        let passed = self.0.pass();
        self.call = call;
        passed
    }
}

impl Deref for Inside<'_> {
    type Target = State;

    #[inline(always)]
    fn deref(&self) -> &State {
        &self.0
    }
}

impl DerefMut for Inside<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.0
    }
}
