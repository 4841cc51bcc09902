//! A lock that costs its owner no atomic instruction.
//!
//! The application's thread enters the engine for every call, and the service thread visits it
//! rarely. The owner stores "inside" and loads the gate; the borrower closes the gate and loads
//! "inside". Each needs a fence between its store and its load, and the borrower runs both, with
//! `membarrier`. Once threads are admitted, "inside" is an ordinary lock between them.

use std::cell::{Cell, UnsafeCell};
use std::io;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, compiler_fence, fence};
use std::sync::{Arc, Mutex, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use crate::sys::fork;
use crate::sys::membarrier::Membarrier;

bitflags::bitflags! {
    /// Reasons for the owner to take the slow way in.
    #[derive(Clone, Copy)]
    struct Gate: u8 {
        /// A borrower has the value, or is about to look whether it may.
        const VISITED = 1;
        /// The owner runs its own fence, as it must where there is no `membarrier`.
        const FENCED = 2;
        /// A borrower waits for the value, and the owner is to let it in.
        const WANTED = 4;
        /// This process is a forked child, in which the owner must not enter.
        const FORKED = 8;
    }
}

/// A thread that wants the value spins this often, then yields this often, and then naps.
const SPINS: u32 = 64;
const YIELDS: u32 = 1024;

fn back_off(attempts: u32) {
    match attempts {
        ..SPINS => std::hint::spin_loop(),
        SPINS..YIELDS => std::thread::yield_now(),
        _ => std::thread::sleep(Duration::from_micros(50)),
    }
}

struct Shared<T> {
    inside: AtomicBool,
    /// Whether several threads may enter, and how many of them are waiting to.
    threaded: AtomicBool,
    contenders: AtomicU32,
    gate: AtomicU8,
    /// Whether the owner, though "inside", is on its way in and waits for a visit to end.
    waiting: AtomicBool,
    /// Held for the whole of a visit, so that the owner has something to sleep on.
    visit: Mutex<()>,
    membarrier: Option<Membarrier>,
    value: UnsafeCell<T>,
}

// SAFETY: `inside` and `gate` let one thread at a time reach the value.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// Whether a plain store is not the way in.
    #[inline(always)]
    fn is_guarded(&self) -> bool {
        self.inside.load(Relaxed) | self.threaded.load(Relaxed)
    }

    /// False if the only thread is inside already.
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

    /// False if the only thread is inside already.
    #[inline(always)]
    fn enter(&self) -> bool {
        if !self.is_guarded() {
            self.inside.store(true, Relaxed);
        } else if !self.lock() {
            return false;
        }
        compiler_fence(SeqCst);
        // Pairs with the release that ends a visit.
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
        if gate.contains(Gate::VISITED) {
            // "Inside" stays set, so no new visit gets the value once this one is over.
            self.waiting.store(true, SeqCst);
            let _visit = self.visit.lock();
            self.waiting.store(false, SeqCst);
        }
    }

    #[inline(always)]
    fn leave(&self) {
        // Pairs with the acquire that starts a visit.
        self.inside.store(false, Release);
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
            visit: Mutex::new(()),
            membarrier,
            value: UnsafeCell::new(value),
        };
        Self { shared: Arc::new(shared), _not_sync: PhantomData }
    }

    /// Takes the value, after any visit in progress. Panics if the owner has it already.
    #[inline(always)]
    pub fn enter(&self) -> Guard<'_, T> {
        let shared = &*self.shared;
        assert!(shared.enter(), "two calls are inside the library at once");
        Guard { shared, _not_send: PhantomData }
    }

    /// As [`Owner::enter`], if that takes no waiting and no fence.
    #[inline(always)]
    pub fn try_enter(&self) -> Option<Guard<'_, T>> {
        let shared = &*self.shared;
        if shared.is_guarded() {
            return None;
        }
        shared.inside.store(true, Relaxed);
        let guard = Guard { shared, _not_send: PhantomData };
        compiler_fence(SeqCst);
        (shared.gate.load(Acquire) == 0).then_some(guard)
    }

    /// Makes entering a lock, so that from now on threads may share the owner.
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

    /// The value, in a child that is refused.
    ///
    /// # Safety
    /// No guard may exist. A borrower may have been at work at the fork, so the caller must read
    /// only what borrowers leave alone.
    pub unsafe fn inherited(&self) -> &T {
        // SAFETY: the caller's promise; the child has no borrower, and makes no new guard.
        unsafe { &*self.shared.value.get() }
    }

    /// A handle for another thread.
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
            self.outside(|| (0..).take_while(untaken).for_each(back_off));
            true
        }
    }

    /// Whether a borrower [insists](Borrower::borrow_within). [`Guard::outside`] lets it in.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.shared.gate.load(Relaxed) & Gate::WANTED.bits() != 0
    }

    /// Gives the value up while `work` runs, which may enter again.
    pub fn outside<R>(&mut self, work: impl FnOnce() -> R) -> R {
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
        // SAFETY: as in `deref`.
        unsafe { &mut *self.shared.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.shared.leave();
    }
}

/// The side that pays for the handover.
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
        let _visit = match shared.visit.try_lock() {
            Err(TryLockError::WouldBlock) => return None,
            visit => visit,
        };
        shared.gate.fetch_or(Gate::VISITED.bits(), SeqCst);
        fence(SeqCst);
        let fenced = shared.membarrier.is_none_or(Membarrier::fence_all_threads);
        let result = (fenced && !shared.inside.load(Acquire)).then(|| {
            // SAFETY: the owner is outside, and will see the closed gate if it comes back.
            work(unsafe { &mut *shared.value.get() })
        });
        shared.gate.fetch_and(!Gate::VISITED.bits(), Release);
        result
    }

    /// Runs `work` on the value as soon as the owner is outside, unless that takes longer than
    /// `patience`. The owner then waits for as long as it takes.
    pub fn borrow_within<R>(
        &self,
        patience: Duration,
        work: impl FnOnce(&mut T) -> R,
    ) -> Option<R> {
        let (shared, gate, began) = (&*self.0, Gate::VISITED | Gate::WANTED, Instant::now());
        let _visit = shared.visit.lock().unwrap_or_else(PoisonError::into_inner);
        shared.gate.fetch_or(gate.bits(), SeqCst);
        fence(SeqCst);
        let fenced = shared.membarrier.is_none_or(Membarrier::fence_all_threads);
        let is_free = loop {
            let is_free = !shared.inside.load(Acquire) || shared.waiting.load(SeqCst);
            if is_free || began.elapsed() > patience {
                break is_free;
            }
            // The owner may need this processor to get out.
            std::thread::sleep(Duration::from_micros(20));
        };
        let result = (fenced && is_free).then(|| {
            // SAFETY: the owner is outside and will see the closed gate, or waits for the lock.
            work(unsafe { &mut *shared.value.get() })
        });
        shared.gate.fetch_and(!gate.bits(), Release);
        result
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    fn add_slowly(total: &mut u64) {
        let before = black_box(*total);
        (0..20).for_each(|step| _ = black_box(step));
        *total = before + 1;
    }

    #[test]
    fn owner_and_borrower_never_lose_an_update() {
        for membarrier in [Membarrier::register(), None] {
            let owner = Owner::with(0, membarrier);
            let borrower = owner.borrower();
            let visits = std::thread::spawn(move || {
                std::iter::repeat_with(|| borrower.try_borrow(add_slowly))
                    .flatten()
                    .take(2000)
                    .count()
            });
            let mut entries = 0;
            while !visits.is_finished() {
                add_slowly(&mut owner.enter());
                entries += 1;
                (0..entries % 200).for_each(|step| _ = black_box(step));
            }
            assert_eq!(*owner.enter(), entries + visits.join().unwrap() as u64);
        }
    }

    #[test]
    fn admitted_threads_never_lose_an_update_and_a_holder_lets_them_in() {
        struct Admitted(Owner<u64>);
        // SAFETY: threads are admitted before the owner is shared.
        unsafe impl Sync for Admitted {}
        let owner = &Admitted(Owner::new(0));
        owner.0.admit_threads();
        std::thread::scope(|scope| {
            let mut holder = owner.0.enter();
            for _ in 0..3 {
                scope.spawn(move || (0..2000).for_each(|_| add_slowly(&mut { owner }.0.enter())));
            }
            while *holder < 6000 {
                holder.pass();
            }
        });
        assert_eq!(*owner.0.enter(), 6000);
    }

    #[test]
    fn a_borrower_that_insists_gets_in_whenever_the_owner_steps_out() {
        let owner = Owner::new(0);
        let (borrower, mut guard, mut own) = (owner.borrower(), owner.enter(), 0);
        assert_eq!(borrower.borrow_within(Duration::ZERO, add_slowly), None);
        let visits = std::thread::spawn(move || {
            (0..200)
                .for_each(|_| borrower.borrow_within(Duration::from_secs(60), add_slowly).unwrap());
        });
        while !visits.is_finished() {
            add_slowly(&mut guard);
            own += 1;
            if guard.is_wanted() {
                guard.outside(|| ());
            }
        }
        visits.join().unwrap();
        assert_eq!(*guard, own + 200);
    }

    #[test]
    fn a_visit_succeeds_only_while_the_owner_is_outside() {
        let owner = Owner::new(1);
        let borrower = owner.borrower();
        let mut guard = owner.enter();
        assert_eq!(borrower.try_borrow(|value| *value), None);
        assert_eq!(guard.outside(|| borrower.try_borrow(|value| *value)), Some(1));
        assert_eq!(guard.outside(|| *owner.enter()), 1);
    }
}
