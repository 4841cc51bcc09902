//! A rank's doorbell: the futex on which it sleeps, and a bitmap in which peers mark that a ring
//! which it does not watch has a frame. It knows nothing of the rings themselves.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use crate::sys::memfd::Mapping;
use crate::sys::sync::{AtomicU32, AtomicU64, fence, futex};

#[repr(C)]
struct Flags {
    /// The futex. It holds one while the rank sleeps or is about to.
    asleep: AtomicU32,
    /// Whether a bit of the bitmap that follows may be set.
    rung: AtomicU32,
}

/// A handle on one rank's doorbell, which both that rank and its peers hold.
#[derive(Clone)]
pub struct Doorbell {
    flags: NonNull<Flags>,
    words: usize,
    _mapping: Arc<Mapping>,
}

// SAFETY: all that a doorbell points to is atomic.
unsafe impl Send for Doorbell {}

impl Doorbell {
    /// The bytes that a doorbell takes on a host with this many ranks.
    pub(super) fn len(ranks: usize) -> usize {
        size_of::<Flags>() + ranks.div_ceil(64) * size_of::<u64>()
    }

    /// The doorbell at `offset`, which must be a multiple of eight.
    pub(super) fn new(mapping: &Arc<Mapping>, offset: usize, ranks: usize) -> Self {
        let flags = mapping.range(offset, Self::len(ranks)).cast();
        Self { flags, words: ranks.div_ceil(64), _mapping: Arc::clone(mapping) }
    }

    #[inline(always)]
    fn flags(&self) -> &Flags {
        // SAFETY: the pointer is aligned and inside the mapping that the doorbell keeps.
        unsafe { self.flags.as_ref() }
    }

    fn bitmap(&self) -> &[AtomicU64] {
        // SAFETY: `Doorbell::len` leaves this many words after the flags.
        unsafe { std::slice::from_raw_parts(self.flags.add(1).cast().as_ptr(), self.words) }
    }

    /// Tells the doorbell's owner to look at the ring from `sender`.
    #[cold]
    pub(super) fn ring(&self, sender: usize) {
        // Releases the frame to the acquire in `take_senders`.
        self.bitmap()[sender / 64].fetch_or(1 << (sender % 64), Release);
        self.flags().rung.store(1, Release);
        // With the fence in `prepare_to_sleep`, either the owner sees `rung` or we see `asleep`.
        fence(SeqCst);
        self.wake();
    }

    #[inline(always)]
    pub(super) fn is_rung(&self) -> bool {
        self.flags().rung.load(Relaxed) != 0
    }

    /// Gives `sender` the index of each peer that has rung since the last call.
    pub(super) fn take_senders(&self, mut sender: impl FnMut(usize)) {
        self.flags().rung.swap(0, SeqCst);
        for (index, word) in self.bitmap().iter().enumerate() {
            let mut bits = if word.load(Relaxed) == 0 { 0 } else { word.swap(0, Acquire) };
            while bits != 0 {
                sender(index * 64 + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }

    /// Wakes the doorbell's owner if it sleeps.
    #[inline(always)]
    pub fn wake(&self) {
        if self.is_asleep() {
            self.wake_sleeper();
        }
    }

    #[cold]
    fn wake_sleeper(&self) {
        if self.flags().asleep.swap(0, SeqCst) != 0 {
            futex::wake(&self.flags().asleep);
        }
    }

    #[inline(always)]
    pub(super) fn is_asleep(&self) -> bool {
        self.flags().asleep.load(Relaxed) != 0
    }

    pub(super) fn set_asleep(&self, asleep: bool) {
        self.flags().asleep.store(asleep.into(), Relaxed);
    }

    /// Sleeps for at most `timeout`, and says whether the rank was woken. It must follow
    /// [`Sm::prepare_to_sleep`](super::Sm::prepare_to_sleep).
    pub fn sleep(&self, timeout: Duration) -> bool {
        futex::wait(&self.flags().asleep, 1, timeout);
        !self.is_asleep()
    }
}
