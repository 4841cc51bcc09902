//! The C library's heap.

/// Gives the free pages of every thread's arena back to the system.
pub fn release_free_pages() {
    // SAFETY: it has no preconditions, and changes no memory that is in use.
    unsafe { libc::malloc_trim(0) };
}
