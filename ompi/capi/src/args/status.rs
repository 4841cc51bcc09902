//! MPI_Status in both layouts. A Fortran status has the same layout as a C one.

use ompi::Result;
use ompi::request::Status;

use super::{Arg, Encode, null_pointer};
use crate::abi::Abi;
use crate::abi::constants::*;

/// A public member of a status.
#[derive(Clone, Copy)]
pub enum Field {
    Source,
    Tag,
    Error,
}

/// A status in the program's memory.
#[derive(Clone, Copy)]
pub struct CStatus {
    ints: *mut i32,
    abi: Abi,
}

/// The bit of the hidden members that says "cancelled". Both ABIs use the position that MPICH gives
/// it.
const CANCELLED: u64 = 1 << 32;

#[inline(always)]
fn ints_in_status(abi: Abi) -> usize {
    MPI_F_STATUS_SIZE.of(abi) as usize
}

impl CStatus {
    /// # Safety
    /// The pointer must be null, MPI_STATUS_IGNORE, or a status that lasts for the call.
    #[inline(always)]
    pub unsafe fn new(abi: Abi, arg: Arg<*mut u8>) -> Result<Self> {
        // MPI_STATUS_IGNORE is 0 in one ABI and 1 in the other.
        if arg.raw.addr() <= 1 {
            return Err(null_pointer(arg.name));
        }
        Ok(Self { ints: arg.raw.cast(), abi })
    }

    #[inline(always)]
    fn field(self, field: Field) -> *mut i32 {
        self.ints.wrapping_add(MPI_F_SOURCE.of(self.abi) as usize + field as usize)
    }

    /// The two hidden ints. They hold the low 32 bits of the size, then `CANCELLED`, then the rest.
    #[inline(always)]
    fn hidden(self) -> *mut u64 {
        self.ints.wrapping_add(if self.abi == Abi::Mpich { 0 } else { 3 }).cast()
    }

    pub fn get(self, field: Field) -> i32 {
        // SAFETY: the member lies inside the status.
        unsafe { self.field(field).read_unaligned() }
    }

    #[inline(always)]
    pub fn set(self, field: Field, value: i32) {
        // SAFETY: the member lies inside the status.
        unsafe { self.field(field).write_unaligned(value) }
    }

    fn get_hidden(self) -> u64 {
        // SAFETY: the members lie inside the status.
        unsafe { self.hidden().read_unaligned() }
    }

    #[inline(always)]
    fn set_hidden(self, bytes: usize, cancelled: bool) {
        let bytes = bytes as u64;
        let bits = bytes + (bytes & !0xffff_ffff) + if cancelled { CANCELLED } else { 0 };
        // SAFETY: the members lie inside the status.
        unsafe { self.hidden().write_unaligned(bits) }
    }

    /// The size of the message.
    pub fn bytes(self) -> usize {
        let bits = self.get_hidden();
        (bits & 0xffff_ffff | bits >> 33 << 32) as usize
    }

    pub fn set_bytes(self, bytes: usize) {
        self.set_hidden(bytes, self.cancelled());
    }

    pub fn cancelled(self) -> bool {
        self.get_hidden() & CANCELLED != 0
    }

    pub fn set_cancelled(self, cancelled: bool) {
        self.set_hidden(self.bytes(), cancelled);
    }
}

/// Where a call reports a status, unless the program ignores it.
#[derive(Clone, Copy)]
pub struct StatusOut(Option<CStatus>);

impl StatusOut {
    /// # Safety
    /// The pointer must be null, MPI_STATUS_IGNORE, or a status that lasts for the call.
    #[inline(always)]
    pub unsafe fn new(abi: Abi, arg: Arg<*mut u8>) -> Result<Self> {
        if arg.raw.addr() == MPI_STATUS_IGNORE.address(abi) {
            return Ok(Self(None));
        }
        // SAFETY: the caller guarantees what the inner constructor asks for.
        Ok(Self(Some(unsafe { CStatus::new(abi, arg) }?)))
    }

    /// Stores all but MPI_ERROR, which a call that succeeds leaves alone.
    #[inline(always)]
    pub fn set(self, status: &Status) {
        if let Some(out) = self.0 {
            out.set(Field::Source, status.source.encode(out.abi) as i32);
            out.set(Field::Tag, status.tag.encode(out.abi) as i32);
            out.set_hidden(status.bytes, status.cancelled);
        }
    }

    /// Stores the status of a null or inactive request.
    #[inline(always)]
    pub fn set_empty(self) {
        if let Some(out) = self.0 {
            out.set(Field::Source, MPI_ANY_SOURCE.of(out.abi));
            out.set(Field::Tag, MPI_ANY_TAG.of(out.abi));
            out.set(Field::Error, 0);
            out.set_hidden(0, false);
        }
    }

    /// Lets `fill` change an empty temporary status, and then stores all its members but MPI_ERROR.
    pub fn fill_with<R>(self, abi: Abi, fill: impl FnOnce(&mut [i32]) -> R) -> R {
        let mut ints = vec![0; ints_in_status(abi)];
        Self(Some(CStatus { ints: ints.as_mut_ptr(), abi })).set_empty();
        let result = fill(&mut ints);
        let filled = CStatus { ints: ints.as_mut_ptr(), abi };
        if let Some(out) = self.0 {
            out.set(Field::Source, filled.get(Field::Source));
            out.set(Field::Tag, filled.get(Field::Tag));
            out.set_hidden(filled.bytes(), filled.cancelled());
        }
        result
    }

    pub fn set_error(self, code: i32) {
        if let Some(out) = self.0 {
            out.set(Field::Error, code);
        }
    }
}

/// An array of statuses, or MPI_STATUSES_IGNORE.
#[derive(Clone, Copy)]
pub struct Statuses {
    first: StatusOut,
    len: usize,
}

impl Statuses {
    /// # Safety
    /// The pointer must be null, MPI_STATUSES_IGNORE, or `len` statuses that last for the call.
    #[inline(always)]
    pub unsafe fn new(abi: Abi, arg: Arg<*mut u8>, len: usize) -> Result<Self> {
        // SAFETY: the caller guarantees what the inner constructor asks for.
        let first = if len == 0 { StatusOut(None) } else { unsafe { StatusOut::new(abi, arg) }? };
        Ok(Self { first, len })
    }

    /// Sets MPI_ERROR to MPI_SUCCESS in every status.
    #[inline(always)]
    pub fn clear_errors(self) {
        if self.first.0.is_some() {
            (0..self.len).for_each(|index| self.at(index).set_error(0));
        }
    }

    #[inline(always)]
    pub fn at(self, index: usize) -> StatusOut {
        assert!(index < self.len);
        StatusOut(self.first.0.map(|CStatus { ints, abi }| CStatus {
            ints: ints.wrapping_add(index * ints_in_status(abi)),
            abi,
        }))
    }
}
