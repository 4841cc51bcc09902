//! Converts the deadline of a wait from the program's clock to the kernel's.
//!
//! The C library may read a deadline at any time during a call, so a restore must correct it in
//! place. Each thread therefore keeps a list of its deadlines on its stack. The list is found
//! through a pthread key, since the first use of a thread-local variable may allocate.

use std::io;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicUsize};

use libc::{CLOCK_BOOTTIME, CLOCK_MONOTONIC, clockid_t};

use super::super::mix;
use super::super::parking::address;
use super::{SECOND, host, in_one_incarnation, nanoseconds, offset, timespec};

/// A time of this many seconds or more stands for never. Sums of earlier times cannot overflow.
const NEVER: i64 = 1 << 32;

/// The clocks that a timer may have. The first has no offset.
const TIMERS: [clockid_t; 5] = [
    libc::CLOCK_REALTIME,
    CLOCK_MONOTONIC,
    CLOCK_BOOTTIME,
    libc::CLOCK_PROCESS_CPUTIME_ID,
    libc::CLOCK_THREAD_CPUTIME_ID,
];

static KEY: AtomicU32 = AtomicU32::new(0);

#[repr(C)]
struct Deadline {
    /// The `timespec` that the C library is given.
    on_host: [AtomicI64; 2],
    wanted: i64,
    clock: isize,
    /// The deadline of the call that a signal handler has interrupted for this one.
    outer: usize,
    /// A hash of the other fields, which shows that the entry is live. `longjmp` and cancellation
    /// leave dead entries in the list, and their memory may have been reused.
    seal: AtomicUsize,
}

impl Deadline {
    fn hash(&self) -> usize {
        let [seconds, rest] = self.on_host.each_ref().map(|word| word.load(SeqCst) as usize);
        let words = [seconds, rest, self.wanted as usize, self.clock as usize, self.outer];
        words.into_iter().fold(address(self), mix)
    }

    fn convert(&self) {
        let time = timespec((self.wanted - offset(self.clock as clockid_t)).max(0));
        self.on_host.iter().zip(time).for_each(|(word, value)| word.store(value, SeqCst));
        self.seal.store(self.hash(), SeqCst);
    }
}

/// Creates the key. This must have succeeded before anything else in the module is used.
pub fn prepare() -> io::Result<()> {
    // SAFETY: the call writes the key, which no other thread uses yet.
    match unsafe { libc::pthread_key_create(KEY.as_ptr(), None) } {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

fn innermost() -> usize {
    // SAFETY: the key exists.
    address(unsafe { libc::pthread_getspecific(KEY.load(SeqCst)) })
}

fn set_innermost(deadline: usize) {
    // SAFETY: the key exists, and has no destructor.
    unsafe { libc::pthread_setspecific(KEY.load(SeqCst), ptr::with_exposed_provenance(deadline)) };
}

/// The time in a `timespec`, unless it is invalid or stands for never.
fn valid(time @ [seconds, rest]: [i64; 2]) -> Option<i64> {
    ((0..NEVER).contains(&seconds) && (0..SECOND).contains(&rest)).then(|| nanoseconds(time))
}

/// Runs `wait` with the address of the kernel's form of the deadline at `given`. The thread may be
/// cancelled meanwhile, so nothing here has a destructor.
///
/// # Safety
/// `given` must be null or the address of a `timespec`.
pub unsafe fn until(clock: clockid_t, given: usize, wait: impl Fn(usize) -> usize + Copy) -> usize {
    let is_date = [libc::CLOCK_REALTIME, libc::CLOCK_TAI].contains(&clock);
    if is_date || given == 0 {
        return wait(given);
    }
    // SAFETY: the caller's promise.
    let time = unsafe { ptr::with_exposed_provenance::<[i64; 2]>(given).read_unaligned() };
    let Some(wanted) = valid(time) else { return wait(given) };
    let (on_host, seal) = Default::default();
    let deadline = Deadline { on_host, wanted, clock: clock as isize, outer: innermost(), seal };
    set_innermost(address(&deadline));
    in_one_incarnation(|| deadline.convert());
    let result = wait(address(&deadline));
    set_innermost(deadline.outer);
    result
}

/// This thread's deadlines. They are valid until it leaves the signal handler that it is in.
fn listed<'a>() -> impl Iterator<Item = &'a Deadline> {
    // A dead entry may lead in a circle.
    const DEEPEST: usize = 64;
    let follow = |link| {
        // SAFETY: it is on a stack of this thread's, and any bytes make a value.
        let deadline = unsafe { ptr::with_exposed_provenance::<Deadline>(link).as_ref() };
        deadline.filter(|it| it.seal.load(SeqCst) == it.hash())
    };
    std::iter::successors(follow(innermost()), move |it| follow(it.outer)).take(DEEPEST)
}

/// Whether this thread, which has been stopped, is in a call that has a deadline.
pub fn is_awaited() -> bool {
    listed().next().is_some()
}

/// Corrects the deadlines of this thread, which has just been restored.
pub fn renew() {
    listed().for_each(Deadline::convert);
}

/// Sets a timer to expire at a time on the program's clock. `set` is called with the addresses of
/// the new `itimerspec` and of room for the old one, and returns zero on success. `left` returns
/// how long the timer has left to run.
///
/// The kernel does not say which clock a timer has. So the timer is first set to a known, distant
/// time, and what is left until then shows its clock's reading.
///
/// # Safety
/// `given` must be null or the address of an `itimerspec`.
pub unsafe fn set_timer(
    (given, old): (usize, usize),
    set: impl Fn(usize, usize) -> usize,
    left: impl Fn() -> i64,
) -> usize {
    // SAFETY: the caller's promise.
    let setting = unsafe { ptr::with_exposed_provenance::<[[i64; 2]; 2]>(given).as_ref() };
    let setting = setting.and_then(|&[period, time]| Some((period, valid(time)?)));
    let Some((period, wanted @ 1..)) = setting.filter(|(period, _)| valid(*period).is_some())
    else {
        return set(given, old);
    };
    let mut old = old;
    in_one_incarnation(|| {
        let mut ahead = 0;
        if opal::sys::incarnation::count() != 0 {
            let failure = set(address(&[[0; 2], [NEVER, 0]]), std::mem::take(&mut old));
            if failure as i32 != 0 {
                return failure;
            }
            let before = TIMERS.map(host);
            let reading = NEVER * SECOND - left();
            let fits = |&(clock, before): &_| (before..=host(clock)).contains(&reading);
            // Two of the host's clocks may read alike, and still have different offsets.
            let offsets = TIMERS.into_iter().zip(before).filter(fits).map(|it| offset(it.0));
            ahead = offsets.min_by_key(|offset| (reading + offset).abs_diff(wanted)).unwrap_or(0);
        }
        set(address(&[period, timespec((wanted - ahead).max(1))]), std::mem::take(&mut old))
    })
}
