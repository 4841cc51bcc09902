//! Which link leads to a process, and which process is behind a link.

use opal::btl::{Kind, LinkId, Rdma};
use opal::net::PeerId;
use orte::proto::name::{JobId, Name};

use super::{Awaited, Core, CoreGuard, bad_rank};
use crate::error::failure;
use crate::mtl::Mtl;
use crate::request::CommId;
use crate::wireup::{self, RDMA_ENDPOINT_KEY, RDMA_ENDPOINT_KIND, no_address, peer_id};
use crate::{Error, Result};

impl Core {
    /// The link to a process. A network link connects when it is first used.
    pub(crate) fn link_to(&mut self, peer: Name) -> Result<LinkId> {
        if let Some(link) = self.lost.link_to(peer) {
            return Ok(link);
        }
        let link = self.find_link(peer)?;
        self.mtl.use_link(link, self.transports.network.capabilities(link));
        Ok(link)
    }

    /// The link to another process, if it is shared memory.
    pub(crate) fn shared_link(&mut self, peer: Name) -> Option<LinkId> {
        let me = self.job().name();
        let link = LinkId::local(wireup::link_order(&self.client).index_of(peer.rank)?);
        (peer.job == me.job && peer != me && self.transports.port(link).is_some()).then_some(link)
    }

    /// The link on which a device reaches the memory of the peer behind `main`, if there is one.
    /// `second` says whether that memory was opened on the peer's second endpoint.
    pub(crate) fn rdma_link(&mut self, peer: Name, main: LinkId, second: bool) -> Option<LinkId> {
        if self.transports.rdma_ops(main).is_empty() || second != self.rdma_endpoint.is_some() {
            return None;
        }
        let Some(endpoint) = &mut self.rdma_endpoint else { return Some(main) };
        let network = &mut endpoint.transports.network;
        network.link(peer_id(peer)).or_else(|| {
            network.add(
                RDMA_ENDPOINT_KIND,
                peer_id(peer),
                &self.client.get(peer.rank, RDMA_ENDPOINT_KEY).ok()??,
            )
        })
    }

    fn find_link(&mut self, peer: Name) -> Result<LinkId> {
        let me = self.job().name();
        if peer == me {
            return Ok(LinkId::LOOPBACK);
        }
        if let Some(link) = self.shared_link(peer) {
            return Ok(link);
        }
        if self.client.is_forked() {
            return Err(Error::forked());
        }
        let network = &mut self.transports.network;
        if peer.job != me.job {
            return network.link(peer_id(peer)).ok_or_else(|| {
                failure(format_args!(
                    "rank {} of another job has not been met; join it with MPI_Intercomm_create first",
                    peer.rank
                ))
            });
        }
        if !network.is_open() {
            return Err(failure(format_args!("no transport reaches rank {}", peer.rank)));
        }
        let mut link = network.link(peer_id(peer));
        // Both ends choose alike, from the same two addresses.
        for kind in Kind::ALL {
            if link.is_none() && network.address(kind).is_some() {
                let address = self.client.get(peer.rank, kind.address_key()).map_err(failure)?;
                // That may have waited for the launcher, and a collective can need many in a row.
                network.serve_handshakes();
                link = address.and_then(|address| network.add(kind, peer_id(peer), &address));
            }
        }
        // The peer may be waiting for us, and could never be told of an error.
        Ok(link.unwrap_or_else(|| {
            self.client.abort(1, &no_address(peer.rank, "network").to_string());
        }))
    }

    /// The process behind a link.
    pub(crate) fn peer_of(&mut self, link: LinkId) -> Name {
        if let Some((PeerId(job, rank), _)) = self.transports.network.peer(link) {
            return Name { job: JobId(job), rank: rank as u32 };
        }
        let (me, local) = (self.job().name(), link.0.wrapping_sub(LinkId::local(0).0) as usize);
        wireup::link_order(&self.client).rank_at(local).map_or(me, |rank| Name { rank, ..me })
    }

    /// The link to `rank`, which is looked up on first use.
    #[inline]
    pub(crate) fn link(&mut self, comm: CommId, rank: u32) -> Result<LinkId> {
        let record = self.comm(comm)?;
        match record.links.get(rank as usize).copied().map(LinkId) {
            None => Err(bad_rank("dest", rank, record)),
            Some(LinkId::NONE) => {
                let link = self.link_to(record.peer(rank))?;
                self.comm_mut(comm)?.links[rank as usize] = link.0;
                Ok(link)
            }
            Some(link) => Ok(link),
        }
    }

    /// Whether the peer behind a link has disconnected from this process, and may have ended.
    pub(crate) fn has_left(&self, link: LinkId) -> bool {
        self.transports.network.inter_job().is_some_and(|tcp| tcp.has_left(link))
    }
}

/// The order in which `me` connects: upwards from itself, so that no rank is everyone's first.
fn connection_order(me: u32, size: u32) -> impl Iterator<Item = u32> {
    (me..size).chain(0..me)
}

impl CoreGuard<'_> {
    /// Makes every connection now. All ranks have been listening since the fence in [`wireup::open`].
    pub(crate) fn connect_all(&mut self) -> Result<()> {
        /// Connections that are being made at one time.
        const AT_ONCE: usize = 16;
        let (me, size) = (self.job().name(), self.job().size());
        let links = connection_order(me.rank, size).map(|rank| self.link_to(Name { rank, ..me }));
        for links in links.collect::<Result<Vec<_>>>()?.chunks(AT_ONCE) {
            self.wait_until(Awaited::Connections, |core| {
                links.iter().filter(|&&link| !core.transports.network.connect(link)).count() == 0
            })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_rank_connects_upwards_from_itself() {
        assert!(super::connection_order(2, 5).eq([2, 3, 4, 0, 1]));
    }
}
