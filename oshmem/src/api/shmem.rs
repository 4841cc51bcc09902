//! The start and end of OpenSHMEM in a Rust program, and the calls that concern the whole PE.

use std::fmt;

use ompi::Mpi;

use super::heap::Blocks;
use crate::engine::{Pe, Statics, Teams};
use crate::{Error, ErrorClass, Result};

/// This PE's part in the job. Everything that communicates borrows from it.
///
/// Dropping it finalizes OpenSHMEM, which waits for every PE; dropping it in a panic ends the job.
/// It may move to another thread, but threads cannot share it. A forked child has a private copy of
/// this PE's arrays and reaches no other PE, and whatever the child drops has no effect on the job.
pub struct Shmem {
    pub(super) pe: Pe,
    pub(super) teams: Teams,
    pub(super) blocks: Blocks,
    mpi: Mpi,
}

// SAFETY: the `Pe` refers to the engine of the `Mpi`, and they move together. `within` only lends one.
unsafe impl Send for Shmem {}

/// Joins the job that started this process, or makes it a job of one PE.
///
/// It starts MPI too, so it works once in a process, and not after [`ompi::init`]: see [`within`].
/// A PE that returns early drops its [`Shmem`], and so waits for PEs that may be waiting for it.
/// [`run`] ends the job instead.
pub fn init() -> Result<Shmem> {
    Shmem::start(ompi::init()?)
}

/// Starts OpenSHMEM, runs `program`, and finalizes.
///
/// If `program` fails on any PE, the whole job ends with status 1 and that error's text.
pub fn run<T>(program: impl FnOnce(&Shmem) -> Result<T, Box<dyn std::error::Error>>) -> Result<T> {
    ompi::run(|world| Ok(within(world.mpi(), program)?))
}

/// Does what [`run`] does, in a program that has started MPI. All ranks call it, and each becomes
/// the PE whose number is its rank.
///
/// ```
/// ompi::run(|world| {
///     let pe = oshmem::within(world.mpi(), |shmem| Ok(shmem.my_pe()))?;
///     assert_eq!(pe, world.rank());
///     Ok(())
/// })?;
/// # Ok::<(), ompi::Error>(())
/// ```
pub fn within<T>(
    mpi: &Mpi,
    program: impl FnOnce(&Shmem) -> Result<T, Box<dyn std::error::Error>>,
) -> Result<T> {
    // SAFETY: `program` only borrows the `Shmem`, which so stays on this thread and ends here.
    let shmem = Shmem::start(unsafe { mpi.alias() })?;
    Ok(program(&shmem).unwrap_or_else(|error| mpi.abort(1, error)))
}

impl Shmem {
    fn start(mpi: Mpi) -> Result<Self> {
        // SAFETY: the `Pe` stays with `mpi`, and is finalized first. Arrays lend no references.
        let pe = unsafe { Pe::start(mpi.engine(), Statics::Private) }?;
        Ok(Self { teams: Teams::new(&pe)?, pe, blocks: Blocks::default(), mpi })
    }

    /// This PE's number, from 0.
    #[inline]
    pub fn my_pe(&self) -> u32 {
        self.pe.rank()
    }

    /// The number of PEs.
    #[inline]
    pub fn n_pes(&self) -> u32 {
        self.pe.size()
    }

    /// MPI, in the same job. A PE's number is its rank in [`Mpi::world`].
    pub fn mpi(&self) -> &Mpi {
        &self.mpi
    }

    /// Makes this PE's writes so far reach each PE before its later ones to the same PE.
    #[inline]
    pub fn fence(&self) {
        self.pe.fence()
    }

    /// Returns once all of this PE's writes have arrived.
    #[inline]
    pub fn quiet(&self) {
        self.pe.quiet()
    }

    /// Returns once every PE has called it, and all their writes have arrived.
    #[inline]
    pub fn barrier_all(&self) -> Result<()> {
        Ok(self.pe.barrier_all()?)
    }

    /// The engine's number for `pe`, if there is such a PE.
    #[inline(always)]
    pub(super) fn target(&self, pe: u32) -> Result<i32> {
        if pe >= self.n_pes() {
            let why = format_args!("pe is {pe}, but the PEs are 0 to {}", self.n_pes() - 1);
            return Err(Error::new(ErrorClass::Rank, why));
        }
        Ok(pe as i32)
    }
}

impl Drop for Shmem {
    fn drop(&mut self) {
        if self.mpi.is_forked() {
            // SAFETY: this is a forked child.
            return unsafe { self.pe.abandon() };
        }
        if std::thread::panicking() {
            self.mpi.abort(101, "it panicked");
        }
        let freed = self.teams.shared().clone().destroy(&self.pe).map_err(Error::from);
        if let Err(error) = freed.and_then(|()| self.pe.finalize()) {
            self.mpi.abort(1, error);
        }
    }
}

impl fmt::Debug for Shmem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shmem").field("my_pe", &self.my_pe()).finish_non_exhaustive()
    }
}
