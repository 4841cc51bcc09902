//! A simulated libibverbs for tests, as strict as a real adapter, behind the same bindings.
//!
//! Each test makes a [`Fabric`] of its own and adds [`Adapter`]s to it. Posted work is carried out
//! later, in steps: at every poll of any completion queue, and from a thread for those who sleep
//! on a descriptor. What no correct program does is refused as hardware would refuse it, and
//! recorded in [`Fabric::misuse`].
//!
//! ```text
//! let fabric = Fabric::new();
//! let [a, b] = [(); 2].map(|()| fabric.add(Hardware::infiniband()));
//! run(a.verbs(), b.verbs());
//! fabric.assert_clean();
//! ```
//!
//! Only the modules `c` and `memory` hold unsafe code. A fabric lies within one process, and no
//! memory is pinned.

mod c;
mod control;
mod hardware;
mod memory;
mod model;
mod pairs;
mod placement;
mod queues;
mod sends;
mod wire;

pub use control::{Adapter, Fabric};
pub use hardware::{Atomics, Hardware, Link};

use model::Model;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// Seeded misbehaviour of the wire. One connection always keeps its order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// The same seed gives the same run on a [`Fabric::manual`] that one thread uses.
    pub seed: u64,
    /// The most steps that a request, an acknowledgement or a datagram is held up for. This also
    /// reorders datagrams, and the work of different queue pairs.
    pub delay: u32,
    /// The probability that a datagram is lost.
    pub loss: f64,
    /// The probability that a datagram arrives twice.
    pub duplication: f64,
}

/// What an adapter, or a whole fabric, has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Times that a device was opened.
    pub opens: u64,
    /// Work requests that a send queue accepted.
    pub posts: u64,
    /// Accepted work requests that were inline.
    pub inline_posts: u64,
    /// Accepted work requests that were signalled.
    pub signalled_posts: u64,
    /// Receives that were posted, to any kind of queue.
    pub receive_posts: u64,
    /// Completions that were polled.
    pub completions: u64,
    /// Bytes that reliable sends delivered. This and the next three count at the requester.
    pub sent_bytes: u64,
    /// Bytes that RDMA writes delivered.
    pub written_bytes: u64,
    /// Bytes that RDMA reads fetched.
    pub read_bytes: u64,
    /// Atomics that were applied.
    pub atomics: u64,
    /// Sends that had to wait because the receiver was not ready.
    pub not_ready: u64,
    /// Datagrams that were sent.
    pub datagrams: u64,
    /// Datagrams that were lost on the way, or dropped on arrival.
    pub datagrams_lost: u64,
    /// Requests and datagrams that were sent outside the network's lossless class.
    pub lossy_packets: u64,
    /// Address handles that were refused because no neighbour answered.
    pub neighbour_timeouts: u64,
    /// Queue pairs that moved to their alternate path.
    pub migrations: u64,
    /// Regions that were ever registered.
    pub registrations: u64,
    /// Regions that were ever registered with relaxed ordering.
    pub relaxed_registrations: u64,
    /// The bytes in the regions that are registered now.
    pub registered_bytes: u64,
    /// Asynchronous events that were raised. Unread ones vanish with their object.
    pub events_raised: u64,
    /// Asynchronous events that were acknowledged.
    pub events_acknowledged: u64,
    /// Objects of every kind that exist now, open devices included.
    pub live_objects: u64,
    /// Regions that exist now.
    pub live_regions: u64,
    /// Queue pairs that exist now.
    pub live_pairs: u64,
    /// The most queue pairs that have existed at one time.
    pub most_pairs: u64,
}

/// A fabric's state. It is never freed, since C structures point to it.
#[derive(Default)]
struct Core {
    model: Mutex<Model>,
    /// There is work for the fabric's thread, or it is to end.
    work: Condvar,
    /// An event was acknowledged.
    acknowledged: Condvar,
}

impl Core {
    fn lock(&self) -> MutexGuard<'_, Model> {
        self.model.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the model, and wakes the thread if that gives it work.
    fn change<T>(&self, change: impl FnOnce(&mut Model) -> T) -> T {
        let mut model = self.lock();
        let idle = !model.has_work();
        let result = change(&mut model);
        if idle && model.has_work() {
            self.work.notify_one();
        }
        result
    }
}
