//! The table in which debuggers find the ranks. Its symbols are in `mpir.c`.

use std::collections::HashMap;
use std::ffi::{CString, c_char, c_int};

/// Each rank's host, executable and process id.
pub type Table = Vec<(String, Vec<u8>, u32)>;

#[repr(C)]
struct Descriptor {
    host: *const c_char,
    executable: *const c_char,
    pid: c_int,
}

unsafe extern "C" {
    safe fn skein_mpir_is_debugged() -> c_int;
    fn skein_mpir_publish(table: *const Descriptor, size: c_int);
}

/// Whether a debugger has started this process, and waits for the table.
pub fn is_debugged() -> bool {
    skein_mpir_is_debugged() != 0
}

/// Publishes the table, and returns once a debugger that waits for it lets this process go on.
pub fn publish(table: &Table) {
    let mut kept = HashMap::new();
    let mut keep = |text: &[u8]| {
        let made = || CString::new(text).unwrap_or_default().into_raw().cast_const();
        *kept.entry(text.to_vec()).or_insert_with(made)
    };
    let descriptors = Vec::from_iter(table.iter().map(|(host, executable, pid)| Descriptor {
        host: keep(host.as_bytes()),
        executable: keep(executable),
        pid: *pid as c_int,
    }));
    // SAFETY: the table and its strings are never freed.
    unsafe { skein_mpir_publish(descriptors.leak().as_ptr(), table.len() as c_int) }
}
