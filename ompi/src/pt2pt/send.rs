//! Sends, in every mode.

use opal::btl::sm::Port;
use opal::btl::{LinkId, SHORT_PAYLOAD, WHOLE_PAYLOAD};
use opal::buffer::Buffer;

use super::{Charge, Mode, Peer, TAG_UB, Tag};
use crate::Result;
use crate::engine::{CommId, Inside, RequestId, State};
use crate::mtl::Packet;
use crate::request::{Action, Envelope, Request, Spooled};

impl State {
    /// The ring and the envelope of a send that can overtake nothing, if all is in order.
    #[inline(always)]
    fn direct(&mut self, comm: CommId, to: Peer, tag: Tag) -> Option<(&mut Port, Envelope)> {
        let (Peer::Rank(rank), true) = (to, self.mtl.is_clear()) else { return None };
        let comm = self.comms.get(comm.0 as usize)?;
        let Tag::Is(tag @ ..=TAG_UB) = tag else { return None };
        let port = self.transports.port(LinkId(*comm.links.get(rank as usize)?))?;
        Some((port, Envelope { context: comm.context(), source: comm.rank(), tag }))
    }

    /// The whole of the common send: one slot of a ring. False if anything is out of the ordinary,
    /// errors included, and then nothing has been done.
    #[inline(always)]
    pub fn send_short(&mut self, comm: CommId, to: Peer, tag: Tag, buffer: &Buffer) -> bool {
        if buffer.len() <= SHORT_PAYLOAD
            && buffer.contiguous().is_some()
            && let Some((port, envelope)) = self.direct(comm, to, tag)
        {
            return port.send_short(envelope.to_key(), buffer);
        }
        false
    }

    /// As [`State::send_short`], for any message of one frame.
    #[inline(always)]
    fn send_whole(&mut self, comm: CommId, to: Peer, tag: Tag, buffer: &Buffer) -> bool {
        let total = buffer.len();
        if total <= SHORT_PAYLOAD {
            if self.wait_policy.threaded
                && let Some((port, _)) = self.direct(comm, to, tag)
            {
                port.claim_ahead();
            }
            return self.send_short(comm, to, tag, buffer);
        }
        if total <= WHOLE_PAYLOAD
            && self.mtl.is_eager_locally(total)
            && !self.mtl.is_checking()
            && let Some((port, envelope)) = self.direct(comm, to, tag)
        {
            return port.send(&Packet::Eager { envelope, total }.encode(), buffer, 0).is_some();
        }
        false
    }

    /// Starts a send.
    #[inline(always)]
    pub fn isend(
        &mut self,
        comm: CommId,
        to: Peer,
        tag: Tag,
        buffer: Buffer,
        mode: Mode,
    ) -> Result<RequestId> {
        if mode == Mode::Standard && self.send_whole(comm, to, tag, &buffer) {
            return Ok(RequestId::SENT);
        }
        self.begin_send(comm, to, tag, buffer, mode, false)
    }

    #[inline(never)]
    pub(super) fn begin_send(
        &mut self,
        comm: CommId,
        to: Peer,
        tag: Tag,
        buffer: Buffer,
        mode: Mode,
        blocking: bool,
    ) -> Result<RequestId> {
        let Some((link, envelope)) = self.address(comm, to, tag)? else {
            return Ok(RequestId::SENT);
        };
        if mode == Mode::Buffered {
            return self.send_buffered(comm, link, envelope, &buffer).map(|()| RequestId::SENT);
        }
        Ok(self.post_send(comm, link, envelope, buffer, mode == Mode::Synchronous, blocking))
    }

    /// Lets a process that only sends hear of a receiver's alarm.
    #[inline]
    pub(super) fn listen(&mut self, link: LinkId, len: usize) {
        if self.transports.should_poll(link, len) {
            self.drain();
        }
    }

    #[inline]
    pub(crate) fn post_send(
        &mut self,
        comm: CommId,
        link: LinkId,
        envelope: Envelope,
        buffer: Buffer,
        synchronous: bool,
        blocking: bool,
    ) -> RequestId {
        self.listen(link, buffer.len());
        let attempt = match synchronous {
            true => Err(0),
            false => self.mtl.send_at_once(&mut self.transports, link, envelope, &buffer),
        };
        let Err(sent) = attempt else { return RequestId::SENT };
        let request = Request::new(Action::Send, comm, link, envelope, buffer);
        let id = self.mtl.requests.insert(Request { synchronous, blocking, ..request });
        self.mtl.start_send(&mut self.transports, id, sent);
        id
    }

    /// Starts a send on the collective twin of `comm`, where any tag but all ones is allowed.
    pub fn coll_isend(
        &mut self,
        comm: CommId,
        rank: u32,
        tag: u32,
        buffer: Buffer,
    ) -> Result<RequestId> {
        let link = self.link(comm, rank)?;
        let record = self.comm(comm)?;
        let envelope =
            Envelope { context: record.context().collective(), source: record.rank(), tag };
        Ok(self.post_send(comm, link, envelope, buffer, false, true))
    }

    /// As [`State::send_detached`], on the collective twin of `comm`.
    pub(crate) fn coll_send_detached(
        &mut self,
        comm: CommId,
        rank: u32,
        tag: u32,
        buffer: &Buffer,
    ) -> Result<()> {
        let (link, record) = (self.link(comm, rank)?, self.comm(comm)?);
        let envelope =
            Envelope { context: record.context().collective(), source: record.rank(), tag };
        self.send_copy(comm, link, envelope, buffer, None);
        Ok(())
    }

    /// A send that needs no wait, and no attached buffer: what cannot go at once goes from a copy.
    pub fn send_detached(
        &mut self,
        comm: CommId,
        to: Peer,
        tag: Tag,
        buffer: &Buffer,
    ) -> Result<()> {
        if let Some((link, envelope)) = self.address(comm, to, tag)? {
            self.send_copy(comm, link, envelope, buffer, None);
        }
        Ok(())
    }

    pub(super) fn send_copy(
        &mut self,
        comm: CommId,
        link: LinkId,
        envelope: Envelope,
        buffer: &Buffer,
        charge: Option<Charge>,
    ) {
        self.listen(link, buffer.len());
        let Err(sent) = self.mtl.send_at_once(&mut self.transports, link, envelope, buffer) else {
            return;
        };
        let label = self.mtl.label_for(&envelope, buffer);
        let mut copy = Box::new(Spooled { bytes: buffer.to_vec(), _charge: charge, label });
        // SAFETY: the request owns these bytes, and nothing else touches them until it is gone.
        let bytes = unsafe { Buffer::bytes(copy.bytes.as_mut_ptr(), copy.bytes.len()) };
        let request = Request::new(Action::Send, comm, link, envelope, bytes);
        let id = self.mtl.requests.insert_copy(request, copy);
        self.mtl.start_send(&mut self.transports, id, sent);
    }

    /// Makes a persistent send, which is inactive.
    pub fn send_init(
        &mut self,
        comm: CommId,
        to: Peer,
        tag: Tag,
        buffer: Buffer,
        mode: Mode,
    ) -> Result<RequestId> {
        let action = if mode == Mode::Buffered { Action::SendCopy } else { Action::Send };
        let request = match self.address(comm, to, tag)? {
            Some((link, envelope)) => Request::new(action, comm, link, envelope, buffer),
            None => Request::with_nobody(Action::SendToNull, comm),
        };
        let synchronous = mode == Mode::Synchronous;
        Ok(self.mtl.requests.insert(Request { synchronous, persistent: true, ..request }))
    }
}

impl Inside<'_> {
    /// Sends, and returns when `mode` allows.
    #[inline(always)]
    pub fn send(
        &mut self,
        comm: CommId,
        to: Peer,
        tag: Tag,
        buffer: Buffer,
        mode: Mode,
    ) -> Result<()> {
        if mode == Mode::Standard && self.send_whole(comm, to, tag, &buffer) {
            return Ok(());
        }
        self.send_and_wait(comm, to, tag, buffer, mode)
    }

    #[inline(never)]
    fn send_and_wait(
        &mut self,
        comm: CommId,
        to: Peer,
        tag: Tag,
        buffer: Buffer,
        mode: Mode,
    ) -> Result<()> {
        match self.begin_send(comm, to, tag, buffer, mode, true)? {
            // Waiting would end a burst of sends, which the network gathers into one write.
            RequestId::SENT => Ok(()),
            id => self.wait(id).map(drop),
        }
    }
}
