//! The protocol that moves a link to TCP when verbs cannot reach its peer. The link keeps its
//! number.
//!
//! The two ends exchange these messages as frames on their TCP link:
//!
//! 1. An end whose lanes have been down for a while sends `Probe`, and the other answers `Alive`. A
//!    peer that is only busy or stopped answers neither this nor a call, and so stays on verbs.
//! 2. If the lanes then stay down for as long again, it ends them, takes what its devices have
//!    received, and sends `Stopped`. An end that receives this does the same, whatever it has noticed.
//! 3. Now no device will touch either's memory. Each end sends the frames that it does not know to
//!    have arrived, under their numbers, and then `End`. What follows that belongs to TCP.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::receive;
use super::transport::Openib;
use crate::btl::tcp::Tcp;
use crate::btl::transport::NetworkTransport;
use crate::btl::{Header, LinkEvent, LinkId, RdmaOps, Sink};
use crate::buffer::Buffer;
use crate::class::FastMap;
use crate::net::PeerId;

/// For how long lanes are down before an end probes its peer, and again before it stops. With a
/// `connect_timeout`, a tenth of that is used instead. The connection manager repeats a call at
/// least once in this time.
const FAILOVER_DELAY: Duration = Duration::from_millis(1500);

/// After so many hosts in a row have been out of reach, no other is tried.
const MOST_HOSTS_LOST: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Message {
    /// Its payload is the sender's verbs address, which the peer may never have seen.
    Probe = 1,
    Alive,
    Stopped,
    /// Its words are the frame's number and length.
    Frame,
    /// Its word is how many frames there were in all.
    End,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Verbs,
    /// The layer above has been asked for the peer's TCP address.
    Probing,
    /// The peer has answered over TCP. The lanes are given up when they have been down for this
    /// long.
    Answered(Duration),
    /// We have stopped, and wait for the peer to do so.
    Stopped,
    /// Our frames are on their way.
    Replaying,
    Moved,
}

#[derive(Default)]
pub(super) struct Failover {
    stage: Stage,
    /// Whether the link moves without waiting for its lanes, because they are known not to work.
    is_forced: bool,
    /// Whether TCP has failed to reach the peer, so that only verbs is left.
    tcp_failed: bool,
    /// What went wrong, at the end that decided.
    why: Option<String>,
    outbox: VecDeque<(Header, Vec<u8>)>,
    /// How many bytes of the first queued message have been sent.
    sent: usize,
    /// The pieces that have come of a replayed frame.
    partial: Vec<u8>,
}

impl Failover {
    /// Whether TCP is still trying to reach the peer.
    pub fn is_probing(&self) -> bool {
        self.stage == Stage::Probing
    }

    /// Whether the lanes have been given up.
    pub fn has_stopped(&self) -> bool {
        matches!(self.stage, Stage::Stopped | Stage::Replaying | Stage::Moved)
    }
}

/// The failover state that all links of an endpoint share.
#[derive(Default)]
pub(super) struct Fallback {
    /// Whether this endpoint has no TCP of its own, and leaves the decision to the primary
    /// endpoint.
    is_secondary: bool,
    /// The links that have messages to send, and those that are due to give up their lanes.
    sending: Vec<usize>,
    stopping: Vec<usize>,
    /// The GIDs that could not be reached.
    lost: FastMap<[u8; 16], ()>,
    /// How many hosts could not be reached since a lane last came up.
    hosts_lost: u32,
}

impl Openib {
    /// From now on, a link that stays down is reported as [`LinkEvent::Unreachable`], and can be
    /// moved. A secondary endpoint only reports such a link, and is then told to abandon it.
    pub(in crate::btl) fn allow_failover(&mut self, is_secondary: bool) {
        self.fallback = Some(Fallback { is_secondary, ..Fallback::default() });
        // Nobody can tell whether a device did an atomic operation whose link has failed, so
        // atomics are left to the processors unless the user asks otherwise.
        if !self.config.flags_are_set {
            self.own.rdma_ops &= !RdmaOps::COHERENT.bits();
        }
    }

    fn failover_delay(&self) -> Duration {
        self.config.connect_timeout.map_or(FAILOVER_DELAY, |limit| limit / 10)
    }

    fn far_gids(&self, index: usize) -> Vec<[u8; 16]> {
        let link = &self.links[index];
        link.lanes.clone().map(|lane| link.address.rails[self.lanes[lane].theirs].gid).collect()
    }

    /// Whether a link that is needed should call its peer over verbs. If not, it is on its way to
    /// TCP.
    pub(super) fn is_worth_calling(&mut self, index: usize) -> bool {
        let failover = &self.links[index].failover;
        let Some(fallback) = self.fallback.as_ref().filter(|_| !failover.tcp_failed) else {
            return !failover.has_stopped();
        };
        if failover.has_stopped() || failover.is_forced {
            return false;
        }
        let is_up = |&other: &usize| self.links[other].current.is_some();
        let is_lost = fallback.hosts_lost >= MOST_HOSTS_LOST
            && !self.budget.holders().iter().any(is_up)
            || !fallback.lost.is_empty()
                && self.far_gids(index).iter().all(|gid| fallback.lost.contains_key(gid));
        if is_lost {
            self.skip_verbs(index);
        }
        !is_lost
    }

    /// Has a link move as soon as TCP is known to reach its peer.
    pub(super) fn skip_verbs(&mut self, index: usize) {
        let link = &mut self.links[index];
        if self.fallback.is_some() && !link.failover.tcp_failed && link.peer != self.me {
            link.failover.is_forced = true;
            self.advance_failover(index);
            self.set_timer(Some(Instant::now()));
        }
    }

    /// Has a link move to TCP because the secondary endpoint cannot reach its peer. False if
    /// verbs does not own the link.
    pub(in crate::btl) fn force_failover(&mut self, link: LinkId) -> bool {
        let Some(index) = self.index(link) else { return false };
        self.links[index].last_error = Some("the second endpoint has no answer".into());
        self.skip_verbs(index);
        true
    }

    /// Takes the step that is due for a link which is down or forced to move. Says whether the link
    /// is sure to move, and so must not be reported as lost.
    pub(super) fn advance_failover(&mut self, index: usize) -> bool {
        let (failover_delay, link) = (self.failover_delay(), &mut self.links[index]);
        let failover = &mut link.failover;
        let Some(fallback) = self.fallback.as_mut().filter(|_| link.peer != self.me) else {
            return false;
        };
        let is_past = |limit| failover.is_forced || link.down_for >= limit;
        match failover.stage {
            Stage::Verbs if !failover.tcp_failed => {
                if is_past(if fallback.is_secondary { 2 * failover_delay } else { failover_delay })
                {
                    failover.stage = Stage::Probing;
                    self.events.push_back((self.numbering.link(index), LinkEvent::Unreachable));
                }
                false
            }
            Stage::Verbs | Stage::Probing => false,
            Stage::Answered(limit) => {
                if is_past(limit) {
                    fallback.stopping.push(index);
                    self.needs_recovery = true;
                }
                true
            }
            Stage::Stopped | Stage::Replaying | Stage::Moved => true,
        }
    }

    /// Calls off a link's move because one of its lanes has come up, unless the move is forced.
    pub(super) fn cancel_failover(&mut self, index: usize) {
        let gids = self.far_gids(index);
        let (failover, Some(fallback)) = (&mut self.links[index].failover, &mut self.fallback)
        else {
            return;
        };
        gids.iter().for_each(|gid| _ = fallback.lost.remove(gid));
        fallback.hosts_lost = 0;
        if !failover.is_forced {
            failover.stage = Stage::Verbs;
            fallback.stopping.retain(|&other| other != index);
        }
    }

    /// Notes that TCP cannot reach the peer behind `link`. False if verbs has been given up too.
    pub(in crate::btl) fn on_tcp_failure(&mut self, link: LinkId) -> bool {
        let index = self.index(link).filter(|&index| !self.links[index].failover.has_stopped());
        let Some(index) = index else { return false };
        let was = std::mem::take(&mut self.links[index].failover);
        self.links[index].failover.tcp_failed = true;
        self.fallback.iter_mut().for_each(|it| it.stopping.retain(|&other| other != index));
        if was.is_forced {
            self.request_connection(index);
        }
        true
    }

    /// Asks the peer whether it is there, now that TCP has its address.
    pub(in crate::btl) fn probe(&mut self, link: LinkId) {
        if let Some(index) = self.index(link).filter(|&it| !self.links[it].failover.has_stopped()) {
            self.queue_message(index, Message::Probe, [0; 2], self.address().to_vec());
        }
    }

    fn queue_message(
        &mut self,
        index: usize,
        message: Message,
        [first, second]: [u64; 2],
        payload: Vec<u8>,
    ) {
        let (key, words) = ([message as u64, self.me.1], [first, second, 0]);
        let outbox = &mut self.links[index].failover.outbox;
        outbox.push_back((Header { kind: Header::FAILOVER, key, words }, payload));
        if let Some(fallback) = self.fallback.as_mut().filter(|_| outbox.len() == 1) {
            fallback.sending.push(index);
        }
    }

    /// Handles a failover message, or a piece of one, that came over TCP.
    #[cold]
    pub(in crate::btl) fn on_failover_message(
        &mut self,
        id: LinkId,
        header: &Header,
        bytes: &[u8],
        sink: &mut impl Sink,
    ) {
        let Header { key: [message, rank], words: [number, len, _], .. } = *header;
        let all = [Message::Probe, Message::Alive, Message::Stopped, Message::Frame, Message::End];
        let message = all.into_iter().find(|it| *it as u64 == message);
        let index = self.link_for(PeerId(self.me.0, rank), bytes);
        let (Some(message), Some(index)) =
            (message, index.filter(|&it| self.numbering.link(it) == id))
        else {
            return self.events.push_back((id, LinkEvent::Failed("it sent a damaged note".into())));
        };
        let (failover_delay, link) = (self.failover_delay(), &mut self.links[index]);
        let failover = &mut link.failover;
        match (message, failover.stage) {
            (Message::Probe, _) if !failover.has_stopped() => {
                self.queue_message(index, Message::Alive, [0; 2], Vec::new())
            }
            (Message::Alive, Stage::Probing) => {
                failover.stage = Stage::Answered(link.down_for + failover_delay);
                if failover.is_forced {
                    self.begin_failover(index, sink);
                }
            }
            (Message::Probe | Message::Alive, _)
            | (Message::Stopped, Stage::Replaying | Stage::Moved) => {}
            (Message::Stopped, _) => {
                self.stop(index, sink);
                self.replay_over_tcp(index);
            }
            (Message::Frame, _) => {
                failover.partial.extend_from_slice(bytes);
                if failover.partial.len() as u64 >= len {
                    link.rx.keep(number as u32, &std::mem::take(&mut failover.partial));
                    receive::deliver_early(link, id, sink);
                }
            }
            (Message::End, _) => {
                receive::deliver_early(link, id, sink);
                if link.rx.delivered.count() != number {
                    let why = "a failed device has lost messages that it had acknowledged";
                    self.events.push_back((id, LinkEvent::Failed(why.into())));
                }
            }
        }
    }

    /// Gives up the lanes of the links whose time has run out.
    pub(super) fn stop_overdue(&mut self, sink: &mut impl Sink) {
        while let Some(index) = self.fallback.as_mut().and_then(|it| it.stopping.pop()) {
            self.begin_failover(index, sink);
        }
    }

    fn begin_failover(&mut self, index: usize, sink: &mut impl Sink) {
        let (gids, link) = (self.far_gids(index), &self.links[index]);
        if link.failover.has_stopped() {
            return;
        }
        // A peer that has said that it is short of queue pairs can be reached.
        if let Some(fallback) = self.fallback.as_mut().filter(|_| !link.is_queued_at_peer) {
            let new = gids.into_iter().filter(|gid| fallback.lost.insert(*gid, ()).is_none());
            fallback.hosts_lost += u32::from(new.count() != 0);
        }
        self.links[index].failover.why = Some(self.describe_error(index));
        self.stop(index, sink);
    }

    fn stop(&mut self, index: usize, sink: &mut impl Sink) {
        if !self.links[index].failover.has_stopped() {
            self.end_lanes(index);
            self.drain(sink);
            self.queue_message(index, Message::Stopped, [0; 2], Vec::new());
        }
    }

    fn end_lanes(&mut self, index: usize) {
        self.links[index].failover.stage = Stage::Stopped;
        for connection in self.disconnect(index) {
            self.retire(connection);
        }
        self.admit();
        self.run_udcm(None);
    }

    fn replay_over_tcp(&mut self, index: usize) {
        self.links[index].failover.stage = Stage::Replaying;
        while let Some((number, frame)) = self.links[index].tx.window.take_restored() {
            self.queue_message(index, Message::Frame, [number, frame.len() as u64], frame);
        }
        self.queue_message(index, Message::End, [self.links[index].tx.window.end(), 0], Vec::new());
    }

    #[inline(always)]
    pub(in crate::btl) fn has_failover_messages(&self) -> bool {
        self.fallback.as_ref().is_some_and(|it| !it.sending.is_empty())
    }

    /// Sends the failover messages for which TCP has room, and says whether any went.
    #[cold]
    pub(in crate::btl) fn send_failover_messages(&mut self, tcp: &mut Tcp) -> bool {
        let mut sending = self.fallback.as_mut().map(|it| std::mem::take(&mut it.sending));
        let mut moved = false;
        sending.get_or_insert_default().retain(|&index| {
            let Some(at) = tcp.index(self.numbering.link(index)) else { return true };
            let failover = &mut self.links[index].failover;
            while let Some((header, bytes)) = failover.outbox.front() {
                let send = |all: &Buffer| tcp.send(at, header, (all, failover.sent), false);
                // SAFETY: the send copies the bytes before it returns.
                let Some(len) = (unsafe { Buffer::reading(bytes, send) }) else { return true };
                (failover.sent, moved) = (failover.sent + len, true);
                if failover.sent == bytes.len() {
                    failover.outbox.pop_front();
                    failover.sent = 0;
                }
            }
            if failover.stage == Stage::Replaying {
                self.hand_over(index);
            }
            false
        });
        self.fallback.iter_mut().zip(sending).for_each(|(it, left)| it.sending = left);
        moved
    }

    /// Gives up the link to `peer` for good, because it is lost or the primary endpoint's link has moved.
    pub(super) fn give_up(&mut self, peer: PeerId) {
        let index = self.indices.get(&peer).copied();
        if let Some(index) = index.filter(|&index| !self.links[index].failover.has_stopped()) {
            self.end_lanes(index);
            self.hand_over(index);
        }
    }

    /// Hands a link over to TCP, and reports its unfinished transfers as aborted.
    fn hand_over(&mut self, index: usize) {
        let (id, link) = (self.numbering.link(index), &mut self.links[index]);
        link.failover.stage = Stage::Moved;
        self.numbering.disown(index);
        tracing::info!("the link to rank {} has left verbs", link.peer.1);
        self.events.push_back((id, LinkEvent::FailedOver(link.failover.why.take())));
        for transfer in std::mem::take(&mut link.transfers) {
            let token = self.transfers.remove(transfer).token;
            self.report(index, LinkEvent::TransferAborted(token));
        }
    }
}
