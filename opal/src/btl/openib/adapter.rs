//! What the transport holds on one device, whatever the number of peers.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::address::{FULL_MEMBER, Rail};
use super::config::Config;
use super::events::Events;
use super::ports::{Selected, SelectedPort};
use super::queues::Queue;
use super::slots::{Slot, Slots};
use super::srq::Receives;
use crate::buffer::Buffer;
use crate::mca::Settings;
use crate::rcache::{Cache, Registration};
use crate::verbs::{
    Access, Capacity, Channel, Completion, CompletionQueue, Domain, Flags, Gid, Global, Operation,
    Path, Pool, QueuePair, Receiving, Remote, Sending, SharedQueue, Work, XrcDomain,
};

/// The most chunks of puts and gets that are under way, to all peers together.
const MOST_CHUNKS: u32 = 1024;

/// The fields are dropped in this order.
pub(super) struct Adapter {
    pub queues: Vec<Queue>,
    /// The buffers of each shared queue, by the queue's index.
    receives: Vec<Option<Receives>>,
    pub slots: Slots,
    cache: Cache,
    /// The completion queues. The first takes everything but the receives of per-peer queues. Each
    /// other one serves per-peer queues of one depth, and has that depth and a count of its users.
    completions: Vec<(Arc<CompletionQueue>, u32, Arc<()>)>,
    pub channel: Arc<Channel>,
    pub xrc: Option<Arc<XrcDomain>>,
    pub domain: Arc<Domain>,
    cq_size: u32,
    pub max_inline: u32,
    pub eager_rdma: bool,
    /// The access flags that are removed from every registration.
    withheld: Access,
    /// How many more chunks may be under way.
    pub chunks_free: u32,
    /// Whether the results of atomics come with their bytes reversed; `None` if there are no atomics.
    pub swaps_atomics: Option<bool>,
    pub dead: bool,
}

impl Adapter {
    /// How many bytes an adapter registers when it is made.
    pub fn bytes_needed(selected: &Selected, config: &Config) -> usize {
        let at_first = |queue: &Queue| queue.sharing().map_or(queue.capacity(), |it| it.initial);
        let bytes = selected.queues.iter().map(|queue| queue.size * at_first(queue) as usize);
        Slots::bytes_needed(config) + bytes.sum::<usize>()
    }

    pub fn new(
        selected: &Selected,
        (settings, config): (&Settings, &Config),
        events: &Events,
    ) -> io::Result<Self> {
        let (device, queues) = (&selected.device, selected.queues.clone());
        let (domain, channel) = (Domain::new(device)?, Channel::new(device)?);
        let is_shared = |queue: &&Queue| queue.sharing().is_some();
        // A failed connection completes all its posts, by which time their slots may be posted
        // again.
        let posts = 2 * (Slots::count(config) as u32 + MOST_CHUNKS);
        let depth = queues.iter().filter(is_shared).map(|queue| queue.count).sum::<u32>() + posts;
        let completions = CompletionQueue::new(device, depth.max(config.cq_size), Some(&channel))?;
        completions.arm()?;
        let xrc = queues[0].is_xrc().then(|| XrcDomain::open(device, None)).transpose()?;
        let receives = (0..).zip(&queues).map(|(tag, queue)| {
            let xrc = xrc.as_ref().map(|xrc| (xrc, &completions));
            is_shared(&queue).then(|| Receives::new(events, queue, &domain, tag, xrc)).transpose()
        });
        let receives = receives.collect::<io::Result<_>>()?;
        // A limited member of a partition cannot send to itself, so the probe needs a full member.
        let port = selected.ports.iter().find(|port| port.pkey & FULL_MEMBER != 0);
        let atomics =
            port.filter(|_| device.attributes.atomics).map(|port| probe_atomics(&domain, port));
        Ok(Self {
            queues,
            receives,
            slots: Slots::new(&domain, config)?,
            cache: Cache::new(Arc::clone(&domain), settings),
            completions: vec![(completions, 0, Arc::default())],
            channel,
            xrc,
            domain,
            cq_size: config.cq_size.min(device.attributes.max_completions),
            max_inline: selected.max_inline,
            eager_rdma: selected.eager_rdma,
            withheld: match selected.relaxed_ordering {
                true => Access::empty(),
                false => Access::RELAXED_ORDERING,
            },
            chunks_free: MOST_CHUNKS,
            swaps_atomics: atomics.and_then(|probe| probe.ok().flatten()),
            dead: false,
        })
    }

    /// The smallest receive queue that holds a frame.
    #[inline]
    pub fn queue_for(&self, len: usize) -> usize {
        self.queues.iter().position(|queue| len <= queue.size).expect("frames are cut to fit")
    }

    pub fn shared_queue(&self, queue: usize) -> Option<&Arc<SharedQueue>> {
        self.receives[queue].as_ref().map(Receives::queue)
    }

    #[inline]
    pub fn receives(&mut self, queue: usize) -> Option<&mut Receives> {
        self.receives.get_mut(queue)?.as_mut()
    }

    /// Posts the shared queues' free buffers, and grows those that have run low.
    #[inline]
    pub fn refill(&mut self) {
        for receives in self.receives.iter_mut().flatten() {
            // The queue goes on with the buffers that it has, and tries again once memory is
            // unpinned.
            if receives.refill().is_err() {
                self.cache.evict(usize::MAX);
            }
        }
    }

    pub fn completions(&self) -> &Arc<CompletionQueue> {
        &self.completions[0].0
    }

    /// A completion queue with room for `depth` more receives, for as long as the share is held.
    pub fn share_of_completions(
        &mut self,
        depth: u32,
    ) -> io::Result<(Arc<CompletionQueue>, Arc<()>)> {
        let has_room = |(queue, each, shares): &&(Arc<CompletionQueue>, u32, Arc<()>)| {
            *each == depth && Arc::strong_count(shares) as u32 * depth <= queue.depth()
        };
        if let Some((queue, _, shares)) = self.completions.iter().find(has_room) {
            return Ok((Arc::clone(queue), Arc::clone(shares)));
        }
        let depth_of_new = self.cq_size.max(depth);
        let queue = CompletionQueue::new(self.domain.device(), depth_of_new, Some(&self.channel))?;
        queue.arm()?;
        self.completions.push((queue, depth, Arc::default()));
        self.share_of_completions(depth)
    }

    #[inline]
    pub fn completion_queues(&self) -> usize {
        if self.dead { 0 } else { self.completions.len() }
    }

    #[inline]
    pub fn poll(&self, queue: usize, into: &mut [Completion]) -> io::Result<usize> {
        self.completions[queue].0.poll(into)
    }

    /// Has the next completion make the channel readable again.
    pub fn rearm(&mut self) -> io::Result<()> {
        if self.channel.drain()? != 0 {
            self.completions.iter().try_for_each(|(queue, ..)| queue.arm())?;
        }
        Ok(())
    }

    pub fn register(
        &mut self,
        buffer: &Buffer,
        access: Access,
    ) -> io::Result<Option<Registration>> {
        (!self.dead).then(|| self.cache.register(buffer, access - self.withheld)).transpose()
    }

    /// Whether the cache holds anything. It never does where the kernel does not report unmapping.
    #[cfg(test)]
    pub fn is_caching(&self) -> bool {
        self.cache.counts().entries != 0
    }

    /// Unpins all cached memory that is not in use.
    pub fn evict(&mut self) {
        self.cache.evict(usize::MAX);
    }

    /// Unpins memory that the program has given back to the system.
    pub fn sweep(&mut self) {
        self.cache.sweep();
    }

    /// The result that an atomic operation has left in a slot.
    pub fn fetched(&self, slot: &mut Slot) -> u64 {
        let word = u64::from_ne_bytes(self.slots.bytes(slot).as_chunks().0[0]);
        if self.swaps_atomics == Some(true) { word.swap_bytes() } else { word }
    }
}

/// The way from one of our ports to another.
pub(super) fn path(from: &SelectedPort, to: &Rail, service_level: u8) -> Path {
    let header =
        Global { traffic_class: from.traffic_class, ..Global::new(Gid(to.gid), from.gid.index) };
    let global = (from.attributes.needs_grh || to.needs_grh).then_some(header);
    Path { port: from.number, lid: to.lid, global, service_level, path_bits: 0, rate: 0 }
}

/// Adds one to a word of our own, to learn whether the device reverses the bytes of its results.
/// `None` if it does not treat the word as the processor does.
fn probe_atomics(domain: &Arc<Domain>, port: &SelectedPort) -> io::Result<Option<bool>> {
    const BEFORE: u64 = 0x0102_0304_0506_0708;
    let words = Pool::new(domain, 2, 8, Access::REMOTE_ATOMIC)?;
    // SAFETY: the device is given the words only below, and this is called again once it is done.
    let word = |at| unsafe { words.bytes_mut(at) };
    word(0).copy_from_slice(&BEFORE.to_ne_bytes());
    let completions = CompletionQueue::new(domain.device(), 1, None)?;
    let capacity = Capacity { sends: 1, receives: 1, inline: 0 };
    let pair = QueuePair::rc(domain, &completions, &completions, None, capacity)?;
    pair.to_init(port.number, port.pkey_index, Access::REMOTE_ATOMIC)?;
    let (path, mtu) = (path(port, &port.rail(), 0), port.mtu);
    let remote_qpn = pair.number();
    pair.to_rtr(&Receiving { path, mtu, remote_qpn, remote_psn: 0, rnr_timer: 1, read_depth: 1 })?;
    pair.to_rts(&Sending { psn: 0, timeout: 16, retries: 2, rnr_retries: 0, read_depth: 1 })?;
    let at = Remote { address: words.region().address() as u64, rkey: words.region().rkey() };
    let (operation, span) = (Operation::FetchAdd { at, add: 1 }, words.span(1, 8));
    // SAFETY: the words outlive the queue pair, and are not touched while it works.
    unsafe {
        pair.post(&Work { wr_id: 0, operation, span, flags: Flags::SIGNALLED, remote_srq: 0 })
    }?;
    let (mut done, started) = ([Completion::default()], Instant::now());
    while completions.poll(&mut done)? == 0 && started.elapsed() < Duration::from_secs(2) {
        std::thread::yield_now();
    }
    drop(pair);
    let [after, result] = [0, 1].map(|at| u64::from_ne_bytes(word(at).as_chunks().0[0]));
    let swaps = [false, true].into_iter().zip([result, result.swap_bytes()]);
    Ok(swaps.filter(|&(_, old)| old == BEFORE && after == BEFORE + 1).map(|it| it.0).next())
}
