//! The data that a call may read or write, and how it becomes a [`Buffer`].

use std::slice;

use opal::buffer::Buffer;

use super::Element;
use super::sealed::Sealed;
use crate::diagnosis::{forget_bytes, program_buffer};
use crate::{Error, ErrorClass, Result};

/// Elements to send: one [`Element`](trait@Element), a slice, array or `Vec` of them, or a [`View`](crate::View).
pub trait Data: Sealed {
    /// The type of the elements.
    type Item: Element;

    #[doc(hidden)]
    fn items(&self) -> &[Self::Item];

    /// The datatype and count that select some of the items, or `None` if all are meant.
    #[doc(hidden)]
    #[inline(always)]
    fn selection(&self) -> Option<(&opal::datatype::Datatype, usize)> {
        None
    }
}

/// [`Data`] that can also be received into. A `Vec` keeps its length.
pub trait DataMut: Data {
    #[doc(hidden)]
    fn items_mut(&mut self) -> &mut [Self::Item];
}

macro_rules! data {
    ($([$($generics:tt)*] $type:ty, $items:expr, $items_mut:expr;)+) => {$(
        impl<T: Element, $($generics)*> Sealed for $type {}

        impl<T: Element, $($generics)*> Data for $type {
            type Item = T;

            #[inline(always)]
            fn items(&self) -> &[T] {
                $items(self)
            }
        }

        impl<T: Element, $($generics)*> DataMut for $type {
            #[inline(always)]
            fn items_mut(&mut self) -> &mut [T] {
                $items_mut(self)
            }
        }
    )+};
}

data! {
    [] T, slice::from_ref, slice::from_mut;
    [] [T], std::convert::identity, std::convert::identity;
    [] Vec<T>, Vec::as_slice, Vec::as_mut_slice;
    [const N: usize] [T; N], Self::as_slice, Self::as_mut_slice;
}

/// Some data's memory, with its lifetime erased. Whoever makes one must keep the data borrowed or
/// owned until the core has finished with the buffer, and let it write only what was mutable.
#[derive(Clone, Debug)]
pub struct RawData<T> {
    pub(super) items: *mut [T],
    pub(super) buffer: Buffer,
}

impl<T: Element> RawData<T> {
    #[inline(always)]
    pub(super) fn of<D: Data<Item = T> + ?Sized>(data: &D) -> Self {
        Self::new(std::ptr::from_ref(data.items()).cast_mut(), data.selection())
    }

    #[inline(always)]
    pub(super) fn of_mut<D: DataMut<Item = T> + ?Sized>(data: &mut D) -> Self {
        let items: *mut [T] = data.items_mut();
        Self::new(items, data.selection())
    }

    #[inline(always)]
    fn new(items: *mut [T], selection: Option<(&opal::datatype::Datatype, usize)>) -> Self {
        let (datatype, count) = selection.unwrap_or_else(|| (T::datatype(), items.len()));
        // SAFETY: a view has checked its bounds and size, any bytes make valid elements, and the
        // maker of this value keeps the memory for the core.
        Self { items, buffer: unsafe { program_buffer(items.cast(), count, datatype) } }
    }
}

/// The buffer of an argument, unless it is in place. The wrapper hides the buffer from other
/// crates, which could otherwise get it through a trait bound.
pub struct Given(pub(super) Option<Buffer>);

/// A buffer to read, for a call that ends before the borrow does.
#[inline(always)]
pub(super) fn source(data: &(impl Data + ?Sized)) -> Buffer {
    RawData::of(data).buffer
}

/// A buffer to write, for a call that ends before the borrow does.
#[inline(always)]
pub(super) fn sink(data: &mut (impl DataMut + ?Sized)) -> Buffer {
    RawData::of_mut(data).buffer
}

/// Returns the bytes that a send of `data` would carry.
pub fn pack(data: &(impl Data + ?Sized)) -> Vec<u8> {
    let buffer = source(data);
    forget_bytes();
    buffer.to_vec()
}

/// Fills `data` from the start of `bytes`, which [`pack`] made, and returns the bytes left over.
///
/// ```
/// let mut pair = [0u16; 2];
/// let bytes = ompi::pack(&[1u16, 2, 3]);
/// assert_eq!(ompi::unpack(&bytes, &mut pair)?.len(), 2);
/// assert_eq!(pair, [1, 2]);
/// # Ok::<(), ompi::Error>(())
/// ```
pub fn unpack<'a>(bytes: &'a [u8], data: &mut (impl DataMut + ?Sized)) -> Result<&'a [u8]> {
    let buffer = sink(data);
    forget_bytes();
    let Some((used, rest)) = bytes.split_at_checked(buffer.len()) else {
        let why = format!("the data takes {} bytes, but {} are given", buffer.len(), bytes.len());
        return Err(Error::new(ErrorClass::Truncate, why));
    };
    buffer.write(0, used);
    Ok(rest)
}
