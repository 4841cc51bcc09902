//! Receives, and the calls that send and receive at once.

use opal::btl::sm::Offer;
use opal::btl::{Frame, LinkId};
use opal::buffer::Buffer;

use super::{Mode, Peer, TAG_UB, Tag};
use crate::Result;
use crate::engine::{CommId, Inside, RequestId, State, Status};
use crate::mtl::Packet;
use crate::request::{Action, Envelope, Request};

/// How often a blocking receive looks at its sender's ring alone: for a few microseconds.
const DIRECT_POLLS: usize = 128;

impl State {
    /// The whole of the common receive: a short message that is next in its ring, with nothing
    /// posted or waiting ahead. `None` if anything is otherwise, and then nothing has been done.
    #[inline(always)]
    pub fn recv_short(
        &mut self,
        comm: CommId,
        from: Peer,
        tag: Tag,
        buffer: &Buffer,
    ) -> Option<Status> {
        let (Peer::Rank(source), Tag::Is(tag @ ..=TAG_UB)) = (from, tag) else { return None };
        if !self.mtl.is_empty() || buffer.contiguous().is_none() {
            return None;
        }
        let comm = self.comms.get(comm.0 as usize)?;
        let envelope = Envelope { context: comm.context(), source, tag };
        let port = self.transports.watched_port(LinkId(*comm.links.get(source as usize)?))?;
        let len = port.take_short(envelope.to_key(), buffer)?;
        Some(Status::of(&envelope, len, len))
    }

    /// As [`State::recv_short`], for any message of one frame, and waiting briefly for it.
    fn recv_direct(&mut self, link: LinkId, pattern: &Envelope, buffer: &Buffer) -> Option<Status> {
        let polls = if self.wait_policy.oversubscribed { 1 } else { DIRECT_POLLS };
        let port = self.transports.watched_port(link).filter(|_| self.mtl.is_empty())?;
        let mut status = None;
        for _ in 0..polls {
            let offer = port.offer(|frame| {
                let (envelope, bytes) = match frame {
                    Frame::Short(key, bytes) => (Envelope::from_key(key), bytes),
                    Frame::Full(header, bytes) => match Packet::decode(&header) {
                        Some(Packet::Eager { envelope, total }) if total == bytes.len() => {
                            (envelope, bytes)
                        }
                        _ => return false,
                    },
                };
                if pattern.accepts(&envelope) {
                    buffer.write_clipped(0, bytes);
                    status = Some(Status::of(&envelope, bytes.len(), buffer.len()));
                }
                status.is_some()
            });
            if offer != Offer::Empty {
                break;
            }
            std::hint::spin_loop();
        }
        status
    }

    #[inline(always)]
    fn flush(&mut self) {
        self.mtl.flush(&mut self.transports);
    }

    #[inline(always)]
    pub(crate) fn post_receive(
        &mut self,
        comm: CommId,
        pattern: Envelope,
        buffer: Buffer,
    ) -> RequestId {
        let request = Request::new(Action::Receive, comm, LinkId::NONE, pattern, buffer);
        let id = self.mtl.requests.insert(request);
        self.mtl.post(id, pattern);
        self.flush();
        id
    }

    /// As [`State::irecv`] from a given rank with a given tag. `None` if anything is otherwise,
    /// errors included, and then nothing has been done.
    #[inline(always)]
    pub fn irecv_exact(
        &mut self,
        comm: CommId,
        from: Peer,
        tag: Tag,
        buffer: Buffer,
    ) -> Option<RequestId> {
        let (Peer::Rank(source), Tag::Is(tag @ ..=TAG_UB)) = (from, tag) else { return None };
        let record = self.comms.get(comm.0 as usize).filter(|comm| source < comm.peers())?;
        Some(self.post_receive(comm, Envelope { context: record.context(), source, tag }, buffer))
    }

    /// A receive from nobody, which is complete.
    pub(super) fn received_nothing(&mut self, comm: CommId) -> RequestId {
        let id = self.mtl.requests.insert(Request::with_nobody(Action::ReceiveFromNull, comm));
        self.mtl.requests.pass(id, Status::NULL);
        id
    }

    /// Starts a receive.
    #[inline]
    pub fn irecv(
        &mut self,
        comm: CommId,
        from: Peer,
        tag: Tag,
        buffer: Buffer,
    ) -> Result<RequestId> {
        Ok(match self.pattern(comm, from, tag)? {
            Some(pattern) => self.post_receive(comm, pattern, buffer),
            None => self.received_nothing(comm),
        })
    }

    /// Starts the receive for a [`State::coll_isend`].
    pub fn coll_irecv(
        &mut self,
        comm: CommId,
        rank: u32,
        tag: u32,
        buffer: Buffer,
    ) -> Result<RequestId> {
        let context = self.comm(comm)?.context().collective();
        Ok(self.post_receive(comm, Envelope { context, source: rank, tag }, buffer))
    }

    /// Makes a persistent receive, which is inactive.
    pub fn recv_init(
        &mut self,
        comm: CommId,
        from: Peer,
        tag: Tag,
        buffer: Buffer,
    ) -> Result<RequestId> {
        let request = match self.pattern(comm, from, tag)? {
            Some(pattern) => Request::new(Action::Receive, comm, LinkId::NONE, pattern, buffer),
            None => Request::with_nobody(Action::ReceiveFromNull, comm),
        };
        Ok(self.mtl.requests.insert(Request { persistent: true, ..request }))
    }
}

impl Inside<'_> {
    /// Receives. A truncation is reported in the status, for [`Status::check`].
    #[inline(always)]
    pub fn recv(&mut self, comm: CommId, from: Peer, tag: Tag, buffer: Buffer) -> Result<Status> {
        match self.recv_short(comm, from, tag, &buffer) {
            Some(status) => Ok(status),
            None => self.recv_and_wait(comm, from, tag, buffer),
        }
    }

    #[inline(never)]
    fn recv_and_wait(
        &mut self,
        comm: CommId,
        from: Peer,
        tag: Tag,
        buffer: Buffer,
    ) -> Result<Status> {
        let Some(pattern) = self.pattern(comm, from, tag)? else { return Ok(Status::NULL) };
        match self.mtl.receive_waiting(&pattern, &buffer) {
            Some(Ok(status)) => {
                self.flush();
                return Ok(status);
            }
            Some(Err(message)) => {
                let request = Request::new(Action::Receive, comm, LinkId::NONE, pattern, buffer);
                let id = self.mtl.requests.insert(request);
                self.mtl.start_claimed(message, id);
                self.flush();
                return self.wait(id);
            }
            None => {}
        }
        if let Peer::Rank(rank) = from {
            let link = self.link(comm, rank)?;
            if let Some(status) = self.recv_direct(link, &pattern, &buffer) {
                return Ok(status);
            }
        }
        let id = self.post_receive(comm, pattern, buffer);
        self.wait(id)
    }

    /// Sends and receives at once.
    #[expect(clippy::too_many_arguments, reason = "they are those of MPI_Sendrecv")]
    pub fn sendrecv(
        &mut self,
        comm: CommId,
        to: Peer,
        send_tag: Tag,
        outgoing: Buffer,
        from: Peer,
        recv_tag: Tag,
        incoming: Buffer,
    ) -> Result<Status> {
        // Nothing may be left under way if the receive's arguments are bad.
        self.pattern(comm, from, recv_tag)?;
        let send = self.begin_send(comm, to, send_tag, outgoing, Mode::Standard, true)?;
        let status = self.recv(comm, from, recv_tag, incoming);
        self.wait(send)?;
        status
    }

    /// Sends the contents of `buffer`, and receives into it.
    pub fn sendrecv_replace(
        &mut self,
        comm: CommId,
        buffer: Buffer,
        to: Peer,
        send_tag: Tag,
        from: Peer,
        recv_tag: Tag,
    ) -> Result<Status> {
        self.pattern(comm, from, recv_tag)?;
        self.send_detached(comm, to, send_tag, &buffer)?;
        self.recv(comm, from, recv_tag, buffer)
    }
}
