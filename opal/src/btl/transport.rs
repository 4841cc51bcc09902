//! The interface of a network transport: what it declares, what it does, and the events of its links.
//!
//! A transport that [needs replay](Capabilities::needs_replay) numbers what it sends, and keeps it
//! until it has arrived. Each new connection of a link starts paused. Its two ends trade one
//! [`Signal`] each, and then send again whatever the other has not received.

use std::sync::Arc;

use super::tcp::FlushTimer;
use super::{Frame, FrameKey, Header, LinkId, Rdma, RdmaOps};
use crate::buffer::Buffer;
use crate::net::PeerId;
use crate::sys::poll::PollSet;
use crate::sys::registry::Held;

/// What a network transport declares about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Its name in the `btl` parameter.
    pub name: &'static str,
    /// The length of the longest message that should be sent without a rendezvous.
    pub eager_limit: usize,
    /// The RDMA operations that it offers. A link has [those](Rdma::rdma_ops) that both ends offer.
    pub rdma: RdmaOps,
    /// Whether it may go on reading a buffer after the call that was given the buffer has returned.
    pub reads_after_send: bool,
    /// Whether it reports [`LinkEvent::Connected`], and then needs the steps of [`Reconnect`].
    pub needs_replay: bool,
    /// Whether a poll makes a system call.
    pub poll_is_syscall: bool,
    /// Whether it has a device open, whose state a snapshot cannot hold.
    pub uses_device: bool,
}

/// What the service thread watches for one transport.
pub struct Watched {
    /// Readable while a poll has work.
    pub ready: Arc<Held<PollSet>>,
    /// The timer of a transport that holds small frames back to send them together.
    pub flush_timer: Option<Arc<FlushTimer>>,
}

/// What the protocol above sends to its peer while a link is paused.
pub type Signal = [u64; 2];

/// Something that has happened on a link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkEvent {
    /// The link has a new connection, which is paused.
    Connected {
        /// The same at both ends, and greater than that of any earlier connection.
        epoch: u64,
        /// True at exactly one end.
        leads: bool,
    },
    /// The peer's signal on the present connection.
    Signal(Signal),
    /// No connection could be made in time, or the peer broke the protocol. The text says why.
    Failed(String),
    /// The transfer with this token is over.
    Transferred(u32),
    /// The atomic operation with this token is over, and this is what the word held. `None` if the
    /// link broke, so that it is not known whether the operation was done.
    Fetched(u32, Option<u64>),
    /// The link has a connection that needs no replay from the layer above, and frames may follow.
    Ready,
    /// The peer does not answer. Call [`Network::try_fallback`](super::Network::try_fallback).
    Unreachable,
    /// The link has moved to the fallback transport, with its frames still in order. The end that
    /// decided on the move has the reason.
    FailedOver(Option<String>),
    /// The transfer with this token must be done again with frames, since its link has moved. No
    /// device will touch its memory any more.
    TransferAborted(u32),
}

/// The steps that resume a paused link.
pub trait Reconnect {
    /// How much has been received on the link. Nothing more comes over the old connection.
    fn received(&mut self, link: LinkId) -> u64;

    /// Sends this end's signal.
    fn signal(&mut self, link: LinkId, signal: Signal);

    /// Resumes sending after `number`, the peer's count. False if the peer cannot have that count.
    fn replay(&mut self, link: LinkId, number: u64) -> bool;
}

/// Takes what arrives over a network. A frame whose payload is [streamed](super::Btl::stream), or
/// longer than [`WHOLE_PAYLOAD`](super::WHOLE_PAYLOAD), may come in pieces, each under its header.
pub trait Sink {
    /// Takes a frame.
    fn frame(&mut self, link: LinkId, frame: Frame<'_>);

    /// Where the next bytes of a frame that comes in pieces belong, if they may be put there directly.
    fn destination(&mut self, _: LinkId, _: &Header) -> Option<Buffer> {
        None
    }

    /// Notes that this many bytes have been put at the start of the frame's destination.
    fn on_placed(&mut self, _: LinkId, _: &Header, _len: usize) {}
}

/// One network transport. It knows its links by their indices.
pub(super) trait NetworkTransport: Rdma {
    /// Inline this, so that the constant fields cost nothing.
    fn capabilities(&self) -> Capabilities;

    fn watched(&self) -> Watched;

    /// The index of `link`, if this transport owns it.
    fn index(&self, link: LinkId) -> Option<usize>;

    fn address(&self) -> &[u8];

    /// The link to `peer`, if its address is known.
    fn link(&self, peer: PeerId) -> Option<LinkId>;

    /// The link to the peer that published `address`, if this transport can use that address.
    fn add(&mut self, peer: PeerId, address: &[u8]) -> Option<LinkId>;

    fn peer(&self, index: usize) -> (PeerId, Option<String>);

    fn devices(&self, index: usize) -> Vec<String>;

    fn traffic(&self) -> Vec<(PeerId, u64, u64)>;

    fn connect(&mut self, index: usize) -> bool;

    fn abandon(&mut self, peer: PeerId);

    /// Delivers what has arrived, and says whether anything moved. Unless it is `full`, a poll may
    /// look only where traffic is likeliest.
    fn poll(&mut self, full: bool, sink: &mut impl Sink) -> bool;

    fn next_event(&mut self) -> Option<(LinkId, LinkEvent)>;

    fn send_short(&mut self, index: usize, key: FrameKey, payload: &Buffer) -> bool;

    /// Sends the fragment of a payload that starts at an offset, and returns its length. With
    /// `zero_copy`, the payload stays as it is until the peer answers, and need not be copied.
    fn send(
        &mut self,
        index: usize,
        header: &Header,
        payload: (&Buffer, usize),
        zero_copy: bool,
    ) -> Option<usize>;

    // The steps of `Reconnect`.
    fn received(&mut self, index: usize) -> u64;
    fn signal(&mut self, index: usize, signal: Signal);
    fn replay(&mut self, index: usize, number: u64) -> bool;

    // The methods of `Network` that only some transports have work for.
    fn flush(&mut self) {}
    fn serve_handshakes(&mut self) {}
    fn rearm(&mut self) {}
    fn prepare_to_sleep(&mut self) {}
}
