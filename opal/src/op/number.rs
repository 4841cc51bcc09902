//! The element types of reductions and their arithmetic. Every bit pattern of each is a value.

use std::cmp::Ordering;

use half::{bf16, f16};
use rustc_apfloat::{Float, ieee};

#[cfg(target_arch = "x86_64")]
pub(super) use super::x87::Extended as LongDouble;
#[cfg(not(target_arch = "x86_64"))]
pub(super) type LongDouble = Quad;

pub(super) trait Arithmetic: Copy {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

/// What a complex number's parts need.
pub(super) trait Real: Arithmetic {
    fn minus(self, other: Self) -> Self;
}

macro_rules! integers {
    ($($integer:ty),+) => {$(
        impl Arithmetic for $integer {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
        }
    )+};
}

// Wrapping arithmetic gives the same bits signed or not, so signed types borrow these.
integers!(u8, u16, u32, u64, u128);

macro_rules! floats {
    ($($float:ty),+) => {$(
        impl Arithmetic for $float {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }
        }

        impl Real for $float {
            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self - other
            }
        }
    )+};
}

floats!(f16, bf16, f32, f64);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Quad(u128);

impl Quad {
    fn soft(self) -> ieee::Quad {
        ieee::Quad::from_bits(self.0)
    }
}

impl Arithmetic for Quad {
    fn plus(self, other: Quad) -> Quad {
        Quad((self.soft() + other.soft()).value.to_bits())
    }

    fn times(self, other: Quad) -> Quad {
        Quad((self.soft() * other.soft()).value.to_bits())
    }
}

impl Real for Quad {
    fn minus(self, other: Quad) -> Quad {
        Quad((self.soft() - other.soft()).value.to_bits())
    }
}

impl PartialEq for Quad {
    fn eq(&self, other: &Quad) -> bool {
        self.soft() == other.soft()
    }
}

impl PartialOrd for Quad {
    fn partial_cmp(&self, other: &Quad) -> Option<Ordering> {
        self.soft().partial_cmp(&other.soft())
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Complex<T> {
    re: T,
    im: T,
}

impl<T: Real> Arithmetic for Complex<T> {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Complex { re: self.re.plus(other.re), im: self.im.plus(other.im) }
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        Complex {
            re: self.re.times(other.re).minus(self.im.times(other.im)),
            im: self.re.times(other.im).plus(self.im.times(other.re)),
        }
    }
}

/// A value and its index, packed as they are in a message.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub(super) struct Pair<V: Copy, I: Copy>(pub V, pub I);
