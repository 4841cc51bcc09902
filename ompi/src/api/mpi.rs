//! The start and end of MPI in a Rust program, the one way into the core, and the timers.

use std::cell::Cell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::Comm;
use crate::core::{CallName, Core, CoreGuard, OnLostLink};
use crate::engine::Engine;
use crate::pt2pt::{self, Attachment, Holder};
use crate::request::CommId;
use crate::{Error, ErrorClass, Result, diagnosis};

/// The status with which Rust ends a program that panics.
pub(super) const PANICKED: i32 = 101;

/// This process's handle to MPI. Everything that communicates borrows from it.
///
/// Dropping it finalizes, which waits for every rank; dropping it in a panic ends the job. It may
/// move to another thread, but threads cannot share it. In a forked child, dropping it or
/// anything that borrows from it does nothing, and a call that communicates ends the child.
pub struct Mpi {
    engine: &'static Engine,
    in_call: Cell<bool>,
    finalized: bool,
}

// SAFETY: an engine may move between threads, and every other reference to it moves with this one.
unsafe impl Send for Mpi {}

/// Joins the job that started this process, or starts a job of one rank. A second call fails.
///
/// A rank that returns early drops its [`Mpi`], and so waits for ranks that may be waiting for it.
/// [`run`] ends the job instead.
///
/// ```
/// let mpi = ompi::init()?;
/// let start = ompi::wtime();
/// mpi.world().barrier()?;
/// println!("{} waited for {} s", mpi.processor_name(), ompi::wtime() - start);
/// mpi.finalize()?;
/// # Ok::<(), ompi::Error>(())
/// ```
pub fn init() -> Result<Mpi> {
    static STARTED: AtomicBool = AtomicBool::new(false);
    if STARTED.swap(true, Ordering::Relaxed) {
        let why = "MPI was started before in this process; start it once, and pass `Mpi` around";
        return Err(Error::new(ErrorClass::Other, why));
    }
    // SAFETY: the types and checks of this API keep the engine's rules.
    let engine = &*Box::leak(Box::new(unsafe { Engine::start() }?));
    engine.core.refuse_forked_children().map_err(|error| {
        Error::new(ErrorClass::NoMem, format_args!("cannot register a fork handler: {error}"))
    })?;
    let unlimited = Attachment { address: 0, size: None };
    pt2pt::attach_buffer(&mut engine.enter(), Holder::Process, unlimited)?;
    engine.enter().on_lost_link(OnLostLink::ReturnErrors);
    Ok(Mpi { engine, in_call: Cell::new(false), finalized: false })
}

/// Starts MPI, runs `program` with the communicator of all ranks, and finalizes.
///
/// If `program` fails on any rank, the whole job ends with status 1 and that error's text.
///
/// ```
/// let size = ompi::run(|world| Ok(world.size()))?;
/// assert!(size >= 1);
/// # Ok::<(), ompi::Error>(())
/// ```
pub fn run<T>(program: impl FnOnce(&Comm) -> Result<T, Box<dyn std::error::Error>>) -> Result<T> {
    let mpi = init()?;
    let value = program(&mpi.world()).unwrap_or_else(|error| match error.downcast_ref::<Error>() {
        Some(lost) if lost.class() == ErrorClass::ProcAborted => mpi.engine.end_job(lost),
        _ => mpi.abort(1, error),
    });
    mpi.finalize().map(|()| value)
}

impl Mpi {
    /// The communicator of all ranks.
    pub fn world(&self) -> Comm<'_> {
        Comm::new(self, CommId::WORLD)
    }

    /// The communicator of this rank alone.
    pub fn alone(&self) -> Comm<'_> {
        Comm::new(self, CommId::SELF)
    }

    /// The name of this host.
    pub fn processor_name(&self) -> &str {
        self.engine.job().hostname()
    }

    /// Ends every rank. `mpirun` prints `cause` and exits with `code`.
    pub fn abort(&self, code: i32, cause: impl fmt::Display) -> ! {
        let rank = self.engine.job().name().rank;
        self.engine.abort(code, &format!("rank {rank} ends the job: {cause}"))
    }

    /// Leaves the job once every rank has called this. Unlike a drop, it reports a failure.
    pub fn finalize(mut self) -> Result<()> {
        self.finalized = true;
        if self.is_forked() { Ok(()) } else { self.engine.finalize() }
    }

    /// Runs `work` holding the core. Convert arguments first, since that may run the program's
    /// code.
    ///
    /// A panic ends the job, since unwinding would free buffers that peers are still copying.
    #[inline(always)]
    pub(super) fn call<R>(&self, work: impl FnOnce(&mut CoreGuard) -> R) -> R {
        struct Unwinding<'a>(&'a Mpi);
        impl Drop for Unwinding<'_> {
            fn drop(&mut self) {
                self.0.abort(PANICKED, "it panicked inside an MPI call")
            }
        }
        if self.in_call.replace(true) {
            self.abort(1, "a reduction's function called MPI, which it must not");
        }
        let unwinding = Unwinding(self);
        let result = work(&mut self.engine.enter());
        std::mem::forget(unwinding);
        self.in_call.set(false);
        result
    }

    /// Reads a communicator's record, which a forked child may do too.
    #[inline(always)]
    pub(super) fn read_comm<R>(&self, id: CommId, read: impl FnOnce(&crate::core::Comm) -> R) -> R {
        let read = |core: &Core| read(core.comm(id).expect("only a drop frees it"));
        match self.is_forked() {
            // SAFETY: the program's code never runs while the core is held, and only this thread's
            // calls change communicators.
            true => read(unsafe { self.engine.core.inherited() }),
            false => self.call(|core| read(core)),
        }
    }

    /// Does [`Mpi::call`] for work that may communicate or wait. Reports call that work `name`.
    #[inline(always)]
    pub(super) fn call_as<R>(&self, name: CallName, work: impl FnOnce(&mut CoreGuard) -> R) -> R {
        self.call(
            #[inline(always)]
            |core| {
                diagnosis::begin_call(core, name);
                let result = work(core);
                diagnosis::end_call(core);
                result
            },
        )
    }

    /// Does [`Mpi::call_as`] for a method that cannot return an error, so that one ends the job.
    pub(super) fn call_or_end_job<R>(
        &self,
        name: CallName,
        work: impl FnOnce(&mut CoreGuard) -> Result<R>,
    ) -> R {
        self.call_as(name, work).unwrap_or_else(|error| self.engine.end_job(&error))
    }
}

/// What the `oshmem` crate builds on.
#[doc(hidden)]
impl Mpi {
    /// Whether this process is a forked child of the rank. A drop there must do nothing.
    #[inline(always)]
    pub fn is_forked(&self) -> bool {
        self.engine.core.is_refused()
    }

    /// # Safety
    /// The engine may be used only by the thread that has `self`, until that is finalized, and by
    /// the rules of [`Engine::start`].
    pub unsafe fn engine(&self) -> &'static Engine {
        self.engine
    }

    /// Returns a second handle to the same MPI, whose drop does nothing.
    ///
    /// # Safety
    /// The rules of [`Mpi::engine`] apply.
    pub unsafe fn alias(&self) -> Self {
        Self { engine: self.engine, in_call: self.in_call.clone(), finalized: true }
    }

    /// Wraps a communicator that the caller frees.
    ///
    /// # Safety
    /// The communicator must exist for as long as the result is used, which must not be dropped.
    pub unsafe fn borrow_comm(&self, id: CommId) -> ManuallyDrop<Comm<'_>> {
        ManuallyDrop::new(Comm::new(self, id))
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        if self.finalized || self.is_forked() {
            return;
        }
        if std::thread::panicking() {
            self.abort(PANICKED, "it panicked");
        }
        if let Err(error) = self.engine.finalize() {
            self.abort(1, error);
        }
    }
}

impl fmt::Debug for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mpi").finish_non_exhaustive()
    }
}

/// Seconds since the first call in this process, on a clock that never goes back.
pub fn wtime() -> f64 {
    opal::sys::incarnation::seconds()
}

/// The resolution of [`wtime`], in seconds.
pub fn wtick() -> f64 {
    let resolution = nix::time::ClockId::CLOCK_MONOTONIC.res();
    resolution.map_or(1e-9, |tick| Duration::from(tick).as_secs_f64())
}
