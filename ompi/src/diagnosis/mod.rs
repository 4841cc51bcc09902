//! A rank's part in explaining its job: which call it is in, what it waits for (`standing`,
//! `words`), where its time goes (`recorder`), and whether it uses MPI rightly (`check`).
//!
//! Only the call's name is always kept. The rest costs nothing until a call sleeps, or `mpirun`
//! was given `--check`, `--profile` or `--timeline`.

mod check;
mod recorder;
mod standing;
mod words;

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use opal::buffer::Buffer;
use opal::datatype::Datatype;
use opal::mca::Settings;

pub(crate) use check::{Share, Terms};
pub(crate) use standing::{Sleepers, answer_surveys};

use crate::Result;
use crate::engine::{Engine, Inside, State};
use recorder::Recorder;

/// A call's name in the standard. It is one word wide, so that keeping it takes one store.
pub type CallName = &'static &'static str;

/// The call that has the engine.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub name: CallName,
    /// When it began, if calls are recorded.
    began: Option<Instant>,
    /// Whether it is a collective that has yet to be checked against the other members' calls.
    unchecked: bool,
}

impl Call {
    pub fn named(name: CallName) -> Self {
        Self { name, began: None, unchecked: false }
    }
}

/// What a process keeps if its calls are observed.
pub(crate) struct Observer {
    recorder: Option<Recorder>,
    /// How many checks of collectives are under way.
    verdicts: usize,
}

// Buffers are made outside the engine too.
static OBSERVED: AtomicBool = AtomicBool::new(false);
static CHECKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The size of the largest buffer of this thread's call.
    static BYTES: Cell<usize> = const { Cell::new(0) };
}

/// As [`Buffer::typed`], for memory that the program names in a call.
///
/// # Safety
/// As for [`Buffer::typed`].
#[inline(always)]
pub unsafe fn program_buffer(base: *mut u8, count: usize, datatype: &Datatype) -> Buffer {
    if OBSERVED.load(Relaxed) {
        std::hint::cold_path();
        count_bytes(count * datatype.size());
        if CHECKED.load(Relaxed) {
            // SAFETY: the caller's promise.
            return unsafe { Buffer::keeping_type(base, count, datatype) };
        }
    }
    // SAFETY: the caller's promise.
    unsafe { Buffer::typed(base, count, datatype) }
}

/// Notes that the call which this thread is making names a buffer of this size.
#[inline]
pub fn count_bytes(len: usize) {
    if OBSERVED.load(Relaxed) {
        BYTES.set(BYTES.get().max(len));
    }
}

/// Undoes [`count_bytes`], for buffers that go to no call.
pub(crate) fn forget_bytes() {
    BYTES.take();
}

impl Engine {
    /// From now on, observes what the parameters ask for.
    pub(crate) fn observe(&self, settings: &Settings) {
        let recorder = self.client.is_heard().then(|| Recorder::new(settings)).flatten();
        if recorder.is_some() || settings.mpi_check {
            OBSERVED.store(true, Relaxed);
            CHECKED.store(settings.mpi_check, Relaxed);
            self.state.disable_fast_path();
            self.enter().observer = Some(Box::new(Observer { recorder, verdicts: 0 }));
        }
    }

    /// As [`Engine::enter`], for a call that is named in reports but is not observed.
    #[inline(always)]
    pub fn enter_as(&self, name: CallName) -> Inside<'_> {
        let mut inside = self.enter();
        inside.call.name = name;
        inside
    }
}

impl State {
    /// Whether buffers must be made by [`program_buffer`].
    #[inline(always)]
    pub fn is_observed(&self) -> bool {
        self.observer.is_some()
    }

    /// Notes that the program has made this call. [`State::end_call`] must follow.
    #[inline(always)]
    pub fn begin_call(&mut self, name: CallName) {
        self.call.name = name;
        if self.is_observed() {
            self.begin_observed_call();
        }
    }

    /// Notes that the call returns.
    #[inline(always)]
    pub fn end_call(&mut self) {
        if self.is_observed() {
            self.end_observed_call();
        }
    }

    #[cold]
    #[inline(never)]
    fn begin_observed_call(&mut self) {
        self.call.unchecked = self.mtl.is_checking() && check::is_collective(self.call.name);
        self.call.began = Some(Instant::now());
    }

    #[cold]
    #[inline(never)]
    fn end_observed_call(&mut self) {
        let (Call { name, began, .. }, bytes) = (self.call, BYTES.take());
        self.call = Call::named(name);
        let recorder = self.observer.as_mut().and_then(|observer| observer.recorder.as_mut());
        if let Some(full) = recorder.zip(began).and_then(|(it, began)| it.add(name, began, bytes)) {
            self.client.note(full);
        }
        self.check_types();
    }
}

impl Inside<'_> {
    /// The last checks and the last notes, as the process leaves the job.
    pub(crate) fn end_observation(&mut self) -> Result<()> {
        if let Some(recorder) = self.observer.as_mut().and_then(|it| it.recorder.take()) {
            recorder.finish(self.routes()).for_each(|note| self.client.note(note));
        }
        if self.mtl.is_checking() { self.check_leftovers() } else { Ok(()) }
    }
}
