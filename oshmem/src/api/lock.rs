//! Locks that one PE of the job holds at a time.

use std::cell::Cell;
use std::ffi::c_long;

use super::{Shmem, Symmetric};
use crate::{Error, ErrorClass, Result};

/// A lock for the whole job. PEs get it in the order in which they ask.
///
/// ```
/// # let shmem = oshmem::init()?;
/// let (lock, total) = (shmem.new_lock()?, shmem.array::<f64>(1)?);
/// let guard = lock.lock()?;
/// total.store(0, total.load(0, 0)? + 0.5, 0)?;
/// drop(guard);
/// # Ok::<(), oshmem::Error>(())
/// ```
#[derive(Debug)]
pub struct Lock<'shmem> {
    word: Symmetric<'shmem, c_long>,
    held: Cell<bool>,
}

/// This PE's hold on a [`Lock`]. Dropping it completes the PE's writes, and then releases the lock.
#[derive(Debug)]
#[must_use = "dropping it releases the lock"]
pub struct LockGuard<'lock>(&'lock Lock<'lock>);

impl Shmem {
    /// Makes a lock that no PE holds. All PEs call it, as they do [`array`](Self::array).
    pub fn new_lock(&self) -> Result<Lock<'_>> {
        Ok(Lock { word: self.array(1)?, held: Cell::new(false) })
    }
}

impl Lock<'_> {
    /// Waits for the lock. It is an error if this PE holds it already.
    pub fn lock(&self) -> Result<LockGuard<'_>> {
        if self.held.get() {
            let why = "this PE holds the lock already; drop its guard first";
            return Err(Error::new(ErrorClass::Other, why));
        }
        // SAFETY: the word is only ever a lock.
        unsafe { self.word.shmem.pe.set_lock(self.word.address(0, 1)?)? };
        Ok(self.guard())
    }

    /// Takes the lock, unless a PE holds it.
    pub fn try_lock(&self) -> Result<Option<LockGuard<'_>>> {
        // SAFETY: the word is only ever a lock.
        let taken = unsafe { self.word.shmem.pe.test_lock(self.word.address(0, 1)?)? };
        Ok(taken.then(|| self.guard()))
    }

    fn guard(&self) -> LockGuard<'_> {
        self.held.set(true);
        LockGuard(self)
    }

    fn unlock(&self) -> Result<()> {
        self.held.set(false);
        // SAFETY: the word is only ever a lock.
        Ok(unsafe { self.word.shmem.pe.clear_lock(self.word.address(0, 1)?) }?)
    }
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        let mpi = self.0.word.shmem.mpi();
        if !mpi.is_forked()
            && let Err(error) = self.0.unlock()
        {
            mpi.abort(1, error);
        }
    }
}
