//! Links to the processes of other jobs. Each such process has a key of its own, and may end before
//! we do.
//!
//! After a goodbye from either end, the connection of such a link may close. That is no failure,
//! and only a send makes another connection.

use super::link::Connection;
use super::{NetworkTransport, Tcp};
use crate::btl::LinkId;
use crate::net::{Contact, PeerId};

impl Tcp {
    /// Accepts connections from processes of other jobs that hold `key`, and returns our address.
    pub fn accept_other_jobs(&mut self, key: [u8; 16]) -> &[u8] {
        self.connector.accept_other_jobs(key);
        &self.address
    }

    /// The link to a process of another job, if we can use its address. Earlier goodbyes are
    /// cancelled.
    pub fn add_inter_job_peer(
        &mut self,
        peer: PeerId,
        address: &[u8],
        key: [u8; 16],
    ) -> Option<LinkId> {
        let id = self.add(peer, address)?;
        self.connector.learn_key(peer, key);
        let index = self.index_of(peer);
        let link = &mut self.links[index];
        link.stream.cancel_goodbyes();
        if !std::mem::replace(&mut link.has_key, true)
            && matches!(link.connection, Connection::Connecting)
        {
            self.dial(index);
        }
        Some(id)
    }

    /// Whether a goodbye has been said on the link, and its connection has ended since.
    pub fn has_left(&self, link: LinkId) -> bool {
        self.index(link).map(|index| &self.links[index]).is_some_and(|link| {
            link.stream.may_close && matches!(link.connection, Connection::Unused)
        })
    }

    /// Where the peer listens, if that is known and the link has no connection.
    pub fn unconnected_contact(&self, link: LinkId) -> Option<&Contact> {
        let link = &self.links[self.index(link)?];
        link.address.as_ref().filter(|_| link.socket().is_none()).map(|(_, contact)| contact)
    }

    /// Says goodbye. True once the peer has received all that was sent, or has left.
    pub fn say_goodbye(&mut self, link: LinkId) -> bool {
        let Some(index) = self.index(link) else { return true };
        // A peer that has said goodbye and closed its connection takes nothing more.
        let link = &self.links[index];
        if link.stream.may_close && matches!(link.connection, Connection::Connecting) {
            self.close_connection(index);
        }
        let link = &mut self.links[index];
        let is_over = matches!(link.connection, Connection::Unused) || link.stream.say_goodbye();
        link.stream.may_close |= is_over;
        if !link.congested && link.stream.outbox.unwritten() != 0 {
            self.write(index);
        }
        is_over
    }

    /// Closes a link's connection without making another, and frees its buffers.
    pub(super) fn close_connection(&mut self, index: usize) {
        self.replace_connection(index, Connection::Unused);
        self.links[index].stream.shrink();
    }
}
