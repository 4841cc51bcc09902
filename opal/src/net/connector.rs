//! Runs the connection manager on real sockets and a real clock, behind one descriptor. It decides
//! nothing about which connection is kept.

use std::io::{self, ErrorKind, Read};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::timerfd::TimerFd;
use rustc_hash::FxHashMap;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use super::dial::AttemptId;
use super::handshake::LONGEST;
use super::manager::{Action, ConnectionManager};
use super::ports::{cannot_open, explain, out_of_descriptors};
use super::{Contact, Network, PeerId};
use crate::help::Result;
use crate::sys::poll::{self, PollSet};
use crate::sys::registry::Held;

const LISTENER: u64 = u64::MAX;
const TIMER: u64 = u64::MAX - 1;

/// The longest sleep while anything is pending. A gap of more than two of these between polls
/// means that the process was not running, and the excess is not counted as time.
const TICK: Duration = Duration::from_millis(250);
/// How long the listener is left alone when no caller can be taken.
const LISTENER_PAUSE: Duration = Duration::from_millis(20);
/// The most callers that one poll accepts, so that a flood cannot hold it.
const ACCEPT_BATCH: usize = 32;
const NO_TIMEOUT: Duration = Duration::from_secs(u32::MAX as u64);

/// What became of a dial, ours or a peer's.
#[derive(Debug)]
pub enum Event {
    /// A connection that replaces any earlier one. The peer gets it with the same generation.
    Connected {
        /// Who is at the other end.
        peer: PeerId,
        /// Above that of every earlier connection with this peer.
        generation: u64,
        /// The socket has no Nagle delay, and has keep-alive and a user timeout set. Nothing past
        /// the handshake has been read from it.
        stream: super::Socket,
    },
    /// The dial timed out. The peer may be dialled again.
    Failed {
        /// Who was dialled.
        peer: PeerId,
        /// Each address, and what became of it.
        tried: String,
    },
}

struct Pending {
    stream: Held<TcpStream>,
    connecting: bool,
}

/// Makes authenticated and encrypted connections, in both directions. It never blocks and has no
/// thread: its descriptor is readable whenever [`poll`](Self::poll) has work.
pub struct Connector {
    network: Network,
    me: PeerId,
    contact: Contact,
    timeout: Duration,
    manager: ConnectionManager,
    poller: Held<PollSet>,
    listener: Option<Held<TcpListener>>,
    /// When a paused listener is watched again.
    resume: Option<Duration>,
    timer: Held<TimerFd>,
    armed: bool,
    /// For how long the process has run, as of `clock_read_at`.
    now: Duration,
    clock_read_at: Instant,
    sockets: FxHashMap<AttemptId, Pending>,
    events: Vec<Event>,
}

impl Connector {
    /// Listens for peers that hold `key`. A dial lasts for `timeout`, and a connection ends when
    /// data sent on it has made no progress for that long. Zero means no limit.
    pub fn open(network: &Network, key: [u8; 16], me: PeerId, timeout: Duration) -> Result<Self> {
        Self::with(network, Some(Held::new(network.listen()?)), key, me, timeout)
    }

    /// A connector that opens no port, and whose dials fail as soon as each address has.
    pub fn for_calling(
        network: &Network,
        key: [u8; 16],
        me: PeerId,
        timeout: Duration,
    ) -> Result<Self> {
        let mut connector = Self::with(network, None, key, me, timeout)?;
        connector.manager.retries = false;
        Ok(connector)
    }

    fn with(
        network: &Network,
        listener: Option<Held<TcpListener>>,
        key: [u8; 16],
        me: PeerId,
        timeout: Duration,
    ) -> Result<Self> {
        let timeout = if timeout.is_zero() { NO_TIMEOUT } else { timeout.min(NO_TIMEOUT) };
        let assemble = || -> io::Result<Self> {
            let (poller, timer) = (PollSet::new()?, poll::timer()?);
            let mut port = 0;
            if let Some(listener) = &listener {
                poller.watch(listener, LISTENER)?;
                port = listener.local_addr()?.port();
            }
            poller.watch(&timer, TIMER)?;
            Ok(Self {
                network: network.clone(),
                me,
                contact: network.contact(port),
                timeout,
                manager: ConnectionManager::new(key, me, timeout),
                poller,
                listener,
                resume: None,
                timer,
                armed: false,
                now: Duration::ZERO,
                clock_read_at: Instant::now(),
                sockets: FxHashMap::default(),
                events: Vec::new(),
            })
        };
        assemble().map_err(|error| cannot_open("a TCP listener", &error))
    }

    /// What peers need in order to dial us.
    pub fn contact(&self) -> Contact {
        self.contact.clone()
    }

    /// From now on, what follows a handshake is encrypted only if the other end asks for that.
    pub fn allow_plaintext(&mut self) {
        self.manager.encrypts = false;
    }

    /// From now on, callers of other jobs are admitted if they hold `key`.
    pub fn accept_other_jobs(&mut self, key: [u8; 16]) {
        self.manager.inter_job_key = Some(key);
    }

    /// Notes the key with which a peer of another job admits us.
    pub fn learn_key(&mut self, peer: PeerId, key: [u8; 16]) {
        self.manager.peer_keys.insert(peer, key);
    }

    /// Refuses all callers from now on, even if a forked child holds the listener too.
    pub fn stop_listening(&mut self) {
        if let Some(listener) = self.listener.take() {
            let _ = self.poller.delete(&listener);
            let _ = SockRef::from(&listener).shutdown(Shutdown::Both);
        }
    }

    /// Asks for a connection newer than generation `after`, which is 0 at first. Does nothing if
    /// one is being made or has been made already.
    pub fn dial(&mut self, peer: PeerId, contact: &Contact, after: u64) {
        self.update_clock();
        let addresses = self.network.candidates(contact);
        if peer == self.me {
            self.events.push(Event::Failed { peer, tried: "nothing: it is this process".into() });
        } else {
            tracing::debug!("dialling {peer:?} at {addresses:?}, of {:?}", contact.addresses);
            self.manager.dial(peer, &addresses, after);
        }
        self.run_actions();
        self.arm();
    }

    /// Does what can be done without waiting.
    pub fn poll(&mut self) -> Vec<Event> {
        self.update_clock();
        let mut ready = [EpollEvent::empty(); 256];
        let count = self.poller.wait(&mut ready, EpollTimeout::ZERO).unwrap_or(0);
        let ready = ready[..count].iter().map(EpollEvent::data);
        // Existing callers are served first, so that new ones cannot push them out.
        ready.clone().for_each(|id| self.serve(id));
        if ready.clone().any(|id| id == LISTENER) {
            self.accept();
        }
        if self.resume.take_if(|resume| *resume <= self.now).is_some() {
            self.watch_listener(EpollFlags::EPOLLIN);
        }
        self.manager.tick();
        self.run_actions();
        let events = std::mem::take(&mut self.events);
        self.arm();
        events
    }

    fn update_clock(&mut self) {
        let before = std::mem::replace(&mut self.clock_read_at, Instant::now());
        self.now += (self.clock_read_at - before).min(2 * TICK);
        self.manager.set_time(self.now);
    }

    /// Sets the timer, which also clears its readiness.
    fn arm(&mut self) {
        let at_once = (!self.events.is_empty()).then_some(self.now);
        let due = [self.manager.due(), self.resume, at_once].into_iter().flatten().min();
        // Neither call can fail on a valid timer.
        if let Some(due) = due {
            let _ = poll::expire_after(&self.timer, due.saturating_sub(self.now).min(TICK));
        } else if self.armed {
            let _ = self.timer.unset();
        }
        self.armed = due.is_some();
    }

    fn accept(&mut self) {
        for taken in 0..ACCEPT_BATCH {
            if !self.manager.can_accept() {
                return self.pause_listener();
            }
            let Some(listener) = &self.listener else { return };
            match listener.accept() {
                Ok((stream, _)) => self.admit(Held::new(stream)),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                // The kernel reports a lack of descriptors even if no caller is waiting.
                Err(error) if error.kind() == ErrorKind::WouldBlock || taken > 0 => return,
                Err(error) if out_of_descriptors(&error) && self.manager.free_descriptor() => {
                    return;
                }
                Err(error) => {
                    tracing::debug!("cannot accept a connection: {}", explain(&error));
                    return self.pause_listener();
                }
            }
        }
    }

    fn admit(&mut self, stream: Held<TcpStream>) {
        if !stream.local_addr().is_ok_and(|local| self.network.allows(local.ip())) {
            return;
        }
        let id = self.manager.on_accepted();
        if let Err(error) = self.add_socket(id, Pending { stream, connecting: false }) {
            self.manager.on_failed(id, &explain(&error));
        }
        self.serve(id);
        self.run_actions();
    }

    fn pause_listener(&mut self) {
        self.resume = Some(self.now + LISTENER_PAUSE);
        self.watch_listener(EpollFlags::empty());
    }

    fn watch_listener(&self, flags: EpollFlags) {
        let Some(listener) = &self.listener else { return };
        // Changing an entry allocates nothing, so it cannot fail.
        let _ = self.poller.modify(listener, &mut EpollEvent::new(flags, LISTENER));
    }

    fn connect(&mut self, id: AttemptId, address: SocketAddr) -> io::Result<()> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        self.add_socket(id, Pending { stream: Held::new(socket.into()), connecting: true })?;
        // On one host the connection is complete already.
        self.advance(id)
    }

    fn add_socket(&mut self, id: AttemptId, pending: Pending) -> io::Result<()> {
        let socket = SockRef::from(&pending.stream);
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
        let idle = (self.timeout / 3).clamp(Duration::from_secs(1), Duration::from_secs(60));
        let interval = Duration::from_secs(1).max(idle / 3);
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(idle).with_interval(interval))?;
        // The kernel takes milliseconds in an `int`.
        let limit = self.timeout.max(Duration::from_secs(1));
        socket.set_tcp_user_timeout((limit.as_millis() <= i32::MAX as u128).then_some(limit))?;
        let flags = if pending.connecting { EpollFlags::EPOLLOUT } else { EpollFlags::EPOLLIN };
        self.poller.add(&pending.stream, EpollEvent::new(flags, id))?;
        self.sockets.insert(id, pending);
        Ok(())
    }

    fn remove_socket(&mut self, id: AttemptId) -> Option<Held<TcpStream>> {
        let Pending { stream, .. } = self.sockets.remove(&id)?;
        // Closing the socket would not remove it from the set while a forked child holds a copy.
        let _ = self.poller.delete(&stream);
        Some(stream)
    }

    fn serve(&mut self, id: AttemptId) {
        if let Err(error) = self.advance(id) {
            self.manager.on_failed(id, &explain(&error));
        }
        self.run_actions();
    }

    /// Tells the manager what has happened on an attempt's socket, if anything.
    fn advance(&mut self, id: AttemptId) -> io::Result<()> {
        let Some(Pending { stream, connecting }) = self.sockets.get_mut(&id) else { return Ok(()) };
        if *connecting {
            if let Some(error) = stream.take_error()? {
                return Err(error);
            }
            if stream.peer_addr().is_ok() {
                *connecting = false;
                self.poller.modify(stream, &mut EpollEvent::new(EpollFlags::EPOLLIN, id))?;
                self.manager.on_connected(id);
            }
            return Ok(());
        }
        let mut bytes = [0; LONGEST];
        match (&**stream).read(&mut bytes[..self.manager.wanted(id)]) {
            Ok(0) => self.manager.on_failed(id, "closed in the handshake; it may be another job's"),
            Ok(count) => self.manager.on_received(id, &bytes[..count]),
            Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn run_actions(&mut self) {
        while let Some(action) = self.manager.next_action() {
            match action {
                Action::Open(id, address) => {
                    if let Err(error) = self.connect(id, address) {
                        if out_of_descriptors(&error) {
                            self.manager.free_descriptor();
                        }
                        self.manager.on_failed(id, &explain(&error));
                    }
                }
                Action::Send(id, bytes) => {
                    // A new socket has room for a whole handshake. If it has failed instead,
                    // whoever reads it next finds out.
                    if let Some(Pending { stream, .. }) = self.sockets.get(&id)
                        && SockRef::from(stream).send_with_flags(&bytes, libc::MSG_NOSIGNAL).ok()
                            != Some(bytes.len())
                    {
                        let _ = stream.shutdown(Shutdown::Both);
                    }
                }
                Action::Close(id) => drop(self.remove_socket(id)),
                Action::Adopt { attempt, peer, generation, cipher } => {
                    if let Some(stream) = self.remove_socket(attempt) {
                        let stream = super::Socket::new(stream, cipher);
                        tracing::debug!("connection {generation} with {peer:?}: {stream:?}");
                        self.events.push(Event::Connected { peer, generation, stream });
                    }
                }
                Action::Fail { peer, tried } => self.events.push(Event::Failed { peer, tried }),
            }
        }
    }
}

impl AsFd for Connector {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
