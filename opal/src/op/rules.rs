//! What each operation does to one pair of elements. It knows nothing of memory or vectors.

use std::ops::{BitAnd, BitOr, BitXor};

use super::number::{Arithmetic, Pair};

pub(super) trait Rule<T> {
    fn combine(a: T, b: T) -> T;
}

macro_rules! rules {
    ($($name:ident[$($bound:tt)+] |$a:ident, $b:ident| $result:expr;)+) => {$(
        pub(super) struct $name;

        impl<T: $($bound)+> Rule<T> for $name {
            #[inline(always)]
            fn combine($a: T, $b: T) -> T {
                $result
            }
        }
    )+};
}

rules! {
    Max[PartialOrd] |a, b| if a > b { a } else { b };
    Min[PartialOrd] |a, b| if a < b { a } else { b };
    Sum[Arithmetic] |a, b| a.plus(b);
    Prod[Arithmetic] |a, b| a.times(b);
    Band[BitAnd<Output = T>] |a, b| a & b;
    Bor[BitOr<Output = T>] |a, b| a | b;
    Bxor[BitXor<Output = T>] |a, b| a ^ b;
    Land[PartialEq + From<bool>] |a, b| T::from(is_true(a) & is_true(b));
    Lor[PartialEq + From<bool>] |a, b| T::from(is_true(a) | is_true(b));
    Lxor[PartialEq + From<bool>] |a, b| T::from(is_true(a) ^ is_true(b));
}

#[inline(always)]
fn is_true<T: PartialEq + From<bool>>(value: T) -> bool {
    value != T::from(false)
}

/// MAXLOC if `MAX`, otherwise MINLOC.
pub(super) struct Locate<const MAX: bool>;

impl<V, I, const MAX: bool> Rule<Pair<V, I>> for Locate<MAX>
where
    V: Copy + PartialOrd,
    I: Copy + PartialOrd,
{
    #[inline(always)]
    fn combine(a: Pair<V, I>, b: Pair<V, I>) -> Pair<V, I> {
        let (Pair(a_value, a_index), Pair(b_value, b_index)) = (a, b);
        let better = if MAX { a_value > b_value } else { a_value < b_value };
        if better || (a_value == b_value && a_index < b_index) { a } else { b }
    }
}
