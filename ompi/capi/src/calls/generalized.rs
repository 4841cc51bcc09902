//! Generalised requests, whose work and status are the program's.
//!
//! The engine sees each of them end as a failed request. So the calls that complete requests come
//! here from their error path, and other requests pay nothing.

use ompi::request::Status;

use crate::prelude::*;
use crate::raise;

/// Runs a callback, which may call MPI.
fn call_back(mpi: &mut Mpi, callback: impl FnOnce() -> i32) -> Result<()> {
    match mpi.unlocked(callback) {
        0 => Ok(()),
        code => Err(raise::callback_failed(code)),
    }
}

fn find(mpi: &Mpi, id: RequestId) -> Option<Generalized> {
    mpi.objects().generalized.get(&id.0).copied()
}

fn forget(mpi: &mut Mpi, id: RequestId) {
    mpi.objects_mut().generalized.remove(&id.0);
}

pub fn grequest_start(
    mpi: &mut Mpi,
    query: GrequestFn,
    free: GrequestFn,
    cancel: GrequestFn,
    extra: usize,
) -> Result<RequestId> {
    let id = mpi.open_request(CommId::SELF);
    let record = Generalized { query, free, cancel, extra, abandoned: false };
    mpi.objects_mut().generalized.insert(id.0, record);
    Ok(id)
}

pub fn grequest_complete(mpi: &mut Mpi, request: RequestId) -> Result<()> {
    let Some(record) = find(mpi, request).filter(|_| mpi.is_pending(request)) else {
        let text = "argument `request` is not from MPI_Grequest_start, or is complete already";
        return Err(Error::new(ErrorClass::Request, text));
    };
    mpi.close_request(request, Ok(Status { failed: true, ..Status::EMPTY }));
    mpi.wake_waiters();
    if !record.abandoned {
        return Ok(());
    }
    forget(mpi, request);
    call_back(mpi, || record.free.free(record.extra))
}

/// Runs the query callback of a complete request, and also its free callback if the engine has
/// released the request. Gives the callbacks' error code, or `None` if the request is not a
/// generalised one.
pub(super) fn collect(mpi: &mut Mpi, id: RequestId, status: StatusOut) -> Option<i32> {
    let (Generalized { query, free, extra, .. }, abi) = (find(mpi, id)?, mpi.abi);
    let finished = mpi.request_state(id).is_err();
    if finished {
        forget(mpi, id);
    }
    Some(mpi.unlocked(|| {
        let queried = status.fill_with(abi, |status| query.query(extra, status));
        let freed = if finished { free.free(extra) } else { 0 };
        if freed != 0 { freed } else { queried }
    }))
}

/// Runs the cancel callback, if the request that the engine has just cancelled is a generalised
/// one.
pub(super) fn on_cancel(mpi: &mut Mpi, id: RequestId) -> Result<()> {
    let Some(record) = find(mpi, id) else { return Ok(()) };
    let complete = !mpi.is_pending(id);
    call_back(mpi, || record.cancel.cancel(record.extra, complete))
}

/// Runs or defers the free callback, if the request that the engine has just freed is a generalised
/// one.
pub(super) fn on_free(mpi: &mut Mpi, id: RequestId) -> Result<()> {
    let Some(record) = find(mpi, id) else { return Ok(()) };
    if mpi.is_pending(id) {
        mpi.objects_mut().generalized.insert(id.0, Generalized { abandoned: true, ..record });
        return Ok(());
    }
    forget(mpi, id);
    call_back(mpi, || record.free.free(record.extra))
}
