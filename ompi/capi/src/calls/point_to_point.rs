//! Sends and receives in every mode: blocking, non-blocking and persistent.

use ompi::request::{Mode, Status};

use crate::prelude::*;

/// Reports a finished receive. A truncated one has a status too.
#[inline(always)]
fn report(received: Status, status: StatusOut) -> Result<()> {
    status.set(&received);
    received.check().map(drop)
}

#[inline(always)]
pub fn send(
    mpi: &mut Mpi,
    buf: Buffer,
    dest: Peer,
    tag: Tag,
    comm: CommId,
    mode: Mode,
) -> Result<()> {
    pt2pt::send(mpi, comm, dest, tag, buf, mode)
}

#[inline(always)]
pub fn isend(
    mpi: &mut Mpi,
    buf: Buffer,
    dest: Peer,
    tag: Tag,
    comm: CommId,
    request: Out<RequestId>,
    mode: Mode,
) -> Result<()> {
    request.set(pt2pt::isend(mpi, comm, dest, tag, buf, mode)?);
    Ok(())
}

pub fn send_init(
    mpi: &mut Mpi,
    buf: Buffer,
    dest: Peer,
    tag: Tag,
    comm: CommId,
    mode: Mode,
) -> Result<RequestId> {
    pt2pt::send_init(mpi, comm, dest, tag, buf, mode)
}

#[inline(always)]
pub fn recv(
    mpi: &mut Mpi,
    buf: Buffer,
    source: Peer,
    tag: Tag,
    comm: CommId,
    status: StatusOut,
) -> Result<()> {
    report(pt2pt::recv(mpi, comm, source, tag, buf)?, status)
}

#[inline(always)]
pub fn irecv(
    mpi: &mut Mpi,
    buf: Buffer,
    source: Peer,
    tag: Tag,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    request.set(pt2pt::irecv(mpi, comm, source, tag, buf)?);
    Ok(())
}

pub fn recv_init(
    mpi: &mut Mpi,
    buf: Buffer,
    source: Peer,
    tag: Tag,
    comm: CommId,
) -> Result<RequestId> {
    pt2pt::recv_init(mpi, comm, source, tag, buf)
}

#[inline(always)]
pub fn sendrecv(
    mpi: &mut Mpi,
    sendbuf: Buffer,
    dest: Peer,
    sendtag: Tag,
    recvbuf: Buffer,
    source: Peer,
    recvtag: Tag,
    comm: CommId,
    status: StatusOut,
) -> Result<()> {
    report(pt2pt::sendrecv(mpi, comm, dest, sendtag, sendbuf, source, recvtag, recvbuf)?, status)
}

pub fn sendrecv_replace(
    mpi: &mut Mpi,
    buf: Buffer,
    dest: Peer,
    sendtag: Tag,
    source: Peer,
    recvtag: Tag,
    comm: CommId,
    status: StatusOut,
) -> Result<()> {
    report(pt2pt::sendrecv_replace(mpi, comm, buf, dest, sendtag, source, recvtag)?, status)
}

/// The send goes from a copy if it cannot go at once, so the request is simply the receive's.
pub fn isendrecv(
    mpi: &mut Mpi,
    sendbuf: Buffer,
    dest: Peer,
    sendtag: Tag,
    recvbuf: Buffer,
    source: Peer,
    recvtag: Tag,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    // The probe checks the receive's arguments, before the send makes it too late to fail.
    pt2pt::iprobe(mpi, comm, source, recvtag)?;
    pt2pt::send_detached(mpi, comm, dest, sendtag, &sendbuf)?;
    irecv(mpi, recvbuf, source, recvtag, comm, request)
}

pub fn isendrecv_replace(
    mpi: &mut Mpi,
    buf: Buffer,
    dest: Peer,
    sendtag: Tag,
    source: Peer,
    recvtag: Tag,
    comm: CommId,
    request: Out<RequestId>,
) -> Result<()> {
    isendrecv(mpi, buf.clone(), dest, sendtag, buf, source, recvtag, comm, request)
}
