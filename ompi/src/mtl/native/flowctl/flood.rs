//! Recovery from a flood. A receiver whose budget is spent raises an alarm with each sender that
//! adds more than its allowance. The sender finishes the message that it is in, reports, and from
//! then on sends envelopes only, until a later epoch says otherwise. Envelopes never stop, so every
//! receive still finds its message. When there is room again the receiver fetches what was
//! withheld, which lets blocked senders go on, and then opens to them. It opens to a single sender
//! sooner, once it has received what that sender added, so that one rank's flood does not slow the
//! others down.

use opal::btl::{Btl, LinkId};

use super::recovery::Step;
use super::{Budget, Growth, Machines};
use crate::mtl::native::{Mtl, Packet};
use crate::request::MessageId;

impl Mtl {
    pub(super) fn machines(&mut self, link: LinkId) -> &mut Machines {
        self.endpoint(link).machines.get_or_insert_default()
    }

    /// Counts an unexpected payload from `link`.
    #[inline]
    pub(in crate::mtl::native) fn charge(&mut self, link: LinkId, len: usize) {
        self.flow.budget.take(len);
        if self.flow.budget.is_spent() {
            self.charge_excess(link, len);
        }
    }

    #[cold]
    fn charge_excess(&mut self, link: LinkId, len: usize) {
        if self.machines(link).excess.is_none() {
            self.flow.overdrawn.push(link);
        }
        let allowance = self.flow.budget.allowance();
        let excess = self.machines(link).excess.get_or_insert(0);
        *excess += Budget::cost(len);
        if *excess > allowance {
            self.set_closed(link, true);
        }
    }

    fn set_closed(&mut self, link: LinkId, closed: bool) {
        if std::mem::replace(&mut self.machines(link).closed, closed) != closed {
            self.work_for(link);
        }
    }

    /// Notes that an unexpected message from `link` is gone, with the payload that was counted.
    #[inline]
    pub(in crate::mtl::native) fn discharge(&mut self, link: LinkId, len: Option<usize>) {
        if let Some(len) = len {
            self.flow.budget.give_back(len);
        }
        if self.flow.overdrawn.len() | self.flow.withheld.len() != 0 {
            self.discharge_excess(link, len.map_or(0, Budget::cost));
        }
    }

    #[inline(never)]
    fn discharge_excess(&mut self, link: LinkId, cost: usize) {
        let machines = self.endpoint(link).machines.as_mut();
        if let Some(excess) = machines.and_then(|machines| machines.excess.as_mut()) {
            *excess = excess.saturating_sub(cost);
            if *excess == 0 {
                self.set_closed(link, false);
            }
        }
        self.release_drained_memory(cost);
        // This drops the messages that have been received from the front of the list.
        self.starved();
        if self.flow.budget.is_ample() {
            self.relieve();
        }
    }

    /// Another thread may have taken in the flood, and its arena is not used for the messages that
    /// follow. So that the process does not hold two budgets, each quarter is released once it is free.
    fn release_drained_memory(&mut self, cost: usize) {
        let (before, quarter) =
            (self.flow.drained, self.flow.budget.limit().div_ceil(4).max(1 << 20));
        self.flow.drained = before.saturating_add(cost);
        if before < 4 * quarter && self.flow.drained / quarter != before / quarter {
            opal::sys::heap::release_free_pages();
        }
    }

    pub(in crate::mtl::native) fn on_withheld(&mut self, id: MessageId) {
        self.flow.withheld.push_back(id);
        self.flow.withheld_so_far += 1;
        if self.flow.overdrawn.is_empty() || self.flow.budget.is_ample() {
            self.relieve();
        }
    }

    /// How many messages senders have had to keep so far.
    pub fn withheld_so_far(&self) -> u64 {
        self.flow.withheld_so_far
    }

    /// The links whose senders keep messages for lack of our budget.
    pub fn starved_links(&self) -> Vec<LinkId> {
        let mut links =
            Vec::from_iter(self.flow.withheld.iter().filter_map(|&id| self.withheld_on(id)));
        links.sort_unstable_by_key(|link| link.0);
        links.dedup();
        links
    }

    /// The link of the oldest message that is still withheld.
    pub fn starved(&mut self) -> Option<LinkId> {
        loop {
            match self.withheld_on(*self.flow.withheld.front()?) {
                None => self.flow.withheld.pop_front(),
                link => return link,
            };
        }
    }

    #[cold]
    fn relieve(&mut self) {
        while !self.flow.budget.is_spent() {
            let Some(id) = self.flow.withheld.pop_front() else {
                while let Some(link) = self.flow.overdrawn.pop() {
                    self.machines(link).excess = None;
                    self.set_closed(link, false);
                }
                self.flow.drained = 0;
                return;
            };
            self.fetch(id);
        }
    }

    /// Fetches withheld payloads if any of the budget is free. This is for a program that waits, which
    /// will free no more of it.
    pub fn use_spare_budget(&mut self) {
        if self.starved().is_some() && !self.flow.budget.is_spent() {
            self.relieve();
        }
    }

    /// Doubles the budget if the limits allow, and lets senders go on.
    pub fn grow_budget(&mut self) -> Growth {
        let growth = self.flow.budget.grow();
        self.use_spare_budget();
        growth
    }

    /// The bytes that unexpected messages may take now.
    pub fn budget(&self) -> usize {
        self.flow.budget.limit()
    }

    pub(in crate::mtl::native) fn on_alarm(&mut self, link: LinkId, epoch: u64, closed: bool) {
        if self.machines(link).theirs.alarm(epoch) {
            let was = std::mem::replace(&mut self.work_for(link).throttled, closed);
            self.flow.throttled = self.flow.throttled + usize::from(closed) - usize::from(was);
        }
    }

    pub(in crate::mtl::native) fn on_fan_in(&mut self, link: LinkId, epoch: u64) {
        self.machines(link).ours.fan_in(0, epoch);
        self.work_for(link);
    }

    pub(in crate::mtl::native) fn on_fan_out(&mut self, link: LinkId, epoch: u64) {
        self.machines(link).theirs.fan_out(epoch);
        self.work_for(link);
    }

    /// Queues the signals that are due on `link`.
    #[cold]
    pub(in crate::mtl::native) fn step_floods(&mut self, btl: &mut impl Btl, link: LinkId) {
        let endpoint = &mut self.endpoints[link.0 as usize];
        let Some(machines) = &mut endpoint.machines else { return };
        let drained = endpoint.queued.front().is_none_or(|&id| self.requests[id].moved == 0);
        if machines.theirs.step(drained) == Some(Step::Report) {
            endpoint.answers.push_back(Packet::FanIn { epoch: machines.theirs.epoch() });
        }
        if machines.ours.step(true).is_some() {
            endpoint.answers.push_back(Packet::FanOut { epoch: machines.ours.epoch() });
            btl.request_polling(link, false);
        }
        if machines.closed != machines.told_closed
            && let Some(epoch) = machines.ours.raise()
        {
            machines.told_closed = machines.closed;
            endpoint.answers.push_back(Packet::Alarm { epoch, closed: machines.closed });
            btl.request_polling(link, true);
        }
    }
}
