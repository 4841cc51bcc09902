//! The epoll sets and timers through which a component becomes one descriptor that can be watched.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::registry::Held;

/// An epoll set. Its own descriptor is readable while any member is ready.
pub struct PollSet(Epoll);

impl PollSet {
    /// An empty set.
    pub fn new() -> io::Result<Held<Self>> {
        Ok(Held::new(Self(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?)))
    }

    /// Watches `source` for input, which is reported under `token`.
    pub fn watch(&self, source: impl AsFd, token: u64) -> nix::Result<()> {
        self.0.add(source, EpollEvent::new(EpollFlags::EPOLLIN, token))
    }
}

impl Deref for PollSet {
    type Target = Epoll;

    fn deref(&self) -> &Epoll {
        &self.0
    }
}

impl AsFd for PollSet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}

/// A non-blocking timer on the monotonic clock.
pub fn timer() -> io::Result<Held<TimerFd>> {
    let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
    Ok(Held::new(TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?))
}

/// Has `timer` expire once, after `wait`. A wait of zero is rounded up, since it would stop the timer.
pub fn expire_after(timer: &TimerFd, wait: Duration) -> nix::Result<()> {
    let wait = wait.max(Duration::from_nanos(1));
    timer.set(Expiration::OneShot(wait.into()), TimerSetTimeFlags::empty())
}
