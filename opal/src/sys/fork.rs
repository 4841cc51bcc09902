//! Work that runs when the program calls `fork`. Neither `vfork` nor `posix_spawn` runs it, so
//! `system` and `popen` cost nothing.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard};

use super::lock;

/// What the child does before `fork` returns in it. The parent drops it.
type InChild = Box<dyn FnOnce()>;

/// The handlers, in the order of their registration.
type Handlers = BTreeMap<u64, Box<dyn Fn() -> InChild + Send>>;

/// A `fork` under way. It holds the lock, so that the child does not inherit it from another thread.
struct Fork {
    handlers: MutexGuard<'static, Handlers>,
    work: Vec<InChild>,
}

static HANDLERS: Mutex<Handlers> = Mutex::new(BTreeMap::new());

static ERROR: LazyLock<i32> = LazyLock::new(|| {
    // An allocator registers its own fork handlers at its first use. Ours allocate, so they must be
    // registered after those.
    drop(std::hint::black_box(Box::new(0)));
    // SAFETY: these are functions of this library, and glibc forgets them if it is unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) }
});

/// A child runs handlers in the order of their registration, and the program's own handlers must
/// find their memory private already. So ours are registered when the library is loaded, which
/// takes no system call.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = register;

extern "C" fn register() {
    LazyLock::force(&ERROR);
}

thread_local! {
    static FORK: Cell<Option<ManuallyDrop<Fork>>> = const { Cell::new(None) };
}

/// Keeps a handler registered until it is dropped.
#[derive(Debug)]
#[must_use = "dropping it removes the handler"]
pub struct Handler(u64);

impl Handler {
    /// Runs `prepare` in the parent before each `fork`, and its result in the child. A child
    /// inherits no handler, so its own forks are plain ones.
    ///
    /// # Safety
    /// The child has only the thread that forked, so its function must not wait for a lock or a
    /// thread. Neither function may panic, or make or drop a `Handler`.
    pub unsafe fn new<F: FnOnce() + 'static>(
        prepare: impl Fn() -> F + Send + 'static,
    ) -> io::Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        if *ERROR != 0 {
            return Err(io::Error::from_raw_os_error(*ERROR));
        }
        let number = NEXT.fetch_add(1, Relaxed);
        lock(&HANDLERS).insert(number, Box::new(move || Box::new(prepare())));
        Ok(Self(number))
    }

    /// Keeps the handler for as long as the process lasts.
    pub fn keep(self) {
        std::mem::forget(self);
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        lock(&HANDLERS).remove(&self.0);
    }
}

extern "C" fn before() {
    let handlers = lock(&HANDLERS);
    let work = handlers.values().map(|prepare| prepare()).collect();
    FORK.set(Some(ManuallyDrop::new(Fork { handlers, work })));
}

extern "C" fn in_parent() {
    drop(FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    if let Some(Fork { mut handlers, work }) = FORK.take().map(ManuallyDrop::into_inner) {
        work.into_iter().for_each(|work| work());
        // The handlers are leaked, because dropping what they own may take locks.
        std::mem::forget(std::mem::take(&mut *handlers));
    }
}
