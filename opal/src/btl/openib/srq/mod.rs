//! A shared receive queue and its buffers, which are allocated and registered as it grows.
//!
//! The service thread only counts the times that the queue ran low. Posting, growing and arming
//! happen in [`Receives::refill`], on the engine's side.

mod targets;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use targets::Growth;
pub use targets::Targets;

use super::events::{Events, Subscription};
use super::queues::Queue;
use crate::verbs::{Access, CompletionQueue, Domain, Pool, SharedQueue, XrcDomain};

/// Buffers start on cache lines.
const ALIGNMENT: usize = 64;

/// A `wr_id` has 16 bits of tag, 16 that number the pool, and 32 that number the slot in it.
#[inline]
fn place(wr_id: u64) -> (usize, usize) {
    ((wr_id >> 32) as u16 as usize, wr_id as u32 as usize)
}

/// One shared receive queue. Drop it after the queue pairs that draw on it.
pub struct Receives {
    // This field is dropped first, so that the service thread never finds a queue that has gone.
    _subscription: Subscription,
    queue: Arc<SharedQueue>,
    /// The buffers. A pool is added each time that the queue grows.
    pools: Vec<Pool>,
    /// The `wr_id` of each buffer that waits to be posted.
    free: Vec<u64>,
    /// How many free buffers mean that the queue is down to its low watermark.
    batch: usize,
    size: usize,
    tag: u16,
    growth: Growth,
    targets: Targets,
    /// How often the service thread has doubled the targets, and how often we have followed.
    doublings: Arc<AtomicU32>,
    followed: u32,
}

impl Receives {
    /// Makes the queue at its full capacity, and posts its first buffers. `tag` becomes the top 16
    /// bits of each `wr_id`. With `xrc`, it is an XRC queue whose receives end in that completion
    /// queue. ENOMEM usually means that the limit on locked memory is too low.
    pub fn new(
        events: &Events,
        wanted: &Queue,
        domain: &Arc<Domain>,
        tag: u16,
        xrc: Option<(&Arc<XrcDomain>, &Arc<CompletionQueue>)>,
    ) -> io::Result<Self> {
        let sharing = wanted.sharing().ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidInput, format!("{wanted} is not a shared queue"))
        })?;
        let (capacity, low) = (wanted.count, wanted.low);
        let queue = match xrc {
            Some((xrc, completions)) => SharedQueue::xrc(domain, capacity, xrc, completions)?,
            None => SharedQueue::new(domain, capacity)?,
        };
        let doublings = Arc::default();
        let mut receives = Self {
            _subscription: events.on_limit(queue.id(), tag, Arc::clone(&doublings)),
            queue,
            pools: Vec::new(),
            free: Vec::new(),
            batch: 1,
            size: wanted.size,
            tag,
            growth: Growth { capacity, low, initial: sharing.initial, limit: sharing.limit },
            targets: Targets { posted: 0, low: 0, limit: 0 },
            doublings,
            followed: 0,
        };
        receives.allocate(receives.growth.after(0))?;
        receives.post()?;
        receives.arm()?;
        Ok(receives)
    }

    /// The queue itself, for making queue pairs and for its XRC number.
    pub fn queue(&self) -> &Arc<SharedQueue> {
        &self.queue
    }

    /// The first `len` bytes of a buffer.
    ///
    /// # Safety
    /// `wr_id` must be from a completion of this queue, and not have been given back since.
    #[inline]
    pub unsafe fn bytes(&self, wr_id: u64, len: usize) -> &[u8] {
        let (pool, slot) = place(wr_id);
        // SAFETY: by the caller's promise the buffer is not posted, and we never write one.
        unsafe { &self.pools[pool].bytes(slot)[..len] }
    }

    /// Takes back the buffer of a completion, failed or not. Do that once for each, and soon: until
    /// then the buffer counts as posted. Some providers drop a queue pair's completions when it is
    /// destroyed or reset, so poll them first, or their buffers are lost.
    #[inline]
    pub fn give_back(&mut self, wr_id: u64) {
        debug_assert_eq!(wr_id >> 48, self.tag.into());
        self.free.push(wr_id);
    }

    /// Posts buffers if the queue is down to its low watermark, and grows it if it has reached its
    /// limit. Otherwise this is two comparisons. After an error, the next call tries again.
    #[inline]
    pub fn refill(&mut self) -> io::Result<()> {
        if self.free.len() < self.batch && self.doublings.load(Relaxed) == self.followed {
            return Ok(());
        }
        self.refill_now()
    }

    #[inline(never)]
    fn refill_now(&mut self) -> io::Result<()> {
        let doublings = self.doublings.load(Relaxed);
        if doublings == self.followed {
            return self.post();
        }
        self.grow(self.growth.after(doublings));
        self.post()?;
        self.arm()?;
        self.followed = doublings;
        Ok(())
    }

    /// Grows the queue. If memory is short, it keeps its present size and senders wait more.
    #[cold]
    fn grow(&mut self, targets: Targets) {
        let (count, size) = (self.targets.posted, self.size);
        if let Err(error) = self.allocate(targets) {
            tracing::warn!("a receive queue stays at {count} buffers of {size} bytes: {error}");
            self.targets.limit = 0;
        } else if self.targets.posted > count {
            let now = self.targets.posted;
            tracing::info!("a receive queue grows from {count} to {now} buffers of {size} bytes");
        }
    }

    fn allocate(&mut self, targets: Targets) -> io::Result<()> {
        let Some(more) = targets.posted.checked_sub(self.targets.posted) else { return Ok(()) };
        if more > 0 {
            let stride = self.size.next_multiple_of(ALIGNMENT);
            let pool = Pool::new(self.queue.domain(), more as usize, stride, Access::LOCAL_WRITE)?;
            let first = u64::from(self.tag) << 48 | (self.pools.len() as u64) << 32;
            self.pools.push(pool);
            self.free.reserve_exact(targets.posted as usize - self.free.len());
            self.free.extend(first..first + u64::from(more));
        }
        self.batch = targets.posted.saturating_sub(targets.low).max(1) as usize;
        self.targets = targets;
        Ok(())
    }

    fn post(&mut self) -> io::Result<()> {
        let receives = self.free.iter().map(|&wr_id| {
            let (pool, slot) = place(wr_id);
            (wr_id, self.pools[pool].span(slot, self.size))
        });
        // SAFETY: these buffers were given back, so nothing borrows them. A queue that outlives us
        // finds their keys revoked, as a pool is deregistered before it is unmapped.
        let result = unsafe { self.queue.receive_all(receives) };
        let posted = result.as_ref().map_or_else(|partial| partial.posted, |()| self.free.len());
        self.free.drain(..posted);
        Ok(result?)
    }

    /// Arms the limit. A device that has none will never ask for more, so it gets all at once.
    fn arm(&mut self) -> io::Result<()> {
        if self.targets.limit == 0 {
            return Ok(());
        }
        self.queue.arm(self.targets.limit).or_else(|error| {
            tracing::debug!("a receive queue is filled, as its limit cannot be armed: {error}");
            self.grow(self.growth.after(u32::MAX));
            self.post()
        })
    }
}
