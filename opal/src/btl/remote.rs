//! What the transports over a network have in common: links that can break and be joined again.
//!
//! Such a link numbers what it sends and keeps it until the peer acknowledges it. Each new
//! connection starts paused. Its two ends trade one [`Signal`] each, and then replay from the last
//! number that the other received.

use super::{Frame, FrameKey, Header, LinkId};
use crate::buffer::Buffer;
use crate::net::PeerId;

/// What the protocol above says to its peer while a link is paused.
pub type Signal = [u64; 2];

/// News of a link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkEvent {
    /// It has a new connection, which is paused.
    Connected {
        /// The same at both ends, and greater than that of any earlier connection.
        epoch: u64,
        /// True at exactly one end.
        leads: bool,
    },
    /// The peer's signal on the present connection.
    Signal(Signal),
    /// No connection could be made in time, or the peer broke the protocol. This says why.
    Failed(String),
    /// The transfer with this token is over.
    Transferred(u32),
    /// The atomic operation with this token is over, and this is what the word held. `None` if the
    /// link broke, so that it is not known whether the operation was done.
    Fetched(u32, Option<u64>),
    /// It has a connection that needs no help, and frames may follow.
    Ready,
    /// Verbs does not reach the peer. Answer with [`Network::try_tcp`](super::Network::try_tcp).
    Unreachable,
    /// It has left verbs for TCP, with its frames still in order. The end that decided says why.
    FailedOver(Option<String>),
    /// The transfer with this token must be done again with frames, since its link has moved. No
    /// device will touch its memory any more.
    TransferAborted(u32),
}

/// The steps that bring a paused link back.
pub trait Reconnect {
    /// The number of the last thing received. Nothing more comes over the old connection.
    fn received(&mut self, link: LinkId) -> u64;

    /// Sends this end's signal.
    fn signal(&mut self, link: LinkId, signal: Signal);

    /// Goes on sending after `number`. False if the peer cannot have stopped there.
    fn replay(&mut self, link: LinkId, number: u64) -> bool;
}

/// Takes what arrives over a network. A frame whose payload is [streamed](super::Btl::stream), or
/// longer than [`WHOLE_PAYLOAD`](super::WHOLE_PAYLOAD), may come in pieces, each under its header.
pub trait Sink {
    /// Takes a frame.
    fn frame(&mut self, link: LinkId, frame: Frame<'_>);

    /// Where the next bytes of such a frame belong, if they may be put there directly.
    fn destination(&mut self, link: LinkId, header: &Header) -> Option<Buffer>;

    /// Notes that the first `len` bytes of that place have been filled.
    fn on_placed(&mut self, link: LinkId, header: &Header, len: usize);
}

/// One transport over a network. It knows its links by their indices.
pub(super) trait NetworkTransport {
    /// The index of `link`, if it is one of ours.
    fn index(&self, link: LinkId) -> Option<usize>;

    #[inline(always)]
    fn owning(&mut self, link: LinkId) -> Option<(usize, &mut Self)> {
        Some((self.index(link)?, self))
    }

    fn address(&self) -> &[u8];

    /// The link to `peer`, if its address is known.
    fn link(&self, peer: PeerId) -> Option<LinkId>;

    /// The link to the peer that published `address`, if we can use that.
    fn add(&mut self, peer: PeerId, address: &[u8]) -> Option<LinkId>;

    fn peer(&self, index: usize) -> (PeerId, Option<String>);

    /// Our interface, or the ports of our devices, through which a link is connected now.
    fn devices(&self, index: usize) -> Vec<String>;

    /// Starts to connect a link that has not been used, and says whether it is open.
    fn connect(&mut self, index: usize) -> bool;

    /// Delivers what has arrived, and says whether anything moved. Unless it is `thorough`, a poll
    /// may look only where traffic is likeliest.
    fn poll(&mut self, thorough: bool, sink: &mut impl Sink) -> bool;

    fn next_event(&mut self) -> Option<(LinkId, LinkEvent)>;

    fn send_short(&mut self, index: usize, key: FrameKey, payload: &Buffer) -> bool;

    /// Sends the fragment of a payload at an offset. With `lend` it need not be copied.
    fn send(
        &mut self,
        index: usize,
        header: &Header,
        payload: (&Buffer, usize),
        lend: bool,
    ) -> Option<usize>;

    /// Each peer, with how much has been sent to it and received from it.
    fn traffic(&self) -> Vec<(PeerId, u64, u64)>;

    fn received(&mut self, index: usize) -> u64;

    fn signal(&mut self, index: usize, signal: Signal);

    fn replay(&mut self, index: usize, number: u64) -> bool;
}
