//! The one PE of a C program, and the objects that go with it. It knows no call.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use opal::sys::fork::Handler;
use oshmem::engine::{Checked, Misuse, Pe, Statics, Team, Teams};

use super::constants::SHMEM_THREAD_MULTIPLE;
use super::contexts::Ctx;
use super::handles::Handles;
use crate::engine;

pub struct Shmem {
    pub pe: Pe,
    pub predefined: Teams,
    pub teams: Handles<Team>,
    pub contexts: Handles<Ctx>,
    pub thread_level: i32,
}

const FRESH: u8 = 0;
const STARTING: u8 = 1;
const RUNNING: u8 = 2;
const FINALIZED: u8 = 3;
/// This process is a forked child of the PE.
const FORKED: u8 = 4;

struct Library {
    /// The phase only ever moves forward.
    phase: AtomicU8,
    /// Written once, while the phase is `STARTING`. It is never dropped, so the heap stays readable.
    shmem: UnsafeCell<MaybeUninit<Shmem>>,
}

// SAFETY: threads use the PE at once only if the engine was told to allow that.
unsafe impl Sync for Library {}

static LIBRARY: Library =
    Library { phase: AtomicU8::new(FRESH), shmem: UnsafeCell::new(MaybeUninit::uninit()) };

/// Joins the job. This can be tried only once.
pub fn start(thread_level: i32) -> Checked<&'static Shmem> {
    match LIBRARY.phase.compare_exchange(FRESH, STARTING, Acquire, Acquire) {
        Ok(_) => {}
        Err(FORKED) => return Err(not_running()),
        Err(_) => return Err(Misuse::new("", "OpenSHMEM can be initialised only once")),
    }
    if engine::live().is_none() {
        oshmem::engine::prepare();
    }
    let engine = engine::hold()?;
    // SAFETY: the library's own statics are not the main program's, and C has no references.
    let pe = unsafe { Pe::start(engine, Statics::Symmetric) }?;
    let predefined = Teams::new(&pe)?;
    if thread_level == SHMEM_THREAD_MULTIPLE {
        engine.allow_threads();
    }
    let shmem =
        Shmem { pe, predefined, teams: Handles::new(), contexts: Handles::new(), thread_level };
    // SAFETY: this thread alone moved the phase to `STARTING`, in which nobody reads the state.
    unsafe { LIBRARY.shmem.get().write(MaybeUninit::new(shmem)) };
    // SAFETY: the child only makes a store.
    let at_fork = unsafe { Handler::new(|| || LIBRARY.phase.store(FORKED, Release)) };
    at_fork.map_err(|_| Misuse::new("", "there is no memory for a fork handler"))?.keep();
    LIBRARY.phase.store(RUNNING, Release);
    running()
}

/// Leaves the job, unless that was done before or this is a forked child.
pub fn finalize() -> Checked<()> {
    if LIBRARY.phase.load(Relaxed) >= FINALIZED {
        return Ok(());
    }
    running()?.pe.finalize()?;
    LIBRARY.phase.store(FINALIZED, Release);
    Ok(engine::release()?)
}

#[inline(always)]
pub fn running() -> Checked<&'static Shmem> {
    up_to(RUNNING)
}

/// Frees something with `free`. A forked child's exit handlers and destructors make such calls,
/// and there they do nothing.
pub fn release(free: impl FnOnce(&Shmem) -> Checked<()>) -> Checked<()> {
    if LIBRARY.phase.load(Relaxed) == FORKED { Ok(()) } else { free(running()?) }
}

/// The state, for the queries that programs also ask after `shmem_finalize`, and in forked
/// children.
#[inline(always)]
pub fn started() -> Checked<&'static Shmem> {
    up_to(FORKED)
}

#[inline(always)]
fn up_to(last: u8) -> Checked<&'static Shmem> {
    // Pairs with the release in `start`.
    if !(RUNNING..=last).contains(&LIBRARY.phase.load(Acquire)) {
        return Err(not_running());
    }
    // SAFETY: the state was set before the phase became `RUNNING`, and is not written again.
    Ok(unsafe { (*LIBRARY.shmem.get()).assume_init_ref() })
}

#[cold]
#[inline(never)]
fn not_running() -> Box<Misuse> {
    match LIBRARY.phase.load(Relaxed) {
        FORKED => Misuse::new("", "called in a forked child; only its parent is a PE"),
        FINALIZED => Misuse::new("", "called after shmem_finalize"),
        _ => Misuse::new("", "called before shmem_init"),
    }
}
