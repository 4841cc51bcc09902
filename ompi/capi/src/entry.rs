//! The symbols that the shims jump to, and the library's destructor. No error or panic gets past an
//! entry point unhandled. An entry point may unwind only so that an error handler can throw a C++
//! exception.
//!
//! A handle that is passed by value is taken as 32 bits in both ABIs: that is the low half of its
//! register or stack slot, and the standard ABI's handles use no more.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ompi::coll::{Blocking, Deferred};

use ompi::core::CallName;

use ompi::io::Direction;
use ompi::request::Mode;

use crate::calls::attributes::Holder;
use crate::calls::buffers::Scope;
use crate::calls::file::access::{Coordination, Position};
use crate::calls::requests::OnComplete;
use crate::prelude::*;
use crate::{args, calls, exit, fork, library, raise, shmem, shortcut};
use ompi::diagnosis;

/// Runs a call and gives its error code. `comm` is the handle whose error handler applies, or 0.
#[inline(always)]
fn run(abi: Abi, name: &'static str, comm: u32, call: impl FnOnce() -> Result<()>) -> i32 {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => raise::error(abi, name, comm, error),
        Err(_) => raise::panicked(name),
    }
}

#[inline(never)]
fn anytime(abi: Abi, name: &'static str, comm: u32, call: &dyn Fn() -> Result<()>) -> i32 {
    run(abi, name, comm, call)
}

/// Enters the engine, runs a call there, and gives its error code.
#[inline(always)]
fn run_entered(
    abi: Abi,
    name: CallName,
    comm: u32,
    call: impl FnOnce(&mut Mpi) -> Result<()>,
) -> i32 {
    run(
        abi,
        name,
        comm,
        #[inline(always)]
        || {
            let mpi = &mut fork::enter_for(abi, name, comm)?;
            diagnosis::begin_call(mpi, name);
            let outcome = call(mpi);
            diagnosis::end_call(mpi);
            outcome
        },
    )
}

#[inline(never)]
fn entered(abi: Abi, name: CallName, comm: u32, call: &dyn Fn(&mut Mpi) -> Result<()>) -> i32 {
    run_entered(abi, name, comm, call)
}

macro_rules! arg {
    ($name:ident) => {
        Arg { raw: $name, name: &stringify!($name) }
    };
}

/// Exports `$body` once for each ABI, with `$abi` and the constant `ABI` set to that ABI.
macro_rules! export {
    ($name:literal $parameters:tt -> $returns:ty, |$abi:ident| $body:expr) => {
        export!("skein_mpich_", Mpich, $name $parameters -> $returns, |$abi| $body);
        export!("skein_abi_", Standard, $name $parameters -> $returns, |$abi| $body);
    };
    ($prefix:literal, $which:ident,
     $name:literal ($($p:ident: $t:ty),*) -> $returns:ty, |$abi:ident| $body:expr) => {
        const _: () = {
            const ABI: Abi = Abi::$which;
            #[unsafe(export_name = concat!($prefix, $name))]
            #[allow(unused_unsafe, unused_variables)]
            unsafe extern "C-unwind" fn entry($($p: $t),*) -> $returns {
                let $abi = ABI;
                // SAFETY: the arguments are what the MPI standard says; the program promises that.
                unsafe { $body }
            }
        };
    };
}

/// Exports `$body` for each ABI, but compiles it only once, with the ABI as an argument.
macro_rules! shared {
    ($name:literal ($($p:ident: $t:ty),*), |$abi:ident| $body:expr) => {
        const _: () = {
            #[inline(never)]
            #[allow(unused_unsafe, unused_variables, clippy::too_many_arguments)]
            unsafe fn shared($($p: $t,)* $abi: Abi) -> i32 {
                // SAFETY: the program promises that the arguments are what the standard says.
                unsafe { $body }
            }
            export!($name ($($p: $t),*) -> i32, |abi| shared($($p,)* abi));
        };
    };
}

/// One function of the C interface, in one of the forms that `cargo xtask codegen` writes.
macro_rules! entry {
    ($name:literal $parameters:tt -> $returns:ty, $call:expr) => {
        export!($name $parameters -> $returns, |_abi| $call);
    };
    ($name:literal $parameters:tt on $comm:expr, anytime |$abi:ident| $call:expr) => {
        shared!($name $parameters, |$abi| anytime($abi, $name, $comm, &|| $call));
    };
    ($name:literal $parameters:tt on $comm:expr, entered |$abi:ident, $mpi:ident| $call:expr) => {
        shared!($name $parameters, |$abi| entered($abi, &$name, $comm, &|$mpi| $call));
    };
    ($name:literal $parameters:tt on $comm:expr, hot |$abi:ident, $mpi:ident| $call:expr) => {
        export!($name $parameters -> i32, |$abi| {
            run_entered($abi, &$name, $comm, #[inline(always)] |$mpi| $call)
        });
    };
    ($name:literal ($($p:ident: $t:ty),*) on $comm:expr, after $shortcut:ident
     |$abi:ident, $mpi:ident| $call:expr) => {
        export!($name ($($p: $t),*) -> i32, |$abi| {
            #[inline(never)]
            unsafe extern "C-unwind" fn general($($p: $t),*) -> i32 {
                let $abi = ABI;
                run_entered($abi, &$name, $comm, #[inline(always)] |$mpi| {
                    // SAFETY: the program promises that the arguments are what the standard says.
                    unsafe { $call }
                })
            }
            // Nothing that needs dropping may outlive this statement, or the call of `general`
            // would not be a tail call.
            let done = catch_unwind(#[inline(always)] || shortcut::$shortcut($abi, ($($p),*)))
                .unwrap_or_else(|_| raise::panicked($name));
            match done {
                Some(()) => 0,
                None => general($($p),*),
            }
        });
    };
}

include!("../generated/entries/mod.rs");

// The shims send every function that is not implemented here, with its name.
export!("refuse" (name: *const c_char, comm: u32) -> i32, |abi| {
    raise::unsupported(abi, &CStr::from_ptr(name).to_string_lossy(), comm)
});

/// A library's destructor runs after the program's exit handlers, which may still make calls.
#[used]
#[unsafe(link_section = ".fini_array")]
static FINALIZE_AT_EXIT: extern "C" fn() = {
    extern "C" fn finalize_at_exit() {
        if exit::is_clean() {
            // Flushing first keeps the output if another process ends the job while this one waits.
            // SAFETY: a null stream means all streams.
            unsafe { libc::fflush(std::ptr::null_mut()) };
            shmem::setup::finalize_at_exit();
            if let Err(error) = library::finalize_at_exit() {
                raise::abort(1, "leaving the job at exit failed", format_args!(": {error}"));
            }
        }
    }
    finalize_at_exit
};
