//! The queue pairs of one connection: one for each receive queue, or with XRC one each way. It keeps
//! count of what is posted, so that no queue overflows and no credit is overdrawn.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::adapter::Adapter;
use super::head::Control;
use super::queues::{Kind, Queue};
use super::slots::Slot;
use crate::verbs::{
    Access, Capacity, CompletionQueue, Flags, Operation, Pool, QueuePair, Receiving, Sending, Span,
    Work,
};

/// The most frames under way to one receive queue, control frames, and reads, writes and atomics.
const MOST_FRAMES: u32 = 128;
const MOST_CONTROLS: u32 = 4;
const MOST_RDMA: u32 = 16;

/// One post in this many is signalled, unless its slot or its place in the queue is needed sooner.
const SIGNAL_EVERY: u32 = 16;

/// What a work request is. A shared queue's receives have its index as their tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WorkId {
    Shared(usize),
    /// A buffer of a per-peer queue.
    PerPeer {
        token: u32,
        queue: usize,
        buffer: usize,
    },
    /// A signalled post, whose completion also stands for the earlier posts on its queue pair.
    Posted {
        token: u32,
        pair: usize,
        count: u16,
    },
}

impl WorkId {
    const PER_PEER: u64 = 0x100;
    const POSTED: u64 = 0x200;

    /// A token has 28 bits.
    #[inline(always)]
    fn pack(tag: u64, queue: usize, token: u32, low: u64) -> u64 {
        (tag + queue as u64) << 48 | u64::from(token) << 20 | low
    }

    #[inline(always)]
    pub fn of(wr_id: u64) -> Self {
        let (tag, token) = (wr_id >> 48, (wr_id >> 20) as u32 & 0xfff_ffff);
        let (queue, low) = (tag as u8 as usize, wr_id as usize & 0xf_ffff);
        match tag & !0xff {
            Self::PER_PEER => Self::PerPeer { token, queue, buffer: low },
            Self::POSTED => Self::Posted { token, pair: queue, count: low as u16 },
            _ => Self::Shared(queue),
        }
    }
}

/// Something that the device has not finished.
#[derive(Debug)]
pub(super) enum Posted {
    Frame { slot: Slot, len: usize, number: u64, queue: usize },
    Control(Slot),
    Chunk { transfer: usize, range: Range<usize> },
    Atomic { token: u32, slot: Slot },
}

struct Sender {
    pair: Arc<QueuePair>,
    posted: VecDeque<Posted>,
    /// How many posts have completed.
    done: u16,
    unsignalled: u32,
}

/// The buffers of a per-peer queue, and the credits for the peer's. All counts are totals.
struct PerPeer {
    buffers: Arc<Pool>,
    count: u32,
    window: u32,
    spent: u32,
    granted: u32,
    used: u32,
    reported: u32,
    _share: Arc<()>,
}

/// The traffic to one of the peer's receive queues.
struct Flow {
    most: u32,
    under_way: u32,
    remote_srq: u32,
    per_peer: Option<PerPeer>,
}

pub(super) struct Pairs {
    /// Our name for this connection, and the peer's.
    pub token: u32,
    pub peer_token: u32,
    /// The queue pairs come before `flows`, so that they are dropped before the buffers that they
    /// may fill.
    senders: Vec<Sender>,
    /// With XRC, the end that receives.
    target: Option<Arc<QueuePair>>,
    flows: Vec<Flow>,
    controls: u32,
    rdma: u32,
    inline: u32,
}

fn most_frames(queue: &Queue) -> u32 {
    match queue.kind {
        Kind::PerPeer { .. } => queue.count.min(MOST_FRAMES),
        Kind::Shared(sharing) | Kind::Xrc(sharing) => sharing.max_sends.min(MOST_FRAMES),
    }
}

impl Pairs {
    /// How many queue pairs a connection has on this device.
    pub fn count(adapter: &Adapter) -> u32 {
        if adapter.xrc.is_some() { 2 } else { adapter.queues.len() as u32 }
    }

    /// Makes the queue pairs, in the state INIT and with the receives of per-peer queues posted.
    pub fn new(adapter: &mut Adapter, port: u8, pkey_index: u16, token: u32) -> io::Result<Self> {
        let mut pairs = Self {
            token,
            peer_token: 0,
            senders: Vec::new(),
            target: None,
            flows: Vec::new(),
            controls: 0,
            rdma: 0,
            inline: adapter.max_inline,
        };
        let (domain, sends) = (Arc::clone(&adapter.domain), Arc::clone(adapter.completions()));
        let queues = adapter.queues.clone();
        if let Some(xrc) = &adapter.xrc {
            pairs.target = Some(Arc::new(QueuePair::xrc_receive(xrc)?));
            let frames = queues.iter().map(most_frames).sum();
            pairs.add_sender(frames, 0, |wanted| QueuePair::xrc_send(&domain, &sends, wanted))?;
        }
        for (index, queue) in queues.iter().enumerate() {
            let most = most_frames(queue);
            let mut per_peer = None;
            let mut add = |receives, to: &Arc<CompletionQueue>, shared| {
                pairs
                    .add_sender(most, receives, |it| QueuePair::rc(&domain, &sends, to, shared, it))
            };
            match queue.kind {
                Kind::Xrc(_) => {}
                Kind::Shared(_) => add(0, &sends, adapter.shared_queue(index))?,
                Kind::PerPeer { window, reserve } => {
                    let total = queue.count + reserve;
                    let (completions, _share) = adapter.share_of_completions(total)?;
                    add(total, &completions, None)?;
                    let buffers =
                        Pool::new(&domain, total as usize, queue.size, Access::LOCAL_WRITE);
                    per_peer = Some(PerPeer {
                        buffers: Arc::new(buffers?),
                        count: queue.count,
                        window: window.min(queue.count),
                        spent: 0,
                        granted: 0,
                        used: 0,
                        reported: 0,
                        _share,
                    });
                }
            }
            pairs.flows.push(Flow { most, under_way: 0, remote_srq: 0, per_peer });
        }
        let mut access = Access::REMOTE_READ | Access::REMOTE_WRITE;
        access.set(Access::REMOTE_ATOMIC, domain.device().attributes.atomics);
        pairs.all().try_for_each(|pair| pair.to_init(port, pkey_index, access))?;
        for queue in 0..pairs.flows.len() {
            let count = pairs.buffers(queue).map_or(0, |buffers| buffers.slots());
            (0..count).try_for_each(|buffer| pairs.receive(queue, buffer))?;
        }
        Ok(pairs)
    }

    /// Adds a queue pair that sends. No verb says how much a device can inline, and no errno says
    /// that the size was too large, so the size is halved after any refusal.
    fn add_sender(
        &mut self,
        frames: u32,
        receives: u32,
        make: impl Fn(Capacity) -> io::Result<QueuePair>,
    ) -> io::Result<()> {
        let sends = frames + MOST_CONTROLS + MOST_RDMA;
        let pair = loop {
            match make(Capacity { sends, receives, inline: self.inline }) {
                Err(_) if self.inline != 0 => self.inline /= 2,
                pair => break Arc::new(pair?),
            }
        };
        let posted = VecDeque::with_capacity(sends as usize);
        self.senders.push(Sender { pair, posted, done: 0, unsignalled: 0 });
        Ok(())
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<QueuePair>> {
        self.senders.iter().map(|sender| &sender.pair).chain(&self.target)
    }

    /// What the peer needs in order to join: our token, and the numbers of our queues.
    pub fn describe(&self, adapter: &Adapter) -> Vec<u8> {
        let shared = (0..self.flows.len()).filter_map(|at| adapter.shared_queue(at)?.number());
        let numbers = std::iter::once(self.token).chain(self.all().map(|pair| pair.number()));
        numbers.chain(shared).flat_map(u32::to_le_bytes).collect()
    }

    /// Brings the queue pairs to RTS, connected to those that the peer has described.
    pub fn join(
        &mut self,
        theirs: &[u8],
        receiving: Receiving,
        sending: Sending,
    ) -> io::Result<()> {
        let numbers: Vec<u32> =
            theirs.as_chunks().0.iter().map(|n| u32::from_le_bytes(*n)).collect();
        let pairs = self.all().count();
        let shared = if self.target.is_some() { self.flows.len() } else { 0 };
        if numbers.len() != 1 + pairs + shared {
            return Err(io::Error::other("the peer has other receive queues"));
        }
        self.peer_token = numbers[0];
        let mut remote = numbers[1..=pairs].to_vec();
        if self.target.is_some() {
            remote.reverse();
        }
        for (pair, remote_qpn) in self.all().zip(remote) {
            pair.to_rtr(&Receiving { remote_qpn, ..receiving })?;
            pair.to_rts(&sending)?;
        }
        for (flow, &number) in self.flows.iter_mut().zip(&numbers[1 + pairs..]) {
            flow.remote_srq = number;
        }
        Ok(())
    }

    /// Whether a frame may go to a receive queue, or without `needs_buffer`, to a ring.
    #[inline]
    pub fn has_room(&self, queue: usize, needs_buffer: bool) -> bool {
        let flow = &self.flows[queue];
        let has_credit =
            |per_peer: &PerPeer| per_peer.spent.wrapping_sub(per_peer.granted) < per_peer.count;
        flow.under_way < flow.most
            && (!needs_buffer || flow.per_peer.as_ref().is_none_or(has_credit))
    }

    pub fn has_room_for_control(&self) -> bool {
        self.controls < MOST_CONTROLS
    }

    /// Whether anything is under way that a replay of frames would not make up for.
    pub fn awaits_answer(&self) -> bool {
        self.controls + self.rdma != 0
    }

    pub fn has_room_for_rdma(&self) -> bool {
        self.rdma < MOST_RDMA
    }

    /// Posts what there is room for. `spare` says that its completion is not needed soon. After an
    /// error the connection is of no more use, and [`Pairs::stop`] gives `what` back.
    ///
    /// The span is inside the slot, or the registered buffer, that `what` stands for.
    #[inline]
    pub fn post(
        &mut self,
        what: Posted,
        operation: Operation<'_>,
        span: Span,
        spare: bool,
    ) -> io::Result<()> {
        let (queue, mut signalled) = match what {
            Posted::Frame { queue, .. } => {
                let flow = &mut self.flows[queue];
                flow.under_way += 1;
                if let (Some(per_peer), Operation::Send) = (&mut flow.per_peer, &operation) {
                    per_peer.spent = per_peer.spent.wrapping_add(1);
                }
                (queue, !spare || 2 * flow.under_way >= flow.most)
            }
            Posted::Control(_) => {
                self.controls += 1;
                (0, true)
            }
            // RDMA takes the last queue pair, so that a long transfer does not hold up small
            // frames.
            Posted::Chunk { .. } | Posted::Atomic { .. } => {
                self.rdma += 1;
                (self.flows.len() - 1, true)
            }
        };
        let pair = queue.min(self.senders.len() - 1);
        let sender = &mut self.senders[pair];
        signalled |= sender.unsignalled + 1 >= SIGNAL_EVERY;
        sender.unsignalled = if signalled { 0 } else { sender.unsignalled + 1 };
        sender.posted.push_back(what);
        let count = sender.done.wrapping_add(sender.posted.len() as u16);

        let is_outbound = matches!(operation, Operation::Send | Operation::Write(_));
        let mut flags = if signalled { Flags::SIGNALLED } else { Flags::empty() };
        flags.set(Flags::INLINE, is_outbound && span.len <= self.inline);
        let wr_id = WorkId::pack(WorkId::POSTED, pair, self.token, count.into());
        let work = Work { wr_id, operation, span, flags, remote_srq: self.flows[queue].remote_srq };
        // SAFETY: `what` keeps the span registered and unused until it completes, or is stopped.
        unsafe { sender.pair.post(&work) }
    }

    /// The oldest post on a queue pair, if it is among the first `count`, which have completed.
    #[inline]
    pub fn complete(&mut self, pair: usize, count: u16) -> Option<Posted> {
        let sender = self.senders.get_mut(pair).filter(|sender| sender.done != count)?;
        let posted = sender.posted.pop_front()?;
        sender.done = sender.done.wrapping_add(1);
        match posted {
            Posted::Frame { queue, .. } => self.flows[queue].under_way -= 1,
            Posted::Control(_) => self.controls -= 1,
            Posted::Chunk { .. } | Posted::Atomic { .. } => self.rdma -= 1,
        }
        Some(posted)
    }

    /// Fails the queue pairs, after which the device touches nothing of theirs, and gives back all
    /// that has not completed.
    pub fn stop(&mut self) -> Vec<Posted> {
        // On a dead device this fails, and is not needed.
        self.all().for_each(|pair| _ = pair.to_error());
        self.senders.iter_mut().flat_map(|sender| sender.posted.drain(..)).collect()
    }

    pub fn buffers(&self, queue: usize) -> Option<&Arc<Pool>> {
        Some(&self.flows.get(queue)?.per_peer.as_ref()?.buffers)
    }

    /// Posts a buffer of a per-peer queue, which nothing is reading.
    pub fn receive(&mut self, queue: usize, buffer: usize) -> io::Result<()> {
        let Some(pool) = self.buffers(queue) else { return Ok(()) };
        let wr_id = WorkId::pack(WorkId::PER_PEER, queue, self.token, buffer as u64);
        // SAFETY: the pool outlives the queue pair, and the buffer is next read when it completes.
        unsafe { self.senders[queue].pair.receive(wr_id, pool.span(buffer, pool.slot_size())) }
    }

    /// Notes that a frame has used a buffer of a per-peer queue, and gives the credits that are due.
    pub fn use_buffer(&mut self, queue: usize) -> Option<Control> {
        let per_peer = self.flows[queue].per_peer.as_mut()?;
        per_peer.used = per_peer.used.wrapping_add(1);
        (per_peer.used.wrapping_sub(per_peer.reported) >= per_peer.window).then(|| {
            per_peer.reported = per_peer.used;
            Control::Credits { queue: queue as u8, total: per_peer.used }
        })
    }

    pub fn grant(&mut self, queue: usize, total: u32) {
        if let Some(per_peer) = self.flows.get_mut(queue).and_then(|flow| flow.per_peer.as_mut()) {
            per_peer.granted = total;
        }
    }
}

/// The bytes that a completed receive has put in a buffer of a per-peer queue.
pub(super) fn received(buffers: &Pool, buffer: usize, len: u32) -> &[u8] {
    // SAFETY: the device is done with the buffer until it is posted again.
    let bytes = unsafe { buffers.bytes(buffer) };
    &bytes[..bytes.len().min(len as usize)]
}
