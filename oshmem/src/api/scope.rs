//! Non-blocking transfers, whose buffers stay borrowed until a scope ends.

use std::marker::PhantomData;

use super::{Shmem, Signal, Symmetric};
use crate::engine::Completion;
use crate::{Element, Error, ErrorClass, Result};

/// Starts transfers that go on until [`Shmem::scope`] returns.
///
/// A buffer cannot be touched before then:
///
/// ```compile_fail,E0503
/// fn peek(shmem: &oshmem::Shmem, array: &oshmem::Symmetric<u8>) -> oshmem::Result<u8> {
///     let mut byte = [0];
///     shmem.scope(|scope| {
///         scope.get(array, 0, &mut byte, 0)?;
///         Ok(byte[0])
///     })
/// }
/// ```
///
/// Nor can a buffer go out of scope before then:
///
/// ```compile_fail,E0597
/// fn send(shmem: &oshmem::Shmem, array: &oshmem::Symmetric<u8>) -> oshmem::Result<()> {
///     shmem.scope(|scope| {
///         let byte = [1];
///         scope.put(array, 0, &byte, 0)
///     })
/// }
/// ```
#[derive(Debug)]
pub struct Scope<'env> {
    shmem: &'env Shmem,
    /// Invariant in `'env`, so that the compiler cannot substitute a shorter borrow.
    env: PhantomData<&'env mut &'env ()>,
}

impl Shmem {
    /// Runs `work`, and then a [`quiet`](Self::quiet), which completes the transfers that it started.
    ///
    /// ```
    /// # let shmem = oshmem::init()?;
    /// let table = shmem.array::<u32>(4)?;
    /// let mut rows = vec![[9; 4]; shmem.n_pes() as usize];
    /// shmem.scope(|scope| {
    ///     rows.iter_mut().zip(0..).try_for_each(|(row, pe)| scope.get(&table, 0, row, pe))
    /// })?;
    /// assert_eq!(rows[0], [0; 4]);
    /// # Ok::<(), oshmem::Error>(())
    /// ```
    pub fn scope<'env, R>(&'env self, work: impl FnOnce(&Scope<'env>) -> R) -> R {
        work(&Scope { shmem: self, env: PhantomData })
    }
}

impl<'env> Scope<'env> {
    /// Starts a [`Symmetric::put`].
    #[inline]
    pub fn put<T: Element>(
        &self,
        array: &Symmetric<T>,
        index: usize,
        values: &'env [T],
        pe: u32,
    ) -> Result<()> {
        // SAFETY: the scope's drop is a quiet, within `'env`.
        unsafe { self.own(array)?.write(index, values, None, pe, Completion::Deferred) }
    }

    /// Starts a [`Symmetric::put_signal`].
    #[inline]
    pub fn put_signal<T: Element>(
        &self,
        array: &Symmetric<T>,
        index: usize,
        values: &'env [T],
        signal: Signal,
        pe: u32,
    ) -> Result<()> {
        // SAFETY: the scope's drop is a quiet, within `'env`.
        unsafe { self.own(array)?.write(index, values, Some(signal), pe, Completion::Deferred) }
    }

    /// Starts a [`Symmetric::get`].
    #[inline]
    pub fn get<T: Element>(
        &self,
        array: &Symmetric<T>,
        index: usize,
        values: &'env mut [T],
        pe: u32,
    ) -> Result<()> {
        // SAFETY: the scope's drop is a quiet, within `'env`.
        unsafe { self.own(array)?.read(index, values, pe, Completion::Deferred) }
    }

    /// Refuses an array whose transfers this scope's quiet might not complete.
    #[inline(always)]
    fn own<'a, 's, T>(&self, array: &'a Symmetric<'s, T>) -> Result<&'a Symmetric<'s, T>> {
        if !std::ptr::eq(array.shmem, self.shmem) {
            let why = "array and scope come from different `Shmem`s";
            return Err(Error::new(ErrorClass::Arg, why));
        }
        Ok(array)
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        if !self.shmem.mpi().is_forked() {
            self.shmem.quiet();
        }
    }
}
