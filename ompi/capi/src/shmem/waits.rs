//! Waiting for symmetric variables to change, and testing whether they have.

use std::ptr::NonNull;
use std::slice;

use oshmem::engine::{Checked, Comparison, Misuse, Values, Watch, Watched};

use super::constants::*;
use super::required;
use super::state::Shmem;

#[derive(Clone, Copy)]
pub enum Mode {
    Wait,
    Test,
}

/// The value for all variables, or an array with one for each.
pub enum CmpValues<T> {
    One(T),
    Each(*mut T),
}

/// The arguments `ivars`, `nelems`, `status` and `cmp`, and the values.
type Condition<T> = (*mut T, usize, *const i32, i32, CmpValues<T>);

#[inline(always)]
fn comparison(cmp: i32) -> Checked<Comparison> {
    #[cold]
    #[inline(never)]
    fn refuse(cmp: i32) -> Box<Misuse> {
        Misuse::new("cmp", format_args!("is {cmp}, which is none of the SHMEM_CMP_ constants"))
    }
    Ok(match cmp {
        SHMEM_CMP_EQ => Comparison::Eq,
        SHMEM_CMP_NE => Comparison::Ne,
        SHMEM_CMP_GT => Comparison::Gt,
        SHMEM_CMP_GE => Comparison::Ge,
        SHMEM_CMP_LT => Comparison::Lt,
        SHMEM_CMP_LE => Comparison::Le,
        _ => return Err(refuse(cmp)),
    })
}

/// An array that may be null only if it is empty.
fn array<T>(argument: &'static str, at: *mut T, count: usize) -> Checked<NonNull<[T]>> {
    let at = if count == 0 { NonNull::dangling() } else { required(argument, at)? };
    Ok(NonNull::slice_from_raw_parts(at, count))
}

unsafe fn watch<'a, T>(shmem: &Shmem, condition: Condition<T>) -> Checked<Watch<'a, T>> {
    let (ivars, count, status, cmp, against) = condition;
    // A count that is too large must be refused before it becomes the length of a slice.
    shmem.pe.check_symmetric("ivars", ivars.cast(), count.saturating_mul(size_of::<T>()))?;
    // SAFETY: the program guarantees an element in each array for each variable.
    let status = (!status.is_null()).then(|| unsafe { slice::from_raw_parts(status, count) });
    let values = match against {
        CmpValues::One(value) => Values::One(value),
        CmpValues::Each(values) => {
            // SAFETY: the program guarantees an element in each array for each variable.
            Values::Each(unsafe { array("cmp_values", values, count)?.as_ref() })
        }
    };
    Ok(Watch { ivars, count, status, comparison: comparison(cmp)?, values })
}

#[inline(always)]
pub fn until<T: Watched>(shmem: &Shmem, ivar: *mut T, cmp: i32, value: T) -> Checked<T> {
    shmem.pe.wait_until(ivar, comparison(cmp)?, value)
}

#[inline(always)]
pub fn test<T: Watched>(shmem: &Shmem, ivar: *mut T, cmp: i32, value: T) -> Checked<i32> {
    shmem.pe.test_one(ivar, comparison(cmp)?, value).map(i32::from)
}

#[inline(always)]
pub fn signal_until(shmem: &Shmem, signal: *mut u64, cmp: i32, value: u64) -> Checked<u64> {
    shmem.pe.signal_wait_until(signal, comparison(cmp)?, value)
}

#[inline(always)]
pub fn signal_fetch(shmem: &Shmem, signal: *const u64) -> Checked<u64> {
    shmem.pe.signal_fetch(signal)
}

#[inline(never)]
pub unsafe fn all<T: Watched>(shmem: &Shmem, mode: Mode, condition: Condition<T>) -> Checked<i32> {
    // SAFETY: the program guarantees an element in each array for each variable.
    let watch = unsafe { watch(shmem, condition)? };
    match mode {
        Mode::Wait => shmem.pe.wait_all(watch).map(|()| 1),
        Mode::Test => shmem.pe.test_all(watch).map(i32::from),
    }
}

#[inline(never)]
pub unsafe fn any<T: Watched>(
    shmem: &Shmem,
    mode: Mode,
    condition: Condition<T>,
) -> Checked<usize> {
    // SAFETY: the program guarantees an element in each array for each variable.
    let watch = unsafe { watch(shmem, condition)? };
    let found = match mode {
        Mode::Wait => shmem.pe.wait_any(watch)?,
        Mode::Test => shmem.pe.test_any(watch)?,
    };
    Ok(found.unwrap_or(usize::MAX))
}

#[inline(never)]
pub unsafe fn some<T: Watched>(
    shmem: &Shmem,
    mode: Mode,
    condition: Condition<T>,
    indices: *mut usize,
) -> Checked<usize> {
    // SAFETY: the program guarantees an element in each array for each variable.
    let watch = unsafe { watch(shmem, condition)? };
    // SAFETY: the program guarantees an element in each array for each variable.
    let indices = unsafe { array("indices", indices, watch.count)?.as_mut() };
    match mode {
        Mode::Wait => shmem.pe.wait_some(watch, indices),
        Mode::Test => shmem.pe.test_some(watch, indices),
    }
}
