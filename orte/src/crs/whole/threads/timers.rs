//! The timers of `setitimer` and of `timer_create`.

use std::sync::atomic::Ordering::SeqCst;

use libc::{CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME_ID, SIGEV_NONE, SIGEV_THREAD_ID, clockid_t};
use nix::errno::Errno;

use super::super::no_malloc::MmapVec;
use super::SaveError;
use super::clocks::{self, nanoseconds, timespec, usage};
use super::context::syscall;
use super::parking::{Thread, address};

/// A period and the time that is left, as an `itimerval` or an `itimerspec`.
type Setting = [[i64; 2]; 2];
const ZERO: [i64; 2] = [0; 2];

/// A `sigevent`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Event {
    value: usize,
    signal: i32,
    how: i32,
    thread: i32,
    _rest: [i32; 11],
}

#[derive(Clone, Copy)]
struct Timer {
    id: i32,
    clock: clockid_t,
    event: Event,
    setting: Setting,
}

impl Timer {
    /// Parses a timer's four lines in `/proc/self/timers`.
    fn parse(text: &str) -> Option<Self> {
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name));
        let (signal, value) = field("signal: ")?.split_once('/')?;
        let (how, receiver) = field("notify: ")?.split_once('/')?;
        let (how, thread) = match (how, receiver.split_once('.')?) {
            ("none", _) => (SIGEV_NONE, 0),
            (_, ("tid", thread)) => (SIGEV_THREAD_ID, thread.parse().ok()?),
            _ => (libc::SIGEV_SIGNAL, 0),
        };
        let (signal, value) = (signal.parse().ok()?, usize::from_str_radix(value, 16).ok()?);
        let clock = field("ClockID: ")?.parse().ok()?;
        Some(Self {
            id: text.lines().next()?.parse().ok()?,
            clock: if usage::is_of_process(clock) { CLOCK_PROCESS_CPUTIME_ID } else { clock },
            event: Event { value, signal, how, thread, _rest: [0; 11] },
            setting: [ZERO; 2],
        })
    }

    fn setting_now(&self) -> Setting {
        let mut setting = [ZERO; 2];
        // SAFETY: the array is an `itimerspec`.
        unsafe { syscall(libc::SYS_timer_gettime, [self.id as usize, address(&raw mut setting)]) };
        setting
    }

    /// Creates the timer again, `down` nanoseconds after it was saved. The program holds the
    /// timer's id, and the kernel gives ids out in order, so timers are created and deleted until
    /// one gets it.
    fn make(&self, down: i64) -> nix::Result<()> {
        let check =
            |result: isize| if result < 0 { Err(Errno::from_raw(-result as i32)) } else { Ok(()) };
        let (mut id, [period, left]) = (0i32, self.setting);
        let create = [self.clock as usize, address(&self.event), address(&raw mut id)];
        let down = if self.clock == CLOCK_PROCESS_CPUTIME_ID { 0 } else { down };
        // SAFETY: each call gets the structures that it documents.
        unsafe {
            loop {
                check(syscall(libc::SYS_timer_create, create))?;
                match id.cmp(&self.id) {
                    std::cmp::Ordering::Less => syscall(libc::SYS_timer_delete, [id as usize]),
                    std::cmp::Ordering::Equal => break,
                    std::cmp::Ordering::Greater => return Err(Errno::EEXIST),
                };
            }
            if left == ZERO {
                return Ok(());
            }
            // If the expiry time has passed, the timer expires at once, and keeps its phase.
            let end = nanoseconds(left).saturating_add(clocks::host(self.clock) - down).max(1);
            let (setting, flags) = ([period, timespec(end)], libc::TIMER_ABSTIME as usize);
            check(syscall(libc::SYS_timer_settime, [id as usize, flags, address(&setting), 0]))
        }
    }
}

fn interval_timers() -> [Setting; 3] {
    std::array::from_fn(|which| {
        let mut setting = [ZERO; 2];
        // SAFETY: the array is an `itimerval`.
        unsafe { syscall(libc::SYS_getitimer, [which, address(&raw mut setting)]) };
        setting
    })
}

/// Finds the true setting of `ITIMER_VIRTUAL` or `ITIMER_PROF` when the timer repeats and shows no
/// time left. Such a timer is either stopped, or due within a microsecond. Once its clock has moved
/// on, `setitimer` tells which: unlike `getitimer`, it reports some time left for a timer that is
/// due.
fn stopped_or_due(which: usize, shown: Setting) -> Setting {
    // The kernel's numbers for the clocks of the calling process that these timers count.
    let clock = if which == libc::ITIMER_VIRTUAL as usize { -7 } else { -8 };
    let began = clocks::host(clock);
    for _ in (0..10_000).take_while(|_| clocks::host(clock) == began) {
        (0..10_000).for_each(|turn| _ = std::hint::black_box(turn));
    }
    let mut setting = [ZERO; 2];
    // SAFETY: the arrays are each an `itimerval`.
    unsafe {
        syscall(libc::SYS_setitimer, [which, address(&shown), address(&raw mut setting)]);
        syscall(libc::SYS_setitimer, [which, address(&setting), 0]);
    }
    setting
}

pub struct Timers {
    interval: [Setting; 3],
    /// The timers of `timer_create`, sorted by their ids.
    created: MmapVec<Timer>,
    text: MmapVec<u8>,
    /// When the timers were saved, on the program's monotonic clock.
    saved_at: i64,
}

impl Timers {
    pub const fn new() -> Self {
        Self {
            interval: [[ZERO; 2]; 3],
            created: MmapVec::inherited(),
            text: MmapVec::inherited(),
            saved_at: 0,
        }
    }

    /// Reads all timers. The other threads must be stopped.
    pub fn save(&mut self) -> Result<(), SaveError> {
        self.text.clear();
        self.created.clear();
        match self.text.append_file(format_args!("/proc/self/timers")) {
            // A kernel that emulates Linux may lack the list.
            Ok(_) | Err(Errno::ENOENT) => {}
            Err(errno) => return Err(errno.into()),
        }
        let text = str::from_utf8(&self.text).map_err(|_| Errno::EILSEQ)?;
        // "ID: " starts a timer's first line, but is also the end of "ClockID: ".
        for lines in text.strip_prefix("ID: ").into_iter().flat_map(|it| it.split("\nID: ")) {
            let timer = Timer::parse(lines).ok_or(Errno::EILSEQ)?;
            if timer.clock < 0 || timer.clock == libc::CLOCK_THREAD_CPUTIME_ID {
                return Err(SaveError::Timer);
            }
            self.created.push(Timer { setting: timer.setting_now(), ..timer })?;
        }
        self.created.sort_unstable_by_key(|timer| timer.id);
        self.interval = interval_timers();
        for which in [libc::ITIMER_VIRTUAL, libc::ITIMER_PROF].map(|which| which as usize) {
            let shown @ [period, left] = self.interval[which];
            if period != ZERO && left == ZERO {
                self.interval[which] = stopped_or_due(which, shown);
            }
        }
        self.saved_at = clocks::program_time(CLOCK_MONOTONIC);
        Ok(())
    }

    /// Whether a timer that does not repeat has expired since it was saved.
    pub fn are_outdated(&self) -> bool {
        let has_ended = |[period, left]: Setting, now: Setting| {
            period == ZERO && left != ZERO && now[1] == ZERO
        };
        self.interval.into_iter().zip(interval_timers()).any(|(then, now)| has_ended(then, now))
            || self.created.iter().any(|timer| has_ended(timer.setting, timer.setting_now()))
    }

    /// Creates and sets all timers again. The `threads` must have their new ids.
    pub fn restore<'a>(
        &self,
        threads: impl Iterator<Item = &'a Thread> + Clone,
    ) -> nix::Result<()> {
        for mut timer in self.created.iter().copied() {
            if timer.event.how == SIGEV_THREAD_ID {
                match threads.clone().find(|thread| thread.id == timer.event.thread) {
                    Some(thread) => timer.event.thread = thread.new_id.load(SeqCst),
                    None => timer.event.how = SIGEV_NONE,
                }
            }
            timer.make(clocks::program_time(CLOCK_MONOTONIC) - self.saved_at)?;
        }
        for (which, [period, left]) in self.interval.into_iter().enumerate() {
            // The kernel starts the next period of `ITIMER_REAL` only when its signal is taken.
            let is_between = which == libc::ITIMER_REAL as usize && left == ZERO;
            let setting = [period, if is_between { period } else { left }];
            // SAFETY: the array is an `itimerval`.
            unsafe { syscall(libc::SYS_setitimer, [which, address(&setting), 0]) };
        }
        Ok(())
    }
}
