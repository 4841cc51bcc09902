//! The buffers of buffered sends: the process's, a session's and a communicator's.

use ompi::pt2pt::{Attachment, Holder};

use crate::abi::handles::Handle;
use crate::prelude::*;

/// Whose buffer a call is about.
#[derive(Clone, Copy)]
pub enum Scope {
    Process,
    Session(SessionId),
    Comm(CommId),
}

impl Scope {
    fn holder(self, mpi: &Mpi) -> Result<Holder> {
        match self {
            Self::Process => Ok(Holder::Process),
            Self::Session(session) => of_session(session),
            Self::Comm(comm) => Ok(Holder::Comm(mpi.comm(comm)?.context())),
        }
    }
}

pub(super) fn of_session(session: SessionId) -> Result<Holder> {
    Owner::from(session).handler().map(|_| Holder::Session(session.index()))
}

pub fn buffer_attach(mpi: &mut Mpi, address: usize, size: usize, scope: Scope) -> Result<()> {
    let holder = scope.holder(mpi)?;
    if address == 0 && size > 0 {
        return Err(Error::new(ErrorClass::Buffer, "argument `buffer` is a null pointer"));
    }
    let size = (address != MPI_BUFFER_AUTOMATIC.address(mpi.abi)).then_some(size);
    pt2pt::attach_buffer(mpi, holder, Attachment { address, size })
}

/// With no buffer attached this gives a null pointer and 0, so that a library can save and restore
/// whatever the program has attached.
pub fn buffer_detach(
    mpi: &mut Mpi,
    address: Out<usize>,
    size: Out<usize>,
    scope: Scope,
) -> Result<()> {
    let holder = scope.holder(mpi)?;
    let attachment = pt2pt::detach_buffer(mpi, holder)?;
    address.set(attachment.map_or(0, |attachment| attachment.address));
    size.set(attachment.and_then(|attachment| attachment.size).unwrap_or(0));
    Ok(())
}

pub fn buffer_flush(mpi: &mut Mpi, scope: Scope) -> Result<()> {
    let holder = scope.holder(mpi)?;
    pt2pt::flush_buffer(mpi, holder)
}

pub fn buffer_iflush(mpi: &mut Mpi, scope: Scope) -> Result<RequestId> {
    let holder = scope.holder(mpi)?;
    let comm = if let Scope::Comm(comm) = scope { comm } else { CommId::SELF };
    Ok(pt2pt::iflush_buffer(mpi, holder, comm))
}
