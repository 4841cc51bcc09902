//! The receiver's side: where an arriving message meets its receive, whichever comes first.

use opal::btl::{LinkId, SHORT_PAYLOAD};
use smallvec::SmallVec;

use super::endpoint::{Endpoint, Inbound, Partial, Sink};
use super::rendezvous::Announced;
use super::spill::Run;
use super::{Envelope, Fault, Native, Packet};
use crate::request::{CommId, MessageId, RequestId};

pub(super) type Bytes = SmallVec<[u8; SHORT_PAYLOAD.next_multiple_of(8)]>;

pub(super) enum Body {
    /// The whole payload. If the send is synchronous, its number is kept for the FIN.
    Whole(Bytes, Option<u32>),
    /// The start of a message of this many bytes, whose rest is on its way.
    Partial(Vec<u8>, usize),
    Announced(Announced),
    /// The payload is in a file, as are those of the next messages with the same envelope.
    Spilled(Run),
    /// The link was lost before a message of this length had arrived. The message keeps its place
    /// in the queue and fails its receive, which would otherwise match the sender's next message.
    Lost(usize),
}

/// A message that came before its receive.
pub(super) struct Message {
    pub link: LinkId,
    pub envelope: Envelope,
    pub body: Body,
    /// The communicator of the matched probe that has taken the message out of the queue, if any.
    pub probed_on: Option<CommId>,
}

impl Message {
    #[inline(always)]
    pub fn new(link: LinkId, envelope: Envelope, body: Body) -> Self {
        Self { link, envelope, body, probed_on: None }
    }

    /// How many messages this record stands for: one, or a run of spilled ones.
    pub fn count(&self) -> usize {
        if let Body::Spilled(run) = &self.body { run.count } else { 1 }
    }

    pub(super) fn total(&self) -> usize {
        match &self.body {
            Body::Whole(bytes, _) => bytes.len(),
            Body::Partial(_, total) | Body::Lost(total) => *total,
            Body::Announced(announced) => announced.total,
            Body::Spilled(run) => run.len,
        }
    }

    /// The length of the payload that counts against the budget, if one does.
    fn charged(&self) -> Option<usize> {
        (!matches!(self.body, Body::Announced(_) | Body::Lost(_))).then(|| self.total())
    }

    /// Marks the message as lost if it is incomplete, and then returns what it had been charged.
    pub(super) fn mark_lost(&mut self) -> Option<Option<usize>> {
        matches!(self.body, Body::Partial(..) | Body::Announced(_)).then(|| {
            let charged = self.charged();
            self.body = Body::Lost(self.total());
            charged
        })
    }

    /// Forgets the remote key of the sender's memory, and returns the message's link.
    pub fn forget_keys(&mut self) -> LinkId {
        if let Body::Announced(announced) = &mut self.body {
            announced.key = None;
        }
        self.link
    }

    /// The send that waits for this message to be matched.
    pub(super) fn waiting_send(&self) -> Option<u32> {
        match self.body {
            Body::Whole(_, send) => send,
            Body::Partial(..) | Body::Spilled(_) | Body::Lost(_) => None,
            Body::Announced(Announced { send, .. }) => Some(send),
        }
    }
}

impl Native {
    /// Takes the oldest unexpected message for `pattern` out of the queue.
    #[inline(always)]
    pub(super) fn take_unexpected(&mut self, pattern: &Envelope) -> Option<u32> {
        if self.unexpected.is_empty() {
            None
        } else if self.spill.is_none() {
            self.unexpected.take(pattern)
        } else {
            self.take_unspilled(pattern)
        }
    }

    pub(super) fn deliver(&mut self, message: MessageId, id: RequestId) {
        let gone = self.messages.remove(message.0 as usize);
        let charged = gone.charged();
        let Message { link, envelope, body, .. } = gone;
        match body {
            Body::Whole(bytes, send) => self.deliver_whole(link, &envelope, &bytes, send, id),
            Body::Partial(bytes, total) => {
                self.requests[id].matched(&envelope, total).write_clipped(0, &bytes);
                let Endpoint { partial, inbound, .. } = self.endpoint(link);
                let eager = partial.iter_mut().map(|partial| &mut partial.sink);
                let mut sinks = eager.chain(inbound.iter_mut().map(|inbound| &mut inbound.sink));
                let sink = sinks.find(|sink| **sink == Sink::Unexpected(message));
                *sink.expect("the rest of the message is on its way") = Sink::Receive(id);
            }
            Body::Announced(announced) => self.on_rts_matched(link, &envelope, announced, id),
            Body::Lost(total) => {
                self.requests[id].matched(&envelope, total);
                self.fail_on(link, id);
            }
            Body::Spilled(_) => unreachable!("a message is read back when it leaves the queue"),
        }
        self.discharge(link, charged);
    }

    #[inline(always)]
    fn deliver_whole(
        &mut self,
        link: LinkId,
        envelope: &Envelope,
        bytes: &[u8],
        send: Option<u32>,
        id: RequestId,
    ) {
        self.requests[id].matched(envelope, bytes.len()).write_clipped(0, bytes);
        self.requests.complete(id);
        if let Some(send) = send {
            self.queue_control(link, Packet::Fin { send });
        }
    }

    #[inline(always)]
    fn keep_unexpected(&mut self, link: LinkId, envelope: Envelope, body: Body) -> MessageId {
        let message = Message::new(link, envelope, body);
        if let Some(len) = message.charged() {
            self.charge(link, len);
        }
        let id = self.messages.insert(message) as u32;
        self.unexpected.push(envelope, id);
        MessageId(id)
    }

    #[inline(always)]
    pub(super) fn on_whole(
        &mut self,
        link: LinkId,
        envelope: Envelope,
        payload: &[u8],
        send: Option<u32>,
    ) {
        match self.posted.take(&envelope) {
            Some(id) => self.deliver_whole(link, &envelope, payload, send, RequestId(id)),
            None => self.keep_whole(link, envelope, payload, send),
        }
    }

    #[inline(never)]
    fn keep_whole(&mut self, link: LinkId, envelope: Envelope, payload: &[u8], send: Option<u32>) {
        self.keep_unexpected(link, envelope, Body::Whole(Bytes::from_slice(payload), send));
        self.on_payload_kept(payload.len());
    }

    pub(super) fn on_first_fragment(
        &mut self,
        link: LinkId,
        envelope: Envelope,
        total: usize,
        payload: &[u8],
    ) -> Result<(), Fault> {
        if self.endpoint(link).partial.is_some() {
            // The network has cut the first frame into pieces.
            return self.on_fragment(link, payload);
        }
        let sink = if let Some(id) = self.posted.take(&envelope).map(RequestId) {
            self.requests[id].matched(&envelope, total);
            Sink::Receive(id)
        } else {
            let mut bytes = Vec::new();
            let no_memory = Fault("more unexpected messages than there is memory for");
            bytes.try_reserve_exact(total).map_err(|_| no_memory)?;
            Sink::Unexpected(self.keep_unexpected(link, envelope, Body::Partial(bytes, total)))
        };
        self.endpoint(link).partial = Some(Partial { sink, arrived: 0, total });
        self.on_fragment(link, payload)
    }

    pub(super) fn on_fragment(&mut self, link: LinkId, payload: &[u8]) -> Result<(), Fault> {
        let partial = self.endpoint(link).partial.as_ref();
        let partial = partial.filter(|part| payload.len() <= part.total - part.arrived);
        let &Partial { sink, arrived, .. } =
            partial.ok_or(Fault("bytes past the end of a message"))?;
        self.fill_sink(sink, arrived, payload);
        self.advance_partial(link, payload.len());
        Ok(())
    }

    #[inline]
    pub(super) fn advance_partial(&mut self, link: LinkId, len: usize) {
        let is_last = |partial: &mut Partial| {
            partial.arrived += len;
            partial.arrived == partial.total
        };
        if let Some(Partial { sink, .. }) = self.endpoint(link).partial.take_if(is_last) {
            self.complete_sink(link, sink);
        }
    }

    /// Stores the next bytes of a message, which start at `offset`.
    #[inline]
    pub(super) fn fill_sink(&mut self, sink: Sink, offset: usize, payload: &[u8]) {
        match sink {
            Sink::Receive(id) => self.requests[id].buffer.write_clipped(offset, payload),
            Sink::Unexpected(id) => {
                if let Body::Partial(bytes, _) = &mut self.messages[id.0 as usize].body {
                    bytes.extend_from_slice(payload);
                }
            }
        }
    }

    pub(super) fn complete_sink(&mut self, link: LinkId, sink: Sink) {
        match sink {
            Sink::Receive(id) => {
                self.release_registration(link, id);
                self.requests.complete(id);
            }
            Sink::Unexpected(id) => {
                let body = &mut self.messages[id.0 as usize].body;
                if let Body::Partial(ref mut bytes, total) = *body {
                    *body = Body::Whole(Bytes::from_vec(std::mem::take(bytes)), None);
                    self.on_payload_kept(total);
                }
            }
        }
    }

    /// The link of a message, if its sender still defers the payload.
    pub(super) fn deferred_link(&self, id: MessageId) -> Option<LinkId> {
        let message = self.messages.get(id.0 as usize)?;
        matches!(message.body, Body::Announced(Announced { deferred: true, .. }))
            .then_some(message.link)
    }

    /// Asks for the payload of a message if that is still deferred, to keep it as unexpected.
    pub(super) fn fetch_payload(&mut self, id: MessageId) {
        let Some(link) = self.deferred_link(id) else { return };
        let body = &mut self.messages[id.0 as usize].body;
        let Body::Announced(Announced { total, send, .. }) = *body else { return };
        let mut bytes = Vec::new();
        // All that the budget allows is asked for at once. While messages are spilled, that is more
        // than may be in memory, so nothing is reserved ahead.
        if self.spill.is_none() && bytes.try_reserve_exact(total).is_err() {
            return;
        }
        *body = Body::Partial(bytes, total);
        self.charge(link, total);
        let sink = Sink::Unexpected(id);
        let inbound = Inbound { sink, send, address: None, key: None, arrived: 0, len: total };
        if total == 0 {
            self.complete_with_fin(link, inbound)
        } else {
            self.send_cts(link, inbound)
        }
    }

    pub(super) fn on_rts(&mut self, link: LinkId, envelope: Envelope, announced: Announced) {
        match self.posted.take(&envelope) {
            Some(id) => self.on_rts_matched(link, &envelope, announced, RequestId(id)),
            None => {
                let id = self.keep_unexpected(link, envelope, Body::Announced(announced));
                if announced.deferred {
                    self.on_deferred(id);
                }
            }
        }
    }

    /// Cancels an unmatched message. If it is matched already, the usual answer completes the send.
    pub(super) fn on_cancel(&mut self, link: LinkId, send: u32) {
        let wanted =
            |m: &Message| m.probed_on.is_none() && m.link == link && m.waiting_send() == Some(send);
        if let Some(id) = self.messages.iter().find(|entry| wanted(entry.1)).map(|entry| entry.0) {
            self.unexpected.remove(id as u32);
            self.forget_signature(link, send);
            let charged = self.messages.remove(id).charged();
            self.discharge(link, charged);
            self.queue_control(link, Packet::Cancelled { send });
        }
    }
}
