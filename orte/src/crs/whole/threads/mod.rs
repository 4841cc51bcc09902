//! Stops every other thread of this process, wherever it is, and later releases them all.
//!
//! Threads are stopped by the signal that glibc reserves for `setuid`. A program can neither catch
//! nor block it, and no batch system sends it. A stopped thread may hold any lock, including
//! `malloc`'s, so the thread that has stopped it must take none.

mod clocks;
mod context;
mod interrupted;
mod parking;
mod pending;
mod process;
mod syscall_numbers;
mod timers;
mod transfers;
mod watchdog;

use std::ffi::{c_int, c_long, c_void};
use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use self::context::syscall;
use self::interrupted::Interrupted;
pub use self::interrupted::just_made;
use self::parking::{EVENTS, address};
pub use self::parking::{Thread, are_released};
use self::watchdog::Watchdog;
use super::no_malloc::{self, MmapVec};
use crate::journal::lease;

const SIGNAL: c_int = 33;

/// How long a thread may take to stop.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// How many times a thread may defer its stop because it has its own id in a register.
const MAX_DEFERRALS: u32 = 8;

/// The name of the registration cache's monitor thread. A thread that unmaps registered memory
/// waits for the monitor and takes no signal meanwhile, so the monitor is stopped last.
const MONITOR: &[u8] = b"skein-rcache";

/// glibc's own action for the signal.
static GLIBC_ACTION: OnceLock<Action> = OnceLock::new();
/// The id of a thread that has deferred its stop and needs the signal again, or zero.
static DEFERRED: AtomicI32 = AtomicI32::new(0);

/// A `sigaction` as the kernel has it.
#[derive(Clone, Copy)]
#[repr(C)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

impl Action {
    const DEFAULT: Self = Self { handler: libc::SIG_DFL, flags: 0, restorer: 0, mask: 0 };

    fn of(signal: c_int) -> Self {
        let mut action = Self::DEFAULT;
        // SAFETY: the call only writes the action.
        unsafe { syscall(libc::SYS_rt_sigaction, [signal as _, 0, address(&raw mut action), 8]) };
        action
    }

    /// # Safety
    /// The handler must be one for this signal.
    unsafe fn install(&self, signal: c_int) {
        // SAFETY: the caller's promise.
        unsafe { syscall(libc::SYS_rt_sigaction, [signal as _, address(self), 0, 8]) };
    }
}

/// The `siginfo_t` that is sent with the signal to stop a thread.
#[repr(C)]
struct Request {
    signal: c_int,
    /// The system call in which the thread was just seen.
    number: c_int,
    code: c_int,
    _padding: c_int,
    _sender: u32,
    /// How many more times the thread may defer its stop.
    deferrals: u32,
    /// A hash of where the thread was seen: the call's arguments, the stack pointer and the next
    /// instruction.
    place: usize,
    _rest: [usize; 12],
}

impl Request {
    const STOP: Self = Self {
        signal: SIGNAL,
        number: 0,
        code: libc::SI_QUEUE,
        _padding: 0,
        _sender: 0,
        deferrals: 0,
        place: 0,
        _rest: [0; 12],
    };
}

/// Sets this thread's signal mask, glibc's own signals included, and returns the former one.
fn set_signal_mask(mask: u64) -> u64 {
    let (how, mut former) = (libc::SIG_SETMASK as usize, 0u64);
    // SAFETY: the sets have eight bytes.
    unsafe {
        syscall(libc::SYS_rt_sigprocmask, [how, address(&mask), address(&raw mut former), 8])
    };
    former
}

/// Blocks every signal for this thread.
pub fn block_signals() {
    set_signal_mask(u64::MAX);
}

/// Where the first thread of a restored process starts, with the address of the handover in `rax`.
pub fn entry() -> usize {
    context::resume as *const () as usize
}

/// Installs our handler for the signal, in front of the one that glibc installed when the process
/// got its second thread.
pub fn prepare() {
    parking::prepare();
    let former = *GLIBC_ACTION.get_or_init(|| Action::of(SIGNAL));
    // A handler that finishes a call must not sit on a small signal stack meanwhile.
    let flags = former.flags & !(libc::SA_ONSTACK as u64);
    let ours = Action { handler: on_signal as *const () as usize, flags, mask: u64::MAX, ..former };
    // SAFETY: the handler has the form that glibc's flags announce.
    unsafe { ours.install(SIGNAL) };
    syscall_numbers::prepare();
    // A failure is reported when a snapshot is taken.
    let _ = clocks::wrappers::start();
}

/// The stop signal's handler. A thread that is cancelled inside it unwinds through it.
unsafe extern "C-unwind" fn on_signal(signal: c_int, request: *mut Request, context: *mut c_void) {
    type Handler = unsafe extern "C" fn(c_int, *mut Request, *mut c_void);
    // SAFETY: the kernel passes both, and glibc's handler has that form.
    let (request, context) = unsafe {
        if (*request).code == libc::SI_TIMER {
            return watchdog::on_tick(&(*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs);
        }
        if (*request).code == syscall_numbers::SAMPLE {
            let sample =
                std::ptr::with_exposed_provenance_mut::<syscall_numbers::Sample>((*request).place);
            return (*sample).take(&(*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs);
        }
        if (*request).code != libc::SI_QUEUE {
            if let Some(former) = GLIBC_ACTION.get().filter(|it| it.handler > libc::SIG_IGN) {
                std::mem::transmute::<usize, Handler>(former.handler)(signal, request, context);
            }
            return;
        }
        (&*request, &mut *context.cast::<libc::ucontext_t>())
    };
    let registers = &mut context.uc_mcontext.gregs;
    let register = |name: c_int| registers[name as usize] as usize;
    let (at, result) = (register(libc::REG_RIP), register(libc::REG_RAX));
    let arguments = interrupted::ARGUMENTS.into_iter().chain([libc::REG_RSP, libc::REG_RIP]);
    let place = arguments.map(register).fold(0, mix);
    // A snapshot ends all of the journal's leases. So a write that is about to be made under a
    // lease loses its `PASS` argument, and the seccomp filter then holds it.
    if register(libc::REG_R9) as u64 == lease::PASS {
        registers[libc::REG_R9 as usize] = 0;
    }
    let thread = Thread::current(at);
    if context::is_in_unmasked_call(at, result as isize) {
        thread.park();
        // SAFETY: those are the call's registers, and this frame has nothing to drop.
        unsafe { context::abandon(registers) };
    }
    // A thread with its id in a register may be about to compare that with a lock's owner. A
    // restore changes ids only in memory, so the thread defers its stop.
    let holds_id = registers[..libc::REG_RSP as usize].contains(&thread.id.into());
    if holds_id
        && request.deferrals > 0
        && !interrupted::is_at_call(registers)
        && DEFERRED.compare_exchange(0, thread.id, SeqCst, SeqCst).is_ok()
    {
        return parking::notify();
    }
    let seen = (request.place == place).then_some(c_long::from(request.number));
    // SAFETY: the registers are this thread's.
    let (number, interrupted) = unsafe {
        let number = interrupted::just_made(registers, seen);
        (number, Interrupted::find(registers, number))
    };
    thread.park();
    // SAFETY: the kernel's set is the first word of glibc's.
    let mask = unsafe { (&raw const context.uc_sigmask).cast::<u64>().read() };
    match (interrupted, number) {
        (Some(call), _) => call.finish(registers, mask),
        // SAFETY: the registers are this thread's.
        (None, Some(number)) => unsafe { transfers::finish(registers, number, mask) },
        (None, None) => {}
    }
}

fn mix(so_far: usize, next: usize) -> usize {
    (so_far.rotate_left(23) ^ next).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Why the threads are not all stopped.
#[derive(Debug, Clone, Copy)]
pub enum StopError {
    Unresponsive(i32),
    System(Errno),
}

/// Why the state of the process cannot be saved. The text is printed after a rank's number.
#[derive(Debug, Clone, Copy)]
pub enum SaveError {
    /// A timer counts the CPU time of a thread or another process, which the kernel does not name.
    Timer,
    Clocks(&'static str),
    System(Errno),
}

impl From<Errno> for SaveError {
    fn from(errno: Errno) -> Self {
        Self::System(errno)
    }
}

impl fmt::Display for SaveError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timer => f.write_str(
                "has a timer from timer_create on the CPU time of a thread or of another process, \
                 which a restart cannot bring back",
            )?,
            Self::Clocks(why) => {
                write!(f, "has clocks that a restart would set back, since {why}")?
            }
            Self::System(errno) => {
                return write!(f, "cannot note its timers and signals: {}", errno.desc());
            }
        }
        f.write_str("; a program that needs that must name its state with MPIX_Checkpoint_protect")
    }
}

/// A thread that has been sent the signal.
#[derive(Clone, Copy)]
pub struct Signalled {
    id: i32,
    deferrals: u32,
}

impl Signalled {
    /// Sends the signal. It is no failure if the thread has ended.
    fn send(self) -> nix::Result<()> {
        let mut request = Request { deferrals: self.deferrals, ..Request::STOP };
        (request.number, request.place) = self.current_syscall().unwrap_or_default();
        let arguments = [std::process::id() as _, self.id as _, SIGNAL as _, address(&request)];
        // SAFETY: the request has the size of a `siginfo_t`.
        match unsafe { syscall(libc::SYS_rt_tgsigqueueinfo, arguments) } {
            failure @ ..0 if failure != -libc::ESRCH as isize => {
                Err(Errno::from_raw(-failure as _))
            }
            _ => Ok(()),
        }
    }

    /// If the thread sleeps in a system call, its number and the hash for [`Request::place`].
    fn current_syscall(self) -> Option<(c_int, usize)> {
        let mut line = [0; 256];
        let file = no_malloc::open(format_args!("/proc/self/task/{}/syscall", self.id)).ok()?;
        let len = nix::unistd::read(file, &mut line).ok()?;
        let mut words = str::from_utf8(&line[..len]).ok()?.split_whitespace();
        let number = words.next()?.parse().ok().filter(|&number| number >= 0)?;
        let word = |word: &str| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        Some((number, words.try_fold(0, |so_far, next| Some(mix(so_far, word(next)?)))?))
    }
}

fn is_monitor(id: i32) -> bool {
    let mut name = [0; 16];
    let file = no_malloc::open(format_args!("/proc/self/task/{id}/comm"));
    file.and_then(|file| nix::unistd::read(file, &mut name)).is_ok() && name.starts_with(MONITOR)
}

/// While this value lives, all other threads of the process are stopped.
pub struct StoppedThreads<'a> {
    own: &'a Thread,
}

impl<'a> StoppedThreads<'a> {
    /// Stops all threads except `own`, which is the calling thread.
    pub fn begin(own: &'a Thread, signalled: &mut MmapVec<Signalled>) -> Result<Self, StopError> {
        parking::open();
        let (this, began) = (Self { own }, Instant::now());
        signalled.clear();
        // A thread can start another until it has stopped, so the list of threads is complete only
        // if it is read after all of them have stopped.
        let (mut were_all_stopped, mut is_monitors_turn) = (false, false);
        loop {
            let (events, mut missing, mut awaits_others) = (EVENTS.load(SeqCst), None, false);
            let deferred = DEFERRED.swap(0, SeqCst);
            if let Some(thread) = signalled.iter_mut().find(|thread| thread.id == deferred) {
                std::thread::sleep(Duration::from_micros(20));
                thread.deferrals = thread.deferrals.saturating_sub(1);
                thread.send().map_err(StopError::System)?;
            }
            let listed = no_malloc::each_number(format_args!("/proc/self/task"), |id, _| {
                if id != own.id && !this.threads().any(|thread| thread.id == id) {
                    missing = Some(id);
                    let is_new = !signalled.iter().any(|thread| thread.id == id);
                    if is_new && !is_monitors_turn && is_monitor(id) {
                        return Ok(());
                    }
                    awaits_others = true;
                    if is_new {
                        let thread = Signalled { id, deferrals: MAX_DEFERRALS };
                        signalled.push(thread).and_then(|()| thread.send())?;
                    }
                }
                Ok(())
            });
            listed.map_err(StopError::System)?;
            match missing {
                None if were_all_stopped => return Ok(this),
                None => {}
                Some(id) if began.elapsed() > STOP_TIMEOUT => {
                    return Err(StopError::Unresponsive(id));
                }
                Some(_) => parking::wait(&EVENTS, events, Some(Duration::from_millis(1))),
            }
            (were_all_stopped, is_monitors_turn) = (missing.is_none(), !awaits_others);
        }
    }

    /// The threads that are stopped, and after [`StoppedThreads::copy`] the calling one too.
    pub fn threads(&self) -> impl Iterator<Item = &Thread> + Clone {
        // SAFETY: the list is open until this value is dropped.
        unsafe { parking::parked() }
    }

    /// Notes what only the kernel knows of the process, for [`StoppedThreads::copy`].
    pub fn save(&self) -> Result<(), SaveError> {
        clocks::wrappers::start().map_err(SaveError::Clocks)?;
        process::save(self.own, self.threads())
    }

    /// Runs `copy` once, and returns `None`. In a process that is restored from a copy of the
    /// memory made during `copy`, the call returns again, with the address of the restorer's
    /// handover.
    pub fn copy(&mut self, copy: &mut dyn FnMut()) -> Option<usize> {
        // SAFETY: the list is open, and the thread's record is borrowed until it is closed.
        unsafe { self.own.run_as_leader(copy) }
    }

    /// Runs `work`, which may take locks, and then releases the threads. They are released sooner
    /// if `work` waits for a lock that one of them holds.
    pub fn end_after(self, work: impl FnOnce()) {
        // SAFETY: the list is open, and nothing borrows from it.
        unsafe { parking::release_named(MONITOR) };
        // The threads stay stopped only if the watchdog, which can release them, has started.
        let _until_done = Watchdog::start().map(|watchdog| (watchdog, self));
        work();
    }
}

impl Drop for StoppedThreads<'_> {
    fn drop(&mut self) {
        parking::release();
    }
}
