//! The symbols that the shim jumps to. No error or panic gets past them.

use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use opal::op::Op::{Band, Bor, Bxor, Max, Min, Prod, Sum};
use oshmem::engine::Amo::{Add, And, CompareSwap, Fetch, Or, Swap, Xor};
use oshmem::engine::Completion::{Blocking, Deferred};
use oshmem::engine::{Checked, Misuse};

use super::atomics::Bits;
use super::collectives::{ComplexF32, ComplexF64, Data, LongDouble, Participants};
use super::constants::SHMEM_CMP_NE;
use super::handles::{CTX_DEFAULT, Handle, TEAM_WORLD};
use super::teams::TeamConfig;
use super::waits::CmpValues::{Each, One};
use super::waits::Mode::{Test, Wait};
use super::{atomics, collectives, contexts, memory, ordering, rma, setup, state, teams, waits};
use crate::raise;

/// The name of the call that the program made: the address of a C string, which the shim passes as
/// a floating-point argument because one floating-point register is always free.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Call(f64);

impl Call {
    pub fn named(name: &'static CStr) -> Self {
        Self(f64::from_bits(name.as_ptr().expose_provenance() as u64))
    }

    #[inline(always)]
    pub fn run<R>(self, body: impl FnOnce() -> Checked<R>) -> R {
        match catch_unwind(AssertUnwindSafe(body)) {
            Ok(Ok(result)) => result,
            Ok(Err(misuse)) => self.refuse(misuse),
            Err(_) => self.fail(&"the library panicked"),
        }
    }

    #[cold]
    #[inline(never)]
    #[allow(clippy::boxed_local, reason = "it comes in a box, which the caller need not free")]
    fn refuse(self, misuse: Box<Misuse>) -> ! {
        self.fail(&misuse)
    }

    #[cold]
    #[inline(never)]
    fn fail(self, reason: &dyn Display) -> ! {
        let name = std::ptr::with_exposed_provenance(self.0.to_bits() as usize);
        // SAFETY: only the shim and `named` make a `Call`.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        end_job(1, format_args!("{name}: {reason}"))
    }
}

pub fn end_job(status: i32, reason: impl Display) -> ! {
    raise::abort_saying(status, |pe| match pe {
        Some(pe) => format!("PE {pe}: {reason}"),
        None => reason.to_string(),
    })
}

/// One entry point, in one of the forms that `cargo xtask codegen` writes.
macro_rules! entry {
    ($symbol:literal $parameters:tt $(-> $returns:ty)?, running |$shmem:ident| $body:expr) => {
        entry!($symbol $parameters $(-> $returns)?, anytime {
            let $shmem = state::running()?;
            $body
        });
    };
    ($symbol:literal $parameters:tt, anytime $body:expr) => {
        entry!($symbol $parameters -> (), anytime $body.map(drop));
    };
    ($symbol:literal ($($p:ident: $t:ty),*) -> $returns:ty, anytime $body:expr) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            #[allow(unused_unsafe, unused_variables)]
            unsafe extern "C" fn entry($($p: $t,)* call: Call) -> $returns {
                // SAFETY: the arguments are what the specification says; the program promises that.
                call.run(#[inline(always)] || unsafe { $body })
            }
        };
    };
}

include!("../../generated/shmem/entries.rs");
