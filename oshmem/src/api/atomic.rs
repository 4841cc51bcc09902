//! Atomic operations on the integers of symmetric arrays, and waiting for their effects.

use super::Symmetric;
use crate::engine::{Amo, Comparison, SignalOp, Watched, Word};
use crate::{Element, Result};

/// An integer of 32 or 64 bits, which can be changed atomically and waited on.
pub trait Integer: Element + sealed::Bits {}

mod sealed {
    pub trait Bits: super::Watched {
        /// The unsigned integer of the same layout.
        type Word: super::Word;

        fn to_word(self) -> Self::Word;
        fn from_word(word: Self::Word) -> Self;
    }
}

macro_rules! integers {
    ($($integer:ty: $word:ty),+) => {$(
        const _: () = assert!(size_of::<$integer>() == size_of::<$word>());

        impl Integer for $integer {}

        impl sealed::Bits for $integer {
            type Word = $word;

            #[inline(always)]
            fn to_word(self) -> $word {
                self as $word
            }

            #[inline(always)]
            fn from_word(word: $word) -> Self {
                word as Self
            }
        }
    )+};
}

integers!(i32: u32, u32: u32, i64: u64, u64: u64, isize: u64, usize: u64);

/// What [`Symmetric::put_signal`] does to an element of an array, once its values have arrived.
///
/// ```
/// # oshmem::run(|shmem| {
/// let (inbox, ready) = (shmem.array::<f64>(2)?, shmem.array::<u64>(1)?);
/// let next = (shmem.my_pe() + 1) % shmem.n_pes();
/// inbox.put_signal(0, &[1.5, 2.5], oshmem::Signal::set(&ready, 0, 1), next)?;
/// ready.wait_until(0, oshmem::Comparison::Eq, 1)?;
/// assert_eq!(inbox.to_vec(), [1.5, 2.5]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Signal<'a> {
    pub(super) array: &'a Symmetric<'a, u64>,
    pub(super) index: usize,
    pub(super) value: u64,
    pub(super) op: SignalOp,
}

impl<'a> Signal<'a> {
    /// Sets the element to `value`.
    pub fn set(array: &'a Symmetric<'a, u64>, index: usize, value: u64) -> Self {
        Self { array, index, value, op: SignalOp::Set }
    }

    /// Adds `value` to the element.
    pub fn add(array: &'a Symmetric<'a, u64>, index: usize, value: u64) -> Self {
        Self { array, index, value, op: SignalOp::Add }
    }
}

macro_rules! updates {
    ($($amo:ident, $name:ident, $fetching:ident: $doc:literal;)+) => {$(
        #[doc = $doc]
        #[inline]
        pub fn $name(&self, index: usize, value: T, pe: u32) -> Result<()> {
            let (at, pe) = (self.address(index, 1)?.cast(), self.shmem.target(pe)?);
            // SAFETY: the element is a word, which others may change at any time.
            Ok(unsafe { self.shmem.pe.atomic_discard(at, Amo::$amo(value.to_word()), pe) }?)
        }

        #[doc = concat!("As [`", stringify!($name), "`](Self::", stringify!($name), "),")]
        /// and returns the former value.
        #[inline]
        pub fn $fetching(&self, index: usize, value: T, pe: u32) -> Result<T> {
            self.exchange(index, Amo::$amo(value.to_word()), pe)
        }
    )+};
}

/// Each of these methods acts on the element `index` of the copy on `pe`, atomically with respect
/// to the other methods. A method that returns no value counts as a write, which has arrived after
/// the next quiet.
impl<T: Integer> Symmetric<'_, T> {
    /// Reads the element.
    #[inline]
    pub fn fetch(&self, index: usize, pe: u32) -> Result<T> {
        self.exchange(index, Amo::Fetch, pe)
    }

    /// Sets the element to `new` if it equals `expected`, and returns the former value either way.
    #[inline]
    pub fn compare_swap(&self, index: usize, expected: T, new: T, pe: u32) -> Result<T> {
        self.exchange(index, Amo::CompareSwap(expected.to_word(), new.to_word()), pe)
    }

    updates! {
        Swap, set, swap: "Sets the element to `value`.";
        Add, add, fetch_add: "Adds `value` to the element, wrapping around on overflow.";
        And, and, fetch_and: "Clears the bits that `value` lacks.";
        Or, or, fetch_or: "Sets the bits that `value` has.";
        Xor, xor, fetch_xor: "Flips the bits that `value` has.";
    }

    #[inline(always)]
    fn exchange(&self, index: usize, amo: Amo<T::Word>, pe: u32) -> Result<T> {
        let (at, pe) = (self.address(index, 1)?.cast(), self.shmem.target(pe)?);
        // SAFETY: the element is a word, which others may change at any time.
        Ok(T::from_word(unsafe { self.shmem.pe.atomic(at, amo, pe) }?))
    }
}

/// These methods watch this PE's copy, which other PEs change with atomic operations or signals.
impl<T: Integer> Symmetric<'_, T> {
    /// Waits until the element `index` compares with `value` as `comparison` says, and returns it.
    #[inline]
    pub fn wait_until(&self, index: usize, comparison: Comparison, value: T) -> Result<T> {
        Ok(self.shmem.pe.wait_until(self.address(index, 1)?, comparison, value)?)
    }

    /// Returns whether the element `index` compares with `value` as `comparison` says, without
    /// waiting.
    #[inline]
    pub fn test(&self, index: usize, comparison: Comparison, value: T) -> Result<bool> {
        Ok(self.shmem.pe.test_one(self.address(index, 1)?, comparison, value)?)
    }
}
