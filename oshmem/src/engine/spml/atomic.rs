//! Atomic operations. Mapped memory is changed by this processor's atomic instructions. Other
//! memory is changed by the same instructions on the PE that owns it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use ompi::osc;
use ompi::rma::Change;
use opal::buffer::Buffer;
use opal::datatype::Primitive;
use opal::op::Op;

use super::Completion;
use crate::engine::misuse::{check_aligned, check_local};
use crate::engine::segment::Route;
use crate::engine::{Checked, Pe};

/// How many atomic operations that change nothing a PE makes on an oversubscribed host before it
/// yields the processor.
const POLLS_PER_YIELD: u32 = 16;

/// An atomic operation on a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amo<W> {
    /// Reads the word.
    Fetch,
    /// Replaces the word.
    Swap(W),
    /// Replaces the word with the second value if it equals the first.
    CompareSwap(W, W),
    /// Adds to the word, wrapping around on overflow.
    Add(W),
    /// Bitwise and.
    And(W),
    /// Bitwise or.
    Or(W),
    /// Bitwise exclusive or.
    Xor(W),
}

/// `u32` or `u64`. Signed and floating-point values are passed as their bits.
pub trait Word: Copy + Default + Eq {
    /// The datatype by which a remote operation names this type.
    const PRIMITIVE: Primitive;

    /// Applies `amo` and returns the former value.
    ///
    /// # Safety
    /// `at` must be aligned, and valid for the operation.
    unsafe fn apply(at: *mut Self, amo: Amo<Self>) -> Self;

    /// Stores `value` after all earlier stores.
    ///
    /// # Safety
    /// `at` must be aligned and writable.
    unsafe fn store(at: *mut Self, value: Self);
}

macro_rules! words {
    ($($word:ty: $atomic:ty, $primitive:ident;)+) => {$(
        impl Word for $word {
            const PRIMITIVE: Primitive = Primitive::$primitive;

            #[inline(always)]
            unsafe fn apply(at: *mut Self, amo: Amo<Self>) -> Self {
                // SAFETY: the caller's promise.
                let word = unsafe { <$atomic>::from_ptr(at) };
                match amo {
                    Amo::Fetch => word.load(Acquire),
                    Amo::Swap(new) => word.swap(new, AcqRel),
                    Amo::CompareSwap(old, new) => {
                        word.compare_exchange(old, new, AcqRel, Acquire).unwrap_or_else(|old| old)
                    }
                    Amo::Add(value) => word.fetch_add(value, AcqRel),
                    Amo::And(value) => word.fetch_and(value, AcqRel),
                    Amo::Or(value) => word.fetch_or(value, AcqRel),
                    Amo::Xor(value) => word.fetch_xor(value, AcqRel),
                }
            }

            #[inline(always)]
            unsafe fn store(at: *mut Self, value: Self) {
                // SAFETY: the caller's promise.
                unsafe { <$atomic>::from_ptr(at) }.store(value, Release)
            }
        }
    )+};
}

words! {
    u32: AtomicU32, U32;
    u64: AtomicU64, U64;
}

impl<W: Word> Amo<W> {
    /// Applies the operation without fetching the former value, so a swap is a plain store.
    ///
    /// # Safety
    /// As for [`Word::apply`].
    #[inline(always)]
    pub(super) unsafe fn apply_discarding(self, at: *mut W) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Swap(value) => W::store(at, value),
                _ => _ = W::apply(at, self),
            }
        }
    }

    /// Whether the operation, which found the value `old`, looks like one turn of a polling loop.
    #[inline(always)]
    fn is_poll(self, old: W) -> bool {
        match self {
            Self::Fetch => true,
            Self::Swap(new) => new == old,
            Self::CompareSwap(expected, new) => expected != old || new == old,
            Self::Add(value) | Self::Or(value) => value == W::default() || value == old,
            Self::And(_) | Self::Xor(_) => false,
        }
    }

    /// Returns the operation in the network's terms, its operands, and how many of those it uses.
    fn change(self) -> (Change, [W; 2], usize) {
        let apply = |op, value| (Change::Apply(op, W::PRIMITIVE), [value; 2], 1);
        match self {
            Self::Fetch => (Change::Read(W::PRIMITIVE), [W::default(); 2], 0),
            Self::Swap(new) => (Change::Replace(W::PRIMITIVE), [new; 2], 1),
            Self::CompareSwap(old, new) => (Change::CompareSwap(W::PRIMITIVE), [old, new], 2),
            Self::Add(value) => apply(Op::Sum, value),
            Self::And(value) => apply(Op::Band, value),
            Self::Or(value) => apply(Op::Bor, value),
            Self::Xor(value) => apply(Op::Bxor, value),
        }
    }
}

impl Pe {
    #[inline(always)]
    fn direct_word<W>(&self, at: *mut W, pe: i32) -> Option<*mut W> {
        let there = self.direct_fast(at.cast(), size_of::<W>(), pe)?;
        at.addr().is_multiple_of(size_of::<W>()).then_some(there.as_ptr().cast())
    }

    /// Applies `amo` to `pe`'s word at `at`, and returns the former value.
    ///
    /// # Safety
    /// The program must allow for the write.
    #[inline(always)]
    pub unsafe fn atomic<W: Word>(&self, at: *mut W, amo: Amo<W>, pe: i32) -> Checked<W> {
        #[cold]
        #[inline(never)]
        unsafe fn slow<W: Word>(this: &Pe, at: *mut W, amo: Amo<W>, pe: i32) -> Checked<W> {
            let mut old = W::default();
            // SAFETY: the caller's promise, and `old` outlives a blocking operation.
            unsafe { this.update(Some(&raw mut old), at, amo, pe, Completion::Blocking)? };
            if this.oversubscribed && amo.is_poll(old) {
                this.count_poll();
            }
            Ok(old)
        }
        // SAFETY: the caller's promise, and `there` is mapped and aligned.
        unsafe {
            let Some(there) = self.direct_word(at, pe) else { return slow(self, at, amo, pe) };
            let old = W::apply(there, amo);
            if self.oversubscribed && amo.is_poll(old) {
                self.count_poll();
            }
            Ok(old)
        }
    }

    /// Applies `amo` to `pe`'s word at `at`. The operation is complete after the next quiet.
    ///
    /// # Safety
    /// The program must allow for the write.
    #[inline(always)]
    pub unsafe fn atomic_discard<W: Word>(&self, at: *mut W, amo: Amo<W>, pe: i32) -> Checked<()> {
        // SAFETY: the caller's promise, and `there` is mapped and aligned.
        unsafe {
            match self.direct_word(at, pe) {
                Some(there) => amo.apply_discarding(there),
                None => return self.update(None, at, amo, pe, Completion::Deferred),
            }
        }
        Ok(())
    }

    /// Applies `amo` to `pe`'s word at `at`. The former value is in `fetch` after the next quiet.
    ///
    /// # Safety
    /// The program must allow for the write. `fetch` must be null, or writable and left alone
    /// until the quiet.
    #[inline(always)]
    pub unsafe fn atomic_deferred<W: Word>(
        &self,
        fetch: *mut W,
        at: *mut W,
        amo: Amo<W>,
        pe: i32,
    ) -> Checked<()> {
        // SAFETY: the caller's promise, and `there` is mapped and aligned.
        unsafe {
            match self.direct_word(at, pe) {
                Some(there) if !fetch.is_null() => fetch.write_unaligned(W::apply(there, amo)),
                _ => return self.update(Some(fetch), at, amo, pe, Completion::Deferred),
            }
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    unsafe fn update<W: Word>(
        &self,
        fetch: Option<*mut W>,
        at: *mut W,
        amo: Amo<W>,
        pe: i32,
        completion: Completion,
    ) -> Checked<()> {
        let size = size_of::<W>();
        let (argument, route) = match amo {
            Amo::Fetch => ("source", self.route_to_read("source", at.cast(), size, pe)?),
            _ => ("dest", self.route("dest", at.cast(), size, pe)?),
        };
        check_aligned(argument, at)?;
        fetch.map_or(Ok(()), |fetch| check_local("fetch", fetch))?;
        match (route, fetch) {
            // SAFETY: the caller's promise, and `there` is mapped and aligned.
            (Route::Mapped(there), Some(fetch)) => unsafe {
                fetch.write_unaligned(W::apply(there.cast(), amo))
            },
            // SAFETY: the caller's promise, and `there` is mapped and aligned.
            (Route::Mapped(there), None) => unsafe { amo.apply_discarding(there.cast()) },
            (Route::Network(remote), _) => {
                let (change, mut operands, count) = amo.change();
                // SAFETY: the engine copies an operand of this size before it returns.
                let operand = unsafe { Buffer::bytes(operands.as_mut_ptr().cast(), count * size) };
                // SAFETY: the caller lends the word until `completion`.
                let old = fetch.map(|fetch| unsafe { Buffer::bytes(fetch.cast(), size) });
                let mut core = self.network(remote);
                let op_id = osc::update(&mut core, remote.place(0), change, operand, old);
                self.or_end_job(osc::ensure_delivery(&mut core, remote.place(0)));
                if completion == Completion::Blocking {
                    self.or_end_job(osc::complete(&mut core, op_id));
                }
            }
        }
        Ok(())
    }

    /// Counts one turn of a polling loop, and now and then yields to the PE that this one may be
    /// waiting for.
    #[cold]
    #[inline(never)]
    pub(super) fn count_poll(&self) {
        let polls = self.polls.load(Relaxed).wrapping_add(1);
        self.polls.store(polls, Relaxed);
        if polls.is_multiple_of(POLLS_PER_YIELD) {
            self.progress();
        }
    }
}
