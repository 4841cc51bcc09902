//! The connection manager: decides which connections are made, kept and dropped. Events and time go
//! in, and actions come out. It owns no socket or clock.
//!
//! Of two peers, the one with the lower name is the *leader*. It gives each connection that it
//! adopts the next generation, and the other end adopts any generation above its newest. The ends
//! converge because
//! - the leader adopts every connection that the other proves, since that end may know of a failure
//!   that the leader has not seen;
//! - adopting a connection cancels one's own dial, unless that has sent its proof, in which case
//!   the leader may have adopted it already;
//! - so neither end drops the leader's newest connection, and only a real failure makes another.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use super::dial::{AttemptId, Dial};
use super::handshake::{Handshake, Message};
use super::{Cipher, Forged, PeerId};

/// The most callers that have not sent their hello. Beyond this limit the oldest is dropped.
pub(super) const HELLO_LIMIT: usize = 128;
/// The most callers that have not sent their proof. Beyond this limit new callers wait in the
/// kernel's queue, until the oldest has had its `GRACE` and can be dropped.
pub(super) const PROOF_LIMIT: usize = 256;
/// For how long a new caller is never dropped to free a descriptor or to make room for another.
const GRACE: Duration = Duration::from_millis(250);
/// The most dials under way. When all ranks call all others, more dials at once would only make
/// each take longer, until they timed out.
pub(super) const DIAL_LIMIT: usize = 16;
/// The longest that one handshake may take, however long the timeout of a dial is.
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);

pub(super) enum Action {
    /// Connect to the address, and then report `on_connected` or `on_failed`.
    Open(AttemptId, SocketAddr),
    Send(AttemptId, Vec<u8>),
    Close(AttemptId),
    /// Hand the connection to the user, with its cipher if it is encrypted.
    Adopt {
        attempt: AttemptId,
        peer: PeerId,
        generation: u64,
        cipher: Option<Cipher>,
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
    AwaitingHello,
    AwaitingProof(PeerId),
}

struct Attempt {
    role: Role,
    since: Duration,
    handshake: Handshake,
}

impl Attempt {
    /// What to tell the user if this attempt times out.
    fn timeout_reason(&self) -> &'static str {
        match self.role {
            Role::Connecting(_) => "no answer; a firewall may be dropping this port",
            _ => "connected, but the handshake got no answer",
        }
    }
}

pub(super) struct ConnectionManager {
    key: [u8; 16],
    /// The key that callers from other jobs must hold.
    pub inter_job_key: Option<[u8; 16]>,
    /// The key that each peer of another job demands of us.
    pub peer_keys: BTreeMap<PeerId, [u8; 16]>,
    /// Whether a dial goes on once every address has failed.
    pub retries: bool,
    /// Whether connections are encrypted even if the other end does not ask for it.
    pub encrypts: bool,
    me: PeerId,
    timeout: Duration,
    now: Duration,
    next_attempt: AttemptId,
    attempts: BTreeMap<AttemptId, Attempt>,
    awaiting_hello: BTreeSet<AttemptId>,
    awaiting_proof: BTreeSet<AttemptId>,
    dials: BTreeMap<PeerId, Dial>,
    /// Dials that have not begun, each with its addresses and the generation that it is to follow.
    waiting: VecDeque<(PeerId, Vec<SocketAddr>, u64)>,
    /// The newest generation that is known for each peer.
    newest: BTreeMap<PeerId, u64>,
    actions: VecDeque<Action>,
}

impl ConnectionManager {
    pub fn new(key: [u8; 16], me: PeerId, timeout: Duration) -> Self {
        Self {
            key,
            inter_job_key: None,
            peer_keys: BTreeMap::new(),
            retries: true,
            encrypts: true,
            me,
            timeout,
            now: Duration::ZERO,
            next_attempt: 0,
            attempts: BTreeMap::new(),
            awaiting_hello: BTreeSet::new(),
            awaiting_proof: BTreeSet::new(),
            dials: BTreeMap::new(),
            waiting: VecDeque::new(),
            newest: BTreeMap::new(),
            actions: VecDeque::new(),
        }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Sets the time of the events that follow.
    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    /// When [`tick`](Self::tick) next has something to do.
    pub fn due(&self) -> Option<Duration> {
        let oldest =
            self.attempts.values().next().map(|attempt| attempt.since + self.attempt_timeout());
        let turn = self.waiting.front().filter(|_| self.dials.len() < DIAL_LIMIT).map(|_| self.now);
        self.dials.values().map(Dial::due).chain(oldest).chain(turn).min()
    }

    /// Gives up on what has taken too long, and starts the attempts that are due.
    pub fn tick(&mut self) {
        while let Some((&id, attempt)) = self.attempts.first_key_value()
            && attempt.since + self.attempt_timeout() <= self.now
        {
            self.on_failed(id, attempt.timeout_reason());
        }
        let due = self.dials.iter().filter(|(_, dial)| dial.due() <= self.now);
        for peer in due.map(|(&peer, _)| peer).collect::<Vec<_>>() {
            self.advance_dial(peer);
        }
        while self.dials.len() < DIAL_LIMIT
            && let Some((peer, addresses, after)) = self.waiting.pop_front()
        {
            self.dial(peer, &addresses, after);
        }
    }

    /// Starts to make a connection to `peer` whose generation is above `after`.
    pub fn dial(&mut self, peer: PeerId, addresses: &[SocketAddr], after: u64) {
        if self.newest(peer) > after {
            return;
        }
        self.newest.insert(peer, after);
        if let Some(dial) = self.dials.get_mut(&peer) {
            if after > dial.after {
                (dial.after, dial.deadline) = (after, self.now + self.timeout);
            }
        } else if self.dials.len() >= DIAL_LIMIT {
            self.waiting.push_back((peer, addresses.to_vec(), after));
        } else {
            self.dials.insert(peer, Dial::new(addresses, after, self.now, self.timeout));
            self.advance_dial(peer);
        }
    }

    /// Whether another caller may be accepted now. Drops one that is overdue to make room.
    pub fn can_accept(&mut self) -> bool {
        self.awaiting_proof.len() < PROOF_LIMIT || self.evict(self.awaiting_proof.first().copied())
    }

    /// Frees a descriptor by dropping an overdue caller, if there is one.
    pub fn free_descriptor(&mut self) -> bool {
        self.evict(self.awaiting_hello.first().copied())
            || self.evict(self.awaiting_proof.first().copied())
    }

    /// Notes that the listener has accepted a connection.
    pub fn on_accepted(&mut self) -> AttemptId {
        if self.awaiting_hello.len() >= HELLO_LIMIT
            && let Some(&oldest) = self.awaiting_hello.first()
        {
            self.close(oldest);
        }
        let id = self.add_attempt(Role::AwaitingHello);
        self.awaiting_hello.insert(id);
        id
    }

    /// Notes that an attempt of ours has connected.
    pub fn on_connected(&mut self, id: AttemptId) {
        if let Some(attempt) = self.attempts.get_mut(&id)
            && let Role::Connecting(peer) = attempt.role
        {
            attempt.role = Role::Calling(peer);
            self.actions.push_back(Action::Send(id, attempt.handshake.hello(peer)));
        }
    }

    /// How many bytes of the handshake may be read from an attempt's socket.
    pub fn wanted(&self, id: AttemptId) -> usize {
        self.attempts.get(&id).map_or(0, |attempt| attempt.handshake.wanted())
    }

    pub fn on_received(&mut self, id: AttemptId, bytes: &[u8]) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        match (attempt.handshake.receive(bytes), attempt.role) {
            (Ok(None), _) => {}
            (Ok(Some(Message::Hello(peer))), Role::AwaitingHello) => {
                attempt.role = Role::AwaitingProof(peer);
                self.awaiting_hello.remove(&id);
                self.awaiting_proof.insert(id);
                self.answer(id, self.newest(peer));
            }
            (Ok(Some(Message::Challenge(known))), Role::Calling(peer))
            | (Ok(Some(Message::Proof(known))), Role::AwaitingProof(peer))
                if self.me < peer =>
            {
                // The other end knows of more generations than we do if our manager was made anew.
                let generation = self.newest(peer).max(known).saturating_add(1);
                self.answer(id, generation);
                self.adopt(id, peer, generation);
            }
            (Ok(Some(Message::Challenge(_))), Role::Calling(peer)) => {
                let losers = self.dials.get_mut(&peer).map(|dial| dial.prove(id));
                losers.into_iter().flatten().for_each(|loser| self.close(loser));
                self.answer(id, self.newest(peer));
            }
            (Ok(Some(Message::Confirmation(generation))), Role::Calling(peer))
            | (Ok(Some(Message::Proof(generation))), Role::AwaitingProof(peer)) => {
                if generation > self.newest(peer) {
                    self.adopt(id, peer, generation);
                } else {
                    self.on_failed(id, "replaced by a newer connection");
                }
            }
            (Err(Forged) | Ok(Some(_)), _) => self.on_failed(id, "another program answered"),
        }
    }

    /// Notes that an attempt has failed.
    pub fn on_failed(&mut self, id: AttemptId, why: &str) {
        let role = self.attempts.get(&id).map(|attempt| attempt.role);
        self.close(id);
        if let Some(Role::Connecting(peer) | Role::Calling(peer)) = role
            && let Some(dial) = self.dials.get_mut(&peer)
        {
            dial.fail(id, why, self.now);
            if !self.retries && dial.is_exhausted() {
                dial.deadline = self.now;
            }
            self.end_dial_if_satisfied(peer);
        }
    }

    fn newest(&self, peer: PeerId) -> u64 {
        self.newest.get(&peer).copied().unwrap_or(0)
    }

    /// Short enough that a dial has time for another attempt after one has gone unanswered.
    fn attempt_timeout(&self) -> Duration {
        HANDSHAKE_LIMIT.min(self.timeout / 2)
    }

    /// Starts the attempts of a dial that are due, or fails the dial if its time is up.
    fn advance_dial(&mut self, peer: PeerId) {
        let Some(mut dial) = self.dials.remove(&peer) else { return };
        if dial.deadline <= self.now || !self.retries && dial.is_exhausted() {
            let tried =
                dial.report(|id| self.attempts.get(&id).map_or("closed", Attempt::timeout_reason));
            dial.attempts().for_each(|id| self.close(id));
            if self.newest(peer) <= dial.after {
                self.actions.push_back(Action::Fail { peer, tried });
            }
            return;
        }
        while let Some(address) = dial.start(self.next_attempt, self.now) {
            let id = self.add_attempt(Role::Connecting(peer));
            self.actions.push_back(Action::Open(id, address));
        }
        self.dials.insert(peer, dial);
    }

    fn add_attempt(&mut self, role: Role) -> AttemptId {
        let id = self.next_attempt;
        self.next_attempt += 1;
        let key = match role {
            Role::Connecting(peer) => *self.peer_keys.get(&peer).unwrap_or(&self.key),
            _ => self.key,
        };
        let handshake =
            Handshake::new(key, self.me, self.encrypts).with_inter_job_key(self.inter_job_key);
        self.attempts.insert(id, Attempt { role, since: self.now, handshake });
        id
    }

    fn answer(&mut self, id: AttemptId, generation: u64) {
        if let Some(attempt) = self.attempts.get_mut(&id) {
            self.actions.push_back(Action::Send(id, attempt.handshake.answer(generation)));
        }
    }

    fn adopt(&mut self, attempt: AttemptId, peer: PeerId, generation: u64) {
        let cipher = self.forget(attempt).and_then(|attempt| attempt.handshake.finish());
        self.newest.insert(peer, generation);
        self.actions.push_back(Action::Adopt { attempt, peer, generation, cipher });
        if self.dials.get(&peer).is_some_and(|dial| dial.attempts().any(|ours| ours == attempt)) {
            self.end_dial(peer);
        } else {
            self.end_dial_if_satisfied(peer);
        }
    }

    /// Ends our dial if another connection has satisfied it, unless the dial has sent its proof.
    fn end_dial_if_satisfied(&mut self, peer: PeerId) {
        let newest = self.newest(peer);
        if self.dials.get(&peer).is_some_and(|dial| newest > dial.after && !dial.is_proven()) {
            self.end_dial(peer);
        }
    }

    fn end_dial(&mut self, peer: PeerId) {
        if let Some(dial) = self.dials.remove(&peer) {
            dial.attempts().for_each(|id| self.close(id));
        }
    }

    fn evict(&mut self, id: Option<AttemptId>) -> bool {
        let overdue =
            |id: &AttemptId| self.attempts.get(id).is_some_and(|l| l.since + GRACE <= self.now);
        id.filter(overdue).map(|id| self.close(id)).is_some()
    }

    fn close(&mut self, id: AttemptId) {
        if self.forget(id).is_some() {
            self.actions.push_back(Action::Close(id));
        }
    }

    fn forget(&mut self, id: AttemptId) -> Option<Attempt> {
        self.awaiting_hello.remove(&id);
        self.awaiting_proof.remove(&id);
        self.attempts.remove(&id)
    }
}
