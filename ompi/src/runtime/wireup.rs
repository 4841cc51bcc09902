//! The exchange of addresses through the runtime, the opening of the transports, and which of them
//! leads to a peer.

use std::sync::Arc;
use std::time::Duration;

use opal::btl::openib::{Openib, Unusable};
use opal::btl::sm::{Address, Contact, Sm};
use opal::btl::tcp::Tcp;
use opal::btl::{Kind, LinkId, Network, NoAddress, Numbering, Rdma, RdmaOps, Transports};
use opal::mca::Settings;
use opal::net::{self, Connector, PeerId};
use opal::sys::job_socket::JobSocket;
use opal::sys::{descriptors, registry};
use orte::client::{Checkpointer, Client, Job};
use orte::proto::name::Name;

use super::failure;
use crate::engine::{Awaited, Inside, State};
use crate::{Error, Result};

/// Each component's name and version, under which its addresses are published.
const SM_KEY: &str = "btl.sm.2";
const SECOND_KEY: &str = "btl.openib.rdma.1";

pub(crate) fn key(kind: Kind) -> &'static str {
    match kind {
        Kind::Openib => "btl.openib.1",
        Kind::Tcp => "btl.tcp.1",
    }
}

/// Whether a rank's link has the same number on any transport and from any host, as it must if
/// the process may be restored elsewhere. Otherwise only the links in use take numbers.
fn numbers_by_rank(client: &Client) -> bool {
    client.checkpointer().is_some_and(Checkpointer::may_save_whole)
}

fn encrypts(client: &Client, settings: &Settings) -> bool {
    settings.btl_encrypt || client.job().encrypts()
}

/// The first link that cannot be shared memory.
pub(super) fn first_remote(client: &Client) -> LinkId {
    let job = client.job();
    LinkId::local(if numbers_by_rank(client) {
        job.size() as usize
    } else {
        job.local_ranks().len()
    })
}

fn numbering(client: &Client, kind: Kind) -> Numbering {
    match numbers_by_rank(client) {
        true => Numbering::by_rank(client.job().name().job.0, client.job().size(), kind),
        false => Numbering::new(first_remote(client), kind),
    }
}

/// The place, for [`LinkId::local`], of a rank of this host.
fn place_of(client: &Client, rank: u32) -> Option<usize> {
    let index = client.job().local_ranks().binary_search(&rank).ok()?;
    Some(if numbers_by_rank(client) { rank as usize } else { index })
}

/// The rank that has a place.
pub(crate) fn rank_at(client: &Client, place: usize) -> Option<u32> {
    match numbers_by_rank(client) {
        true => u32::try_from(place).ok().filter(|&rank| rank < client.job().size()),
        false => client.job().local_ranks().get(place).copied(),
    }
}

pub(crate) fn peer_id(name: Name) -> PeerId {
    PeerId(name.job.0, name.rank.into())
}

pub(crate) struct Opened {
    pub transports: Transports,
    /// The endpoint that is kept for RDMA.
    pub second: Option<Transports>,
    /// The socket on which the ranks of this host nudge us.
    pub wake_socket: Option<Arc<JobSocket>>,
}

/// Opens the transports that the job needs and the `btl` parameter allows.
pub(crate) fn open(client: &Client, settings: &Settings) -> Result<Opened> {
    let job = client.job();
    let (locals, host) = (job.local_ranks().len(), job.hostname());
    let shares_memory = locals > 1 && settings.btl.allows("sm");
    let reached = if shares_memory { locals } else { 1 };
    let needs_network = reached < job.size() as usize;
    let mut network = open_network(client, settings, needs_network)?;
    if needs_network && !network.is_open() {
        let (whom, remedy) = match reached < locals {
            true => (format!("the {locals} ranks on {host}"), "sm"),
            false => (format!("{host} and the other hosts"), "tcp"),
        };
        let sort = if encrypts(client, settings) { "encrypted " } else { "" };
        return Err(failure(format_args!(
            "the btl parameter leaves no {sort}transport between {whom}; add {remedy} to it"
        )));
    }
    Kind::ALL.into_iter().try_for_each(|kind| publish(client, &mut network, kind, key(kind)))?;
    let wants_second = settings.hw_rdma_channel && network.openib.is_some();
    let second = wants_second.then(|| open_second(client, settings, &network)).transpose()?;
    let mut transports = Transports::new(Sm::default(), network);
    let contact = shares_memory.then(|| Contact::open(*job.key())).transpose();
    let contact = contact.map_err(|error| no_memory(job, error))?;
    if let Some(contact) = &contact {
        client.put(SM_KEY, &contact.address().to_bytes()).map_err(failure)?;
    }
    if job.size() > 1 {
        client.fence().map_err(failure)?;
    }
    let mut wake_socket = None;
    match contact {
        Some(contact) => {
            *transports.sm() = connect_sm(client, settings, contact)?;
            wake_socket = transports.sm().wake_socket();
        }
        None if needs_network => *transports.sm() = Sm::alone().map_err(|e| no_memory(job, e))?,
        None => {}
    }
    Ok(Opened { transports, second, wake_socket })
}

/// How many verbs endpoints of the job may share a device of this host.
fn endpoints(job: &Job, settings: &Settings) -> u32 {
    job.local_ranks().len() as u32 * (1 + u32::from(settings.hw_rdma_channel))
}

fn open_second(client: &Client, settings: &Settings, main: &Network) -> Result<Transports> {
    let job = client.job();
    let numbering = numbering(client, Kind::Openib);
    // SAFETY: the ranks use a loan only for the transfer or the region that it came with.
    let openib = unsafe {
        Openib::open(settings, *job.key(), peer_id(job.name()), job.hostname(), numbering)
    };
    let mut openib = openib.map_err(|(Unusable::Absent(why) | Unusable::Failed(why))| {
        failure(format_args!("cannot open the second endpoint: {why}; or turn hw_rdma_channel off"))
    })?;
    openib.share_devices(endpoints(job, settings));
    let mut network = Network::secondary(main, openib);
    publish(client, &mut network, Kind::Openib, SECOND_KEY)?;
    Ok(Transports::new(Sm::default(), network))
}

pub(crate) fn open_tcp(client: &Client, settings: &Settings) -> Result<Tcp> {
    let job = client.job();
    let cannot = |error: &dyn std::fmt::Display| {
        failure(format_args!("cannot open the TCP transport on {}: {error}", job.hostname()))
    };
    // A connection takes two while it is made, since both ends may dial.
    descriptors::reserve(2 * u64::from(job.size()));
    let (me, patience) = (peer_id(job.name()), settings.btl_tcp_connect_timeout);
    let network = net::Network::new(settings).map_err(|error| cannot(&error))?;
    let connector = Connector::open(&network, *job.key(), me, Duration::from_secs(patience.into()));
    let mut connector = connector.map_err(|error| cannot(&error))?;
    if !encrypts(client, settings) {
        connector.allow_plaintext();
    }
    Tcp::open(connector, me, job.hostname(), numbering(client, Kind::Tcp))
        .map_err(|error| cannot(&error))
}

/// A transport that was demanded must open, even if it then has nothing to carry.
fn open_network(client: &Client, settings: &Settings, needed: bool) -> Result<Network> {
    let wanted = |name| settings.btl.demands(name) || needed && settings.btl.allows(name);
    // Verbs cannot encrypt. Without our address there, no peer takes that way to us either.
    let uses_verbs = wanted("openib") && !encrypts(client, settings);
    let openib = if uses_verbs { open_openib(client, settings) } else { None };
    let tcp = wanted("tcp").then(|| open_tcp(client, settings)).transpose()?;
    Ok(if needed { Network::new(openib, tcp) } else { Network::default() })
}

fn open_openib(client: &Client, settings: &Settings) -> Option<Openib> {
    let job = client.job();
    let (me, numbering) = (job.name(), numbering(client, Kind::Openib));
    // SAFETY: the ranks use a loan only for the transfer or the region that it came with.
    match unsafe { Openib::open(settings, *job.key(), peer_id(me), job.hostname(), numbering) } {
        Ok(mut openib) => {
            openib.share_devices(endpoints(job, settings));
            if job.local_ranks()[0] == me.rank {
                openib.warnings().iter().for_each(|warning| eprintln!("Skein MPI: {warning}"));
            }
            return Some(openib);
        }
        Err(Unusable::Absent(why) | Unusable::Failed(why)) if settings.btl.demands("openib") => {
            // Every rank is likely to fail alike, and the launcher shows only the first.
            client.abort(1, &why.to_string());
        }
        Err(Unusable::Failed(why)) if job.local_ranks()[0] == me.rank => {
            eprintln!("Skein MPI: {why}. Going on without verbs.");
        }
        Err(Unusable::Absent(why) | Unusable::Failed(why)) => tracing::info!("no verbs: {why}"),
    }
    None
}

fn publish(client: &Client, network: &mut Network, kind: Kind, key: &str) -> Result<()> {
    let mut address = Vec::new();
    loop {
        match network.address(kind, &mut address) {
            Ok(len) => return client.put(key, &address[..len]).map_err(failure),
            Err(NoAddress::Needs(len)) => address.resize(len, 0),
            Err(NoAddress::Closed) => return Ok(()),
        }
    }
}

fn no_memory(job: &Job, error: std::io::Error) -> Error {
    failure(format_args!(
        "cannot share memory with the other ranks on {}: {error} (the library holds {}); \
         check ulimit -n, -v and -f",
        job.hostname(),
        registry::inventory()
    ))
}

fn no_address(rank: u32, transport: &str) -> Error {
    failure(format_args!(
        "rank {rank} has no {transport} address that this rank can use; \
         run all ranks with the same version of Skein MPI and the same btl and btl_openib_receive_queues, on one fabric"
    ))
}

fn connect_sm(client: &Client, settings: &Settings, contact: Contact) -> Result<Sm> {
    let job = client.job();
    let address = |&rank: &u32| {
        let bytes = client.get(rank, SM_KEY).map_err(failure)?;
        let address = bytes.as_deref().and_then(Address::from_bytes);
        address.ok_or_else(|| no_address(rank, "shared-memory"))
    };
    let addresses = job.local_ranks().iter().map(address).collect::<Result<Vec<_>>>()?;
    let me = job.local_ranks().partition_point(|&rank| rank < job.name().rank);
    let places = job.local_ranks().iter().filter_map(|&rank| Some(place_of(client, rank)? as u32));
    // SAFETY: the addresses are those of this host's ranks, which each connect once.
    unsafe { Sm::connect(contact, me, &addresses, places.collect(), settings.btl_sm_single_copy) }
        .map_err(|error| no_memory(job, error))
}

impl State {
    /// The link to a process. One on the network connects when it is first sent on.
    pub(crate) fn link_to(&mut self, peer: Name) -> Result<LinkId> {
        let link = self.find_link(peer)?;
        self.mtl.use_link(link, self.transports.network.kind(link));
        Ok(link)
    }

    /// Whether the network is needed within the job. All its ranks get the same answer.
    pub(super) fn job_uses_network(&self) -> bool {
        self.transports.network.is_open() && !self.dpm.has_opened_network
    }

    /// The link to another process, if it is shared memory.
    pub(crate) fn shared_link(&mut self, peer: Name) -> Option<LinkId> {
        let me = self.job().name();
        let link = LinkId::local(place_of(&self.client, peer.rank)?);
        (peer.job == me.job && peer != me && self.transports.port(link).is_some()).then_some(link)
    }

    /// The link on which a device reaches the memory of the peer behind `main`, if there is one.
    /// `second` says whether that memory was opened on the peer's second endpoint.
    pub(crate) fn rdma_link(&mut self, peer: Name, main: LinkId, second: bool) -> Option<LinkId> {
        if self.transports.rdma_ops(main) == RdmaOps::SEND || second != self.channel.is_some() {
            return None;
        }
        let Some(channel) = &mut self.channel else { return Some(main) };
        let network = &mut channel.transports.network;
        network.link(peer_id(peer)).or_else(|| {
            network.add(Kind::Openib, peer_id(peer), &self.client.get(peer.rank, SECOND_KEY).ok()??)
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
            if link.is_none() && network.address(kind, &mut []) != Err(NoAddress::Closed) {
                let address = self.client.get(peer.rank, key(kind)).map_err(failure)?;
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
}

/// The order in which `me` connects: upwards from itself, so that no rank is everyone's first.
fn connection_order(me: u32, size: u32) -> impl Iterator<Item = u32> {
    (me..size).chain(0..me)
}

impl Inside<'_> {
    /// Makes every connection now. The fence of [`open`] was the barrier: all ranks listen.
    pub(super) fn connect_all(&mut self) -> Result<()> {
        /// Connections that are being made at one time.
        const AT_ONCE: usize = 16;
        let (me, size) = (self.job().name(), self.job().size());
        let links = connection_order(me.rank, size).map(|rank| self.link_to(Name { rank, ..me }));
        for links in links.collect::<Result<Vec<_>>>()?.chunks(AT_ONCE) {
            self.wait_until(Awaited::Connections, |state| {
                links.iter().filter(|&&link| !state.transports.network.connect(link)).count() == 0
            });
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
