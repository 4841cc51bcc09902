//! A biased lock, which costs its owner no atomic instruction. It knows nothing of the value that
//! it guards.
//!
//! The application's thread owns the engine and enters it for every call, while the service thread
//! borrows it rarely. The owner stores `inside` and then loads `gate`. The borrower closes `gate`
//! and then loads `inside`. Each needs a fence between its store and its load, and the borrower
//! runs both fences with `membarrier`. Once several threads are admitted, `inside` is an ordinary
//! spin lock between them.

#[cfg(all(test, feature = "loom"))]
mod loom_models;
#[cfg(test)]
mod tests;

use std::cell::{Cell, UnsafeCell};
use std::io;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use crate::sys::fork;
use crate::sys::sync::{
    self, AtomicBool, AtomicU8, AtomicU32, Membarrier, Mutex, compiler_fence, fence,
};

bitflags::bitflags! {
    /// The reasons for which the owner must enter by the slow path.
    #[derive(Clone, Copy)]
    struct Gate: u8 {
        /// A borrower has the value, or is about to look whether it may.
        const BORROWED = 1;
        /// The owner runs its own fence, as it must where there is no `membarrier`.
        const FENCED = 2;
        /// A borrower waits for the value, and the owner is to let it in.
        const WANTED = 4;
        /// This process is a forked child, in which the owner must not enter.
        const FORKED = 8;
    }
}

/// A thread that wants the value spins until its attempts reach `SPINS`, yields until they reach
/// `YIELDS`, and then sleeps between attempts.
const SPINS: u32 = 64;
const YIELDS: u32 = 1024;

fn back_off(attempts: u32) {
    match attempts {
        ..SPINS => sync::spin_loop(),
        SPINS..YIELDS => sync::yield_now(),
        _ => sync::sleep(Duration::from_micros(50)),
    }
}

struct Shared<T> {
    inside: AtomicBool,
    /// Whether several threads may enter, and how many of them are waiting to.
    threaded: AtomicBool,
    contenders: AtomicU32,
    gate: AtomicU8,
    /// Whether the owner has set `inside` but does not have the value yet, because it waits for a
    /// borrower to finish.
    waiting: AtomicBool,
    /// A borrower holds this for as long as it works, so that the owner has something to sleep on.
    borrowing: Mutex<()>,
    membarrier: Option<Membarrier>,
    value: UnsafeCell<T>,
}

// SAFETY: `inside` and `gate` let one thread at a time reach the value.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// Whether a plain store is not enough to enter: threads are admitted, or the owner is inside.
    #[inline(always)]
    fn needs_lock(&self) -> bool {
        self.inside.load(Relaxed) | self.threaded.load(Relaxed)
    }

    /// Takes the lock between admitted threads. Returns false if none are admitted, which means
    /// that the only thread is inside already.
    #[cold]
    fn lock(&self) -> bool {
        if !self.threaded.load(Relaxed) {
            return false;
        }
        if self.inside.swap(true, SeqCst) {
            self.contenders.fetch_add(1, Relaxed);
            (0..)
                .take_while(|_| self.inside.load(Relaxed) || self.inside.swap(true, SeqCst))
                .for_each(back_off);
            self.contenders.fetch_sub(1, Relaxed);
        }
        true
    }

    /// Takes the value for the owner. Returns false if the only thread is inside already.
    #[inline(always)]
    fn enter(&self) -> bool {
        if !self.needs_lock() {
            self.inside.store(true, Relaxed);
        } else if !self.lock() {
            return false;
        }
        compiler_fence(SeqCst);
        // Pairs with the release with which a borrower opens the gate.
        if self.gate.load(Acquire) != 0 {
            self.enter_slowly();
        }
        true
    }

    #[cold]
    fn enter_slowly(&self) {
        fence(SeqCst);
        let gate = Gate::from_bits_retain(self.gate.load(Acquire));
        if gate.contains(Gate::FORKED) {
            self.leave();
            panic!("a forked child cannot communicate, since only its parent is part of the job");
        }
        if gate.contains(Gate::BORROWED) {
            // `inside` stays set, so `try_borrow` cannot take the value again before we have it.
            self.waiting.store(true, SeqCst);
            let _borrowing = self.borrowing.lock();
            self.waiting.store(false, SeqCst);
        }
    }

    #[inline(always)]
    fn leave(&self) {
        // Pairs with the acquire with which a borrower loads `inside`.
        self.inside.store(false, Release);
    }

    /// Closes the gate with `reasons`, and runs `work` on the value if `is_free` then says that the
    /// owner does not have it. The caller holds the lock `borrowing`.
    fn borrow<R>(
        &self,
        reasons: Gate,
        is_free: impl FnOnce() -> bool,
        work: impl FnOnce(&mut T) -> R,
    ) -> Option<R> {
        self.gate.fetch_or(reasons.bits(), SeqCst);
        fence(SeqCst);
        let fenced = self.membarrier.is_none_or(Membarrier::fence_all_threads);
        // SAFETY: the owner is outside and will see the closed gate, or waits for the lock.
        let result = (fenced && is_free()).then(|| work(unsafe { &mut *self.value.get() }));
        self.gate.fetch_and(!reasons.bits(), Release);
        result
    }
}

/// The side that enters cheaply. It may move between threads, but not be shared by them.
pub struct Owner<T> {
    shared: Arc<Shared<T>>,
    _not_sync: PhantomData<Cell<()>>,
}

impl<T> Owner<T> {
    /// Wraps `value`. Call it before starting threads, when registering `membarrier` is cheap.
    pub fn new(value: T) -> Self {
        Self::with(value, Membarrier::register())
    }

    fn with(value: T, membarrier: Option<Membarrier>) -> Self {
        let gate = if membarrier.is_some() { Gate::empty() } else { Gate::FENCED };
        let shared = Shared {
            inside: AtomicBool::new(false),
            threaded: AtomicBool::new(false),
            contenders: AtomicU32::new(0),
            gate: AtomicU8::new(gate.bits()),
            waiting: AtomicBool::new(false),
            borrowing: Mutex::new(()),
            membarrier,
            value: UnsafeCell::new(value),
        };
        Self { shared: Arc::new(shared), _not_sync: PhantomData }
    }

    /// Takes the value, after waiting for any borrower. Panics if the owner has it already.
    #[inline(always)]
    pub fn enter(&self) -> Guard<'_, T> {
        let shared = &*self.shared;
        assert!(shared.enter(), "two calls are inside the library at once");
        Guard { shared, _not_send: PhantomData }
    }

    /// Takes the value if that needs no waiting and no fence.
    #[inline(always)]
    pub fn try_enter(&self) -> Option<Guard<'_, T>> {
        let shared = &*self.shared;
        if shared.needs_lock() {
            return None;
        }
        shared.inside.store(true, Relaxed);
        let guard = Guard { shared, _not_send: PhantomData };
        compiler_fence(SeqCst);
        (shared.gate.load(Acquire) == 0).then_some(guard)
    }

    /// Makes [`Owner::enter`] take a real lock, so that from now on threads may share the owner.
    pub fn admit_threads(&self) {
        self.shared.threaded.store(true, SeqCst);
    }

    /// From now on [`Owner::try_enter`] always fails.
    pub fn disable_fast_path(&self) {
        self.shared.gate.fetch_or(Gate::FENCED.bits(), SeqCst);
    }

    /// Releases whatever hold the threads of the parent had when this process was forked.
    ///
    /// # Safety
    /// This must be the only thread of a forked child. Another thread may have been changing the
    /// value, so the child must use only parts of it that no other thread was writing.
    pub unsafe fn reset_after_fork(&self) {
        self.shared.inside.store(false, SeqCst);
        self.shared.contenders.store(0, SeqCst);
        self.shared.gate.store(Gate::FENCED.bits(), SeqCst);
    }

    /// Makes entering panic in every child that this process forks from now on. The parent's
    /// entries cost no more than before.
    pub fn refuse_forked_children(&self) -> io::Result<()>
    where
        T: Send + 'static,
    {
        let shared = Arc::clone(&self.shared);
        let prepare = move || {
            let shared = Arc::clone(&shared);
            move || _ = shared.gate.fetch_or(Gate::FORKED.bits(), SeqCst)
        };
        // SAFETY: the child only sets a bit.
        unsafe { fork::Handler::new(prepare) }.map(fork::Handler::keep)
    }

    /// Whether this process is a child that [is refused](Owner::refuse_forked_children).
    #[inline(always)]
    pub fn is_refused(&self) -> bool {
        self.shared.gate.load(Relaxed) & Gate::FORKED.bits() != 0
    }

    /// The value, for a forked child that [may not enter](Owner::refuse_forked_children).
    ///
    /// # Safety
    /// No guard may exist. A borrower may have been at work at the fork, so the caller must read
    /// only what borrowers leave alone.
    pub unsafe fn inherited(&self) -> &T {
        // SAFETY: the caller's promise; the child has no borrower, and makes no new guard.
        unsafe { &*self.shared.value.get() }
    }

    /// A handle with which another thread can borrow the value.
    pub fn borrower(&self) -> Borrower<T> {
        Borrower(Arc::clone(&self.shared))
    }
}

/// The owner's hold on the value.
pub struct Guard<'a, T> {
    shared: &'a Shared<T>,
    _not_send: PhantomData<*mut T>,
}

impl<T> Guard<'_, T> {
    /// Gives a thread that waits for the value its turn, and says if there was one.
    #[inline]
    pub fn pass(&mut self) -> bool {
        let shared = self.shared;
        let wanted = || shared.contenders.load(Relaxed) != 0;
        wanted() && {
            let untaken = |_: &u32| wanted() && !shared.inside.load(Relaxed);
            self.unlocked(|| (0..).take_while(untaken).for_each(back_off));
            true
        }
    }

    /// Whether a borrower waits in [`Borrower::borrow_within`]. [`Guard::unlocked`] lets it in.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.shared.gate.load(Relaxed) & Gate::WANTED.bits() != 0
    }

    /// Gives the value up while `work` runs, which may enter again.
    pub fn unlocked<R>(&mut self, work: impl FnOnce() -> R) -> R {
        struct Return<'a, T>(&'a Shared<T>);
        impl<T> Drop for Return<'_, T> {
            fn drop(&mut self) {
                // A guard that `work` made and kept would share the value with ours.
                if !self.0.enter() {
                    eprintln!("skein: two calls are inside the library at once");
                    std::process::abort();
                }
            }
        }
        self.shared.leave();
        let _return = Return(self.shared);
        work()
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the owner is inside, so no borrower has the value, and this is the only guard.
        unsafe { &*self.shared.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the owner is inside, so no borrower has the value, and this is the only guard.
        unsafe { &mut *self.shared.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.shared.leave();
    }
}

/// The side that takes the value rarely, and pays for both sides' fences when it does.
pub struct Borrower<T>(Arc<Shared<T>>);

impl<T> Clone for Borrower<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Borrower<T> {
    /// Runs `work` on the value, unless the owner or another borrower has it. Keep it short: the
    /// owner may wait.
    pub fn try_borrow<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let shared = &*self.0;
        if shared.inside.load(Relaxed) {
            return None;
        }
        let _borrowing = match shared.borrowing.try_lock() {
            Err(TryLockError::WouldBlock) => return None,
            guard => guard,
        };
        shared.borrow(Gate::BORROWED, || !shared.inside.load(Acquire), work)
    }

    /// Runs `work` on the value as soon as the owner is outside, unless that takes longer than
    /// `timeout`. The owner then waits for as long as `work` takes.
    pub fn borrow_within<R>(&self, timeout: Duration, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let (shared, began) = (&*self.0, Instant::now());
        let _borrowing = shared.borrowing.lock().unwrap_or_else(PoisonError::into_inner);
        let wait_until_free = || loop {
            let is_free = !shared.inside.load(Acquire) || shared.waiting.load(SeqCst);
            if is_free || began.elapsed() > timeout {
                break is_free;
            }
            // The owner may need this processor to get out.
            sync::sleep(Duration::from_micros(20));
        };
        shared.borrow(Gate::BORROWED | Gate::WANTED, wait_until_free, work)
    }
}
