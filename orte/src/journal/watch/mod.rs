//! Sees each change that one host's ranks and their descendants make to files, before it happens.
//!
//! Each rank starts under a seccomp `filter`, which holds its calls that may change files. One
//! thread per rank takes the calls from the `listener`, works out their `effects` from what `/proc`
//! shows of the `caller`, has the `tracker` record them, and lets each call go on. `leases` let
//! most writes skip all that.

mod aliases;
mod caller;
mod effects;
mod filter;
mod leases;
mod listener;
mod mappings;
mod pending;
mod tracker;

use std::io;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::Pid;

use self::caller::Caller;
use self::effects::Effect;
#[cfg(target_arch = "x86_64")]
pub use self::filter::is_held;
pub use self::listener::Filter;
use self::listener::{Answer, Listener};
pub use self::tracker::Alarm;
use self::tracker::Tracker;
use super::copy;
use super::layout::Journal;
use super::log::{self, Writer};
use super::record::Record;
use super::recorder::Recorder;
use crate::proto::host::Setup;
use crate::util::lock;

/// How often the outcome of changes is recorded, while there are any.
const TICK: Duration = Duration::from_millis(50);
/// How long killed processes may take to end.
const LAST_PROCESS: Duration = Duration::from_secs(2);

enum State {
    Tracking(Box<Tracker>),
    /// The launch is over, and every call of a remaining process gets this answer.
    Closed(Answer),
}

struct Shared {
    state: Mutex<State>,
    /// Wakes the thread that runs [`Shared::tick`] when the tracker is no longer idle.
    became_busy: Condvar,
    alarm: Box<dyn Fn(Alarm) + Send + Sync>,
}

/// Watches the changes to files that the ranks of one launch make on one host.
pub struct Watch {
    shared: Arc<Shared>,
    /// The filter, or the reason why files are not watched.
    filter: Result<Filter, String>,
    listeners: Vec<Arc<Listener>>,
    ranks: Vec<Caller>,
    /// The name of this host's logs in the journal.
    pub name: String,
}

impl Shared {
    /// Runs `work` on the tracker. Once the watch is closed, the error is the answer to all calls.
    fn track<T>(&self, work: impl FnOnce(&mut Tracker) -> T) -> Result<T, Answer> {
        match &mut *lock(&self.state) {
            State::Closed(answer) => Err(*answer),
            State::Tracking(tracker) => {
                let (was_idle, outcome) = (tracker.is_idle(), work(tracker));
                tracker.alarms.drain(..).for_each(&self.alarm);
                if was_idle && !tracker.is_idle() {
                    self.became_busy.notify_one();
                }
                Ok(outcome)
            }
        }
    }

    fn serve(&self, number: usize, listener: &Listener) {
        while let Some(libc::seccomp_notif { id, pid, data, .. }) = listener.next() {
            let caller = Caller(pid as i32);
            let answer = || match effects::of(caller, &data) {
                Ok(effects) if matches!(effects[..], [Effect::Attach]) => {
                    let table =
                        self.track(|tracker| tracker.attach(number, caller).ok()).ok().flatten();
                    let passed = table.and_then(|table| listener.pass(id, table.as_fd()).ok());
                    Ok(passed.map_or(Answer::Fail(Errno::EBADF), |it| Answer::Return(it.into())))
                }
                effects => {
                    self.track(|it| it.on_call(number, caller, (data.nr, data.args[0]), effects))
                }
            };
            // A call that is never answered would hang the job.
            let answer = catch_unwind(AssertUnwindSafe(answer)).unwrap_or_else(|_| {
                let failure = Err(io::Error::other("the watcher has failed"));
                self.track(|it| it.on_call(number, caller, (data.nr, data.args[0]), failure))
            });
            listener.answer(id, answer.unwrap_or_else(|answer| answer));
        }
    }

    fn tick(&self) {
        let is_idle = |state: &mut State| matches!(state, State::Tracking(it) if it.is_idle());
        loop {
            drop(self.became_busy.wait_while(lock(&self.state), is_idle));
            std::thread::sleep(TICK);
            if self.track(Tracker::tick).is_err() {
                return;
            }
        }
    }
}

impl Watch {
    /// Starts a watch, whose threads call `alarm`.
    pub fn new(setup: &Setup, alarm: impl Fn(Alarm) + Send + Sync + 'static) -> io::Result<Self> {
        let (journal, name) = (Journal::of(setup.job.as_ref()), log::new_name()?);
        let writer = Writer::new(log::path_of(&journal, setup.epoch, &name), true);
        let tracker =
            Tracker::new(Recorder::new(journal, writer, setup.limit)?, name.clone(), setup.epoch);
        let state = Mutex::new(State::Tracking(Box::new(tracker)));
        let shared =
            Arc::new(Shared { state, became_busy: Condvar::new(), alarm: Box::new(alarm) });
        let filter = match setup.is_wanted {
            true => Filter::new().map_err(|error| error.to_string()),
            false => Err("sstore_base_watch_files is off".into()),
        };
        let ticker = Arc::clone(&shared);
        opal::sys::threads::spawn("skein-journal", move || ticker.tick())?;
        let this = Self { shared, filter, listeners: Vec::new(), ranks: Vec::new(), name };
        this.note_unwatched();
        Ok(this)
    }

    /// The filter that each new process must enter, or the reason why files are not watched.
    pub fn filter(&self) -> Result<&Filter, &str> {
        self.filter.as_ref().map_err(String::as_str)
    }

    /// Writes a record if files are not watched.
    fn note(&self, record: impl FnOnce(&str) -> Record) {
        if let Err(why) = &self.filter {
            let _ = self.shared.track(|tracker| tracker.announce(record(why)));
        }
    }

    fn note_unwatched(&self) {
        self.note(|why| Record::Unwatched { why: why.into() });
    }

    /// Notes that the ranks end without having run since the cut.
    pub fn note_still(&self) {
        self.note(|_| Record::Still);
    }

    /// Starts to serve the process that has entered the filter last. `process` is `None` if its
    /// `exec` has failed.
    pub fn adopt(&mut self, process: Option<Pid>) -> io::Result<()> {
        self.ranks.extend(process.map(|pid| Caller(pid.as_raw())));
        let Ok(filter) = &self.filter else { return Ok(()) };
        let (shared, number) = (Arc::clone(&self.shared), self.listeners.len());
        let listener = Arc::new(filter.listener()?);
        self.listeners.push(Arc::clone(&listener));
        opal::sys::threads::spawn("skein-watch", move || shared.serve(number, &listener)).map(drop)
    }

    /// Fails if the ranks hold files in a way that a snapshot of their processes cannot keep.
    pub fn require_saveable(&self) -> Result<(), String> {
        let check = |tracker: &mut Tracker| {
            let is_still = tracker.complete_ended();
            let Recorder { unlinked, journal, .. } = &mut tracker.recorder;
            aliases::require_none(unlinked, &self.ranks, &journal.job, is_still)
        };
        self.shared.track(check).unwrap_or(Ok(()))
    }

    /// Begins an epoch. Calling the returned closure makes the last epoch's changes durable.
    pub fn cut(&self, epoch: u64) -> impl FnOnce() -> io::Result<()> + Send + use<> {
        let dirty = self.shared.track(|tracker| tracker.cut(epoch));
        self.note_unwatched();
        move || copy::sync(dirty.unwrap_or_default())
    }

    /// Waits briefly for killed processes to end. Some kernels count one until `reap` has reaped it.
    pub fn await_end(&self, mut reap: impl FnMut()) {
        let deadline = Instant::now() + LAST_PROCESS;
        for listener in &self.listeners {
            while !listener.has_no_process(1) && Instant::now() < deadline {
                reap();
            }
        }
    }

    /// Seals the log. If the processes have been killed, none of them can change a file after this;
    /// otherwise those that are left run on unwatched. Returns false if the journal has a gap that
    /// could not be marked.
    pub fn close(self, are_killed: bool) -> bool {
        let answer = if are_killed { Answer::Fail(Errno::EROFS) } else { Answer::Proceed };
        let state = std::mem::replace(&mut *lock(&self.shared.state), State::Closed(answer));
        self.shared.became_busy.notify_one();
        let is_complete = match state {
            State::Tracking(tracker) => tracker.close(),
            State::Closed(_) => true,
        };
        let in_use = self.listeners.iter().filter(|it| !are_killed && !it.has_no_process(0));
        in_use.for_each(|it| it.serve_in_background());
        is_complete
    }
}
