//! The record that a stopped thread leaves of itself, the list of those records, and the restart of
//! the threads in a restored process. Nothing here allocates or takes a lock.

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicPtr, AtomicU32, AtomicUsize};
use std::time::Duration;

use super::clocks::deadline;
use super::clocks::usage::Rusage;
use super::context::{self, syscall};
use super::{pending, process};

const GET_GS: usize = 0x1004;
const SET_GS: usize = 0x1001;
const RSEQ_SIGNATURE: usize = 0x5305_3053;

/// The commands for a parked thread.
const STAY: u32 = 0;
const GO: u32 = 1;
const SAVE_SIGNALS: u32 = 2;

/// The last thread that has parked, or [`CLOSED`] between two stops.
static LIST: AtomicPtr<Thread> = AtomicPtr::new(CLOSED);
const CLOSED: *mut Thread = ptr::without_provenance_mut(1);

/// Counts the threads that have parked, deferred or been restarted. The thread that stops the
/// others sleeps on it.
pub static EVENTS: AtomicU32 = AtomicU32::new(0);
/// The address of the restorer's handover, in a restored process.
static HANDOVER: AtomicUsize = AtomicUsize::new(0);
/// The offset of glibc's `rseq` area from the thread pointer, and the area's size.
static RSEQ: OnceLock<Option<(isize, usize)>> = OnceLock::new();

/// A set of processors, as the kernel takes it.
type Cpus = [u64; 16];

/// The kernel's state of one thread. The record lies on that thread's own stack. The other
/// registers, the signal mask and the signal stack are in the frame of the signal that stopped it.
pub struct Thread {
    next: AtomicPtr<Thread>,
    command: AtomicU32,
    pub id: i32,
    /// The instruction at which the thread was stopped.
    pub place: usize,
    /// The thread's id in a restored process, once it runs there.
    pub new_id: AtomicI32,
    pub stack: AtomicUsize,
    pub thread_pointer: usize,
    /// The resources that the thread has used, and its CPU time once all threads have stopped.
    pub rusage: Rusage,
    pub time: AtomicI64,
    /// Whether this is the process's main thread.
    pub is_first: bool,
    gs_base: usize,
    /// The address of glibc's copy of the thread's id, which the kernel clears when the thread ends.
    id_word: usize,
    robust_list: [usize; 2],
    name: [u8; 16],
    cpus: Cpus,
}

pub fn address<T>(value: *const T) -> usize {
    value.expose_provenance()
}

/// Sleeps while `word` holds `value`. Unlike `opal::sys::futex`, it can run in a signal handler: it
/// leaves `errno` alone and, without a `limit`, the kernel's state for `restart_syscall` too.
pub fn wait(word: &AtomicU32, value: u32, limit: Option<Duration>) {
    let limit = limit.map(|it| libc::timespec { tv_sec: 0, tv_nsec: it.subsec_nanos().into() });
    let limit = limit.as_ref().map_or(0, |limit| address(limit));
    let request = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG) as usize;
    // SAFETY: the word and the limit outlive the call.
    unsafe { syscall(libc::SYS_futex, [address(word), request, value as usize, limit]) };
}

fn wake(word: *const AtomicU32) {
    let request = (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as usize;
    // SAFETY: the kernel takes the address only as a name.
    unsafe { syscall(libc::SYS_futex, [address(word), request, 1]) };
}

pub fn notify() {
    EVENTS.fetch_add(1, SeqCst);
    wake(&EVENTS);
}

pub fn own_id() -> i32 {
    // SAFETY: the call takes no argument.
    unsafe { syscall(libc::SYS_gettid, []) as i32 }
}

/// Looks up what cannot be looked up in a signal handler.
pub fn prepare() {
    // SAFETY: where glibc defines these, they are constants of these types.
    RSEQ.get_or_init(|| unsafe {
        let offset = libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_offset".as_ptr()).cast::<isize>();
        let size = libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_size".as_ptr()).cast::<u32>();
        let size = *size.as_ref().filter(|&&size| size != 0)?;
        Some((*offset.as_ref()?, size.max(32) as usize))
    });
}

impl Thread {
    pub fn current(place: usize) -> Self {
        let (id, thread_pointer) = (own_id(), thread_pointer());
        let (mut gs_base, mut id_word, mut robust_list) = (0usize, 0usize, [0usize; 2]);
        let (mut name, mut cpus) = ([0u8; 16], Cpus::default());
        // SAFETY: each call gets room for what it writes.
        let is_first = unsafe {
            syscall(libc::SYS_arch_prctl, [GET_GS, address(&raw mut gs_base)]);
            syscall(libc::SYS_prctl, [libc::PR_GET_TID_ADDRESS as _, address(&raw mut id_word)]);
            let list = address(&raw mut robust_list);
            syscall(libc::SYS_get_robust_list, [0, list, list + size_of::<usize>()]);
            syscall(libc::SYS_prctl, [libc::PR_GET_NAME as _, address(&raw mut name)]);
            syscall(libc::SYS_sched_getaffinity, [0, size_of::<Cpus>(), address(&raw mut cpus)]);
            syscall(libc::SYS_getpid, []) == id as isize
        };
        let (next, command, new_id, stack, time) = Default::default();
        Self {
            next,
            command,
            id,
            place,
            new_id,
            stack,
            thread_pointer,
            rusage: Rusage::total(libc::RUSAGE_THREAD),
            time,
            is_first,
            gs_base,
            id_word,
            robust_list,
            name,
            cpus,
        }
    }

    /// Joins the list, unless no stop is under way.
    fn join_list(&self) -> bool {
        let own = ptr::from_ref(self).cast_mut();
        let link = |last| (last != CLOSED).then(|| self.next.store(last, SeqCst)).map(|()| own);
        LIST.fetch_update(SeqCst, SeqCst, link).is_ok()
    }

    /// Sleeps until [`release`], in this process or in a restored one.
    pub fn park(&self) {
        let until_released = || {
            loop {
                match self.command.load(SeqCst) {
                    STAY => wait(&self.command, STAY, None),
                    SAVE_SIGNALS => {
                        pending::save_for(own_id());
                        self.command.store(STAY, SeqCst);
                        wake(&self.command);
                    }
                    _ => return,
                }
            }
        };
        let handover = context::suspend(&self.stack, &mut || {
            if self.join_list() {
                notify();
                until_released();
            }
        });
        if handover != 0 {
            self.reinitialize(handover);
            until_released();
            deadline::renew();
        }
    }

    /// Has this parked thread save the signals that are pending for it, and waits for that.
    pub fn ask_for_signals(&self) {
        self.command.store(SAVE_SIGNALS, SeqCst);
        wake(&self.command);
        while self.command.load(SeqCst) == SAVE_SIGNALS {
            wait(&self.command, SAVE_SIGNALS, None);
        }
    }

    /// Runs `copy` on the thread that has stopped the others. In a process that is restored from a
    /// copy made meanwhile, it returns the handover's address once every thread has been restarted.
    ///
    /// # Safety
    /// The list must be open, and `self` must stay where it is until [`release`].
    pub unsafe fn run_as_leader(&self, copy: &mut dyn FnMut()) -> Option<usize> {
        self.join_list();
        // This thread was not stopped by a signal, so no signal frame holds its mask.
        let (mut mask, set) = (0u64, libc::SIG_SETMASK as usize);
        // SAFETY: the set has eight bytes.
        unsafe { syscall(libc::SYS_rt_sigprocmask, [set, 0, address(&raw mut mask), 8]) };
        let handover = context::suspend(&self.stack, copy);
        if handover == 0 {
            return None;
        }
        self.reinitialize(handover);
        super::set_signal_mask(mask);
        loop {
            let events = EVENTS.load(SeqCst);
            // SAFETY: no thread has been released.
            let threads = unsafe { parked() };
            if threads.clone().all(|thread| thread.new_id.load(SeqCst) != 0) {
                process::complete(threads);
                return Some(HANDOVER.load(SeqCst));
            }
            wait(&EVENTS, events, None);
        }
    }

    /// Gives this new kernel thread the saved thread's state. The main thread also starts the others.
    fn reinitialize(&self, handover: usize) {
        // SAFETY: all these addresses are in this thread's restored memory, as they were.
        unsafe {
            if self.is_first {
                HANDOVER.store(handover, SeqCst);
                process::restore();
                for other in parked().filter(|thread| !thread.is_first) {
                    if context::respawn(other.thread_pointer, other.stack.load(SeqCst)) < 0 {
                        process::give_up(b"opal-restart: cannot start a thread; check ulimit -u\n");
                    }
                }
            }
            let id = syscall(libc::SYS_set_tid_address, [self.id_word]) as i32;
            let word = ptr::with_exposed_provenance_mut::<i32>(self.id_word).as_mut();
            word.into_iter().filter(|word| **word == self.id).for_each(|word| *word = id);
            syscall(libc::SYS_set_robust_list, self.robust_list);
            syscall(libc::SYS_arch_prctl, [SET_GS, self.gs_base]);
            syscall(libc::SYS_prctl, [libc::PR_SET_NAME as _, address(&self.name)]);
            if let Some(&Some((offset, size))) = RSEQ.get() {
                let area = self.thread_pointer.wrapping_add_signed(offset);
                syscall(libc::SYS_rseq, [area, size, 0, RSEQ_SIGNATURE]);
            }
            if self.may_bind() {
                syscall(libc::SYS_sched_setaffinity, [0, size_of::<Cpus>(), address(&self.cpus)]);
            }
            pending::queue(self.id);
            self.new_id.store(id, SeqCst);
        }
        notify();
    }

    /// Whether to restore this thread's affinity: the threads had different ones, and the process
    /// may still use all of their processors.
    ///
    /// # Safety
    /// The list must be open.
    unsafe fn may_bind(&self) -> bool {
        let (mut allowed, mut differ) = (Cpus::default(), false);
        // SAFETY: the set has that size, and the caller's promise.
        unsafe {
            syscall(libc::SYS_sched_getaffinity, [0, size_of::<Cpus>(), address(&raw mut allowed)]);
            parked().all(|thread| {
                differ |= thread.cpus != self.cpus;
                thread.cpus.iter().zip(&allowed).all(|(had, has)| had & !has == 0)
            }) && differ
        }
    }
}

fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer in the word that it points to.
    unsafe { std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly)) };
    pointer
}

/// Opens the list, so that threads can park.
pub fn open() {
    LIST.store(ptr::null_mut(), SeqCst);
}

/// # Safety
/// The list must be open, and no item may be used after [`release`].
pub unsafe fn parked<'a>() -> impl Iterator<Item = &'a Thread> + Clone {
    // SAFETY: a thread stays until it is released.
    let follow = |link: &AtomicPtr<Thread>| unsafe { link.load(SeqCst).as_ref() };
    std::iter::successors(follow(&LIST), move |thread| follow(&thread.next))
}

/// Releases all parked threads and closes the list, so that no more can park.
pub fn release() {
    let mut next = LIST.swap(CLOSED, SeqCst);
    while !next.is_null() && next != CLOSED {
        // SAFETY: it is parked, and is in no list any more.
        next = unsafe { unpark(next) };
    }
}

pub fn are_released() -> bool {
    LIST.load(SeqCst) == CLOSED
}

/// Releases the threads whose names start with `name`, except one that is at the head of the list.
///
/// # Safety
/// The list must be open, and no item of [`parked`] may be in use.
pub unsafe fn release_named(name: &[u8]) {
    // SAFETY: a thread is taken out of the list before it is released.
    unsafe {
        let mut before = LIST.load(SeqCst).as_ref();
        while let Some(link) = before.map(|thread| &thread.next) {
            match link.load(SeqCst).as_ref() {
                Some(thread) if thread.name.starts_with(name) => {
                    unpark(link.swap(thread.next.load(SeqCst), SeqCst));
                }
                next => before = next,
            }
        }
    }
}

/// Releases a thread, and returns the next one in the list.
///
/// # Safety
/// The thread must be parked, and its record must not be used again.
unsafe fn unpark(thread: *mut Thread) -> *mut Thread {
    // SAFETY: the thread stays until the store.
    unsafe {
        let (command, next) = (&raw const (*thread).command, (*thread).next.load(SeqCst));
        (*command).store(GO, SeqCst);
        wake(command);
        next
    }
}
