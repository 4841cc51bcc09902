//! The transports: links that carry frames to one peer each, reliably and in order.
//!
//! Nothing here blocks, calls progress or knows what a frame means. A send that finds no room says
//! so, and the caller tries again. Shared memory and the loopback are called directly. The network
//! transports are listed in `components`, implement the trait in `transport`, and are joined in
//! `network`.

mod components;
mod failover;
mod frame;
mod loopback;
mod network;
mod numbering;
pub mod openib;
mod rdma;
pub mod sm;
pub mod tcp;
mod transport;

use std::fs::File;
use std::io;

pub use components::{Components, Kind};
pub use frame::{Frame, FrameKey, Header, MESSAGE_OVERHEAD, SHORT_PAYLOAD, WHOLE_PAYLOAD};
pub use network::Network;
pub use numbering::{LinkOrder, Numbering};
pub use rdma::{Atomic, Direction, MemoryHandle, Rdma, RdmaOps, RemoteKey};
pub use transport::{Capabilities, LinkEvent, Reconnect, Signal, Sink, Watched};

use crate::buffer::Buffer;
use components::with_link;
use loopback::Loopback;
use sm::Sm;
use transport::NetworkTransport;

/// Names a link. The numbers are small, and stay the same if the transports are made anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(pub u32);

impl LinkId {
    /// No link. Every send on it finds no room.
    pub const NONE: Self = Self(0);
    /// The link from this process to itself.
    pub const LOOPBACK: Self = Self(1);

    /// The link to the process with this index: its index among those that share memory, or its
    /// rank if links are numbered [by rank](LinkOrder::ByRank).
    #[inline(always)]
    pub fn local(index: usize) -> Self {
        Self(index as u32 + 2)
    }

    /// The inverse of [`LinkId::local`]. For other links it is too large to be an index.
    #[inline(always)]
    fn local_index(self) -> usize {
        self.0.wrapping_sub(2) as usize
    }
}

/// The sending half of the transports, as the protocols above see it.
pub trait Btl: Rdma {
    /// Sends all of `payload`, at most [`SHORT_PAYLOAD`] bytes. False if there is no room.
    fn send_short(&mut self, link: LinkId, key: FrameKey, payload: &Buffer) -> bool;

    /// Sends `header` with the next fragment of `payload`, from `offset` on. Returns the
    /// fragment's length, which the transport chooses, or `None` if there is no room.
    fn send(
        &mut self,
        link: LinkId,
        header: &Header,
        payload: &Buffer,
        offset: usize,
    ) -> Option<usize>;

    /// Whether this link may go on reading a buffer after the call that gave it has returned.
    fn reads_after_send(&mut self, link: LinkId) -> bool;

    /// Sends the next fragment of a payload that stays as it is until the peer answers the last
    /// frame, so that the transport need not copy it.
    fn stream(
        &mut self,
        link: LinkId,
        header: &Header,
        payload: &Buffer,
        offset: usize,
    ) -> Option<usize>;

    /// Asks the peer to read what we send even if it is only sending, or stops asking.
    fn request_polling(&mut self, link: LinkId, calling: bool);

    /// Fills `into` from `address` in the peer, with no help from it. False if this link cannot.
    fn pull(&mut self, link: LinkId, address: u64, into: &Buffer) -> bool;

    /// Stores a buffer at an address that the peer has opened to us. False if this link cannot.
    ///
    /// # Safety
    /// The peer, which may be this process, must have opened that many bytes there to our writes.
    ///
    /// ```compile_fail,E0133
    /// use opal::{btl::{LinkId, Transports, Btl}, buffer::Buffer};
    /// Transports::default().push(LinkId::local(0), 0x1000, &Buffer::EMPTY);
    /// ```
    unsafe fn push(&mut self, _: LinkId, _address: u64, _: &Buffer) -> bool {
        false
    }

    /// Tells the peer whether frames for it are waiting for room.
    fn set_backlog(&mut self, link: LinkId, backlog: bool);
}

enum Route<'a> {
    Sm(&'a mut sm::Port),
    Loopback(&'a mut Loopback),
    Network(&'a mut Components),
}

/// Every transport of a process.
#[derive(Default)]
pub struct Transports {
    loopback: Loopback,
    sm: Sm,
    /// The links to other hosts.
    pub network: Network,
}

impl Transports {
    /// The loopback, shared memory through `sm`, and a network.
    pub fn new(sm: Sm, network: Network) -> Self {
        Self { loopback: Loopback::default(), sm, network }
    }

    /// The shared-memory transport. It has no ports if it is not in use.
    #[inline(always)]
    pub fn sm(&mut self) -> &mut Sm {
        &mut self.sm
    }

    /// The shared-memory port behind `link`, if it is such a link.
    #[inline(always)]
    pub fn port(&mut self, link: LinkId) -> Option<&mut sm::Port> {
        self.sm.port(link.local_index())
    }

    /// The shared-memory port behind `link`, if polls look at that port. Reading a ring that polls
    /// skip would leave its writer ringing the doorbell for every frame.
    #[inline(always)]
    pub fn watched_port(&mut self, link: LinkId) -> Option<&mut sm::Port> {
        self.port(link).filter(|port| port.watched)
    }

    #[inline(always)]
    fn route(&mut self, link: LinkId) -> Route<'_> {
        match self.sm.port(link.local_index()) {
            Some(port) => Route::Sm(port),
            None if link == LinkId::LOOPBACK => Route::Loopback(&mut self.loopback),
            None => Route::Network(&mut self.network.open),
        }
    }

    /// Hands over at most one frame of each link, and says whether there was any.
    ///
    /// One at a time lets a caller stop at the frame it wants, and leave the next where it is
    /// until a receive is ready for it.
    #[inline]
    pub fn poll(&mut self, mut deliver: impl FnMut(LinkId, Frame<'_>)) -> bool {
        let shared = self.sm.poll(
            #[inline(always)]
            |index, frame| deliver(LinkId::local(index), frame),
        );
        shared | self.loopback.poll(|frame| deliver(LinkId::LOOPBACK, frame))
    }

    /// Polls the network if it is its turn, and says whether anything moved. Follow this with
    /// [`Network::next_event`] and [`Network::flush`].
    #[inline]
    pub fn poll_network(&mut self, sink: &mut impl Sink) -> Option<bool> {
        self.network.poll(self.sm.has_peers(), sink)
    }

    /// Whether a process that is about to send `len` bytes on `link` should poll first. Otherwise a
    /// process that only sends, and always finds room, would never see its peer's flow control.
    #[inline]
    pub fn should_poll(&mut self, link: LinkId, len: usize) -> bool {
        match self.route(link) {
            Route::Sm(port) => port.is_poll_requested(),
            _ => self.network.should_poll(len),
        }
    }

    /// Passes `file`, or a notice that there is none, to the peer behind a shared-memory link. The
    /// label must not be zero. Fails with `WouldBlock` while the peer has no room.
    pub fn send_file(&mut self, link: LinkId, label: u64, file: Option<&File>) -> io::Result<()> {
        self.sm.send_file(link.local_index(), label, file)
    }

    /// The name of the transport that `link` belongs to.
    pub fn name_of(&mut self, link: LinkId) -> &'static str {
        match self.route(link) {
            Route::Sm(_) => "sm",
            Route::Loopback(_) => "self",
            Route::Network(_) => self.network.capabilities(link).map_or("none", |it| it.name),
        }
    }

    /// Asks the service thread of the peer behind `link` to make progress for it.
    pub fn wake_service_thread(&mut self, link: LinkId) {
        self.sm.wake_service_thread(link.local_index());
    }
}

impl Btl for Transports {
    #[inline(always)]
    fn send_short(&mut self, link: LinkId, key: FrameKey, payload: &Buffer) -> bool {
        match self.route(link) {
            Route::Sm(port) => port.refreshed(0).send_short(key, payload),
            Route::Loopback(loopback) => loopback.send_short(key, payload),
            Route::Network(open) => {
                with_link!(open, link, |it, at| it.send_short(at, key, payload)) == Some(true)
            }
        }
    }

    #[inline]
    fn send(
        &mut self,
        link: LinkId,
        header: &Header,
        payload: &Buffer,
        offset: usize,
    ) -> Option<usize> {
        match self.route(link) {
            Route::Sm(port) => port.refreshed(payload.len()).send(header, payload, offset),
            Route::Loopback(loopback) => loopback.send(header, payload, offset),
            Route::Network(open) => {
                with_link!(open, link, |it, at| it.send(at, header, (payload, offset), false))?
            }
        }
    }

    fn reads_after_send(&mut self, link: LinkId) -> bool {
        matches!(self.route(link), Route::Network(_))
            && self.network.capabilities(link).is_none_or(|it| it.reads_after_send)
    }

    #[inline]
    fn stream(
        &mut self,
        link: LinkId,
        header: &Header,
        payload: &Buffer,
        offset: usize,
    ) -> Option<usize> {
        match self.route(link) {
            Route::Network(open) => {
                with_link!(open, link, |it, at| it.send(at, header, (payload, offset), true))?
            }
            _ => self.send(link, header, payload, offset),
        }
    }

    fn request_polling(&mut self, link: LinkId, calling: bool) {
        if let Some(port) = self.port(link) {
            port.request_poll(calling);
        }
    }

    fn pull(&mut self, link: LinkId, address: u64, into: &Buffer) -> bool {
        self.sm.pull(link.local_index(), address, into)
    }

    unsafe fn push(&mut self, link: LinkId, address: u64, from: &Buffer) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.sm.push(link.local_index(), address, from) }
    }

    fn set_backlog(&mut self, link: LinkId, backlog: bool) {
        if let Some(port) = self.port(link) {
            port.set_backlog(backlog);
        }
    }
}

impl Reconnect for Transports {
    fn received(&mut self, link: LinkId) -> u64 {
        with_link!(&mut self.network.open, link, |it, index| it.received(index)).unwrap_or(0)
    }

    fn signal(&mut self, link: LinkId, signal: Signal) {
        with_link!(&mut self.network.open, link, |it, index| it.signal(index, signal));
    }

    fn replay(&mut self, link: LinkId, number: u64) -> bool {
        with_link!(&mut self.network.open, link, |it, index| it.replay(index, number)) == Some(true)
    }
}
