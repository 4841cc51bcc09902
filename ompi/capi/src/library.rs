//! Tracks whether MPI is running, and holds the engine while it is. It knows no particular call.
//!
//! MPI_Init and the sessions share one hold on the engine. Giving that up is collective, so only
//! MPI_Finalize does, or else the process's exit.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::ThreadId;

use ompi::engine::Engine;

use ompi::core::CoreGuard;
use ompi::{Error, ErrorClass, Result};
use opal::sys::fork::Handler;

use crate::abi::Abi;
use crate::objects::{Mpi, Objects};
use crate::{engine, exit};

/// How far the program has come with MPI_Init and MPI_Finalize. It only ever moves forward.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Fresh,
    Starting,
    Running,
    Finalized,
}

struct Users {
    sessions: usize,
    /// The thread that took the hold on the engine, while there is one.
    holder: Option<ThreadId>,
}

struct Library {
    phase: AtomicU8,
    /// Whether the phase is `Running` or a session is open. It is false in a forked child.
    usable: AtomicBool,
    /// Whether this is a forked child of a process in which MPI was usable.
    inherited: AtomicBool,
    /// This lock is held while the phase or the number of sessions changes.
    users: Mutex<Users>,
}

static LIBRARY: Library = Library {
    phase: AtomicU8::new(Phase::Fresh as u8),
    usable: AtomicBool::new(false),
    inherited: AtomicBool::new(false),
    users: Mutex::new(Users { sessions: 0, holder: None }),
};

pub fn phase() -> Phase {
    // Pairs with the release in `start`.
    match LIBRARY.phase.load(Acquire) {
        0 => Phase::Fresh,
        1 => Phase::Starting,
        2 => Phase::Running,
        _ => Phase::Finalized,
    }
}

fn users() -> MutexGuard<'static, Users> {
    LIBRARY.users.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Users {
    /// Makes MPI usable. Users in different threads take turns, whatever level each asks for.
    fn add_user(&mut self, threaded: bool) -> Result<()> {
        if engine::is_forked_child() {
            return Err(Error::forked());
        }
        let thread = std::thread::current().id();
        if self.holder.is_none() {
            static FORK_HANDLER: OnceLock<Option<Handler>> = OnceLock::new();
            // SAFETY: the child's part only stores two flags.
            unsafe { engine::on_fork(&FORK_HANDLER, || close_to_child) }?;
            engine::hold()?;
            // SAFETY: MPI is not usable, so nobody reads the objects, and the lock keeps writers away.
            unsafe { Objects::reset() };
            self.holder = Some(thread);
        }
        if threaded || self.holder != Some(thread) {
            // SAFETY: MPI holds the engine.
            unsafe { engine::held() }.allow_threads();
        }
        LIBRARY.usable.store(true, Release);
        Ok(())
    }

    fn release(&mut self) -> Result<()> {
        engine::release()?;
        LIBRARY.usable.store(false, Release);
        self.holder = None;
        Ok(())
    }
}

/// Starts MPI for MPI_Init, which a process can try only once.
pub fn start(threaded: bool) -> Result<()> {
    let (fresh, starting) = (Phase::Fresh as u8, Phase::Starting as u8);
    if LIBRARY.phase.compare_exchange(fresh, starting, Acquire, Acquire).is_err() {
        return Err(Error::new(ErrorClass::Other, "MPI can be initialised only once"));
    }
    let mut users = users();
    users.add_user(threaded)?;
    LIBRARY.phase.store(Phase::Running as u8, Release);
    Ok(())
}

/// Fails outside the time from MPI_Init to MPI_Finalize.
pub fn check_world() -> Result<()> {
    if phase() == Phase::Running { Ok(()) } else { Err(not_running()) }
}

pub fn finalize() -> Result<()> {
    let mut users = users();
    check_world()?;
    if users.sessions == 0 {
        users.release()?;
    }
    LIBRARY.phase.store(Phase::Finalized as u8, Release);
    Ok(())
}

pub fn open_session(threaded: bool) -> Result<()> {
    let mut users = users();
    users.add_user(threaded)?;
    exit::watch()?;
    users.sessions += 1;
    Ok(())
}

pub fn close_session() {
    let mut users = users();
    users.sessions -= 1;
    let is_used = users.sessions > 0 || phase() == Phase::Running;
    LIBRARY.usable.store(is_used && !engine::is_forked_child(), Release);
}

/// Makes every call of a forked child take the slow path, where `fork` checks it.
fn close_to_child() {
    LIBRARY.inherited.store(LIBRARY.usable.swap(false, Release), Release);
}

/// Gives up the hold that sessions have kept, unless the program has not finished with MPI.
pub fn finalize_at_exit() -> Result<()> {
    let mut users = users();
    let finished = phase() == Phase::Finalized || phase() == Phase::Fresh && users.sessions == 0;
    if finished && users.holder.is_some() { users.release() } else { Ok(()) }
}

/// The engine, while MPI is usable in this process.
#[inline(always)]
pub fn running() -> Option<&'static Engine> {
    // Pairs with the release in `add_user`.
    if !LIBRARY.usable.load(Acquire) {
        return None;
    }
    // SAFETY: MPI holds the engine while it is usable.
    Some(unsafe { engine::held() })
}

#[cold]
#[inline(never)]
fn not_running() -> Error {
    let when = if phase() == Phase::Finalized { "after MPI_Finalize" } else { "before MPI_Init" };
    Error::new(ErrorClass::Other, format_args!("called {when}"))
}

/// The engine that a forked child has inherited. In any other process this fails.
#[cold]
#[inline(never)]
pub fn inherited() -> Result<&'static Engine> {
    let engine = engine::live().filter(|_| LIBRARY.inherited.load(Acquire));
    engine.ok_or_else(not_running)
}

/// The engine, without entering it.
#[inline(always)]
pub fn engine() -> Result<&'static Engine> {
    running().map_or_else(inherited, Ok)
}

/// The engine, if it can be entered at once.
#[inline(always)]
pub fn try_enter() -> Option<CoreGuard<'static>> {
    running()?.try_enter()
}

/// Enters the engine for work that does not communicate, which a forked child may do too.
#[inline(always)]
pub fn enter(abi: Abi) -> Result<Mpi> {
    let core = engine()?.enter();
    // SAFETY: MPI is usable, or was so when this process was forked, so `add_user` has made the objects.
    Ok(unsafe { Mpi::new(core, abi) })
}
