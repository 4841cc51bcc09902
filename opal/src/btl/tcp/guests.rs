//! Links to the processes of other jobs. Each has a key of its own, and may end before we do.
//!
//! Such a link is *loose* after a farewell. If its connection then ends, that is no failure, and
//! only a send makes another.

use super::link::Connection;
use super::{NetworkTransport, Tcp};
use crate::btl::LinkId;
use crate::net::{Contact, PeerId};

impl Tcp {
    /// From now on, processes of other jobs are admitted if they hold `key`. Gives our address.
    pub fn admit_guests(&mut self, key: [u8; 16]) -> &[u8] {
        self.connector.admit_guests(key);
        &self.address
    }

    /// The link to a process of another job, if we can use its address. It is not loose.
    pub fn add_guest(&mut self, peer: PeerId, address: &[u8], key: [u8; 16]) -> Option<LinkId> {
        let id = self.add(peer, address)?;
        self.connector.learn_key(peer, key);
        let index = self.index_of(peer);
        let link = &mut self.links[index];
        link.stream.tie();
        if !std::mem::replace(&mut link.admits_us, true)
            && matches!(link.connection, Connection::Awaited)
        {
            self.dial(index);
        }
        Some(id)
    }

    /// Whether the peer has said farewell, and its connection has ended since.
    pub fn has_left(&self, link: LinkId) -> bool {
        self.index(link).map(|index| &self.links[index]).is_some_and(|link| {
            link.stream.is_loose && matches!(link.connection, Connection::Unused)
        })
    }

    /// Where the peer listens, if that is known and the link has no connection.
    pub fn unconnected_contact(&self, link: LinkId) -> Option<&Contact> {
        let link = &self.links[self.index(link)?];
        link.address.as_ref().filter(|_| link.socket().is_none()).map(|(_, contact)| contact)
    }

    /// Says farewell. True once the peer has all that was sent, or has left.
    pub fn part(&mut self, link: LinkId) -> bool {
        let Some(index) = self.index(link) else { return true };
        // A peer that has said farewell and closed its connection takes nothing more.
        let link = &self.links[index];
        if link.stream.is_loose && matches!(link.connection, Connection::Awaited) {
            self.retire(index);
        }
        let link = &mut self.links[index];
        let is_over = matches!(link.connection, Connection::Unused) || link.stream.part();
        link.stream.is_loose |= is_over;
        if !link.congested && link.stream.outbox.unwritten() != 0 {
            self.write(index);
        }
        is_over
    }

    /// Lets go of a loose link's connection.
    pub(super) fn retire(&mut self, index: usize) {
        self.replace_connection(index, Connection::Unused);
        self.links[index].stream.shrink();
    }
}
