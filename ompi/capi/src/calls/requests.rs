//! Starting, testing, waiting for and freeing requests.
//!
//! The MPI_Request_get_status calls are the MPI_Test calls, except that they leave requests as they are.

use ompi::request::{RequestState, Status};
use smallvec::SmallVec;

use super::generalized;
use crate::abi::codes;
use crate::prelude::*;
use crate::{args, raise};

type Request = Out<RequestId>;
type Requests = Array<RequestId>;

/// What a call does with a request that it finds complete.
#[derive(Clone, Copy, PartialEq)]
pub enum OnComplete {
    Finish,
    Keep,
}

/// How a request ended.
pub(super) struct Outcome {
    id: RequestId,
    status: Status,
    comm: CommId,
}

impl Outcome {
    fn peek(mpi: &mut Mpi, id: RequestId) -> Self {
        Self { id, status: mpi.peek(id), comm: mpi.request_comm(id) }
    }

    #[inline(always)]
    pub(super) fn await_and_finish(mpi: &mut Mpi, id: RequestId) -> Result<Self> {
        let comm = mpi.request_comm(id);
        Ok(Self { id, status: mpi.wait_for_status(id)?, comm })
    }

    /// Stores the status and returns the error, for a call that completes one request.
    #[inline(always)]
    pub(super) fn report(self, mpi: &mut Mpi, status: StatusOut) -> Result<()> {
        status.set(&self.status);
        if self.status.failed {
            return report_failure(mpi, self.id, self.comm, status);
        }
        self.status.check().map(drop).inspect_err(|_| raise::route_to(self.comm))
    }
}

/// The error of a request that the engine calls failed, and its code. A generalised request always
/// counts as failed there, and may have no error.
#[cold]
#[inline(never)]
fn failure(mpi: &mut Mpi, id: RequestId, status: StatusOut) -> Option<(Error, i32)> {
    match generalized::collect(mpi, id, status) {
        Some(0) => None,
        Some(code) => Some((raise::callback_error(code), code)),
        None => {
            let error = mpi.outcome(id, Status { failed: true, ..Status::EMPTY }).err()?;
            Some(coded(mpi.abi, error))
        }
    }
}

#[cold]
fn coded(abi: Abi, error: Error) -> (Error, i32) {
    let code = codes::of_class(error.class()).of(abi);
    (error, code)
}

#[cold]
#[inline(never)]
fn report_failure(mpi: &mut Mpi, id: RequestId, comm: CommId, status: StatusOut) -> Result<()> {
    let Some((error, code)) = failure(mpi, id, status) else { return Ok(()) };
    raise::route_to(comm);
    raise::set_code(code);
    Err(error)
}

/// The request and whether it is complete, unless it is null or inactive.
#[inline(always)]
fn active(mpi: &Mpi, request: Option<RequestId>) -> Result<Option<(RequestId, bool)>> {
    let Some(id) = request else { return Ok(None) };
    Ok(match mpi.request_state(id)? {
        RequestState::Inactive => None,
        RequestState::Pending => Some((id, false)),
        RequestState::Complete => Some((id, true)),
    })
}

/// Takes the outcome of an active request. `OnComplete::Finish` waits for it if it must.
#[inline(always)]
fn conclude(mpi: &mut Mpi, request: Request, id: RequestId, then: OnComplete) -> Result<Outcome> {
    if then == OnComplete::Keep {
        return Ok(Outcome::peek(mpi, id));
    }
    if !mpi.is_persistent(id) {
        request.set_null();
    }
    Outcome::await_and_finish(mpi, id)
}

/// Fills the statuses of a call that completes several requests, one after the other.
struct Reports {
    statuses: Statuses,
    len: usize,
    /// The first failure, and its communicator.
    failure: Option<(Error, CommId)>,
}

impl Reports {
    #[inline(always)]
    fn new(statuses: Statuses) -> Self {
        Self { statuses, len: 0, failure: None }
    }

    #[inline(always)]
    fn push_empty(&mut self) {
        self.statuses.at(self.len).set_empty();
        self.len += 1;
    }

    #[inline(always)]
    fn push(&mut self, outcome: Outcome, mpi: &mut Mpi) {
        self.statuses.at(self.len).set(&outcome.status);
        let error = match outcome.status.failed {
            true => failure(mpi, outcome.id, self.statuses.at(self.len)),
            false => outcome.status.check().err().map(|error| coded(mpi.abi, error)),
        };
        if error.is_some() || self.failure.is_some() {
            self.set_error(error, outcome.comm);
        }
        self.len += 1;
    }

    /// If some request fails, MPI_ERROR is set in every status.
    #[cold]
    fn set_error(&mut self, error: Option<(Error, i32)>, comm: CommId) {
        self.statuses.at(self.len).set_error(error.as_ref().map_or(0, |(_, code)| *code));
        if self.failure.is_none() {
            (0..self.len).for_each(|earlier| self.statuses.at(earlier).set_error(0));
            self.failure = error.map(|(error, _)| (error, comm));
        }
    }

    #[inline(always)]
    fn close(self) -> Result<()> {
        let Some((error, comm)) = self.failure else { return Ok(()) };
        raise::route_to(comm);
        Err(raise::in_status(error))
    }
}

#[inline(always)]
fn conclude_all(
    mpi: &mut Mpi,
    requests: Requests,
    statuses: Statuses,
    then: OnComplete,
) -> Result<()> {
    let mut reports = Reports::new(statuses);
    for request in requests.iter() {
        match active(mpi, request.get_option())? {
            Some((id, _)) => reports.push(conclude(mpi, request, id, then)?, mpi),
            None => reports.push_empty(),
        }
    }
    reports.close()
}

pub fn testall(
    mpi: &mut Mpi,
    requests: Requests,
    flag: Out<bool>,
    statuses: Statuses,
    then: OnComplete,
) -> Result<()> {
    mpi.progress();
    for request in requests.iter() {
        if let Some((_, false)) = active(mpi, request.get_option())? {
            flag.set(false);
            return Ok(());
        }
    }
    flag.set(true);
    conclude_all(mpi, requests, statuses, then)
}

/// Concludes the first complete request. Gives false if none is complete and at least one is
/// pending.
fn conclude_any(
    mpi: &mut Mpi,
    requests: Requests,
    index: Out<Option<usize>>,
    status: StatusOut,
    then: OnComplete,
) -> Result<bool> {
    let mut pending = false;
    for (at, request) in requests.iter().enumerate() {
        match active(mpi, request.get_option())? {
            Some((id, true)) => {
                index.set(Some(at));
                return conclude(mpi, request, id, then)?.report(mpi, status).map(|()| true);
            }
            Some(_) => pending = true,
            None => {}
        }
    }
    index.set(None);
    if !pending {
        status.set_empty();
    }
    Ok(!pending)
}

pub fn testany(
    mpi: &mut Mpi,
    requests: Requests,
    index: Out<Option<usize>>,
    flag: Out<bool>,
    status: StatusOut,
    then: OnComplete,
) -> Result<()> {
    mpi.progress();
    let done = conclude_any(mpi, requests, index, status, then);
    flag.set(done != Ok(false));
    done.map(drop)
}

/// Concludes every complete request.
pub fn testsome(
    mpi: &mut Mpi,
    requests: Requests,
    outcount: Out<i32>,
    indices: Array<Option<usize>>,
    statuses: Statuses,
    then: OnComplete,
) -> Result<()> {
    mpi.progress();
    let mut reports = Reports::new(statuses);
    let mut any_active = false;
    for (at, request) in requests.iter().enumerate() {
        let Some((id, complete)) = active(mpi, request.get_option())? else { continue };
        any_active = true;
        if complete {
            indices.set(reports.len, Some(at));
            reports.push(conclude(mpi, request, id, then)?, mpi);
        }
    }
    outcount.set(if any_active { reports.len as i32 } else { MPI_UNDEFINED.of(mpi.abi) });
    reports.close()
}

/// Blocks until some request is complete, or none is active.
fn await_any(mpi: &mut Mpi, requests: Requests) -> Result<()> {
    let mut pending = SmallVec::<[RequestId; 64]>::new();
    for request in requests.iter() {
        match active(mpi, request.get_option())? {
            Some((_, true)) => return Ok(()),
            Some((id, false)) => pending.push(id),
            None => {}
        }
    }
    if !pending.is_empty() {
        mpi.wait_any(&pending)?;
    }
    Ok(())
}

#[inline(always)]
pub fn wait(mpi: &mut Mpi, request: Request, status: StatusOut) -> Result<()> {
    match active(mpi, request.get_option())? {
        Some((id, _)) => conclude(mpi, request, id, OnComplete::Finish)?.report(mpi, status),
        None => {
            status.set_empty();
            Ok(())
        }
    }
}

#[inline(always)]
pub fn waitall(mpi: &mut Mpi, requests: Requests, statuses: Statuses) -> Result<()> {
    conclude_all(mpi, requests, statuses, OnComplete::Finish)?;
    // The standard does not ask for this, but Open MPI, MPICH and Intel MPI do it, and programs look.
    statuses.clear_errors();
    Ok(())
}

pub fn waitany(
    mpi: &mut Mpi,
    requests: Requests,
    index: Out<Option<usize>>,
    status: StatusOut,
) -> Result<()> {
    await_any(mpi, requests)?;
    conclude_any(mpi, requests, index, status, OnComplete::Finish).map(drop)
}

pub fn waitsome(
    mpi: &mut Mpi,
    requests: Requests,
    outcount: Out<i32>,
    indices: Array<Option<usize>>,
    statuses: Statuses,
) -> Result<()> {
    await_any(mpi, requests)?;
    testsome(mpi, requests, outcount, indices, statuses, OnComplete::Finish)
}

pub fn test(mpi: &mut Mpi, request: Request, flag: Out<bool>, status: StatusOut) -> Result<()> {
    mpi.progress();
    let pending = matches!(active(mpi, request.get_option())?, Some((_, false)));
    flag.set(!pending);
    if pending { Ok(()) } else { wait(mpi, request, status) }
}

pub fn request_get_status(
    mpi: &mut Mpi,
    request: Option<RequestId>,
    flag: Out<bool>,
    status: StatusOut,
) -> Result<()> {
    mpi.progress();
    let state = active(mpi, request)?;
    flag.set(!matches!(state, Some((_, false))));
    match state {
        Some((id, true)) => return Outcome::peek(mpi, id).report(mpi, status),
        Some(_) => {}
        None => status.set_empty(),
    }
    Ok(())
}

/// MPICH's extension, which returns the flag itself. A request that is not valid counts as complete
/// once its error has been raised, so that no loop waits for it.
pub fn mpix_request_is_complete(request: u32) -> i32 {
    let (abi, name) = (Abi::Mpich, &"MPIX_Request_is_complete");
    let state = std::panic::catch_unwind(|| {
        let mpi = &mut crate::fork::enter_for(abi, name, 0)?;
        mpi.progress();
        active(mpi, args::nullable(abi, request))
    });
    match state {
        Ok(Ok(Some((_, false)))) => return 0,
        Ok(Ok(_)) => {}
        Ok(Err(error)) => _ = raise::error(abi, name, 0, error),
        Err(_) => raise::panicked(name),
    }
    1
}

pub fn start(mpi: &mut Mpi, request: Request) -> Result<()> {
    let id = request.get()?;
    mpi.request_state(id)?;
    pt2pt::start(mpi, id).inspect_err(|_| raise::route_to(mpi.request_comm(id)))
}

pub fn startall(mpi: &mut Mpi, requests: Requests) -> Result<()> {
    requests.iter().try_for_each(|request| start(mpi, request))
}

pub fn cancel(mpi: &mut Mpi, request: Request) -> Result<()> {
    let id = request.get()?;
    mpi.cancel(id)?;
    generalized::on_cancel(mpi, id)
}

pub fn request_free(mpi: &mut Mpi, request: Request) -> Result<()> {
    let id = request.get()?;
    mpi.free_request(id)?;
    request.set_null();
    generalized::on_free(mpi, id)
}
