//! Probes, matched probes, and the receives of matched messages.

use super::requests;
use crate::prelude::*;

pub fn probe(mpi: &mut Mpi, source: Peer, tag: Tag, comm: CommId, status: StatusOut) -> Result<()> {
    status.set(&pt2pt::probe(mpi, comm, source, tag)?);
    Ok(())
}

pub fn iprobe(
    mpi: &mut Mpi,
    source: Peer,
    tag: Tag,
    comm: CommId,
    flag: Out<bool>,
    status: StatusOut,
) -> Result<()> {
    let found = pt2pt::iprobe(mpi, comm, source, tag)?;
    flag.set(found.is_some());
    if let Some(found) = found {
        status.set(&found);
    }
    Ok(())
}

pub fn mprobe(
    mpi: &mut Mpi,
    source: Peer,
    tag: Tag,
    comm: CommId,
    message: Out<MessageId>,
    status: StatusOut,
) -> Result<()> {
    let (id, found) = pt2pt::mprobe(mpi, comm, source, tag)?;
    message.set(id);
    status.set(&found);
    Ok(())
}

pub fn improbe(
    mpi: &mut Mpi,
    source: Peer,
    tag: Tag,
    comm: CommId,
    flag: Out<bool>,
    message: Out<MessageId>,
    status: StatusOut,
) -> Result<()> {
    let found = pt2pt::improbe(mpi, comm, source, tag)?;
    flag.set(found.is_some());
    match found {
        Some((id, found)) => {
            message.set(id);
            status.set(&found);
        }
        None => message.set_null(),
    }
    Ok(())
}

fn start_receive(mpi: &mut Mpi, buf: Buffer, message: Out<MessageId>) -> Result<RequestId> {
    let request = pt2pt::imrecv(mpi, message.get()?, buf)?;
    message.set_null();
    Ok(request)
}

pub fn imrecv(
    mpi: &mut Mpi,
    buf: Buffer,
    message: Out<MessageId>,
    request: Out<RequestId>,
) -> Result<()> {
    request.set(start_receive(mpi, buf, message)?);
    Ok(())
}

pub fn mrecv(mpi: &mut Mpi, buf: Buffer, message: Out<MessageId>, status: StatusOut) -> Result<()> {
    let request = start_receive(mpi, buf, message)?;
    requests::Outcome::await_and_finish(mpi, request)?.report(mpi, status)
}
