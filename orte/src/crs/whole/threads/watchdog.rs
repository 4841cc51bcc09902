//! Lets the thread that has stopped the others run ordinary code meanwhile. If that thread comes to
//! wait for a lock, one of the stopped threads must hold it, so the watchdog releases them.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::context::syscall;
use super::parking::{self, address};
use super::{SIGNAL, interrupted};

const PERIOD_NS: i64 = 20_000_000;
/// The threads are released when [`SUSPICION`] reaches `THRESHOLD`. A tick that finds the thread
/// waiting for a lock adds `WAITS`, one that finds it perhaps spinning adds 1, and one that finds
/// it in any other system call clears the count.
const THRESHOLD: u32 = 50;
const WAITS: u32 = 10;

static SUSPICION: AtomicU32 = AtomicU32::new(0);

/// A timer that sends the signal to the thread that has made it.
pub struct Watchdog(usize);

impl Watchdog {
    pub fn start() -> Option<Self> {
        SUSPICION.store(0, Relaxed);
        // A `sigevent`: its value, the signal, how that is sent, and to whom.
        let (mut event, mut timer) = ([0; 16], 0i32);
        event[2..5].copy_from_slice(&[SIGNAL, libc::SIGEV_THREAD_ID, parking::own_id()]);
        let (clock, period) = (libc::CLOCK_MONOTONIC as usize, [0, PERIOD_NS, 0, PERIOD_NS]);
        // SAFETY: each call gets the structures that it documents.
        unsafe {
            let made =
                syscall(libc::SYS_timer_create, [clock, address(&event), address(&raw mut timer)]);
            let this = (made == 0).then(|| Self(timer as usize))?;
            (syscall(libc::SYS_timer_settime, [this.0, 0, address(&period), 0]) == 0)
                .then_some(this)
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // SAFETY: the timer is ours.
        unsafe { syscall(libc::SYS_timer_delete, [self.0]) };
    }
}

/// Handles the timer's signal, given the registers at which it interrupted the thread.
pub fn on_tick(registers: &[libc::greg_t]) {
    const CUT_SHORT: i64 = -libc::EINTR as i64;
    let register = |name: i32| registers[name as usize];
    let is_restarted = register(libc::REG_RCX) == register(libc::REG_RIP) + 2;
    let more = match register(libc::REG_RAX) {
        _ if !interrupted::is_at_call(registers) => 1,
        libc::SYS_futex if is_restarted => WAITS,
        CUT_SHORT => WAITS,
        // The call may be `sched_yield`, in a spin loop.
        0 if !is_restarted => 1,
        _ => return SUSPICION.store(0, Relaxed),
    };
    if SUSPICION.fetch_add(more, Relaxed) + more >= THRESHOLD {
        parking::release();
    }
}
