//! Fence, quiet and the barriers.

use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};

use ompi::core::CoreGuard;
use ompi::{coll, osc};

use crate::engine::segment::Remote;
use crate::engine::{Checked, Pe};

/// Which kinds of route this PE has ever used. The flags are never reset, so that one thread's
/// quiet cannot hide another thread's operations.
#[derive(Default)]
pub(in crate::engine) struct Traffic {
    network: AtomicBool,
    /// The network was used to a PE that is also reached by stores, which could overtake it.
    mixed: AtomicBool,
}

impl Pe {
    /// Enters the engine for an operation on `remote`.
    pub(super) fn network(&self, remote: Remote<'_>) -> CoreGuard<'static> {
        self.traffic.network.store(true, Relaxed);
        if self.segments.maps(remote.pe) {
            self.traffic.mixed.store(true, Relaxed);
        }
        self.engine.enter_as(&"shmem_put, _get or _atomic")
    }

    /// Makes each PE get the operations that precede this call before those that follow it.
    #[inline(always)]
    pub fn fence(&self) {
        if self.traffic.network.load(Relaxed) {
            self.order_network();
        }
        fence(AcqRel);
    }

    #[cold]
    fn order_network(&self) {
        let mut core = self.engine.enter_as(&"shmem_fence");
        if self.traffic.mixed.load(Relaxed) {
            self.or_end_job(osc::flush_all(&mut core))
        } else {
            osc::fence(&mut core)
        }
    }

    /// Completes all operations so far, here and at their targets.
    #[inline(always)]
    pub fn quiet(&self) {
        fence(SeqCst);
        if self.traffic.network.load(Relaxed) {
            self.flush_network();
        }
    }

    /// Ends the job if a wait has failed, since OpenSHMEM's calls return no errors.
    #[inline]
    pub(super) fn or_end_job(&self, outcome: ompi::Result<()>) {
        outcome.unwrap_or_else(|error| self.engine.end_job(&error))
    }

    #[cold]
    fn flush_network(&self) {
        self.or_end_job(osc::flush_all(&mut self.engine.enter_as(&"shmem_quiet")));
    }

    /// Returns once every PE has called it, with all their earlier operations complete.
    #[inline]
    pub fn barrier_all(&self) -> Checked<()> {
        // The barrier itself publishes our stores.
        if self.traffic.network.load(Relaxed) {
            self.flush_network();
        }
        self.sync_all()
    }

    /// Returns once every PE has called it, with their earlier stores visible.
    #[inline]
    pub fn sync_all(&self) -> Checked<()> {
        Ok(coll::barrier(&mut self.engine.enter_as(&"shmem_barrier_all"), self.world)?)
    }
}
