//! What a request holds: one buffer, the two of a collective, or none.

use opal::buffer::Buffer;

use super::data::Given;
use super::scope::ScopeRequests;
use super::{InPlace, Stable, StableMut};

mod sealed {
    use super::{Given, InPlace, Stable, StableMut};

    pub trait Sealed {
        #[doc(hidden)]
        fn given(&mut self) -> Given {
            Given(None)
        }
    }

    /// Without these bounds, another crate could implement the public traits for its own `T`.
    pub trait Readable<T> {}
    pub trait Writable<T> {}

    impl<T> Readable<T> for InPlace {}
    impl<T> Writable<T> for InPlace {}
    impl<B: Stable> Readable<B::Item> for B {}
    impl<B: StableMut> Writable<B::Item> for B {}

    impl Sealed for () {}
    impl Sealed for InPlace {}
    impl<S, R> Sealed for (S, R) {}

    impl<B: Stable> Sealed for B {
        fn given(&mut self) -> Given {
            Given(Some(self.raw().buffer))
        }
    }
}

/// The memory of a [`StableInput`] or a [`StableOutput`], unless it is in place.
pub(super) fn unless_in_place(argument: &mut impl Held) -> Option<Buffer> {
    argument.given().0
}

/// What a [`Request`](crate::Request) gives back: a [`Stable`] buffer, [`InPlace`], a pair, or `()`.
pub trait Held: sealed::Sealed {
    /// How a persistent request reaches its buffer.
    #[doc(hidden)]
    type Items;

    /// The requests of the scope that ends first, among those that the buffers borrow from.
    #[doc(hidden)]
    fn first_scope(&self) -> Option<&ScopeRequests> {
        None
    }
}

impl Held for () {
    type Items = ();
}

impl Held for InPlace {
    type Items = ();
}

impl<B: Stable> Held for B {
    type Items = *mut [B::Item];

    fn first_scope(&self) -> Option<&ScopeRequests> {
        self.scope()
    }
}

impl<S: Held, R: Held> Held for (S, R) {
    type Items = ();

    fn first_scope(&self) -> Option<&ScopeRequests> {
        self.0.first_scope().into_iter().chain(self.1.first_scope()).max_by_key(|it| it.number)
    }
}

/// A [`Stable`] buffer of `T`, or [`InPlace`].
pub trait StableInput<T>: Held + sealed::Readable<T> {}

/// A [`StableMut`] buffer of `T`, or [`InPlace`].
///
/// No other crate can implement this trait for data that is lent only for sending:
///
/// ```compile_fail,E0119
/// #[derive(Clone, Copy, ompi::Element)]
/// struct Cell(u8);
/// impl ompi::StableOutput<Cell> for ompi::Lent<'_, u8> {}
/// ```
pub trait StableOutput<T>: Held + sealed::Writable<T> {}

impl<T> StableInput<T> for InPlace {}
impl<T> StableOutput<T> for InPlace {}
impl<B: Stable> StableInput<B::Item> for B {}
impl<B: StableMut> StableOutput<B::Item> for B {}
