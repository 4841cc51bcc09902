//! What the C interface keeps about a communicator, beside the engine's own record.

use ompi::info::Info;

use super::table::stale;
use super::*;
use ompi::pt2pt;

#[derive(Default)]
pub struct CommRecord {
    /// Errors are fatal while this is `None`, which it is until the program sets a handler.
    pub errhandler: Option<ErrhandlerId>,
    pub name: Vec<u8>,
    pub info: Info,
    pub attributes: Attributes,
}

pub(super) fn predefined() -> Vec<Option<CommRecord>> {
    let named = |name: &str| Some(CommRecord { name: name.into(), ..CommRecord::default() });
    vec![named("MPI_COMM_WORLD"), named("MPI_COMM_SELF")]
}

impl Objects {
    fn comm(&self, comm: CommId) -> Option<&CommRecord> {
        self.comms.get(comm.0 as usize)?.as_ref()
    }

    pub fn any_comm_has(&self, handler: ErrhandlerId) -> bool {
        self.comms.iter().flatten().any(|record| record.errhandler == Some(handler))
    }

    /// The communicator and the handler that get an error on `comm`.
    ///
    /// An error without a valid communicator belongs to MPI_COMM_SELF. Before MPI 4 it belonged to
    /// MPI_COMM_WORLD, and programs rely on that, so such an error goes to MPI_COMM_WORLD while
    /// MPI_COMM_SELF has the default handler.
    pub fn handler_for(&self, comm: Option<CommId>) -> (CommId, ErrhandlerId) {
        let handler = |comm| self.comm(comm).and_then(|record| record.errhandler);
        let comm = match comm {
            Some(comm) if self.comm(comm).is_some() => comm,
            _ if handler(CommId::SELF).is_some_and(|id| id != ErrhandlerId::FATAL) => CommId::SELF,
            _ => CommId::WORLD,
        };
        (comm, handler(comm).unwrap_or(ErrhandlerId::FATAL))
    }
}

impl Mpi {
    pub fn comm_record(&mut self, comm: CommId) -> Result<&mut CommRecord> {
        let place = self.objects_mut().comms.get_mut(comm.0 as usize);
        place.and_then(Option::as_mut).ok_or_else(stale::<CommId>)
    }

    /// Makes the record of a new communicator, which inherits its parent's error handler and session.
    pub fn adopt_comm(&mut self, comm: CommId, parent: CommId) {
        let session = pt2pt::session_of(self, parent);
        pt2pt::set_session(self, comm, session);
        let objects = self.objects_mut();
        let errhandler = objects.comm(parent).and_then(|parent| parent.errhandler);
        let index = comm.0 as usize;
        if objects.comms.len() <= index {
            objects.comms.resize_with(index + 1, || None);
        }
        objects.comms[index] = Some(CommRecord { errhandler, ..CommRecord::default() });
    }

    /// Drops the record of a communicator that has been freed.
    pub fn forget_comm(&mut self, comm: CommId) {
        self.objects_mut().comms[comm.0 as usize] = None;
    }
}
