//! The transports over a network, as one: which of them a link belongs to, and when they are polled.
//!
//! Where both are open, a peer has one link, which both may know. It belongs to verbs until that
//! lets it go, and until then TCP carries only the notes in which the two ends agree on that.

use super::openib::Openib;
use super::remote::NetworkTransport;
use super::tcp::Tcp;
use super::{Frame, Header, LinkEvent, LinkId, MESSAGE_OVERHEAD, Sink};
use crate::buffer::Buffer;
use crate::class::FastMap;
use crate::net::PeerId;

/// A network that has been silent for this many of its polls is polled less often, if there are
/// rings to poll instead: once in `COLD_EVERY` polls.
const WARM_POLLS: u32 = 2048;
const COLD_EVERY: u32 = 64;

/// A process that only sends looks for an answer after this many bytes, where each message counts
/// for `MESSAGE_OVERHEAD` more.
const LISTEN_EVERY: usize = 256 << 10;

/// A transport over a network, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// InfiniBand, RoCE or iWARP.
    Openib,
    /// Sockets.
    Tcp,
}

impl Kind {
    /// All of them, best first.
    pub const ALL: [Self; 2] = [Self::Openib, Self::Tcp];
}

/// Why an endpoint's address was not given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoAddress {
    /// The endpoint is not open.
    Closed,
    /// The address takes this many bytes.
    Needs(usize),
}

/// Evaluates `$body` with the transport of `$kind`, if that is open.
macro_rules! with_kind {
    ($network:expr, $kind:expr, |$transport:ident| $body:expr) => {
        match $kind {
            Kind::Openib => $network.openib.as_mut().map(|$transport| $body),
            Kind::Tcp => $network.tcp.as_mut().map(|$transport| $body),
        }
    };
}

/// Evaluates `$body` with the transport of `$link` and its index there, if it is on the network.
macro_rules! with_link {
    ($network:expr, $link:expr, |$transport:ident, $index:ident| $body:expr) => {
        if let Some(($index, $transport)) = $network.openib.as_mut().and_then(|c| c.owning($link)) {
            Some($body)
        } else if let Some(($index, $transport)) =
            $network.tcp.as_mut().and_then(|c| c.owning($link))
        {
            Some($body)
        } else {
            None
        }
    };
}
pub(super) use with_link;

/// Takes what comes over TCP beside verbs, and hands verbs its notes.
struct Sorter<'a, S> {
    openib: &'a mut Openib,
    sink: &'a mut S,
    uses_tcp: &'a mut bool,
}

impl<S: Sink> Sink for Sorter<'_, S> {
    #[inline]
    fn frame(&mut self, link: LinkId, frame: Frame<'_>) {
        match frame {
            Frame::Full(header, bytes) if header.kind == Header::FAILOVER => {
                self.openib.on_failover_message(link, &header, bytes, self.sink)
            }
            _ => {
                *self.uses_tcp = true;
                self.sink.frame(link, frame)
            }
        }
    }

    fn destination(&mut self, link: LinkId, header: &Header) -> Option<Buffer> {
        (header.kind != Header::FAILOVER).then(|| self.sink.destination(link, header))?
    }

    fn on_placed(&mut self, link: LinkId, header: &Header, len: usize) {
        self.sink.on_placed(link, header, len);
    }
}

/// The transports over a network. The default has none.
#[derive(Default)]
pub struct Network {
    /// Verbs, if it is open.
    pub openib: Option<Box<Openib>>,
    /// TCP, if it is open.
    pub tcp: Option<Box<Tcp>>,
    /// Beside verbs: the peers that have been given to TCP from the start, and whether it carries
    /// more than notes.
    tcp_peers: FastMap<PeerId, ()>,
    uses_tcp: bool,
    /// For how many more polls TCP is looked at every time, since a link may be about to move.
    alert: u32,
    polls: u32,
    /// The polls since there last was traffic.
    quiet: u32,
    /// Whether the next poll must look at everything.
    thorough: bool,
    /// What has been sent since the last poll.
    unheard: usize,
}

impl Network {
    /// The network that these make up.
    pub fn new(mut openib: Option<Openib>, mut tcp: Option<Tcp>) -> Self {
        if let (Some(openib), Some(tcp)) = (&mut openib, &mut tcp) {
            openib.numbering().agree_with(&mut tcp.numbering);
            openib.allow_failover(false);
        }
        Self { openib: openib.map(Box::new), tcp: tcp.map(Box::new), ..Self::default() }
    }

    /// A second verbs endpoint. If the links of `main` can move to TCP, it reports those of its own
    /// that are [silent](LinkEvent::Unreachable), and must [`abandon`](Network::abandon) those that move.
    pub fn secondary(main: &Self, mut openib: Openib) -> Self {
        if main.tcp.is_some() {
            openib.allow_failover(true);
        }
        Self::new(Some(openib), None)
    }

    /// Whether any transport is open.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.tcp.is_some() | self.openib.is_some()
    }

    /// Writes the opaque address of an endpoint to `out`, and returns its length.
    pub fn address(&mut self, kind: Kind, out: &mut [u8]) -> Result<usize, NoAddress> {
        let address = with_kind!(self, kind, |transport| transport.address());
        let address = address.ok_or(NoAddress::Closed)?;
        let out = out.get_mut(..address.len()).ok_or(NoAddress::Needs(address.len()))?;
        out.copy_from_slice(address);
        Ok(address.len())
    }

    /// The link to `peer`, if its address is known.
    pub fn link(&mut self, peer: PeerId) -> Option<LinkId> {
        let over_tcp = || self.tcp.as_ref()?.link(peer);
        let Some(openib) = &self.openib else { return over_tcp() };
        // That a rank has called over TCP does not show that it will send there.
        let is_tcp = || peer.0 != openib.job() || self.tcp_peers.contains_key(&peer);
        openib.link(peer).or_else(|| is_tcp().then(over_tcp)?)
    }

    /// A link to the peer that published `address`, if that transport is open and can reach it.
    pub fn add(&mut self, kind: Kind, peer: PeerId, address: &[u8]) -> Option<LinkId> {
        let link = with_kind!(self, kind, |transport| transport.add(peer, address)).flatten()?;
        if kind == Kind::Tcp && self.openib.is_some() {
            self.tcp_peers.insert(peer, ());
            self.uses_tcp = true;
        }
        Some(link)
    }

    /// Tries a [silent](LinkEvent::Unreachable) peer at its TCP address. If it answers there and stays
    /// silent on verbs, its link moves.
    pub fn try_tcp(&mut self, peer: PeerId, address: &[u8]) {
        let (Some(openib), Some(tcp)) = (&mut self.openib, &mut self.tcp) else { return };
        let Some(link) = openib.link(peer) else { return };
        if tcp.add(peer, address).is_some() {
            self.alert = WARM_POLLS;
            openib.probe(link);
            openib.send_failover_messages(tcp);
        } else {
            openib.on_tcp_failure(link);
        }
    }

    /// Has a link move to TCP, because a second endpoint cannot reach its peer.
    pub fn force_failover(&mut self, link: LinkId) {
        self.openib.iter_mut().for_each(|openib| openib.force_failover(link));
    }

    /// Has a second endpoint give up a peer whose main link has moved, and return its transfers.
    pub fn abandon(&mut self, peer: PeerId) {
        self.openib.iter_mut().for_each(|openib| openib.abandon(peer));
    }

    /// The transport that has a link.
    pub fn kind(&mut self, link: LinkId) -> Option<Kind> {
        Kind::ALL
            .into_iter()
            .find(|&kind| with_kind!(self, kind, |it| it.index(link)).flatten().is_some())
    }

    /// Who is behind a link, and on which host if that is known.
    pub fn peer(&mut self, link: LinkId) -> Option<(PeerId, Option<String>)> {
        with_link!(self, link, |transport, index| transport.peer(index))
    }

    /// Our interface, or the ports of our devices, through which a link is connected now.
    pub fn devices(&mut self, link: LinkId) -> Vec<String> {
        with_link!(self, link, |transport, index| transport.devices(index)).unwrap_or_default()
    }

    /// Each peer, with how much has been sent to it and received from it. Nothing is on its way
    /// over a link whose two ends agree.
    pub fn traffic(&mut self) -> Vec<(PeerId, u64, u64)> {
        let of = |kind| with_kind!(self, kind, |transport| transport.traffic());
        Kind::ALL.into_iter().filter_map(of).flatten().collect()
    }

    /// Starts to connect a link that has not been used, and says whether it is open.
    pub fn connect(&mut self, link: LinkId) -> bool {
        with_link!(self, link, |transport, index| transport.connect(index)).unwrap_or(true)
    }

    /// Keeps connections in the making from timing out, and delivers nothing.
    pub fn serve_handshakes(&mut self) {
        self.tcp.iter_mut().for_each(|tcp| tcp.serve_connector());
    }

    /// Whether a poll makes a system call.
    #[inline]
    pub fn polls_sockets(&self) -> bool {
        self.tcp.is_some() && (self.openib.is_none() || self.uses_tcp)
    }

    /// Has the next poll look at everything.
    #[inline]
    pub fn request_full_poll(&mut self) {
        self.thorough = true;
    }

    /// As [`Network::request_full_poll`], for the service thread, which will then sleep on the descriptors.
    pub fn rearm(&mut self) {
        self.request_full_poll();
        if let Some(openib) = &mut self.openib {
            openib.rearm();
        }
    }

    /// Asks peers to send nothing that would not wake this process.
    pub fn prepare_to_sleep(&mut self) {
        if let Some(openib) = &mut self.openib {
            openib.prepare_to_sleep();
        }
    }

    #[inline]
    pub(super) fn poll(&mut self, has_rings: bool, sink: &mut impl Sink) -> Option<bool> {
        self.quiet = self.quiet.checked_add(1).unwrap_or(WARM_POLLS);
        let cold = self.quiet > WARM_POLLS && has_rings;
        if cold && !self.thorough && !self.quiet.is_multiple_of(COLD_EVERY) {
            return None;
        }
        (self.unheard, self.polls) = (0, self.polls.wrapping_add(1));
        let thorough = std::mem::take(&mut self.thorough) || cold;
        let mut moved = self.openib.as_mut().is_some_and(|openib| openib.poll(thorough, sink));
        // Beside verbs, TCP is usually just the way out that nobody has needed.
        if (self.polls_sockets()
            || thorough
            || self.alert != 0
            || self.polls.is_multiple_of(WARM_POLLS))
            && let Some(tcp) = &mut self.tcp
        {
            moved |= match &mut self.openib {
                None => tcp.poll(thorough, sink),
                Some(openib) => {
                    let mut sorter = Sorter { openib, sink, uses_tcp: &mut self.uses_tcp };
                    let stirred = tcp.poll(thorough, &mut sorter);
                    self.alert = if stirred { WARM_POLLS } else { self.alert.saturating_sub(1) };
                    stirred
                }
            };
        }
        if let (Some(openib), Some(tcp)) = (&mut self.openib, &mut self.tcp)
            && openib.has_failover_messages()
        {
            moved |= openib.send_failover_messages(tcp);
        }
        if moved {
            self.quiet = 0;
        }
        Some(moved)
    }

    /// The next piece of news of a link. Take them all after each poll.
    #[inline]
    pub fn next_event(&mut self) -> Option<(LinkId, LinkEvent)> {
        let Some(openib) = &mut self.openib else { return self.tcp.as_mut()?.next_event() };
        if let Some(event) = openib.next_event() {
            self.uses_tcp |= matches!(event.1, LinkEvent::FailedOver(_));
            return Some(event);
        }
        let (link, event) = self.tcp.as_mut()?.next_event()?;
        self.sort_tcp_event(link, event).map(|event| (link, event))
    }

    /// The layer above recovers a link on the transport that has it, and counts its epochs. So beside
    /// verbs, the connections of TCP are joined here.
    #[cold]
    fn sort_tcp_event(&mut self, link: LinkId, event: LinkEvent) -> Option<LinkEvent> {
        let (openib, tcp) = (self.openib.as_mut()?, self.tcp.as_mut()?);
        let index = tcp.index(link)?;
        if tcp.peer(index).0.0 != openib.job() {
            self.uses_tcp = true;
            return Some(event);
        }
        match event {
            LinkEvent::Connected { epoch, .. } => {
                let received = tcp.received(index);
                tcp.signal(index, [epoch, received]);
            }
            LinkEvent::Signal([_, number]) if tcp.replay(index, number) => {}
            LinkEvent::Signal(_) => {
                return Some(LinkEvent::Failed("it asked for bytes that were never sent".into()));
            }
            LinkEvent::Failed(_) if openib.on_tcp_failure(link) => {}
            other => return Some(other),
        }
        Some(LinkEvent::Ready)
    }

    /// Sends the frames that wait for more to join them.
    #[inline(always)]
    pub fn flush(&mut self) {
        if let Some(tcp) = &mut self.tcp
            && tcp.is_holding()
        {
            tcp.release();
        }
    }

    #[inline]
    pub(super) fn should_poll(&mut self, len: usize) -> bool {
        self.unheard = self.unheard.saturating_add(len).saturating_add(MESSAGE_OVERHEAD);
        self.quiet = 0;
        let due = self.unheard > LISTEN_EVERY + len;
        if due {
            (self.unheard, self.thorough) = (0, true);
        }
        due
    }
}
