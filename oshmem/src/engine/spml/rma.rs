//! Puts and gets of contiguous bytes.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{compiler_fence, fence};

use ompi::osc;
use opal::buffer::Buffer;
use opal::sys::copy;

use super::Amo;
use crate::engine::misuse::{check_aligned, check_local};
use crate::engine::segment::Route;
use crate::engine::{Checked, Pe};

/// From this length the C library copies, since it knows when to bypass the caches.
const HUGE: usize = 8 << 20;

/// When the program may use the local buffer of an operation again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// On return.
    Blocking,
    /// After the next quiet.
    Deferred,
}

/// What a put does to its signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalOp {
    /// Replaces the signal.
    Set,
    /// Adds to the signal.
    Add,
}

/// Copies bytes, which overlap if a PE is its own target. A word is stored once and whole, since
/// programs wait for flags that come by a put.
///
/// # Safety
/// As for [`ptr::copy`].
#[inline(always)]
pub(super) unsafe fn transfer(from: *const u8, to: *mut u8, len: usize) {
    #[inline(always)]
    unsafe fn one<T>(from: *const u8, to: *mut u8) {
        // SAFETY: the caller's ranges hold a `T`.
        unsafe {
            let value = from.cast::<MaybeUninit<T>>().read_unaligned();
            to.cast::<MaybeUninit<T>>().write_unaligned(value);
        }
    }
    #[inline(never)]
    unsafe fn many(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise, and only `ptr::copy` gets ranges that overlap.
        unsafe {
            match len {
                2 => one::<u16>(from, to),
                _ if len >= HUGE || from.addr().abs_diff(to.addr()) < len => {
                    ptr::copy(from, to, len)
                }
                _ => copy::any(from, to, len),
            }
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            8 => one::<u64>(from, to),
            4 => one::<u32>(from, to),
            _ => many(from, to, len),
        }
    }
    // The other side is another process, so the compiler must not keep or drop the access.
    compiler_fence(SeqCst);
}

/// A get is complete when it returns, so no later access may overtake its loads. Only a processor
/// with weak ordering needs an instruction for that.
#[inline(always)]
fn loaded<T>(value: T) -> T {
    fence(Acquire);
    value
}

impl Pe {
    /// Copies `len` bytes from `source` to `pe`'s `dest`.
    ///
    /// # Safety
    /// `source` must be null, or readable until `completion`. The program must allow for the write.
    #[inline(always)]
    pub unsafe fn put(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: i32,
        completion: Completion,
    ) -> Checked<()> {
        // SAFETY: the caller's promise, and `there` is mapped for `len` bytes.
        unsafe {
            match self.direct_fast(dest, len, pe) {
                Some(there) if !source.is_null() => transfer(source, there.as_ptr(), len),
                _ => return self.put_slow(dest, source, len, pe, completion),
            }
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    unsafe fn put_slow(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: i32,
        completion: Completion,
    ) -> Checked<()> {
        if len == 0 {
            return self.check_pe(pe).map(drop);
        }
        let route = self.route("dest", dest, len, pe)?;
        check_local("source", source)?;
        match route {
            // SAFETY: the caller's promise, and `there` is mapped for `len` bytes.
            Route::Mapped(there) => unsafe { transfer(source, there, len) },
            Route::Network(remote) => {
                // SAFETY: the caller lends the bytes until `completion`.
                let from = unsafe { Buffer::bytes(source.cast_mut(), len) };
                let mut core = self.network(remote);
                let op_id = osc::put(&mut core, remote.place(0), from);
                self.or_end_job(osc::ensure_delivery(&mut core, remote.place(0)));
                if completion == Completion::Blocking {
                    self.or_end_job(osc::complete(&mut core, op_id));
                }
            }
        }
        Ok(())
    }

    /// Copies `len` bytes from `pe`'s `source` to `dest`.
    ///
    /// # Safety
    /// `dest` must be null, or writable and left alone until `completion`.
    #[inline(always)]
    pub unsafe fn get(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: i32,
        completion: Completion,
    ) -> Checked<()> {
        // SAFETY: the caller's promise, and `there` is mapped for `len` bytes.
        unsafe {
            match self.direct_fast(source, len, pe) {
                Some(there) if !dest.is_null() => transfer(there.as_ptr(), dest, len),
                _ => return self.get_slow(dest, source, len, pe, completion),
            }
        }
        loaded(Ok(()))
    }

    #[cold]
    #[inline(never)]
    unsafe fn get_slow(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: i32,
        completion: Completion,
    ) -> Checked<()> {
        if len == 0 {
            return self.check_pe(pe).map(drop);
        }
        let route = self.route_to_read("source", source, len, pe)?;
        check_local("dest", dest)?;
        match route {
            // SAFETY: the caller's promise, and `there` is mapped for `len` bytes.
            Route::Mapped(there) => unsafe { transfer(there, dest, len) },
            Route::Network(remote) => {
                // SAFETY: the caller lends the bytes until `completion`.
                let into = unsafe { Buffer::bytes(dest, len) };
                let mut core = self.network(remote);
                let op_id = osc::get(&mut core, remote.place(0), into);
                if completion == Completion::Blocking {
                    self.or_end_job(osc::complete(&mut core, op_id));
                }
            }
        }
        loaded(Ok(()))
    }

    /// Stores `value` at `pe`'s `dest`.
    ///
    /// # Safety
    /// The program must allow for the write.
    #[inline(always)]
    pub unsafe fn put_value<T: Copy>(&self, dest: *mut T, value: T, pe: i32) -> Checked<()> {
        #[cold]
        #[inline(never)]
        unsafe fn slow<T>(this: &Pe, dest: *mut T, value: T, pe: i32) -> Checked<()> {
            let source = (&raw const value).cast();
            // SAFETY: the value outlives a blocking put.
            unsafe { this.put_slow(dest.cast(), source, size_of::<T>(), pe, Completion::Blocking) }
        }
        // SAFETY: the caller's promise. `there` is mapped for a `T`, and aligned as `dest` is.
        unsafe {
            match self.direct_fast(dest.cast(), size_of::<T>(), pe) {
                Some(there) if dest.is_aligned() => there.cast().write_volatile(value),
                _ => return slow(self, dest, value, pe),
            }
        }
        Ok(())
    }

    /// The value at `pe`'s `source`.
    ///
    /// # Safety
    /// Any bytes must make a valid `T`.
    #[inline(always)]
    pub unsafe fn get_value<T: Copy>(&self, source: *const T, pe: i32) -> Checked<T> {
        #[cold]
        #[inline(never)]
        unsafe fn slow<T>(this: &Pe, source: *const T, pe: i32) -> Checked<T> {
            let mut value = MaybeUninit::<T>::uninit();
            let dest = value.as_mut_ptr().cast();
            // SAFETY: the value outlives a blocking get, which fills it.
            unsafe {
                this.get_slow(dest, source.cast(), size_of::<T>(), pe, Completion::Blocking)?;
                Ok(value.assume_init())
            }
        }
        // SAFETY: the caller's promise. `there` is mapped for a `T`, and aligned as `source` is.
        unsafe {
            match self.direct_fast(source.cast(), size_of::<T>(), pe) {
                Some(there) if source.is_aligned() => loaded(Ok(there.cast().read_volatile())),
                _ => slow(self, source, pe),
            }
        }
    }

    /// Does a [`Pe::put`], and changes `pe`'s `signal` atomically once the bytes have arrived.
    ///
    /// # Safety
    /// As for [`Pe::put`].
    #[inline(always)]
    #[expect(clippy::too_many_arguments, reason = "they are the specification's")]
    pub unsafe fn put_signal(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        signal: *mut u64,
        value: u64,
        op: SignalOp,
        pe: i32,
        completion: Completion,
    ) -> Checked<()> {
        let amo = match op {
            SignalOp::Set => Amo::Swap(value),
            SignalOp::Add => Amo::Add(value),
        };
        check_aligned("sig_addr", signal)?;
        // SAFETY: the caller's promise. Both places are mapped, and the signal is aligned.
        unsafe {
            match (
                self.direct_fast(dest, len, pe),
                self.direct_fast(signal.cast(), size_of::<u64>(), pe),
            ) {
                (Some(there), Some(signal)) if !source.is_null() => {
                    transfer(source, there.as_ptr(), len);
                    amo.apply_discarding(signal.as_ptr().cast());
                    Ok(())
                }
                _ => self.put_signal_slow((dest, source, len), signal, amo, pe, completion),
            }
        }
    }

    #[cold]
    #[inline(never)]
    unsafe fn put_signal_slow(
        &self,
        (dest, source, len): (*mut u8, *const u8, usize),
        signal: *mut u64,
        amo: Amo<u64>,
        pe: i32,
        completion: Completion,
    ) -> Checked<()> {
        self.route("sig_addr", signal.cast(), size_of::<u64>(), pe)?;
        // SAFETY: the caller's promise.
        unsafe {
            self.put_slow(dest, source, len, pe, completion)?;
            self.fence();
            self.atomic_discard(signal, amo, pe)
        }
    }
}
