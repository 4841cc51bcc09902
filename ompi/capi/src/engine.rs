//! The one engine of a C program, which MPI and OpenSHMEM share. The first of them to be
//! initialised starts the engine, and the last to be finalised ends it. This module also detaches
//! the engine in a forked child. It knows no ABI, handle or call.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock, PoisonError};

use ompi::engine::Engine;
use ompi::{Error, ErrorClass, Result};
use opal::sys::fork::Handler;

struct Shared {
    users: Mutex<u32>,
    is_live: AtomicBool,
    /// The engine is written only while it has no users, and is never dropped.
    engine: UnsafeCell<MaybeUninit<Engine>>,
}

// SAFETY: the program lets one thread at a time enter the engine, unless the engine was told to
// allow more. Other threads only read the job's description, which never changes, or abort.
unsafe impl Sync for Shared {}

static SHARED: Shared = Shared {
    users: Mutex::new(0),
    is_live: AtomicBool::new(false),
    engine: UnsafeCell::new(MaybeUninit::uninit()),
};

/// Becomes a user of the engine. The reference is good until the caller's [`release`].
pub fn hold() -> Result<&'static Engine> {
    if is_forked_child() {
        return Err(Error::forked());
    }
    static FORK_HANDLER: OnceLock<Option<Handler>> = OnceLock::new();
    // SAFETY: the child's part takes no lock and does not panic.
    unsafe { on_fork(&FORK_HANDLER, prepare_fork) }?;
    let mut users = SHARED.users.lock().unwrap_or_else(PoisonError::into_inner);
    if *users == 0 {
        // SAFETY: a C program is responsible for following MPI's rules.
        let engine = MaybeUninit::new(unsafe { Engine::start() }?);
        // SAFETY: the engine has no users, and the lock keeps new ones away.
        unsafe { SHARED.engine.get().write(engine) };
        SHARED.is_live.store(true, Release);
    }
    *users += 1;
    // SAFETY: the caller is now a user.
    Ok(unsafe { held() })
}

/// Registers a fork handler, unless `slot` holds one already.
///
/// # Safety
/// `prepare` must keep the rules of [`Handler::new`].
pub unsafe fn on_fork(slot: &OnceLock<Option<Handler>>, prepare: fn() -> fn()) -> Result<()> {
    // SAFETY: the caller guarantees what `Handler::new` asks for.
    let handler = slot.get_or_init(|| unsafe { Handler::new(prepare) }.ok());
    let failed = || Error::new(ErrorClass::NoMem, "cannot register a fork handler");
    handler.as_ref().map(drop).ok_or_else(failed)
}

static IS_CHILD: AtomicBool = AtomicBool::new(false);
static IS_EXITING_CHILD: AtomicBool = AtomicBool::new(false);

/// Notices that the process exits: `exit` drops the calling thread's variables before it runs any
/// exit handler.
struct ExitWatch;

impl Drop for ExitWatch {
    fn drop(&mut self) {
        IS_EXITING_CHILD.store(is_forked_child(), Relaxed);
    }
}

/// Runs in the parent before each `fork`, and gives the child's part.
fn prepare_fork() -> fn() {
    thread_local! {
        static EXIT_WATCH: ExitWatch = const { ExitWatch };
    }
    // The first use of the variable takes the loader's lock, so the child must not be the one to do it.
    let _ = EXIT_WATCH.try_with(|_| ());
    || {
        if let Some(engine) = live() {
            IS_CHILD.store(true, Relaxed);
            // SAFETY: this is the child's only thread, and the `fork` module guards its later calls.
            unsafe { engine.detach_after_fork() };
        }
    }
}

/// Whether this process was forked while the engine was running.
pub fn is_forked_child() -> bool {
    IS_CHILD.load(Relaxed)
}

/// Whether this is a forked child that has called `exit`.
pub fn is_exiting_child() -> bool {
    IS_EXITING_CHILD.load(Relaxed)
}

/// Undoes one [`hold`]. In a forked child this does nothing.
pub fn release() -> Result<()> {
    if is_forked_child() {
        return Ok(());
    }
    let mut users = SHARED.users.lock().unwrap_or_else(PoisonError::into_inner);
    if let (1, Some(engine)) = (*users, live()) {
        engine.finalize()?;
        SHARED.is_live.store(false, Release);
    }
    *users -= 1;
    Ok(())
}

/// # Safety
/// The engine must have a user.
#[inline(always)]
pub unsafe fn held() -> &'static Engine {
    // SAFETY: the first user wrote the engine.
    unsafe { (*SHARED.engine.get()).assume_init_ref() }
}

/// The engine, if it has a user.
pub fn live() -> Option<&'static Engine> {
    // SAFETY: the flag is set only while the engine has a user. This load pairs with the release in
    // `hold`.
    SHARED.is_live.load(Acquire).then(|| unsafe { held() })
}
