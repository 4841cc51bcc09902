//! Requests. Each owns its buffer, and gives it up only when the core has finished with it.

use std::fmt;

use opal::buffer::Buffer;

use super::mpi::PANICKED;
use super::{Held, Mpi, Stable, StableMut, Status};
use crate::core::{CallName, CoreGuard};
use crate::mtl::Mtl;
use crate::request::{Action, RequestId, RequestState};
use crate::{Error, ErrorClass, Result, pt2pt};

/// Waits for a dropped request and frees it. In a panic its match may never come, so it is
/// cancelled first; a collective cannot be cancelled, and ends the job. A failure of the request
/// also ends the job, since nothing else would report it.
pub(super) fn wait_and_free(mpi: &Mpi, id: RequestId) {
    if mpi.is_forked() {
        return;
    }
    mpi.call_as(&"MPI_Wait", |core| {
        if std::thread::panicking() {
            core.cancel(id)?;
            if core.is_pending(id) && core.mtl.requests()[id].action == Action::Task {
                mpi.abort(PANICKED, "it panicked during a collective");
            }
        }
        let persistent = core.is_persistent(id);
        if let Err(error) = core.wait(id).and_then(|status| status.check())
            && !std::thread::panicking()
        {
            mpi.abort(1, format_args!("a request that was dropped has failed: {error}"));
        }
        if persistent { core.free_request(id) } else { Ok(()) }
    })
    .expect("a request is valid until it is freed");
}

/// Waits for a request, and gives its outcome.
#[inline]
fn complete(mpi: &Mpi, id: RequestId) -> Result<Status> {
    mpi.call_as(&"MPI_Wait", |core| core.wait(id).and_then(|status| status.check())).map(Status)
}

/// An operation under way, which holds its buffer. Dropping it waits, and ends the job if the
/// operation has failed.
///
/// It cannot outlive MPI:
///
/// ```compile_fail,E0505
/// let mpi = ompi::init().unwrap();
/// let request = mpi.world().irecv(vec![0u8], 0, 0).unwrap();
/// mpi.finalize();
/// request.wait();
/// ```
///
/// Waiting gives the buffer back:
///
/// ```
/// # ompi::run(|world| {
/// let receive = world.irecv(vec![0u8; 2], world.rank(), 0)?;
/// world.send(b"hi", world.rank(), 0)?;
/// let (bytes, _status) = receive.wait()?;
/// assert_eq!(bytes, b"hi");
/// # Ok(()) }).unwrap();
/// ```
#[must_use = "a dropped request waits at once"]
pub struct Request<'mpi, B: Held> {
    mpi: &'mpi Mpi,
    id: RequestId,
    items: B::Items,
    /// The buffer, or `None` once a wait or a drop has taken it.
    buffer: Option<B>,
}

impl<'mpi, B: Stable> Request<'mpi, B> {
    /// `make` may let the core write to the buffer only if `B` is [`StableMut`].
    #[inline]
    pub(super) fn new(
        name: CallName,
        mpi: &'mpi Mpi,
        mut buffer: B,
        make: impl FnOnce(&mut CoreGuard, Buffer) -> Result<RequestId>,
    ) -> Result<Self> {
        let raw = buffer.raw();
        let id = mpi.call_as(name, |core| make(core, raw.buffer))?;
        Ok(Self::holding(mpi, id, raw.items, buffer))
    }
}

impl<'mpi, B: Held> Request<'mpi, B> {
    /// Takes over a request that uses no memory of the program's but `buffer`.
    #[inline]
    pub(super) fn holding(mpi: &'mpi Mpi, id: RequestId, items: B::Items, buffer: B) -> Self {
        buffer.first_scope().inspect(|scope| scope.add(id));
        Self { mpi, id, items, buffer: Some(buffer) }
    }

    fn release(&mut self) -> Option<B> {
        let buffer = self.buffer.take()?;
        buffer.first_scope().inspect(|scope| scope.remove(self.id));
        Some(buffer)
    }

    /// Waits until the operation is complete, and gives the buffer back.
    pub fn wait(mut self) -> Result<(B, Status)> {
        let status = complete(self.mpi, self.id);
        let buffer = self.release().expect("only a wait or a drop takes the buffer");
        Ok((buffer, status?))
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        self.mpi.call_as(&"MPI_Test", |core| {
            if core.is_pending(self.id) {
                core.progress();
            }
            !core.is_pending(self.id)
        })
    }

    /// Cancels the operation unless it is too late, which [`Status::cancelled`] then tells. A
    /// collective cannot be cancelled.
    pub fn cancel(&self) -> Result<()> {
        self.mpi.call_as(&"MPI_Cancel", |core| core.cancel(self.id))
    }

    /// Waits for all the requests, and returns their results in order, or the first error.
    pub fn wait_all(requests: impl IntoIterator<Item = Self>) -> Result<Vec<(B, Status)>> {
        // An iterator that starts requests must start them all before the first wait.
        let requests: Vec<Self> = requests.into_iter().collect();
        // All are awaited even after a failure, since dropping a failed request ends the job.
        Vec::from_iter(requests.into_iter().map(Self::wait)).into_iter().collect()
    }

    /// Waits until one request is complete, and returns its index, or `None` if the slice is empty.
    pub fn wait_any(requests: &[Self]) -> Option<usize> {
        let ids: Vec<RequestId> = requests.iter().map(|request| request.id).collect();
        Some(requests.first()?.mpi.call_or_end_job(&"MPI_Waitany", |core| core.wait_any(&ids)))
    }
}

impl<B: Held> Drop for Request<'_, B> {
    fn drop(&mut self) {
        if let Some(_buffer) = self.release() {
            wait_and_free(self.mpi, self.id);
        }
    }
}

/// An operation that can be started again and again. Dropping it waits, if it is under way.
///
/// ```
/// # ompi::run(|world| {
/// let mut inbox = world.recv_init(vec![0], world.rank(), 0)?;
/// for step in 0..3 {
///     inbox.start()?;
///     world.send(&step, world.rank(), 0)?;
///     inbox.wait()?;
///     assert_eq!(inbox.buffer()?, [step]);
/// }
/// # Ok(()) }).unwrap();
/// ```
#[must_use = "it does nothing until it is started"]
pub struct Persistent<'mpi, B: Stable>(pub(super) Request<'mpi, B>);

impl<B: Stable> Persistent<'_, B> {
    /// Starts the operation. The last start must have been waited for.
    pub fn start(&mut self) -> Result<()> {
        self.0.mpi.call_as(&"MPI_Start", |core| pt2pt::start(core, self.0.id))
    }

    /// Waits until the operation that was last started is complete.
    pub fn wait(&mut self) -> Result<Status> {
        complete(self.0.mpi, self.0.id)
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        self.0.test()
    }

    /// Cancels the operation that was last started, as [`Request::cancel`] does.
    pub fn cancel(&self) -> Result<()> {
        self.0.cancel()
    }

    /// Returns the buffer. This fails between a start and its wait.
    pub fn buffer(&self) -> Result<&[B::Item]> {
        // SAFETY: we hold the buffer, and no start can come while it is borrowed.
        self.idle_items().map(|items| unsafe { &*items })
    }

    /// Returns the buffer for changing. This fails between a start and its wait.
    pub fn buffer_mut(&mut self) -> Result<&mut [B::Item]>
    where
        B: StableMut,
    {
        // SAFETY: we own a mutable buffer, and no start can come while it is borrowed.
        self.idle_items().map(|items| unsafe { &mut *items })
    }

    fn idle_items(&self) -> Result<*mut [B::Item]> {
        match self.0.mpi.call(|core| core.request_state(self.0.id))? {
            RequestState::Inactive => Ok(self.0.items),
            _ => Err(Error::new(ErrorClass::Request, "the buffer is in use; wait for the request")),
        }
    }
}

// These leave the buffer out, because a peer may be writing to it.
impl<B: Held> fmt::Debug for Request<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.id.0).finish()
    }
}

impl<B: Stable> fmt::Debug for Persistent<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Persistent").field(&self.0.id.0).finish()
    }
}
