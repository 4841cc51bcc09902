//! The C entry points of Skein MPI.
//!
//! A call passes through a face (`generated/face_*.S`), a generated entry point that checks and
//! converts its arguments (`args`), and a safe function in `calls` that says what it means. Only this
//! crate knows an ABI's numbers. OpenSHMEM has the same three steps, in `shmem`.
//!
//! It trusts a C program for what MPI makes the program promise: that a non-null pointer has room for
//! what the call stores there, and that two threads are not in the library at once.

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
