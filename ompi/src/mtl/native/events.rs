//! What the btl brings to the native component: each frame and link event goes to its handler.

use opal::btl::{Capabilities, Frame, Header, LinkEvent, LinkId, Reconnect, RemoteKey};
use opal::buffer::Buffer;

use super::endpoint::{Endpoint, Sink};
use super::rendezvous::Announced;
use super::{Native, Packet};
use crate::mtl::{BtlEvents, Fault, Reply};
use crate::request::{Envelope, RequestId};

impl BtlEvents for Native {
    fn add_link(&mut self, link: LinkId, network: Option<Capabilities>) {
        let links = self.endpoints.len().max(link.0 as usize + 1);
        self.endpoints.resize_with(links, Endpoint::default);
        self.endpoint(link).network = network;
    }

    #[inline(always)]
    fn on_frame(&mut self, link: LinkId, frame: Frame<'_>) -> Result<(), Fault> {
        match frame {
            Frame::Short(key, payload) => {
                self.on_whole(link, Envelope::from_key(key), payload, None);
                Ok(())
            }
            Frame::Full(header, payload) => {
                let packet = Packet::decode(&header).ok_or(Fault("a frame of an unknown kind"))?;
                self.on_packet(link, packet, payload)
            }
        }
    }

    fn destination(&mut self, link: LinkId, header: &Header) -> Option<Buffer> {
        let Endpoint { partial, inbound, .. } = self.endpoint(link);
        let (sink, arrived, len) = match Packet::decode(header)? {
            Packet::Eager { .. } | Packet::Fragment => {
                partial.as_ref().map(|partial| (partial.sink, partial.arrived, partial.total))?
            }
            Packet::Data { send } => {
                let next = inbound.iter().find(|next| next.send == send)?;
                (next.sink, next.arrived, next.len)
            }
            _ => return None,
        };
        let Sink::Receive(id) = sink else { return None };
        let buffer = &self.requests[id].buffer;
        Some(buffer.window(arrived, buffer.len().min(len).checked_sub(arrived)?))
    }

    fn on_placed(&mut self, link: LinkId, header: &Header, len: usize) {
        match Packet::decode(header) {
            Some(Packet::Data { send }) => self.advance_stream(link, send, len),
            _ => self.advance_partial(link, len),
        }
    }

    fn on_link_event(
        &mut self,
        btl: &mut impl Reconnect,
        link: LinkId,
        event: &LinkEvent,
    ) -> Result<(), Fault> {
        match *event {
            LinkEvent::Connected { .. } | LinkEvent::Ready => self.endpoint(link).connected = true,
            LinkEvent::Transferred(token) => self.on_transferred(link, token),
            LinkEvent::TransferAborted(token) => self.on_transfer_aborted(link, token),
            _ => {}
        }
        self.reconnects.on_link_event(btl, link, event)
    }
}

impl Native {
    #[inline(never)]
    fn on_packet(&mut self, link: LinkId, packet: Packet, payload: &[u8]) -> Result<(), Fault> {
        match packet {
            Packet::Eager { envelope, total } if total == payload.len() => {
                self.on_whole(link, envelope, payload, None);
            }
            Packet::Eager { envelope, total } => {
                self.on_first_fragment(link, envelope, total, payload)?
            }
            Packet::Fragment => self.on_fragment(link, payload)?,
            Packet::Synchronous { envelope, send } => {
                self.on_whole(link, envelope, payload, Some(send));
            }
            Packet::Rts { envelope, total, send, address } => {
                let key = payload.try_into().ok().map(RemoteKey);
                let announced = Announced { address, key, ..Announced::new(total, send) };
                self.on_rts(link, envelope, announced);
            }
            Packet::DeferredRts { envelope, total, send } => {
                let announced = Announced { deferred: true, ..Announced::new(total, send) };
                self.on_rts(link, envelope, announced);
            }
            Packet::CheckedRts { envelope, total, send } => {
                self.keep_signature(link, send, payload);
                self.on_rts(link, envelope, Announced::new(total, send));
            }
            Packet::Alarm { epoch, closed } => self.on_alarm(link, epoch, closed),
            Packet::FanIn { epoch } => self.on_fan_in(link, epoch),
            Packet::FanOut { epoch } => self.on_fan_out(link, epoch),
            Packet::Question { survey } => self.on_question(link, survey),
            Packet::WaitsFor { survey, job, first, end } => {
                self.on_reply(link, survey, Reply::WaitsFor((job, first..end)));
            }
            Packet::Waited { survey, waiting, lasted } => {
                self.on_reply(link, survey, Reply::Waited(waiting, lasted));
            }
            Packet::Cts { send, len } => self.on_cts(link, RequestId(send), len)?,
            Packet::RdmaCts { send, len, handle } => {
                self.on_rdma_cts(link, RequestId(send), len, handle)?
            }
            Packet::RdmaFin { send } => self.on_rdma_fin(link, send)?,
            Packet::Quiesce { signal, epoch } => self.on_quiesce(link, signal, epoch),
            Packet::Data { send } => self.on_data(link, send, payload)?,
            Packet::Fin { send } => self.on_fin(link, RequestId(send), false)?,
            Packet::Cancel { send } => self.on_cancel(link, send),
            Packet::Cancelled { send } => self.on_fin(link, RequestId(send), true)?,
        }
        Ok(())
    }
}
