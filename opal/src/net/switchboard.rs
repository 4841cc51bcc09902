//! Decides which connections are made, kept and dropped. Events and time go in, and actions come
//! out; it owns no socket or clock.
//!
//! Of two peers the lower is the *judge*: it gives each connection that it adopts the next
//! generation, and the other adopts any generation above its newest. The ends converge because
//! - the judge adopts every connection that the other proves, for that one may know of a failure
//!   that the judge has not seen;
//! - adopting a connection cancels one's own dial, unless that has sent its proof, in which case
//!   the judge may have adopted it already;
//! - so neither end drops the judge's newest connection, and only a real failure makes another.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use super::dial::{Dial, LineId};
use super::handshake::{Handshake, Heard};
use super::{Cipher, Forged, PeerId};

/// The most callers that may be yet to say hello. Beyond it the oldest is dropped.
pub(super) const UNKNOWN_LIMIT: usize = 128;
/// The most callers that may owe a proof. Beyond it new ones wait in the kernel's queue, until the
/// oldest has had its `GRACE`.
pub(super) const GREETED_LIMIT: usize = 256;
/// How long a caller is safe from being dropped for want of descriptors or room for its proof.
const GRACE: Duration = Duration::from_millis(250);
/// The most dials under way. When all ranks call all others, more would only make each take longer,
/// until they ran out of patience.
pub(super) const DIAL_LIMIT: usize = 16;
/// The longest that one handshake may take, however great the patience.
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Connect, and then report `established` or `broken`.
    Open(LineId, SocketAddr),
    Send(LineId, Vec<u8>),
    Close(LineId),
    /// Hand the line to the user, with its [cipher](Switchboard::take_cipher).
    Adopt {
        line: LineId,
        peer: PeerId,
        generation: u64,
    },
    Fail {
        peer: PeerId,
        tried: String,
    },
}

#[derive(Clone, Copy)]
enum Role {
    Connecting(PeerId),
    Calling(PeerId),
    Unknown,
    Greeted(PeerId),
}

struct Line {
    role: Role,
    since: Duration,
    handshake: Handshake,
}

impl Line {
    /// What to tell the user if nothing more is heard.
    fn silence(&self) -> &'static str {
        match self.role {
            Role::Connecting(_) => "no answer; a firewall may be dropping this port",
            _ => "connected, but the handshake got no answer",
        }
    }
}

pub(super) struct Switchboard {
    key: [u8; 16],
    /// What callers of other jobs must prove, and what we must prove to peers of other jobs.
    pub guest_key: Option<[u8; 16]>,
    pub peer_keys: BTreeMap<PeerId, [u8; 16]>,
    /// Whether a dial goes on once every address has failed.
    pub retries: bool,
    /// Whether connections are encrypted even if the other end does not ask for it.
    pub encrypts: bool,
    me: PeerId,
    patience: Duration,
    now: Duration,
    next_line: LineId,
    lines: BTreeMap<LineId, Line>,
    unknown: BTreeSet<LineId>,
    greeted: BTreeSet<LineId>,
    dials: BTreeMap<PeerId, Dial>,
    /// Dials that have not begun, each with its addresses and the generation that it is to follow.
    waiting: VecDeque<(PeerId, Vec<SocketAddr>, u64)>,
    newest: BTreeMap<PeerId, u64>,
    actions: VecDeque<Action>,
    /// Those of the encrypted lines that `actions` is to hand over.
    ciphers: BTreeMap<LineId, Cipher>,
}

impl Switchboard {
    pub fn new(key: [u8; 16], me: PeerId, patience: Duration) -> Self {
        Self {
            key,
            guest_key: None,
            peer_keys: BTreeMap::new(),
            retries: true,
            encrypts: true,
            me,
            patience,
            now: Duration::ZERO,
            next_line: 0,
            lines: BTreeMap::new(),
            unknown: BTreeSet::new(),
            greeted: BTreeSet::new(),
            dials: BTreeMap::new(),
            waiting: VecDeque::new(),
            newest: BTreeMap::new(),
            actions: VecDeque::new(),
            ciphers: BTreeMap::new(),
        }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// The cipher of a line that has been adopted, if it is encrypted.
    pub fn take_cipher(&mut self, line: LineId) -> Option<Cipher> {
        self.ciphers.remove(&line)
    }

    /// Sets the time of the events that follow.
    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    /// When [`tick`](Self::tick) next has something to do.
    pub fn due(&self) -> Option<Duration> {
        let oldest = self.lines.values().next().map(|line| line.since + self.line_limit());
        let turn = self.waiting.front().filter(|_| self.dials.len() < DIAL_LIMIT).map(|_| self.now);
        self.dials.values().map(Dial::due).chain(oldest).chain(turn).min()
    }

    /// Gives up on what has taken too long, and starts the attempts that are due.
    pub fn tick(&mut self) {
        while let Some((&id, line)) = self.lines.first_key_value()
            && line.since + self.line_limit() <= self.now
        {
            self.broken(id, line.silence());
        }
        let due = self.dials.iter().filter(|(_, dial)| dial.due() <= self.now);
        for peer in due.map(|(&peer, _)| peer).collect::<Vec<_>>() {
            self.pursue(peer);
        }
        while self.dials.len() < DIAL_LIMIT
            && let Some((peer, addresses, after)) = self.waiting.pop_front()
        {
            self.dial(peer, &addresses, after);
        }
    }

    /// The user wants a connection newer than `after`.
    pub fn dial(&mut self, peer: PeerId, addresses: &[SocketAddr], after: u64) {
        if self.newest(peer) > after {
            return;
        }
        self.newest.insert(peer, after);
        if let Some(dial) = self.dials.get_mut(&peer) {
            if after > dial.after {
                (dial.after, dial.deadline) = (after, self.now + self.patience);
            }
        } else if self.dials.len() >= DIAL_LIMIT {
            self.waiting.push_back((peer, addresses.to_vec(), after));
        } else {
            self.dials.insert(peer, Dial::new(addresses, after, self.now, self.patience));
            self.pursue(peer);
        }
    }

    /// Whether another caller may be accepted now. Drops one that is overdue to make room.
    pub fn admits(&mut self) -> bool {
        self.greeted.len() < GREETED_LIMIT || self.evict(self.greeted.first().copied())
    }

    /// Frees a descriptor by dropping an overdue caller, if there is one.
    pub fn shed(&mut self) -> bool {
        self.evict(self.unknown.first().copied()) || self.evict(self.greeted.first().copied())
    }

    /// Someone has connected to us.
    pub fn accepted(&mut self) -> LineId {
        if self.unknown.len() >= UNKNOWN_LIMIT
            && let Some(&oldest) = self.unknown.first()
        {
            self.close(oldest);
        }
        let id = self.add_line(Role::Unknown);
        self.unknown.insert(id);
        id
    }

    /// A line that we opened has connected.
    pub fn established(&mut self, id: LineId) {
        if let Some(line) = self.lines.get_mut(&id)
            && let Role::Connecting(peer) = line.role
        {
            line.role = Role::Calling(peer);
            self.actions.push_back(Action::Send(id, line.handshake.hello(peer)));
        }
    }

    /// How many bytes may be read from a line.
    pub fn wanted(&self, id: LineId) -> usize {
        self.lines.get(&id).map_or(0, |line| line.handshake.wanted())
    }

    pub fn received(&mut self, id: LineId, bytes: &[u8]) {
        let Some(line) = self.lines.get_mut(&id) else { return };
        match (line.handshake.receive(bytes), line.role) {
            (Ok(None), _) => {}
            (Ok(Some(Heard::Hello(peer))), Role::Unknown) => {
                line.role = Role::Greeted(peer);
                self.unknown.remove(&id);
                self.greeted.insert(id);
                self.answer(id, self.newest(peer));
            }
            (Ok(Some(Heard::Challenge(known))), Role::Calling(peer))
            | (Ok(Some(Heard::Proof(known))), Role::Greeted(peer))
                if self.me < peer =>
            {
                // The other end knows of more generations than we do if we were opened anew.
                let generation = self.newest(peer).max(known).saturating_add(1);
                self.answer(id, generation);
                self.adopt(id, peer, generation);
            }
            (Ok(Some(Heard::Challenge(_))), Role::Calling(peer)) => {
                let losers = self.dials.get_mut(&peer).map(|dial| dial.prove(id));
                losers.into_iter().flatten().for_each(|loser| self.close(loser));
                self.answer(id, self.newest(peer));
            }
            (Ok(Some(Heard::Verdict(generation))), Role::Calling(peer))
            | (Ok(Some(Heard::Proof(generation))), Role::Greeted(peer)) => {
                if generation > self.newest(peer) {
                    self.adopt(id, peer, generation);
                } else {
                    self.broken(id, "replaced by a newer connection");
                }
            }
            (Err(Forged) | Ok(Some(_)), _) => self.broken(id, "another program answered"),
        }
    }

    /// A line has failed.
    pub fn broken(&mut self, id: LineId, why: &str) {
        let role = self.lines.get(&id).map(|line| line.role);
        self.close(id);
        if let Some(Role::Connecting(peer) | Role::Calling(peer)) = role
            && let Some(dial) = self.dials.get_mut(&peer)
        {
            dial.fail(id, why, self.now);
            if !self.retries && dial.is_exhausted() {
                dial.deadline = self.now;
            }
            self.end_dial_if_met(peer);
        }
    }

    fn newest(&self, peer: PeerId) -> u64 {
        self.newest.get(&peer).copied().unwrap_or(0)
    }

    /// Short enough that a dial outlives a line on which nothing more will come.
    fn line_limit(&self) -> Duration {
        HANDSHAKE_LIMIT.min(self.patience / 2)
    }

    fn pursue(&mut self, peer: PeerId) {
        let Some(mut dial) = self.dials.remove(&peer) else { return };
        if dial.deadline <= self.now || !self.retries && dial.is_exhausted() {
            let tried = dial.report(|id| self.lines.get(&id).map_or("closed", Line::silence));
            dial.lines().for_each(|id| self.close(id));
            if self.newest(peer) <= dial.after {
                self.actions.push_back(Action::Fail { peer, tried });
            }
            return;
        }
        while let Some(address) = dial.start(self.next_line, self.now) {
            let id = self.add_line(Role::Connecting(peer));
            self.actions.push_back(Action::Open(id, address));
        }
        self.dials.insert(peer, dial);
    }

    fn add_line(&mut self, role: Role) -> LineId {
        let id = self.next_line;
        self.next_line += 1;
        let key = match role {
            Role::Connecting(peer) => *self.peer_keys.get(&peer).unwrap_or(&self.key),
            _ => self.key,
        };
        let handshake = Handshake::new(key, self.me, self.encrypts).with_guests(self.guest_key);
        self.lines.insert(id, Line { role, since: self.now, handshake });
        id
    }

    fn answer(&mut self, id: LineId, generation: u64) {
        if let Some(line) = self.lines.get_mut(&id) {
            self.actions.push_back(Action::Send(id, line.handshake.answer(generation)));
        }
    }

    fn adopt(&mut self, line: LineId, peer: PeerId, generation: u64) {
        let cipher = self.forget(line).and_then(|line| line.handshake.finish());
        self.ciphers.extend(cipher.map(|cipher| (line, cipher)));
        self.newest.insert(peer, generation);
        self.actions.push_back(Action::Adopt { line, peer, generation });
        if self.dials.get(&peer).is_some_and(|dial| dial.lines().any(|ours| ours == line)) {
            self.end_dial(peer);
        } else {
            self.end_dial_if_met(peer);
        }
    }

    fn end_dial_if_met(&mut self, peer: PeerId) {
        let newest = self.newest(peer);
        if self.dials.get(&peer).is_some_and(|dial| newest > dial.after && !dial.is_proven()) {
            self.end_dial(peer);
        }
    }

    fn end_dial(&mut self, peer: PeerId) {
        if let Some(dial) = self.dials.remove(&peer) {
            dial.lines().for_each(|id| self.close(id));
        }
    }

    fn evict(&mut self, id: Option<LineId>) -> bool {
        let overdue = |id: &LineId| self.lines.get(id).is_some_and(|l| l.since + GRACE <= self.now);
        id.filter(overdue).map(|id| self.close(id)).is_some()
    }

    fn close(&mut self, id: LineId) {
        if self.forget(id).is_some() {
            self.actions.push_back(Action::Close(id));
        }
    }

    fn forget(&mut self, id: LineId) -> Option<Line> {
        self.unknown.remove(&id);
        self.greeted.remove(&id);
        self.lines.remove(&id)
    }
}
