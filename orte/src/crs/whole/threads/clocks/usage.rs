//! The processor time and other resources that a process and its threads have used in earlier
//! incarnations.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

use libc::{CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID, clockid_t};
use libc::{RUSAGE_CHILDREN, RUSAGE_SELF, RUSAGE_THREAD};

use super::super::super::no_malloc::MmapVec;
use super::super::context::syscall;
use super::super::parking::{Thread, address, own_id};
use super::program_time;

/// The low bits of the id of a process's CPU-time clock, and of a thread's.
const OF_PROCESS: clockid_t = 2;
const OF_THREAD: clockid_t = 6;
const MILLION: i64 = 1_000_000;

/// A `struct rusage`: two `timeval`s, the largest resident set, and counts.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Rusage {
    times: [[i64; 2]; 2],
    largest: i64,
    counts: [i64; 13],
}

impl Rusage {
    /// What `getrusage` returns to the program: the use in this and all earlier incarnations.
    pub fn total(who: c_int) -> Self {
        let mut this = Self::default();
        // SAFETY: the structure has the kernel's layout.
        unsafe { syscall(libc::SYS_getrusage, [who as usize, address(&raw mut this)]) };
        this.add(&Self::earlier(who));
        this
    }

    /// What `who`, as in `getrusage`, has used before this incarnation.
    pub fn earlier(who: c_int) -> Self {
        let account = match who {
            RUSAGE_SELF | RUSAGE_CHILDREN => find(Owner::Process(who)),
            RUSAGE_THREAD => find(Owner::Thread(own_id())),
            _ => None,
        };
        account.map(|it| it.rusage).unwrap_or_default()
    }

    /// The user time and the system time.
    pub fn microseconds(&self) -> [i64; 2] {
        self.times.map(|[seconds, rest]| seconds * MILLION + rest)
    }

    pub fn add(&mut self, other: &Self) {
        let (own, more) = (self.microseconds(), other.microseconds());
        self.times = [0, 1].map(|at| own[at] + more[at]).map(|it| [it / MILLION, it % MILLION]);
        self.largest = self.largest.max(other.largest);
        self.counts.iter_mut().zip(other.counts).for_each(|(own, more)| *own += more);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// The process or its children, as in `getrusage`.
    Process(c_int),
    Thread(i32),
    /// A thread's id in an earlier incarnation, which the program may still have in a clock id.
    Former(i32),
}

#[derive(Clone, Copy)]
struct Account {
    owner: Owner,
    /// The id that the thread or the process has in this incarnation.
    id: i32,
    time: i64,
    rusage: Rusage,
}

/// A list of accounts that ends with `None`. The first account is the process's. A list is never
/// freed, since a thread may be saved while it is reading one.
static ACCOUNTS: AtomicPtr<Option<Account>> = AtomicPtr::new(ptr::null_mut());

fn accounts() -> impl Iterator<Item = &'static Account> + Clone {
    let first = ACCOUNTS.load(SeqCst);
    // SAFETY: the list does not change, and is read no further than its end.
    (0..).map_while(move |at| unsafe { first.as_ref().and_then(|_| (*first.add(at)).as_ref()) })
}

/// Finds an owner's account. A forked child has none, since its use starts from zero.
fn find(owner: Owner) -> Option<&'static Account> {
    let mut all = accounts().peekable();
    all.peek().filter(|process| process.id == std::process::id() as i32)?;
    all.find(|account| account.owner == owner)
}

fn clock_of(id: i32, kind: clockid_t) -> clockid_t {
    !id << 3 | kind
}

/// Whether this is the CPU-time clock of this process.
pub fn is_of_process(clock: clockid_t) -> bool {
    let own = |id| clock == clock_of(id, OF_PROCESS);
    clock == CLOCK_PROCESS_CPUTIME_ID || clock < 0 && (own(0) || own(std::process::id() as i32))
}

/// The CPU time used in earlier incarnations, if this is a CPU-time clock, and otherwise zero.
pub fn offset(clock: clockid_t) -> i64 {
    let owner = match clock {
        _ if is_of_process(clock) => Owner::Process(RUSAGE_SELF),
        _ if clock == CLOCK_THREAD_CPUTIME_ID || clock == clock_of(0, OF_THREAD) => {
            Owner::Thread(own_id())
        }
        ..0 if clock & 7 == OF_THREAD => Owner::Thread(!(clock >> 3)),
        _ => return 0,
    };
    find(owner).map_or(0, |account| account.time)
}

/// The present id of a clock that `pthread_getcpuclockid` or `clock_getcpuclockid` has named in an
/// earlier incarnation. Any other is returned as it is.
#[inline]
pub fn renamed(clock: clockid_t) -> clockid_t {
    let (id, kind) = (!(clock >> 3), clock & 7);
    if clock >= 0 || ![OF_PROCESS, OF_THREAD].contains(&kind) {
        return clock;
    }
    let process = std::process::id() as i32;
    // SAFETY: the null signal only asks whether the thread exists.
    let is_taken = || unsafe { syscall(libc::SYS_tgkill, [process as _, id as _, 0]) } == 0;
    let former = find(Owner::Former(id)).filter(|it| kind == OF_THREAD || it.id == process);
    former.filter(|_| !is_taken()).map_or(clock, |account| clock_of(account.id, kind))
}

/// What a process has used when it is saved.
#[derive(Clone, Copy)]
pub struct Used {
    time: i64,
    own: Rusage,
    children: Rusage,
}

impl Used {
    /// Reads what the process has used, and stores each stopped thread's CPU time in its record.
    pub fn now<'a>(threads: impl Iterator<Item = &'a Thread>) -> Self {
        threads.for_each(|it| it.time.store(program_time(clock_of(it.id, OF_THREAD)), SeqCst));
        let (own, children) = (Rusage::total(RUSAGE_SELF), Rusage::total(RUSAGE_CHILDREN));
        Self { time: program_time(CLOCK_PROCESS_CPUTIME_ID), own, children }
    }

    /// Makes the restored process count on from these amounts. The `threads` must have their new
    /// ids, and none of them may be running.
    pub fn continue_clocks<'a>(
        &self,
        threads: impl Iterator<Item = &'a Thread>,
    ) -> nix::Result<()> {
        let (mut all, id) = (MmapVec::inherited(), std::process::id() as i32);
        for (who, rusage) in [(RUSAGE_SELF, self.own), (RUSAGE_CHILDREN, self.children)] {
            all.push(Some(Account { owner: Owner::Process(who), id, time: self.time, rusage }))?;
        }
        for thread in threads {
            let (id, time) = (thread.new_id.load(SeqCst), thread.time.load(SeqCst));
            let older = accounts().filter(|it| it.id == thread.id).map(|it| it.owner);
            let older = older.filter(|owner| matches!(owner, Owner::Former(_)));
            for owner in [Owner::Thread(id), Owner::Former(thread.id)].into_iter().chain(older) {
                all.push(Some(Account { owner, id, time, rusage: thread.rusage }))?;
            }
        }
        all.push(None)?;
        ACCOUNTS.store(all.as_mut_ptr(), SeqCst);
        std::mem::forget(all);
        Ok(())
    }
}
