//! The socket through which this host's ranks reach the head. It admits only our own user with the
//! job's key. Of a request it knows only whether the rank joins or leaves the job with it.
//!
//! The socket has an abstract name, which ranks find in their environment: it needs no port and no
//! file, and survives a script that closes descriptors.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::rc::Rc;

use opal::sys::job_socket::{Address, JobSocket};

use crate::proto::host::{Event, Failure};
use crate::proto::note::Note;
use crate::proto::rank::{self, Reply, Request};
use crate::proto::snapc::Order;
use crate::proto::{self, Key, frame};
use crate::reactor::{Group, Interest, Reactor, Watched};
use crate::sys::{self, ancestry};

/// The longest frame that is read from a process before it has proved the key.
const JOIN_LIMIT: usize = 256;
/// How many datagrams of a survey one socket sends. The kernel charges unread ones to the sender.
const DATAGRAMS_PER_SOCKET: usize = 64;

struct Connection {
    stream: Watched<UnixStream>,
    received: Vec<u8>,
    /// The frames that are being written, and how many of their bytes have been.
    sending: Option<(Rc<[u8]>, usize)>,
    /// The rank that the process has joined as, until it finalizes.
    rank: Option<u32>,
    /// If this is a rank's second connection, the one for snapshots, that rank.
    attached: Option<u32>,
    /// The address at which the process is told of a survey.
    job_socket: Option<Address>,
}

#[derive(Default)]
struct Member {
    /// The connection that replies go to.
    token: u64,
    taken: bool,
}

/// The reply to a request that is not passed on to the head.
fn refused<T>(why: impl Into<String>) -> Result<T, Reply> {
    Err(Reply::Refused(why.into()))
}

pub struct Server {
    listener: Watched<UnixListener>,
    group: Group<u64>,
    key: Option<Key>,
    members: HashMap<u32, Member>,
    connections: HashMap<u64, Connection>,
    /// Each rank's connection for snapshots.
    attachments: HashMap<u32, u64>,
    last_token: u64,
}

impl Server {
    pub fn new(reactor: &Reactor, name: &str) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        let (listener, group) = (reactor.watch(listener, Interest::Read)?, reactor.group());
        let (members, connections, attachments) = Default::default();
        Ok(Self { listener, group, key: None, members, connections, attachments, last_token: 0 })
    }

    /// From now on, these ranks may join with this key.
    pub fn expect(&mut self, key: Key, ranks: impl Iterator<Item = u32>) {
        self.key = Some(key);
        self.members.extend(ranks.map(|rank| (rank, Member::default())));
    }

    /// Closes all connections, and admits nobody until the next [`expect`](Self::expect).
    pub fn clear(&mut self) {
        self.key = None;
        self.members.clear();
        self.attachments.clear();
        self.connections.clear();
    }

    /// Whether a process has joined as this rank, and has not finalized.
    pub fn is_taken(&self, rank: u32) -> bool {
        self.members.get(&rank).is_some_and(|member| member.taken)
    }

    /// Serves the connections that are ready. `is_by_pmi` tells if a rank has joined through PMI.
    pub fn poll(
        &mut self,
        is_by_pmi: impl Fn(u32) -> bool,
        events: &mut Vec<Event>,
    ) -> io::Result<()> {
        while let Some(token) = self.group.next_ready() {
            if self.flush(token).and_then(|()| self.receive(token, &is_by_pmi, events)).is_err() {
                self.close(token, events);
            }
        }
        if self.listener.take_ready() { self.accept(events) } else { Ok(()) }
    }

    pub fn reply(&mut self, ranks: &[u32], reply: &Reply) {
        let frame: Rc<[u8]> = frame::encode(reply).into();
        for rank in ranks {
            if let Some(member) = self.members.get(rank) {
                self.send(member.token, frame.clone());
            }
        }
    }

    pub fn order(&mut self, ranks: &[u32], order: &Order) {
        let frame: Rc<[u8]> = frame::encode(order).into();
        for rank in ranks {
            if let Some(&token) = self.attachments.get(rank) {
                self.send(token, frame.clone());
            }
        }
    }

    /// Tells these ranks of a survey. A rank that cannot be reached stays silent, which surveys
    /// allow for.
    pub fn survey(&self, ranks: &[u32], survey: u64) {
        let address = |rank| self.connections.get(&self.members.get(rank)?.token)?.job_socket;
        for ranks in ranks.chunks(DATAGRAMS_PER_SOCKET) {
            let Some(Ok(job_socket)) = self.key.map(JobSocket::open) else { return };
            ranks.iter().filter_map(address).for_each(|to| _ = job_socket.send(to, survey, None));
        }
    }

    fn accept(&mut self, events: &mut Vec<Event>) -> io::Result<()> {
        loop {
            let stream = match self.listener.accept() {
                Ok((stream, _)) => stream,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => {
                    let message = format!("cannot connect to every rank: {error}; raise ulimit -n");
                    events.push(Event::Failed(Failure::new(1, message)));
                    self.listener.ignore();
                    return Ok(());
                }
            };
            if sys::is_own_user(&stream) {
                self.last_token += 1;
                stream.set_nonblocking(true)?;
                let stream = self.group.watch(stream, self.last_token, Interest::Read)?;
                let (received, sending, rank, attached, job_socket) = Default::default();
                let connection =
                    Connection { stream, received, sending, rank, attached, job_socket };
                self.connections.insert(self.last_token, connection);
            }
        }
    }

    /// Reads and handles a connection's requests. An error means that it has ended or must be
    /// closed.
    fn receive(
        &mut self,
        token: u64,
        is_by_pmi: impl Fn(u32) -> bool,
        events: &mut Vec<Event>,
    ) -> io::Result<()> {
        let Some(connection) = self.connections.get_mut(&token) else { return Ok(()) };
        let mut chunk = [0; 16 << 10];
        match connection.stream.read(&mut chunk) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => connection.received.extend_from_slice(&chunk[..count]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        while let Some(connection) = self.connections.get_mut(&token) {
            if let Some(rank) = connection.attached {
                let note = frame::decode(&mut connection.received, rank::REQUEST_LIMIT)?;
                let Some(note) = note else { break };
                events.push(Event::Snapc { rank, note });
                continue;
            }
            let limit = if connection.rank.is_some() { rank::REQUEST_LIMIT } else { JOIN_LIMIT };
            let Some(mut request) = frame::decode(&mut connection.received, limit)? else { break };
            let joined = connection.rank;
            if let (None, Request::Attach { key, rank }) = (joined, &request) {
                if self.key != Some(*key) || !self.members.get(rank).is_some_and(|it| it.taken) {
                    return Err(ErrorKind::PermissionDenied.into());
                }
                connection.attached = Some(*rank);
                self.attachments.insert(*rank, token);
                continue;
            }
            if let Request::Note(Note::Reachable(address)) = request {
                connection.job_socket = Some(address);
                continue;
            }
            match self.admit(token, joined, &request, &is_by_pmi) {
                Ok(rank) => {
                    // The event may cross the network in the clear, so it must not carry the key.
                    if let Request::Join { key, .. } = &mut request {
                        *key = Key::default();
                    }
                    events.push(Event::Request { rank, request });
                }
                Err(reply) => self.send(token, frame::encode(&reply).into()),
            }
        }
        Ok(())
    }

    /// The rank that a request is from, or the reply that turns it away.
    fn admit(
        &mut self,
        token: u64,
        joined: Option<u32>,
        request: &Request,
        is_by_pmi: impl Fn(u32) -> bool,
    ) -> Result<u32, Reply> {
        let (rank, stays) = match (joined, request) {
            (None, &Request::Join { version, key, rank }) => {
                self.check_join(token, (version, key, rank), is_by_pmi(rank))?;
                (rank, true)
            }
            (None, _) => return refused("this process is not in the job, or has left it"),
            (Some(_), Request::Join { .. } | Request::Attach { .. }) => {
                return refused("this process has joined already");
            }
            (Some(rank), request) => (rank, *request != Request::Finalize),
        };
        // A finalized process keeps its connection, since a hang-up tells it that we are gone.
        self.members.insert(rank, Member { token, taken: stays });
        self.connections
            .entry(token)
            .and_modify(|connection| connection.rank = stays.then_some(rank));
        Ok(rank)
    }

    fn check_join(
        &self,
        token: u64,
        (version, key, rank): (u32, Key, u32),
        is_by_pmi: bool,
    ) -> Result<(), Reply> {
        match self.members.get(&rank).filter(|_| self.key == Some(key)) {
            None => refused(
                "mpirun does not know this key and rank; leave its SKEIN_ variables unchanged",
            ),
            Some(_) if version != proto::VERSION => refused(format!(
                "this program speaks version {version} of the launch protocol and mpirun version {}; \
                 use an mpirun of the same release as the library",
                proto::VERSION
            )),
            Some(member) if self.descends(token, member.token) => Err(Reply::Alone),
            Some(member) if member.taken || is_by_pmi => refused(format!(
                "another process is rank {rank} of this job and has not finalized; a rank runs one \
                 MPI program at a time"
            )),
            Some(_) => Ok(()),
        }
    }

    /// Whether the process behind the connection `child` descends from the live one behind `ancestor`.
    /// A process that does not even descend from us has been orphaned, and counts as a descendant
    /// too. A rank keeps its connection after it has finalized, so its children are recognized then
    /// as well.
    fn descends(&self, child: u64, ancestor: u64) -> bool {
        let process = |token| ancestry::peer(&*self.connections.get(&token)?.stream);
        let ancestors = |pid| Vec::from_iter(ancestry::ancestors(pid));
        let Some(ancestor) = process(ancestor) else { return false };
        let (line, us) = (process(child).map(ancestors).unwrap_or_default(), std::process::id());
        let is_orphan =
            !line.is_empty() && !line.contains(&us) && ancestors(ancestor).contains(&us);
        line.contains(&ancestor) || is_orphan
    }

    fn send(&mut self, token: u64, frame: Rc<[u8]>) {
        let Some(connection) = self.connections.get_mut(&token) else { return };
        let frames = match connection.sending.take() {
            Some((earlier, sent)) => [&earlier[sent..], &frame].concat().into(),
            None => frame,
        };
        connection.sending = Some((frames, 0));
        // If the connection is broken, the next poll finds that out.
        let _ = self.flush(token);
    }

    fn flush(&mut self, token: u64) -> io::Result<()> {
        let Some(connection) = self.connections.get_mut(&token) else { return Ok(()) };
        let Some((frame, sent)) = &mut connection.sending else { return Ok(()) };
        match connection.stream.write(&frame[*sent..]) {
            Ok(count) => *sent += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        let is_sent = *sent == frame.len();
        connection.sending.take_if(|_| is_sent);
        connection.stream.set_interest(if is_sent { Interest::Read } else { Interest::ReadWrite })
    }

    fn close(&mut self, token: u64, events: &mut Vec<Event>) {
        let Some(connection) = self.connections.remove(&token) else { return };
        if let Some(rank) = connection.rank {
            self.members.insert(rank, Member::default());
            events.push(Event::Vanished { rank });
        }
    }
}
