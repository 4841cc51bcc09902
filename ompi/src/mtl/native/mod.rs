//! The native component: our own matching, eager and rendezvous transfers, and flow control, over
//! the links of the btl. [`calls`] is where the layers above enter.
//!
//! It is a state machine. A frame that comes in only ever queues its answers, and they go out in
//! the next flush. It never waits, and knows nothing of communicators. Its only I/O is in
//! [`spill`].

mod calls;
mod checked;
mod endpoint;
mod events;
mod flowctl;
mod lost;
mod matching;
mod packet;
mod rdma;
mod recv;
mod rendezvous;
mod send;
mod spill;
#[cfg(test)]
mod tests;

use opal::btl::{Btl, LinkId, MemoryHandle};
use opal::buffer::Buffer;
use opal::class::{FastMap, Slab};

pub(crate) use flowctl::Reconnects;

use super::{Fault, Limits};
use crate::request::{Envelope, Requests};
use endpoint::Endpoint;
use flowctl::Flow;
use matching::{Posted, Unexpected};
use packet::Packet;
use recv::Message;

/// The settings of the native component.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// On one host, a message that is longer than this waits for its receive.
    pub eager_limit: usize,
    /// This link and those with higher numbers never use shared memory.
    pub first_remote: LinkId,
    pub limits: Limits,
    /// Whether a receiver fetches a long message itself at once, and not only if the sender is
    /// slow. Two copies side by side are faster, but only while both ranks are running.
    pub pull_first: bool,
}

pub(crate) struct Native {
    requests: Requests,
    posted: Posted,
    unexpected: Unexpected,
    /// The unexpected messages, and those that a matched probe has set aside.
    messages: Slab<Message>,
    /// The state for each peer, indexed by link.
    endpoints: Vec<Endpoint>,
    /// The links that have something to flush.
    unflushed: Vec<LinkId>,
    /// By request, the buffers that are registered for a peer's RDMA, with the registrations'
    /// numbers.
    registrations: FastMap<u32, (u32, MemoryHandle)>,
    flow: Flow,
    reconnects: Reconnects,
    spill: Option<Box<spill::Spill>>,
    tuning: Tuning,
    checks: Option<Box<checked::Checks>>,
}

impl Native {
    /// Makes the component for the process whose `place` is this rank in a job of this size.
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
            reconnects: Reconnects::default(),
            spill: None,
            tuning,
            checks: None,
        }
    }

    #[inline(always)]
    fn endpoint(&mut self, link: LinkId) -> &mut Endpoint {
        &mut self.endpoints[link.0 as usize]
    }

    /// Lists `link` for the next flush, and returns its endpoint so that the caller can add the
    /// work.
    fn schedule_flush(&mut self, link: LinkId) -> &mut Endpoint {
        if !std::mem::replace(&mut self.endpoint(link).listed, true) {
            self.unflushed.push(link);
        }
        self.endpoint(link)
    }

    fn queue_control(&mut self, link: LinkId, packet: Packet) {
        self.schedule_flush(link).control.push_back(packet);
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

    /// Sends what waits on one link. Returns `None` if the link ran out of room.
    fn flush_link(&mut self, btl: &mut impl Btl, link: LinkId, moved: &mut bool) -> Option<()> {
        while let Some(number) = self.endpoint(link).to_deregister.pop() {
            btl.deregister(number);
        }
        if self.endpoint(link).lost.is_some() {
            self.endpoint(link).control.clear();
            return Some(());
        }
        while let Some((id, handle)) = self.endpoint(link).puts.pop_front() {
            self.start_put(btl, link, id, handle);
            *moved = true;
        }
        while let Some(inbound) = self.endpoint(link).pulls.pop_front() {
            let started = match btl.reads_after_send(link) {
                true => self.start_rdma(btl, link, inbound),
                false => self.pull(btl, link, inbound),
            };
            if !started {
                self.send_cts(link, inbound);
            }
            *moved = true;
        }
        loop {
            if self.endpoint(link).flow.is_some() {
                self.step_flow_control(btl, link);
            }
            while let Some(packet) = self.endpoint(link).control.front() {
                btl.send(link, &packet.encode(), &Buffer::EMPTY, 0)?;
                self.endpoint(link).control.pop_front();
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
}
