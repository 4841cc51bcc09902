//! Moving a link to TCP when verbs cannot reach its peer. The link keeps its number.
//!
//! The two ends talk in *notes*, which are frames on their TCP link:
//!
//! 1. An end whose lanes have been down for a while sends `Ask`, and the other answers `Here`. A peer
//!    that is only busy or stopped answers neither this nor a call, and so stays on verbs.
//! 2. If the lanes then stay down for as long again, it ends them, takes what its devices have
//!    received, and sends `Stopped`. An end that hears this does the same, whatever it has noticed.
//! 3. Now no device will touch either's memory. Each end sends the frames that it does not know to
//!    have arrived, under their numbers, and then `End`. What follows that belongs to TCP.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::receive;
use super::transport::Openib;
use crate::btl::remote::NetworkTransport;
use crate::btl::tcp::Tcp;
use crate::btl::{Header, LinkEvent, LinkId, RdmaOps, Sink};
use crate::buffer::Buffer;
use crate::class::FastMap;
use crate::net::PeerId;

/// For how long lanes are down before an end asks, and again before it stops, if there is no
/// `connect_timeout` to take a tenth of. The manager repeats a call at least once in that time.
const PATIENCE: Duration = Duration::from_millis(1500);

/// After so many hosts in a row have been out of reach, no other is tried.
const MOST_HOSTS_LOST: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Note {
    /// Its payload is the sender's verbs address, which the peer may never have seen.
    Ask = 1,
    Here,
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
    Asked,
    /// The peer is there. The lanes are given up when they have been down for this long.
    Answered(Duration),
    /// We have stopped, and wait for the peer to do so.
    Stopped,
    /// Our frames are on their way.
    Replaying,
    Moved,
}

/// One link's part.
#[derive(Default)]
pub(super) struct Failover {
    stage: Stage,
    /// Whether waiting for the lanes is known to be in vain.
    is_hopeless: bool,
    /// Whether TCP has failed to reach the peer, so that only verbs is left.
    is_barred: bool,
    /// What went wrong, at the end that decided.
    why: Option<String>,
    notes: VecDeque<(Header, Vec<u8>)>,
    /// How much of the first note has gone, and what has come of a frame.
    sent: usize,
    partial: Vec<u8>,
}

impl Failover {
    /// Whether TCP is still trying to reach the peer.
    pub fn is_asking(&self) -> bool {
        self.stage == Stage::Asked
    }

    /// Whether the lanes have been given up.
    pub fn has_stopped(&self) -> bool {
        matches!(self.stage, Stage::Stopped | Stage::Replaying | Stage::Moved)
    }
}

/// What a process needs in order to move links.
#[derive(Default)]
pub(super) struct Fallback {
    /// Whether this endpoint has no TCP of its own, and leaves it to another to decide.
    follows: bool,
    /// The links that have notes to send, and those that are to stop.
    telling: Vec<usize>,
    stopping: Vec<usize>,
    /// The GIDs that were out of reach, and of how many hosts since a lane last came up.
    lost: FastMap<[u8; 16], ()>,
    hosts_lost: u32,
}

impl Openib {
    /// From now on a link that stays down is reported as [`LinkEvent::Unreachable`], and can be moved. An
    /// endpoint that `follows` another only reports it, and is then told to [`Openib::abandon`] it.
    pub(in crate::btl) fn allow_failover(&mut self, follows: bool) {
        self.fallback = Some(Fallback { follows, ..Fallback::default() });
        // Nobody can tell whether a device did an atomic operation whose link has failed.
        if !self.config.flags_are_set {
            self.own.abilities &= !RdmaOps::COHERENT.bits();
        }
    }

    fn patience(&self) -> Duration {
        self.config.connect_timeout.map_or(PATIENCE, |limit| limit / 10)
    }

    fn far_gids(&self, index: usize) -> Vec<[u8; 16]> {
        let link = &self.links[index];
        link.lanes.clone().map(|lane| link.address.rails[self.lanes[lane].theirs].gid).collect()
    }

    /// Whether a link that we want should call its peer. If not, it is on its way to TCP.
    pub(super) fn is_worth_calling(&mut self, index: usize) -> bool {
        let failover = &self.links[index].failover;
        let Some(fallback) = self.fallback.as_ref().filter(|_| !failover.is_barred) else {
            return !failover.has_stopped();
        };
        if failover.has_stopped() || failover.is_hopeless {
            return false;
        }
        let is_up = |&other: &usize| self.links[other].current.is_some();
        let is_lost = fallback.hosts_lost >= MOST_HOSTS_LOST
            && !self.budget.holders().iter().any(is_up)
            || !fallback.lost.is_empty()
                && self.far_gids(index).iter().all(|gid| fallback.lost.contains_key(gid));
        if is_lost {
            self.despair(index);
        }
        !is_lost
    }

    /// Has a link move as soon as TCP is known to reach its peer.
    pub(super) fn despair(&mut self, index: usize) {
        let link = &mut self.links[index];
        if self.fallback.is_some() && !link.failover.is_barred && link.peer != self.me {
            link.failover.is_hopeless = true;
            self.weigh(index);
            self.set_timer(Some(Instant::now()));
        }
    }

    /// As [`Openib::despair`], because the endpoint that follows this one has lost the peer.
    pub(in crate::btl) fn give_up(&mut self, link: LinkId) {
        if let Some(index) = self.index(link) {
            self.links[index].trouble = Some("the second endpoint has no answer".into());
            self.despair(index);
        }
    }

    /// Takes the step that is due for a link which is down or hopeless. Says whether it is sure to
    /// move, and so must not be reported as lost.
    pub(super) fn weigh(&mut self, index: usize) -> bool {
        let (patience, link) = (self.patience(), &mut self.links[index]);
        let failover = &mut link.failover;
        let Some(fallback) = self.fallback.as_mut().filter(|_| link.peer != self.me) else {
            return false;
        };
        let is_past = |limit| failover.is_hopeless || link.down_for >= limit;
        match failover.stage {
            Stage::Verbs if !failover.is_barred => {
                if is_past(if fallback.follows { 2 * patience } else { patience }) {
                    failover.stage = Stage::Asked;
                    self.events.push_back((self.numbering.link(index), LinkEvent::Unreachable));
                }
                false
            }
            Stage::Verbs | Stage::Asked => false,
            Stage::Answered(limit) => {
                if is_past(limit) {
                    fallback.stopping.push(index);
                    self.is_troubled = true;
                }
                true
            }
            Stage::Stopped | Stage::Replaying | Stage::Moved => true,
        }
    }

    /// A lane of a link has come up.
    pub(super) fn reassure(&mut self, index: usize) {
        let gids = self.far_gids(index);
        let (failover, Some(fallback)) = (&mut self.links[index].failover, &mut self.fallback)
        else {
            return;
        };
        gids.iter().for_each(|gid| _ = fallback.lost.remove(gid));
        fallback.hosts_lost = 0;
        if !failover.is_hopeless {
            failover.stage = Stage::Verbs;
            fallback.stopping.retain(|&other| other != index);
        }
    }

    /// Notes that TCP cannot reach the peer behind `link`. False if nothing else can either.
    pub(in crate::btl) fn bear_loss_of_tcp(&mut self, link: LinkId) -> bool {
        let index = self.index(link).filter(|&index| !self.links[index].failover.has_stopped());
        let Some(index) = index else { return false };
        let was = std::mem::take(&mut self.links[index].failover);
        self.links[index].failover.is_barred = true;
        self.fallback.iter_mut().for_each(|it| it.stopping.retain(|&other| other != index));
        if was.is_hopeless {
            self.want(index);
        }
        true
    }

    /// Asks the peer whether it is there, now that TCP has its address.
    pub(in crate::btl) fn ask(&mut self, link: LinkId) {
        if let Some(index) = self.index(link).filter(|&it| !self.links[it].failover.has_stopped()) {
            self.say(index, Note::Ask, [0; 2], self.address().to_vec());
        }
    }

    fn say(&mut self, index: usize, note: Note, [first, second]: [u64; 2], payload: Vec<u8>) {
        let (key, words) = ([note as u64, self.me.1], [first, second, 0]);
        let notes = &mut self.links[index].failover.notes;
        notes.push_back((Header { kind: Header::NOTE, key, words }, payload));
        if let Some(fallback) = self.fallback.as_mut().filter(|_| notes.len() == 1) {
            fallback.telling.push(index);
        }
    }

    /// Takes a note, or a piece of one, that came over TCP.
    #[cold]
    pub(in crate::btl) fn hear(
        &mut self,
        id: LinkId,
        header: &Header,
        bytes: &[u8],
        sink: &mut impl Sink,
    ) {
        let Header { key: [note, rank], words: [number, len, _], .. } = *header;
        let all = [Note::Ask, Note::Here, Note::Stopped, Note::Frame, Note::End];
        let note = all.into_iter().find(|it| *it as u64 == note);
        let index = self.link_for(PeerId(self.me.0, rank), bytes);
        let (Some(note), Some(index)) = (note, index.filter(|&it| self.numbering.link(it) == id))
        else {
            return self.events.push_back((id, LinkEvent::Failed("it sent a damaged note".into())));
        };
        let (patience, link) = (self.patience(), &mut self.links[index]);
        let failover = &mut link.failover;
        match (note, failover.stage) {
            (Note::Ask, _) if !failover.has_stopped() => {
                self.say(index, Note::Here, [0; 2], Vec::new())
            }
            (Note::Here, Stage::Asked) => {
                failover.stage = Stage::Answered(link.down_for + patience);
                if failover.is_hopeless {
                    self.decide(index, sink);
                }
            }
            (Note::Ask | Note::Here, _) | (Note::Stopped, Stage::Replaying | Stage::Moved) => {}
            (Note::Stopped, _) => {
                self.stop(index, sink);
                self.replay_over_tcp(index);
            }
            (Note::Frame, _) => {
                failover.partial.extend_from_slice(bytes);
                if failover.partial.len() as u64 >= len {
                    link.arrivals.keep(number as u32, &std::mem::take(&mut failover.partial));
                    receive::deliver_early(link, id, sink);
                }
            }
            (Note::End, _) => {
                receive::deliver_early(link, id, sink);
                if link.arrivals.delivered.count() != number {
                    let why = "a failed device has lost messages that it had acknowledged";
                    self.events.push_back((id, LinkEvent::Failed(why.into())));
                }
            }
        }
    }

    /// Gives up the lanes of the links whose time has run out.
    pub(super) fn stop_overdue(&mut self, sink: &mut impl Sink) {
        while let Some(index) = self.fallback.as_mut().and_then(|it| it.stopping.pop()) {
            self.decide(index, sink);
        }
    }

    fn decide(&mut self, index: usize, sink: &mut impl Sink) {
        let (gids, link) = (self.far_gids(index), &self.links[index]);
        if link.failover.has_stopped() {
            return;
        }
        // A peer that has said that it is short of queue pairs can be reached.
        if let Some(fallback) = self.fallback.as_mut().filter(|_| !link.is_queued_at_peer) {
            let new = gids.into_iter().filter(|gid| fallback.lost.insert(*gid, ()).is_none());
            fallback.hosts_lost += u32::from(new.count() != 0);
        }
        self.links[index].failover.why = Some(self.describe_trouble(index));
        self.stop(index, sink);
    }

    fn stop(&mut self, index: usize, sink: &mut impl Sink) {
        if !self.links[index].failover.has_stopped() {
            self.end_lanes(index);
            self.drain(sink);
            self.say(index, Note::Stopped, [0; 2], Vec::new());
        }
    }

    fn end_lanes(&mut self, index: usize) {
        self.links[index].failover.stage = Stage::Stopped;
        for connection in self.disconnect(index) {
            self.bury(connection);
        }
        self.admit();
        self.obey(None);
    }

    fn replay_over_tcp(&mut self, index: usize) {
        self.links[index].failover.stage = Stage::Replaying;
        while let Some((number, frame)) = self.links[index].departures.window.take_restored() {
            self.say(index, Note::Frame, [number, frame.len() as u64], frame);
        }
        self.say(index, Note::End, [self.links[index].departures.window.end(), 0], Vec::new());
    }

    /// Whether [`Openib::send_notes`] has work.
    #[inline(always)]
    pub(in crate::btl) fn has_notes(&self) -> bool {
        self.fallback.as_ref().is_some_and(|it| !it.telling.is_empty())
    }

    /// Sends the notes for which there is room, and says whether there were any.
    #[cold]
    pub(in crate::btl) fn send_notes(&mut self, tcp: &mut Tcp) -> bool {
        let mut telling = self.fallback.as_mut().map(|it| std::mem::take(&mut it.telling));
        let mut moved = false;
        telling.get_or_insert_default().retain(|&index| {
            let Some(at) = tcp.index(self.numbering.link(index)) else { return true };
            let failover = &mut self.links[index].failover;
            while let Some((header, bytes)) = failover.notes.front() {
                let send = |all: &Buffer| tcp.send(at, header, (all, failover.sent), false);
                // SAFETY: the send copies the bytes before it returns.
                let Some(len) = (unsafe { Buffer::reading(bytes, send) }) else { return true };
                (failover.sent, moved) = (failover.sent + len, true);
                if failover.sent == bytes.len() {
                    failover.notes.pop_front();
                    failover.sent = 0;
                }
            }
            if failover.stage == Stage::Replaying {
                self.let_go(index);
            }
            false
        });
        self.fallback.iter_mut().zip(telling).for_each(|(it, left)| it.telling = left);
        moved
    }

    /// Gives up the link to `peer` for good, since that of the endpoint which we follow has moved.
    pub(in crate::btl) fn abandon(&mut self, peer: PeerId) {
        let index = self.indices.get(&peer).copied();
        if let Some(index) = index.filter(|&index| !self.links[index].failover.has_stopped()) {
            self.end_lanes(index);
            self.let_go(index);
        }
    }

    /// From now on the link is not ours, and its transfers go back to those who started them.
    fn let_go(&mut self, index: usize) {
        let (id, link) = (self.numbering.link(index), &mut self.links[index]);
        link.failover.stage = Stage::Moved;
        self.numbering.disown(index);
        tracing::info!("the link to rank {} has left verbs", link.peer.1);
        self.events.push_back((id, LinkEvent::FailedOver(link.failover.why.take())));
        for transfer in std::mem::take(&mut link.transfers) {
            self.events
                .push_back((id, LinkEvent::TransferAborted(self.transfers.remove(transfer).token)));
        }
    }
}
