//! [`Mpi`], through which a call reaches the engine and the one set of [`Objects`].

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

use ompi::core::CoreGuard;

use super::Objects;
use crate::abi::Abi;

/// The objects are reached only through an `Mpi`, so whatever guards the engine guards them too.
/// They are written anew each time that MPI takes hold of the engine, and are never dropped.
struct Global(UnsafeCell<MaybeUninit<Objects>>);

// SAFETY: one thread at a time has an `Mpi`.
unsafe impl Sync for Global {}

static OBJECTS: Global = Global(UnsafeCell::new(MaybeUninit::uninit()));

impl Objects {
    /// Starts afresh, with only the predefined objects.
    ///
    /// # Safety
    /// No `Mpi` may exist, and no other thread may call this at the same time.
    pub unsafe fn reset() {
        // SAFETY: the caller guarantees that nobody else reads or writes the objects.
        unsafe { OBJECTS.0.get().write(MaybeUninit::new(Self::new())) };
    }
}

/// A call's hold on the engine and on the objects.
pub struct Mpi {
    core: CoreGuard<'static>,
    /// The ABI through which the call came.
    pub abi: Abi,
}

impl Mpi {
    /// # Safety
    /// [`Objects::reset`] must have run, and `core` must belong to the process's one engine.
    #[inline(always)]
    pub unsafe fn new(core: CoreGuard<'static>, abi: Abi) -> Self {
        Self { core, abi }
    }

    #[inline(always)]
    pub fn objects(&self) -> &Objects {
        // SAFETY: the objects were made before any `Mpi`. Only one `Mpi` is inside the engine at a
        // time, and leaving the engine needs a mutable borrow of it, which ends this one.
        unsafe { &*OBJECTS.0.get().cast() }
    }

    #[inline(always)]
    pub fn objects_mut(&mut self) -> &mut Objects {
        // SAFETY: the objects exist, and only this `Mpi`, which is borrowed mutably, can reach them.
        unsafe { &mut *OBJECTS.0.get().cast() }
    }
}

impl Deref for Mpi {
    type Target = CoreGuard<'static>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.core
    }
}

impl DerefMut for Mpi {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.core
    }
}
