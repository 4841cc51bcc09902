//! Buffers that stay valid even if their request is forgotten: owned ones, and those lent to a scope.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering};

use opal::class::FastMap;

use self::sealed::Sealed;
use super::data::Place;
use super::request::retire;
use super::{Comm, Data, DataMut, Element, Mpi};
use crate::request::RequestId;

/// It is not the seal of [`Data`], which every element type of another crate has.
mod sealed {
    pub trait Sealed {}

    impl<T> Sealed for Vec<T> {}
}

/// A buffer that a request may read after the call returns: a `Vec`, a [`Lent`] or a [`LentMut`].
///
/// A plain borrow is none, because forgetting the request would end it too soon:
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
    fn place(&mut self) -> Place<Self::Item>;

    #[doc(hidden)]
    fn ledger(&self) -> Option<&Ledger>;
}

/// A buffer that a request may also write: a `Vec` or a [`LentMut`].
pub trait StableMut: Stable {}

impl<T: Element> Stable for Vec<T> {
    type Item = T;

    fn place(&mut self) -> Place<T> {
        Place::of_mut(self)
    }

    fn ledger(&self) -> Option<&Ledger> {
        None
    }
}

impl<T: Element> StableMut for Vec<T> {}

/// The requests that use a scope's buffers. Those left in it at the end were forgotten.
#[derive(Debug)]
pub struct Ledger {
    requests: RefCell<FastMap<u32, ()>>,
    /// Scopes nest, so of two that are open, the one with the higher number ends first.
    pub(super) number: u64,
}

impl Ledger {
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
    ledger: &'scope Ledger,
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
    /// It is out of reach until then:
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
    /// And a request cannot leave:
    ///
    /// ```compile_fail
    /// fn send(world: &ompi::Comm, data: &[u8]) {
    ///     let request = world.scope(|scope| world.isend(scope.lend(data), 0, 0));
    /// }
    /// ```
    pub fn scope<'env, R>(&self, work: impl for<'scope> FnOnce(Scope<'scope, 'env>) -> R) -> R {
        struct End<'a>(&'a Mpi, Ledger);
        impl Drop for End<'_> {
            fn drop(&mut self) {
                self.1.requests.take().into_keys().for_each(|id| retire(self.0, RequestId(id)));
            }
        }
        let end = End(self.mpi(), Ledger::new());
        work(Scope { ledger: &end.1, invariant: PhantomData })
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Lends `data` for sending, until the scope ends.
    pub fn lend<D: Data + ?Sized>(&self, data: &'scope D) -> Lent<'scope, D::Item> {
        Lent { place: Place::of(data), ledger: self.ledger }
    }

    /// Lends `data` for sending or receiving, until the scope ends.
    pub fn lend_mut<D: DataMut + ?Sized>(&self, data: &'scope mut D) -> LentMut<'scope, D::Item> {
        LentMut { place: Place::of_mut(data), ledger: self.ledger }
    }
}

/// Data lent to a [`Scope`] for sending. It dereferences to the whole slice.
#[derive(Clone, Debug)]
pub struct Lent<'scope, T> {
    place: Place<T>,
    ledger: &'scope Ledger,
}

/// Data lent to a [`Scope`] for sending or receiving. It dereferences to the whole slice.
#[derive(Debug)]
pub struct LentMut<'scope, T> {
    place: Place<T>,
    ledger: &'scope Ledger,
}

macro_rules! loans {
    ($($loan:ident),+) => {$(
        impl<T: Element> Sealed for $loan<'_, T> {}

        impl<T: Element> Stable for $loan<'_, T> {
            type Item = T;

            fn place(&mut self) -> Place<T> {
                self.place.clone()
            }

            fn ledger(&self) -> Option<&Ledger> {
                Some(self.ledger)
            }
        }

        impl<T> Deref for $loan<'_, T> {
            type Target = [T];

            fn deref(&self) -> &[T] {
                // SAFETY: the scope borrows the items, and a request that writes them owns the loan.
                unsafe { &*self.place.items }
            }
        }
    )+};
}

loans!(Lent, LentMut);

impl<T: Element> StableMut for LentMut<'_, T> {}

impl<T> DerefMut for LentMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the scope borrows the items mutably, and a request that uses them owns the loan.
        unsafe { &mut *self.place.items }
    }
}
