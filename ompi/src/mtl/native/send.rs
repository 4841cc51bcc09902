//! The sender's side, up to the point where a message has left or has been announced.

use opal::btl::{Btl, LinkId, SHORT_PAYLOAD, WHOLE_PAYLOAD};
use opal::buffer::Buffer;

use super::{Envelope, Fault, Mtl, Packet};
use crate::request::{RequestId, Stage, Status};

/// In place of an address, on a link that reads the buffer until the receiver has all of it.
pub(super) const BORROWED: u64 = 1;

/// Sends the fragment at `offset` of an eager message, and returns its length.
#[inline(always)]
fn push_eager(
    btl: &mut impl Btl,
    link: LinkId,
    envelope: Envelope,
    buffer: &Buffer,
    offset: usize,
) -> Option<usize> {
    let total = buffer.len();
    if total <= SHORT_PAYLOAD {
        return btl.send_short(link, envelope.to_key(), buffer).then_some(total);
    }
    let packet = if offset == 0 { Packet::Eager { envelope, total } } else { Packet::More };
    btl.send(link, &packet.encode(), buffer, offset)
}

impl Mtl {
    #[inline(always)]
    pub fn is_eager_locally(&self, len: usize) -> bool {
        len <= self.tuning.eager_limit.max(SHORT_PAYLOAD)
    }

    #[inline(always)]
    pub(super) fn is_eager(&self, link: LinkId, len: usize) -> bool {
        match self.endpoints[link.0 as usize].network {
            None => self.is_eager_locally(len),
            Some(kind) => len <= self.tuning.remote_eager_limits[kind as usize].max(SHORT_PAYLOAD),
        }
    }

    /// Sends as much of a standard-mode message as can go at once, with no request. If that is not
    /// all of it, returns how much went, and the caller must start a request from there.
    #[inline]
    pub fn send_at_once(
        &self,
        btl: &mut impl Btl,
        link: LinkId,
        envelope: Envelope,
        buffer: &Buffer,
    ) -> Result<(), usize> {
        let endpoint = &self.endpoints[link.0 as usize];
        if endpoint.listed
            || endpoint.throttled
            || endpoint.lost.is_some()
            || !self.is_eager(link, buffer.len())
            || self.is_checked(&envelope, buffer)
        {
            return Err(0);
        }
        let mut sent = 0;
        loop {
            sent += push_eager(btl, link, envelope, buffer, sent).ok_or(sent)?;
            if sent == buffer.len() {
                return Ok(());
            }
        }
    }

    /// Starts an inactive send, of which `sent` bytes have left already.
    pub fn start_send(&mut self, btl: &mut impl Btl, id: RequestId, sent: usize) {
        let request = self.requests.activate(id, Stage::Queued);
        request.moved = sent;
        let link = request.link;
        if self.endpoint(link).lost.is_some() {
            return self.fail_on(link, id);
        }
        let endpoint = self.work_for(link);
        endpoint.sends += 1;
        endpoint.queued.push_back(id);
        self.flush(btl);
    }

    /// Starts a persistent send.
    pub fn restart_send(&mut self, btl: &mut impl Btl, id: RequestId) {
        let request = &self.requests[id];
        let attempt = match request.synchronous {
            true => Err(0),
            false => self.send_at_once(btl, request.link, request.envelope, &request.buffer),
        };
        match attempt {
            Ok(()) => self.requests.pass(id, Status::EMPTY),
            Err(sent) => self.start_send(btl, id, sent),
        }
    }

    /// Sends the next frame of the link's first queued send. `None` if there is no room.
    pub(super) fn push_queued(
        &mut self,
        btl: &mut impl Btl,
        link: LinkId,
        id: RequestId,
    ) -> Option<()> {
        if self.is_checking() && self.push_labelled(btl, link, id)? {
            return Some(());
        }
        // A message that has begun goes on as it began, also if its link has changed transport.
        let eager =
            self.requests[id].moved != 0 || self.is_eager(link, self.requests[id].buffer.len());
        let throttled = self.endpoint(link).throttled;
        let request = &mut self.requests[id];
        let (envelope, total, send) = (request.envelope, request.buffer.len(), id.0);
        if eager && !request.synchronous && (!throttled || request.moved != 0) {
            request.moved += push_eager(btl, link, envelope, &request.buffer, request.moved)?;
            if request.moved == total {
                self.endpoint(link).queued.pop_front();
                self.complete_send(link, id, false);
            }
            return Some(());
        }
        if eager && !request.synchronous {
            btl.send(
                link,
                &Packet::Withheld { envelope, total, send }.encode(),
                &Buffer::EMPTY,
                0,
            )?;
        } else if eager && total <= WHOLE_PAYLOAD && !throttled {
            btl.send(link, &Packet::Synchronous { envelope, send }.encode(), &request.buffer, 0)?;
        } else {
            // A sender that waits in the library streams faster than the receiver could pull.
            let start = request.buffer.contiguous();
            let lent = start.filter(|_| !request.blocking || self.tuning.pull_first);
            let address = match btl.reads_after_send(link) {
                true => start.map(|_| BORROWED),
                false => lent.map(|start| start.expose_provenance() as u64).filter(|&at| at != 0),
            };
            request.lent = address.is_some();
            let handle = address.and_then(|_| self.lend(btl, link, id));
            let address = handle.map(|handle| handle.address).or(address);
            let keys = handle.map(|handle| handle.keys.map(u32::to_le_bytes));
            let ready = Packet::Rts { envelope, total, send, address }.encode();
            let keys = keys.as_ref().map_or(&[][..], |keys| keys.as_flattened());
            // SAFETY: the send copies the bytes before it returns.
            unsafe { Buffer::reading(keys, |keys| btl.send(link, &ready, keys, 0)) }?;
        }
        self.requests[id].stage = Stage::Announced;
        self.endpoint(link).queued.pop_front();
        Some(())
    }

    pub(super) fn complete_send(&mut self, link: LinkId, id: RequestId, cancelled: bool) {
        self.endpoint(link).sends -= 1;
        self.recall(link, id);
        match cancelled {
            true => self.requests.complete_cancelled(id),
            false => self.requests.complete(id),
        }
    }

    /// The stage of the send that a peer names, if that is a send to this peer.
    pub(super) fn stage_of_send(&self, link: LinkId, id: RequestId) -> Option<Stage> {
        self.requests.get(id).filter(|request| request.link == link).map(|request| request.stage)
    }

    pub(super) fn on_fin(
        &mut self,
        link: LinkId,
        id: RequestId,
        cancelled: bool,
    ) -> Result<(), Fault> {
        match self.stage_of_send(link, id) {
            Some(Stage::Announced | Stage::Lent) => {}
            Some(Stage::Streaming) => self.endpoint(link).outbound.retain(|&other| other != id),
            _ => return Err(Fault("an answer to a send that awaits none")),
        }
        self.complete_send(link, id, cancelled);
        Ok(())
    }
}
