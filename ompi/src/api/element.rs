//! The types whose values travel as their own bytes.

use opal::datatype::{Datatype, Primitive};

/// A type that messages are made of: an integer, a float, a [`Located`] value, or a struct that
/// [derives it](derive@crate::Element).
///
/// `bool`, `char` and enums are not elements, because any bytes may arrive:
///
/// ```compile_fail,E0277
/// fn receive(world: &ompi::Comm) {
///     world.recv(&mut [false], 0, 0);
/// }
/// ```
///
/// # Safety
/// Every bit pattern must be a valid value, and the type's description must cover its fields and
/// no padding. Implement it only with the derive or [`element!`](crate::element), which check both.
pub unsafe trait Element: Copy + Send + Sync + 'static {
    #[doc(hidden)]
    fn datatype() -> &'static Datatype;
}

/// A value and where it came from, for [`Op::MinLoc`](crate::Op) and [`Op::MaxLoc`](crate::Op).
///
/// ```
/// # ompi::run(|world| {
/// let mut best = ompi::Located { value: 0.5, index: world.rank() as i32 };
/// world.allreduce(ompi::InPlace, &mut best, ompi::Op::MinLoc)?;
/// assert_eq!(best.index, 0);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Located<T> {
    /// The value, which must be an `i16`, `i32`, `i64`, `f32` or `f64`.
    pub value: T,
    /// The index, usually a rank. Of equal values, the one with the least index wins.
    pub index: i32,
}

macro_rules! primitives {
    ($($type:ty: $primitive:ident),+) => {$(
        const _: () = assert!(
            size_of::<$type>()
                == Primitive::$primitive.size().next_multiple_of(Primitive::$primitive.align())
        );
        // SAFETY: any bits make a number, and the primitive has the type's layout.
        unsafe impl Element for $type {
            #[inline(always)]
            fn datatype() -> &'static Datatype {
                Datatype::of(Primitive::$primitive)
            }
        }
    )+};
}

primitives!(i8: I8, i16: I16, i32: I32, i64: I64, i128: I128, isize: Long, f32: F32, f64: F64);
primitives!(u8: U8, u16: U16, u32: U32, u64: U64, u128: U128, usize: ULong);
primitives!(Located<i16>: ShortInt, Located<i32>: TwoInt, Located<i64>: LongInt);
primitives!(Located<f32>: FloatInt, Located<f64>: DoubleInt);

/// Implements [`Element`](trait@Element) as [the derive](derive@crate::Element) does, given the
/// names of all of a struct's fields. It also works for an instance of a generic struct.
///
/// ```
/// #[derive(Clone, Copy)]
/// struct Particle<T> {
///     position: [T; 3],
///     kind: u8,
/// }
/// ompi::element!(Particle<f64> { position, kind });
///
/// assert_eq!(ompi::pack(&Particle { position: [0.0; 3], kind: 1 }).len(), 25);
/// ```
///
/// A field cannot be left out:
///
/// ```compile_fail
/// #[derive(Clone, Copy)]
/// struct Named { id: u32, name: &'static str }
/// ompi::element!(Named { id });
/// ```
///
/// Nor can it have invalid bit patterns:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy)]
/// struct Flagged { id: u32, alive: bool }
/// ompi::element!(Flagged { id, alive });
/// ```
#[macro_export]
macro_rules! element {
    ($type:ty { $($field:tt),+ $(,)? }) => {
        // SAFETY: the pattern proves that these are all the fields, and `field` that each is made
        // of elements.
        unsafe impl $crate::Element for $type {
            fn datatype() -> &'static $crate::__private::Datatype {
                static MADE: ::std::sync::OnceLock<$crate::__private::Datatype> =
                    ::std::sync::OnceLock::new();
                let _ = |Self { $($field: _),+ }: Self| ();
                MADE.get_or_init(|| $crate::__private::structure::<Self>(&[$(
                    $crate::__private::field(
                        ::std::mem::offset_of!(Self, $field),
                        |value: Self| value.$field,
                    )
                ),+]))
            }
        }
    };
}

/// An element, or arrays of one to any depth.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a field of an `ompi::Element`",
    note = "any bytes may arrive, so use numbers, other elements and arrays of them; `send_value` sends anything else"
)]
pub trait Field: sealed::Flat {}

#[diagnostic::do_not_recommend]
impl<T: sealed::Flat> Field for T {}

mod sealed {
    use super::Element;

    pub trait Flat {
        type Item: Element;
        const COUNT: usize;
    }

    impl<T: Element> Flat for T {
        type Item = T;
        const COUNT: usize = 1;
    }

    impl<T: Flat, const N: usize> Flat for [T; N] {
        type Item = T::Item;
        const COUNT: usize = N * T::COUNT;
    }
}

type Member = (usize, isize, &'static Datatype);

/// Describes the field at `offset`. The function argument serves only to name the field's type.
pub fn field<S, F: Field>(offset: usize, _: fn(S) -> F) -> Member {
    (F::COUNT, offset as isize, F::Item::datatype())
}

/// Describes a struct. Its fields travel in the order listed, however the compiler placed them.
pub fn structure<S>(fields: &[Member]) -> Datatype {
    Datatype::structure(fields.iter().copied())
        .and_then(|fields| fields.resized(0, size_of::<S>() as isize))
        .expect("a Rust struct fits in the address space")
}
