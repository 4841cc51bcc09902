//! One-sided operations on memory that is not mapped, and the waits for them.

use opal::btl::LinkId;
use opal::buffer::Buffer;
use smallvec::SmallVec;

use super::Location;
use crate::Result;
use crate::core::{Awaited, Core, CoreGuard};
use crate::rma::origin::{Action, Operand, RemoteAddress, Update};
use crate::rma::{Change, OpId};

/// When this many operations are queued on a link, the next call waits for the queue to shrink.
const LONGEST_BACKLOG: usize = 1024;

/// After this many polls with no answer, a target on this host is taken to be computing.
pub(crate) const POLLS_BEFORE_WAKING: u32 = 256;

fn link_to_owner(core: &mut Core, location: &Location) -> LinkId {
    core.link_to(location.owner).unwrap_or_else(|error| core.client.abort(1, &error.to_string()))
}

fn remote_address(core: &mut Core, link: LinkId, location: &Location) -> RemoteAddress {
    let handle =
        location.handle.filter(|_| location.incarnation == opal::sys::incarnation::count());
    let via = handle.and_then(|(_, second)| core.rdma_link(location.owner, link, second));
    let Location { area, offset, address, .. } = *location;
    RemoteAddress { area, offset, address, handle: via.zip(handle.map(|(handle, _)| handle)) }
}

/// Whether the buffers of an operation are free again, and hold what it fetched.
pub fn is_complete(core: &Core, op_id: OpId) -> bool {
    core.rma.is_complete(op_id)
}

/// Has each target apply the operations so far before any that follow.
pub fn fence(core: &mut Core) {
    for link in SmallVec::<[_; 8]>::from_slice(core.rma.active_links()) {
        core.rma.submit(link, Action::Fence);
    }
    core.flush_one_sided();
}

pub(super) fn operate(
    core: &mut CoreGuard,
    location: Location,
    len: usize,
    action: impl FnOnce(RemoteAddress) -> Action,
) -> OpId {
    if len == 0 {
        return OpId::DONE;
    }
    let link = link_to_owner(core, &location);
    if core.rma.backlog(link) >= LONGEST_BACKLOG {
        wait_for_backlog(core, location, LONGEST_BACKLOG / 2);
    }
    let action = action(remote_address(core, link, &location));
    let op_id = core.rma.submit(link, action);
    core.flush_one_sided();
    // Acknowledgements and the peers' own requests must not wait for a rank that only stores.
    if core.transports.should_poll(link, len) {
        core.drain();
    }
    op_id
}

/// Starts to store `from` at `to`. It is complete when `from` may be used again.
pub fn put(core: &mut CoreGuard, to: Location, from: Buffer) -> OpId {
    operate(core, to, from.len(), |at| Action::Put(at, from))
}

/// Starts to fill `into` with the bytes at `from`.
pub fn get(core: &mut CoreGuard, from: Location, into: Buffer) -> OpId {
    operate(core, from, into.len(), |at| Action::Get(at, into))
}

/// Starts to change the elements at `at`, each atomically, and to fill `old` with what they
/// held. An operand of at most 32 bytes is copied. Panics if the buffers do not suit the change.
pub fn update(
    core: &mut CoreGuard,
    at: Location,
    change: Change,
    operand: Buffer,
    old: Option<Buffer>,
) -> OpId {
    let len = match (change, &old) {
        (_, Some(old)) => old.len(),
        (Change::CompareSwap(primitive), None) => primitive.size(),
        (_, None) => operand.len(),
    };
    assert_eq!(change.operand_len(len), Some(operand.len()), "the operand does not suit");
    let update = Update { change, len, operand: Operand::new(operand), old };
    operate(core, at, len, |at| Action::Update(at, update))
}

/// Waits until at most `most` operations are queued for the owner of `location`.
pub(super) fn wait_for_backlog(core: &mut CoreGuard, location: Location, most: usize) {
    let link = link_to_owner(core, &location);
    // A lost link drops its backlog, which the wait for completion reports.
    _ = wait_for_targets(core, |core| core.rma.backlog(link) <= most);
}

/// Waits until the operations so far at `location` have left, and will arrive with no other call.
pub(crate) fn wait_until_sent(core: &mut CoreGuard, location: Location) -> Result<()> {
    wait_for_backlog(core, location, 0);
    core.transports.network.flush();
    ensure_delivery(core, location)
}

/// Waits until all earlier operations on the owner of `location` are complete locally. With
/// `remotely`, they must be complete at the target too.
pub(crate) fn flush_target(core: &mut CoreGuard, location: Location, remotely: bool) -> Result<()> {
    let link = link_to_owner(core, &location);
    flush_links(core, &[link], remotely)
}

/// Waits until all earlier operations are complete locally. With `remotely`, they must be complete
/// at their targets too.
pub(crate) fn flush_targets(core: &mut CoreGuard, remotely: bool) -> Result<()> {
    let links = SmallVec::<[_; 8]>::from_slice(core.rma.active_links());
    flush_links(core, &links, remotely)
}

fn flush_links(core: &mut CoreGuard, links: &[LinkId], remotely: bool) -> Result<()> {
    let mut op_ids = SmallVec::<[_; 8]>::new();
    for &link in links {
        if !core.rma.is_idle(link, remotely) {
            let action = if remotely { Action::Flush } else { Action::FlushLocal };
            op_ids.push(core.rma.submit(link, action));
        }
    }
    core.flush_one_sided();
    complete_all(core, &op_ids)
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
pub fn complete_all(core: &mut CoreGuard, op_ids: &[OpId]) -> Result<()> {
    op_ids.iter().for_each(|&op_id| _ = complete(core, op_id));
    check_targets(core)
}

/// Waits until an operation is complete.
pub fn complete(core: &mut CoreGuard, op_id: OpId) -> Result<()> {
    wait_for_targets(core, |core| is_complete(core, op_id))
}

/// Waits until an operation at `location` is complete. It fails only if that target is lost, so that a
/// lock on any other is never left half taken.
pub(crate) fn complete_at(core: &mut CoreGuard, op_id: OpId, location: Location) -> Result<()> {
    complete(core, op_id).or_else(|_| core.check_peer(location.owner))
}

/// Ensures that the operations at `location` arrive even if neither side makes another call. A
/// network wakes the target's service thread by itself. Over shared memory, only a waiting origin
/// wakes it, so this function waits.
pub fn ensure_delivery(core: &mut CoreGuard, location: Location) -> Result<()> {
    let Some(link) = core.shared_link(location.owner) else { return Ok(()) };
    let op_id = core.rma.submit(link, Action::Flush);
    complete_at(core, op_id, location)
}

/// Waits until all operations so far are complete, here and at their targets.
pub fn flush_all(core: &mut CoreGuard) -> Result<()> {
    flush_targets(core, true)
}

/// Makes progress until `done`, which looks at memory that others store to.
pub fn wait_for_memory(core: &mut CoreGuard, mut done: impl FnMut() -> bool) -> Result<()> {
    core.wait_until(Awaited::Memory, |_| done())
}
