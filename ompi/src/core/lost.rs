//! Peers whose link is lost for good, and what becomes of the operations that need them.
//!
//! While every error handler is fatal, a loss ends the job at once. Otherwise each operation that
//! needs the peer fails. Other ranks may then wait for ever for what was lost, so a rank that still
//! shares a communicator with the peer ends the job if it waits in vain, and when it finalizes.

use std::time::{Duration, Instant};

use opal::btl::LinkId;
use opal::class::Slab;
use orte::client::Client;
use orte::proto::name::Name;

use super::communicator::owner_of;
use super::hooks::{Hooks, Upper};
use super::{Awaited, Comm, Core};
use crate::mtl::{FlowControl, Mtl};
use crate::request::{CommId, Envelope};
use crate::{Error, ErrorClass, Result};

/// How long a rank that has lost a peer waits with nothing happening, before it ends the job.
const IDLE_LIMIT: Duration = Duration::from_secs(10);

/// Of a longer gap between two polls, the rest was spent computing and not waiting.
const LONGEST_GAP: Duration = Duration::from_secs(2);

/// What a lost link does to the process. A later variant overrules an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum OnLostLink {
    /// The job ends, since the program has no handler that could take the error.
    #[default]
    EndJob,
    /// The operations that need the peer fail.
    ReturnErrors,
    /// Those operations fail, and the caller keeps its own time limits on all waits.
    ReturnErrorsAndWait,
    /// The job ends whatever the handlers, since a call cannot return the error or a restart is better.
    AlwaysEndJob,
}

#[derive(Default)]
pub(super) struct LostPeers {
    policy: OnLostLink,
    peers: Vec<LostPeer>,
    idle: Option<Idle>,
}

struct LostPeer {
    name: Name,
    link: LinkId,
    /// What the transport has said.
    reason: String,
    error: Error,
}

/// A stretch of waiting in which nothing has arrived or completed.
struct Idle {
    activity: u64,
    polled: Instant,
    waited: Duration,
}

impl LostPeers {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.peers.is_empty()
    }

    /// The link that led to a peer, if that is lost.
    pub fn link_to(&self, name: Name) -> Option<LinkId> {
        self.peers.iter().find(|peer| peer.name == name).map(|peer| peer.link)
    }

    /// Fails with the error of the first lost peer that `is_needed`.
    #[inline(always)]
    fn check(&self, is_needed: impl Fn(Name) -> bool) -> Result<()> {
        let peer = self.peers.iter().find(|peer| is_needed(peer.name));
        peer.map_or(Ok(()), |peer| Err(peer.error.clone()))
    }
}

/// Whether a receive may depend on `peer`. One of a collective depends on every member.
fn may_need(comms: &Slab<Comm>, (comm, pattern): (CommId, Envelope), peer: Name) -> bool {
    let comm = if pattern.context.is_collective() { owner_of(comms, comm) } else { comm };
    // Who could send on a communicator that has been freed is no longer known.
    comms.get(comm.0 as usize).is_none_or(|comm| {
        match pattern.context.is_collective() || pattern.source >= comm.peers() {
            true => comm.contains(peer),
            false => comm.peer(pattern.source) == peer,
        }
    })
}

/// Ends the job because of an error that nobody can take. After a lost link `mpirun` may
/// restart it.
#[cold]
pub(crate) fn end_job(client: &Client, error: &Error) -> ! {
    match error.class() {
        ErrorClass::ProcAborted => client.abort_unreachable(&error.to_string()),
        _ => client.abort(1, &error.to_string()),
    }
}

impl Core {
    /// Chooses what a lost link does from now on, unless an earlier choice overrules it.
    pub fn on_lost_link(&mut self, policy: OnLostLink) {
        self.lost.policy = self.lost.policy.max(policy);
    }

    /// Whether a lost link fails operations, and does not end the job.
    pub(crate) fn returns_lost_links(&self) -> bool {
        matches!(self.lost.policy, OnLostLink::ReturnErrors | OnLostLink::ReturnErrorsAndWait)
    }

    /// Gives a link up for good.
    #[cold]
    pub(crate) fn lose_link(&mut self, link: LinkId, reason: String) {
        if self.mtl.link_error(link).is_some() {
            return;
        }
        let reason = Upper::explain_lost_link(self, link).map_or(reason, String::from);
        let (own, peer) = (self.describe_self(), self.describe_peer(link));
        let text = format_args!("{own} cannot reach {peer}: {reason}");
        let error = Error::new(ErrorClass::ProcAborted, text);
        if !self.returns_lost_links() {
            end_job(&self.client, &error);
        }
        let name = self.peer_of(link);
        // The program gets its buffers back below, so no transport may touch them any more.
        self.transports.network.abandon(crate::wireup::peer_id(name));
        if let Some(endpoint) = &mut self.rdma_endpoint {
            endpoint.transports.network.abandon(crate::wireup::peer_id(name));
        }
        self.mtl.on_link_lost(&mut self.transports, link, &error);
        self.rma.on_link_lost(link, &error);
        self.lost.peers.push(LostPeer { name, link, reason, error });
        self.fail_receives_from_lost_peers();
    }

    /// What the transport has said of a peer's link, if that is lost.
    pub(crate) fn reason_for_loss(&self, name: Name) -> Option<&str> {
        self.lost.peers.iter().find(|peer| peer.name == name).map(|peer| peer.reason.as_str())
    }

    /// Fails if this peer is lost.
    pub(crate) fn check_peer(&self, peer: Name) -> Result<()> {
        self.lost.check(|name| name == peer)
    }

    /// Fails if a member of the communicator is lost, or of its owner if it is a hidden one.
    #[inline(always)]
    pub(crate) fn check_members(&self, comm: CommId) -> Result<()> {
        self.lost.check(|name| {
            self.comm(owner_of(&self.comms, comm)).is_ok_and(|comm| comm.contains(name))
        })
    }

    /// Fails if the message for a probe with this pattern may never come.
    #[inline(always)]
    pub(crate) fn check_sender(&self, comm: CommId, pattern: Envelope) -> Result<()> {
        self.lost.check(|name| may_need(&self.comms, (comm, pattern), name))
    }

    fn fail_receives_from_lost_peers(&mut self) {
        for LostPeer { name, error, .. } in &self.lost.peers {
            self.mtl
                .fail_receives(error, |it| may_need(&self.comms, (it.comm, it.envelope), *name));
        }
    }

    /// Fails if this process still shares a communicator with a lost peer.
    pub(crate) fn check_all_members(&self) -> Result<()> {
        self.lost.check(|name| self.shares_comm_with(name))
    }

    /// Ends the job if [`Core::check_all_members`] fails.
    pub(crate) fn end_job_if_member_lost(&self) {
        self.check_all_members().unwrap_or_else(|error| end_job(&self.client, &error));
    }

    /// Fails a wait that a lost peer may keep from ending. A wait for requests never fails itself:
    /// they do, so that no buffer is still in use when it returns.
    #[cold]
    pub(super) fn check_wait(&mut self, awaited: Awaited) -> Result<()> {
        self.fail_receives_from_lost_peers();
        match awaited {
            Awaited::Probe(comm, pattern) => self.check_sender(comm, pattern)?,
            Awaited::Collective(comm) => self.check_members(comm)?,
            _ => {}
        }
        let (activity, now) = (self.mtl.activity().wrapping_add(self.arrivals), Instant::now());
        let idle = self.lost.idle.take().filter(|idle| idle.activity == activity);
        let waited = idle.map_or(Duration::ZERO, |it| it.waited + LONGEST_GAP.min(now - it.polled));
        self.lost.idle = Some(Idle { activity, polled: now, waited });
        if waited >= IDLE_LIMIT && self.lost.policy != OnLostLink::ReturnErrorsAndWait {
            self.end_job_if_member_lost();
        }
        Ok(())
    }
}
