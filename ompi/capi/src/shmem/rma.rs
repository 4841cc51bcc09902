//! Puts and gets. A length that overflows saturates, and so is refused as too long.

use oshmem::engine::{Checked, Completion, Misuse, SignalOp};

use super::constants::{SHMEM_SIGNAL_ADD, SHMEM_SIGNAL_SET};
use super::contexts::ContextView;

#[inline(always)]
fn bytes<T>(count: usize) -> usize {
    count.saturating_mul(size_of::<T>())
}

#[inline(always)]
pub unsafe fn put<T>(
    on: ContextView,
    dest: *mut T,
    source: *const T,
    count: usize,
    pe: i32,
    completion: Completion,
) -> Checked<()> {
    // SAFETY: the program guarantees that its local pointers have room for the elements.
    unsafe { on.pe.put(dest.cast(), source.cast(), bytes::<T>(count), on.target(pe)?, completion) }
}

#[inline(always)]
pub unsafe fn get<T>(
    on: ContextView,
    dest: *mut T,
    source: *const T,
    count: usize,
    pe: i32,
    completion: Completion,
) -> Checked<()> {
    // SAFETY: the program guarantees that its local pointers have room for the elements.
    unsafe { on.pe.get(dest.cast(), source.cast(), bytes::<T>(count), on.target(pe)?, completion) }
}

#[inline(always)]
pub unsafe fn p<T: Copy>(on: ContextView, dest: *mut T, value: T, pe: i32) -> Checked<()> {
    // SAFETY: the program guarantees that its local pointers have room for the elements.
    unsafe { on.pe.put_value(dest, value, on.target(pe)?) }
}

#[inline(always)]
pub unsafe fn g<T: Copy>(on: ContextView, source: *const T, pe: i32) -> Checked<T> {
    // SAFETY: `T` is a number.
    unsafe { on.pe.get_value(source, on.target(pe)?) }
}

#[inline(always)]
pub unsafe fn iput<T>(
    on: ContextView,
    dest: *mut T,
    source: *const T,
    dst: isize,
    sst: isize,
    count: usize,
    pe: i32,
) -> Checked<()> {
    let pe = on.target(pe)?;
    // SAFETY: the program guarantees that its local pointers have room for the elements.
    unsafe { on.pe.put_strided(dest.cast(), source.cast(), dst, sst, size_of::<T>(), count, pe) }
}

#[inline(always)]
pub unsafe fn iget<T>(
    on: ContextView,
    dest: *mut T,
    source: *const T,
    dst: isize,
    sst: isize,
    count: usize,
    pe: i32,
) -> Checked<()> {
    let pe = on.target(pe)?;
    // SAFETY: the program guarantees that its local pointers have room for the elements.
    unsafe { on.pe.get_strided(dest.cast(), source.cast(), dst, sst, size_of::<T>(), count, pe) }
}

#[inline(always)]
pub unsafe fn put_signal<T>(
    on: ContextView,
    dest: *mut T,
    source: *const T,
    count: usize,
    (signal, value, op): (*mut u64, u64, i32),
    pe: i32,
    completion: Completion,
) -> Checked<()> {
    let op = match op {
        SHMEM_SIGNAL_SET => SignalOp::Set,
        SHMEM_SIGNAL_ADD => SignalOp::Add,
        _ => return Err(no_signal_op(op)),
    };
    let (len, pe) = (bytes::<T>(count), on.target(pe)?);
    // SAFETY: the program guarantees that its local pointers have room for the elements.
    unsafe { on.pe.put_signal(dest.cast(), source.cast(), len, signal, value, op, pe, completion) }
}

#[cold]
#[inline(never)]
fn no_signal_op(op: i32) -> Box<Misuse> {
    Misuse::new("sig_op", format_args!("is {op}; use SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD"))
}
