//! The names that `MPI_Publish_name` has published. Knows nothing of what is published under them.
//!
//! A directory also offers each name to the user's other jobs on its host, on an abstract Unix
//! socket that is called after the name. So no file is made, and a name disappears with its
//! process. Each end checks the other's user.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr};
use nix::unistd::geteuid;
use opal::help::Result;
use opal::sys::registry::Held;

use crate::error;
use crate::proto::frame;
use crate::proto::rank::{Reply, Service};
use crate::sys::is_own_user;

/// The version of the protocol on a name's socket. It is part of the socket's name.
const VERSION: u32 = 1;
/// The longest name, and the longest value.
const LIMIT: usize = 4 << 10;
/// How long another job gets to answer.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Where a name must be unique.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// Only within the directory. The host's other jobs find whichever directory published it
    /// first.
    Directory,
    Host,
}

/// The socket on which the host's other jobs look up one name.
pub struct Listener {
    socket: Held<UnixListener>,
    /// The frame with the name and its port.
    answer: Vec<u8>,
}

impl Listener {
    fn open(name: &[u8], port: &[u8]) -> io::Result<Arc<Self>> {
        let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(alias(name))?)?;
        socket.set_nonblocking(true)?;
        Ok(Arc::new(Self { socket: Held::new(socket), answer: frame::encode(&(name, port)) }))
    }

    /// Answers one lookup. The owner of the directory calls this when the socket is readable.
    pub fn answer(&self) {
        if let Some((stream, _)) = self.socket.accept().ok().filter(|(it, _)| is_own_user(it)) {
            // A new socket has room for the whole answer.
            let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
            let _ = socket::send(stream.as_raw_fd(), &self.answer, flags);
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

struct Entry<W> {
    port: Vec<u8>,
    listener: Option<(W, Arc<Listener>)>,
}

/// A table of names. A `W` keeps a name's [`Listener`] watched: by the reactor in the head, and by
/// the service thread in a rank.
pub struct Directory<W> {
    scope: Scope,
    entries: HashMap<Vec<u8>, Entry<W>>,
}

impl<W> Directory<W> {
    pub fn new(scope: Scope) -> Self {
        Self { scope, entries: HashMap::new() }
    }

    /// Carries out a request. `watch` gets the listener of a name that is published.
    pub fn serve(
        &mut self,
        service: Service,
        watch: impl FnOnce(Arc<Listener>) -> io::Result<W>,
    ) -> Reply {
        let listen = |name: &[u8], port: &[u8]| {
            Listener::open(name, port).and_then(|it| Ok((watch(it.clone())?, it)))
        };
        let refuse = |name: &[u8], why: &str| Reply::Refused(about(name, why));
        match service {
            Service::Lookup { name } => {
                Reply::Found(self.entries.get(&name).map(|it| it.port.clone()))
            }
            Service::Publish { name, .. } if self.entries.contains_key(&name) => {
                Reply::Refused(taken(&name))
            }
            Service::Publish { name, port } => match listen(&name, &port) {
                Err(error) if self.scope == Scope::Host => match error.kind() {
                    ErrorKind::AddrInUse => Reply::Refused(taken(&name)),
                    _ => refuse(&name, &format!("cannot be published: {error}")),
                },
                listener => {
                    self.entries.insert(name, Entry { port, listener: listener.ok() });
                    Reply::Done
                }
            },
            Service::Unpublish { name, port } => {
                if self.entries.get(&name).is_none_or(|entry| entry.port != port) {
                    return refuse(&name, "has not been published here with that port");
                }
                if let Some((watch, listener)) =
                    self.entries.remove(&name).and_then(|it| it.listener)
                {
                    drop(watch);
                    // Closing is not enough while a forked child holds the socket too.
                    let _ = socket::shutdown(listener.socket.as_raw_fd(), socket::Shutdown::Both);
                }
                Reply::Done
            }
        }
    }

    /// Forgets every name.
    pub fn clear(&mut self) {
        self.entries.clear();
    }

    pub fn watches(&self) -> impl Iterator<Item = &W> {
        self.entries.values().filter_map(|entry| Some(&entry.listener.as_ref()?.0))
    }
}

/// Fails if the name or the value is too long.
pub fn check(service: &Service) -> Result<()> {
    let longest = match service {
        Service::Publish { name, port } | Service::Unpublish { name, port } => {
            name.len().max(port.len())
        }
        Service::Lookup { name } => name.len(),
    };
    match longest {
        ..=LIMIT => Ok(()),
        _ => Err(error!("a name has {longest} bytes; keep it within {LIMIT}")),
    }
}

/// What one of the user's jobs on this host has published under `name`.
pub fn ask_host(name: &[u8]) -> Option<Vec<u8>> {
    let flags = SockFlag::SOCK_CLOEXEC;
    let stream =
        UnixStream::from(socket::socket(AddressFamily::Unix, SockType::Stream, flags, None).ok()?);
    // The time limit on writing is also that on connecting.
    stream.set_write_timeout(Some(LOOKUP_TIMEOUT)).ok()?;
    stream.set_read_timeout(Some(LOOKUP_TIMEOUT)).ok()?;
    socket::connect(stream.as_raw_fd(), &UnixAddr::new_abstract(alias(name).as_bytes()).ok()?)
        .ok()?;
    let answer = is_own_user(&stream).then(|| frame::receive::<(Vec<u8>, Vec<u8>)>(&stream));
    answer?.ok().filter(|(published, _)| published == name).map(|(_, port)| port)
}

/// A short, plain word that stands for `name`: its socket's name, and its key at a PMI server.
pub fn alias(name: &[u8]) -> String {
    let hash = u128::from_le_bytes(opal::net::sign(&[0; 16], &[name]));
    format!("skein-name-{VERSION}-{}-{hash:032x}", geteuid())
}

/// The message for a `name` that is published already.
pub fn taken(name: &[u8]) -> String {
    about(name, "is published already; unpublish it first, or choose another name")
}

fn about(name: &[u8], what: &str) -> String {
    format!("\"{:.60}\" {what}", String::from_utf8_lossy(name))
}
