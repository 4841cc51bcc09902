//! Atomic operations, on the bits of the program's values.

use oshmem::engine::{Amo, Checked, Word};

use super::contexts::ContextView;

/// A number that is as wide as a word.
pub trait Bits: Copy {
    type Word: Word;

    fn word(self) -> Self::Word;

    fn from_word(word: Self::Word) -> Self;
}

macro_rules! bits {
    ($($number:ty: $word:ty),+) => {$(
        impl Bits for $number {
            type Word = $word;

            #[inline(always)]
            fn word(self) -> $word {
                <$word>::from_ne_bytes(self.to_ne_bytes())
            }

            #[inline(always)]
            fn from_word(word: $word) -> Self {
                Self::from_ne_bytes(word.to_ne_bytes())
            }
        }
    )+};
}

bits!(u32: u32, f32: u32, u64: u64, i64: u64, f64: u64);

#[inline(always)]
pub unsafe fn fetch<T: Bits>(
    on: ContextView,
    at: *const T,
    amo: Amo<T::Word>,
    pe: i32,
) -> Checked<T> {
    // SAFETY: the program guarantees that its local pointers are valid.
    unsafe { on.pe.atomic(at.cast_mut().cast(), amo, on.target(pe)?) }.map(T::from_word)
}

#[inline(always)]
pub unsafe fn apply<T: Bits>(
    on: ContextView,
    at: *mut T,
    amo: Amo<T::Word>,
    pe: i32,
) -> Checked<()> {
    // SAFETY: the program guarantees that its local pointers are valid.
    unsafe { on.pe.atomic_discard(at.cast(), amo, on.target(pe)?) }
}

#[inline(always)]
pub unsafe fn defer<T: Bits>(
    on: ContextView,
    fetch: *mut T,
    at: *const T,
    amo: Amo<T::Word>,
    pe: i32,
) -> Checked<()> {
    // SAFETY: the program guarantees that its local pointers are valid.
    unsafe { on.pe.atomic_deferred(fetch.cast(), at.cast_mut().cast(), amo, on.target(pe)?) }
}
