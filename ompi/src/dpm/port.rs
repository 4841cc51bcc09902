//! Ports. A port is a listener with a secret of its own, and its name holds the address and the
//! secret.
//!
//! A service thread accepts connections at once, so that a client can tell a busy port from a
//! closed one.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use opal::mca::Settings;
use opal::net::{self, Connector, Contact, Network, PeerId, Socket};
use opal::progress::service::{Event, Service};
use opal::sys::registry::Held;
use orte::sys::random;

use super::{Dpm, stream};
use crate::core::{Core, CoreGuard};
use crate::{Error, ErrorClass, Result};

/// The start of a name, with its version. The secret and the contact follow, in hexadecimal.
const PREFIX: &str = "skein1:";
/// The bytes of a contact that keep a name within MPI_MAX_PORT_NAME, in either ABI.
const CONTACT_LIMIT: usize = (255 - PREFIX.len() - 33) / 2;
/// The peer ID of every port. Each client draws a random ID for itself.
const SERVER: PeerId = PeerId(0, 0);
/// The seconds that connecting may take, if `btl_tcp_connect_timeout` sets no limit.
const DEFAULT_TIMEOUT: u32 = 60;

/// An open port.
pub(super) struct Port {
    name: String,
    listener: Arc<Mutex<Listener>>,
    _watch: Service,
}

struct Listener {
    connector: Connector,
    /// The clients that have proved the secret, oldest first, or `None` once the port is closed.
    clients: Option<VecDeque<Socket>>,
}

impl Listener {
    fn queue_clients(&mut self) {
        for event in self.connector.poll() {
            if let (net::Event::Connected { stream, .. }, Some(clients)) =
                (event, &mut self.clients)
            {
                clients.push_back(stream);
            }
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        let mut listener = lock(&self.listener);
        listener.connector.stop_listening();
        for client in listener.clients.take().into_iter().flatten() {
            client.shut_down();
        }
    }
}

fn lock(listener: &Mutex<Listener>) -> MutexGuard<'_, Listener> {
    listener.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn bad_port(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorClass::Port, cause)
}

fn network() -> opal::help::Result<(Network, Duration)> {
    let settings = Settings::load()?;
    let seconds = Some(settings.btl_tcp_connect_timeout).filter(|&seconds| seconds != 0);
    Ok((Network::new(&settings)?, Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT).into())))
}

fn parse(name: &[u8]) -> Option<([u8; 16], Contact)> {
    let (secret, contact) =
        str::from_utf8(name).ok()?.trim().strip_prefix(PREFIX)?.split_once(':')?;
    Some((u128::from_str_radix(secret, 16).ok()?.to_be_bytes(), contact.parse().ok()?))
}

impl Port {
    fn open() -> Result<Self, Box<dyn std::error::Error>> {
        let ((network, timeout), secret) = (network()?, random()?);
        let connector = Connector::open(&network, secret, SERVER, timeout)?;
        let mut contact = connector.contact();
        contact.shorten(CONTACT_LIMIT);
        let name = format!("{PREFIX}{:032x}:{contact}", u128::from_be_bytes(secret));
        let socket = Held::new(connector.as_fd().try_clone_to_owned()?);
        let listener = Arc::new(Mutex::new(Listener { connector, clients: Some(VecDeque::new()) }));
        let (watch, served) = (Service::start()?, Arc::clone(&listener));
        watch.watch(socket, Event::Readable, move || lock(&served).queue_clients())?;
        Ok(Self { name, listener, _watch: watch })
    }
}

/// Opens a port, and gives its name.
pub fn open_port(core: &mut Core) -> Result<String> {
    let port = Port::open()
        .map_err(|why| crate::error::failure(format_args!("cannot open a port: {why}")))?;
    let name = port.name.clone();
    core.upper.get_mut::<Dpm>().ports.push(port);
    Ok(name)
}

/// Closes a port. Clients that are waiting there fail.
pub fn close_port(core: &mut CoreGuard, name: &[u8]) -> Result<()> {
    let index = find_port(core, name)?;
    let port = core.upper.get_mut::<Dpm>().ports.remove(index);
    core.unlocked(|| drop(port));
    Ok(())
}

fn find_port(core: &Core, name: &[u8]) -> Result<usize> {
    let why = "port_name is no open port of this process; pass what MPI_Open_port gave it";
    let mut ports = core.upper.get::<Dpm>().ports.iter();
    ports.position(|port| port.name.as_bytes() == name.trim_ascii()).ok_or_else(|| bad_port(why))
}

/// Waits for the next client at one of this process's ports.
pub(super) fn next_client(
    core: &mut CoreGuard,
    name: &[u8],
    deadline: Option<Instant>,
) -> Result<Socket> {
    let listener = Arc::clone(&core.upper.get::<Dpm>().ports[find_port(core, name)?].listener);
    let client = stream::poll_until(core, deadline, || match &mut lock(&listener).clients {
        Some(clients) => clients.pop_front().map(Ok),
        None => Some(Err(bad_port("the port has been closed meanwhile"))),
    });
    client.unwrap_or_else(|| Err(bad_port("nobody has connected within the timeout")))
}

/// Connects to a port.
pub(super) fn dial_port(
    core: &mut CoreGuard,
    name: &[u8],
    deadline: Option<Instant>,
) -> Result<Socket> {
    let (secret, contact) = parse(name).ok_or_else(|| {
        bad_port("port_name is no port's name; pass all that MPI_Open_port of Skein MPI gave")
    })?;
    let (network, timeout) = network().map_err(bad_port)?;
    let me = PeerId(1, u64::from_le_bytes(random().map_err(bad_port)?));
    let mut connector = Connector::for_calling(&network, secret, me, timeout).map_err(bad_port)?;
    connector.dial(SERVER, &contact, 0);
    match stream::poll_until(core, deadline, || connector.poll().pop()) {
        Some(net::Event::Connected { stream, .. }) => Ok(stream),
        Some(net::Event::Failed { tried, .. }) => Err(bad_port(format_args!(
            "the port is closed or out of reach: {tried}; check that its process still has it open"
        ))),
        None => Err(bad_port("the port has not answered within the timeout")),
    }
}
