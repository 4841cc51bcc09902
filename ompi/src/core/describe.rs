//! Processes and communicators as messages to the user name them. Ranks are those of the job.

use opal::btl::LinkId;
use orte::proto::name::Name;

use super::Core;
use crate::request::CommId;

impl Core {
    /// Describes a communicator. A hidden one is described as its owner is.
    pub(crate) fn describe_comm(&self, id: Option<CommId>) -> String {
        let id = id.map(|id| super::communicator::owner_of(&self.comms, id));
        match (id, id.and_then(|id| self.comm(id).ok())) {
            (_, None) => "a communicator that it has freed, or not yet made".into(),
            (_, Some(comm)) if !comm.name.is_empty() => format!("\"{}\"", comm.name),
            (Some(CommId::WORLD), _) => "MPI_COMM_WORLD".into(),
            (Some(CommId::SELF), _) => "MPI_COMM_SELF".into(),
            (_, Some(comm)) if comm.is_inter() => {
                format!("an intercommunicator from {}", comm.origin)
            }
            (_, Some(comm)) => format!("a communicator of {} from {}", comm.size(), comm.origin),
        }
    }

    pub(crate) fn describe_rank(&self, name: Name) -> String {
        let whose = if name.job == self.job().name().job { "" } else { " of another job" };
        format!("rank {}{whose}", name.rank)
    }

    /// The rank behind a link, and its host.
    pub(crate) fn describe_peer(&mut self, link: LinkId) -> String {
        let name = self.peer_of(link);
        let rank = self.describe_rank(name);
        match self.transports.network.peer(link) {
            Some((_, Some(host))) => format!("{rank} on {host}"),
            Some((_, None)) => rank,
            None => format!("{rank} on {}", self.job().hostname()),
        }
    }

    pub(crate) fn describe_self(&self) -> String {
        format!("rank {} on {}", self.job().name().rank, self.job().hostname())
    }

    pub(crate) fn fail(&self, what: std::fmt::Arguments<'_>) -> ! {
        self.client.abort(1, &format!("{} {what}", self.describe_self()))
    }
}
