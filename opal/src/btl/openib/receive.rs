//! Taking what the devices have finished: frames that have arrived, and posts that have completed.

use std::collections::VecDeque;
use std::sync::Arc;

use super::eager_rdma::{self, RingWriter};
use super::head::{self, Body, Control};
use super::link::{Lane, Link};
use super::pairs::{self, Posted, WorkId};
use super::transport::Openib;
use crate::btl::{Frame, LinkEvent, LinkId, Numbering, Sink};
use crate::verbs::{Completion, Remote};

const BATCH: usize = 32;

/// The most batches that a drain takes from a queue which other peers keep filling.
const LONGEST_DRAIN: usize = 1 << 12;

/// The parts of the transport that a frame can change.
struct Reception<'a, S> {
    lanes: &'a mut [Lane],
    links: &'a mut [Link],
    events: &'a mut VecDeque<(LinkId, LinkEvent)>,
    numbering: &'a Numbering,
    threshold: u32,
    sink: &'a mut S,
}

struct Received {
    link: usize,
    is_control: bool,
    /// Whether the link may now have something to post.
    has_work: bool,
}

#[inline(always)]
fn deliver(sink: &mut impl Sink, link: LinkId, body: Body, payload: &[u8]) {
    match body {
        Body::Short(key) => sink.frame(link, Frame::Short(key, payload)),
        Body::Full(header) => sink.frame(link, Frame::Full(header, payload)),
        Body::Control(_) => {}
    }
}

#[inline]
pub(super) fn deliver_early(link: &mut Link, id: LinkId, sink: &mut impl Sink) {
    while let Some(frame) = link.rx.next_early() {
        if let Some((_, _, body, payload)) = head::decode(&frame) {
            deliver(sink, id, body, payload);
        }
    }
}

impl<S: Sink> Reception<'_, S> {
    /// Handles a frame. A numbered frame is delivered even if it came on a connection that has
    /// ended.
    #[inline(always)]
    fn frame(&mut self, bytes: &[u8], by_send: bool) -> Option<Received> {
        let (route, number, body, payload) = head::decode(bytes)?;
        let lane = self.lanes.get_mut(Lane::index_of(route.token))?;
        let (index, id) = (lane.link, self.numbering.link(lane.link));
        let link = &mut self.links[index];
        let mut connection = lane.named(route.token);
        if let Some(ring) = connection.as_mut().and_then(|it| it.ring_out.as_mut()) {
            ring.note_read(route.ring_read);
        }
        let Body::Control(control) = body else {
            if link.rx.admit(number, bytes) {
                deliver(self.sink, id, body, payload);
                deliver_early(link, id, self.sink);
            }
            let has_work = connection.filter(|_| by_send).is_some_and(|connection| {
                connection.sends_received = connection.sends_received.saturating_add(1);
                connection.sends_received >= self.threshold
            });
            return Some(Received { link: index, is_control: false, has_work });
        };
        match (control, connection) {
            (_, None) | (Control::RingRead, _) => {}
            (Control::Credits { queue, total }, Some(it)) => it.pairs.grant(queue.into(), total),
            (Control::Ring { address, rkey, slots }, Some(it)) => {
                it.ring_out = Some(RingWriter::new(Remote { address, rkey }, slots));
            }
            (Control::RingOpen(open), Some(it)) => {
                it.ring_out.iter_mut().for_each(|r| r.open = open)
            }
            (Control::Pause(epoch), _) => {
                self.events.extend(link.tx.on_pause(epoch).map(|event| (id, event)));
            }
            (Control::KeyWanted { .. } | Control::Key { .. }, _) => {
                link.keys.pending.push_back((Lane::index_of(route.token), control));
            }
            (Control::PauseRequest, _) => link.tx.on_pause_request(),
            (Control::Close(words), _) => {
                self.events.extend(link.tx.on_close(words).map(|event| (id, event)));
            }
            (Control::Closed(words), _) => link.tx.on_closed(words),
            (Control::Signal(signal), _) => self.events.push_back((id, LinkEvent::Signal(signal))),
        }
        Some(Received { link: index, is_control: true, has_work: true })
    }
}

/// Borrows a [`Reception`], and leaves the transport's other fields free.
macro_rules! reception {
    ($openib:ident, $sink:ident) => {
        Reception {
            lanes: &mut $openib.lanes,
            links: &mut $openib.links,
            events: &mut $openib.events,
            numbering: &$openib.numbering,
            threshold: $openib.config.eager_rdma_threshold,
            sink: $sink,
        }
    };
}

impl Openib {
    #[inline]
    fn schedule_if_needed(&mut self, received: Option<Received>) {
        if let Some(Received { link, has_work: true, .. }) = received {
            self.schedule(link);
        }
    }

    #[inline]
    pub(super) fn poll_rings(&mut self, sink: &mut impl Sink) -> bool {
        let (mut any, mut copy) = (false, [0; eager_rdma::LONGEST]);
        for at in 0..self.ringed.len() {
            let lane = &mut self.lanes[self.ringed[at]];
            let Some(connection) = &mut lane.connection else { continue };
            let Some(ring) = &mut connection.ring_in else { continue };
            let Some(frame) = ring.take(&mut copy) else { continue };
            if ring.is_report_due() {
                connection.controls.push_back(Control::RingRead);
                let link = lane.link;
                self.schedule(link);
            }
            reception!(self, sink).frame(frame, false);
            any = true;
        }
        any
    }

    #[inline]
    pub(super) fn poll_adapter(&mut self, adapter: usize, sink: &mut impl Sink) -> bool {
        let (mut any, mut batch) = (false, [Completion::default(); BATCH]);
        for queue in 0..self.adapters[adapter].completion_queues() {
            let Ok(count) = self.adapters[adapter].poll(queue, &mut batch) else {
                self.lose_adapter(adapter);
                return true;
            };
            batch[..count].iter().for_each(|completion| self.complete(adapter, completion, sink));
            any |= count != 0;
            self.lagging |= count == BATCH;
        }
        if any {
            self.adapters[adapter].refill();
        }
        any
    }

    /// Takes all that the devices have received so far.
    #[cold]
    pub(super) fn drain(&mut self, sink: &mut impl Sink) {
        self.drain_dead_devices(sink);
        for adapter in 0..self.adapters.len() {
            self.drain_queues(adapter, self.adapters[adapter].completion_queues(), sink);
            if !self.adapters[adapter].dead {
                self.adapters[adapter].refill();
            }
        }
    }

    /// Takes the frames that devices received before they died, which their senders no longer keep.
    /// The completions of our own posts are ignored, since those connections have been ended.
    #[cold]
    pub(super) fn drain_dead_devices(&mut self, sink: &mut impl Sink) {
        while let Some((adapter, queues)) = self.newly_dead.pop() {
            self.drain_queues(adapter, queues, sink);
        }
    }

    fn drain_queues(&mut self, adapter: usize, queues: usize, sink: &mut impl Sink) {
        let mut batch = [Completion::default(); BATCH];
        for queue in 0..queues {
            for _ in 0..LONGEST_DRAIN {
                let count = self.adapters[adapter].poll(queue, &mut batch).unwrap_or(0);
                batch[..count].iter().for_each(|done| self.complete(adapter, done, sink));
                if count < BATCH {
                    break;
                }
            }
        }
    }

    #[inline]
    fn complete(&mut self, adapter: usize, completion: &Completion, sink: &mut impl Sink) {
        let &Completion { wr_id, byte_len, status, qp_num, .. } = completion;
        match WorkId::of(wr_id) {
            WorkId::Shared(queue) => {
                let Some(receives) = self.adapters[adapter].receives(queue) else { return };
                // SAFETY: the buffer is this completion's, and is given back only below.
                let bytes = || unsafe { receives.bytes(wr_id, byte_len as usize) };
                let bytes = completion.is_ok().then(bytes);
                let received = bytes.map(|bytes| reception!(self, sink).frame(bytes, true));
                receives.give_back(wr_id);
                match received {
                    Some(received) => self.schedule_if_needed(received),
                    None => self.fail_pair(adapter, qp_num, status),
                }
            }
            WorkId::PerPeer { token, .. } | WorkId::Posted { token, .. } if !completion.is_ok() => {
                if self.lanes[Lane::index_of(token)].named(token).is_some() {
                    self.fail_lane(Lane::index_of(token), status);
                }
            }
            WorkId::PerPeer { token, queue, buffer } => {
                self.on_per_peer_buffer(token, (queue, buffer), byte_len, sink);
            }
            WorkId::Posted { token, pair, count } => {
                let index = Lane::index_of(token);
                while let Some(it) = self.lanes[index].named(token)
                    && let Some(posted) = it.pairs.complete(pair, count)
                {
                    self.on_done(index, posted);
                }
            }
        }
    }

    fn on_per_peer_buffer(
        &mut self,
        token: u32,
        (queue, buffer): (usize, usize),
        len: u32,
        sink: &mut impl Sink,
    ) {
        let index = Lane::index_of(token);
        let old = self.retired.iter().map(|(_, it)| it).filter(|it| it.pairs.token == token);
        let connection =
            self.lanes[index].named(token).map(|it| &*it).into_iter().chain(old).next();
        let Some(buffers) = connection.and_then(|it| it.pairs.buffers(queue)).map(Arc::clone)
        else {
            return;
        };
        let mut received =
            reception!(self, sink).frame(pairs::received(&buffers, buffer, len), true);
        if let Some(connection) = self.lanes[index].named(token) {
            if let Err(error) = connection.pairs.receive(queue, buffer) {
                return self.fail_lane(index, error);
            }
            if let Some(received) = received.as_mut().filter(|received| !received.is_control)
                && let Some(credits) = connection.pairs.use_buffer(queue)
            {
                connection.controls.push_back(credits);
                received.has_work = true;
            }
        }
        self.schedule_if_needed(received);
    }

    #[inline]
    fn on_done(&mut self, lane: usize, posted: Posted) {
        let Lane { adapter, link, .. } = self.lanes[lane];
        let adapter = &mut self.adapters[adapter];
        match posted {
            Posted::Frame { slot, .. } | Posted::Control(slot) => adapter.slots.give_back(slot),
            Posted::Chunk { transfer, range } => {
                adapter.chunks_free += 1;
                self.links[link].completed += 1;
                self.on_chunk(link, transfer, range.len());
            }
            Posted::Atomic { token, mut slot } => {
                self.links[link].completed += 1;
                let old = adapter.fetched(&mut slot);
                adapter.slots.give_back(slot);
                self.report(link, LinkEvent::Fetched(token, Some(old)));
            }
        }
    }
}
