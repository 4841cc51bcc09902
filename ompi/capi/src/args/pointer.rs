//! Pointers to one value and to arrays, whose width in C depends on the ABI and on the `_c` form.

use std::marker::PhantomData;

use ompi::{ErrorClass, Result};

use super::{Arg, Decode, Encode, Name, invalid, null_pointer, nullable};
use crate::abi::constants::MPI_UNDEFINED;
use crate::abi::handles::Handle;
use crate::abi::{Abi, Constant};

/// A pointer to one value, which the call sets and may also read.
#[derive(Clone, Copy)]
pub struct Out<T> {
    address: *mut u8,
    name: Name,
    /// The size of the value in C.
    width: u8,
    abi: Abi,
    value: PhantomData<T>,
}

impl<T> Out<T> {
    /// # Safety
    /// The pointer must be null, or valid for `width` bytes during the call. `width` is 4 or 8.
    #[inline(always)]
    pub unsafe fn new(abi: Abi, arg: Arg<*mut u8>, width: u8) -> Result<Self> {
        if arg.raw.is_null() {
            return Err(null_pointer(arg.name));
        }
        Ok(Self { address: arg.raw, name: arg.name, width, abi, value: PhantomData })
    }

    #[inline(always)]
    pub fn is_wide(&self) -> bool {
        self.width == 8
    }

    #[inline(always)]
    fn load(&self) -> i64 {
        // SAFETY: the address is valid for the width, as promised to the constructor.
        unsafe {
            match self.is_wide() {
                true => self.address.cast::<i64>().read_unaligned(),
                false => self.address.cast::<i32>().read_unaligned().into(),
            }
        }
    }

    #[inline(always)]
    fn store(&self, raw: i64) {
        // SAFETY: the constructor's caller guarantees that the address is valid for the width.
        unsafe {
            match self.is_wide() {
                true => self.address.cast::<i64>().write_unaligned(raw),
                false => self.address.cast::<i32>().write_unaligned(raw as i32),
            }
        }
    }
}

impl<T: Decode> Out<T> {
    #[inline(always)]
    pub fn get(&self) -> Result<T> {
        T::decode(self.abi, self.load(), self.name)
    }
}

impl<T: Encode> Out<T> {
    /// Stores `value`, or MPI_UNDEFINED if it does not fit.
    #[inline(always)]
    pub fn set(&self, value: T) {
        let raw = value.encode(self.abi);
        self.store(if self.holds(raw) { raw } else { MPI_UNDEFINED.of(self.abi).into() });
    }

    /// Stores `value`, or MPI_UNDEFINED if there is none or it does not fit.
    pub fn set_or_undefined(&self, value: Option<T>) {
        match value {
            Some(value) => self.set(value),
            None => self.store(MPI_UNDEFINED.of(self.abi).into()),
        }
    }

    /// Stores `value`, or fails if it does not fit.
    pub fn set_exact(&self, value: T) -> Result<()> {
        let raw = value.encode(self.abi);
        if !self.holds(raw) {
            let problem = format_args!("cannot hold {raw}; use the call's `_c` form");
            return Err(invalid(ErrorClass::ValueTooLarge, self.name, problem));
        }
        self.store(raw);
        Ok(())
    }

    #[inline(always)]
    fn holds(&self, raw: i64) -> bool {
        !T::QUANTITY || self.is_wide() || i32::try_from(raw).is_ok()
    }
}

impl<H: Handle> Out<H> {
    #[inline(always)]
    pub fn get_option(&self) -> Option<H> {
        nullable(self.abi, self.load() as u32)
    }

    #[inline(always)]
    pub fn set_null(&self) {
        self.store(H::NULL.handle(self.abi).into());
    }

    pub fn set_option(&self, handle: Option<H>) {
        match handle {
            Some(handle) => self.set(handle),
            None => self.set_null(),
        }
    }
}

/// An array whose length the call has yet to work out. The pointer may be garbage if the call never
/// reads the array.
#[derive(Clone, Copy)]
pub struct Unsized<T>(Out<T>);

impl<T> Unsized<T> {
    /// # Safety
    /// The pointer must be null, or valid during the call for as many values of `width` bytes as the
    /// standard says.
    #[inline(always)]
    pub unsafe fn new(abi: Abi, arg: Arg<*mut u8>, width: u8) -> Self {
        Self(Out { address: arg.raw, name: arg.name, width, abi, value: PhantomData })
    }

    pub(super) fn name(&self) -> Name {
        self.0.name
    }

    /// Whether the pointer is a constant such as MPI_UNWEIGHTED. In the MPICH ABI such a constant
    /// is an exported variable, which holds the standard ABI's value.
    pub fn is(&self, constant: Constant) -> bool {
        self.0.address.addr() == constant.address(Abi::Standard)
    }

    pub(super) fn is_same_array(&self, other: &Self) -> bool {
        self.0.address == other.0.address
    }

    pub fn is_null(&self) -> bool {
        self.0.address.is_null()
    }

    /// `len` must be the length that the standard gives this array.
    #[inline(always)]
    pub fn with_len(self, len: usize) -> Result<Array<T>> {
        if len > 0 && self.0.address.is_null() {
            return Err(null_pointer(self.0.name));
        }
        Ok(Array { first: self.0, len })
    }
}

/// An array in the program's memory. An index out of range panics.
#[derive(Clone, Copy)]
pub struct Array<T> {
    first: Out<T>,
    len: usize,
}

impl<T> Array<T> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> Out<T> {
        assert!(index < self.len);
        let address = self.first.address.wrapping_add(index * usize::from(self.first.width));
        Out { address, ..self.first }
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = Out<T>> {
        (0..self.len).map(|index| self.at(index))
    }
}

impl<T: Decode> Array<T> {
    #[inline(always)]
    pub fn get(&self, index: usize) -> Result<T> {
        self.at(index).get()
    }

    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.iter().map(|value| value.get()).collect()
    }
}

impl<T: Encode> Array<T> {
    #[inline(always)]
    pub fn set(&self, index: usize, value: T) {
        self.at(index).set(value);
    }

    /// Stores values from the start until they or the array run out.
    pub fn fill(&self, values: impl IntoIterator<Item = T>) {
        self.iter().zip(values).for_each(|(place, value)| place.set(value));
    }
}

/// Ranges of ranks: first, last and stride.
impl Array<[i32; 3]> {
    pub fn to_vec(self) -> Result<Vec<[i32; 3]>> {
        // SAFETY: each element is three ints, as promised to `Unsized::new`.
        let read = |range: Out<_>| unsafe { range.address.cast::<[i32; 3]>().read_unaligned() };
        Ok(self.iter().map(read).collect())
    }
}
