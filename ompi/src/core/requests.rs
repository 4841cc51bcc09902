//! Testing, waiting for, cancelling and freeing requests.

use super::{Awaited, Core, CoreGuard};
use crate::mtl::Mtl;
use crate::request::{Action, CommId, Request, RequestId, RequestState, Status};
use crate::{Error, ErrorClass, Result};

#[cold]
fn unknown() -> Error {
    Error::new(ErrorClass::Request, "the request is not valid, or has been completed or freed")
}

impl Core {
    #[inline(always)]
    pub(crate) fn request(&self, id: RequestId) -> Result<&Request> {
        self.mtl.requests().get(id).filter(|request| !request.detached).ok_or_else(unknown)
    }

    /// How far a request has come. This makes no progress.
    #[inline(always)]
    pub fn request_state(&self, id: RequestId) -> Result<RequestState> {
        Ok(self.request(id)?.state())
    }

    /// The communicator that a request was made on, which may have been freed since.
    pub fn request_comm(&self, id: RequestId) -> CommId {
        self.mtl.requests().get(id).map_or(CommId::SELF, |request| request.comm)
    }

    /// Whether a request outlives its completion.
    #[inline(always)]
    pub fn is_persistent(&self, id: RequestId) -> bool {
        self.mtl.requests().get(id).is_some_and(|request| request.persistent)
    }

    /// The status of a valid request that is not pending.
    #[inline(always)]
    pub fn peek(&self, id: RequestId) -> Status {
        self.mtl.requests()[id].status
    }

    /// Gives the status of a complete request and frees it, or makes a persistent one inactive.
    #[inline(always)]
    pub fn finish(&mut self, id: RequestId) -> Status {
        self.mtl.requests_mut().finish(id)
    }

    /// The status that a request has ended with, or its error if it failed. A truncation is left in
    /// the status. Ask before making another request.
    #[inline(always)]
    pub fn outcome(&self, id: RequestId, status: Status) -> Result<Status> {
        if status.failed { Err(self.mtl.requests().error(id)) } else { Ok(status) }
    }

    /// Finishes a request that is complete, and gives its [`Core::outcome`].
    #[inline(always)]
    pub(crate) fn take_outcome(&mut self, id: RequestId) -> Result<Status> {
        let status = self.finish(id);
        self.outcome(id, status)
    }

    /// Takes an operation back if it is not too late. It must still be completed.
    pub fn cancel(&mut self, id: RequestId) -> Result<()> {
        self.request(id)?;
        self.mtl.cancel(id);
        self.mtl.flush(&mut self.transports);
        Ok(())
    }

    /// Forgets a request. If it is pending it goes on, and its buffer stays in use.
    pub fn free_request(&mut self, id: RequestId) -> Result<()> {
        if self.request(id)?.action == Action::Task {
            self.free_task(id);
        }
        match self.request_state(id)? {
            RequestState::Pending => self.mtl.requests_mut()[id].detached = true,
            _ => self.mtl.requests_mut().discard(id),
        }
        Ok(())
    }

    /// Ends the sleep of the threads that wait, since this one may have completed their requests.
    pub fn wake_waiters(&mut self) {
        if self.wait_policy.threaded
            && let Some(doorbell) = self.transports.sm().doorbell()
        {
            doorbell.wake();
        }
    }

    /// Whether a request is valid and under way.
    #[inline(always)]
    pub fn is_pending(&self, id: RequestId) -> bool {
        self.mtl.requests().get(id).is_some_and(|request| request.state() == RequestState::Pending)
    }
}

impl CoreGuard<'_> {
    /// Waits for a request, finishes it, and gives its [`Core::outcome`].
    #[inline(always)]
    pub fn wait(&mut self, id: RequestId) -> Result<Status> {
        let status = self.wait_for_status(id)?;
        self.outcome(id, status)
    }

    /// Waits for a request and finishes it. Its failure or truncation is only marked in the status.
    #[inline(always)]
    pub fn wait_for_status(&mut self, id: RequestId) -> Result<Status> {
        if id == RequestId::SENT {
            self.transports.network.flush();
            return Ok(Status::EMPTY);
        }
        if self.request_state(id)? == RequestState::Pending {
            self.wait_while_pending(id)?;
        }
        Ok(self.finish(id))
    }

    #[inline(never)]
    pub(crate) fn wait_while_pending(&mut self, id: RequestId) -> Result<()> {
        self.wait_until(Awaited::Request(id), |core| !core.is_pending(id))
    }

    /// Waits until one of some valid, active requests is complete, and returns its index.
    pub fn wait_any(&mut self, ids: &[RequestId]) -> Result<usize> {
        let (mut index, mut searched_at) = (None, None);
        self.wait_until(Awaited::AnyRequest, |core| {
            // A long list is searched again only when something has completed. The count shows that
            // unless tasks or threads start requests meanwhile.
            let steady = core.tasks.are_idle() && !core.wait_policy.threaded;
            let pending = steady.then(|| core.mtl.requests().pending());
            if std::mem::replace(&mut searched_at, pending) != pending || !steady {
                index = ids.iter().position(|&id| !core.is_pending(id));
            }
            index.is_some() || ids.is_empty()
        })?;
        Ok(index.unwrap_or(0))
    }
}
