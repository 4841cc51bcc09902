//! The receiver's side: where an arriving message meets its receive, whichever comes first.

use opal::btl::{Header, LinkId, SHORT_PAYLOAD};
use opal::buffer::Buffer;
use smallvec::SmallVec;

use super::endpoint::{Endpoint, Inbound, Partial, Sink};
use super::rendezvous::Announced;
use super::spill::Run;
use super::{Envelope, Fault, Mtl, Packet};
use crate::request::{CommId, MessageId, RequestId, Stage, Status};

pub(super) type Bytes = SmallVec<[u8; SHORT_PAYLOAD.next_multiple_of(8)]>;

pub(super) enum Body {
    /// All of it, and the send to answer on a match if that is synchronous.
    Whole(Bytes, Option<u32>),
    /// The start of a message of this many bytes, whose rest is on its way.
    Partial(Vec<u8>, usize),
    Announced(Announced),
    /// It is in a file, and so are any that follow it with the same envelope.
    Spilled(Run),
    /// Its link was lost before all of this many bytes had arrived. It keeps its place in the queue
    /// and fails its receive, which would otherwise take the sender's next message in its stead.
    Lost(usize),
}

/// A message that came before its receive.
pub(super) struct Message {
    pub link: LinkId,
    pub envelope: Envelope,
    pub body: Body,
    /// The communicator of the matched probe that has taken it out of the queue.
    claimed: Option<CommId>,
}

/// A message of the program's that no receive has taken.
pub(crate) struct Unmatched {
    pub link: LinkId,
    pub envelope: Envelope,
    /// How many messages this stands for. The other fields describe the first of them.
    pub count: usize,
    pub len: usize,
    /// Whether its sender is known to be in a blocking send.
    pub holds_up_its_sender: bool,
}

impl Message {
    #[inline(always)]
    pub fn new(link: LinkId, envelope: Envelope, body: Body) -> Self {
        Self { link, envelope, body, claimed: None }
    }

    /// How many messages this stands for.
    pub fn count(&self) -> usize {
        if let Body::Spilled(run) = &self.body { run.count } else { 1 }
    }

    fn total(&self) -> usize {
        match &self.body {
            Body::Whole(bytes, _) => bytes.len(),
            Body::Partial(_, total) | Body::Lost(total) => *total,
            Body::Announced(announced) => announced.total,
            Body::Spilled(run) => run.len,
        }
    }

    /// The payload that counts against the budget.
    fn charged(&self) -> Option<usize> {
        (!matches!(self.body, Body::Announced(_) | Body::Lost(_))).then(|| self.total())
    }

    /// Marks the message as lost unless all of it is here. If it does, it returns what was charged.
    pub(super) fn mark_lost(&mut self) -> Option<Option<usize>> {
        matches!(self.body, Body::Partial(..) | Body::Announced(_)).then(|| {
            let charged = self.charged();
            self.body = Body::Lost(self.total());
            charged
        })
    }

    /// Forgets the keys to its sender's memory, and gives its link.
    pub(super) fn forget_keys(&mut self) -> LinkId {
        if let Body::Announced(announced) = &mut self.body {
            announced.keys = None;
        }
        self.link
    }

    /// The send that waits for this message to be matched.
    fn waiting_send(&self) -> Option<u32> {
        match self.body {
            Body::Whole(_, send) => send,
            Body::Partial(..) | Body::Spilled(_) | Body::Lost(_) => None,
            Body::Announced(Announced { send, .. }) => Some(send),
        }
    }
}

impl Mtl {
    pub fn unmatched(&self) -> impl Iterator<Item = Unmatched> {
        let messages = self.messages.iter().map(|(_, message)| message);
        messages.filter(|it| !it.envelope.context.is_collective()).map(|it| Unmatched {
            link: it.link,
            envelope: it.envelope,
            count: it.count(),
            len: it.total(),
            holds_up_its_sender: it
                .waiting_send()
                .is_some_and(|send| self.is_of_blocking_send(it.link, send)),
        })
    }

    /// Takes the oldest unexpected message for `pattern` out of the queue.
    #[inline(always)]
    fn take_unexpected(&mut self, pattern: &Envelope) -> Option<u32> {
        if self.unexpected.is_empty() {
            None
        } else if self.spill.is_none() {
            self.unexpected.take(pattern)
        } else {
            self.take_unspilled(pattern)
        }
    }

    /// Starts an inactive receive.
    pub fn start_receive(&mut self, id: RequestId) {
        self.post(id, self.requests[id].envelope);
    }

    /// As [`Mtl::start_receive`], for a caller that has the pattern at hand. Loading what was just
    /// stored field by field would stall.
    #[inline(always)]
    pub fn post(&mut self, id: RequestId, pattern: Envelope) {
        self.requests.activate(id, Stage::Posted);
        match self.take_unexpected(&pattern) {
            None => self.posted.push(pattern, id.0),
            Some(message) => self.deliver(MessageId(message), id),
        }
    }

    /// Takes the oldest unexpected message for `pattern`, if there is one. If all of it is here and
    /// needs no answer, it is received with no request. Otherwise it needs [`Mtl::start_claimed`].
    #[inline(always)]
    pub fn receive_waiting(
        &mut self,
        pattern: &Envelope,
        buffer: &Buffer,
    ) -> Option<Result<Status, MessageId>> {
        let id = self.take_unexpected(pattern)?;
        let &Message { link, ref envelope, body: Body::Whole(ref bytes, None), .. } =
            &self.messages[id as usize]
        else {
            return Some(Err(MessageId(id)));
        };
        buffer.write_clipped(0, bytes);
        let (len, status) = (bytes.len(), Status::of(envelope, bytes.len(), buffer.len()));
        self.messages.remove(id as usize);
        self.discharge(link, Some(len));
        Some(Ok(status))
    }

    /// The oldest unexpected message that `pattern` takes.
    pub fn probe(&mut self, pattern: &Envelope) -> Option<Status> {
        let message = &self.messages[self.unexpected.find(pattern)? as usize];
        Some(Status::of(&message.envelope, message.total(), usize::MAX))
    }

    /// As [`Mtl::probe`], and sets the message aside for [`Mtl::start_claimed`].
    pub fn claim(&mut self, pattern: &Envelope, comm: CommId) -> Option<(MessageId, Status)> {
        let id = self.take_unexpected(pattern)?;
        let message = &mut self.messages[id as usize];
        message.claimed = Some(comm);
        Some((MessageId(id), Status::of(&message.envelope, message.total(), usize::MAX)))
    }

    /// The communicator and envelope of a message that was set aside.
    pub fn claimed(&self, id: MessageId) -> Option<(CommId, Envelope)> {
        let message = self.messages.get(id.0 as usize)?;
        Some((message.claimed?, message.envelope))
    }

    /// Starts an inactive receive of a message that was set aside.
    pub fn start_claimed(&mut self, message: MessageId, id: RequestId) {
        self.requests.activate(id, Stage::Receiving);
        self.deliver(message, id);
    }

    fn deliver(&mut self, message: MessageId, id: RequestId) {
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
            Body::Announced(announced) => self.accept(link, &envelope, announced, id),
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
            self.answer(link, Packet::Fin { send });
        }
    }

    #[inline(always)]
    fn keep(&mut self, link: LinkId, envelope: Envelope, body: Body) -> MessageId {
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
        self.keep(link, envelope, Body::Whole(Bytes::from_slice(payload), send));
        self.note_kept(payload.len());
    }

    pub(super) fn on_first(
        &mut self,
        link: LinkId,
        envelope: Envelope,
        total: usize,
        payload: &[u8],
    ) -> Result<(), Fault> {
        if self.endpoint(link).partial.is_some() {
            // The network has cut the first frame into pieces.
            return self.on_more(link, payload);
        }
        let sink = if let Some(id) = self.posted.take(&envelope).map(RequestId) {
            self.requests[id].matched(&envelope, total);
            Sink::Receive(id)
        } else {
            let mut bytes = Vec::new();
            let no_memory = Fault("more unexpected messages than there is memory for");
            bytes.try_reserve_exact(total).map_err(|_| no_memory)?;
            Sink::Unexpected(self.keep(link, envelope, Body::Partial(bytes, total)))
        };
        self.endpoint(link).partial = Some(Partial { sink, arrived: 0, total });
        self.on_more(link, payload)
    }

    pub(super) fn on_more(&mut self, link: LinkId, payload: &[u8]) -> Result<(), Fault> {
        let partial = self.endpoint(link).partial.as_ref();
        let partial = partial.filter(|part| payload.len() <= part.total - part.arrived);
        let &Partial { sink, arrived, .. } =
            partial.ok_or(Fault("bytes past the end of a message"))?;
        self.fill_sink(sink, arrived, payload);
        self.advance_partial(link, payload.len());
        Ok(())
    }

    #[inline]
    fn advance_partial(&mut self, link: LinkId, len: usize) {
        let is_last = |partial: &mut Partial| {
            partial.arrived += len;
            partial.arrived == partial.total
        };
        if let Some(Partial { sink, .. }) = self.endpoint(link).partial.take_if(is_last) {
            self.complete_sink(link, sink);
        }
    }

    /// Where the next bytes of the frame with this header go, if that is a receive's buffer.
    pub fn destination(&mut self, link: LinkId, header: &Header) -> Option<Buffer> {
        let Endpoint { partial, inbound, .. } = self.endpoint(link);
        let (sink, arrived, len) = match Packet::decode(header)? {
            Packet::Eager { .. } | Packet::More => {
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

    /// Notes that the first `len` bytes of that place have been filled.
    pub fn on_placed(&mut self, link: LinkId, header: &Header, len: usize) {
        match Packet::decode(header) {
            Some(Packet::Data { send }) => self.advance_stream(link, send, len),
            _ => self.advance_partial(link, len),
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
                self.recall(link, id);
                self.requests.complete(id);
            }
            Sink::Unexpected(id) => {
                let body = &mut self.messages[id.0 as usize].body;
                if let Body::Partial(ref mut bytes, total) = *body {
                    *body = Body::Whole(Bytes::from_vec(std::mem::take(bytes)), None);
                    self.note_kept(total);
                }
            }
        }
    }

    /// The link of a message, if its payload is still withheld.
    pub(super) fn withheld_on(&self, id: MessageId) -> Option<LinkId> {
        let message = self.messages.get(id.0 as usize)?;
        matches!(message.body, Body::Announced(Announced { withheld: true, .. }))
            .then_some(message.link)
    }

    /// Asks for the payload of a message, if that is still withheld, and keeps it as unexpected.
    pub(super) fn fetch(&mut self, id: MessageId) {
        let Some(link) = self.withheld_on(id) else { return };
        let body = &mut self.messages[id.0 as usize].body;
        let Body::Announced(Announced { total, send, .. }) = *body else { return };
        let mut bytes = Vec::new();
        // All that the budget allows is asked for at once, which may be more than is to be in memory.
        if self.spill.is_none() && bytes.try_reserve_exact(total).is_err() {
            return;
        }
        *body = Body::Partial(bytes, total);
        self.charge(link, total);
        let inbound = Inbound {
            sink: Sink::Unexpected(id),
            send,
            address: None,
            keys: None,
            arrived: 0,
            len: total,
        };
        if total == 0 { self.release(link, inbound) } else { self.ask_for(link, inbound) }
    }

    pub(super) fn on_rts(&mut self, link: LinkId, envelope: Envelope, announced: Announced) {
        match self.posted.take(&envelope) {
            Some(id) => self.accept(link, &envelope, announced, RequestId(id)),
            None => {
                let id = self.keep(link, envelope, Body::Announced(announced));
                if announced.withheld {
                    self.on_withheld(id);
                }
            }
        }
    }

    /// If the message is matched already, its usual answer completes the send.
    pub(super) fn on_cancel(&mut self, link: LinkId, send: u32) {
        let wanted =
            |m: &Message| m.claimed.is_none() && m.link == link && m.waiting_send() == Some(send);
        if let Some(id) = self.messages.iter().find(|entry| wanted(entry.1)).map(|entry| entry.0) {
            self.unexpected.remove(id as u32);
            self.forget_label(link, send);
            let charged = self.messages.remove(id).charged();
            self.discharge(link, charged);
            self.answer(link, Packet::Cancelled { send });
        }
    }
}
