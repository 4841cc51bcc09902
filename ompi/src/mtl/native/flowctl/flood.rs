//! Recovery from a flood of unexpected messages.
//!
//! A receiver whose budget is spent raises an alarm with each sender that adds more than its
//! allowance. The sender finishes its current message, reports, and from then on defers payloads
//! and sends only envelopes, until a later epoch says otherwise. Envelopes never stop, so every
//! receive still finds its message.
//!
//! When there is room again, the receiver fetches the deferred payloads, which lets blocked senders
//! go on, and then lifts the alarms. It lifts a single sender's alarm sooner, once it has received
//! what that sender added, so that one rank's flood does not slow the others down.

use opal::btl::{Btl, LinkId};

use super::recovery::Step;
use super::{Budget, PeerFlow};
use crate::mtl::native::{Native, Packet};
use crate::mtl::{FlowControl, Growth, Limits};
use crate::request::MessageId;

impl FlowControl for Native {
    fn limits(&self) -> Limits {
        self.flow.budget.limits()
    }

    fn unexpected_bytes(&self) -> usize {
        self.flow.budget.used()
    }

    fn throttled_links(&self) -> usize {
        self.endpoints.iter().filter(|endpoint| endpoint.throttled).count()
    }

    fn activity(&self) -> u64 {
        self.requests.completions + self.flow.budget.payloads()
    }

    fn deferred_so_far(&self) -> u64 {
        self.flow.deferred_so_far
    }

    fn deferred_links(&self) -> Vec<LinkId> {
        let mut links =
            Vec::from_iter(self.flow.deferred.iter().filter_map(|&id| self.deferred_link(id)));
        links.sort_unstable_by_key(|link| link.0);
        links.dedup();
        links
    }

    fn oldest_deferred_link(&mut self) -> Option<LinkId> {
        loop {
            match self.deferred_link(*self.flow.deferred.front()?) {
                None => self.flow.deferred.pop_front(),
                link => return link,
            };
        }
    }

    fn use_spare_budget(&mut self) {
        if self.oldest_deferred_link().is_some() && !self.flow.budget.is_spent() {
            self.fetch_deferred();
        }
    }

    fn grow_budget(&mut self, spill: bool) -> Growth {
        if spill {
            self.start_spilling();
        }
        let growth = self.flow.budget.grow();
        self.use_spare_budget();
        growth
    }
}

impl Native {
    fn peer_flow(&mut self, link: LinkId) -> &mut PeerFlow {
        self.endpoint(link).flow.get_or_insert_default()
    }

    /// Counts an unexpected payload from `link` against the budget.
    #[inline]
    pub(in crate::mtl::native) fn charge(&mut self, link: LinkId, len: usize) {
        self.flow.budget.take(len);
        if self.flow.budget.is_spent() {
            self.charge_excess(link, len);
        }
    }

    #[cold]
    fn charge_excess(&mut self, link: LinkId, len: usize) {
        if self.peer_flow(link).excess.is_none() {
            self.flow.overdrawn.push(link);
        }
        let allowance = self.flow.budget.allowance();
        let excess = self.peer_flow(link).excess.get_or_insert(0);
        *excess += Budget::cost(len);
        if *excess > allowance {
            self.set_closed(link, true);
        }
    }

    fn set_closed(&mut self, link: LinkId, closed: bool) {
        if std::mem::replace(&mut self.peer_flow(link).closed, closed) != closed {
            self.schedule_flush(link);
        }
    }

    /// Notes that an unexpected message from `link` is gone, with the payload that was counted.
    #[inline]
    pub(in crate::mtl::native) fn discharge(&mut self, link: LinkId, len: Option<usize>) {
        if let Some(len) = len {
            self.flow.budget.give_back(len);
        }
        if self.flow.overdrawn.len() | self.flow.deferred.len() != 0 {
            self.discharge_excess(link, len.map_or(0, Budget::cost));
        }
    }

    #[inline(never)]
    fn discharge_excess(&mut self, link: LinkId, cost: usize) {
        let flow = self.endpoint(link).flow.as_mut();
        if let Some(excess) = flow.and_then(|flow| flow.excess.as_mut()) {
            *excess = excess.saturating_sub(cost);
            if *excess == 0 {
                self.set_closed(link, false);
            }
        }
        self.release_drained_memory(cost);
        // This drops the messages that have been received from the front of the list.
        self.oldest_deferred_link();
        if self.flow.budget.is_half_free() {
            self.fetch_deferred();
        }
    }

    /// Returns free memory to the system, each time a quarter of the budget has been received.
    /// Another thread may have taken in the flood, and its arena is not used for the messages that
    /// follow, so the process would otherwise hold two budgets.
    fn release_drained_memory(&mut self, cost: usize) {
        let (before, quarter) =
            (self.flow.drained, self.flow.budget.limits().budget.div_ceil(4).max(1 << 20));
        self.flow.drained = before.saturating_add(cost);
        if before < 4 * quarter && self.flow.drained / quarter != before / quarter {
            opal::sys::heap::release_free_pages();
        }
    }

    pub(in crate::mtl::native) fn on_deferred(&mut self, id: MessageId) {
        self.flow.deferred.push_back(id);
        self.flow.deferred_so_far += 1;
        if self.flow.overdrawn.is_empty() || self.flow.budget.is_half_free() {
            self.fetch_deferred();
        }
    }

    #[cold]
    fn fetch_deferred(&mut self) {
        while !self.flow.budget.is_spent() {
            let Some(id) = self.flow.deferred.pop_front() else {
                while let Some(link) = self.flow.overdrawn.pop() {
                    self.peer_flow(link).excess = None;
                    self.set_closed(link, false);
                }
                self.flow.drained = 0;
                return;
            };
            self.fetch_payload(id);
        }
    }

    pub(in crate::mtl::native) fn on_alarm(&mut self, link: LinkId, epoch: u64, closed: bool) {
        if self.peer_flow(link).theirs.alarm(epoch) {
            let was = std::mem::replace(&mut self.schedule_flush(link).throttled, closed);
            self.flow.throttled = self.flow.throttled + usize::from(closed) - usize::from(was);
        }
    }

    pub(in crate::mtl::native) fn on_fan_in(&mut self, link: LinkId, epoch: u64) {
        self.peer_flow(link).ours.fan_in(0, epoch);
        self.schedule_flush(link);
    }

    pub(in crate::mtl::native) fn on_fan_out(&mut self, link: LinkId, epoch: u64) {
        self.peer_flow(link).theirs.fan_out(epoch);
        self.schedule_flush(link);
    }

    /// Queues the flow-control packets that are due on `link`.
    #[cold]
    pub(in crate::mtl::native) fn step_flow_control(&mut self, btl: &mut impl Btl, link: LinkId) {
        let endpoint = &mut self.endpoints[link.0 as usize];
        let Some(flow) = &mut endpoint.flow else { return };
        let drained = endpoint.queued.front().is_none_or(|&id| self.requests[id].moved == 0);
        if flow.theirs.step(drained) == Some(Step::Report) {
            endpoint.control.push_back(Packet::FanIn { epoch: flow.theirs.epoch() });
        }
        if flow.ours.step(true).is_some() {
            endpoint.control.push_back(Packet::FanOut { epoch: flow.ours.epoch() });
            btl.request_polling(link, false);
        }
        if flow.closed != flow.told_closed
            && let Some(epoch) = flow.ours.raise()
        {
            flow.told_closed = flow.closed;
            endpoint.control.push_back(Packet::Alarm { epoch, closed: flow.closed });
            btl.request_polling(link, true);
        }
    }
}
