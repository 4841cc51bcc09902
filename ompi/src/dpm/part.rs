//! Parting from the processes of other jobs, after which either side may end without the other.

use opal::btl::LinkId;
use opal::buffer::Buffer;
use orte::proto::name::Name;

use crate::Result;
use crate::engine::{Awaited, Comm, CommId, Inside, State};

/// The tag of the leaders' messages in a disconnection. No collective's tag has the top bit.
const DISCONNECTION: u32 = 1 << 31;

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
        self.meet_to_disconnect(id)?;
        self.free_comm(id)?;
        let link =
            |name| self.dpm.guests.get(&name).copied().filter(|_| !self.shares_comm_with(name));
        Ok(members.into_iter().filter_map(link).collect())
    }

    /// A barrier in which another job counts as present once it has finalized. Programs often
    /// disconnect on one side only, which other libraries allow.
    fn meet_to_disconnect(&mut self, id: CommId) -> Result<()> {
        let comm = self.comm(id)?;
        if comm.remote_group().is_none_or(|remote| remote.name(0).job == comm.group().name(0).job) {
            return self.barrier(id);
        }
        let (is_leader, local) = (comm.rank() == 0, self.local_comm(id)?);
        self.barrier(local)?;
        if is_leader {
            let link = self.link(id, 0)?;
            let arrival = self.coll_irecv(id, 0, DISCONNECTION, Buffer::EMPTY)?;
            if !self.has_left(link) {
                self.coll_send_detached(id, 0, DISCONNECTION, &Buffer::EMPTY)?;
            }
            self.wait_until(Awaited::Request(arrival), |state| {
                !state.is_pending(arrival) || state.has_left(link)
            });
            self.mtl.cancel(arrival);
            self.wait(arrival)?;
        }
        self.barrier(local)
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
