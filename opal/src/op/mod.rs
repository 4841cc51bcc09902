//! MPI's predefined reductions, as kernels over packed elements.
//!
//! It knows which operation applies to which primitive and how to run it fast on this processor.
//! It knows nothing of derived datatypes, user-defined operations or who holds the operands.

mod loops;
mod number;
mod rules;
mod select;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x87;

use crate::datatype::Primitive;

/// A predefined reduction. Integer arithmetic wraps, and logical operations give 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// The greater operand.
    Max,
    /// The lesser operand.
    Min,
    /// The sum.
    Sum,
    /// The product.
    Prod,
    /// Logical and.
    Land,
    /// Bitwise and.
    Band,
    /// Logical or.
    Lor,
    /// Bitwise or.
    Bor,
    /// Logical exclusive or.
    Lxor,
    /// Bitwise exclusive or.
    Bxor,
    /// The pair with the greater value; of equal values, the one with the lesser index.
    MaxLoc,
    /// The pair with the lesser value; of equal values, the one with the lesser index.
    MinLoc,
    /// The first operand: what is folded in replaces what was there.
    Replace,
    /// The second operand: what was there stays.
    NoOp,
}

impl Op {
    /// The fastest kernel that this processor has for the operation on `primitive`, or `None` if
    /// the operation is not defined on it.
    #[inline]
    pub fn kernel(self, primitive: Primitive) -> Option<Kernel> {
        select::fastest(self, primitive).map(|run| Kernel { run, width: primitive.size() })
    }
}

/// One operation on one primitive, over packed elements at any alignment.
///
/// The result's bits do not depend on alignment, length or vector width, except for which
/// payload survives when both operands are NaN.
///
/// ```
/// use opal::{datatype::Primitive, op::Op};
///
/// let mut totals = [1, 2, 250];
/// Op::Sum.kernel(Primitive::U8).unwrap().fold(&[10, 10, 10], &mut totals);
/// assert_eq!(totals, [11, 12, 4]);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    run: loops::Loop,
    width: usize,
}

impl Kernel {
    /// The bytes in one packed element.
    #[inline]
    pub fn width(self) -> usize {
        self.width
    }

    /// Sets `out[i] = a[i] op b[i]` for the whole elements in `bytes` bytes.
    ///
    /// # Safety
    ///
    /// `a` and `b` must be readable, and `out` writable, for `bytes` bytes. `out` may equal `a`
    /// or `b`, but must not otherwise overlap them.
    #[inline]
    pub unsafe fn apply(self, a: *const u8, b: *const u8, out: *mut u8, bytes: usize) {
        // SAFETY: the caller vouches for the memory, and `kernel` checked the processor.
        unsafe { (self.run)(a, b, out, bytes) }
    }

    /// Sets `into[i] = from[i] op into[i]`.
    ///
    /// # Panics
    ///
    /// If the slices differ in length.
    #[inline]
    pub fn fold(self, from: &[u8], into: &mut [u8]) {
        assert_eq!(from.len(), into.len(), "the operands of a reduction differ in length");
        let out = into.as_mut_ptr();
        // SAFETY: both slices are that long, and the output is exactly the second operand.
        unsafe { self.apply(from.as_ptr(), out, out, from.len()) }
    }
}
