//! Converts numbers and handles between C and the engine. Nothing here follows a pointer.

use ompi::request::{Peer, Tag};

use ompi::coll::Root;
use ompi::{Error, ErrorClass, Result};

use super::{Arg, Name, invalid};
use crate::abi::Abi;
use crate::abi::constants::*;
use crate::abi::handles::{CAPACITY, Handle};

/// Something that C passes as an integer.
pub trait Decode: Sized {
    fn decode(abi: Abi, raw: i64, name: Name) -> Result<Self>;
}

/// Something that C receives as an integer.
pub trait Encode: Sized {
    /// Whether the integer is a quantity, which may be too large for an `int`.
    const QUANTITY: bool = false;

    fn encode(self, abi: Abi) -> i64;
}

#[inline(always)]
pub fn value<T: Decode>(abi: Abi, arg: Arg<impl Into<i64>>) -> Result<T> {
    T::decode(abi, arg.raw.into(), arg.name)
}

/// A number that must not be negative.
#[inline(always)]
pub fn size(arg: Arg<impl Into<i64>>, class: ErrorClass) -> Result<usize> {
    let raw = arg.raw.into();
    usize::try_from(raw).map_err(|_| negative(class, arg.name, raw))
}

/// A handle that may be null. Garbage is refused only if the call looks it up, since the argument
/// may not matter on this rank.
#[inline(always)]
pub fn nullable<H: Handle>(abi: Abi, raw: u32) -> Option<H> {
    (raw != H::NULL.handle(abi)).then(|| H::from_raw(abi, raw).unwrap_or(H::from_index(CAPACITY)))
}

#[cold]
#[inline(never)]
fn negative(class: ErrorClass, name: Name, raw: i64) -> Error {
    invalid(class, name, format_args!("is {raw}, but must not be negative"))
}

#[cold]
#[inline(never)]
fn bad_handle<H: Handle>(abi: Abi, name: Name, raw: u32) -> Error {
    if raw == H::NULL.handle(abi) {
        invalid(H::CLASS, name, format_args!("is the null {}", H::NOUN))
    } else {
        invalid(H::CLASS, name, format_args!("is {raw:#x}, which is no {}", H::NOUN))
    }
}

impl<H: Handle> Decode for H {
    #[inline(always)]
    fn decode(abi: Abi, raw: i64, name: Name) -> Result<Self> {
        H::from_raw(abi, raw as u32).ok_or_else(|| bad_handle::<H>(abi, name, raw as u32))
    }
}

impl<H: Handle> Encode for H {
    #[inline(always)]
    fn encode(self, abi: Abi) -> i64 {
        self.to_raw(abi).into()
    }
}

impl Decode for i32 {
    fn decode(_: Abi, raw: i64, _: Name) -> Result<Self> {
        Ok(raw as i32)
    }
}

impl Encode for i32 {
    fn encode(self, _: Abi) -> i64 {
        self.into()
    }
}

impl Decode for bool {
    fn decode(_: Abi, raw: i64, _: Name) -> Result<Self> {
        Ok(raw != 0)
    }
}

impl Encode for bool {
    fn encode(self, _: Abi) -> i64 {
        self.into()
    }
}

impl Decode for isize {
    fn decode(_: Abi, raw: i64, _: Name) -> Result<Self> {
        Ok(raw as isize)
    }
}

impl Encode for isize {
    const QUANTITY: bool = true;

    fn encode(self, _: Abi) -> i64 {
        self as i64
    }
}

impl Decode for usize {
    fn decode(_: Abi, raw: i64, name: Name) -> Result<Self> {
        size(Arg { raw, name }, ErrorClass::Count)
    }
}

impl Encode for usize {
    const QUANTITY: bool = true;

    fn encode(self, _: Abi) -> i64 {
        self as i64
    }
}

/// An index into an array of requests.
impl Encode for Option<usize> {
    fn encode(self, abi: Abi) -> i64 {
        self.map_or(MPI_UNDEFINED.of(abi).into(), |index| index as i64)
    }
}

impl Decode for Peer {
    #[inline(always)]
    fn decode(abi: Abi, raw: i64, name: Name) -> Result<Self> {
        if raw >= 0 {
            return Ok(Self::Rank(raw as u32));
        }
        std::hint::cold_path();
        match raw as i32 {
            rank if rank == MPI_ANY_SOURCE.of(abi) => Ok(Self::Any),
            rank if rank == MPI_PROC_NULL.of(abi) => Ok(Self::Null),
            _ => Err(negative(ErrorClass::Rank, name, raw)),
        }
    }
}

impl Encode for Peer {
    #[inline(always)]
    fn encode(self, abi: Abi) -> i64 {
        match self {
            Self::Rank(rank) => rank.into(),
            Self::Any => MPI_ANY_SOURCE.of(abi).into(),
            Self::Null => MPI_PROC_NULL.of(abi).into(),
        }
    }
}

impl Decode for Tag {
    #[inline(always)]
    fn decode(abi: Abi, raw: i64, name: Name) -> Result<Self> {
        if raw >= 0 {
            return Ok(Self::Is(raw as u32));
        }
        std::hint::cold_path();
        if raw as i32 == MPI_ANY_TAG.of(abi) {
            return Ok(Self::Any);
        }
        Err(negative(ErrorClass::Tag, name, raw))
    }
}

impl Encode for Tag {
    #[inline(always)]
    fn encode(self, abi: Abi) -> i64 {
        match self {
            Self::Is(tag) => tag.into(),
            Self::Any => MPI_ANY_TAG.of(abi).into(),
        }
    }
}

impl Decode for Root {
    #[inline(always)]
    fn decode(abi: Abi, raw: i64, name: Name) -> Result<Self> {
        match raw as i32 {
            rank @ 0.. => Ok(Self::Rank(rank as u32)),
            rank if rank == MPI_ROOT.of(abi) => Ok(Self::Here),
            rank if rank == MPI_PROC_NULL.of(abi) => Ok(Self::Null),
            _ => Err(negative(ErrorClass::Root, name, raw)),
        }
    }
}
