//! The queue of work that the service thread leaves for the engine's next progress call.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::eventfd::{EfdFlags, EventFd};

use super::lock;
use crate::sys::registry::Held;

/// Something for the engine to do. `device` is the number given to [`super::Events::watch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Notice {
    /// The device will not work again.
    DeviceDead { device: usize },
    /// The port has lost its link.
    PortDown { device: usize, port: u8 },
    /// The port is active. It may have been so already.
    PortUp { device: usize, port: u8 },
    /// The queue pair with this number is in error.
    QueuePairFailed { device: usize, number: u32 },
    /// A completion queue or a shared receive queue is in error, and with it all that use it.
    QueueFailed { device: usize },
    /// The shared receive queue with this tag runs low: call its `refill`.
    Refill { device: usize, tag: u16 },
}

/// The descriptor is readable while notices wait.
pub struct Notices {
    queue: Mutex<VecDeque<Notice>>,
    /// Whether the queue has any. This and the descriptor change only under its lock.
    waiting: AtomicBool,
    ready: Held<EventFd>,
}

impl Notices {
    pub(super) fn new() -> io::Result<Self> {
        let ready = Held::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        Ok(Self { queue: Mutex::default(), waiting: AtomicBool::new(false), ready })
    }

    /// Adds a notice. An equal one moves to the back, so a flapping port cannot fill the queue, and
    /// the last notice about a port gives its present state.
    pub(super) fn push(&self, notice: Notice) {
        let mut queue = lock(&self.queue);
        queue.retain(|&earlier| earlier != notice);
        queue.push_back(notice);
        if !self.waiting.swap(true, Relaxed) {
            let _ = self.ready.write(1);
        }
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<Notice> {
        if self.waiting.load(Relaxed) { self.pop_slowly() } else { None }
    }

    #[cold]
    fn pop_slowly(&self) -> Option<Notice> {
        let mut queue = lock(&self.queue);
        let notice = queue.pop_front();
        if queue.is_empty() {
            self.waiting.store(false, Relaxed);
            let _ = self.ready.read();
        }
        notice
    }
}

impl AsFd for Notices {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }
}
