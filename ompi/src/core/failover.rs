//! The core's part when a link moves from verbs to TCP: finding the peer's address, keeping the
//! RDMA endpoint in step, and telling the user once.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use opal::btl::{LinkId, Network};
use opal::net::PeerId;
use opal::sys::registry::Held;
use orte::proto::name::{JobId, Name};
use orte::proto::note::Note;

use super::Core;
use crate::wireup;

/// Whether this process has reported a failover.
#[derive(Default)]
pub(crate) struct Reported {
    is_done: bool,
    /// Without `mpirun`, the rank that binds this name first speaks for its host.
    _claim: Option<Held<UnixDatagram>>,
}

impl Core {
    /// Verbs has not reached the peer behind `link` for a while.
    #[cold]
    pub(super) fn on_unreachable(&mut self, link: LinkId) {
        let peer = self.peer_of(link);
        let address = self.client.get(peer.rank, Network::FALLBACK.address_key()).ok().flatten();
        self.transports.network.try_fallback(wireup::peer_id(peer), &address.unwrap_or_default());
    }

    /// The RDMA endpoint has not reached `peer` for a while. It fails over when the main link does.
    #[cold]
    pub(super) fn on_endpoint_unreachable(&mut self, peer: PeerId) {
        let Ok(main) = self.link_to(Name { job: JobId(peer.0), rank: peer.1 as u32 }) else {
            return;
        };
        if !self.transports.network.force_failover(main) {
            self.abandon_on_endpoint(peer);
        }
    }

    fn abandon_on_endpoint(&mut self, peer: PeerId) {
        self.rdma_endpoint
            .iter_mut()
            .for_each(|endpoint| endpoint.transports.network.abandon(peer));
    }

    /// `link` has moved to TCP. `why` is set at the end that decided on the move.
    #[cold]
    pub(super) fn on_failed_over(&mut self, link: LinkId, why: Option<String>) {
        let peer = wireup::peer_id(self.peer_of(link));
        self.abandon_on_endpoint(peer);
        let Some(why) = why.filter(|_| !self.failover.is_done) else { return };
        self.failover.is_done = true;
        let line = format!(
            "{} cannot reach {} over verbs ({why}), so they and any other such ranks go on over \
             TCP, which is slower; check the fabric, or set the btl parameter to ^openib",
            self.describe_self(),
            self.describe_peer(link)
        );
        if self.client.is_under_mpirun() {
            return self.client.note(Note::Failover(line));
        }
        let name = SocketAddr::from_abstract_name(format!("skein-mpi.failover.{}", peer.0));
        match name.and_then(|name| UnixDatagram::bind_addr(&name)) {
            Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => {}
            claim => {
                self.failover._claim = claim.ok().map(Held::new);
                eprintln!("Skein MPI: {line}");
            }
        }
    }
}
