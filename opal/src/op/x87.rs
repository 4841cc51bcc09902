//! C's `long double` on x86-64, which Rust has no type for. It knows nothing of reductions.

use std::arch::asm;
use std::cmp::Ordering;

use super::number::{Arithmetic, Real};

/// An 80-bit number and six bytes of padding, which arithmetic sets to zero.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Extended(u128);

/// `asm!` with the whole x87 stack declared clobbered, which guarantees that it starts empty.
macro_rules! x87 {
    ($($arguments:tt)+) => {
        asm!(
            $($arguments)+
            out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
            out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
            options(nostack),
        )
    };
}

macro_rules! operation {
    ($name:ident, $instruction:literal) => {
        #[inline]
        fn $name(self, other: Extended) -> Extended {
            let mut result = Extended(0);
            // SAFETY: each pointer is to 16 bytes of a local, and both pushes are popped.
            unsafe {
                x87!(
                    "fld tbyte ptr [{a}]",
                    "fld tbyte ptr [{b}]",
                    $instruction,
                    "fstp tbyte ptr [{result}]",
                    a = in(reg) &raw const self,
                    b = in(reg) &raw const other,
                    result = in(reg) &raw mut result,
                );
            }
            result
        }
    };
}

impl Arithmetic for Extended {
    operation!(plus, "faddp st(1), st");
    operation!(times, "fmulp st(1), st");
}

impl Real for Extended {
    operation!(minus, "fsubp st(1), st");
}

impl PartialEq for Extended {
    #[inline]
    fn eq(&self, other: &Extended) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Extended {
    #[inline]
    fn partial_cmp(&self, other: &Extended) -> Option<Ordering> {
        let (unordered, above, below): (u8, u8, u8);
        // SAFETY: both pointers are references to 16 bytes, and both pushes are popped.
        unsafe {
            x87!(
                "fld tbyte ptr [{b}]",
                "fld tbyte ptr [{a}]",
                "fucomip st, st(1)",
                "fstp st(0)",
                "setp {unordered}",
                "seta {above}",
                "setb {below}",
                a = in(reg) self,
                b = in(reg) other,
                unordered = out(reg_byte) unordered,
                above = out(reg_byte) above,
                below = out(reg_byte) below,
            );
        }
        (unordered == 0).then(|| above.cmp(&below))
    }
}
