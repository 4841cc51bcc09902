//! Lets the thread that has stopped the others run ordinary code meanwhile. If it comes to wait for
//! a lock, which one of them must hold, they are released.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::context::syscall;
use super::parking::{self, address};
use super::{SIGNAL, calls};

const BETWEEN_LOOKS: i64 = 20_000_000;
/// How many looks in a row must find the thread waiting.
const LOOKS: u32 = 5;

static WAITING: AtomicU32 = AtomicU32::new(0);

/// A timer that sends the signal to the thread that has made it.
pub struct Watchdog(usize);

impl Watchdog {
    pub fn start() -> Option<Self> {
        WAITING.store(0, Relaxed);
        // A `sigevent`: its value, the signal, how that is sent, and to whom.
        let (mut event, mut timer) = ([0; 16], 0i32);
        event[2..5].copy_from_slice(&[SIGNAL, libc::SIGEV_THREAD_ID, parking::own_id()]);
        let (clock, period) =
            (libc::CLOCK_MONOTONIC as usize, [0, BETWEEN_LOOKS, 0, BETWEEN_LOOKS]);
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

/// For the timer's signal, with the registers that it has found.
pub fn look(registers: &[libc::greg_t]) {
    // A wait without a limit is about to be made again, and one with a limit has failed.
    let waits = [libc::SYS_futex, -libc::EINTR as i64].contains(&registers[libc::REG_RAX as usize]);
    if !(waits && calls::is_at_call(registers)) {
        WAITING.store(0, Relaxed);
    } else if WAITING.fetch_add(1, Relaxed) + 1 == LOOKS {
        parking::release();
    }
}
