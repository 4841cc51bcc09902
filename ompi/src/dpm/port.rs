//! Ports: a listener with a secret of its own, the name that tells both, and calls to it.
//!
//! The service thread admits callers, so they can tell a busy port from a closed one.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use opal::mca::Settings;
use opal::net::{self, Connector, Contact, Network, PeerId};
use opal::progress::service::{Event, Service};
use opal::sys::registry::Held;
use orte::sys::random;

use super::{Dpm, line};
use crate::core::{Core, CoreGuard};
use crate::{Error, ErrorClass, Result};

/// The start of a name, with its version. The secret and the contact follow, in hexadecimal.
const PREFIX: &str = "skein1:";
/// The bytes of a contact that keep a name within MPI_MAX_PORT_NAME, in either ABI.
const CONTACT_LIMIT: usize = (255 - PREFIX.len() - 33) / 2;
/// What every port calls itself. Each caller draws a name.
const HOST: PeerId = PeerId(0, 0);
/// The patience of calls where the parameter sets no limit.
const LONGEST_CALL: u32 = 60;

pub(super) type Caller = net::Socket;

/// An open port.
pub(super) struct Port {
    name: String,
    lobby: Arc<Mutex<Lobby>>,
    _watch: Service,
}

struct Lobby {
    connector: Connector,
    /// Those that have proved the secret, oldest first. `None` once the port is closed.
    callers: Option<VecDeque<Caller>>,
}

impl Lobby {
    fn admit(&mut self) {
        for event in self.connector.poll() {
            if let (net::Event::Connected { stream, .. }, Some(callers)) =
                (event, &mut self.callers)
            {
                callers.push_back(stream);
            }
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        let mut lobby = lock(&self.lobby);
        lobby.connector.stop_listening();
        for caller in lobby.callers.take().into_iter().flatten() {
            caller.shut_down();
        }
    }
}

fn lock(lobby: &Mutex<Lobby>) -> MutexGuard<'_, Lobby> {
    lobby.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn bad_port(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorClass::Port, cause)
}

fn not_ours() -> Error {
    bad_port("port_name is no open port of this process; pass what MPI_Open_port gave it")
}

fn network() -> opal::help::Result<(Network, Duration)> {
    let settings = Settings::load()?;
    let seconds = Some(settings.btl_tcp_connect_timeout).filter(|&seconds| seconds != 0);
    Ok((Network::new(&settings)?, Duration::from_secs(seconds.unwrap_or(LONGEST_CALL).into())))
}

fn parse(name: &[u8]) -> Option<([u8; 16], Contact)> {
    let (secret, contact) =
        str::from_utf8(name).ok()?.trim().strip_prefix(PREFIX)?.split_once(':')?;
    Some((u128::from_str_radix(secret, 16).ok()?.to_be_bytes(), contact.parse().ok()?))
}

impl Port {
    fn open() -> Result<Self, Box<dyn std::error::Error>> {
        let ((network, patience), secret) = (network()?, random()?);
        let connector = Connector::open(&network, secret, HOST, patience)?;
        let mut contact = connector.contact();
        contact.shorten(CONTACT_LIMIT);
        let name = format!("{PREFIX}{:032x}:{contact}", u128::from_be_bytes(secret));
        let calls = Held::new(connector.as_fd().try_clone_to_owned()?);
        let lobby = Arc::new(Mutex::new(Lobby { connector, callers: Some(VecDeque::new()) }));
        let (watch, served) = (Service::start()?, Arc::clone(&lobby));
        watch.watch(calls, Event::Readable, move || lock(&served).admit())?;
        Ok(Self { name, lobby, _watch: watch })
    }
}

/// Opens a port, and gives its name.
pub fn open_port(core: &mut CoreGuard) -> Result<String> {
    let port = Port::open()
        .map_err(|why| crate::error::failure(format_args!("cannot open a port: {why}")))?;
    let name = port.name.clone();
    core.upper.get_mut::<Dpm>().ports.push(port);
    Ok(name)
}

/// Closes a port. Callers that wait there fail.
pub fn close_port(core: &mut CoreGuard, name: &[u8]) -> Result<()> {
    let index = find_port(core, name)?;
    let port = core.upper.get_mut::<Dpm>().ports.remove(index);
    core.unlocked(|| drop(port));
    Ok(())
}

fn find_port(core: &Core, name: &[u8]) -> Result<usize> {
    core.upper
        .get::<Dpm>()
        .ports
        .iter()
        .position(|port| port.name.as_bytes() == name.trim_ascii())
        .ok_or_else(not_ours)
}

/// Waits for the next caller at a port of ours.
pub(super) fn answer(
    core: &mut CoreGuard,
    name: &[u8],
    deadline: Option<Instant>,
) -> Result<Caller> {
    let lobby = Arc::clone(&core.upper.get::<Dpm>().ports[find_port(core, name)?].lobby);
    let caller = line::keep_trying(core, deadline, || match &mut lock(&lobby).callers {
        Some(callers) => callers.pop_front().map(Ok),
        None => Some(Err(bad_port("the port has been closed meanwhile"))),
    });
    caller.unwrap_or_else(|| Err(bad_port("nobody has connected within the timeout")))
}

/// Connects to a port.
pub(super) fn call(core: &mut CoreGuard, name: &[u8], deadline: Option<Instant>) -> Result<Caller> {
    let (secret, contact) = parse(name).ok_or_else(|| {
        bad_port("port_name is no port's name; pass all that MPI_Open_port of Skein MPI gave")
    })?;
    let (network, patience) = network().map_err(bad_port)?;
    let me = PeerId(1, u64::from_le_bytes(random().map_err(bad_port)?));
    let mut connector = Connector::for_calling(&network, secret, me, patience).map_err(bad_port)?;
    connector.dial(HOST, &contact, 0);
    match line::keep_trying(core, deadline, || connector.poll().pop()) {
        Some(net::Event::Connected { stream, .. }) => Ok(stream),
        Some(net::Event::Failed { tried, .. }) => Err(bad_port(format_args!(
            "the port is closed or out of reach: {tried}; check that its process still has it open"
        ))),
        None => Err(bad_port("the port has not answered within the timeout")),
    }
}
