//! The service thread, which lets a rank answer its peers while it computes. The thread sleeps
//! until a watched descriptor is ready, and knows nothing of what the handlers do.
//!
//! A process has one such thread, for as long as anybody holds a [`Service`]. A command changes the
//! table of watches, and the thread acknowledges it between two rounds of handlers. No lock is held
//! while a handler runs or is dropped, so handlers may give commands too. A handler must never wait
//! for a lock that a thread may hold while it gives a command, because that thread waits for the
//! acknowledgement.

#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, TryRecvError, bounded, unbounded};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::sys::lock;
use crate::sys::membarrier::Membarrier;
use crate::sys::registry::Held;
use crate::sys::{incarnation, threads};

/// The event on a descriptor for which its handler runs.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// There is something to read. The handler must read it.
    Readable,
    /// The other end has closed, whatever is still unread. The handler runs once.
    HangUp,
}

/// Names a watch, for [`Service::unwatch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatchId {
    handle: u64,
    number: u64,
}

struct Watch {
    id: WatchId,
    source: Box<dyn AsFd + Send + Sync>,
    event: Event,
    /// Only the service thread locks this field and the next.
    handler: Mutex<Box<dyn FnMut() -> Duration + Send>>,
    /// The time until which the descriptor is ignored, if its handler has asked for a pause.
    paused_until: Mutex<Option<Instant>>,
}

/// What the thread shares with the handles.
struct Table {
    watches: Mutex<BTreeMap<WatchId, Arc<Watch>>>,
    wake: Held<EventFd>,
}

/// The running thread. Dropping this tells it to exit.
struct Thread {
    table: Arc<Table>,
    /// Each caller sends a channel of its own, so nobody can take another's acknowledgement.
    running: Option<(Sender<Sender<()>>, JoinHandle<()>)>,
    process: u32,
}

static THREAD: Mutex<Weak<Thread>> = Mutex::new(Weak::new());

fn unique() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// A handle on the service thread. Dropping it ends the watches that were made through it, and
/// dropping the last handle ends the thread.
pub struct Service {
    thread: Arc<Thread>,
    handle: u64,
}

impl Service {
    /// Starts the thread, unless it is running.
    pub fn start() -> io::Result<Self> {
        let mut current = lock(&THREAD);
        let thread = match current.upgrade().filter(|thread| thread.is_in_this_process()) {
            Some(thread) => thread,
            None => Arc::new(Thread::spawn()?),
        };
        *current = Arc::downgrade(&thread);
        Ok(Self { thread, handle: unique() })
    }

    /// Has the thread run `handler` on each `event` of `source`.
    pub fn watch(
        &self,
        source: impl AsFd + Send + Sync + 'static,
        event: Event,
        mut handler: impl FnMut() + Send + 'static,
    ) -> io::Result<WatchId> {
        self.watch_with_pauses(source, event, move || {
            handler();
            Duration::ZERO
        })
    }

    /// Has the thread run `handler` on each `event` of `source`, and then ignore the descriptor for
    /// as long as the handler returns.
    pub fn watch_with_pauses(
        &self,
        source: impl AsFd + Send + Sync + 'static,
        event: Event,
        handler: impl FnMut() -> Duration + Send + 'static,
    ) -> io::Result<WatchId> {
        if self.thread.running.as_ref().is_none_or(|(_, thread)| thread.is_finished()) {
            return Err(ended());
        }
        let id = WatchId { handle: self.handle, number: unique() };
        let handler = Mutex::new(Box::new(handler) as _);
        let watch =
            Watch { id, source: Box::new(source), event, handler, paused_until: Mutex::new(None) };
        lock(&self.thread.table.watches).insert(id, Arc::new(watch));
        self.thread.table.wake.write(1)?;
        Ok(id)
    }

    /// Ends a watch: its handler will not start again. Unless the caller is itself a handler, the
    /// watch's source and handler have been dropped on return.
    pub fn unwatch(&self, id: WatchId) -> io::Result<()> {
        let watch = lock(&self.thread.table.watches).remove(&id);
        match watch {
            Some(_watch) => self.synchronize(),
            None => Err(io::Error::new(io::ErrorKind::NotFound, "there is no such watch")),
        }
    }

    /// Waits until the thread has finished what it is doing, and so sees all that the caller has
    /// changed. On the thread itself there is nothing to wait for.
    pub fn synchronize(&self) -> io::Result<()> {
        let (requests, thread) = self.thread.running.as_ref().ok_or_else(ended)?;
        if !self.thread.is_in_this_process() {
            return Err(ended());
        }
        if is_current(thread) {
            return Ok(());
        }
        let (request, acknowledgement) = bounded(1);
        requests.send(request).map_err(|_| ended())?;
        self.thread.table.wake.write(1)?;
        acknowledgement.recv().map_err(|_| ended())
    }

    /// Whether a thread waits in [`Service::synchronize`]. A handler that runs for long must then return.
    pub fn has_commands() -> bool {
        INBOX.with_borrow(|inbox| inbox.as_ref().is_some_and(|inbox| !inbox.is_empty()))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let mut watches = lock(&self.thread.table.watches);
        let ids: Vec<_> = watches.keys().filter(|id| id.handle == self.handle).copied().collect();
        let ours: Vec<_> = ids.iter().filter_map(|id| watches.remove(id)).collect();
        drop(watches);
        if !ours.is_empty() {
            let _ = self.synchronize();
        }
    }
}

thread_local! {
    /// On the service thread, the requests for an acknowledgement.
    static INBOX: RefCell<Option<Receiver<Sender<()>>>> = const { RefCell::new(None) };
}

fn ended() -> io::Error {
    io::Error::other("the service thread has ended")
}

fn is_current(thread: &JoinHandle<()>) -> bool {
    thread.thread().id() == thread::current().id()
}

impl Thread {
    fn spawn() -> io::Result<Self> {
        // The handover needs `membarrier`, and registering for it takes milliseconds once a process
        // has two threads.
        let _ = Membarrier::register();
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let wake = Held::new(EventFd::from_flags(flags)?);
        let table = Arc::new(Table { watches: Mutex::default(), wake });
        let (requests, inbox) = unbounded();
        let shared = Arc::clone(&table);
        let thread = threads::spawn("skein", move || shared.run(&inbox))?;
        Ok(Self { table, running: Some((requests, thread)), process: incarnation::process_id() })
    }

    /// A forked child has the handles but not the thread.
    fn is_in_this_process(&self) -> bool {
        self.process == incarnation::process_id()
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        let Some((requests, thread)) = self.running.take() else { return };
        drop(requests);
        if !self.is_in_this_process() {
            std::mem::forget(thread);
        } else if self.table.wake.write(1).is_ok() && !is_current(&thread) {
            let _ = thread.join();
        }
    }
}

impl Table {
    fn run(&self, inbox: &Receiver<Sender<()>>) {
        INBOX.set(Some(inbox.clone()));
        loop {
            let _ = self.wake.read();
            match inbox.try_recv() {
                Ok(caller) => _ = caller.send(()),
                Err(TryRecvError::Disconnected) => return,
                Err(TryRecvError::Empty) => self.round(),
            }
        }
    }

    /// Sleeps until a command or an event comes, and runs the handlers that are due.
    fn round(&self) {
        let now = Instant::now();
        let pause =
            |watch: &Arc<Watch>| lock(&watch.paused_until).as_ref()?.checked_duration_since(now);
        let (active, timeout) = {
            let watches = lock(&self.watches);
            let active = watches.values().filter(|watch| pause(watch).is_none());
            (active.cloned().collect::<Vec<_>>(), watches.values().filter_map(pause).min())
        };
        let interest = |event| match event {
            Event::Readable => PollFlags::POLLIN,
            Event::HangUp => PollFlags::from_bits_retain(libc::POLLRDHUP),
        };
        let mut descriptors: Vec<_> = active
            .iter()
            .map(|watch| PollFd::new(watch.source.as_fd(), interest(watch.event)))
            .chain([PollFd::new(self.wake.as_fd(), PollFlags::POLLIN)])
            .collect();
        // SAFETY: the thread only waits for its descriptors.
        unsafe {
            threads::while_asleep(|| {
                while ppoll(&mut descriptors, timeout.map(Into::into), None) == Err(Errno::EINTR) {}
            })
        };
        for (watch, descriptor) in active.iter().zip(&descriptors) {
            // nix has no name for POLLRDHUP, and reports flags that it cannot name as `None`.
            if descriptor.any().unwrap_or(true) && lock(&self.watches).contains_key(&watch.id) {
                let pause = Some(lock(&watch.handler)()).filter(|pause| !pause.is_zero());
                *lock(&watch.paused_until) = pause.map(|pause| Instant::now() + pause);
                if matches!(watch.event, Event::HangUp) {
                    lock(&self.watches).remove(&watch.id);
                }
            }
        }
    }
}
