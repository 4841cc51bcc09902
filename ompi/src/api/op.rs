//! What a reduction computes: a predefined operation, or the program's function.

use super::Element;
use crate::Result;
use crate::coll::Reduction;

/// An [`Op`] or a [`UserOp`] on elements of `T`.
///
/// No other crate can implement this trait, since its operation might be for another element size:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, ompi::Element)]
/// struct Cell(u8);
/// impl ompi::Operation<Cell> for Cell {
///     fn reduction<'a>(self) -> ompi::Result<ompi::coll::Reduction<'a>> where Self: 'a {
///         <ompi::Op as ompi::Operation<u64>>::reduction(ompi::Op::Sum)
///     }
/// }
/// ```
pub trait Operation<T: Element>: sealed::Sealed<T> {
    #[doc(hidden)]
    fn reduction<'a>(self) -> Result<Reduction<'a>>
    where
        Self: 'a;
}

mod sealed {
    pub trait Sealed<T> {}
}

macro_rules! ops {
    ($($(#[$doc:meta])+ $name:ident,)+) => {
        /// A predefined operation. It also applies, field by field, to a struct of one number type.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Op {
            $($(#[$doc])+ $name,)+
        }

        impl Op {
            #[inline]
            pub(super) fn untyped(self) -> opal::op::Op {
                match self {
                    $(Op::$name => opal::op::Op::$name,)+
                }
            }
        }
    };
}

ops! {
    /// The maximum.
    Max,
    /// The minimum.
    Min,
    /// The sum. Integers wrap.
    Sum,
    /// The product. Integers wrap.
    Prod,
    /// Logical and, of integers.
    Land,
    /// Logical or, of integers.
    Lor,
    /// Logical exclusive or, of integers.
    Lxor,
    /// Bitwise and.
    Band,
    /// Bitwise or.
    Bor,
    /// Bitwise exclusive or.
    Bxor,
    /// The [`Located`](crate::Located) with the greatest value.
    MaxLoc,
    /// The [`Located`](crate::Located) with the least value.
    MinLoc,
}

impl<T> sealed::Sealed<T> for Op {}

impl<T: Element> Operation<T> for Op {
    #[inline]
    fn reduction<'a>(self) -> Result<Reduction<'a>>
    where
        Self: 'a,
    {
        Reduction::predefined(self.untyped(), T::datatype())
    }
}

/// An associative function of two elements. If it panics or calls MPI, the job ends.
///
/// It cannot capture a communicator:
///
/// ```compile_fail,E0277
/// fn operation(world: &ompi::Comm) {
///     ompi::UserOp::ordered(|a: u32, _| world.barrier().map_or(0, |()| a));
/// }
/// ```
///
/// ```
/// # ompi::run(|world| {
/// let mut longest = -3i32;
/// let by_size = ompi::UserOp::commutative(|a: i32, b| if a.abs() > b.abs() { a } else { b });
/// world.allreduce(ompi::InPlace, &mut longest, by_size)?;
/// assert_eq!(longest, -3);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug)]
pub struct UserOp<F> {
    function: F,
    commutes: bool,
}

impl<F> UserOp<F> {
    /// Wraps a function whose first operand always comes from the lower ranks.
    pub fn ordered<T>(function: F) -> Self
    where
        F: Fn(T, T) -> T + Send + Sync,
    {
        Self { function, commutes: false }
    }

    /// Wraps a function whose operands may come in any order, which allows faster algorithms.
    pub fn commutative<T>(function: F) -> Self
    where
        F: Fn(T, T) -> T + Send + Sync,
    {
        Self { function, commutes: true }
    }
}

impl<T, F: Fn(T, T) -> T> sealed::Sealed<T> for UserOp<F> {}

impl<T: Element, F: Fn(T, T) -> T + Send + Sync> Operation<T> for UserOp<F> {
    fn reduction<'a>(self) -> Result<Reduction<'a>>
    where
        Self: 'a,
    {
        let Self { function, commutes } = self;
        let fold = move |input: *const u8, inout: *mut u8, count| {
            for index in 0..count {
                // SAFETY: `coll` passes two arrays of `count` elements, and any bytes are valid.
                unsafe {
                    let (left, right) =
                        (input.cast::<T>().add(index), inout.cast::<T>().add(index));
                    right.write_unaligned(function(left.read_unaligned(), right.read_unaligned()));
                }
            }
        };
        Ok(Reduction::user(fold, commutes, T::datatype()))
    }
}
