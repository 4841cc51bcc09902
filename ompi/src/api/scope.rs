//! Buffers that stay valid even if their request is forgotten: owned ones, and those lent to a scope.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering};

use opal::class::FastMap;

use self::sealed::Sealed;
use super::data::RawData;
use super::request::wait_and_free;
use super::{Comm, Data, DataMut, Element, Mpi};
use crate::request::RequestId;

/// The seal of [`Data`] would not do here, because every element type of another crate has it.
mod sealed {
    pub trait Sealed {}

    impl<T> Sealed for Vec<T> {}
}

/// A buffer that a request may read after the call returns: a `Vec`, a [`Lent`] or a [`LentMut`].
///
/// A plain borrow is not stable, because forgetting the request would end the borrow too soon:
///
/// ```compile_fail,E0277
/// fn send(world: &ompi::Comm, data: &[u8]) {
///     std::mem::forget(world.isend(data, 0, 0));
/// }
/// ```
pub trait Stable: Sealed {
    /// The type of the elements.
    type Item: Element;

    #[doc(hidden)]
    fn raw(&mut self) -> RawData<Self::Item>;

    #[doc(hidden)]
    fn scope(&self) -> Option<&ScopeRequests> {
        None
    }
}

/// A buffer that a request may also write: a `Vec` or a [`LentMut`].
pub trait StableMut: Stable {}

impl<T: Element> Stable for Vec<T> {
    type Item = T;

    fn raw(&mut self) -> RawData<T> {
        RawData::of_mut(self)
    }
}

impl<T: Element> StableMut for Vec<T> {}

/// The requests that use a scope's buffers. Those that are left at its end were forgotten.
#[derive(Debug)]
pub struct ScopeRequests {
    requests: RefCell<FastMap<u32, ()>>,
    /// Scopes nest, so of two that are open, the one with the higher number ends first.
    pub(super) number: u64,
}

impl ScopeRequests {
    fn new() -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        Self { requests: RefCell::default(), number: OPENED.fetch_add(1, Ordering::Relaxed) }
    }

    pub(super) fn add(&self, id: RequestId) {
        if id != RequestId::SENT {
            self.requests.borrow_mut().insert(id.0, ());
        }
    }

    pub(super) fn remove(&self, id: RequestId) {
        if id != RequestId::SENT {
            self.requests.borrow_mut().remove(&id.0);
        }
    }
}

/// Lends borrowed data to requests; see [`Comm::scope`].
#[derive(Debug)]
pub struct Scope<'scope, 'env: 'scope> {
    scope: &'scope ScopeRequests,
    invariant: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl Comm<'_> {
    /// Runs `work`, whose requests on any communicator may use borrowed data. All are complete when
    /// this returns, even forgotten ones.
    ///
    /// ```
    /// # ompi::run(|world| {
    /// let (mine, mut got) = ([1.0, 2.0], [0.0; 2]);
    /// world.scope(|scope| {
    ///     let receive = world.irecv(scope.lend_mut(&mut got), 0, 7)?;
    ///     world.isend(scope.lend(&mine), 0, 7)?.wait()?;
    ///     receive.wait().map(drop)
    /// })?;
    /// assert_eq!(got, mine);
    /// # Ok(()) }).unwrap();
    /// ```
    ///
    /// The data must outlive the scope:
    ///
    /// ```compile_fail,E0597
    /// fn receive(world: &ompi::Comm) {
    ///     world.scope(|scope| {
    ///         let mut data = [0u8; 4];
    ///         std::mem::forget(world.irecv(scope.lend_mut(&mut data), 0, 0));
    ///     });
    /// }
    /// ```
    ///
    /// The data cannot be changed until the scope ends:
    ///
    /// ```compile_fail,E0506
    /// fn send(world: &ompi::Comm, mut data: u8) {
    ///     world.scope(|scope| {
    ///         std::mem::forget(world.isend(scope.lend(&data), 0, 0));
    ///         data = 1;
    ///     });
    /// }
    /// ```
    ///
    /// A request cannot leave its scope:
    ///
    /// ```compile_fail
    /// fn send(world: &ompi::Comm, data: &[u8]) {
    ///     let request = world.scope(|scope| world.isend(scope.lend(data), 0, 0));
    /// }
    /// ```
    pub fn scope<'env, R>(&self, work: impl for<'scope> FnOnce(Scope<'scope, 'env>) -> R) -> R {
        struct End<'a>(&'a Mpi, ScopeRequests);
        impl Drop for End<'_> {
            fn drop(&mut self) {
                self.1
                    .requests
                    .take()
                    .into_keys()
                    .for_each(|id| wait_and_free(self.0, RequestId(id)));
            }
        }
        let end = End(self.mpi(), ScopeRequests::new());
        work(Scope { scope: &end.1, invariant: PhantomData })
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Lends `data` for sending, until the scope ends.
    pub fn lend<D: Data + ?Sized>(&self, data: &'scope D) -> Lent<'scope, D::Item> {
        Lent { raw: RawData::of(data), scope: self.scope }
    }

    /// Lends `data` for sending or receiving, until the scope ends.
    pub fn lend_mut<D: DataMut + ?Sized>(&self, data: &'scope mut D) -> LentMut<'scope, D::Item> {
        LentMut { raw: RawData::of_mut(data), scope: self.scope }
    }
}

/// Data lent to a [`Scope`] for sending. It dereferences to the whole slice.
#[derive(Clone, Debug)]
pub struct Lent<'scope, T> {
    raw: RawData<T>,
    scope: &'scope ScopeRequests,
}

/// Data lent to a [`Scope`] for sending or receiving. It dereferences to the whole slice.
#[derive(Debug)]
pub struct LentMut<'scope, T> {
    raw: RawData<T>,
    scope: &'scope ScopeRequests,
}

macro_rules! lent_buffers {
    ($($lent:ident),+) => {$(
        impl<T: Element> Sealed for $lent<'_, T> {}

        impl<T: Element> Stable for $lent<'_, T> {
            type Item = T;

            fn raw(&mut self) -> RawData<T> {
                self.raw.clone()
            }

            fn scope(&self) -> Option<&ScopeRequests> {
                Some(self.scope)
            }
        }

        impl<T> Deref for $lent<'_, T> {
            type Target = [T];

            fn deref(&self) -> &[T] {
                // SAFETY: the scope borrows the items, and a request that writes them owns `self`.
                unsafe { &*self.raw.items }
            }
        }
    )+};
}

lent_buffers!(Lent, LentMut);

impl<T: Element> StableMut for LentMut<'_, T> {}

impl<T> DerefMut for LentMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the scope borrows the items mutably, and a request that uses them owns `self`.
        unsafe { &mut *self.raw.items }
    }
}
