//! The engine in a child that a rank has forked. The child shares the rank's memory and sockets, so
//! it is cut off from them. What involves no other process goes on working.

use std::mem::{forget, replace, take};

use opal::btl::LinkId;

use super::Engine;
use crate::core::Core;
use crate::diagnosis::Observer;
use crate::mtl::Mtl;
use crate::pt2pt::{Buffers, Pairings};

impl Engine {
    /// Whether this process is a forked child of the rank, and so must not act as the rank.
    pub fn is_forked(&self) -> bool {
        self.client.is_forked()
    }

    /// Makes a forked child's copy of the engine its own.
    ///
    /// # Safety
    /// This must be the only thread of a forked child, which must not use the windows and the
    /// requests that it has inherited from a job of several processes.
    pub unsafe fn detach_after_fork(&self) {
        // SAFETY: what the service thread may have been changing is replaced below.
        unsafe { self.core.reset_after_fork() };
        let core = &mut *self.enter();
        forget((take::<Observer>(core.upper.get_mut()), take(&mut core.sleepers)));
        if core.job().size() > 1 || core.transports.network.is_open() {
            forget_others(core);
        }
    }
}

/// Forgets all peers. Nothing is dropped, since that would shut down sockets and write to shared memory.
fn forget_others(core: &mut Core) {
    let mtl = core.mtl.fresh((core.job().name().rank, core.job().size()));
    forget((take(&mut core.transports), core.rdma_endpoint.take(), replace(&mut core.mtl, mtl)));
    forget((
        take(&mut core.tasks),
        take::<Buffers>(core.upper.get_mut()),
        take::<Pairings>(core.upper.get_mut()),
    ));
    for (_, comm) in core.comms.iter_mut() {
        forget(take(&mut comm.upper));
        // Only the links in use are written, since the others' pages may never have been touched.
        let used = comm.links.iter_mut().filter(|link| **link != LinkId::NONE.0);
        used.for_each(|link| *link = LinkId::NONE.0);
    }
}
