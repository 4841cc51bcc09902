//! Notes how the process exits. The library's destructor, in `entry`, finalises what the program has
//! left open only after a clean exit.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use ompi::{Error, ErrorClass, Result};
use opal::sys::incarnation;

/// The process that called [`watch`]. A child that it forks is no part of the job.
static PROCESS: AtomicU32 = AtomicU32::new(0);
static EXITS_WELL: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Records the exit status. A process that fails must end the job, and not wait for the others to
/// finalise.
extern "C" fn note_exit(status: c_int, _: *mut c_void) {
    EXITS_WELL
        .store(status as u8 == 0 && PROCESS.load(Relaxed) == incarnation::process_id(), Relaxed);
}

/// Whether the process that called [`watch`] is exiting with status 0.
pub fn is_clean() -> bool {
    EXITS_WELL.load(Relaxed)
}

/// Arranges for OpenSHMEM and the sessions to be finalised if this process exits with status 0.
pub fn watch() -> Result<()> {
    let first = PROCESS.swap(incarnation::process_id(), Relaxed) == 0;
    // SAFETY: the shim keeps this library loaded.
    if first && unsafe { on_exit(note_exit, std::ptr::null_mut()) } != 0 {
        return Err(Error::new(ErrorClass::NoMem, "cannot register an exit handler"));
    }
    Ok(())
}
