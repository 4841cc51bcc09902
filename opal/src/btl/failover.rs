//! TCP as the standby of verbs: when it is polled, which links it owns, and how its traffic is
//! divided between the layer above and the protocol in `openib::failover`.
//!
//! Where both transports are open, a peer has one link number, which both may know. The link
//! belongs to verbs until verbs hands it over. Until then TCP carries only the messages in which
//! the two ends agree on the move. This is the only part of `Network` that joins two transports.

use super::network::WARM_POLLS;
use super::openib::Openib;
use super::transport::NetworkTransport;
use super::{Components, Frame, Header, Kind, LinkEvent, LinkId, Network, Sink};
use crate::buffer::Buffer;
use crate::class::FastMap;
use crate::net::PeerId;

#[derive(Default)]
pub(super) struct Standby {
    /// The peers that were given to TCP from the start.
    peers: FastMap<PeerId, ()>,
    /// Whether TCP carries more than failover messages.
    pub in_use: bool,
    /// For how many more polls TCP is looked at every time, since a link may be about to move.
    alert: u32,
    polls: u32,
}

/// Takes what comes over TCP, and hands the failover messages to verbs.
struct Demux<'a, S> {
    openib: &'a mut Openib,
    sink: &'a mut S,
    in_use: &'a mut bool,
}

impl<S: Sink> Sink for Demux<'_, S> {
    #[inline]
    fn frame(&mut self, link: LinkId, frame: Frame<'_>) {
        match frame {
            Frame::Full(header, bytes) if header.kind == Header::FAILOVER => {
                self.openib.on_failover_message(link, &header, bytes, self.sink)
            }
            _ => {
                *self.in_use = true;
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

impl Network {
    /// The transport to which links fail over.
    pub const FALLBACK: Kind = Kind::Tcp;

    pub(super) fn enable_failover(&mut self) {
        if let Components { openib: Some(openib), tcp: Some(tcp), .. } = &mut self.open {
            openib.numbering().agree_with(&mut tcp.numbering);
            openib.allow_failover(false);
        }
    }

    /// A second verbs endpoint. If the links of `main` can fail over, this endpoint reports its own
    /// as [unreachable](LinkEvent::Unreachable), and must [abandon](Self::abandon) those that move.
    pub fn secondary(main: &Self, mut openib: Openib) -> Self {
        if main.open.tcp.is_some() {
            openib.allow_failover(true);
        }
        Self::new(Components { openib: Some(Box::new(openib)), ..Components::default() })
    }

    /// Tries an [unreachable](LinkEvent::Unreachable) peer at its address on the fallback
    /// transport. If the peer answers there and stays silent on verbs, its link moves.
    pub fn try_fallback(&mut self, peer: PeerId, address: &[u8]) {
        let Components { openib: Some(openib), tcp: Some(tcp), .. } = &mut self.open else {
            return;
        };
        let Some(link) = openib.link(peer) else { return };
        if tcp.add(peer, address).is_some() {
            self.standby.alert = WARM_POLLS;
            openib.probe(link);
            openib.send_failover_messages(tcp);
        } else {
            openib.on_tcp_failure(link);
        }
    }

    /// Has a link move because a secondary endpoint cannot reach its peer. False if the link is on
    /// the fallback transport already.
    pub fn force_failover(&mut self, link: LinkId) -> bool {
        self.open.openib.as_mut().is_some_and(|openib| openib.force_failover(link))
    }

    /// The transport that is not polled with the others, because it stands by.
    #[inline(always)]
    pub(super) fn standby_kind(&self) -> Option<Kind> {
        self.open.openib.is_some().then_some(Self::FALLBACK)
    }

    /// Whether a link that the standby has to `peer` may be sent on. That a rank of our job has
    /// called over TCP does not show that it will send there.
    pub(super) fn standby_serves(&self, peer: PeerId) -> bool {
        self.open.tcp.as_ref().is_some_and(|tcp| tcp.me.0 != peer.0)
            || self.standby.peers.contains_key(&peer)
    }

    pub(super) fn assign_to_standby(&mut self, peer: PeerId) {
        self.standby.peers.insert(peer, ());
        self.standby.in_use = true;
    }

    /// Polls TCP seldom, unless it is in use or a link may be about to move.
    #[inline]
    pub(super) fn poll_standby(&mut self, full: bool, sink: &mut impl Sink) -> bool {
        let Components { openib: Some(openib), tcp: Some(tcp), .. } = &mut self.open else {
            return false;
        };
        let Standby { in_use, alert, polls, .. } = &mut self.standby;
        *polls = polls.wrapping_add(1);
        let mut moved = false;
        if *in_use || full || *alert != 0 || polls.is_multiple_of(WARM_POLLS) {
            moved = tcp.poll(full, &mut Demux { openib, sink, in_use });
            *alert = if moved { WARM_POLLS } else { alert.saturating_sub(1) };
        }
        moved | (openib.has_failover_messages() && openib.send_failover_messages(tcp))
    }

    /// Resumes the standby's connections within the job. The layer above must not see their epochs,
    /// since it counts those of the link on verbs.
    #[cold]
    pub(super) fn on_standby_event(&mut self, link: LinkId, event: LinkEvent) -> Option<LinkEvent> {
        let (openib, tcp) = (self.open.openib.as_mut()?, self.open.tcp.as_mut()?);
        let index = tcp.index(link)?;
        if tcp.peer(index).0.0 != tcp.me.0 {
            self.standby.in_use = true;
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
}
