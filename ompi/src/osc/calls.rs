//! One-sided operations on memory that is not mapped, and the waits for them.

use opal::btl::LinkId;
use opal::buffer::Buffer;
use smallvec::SmallVec;

use super::origin::{Action, Operand, Spot, Update};
use super::{Change, Paths, Place, Ticket};
use crate::engine::{Awaited, Inside, State};

/// The most operations that wait for their turn on a link, before the next call waits too.
const LONGEST_BACKLOG: usize = 1024;

/// After this many polls with no answer, a target on this host is taken to be computing.
pub(crate) const POLLS_BEFORE_WAKING: u32 = 256;

impl State {
    /// The protocol, and what it sends on.
    pub(super) fn osc_with_paths(&mut self) -> (&mut super::Osc, Paths<'_>) {
        let channel = self.channel.as_mut().map(|channel| &mut channel.transports as _);
        (&mut self.osc, Paths { main: &mut self.transports, channel })
    }

    /// Sends what the one-sided protocol has waiting, and says whether anything moved.
    #[inline(always)]
    pub(crate) fn flush_one_sided(&mut self) -> bool {
        !self.osc.is_flushed() && {
            let (osc, mut paths) = self.osc_with_paths();
            osc.flush(&mut paths)
        }
    }

    /// Asks the service threads of our targets on this host to answer for them.
    pub(crate) fn wake_targets(&mut self) {
        self.osc.unsettled().iter().for_each(|&link| self.transports.wake_service_thread(link));
    }

    fn link_to_place(&mut self, place: &Place) -> LinkId {
        self.link_to(place.owner).unwrap_or_else(|error| self.client.abort(1, &error.to_string()))
    }

    fn spot(&mut self, link: LinkId, place: &Place) -> Spot {
        let handle = place.handle.filter(|_| place.life == opal::sys::incarnation::count());
        let via = handle.and_then(|(_, second)| self.rdma_link(place.owner, link, second));
        Spot {
            area: place.area,
            offset: place.offset,
            address: place.address,
            handle: via.zip(handle.map(|(handle, _)| handle)),
        }
    }

    /// Whether the buffers of an operation are free again, and hold what it fetched.
    pub fn is_complete(&self, ticket: Ticket) -> bool {
        self.osc.is_complete(ticket)
    }

    /// Has each target apply the operations so far before any that follow.
    pub fn order(&mut self) {
        for link in SmallVec::<[_; 8]>::from_slice(self.osc.unsettled()) {
            self.osc.submit(link, Action::Fence);
        }
        self.flush_one_sided();
    }
}

impl Inside<'_> {
    pub(super) fn operate(
        &mut self,
        place: Place,
        len: usize,
        action: impl FnOnce(Spot) -> Action,
    ) -> Ticket {
        if len == 0 {
            return Ticket::DONE;
        }
        let link = self.link_to_place(&place);
        if self.osc.backlog(link) >= LONGEST_BACKLOG {
            self.wait_for_targets(|state| state.osc.backlog(link) < LONGEST_BACKLOG / 2);
        }
        let action = action(self.spot(link, &place));
        let ticket = self.osc.submit(link, action);
        self.flush_one_sided();
        // Acknowledgements and the peers' own requests must not wait for a rank that only stores.
        if self.transports.should_poll(link, len) {
            self.drain();
        }
        ticket
    }

    /// Starts to store `from` at `to`. It is complete when `from` may be used again.
    pub fn put(&mut self, to: Place, from: Buffer) -> Ticket {
        self.operate(to, from.len(), |spot| Action::Put(spot, from))
    }

    /// Starts to fill `into` with the bytes at `from`.
    pub fn get(&mut self, from: Place, into: Buffer) -> Ticket {
        self.operate(from, into.len(), |spot| Action::Get(spot, into))
    }

    /// Starts to change the elements at `at`, each atomically, and to fill `old` with what they
    /// held. An operand of at most 32 bytes is copied. Panics if the buffers do not suit the change.
    pub fn update(
        &mut self,
        at: Place,
        change: Change,
        operand: Buffer,
        old: Option<Buffer>,
    ) -> Ticket {
        let len = match (change, &old) {
            (_, Some(old)) => old.len(),
            (Change::CompareSwap(primitive), None) => primitive.size(),
            (_, None) => operand.len(),
        };
        assert_eq!(change.operand_len(len), Some(operand.len()), "the operand does not suit");
        let update = Update { change, len, operand: Operand::new(operand), old };
        self.operate(at, len, |spot| Action::Update(spot, update))
    }

    /// Waits until at most `most` operations wait for their turn to go to the owner of `place`.
    pub(super) fn wait_for_backlog(&mut self, place: Place, most: usize) {
        let link = self.link_to_place(&place);
        self.wait_for_targets(|state| state.osc.backlog(link) <= most);
    }

    /// Waits until the operations so far at `place` have left, and will arrive with no other call.
    pub(crate) fn send_off(&mut self, place: Place) {
        self.wait_for_backlog(place, 0);
        self.transports.network.flush();
        self.deliver(place);
    }

    /// Waits until the operations so far on the owner of `place` are complete here, or with
    /// `remotely` there too.
    pub(crate) fn finish_with(&mut self, place: Place, remotely: bool) {
        let link = self.link_to_place(&place);
        self.finish_on(&[link], remotely);
    }

    /// As [`Inside::finish_with`], for all targets.
    pub(crate) fn finish_with_all(&mut self, remotely: bool) {
        let links = SmallVec::<[_; 8]>::from_slice(self.osc.unsettled());
        self.finish_on(&links, remotely);
    }

    fn finish_on(&mut self, links: &[LinkId], remotely: bool) {
        let mut tickets = SmallVec::<[_; 8]>::new();
        for &link in links {
            if !self.osc.is_idle(link, remotely) {
                let action = if remotely { Action::Settle } else { Action::Drain };
                tickets.push(self.osc.submit(link, action));
            }
        }
        self.flush_one_sided();
        tickets.into_iter().for_each(|ticket| self.complete(ticket));
    }

    fn wait_for_targets(&mut self, mut done: impl FnMut(&mut State) -> bool) {
        let mut polls = if self.wait_policy.oversubscribed { POLLS_BEFORE_WAKING - 4 } else { 0 };
        self.wait_until(Awaited::Targets, |state| {
            polls = polls.saturating_add(1);
            if polls == POLLS_BEFORE_WAKING {
                state.wake_targets();
            }
            done(state)
        });
    }

    /// Waits until an operation is complete.
    pub fn complete(&mut self, ticket: Ticket) {
        self.wait_for_targets(|state| state.is_complete(ticket));
    }

    /// Sees to it that the operations at `place` arrive even if neither side makes another call. A
    /// network wakes the target's service thread by itself; shared memory only while we wait.
    pub fn deliver(&mut self, place: Place) {
        if let Some(link) = self.shared_link(place.owner) {
            let ticket = self.osc.submit(link, Action::Settle);
            self.complete(ticket);
        }
    }

    /// Waits until all operations so far are complete, here and at their targets.
    pub fn settle(&mut self) {
        self.finish_with_all(true);
    }

    /// Makes progress until `done`, which looks at memory that others store to.
    pub fn wait_for_memory(&mut self, mut done: impl FnMut() -> bool) {
        self.wait_until(Awaited::Memory, |_| done());
    }
}
