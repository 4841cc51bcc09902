//! The thread that learns when watched memory loses its pages. All caches of a process share it,
//! since a mapping can have only one watcher.
//!
//! A thread that unmaps watched memory sleeps, with whatever locks it holds, until this one has
//! read the report. So this one takes no lock, and neither allocates nor frees, while it watches.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Once, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::journal::Journal;
use super::unreported::{self, DESCRIPTOR};
use crate::sys::lock;
use crate::sys::placed::Pages;
use crate::sys::registry::{Entry, Held, Resource};
use crate::sys::userfaultfd::{Report, Userfaultfd};
use crate::sys::{incarnation, maps, threads};

/// Set in the child of a `fork`, which has neither the thread nor the watches.
static FORKED: AtomicBool = AtomicBool::new(false);

/// Closes the userfaultfd in a forked child. A child that kept it would keep the parent's watches
/// alive after the thread that reads their reports has ended.
extern "C" fn in_child() {
    FORKED.store(true, SeqCst);
    let descriptor = DESCRIPTOR.swap(-1, SeqCst);
    if descriptor >= 0 {
        // SAFETY: its last owner is a thread that the child lacks, so nothing closes it again, and
        // `FORKED` stops every use.
        unsafe { libc::close(descriptor) };
    }
}

struct Shared {
    journal: Journal,
    /// True while the thread reads reports.
    reading: AtomicBool,
    stop: Held<EventFd>,
}

/// The running thread. Dropping this ends it, and every watch.
pub(super) struct Monitor {
    // The fields are dropped in this order, so that the thread is the one to close the descriptor.
    probe: Pages,
    _listed: Entry,
    reports: Arc<Userfaultfd>,
    reader: Reader,
    incarnation: u32,
}

/// How far a cache has applied the changes.
#[derive(Default)]
pub(super) struct Cursor {
    journal: u64,
    unreported: u64,
}

struct Reader {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Monitor {
    /// The process's monitor, which is started if there is none.
    pub fn get() -> io::Result<Arc<Self>> {
        static CURRENT: Mutex<Weak<Monitor>> = Mutex::new(Weak::new());
        if FORKED.load(SeqCst) {
            return Err(io::Error::other("this process is a fork of a rank"));
        }
        let mut current = lock(&CURRENT);
        match current.upgrade() {
            Some(monitor) if monitor.incarnation == incarnation::count() => return Ok(monitor),
            // A restored process has the old thread, which has nothing to watch.
            Some(old) => _ = old.reader.shared.stop.write(1),
            None => {}
        }
        let monitor = Arc::new(Self::start()?);
        *current = Arc::downgrade(&monitor);
        Ok(monitor)
    }

    fn start() -> io::Result<Self> {
        static AT_FORK: Once = Once::new();
        // SAFETY: the handler does only what a signal handler may.
        AT_FORK.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });

        let reports = Arc::new(Userfaultfd::open()?);
        // SAFETY: the caller holds the lock on the current monitor.
        unsafe { unreported::start() }?;
        let descriptor = reports.as_fd().as_raw_fd();
        let probe = Pages::reserve(maps::page_size())?;
        let stop = Held::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let shared = Arc::new(Shared { journal: Journal::new(), reading: false.into(), stop });

        let theirs = (Arc::clone(&reports), Arc::clone(&shared));
        let thread = threads::spawn("skein-rcache", move || run(theirs.0, &theirs.1))?;
        let reader = Reader { shared, thread: Some(thread) };
        DESCRIPTOR.store(descriptor, SeqCst);
        let _listed = Entry::new(Resource::Descriptor(descriptor));
        let monitor = Self { probe, _listed, reports, reader, incarnation: incarnation::count() };

        // A thread allocates as it starts, so nothing is watched until it has.
        let Reader { shared, thread } = &monitor.reader;
        while !shared.reading.load(SeqCst) && !thread.as_ref().is_some_and(JoinHandle::is_finished)
        {
            thread::sleep(Duration::from_micros(20));
        }
        monitor.reports.watch(&monitor.probe.range())?;
        Ok(monitor)
    }

    /// Gives `changed` the ranges that have lost their pages since `cursor`. That includes those of
    /// every call which has returned. False if changes may have gone unseen.
    #[inline]
    pub fn changes(&self, cursor: &mut Cursor, mut changed: impl FnMut(Range<usize>)) -> bool {
        if FORKED.load(SeqCst) {
            return false;
        }
        let unreported = unreported::changes();
        if std::mem::replace(&mut cursor.unreported, unreported) != unreported {
            changed(0..usize::MAX);
        }
        self.reader.shared.journal.read(&mut cursor.journal, changed);
        self.reader.shared.reading.load(SeqCst)
    }

    /// Whether the next [`Monitor::changes`] also covers the calls that have not yet returned.
    /// This is a system call.
    pub fn all_reports_read(&self) -> bool {
        !FORKED.load(SeqCst) && self.reports.all_reports_read(&self.probe.range())
    }

    /// Watches `pages`. False if they could change unseen.
    pub fn watch(&self, pages: &Range<usize>) -> bool {
        // Whole mappings are watched. Watching a part would split one, and `mremap` of it would fail.
        maps::private_anonymous(pages).is_some_and(|whole| self.reports.watch(&whole).is_ok())
    }
}

fn run(reports: Arc<Userfaultfd>, shared: &Shared) {
    let mut room = [Report::default(); 16];
    let watch = || {
        shared.reading.store(true, SeqCst);
        while shared.reading.load(SeqCst) {
            let mut sources =
                [reports.as_fd(), shared.stop.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            if poll(&mut sources, PollTimeout::NONE).is_err() {
                continue;
            }
            if sources[1].any() == Some(true) {
                shared.reading.store(false, SeqCst);
            }
            // The read lets the unmapping thread go on, so readers of the journal must be waiting
            // by then.
            shared.journal.write(|| {
                let read = reports.read(&mut room);
                read.inspect_err(|_| shared.reading.store(false, SeqCst))
                    .unwrap_or_default()
                    .iter()
                    .map(Report::range)
            });
        }
    };
    // SAFETY: the loop only reads reports into memory that exists already.
    unsafe { threads::while_asleep(watch) };
    _ = DESCRIPTOR.compare_exchange(reports.as_fd().as_raw_fd(), -1, SeqCst, SeqCst);
    // This closes the descriptor before the thread frees anything.
    drop(reports);
}

impl Drop for Reader {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if !FORKED.load(SeqCst) && self.shared.stop.write(1).is_ok() {
            _ = thread.join();
        } else {
            std::mem::forget(thread);
        }
    }
}
