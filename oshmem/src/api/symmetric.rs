//! Symmetric arrays, and the copies to and from them.

use std::fmt;
use std::ptr::NonNull;

use super::{Shmem, Signal};
use crate::engine::Completion;
use crate::{Element, Error, ErrorClass, Result};

/// An array of which every PE has a copy, and may read and write any PE's.
///
/// Other PEs write at any time, so it lends no reference to its elements: this PE too copies them
/// in and out. A read that races with a write may get some bytes of each value, unless both are
/// atomic. A write returns when its source may be used again; it has arrived after
/// [`Shmem::quiet`] or [`Shmem::barrier_all`].
///
/// Dropping an array waits for no other PE, and the others may go on using this PE's copy. The
/// memory is reused once all PEs have dropped the array. An array cannot outlive OpenSHMEM:
///
/// ```compile_fail,E0505
/// let shmem = oshmem::init().unwrap();
/// let array = shmem.array::<u8>(1).unwrap();
/// drop(shmem);
/// array.to_vec();
/// ```
pub struct Symmetric<'shmem, T> {
    pub(super) shmem: &'shmem Shmem,
    start: NonNull<T>,
    len: usize,
    serial: u64,
}

impl Shmem {
    /// Makes an array of `len` zeroed elements on every PE. All PEs call it with the same type and
    /// length, and it acts as a barrier.
    ///
    /// A struct must have no padding, because its bytes are copied whole.
    pub fn array<T: Element>(&self, len: usize) -> Result<Symmetric<'_, T>> {
        if T::datatype().size() != size_of::<T>() {
            let name = std::any::type_name::<T>();
            let why = format_args!("{name} has padding; fill it with fields to make it symmetric");
            return Err(Error::new(ErrorClass::Type, why));
        }
        let (start, serial) = self.allocate(len)?;
        Ok(Symmetric { shmem: self, start, len, serial })
    }
}

impl<T: Element> Symmetric<'_, T> {
    /// The number of elements in each PE's copy.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Writes `values` to the copy on `pe`, from `index` on.
    #[inline]
    pub fn put(&self, index: usize, values: &[T], pe: u32) -> Result<()> {
        // SAFETY: the call blocks.
        unsafe { self.write(index, values, None, pe, Completion::Blocking) }
    }

    /// A [`put`](Self::put), and then `signal` on the same PE, which arrives after the values.
    ///
    /// ```
    /// use oshmem::{Comparison, Signal};
    /// # let shmem = oshmem::init()?;
    /// let (inbox, arrived) = (shmem.array::<f64>(2)?, shmem.array::<u64>(1)?);
    /// let next = (shmem.my_pe() + 1) % shmem.n_pes();
    /// inbox.put_signal(0, &[1.5, 2.5], Signal::add(&arrived, 0, 1), next)?;
    /// arrived.wait_until(0, Comparison::Eq, 1)?;
    /// assert_eq!(inbox.to_vec(), [1.5, 2.5]);
    /// # Ok::<(), oshmem::Error>(())
    /// ```
    #[inline]
    pub fn put_signal(&self, index: usize, values: &[T], signal: Signal, pe: u32) -> Result<()> {
        // SAFETY: the call blocks.
        unsafe { self.write(index, values, Some(signal), pe, Completion::Blocking) }
    }

    /// Fills `values` from the copy on `pe`, from `index` on.
    #[inline]
    pub fn get(&self, index: usize, values: &mut [T], pe: u32) -> Result<()> {
        // SAFETY: the call blocks.
        unsafe { self.read(index, values, pe, Completion::Blocking) }
    }

    /// A [`put`](Self::put) of one element.
    #[inline]
    pub fn store(&self, index: usize, value: T, pe: u32) -> Result<()> {
        self.put(index, &[value], pe)
    }

    /// A [`get`](Self::get) of one element.
    #[inline]
    pub fn load(&self, index: usize, pe: u32) -> Result<T> {
        let mut value = [zero()];
        self.get(index, &mut value, pe)?;
        Ok(value[0])
    }

    /// What this PE's copy holds now.
    pub fn to_vec(&self) -> Vec<T> {
        let mut values = vec![zero(); self.len];
        self.get(0, &mut values, self.shmem.my_pe()).expect("a PE has all of its own copy");
        values
    }

    /// The symmetric address of the `count` elements from `index` on.
    #[inline(always)]
    pub(super) fn address(&self, index: usize, count: usize) -> Result<*mut T> {
        if index > self.len || count > self.len - index {
            return Err(out_of_range(index, count, self.len));
        }
        Ok(self.start.as_ptr().wrapping_add(index))
    }

    /// # Safety
    /// After a deferred call, `values` must stay borrowed until a quiet.
    #[inline(always)]
    pub(super) unsafe fn write(
        &self,
        index: usize,
        values: &[T],
        signal: Option<Signal>,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        let (dest, pe) = (self.address(index, values.len())?.cast(), self.shmem.target(pe)?);
        let (engine, source, len) = (&self.shmem.pe, values.as_ptr().cast(), size_of_val(values));
        // SAFETY: the addresses are inside arrays, and the caller keeps `values`.
        let done = unsafe {
            match signal {
                None => engine.put(dest, source, len, pe, completion),
                Some(Signal { array, index, value, op }) => {
                    let at = array.address(index, 1)?;
                    engine.put_signal(dest, source, len, at, value, op, pe, completion)
                }
            }
        };
        Ok(done?)
    }

    /// # Safety
    /// After a deferred call, `values` must stay borrowed until a quiet.
    #[inline(always)]
    pub(super) unsafe fn read(
        &self,
        index: usize,
        values: &mut [T],
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        let (source, pe) = (self.address(index, values.len())?.cast(), self.shmem.target(pe)?);
        let (len, dest) = (size_of_val(values), values.as_mut_ptr().cast());
        // SAFETY: the address is inside the array, any bytes make elements, and the caller keeps
        // `values`.
        Ok(unsafe { self.shmem.pe.get(dest, source, len, pe, completion) }?)
    }
}

#[inline(always)]
pub(super) fn zero<T: Element>() -> T {
    // SAFETY: any bytes make an element.
    unsafe { std::mem::zeroed() }
}

#[cold]
fn out_of_range(index: usize, count: usize, len: usize) -> Error {
    let why = format_args!("index is {index}: {count} elements from there leave an array of {len}");
    Error::new(ErrorClass::Count, why)
}

impl<T> Drop for Symmetric<'_, T> {
    fn drop(&mut self) {
        self.shmem.blocks.release(self.serial);
    }
}

impl<T> fmt::Debug for Symmetric<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Symmetric").field("len", &self.len).finish_non_exhaustive()
    }
}
