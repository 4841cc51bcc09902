//! Long messages, which stay in the sender's buffer until their receive is posted.
//!
//! The sender announces a message with an RTS, the receiver asks for the bytes with a CTS, and the
//! sender streams them, so that both copy at once. A sender that may go off to compute also puts
//! its buffer's address in the RTS. The receiver can then pull whatever has not come, and such a
//! send completes only with the receiver's FIN.

use opal::btl::{Btl, Header, LinkId, RemoteKey};
use opal::buffer::Buffer;

use super::endpoint::{Inbound, Sink};
use super::send::NO_ADDRESS;
use super::{Envelope, Fault, Native, Packet};
use crate::mtl::Checking;
use crate::request::{Request, RequestId, Stage};

/// How much of a freed send is read at a time.
const FREED_PIECE: usize = 32 << 10;

/// What an RTS says of a message.
#[derive(Clone, Copy)]
pub(super) struct Announced {
    pub total: usize,
    pub send: u32,
    pub address: Option<u64>,
    pub key: Option<RemoteKey>,
    /// Whether the payload waits only for room in the budget, and not for its receive.
    pub deferred: bool,
}

impl Announced {
    /// A message that can only be streamed.
    pub fn new(total: usize, send: u32) -> Self {
        Self { total, send, address: None, key: None, deferred: false }
    }
}

impl Native {
    /// Joins an announced message to its receive.
    pub(super) fn on_rts_matched(
        &mut self,
        link: LinkId,
        envelope: &Envelope,
        Announced { total, send, address, key, .. }: Announced,
        receive: RequestId,
    ) {
        if self.is_checking() {
            self.compare_signatures(link, *envelope, send, receive);
        }
        let len = self.requests[receive].matched(envelope, total).len().min(total);
        let inbound = Inbound { sink: Sink::Receive(receive), send, address, key, arrived: 0, len };
        if len == 0 || link == LinkId::LOOPBACK {
            if len != 0 {
                let source = self.requests[RequestId(send)].buffer.window(0, len);
                self.requests[receive].buffer.copy_from(&source);
            }
            self.complete_with_fin(link, inbound);
        } else if self.tuning.pull_first || self.endpoint(link).network.is_some() {
            self.schedule_flush(link).pulls.push_back(inbound);
        } else {
            self.send_cts(link, inbound);
        }
    }

    pub(super) fn send_cts(&mut self, link: LinkId, inbound: Inbound) {
        self.endpoint(link).inbound.push_back(inbound);
        self.queue_control(link, Packet::Cts { send: inbound.send, len: inbound.len });
    }

    /// Completes the receive, and sends the FIN that completes the send.
    pub(super) fn complete_with_fin(&mut self, link: LinkId, inbound: Inbound) {
        self.complete_sink(link, inbound.sink);
        self.queue_control(link, Packet::Fin { send: inbound.send });
    }

    /// Copies the rest of a message from the sender's memory, and completes the receive. Returns
    /// false if that cannot be done.
    pub(super) fn pull(&mut self, btl: &mut impl Btl, link: LinkId, inbound: Inbound) -> bool {
        let Inbound { sink: Sink::Receive(receive), address: Some(address), arrived, len, .. } =
            inbound
        else {
            return false;
        };
        let rest = self.requests[receive].buffer.window(arrived, len - arrived);
        // The message may have been announced over a network, before both ends were restored on one
        // host.
        let pulled =
            address != NO_ADDRESS && btl.pull(link, address.wrapping_add(arrived as u64), &rest);
        if pulled {
            self.complete_with_fin(link, inbound);
        }
        pulled
    }

    pub(super) fn on_data(&mut self, link: LinkId, send: u32, payload: &[u8]) -> Result<(), Fault> {
        let streams = &mut self.endpoints[link.0 as usize].inbound;
        // With no such stream, these are bytes of a message that was pulled meanwhile. Its id
        // cannot be in use again yet, since the sender announces the id's next owner behind these
        // bytes.
        let Some(inbound) = streams.iter().find(|inbound| inbound.send == send) else {
            return Ok(());
        };
        if payload.len() > inbound.len - inbound.arrived {
            return Err(Fault("more bytes than were asked for"));
        }
        let (sink, offset) = (inbound.sink, inbound.arrived);
        self.fill_sink(sink, offset, payload);
        self.advance_stream(link, send, payload.len());
        Ok(())
    }

    /// Notes that `len` more bytes of a stream are where they belong.
    pub(super) fn advance_stream(&mut self, link: LinkId, send: u32, len: usize) {
        let streams = &mut self.endpoint(link).inbound;
        let Some(at) = streams.iter().position(|inbound| inbound.send == send) else { return };
        streams[at].arrived += len;
        let inbound = streams[at];
        if inbound.arrived == inbound.len {
            streams.remove(at);
            match inbound.address {
                Some(_) => self.complete_with_fin(link, inbound),
                None => self.complete_sink(link, inbound.sink),
            }
        }
    }

    pub(super) fn on_cts(&mut self, link: LinkId, id: RequestId, len: usize) -> Result<(), Fault> {
        self.accept_cts(link, id, len)?.stage = Stage::Streaming;
        self.schedule_flush(link).outbound.push_back(id);
        Ok(())
    }

    /// Notes how much the receiver wants of an announced message.
    pub(super) fn accept_cts(
        &mut self,
        link: LinkId,
        id: RequestId,
        len: usize,
    ) -> Result<&mut Request, Fault> {
        if self.stage_of_send(link, id) != Some(Stage::Announced)
            || len > self.requests[id].buffer.len()
        {
            return Err(Fault("a request for bytes that were not announced"));
        }
        let request = &mut self.requests[id];
        request.wanted = len;
        Ok(request)
    }

    /// Sends the next frame of the link's first stream. Returns `None` if there is no room.
    pub(super) fn push_data(
        &mut self,
        btl: &mut impl Btl,
        link: LinkId,
        id: RequestId,
    ) -> Option<()> {
        let is_local = self.endpoint(link).network.is_none();
        let request = &mut self.requests[id];
        let header = Packet::Data { send: id.0 }.encode();
        let wanted = request.buffer.window(0, request.wanted);
        match request.awaits_fin {
            true if is_local && request.detached && request.copy.is_none() => {
                push_freed(btl, link, &header, request)?;
            }
            true => request.moved += btl.stream(link, &header, &wanted, request.moved)?,
            false => request.moved += btl.send(link, &header, &wanted, request.moved)?,
        }
        if request.moved == request.wanted {
            match request.awaits_fin {
                true => request.stage = Stage::AwaitingFin,
                false => self.complete_send(link, id, false),
            }
            self.endpoint(link).outbound.pop_front();
        }
        Some(())
    }
}

/// Sends a piece of a message that the receiver may pull, and whose request the program has freed.
/// The receiver may have pulled all of it and told the program so, which may then unmap the buffer
/// at any moment.
#[cold]
fn push_freed(
    btl: &mut impl Btl,
    link: LinkId,
    header: &Header,
    request: &mut Request,
) -> Option<()> {
    let mut piece = vec![0; FREED_PIECE.min(request.wanted - request.moved)];
    if !request.buffer.read_if_mapped(request.moved, &mut piece) {
        request.moved = request.wanted;
        return Some(());
    }
    let mut rest = &piece[..];
    while !rest.is_empty() {
        // SAFETY: the send copies the bytes before it returns.
        let len = unsafe { Buffer::reading(rest, |rest| btl.send(link, header, rest, 0)) }?;
        (rest, request.moved) = (&rest[len..], request.moved + len);
    }
    Some(())
}
