//! Parting from the processes of other jobs, after which either side may end without the other.

use opal::btl::LinkId;
use orte::name::Name;

use crate::Result;
use crate::engine::{Awaited, Comm, CommId, Inside, State};

fn groups(comm: &Comm) -> impl Iterator<Item = &crate::group::Group> {
    [comm.group()].into_iter().chain(comm.remote_group())
}

impl State {
    /// Whether the peer behind a link has parted from us, and may have ended.
    pub(crate) fn has_left(&self, link: LinkId) -> bool {
        self.transports.network.tcp.as_ref().is_some_and(|tcp| tcp.has_left(link))
    }

    fn shares_comm_with(&self, name: Name) -> bool {
        self.comms.iter().any(|(_, comm)| groups(comm).any(|group| group.contains(name)))
    }
}

impl Inside<'_> {
    /// Frees a communicator once its messages have arrived and all members have come here. Gives
    /// the links to [`part`](Self::part) on: to those of other jobs that are in no other of ours.
    pub fn disconnect_comm(&mut self, id: CommId) -> Result<Vec<LinkId>> {
        let comm = self.comm(id)?;
        let context = comm.context();
        let members: Vec<_> = groups(comm).flat_map(|group| group.names()).collect();
        self.wait_until(Awaited::AnyRequest, |state| !state.mtl.requests.any_pending_in(context));
        self.barrier(id)?;
        self.free_comm(id)?;
        let link =
            |name| self.dpm.guests.get(&name).copied().filter(|_| !self.shares_comm_with(name));
        Ok(members.into_iter().filter_map(link).collect())
    }

    /// Parts from all other jobs. Their service threads answer, so they need make no call.
    pub(crate) fn leave_other_jobs(&mut self) {
        let links = self.dpm.guests.values().copied().collect();
        self.part(links);
    }

    /// Waits until each peer has all that was sent to it, and has heard that we need it no more.
    pub fn part(&mut self, mut links: Vec<LinkId>) {
        self.wait_until(Awaited::Flush, |state| {
            if let Some(tcp) = &mut state.transports.network.tcp {
                links.retain(|&link| {
                    !tcp.has_left(link) && (state.mtl.has_sends(link) || !tcp.part(link))
                });
            }
            links.is_empty()
        });
    }
}
