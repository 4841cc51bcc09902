//! The clocks that a program reads, which keep running forward across a restore although the host's
//! may not. An *incarnation* is the time from a start or a restore to the next restore.
//!
//! Each clock is the host's plus an offset. The monotonic clocks count the time for which the job
//! was down, and keep their offsets on a host that has not rebooted since. The C library's
//! functions that read the clocks, or wait until a time on them, are replaced by `wrappers`.
//! Nothing here allocates or takes a lock, so all of it may run in a signal handler.

pub mod deadline;
pub mod usage;
pub mod wrappers;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, compiler_fence};

use libc::{CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_REALTIME, clockid_t};
use opal::sys::incarnation;

use super::context::syscall;
use super::parking::address;

/// All times here are in nanoseconds.
pub const SECOND: i64 = 1_000_000_000;
/// The unit of `times`.
const TICK: i64 = SECOND / 100;
/// A made-up id for the clock whose reading `times` returns. No real clock has it.
const TICKS: clockid_t = clockid_t::MAX;

const MONOTONIC: [clockid_t; 4] = [CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_BOOTTIME, TICKS];
static OFFSETS: [AtomicI64; MONOTONIC.len()] = [const { AtomicI64::new(0) }; _];

/// The least time by which a clock advances in a restore. A coarse clock lags by less than that.
const LEAST_GAP: i64 = 2 * TICK;
/// A restore leaves a clock's offset unchanged if the offset is wrong by less than this.
const TOLERANCE: i64 = SECOND;

/// The time in a `timespec`. One that is centuries away saturates.
pub fn nanoseconds([seconds, rest]: [i64; 2]) -> i64 {
    seconds.saturating_mul(SECOND).saturating_add(rest)
}

pub fn timespec(time: i64) -> [i64; 2] {
    [time.div_euclid(SECOND), time.rem_euclid(SECOND)]
}

/// What the kernel's clock reads, or zero if there is no such clock.
pub fn host(clock: clockid_t) -> i64 {
    let mut time = [0; 2];
    // SAFETY: `times` takes a null pointer, and the array is a `timespec`.
    unsafe {
        if clock == TICKS {
            return (syscall(libc::SYS_times, [0]) as i64).saturating_mul(TICK);
        }
        syscall(libc::SYS_clock_gettime, [clock as usize, address(&raw mut time)]);
    }
    nanoseconds(time)
}

/// How far the program's clock is ahead of the kernel's.
pub fn offset(clock: clockid_t) -> i64 {
    let clock = match clock {
        libc::CLOCK_MONOTONIC_COARSE => CLOCK_MONOTONIC,
        libc::CLOCK_BOOTTIME_ALARM => CLOCK_BOOTTIME,
        clock => clock,
    };
    match MONOTONIC.iter().position(|&it| it == clock) {
        Some(index) => OFFSETS[index].load(SeqCst),
        None => usage::offset(clock),
    }
}

/// What the program's clock reads.
pub fn program_time(clock: clockid_t) -> i64 {
    host(clock) + offset(clock)
}

/// Repeats `work` if a restore has come in the middle of it.
#[inline]
fn in_one_incarnation<T>(mut work: impl FnMut() -> T) -> T {
    loop {
        let before = incarnation::count();
        compiler_fence(SeqCst);
        let result = work();
        compiler_fence(SeqCst);
        if incarnation::count() == before {
            return result;
        }
    }
}

/// The date and the monotonic clocks when a process is saved.
#[derive(Clone, Copy)]
pub struct Readings {
    date: i64,
    monotonic: [i64; MONOTONIC.len()],
}

impl Readings {
    pub fn now() -> Self {
        Self { monotonic: MONOTONIC.map(program_time), date: host(CLOCK_REALTIME) }
    }

    /// Makes the clocks go on from these readings. No other thread may run.
    pub fn continue_clocks(&self) {
        let down = host(CLOCK_REALTIME) - self.date;
        for ((clock, offset), saved) in MONOTONIC.into_iter().zip(&OFFSETS).zip(self.monotonic) {
            offset.fetch_add(correction(program_time(clock) - saved, down), SeqCst);
        }
    }
}

/// What to add to a clock that has `advanced` so far since a snapshot, while the date has moved by
/// `down`.
fn correction(advanced: i64, down: i64) -> i64 {
    let wanted = down.max(LEAST_GAP);
    if advanced >= LEAST_GAP && (wanted - advanced).abs() < TOLERANCE {
        return 0;
    }
    wanted - advanced
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_goes_forward_by_the_time_that_the_job_was_down() {
        let (minute, day) = (60 * SECOND, 86_400 * SECOND);
        assert_eq!(correction(minute + 500, minute), 0);
        for advanced in [-day, 0, day] {
            assert_eq!(advanced + correction(advanced, minute), minute);
            // The new host's date may be wrong.
            assert_eq!(advanced + correction(advanced, -minute), LEAST_GAP);
        }
        assert_eq!(correction(-1, LEAST_GAP), LEAST_GAP + 1);
    }
}
