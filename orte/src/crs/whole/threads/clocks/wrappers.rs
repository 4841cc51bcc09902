//! The wrappers that replace the C library's functions that read a clock or wait until a time.
//!
//! Each wrapper calls the original, and adds or subtracts the clock's offset. The functions are
//! rebound before the first snapshot, since rebinding takes the loader's locks, which a restored
//! thread may hold.

use std::ffi::{CStr, c_int, c_long};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::{io, ptr};

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, clockid_t, pthread_cond_t};
use opal::sys::rebind::{self, Binding};

use super::super::parking::address;
use super::super::syscall_numbers;
use super::usage::{self, Rusage};
use super::{TICK, TICKS, deadline, in_one_incarnation, nanoseconds, offset, timespec};

/// Every wrapped function takes at most seven integers, and returns one. Arguments that the caller
/// has not passed hold arbitrary values, which the original ignores. A cancelled thread unwinds
/// through the wrapper.
type Function =
    unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, usize) -> usize;
type Arguments = [usize; 7];

/// What a function or a system call does with time.
#[derive(Clone, Copy)]
enum Role {
    Gettime,
    Clock,
    Times,
    Getrusage,
    Nanosleep,
    /// The call waits on a condition variable, which has a clock of its own.
    Condition,
    /// The call waits, and the arguments at these indices are its clock and its deadline.
    Wait(usize, usize),
    Futex,
    /// The call sets a timer, whose remaining time is read in this way.
    Settime(Reader),
    Syscall,
}

#[derive(Clone, Copy)]
enum Reader {
    Library,
    Kernel(c_long),
}

macro_rules! functions {
    ($($index:literal $name:literal $role:expr,)*) => {
        const FUNCTIONS: &[(&CStr, Role, Function)] = &[$(($name, $role, replacement::<$index>)),*];
    };
}

functions! {
    0 c"clock_gettime" Role::Gettime,
    1 c"clock" Role::Clock,
    2 c"times" Role::Times,
    3 c"getrusage" Role::Getrusage,
    4 c"clock_nanosleep" Role::Nanosleep,
    5 c"pthread_cond_timedwait" Role::Condition,
    6 c"pthread_cond_clockwait" Role::Wait(2, 3),
    7 c"pthread_mutex_clocklock" Role::Wait(1, 2),
    8 c"pthread_rwlock_clockrdlock" Role::Wait(1, 2),
    9 c"pthread_rwlock_clockwrlock" Role::Wait(1, 2),
    10 c"pthread_clockjoin_np" Role::Wait(2, 3),
    11 c"sem_clockwait" Role::Wait(1, 2),
    12 c"timer_settime" Role::Settime(Reader::Library),
    13 c"timerfd_settime" Role::Settime(Reader::Kernel(libc::SYS_timerfd_gettime)),
    14 c"syscall" Role::Syscall,
}

static ORIGINALS: [AtomicUsize; FUNCTIONS.len()] = [const { AtomicUsize::new(0) }; _];

/// The index of the byte in a condition variable that tells its clock, and the bit of that byte
/// that is set for the monotonic clock.
static CLOCK_BIT: OnceLock<(usize, u8)> = OnceLock::new();

/// Rebinds the functions, once, for as long as the process lasts. Says why if that has failed.
pub fn start() -> Result<(), &'static str> {
    static OUTCOME: OnceLock<Result<(), String>> = OnceLock::new();
    let outcome = OUTCOME.get_or_init(|| rebind_all().map_err(|error| error.to_string()));
    outcome.as_ref().map_err(String::as_str).copied()
}

fn rebind_all() -> io::Result<()> {
    deadline::prepare()?;
    let bit = clock_bit().ok_or_else(|| io::Error::other("a condition variable shows no clock"))?;
    CLOCK_BIT.get_or_init(|| bit);
    let (mut bindings, mut outcome) = (Vec::new(), Ok(()));
    for (&(name, role, replacement), stored) in FUNCTIONS.iter().zip(&ORIGINALS) {
        let original = match role {
            // A program may define its own `clock` or `times`, so only the C library's are wrapped.
            Role::Clock | Role::Times => rebind::definition(name),
            _ => rebind::first_definition(name).unwrap_or_else(|error| {
                outcome = Err(error);
                None
            }),
        };
        let Some(original) = original else { continue };
        stored.store(original, SeqCst);
        bindings.push(Binding { name, original, replacement: replacement as usize });
    }
    // If the clocks cannot be wrapped, `syscall` still is: a snapshot that is refused for that
    // reason stops the threads too, and must not interrupt their calls.
    bindings.retain(|binding| outcome.is_ok() || binding.name == c"syscall");
    // SAFETY: each replacement calls its original, and this library is never unloaded. It is only
    // rebound while the library starts.
    unsafe { rebind::rebind(&bindings) }.and(outcome)
}

/// Finds the value of [`CLOCK_BIT`] by comparing two condition variables, since their layout
/// differs between releases of glibc.
fn clock_bit() -> Option<(usize, u8)> {
    // SAFETY: zeros are valid for both types, and the calls get what they document.
    let [date, monotonic] = [CLOCK_REALTIME, CLOCK_MONOTONIC].map(|clock| unsafe {
        let (mut attributes, mut condition) = (std::mem::zeroed(), std::mem::zeroed());
        libc::pthread_condattr_init(&mut attributes);
        libc::pthread_condattr_setclock(&mut attributes, clock);
        libc::pthread_cond_init(&mut condition, &attributes);
        std::mem::transmute::<pthread_cond_t, [u8; size_of::<pthread_cond_t>()]>(condition)
    });
    let bits = date.into_iter().zip(monotonic).map(|(date, monotonic)| monotonic & !date);
    bits.enumerate().find(|&(_, bit)| bit != 0)
}

unsafe extern "C-unwind" fn replacement<const INDEX: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    g: usize,
) -> usize {
    // SAFETY: the original was stored before anything was rebound. It gets the caller's arguments,
    // or others that mean the same.
    unsafe {
        let original = std::mem::transmute::<usize, Function>(ORIGINALS[INDEX].load(Relaxed));
        let call = |[a, b, c, d, e, f, g]: Arguments| original(a, b, c, d, e, f, g);
        dispatch(const { FUNCTIONS[INDEX].1 }, [a, b, c, d, e, f, g], &call)
    }
}

fn role_of(number: c_long) -> Option<Role> {
    const FUTEX_WAIT: c_long = 455;
    Some(match number {
        libc::SYS_clock_gettime => Role::Gettime,
        libc::SYS_times => Role::Times,
        libc::SYS_getrusage => Role::Getrusage,
        libc::SYS_clock_nanosleep => Role::Nanosleep,
        libc::SYS_futex => Role::Futex,
        libc::SYS_futex_waitv => Role::Wait(4, 3),
        FUTEX_WAIT => Role::Wait(5, 4),
        libc::SYS_timer_settime => Role::Settime(Reader::Kernel(libc::SYS_timer_gettime)),
        libc::SYS_timerfd_settime => Role::Settime(Reader::Kernel(libc::SYS_timerfd_gettime)),
        _ => return None,
    })
}

/// Changes what a call has written at `at`, unless that is null.
///
/// # Safety
/// The call must have written a `T` there.
unsafe fn amend<T>(at: usize, change: impl FnOnce(&mut T)) {
    let place = ptr::with_exposed_provenance_mut::<T>(at);
    if !place.is_null() {
        // SAFETY: the caller's promise.
        unsafe {
            let mut value = place.read_unaligned();
            change(&mut value);
            place.write_unaligned(value);
        }
    }
}

/// Makes a `call` that has this role, converting the times in its arguments and its result.
///
/// # Safety
/// The arguments must suit the call.
#[inline]
unsafe fn dispatch(role: Role, given: Arguments, call: &dyn Fn(Arguments) -> usize) -> usize {
    const LOCK_PI2: c_int = 13;
    let with =
        |at: usize, value| call(std::array::from_fn(|it| [given[it], value][(it == at) as usize]));
    let [first, second, third, fourth, ..] = given;
    let is_absolute = second as c_int & libc::TIMER_ABSTIME != 0;
    // SAFETY: the caller's promise. Each pointer is used as the call documents it, and a result is
    // amended only after the call has succeeded.
    unsafe {
        let until = |clock, at: usize| deadline::until(clock, given[at], |time| with(at, time));
        match role {
            Role::Gettime => in_one_incarnation(|| {
                let clock = usage::renamed(first as clockid_t);
                let result = with(0, clock as usize);
                if result as c_int == 0 && opal::sys::incarnation::count() != 0 {
                    amend(second, |time| *time = timespec(nanoseconds(*time) + offset(clock)));
                }
                result
            }),
            Role::Clock => in_one_incarnation(|| match call(given) as i64 {
                -1 => usize::MAX,
                time => (time + offset(libc::CLOCK_PROCESS_CPUTIME_ID) / 1000) as usize,
            }),
            Role::Times => in_one_incarnation(|| {
                let ticks = call(given) as i64;
                if ticks == -1 {
                    return usize::MAX;
                }
                let earlier = [libc::RUSAGE_SELF, libc::RUSAGE_CHILDREN];
                let earlier = earlier.map(|who| Rusage::earlier(who).microseconds());
                amend(first, |times: &mut [i64; 4]| {
                    let both = times.iter_mut().zip(earlier.as_flattened());
                    both.for_each(|(time, more)| *time += more * 1000 / TICK);
                });
                (ticks + offset(TICKS).div_euclid(TICK)) as usize
            }),
            Role::Getrusage => in_one_incarnation(|| {
                let result = call(given);
                if result as c_int == 0 {
                    amend(second, |it: &mut Rusage| it.add(&Rusage::earlier(first as c_int)));
                }
                result
            }),
            Role::Nanosleep if is_absolute => until(first as clockid_t, 2),
            Role::Condition => {
                let (at, bit) = CLOCK_BIT.get().copied().unwrap_or_default();
                let byte = ptr::with_exposed_provenance::<u8>(first + at).read_volatile();
                until(if byte & bit != 0 { CLOCK_MONOTONIC } else { CLOCK_REALTIME }, 2)
            }
            Role::Wait(clock, time) => until(given[clock] as clockid_t, time),
            Role::Futex => match second as c_int & !libc::FUTEX_PRIVATE_FLAG {
                libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAIT_REQUEUE_PI | LOCK_PI2 => {
                    until(CLOCK_MONOTONIC, 3)
                }
                _ => call(given),
            },
            Role::Settime(reader) if is_absolute => {
                let set = |new, old| call([first, second, new, old, 0, 0, 0]);
                deadline::set_timer((third, fourth), set, || left(reader, first))
            }
            Role::Nanosleep | Role::Settime(_) => call(given),
            Role::Syscall => {
                let call = |[a, b, c, d, e, f, _]: Arguments| {
                    syscall_numbers::make(&[a, b, c, d, e, f, first])
                        .unwrap_or_else(|| call([first, a, b, c, d, e, f]))
                };
                let rest = std::array::from_fn(|at| given[(at + 1) % given.len()]);
                role_of(first as c_long).map_or_else(|| call(rest), |it| dispatch(it, rest, &call))
            }
        }
    }
}

/// How long a timer has to run.
///
/// # Safety
/// `timer` must be one that the reader knows.
unsafe fn left(reader: Reader, timer: usize) -> i64 {
    let mut setting = [[0; 2]; 2];
    let room = &raw mut setting;
    // SAFETY: the caller's promise, and the array is an `itimerspec`.
    unsafe {
        match reader {
            Reader::Library => {
                libc::timer_gettime(ptr::with_exposed_provenance_mut(timer), room.cast());
            }
            Reader::Kernel(number) => {
                super::syscall(number, [timer, address(room)]);
            }
        }
    }
    nanoseconds(setting[1])
}
