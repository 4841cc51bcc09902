//! The sockets on which this host's ranks can speak PMI-1; `pmi_service` has the protocol. Each
//! rank inherits one, so no port is opened and no key is needed. A rank in another network
//! namespace also uses its socket to ask for sockets in ours.

use std::collections::HashMap;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sys::socket::sockopt::PassCred;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg, send, setsockopt};
use opal::sys::netns;

use super::pmi_service::{Action, Clients};
use crate::proto::host::Event;
use crate::proto::rank::Reply;
use crate::reactor::{Group, Interest, Reactor, Watched};

pub struct PmiSockets {
    group: Group<u32>,
    streams: HashMap<u32, Watched<UnixStream>>,
    clients: Clients,
}

impl PmiSockets {
    pub fn new(reactor: &Reactor) -> Self {
        Self { group: reactor.group(), streams: HashMap::new(), clients: Clients::default() }
    }

    /// Makes the socket of a rank, and gives the rank's end.
    pub fn open(&mut self, rank: u32) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        setsockopt(&ours, PassCred, &true)?;
        self.streams.insert(rank, self.group.watch(ours, rank, Interest::Read)?);
        Ok(theirs)
    }

    /// Whether the rank has joined through its socket, and has not finalized.
    pub fn is_member(&self, rank: u32) -> bool {
        self.clients.is_member(rank)
    }

    /// Closes all the sockets.
    pub fn clear(&mut self) {
        self.streams.clear();
        self.clients = Clients::default();
    }

    /// Serves the sockets that are ready. `is_taken` tells if a process on our library is a rank now.
    pub fn poll(&mut self, is_taken: impl Fn(u32) -> bool, events: &mut Vec<Event>) {
        while let Some(rank) = self.group.next_ready() {
            let Some(stream) = self.streams.get(&rank) else { continue };
            let mut chunk = [0; 4096];
            let actions = match read(stream, &mut chunk) {
                Err(Errno::EINTR | Errno::EAGAIN) => continue,
                Ok((len, _)) if netns::lend(stream.as_fd(), &chunk[..len]).unwrap_or(false) => {
                    continue;
                }
                Ok((len @ 1.., process)) if !is_taken(rank) => {
                    self.clients.receive(rank, process, &chunk[..len]).ok()
                }
                _ => None,
            };
            match actions {
                Some(actions) => actions.into_iter().for_each(|it| self.act(rank, it, events)),
                None => self.close(rank, events),
            }
        }
    }

    pub fn reply(&mut self, ranks: &[u32], reply: &Reply, events: &mut Vec<Event>) {
        for (rank, action) in self.clients.answer(ranks, reply) {
            self.act(rank, action, events);
        }
    }

    fn act(&mut self, rank: u32, action: Action, events: &mut Vec<Event>) {
        let Some(stream) = self.streams.get(&rank) else { return };
        match action {
            Action::Join => events.push(Event::JoinedByPmi { rank }),
            Action::Ask(request) => events.push(Event::Request { rank, request }),
            Action::Write(line) => {
                // A client reads each short reply before its next request, so there is room.
                let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
                if send(stream.as_raw_fd(), &line, flags) != Ok(line.len()) {
                    self.close(rank, events);
                }
            }
        }
    }

    fn close(&mut self, rank: u32, events: &mut Vec<Event>) {
        self.streams.remove(&rank);
        if self.clients.is_member(rank) {
            events.push(Event::Vanished { rank });
        }
        self.clients.remove(rank);
    }
}

/// Reads what one process has written, and gives its length and that process's id.
fn read(stream: &UnixStream, chunk: &mut [u8]) -> nix::Result<(usize, i32)> {
    let (mut parts, mut control) = ([IoSliceMut::new(chunk)], nix::cmsg_space!(UnixCredentials));
    let flags = MsgFlags::MSG_DONTWAIT;
    let message = recvmsg::<()>(stream.as_raw_fd(), &mut parts, Some(&mut control), flags)?;
    let sender = message.cmsgs()?.find_map(|control| match control {
        ControlMessageOwned::ScmCredentials(sender) => Some(sender.pid()),
        _ => None,
    });
    Ok((message.bytes, sender.unwrap_or(0)))
}
