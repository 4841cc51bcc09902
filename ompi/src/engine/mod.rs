//! The engine: it puts the core and the layers together, starts them and ends them.
//!
//! It has no logic of its own. The C libraries and the Rust API both wrap it: [`Engine::enter`] gives
//! the core for one call, and the call is a function of the layer that owns it.

mod counters;
mod fork;
mod layers;
mod lifecycle;

use std::sync::{Arc, Mutex};

use opal::progress::handover::Owner;
use opal::progress::service::Service;
use orte::client::{Client, Job};

pub use counters::{Counter, Measure};

use crate::core::{CallName, Core, CoreGuard};
use crate::mtl::Mtl;

/// One process's part in a job. It may move between threads, but only one may use it at a time,
/// unless [`Engine::allow_threads`] has been called.
pub struct Engine {
    pub(crate) core: Owner<Core>,
    pub(crate) client: Arc<Client>,
    /// The parameters that it started with.
    pub settings: opal::mca::Settings,
    service: Arc<Mutex<Option<Service>>>,
}

impl Engine {
    /// Takes the core for one call. Panics if a call has it already.
    #[inline(always)]
    pub fn enter(&self) -> CoreGuard<'_> {
        CoreGuard(self.core.enter())
    }

    /// Takes the core for one call, if that can be done at once.
    #[inline(always)]
    pub fn try_enter(&self) -> Option<CoreGuard<'_>> {
        self.core.try_enter().map(CoreGuard)
    }

    /// From now on, threads that enter at once take turns, and calls that wait let the others in.
    /// It must return before a second thread uses the engine.
    pub fn allow_threads(&self) {
        self.core.admit_threads();
        self.enter().wait_policy.threaded = true;
    }

    /// The job that this process belongs to.
    pub fn job(&self) -> &Job {
        self.client.job()
    }

    /// The job on the hosts that it had at first, which no restore changes.
    pub fn first_job(&self) -> &Job {
        self.client.first_job()
    }

    /// Ends the job because of an error that nobody can take.
    pub fn end_job(&self, error: &crate::Error) -> ! {
        crate::core::end_job(&self.client, error)
    }

    /// Ends the job with this exit status, and `message` as its cause.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        self.client.abort(code, message)
    }

    /// Takes the core for a call that is named in reports but is not observed.
    #[inline(always)]
    pub fn enter_as(&self, name: CallName) -> CoreGuard<'_> {
        let mut core = self.enter();
        core.call.name = name;
        core
    }
}

/// Whether a peer or a device may be using memory that the program has lent to MPI.
pub fn may_use_program_memory(core: &Core) -> bool {
    core.mtl.requests().pending() != 0
        || !core.rma.has_no_transfers()
        || crate::win::exposes_program_memory(core)
}
