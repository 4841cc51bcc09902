//! Starting and ending OpenSHMEM, and what a PE can ask about itself.

use std::ffi::c_char;

use oshmem::engine::{Checked, Misuse, VENDOR};

use super::constants::*;
use super::entry::{Call, end_job};
use super::required;
use super::state::{self, Shmem};

pub fn finalize_at_exit() {
    if state::running().is_ok() {
        Call::named(c"shmem_finalize at exit").run(finalize);
    }
}

/// Starts OpenSHMEM, unless it is running.
fn start(thread_level: i32) -> Checked<&'static Shmem> {
    state::running().or_else(|_| {
        let shmem = state::start(thread_level)?;
        crate::exit::watch()?;
        Ok(shmem)
    })
}

pub fn init() -> Checked<()> {
    // SHMEM_THREAD_SERIALIZED costs no more than SHMEM_THREAD_SINGLE does.
    start(SHMEM_THREAD_SERIALIZED).map(drop)
}

pub unsafe fn init_thread(requested: i32, provided: *mut i32) -> Checked<i32> {
    if !(SHMEM_THREAD_SINGLE..=SHMEM_THREAD_MULTIPLE).contains(&requested) {
        return Err(Misuse::new(
            "requested",
            format_args!("is {requested}, which is no thread level"),
        ));
    }
    required("provided", provided)?;
    // SAFETY: the program guarantees that a pointer which is not null is valid.
    unsafe { query_thread(start(requested)?, provided)? };
    Ok(0)
}

pub fn finalize() -> Checked<()> {
    // Flushing first keeps this PE's output if another PE ends the job while this one waits.
    // SAFETY: a null stream means all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    state::finalize()
}

/// Ends the job without entering the engine, because programs call it from any thread.
pub fn global_exit(status: i32) -> Checked<()> {
    end_job(status, format_args!("shmem_global_exit was called with status {status}"))
}

/// Serves the profiler's control, and the calls for caches that are not coherent.
pub fn nothing() -> Checked<()> {
    Ok(())
}

pub unsafe fn version(major: *mut i32, minor: *mut i32) -> Checked<()> {
    // SAFETY: the program guarantees that a pointer which is not null is valid.
    unsafe {
        required("major", major)?.write(SHMEM_MAJOR_VERSION);
        required("minor", minor)?.write(SHMEM_MINOR_VERSION);
    }
    Ok(())
}

pub unsafe fn name(name: *mut c_char) -> Checked<()> {
    let name = required("name", name)?.as_ptr();
    // SAFETY: the program has room for `SHMEM_MAX_NAME_LEN` characters.
    unsafe {
        name.copy_from(VENDOR.as_ptr().cast(), VENDOR.len());
        name.add(VENDOR.len()).write(0);
    }
    Ok(())
}

pub unsafe fn query_thread(shmem: &Shmem, provided: *mut i32) -> Checked<()> {
    // SAFETY: the program guarantees that a pointer which is not null is valid.
    unsafe { required("provided", provided)?.write(shmem.thread_level) };
    Ok(())
}

#[inline(always)]
pub fn my_pe() -> Checked<i32> {
    Ok(state::started()?.pe.rank() as i32)
}

#[inline(always)]
pub fn n_pes() -> Checked<i32> {
    Ok(state::started()?.pe.size() as i32)
}

pub fn pe_accessible(shmem: &Shmem, pe: i32) -> Checked<i32> {
    Ok(shmem.pe.is_pe_accessible(pe).into())
}
