//! What the kernel knows of a process as a whole, kept in the process's own memory for a copy.

use std::sync::{Mutex, MutexGuard, PoisonError};

use opal::sys::life;
use opal::sys::membarrier::Membarrier;

use super::context::syscall;
use super::parking::address;
use super::{Action, SIGNAL};

const GET_REGISTERS: usize = 0x1022;
const ASK_REGISTERS: usize = 0x1023;
const TILES: usize = 18;

struct Saved {
    actions: [Action; 64],
    pending: u64,
    /// The three of `setitimer`, each as an `itimerval`.
    timers: [[i64; 4]; 3],
    umask: usize,
    /// The kinds of register that it may use. It has to ask for some, such as the matrix tiles.
    registers: u64,
    /// The soft ones.
    limits: [u64; 16],
    time: Option<life::Moment>,
}

/// No thread is stopped while it holds this.
static SAVED: Mutex<Saved> = Mutex::new(Saved {
    actions: [Action::DEFAULT; 64],
    pending: 0,
    timers: [[0; 4]; 3],
    umask: 0,
    registers: 0,
    limits: [0; 16],
    time: None,
});

fn saved() -> MutexGuard<'static, Saved> {
    SAVED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn limit(resource: usize) -> [u64; 2] {
    let mut limit = [0; 2];
    // SAFETY: the array is an `rlimit`.
    unsafe { syscall(libc::SYS_getrlimit, [resource, address(&raw mut limit)]) };
    limit
}

/// The other threads must be stopped.
pub fn save() {
    let saved = &mut *saved();
    saved.actions = std::array::from_fn(|at| Action::of(at as i32 + 1));
    saved.limits = std::array::from_fn(|resource| limit(resource)[0]);
    saved.time = Some(life::Moment::now());
    // SAFETY: each call gets room for what it writes.
    unsafe {
        syscall(libc::SYS_rt_sigpending, [address(&raw mut saved.pending), 8]);
        for (which, timer) in saved.timers.iter_mut().enumerate() {
            syscall(libc::SYS_getitimer, [which, address(timer.as_mut_ptr())]);
        }
        syscall(libc::SYS_arch_prctl, [GET_REGISTERS, address(&raw mut saved.registers)]);
        saved.umask = syscall(libc::SYS_umask, [0]) as usize;
        syscall(libc::SYS_umask, [saved.umask]);
    }
}

/// For the only thread of a restored process, with all signals blocked.
pub fn restore() {
    let saved = &mut *saved();
    // SAFETY: this is the restored process, and its other threads have not been started.
    saved.time.into_iter().for_each(|moment| unsafe { life::begin_anew(moment) });
    // It is instant only now.
    let _ = Membarrier::register();
    // SAFETY: each call only reads what it is given, and the handlers are where they were.
    unsafe {
        if saved.registers >> TILES & 1 != 0
            && syscall(libc::SYS_arch_prctl, [ASK_REGISTERS, TILES]) != 0
        {
            give_up(b"opal-restart: this kernel denies the AMX registers that the program had\n");
        }
        for (signal, action) in (1..).zip(&saved.actions) {
            action.install(signal);
            if saved.pending >> (signal - 1) & 1 != 0 && signal != SIGNAL {
                syscall(libc::SYS_kill, [std::process::id() as usize, signal as usize]);
            }
        }
        for (which, timer) in saved.timers.iter().enumerate() {
            syscall(libc::SYS_setitimer, [which, address(timer), 0]);
        }
        for (resource, &soft) in saved.limits.iter().enumerate() {
            let [_, hard] = limit(resource);
            let limit = [soft.min(hard), hard];
            // A batch system sets these for each job.
            if ![libc::RLIMIT_CPU, libc::RLIMIT_RSS].contains(&(resource as _)) {
                syscall(libc::SYS_setrlimit, [resource, address(&limit)]);
            }
        }
        syscall(libc::SYS_umask, [saved.umask]);
    }
}

/// Ends a restored process that cannot go on.
pub fn give_up(line: &[u8]) {
    // SAFETY: the line has that length.
    unsafe {
        syscall(libc::SYS_write, [2, address(line.as_ptr()), line.len()]);
        syscall(libc::SYS_exit_group, [1]);
    }
}
