//! Long messages on a link that can reach the peer's memory, so that no processor copies them.
//!
//! With put, the receiver names its buffer, and the sender writes to it and says so. With get, the
//! sender names its buffer when it announces the message, and the receiver reads it. Whichever side
//! cannot register its memory, or gets its transfer back from the link, falls back on a stream.

use opal::btl::{Btl, Direction, LinkId, MemoryHandle, RdmaOps};

use super::endpoint::{Inbound, Sink};
use super::{Fault, Mtl, Packet};
use crate::request::{Action, RequestId, Stage};

impl Mtl {
    /// Opens a send's buffer to its receiver, if the link is one that gets.
    pub(super) fn lend(
        &mut self,
        btl: &mut impl Btl,
        link: LinkId,
        id: RequestId,
    ) -> Option<MemoryHandle> {
        if btl.rdma_ops(link) & (RdmaOps::PUT | RdmaOps::GET) != RdmaOps::GET {
            return None;
        }
        if !self.registrations.contains_key(&id.0) {
            self.registrations.insert(
                id.0,
                btl.register_for_transfer(link, &self.requests[id].buffer, RdmaOps::GET)?,
            );
        }
        self.registrations.get(&id.0).map(|(_, handle)| *handle)
    }

    /// Ends the loan of a request that is about to complete, if it has one.
    #[inline]
    pub(super) fn recall(&mut self, link: LinkId, id: RequestId) {
        if !self.registrations.is_empty()
            && let Some((number, _)) = self.registrations.remove(&id.0)
        {
            self.work_for(link).recalled.push(number);
        }
    }

    /// Starts a matched message on its way by put or get. False if that cannot be done.
    pub(super) fn start_direct(&mut self, btl: &mut impl Btl, link: LinkId, it: Inbound) -> bool {
        let (Sink::Receive(id), Some(address)) = (it.sink, it.address) else { return false };
        let buffer = self.requests[id].buffer.window(0, it.len);
        let abilities = btl.rdma_ops(link);
        match it.keys {
            Some(keys) if abilities.contains(RdmaOps::GET) => {
                if !btl.transfer(
                    link,
                    Direction::Get,
                    &buffer,
                    MemoryHandle { address, keys },
                    id.0,
                ) {
                    return false;
                }
            }
            _ if abilities.contains(RdmaOps::PUT) => {
                let Some((number, handle)) = btl.register_for_transfer(link, &buffer, RdmaOps::PUT)
                else {
                    return false;
                };
                self.registrations.insert(id.0, (number, handle));
                self.answer(link, Packet::Target { send: it.send, len: it.len, handle });
            }
            _ => return false,
        }
        self.endpoint(link).inbound.push_back(it);
        true
    }

    pub(super) fn on_target(
        &mut self,
        link: LinkId,
        id: RequestId,
        len: usize,
        handle: MemoryHandle,
    ) -> Result<(), Fault> {
        self.want(link, id, len)?.stage = Stage::Lent;
        self.work_for(link).puts.push_back((id, handle));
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
        if !btl.rdma_ops(link).contains(RdmaOps::PUT)
            || !btl.transfer(
                link,
                Direction::Put,
                &request.buffer.window(0, request.wanted),
                to,
                id.0,
            )
        {
            request.stage = Stage::Streaming;
            self.endpoint(link).outbound.push_back(id);
        }
    }

    /// The transfer that was started with this token is over.
    pub fn on_transferred(&mut self, link: LinkId, token: u32) {
        let id = RequestId(token);
        if self.requests[id].action != Action::Receive {
            self.answer(link, Packet::Written { send: token });
            self.complete_send(link, id, false);
        } else if let Some(inbound) = self.take_inbound(link, |it| it.sink == Sink::Receive(id)) {
            self.release(link, inbound);
        }
    }

    /// The link has given back the transfer with this token, of which any part may have been done.
    pub fn on_returned(&mut self, link: LinkId, token: u32) {
        let id = RequestId(token);
        if self.requests[id].action != Action::Receive {
            self.requests[id].stage = Stage::Streaming;
            self.work_for(link).outbound.push_back(id);
        } else if let Some(inbound) = self.take_inbound(link, |it| it.sink == Sink::Receive(id)) {
            self.ask_for(link, inbound);
        }
    }

    pub(super) fn on_written(&mut self, link: LinkId, send: u32) -> Result<(), Fault> {
        let inbound = self.take_inbound(link, |it| it.send == send && it.address.is_some());
        self.complete_sink(
            link,
            inbound.ok_or(Fault("word of a write that nobody asked for"))?.sink,
        );
        Ok(())
    }

    fn take_inbound(&mut self, link: LinkId, is: impl Fn(&Inbound) -> bool) -> Option<Inbound> {
        let all = &mut self.endpoint(link).inbound;
        all.remove(all.iter().position(is)?)
    }
}
