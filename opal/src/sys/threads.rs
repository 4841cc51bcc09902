//! The library's own threads: starting one, and telling without a system call whether any other
//! thread of this process can be at work.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::thread::{Builder, JoinHandle};

use nix::sys::signal::{SigSet, SigmaskHow};

/// Starts a thread with every signal blocked, since the process's signals are not meant for it.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = Builder::new().name(name.into()).spawn(work);
    mask.thread_set_mask()?;
    thread
}

/// The low half counts the threads that are inside [`while_asleep`]. The high half counts all calls
/// of it, so that a thread which wakes and sleeps again changes the value.
static ASLEEP: AtomicU64 = AtomicU64::new(0);

/// Runs `sleep`. Meanwhile [`is_only_thread`] does not count this thread.
///
/// # Safety
/// `sleep` must leave the process's memory map and the program's variables alone, so it may not
/// allocate or free. It must not panic or call this function.
pub unsafe fn while_asleep<T>(sleep: impl FnOnce() -> T) -> T {
    ASLEEP.fetch_add(1 << 32 | 1, SeqCst);
    let result = sleep();
    ASLEEP.fetch_sub(1, SeqCst);
    result
}

/// The count of threads that glibc keeps for debuggers, and exports from version 2.34.
fn count() -> Option<&'static AtomicU32> {
    static COUNT: OnceLock<Option<&'static AtomicU32>> = OnceLock::new();
    // SAFETY: the name is a C string. Where it is defined, it is a static `unsigned int` that
    // glibc changes only atomically.
    *COUNT.get_or_init(|| unsafe {
        libc::dlsym(libc::RTLD_DEFAULT, c"__nptl_nthreads".as_ptr()).cast::<AtomicU32>().as_ref()
    })
}

/// How many threads the process has besides the library's own, if that can be told.
pub fn program_thread_count() -> Option<usize> {
    let mut count = 0;
    for thread in std::fs::read_dir("/proc/self/task").ok()? {
        let name = std::fs::read(thread.ok()?.path().join("comm")).ok()?;
        count += usize::from(name != b"skein\n" && !name.starts_with(b"skein-"));
    }
    Some(count)
}

/// True if, at one moment during the call, every other thread was inside [`while_asleep`]. False if
/// that cannot be told.
pub fn is_only_thread() -> bool {
    let asleep = ASLEEP.load(SeqCst);
    count().is_some_and(|count| count.load(SeqCst) == asleep as u32 + 1)
        && ASLEEP.load(SeqCst) == asleep
}
