//! The devices' asynchronous events, read on the service thread.
//!
//! This is the engine's side: it gives the commands and collects the notices. The service thread
//! never enters the engine from here, so a command may be given from anywhere, even from that
//! thread.

mod notices;
mod reactions;
mod reports;
#[cfg(test)]
pub(super) mod rig;
mod table;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

pub use notices::Notice;
use notices::Notices;
use reactions::{Health, Watcher};
use reports::Reporter;
pub use reports::{Sink, standard_error};
pub use table::Subscription;
use table::Table;

use crate::class::FastMap;
use crate::progress::service::{Event, Service, WatchId};
use crate::sys::lock;
use crate::verbs::{Device, Id, QueuePair};

/// What to do when a queue pair has migrated. It returns the end of the report.
type Migrated = Box<dyn Fn() -> String + Send>;

struct Shared {
    errors: AtomicU64,
    notices: Arc<Notices>,
    reporter: Reporter,
    /// The queue pairs that are being torn down.
    ignored: Table<()>,
    /// Each shared receive queue's tag, and how often its targets have doubled.
    queues: Table<(u16, Arc<AtomicU32>)>,
    migrating: Table<Migrated>,
}

/// The events of one endpoint's devices. Its descriptor is readable while notices wait. Dropping
/// it stops every watch, and ends the thread if nobody else needs that.
pub struct Events {
    service: Service,
    shared: Arc<Shared>,
    devices: FastMap<usize, (WatchId, Arc<Mutex<Health>>)>,
}

impl Events {
    /// Gets hold of the service thread. Reports name `host`, and go to `sink`.
    pub fn start(host: &str, sink: Sink) -> io::Result<Self> {
        let shared = Shared {
            errors: AtomicU64::new(0),
            notices: Arc::new(Notices::new()?),
            reporter: Reporter { host: host.into(), sink },
            ignored: Table::default(),
            queues: Table::default(),
            migrating: Table::default(),
        };
        let (service, shared) = (Service::start()?, Arc::new(shared));
        Ok(Self { service, shared, devices: FastMap::default() })
    }

    /// Watches `device`, which notices will call `number`.
    pub fn watch(&mut self, number: usize, device: &Arc<Device>) -> io::Result<()> {
        if self.devices.contains_key(&number) {
            let cause = format!("device {number} is watched already");
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, cause));
        }
        let health = Arc::default();
        let mut watcher = Watcher::new(number, &self.shared, &health);
        let (source, device) = (Arc::clone(device), Arc::clone(device));
        let react = move || watcher.drain(&device);
        let watch = self.service.watch_with_pauses(source, Event::Readable, react)?;
        self.devices.insert(number, (watch, health));
        self.service.synchronize()
    }

    /// Stops watching a device. Notices about it that wait already are still delivered.
    pub fn unwatch(&mut self, number: usize) -> io::Result<()> {
        let (watch, _) = self.devices.remove(&number).ok_or_else(|| {
            io::Error::new(io::ErrorKind::NotFound, format!("device {number} is not watched"))
        })?;
        self.service.unwatch(watch)
    }

    /// Silences QP_FATAL on a queue pair that is about to be torn down. Drop the subscription just
    /// after the queue pair.
    pub fn ignore(&self, pair: &QueuePair) -> Subscription {
        let subscription = self.shared.ignored.subscribe(pair.id(), ());
        // A thread that has ended reports nothing either.
        let _ = self.service.synchronize();
        subscription
    }

    /// How many times a device has died or a port has gone down.
    #[inline]
    pub fn errors(&self) -> u64 {
        self.shared.errors.load(Relaxed)
    }

    /// The oldest work that waits for the engine. With none, this is one relaxed load.
    #[inline]
    pub fn next_notice(&self) -> Option<Notice> {
        self.shared.notices.pop()
    }

    /// Whether a watched device has died.
    pub fn is_dead(&self, device: usize) -> bool {
        self.devices.get(&device).is_some_and(|(_, health)| lock(health).dead)
    }

    /// Has each SRQ_LIMIT_REACHED of a queue add one to `doublings`, and leave a notice with `tag`.
    pub(super) fn on_limit(&self, queue: Id, tag: u16, doublings: Arc<AtomicU32>) -> Subscription {
        self.shared.queues.subscribe(queue, (tag, doublings))
    }

    /// Has each PATH_MIG of a queue pair run `migrated`.
    pub(super) fn on_migration(&self, pair: Id, migrated: Migrated) -> Subscription {
        self.shared.migrating.subscribe(pair, migrated)
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.notices.as_fd()
    }
}
