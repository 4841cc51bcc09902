//! The engine in a child that a rank has forked. The child shares the rank's memory and sockets, so
//! it is cut off from them. What involves no other process goes on working.

use std::mem::{forget, replace, take};

use opal::btl::LinkId;

use crate::engine::{Engine, State};
use crate::mtl::Mtl;
use crate::{Error, ErrorClass};

impl Error {
    /// The error of whatever a forked child must not do.
    #[doc(hidden)]
    pub fn forked() -> Self {
        let message = "a process that a rank has forked cannot reach other processes or the \
                       launcher; make this call in the rank";
        Self::new(ErrorClass::Other, message)
    }
}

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
        unsafe { self.state.reset_after_fork() };
        let state = &mut *self.enter();
        forget((state.observer.take(), take(&mut state.sleepers)));
        if state.job().size() > 1 || state.transports.network.is_open() {
            state.forget_others();
        }
    }
}

impl State {
    /// Nothing is dropped, since that would shut down sockets and write to shared memory.
    fn forget_others(&mut self) {
        let mtl = Mtl::new(self.mtl.tuning(), (self.job().name().rank, self.job().size()));
        forget((take(&mut self.transports), self.channel.take(), replace(&mut self.mtl, mtl)));
        forget((take(&mut self.tasks), take(&mut self.buffers), take(&mut self.pairings)));
        for (_, comm) in self.comms.iter_mut() {
            forget((take(&mut comm.node), take(&mut comm.spread)));
            comm.links
                .iter_mut()
                .filter(|link| **link != LinkId::NONE.0)
                .for_each(|link| *link = LinkId::NONE.0);
        }
    }
}
