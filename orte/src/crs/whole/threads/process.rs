//! The kernel's state of the process as a whole. It is copied to a static variable, so that it is
//! saved with the process's memory.

use std::sync::{Mutex, MutexGuard, PoisonError};

use opal::sys::incarnation;
use opal::sys::membarrier::Membarrier;

use super::clocks::Readings;
use super::clocks::usage::Used;
use super::context::syscall;
use super::parking::{Thread, address};
use super::timers::Timers;
use super::{Action, SaveError, pending};

const GET_REGISTERS: usize = 0x1022;
const ASK_REGISTERS: usize = 0x1023;
const TILES: usize = 18;

struct Saved {
    actions: [Action; 64],
    timers: Timers,
    umask: usize,
    /// The XSAVE components that the process may use. Some, such as AMX tiles, must be requested.
    registers: u64,
    /// The soft resource limits.
    limits: [u64; 16],
    id: u32,
    time: Option<(Readings, Used)>,
}

/// No thread is stopped while it holds this lock.
static SAVED: Mutex<Saved> = Mutex::new(Saved {
    actions: [Action::DEFAULT; 64],
    timers: Timers::new(),
    umask: 0,
    registers: 0,
    limits: [0; 16],
    id: 0,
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

/// Saves the state. The caller is the thread `own`, which has stopped the `others`.
pub fn save<'a>(
    own: &'a Thread,
    others: impl Iterator<Item = &'a Thread> + Clone,
) -> Result<(), SaveError> {
    let saved = &mut *saved();
    // A timer that expires meanwhile must be in the copy once: as a timer, or as a signal.
    loop {
        saved.timers.save()?;
        pending::save(others.clone())?;
        if !saved.timers.are_outdated() {
            break;
        }
    }
    saved.actions = std::array::from_fn(|at| Action::of(at as i32 + 1));
    saved.limits = std::array::from_fn(|resource| limit(resource)[0]);
    saved.id = incarnation::process_id();
    saved.time = Some((Readings::now(), Used::now(others.chain([own]))));
    // SAFETY: each call gets room for what it writes.
    unsafe {
        syscall(libc::SYS_arch_prctl, [GET_REGISTERS, address(&raw mut saved.registers)]);
        saved.umask = syscall(libc::SYS_umask, [0]) as usize;
        syscall(libc::SYS_umask, [saved.umask]);
    }
    Ok(())
}

/// Restores the state that does not name threads. The caller is the only thread of the restored
/// process, and has all signals blocked.
pub fn restore() {
    let saved = &mut *saved();
    saved.time.iter().for_each(|(readings, _)| readings.continue_clocks());
    // SAFETY: this is the restored process, and its other threads have not been started.
    unsafe { incarnation::begin_next(saved.id) };
    // Registering for `membarrier` is quick only now, while the process has one thread.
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
        }
        pending::queue(pending::PROCESS);
        for (resource, &soft) in saved.limits.iter().enumerate() {
            let [_, hard] = limit(resource);
            let limit = [soft.min(hard), hard];
            // These two limits are not restored, since a batch system sets them for each job.
            if ![libc::RLIMIT_CPU, libc::RLIMIT_RSS].contains(&(resource as _)) {
                syscall(libc::SYS_setrlimit, [resource, address(&limit)]);
            }
        }
        syscall(libc::SYS_umask, [saved.umask]);
    }
}

/// Restores the state that names threads. They all have their new ids, and none has been released.
pub fn complete<'a>(threads: impl Iterator<Item = &'a Thread> + Clone) {
    let saved = saved();
    if saved.time.iter().any(|(_, used)| used.continue_clocks(threads.clone()).is_err()) {
        give_up(b"opal-restart: no memory is left for its clocks; check ulimit -v\n");
    }
    if saved.timers.restore(threads).is_err() {
        give_up(b"opal-restart: cannot make the timers of timer_create again; check ulimit -i\n");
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
