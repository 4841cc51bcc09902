//! The timer that has the service thread write the frames that a burst of sends has left held back.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nix::sys::timerfd::TimerFd;

use crate::sys::poll;
use crate::sys::registry::Held;

/// The first delay leaves time for several retries within a millisecond.
const FIRST: Duration = Duration::from_micros(400);
const AGAIN: Duration = Duration::from_micros(60);

/// Readable when held frames may be due.
pub struct FlushTimer {
    timer: Held<TimerFd>,
    armed: AtomicBool,
    holding: AtomicBool,
}

impl FlushTimer {
    pub(super) fn new() -> io::Result<Self> {
        let timer = poll::timer()?;
        Ok(Self { timer, armed: AtomicBool::new(false), holding: AtomicBool::new(false) })
    }

    fn arm(&self, after: Duration) {
        if !self.armed.swap(true, SeqCst) {
            poll::expire_after(&self.timer, after).expect("the timer is valid");
        }
    }

    /// The timer is left running when frames go out, which saves two system calls a burst.
    pub(super) fn set_holding(&self, holding: bool) {
        self.holding.store(holding, SeqCst);
        if holding {
            self.arm(FIRST);
        }
    }

    /// Handles the timer's expiry by running `flush` if frames are held back. If `flush` returns
    /// false, the timer is set to try again soon.
    pub fn on_expiry(&self, flush: impl FnOnce() -> bool) {
        let _ = nix::unistd::read(&self.timer, &mut [0; 8]);
        self.armed.store(false, SeqCst);
        if self.holding.load(SeqCst) && !flush() {
            self.arm(AGAIN);
        }
    }
}

impl AsFd for FlushTimer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}
