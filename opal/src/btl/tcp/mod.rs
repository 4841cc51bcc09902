//! The TCP transport. A link connects on its first send, and again whenever it breaks.
//!
//! One descriptor is readable whenever any socket needs attention, so the service thread can watch
//! the transport while the application is away. A burst of small frames goes out in one write.

mod file_limit;
mod flush_timer;
mod inbox;
mod inter_job;
mod link;
mod outbox;
mod record;
mod stream;

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use nix::poll::PollTimeout;
use nix::sys::epoll::{EpollEvent, EpollFlags};

pub use flush_timer::FlushTimer;

use super::transport::NetworkTransport;
use super::{Capabilities, FrameKey, Header, LinkEvent, LinkId, Numbering, Rdma, RdmaOps};
use super::{Signal, Sink, Watched};
use crate::buffer::Buffer;
use crate::class::FastMap;
use crate::net::{self, Connector, Contact, PeerId, Socket};
use crate::sys::poll::PollSet;
use crate::sys::registry::Held;
use link::{Connection, Link};
use stream::Input;

/// The version of the address, and of the stream's records.
const VERSION: u8 = 3;

/// One poll in this many checks all sockets. The others only read the socket that was last used.
const POLL_ALL_EVERY: u64 = 4;
/// Once one link has carried this many messages in a row, only one poll in this many checks all
/// sockets.
const POLL_ALL_SELDOM: u64 = 32;

/// The connector's token in the epoll set. A link's token is its index.
const CONNECTOR: u64 = u64::MAX;

/// The transport. Its links are numbered in the order in which they are made.
pub struct Tcp {
    pub(super) me: PeerId,
    eager_limit: usize,
    address: Vec<u8>,
    connector: Connector,
    file_limit: file_limit::FileLimit,
    sockets: Arc<Held<PollSet>>,
    flush_timer: Arc<FlushTimer>,
    pub(super) numbering: Numbering,
    links: Vec<Link>,
    indices: FastMap<PeerId, usize>,
    /// The links that have bytes to write at the end of this poll, or at the start of the next.
    to_flush: Vec<usize>,
    last_used: Option<usize>,
    /// How many times in a row the link `last_used` has been used.
    streak: u64,
    polls: u64,
    events: VecDeque<(LinkId, LinkEvent)>,
}

fn parse_address(bytes: &[u8]) -> Option<(String, Contact)> {
    let (&[VERSION, len], rest) = bytes.split_first_chunk()? else { return None };
    let (host, contact) = rest.split_at_checked(len.into())?;
    Some((String::from_utf8_lossy(host).into(), Contact::from_bytes(contact).ok()?))
}

impl Tcp {
    /// The transport of `me`, on `host`, which accepts and dials through `connector`.
    pub fn open(
        connector: Connector,
        me: PeerId,
        host: &str,
        numbering: Numbering,
        eager_limit: usize,
    ) -> io::Result<Self> {
        let sockets = PollSet::new()?;
        sockets.watch(&connector, CONNECTOR)?;
        let host = &host.as_bytes()[..host.len().min(u8::MAX.into())];
        Ok(Self {
            me,
            eager_limit,
            address: [&[VERSION, host.len() as u8], host, &connector.contact().to_bytes()].concat(),
            connector,
            file_limit: Default::default(),
            sockets: Arc::new(sockets),
            flush_timer: Arc::new(FlushTimer::new()?),
            numbering,
            links: Vec::new(),
            indices: FastMap::default(),
            to_flush: Vec::new(),
            last_used: None,
            streak: 0,
            polls: 0,
            events: VecDeque::new(),
        })
    }

    /// What the service thread watches.
    pub fn watched(&self) -> Watched {
        Watched { ready: self.sockets.clone(), flush_timer: Some(self.flush_timer.clone()) }
    }

    fn id(&self, index: usize) -> LinkId {
        self.numbering.link(index)
    }

    fn index_of(&mut self, peer: PeerId) -> usize {
        *self.indices.entry(peer).or_insert_with(|| {
            let mut link = Link::new(peer, peer.0 == self.me.0);
            link.stream.greet(&self.address);
            self.links.push(link);
            self.numbering.add(peer);
            self.links.len() - 1
        })
    }

    /// Closes the link's connection, if it has one, and asks for another.
    #[cold]
    fn dial(&mut self, index: usize) {
        self.replace_connection(index, Connection::Connecting);
        let link = &self.links[index];
        // If the peer's greeting has not come, we cannot dial it. But it has our address, and will
        // dial when it notices that its bytes are lost.
        if let Some((_, contact)) =
            link.address.as_ref().filter(|_| link.has_key && !link.is_closed)
        {
            self.connector.dial(link.peer, contact, link.generation);
        }
    }

    fn replace_connection(&mut self, index: usize, connection: Connection) {
        let link = &mut self.links[index];
        // Closing is not enough while a child that the program has forked holds the socket too.
        if let Some(old) = link.socket() {
            let _ = self.sockets.delete(old);
            old.shut_down();
        }
        (link.connection, link.congested) = (connection, false);
    }

    #[cold]
    fn on_connection_lost(&mut self, index: usize, why: impl std::fmt::Display) {
        tracing::info!("the connection to rank {} broke: {why}", self.links[index].peer.1);
        match self.links[index].stream.may_close {
            true => self.close_connection(index),
            false => self.dial(index),
        }
    }

    fn on_connected(&mut self, peer: PeerId, generation: u64, stream: Socket) {
        let index = self.index_of(peer);
        if self.links[index].is_closed {
            return stream.shut_down();
        }
        let event = match self.sockets.watch(&stream, index as u64) {
            Ok(()) => LinkEvent::Connected { epoch: generation, leads: self.me < peer },
            Err(error) => LinkEvent::Failed(format!("cannot watch its socket: {error}")),
        };
        tracing::info!("connection {generation} to rank {}: {stream:?}", peer.1);
        self.replace_connection(index, Connection::Paused(stream, Vec::new()));
        self.links[index].generation = generation;
        // Events of an earlier connection are dropped, so that their answers do not go out on this
        // one.
        let id = self.id(index);
        self.events.retain(|(link, event)| *link != id || matches!(event, LinkEvent::Failed(_)));
        self.events.push_back((id, event));
    }

    #[inline]
    fn write(&mut self, index: usize) {
        let link = &mut self.links[index];
        let Connection::Open(socket) = &mut link.connection else { return };
        let congested = match link.stream.write(&mut *socket) {
            Ok(()) => false,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => true,
            Err(error) => return self.on_connection_lost(index, error),
        };
        if std::mem::replace(&mut link.congested, congested) != congested {
            let room = if congested { EpollFlags::EPOLLOUT } else { EpollFlags::empty() };
            let mut watch = EpollEvent::new(EpollFlags::EPOLLIN | room, index as u64);
            if let Err(error) = self.sockets.modify(&*socket, &mut watch) {
                self.on_connection_lost(index, error);
            }
        }
    }

    /// Reads a link's socket once, and then whatever is left decrypted. Says whether anything came.
    #[inline]
    fn read(&mut self, index: usize, sink: &mut impl Sink) -> bool {
        let mut came = false;
        while self.read_some(index, sink) {
            came = true;
            if !matches!(&self.links[index].connection, Connection::Open(it) if it.has_input()) {
                break;
            }
        }
        came
    }

    #[inline]
    fn read_some(&mut self, index: usize, sink: &mut impl Sink) -> bool {
        let id = self.id(index);
        let link = &mut self.links[index];
        let input = match &mut link.connection {
            Connection::Open(socket) => link.stream.read(socket, id, sink),
            Connection::Paused(socket, partial) => {
                link::read_signal(socket, partial).map(|signal| {
                    self.events.extend(signal.map(|signal| (id, LinkEvent::Signal(signal))));
                    Input::Some(None)
                })
            }
            Connection::Unused | Connection::Connecting => return false,
        };
        match input {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
            Err(error) => self.on_connection_lost(index, error),
            Ok(Input::End) => self.on_connection_lost(index, "the peer closed it"),
            Ok(Input::Malformed) => {
                self.events.push_back((id, LinkEvent::Failed("it sent a damaged record".into())));
            }
            Ok(Input::Some(greeting)) => {
                if let Some(address) = greeting.as_deref().and_then(parse_address) {
                    link.address = Some(address);
                }
                if link.stream.outbox.unwritten() != 0 && !link.congested {
                    self.queue_flush(index);
                }
                self.note_use(index);
            }
        }
        true
    }

    fn poll_all(&mut self, sink: &mut impl Sink) -> bool {
        let mut ready = [EpollEvent::empty(); 16];
        let count = self.sockets.wait(&mut ready, PollTimeout::ZERO).unwrap_or(0);
        for event in &ready[..count] {
            if event.data() == CONNECTOR {
                self.serve_handshakes();
                continue;
            }
            if event.events().contains(EpollFlags::EPOLLOUT) {
                self.write(event.data() as usize);
            }
            if event.events() != EpollFlags::EPOLLOUT {
                self.read(event.data() as usize, sink);
            }
        }
        count != 0
    }

    #[inline]
    fn note_use(&mut self, index: usize) {
        self.streak =
            if self.last_used.replace(index) == Some(index) { self.streak + 1 } else { 0 };
    }

    fn queue_flush(&mut self, index: usize) {
        if !std::mem::replace(&mut self.links[index].flush_queued, true) {
            self.to_flush.push(index);
        }
    }

    #[inline]
    fn write_held_frames(&mut self) {
        self.flush_timer.set_holding(false);
        while let Some(index) = self.to_flush.pop() {
            self.links[index].flush_queued = false;
            self.write(index);
        }
    }

    /// Writes the frame that was just added, unless it is `small` and in a burst.
    #[inline]
    fn dispatch(&mut self, index: usize, small: bool) {
        self.note_use(index);
        let link = &mut self.links[index];
        if let Connection::Unused = link.connection {
            self.dial(index);
        } else if link.congested || link.stream.outbox.unwritten() == 0 {
            // The frame is written already, or will be when the socket has room.
        } else if !small || !link.should_hold(self.polls) {
            self.write(index);
        } else if !link.flush_queued {
            self.queue_flush(index);
            self.flush_timer.set_holding(true);
        }
    }
}

impl Rdma for Tcp {}

impl NetworkTransport for Tcp {
    fn abandon(&mut self, peer: PeerId) {
        let index = self.index_of(peer);
        self.replace_connection(index, Connection::Unused);
        (self.links[index].stream, self.links[index].is_closed) = (Default::default(), true);
    }

    #[inline(always)]
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            name: "tcp",
            eager_limit: self.eager_limit,
            rdma: RdmaOps::empty(),
            reads_after_send: true,
            needs_replay: true,
            poll_is_syscall: true,
            uses_device: false,
        }
    }

    fn watched(&self) -> Watched {
        Tcp::watched(self)
    }

    #[inline(always)]
    fn flush(&mut self) {
        if !self.to_flush.is_empty() {
            self.write_held_frames();
        }
    }

    #[cold]
    fn serve_handshakes(&mut self) {
        self.file_limit.ensure_spare(self.connector.as_fd(), self.me);
        for event in self.connector.poll() {
            match event {
                net::Event::Connected { peer, generation, stream } => {
                    self.on_connected(peer, generation, stream);
                }
                net::Event::Failed { peer, tried } => {
                    let index = self.index_of(peer);
                    if self.links[index].stream.may_close {
                        self.close_connection(index);
                    }
                    let why = match self.file_limit.explanation() {
                        Some(file_limit) => format!("{tried}; {file_limit}"),
                        None => format!(
                            "{tried}; check that host and the firewalls between, or set \
                             btl_tcp_if_include and btl_tcp_ports"
                        ),
                    };
                    self.events.push_back((self.id(index), LinkEvent::Failed(why)));
                }
            }
        }
    }

    #[inline(always)]
    fn index(&self, link: LinkId) -> Option<usize> {
        Some(self.numbering.index(link)).filter(|&index| index < self.links.len())
    }

    fn address(&self) -> &[u8] {
        &self.address
    }

    fn link(&self, peer: PeerId) -> Option<LinkId> {
        let index = *self.indices.get(&peer)?;
        self.links[index].address.is_some().then(|| self.id(index))
    }

    fn add(&mut self, peer: PeerId, address: &[u8]) -> Option<LinkId> {
        let address = parse_address(address)?;
        let index = self.index_of(peer);
        self.links[index].address = Some(address);
        Some(self.id(index))
    }

    fn devices(&self, index: usize) -> Vec<String> {
        self.links[index].socket().and_then(|socket| socket.interface()).into_iter().collect()
    }

    fn peer(&self, index: usize) -> (PeerId, Option<String>) {
        let link = &self.links[index];
        (link.peer, link.address.as_ref().map(|(host, _)| host.clone()))
    }

    fn connect(&mut self, index: usize) -> bool {
        if let Connection::Unused = self.links[index].connection {
            self.dial(index);
        }
        matches!(self.links[index].connection, Connection::Open(_))
    }

    #[inline]
    fn poll(&mut self, full: bool, sink: &mut impl Sink) -> bool {
        self.flush();
        self.polls += 1;
        let every = if self.streak < POLL_ALL_SELDOM { POLL_ALL_EVERY } else { POLL_ALL_SELDOM };
        match self.last_used {
            Some(index) if !full && self.polls & (every - 1) != 0 => self.read(index, sink),
            _ => self.poll_all(sink),
        }
    }

    #[inline]
    fn next_event(&mut self) -> Option<(LinkId, LinkEvent)> {
        self.events.pop_front()
    }

    #[inline(never)]
    fn send_short(&mut self, index: usize, key: FrameKey, payload: &Buffer) -> bool {
        let stream = &mut self.links[index].stream;
        let room = stream.outbox.has_room();
        if room {
            stream.push_short(key, payload);
            self.dispatch(index, true);
        }
        room
    }

    #[inline(never)]
    fn send(
        &mut self,
        index: usize,
        header: &Header,
        (payload, at): (&Buffer, usize),
        zero_copy: bool,
    ) -> Option<usize> {
        let Link { stream, connection, .. } = &mut self.links[index];
        if !stream.outbox.has_room() {
            return None;
        }
        let len = match connection {
            _ if zero_copy && payload.contiguous().is_some() => {
                stream.push_zero_copy(header, payload, at)
            }
            Connection::Open(socket) => stream.push(header, payload, at, Some(socket)),
            _ => stream.push(header, payload, at, None::<&mut Socket>),
        };
        self.dispatch(index, payload.len() <= super::WHOLE_PAYLOAD);
        Some(len)
    }

    fn traffic(&self) -> Vec<(PeerId, u64, u64)> {
        let counts = |it: &Link| (it.peer, it.stream.outbox.window.end(), it.stream.received());
        self.links.iter().map(counts).collect()
    }

    fn received(&mut self, index: usize) -> u64 {
        self.links[index].stream.received()
    }

    fn signal(&mut self, index: usize, signal: Signal) {
        if let Connection::Paused(socket, _) = &mut self.links[index].connection
            && let Err(error) = link::write_signal(socket, signal)
        {
            self.on_connection_lost(index, error);
        }
    }

    fn replay(&mut self, index: usize, number: u64) -> bool {
        let link = &mut self.links[index];
        if !link.stream.outbox.resume_at(number) {
            return false;
        }
        link.connection = match std::mem::replace(&mut link.connection, Connection::Connecting) {
            Connection::Paused(socket, _) => Connection::Open(socket),
            // The connection has broken again, and the next one will replay.
            other => other,
        };
        self.write(index);
        true
    }
}
