//! The message protocol: matching, eager and rendezvous transfers, and cancellation.
//!
//! It is a state machine. Frames come in through [`Mtl::receive`], which only ever queues its
//! answers, and go out through a [`Btl`] in [`Mtl::flush`]. It never waits, and knows neither
//! communicators nor which transport a link is. Its only I/O is in [`spill`].

mod checked;
mod direct;
mod endpoint;
mod flowctl;
mod lost;
mod matching;
mod packet;
mod recv;
mod rendezvous;
mod restored;
mod send;
mod spill;
#[cfg(test)]
mod tests;

use opal::btl::{Btl, Frame, Kind, LinkId, MemoryHandle};
use opal::buffer::Buffer;
use opal::class::{FastMap, Slab};

pub(crate) use checked::{Mismatch, primitive_name};
pub(crate) use flowctl::{Finding, Growth, Limits, Reply, Survey, Tree, Waiting, neighbours};
pub(crate) use packet::Packet;
pub(crate) use recv::Unmatched;

use crate::request::{Action, Envelope, RequestId, Requests, Stage};
use endpoint::Endpoint;
use flowctl::Flow;
use matching::{Posted, Unexpected};
use recv::Message;
use rendezvous::Announced;

/// A peer broke the protocol, or a message found no memory. The job cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fault(pub &'static str);

/// The choices that are made at start-up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// Longer messages wait for their receive.
    pub eager_limit: usize,
    /// The same on the network, by the kind of transport.
    pub remote_eager_limits: [usize; 2],
    /// No link from this one on is shared memory.
    pub first_remote: LinkId,
    pub limits: Limits,
    /// Whether a receiver fetches a long message itself at once, and not only if the sender is
    /// slow. Two copies side by side are faster, but only while both ranks are running.
    pub pull_first: bool,
}

pub(crate) struct Mtl {
    pub requests: Requests,
    posted: Posted,
    unexpected: Unexpected,
    /// The unexpected messages, and those that a matched probe has set aside.
    messages: Slab<Message>,
    /// By link.
    endpoints: Vec<Endpoint>,
    /// The links that have something to flush.
    unflushed: Vec<LinkId>,
    /// By request, the buffers that peers may reach, with the numbers that withdraw them.
    registrations: FastMap<u32, (u32, MemoryHandle)>,
    flow: Flow,
    spill: Option<Box<spill::Spill>>,
    tuning: Tuning,
    checks: Option<Box<checked::Checks>>,
}

impl Mtl {
    /// A protocol for the links of this host, in a process with this rank in a job of this size.
    pub fn new(tuning: Tuning, place: (u32, u32)) -> Self {
        let links = tuning.first_remote.0 as usize;
        Self {
            requests: Requests::new(),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            messages: Slab::new(),
            endpoints: std::iter::repeat_with(Endpoint::default).take(links).collect(),
            unflushed: Vec::new(),
            registrations: FastMap::default(),
            flow: Flow::new(tuning.limits, place),
            spill: None,
            tuning,
            checks: None,
        }
    }

    pub fn tuning(&self) -> Tuning {
        self.tuning
    }

    /// Makes room for a link, and notes the transport that has it, if that is on the network.
    pub fn add_link(&mut self, link: LinkId, network: Option<Kind>) {
        let links = self.endpoints.len().max(link.0 as usize + 1);
        self.endpoints.resize_with(links, Endpoint::default);
        self.endpoint(link).network = network;
    }

    /// The same for a link on which we may send.
    pub fn use_link(&mut self, link: LinkId, network: Option<Kind>) {
        self.add_link(link, network);
        self.endpoint(link).used = true;
    }

    /// Whether a send on a link that is in use has yet to complete.
    pub fn has_sends(&self, link: LinkId) -> bool {
        self.endpoints[link.0 as usize].sends != 0
    }

    /// What a restart from a snapshot taken now, at rest, would lose.
    pub fn obstacle_to_snapshot(&self) -> Option<String> {
        let request = self.requests.first_active().map(|request| {
            let kind = match request.action {
                Action::Receive | Action::ReceiveFromNull => "receive",
                Action::Send | Action::SendCopy | Action::SendToNull => "send",
                Action::Task => "non-blocking operation",
            };
            format!("has a pending request, a {kind}; complete it before the checkpoint call")
        });
        // Those of collectives are the checkpoint call's own, from ranks that are further on.
        let mut messages = self.messages.iter().map(|(_, message)| message.envelope);
        let message = messages.find(|envelope| !envelope.context.is_collective());
        request.or(message.map(|Envelope { source, tag, .. }| {
            format!(
                "has an unreceived message from rank {source} with tag {tag}; receive it before \
                 the checkpoint call"
            )
        }))
    }

    /// The links on which we may have sent.
    pub fn used_links(&self) -> impl Iterator<Item = LinkId> {
        (0..).map(LinkId).zip(&self.endpoints).filter(|(_, it)| it.used).map(|(link, _)| link)
    }

    /// Whether it will send nothing until a frame comes or the program makes a call.
    pub fn is_passive(&self) -> bool {
        self.is_still() && (self.tuning.limits.cap.is_none() || !self.flow.withholds())
    }

    /// Whether no message is on its way in or out. A stall may still make the budget grow.
    pub fn is_still(&self) -> bool {
        let is_moving = |stage| {
            matches!(stage, Stage::Receiving | Stage::Queued | Stage::Streaming | Stage::Lent)
        };
        self.is_flushed()
            && !self.requests.iter().any(|(_, request)| is_moving(request.stage))
            && self.endpoints.iter().all(|it| it.inbound.is_empty() && it.partial.is_none())
    }

    /// How many messages wait for a receive.
    pub fn unexpected_messages(&self) -> usize {
        match self.spill {
            None => self.messages.len(),
            Some(_) => self.messages.iter().map(|(_, message)| message.count()).sum(),
        }
    }

    /// The bytes that those take.
    pub fn unexpected_bytes(&self) -> usize {
        self.flow.budget.used()
    }

    /// A number that changes whenever a request completes or an unexpected payload arrives.
    pub fn activity(&self) -> u64 {
        self.requests.completions + self.flow.budget.payloads()
    }

    /// How many peers want envelopes only from us.
    pub fn throttled(&self) -> usize {
        self.endpoints.iter().filter(|endpoint| endpoint.throttled).count()
    }

    /// Whether a new message may go straight to its link, whichever that is.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.unflushed.len() | self.flow.throttled == 0
    }

    /// Whether nothing waits to be sent.
    #[inline(always)]
    pub fn is_flushed(&self) -> bool {
        self.unflushed.is_empty()
    }

    /// Whether no operation needs progress.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.requests.pending() | self.unflushed.len() == 0
    }

    /// Whether a new receive has first claim on the next frame, and may skip the queues.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.requests.pending() | self.unflushed.len() | self.messages.len() == 0
    }

    #[inline(always)]
    fn endpoint(&mut self, link: LinkId) -> &mut Endpoint {
        &mut self.endpoints[link.0 as usize]
    }

    /// The endpoint of `link`, to which the caller adds something to flush.
    fn work_for(&mut self, link: LinkId) -> &mut Endpoint {
        if !std::mem::replace(&mut self.endpoint(link).listed, true) {
            self.unflushed.push(link);
        }
        self.endpoint(link)
    }

    fn answer(&mut self, link: LinkId, packet: Packet) {
        self.work_for(link).answers.push_back(packet);
    }

    /// Takes in a frame that arrived on `link`.
    #[inline(always)]
    pub fn receive(&mut self, link: LinkId, frame: Frame<'_>) -> Result<(), Fault> {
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

    #[inline(never)]
    fn on_packet(&mut self, link: LinkId, packet: Packet, payload: &[u8]) -> Result<(), Fault> {
        match packet {
            Packet::Eager { envelope, total } if total == payload.len() => {
                self.on_whole(link, envelope, payload, None);
            }
            Packet::Eager { envelope, total } => self.on_first(link, envelope, total, payload)?,
            Packet::More => self.on_more(link, payload)?,
            Packet::Synchronous { envelope, send } => {
                self.on_whole(link, envelope, payload, Some(send));
            }
            Packet::Rts { envelope, total, send, address } => {
                let keys = packet::decode_keys(payload);
                self.on_rts(
                    link,
                    envelope,
                    Announced { total, send, address, keys, withheld: false },
                );
            }
            Packet::Withheld { envelope, total, send } => {
                let announced =
                    Announced { total, send, address: None, keys: None, withheld: true };
                self.on_rts(link, envelope, announced);
            }
            Packet::Labelled { envelope, total, send } => {
                self.on_labelled(link, envelope, (total, send), payload)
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
            Packet::Target { send, len, handle } => {
                self.on_target(link, RequestId(send), len, handle)?
            }
            Packet::Written { send } => self.on_written(link, send)?,
            Packet::Rest { signal, epoch } => self.on_rest(signal, epoch),
            Packet::Flush => self.on_flush(link),
            Packet::Flushed => self.on_flushed(),
            Packet::Data { send } => self.on_data(link, send, payload)?,
            Packet::Fin { send } => self.on_fin(link, RequestId(send), false)?,
            Packet::Cancel { send } => self.on_cancel(link, send),
            Packet::Cancelled { send } => self.on_fin(link, RequestId(send), true)?,
        }
        Ok(())
    }

    /// Sends what there is room for, and says whether anything moved.
    #[inline(always)]
    pub fn flush(&mut self, btl: &mut impl Btl) -> bool {
        !self.is_flushed() && self.flush_links(btl)
    }

    #[inline(never)]
    fn flush_links(&mut self, btl: &mut impl Btl) -> bool {
        let mut moved = false;
        for at in (0..self.unflushed.len()).rev() {
            let link = self.unflushed[at];
            let blocked = self.flush_link(btl, link, &mut moved).is_none();
            let endpoint = self.endpoint(link);
            if std::mem::replace(&mut endpoint.blocked, blocked) != blocked {
                btl.set_backlog(link, blocked);
            }
            if !blocked {
                endpoint.listed = false;
                self.unflushed.swap_remove(at);
            }
        }
        moved
    }

    /// `None` if the link ran out of room.
    fn flush_link(&mut self, btl: &mut impl Btl, link: LinkId, moved: &mut bool) -> Option<()> {
        while let Some(number) = self.endpoint(link).recalled.pop() {
            btl.deregister(number);
        }
        if self.endpoint(link).lost.is_some() {
            self.endpoint(link).answers.clear();
            return Some(());
        }
        while let Some((id, handle)) = self.endpoint(link).puts.pop_front() {
            self.start_put(btl, link, id, handle);
            *moved = true;
        }
        while let Some(inbound) = self.endpoint(link).pulls.pop_front() {
            let started = match btl.reads_after_send(link) {
                true => self.start_direct(btl, link, inbound),
                false => self.pull(btl, link, inbound),
            };
            if !started {
                self.ask_for(link, inbound);
            }
            *moved = true;
        }
        loop {
            if self.endpoint(link).machines.is_some() {
                self.step_floods(btl, link);
            }
            while let Some(packet) = self.endpoint(link).answers.front() {
                btl.send(link, &packet.encode(), &Buffer::EMPTY, 0)?;
                self.endpoint(link).answers.pop_front();
                *moved = true;
            }
            let Some(&id) = self.endpoint(link).queued.front() else { break };
            self.push_queued(btl, link, id)?;
            *moved = true;
        }
        while let Some(&id) = self.endpoint(link).outbound.front() {
            self.push_data(btl, link, id)?;
            *moved = true;
        }
        Some(())
    }

    /// The links whose peer must make progress before one of our operations can complete.
    pub fn awaited_links(&self) -> impl Iterator<Item = LinkId> {
        let awaited = |e: &Endpoint| e.sends != 0 || e.blocked || !e.inbound.is_empty();
        (0..).zip(&self.endpoints).filter(move |(_, e)| awaited(e)).map(|(link, _)| LinkId(link))
    }

    /// Takes a pending operation back if it is not too late. It completes either way.
    pub fn cancel(&mut self, id: RequestId) {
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
            Stage::Announced => self.answer(link, Packet::Cancel { send: id.0 }),
            _ => {}
        }
    }
}
