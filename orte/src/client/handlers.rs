//! Keeps a signal from failing a system call that the journal's seccomp filter has only delayed.
//!
//! The kernel lets a signal cut the wait for the watcher short. If the handler was installed without
//! `SA_RESTART`, even an `open` or a `write` of a plain file would then fail with `EINTR`, which no
//! program expects. So such a handler is entered through [`intercept`], which has that call made
//! again. The program never sees that, since the functions that install handlers are rebound.

use std::ffi::{CStr, c_int, c_long, c_void};
use std::io;
use std::mem::{transmute, zeroed};
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use libc::{REG_R8, REG_R9, REG_R10, REG_RAX, REG_RDI, REG_RDX, REG_RIP, REG_RSI};
use nix::errno::Errno;
use opal::sys::rebind::{self};

use super::writes::bind;
use crate::crs::whole::just_made;
use crate::journal::watch::is_held;

const SIGNALS: usize = 65;

/// For each signal, the program's own handler, which [`intercept`] calls.
static HANDLERS: [AtomicUsize; SIGNALS] = [const { AtomicUsize::new(0) }; SIGNALS];

/// The C library's functions that take a signal and one more word, and their original addresses.
const SIMPLE: [&CStr; 5] =
    [c"signal", c"__sysv_signal", c"sysv_signal", c"sigset", c"siginterrupt"];
static ORIGINALS: [AtomicUsize; SIMPLE.len()] = [const { AtomicUsize::new(0) }; SIMPLE.len()];
static SIGACTION: AtomicUsize = AtomicUsize::new(0);

type Sigaction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;

/// Puts [`intercept`] in front of the handlers that are installed, and of all later ones.
pub fn install_wrappers() -> io::Result<()> {
    let replacements = [
        simple::<0> as *const (),
        simple::<1> as _,
        simple::<2> as _,
        simple::<3> as _,
        simple::<4> as _,
    ];
    let functions = SIMPLE.into_iter().zip(&ORIGINALS).zip(replacements);
    let functions = [((c"sigaction", &SIGACTION), sigaction as _)].into_iter().chain(functions);
    let bindings = functions.map(|((name, own), replacement)| bind(name, own, replacement));
    let bindings = bindings.collect::<io::Result<Vec<_>>>()?;
    // SAFETY: each replacement does what its original does.
    unsafe { rebind::rebind(&bindings) }?;
    (1..SIGNALS as c_int).for_each(wrap_handler);
    Ok(())
}

fn interceptor() -> usize {
    (intercept as *const ()).expose_provenance()
}

/// Puts [`intercept`] in front of a signal's handler, if the handler lacks `SA_RESTART`.
fn wrap_handler(signal: c_int) {
    let errno = Errno::last_raw();
    // SAFETY: that is the type of the C library's function, and zeros are a valid action. The action
    // is installed again with a handler that runs the one it had.
    unsafe {
        let (original, mut action) =
            (transmute::<usize, Sigaction>(SIGACTION.load(SeqCst)), zeroed());
        if original(signal, ptr::null(), &mut action) == 0
            && ![libc::SIG_DFL, libc::SIG_IGN, interceptor()].contains(&action.sa_sigaction)
            && action.sa_flags & libc::SA_RESTART == 0
        {
            let handler = std::mem::replace(&mut action.sa_sigaction, interceptor());
            HANDLERS[signal as usize].store(handler, SeqCst);
            original(signal, &action, ptr::null_mut());
        }
    }
    Errno::set_raw(errno);
}

/// The program's own handler for a signal, given the one that the kernel had.
fn own_handler(signal: c_int, handler: usize) -> usize {
    let own = HANDLERS.get(signal as usize).filter(|_| handler == interceptor());
    own.map_or(handler, |own| own.load(SeqCst))
}

unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: these are the arguments of `sigaction`, which has filled `old` if it has succeeded.
    unsafe {
        let outcome = transmute::<usize, Sigaction>(SIGACTION.load(SeqCst))(signal, new, old);
        if let Some(old) = old.as_mut().filter(|_| outcome == 0) {
            old.sa_sigaction = own_handler(signal, old.sa_sigaction);
        }
        if !new.is_null() {
            wrap_handler(signal);
        }
        outcome
    }
}

/// Replaces the function with this index in [`SIMPLE`]. Most of them return the former handler.
unsafe extern "C" fn simple<const INDEX: usize>(signal: c_int, word: usize) -> usize {
    type Simple = unsafe extern "C" fn(c_int, usize) -> usize;
    // SAFETY: each takes two words in registers, and gives one.
    let outcome =
        unsafe { transmute::<usize, Simple>(ORIGINALS[INDEX].load(SeqCst))(signal, word) };
    let outcome = own_handler(signal, outcome);
    wrap_handler(signal);
    outcome
}

/// Restarts an interrupted call if need be, and runs the program's handler. That handler may leave
/// by `longjmp` or an exception, so this frame has nothing to drop.
unsafe extern "C-unwind" fn intercept(signal: c_int, details: *mut c_void, context: *mut c_void) {
    type Handler = unsafe extern "C-unwind" fn(c_int, *mut c_void, *mut c_void);
    // SAFETY: on this architecture the kernel passes the context to every handler, and a handler
    // that takes fewer arguments ignores the others. A library that chains handlers may pass none.
    unsafe {
        if let Some(context) = context.cast::<libc::ucontext_t>().as_mut() {
            restart_held(&mut context.uc_mcontext.gregs);
        }
        transmute::<usize, Handler>(own_handler(signal, interceptor()))(signal, details, context);
    }
}

/// Has the interrupted call made again, if it can have waited only for the watcher.
///
/// # Safety
/// The registers must be those of this thread, as a signal found them.
unsafe fn restart_held(registers: &mut [libc::greg_t]) {
    if registers[REG_RAX as usize] != -i64::from(libc::EINTR) {
        return;
    }
    let arguments = [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9]
        .map(|it| registers[it as usize] as u64);
    let errno = Errno::last_raw();
    // SAFETY: the caller's promise, and the arguments are those of that call.
    let number = unsafe {
        just_made(registers, None)
            .filter(|&it| is_held(it, arguments) && !would_wait(it, arguments))
    };
    Errno::set_raw(errno);
    if let Some(number) = number {
        // Step back over the `syscall` instruction, which has two bytes.
        (registers[REG_RAX as usize], registers[REG_RIP as usize]) =
            (number, registers[REG_RIP as usize] - 2);
    }
}

/// Whether a call waits without the journal too, so that the program may count on `EINTR`.
///
/// # Safety
/// The arguments must be valid for the call.
unsafe fn would_wait(number: c_long, [first, second, third, ..]: [u64; 6]) -> bool {
    // SAFETY: each call gets the structure that it documents, and the caller's path.
    unsafe {
        let is_stuck = |descriptor: u64, events| {
            libc::poll(&mut libc::pollfd { fd: descriptor as c_int, events, revents: 0 }, 1, 0) == 0
        };
        let is_pipe = |from: c_int, path: u64| {
            let (path, mut status) = (ptr::with_exposed_provenance(path as usize), zeroed());
            libc::fstatat(from, path, &mut status, 0) == 0
                && status.st_mode & libc::S_IFMT == libc::S_IFIFO
        };
        match number {
            libc::SYS_write | libc::SYS_writev | libc::SYS_pwritev2 | libc::SYS_sendfile => {
                is_stuck(first, libc::POLLOUT)
            }
            libc::SYS_splice => is_stuck(first, libc::POLLIN) || is_stuck(third, libc::POLLOUT),
            libc::SYS_open | libc::SYS_creat => is_pipe(libc::AT_FDCWD, first),
            libc::SYS_openat | libc::SYS_openat2 => is_pipe(first as c_int, second),
            _ => false,
        }
    }
}
