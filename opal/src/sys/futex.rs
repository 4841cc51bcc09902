//! Sleeping on a word of shared memory.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use nix::sys::time::TimeSpec;

/// Sleeps while `word` holds `expected`, for at most `timeout`. It may also return early.
pub fn wait(word: &AtomicU32, expected: u32, timeout: Duration) {
    let timeout = TimeSpec::from(timeout);
    let timeout: &libc::timespec = timeout.as_ref();
    // SAFETY: the kernel only reads the word and the timeout, which both outlive the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, expected, timeout) };
}

/// Wakes every thread, of any process, that sleeps on `word`.
pub fn wake(word: &AtomicU32) {
    // SAFETY: the kernel uses only the word's address.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}
