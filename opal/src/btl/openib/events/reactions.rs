//! What the service thread does about each event. It marks, counts and reports; whatever needs the
//! engine becomes a notice.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, mem};

use super::reports::Repeats;
use super::{Notice, Shared, lock};
use crate::sys::incarnation;
use crate::verbs::{Device, Element, EventKind as Kind};

/// The most events of one device before other descriptors have their turn.
const BATCH: usize = 64;
/// How long a descriptor that cannot be read is left alone.
const RETRY_DELAY: Duration = Duration::from_secs(1);

const RECONNECTS: &str = "the connection will be made again";
const ELSEWHERE: &str = "it has failed, and its traffic moves to another device if there is one";

/// What events have said of a device.
#[derive(Default)]
pub(super) struct Health {
    pub dead: bool,
    pub down: BTreeSet<u8>,
}

/// The handler of one device.
pub(super) struct Watcher {
    device: usize,
    shared: Arc<Shared>,
    health: Arc<Mutex<Health>>,
    repeats: Repeats,
    unreadable: bool,
    /// The incarnation of the process in which the device was opened.
    incarnation: u32,
}

impl Watcher {
    pub(super) fn new(device: usize, shared: &Arc<Shared>, health: &Arc<Mutex<Health>>) -> Self {
        Self {
            device,
            shared: Arc::clone(shared),
            health: Arc::clone(health),
            repeats: Repeats::default(),
            unreadable: false,
            incarnation: incarnation::count(),
        }
    }

    /// Handles the events that wait, and says for how long to leave the descriptor alone.
    pub(super) fn drain(&mut self, device: &Device) -> Duration {
        // A restored process has lost the descriptor, and its program may come to have the number.
        if self.incarnation != incarnation::count() {
            return Duration::from_secs(u32::MAX.into());
        }
        for _ in 0..BATCH {
            match device.next_event() {
                // An event is acknowledged when it is dropped, so its queue exists until we are
                // done.
                Ok(Some(event)) => {
                    let (kind, element) = (event.kind(), event.element());
                    tracing::debug!("{}: {kind} on {element:?}", device.name());
                    if let Some(consequence) = self.react(kind, element) {
                        self.report(device, kind, element, &consequence);
                    }
                }
                Ok(None) => break,
                Err(error) => {
                    self.cannot_read(device, &error);
                    return RETRY_DELAY;
                }
            }
        }
        Duration::ZERO
    }

    /// Acts on an event. If the user is to hear of it, says what follows from it.
    fn react(&self, kind: Kind, element: Element) -> Option<String> {
        let (device, shared) = (self.device, &*self.shared);
        let consequence = match (kind, element) {
            (Kind::DEVICE_FATAL, _) => {
                self.mark_dead();
                ELSEWHERE
            }
            (Kind::PORT_ERR, Element::Port(port)) => {
                lock(&self.health).down.insert(port);
                shared.errors.fetch_add(1, Relaxed);
                shared.notices.push(Notice::PortDown { device, port });
                "the link is down, and its traffic takes another or waits for it"
            }
            (Kind::PORT_ACTIVE, Element::Port(port)) => {
                lock(&self.health).down.remove(&port);
                shared.notices.push(Notice::PortUp { device, port });
                return None;
            }
            (
                Kind::QP_FATAL | Kind::QP_REQ_ERR | Kind::QP_ACCESS_ERR,
                Element::QueuePair { id, number, .. },
            ) => match shared.ignored.with(id, |()| ()) {
                Some(()) if kind == Kind::QP_FATAL => return None,
                Some(()) => "the connection was being closed",
                None => {
                    shared.notices.push(Notice::QueuePairFailed { device, number });
                    RECONNECTS
                }
            },
            (Kind::CQ_ERR | Kind::SRQ_ERR, _) => {
                shared.notices.push(Notice::QueueFailed { device });
                "the queue has failed, and with it the connections that use it"
            }
            (Kind::SRQ_LIMIT_REACHED, Element::SharedQueue(id)) => {
                shared.queues.with(id, |(tag, doublings)| {
                    doublings.fetch_add(1, Relaxed);
                    shared.notices.push(Notice::Refill { device, tag: *tag });
                });
                return None;
            }
            (Kind::PATH_MIG, Element::QueuePair { id, .. }) => {
                let next = shared.migrating.with(id, |migrated| format!("; {}", migrated()));
                return Some(format!("it is on its alternate path{}", next.unwrap_or_default()));
            }
            (Kind::PATH_MIG_ERR, _) => "it could not migrate, and will be made again if it fails",
            (
                Kind::COMM_EST
                | Kind::SQ_DRAINED
                | Kind::LID_CHANGE
                | Kind::PKEY_CHANGE
                | Kind::SM_CHANGE
                | Kind::GID_CHANGE
                | Kind::QP_LAST_WQE_REACHED
                | Kind::CLIENT_REREGISTER,
                _,
            ) => return None,
            _ => "nothing is done about it",
        };
        Some(consequence.into())
    }

    fn mark_dead(&self) {
        lock(&self.health).dead = true;
        self.shared.errors.fetch_add(1, Relaxed);
        self.shared.notices.push(Notice::DeviceDead { device: self.device });
    }

    fn report(&mut self, device: &Device, kind: Kind, element: Element, consequence: &str) {
        let (port, xrc, place) = match element {
            Element::Port(port) => (port, false, format!(" on port {port}")),
            Element::QueuePair { number, xrc, .. } => (0, xrc, format!(" on queue pair {number}")),
            _ => (0, false, String::new()),
        };
        // Migrations end by themselves, when the paths are used up.
        let note = match kind {
            Kind::PATH_MIG => Some(""),
            _ => self.repeats.count(kind.0, port, Instant::now()),
        };
        if let Some(note) = note {
            let (number, name) = (kind.0, kind.name().unwrap_or("unknown"));
            let xrc = if xrc { "XRC" } else { "not XRC" };
            let text = format_args!("event {number} ({name}, {xrc}){place}: {consequence}{note}");
            self.shared.reporter.say(device.name(), text);
        }
    }

    fn cannot_read(&mut self, device: &Device, error: &io::Error) {
        if lock(&self.health).dead {
            return;
        }
        // This is how the kernel says that a device has been removed.
        let consequence = if matches!(error.raw_os_error(), Some(libc::EIO | libc::ENODEV)) {
            self.mark_dead();
            ELSEWHERE
        } else if mem::replace(&mut self.unreadable, true) {
            return;
        } else {
            "trying again every second"
        };
        let text = format_args!("cannot read its events: {error}: {consequence}");
        self.shared.reporter.say(device.name(), text);
    }
}
