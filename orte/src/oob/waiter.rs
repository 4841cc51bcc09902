//! One descriptor that stands for a transport's sockets and its timer. Knows no protocol.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use opal::help::Result;

use crate::error;

/// The token of the timer, and of the socket that is always there.
const UNNAMED: u64 = u64::MAX;

pub struct Waiter {
    epoll: Epoll,
    timer: TimerFd,
}

impl Waiter {
    /// A waiter that is readable when `socket` is.
    pub fn new(socket: BorrowedFd) -> Result<Self> {
        let open = || {
            let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
            let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
            for source in [socket, timer.as_fd()] {
                epoll.add(source, EpollEvent::new(EpollFlags::EPOLLIN, UNNAMED))?;
            }
            nix::Result::Ok(Self { epoll, timer })
        };
        open().map_err(|why| error!("cannot open the control channel: {why}; check `ulimit -n`"))
    }

    /// Wakes when `stream` can be read, or if `writing` when it can be written.
    pub fn watch(&self, stream: BorrowedFd, peer: u32, writing: bool) -> nix::Result<()> {
        let mut flags = EpollFlags::EPOLLIN;
        flags.set(EpollFlags::EPOLLOUT, writing);
        let mut event = EpollEvent::new(flags, peer.into());
        self.epoll.modify(stream, &mut event).or_else(|_| self.epoll.add(stream, event))
    }

    /// Closing a stream is not enough while a child that has not yet run `exec` holds a copy.
    pub fn unwatch(&self, stream: BorrowedFd) {
        // This fails only for a stream that was not watched.
        let _ = self.epoll.delete(stream);
    }

    /// Some of the peers whose streams are ready. The others come in later calls.
    pub fn ready(&self) -> Vec<u32> {
        let mut events = [EpollEvent::empty(); 64];
        let count = self.epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        events[..count].iter().filter_map(|event| event.data().try_into().ok()).collect()
    }

    /// Replaces the timer, also one that has rung.
    pub fn wake_in(&self, delay: Option<Duration>) {
        // To the kernel, a delay of 0 means never.
        let delay = delay.map_or(Duration::ZERO, |delay| delay.max(Duration::from_nanos(1)));
        let set = self.timer.set(Expiration::OneShot(delay.into()), TimerSetTimeFlags::empty());
        set.expect("an open timer takes any delay");
    }
}

impl AsFd for Waiter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}
