//! The buffers of buffered sends. The library keeps its copies on its own heap, so an attached
//! buffer is only a limit on the bytes that have not left.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use opal::btl::LinkId;
use opal::buffer::Buffer;
use opal::class::FastMap;

use super::send;
use crate::core::{Awaited, Core, CoreGuard, Task};
use crate::request::{BufferClaim, CommId, Context, Envelope, RequestId, Status};
use crate::{Error, ErrorClass, Result};

/// What a buffer is attached to. A send uses the last of these that has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    /// The whole process.
    Process,
    /// The communicators to which [`set_session`] gave this number.
    Session(u32),
    /// The communicator with this context.
    Comm(Context),
}

/// A buffer as the program gave it.
#[derive(Clone, Copy, Debug)]
pub struct Attachment {
    /// The buffer's address, which is never used, and only returned when the buffer is detached.
    pub address: usize,
    /// The buffer's size, or `None` for no limit.
    pub size: Option<usize>,
}

struct Pool {
    attachment: Attachment,
    used: Arc<AtomicUsize>,
    /// Each message since the last flush holds a reference to this, until it has left.
    batch: Arc<()>,
    earlier: Flush,
}

/// The batches of messages that a flush waits for.
#[derive(Clone, Default)]
struct Flush(Vec<Weak<()>>);

impl Flush {
    fn is_done(&mut self) -> bool {
        self.0.retain(|batch| batch.strong_count() != 0);
        self.0.is_empty()
    }
}

impl Task for Flush {
    fn advance(&mut self, _: &mut CoreGuard<'_>) -> Option<Result<Status>> {
        self.is_done().then_some(Ok(Status::EMPTY))
    }
}

#[derive(Default)]
pub(crate) struct Buffers {
    pools: FastMap<Holder, Pool>,
    sessions: FastMap<Context, u32>,
}

impl Buffers {
    pub fn forget(&mut self, comm: Context) {
        self.pools.remove(&Holder::Comm(comm));
        self.sessions.remove(&comm);
    }

    /// The bytes in all buffers.
    pub fn used(&self) -> usize {
        self.pools.values().map(|pool| pool.used.load(Relaxed)).sum()
    }

    fn pool_for(&self, comm: Context) -> Option<&Pool> {
        let of_session = || self.pools.get(&Holder::Session(*self.sessions.get(&comm)?));
        let own = self.pools.get(&Holder::Comm(comm));
        own.or_else(of_session).or_else(|| self.pools.get(&Holder::Process))
    }

    fn room(&self, comm: Context) -> usize {
        let room =
            |pool: &Pool| pool.attachment.size.unwrap_or(usize::MAX) - pool.used.load(Relaxed);
        self.pool_for(comm).map_or(0, room)
    }

    /// Starts a flush of the messages that are in a buffer now.
    fn flush(&mut self, holder: Holder) -> Flush {
        let Some(pool) = self.pools.get_mut(&holder) else { return Flush::default() };
        pool.earlier.0.push(Arc::downgrade(&std::mem::take(&mut pool.batch)));
        pool.earlier.is_done();
        pool.earlier.clone()
    }
}

/// Attaches a buffer, which allows buffered sends.
pub fn attach_buffer(core: &mut Core, holder: Holder, attachment: Attachment) -> Result<()> {
    if core.upper.get::<Buffers>().pools.contains_key(&holder) {
        let text = "a buffer is attached already; detach it first";
        return Err(Error::new(ErrorClass::Buffer, text));
    }
    let (used, batch, earlier) = Default::default();
    core.upper.get_mut::<Buffers>().pools.insert(holder, Pool { attachment, used, batch, earlier });
    Ok(())
}

/// Notes which session a communicator comes from, if any.
pub fn set_session(core: &mut Core, comm: CommId, session: Option<u32>) {
    if let (Ok(context), Some(session)) = (core.comm(comm).map(|comm| comm.context()), session) {
        core.upper.get_mut::<Buffers>().sessions.insert(context, session);
    }
}

/// The session that [`set_session`] noted for a communicator.
pub fn session_of(core: &Core, comm: CommId) -> Option<u32> {
    core.upper.get::<Buffers>().sessions.get(&core.comm(comm).ok()?.context()).copied()
}

pub(super) fn send_buffered(
    core: &mut Core,
    comm: CommId,
    link: LinkId,
    envelope: Envelope,
    buffer: &Buffer,
) -> Result<()> {
    let (context, bytes) = (envelope.context, buffer.len());
    while core.upper.get_mut::<Buffers>().room(context) < bytes && core.drain() {}
    let room = core.upper.get_mut::<Buffers>().room(context);
    if room < bytes {
        let text = format!(
            "a buffered send of {bytes} bytes finds {room} bytes free in the attached buffer; \
             attach a larger one"
        );
        return Err(Error::new(ErrorClass::Buffer, text));
    }
    let charge = core.upper.get_mut::<Buffers>().pool_for(context).map(|pool| {
        pool.used.fetch_add(bytes, Relaxed);
        BufferClaim { used: Arc::clone(&pool.used), bytes, _batch: Arc::clone(&pool.batch) }
    });
    send::send_copy(core, comm, link, envelope, buffer, charge)
}

/// Waits for the messages that are in a buffer to leave.
pub fn flush_buffer(core: &mut CoreGuard, holder: Holder) -> Result<()> {
    let mut flush = core.upper.get_mut::<Buffers>().flush(holder);
    core.wait_until(Awaited::BufferedSends, |_| flush.is_done())
}

/// A request on `comm` that completes when the messages that are in a buffer now have left.
pub fn iflush_buffer(core: &mut CoreGuard, holder: Holder, comm: CommId) -> RequestId {
    let flush = core.upper.get_mut::<Buffers>().flush(holder);
    core.start_task(comm, flush)
}

/// Flushes a buffer, and gives it back if there was one.
pub fn detach_buffer(core: &mut CoreGuard, holder: Holder) -> Result<Option<Attachment>> {
    flush_buffer(core, holder)?;
    Ok(core.upper.get_mut::<Buffers>().pools.remove(&holder).map(|pool| pool.attachment))
}
