//! MPI's use of the engine, and the objects that go with it. It knows no call.
//!
//! MPI_Init and the sessions share one hold on the engine. Giving that up is collective, so only
//! MPI_Finalize does, or else the process's exit.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::ThreadId;

use ompi::engine::{CallName, Engine, Inside};
use ompi::{Error, ErrorClass, Result};

use crate::abi::Abi;
use crate::objects::Objects;
use crate::prelude::Owner;
use crate::{fork, raise};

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
    /// Held while either changes.
    users: Mutex<Users>,
    /// Written with each new hold, and never dropped.
    /// Reached only through an `Mpi`, so whatever guards the engine guards these too.
    objects: UnsafeCell<MaybeUninit<Objects>>,
}

// SAFETY: one thread at a time has an `Mpi`.
unsafe impl Sync for Library {}

static LIBRARY: Library = Library {
    phase: AtomicU8::new(Phase::Fresh as u8),
    usable: AtomicBool::new(false),
    inherited: AtomicBool::new(false),
    users: Mutex::new(Users { sessions: 0, holder: None }),
    objects: UnsafeCell::new(MaybeUninit::uninit()),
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
    fn admit(&mut self, threaded: bool) -> Result<()> {
        if fork::is_child() {
            return Err(Error::forked());
        }
        let thread = std::thread::current().id();
        if self.holder.is_none() {
            crate::engine::hold()?;
            // SAFETY: MPI is not usable, so nobody reads the objects, and the lock keeps writers away.
            unsafe { LIBRARY.objects.get().write(MaybeUninit::new(Objects::new())) };
            self.holder = Some(thread);
        }
        if threaded || self.holder != Some(thread) {
            // SAFETY: MPI holds the engine.
            unsafe { crate::engine::held() }.allow_threads();
        }
        LIBRARY.usable.store(true, Release);
        Ok(())
    }

    fn release(&mut self) -> Result<()> {
        crate::engine::release()?;
        LIBRARY.usable.store(false, Release);
        self.holder = None;
        Ok(())
    }
}

/// Does MPI_Init. This can be tried only once.
pub fn start(threaded: bool) -> Result<()> {
    let (fresh, starting) = (Phase::Fresh as u8, Phase::Starting as u8);
    if LIBRARY.phase.compare_exchange(fresh, starting, Acquire, Acquire).is_err() {
        return Err(Error::new(ErrorClass::Other, "MPI can be initialised only once"));
    }
    let mut users = users();
    users.admit(threaded)?;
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
    users.admit(threaded)?;
    crate::exit::watch()?;
    users.sessions += 1;
    Ok(())
}

pub fn close_session() {
    let mut users = users();
    users.sessions -= 1;
    let is_used = users.sessions > 0 || phase() == Phase::Running;
    LIBRARY.usable.store(is_used && !fork::is_child(), Release);
}

/// Sends all calls of a forked child the slow way, where they are checked.
pub fn close_to_child() {
    LIBRARY.inherited.store(LIBRARY.usable.swap(false, Release), Release);
}

/// Gives up the hold that sessions have kept, unless the program has not finished with MPI.
pub fn finalize_at_exit() {
    let mut users = users();
    let finished = phase() == Phase::Finalized || phase() == Phase::Fresh && users.sessions == 0;
    if finished
        && users.holder.is_some()
        && let Err(error) = users.release()
    {
        raise::abort(1, "leaving the job at exit failed", format_args!(": {error}"));
    }
}

#[inline(always)]
fn running() -> Option<&'static Engine> {
    // Pairs with the release in `admit`.
    if !LIBRARY.usable.load(Acquire) {
        return None;
    }
    // SAFETY: MPI holds the engine while it is usable.
    Some(unsafe { crate::engine::held() })
}

#[cold]
#[inline(never)]
fn not_running() -> Error {
    let when = if phase() == Phase::Finalized { "after MPI_Finalize" } else { "before MPI_Init" };
    Error::new(ErrorClass::Other, format_args!("called {when}"))
}

/// The engine of a forked child.
#[cold]
#[inline(never)]
fn inherited() -> Result<&'static Engine> {
    let engine = crate::engine::live().filter(|_| LIBRARY.inherited.load(Acquire));
    engine.ok_or_else(not_running)
}

/// Fails unless this is a forked child that may make `call` on the object `handle`.
#[cold]
#[inline(never)]
fn admit_child(abi: Abi, call: CallName, handle: u32) -> Result<()> {
    fork::admit(&Mpi { inside: inherited()?.enter(), abi }, call, Owner::from_raw(abi, handle))
}

/// The engine, without entering it.
#[inline(always)]
pub fn engine() -> Result<&'static Engine> {
    running().map_or_else(inherited, Ok)
}

/// The engine, if it can be entered at once.
#[inline(always)]
pub fn try_enter() -> Option<Inside<'static>> {
    running()?.try_enter()
}

/// A call's hold on the engine and on the objects.
pub struct Mpi {
    inside: Inside<'static>,
    /// The ABI through which the call came.
    pub abi: Abi,
}

impl Mpi {
    /// Enters for one of the program's calls, whose communicator, window or file is `handle`.
    #[inline(always)]
    pub fn enter_for(abi: Abi, call: CallName, handle: u32) -> Result<Self> {
        if running().is_none() {
            admit_child(abi, call, handle)?;
        }
        // SAFETY: either MPI is usable or the child has inherited the engine.
        Ok(Self { inside: unsafe { crate::engine::held() }.enter(), abi })
    }

    /// Enters for work that does not communicate, which a forked child may do too.
    #[inline(always)]
    pub fn enter(abi: Abi) -> Result<Self> {
        Ok(Self { inside: engine()?.enter(), abi })
    }

    #[inline(always)]
    fn objects_pointer(&self) -> *mut Objects {
        LIBRARY.objects.get().cast()
    }

    #[inline(always)]
    pub fn objects(&self) -> &Objects {
        // SAFETY: they were set before any `Mpi` was made. Only one is inside at a time, and going
        // outside needs it unborrowed.
        unsafe { &*self.objects_pointer() }
    }

    #[inline(always)]
    pub fn objects_mut(&mut self) -> &mut Objects {
        // SAFETY: as in `objects`.
        unsafe { &mut *self.objects_pointer() }
    }
}

impl Deref for Mpi {
    type Target = Inside<'static>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.inside
    }
}

impl DerefMut for Mpi {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.inside
    }
}
