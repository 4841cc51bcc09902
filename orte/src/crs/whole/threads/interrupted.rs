//! Finishes the system call that stopping a thread has interrupted, so that the program does not
//! notice the stop.
//!
//! The kernel restarts most calls by itself. Those that wait for a time, a signal or several
//! descriptors fail with `EINTR` instead, and their number is gone from the registers.

use std::ffi::c_long;
use std::ptr;
use std::time::Duration;

use libc::{REG_R8, REG_R9, REG_R10, REG_RAX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI};
use opal::sys::incarnation;

use super::super::maps::PAGE;
use super::context::{self, STOPPED, syscall};
use super::{Action, block_signals, clocks, syscall_numbers};

pub const ARGUMENTS: [i32; 6] = [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9];

const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// Which argument limits a call's wait, and how.
#[derive(Clone, Copy)]
enum Limit {
    Milliseconds(usize),
    Span(usize),
    /// An absolute time on the kernel's monotonic clock, which reads differently on another host.
    Moment(usize),
}

/// A call that has failed only because its thread was stopped.
pub struct Interrupted {
    /// The call's six arguments, followed by its number or by that of `restart_syscall`.
    call: [usize; 7],
    /// The call's timeout, and when that expires on the clock of [`incarnation::elapsed`].
    limit: Option<(Limit, Duration)>,
    /// If `restart_syscall` can continue the call, the [`incarnation::count`] for which that holds.
    /// The kernel's state for it is lost in a restore.
    restartable: Option<u32>,
}

/// Whether a thread with these registers is in a system call, or has just left one.
pub fn is_at_call(registers: &[libc::greg_t]) -> bool {
    matches!(registers[REG_RCX as usize].wrapping_sub(registers[REG_RIP as usize]), 0 | 2)
}

/// The number of the system call that a thread is returning from, if any. It is that of
/// `restart_syscall` if the real one cannot be found. `seen` is the number that `/proc` showed for
/// the thread just before the signal, if it showed one.
///
/// # Safety
/// The registers must be those of this thread, as a signal found them.
pub unsafe fn just_made(registers: &[libc::greg_t], seen: Option<c_long>) -> Option<c_long> {
    let end = registers[REG_RIP as usize] as usize;
    // The `syscall` instruction leaves the address of its end in `rcx`. It hardly ever starts on
    // the page before, which may be unmapped, so that page is read only if the call was seen.
    if registers[REG_RCX as usize] as usize != end || (end % PAGE < SYSCALL.len() && seen.is_none())
    {
        return None;
    }
    let start =
        (end - SYSCALL.len() - syscall_numbers::REACH).max((end - SYSCALL.len()) / PAGE * PAGE);
    // SAFETY: that page has the thread's next instruction, or the call that it was seen in.
    let code =
        unsafe { std::slice::from_raw_parts(ptr::with_exposed_provenance(start), end - start) };
    let loaded = syscall_numbers::loaded(code.strip_suffix(&SYSCALL)?);
    // After `SIGSTOP` or a debugger, a thread is seen in `restart_syscall`, whatever its call.
    let seen = seen.filter(|&number| number != libc::SYS_restart_syscall);
    // SAFETY: the caller's promise.
    let shared = unsafe { syscall_numbers::find(registers) };
    Some(seen.or(shared).or(loaded).unwrap_or(libc::SYS_restart_syscall))
}

impl Interrupted {
    /// `number` is from [`just_made`].
    ///
    /// # Safety
    /// The registers must be those of this thread, as a signal found them.
    pub unsafe fn find(registers: &[libc::greg_t], number: Option<c_long>) -> Option<Self> {
        let register = |name| registers[name as usize] as usize;
        if register(REG_RAX) as isize != -libc::EINTR as isize {
            return None;
        }
        let number = number?;
        // These calls take effect even if they fail with `EINTR`, so they must not be repeated.
        if matches!(number, libc::SYS_close | libc::SYS_connect) {
            return None;
        }
        let [a, b, c, d, e, f] = ARGUMENTS.map(register);
        let call = [a, b, c, d, e, f, number as usize];
        // SAFETY: the kernel has just read the same arguments.
        let limit =
            limit_of(number, &call).and_then(|it| Some((it, unsafe { end_of(it, &call) }?)));
        let restartable = matches!(
            (number, limit),
            (libc::SYS_restart_syscall, _)
                | (libc::SYS_poll | libc::SYS_futex, Some(_))
                | (libc::SYS_nanosleep | libc::SYS_clock_nanosleep, Some((Limit::Span(_), _)))
        );
        Some(Self { call, limit, restartable: restartable.then(incarnation::count) })
    }

    /// Whether this is a futex wait whose relative timeout stands for a deadline. Before release
    /// 2.30, glibc turns a deadline on the monotonic clock into such a timeout.
    fn stands_for_deadline(&self) -> bool {
        self.call[6] == libc::SYS_futex as usize
            && matches!(self.limit, Some((Limit::Span(_), _)))
            && clocks::deadline::is_awaited()
    }

    /// Leaves in `registers` the call's result, or what makes the thread call again. `mask` is the
    /// thread's own signal mask, and all signals are blocked.
    pub fn finish(mut self, registers: &mut [libc::greg_t], mask: u64) {
        loop {
            let (mut call, mut time) = (self.call, libc::timespec { tv_sec: 0, tv_nsec: 0 });
            if self.restartable == Some(incarnation::count()) {
                // If a handler of the program's runs first, this fails with `EINTR`, as the call
                // would have.
                call[6] = libc::SYS_restart_syscall as usize;
            } else if call[6] == libc::SYS_restart_syscall as usize || awaits_handler(mask) {
                return;
            } else if self.stands_for_deadline() {
                // glibc works out what is left, and calls again.
                return;
            } else if let Some((limit, end)) = self.limit {
                let left = end.saturating_sub(incarnation::elapsed());
                let (at, span) = match limit {
                    Limit::Milliseconds(at) | Limit::Span(at) => (at, left),
                    Limit::Moment(at) => (at, monotonic().saturating_add(left)),
                };
                time.tv_sec = span.as_secs().min(i64::MAX as u64) as i64;
                time.tv_nsec = span.subsec_nanos().into();
                call[at] = match limit {
                    Limit::Milliseconds(_) => left.as_micros().div_ceil(1000) as usize,
                    Limit::Span(_) | Limit::Moment(_) => (&raw const time).expose_provenance(),
                };
                self.restartable = None;
            } else {
                registers[REG_RAX as usize] = call[6] as _;
                registers[REG_RIP as usize] -= SYSCALL.len() as libc::greg_t;
                return;
            }
            // SAFETY: these are the program's own arguments, except for the time that is left.
            let result = unsafe { context::call_unmasked(&call, &mask) };
            if result != STOPPED {
                registers[REG_RAX as usize] = result as _;
                block_signals();
                return;
            }
        }
    }
}

fn monotonic() -> Duration {
    Duration::from_nanos(clocks::host(libc::CLOCK_MONOTONIC) as u64)
}

/// The timeout of a call. `select` and `ppoll` need none here, since the kernel has written the
/// time that is left back to their argument.
fn limit_of(number: c_long, call: &[usize; 7]) -> Option<Limit> {
    let is_absolute = call[1] as i32 & libc::TIMER_ABSTIME != 0;
    Some(match number {
        libc::SYS_nanosleep => Limit::Span(0),
        libc::SYS_clock_nanosleep if !is_absolute => Limit::Span(2),
        libc::SYS_clock_nanosleep if call[0] as i32 == libc::CLOCK_MONOTONIC => Limit::Moment(2),
        libc::SYS_futex => match call[1] as i32 & !libc::FUTEX_PRIVATE_FLAG {
            libc::FUTEX_WAIT => Limit::Span(3),
            libc::FUTEX_WAIT_BITSET => Limit::Moment(3),
            _ => return None,
        },
        libc::SYS_poll => Limit::Milliseconds(2),
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => Limit::Milliseconds(3),
        libc::SYS_rt_sigtimedwait => Limit::Span(2),
        libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => Limit::Span(3),
        libc::SYS_io_getevents => Limit::Span(4),
        _ => return None,
    })
}

/// When a call would end if it began now. `None` if it waits for ever.
///
/// # Safety
/// The arguments must be valid for the call.
unsafe fn end_of(limit: Limit, call: &[usize; 7]) -> Option<Duration> {
    let time = |at: usize| {
        // SAFETY: the caller's promise.
        let time = unsafe { ptr::with_exposed_provenance::<libc::timespec>(call[at]).as_ref() }?;
        Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    };
    let left = match (limit, call[6] as c_long) {
        (Limit::Milliseconds(at), _) => Duration::from_millis((call[at] as i32).try_into().ok()?),
        // The next argument, if it is given, holds what is left of a sleep.
        (Limit::Span(at), libc::SYS_nanosleep | libc::SYS_clock_nanosleep) => {
            time(at + 1).or_else(|| time(at))?
        }
        (Limit::Span(at), _) => time(at)?,
        (Limit::Moment(at), _) => time(at)?.saturating_sub(monotonic()),
    };
    Some(incarnation::elapsed().saturating_add(left))
}

/// Whether a signal with a handler is pending, which would have interrupted the call in any case.
pub fn awaits_handler(mask: u64) -> bool {
    let mut pending = 0u64;
    // SAFETY: the set has eight bytes.
    unsafe { syscall(libc::SYS_rt_sigpending, [(&raw mut pending).expose_provenance(), 8]) };
    (1..=64).any(|signal| {
        (pending & !mask) >> (signal - 1) & 1 != 0
            && signal != super::SIGNAL
            && Action::of(signal).handler > libc::SIG_IGN
    })
}
