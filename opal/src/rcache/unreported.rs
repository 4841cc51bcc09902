//! The calls that `userfaultfd` does not report, which are intercepted in the C library instead.
//!
//! `shmat` with `SHM_REMAP` and `MADV_GUARD_INSTALL` replace pages silently. And a program's own
//! `userfaultfd` would be refused memory that ours watches, so ours gives way. All three are rare,
//! so each simply empties every cache.

use std::ffi::{CStr, c_int, c_long};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};

use libc::{SYS_ioctl, SYS_madvise, SYS_process_madvise, SYS_shmat};
use nix::errno::Errno;

use crate::sys::rebind::{self, Binding};
use crate::sys::userfaultfd;

const MADV_GUARD_INSTALL: c_int = 102;

/// How often the program's registration is tried, since a cache may watch the memory again at once.
const ATTEMPTS: usize = 100;

/// Counts the calls after which any registration may be stale.
static CHANGES: AtomicU64 = AtomicU64::new(0);

/// The monitor's userfaultfd, or -1.
pub(super) static DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);

/// Every function below takes at most seven integers, and gives one. Those that the caller has not
/// passed hold arbitrary values, which the original ignores.
type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize) -> usize;

/// Each function's name, its system call unless that is its first argument, and its replacement.
const FUNCTIONS: [(&CStr, Option<c_long>, Function); 6] = [
    (c"shmat", Some(SYS_shmat), intercept::<0>),
    (c"madvise", Some(SYS_madvise), intercept::<1>),
    (c"posix_madvise", Some(SYS_madvise), intercept::<2>),
    (c"process_madvise", Some(SYS_process_madvise), intercept::<3>),
    (c"ioctl", Some(SYS_ioctl), intercept::<4>),
    (c"syscall", None, intercept::<5>),
];

static ORIGINALS: [AtomicUsize; FUNCTIONS.len()] = [const { AtomicUsize::new(0) }; _];

/// A counter that has changed by the time one of the unreported calls returns.
#[inline]
pub(super) fn changes() -> u64 {
    CHANGES.load(SeqCst)
}

/// Starts to intercept the calls, for as long as the process lasts.
///
/// # Safety
/// No other thread may be in this function.
pub(super) unsafe fn start() -> io::Result<()> {
    static BINDINGS: OnceLock<Vec<Binding>> = OnceLock::new();
    let bindings = match BINDINGS.get() {
        Some(bindings) => bindings,
        None => {
            let mut found = Vec::new();
            for ((name, _, replacement), kept) in FUNCTIONS.into_iter().zip(&ORIGINALS) {
                let Some(original) = rebind::original(name)? else { continue };
                kept.store(original, SeqCst);
                found.push(Binding { name, original, replacement: replacement as usize });
            }
            BINDINGS.get_or_init(|| found)
        }
    };
    // SAFETY: the caller's promise. Each replacement calls its original, and the C libraries keep
    // this one loaded.
    unsafe { rebind::rebind(bindings) }
}

/// Replaces the function at `INDEX` in [`FUNCTIONS`]. It takes no lock and allocates nothing, since
/// allocators and signal handlers call it.
#[allow(non_upper_case_globals, reason = "these are the names of the system calls")]
unsafe extern "C" fn intercept<const INDEX: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    g: usize,
) -> usize {
    // SAFETY: the original was stored before anything was rebound, and gets the caller's arguments.
    let call = || unsafe {
        std::mem::transmute::<usize, Function>(ORIGINALS[INDEX].load(Relaxed))(a, b, c, d, e, f, g)
    };
    let (number, arguments) = match FUNCTIONS[INDEX].1 {
        Some(number) => (number, [a, b, c, d]),
        None => (a as c_long, [b, c, d, e]),
    };
    let [descriptor, request, third, fourth] = arguments.map(|word| word as c_int);
    let is_change = match (number, request as u32) {
        (SYS_shmat, _) => third & libc::SHM_REMAP != 0,
        (SYS_madvise, _) => third == MADV_GUARD_INSTALL,
        (SYS_process_madvise, _) => fourth == MADV_GUARD_INSTALL,
        (SYS_ioctl, userfaultfd::UNWATCH) => true,
        (SYS_ioctl, userfaultfd::WATCH) if descriptor != DESCRIPTOR.load(SeqCst) => {
            // SAFETY: the third argument is that request's.
            return unsafe { register_for_program(call, arguments[2]) };
        }
        _ => false,
    };
    if !is_change {
        return call();
    }
    let result = call();
    CHANGES.fetch_add(1, SeqCst);
    result
}

/// Runs the program's `register`, and stops watching its memory if that is in the way.
///
/// # Safety
/// `request` must be the address of the `struct uffdio_register` that it passes.
unsafe fn register_for_program(register: impl Fn() -> usize, request: usize) -> usize {
    for _ in 1..ATTEMPTS {
        let (result, ours) = (register(), DESCRIPTOR.load(SeqCst));
        if result as c_int != -1 || Errno::last() != Errno::EBUSY || ours < 0 {
            return result;
        }
        // SAFETY: the kernel has just read the request, which starts with the range. If the monitor
        // has closed its descriptor since, any other file refuses the calls on it.
        let (ours, [start, len]) = unsafe {
            let range = std::ptr::with_exposed_provenance::<[usize; 2]>(request);
            (BorrowedFd::borrow_raw(ours), range.read_unaligned())
        };
        if userfaultfd::unwatch(ours, &(start..start + len)).is_err() {
            break;
        }
        CHANGES.fetch_add(1, SeqCst);
    }
    register()
}
