//! Opens the transports, and publishes their addresses through the runtime.

use std::sync::Arc;
use std::time::Duration;

use opal::btl::openib::{Openib, Unusable};
use opal::btl::sm::{Address, Contact, Sm};
use opal::btl::tcp::Tcp;
use opal::btl::{Components, Kind, LinkOrder, Network, Transports};
use opal::mca::Settings;
use opal::net::{self, Connector, PeerId};
use opal::sys::job_socket::JobSocket;
use opal::sys::{descriptors, registry};
use orte::client::{Client, Job};
use orte::proto::name::Name;

use crate::error::failure;
use crate::{Error, Result};

/// Each component's name and version, under which its addresses are published.
const SM_KEY: &str = "btl.sm.2";
pub(crate) const RDMA_ENDPOINT_KEY: &str = "btl.openib.rdma.1";
/// The transport of the second endpoint.
pub(crate) const RDMA_ENDPOINT_KIND: Kind = Kind::Openib;

fn encrypts(client: &Client, settings: &Settings) -> bool {
    settings.btl_encrypt || client.job().encrypts()
}

/// Which ranks have fixed link numbers. In a process that may be restored on another host, all have.
pub(crate) fn link_order(client: &Client) -> LinkOrder<'_> {
    let job = client.job();
    match client.may_save_whole() {
        true => LinkOrder::ByRank { job: job.name().job.0, size: job.size() },
        false => LinkOrder::Local(job.local_ranks()),
    }
}

pub(crate) fn peer_id(name: Name) -> PeerId {
    PeerId(name.job.0, name.rank.into())
}

pub(crate) struct Opened {
    pub transports: Transports,
    /// The endpoint that is kept for RDMA.
    pub rdma_transports: Option<Transports>,
    /// The socket on which the ranks of this host wake our service thread.
    pub wake_socket: Option<Arc<JobSocket>>,
}

/// Opens the transports that the job needs and the `btl` parameter allows.
pub(crate) fn open(client: &Client, settings: &Settings) -> Result<Opened> {
    let job = client.job();
    let (locals, host) = (job.local_ranks().len(), job.hostname());
    let shares_memory = locals > 1 && settings.btl.allows("sm");
    let reached = if shares_memory { locals } else { 1 };
    let needs_network = reached < job.size() as usize;
    let network = open_network(client, settings, needs_network)?;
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
    Kind::ALL
        .into_iter()
        .try_for_each(|kind| publish(client, &network, kind, kind.address_key()))?;
    let wants_second = settings.hw_rdma_channel && network.address(RDMA_ENDPOINT_KIND).is_some();
    let rdma_transports =
        wants_second.then(|| open_rdma_endpoint(client, settings, &network)).transpose()?;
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
    Ok(Opened { transports, rdma_transports, wake_socket })
}

fn open_verbs(client: &Client, settings: &Settings) -> Result<Openib, Unusable> {
    let (job, numbering) = (client.job(), link_order(client).numbering(Kind::Openib));
    let me = peer_id(job.name());
    // SAFETY: the ranks use a memory handle only for the transfer or the region that it came with.
    let mut openib = unsafe { Openib::open(settings, *job.key(), me, job.hostname(), numbering) }?;
    // Each rank of this host has one or two endpoints on the devices.
    openib
        .share_devices(job.local_ranks().len() as u32 * (1 + u32::from(settings.hw_rdma_channel)));
    Ok(openib)
}

fn open_rdma_endpoint(client: &Client, settings: &Settings, main: &Network) -> Result<Transports> {
    let openib = open_verbs(client, settings).map_err(
        |(Unusable::Absent(why) | Unusable::Failed(why))| {
            failure(format_args!(
                "cannot open the second endpoint: {why}; or turn hw_rdma_channel off"
            ))
        },
    )?;
    let network = Network::secondary(main, openib);
    publish(client, &network, RDMA_ENDPOINT_KIND, RDMA_ENDPOINT_KEY)?;
    Ok(Transports::new(Sm::default(), network))
}

pub(crate) fn open_tcp(client: &Client, settings: &Settings) -> Result<Tcp> {
    let job = client.job();
    let cannot = |error: &dyn std::fmt::Display| {
        failure(format_args!("cannot open the TCP transport on {}: {error}", job.hostname()))
    };
    // A connection takes two descriptors while it is made, since both ends may dial.
    descriptors::reserve(2 * u64::from(job.size()));
    let (me, timeout) = (peer_id(job.name()), settings.btl_tcp_connect_timeout);
    let network = net::Network::new(settings).map_err(|error| cannot(&error))?;
    let connector = Connector::open(&network, *job.key(), me, Duration::from_secs(timeout.into()));
    let mut connector = connector.map_err(|error| cannot(&error))?;
    if !encrypts(client, settings) {
        connector.allow_plaintext();
    }
    let numbering = link_order(client).numbering(Kind::Tcp);
    Tcp::open(connector, me, job.hostname(), numbering, settings.btl_tcp_eager_limit)
        .map_err(|error| cannot(&error))
}

/// A transport that was demanded must open, even if it then has nothing to carry.
fn open_network(client: &Client, settings: &Settings, needed: bool) -> Result<Network> {
    let wanted = |name| settings.btl.demands(name) || needed && settings.btl.allows(name);
    // Verbs cannot encrypt. Without our address there, no peer takes that way to us either.
    let uses_verbs = wanted("openib") && !encrypts(client, settings);
    let openib = if uses_verbs { open_openib(client, settings) } else { None };
    let tcp = wanted("tcp").then(|| open_tcp(client, settings)).transpose()?;
    let open = Components { openib: openib.map(Box::new), tcp: tcp.map(Box::new) };
    Ok(if needed { Network::new(open) } else { Network::default() })
}

fn open_openib(client: &Client, settings: &Settings) -> Option<Openib> {
    let is_first = client.job().local_ranks()[0] == client.job().name().rank;
    match open_verbs(client, settings) {
        Ok(openib) => {
            if is_first {
                openib.warnings().iter().for_each(|warning| eprintln!("Skein MPI: {warning}"));
            }
            return Some(openib);
        }
        Err(Unusable::Absent(why) | Unusable::Failed(why)) if settings.btl.demands("openib") => {
            // Every rank is likely to fail alike, and the launcher shows only the first.
            client.abort(1, &why.to_string());
        }
        Err(Unusable::Failed(why)) if is_first => {
            eprintln!("Skein MPI: {why}. Going on without verbs.");
        }
        Err(Unusable::Absent(why) | Unusable::Failed(why)) => tracing::info!("no verbs: {why}"),
    }
    None
}

fn publish(client: &Client, network: &Network, kind: Kind, key: &str) -> Result<()> {
    network.address(kind).map_or(Ok(()), |address| client.put(key, address).map_err(failure))
}

fn no_memory(job: &Job, error: std::io::Error) -> Error {
    failure(format_args!(
        "cannot share memory with the other ranks on {}: {error} (the library holds {}); \
         check ulimit -n, -v and -f",
        job.hostname(),
        registry::inventory()
    ))
}

pub(crate) fn no_address(rank: u32, transport: &str) -> Error {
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
    let places = job
        .local_ranks()
        .iter()
        .filter_map(|&rank| Some(link_order(client).index_of(rank)? as u32));
    // SAFETY: the addresses are those of this host's ranks, which each connect once.
    unsafe { Sm::connect(contact, me, &addresses, places.collect(), settings.btl_sm_single_copy) }
        .map_err(|error| no_memory(job, error))
}
