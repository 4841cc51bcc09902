//! The core: this process's peers, its requests, progress and waits.
//!
//! It knows nothing of collectives, windows, files, spawning, diagnosis or snapshots. Those layers
//! borrow it, and `hooks` is its only way to reach them. A [`CoreGuard`] lends the [`Core`] only
//! between waits, so the compiler checks that no call keeps a reference into a transport or a queue
//! while it blocks.

mod communicator;
mod describe;
mod descriptors;
mod failover;
pub(crate) mod hooks;
mod lost;
mod peers;
mod progress;
mod quiesce;
mod rdma_endpoint;
mod requests;
pub(crate) mod service;
mod sleepers;
mod tasks;
mod wait;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use opal::btl::Transports;
use opal::class::{FastMap, Slab};
use opal::progress::handover::Guard;
use orte::client::{Client, Job};

pub use communicator::Comm;
pub(crate) use communicator::bad_rank;
pub use lost::OnLostLink;
pub(crate) use lost::end_job;
pub use tasks::Task;
pub(crate) use wait::Awaited;

use crate::mtl::{Component, Tuning};
use crate::request::Context;
use crate::rma::Rma;
use hooks::{CallState, ProcessState};
use lost::LostPeers;
use rdma_endpoint::RdmaEndpoint;
use sleepers::Sleepers;
use tasks::Tasks;
use wait::WaitPolicy;

/// A call's name in the standard. It is one word wide, so that keeping it takes one store.
pub type CallName = &'static &'static str;

/// The call that holds the core.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub name: CallName,
    pub upper: CallState,
}

/// Everything that the application's threads and the service thread take turns at.
pub struct Core {
    pub(crate) comms: Slab<Comm>,
    /// The contexts of the communicators, so that a collision is an error and no wrong match.
    contexts: FastMap<Context, ()>,
    pub(crate) mtl: Component,
    pub(crate) rma: Rma,
    pub(crate) tasks: Tasks,
    pub(crate) transports: Transports,
    pub(crate) rdma_endpoint: Option<Box<RdmaEndpoint>>,
    pub(crate) wait_policy: WaitPolicy,
    failover: failover::Reported,
    pub(crate) call: Call,
    pub(crate) sleepers: Sleepers,
    pub(crate) client: Arc<Client>,
    /// Counts the frames that come over the network, and all others too while the job quiesces.
    arrivals: u64,
    /// How many calls are inside [`CoreGuard::uninterrupted`].
    pub(crate) uninterrupted_calls: u32,
    lost: LostPeers,
    /// What the layers above keep for the whole process.
    pub(crate) upper: ProcessState,
}

impl Core {
    /// A core with no communicator yet, over transports that are open.
    pub(crate) fn new(
        client: Arc<Client>,
        transports: Transports,
        tuning: Tuning,
        oversubscribed: bool,
    ) -> Self {
        Self {
            comms: Slab::new(),
            contexts: FastMap::default(),
            mtl: Component::new(tuning, (client.job().name().rank, client.job().size())),
            rma: Rma::default(),
            tasks: Tasks::default(),
            transports,
            rdma_endpoint: None,
            wait_policy: WaitPolicy::new(oversubscribed),
            failover: Default::default(),
            call: Call { name: &"MPI_Init", upper: Default::default() },
            sleepers: Default::default(),
            client,
            arrivals: 0,
            uninterrupted_calls: 0,
            lost: LostPeers::default(),
            upper: Default::default(),
        }
    }

    /// The job that this process belongs to.
    #[inline]
    pub fn job(&self) -> &Job {
        self.client.job()
    }

    /// Whether other ranks need our processor, so that spinning would delay them.
    pub fn is_oversubscribed(&self) -> bool {
        self.wait_policy.oversubscribed
    }
}

/// A call's hold on the core.
pub struct CoreGuard<'a>(pub(crate) Guard<'a, Core>);

impl CoreGuard<'_> {
    /// Releases the core while `work` runs, so that `work` may block or call MPI.
    pub fn unlocked<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let call = self.call;
        let result = self.0.unlocked(work);
        self.call = call;
        result
    }

    /// Runs `work`, during whose waits no other thread may copy the process or replace its
    /// transports. `work` must wait only for ranks that are in the same call.
    pub(crate) fn uninterrupted<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        self.uninterrupted_calls += 1;
        let result = work(self);
        self.uninterrupted_calls -= 1;
        result
    }

    /// Gives a thread that waits for the core its turn, and says if there was one.
    fn pass(&mut self) -> bool {
        let call = self.call;
        let passed = self.0.pass();
        self.call = call;
        passed
    }
}

impl Deref for CoreGuard<'_> {
    type Target = Core;

    #[inline(always)]
    fn deref(&self) -> &Core {
        &self.0
    }
}

impl DerefMut for CoreGuard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Core {
        &mut self.0
    }
}
