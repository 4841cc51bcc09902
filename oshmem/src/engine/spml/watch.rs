//! Conditions on local variables that other PEs change. This module evaluates them, and never
//! waits.

use std::ffi::c_int;
use std::sync::atomic::{self, Ordering::Acquire};

/// How a variable must compare with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// Equal.
    Eq,
    /// Not equal.
    Ne,
    /// Greater.
    Gt,
    /// Greater or equal.
    Ge,
    /// Less.
    Lt,
    /// Less or equal.
    Le,
}

impl Comparison {
    #[inline(always)]
    pub(super) fn holds<T: Ord>(self, variable: T, value: T) -> bool {
        match self {
            Self::Eq => variable == value,
            Self::Ne => variable != value,
            Self::Gt => variable > value,
            Self::Ge => variable >= value,
            Self::Lt => variable < value,
            Self::Le => variable <= value,
        }
    }
}

/// An integer that a PE can wait on.
pub trait Watched: Copy + Ord {
    /// Reads the integer with acquire ordering, so that its writer's earlier stores are visible.
    ///
    /// # Safety
    /// `at` must be aligned and readable.
    unsafe fn load(at: *const Self) -> Self;
}

macro_rules! watched {
    ($($integer:ty: $atomic:ident),+) => {$(
        impl Watched for $integer {
            #[inline(always)]
            unsafe fn load(at: *const Self) -> Self {
                // SAFETY: the caller's promise.
                unsafe { atomic::$atomic::from_ptr(at.cast_mut()) }.load(Acquire)
            }
        }
    )+};
}

watched!(i8: AtomicI8, i16: AtomicI16, i32: AtomicI32, i64: AtomicI64, isize: AtomicIsize);
watched!(u8: AtomicU8, u16: AtomicU16, u32: AtomicU32, u64: AtomicU64, usize: AtomicUsize);

/// What the variables are compared with.
#[derive(Clone, Copy, Debug)]
pub enum Values<'a, T> {
    /// One value for all variables.
    One(T),
    /// A value for each variable.
    Each(&'a [T]),
}

/// A condition on each of some symmetric variables.
#[derive(Clone, Copy, Debug)]
pub struct Watch<'a, T> {
    /// The first variable.
    pub ivars: *const T,
    /// The number of variables.
    pub count: usize,
    /// A variable whose entry here is not zero is left out.
    pub status: Option<&'a [c_int]>,
    /// How each variable must compare with its value.
    pub comparison: Comparison,
    /// The values that the variables are compared with.
    pub values: Values<'a, T>,
}

/// A watch whose variables can be read.
pub(super) struct Valid<'a, T>(Watch<'a, T>);

impl<'a, T: Watched> Valid<'a, T> {
    /// # Safety
    /// The variables must be aligned and readable for as long as the result lives.
    pub unsafe fn new(watch: Watch<'a, T>) -> Self {
        Self(watch)
    }

    fn includes(&self, index: usize) -> bool {
        self.0.status.is_none_or(|status| status[index] == 0)
    }

    /// `index` is below the count.
    fn holds(&self, index: usize) -> bool {
        let value = match self.0.values {
            Values::One(value) => value,
            Values::Each(values) => values[index],
        };
        // SAFETY: the promise made to `new`.
        self.0.comparison.holds(unsafe { T::load(self.0.ivars.add(index)) }, value)
    }

    /// Whether no variable is watched.
    pub fn is_empty(&self) -> bool {
        !(0..self.0.count).any(|index| self.includes(index))
    }

    /// Whether all variables from index `next` on meet their conditions. It advances `next` past
    /// those that do, since they need not meet them again.
    pub fn all(&self, next: &mut usize) -> bool {
        while *next < self.0.count && (!self.includes(*next) || self.holds(*next)) {
            *next += 1;
        }
        *next == self.0.count
    }

    /// The first variable that meets its condition, searching cyclically from `start` modulo the
    /// count.
    pub fn any(&self, start: usize) -> Option<usize> {
        let start = start.checked_rem(self.0.count)?;
        (start..self.0.count).chain(0..start).find(|&at| self.includes(at) && self.holds(at))
    }

    /// Lists the variables that meet their conditions in `indices`, and returns their number.
    pub fn some(&self, indices: &mut [usize]) -> usize {
        let holding = (0..self.0.count).filter(|&at| self.includes(at) && self.holds(at));
        holding.zip(indices).map(|(index, slot)| *slot = index).count()
    }
}

#[cfg(test)]
mod tests {
    use super::Comparison::*;
    use super::*;

    fn watch<'a>(
        variables: &'a mut [i32],
        status: Option<&'a [c_int]>,
        comparison: Comparison,
        values: Values<'a, i32>,
    ) -> Valid<'a, i32> {
        let (ivars, count) = (variables.as_mut_ptr().cast_const(), variables.len());
        // SAFETY: the result borrows the variables.
        unsafe { Valid::new(Watch { ivars, count, status, comparison, values }) }
    }

    fn holding(watch: &Valid<'_, i32>) -> Vec<usize> {
        let mut indices = [usize::MAX; 4];
        let count = watch.some(&mut indices);
        indices[..count].to_vec()
    }

    #[test]
    fn each_comparison_picks_its_variables_with_their_sign() {
        let cases: [(_, &[usize]); 6] =
            [(Eq, &[1]), (Ne, &[0, 2]), (Gt, &[2]), (Ge, &[1, 2]), (Lt, &[0]), (Le, &[0, 1])];
        for (comparison, expected) in cases {
            assert_eq!(
                holding(&watch(&mut [-1, 0, 1], None, comparison, Values::One(0))),
                expected
            );
        }
    }

    #[test]
    fn the_status_leaves_variables_out_and_a_vector_gives_each_its_value() {
        let mut variables = [1, 2, 3, 4];
        let values = Values::Each(&[1, 2, 0, 4]);
        let some = watch(&mut variables, Some(&[0, 7, 0, 0]), Eq, values);
        assert_eq!(holding(&some), [0, 3]);
        assert_eq!([0, 1, 3, 4].map(|start| some.any(start)), [0, 3, 3, 0].map(Some));
        let mut next = 0;
        assert!(!some.all(&mut next));
        assert_eq!(next, 2);
        assert!(watch(&mut variables, Some(&[0, 0, 1, 0]), Eq, values).all(&mut 0));
    }

    #[test]
    fn of_no_variables_all_hold_and_none_does() {
        let mut variables = [5, 5];
        let left_out = watch(&mut variables, Some(&[1, 1]), Eq, Values::One(5));
        for empty in [left_out, watch(&mut [], None, Eq, Values::One(5))] {
            assert!(empty.is_empty() && empty.all(&mut 0));
            assert_eq!((empty.any(3), holding(&empty)), (None, vec![]));
        }
    }
}
