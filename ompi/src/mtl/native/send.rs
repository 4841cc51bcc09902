//! The sender's side, up to the point where a message has left or has been announced.

use opal::btl::{Btl, LinkId, SHORT_PAYLOAD, WHOLE_PAYLOAD};
use opal::buffer::Buffer;

use super::{Envelope, Fault, Native, Packet};
use crate::mtl::Checking;
use crate::request::{RequestId, Stage};

/// Stands for the address in an RTS on a link whose transport reads the send buffer until the
/// receiver has all of it. Like a real address, it makes the receiver send a FIN.
pub(super) const NO_ADDRESS: u64 = 1;

/// Sends the fragment at `offset` of an eager message, and returns its length.
#[inline(always)]
pub(super) fn push_eager(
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
    let packet = if offset == 0 { Packet::Eager { envelope, total } } else { Packet::Fragment };
    btl.send(link, &packet.encode(), buffer, offset)
}

impl Native {
    #[inline(always)]
    pub(super) fn is_eager(&self, link: LinkId, len: usize) -> bool {
        let network = self.endpoints[link.0 as usize].network.as_ref();
        len <= network.map_or(self.tuning.eager_limit, |it| it.eager_limit).max(SHORT_PAYLOAD)
    }

    /// Sends the next frame of the link's first queued send. Returns `None` if there is no room.
    pub(super) fn push_queued(
        &mut self,
        btl: &mut impl Btl,
        link: LinkId,
        id: RequestId,
    ) -> Option<()> {
        if self.is_checking() && self.push_checked(btl, link, id)? {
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
            let header = Packet::DeferredRts { envelope, total, send }.encode();
            btl.send(link, &header, &Buffer::EMPTY, 0)?;
        } else if eager && total <= WHOLE_PAYLOAD && !throttled {
            btl.send(link, &Packet::Synchronous { envelope, send }.encode(), &request.buffer, 0)?;
        } else {
            // A sender that waits in the library streams faster than the receiver could pull.
            let start = request.buffer.contiguous();
            let pullable = start.filter(|_| !request.blocking || self.tuning.pull_first);
            let address = match btl.reads_after_send(link) {
                true => start.map(|_| NO_ADDRESS),
                false => {
                    pullable.map(|start| start.expose_provenance() as u64).filter(|&at| at != 0)
                }
            };
            request.awaits_fin = address.is_some();
            let handle = address.and_then(|_| self.register_for_get(btl, link, id));
            let address = handle.map(|handle| handle.address).or(address);
            let rts = Packet::Rts { envelope, total, send, address }.encode();
            let key = handle.as_ref().map_or(&[][..], |handle| &handle.key.0);
            // SAFETY: the send copies the bytes before it returns.
            unsafe { Buffer::reading(key, |key| btl.send(link, &rts, key, 0)) }?;
        }
        self.requests[id].stage = Stage::Announced;
        self.endpoint(link).queued.pop_front();
        Some(())
    }

    pub(super) fn complete_send(&mut self, link: LinkId, id: RequestId, cancelled: bool) {
        self.endpoint(link).sends -= 1;
        self.release_registration(link, id);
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
            Some(Stage::Announced | Stage::AwaitingFin) => {}
            Some(Stage::Streaming) => self.endpoint(link).outbound.retain(|&other| other != id),
            _ => return Err(Fault("an answer to a send that awaits none")),
        }
        self.complete_send(link, id, cancelled);
        Ok(())
    }
}
