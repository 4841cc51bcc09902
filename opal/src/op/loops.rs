//! The one reduction loop, compiled once per instruction set. It does not know what a rule does.

use std::mem::MaybeUninit;
use std::ptr;

use super::rules::Rule;
use crate::sys::cache::{self, LINE};

/// How far ahead the loop fetches its operands, which often lie in another processor's cache.
const AHEAD: usize = 1024;

/// `(a, b, out, bytes)`, with the contract of [`Kernel::apply`](super::Kernel::apply).
pub(super) type Loop = unsafe fn(*const u8, *const u8, *mut u8, usize);

/// An instruction set that the loop is compiled for.
pub(super) trait Isa {
    /// Requires that the processor has the instruction set, and that every bit pattern is a `T`.
    unsafe fn run<T: Copy, R: Rule<T>>(a: *const u8, b: *const u8, out: *mut u8, bytes: usize);
}

macro_rules! isa {
    ($name:ident, $step:literal $(, $features:literal)?) => {
        pub(super) struct $name;

        impl Isa for $name {
            $(#[target_feature(enable = $features)])?
            unsafe fn run<T: Copy, R: Rule<T>>(
                a: *const u8,
                b: *const u8,
                out: *mut u8,
                bytes: usize,
            ) {
                // SAFETY: the contract is the caller's.
                unsafe { reduce::<T, R, $step>(a.cast(), b.cast(), out.cast(), bytes) }
            }
        }
    };
}

isa!(Baseline, 32);
#[cfg(target_arch = "x86_64")]
isa!(Avx2, 64, "avx2");
#[cfg(target_arch = "x86_64")]
isa!(Avx512, 128, "avx512f,avx512bw,avx512dq,avx512vl");

/// Works in steps of `STEP` bytes, each read whole before any of it is written. That lets the
/// compiler use vectors although `out` may be an operand; in a plain loop its overlap check would
/// send exactly that common case down the scalar path.
#[inline(always)]
unsafe fn reduce<T: Copy, R: Rule<T>, const STEP: usize>(
    a: *const T,
    b: *const T,
    out: *mut T,
    bytes: usize,
) {
    let count = bytes / size_of::<T>();
    let lanes = const { STEP / size_of::<T>() };
    let mut done = 0;
    // SAFETY: every index is below `count`, `lanes` elements fit in `results`, and no access
    // assumes alignment.
    unsafe {
        let result = |i: usize| R::combine(a.add(i).read_unaligned(), b.add(i).read_unaligned());
        // A vector that straddles two lines is slow to store, above all when they miss the cache.
        if bytes >= 8 * STEP {
            done = out.addr().wrapping_neg() % STEP.min(LINE) / size_of::<T>();
            (0..done).for_each(|i| out.add(i).write_unaligned(result(i)));
        }
        while lanes > 1 && count - done >= lanes {
            let far_from_the_end = (count - done) * size_of::<T>() >= AHEAD + STEP;
            for ahead in (AHEAD..AHEAD + STEP).step_by(LINE).filter(|_| far_from_the_end) {
                cache::fetch(a.add(done).wrapping_byte_add(ahead));
                cache::fetch(b.add(done).wrapping_byte_add(ahead));
                cache::claim(out.add(done).wrapping_byte_add(ahead));
            }
            let mut results = MaybeUninit::<[u8; STEP]>::uninit();
            let results = results.as_mut_ptr().cast::<T>();
            for lane in 0..lanes {
                results.add(lane).write_unaligned(result(done + lane));
            }
            let to = out.add(done).cast::<u8>();
            ptr::copy_nonoverlapping(results.cast::<u8>(), to, lanes * size_of::<T>());
            done += lanes;
        }
        for i in done..count {
            out.add(i).write_unaligned(result(i));
        }
    }
}

/// The loop of an operation that gives its first operand, or its second.
pub(super) unsafe fn choose<const FIRST: bool>(
    a: *const u8,
    b: *const u8,
    out: *mut u8,
    bytes: usize,
) {
    let from = if FIRST { a } else { b };
    if from != out && bytes > 0 {
        // SAFETY: the caller vouches for `bytes` bytes, which overlap only if they are the same.
        unsafe { ptr::copy_nonoverlapping(from, out, bytes) }
    }
}
