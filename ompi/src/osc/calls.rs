//! One-sided operations on memory that is not mapped, and the waits for them.

use opal::btl::LinkId;
use opal::buffer::Buffer;
use smallvec::SmallVec;

use super::Place;
use crate::Result;
use crate::core::{Awaited, Core, CoreGuard};
use crate::rma::origin::{Action, Operand, RemoteAddress, Update};
use crate::rma::{Change, Ticket};

/// The most operations that wait for their turn on a link, before the next call waits too.
const LONGEST_BACKLOG: usize = 1024;

/// After this many polls with no answer, a target on this host is taken to be computing.
pub(crate) const POLLS_BEFORE_WAKING: u32 = 256;

fn link_to_place(core: &mut Core, place: &Place) -> LinkId {
    core.link_to(place.owner).unwrap_or_else(|error| core.client.abort(1, &error.to_string()))
}

fn spot(core: &mut Core, link: LinkId, place: &Place) -> RemoteAddress {
    let handle = place.handle.filter(|_| place.life == opal::sys::incarnation::count());
    let via = handle.and_then(|(_, second)| core.rdma_link(place.owner, link, second));
    RemoteAddress {
        area: place.area,
        offset: place.offset,
        address: place.address,
        handle: via.zip(handle.map(|(handle, _)| handle)),
    }
}

/// Whether the buffers of an operation are free again, and hold what it fetched.
pub fn is_complete(core: &Core, ticket: Ticket) -> bool {
    core.rma.is_complete(ticket)
}

/// Has each target apply the operations so far before any that follow.
pub fn order(core: &mut Core) {
    for link in SmallVec::<[_; 8]>::from_slice(core.rma.active_links()) {
        core.rma.submit(link, Action::Fence);
    }
    core.flush_one_sided();
}

pub(super) fn operate(
    core: &mut CoreGuard,
    place: Place,
    len: usize,
    action: impl FnOnce(RemoteAddress) -> Action,
) -> Ticket {
    if len == 0 {
        return Ticket::DONE;
    }
    let link = link_to_place(core, &place);
    if core.rma.backlog(link) >= LONGEST_BACKLOG {
        wait_for_backlog(core, place, LONGEST_BACKLOG / 2);
    }
    let action = action(spot(core, link, &place));
    let ticket = core.rma.submit(link, action);
    core.flush_one_sided();
    // Acknowledgements and the peers' own requests must not wait for a rank that only stores.
    if core.transports.should_poll(link, len) {
        core.drain();
    }
    ticket
}

/// Starts to store `from` at `to`. It is complete when `from` may be used again.
pub fn put(core: &mut CoreGuard, to: Place, from: Buffer) -> Ticket {
    operate(core, to, from.len(), |spot| Action::Put(spot, from))
}

/// Starts to fill `into` with the bytes at `from`.
pub fn get(core: &mut CoreGuard, from: Place, into: Buffer) -> Ticket {
    operate(core, from, into.len(), |spot| Action::Get(spot, into))
}

/// Starts to change the elements at `at`, each atomically, and to fill `old` with what they
/// held. An operand of at most 32 bytes is copied. Panics if the buffers do not suit the change.
pub fn update(
    core: &mut CoreGuard,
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
    operate(core, at, len, |spot| Action::Update(spot, update))
}

/// Waits until at most `most` operations wait for their turn to go to the owner of `place`.
pub(super) fn wait_for_backlog(core: &mut CoreGuard, place: Place, most: usize) {
    let link = link_to_place(core, &place);
    // A lost link drops its backlog, which the wait for completion reports.
    _ = wait_for_targets(core, |core| core.rma.backlog(link) <= most);
}

/// Waits until the operations so far at `place` have left, and will arrive with no other call.
pub(crate) fn send_off(core: &mut CoreGuard, place: Place) -> Result<()> {
    wait_for_backlog(core, place, 0);
    core.transports.network.flush();
    deliver(core, place)
}

/// Waits until the operations so far on the owner of `place` are complete here, or with
/// `remotely` there too.
pub(crate) fn finish_with(core: &mut CoreGuard, place: Place, remotely: bool) -> Result<()> {
    let link = link_to_place(core, &place);
    finish_on(core, &[link], remotely)
}

/// As [`CoreGuard::finish_with`], for all targets.
pub(crate) fn finish_with_all(core: &mut CoreGuard, remotely: bool) -> Result<()> {
    let links = SmallVec::<[_; 8]>::from_slice(core.rma.active_links());
    finish_on(core, &links, remotely)
}

fn finish_on(core: &mut CoreGuard, links: &[LinkId], remotely: bool) -> Result<()> {
    let mut tickets = SmallVec::<[_; 8]>::new();
    for &link in links {
        if !core.rma.is_idle(link, remotely) {
            let action = if remotely { Action::Flush } else { Action::FlushLocal };
            tickets.push(core.rma.submit(link, action));
        }
    }
    core.flush_one_sided();
    complete_all(core, &tickets)
}

fn wait_for_targets(core: &mut CoreGuard, mut done: impl FnMut(&mut Core) -> bool) -> Result<()> {
    let mut polls = if core.wait_policy.oversubscribed { POLLS_BEFORE_WAKING - 4 } else { 0 };
    core.wait_until(Awaited::Targets, |core| {
        polls = polls.saturating_add(1);
        if polls == POLLS_BEFORE_WAKING {
            core.wake_targets();
        }
        done(core)
    })?;
    check_targets(core)
}

/// Fails if an operation of this process has been dropped because its target's link was lost.
#[inline]
pub(crate) fn check_targets(core: &Core) -> Result<()> {
    core.rma.failures().first().map_or(Ok(()), |(_, error)| Err(error.clone()))
}

/// Waits until all these operations are complete, also if one of them fails.
pub fn complete_all(core: &mut CoreGuard, tickets: &[Ticket]) -> Result<()> {
    tickets.iter().for_each(|&ticket| _ = complete(core, ticket));
    check_targets(core)
}

/// Waits until an operation is complete.
pub fn complete(core: &mut CoreGuard, ticket: Ticket) -> Result<()> {
    wait_for_targets(core, |core| is_complete(core, ticket))
}

/// Sees to it that the operations at `place` arrive even if neither side makes another call. A
/// network wakes the target's service thread by itself; shared memory only while we wait.
pub fn deliver(core: &mut CoreGuard, place: Place) -> Result<()> {
    let Some(link) = core.shared_link(place.owner) else { return Ok(()) };
    let ticket = core.rma.submit(link, Action::Flush);
    complete(core, ticket)
}

/// Waits until all operations so far are complete, here and at their targets.
pub fn flush_all(core: &mut CoreGuard) -> Result<()> {
    finish_with_all(core, true)
}

/// Makes progress until `done`, which looks at memory that others store to.
pub fn wait_for_memory(core: &mut CoreGuard, mut done: impl FnMut() -> bool) -> Result<()> {
    core.wait_until(Awaited::Memory, |_| done())
}
