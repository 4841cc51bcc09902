//! The global and static variables of the main program.
//!
//! They are moved onto memory files for the PEs of the host to map. A store by another thread
//! during the move would be lost, so where one is possible they stay, and go by the network.

mod image;
mod remap;

use std::cell::Cell;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use opal::sys::placed::Pages;
use opal::sys::threads;

pub(super) use image::Image;
use remap::Remapped;

/// How many milliseconds the library's threads get to come to rest.
const PATIENCE: u32 = 20;

/// The most threads that the library has in a process, with the caller.
const OWN_THREADS: usize = 4;

static REMAPPED: OnceLock<Vec<Remapped>> = OnceLock::new();

/// Set in a forked child, whose variables are its own again.
static FORKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The variables as they were at the `fork` under way. A static might itself be shared.
    static COPIES: Cell<ManuallyDrop<Vec<io::Result<Pages>>>> =
        const { Cell::new(ManuallyDrop::new(Vec::new())) };
}

/// What becomes of the program's global and static variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statics {
    /// They are left alone, and no PE reaches them.
    Private,
    /// They are symmetric.
    Symmetric,
}

/// Moves the program's variables to where other PEs can map them, if this is the only thread.
/// Call it before the engine starts its own. Without it, the start of a PE has a second try.
pub fn prepare() {
    if thread_count() == Some(1) {
        // SAFETY: there is no other thread.
        _ = unsafe { remap(&Image::main()) };
    }
}

/// As [`prepare`], beside the library's threads. The caller holds the engine, so that they deliver
/// no message. An error says why the variables stay where they are.
pub(super) fn share(image: &Image) -> Result<(), String> {
    if REMAPPED.get().is_some() {
        return Ok(());
    }
    let count = thread_count();
    if count != Some(1) {
        if image.contains((&raw const REMAPPED).addr()) {
            return Err("the library's threads use them".into());
        }
        let rested = || {
            threads::alone() || {
                thread::sleep(Duration::from_millis(1));
                false
            }
        };
        if count.is_some_and(|count| count > OWN_THREADS) || !(0..PATIENCE).any(|_| rested()) {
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
    REMAPPED.get().filter(|_| !FORKED.load(Relaxed)).map_or(&[], Vec::as_slice)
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
    // Such an allocator would also run in a forked child before our handler does.
    if image.contains(libc::malloc as *const () as usize) {
        return Err("the program has its own malloc".into());
    }
    // SAFETY: the handlers are functions of this library, and glibc forgets them if it is unloaded.
    if unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) } != 0 {
        return Err("there is no memory for a fork handler".into());
    }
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

fn take_copies() -> Vec<io::Result<Pages>> {
    ManuallyDrop::into_inner(COPIES.take())
}

/// The parent copies, since it may have changed the variables again before the child runs.
extern "C" fn before_fork() {
    COPIES.set(ManuallyDrop::new(shared().iter().map(Remapped::copy).collect()));
}

extern "C" fn in_parent() {
    take_copies();
}

extern "C" fn in_child() {
    for (remapped, copy) in shared().iter().zip(take_copies()) {
        // SAFETY: this is the only thread, and the copy holds what the variables held at the fork.
        if copy.and_then(|copy| unsafe { copy.replace(remapped.pages.start) }).is_err() {
            let message = b"Skein MPI: cannot copy the global variables for a forked child\n";
            // SAFETY: the message is valid. Going on would write to the parent's variables.
            unsafe {
                libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
                libc::_exit(127);
            }
        }
    }
    FORKED.store(REMAPPED.get().is_some(), Relaxed);
}
