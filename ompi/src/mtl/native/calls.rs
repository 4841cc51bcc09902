//! The calls that the layers above make on the native component. [`Mtl`] documents them.

use opal::btl::{Btl, Capabilities, Frame, Header, LinkId, WHOLE_PAYLOAD};
use opal::buffer::Buffer;

use super::recv::{Body, Message};
use super::send::push_eager;
use super::{Endpoint, Native, Packet};
use crate::Error;
use crate::mtl::{BtlEvents, Checking, Mtl, ShortPath, Unmatched};
use crate::request::{CommId, Envelope, MessageId, Request, RequestId, Requests, Stage, Status};

impl Mtl for Native {
    fn fresh(&self, place: (u32, u32)) -> Self {
        Self::new(self.tuning, place)
    }

    #[inline(always)]
    fn requests(&self) -> &Requests {
        &self.requests
    }

    #[inline(always)]
    fn requests_mut(&mut self) -> &mut Requests {
        &mut self.requests
    }

    fn use_link(&mut self, link: LinkId, network: Option<Capabilities>) {
        self.add_link(link, network);
        self.endpoint(link).used = true;
    }

    fn used_links(&self) -> impl Iterator<Item = LinkId> {
        (0..).map(LinkId).zip(&self.endpoints).filter(|(_, it)| it.used).map(|(link, _)| link)
    }

    #[inline]
    fn try_send(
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

    fn start_send(&mut self, btl: &mut impl Btl, id: RequestId, sent: usize) {
        let request = self.requests.activate(id, Stage::Queued);
        request.moved = sent;
        let link = request.link;
        if self.endpoint(link).lost.is_some() {
            return self.fail_on(link, id);
        }
        let endpoint = self.schedule_flush(link);
        endpoint.sends += 1;
        endpoint.queued.push_back(id);
        self.flush(btl);
    }

    #[inline(always)]
    fn post_receive(&mut self, id: RequestId, pattern: Envelope) {
        self.requests.activate(id, Stage::Posted);
        match self.take_unexpected(&pattern) {
            None => self.posted.push(pattern, id.0),
            Some(message) => self.deliver(MessageId(message), id),
        }
    }

    #[inline(always)]
    fn try_receive(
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

    fn probe(&mut self, pattern: &Envelope) -> Option<Status> {
        let message = &self.messages[self.unexpected.find(pattern)? as usize];
        Some(Status::of(&message.envelope, message.total(), usize::MAX))
    }

    fn matched_probe(&mut self, pattern: &Envelope, comm: CommId) -> Option<(MessageId, Status)> {
        let id = self.take_unexpected(pattern)?;
        let message = &mut self.messages[id as usize];
        message.probed_on = Some(comm);
        Some((MessageId(id), Status::of(&message.envelope, message.total(), usize::MAX)))
    }

    fn matched_message(&self, id: MessageId) -> Option<(CommId, Envelope)> {
        let message = self.messages.get(id.0 as usize)?;
        Some((message.probed_on?, message.envelope))
    }

    fn receive_matched(&mut self, message: MessageId, id: RequestId) {
        self.requests.activate(id, Stage::Receiving);
        self.deliver(message, id);
    }

    fn cancel(&mut self, id: RequestId) {
        let request = &self.requests[id];
        let (link, envelope) = (request.link, request.envelope);
        match request.stage {
            Stage::Posted => {
                self.posted.remove(envelope, id.0);
                self.requests.complete_cancelled(id);
            }
            Stage::Queued if request.moved == 0 => {
                self.endpoint(link).queued.retain(|&queued| queued != id);
                self.complete_send(link, id, true);
            }
            Stage::Announced => self.queue_control(link, Packet::Cancel { send: id.0 }),
            _ => {}
        }
    }

    #[inline(always)]
    fn flush(&mut self, btl: &mut impl Btl) -> bool {
        !self.is_flushed() && self.flush_links(btl)
    }

    fn pull_stalled(&mut self, btl: &mut impl Btl) -> bool {
        let pending = self.requests.pending();
        if pending == 0 {
            return false;
        }
        for link in (0..self.tuning.first_remote.0).map(LinkId) {
            let endpoint = self.endpoint(link);
            if !endpoint.inbound.is_empty() && endpoint.network.is_none() {
                let mut streams = std::mem::take(&mut self.endpoint(link).inbound);
                streams.retain(|&inbound| !self.pull(btl, link, inbound));
                self.endpoint(link).inbound = streams;
            }
        }
        self.requests.pending() != pending
    }

    #[inline(always)]
    fn is_flushed(&self) -> bool {
        self.unflushed.is_empty()
    }

    #[inline(always)]
    fn is_idle(&self) -> bool {
        self.requests.pending() | self.unflushed.len() == 0
    }

    fn has_no_transfers(&self) -> bool {
        self.is_flushed()
            && !self.requests.iter().any(|(_, request)| request.stage.is_transferring())
            && self.endpoints.iter().all(|it| it.inbound.is_empty() && it.partial.is_none())
    }

    fn waits_for_input(&self) -> bool {
        self.has_no_transfers() && (self.tuning.limits.cap.is_none() || !self.flow.has_deferred())
    }

    fn has_sends(&self, link: LinkId) -> bool {
        self.endpoints[link.0 as usize].sends != 0
    }

    fn awaited_links(&self) -> impl Iterator<Item = LinkId> {
        let awaited = |e: &Endpoint| e.sends != 0 || e.blocked || !e.inbound.is_empty();
        (0..).zip(&self.endpoints).filter(move |(_, e)| awaited(e)).map(|(link, _)| LinkId(link))
    }

    fn unmatched(&self) -> impl Iterator<Item = Unmatched> {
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

    fn unexpected_messages(&self) -> usize {
        match self.spill {
            None => self.messages.len(),
            Some(_) => self.messages.iter().map(|(_, message)| message.count()).sum(),
        }
    }

    fn on_link_lost(&mut self, btl: &mut impl Btl, link: LinkId, error: &Error) {
        self.fail_link(link, error);
        self.flush(btl);
    }

    #[inline]
    fn link_error(&self, link: LinkId) -> Option<&Error> {
        self.endpoints.get(link.0 as usize)?.lost.as_ref()
    }

    fn fail_receives(&mut self, error: &Error, mut picks: impl FnMut(&Request) -> bool) {
        let posted = self.requests.iter().filter(|(_, it)| it.stage == Stage::Posted && picks(it));
        for (id, pattern) in Vec::from_iter(posted.map(|(id, request)| (id, request.envelope))) {
            self.posted.remove(pattern, id.0);
            self.requests.fail(id, error.clone());
        }
    }
}

impl ShortPath for Native {
    #[inline(always)]
    fn may_send_directly(&self) -> bool {
        self.unflushed.len() | self.flow.throttled == 0
    }

    #[inline(always)]
    fn may_receive_directly(&self) -> bool {
        self.requests.pending() | self.unflushed.len() | self.messages.len() == 0
    }

    #[inline(always)]
    fn fits_one_frame(&self, len: usize) -> bool {
        len <= WHOLE_PAYLOAD && len <= self.tuning.eager_limit && !self.is_checking()
    }

    #[inline(always)]
    fn encode_whole(envelope: Envelope, total: usize) -> Header {
        Packet::Eager { envelope, total }.encode()
    }

    #[inline(always)]
    fn decode_whole(frame: Frame<'_>) -> Option<(Envelope, &[u8])> {
        match frame {
            Frame::Short(key, bytes) => Some((Envelope::from_key(key), bytes)),
            Frame::Full(header, bytes) => match Packet::decode(&header)? {
                Packet::Eager { envelope, total } if total == bytes.len() => {
                    Some((envelope, bytes))
                }
                _ => None,
            },
        }
    }
}
