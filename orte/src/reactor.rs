//! The one set of descriptors that a launcher process sleeps on. Knows nothing of what they carry,
//! and owns no timer: the loop passes the nearest of its components' timeouts to [`Reactor::wait`].
//!
//! A component wraps each of its descriptors in a [`Watched`]. If it has many, it registers them
//! through a [`Group`], under tokens of its own type. A wait only notes what is ready; the loop then
//! gives each component a turn, in an order of its choosing.
//!
//! Readiness is level-triggered, so a component may leave work for its next turn. It may be stale
//! by then, so a descriptor must be non-blocking unless it is read right after the wait.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollTimeout, poll};
use polling::{Event, Events, PollMode, Poller};

/// What makes a descriptor ready. A hang-up or an error always does.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Interest {
    Read,
    Write,
    ReadWrite,
    /// The descriptor is reported once, and then not until its interest is set again. So input
    /// that its owner leaves unread does not keep the process awake.
    ReadOnce,
}

/// A handle to the process's reactor. A forked child must neither use nor drop it, since the two
/// processes would share the kernel's set.
#[derive(Clone)]
pub struct Reactor(Rc<Shared>);

struct Shared {
    poller: Poller,
    events: RefCell<Events>,
    /// For each descriptor's number, what tells its owner that it is ready.
    notifiers: RefCell<HashMap<usize, Box<dyn Fn()>>>,
    /// The descriptors that epoll refuses, such as a regular file or `/dev/null` as standard input.
    /// They never block, so they are always ready.
    always_ready: RefCell<HashSet<usize>>,
}

impl Reactor {
    pub fn new() -> io::Result<Self> {
        let (poller, (events, notifiers, always_ready)) = (Poller::new()?, Default::default());
        Ok(Self(Rc::new(Shared { poller, events, notifiers, always_ready })))
    }

    /// Makes [`wait`](Self::wait) return whenever `source` is ready.
    pub fn watch<T: AsFd>(&self, source: T, interest: Interest) -> io::Result<Watched<T>> {
        self.register(source, interest, || {})
    }

    pub fn group<K>(&self) -> Group<K> {
        Group { reactor: self.clone(), ready: Rc::default() }
    }

    /// Sleeps until a descriptor is ready or `timeout` has passed, and notes those that are ready.
    /// It may also return early for no reason.
    pub fn wait(&self, timeout: Option<Duration>) -> io::Result<()> {
        let (mut events, always_ready) = (self.0.events.borrow_mut(), self.0.always_ready.borrow());
        let timeout = if always_ready.is_empty() { timeout } else { Some(Duration::ZERO) };
        events.clear();
        self.0.poller.wait(&mut events, timeout)?;
        let notifiers = self.0.notifiers.borrow();
        let ready = events.iter().map(|event| event.key).chain(always_ready.iter().copied());
        ready.filter_map(|key| notifiers.get(&key)).for_each(|notify| notify());
        Ok(())
    }

    fn register<T: AsFd>(
        &self,
        source: T,
        interest: Interest,
        also: impl Fn() + 'static,
    ) -> io::Result<Watched<T>> {
        let is_ready = Rc::new(Cell::new(false));
        let mut watched =
            Watched { source, reactor: self.clone(), interest: None, is_ready: is_ready.clone() };
        let notify = move || {
            is_ready.set(true);
            also();
        };
        self.0.notifiers.borrow_mut().insert(watched.key(), Box::new(notify));
        watched.set_interest(interest).map(|()| watched)
    }
}

/// A component's descriptors, each under a token of type `K`.
pub struct Group<K> {
    reactor: Reactor,
    ready: Rc<RefCell<VecDeque<K>>>,
}

impl<K: Copy + 'static> Group<K> {
    /// Watches `source`, and queues `token` in each wait that finds it ready.
    pub fn watch<T: AsFd>(
        &self,
        source: T,
        token: K,
        interest: Interest,
    ) -> io::Result<Watched<T>> {
        let ready = self.ready.clone();
        self.reactor.register(source, interest, move || ready.borrow_mut().push_back(token))
    }

    /// The token that has been queued longest. Its descriptor may have been closed since.
    pub fn next_ready(&self) -> Option<K> {
        self.ready.borrow_mut().pop_front()
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.borrow().is_empty()
    }
}

/// The owner of a descriptor that is in the reactor. Dropping it takes the descriptor out first,
/// since closing alone would not do so while another process holds a copy.
pub struct Watched<T: AsFd> {
    source: T,
    reactor: Reactor,
    /// `None` while the descriptor is ignored.
    interest: Option<Interest>,
    is_ready: Rc<Cell<bool>>,
}

impl<T: AsFd> Watched<T> {
    /// Whether a wait has found the descriptor ready since the last call.
    pub fn take_ready(&self) -> bool {
        self.is_ready.take()
    }

    pub fn reactor(&self) -> &Reactor {
        &self.reactor
    }

    pub fn set_interest(&mut self, interest: Interest) -> io::Result<()> {
        if self.interest == Some(interest) && interest != Interest::ReadOnce {
            return Ok(());
        }
        let (Shared { poller, always_ready, .. }, key) = (&*self.reactor.0, self.key());
        let (event, mode) = match interest {
            Interest::Read => (Event::readable(key), PollMode::Level),
            Interest::Write => (Event::writable(key), PollMode::Level),
            Interest::ReadWrite => (Event::all(key), PollMode::Level),
            Interest::ReadOnce => (Event::readable(key), PollMode::Oneshot),
        };
        let outcome = match self.interest {
            Some(_) => poller.modify_with_mode(&self.source, event, mode),
            // SAFETY: `drop` takes the descriptor out of the poller before it is closed.
            None => unsafe { poller.add_with_mode(self.source.as_fd().as_raw_fd(), event, mode) },
        };
        match outcome {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::EBADF)) => {
                always_ready.borrow_mut().insert(key);
            }
            outcome => outcome?,
        }
        self.interest = Some(interest);
        Ok(())
    }

    /// Ignores the descriptor, even a hang-up, until its interest is set again.
    pub fn ignore(&mut self) {
        let shared = &self.reactor.0;
        if self.interest.take().is_some() && !shared.always_ready.borrow_mut().remove(&self.key()) {
            // This fails only for a descriptor that is not in the poller.
            let _ = shared.poller.delete(&self.source);
        }
    }

    fn key(&self) -> usize {
        self.source.as_fd().as_raw_fd() as usize
    }
}

impl<T: AsFd> Deref for Watched<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.source
    }
}

impl<T: AsFd> DerefMut for Watched<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.source
    }
}

impl<T: AsFd> Drop for Watched<T> {
    fn drop(&mut self) {
        self.ignore();
        self.reactor.0.notifiers.borrow_mut().remove(&self.key());
    }
}

/// Sleeps on these descriptors alone, for a step of shutdown during which nothing else is served.
/// Returns false if the time ran out.
pub fn sleep_on(descriptors: &mut [PollFd], timeout: Option<Duration>) -> io::Result<bool> {
    let rounded_up = timeout.map(|timeout| timeout + Duration::from_micros(999));
    let timeout =
        rounded_up.map_or(PollTimeout::NONE, |it| it.try_into().unwrap_or(PollTimeout::MAX));
    match poll(descriptors, timeout) {
        Ok(ready) => Ok(ready > 0),
        Err(Errno::EINTR) => Ok(true),
        Err(errno) => Err(errno.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::time::Instant;

    use super::*;

    const NOW: Option<Duration> = Some(Duration::ZERO);

    impl AsFd for Reactor {
        fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
            self.0.poller.as_fd()
        }
    }

    #[test]
    fn unread_input_is_reported_until_its_owner_is_dropped() {
        let (reactor, (reader, mut writer)) = (Reactor::new().unwrap(), io::pipe().unwrap());
        let (group, _copy) = (reactor.group(), reader.try_clone().unwrap());
        let reader = group.watch(reader, 'r', Interest::Read).unwrap();
        reactor.wait(NOW).unwrap();
        assert!(!reader.take_ready() && !group.has_ready());
        writer.write_all(b"x").unwrap();
        for _ in 0..2 {
            reactor.wait(None).unwrap();
            assert!(reader.take_ready() && !reader.take_ready());
            assert_eq!([group.next_ready(), group.next_ready()], [Some('r'), None]);
        }
        drop(reader);
        assert_sleeps(&reactor);
    }

    #[test]
    fn a_hang_up_that_is_held_back_or_ignored_lets_the_process_sleep() {
        let (reactor, (reader, _)) = (Reactor::new().unwrap(), io::pipe().unwrap());
        let mut reader = reactor.watch(reader, Interest::ReadOnce).unwrap();
        for _ in 0..2 {
            reactor.wait(None).unwrap();
            assert!(reader.take_ready());
            assert_sleeps(&reactor);
            reader.set_interest(Interest::ReadOnce).unwrap();
        }
        reader.ignore();
        assert_sleeps(&reactor);
        assert!(!reader.take_ready());
    }

    #[test]
    fn what_epoll_refuses_is_always_ready() {
        let reactor = Reactor::new().unwrap();
        for file in [tempfile::tempfile(), std::fs::File::open("/dev/null")] {
            let file = reactor.watch(file.unwrap(), Interest::Read).unwrap();
            for _ in 0..2 {
                reactor.wait(None).unwrap();
                assert!(file.take_ready());
            }
        }
        assert_sleeps(&reactor);
    }

    fn assert_sleeps(reactor: &Reactor) {
        let (began, timeout) = (Instant::now(), Duration::from_millis(20));
        reactor.wait(Some(timeout)).unwrap();
        assert!(began.elapsed() >= timeout);
    }
}
