//! The C entry points of Skein MPI.
//!
//! A call passes through a shim, a generated entry point and a safe function in `calls`, which says
//! what the call means. A shim (`generated/shim_*.S`) is the public library of one ABI, in which
//! each function is one jump to here. The entry point checks and converts the arguments with
//! `args`. Only this crate knows an ABI's numbers. OpenSHMEM has the same three steps, in `shmem`.
//!
//! This crate trusts a C program for what MPI makes the program promise: that a non-null pointer
//! has room for what the call stores there, and that two threads are not in the library at once.

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("the C interface needs a little-endian 64-bit machine");

mod abi;
mod args;
mod calls;
mod engine;
mod entry;
mod exit;
mod fork;
mod library;
mod netcheck;
mod objects;
mod prelude;
mod raise;
mod shmem;
mod shortcut;
