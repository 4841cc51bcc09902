//! Stores to a mapped file that survive SIGBUS.
//!
//! The kernel raises it if another program truncates the file, or if a page cannot be read or given
//! room on the disk. Our handler is installed only while the stores last, so at all other times the
//! program has the signal to itself.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null_mut};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal};

use super::locked;

/// What the handler needs to know. Only the thread that holds `mutex` changes it.
struct Guarded {
    mutex: Mutex<()>,
    start: AtomicPtr<c_void>,
    len: AtomicUsize,
    has_faulted: AtomicBool,
    programs_action: UnsafeCell<MaybeUninit<libc::sigaction>>,
}

// SAFETY: `programs_action` is only ever handed to `sigaction`, and any bytes are a valid value.
unsafe impl Sync for Guarded {}

static GUARDED: Guarded = Guarded {
    mutex: Mutex::new(()),
    start: AtomicPtr::new(null_mut()),
    len: AtomicUsize::new(0),
    has_faulted: AtomicBool::new(false),
    programs_action: UnsafeCell::new(MaybeUninit::zeroed()),
};

extern "C" fn handle(signal: i32, about: *mut libc::siginfo_t, _context: *mut c_void) {
    let (start, len) = (GUARDED.start.load(SeqCst), GUARDED.len.load(SeqCst));
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let (is_fault, address) = unsafe { ((*about).si_code > 0, (*about).si_addr()) };
    if is_fault && address.addr().wrapping_sub(start.addr()) < len {
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the caller of `survives` has allowed the range to be replaced.
        if unsafe { libc::mmap(start, len, libc::PROT_WRITE, flags, -1, 0) } == start {
            return GUARDED.has_faulted.store(true, SeqCst);
        }
    }
    // The signal belongs to the program. A fault is raised again by itself when we return.
    // SAFETY: both calls are allowed in a handler, and the action is the one that we replaced.
    unsafe {
        libc::sigaction(signal, GUARDED.programs_action.get().cast(), null_mut());
        if !is_fault {
            libc::raise(signal);
        }
    }
}

/// Installs our handler, and restores the program's when it is dropped.
struct HandlerGuard {
    ours: libc::sigaction,
    was_blocked: bool,
}

impl HandlerGuard {
    fn begin() -> Self {
        let flags = SaFlags::SA_ONSTACK | SaFlags::SA_RESTART;
        let ours = SigAction::new(SigHandler::SigAction(handle), flags, SigSet::empty()).into();
        // SAFETY: `handle` does only what a handler may, and the cell has room for an action.
        unsafe { libc::sigaction(libc::SIGBUS, &ours, GUARDED.programs_action.get().cast()) };
        // A fault in a thread that blocks the signal would end the process.
        let mask = SigSet::from(Signal::SIGBUS).thread_swap_mask(SigmaskHow::SIG_UNBLOCK);
        Self { ours, was_blocked: mask.is_ok_and(|mask| mask.contains(Signal::SIGBUS)) }
    }
}

impl Drop for HandlerGuard {
    fn drop(&mut self) {
        GUARDED.len.store(0, SeqCst);
        if self.was_blocked {
            let _ = SigSet::from(Signal::SIGBUS).thread_block();
        }
        let mut found = self.ours;
        // SAFETY: both actions are the program's own.
        unsafe {
            libc::sigaction(libc::SIGBUS, GUARDED.programs_action.get().cast(), &mut found);
            // Another thread has installed a handler meanwhile.
            if found.sa_sigaction != self.ours.sa_sigaction {
                libc::sigaction(libc::SIGBUS, &found, null_mut());
            }
        }
    }
}

/// Runs `store`, and says whether all its stores to a mapping reached the file.
///
/// # Safety
/// The `len` bytes at `start` must be a mapping that the caller owns, and that nothing else uses.
/// After a fault, anonymous memory has taken its place.
pub(super) unsafe fn survives(start: NonNull<c_void>, len: usize, store: impl FnOnce()) -> bool {
    let _guard = locked(&GUARDED.mutex);
    GUARDED.start.store(start.as_ptr(), SeqCst);
    GUARDED.len.store(len, SeqCst);
    let _handling = HandlerGuard::begin();
    store();
    !GUARDED.has_faulted.swap(false, SeqCst)
}
