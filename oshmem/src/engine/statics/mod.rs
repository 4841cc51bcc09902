//! The global and static variables of the main program.
//!
//! The variables are moved onto memory files, which the other PEs of the host can map. A store by
//! another thread during the move would be lost. So if such a store is possible, the variables are
//! not moved, and other PEs reach them through the network.

mod image;
mod remap;

use std::fs::File;
use std::ops::Range;
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use ompi::core::Core;
use opal::sys::fork::Handler;
use opal::sys::threads;

use super::fork::PrivateCopy;
pub(super) use image::Image;
use remap::Remapped;

/// How many milliseconds to wait for the library's threads to go to sleep.
const IDLE_WAIT_MS: u32 = 20;

/// The most threads that the library runs in a process, counting the caller's.
const OWN_THREADS: usize = 4;

static REMAPPED: OnceLock<Vec<Remapped>> = OnceLock::new();

/// What becomes of the program's global and static variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statics {
    /// The variables are left alone, and no other PE reaches them.
    Private,
    /// The variables are symmetric.
    Symmetric,
}

/// Moves the program's variables to where other PEs can map them, if this is the only thread. Call
/// it only before the engine starts. If they have not been moved, [`Pe::start`](super::Pe::start)
/// tries again.
pub fn prepare() {
    if thread_count() == Some(1) {
        // SAFETY: there is no other thread.
        _ = unsafe { remap(&Image::main()) };
    }
}

/// Moves the program's variables as [`prepare`] does, but while the library's threads exist. The
/// caller holds the engine, so those threads deliver no message meanwhile. An error says why the
/// variables were not moved.
pub(super) fn share(image: &Image, engine: &Core) -> Result<(), String> {
    if REMAPPED.get().is_some() {
        return Ok(());
    }
    // A peer's store during the move would be lost, and a device would go on using the old pages.
    if ompi::engine::may_use_program_memory(engine) {
        return Err("MPI had a transfer under way, or a window over the program's memory".into());
    }
    let count = thread_count();
    if count != Some(1) {
        if image.contains((&raw const REMAPPED).addr()) {
            return Err("the library's threads use them".into());
        }
        let idle = || {
            threads::is_only_thread() || {
                thread::sleep(Duration::from_millis(1));
                false
            }
        };
        if count.is_some_and(|count| count > OWN_THREADS) || !(0..IDLE_WAIT_MS).any(|_| idle()) {
            return Err("the program had started threads".into());
        }
    }
    // SAFETY: any other thread is the library's, whose own statics are not the program's.
    unsafe { remap(image) }
}

/// The file of which `pages` are a shared mapping, if they are.
pub(super) fn file(pages: &Range<usize>) -> Option<&'static File> {
    shared().iter().find(|remapped| remapped.pages == *pages).map(|remapped| &*remapped.file)
}

fn shared() -> &'static [Remapped] {
    REMAPPED.get().map_or(&[], Vec::as_slice)
}

fn thread_count() -> Option<usize> {
    Some(std::fs::read_dir("/proc/self/task").ok()?.count())
}

/// # Safety
/// No other thread may write to the program's variables, except by allocating memory.
unsafe fn remap(image: &Image) -> Result<(), String> {
    if REMAPPED.get().is_some() {
        return Ok(());
    }
    // A `malloc` in the program keeps its state in these variables, and would run in a forked child
    // before our fork handler does.
    if image.contains(libc::malloc as *const () as usize) {
        return Err("the program has its own malloc".into());
    }
    // SAFETY: the child only makes system calls.
    let handler = unsafe { Handler::new(copy_for_child) };
    handler.map_err(|_| "there is no memory for a fork handler")?.keep();
    let (mut all, mut outcome) = (Vec::new(), Ok(()));
    for variables in image.variables() {
        if variables.executable {
            outcome = Err("their segment is executable".into());
            continue;
        }
        // SAFETY: the caller's promise, and the loader mapped the pages writable.
        match unsafe { Remapped::new(variables.pages(), variables.zeros) } {
            Ok(remapped) => all.push(remapped),
            Err(error) => outcome = Err(error.to_string()),
        }
    }
    REMAPPED.get_or_init(|| all);
    outcome
}

fn copy_for_child() -> impl FnOnce() {
    let copy = |it: &Remapped| PrivateCopy::of(&it.file, it.pages.clone(), it.pages.len());
    let copies: Vec<_> = shared().iter().map(copy).collect();
    // SAFETY: this runs in the child, and the variables stay mapped for good.
    move || copies.into_iter().for_each(|copy| unsafe { copy.install() })
}
