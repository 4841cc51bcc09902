//! Long messages by RDMA, so that no processor copies them.
//!
//! With put, the receiver names its buffer in the CTS, and the sender writes to it and says so.
//! With get, the sender names its buffer in the RTS, and the receiver reads it. A side that cannot
//! register its memory, or whose transfer is aborted, falls back on a stream of frames.

use opal::btl::{Btl, Direction, LinkId, MemoryHandle, RdmaOps};

use super::endpoint::{Inbound, Sink};
use super::{Fault, Native, Packet};
use crate::request::{Action, RequestId, Stage};

impl Native {
    /// Registers a send's buffer for the receiver to read, if the link has get and no put.
    pub(super) fn register_for_get(
        &mut self,
        btl: &mut impl Btl,
        link: LinkId,
        id: RequestId,
    ) -> Option<MemoryHandle> {
        if btl.rdma_ops(link) & (RdmaOps::PUT | RdmaOps::GET) != RdmaOps::GET {
            return None;
        }
        if !self.registrations.contains_key(&id.0) {
            let new = btl.register_for_transfer(link, &self.requests[id].buffer, RdmaOps::GET)?;
            self.registrations.insert(id.0, new);
        }
        self.registrations.get(&id.0).map(|(_, handle)| *handle)
    }

    /// Has the next flush end the registration of a request that is about to complete, if it has
    /// one.
    #[inline]
    pub(super) fn release_registration(&mut self, link: LinkId, id: RequestId) {
        if !self.registrations.is_empty()
            && let Some((number, _)) = self.registrations.remove(&id.0)
        {
            self.schedule_flush(link).to_deregister.push(number);
        }
    }

    /// Starts to move a matched message by put or get. Returns false if that cannot be done.
    pub(super) fn start_rdma(&mut self, btl: &mut impl Btl, link: LinkId, it: Inbound) -> bool {
        let (Sink::Receive(id), Some(address)) = (it.sink, it.address) else { return false };
        let buffer = self.requests[id].buffer.window(0, it.len);
        let rdma_ops = btl.rdma_ops(link);
        match it.key {
            Some(key) if rdma_ops.contains(RdmaOps::GET) => {
                let source = MemoryHandle { address, key };
                if !btl.transfer(link, Direction::Get, &buffer, source, id.0) {
                    return false;
                }
            }
            _ if rdma_ops.contains(RdmaOps::PUT) => {
                let Some((number, handle)) = btl.register_for_transfer(link, &buffer, RdmaOps::PUT)
                else {
                    return false;
                };
                self.registrations.insert(id.0, (number, handle));
                self.queue_control(link, Packet::RdmaCts { send: it.send, len: it.len, handle });
            }
            _ => return false,
        }
        self.endpoint(link).inbound.push_back(it);
        true
    }

    pub(super) fn on_rdma_cts(
        &mut self,
        link: LinkId,
        id: RequestId,
        len: usize,
        handle: MemoryHandle,
    ) -> Result<(), Fault> {
        self.accept_cts(link, id, len)?.stage = Stage::AwaitingFin;
        self.schedule_flush(link).puts.push_back((id, handle));
        Ok(())
    }

    pub(super) fn start_put(
        &mut self,
        btl: &mut impl Btl,
        link: LinkId,
        id: RequestId,
        to: MemoryHandle,
    ) {
        let request = &mut self.requests[id];
        let wanted = request.buffer.window(0, request.wanted);
        if !btl.rdma_ops(link).contains(RdmaOps::PUT)
            || !btl.transfer(link, Direction::Put, &wanted, to, id.0)
        {
            request.stage = Stage::Streaming;
            self.endpoint(link).outbound.push_back(id);
        }
    }

    /// The transfer that was started with this token is over.
    pub(super) fn on_transferred(&mut self, link: LinkId, token: u32) {
        let id = RequestId(token);
        if self.requests[id].action != Action::Receive {
            self.queue_control(link, Packet::RdmaFin { send: token });
            self.complete_send(link, id, false);
        } else if let Some(inbound) = self.take_inbound(link, |it| it.sink == Sink::Receive(id)) {
            self.complete_with_fin(link, inbound);
        }
    }

    /// The transfer with this token was aborted after any part of it, so it is done again as a
    /// stream.
    pub(super) fn on_transfer_aborted(&mut self, link: LinkId, token: u32) {
        let id = RequestId(token);
        if self.requests[id].action != Action::Receive {
            self.requests[id].stage = Stage::Streaming;
            self.schedule_flush(link).outbound.push_back(id);
        } else if let Some(inbound) = self.take_inbound(link, |it| it.sink == Sink::Receive(id)) {
            self.send_cts(link, inbound);
        }
    }

    pub(super) fn on_rdma_fin(&mut self, link: LinkId, send: u32) -> Result<(), Fault> {
        let inbound = self.take_inbound(link, |it| it.send == send && it.address.is_some());
        let sink = inbound.ok_or(Fault("word of a write that nobody asked for"))?.sink;
        self.complete_sink(link, sink);
        Ok(())
    }

    fn take_inbound(&mut self, link: LinkId, is: impl Fn(&Inbound) -> bool) -> Option<Inbound> {
        let all = &mut self.endpoint(link).inbound;
        all.remove(all.iter().position(is)?)
    }
}
