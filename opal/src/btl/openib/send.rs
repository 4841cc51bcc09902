//! Posting frames: new ones, replayed ones, and control frames.

use super::eager_rdma::{self, RingReader, TRAILER};
use super::head::{Body, Control, SHORT_HEAD};
use super::pairs::Posted;
use super::transport::Openib;
use crate::buffer::Buffer;
use crate::verbs::Operation;

impl Openib {
    /// Sends a new frame. False if there is no room.
    #[inline]
    pub(super) fn send_frame(&mut self, index: usize, body: Body, payload: &Buffer) -> bool {
        let link = &mut self.links[index];
        if !link.tx.is_open() {
            self.request_connection(index);
            return false;
        }
        // A ring is read only when its owner polls, so it gets nothing that asks for an answer.
        let may_ring = match &body {
            Body::Full(header) => !payload.is_empty() && !header.is_urgent(),
            _ => true,
        };
        let (number, len) = (link.tx.window.end(), body.len() + payload.len());
        let sent = self.post_frame(index, number, len, may_ring, |out| {
            body.encode(number as u32, out);
            payload.read(0, &mut out[body.len()..]);
        });
        self.links[index].tx.window.push_offloaded(sent.into());
        sent
    }

    /// Posts a frame that `fill` writes. True if the link has taken it, and will keep it until it
    /// has arrived.
    #[inline(always)]
    fn post_frame(
        &mut self,
        link: usize,
        number: u64,
        len: usize,
        may_ring: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let Some(index) = self.links[link].current else { return false };
        let lane = &mut self.lanes[index];
        let adapter = &mut self.adapters[lane.adapter];
        let Some(connection) = &mut lane.connection else { return false };
        let ringed = may_ring
            && len <= eager_rdma::LONGEST
            && connection.ring_out.as_ref().is_some_and(|ring| ring.has_room());
        let queue = if ringed { 0 } else { adapter.queue_for(len) };
        if !connection.pairs.has_room(queue, !ringed) {
            return false;
        }
        let total = if ringed { len + TRAILER } else { len };
        let Some(mut slot) = adapter.slots.take(total, false) else { return false };
        let bytes = adapter.slots.bytes(&mut slot);
        fill(&mut bytes[..len]);
        connection.route().stamp(bytes);
        let operation = match &mut connection.ring_out {
            Some(ring) if ringed => Operation::Write(ring.seal(bytes, len)),
            _ => Operation::Send,
        };
        let (span, spare) = (adapter.slots.span(&slot, total), adapter.slots.can_spare(&slot));
        let frame = Posted::Frame { slot, len, number, queue };
        if let Err(error) = connection.pairs.post(frame, operation, span, spare) {
            self.fail_lane(index, error);
        }
        true
    }

    fn post_control(&mut self, index: usize, control: Control) -> bool {
        let lane = &mut self.lanes[index];
        let slots = &mut self.adapters[lane.adapter].slots;
        let Some(connection) = lane.up().filter(|it| it.pairs.has_room_for_control()) else {
            return false;
        };
        let Some(mut slot) = slots.take(SHORT_HEAD, true) else { return false };
        let bytes = slots.bytes(&mut slot);
        Body::Control(control).encode(0, bytes);
        connection.route().stamp(bytes);
        let span = slots.span(&slot, SHORT_HEAD);
        if let Err(error) =
            connection.pairs.post(Posted::Control(slot), Operation::Send, span, false)
        {
            self.fail_lane(index, error);
        }
        true
    }

    /// Has the next poll look at a link.
    #[inline]
    pub(super) fn schedule(&mut self, index: usize) {
        if !std::mem::replace(&mut self.links[index].scheduled, true) {
            self.busy.push_back(index);
        }
    }

    /// Posts what waits on a link, and schedules the link again if there was no room for all of
    /// that.
    pub(super) fn pump(&mut self, index: usize) {
        let controlled =
            self.links[index].lanes.clone().filter(|&lane| !self.pump_lane(lane)).count();
        let done = self.pump_recovery(index) & self.pump_transfers(index);
        if controlled != 0 || !done || self.links[index].tx.is_closing() {
            self.schedule(index);
        }
    }

    pub(super) fn pump_lane(&mut self, index: usize) -> bool {
        if self.links[self.lanes[index].link].tx.has_confirmed() {
            return true;
        }
        self.offer_ring(index);
        while let Some(control) = self.lanes[index].up().and_then(|it| it.controls.pop_front()) {
            if !self.post_control(index, control) {
                self.lanes[index].up().into_iter().for_each(|it| it.controls.push_front(control));
                return false;
            }
        }
        true
    }

    fn pump_recovery(&mut self, index: usize) -> bool {
        let link = &mut self.links[index];
        if link.current.is_none() {
            return true;
        }
        if let Some((control, event)) = link.tx.take_pause() {
            if link.peer == self.me {
                link.tx.resume(link.rx.delivered.count());
            } else {
                link.controls.push_back(control);
                self.events.extend(event.map(|event| (self.numbering.link(index), event)));
            }
        }
        while let Some(lane) = self.links[index].current
            && let Some(control) = self.links[index].controls.pop_front()
        {
            if !self.post_control(lane, control) {
                self.links[index].controls.push_front(control);
                return false;
            }
        }
        while !self.links[index].tx.is_paused()
            && let Some((number, frame)) = self.links[index].tx.window.take_restored()
        {
            if !self
                .post_frame(index, number, frame.len(), false, |out| out.copy_from_slice(&frame))
            {
                self.links[index].tx.window.restore(number, frame);
                return false;
            }
        }
        true
    }

    /// Allocates an eager-RDMA ring for a frequent peer, while there are rings to give.
    fn offer_ring(&mut self, index: usize) {
        let lane = &mut self.lanes[index];
        let (adapter, config) = (&self.adapters[lane.adapter], &self.config);
        let Some(connection) =
            lane.up().filter(|it| it.sends_received >= config.eager_rdma_threshold)
        else {
            return;
        };
        connection.sends_received = 0;
        match &mut connection.ring_in {
            Some(ring) if ring.open => {}
            Some(ring) => {
                ring.open = true;
                connection.controls.push_back(Control::RingOpen(true));
            }
            None if adapter.eager_rdma && self.ringed.len() < config.max_eager_rdma as usize => {
                // If the ring cannot be allocated, ordinary sends go on working.
                if let Ok((ring, offer)) = RingReader::new(&adapter.domain, config.eager_rdma_num) {
                    connection.ring_in = Some(ring);
                    connection.controls.push_back(offer);
                    self.ringed.push(index);
                }
            }
            None => {}
        }
    }
}
