//! The connection manager over unreliable datagrams. Owns the agreement on which queue pairs belong
//! together; owns no clock, descriptor or queue pair.
//!
//! The two ends of a lane share one count of attempts. An end starts the next attempt when it wants
//! to, and moves to any later one that it hears of. It makes queue pairs once in each attempt, so
//! ends that agree on the attempt agree on the queue pairs, whichever of them began.
//!
//! In an attempt both ends do the same. CONNECT offers the queue pairs, and is repeated until the
//! other's COMPLETE comes. COMPLETE says that they are ready to receive, and is repeated until its
//! ACK comes. So frames may arrive from [`Action::Join`] on, before [`Action::Connected`]. An end
//! that has no room for queue pairs answers each CONNECT with WAIT, until it has.
//!
//! The count lives in this machine. If one end makes a new machine, its peers must do so too.

mod message;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::net::PeerId;
use message::{Body, Message};

/// The length of the longest address.
pub const MAX_ADDRESS: usize = 600;
/// The length of the longest description of a lane's queue pairs.
pub const MAX_QUEUE_PAIRS: usize = 100;

const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

// The reasons in a REJECT.
const UNKNOWN_PEER: u8 = 1;
const WRONG_PROCESS: u8 = 2;
const WRONG_VERSION: u8 = 3;
const GAVE_UP: u8 = 4;

/// One connection, for one pair of ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane {
    /// The other end.
    pub peer: PeerId,
    /// Which of the connections to it this is. Both ends use the same number.
    pub number: u8,
}

/// What the owner must do. It answers `Open` and `Join` before it asks for the next action.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants describe their fields")]
pub enum Action {
    /// Note the address in a peer's CONNECT. This comes before any other action that it causes.
    Address { peer: PeerId, address: Vec<u8> },
    /// Drop the lane's queue pairs, make new ones, and call [`Udcm::opened`]; or [`Udcm::defer`].
    Open { lane: Lane },
    /// Bring the queue pairs to RTS, towards `theirs`, and call [`Udcm::joined`].
    Join { lane: Lane, theirs: Vec<u8> },
    /// Both ends have joined, so sending may begin.
    Connected { lane: Lane },
    /// Send at most 1000 bytes to the lane's remote port. A failure counts as a loss. A lane to
    /// oneself sends nothing.
    Send { lane: Lane, datagram: Vec<u8> },
    /// Send this back to whoever sent the datagram just received.
    Refuse { datagram: Vec<u8> },
    /// The peer is there, and will answer when it has room for the lane.
    Deferred { lane: Lane },
    /// The attempt is over. The lane is idle until either end starts another.
    Rejected { lane: Lane, why: String },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Idle,
    Opening,
    OpenFailed,
    /// The owner has no room for the queue pairs yet.
    Deferred,
    /// Our CONNECT is out, and theirs has not come.
    Offered,
    Joining,
    JoinFailed,
    Joined,
}

/// Our end of a lane.
#[derive(Default)]
struct End {
    attempt: u64,
    /// The last attempt in which we took the peer's CONNECT.
    accepted: u64,
    /// Opens and joins that failed since the lane was last connected.
    failures: u32,
    timer: Option<Instant>,
    progress: Progress,
}

#[derive(Default)]
struct Progress {
    phase: Phase,
    /// Whether the owner has taken this phase's `Open` or `Join`, and owes the answer.
    asked: bool,
    ours: Vec<u8>,
    /// Their queue pairs, until they go into `Join`.
    theirs: Option<Vec<u8>>,
    /// Whether their COMPLETE has come.
    completed: bool,
    /// Whether the ACK of ours has come.
    acknowledged: bool,
    repeats: u32,
}

/// The connection manager of one process.
pub struct Udcm {
    key: [u8; 16],
    me: PeerId,
    address: Vec<u8>,
    ends: FxHashMap<Lane, End>,
    timers: BTreeSet<(Instant, Lane)>,
    /// The pending actions. One that names a lane and an attempt is dropped when that attempt is
    /// given up.
    actions: VecDeque<(Option<(Lane, u64)>, Action)>,
}

impl Udcm {
    /// A manager for the process `me`. `address` is sent in every CONNECT, and has at most
    /// [`MAX_ADDRESS`] bytes.
    pub fn new(key: [u8; 16], me: PeerId, address: Vec<u8>) -> Self {
        assert!(address.len() <= MAX_ADDRESS, "the address does not fit in a datagram");
        let (ends, timers, actions) = Default::default();
        Self { key, me, address, ends, timers, actions }
    }

    /// Gives up the lane's connection or attempt, if it has one, and starts a new attempt. That
    /// goes on until it succeeds or is rejected.
    pub fn connect(&mut self, lane: Lane) {
        let next = self.end(lane).attempt.saturating_add(1);
        self.begin(lane, next);
    }

    /// Starts an attempt, unless the lane has a connection or an attempt.
    pub fn connect_if_idle(&mut self, lane: Lane) {
        if self.end(lane).progress.phase == Phase::Idle {
            self.connect(lane);
        }
    }

    /// Gives up the lane's connection or attempt. The lane is idle until either end starts another.
    pub fn abandon(&mut self, lane: Lane) {
        self.end(lane).progress = Progress::default();
        self.set_timer(lane, None);
        self.actions.retain(|(of, _)| of.is_none_or(|(of, _)| of != lane));
    }

    /// Takes a datagram. One that is malformed or not signed with our key is dropped, and a CONNECT
    /// from a peer that is not `known` is refused.
    pub fn receive(&mut self, datagram: &[u8], known: impl Fn(PeerId) -> bool) {
        let Some(message) = Message::decode(&self.key, datagram) else { return };
        let Message { from, to, attempt, lane: number, body } = message;
        let lane = Lane { peer: from, number };
        let idle = self.ends.get(&lane).filter(|end| end.progress.phase == Phase::Idle);
        let answer = match body {
            Body::Foreign => Body::Reject(WRONG_VERSION),
            Body::Connect { .. } if to != self.me => Body::Reject(WRONG_PROCESS),
            Body::Connect { .. } if !known(from) => Body::Reject(UNKNOWN_PEER),
            _ if to != self.me || from == self.me => return,
            // No later attempt of ours will stop the peer from repeating these.
            Body::Connect { .. } if idle.is_some_and(|end| attempt <= end.accepted) => {
                Body::Reject(GAVE_UP)
            }
            Body::Complete if idle.is_some() => Body::Ack,
            _ => return self.on_message(lane, attempt, body),
        };
        let refusal = Message { from: to, to: from, body: answer, ..message };
        self.actions.push_back((None, Action::Refuse { datagram: refusal.encode(&self.key) }));
    }

    /// Answers [`Action::Open`] with at most [`MAX_QUEUE_PAIRS`] bytes for the peer's `Join`, or
    /// with `None` to be asked again later.
    pub fn opened(&mut self, lane: Lane, ours: Option<Vec<u8>>, now: Instant) {
        if !self.take_answer(lane, Phase::Opening) {
            return;
        }
        let Some(ours) = ours else { return self.fail(lane, Phase::OpenFailed, now) };
        assert!(ours.len() <= MAX_QUEUE_PAIRS, "the queue pairs do not fit in a datagram");
        let progress = &mut self.end(lane).progress;
        (progress.phase, progress.ours) = (Phase::Offered, ours.clone());
        if lane.peer == self.me {
            let (attempt, address) = (self.end(lane).attempt, self.address.clone());
            self.on_connect(lane, attempt, &address, &ours);
            let progress = &mut self.end(lane).progress;
            (progress.completed, progress.acknowledged) = (true, true);
        } else {
            self.send_connect(lane);
            self.set_timer(lane, Some(now + FIRST_WAIT));
            self.join_if_ready(lane);
        }
    }

    /// Answers [`Action::Open`] when there is no room. Until [`Udcm::resume`], each CONNECT of the
    /// peer's is answered with WAIT.
    pub fn defer(&mut self, lane: Lane) {
        if self.take_answer(lane, Phase::Opening) {
            self.end(lane).progress.phase = Phase::Deferred;
            self.send(lane, Body::Wait);
        }
    }

    /// Asks again for the queue pairs of a lane, if it has been deferred.
    pub fn resume(&mut self, lane: Lane) {
        let progress = &mut self.end(lane).progress;
        if progress.phase == Phase::Deferred {
            progress.phase = Phase::Opening;
            self.act(lane, Action::Open { lane });
        }
    }

    /// Answers [`Action::Join`]. After a failure a new attempt starts later, as the queue pairs may
    /// be half way to RTS.
    pub fn joined(&mut self, lane: Lane, ok: bool, now: Instant) {
        if !self.take_answer(lane, Phase::Joining) {
            return;
        }
        if !ok {
            return self.fail(lane, Phase::JoinFailed, now);
        }
        let progress = &mut self.end(lane).progress;
        (progress.phase, progress.repeats) = (Phase::Joined, 0);
        if !progress.acknowledged {
            self.send(lane, Body::Complete);
            self.set_timer(lane, Some(now + FIRST_WAIT));
        }
        self.announce_if_connected(lane);
    }

    /// Repeats what has gone unanswered, and tries again what failed.
    pub fn tick(&mut self, now: Instant) {
        while let Some(&(_, lane)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.set_timer(lane, None);
            let progress = &mut self.end(lane).progress;
            match progress.phase {
                Phase::OpenFailed => {
                    progress.phase = Phase::Opening;
                    self.act(lane, Action::Open { lane });
                }
                Phase::JoinFailed => self.connect(lane),
                _ => self.repeat(lane, now),
            }
        }
    }

    /// When [`Udcm::tick`] next has work.
    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|&(due, _)| due)
    }

    /// The next thing to do. Those of an attempt that has been given up are left out.
    pub fn next_action(&mut self) -> Option<Action> {
        loop {
            let (of, action) = self.actions.pop_front()?;
            let Some((lane, attempt)) = of else { return Some(action) };
            let end = self.end(lane);
            if end.attempt == attempt {
                end.progress.asked |= matches!(action, Action::Open { .. } | Action::Join { .. });
                return Some(action);
            }
        }
    }

    fn end(&mut self, lane: Lane) -> &mut End {
        self.ends.entry(lane).or_default()
    }

    fn act(&mut self, lane: Lane, action: Action) {
        let attempt = self.end(lane).attempt;
        self.actions.push_back((Some((lane, attempt)), action));
    }

    fn set_timer(&mut self, lane: Lane, due: Option<Instant>) {
        if let Some(old) = std::mem::replace(&mut self.end(lane).timer, due) {
            self.timers.remove(&(old, lane));
        }
        self.timers.extend(due.map(|due| (due, lane)));
    }

    fn begin(&mut self, lane: Lane, attempt: u64) {
        let end = self.end(lane);
        end.attempt = attempt;
        end.progress = Progress { phase: Phase::Opening, ..Progress::default() };
        self.set_timer(lane, None);
        self.act(lane, Action::Open { lane });
    }

    /// Whether an answer is owed for `phase`. It is not if the attempt changed in the meantime.
    fn take_answer(&mut self, lane: Lane, phase: Phase) -> bool {
        let progress = &mut self.end(lane).progress;
        progress.phase == phase && std::mem::take(&mut progress.asked)
    }

    fn fail(&mut self, lane: Lane, phase: Phase, now: Instant) {
        let end = self.end(lane);
        let due = now + wait(end.failures);
        (end.progress.phase, end.failures) = (phase, end.failures.saturating_add(1));
        self.set_timer(lane, Some(due));
    }

    fn on_message(&mut self, lane: Lane, attempt: u64, body: Body<'_>) {
        if let Body::Connect { address, queue_pairs } = body {
            return self.on_connect(lane, attempt, address, queue_pairs);
        }
        let Some(end) = self.ends.get_mut(&lane).filter(|end| end.attempt == attempt) else {
            return;
        };
        let progress = &mut end.progress;
        match (body, progress.phase) {
            (Body::Complete, Phase::Offered | Phase::Joining | Phase::Joined) => {
                let first = !std::mem::replace(&mut progress.completed, true);
                // A repeated one means that our ACK was lost.
                self.send(lane, Body::Ack);
                if first {
                    self.announce_if_connected(lane);
                }
            }
            (Body::Wait, Phase::Offered) => return self.act(lane, Action::Deferred { lane }),
            (Body::Ack, Phase::Joined) => progress.acknowledged = true,
            // Once their CONNECT has come, any other reason is out of date.
            (Body::Reject(reason), phase @ (Phase::Offered | Phase::Joining | Phase::Joined))
                if !progress.completed && (phase == Phase::Offered || reason == GAVE_UP) =>
            {
                self.abandon(lane);
                return self.act(lane, Action::Rejected { lane, why: explain(reason).into() });
            }
            _ => return,
        }
        if self.unanswered(lane) == (false, false) {
            self.set_timer(lane, None);
        }
    }

    fn on_connect(&mut self, lane: Lane, attempt: u64, address: &[u8], queue_pairs: &[u8]) {
        let end = self.end(lane);
        let (ours, idle) = (end.attempt, end.progress.phase == Phase::Idle);
        if end.progress.phase == Phase::Deferred && attempt == ours {
            return self.send(lane, Body::Wait);
        }
        // An end that is behind catches up when our CONNECT reaches it.
        if attempt <= end.accepted || (attempt < ours && !idle) {
            return;
        }
        let events = Action::Address { peer: lane.peer, address: address.into() };
        self.actions.push_back((None, events));
        if attempt > ours {
            self.begin(lane, attempt);
        } else if idle {
            // We have spent that attempt, and no CONNECT of ours is out to say so.
            return self.begin(lane, ours.saturating_add(1));
        }
        let end = self.end(lane);
        (end.accepted, end.progress.theirs) = (attempt, Some(queue_pairs.into()));
        self.join_if_ready(lane);
    }

    fn join_if_ready(&mut self, lane: Lane) {
        let progress = &mut self.end(lane).progress;
        if progress.phase == Phase::Offered
            && let Some(theirs) = progress.theirs.take()
        {
            progress.phase = Phase::Joining;
            self.act(lane, Action::Join { lane, theirs });
        }
    }

    fn announce_if_connected(&mut self, lane: Lane) {
        let end = self.end(lane);
        if end.progress.phase == Phase::Joined && end.progress.completed {
            end.failures = 0;
            self.act(lane, Action::Connected { lane });
        }
    }

    /// Whether our CONNECT, and whether our COMPLETE, is out and unanswered.
    fn unanswered(&mut self, lane: Lane) -> (bool, bool) {
        let progress = &self.end(lane).progress;
        (!progress.completed, progress.phase == Phase::Joined && !progress.acknowledged)
    }

    fn repeat(&mut self, lane: Lane, now: Instant) {
        let (connect, complete) = self.unanswered(lane);
        if connect {
            self.send_connect(lane);
        }
        if complete {
            self.send(lane, Body::Complete);
        }
        let progress = &mut self.end(lane).progress;
        progress.repeats = progress.repeats.saturating_add(1);
        let due = now + wait(progress.repeats);
        self.set_timer(lane, Some(due));
    }

    fn send_connect(&mut self, lane: Lane) {
        let (address, ours) = (self.address.clone(), self.end(lane).progress.ours.clone());
        self.send(lane, Body::Connect { address: &address, queue_pairs: &ours });
    }

    fn send(&mut self, lane: Lane, body: Body<'_>) {
        let attempt = self.end(lane).attempt;
        let message = Message { from: self.me, to: lane.peer, attempt, lane: lane.number, body };
        self.act(lane, Action::Send { lane, datagram: message.encode(&self.key) });
    }
}

fn wait(tries: u32) -> Duration {
    (FIRST_WAIT * (1 << tries.min(8))).min(LONGEST_WAIT)
}

fn explain(reason: u8) -> &'static str {
    match reason {
        UNKNOWN_PEER => "the peer does not know this process",
        WRONG_PROCESS => "another process answers at the peer's address",
        WRONG_VERSION => "the peer runs another version of Skein MPI; install the same everywhere",
        GAVE_UP => "the peer has given up the connection",
        _ => "the peer refused the connection",
    }
}
