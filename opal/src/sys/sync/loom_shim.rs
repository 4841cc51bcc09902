//! Puts loom's objects behind the names that the lock-free code uses.
//!
//! That code lays its atomics out in zeroed shared memory, where loom's own types cannot lie. So
//! each atomic here has the size of the real one and holds only an index into a pool of loom's
//! atomics, which it takes at its first use. Plain bytes stay where they are, and one of loom's
//! cells stands for each cache line of them, so that loom reports two accesses that are not ordered.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, AcqRel, Relaxed};
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::sync::Condvar;
use loom::sync::atomic::AtomicU64 as Word;

pub use loom::hint::spin_loop;
pub use loom::sync::Mutex;
pub use loom::sync::atomic::fence;
pub use loom::thread::yield_now;

use crate::sys::cache::LINE;

/// How many atomics, and how many lines of plain bytes, one model may use.
const POOL: usize = 40;

/// Loom's objects for one execution. Loom counts the making of an object as a write to it, so all
/// are made before the model starts a thread.
struct Pool {
    words: Vec<Word>,
    words_taken: Cell<u8>,
    lines: Vec<UnsafeCell<()>>,
    /// The number of the cache line that each of `lines` stands for.
    line_numbers: RefCell<Vec<usize>>,
    /// The word through which a [`Membarrier`] and a [`compiler_fence`] are ordered.
    membarrier: Word,
    futex: (Mutex<()>, Condvar),
}

thread_local! {
    /// Loom runs all the threads of a model on one real thread, so they share this.
    static CURRENT: RefCell<Option<Rc<Pool>>> = const { RefCell::new(None) };
}

fn pool() -> Rc<Pool> {
    CURRENT.with_borrow(Clone::clone).expect("with the feature loom, only the models can run")
}

/// Runs `model` in every execution that has at most this many preemptions.
pub fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(move || {
        CURRENT.set(Some(Rc::new(Pool {
            words: (0..POOL).map(|_| Word::new(0)).collect(),
            words_taken: Cell::new(0),
            lines: (0..POOL).map(|_| UnsafeCell::new(())).collect(),
            line_numbers: RefCell::default(),
            membarrier: Word::new(0),
            futex: Default::default(),
        })));
        model();
    });
}

macro_rules! atomics {
    ($($name:ident($value:ty, $index:ident, $from_word:expr);)+) => {$(
        /// Holds its place in the pool, counted from one, or zero before its first use.
        #[repr(transparent)]
        pub struct $name(std::sync::atomic::$index);

        #[allow(dead_code, reason = "not every type needs every operation")]
        impl $name {
            pub fn new(value: $value) -> Self {
                let atomic = Self(Default::default());
                atomic.store(value, Relaxed);
                atomic
            }

            fn with(&self, operation: impl FnOnce(&Word) -> u64) -> $value {
                let pool = pool();
                if self.0.load(Relaxed) == 0 {
                    pool.words_taken.update(|taken| taken + 1);
                    self.0.store(pool.words_taken.get().into(), Relaxed);
                }
                $from_word(operation(&pool.words[self.0.load(Relaxed) as usize - 1]))
            }

            pub fn load(&self, order: Ordering) -> $value {
                self.with(|word| word.load(order))
            }

            /// A store is a swap here. When a store races with a swap, loom lets the swap read the
            /// older value and still come last, so that the store is lost. No processor does that.
            pub fn store(&self, value: $value, order: Ordering) {
                self.swap(value, order);
            }

            atomics!(@modify $value: swap fetch_or fetch_and fetch_add fetch_sub);
        }
    )+};
    (@modify $value:ty: $($operation:ident)+) => {$(
        pub fn $operation(&self, value: $value, order: Ordering) -> $value {
            self.with(|word| word.$operation(value.into(), order))
        }
    )+};
}

atomics! {
    AtomicBool(bool, AtomicU8, |word| word != 0);
    AtomicU8(u8, AtomicU8, |word| word as u8);
    AtomicU32(u32, AtomicU32, |word| word as u32);
    AtomicU64(u64, AtomicU64, |word| word);
}

/// The index of the cell that stands for the cache line at `address`.
fn line_index(address: usize) -> usize {
    let pool = pool();
    let mut numbers = pool.line_numbers.borrow_mut();
    numbers.iter().position(|&number| number == address / LINE).unwrap_or_else(|| {
        numbers.push(address / LINE);
        numbers.len() - 1
    })
}

pub fn note_read<T>(address: *const T) {
    pool().lines[line_index(address.addr())].with(|_| ());
}

pub fn note_write<T>(address: *const T) {
    pool().lines[line_index(address.addr())].with_mut(|_| ());
}

pub fn sleep(_: Duration) {
    yield_now();
}

/// What `membarrier` guarantees: it comes wholly before or wholly after each compiler fence of
/// another thread. A compiler fence is not ordered against a real fence, so it cannot replace one.
#[derive(Clone, Copy)]
pub struct Membarrier;

impl Membarrier {
    pub fn register() -> Option<Self> {
        Some(Self)
    }

    pub fn fence_all_threads(self) -> bool {
        pool().membarrier.swap(0, AcqRel);
        true
    }
}

pub fn compiler_fence(_: Ordering) {
    pool().membarrier.swap(0, AcqRel);
}

/// A futex that never times out, so that loom reports a lost wake-up as a deadlock.
pub mod futex {
    use super::*;

    pub fn wait(word: &AtomicU32, expected: u32, _timeout: Duration) {
        let (queue, woken) = &pool().futex;
        let queue = queue.lock().unwrap();
        if word.load(Relaxed) == expected {
            drop(woken.wait(queue));
        }
    }

    pub fn wake(_: &AtomicU32) {
        let (queue, woken) = &pool().futex;
        let _queue = queue.lock().unwrap();
        woken.notify_all();
    }
}
