//! The buffers of buffered sends: the process's, a session's and a communicator's.

use ompi::engine::{Attachment, Holder};

use crate::abi::handles::Handle;
use crate::prelude::*;

fn of_comm(mpi: &Mpi, comm: CommId) -> Result<Holder> {
    Ok(Holder::Comm(mpi.comm(comm)?.context()))
}

pub(super) fn of_session(session: SessionId) -> Result<Holder> {
    Owner::from(session).handler().map(|_| Holder::Session(session.index()))
}

fn attach(mpi: &mut Mpi, holder: Holder, address: usize, size: usize) -> Result<()> {
    if address == 0 && size > 0 {
        return Err(Error::new(ErrorClass::Buffer, "argument `buffer` is a null pointer"));
    }
    let size = (address != MPI_BUFFER_AUTOMATIC.address(mpi.abi)).then_some(size);
    mpi.attach_buffer(holder, Attachment { address, size })
}

/// With no buffer attached it gives a null pointer and 0, so that a library can save and restore.
fn detach(mpi: &mut Mpi, holder: Holder, address: Out<usize>, size: Out<usize>) -> Result<()> {
    let attachment = mpi.detach_buffer(holder);
    address.set(attachment.map_or(0, |attachment| attachment.address));
    size.set(attachment.and_then(|attachment| attachment.size).unwrap_or(0));
    Ok(())
}

pub fn buffer_attach(mpi: &mut Mpi, buffer: usize, size: usize) -> Result<()> {
    attach(mpi, Holder::Process, buffer, size)
}

pub fn buffer_detach(mpi: &mut Mpi, buffer_addr: Out<usize>, size: Out<usize>) -> Result<()> {
    detach(mpi, Holder::Process, buffer_addr, size)
}

pub fn buffer_flush(mpi: &mut Mpi) -> Result<()> {
    mpi.flush_buffer(Holder::Process);
    Ok(())
}

pub fn buffer_iflush(mpi: &mut Mpi, request: Out<RequestId>) -> Result<()> {
    request.set(mpi.iflush_buffer(Holder::Process, CommId::SELF));
    Ok(())
}

pub fn comm_attach_buffer(mpi: &mut Mpi, comm: CommId, buffer: usize, size: usize) -> Result<()> {
    attach(mpi, of_comm(mpi, comm)?, buffer, size)
}

pub fn comm_detach_buffer(
    mpi: &mut Mpi,
    comm: CommId,
    buffer_addr: Out<usize>,
    size: Out<usize>,
) -> Result<()> {
    detach(mpi, of_comm(mpi, comm)?, buffer_addr, size)
}

pub fn comm_flush_buffer(mpi: &mut Mpi, comm: CommId) -> Result<()> {
    of_comm(mpi, comm).map(|holder| mpi.flush_buffer(holder))
}

pub fn comm_iflush_buffer(mpi: &mut Mpi, comm: CommId, request: Out<RequestId>) -> Result<()> {
    of_comm(mpi, comm).map(|holder| request.set(mpi.iflush_buffer(holder, comm)))
}

pub fn session_attach_buffer(
    mpi: &mut Mpi,
    session: SessionId,
    buffer: usize,
    size: usize,
) -> Result<()> {
    attach(mpi, of_session(session)?, buffer, size)
}

pub fn session_detach_buffer(
    mpi: &mut Mpi,
    session: SessionId,
    buffer_addr: Out<usize>,
    size: Out<usize>,
) -> Result<()> {
    detach(mpi, of_session(session)?, buffer_addr, size)
}

pub fn session_flush_buffer(mpi: &mut Mpi, session: SessionId) -> Result<()> {
    mpi.flush_buffer(of_session(session)?);
    Ok(())
}

pub fn session_iflush_buffer(
    mpi: &mut Mpi,
    session: SessionId,
    request: Out<RequestId>,
) -> Result<()> {
    request.set(mpi.iflush_buffer(of_session(session)?, CommId::SELF));
    Ok(())
}
