//! Partitioned transfers: a persistent message whose parts leave as each becomes ready.
//!
//! The n-th send and the n-th receive between two ranks with one tag derive the same context, so
//! matching them takes no message. In that context, each of the sender's partitions is a message
//! whose tag is its index. Before the first one, the sender says how it has divided its buffer.

use std::ops::Range;

use opal::btl::LinkId;
use opal::buffer::Buffer;
use opal::class::FastMap;
use smallvec::SmallVec;

use super::{Peer, TAG_UB, Tag, recv, send};
use crate::core::{Core, CoreGuard, Task};
use crate::request::{CommId, Context, Envelope, RequestId, RequestState, Status};
use crate::{Error, ErrorClass, Result};

/// Sets these contexts apart from those of a communicator's children.
const SALT: u64 = u64::from_be_bytes(*b"partitio");

/// The tag of the sender's count of partitions and of bytes. No partition has it.
const DIVISION: u32 = TAG_UB;

/// By communicator, how many transfers have been made of each direction, peer and tag.
#[derive(Default)]
pub(crate) struct Pairings(FastMap<Context, FastMap<(bool, u32, u32), u64>>);

impl Pairings {
    /// The envelope of the next partitioned transfer with this direction, peer and `plain`
    /// envelope.
    fn next(&mut self, plain: Envelope, sends: bool, peer: u32) -> Envelope {
        let made = self.0.entry(plain.context).or_default();
        let made = made.entry((sends, peer, plain.tag)).or_default();
        *made += 1;
        let context = plain.context.derive(SALT).derive(plain.tag.into()).derive(*made);
        Envelope { context, tag: DIVISION, ..plain }
    }

    pub fn forget(&mut self, comm: Context) {
        self.0.remove(&comm);
    }
}

struct Sender {
    comm: CommId,
    /// The link and the envelope, or `None` if the peer is [`Peer::Null`].
    route: Option<(LinkId, Envelope)>,
    buffer: Buffer,
    /// Whether each partition has been marked ready in this round.
    ready: Vec<bool>,
    unready: usize,
    sends: Vec<RequestId>,
    announced: bool,
    /// The first failure of this round's sends.
    error: Option<Error>,
}

impl Task for Sender {
    fn restart(&mut self, core: &mut Core) -> Result<()> {
        if let Some((link, envelope)) = self.route.filter(|_| !self.announced) {
            let division = [self.ready.len(), self.buffer.len()].map(|n| (n as u64).to_le_bytes());
            // SAFETY: the send copies the bytes before it returns.
            unsafe {
                Buffer::reading(division.as_flattened(), |division| {
                    send::send_copy(core, self.comm, link, envelope, division, None)
                })
            }?;
            self.announced = true;
        }
        self.ready.fill(false);
        self.unready = self.ready.len();
        Ok(())
    }

    fn advance(&mut self, core: &mut CoreGuard<'_>) -> Option<Result<Status>> {
        while let Some(send) = self.sends.pop_if(|send| !core.is_pending(*send)) {
            self.error = self.error.take().or(core.take_outcome(send).err());
        }
        let is_done = self.unready == 0 && self.sends.is_empty();
        is_done.then(|| self.error.take().map_or(Ok(Status::EMPTY), Err))
    }
}

impl Sender {
    /// Marks all of `partitions` as ready, or none.
    fn mark(&mut self, partitions: impl Iterator<Item = usize> + Clone) -> Result<()> {
        for (marked, partition) in partitions.clone().enumerate() {
            let error = match self.ready.get_mut(partition) {
                Some(ready @ false) => {
                    *ready = true;
                    self.unready -= 1;
                    continue;
                }
                Some(true) => {
                    let text = format_args!("partition {partition} has been marked ready already");
                    Error::new(ErrorClass::Arg, text)
                }
                None => no_partition(partition, self.ready.len()),
            };
            partitions.take(marked).for_each(|partition| self.ready[partition] = false);
            self.unready += marked;
            return Err(error);
        }
        Ok(())
    }
}

/// How the sender has divided its buffer.
#[derive(Clone, Copy)]
struct Division {
    partitions: usize,
    bytes: usize,
}

struct Receiver {
    comm: CommId,
    /// The pattern of the division's message, or `None` if the peer is [`Peer::Null`].
    pattern: Option<Envelope>,
    tag: Tag,
    buffer: Buffer,
    partitions: usize,
    /// The receive of the division, and its memory.
    expected: Option<(RequestId, Vec<[u8; 8]>)>,
    division: Option<Division>,
    /// This round's receives, one for each of the sender's partitions, once they are posted.
    receives: Option<Vec<RequestId>>,
    /// How many of the first `receives` are known to be complete.
    complete: usize,
}

impl Receiver {
    fn learn_division(&mut self, core: &mut Core, pattern: Envelope) -> Option<Result<Division>> {
        if self.division.is_none() {
            let (receive, words) = self.expected.get_or_insert_with(|| {
                let mut words = vec![[0; 8]; 2];
                // SAFETY: the task keeps the words until the receive is complete, and outlives it.
                let buffer = unsafe { Buffer::bytes(words.as_mut_ptr().cast(), 16) };
                (recv::post_receive(core, self.comm, pattern, buffer), words)
            });
            if core.is_pending(*receive) {
                return None;
            }
            if let Err(error) = core.take_outcome(*receive) {
                self.expected = None;
                return Some(Err(error));
            }
            let [partitions, bytes] = [0, 1].map(|at| u64::from_le_bytes(words[at]) as usize);
            self.division = Some(Division { partitions: partitions.min(DIVISION as usize), bytes });
        }
        self.division.map(Ok)
    }

    /// The sender's partitions that overlap this partition of the receiver's.
    fn sources(&self, partition: usize, division: Division) -> Range<usize> {
        let (ours, theirs) = (self.partitions, division.partitions);
        match division.bytes == self.buffer.len() {
            true => partition * theirs / ours..((partition + 1) * theirs).div_ceil(ours),
            false => 0..theirs,
        }
    }
}

impl Task for Receiver {
    fn advance(&mut self, core: &mut CoreGuard<'_>) -> Option<Result<Status>> {
        let Some(pattern) = self.pattern else { return Some(Ok(Status::NULL)) };
        let Division { partitions, bytes } = match self.learn_division(core, pattern)? {
            Ok(division) => division,
            Err(error) => return Some(Err(error)),
        };
        let room = self.buffer.len();
        let receives = self.receives.get_or_insert_with(|| {
            let post = |partition: usize| {
                let each = bytes / partitions;
                let [start, end] = [partition, partition + 1].map(|at| room.min(at * each));
                let pattern = Envelope { tag: partition as u32, ..pattern };
                recv::post_receive(core, self.comm, pattern, self.buffer.window(start, end - start))
            };
            (0..partitions).map(post).collect()
        });
        while let Some(&receive) = receives.get(self.complete) {
            if core.is_pending(receive) {
                return None;
            }
            self.complete += 1;
        }
        self.complete = 0;
        let outcomes = self.receives.take()?.into_iter().map(|receive| core.take_outcome(receive));
        let status = Status { tag: self.tag, ..Status::of(&pattern, bytes, room) };
        // Every outcome is taken, even after a failure, because that frees its request.
        Some(outcomes.fold(None, |first, next| first.or(next.err())).map_or(Ok(status), Err))
    }
}

fn no_partition(partition: usize, partitions: usize) -> Error {
    let text = format_args!("there is no partition {partition} in a request of {partitions}");
    Error::new(ErrorClass::Arg, text)
}

fn not_from(call: &str) -> Error {
    Error::new(ErrorClass::Request, format_args!("the request is not from {call}"))
}

/// Makes an inactive send of `buffer`, in fewer than 2^31 `partitions` of equal length.
pub fn psend_init(
    core: &mut Core,
    comm: CommId,
    to: Peer,
    tag: Tag,
    buffer: Buffer,
    partitions: usize,
) -> Result<RequestId> {
    let route = match (super::address(core, comm, to, tag)?, to) {
        (Some((link, plain)), Peer::Rank(to)) => {
            Some((link, core.upper.get_mut::<Pairings>().next(plain, true, to)))
        }
        _ => None,
    };
    let (ready, sends) = (vec![false; partitions], Vec::new());
    let sender =
        Sender { comm, route, buffer, ready, unready: 0, sends, announced: false, error: None };
    Ok(core.persistent_task(comm, sender))
}

/// Makes the receive for a [`psend_init`], whose number of partitions may differ.
pub fn precv_init(
    core: &mut Core,
    comm: CommId,
    from: Peer,
    tag: Tag,
    buffer: Buffer,
    partitions: usize,
) -> Result<RequestId> {
    if from == Peer::Any || tag == Tag::Any {
        let class = if from == Peer::Any { ErrorClass::Rank } else { ErrorClass::Tag };
        return Err(Error::new(class, "a partitioned receive takes no wildcard"));
    }
    let plain = super::pattern(core, comm, from, tag)?;
    let receiver = Receiver {
        comm,
        pattern: plain
            .map(|plain| core.upper.get_mut::<Pairings>().next(plain, false, plain.source)),
        tag,
        buffer,
        partitions,
        expected: None,
        division: None,
        receives: None,
        complete: 0,
    };
    Ok(core.persistent_task(comm, receiver))
}

fn sender_of(core: &mut Core, id: RequestId) -> Result<&mut Sender> {
    core.task_mut(id).ok_or_else(|| not_from("MPI_Psend_init"))
}

/// Sends these partitions of an active send, or none if one is wrong.
pub fn pready(
    core: &mut Core,
    id: RequestId,
    partitions: impl Iterator<Item = usize> + Clone,
) -> Result<()> {
    let inactive = core.request_state(id)? == RequestState::Inactive;
    let sender = sender_of(core, id)?;
    if inactive {
        return Err(Error::new(ErrorClass::Request, "the request is not active; start it first"));
    }
    sender.mark(partitions.clone())?;
    let (comm, buffer, last) = (sender.comm, sender.buffer.clone(), sender.unready == 0);
    let each = buffer.len() / sender.ready.len().max(1);
    if let Some((link, envelope)) = sender.route {
        for partition in partitions {
            let envelope = Envelope { tag: partition as u32, ..envelope };
            let part = buffer.window(partition * each, each);
            match send::post_send(core, comm, link, envelope, part, false, false) {
                RequestId::SENT => {}
                send => sender_of(core, id)?.sends.push(send),
            }
        }
    }
    if last {
        core.transports.network.flush();
        core.wake_waiters();
    }
    Ok(())
}

/// Whether a partition of a receive has arrived. For an inactive receive that is always true.
pub fn parrived(core: &mut CoreGuard, id: RequestId, partition: usize) -> Result<bool> {
    core.progress();
    let pending = core.request_state(id)? == RequestState::Pending;
    let receiver: &mut Receiver = core.task_mut(id).ok_or_else(|| not_from("MPI_Precv_init"))?;
    if partition >= receiver.partitions {
        return Err(no_partition(partition, receiver.partitions));
    }
    let (Some(division), Some(receives)) = (receiver.division, &receiver.receives) else {
        return if pending { Ok(false) } else { core.outcome(id, core.peek(id)).map(|_| true) };
    };
    let sources = SmallVec::<[_; 8]>::from_slice(&receives[receiver.sources(partition, division)]);
    if sources.iter().any(|&receive| core.is_pending(receive)) {
        return Ok(false);
    }
    sources.iter().try_for_each(|&id| core.outcome(id, core.peek(id)).map(drop)).map(|()| true)
}
