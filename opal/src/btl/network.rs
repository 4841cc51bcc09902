//! The network transports as one: which of them owns a link, and when they are polled.

use super::components::{each_open, find_open, with_link};
use super::failover::Standby;
use super::tcp::Tcp;
use super::transport::NetworkTransport;
use super::{Capabilities, Components, Kind, LinkEvent, LinkId, MESSAGE_OVERHEAD, Sink, Watched};
use crate::net::PeerId;

/// A network that has had no traffic for this many polls is cold. If there are shared-memory rings
/// to poll instead, it is then polled only once in `COLD_EVERY` polls.
pub(super) const WARM_POLLS: u32 = 2048;
const COLD_EVERY: u32 = 64;

/// A process that only sends polls after this many bytes. Each message counts for
/// `MESSAGE_OVERHEAD` more than its length.
const POLL_AFTER: usize = 256 << 10;

/// The network transports of one endpoint. The default has none.
#[derive(Default)]
pub struct Network {
    pub(super) open: Components,
    pub(super) standby: Standby,
    /// The polls since there last was traffic.
    quiet: u32,
    /// Whether the next poll must look at everything.
    full_poll: bool,
    sent_since_poll: usize,
}

impl Network {
    /// The network that these transports make up.
    pub fn new(open: Components) -> Self {
        let mut network = Self { open, ..Self::default() };
        network.enable_failover();
        network
    }

    /// Whether any transport is open.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        find_open!(&self.open, |_, _transport| Some(())).is_some()
    }

    /// Our opaque address on a transport, if that transport is open.
    pub fn address(&self, kind: Kind) -> Option<&[u8]> {
        find_open!(&self.open, |this, it| (this == kind).then(|| it.address()))
    }

    /// What the service thread must watch.
    pub fn watched(&self) -> Vec<Watched> {
        let mut all = Vec::new();
        each_open!(&self.open, |_, it| all.push(it.watched()));
        all
    }

    /// The transport that reaches the processes of other jobs, if it is open.
    pub fn inter_job(&self) -> Option<&Tcp> {
        self.open.tcp.as_deref()
    }

    /// The place of the transport that reaches other jobs. A job on one host fills it on first need.
    pub fn inter_job_mut(&mut self) -> &mut Option<Box<Tcp>> {
        &mut self.open.tcp
    }

    /// The first open transport that [uses a device](Capabilities::uses_device).
    fn on_device(&self) -> Option<Kind> {
        find_open!(&self.open, |kind, it| it.capabilities().uses_device.then_some(kind))
    }

    /// Whether any open transport uses a device.
    pub fn uses_device(&self) -> bool {
        self.on_device().is_some()
    }

    /// Forgets the transports that use devices, without closing them. In a restored process the
    /// devices are gone, and their library would wait for them.
    pub fn leak_devices(&mut self) {
        while let Some(kind) = self.on_device() {
            self.open.leak(kind);
        }
    }

    /// The link to `peer`, if its address is known.
    pub fn link(&self, peer: PeerId) -> Option<LinkId> {
        let serves = |kind| Some(kind) != self.standby_kind() || self.standby_serves(peer);
        find_open!(&self.open, |kind, it| it.link(peer).filter(|_| serves(kind)))
    }

    /// A link to the peer that published `address`, if that transport is open and can reach it.
    pub fn add(&mut self, kind: Kind, peer: PeerId, address: &[u8]) -> Option<LinkId> {
        let link =
            find_open!(&mut self.open, |this, it| (this == kind).then(|| it.add(peer, address)))??;
        if Some(kind) == self.standby_kind() {
            self.assign_to_standby(peer);
        }
        Some(link)
    }

    /// The capabilities of the transport that owns `link`, or `None` if it is not a network link.
    #[inline]
    pub fn capabilities(&self, link: LinkId) -> Option<Capabilities> {
        with_link!(&self.open, link, |it, _| it.capabilities())
    }

    /// The peer behind a link, and its host if that is known.
    pub fn peer(&self, link: LinkId) -> Option<(PeerId, Option<String>)> {
        with_link!(&self.open, link, |it, index| it.peer(index))
    }

    /// Our interface, or the ports of our devices, through which a link is connected now.
    pub fn devices(&self, link: LinkId) -> Vec<String> {
        with_link!(&self.open, link, |it, index| it.devices(index)).unwrap_or_default()
    }

    /// Each peer, with how much has been sent to it and received from it. Nothing is in flight on a
    /// link whose two ends agree on these counts.
    pub fn traffic(&self) -> Vec<(PeerId, u64, u64)> {
        let mut all = Vec::new();
        each_open!(&self.open, |_, it| all.extend(it.traffic()));
        all
    }

    /// Starts to connect a link that has not been used, and says whether it is open.
    pub fn connect(&mut self, link: LinkId) -> bool {
        with_link!(&mut self.open, link, |it, index| it.connect(index)).unwrap_or(true)
    }

    /// Gives a peer up for good, and aborts its transfers. No transport touches its buffers afterwards.
    pub fn abandon(&mut self, peer: PeerId) {
        each_open!(&mut self.open, |_, it| it.abandon(peer));
    }

    /// Keeps connections in the making from timing out, and delivers nothing.
    pub fn serve_handshakes(&mut self) {
        each_open!(&mut self.open, |_, it| it.serve_handshakes());
    }

    /// Whether a usual poll makes a system call.
    #[inline]
    pub fn poll_is_syscall(&self) -> bool {
        let is_polled = |kind| Some(kind) != self.standby_kind() || self.standby.in_use;
        let polled = find_open!(&self.open, |kind, it| {
            (it.capabilities().poll_is_syscall && is_polled(kind)).then_some(())
        });
        polled.is_some()
    }

    /// Has the next poll look at everything.
    #[inline]
    pub fn request_full_poll(&mut self) {
        self.full_poll = true;
    }

    /// Prepares a full poll by the service thread, which will then sleep on the descriptors.
    pub fn rearm(&mut self) {
        self.request_full_poll();
        each_open!(&mut self.open, |_, it| it.rearm());
    }

    /// Asks peers to send nothing that would not wake this process.
    pub fn prepare_to_sleep(&mut self) {
        each_open!(&mut self.open, |_, it| it.prepare_to_sleep());
    }

    #[inline]
    pub(super) fn poll(&mut self, has_rings: bool, sink: &mut impl Sink) -> Option<bool> {
        self.quiet = self.quiet.checked_add(1).unwrap_or(WARM_POLLS);
        let cold = self.quiet > WARM_POLLS && has_rings;
        if cold && !self.full_poll && !self.quiet.is_multiple_of(COLD_EVERY) {
            return None;
        }
        self.sent_since_poll = 0;
        let full = std::mem::take(&mut self.full_poll) || cold;
        let (standby, mut moved) = (self.standby_kind(), false);
        each_open!(&mut self.open, |kind, it| moved |=
            Some(kind) != standby && it.poll(full, sink));
        if moved | (standby.is_some() && self.poll_standby(full, sink)) {
            (self.quiet, moved) = (0, true);
        }
        Some(moved)
    }

    /// The next event of a link. Take them all after each poll.
    #[inline]
    pub fn next_event(&mut self) -> Option<(LinkId, LinkEvent)> {
        let (kind, needs_replay, (link, event)) = find_open!(&mut self.open, |kind, it| {
            it.next_event().map(|event| (kind, it.capabilities().needs_replay, event))
        })?;
        debug_assert!(needs_replay || !matches!(event, LinkEvent::Connected { .. }));
        self.standby.in_use |= matches!(event, LinkEvent::FailedOver(_));
        match Some(kind) == self.standby_kind() {
            true => Some((link, self.on_standby_event(link, event)?)),
            false => Some((link, event)),
        }
    }

    /// Sends the frames that are being held back to go together with later ones.
    #[inline(always)]
    pub fn flush(&mut self) {
        each_open!(&mut self.open, |_, it| it.flush());
    }

    #[inline]
    pub(super) fn should_poll(&mut self, len: usize) -> bool {
        let sent = self.sent_since_poll.saturating_add(len).saturating_add(MESSAGE_OVERHEAD);
        (self.sent_since_poll, self.quiet) = (sent, 0);
        let due = sent > POLL_AFTER + len;
        if due {
            (self.sent_since_poll, self.full_poll) = (0, true);
        }
        due
    }
}
