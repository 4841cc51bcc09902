//! Puts, gets and updates with any datatypes, on any target.

use std::sync::atomic::{Ordering, fence};

use opal::buffer::Buffer;
use opal::datatype::Datatype;

use super::{Flavor, OpIds, Operation, Target, WindowId, active, passive};
use crate::core::{CoreGuard, Task};
use crate::osc::{self, POLLS_BEFORE_WAKING};
use crate::request::{Peer, RequestId, Status};
use crate::rma::UpdateLock;
use crate::{Error, ErrorClass, Result};

/// The most bytes that are updated before the update lock is released and taken again.
const BYTES_PER_LOCK: usize = 32 << 10;

/// Some elements of a rank's part.
#[derive(Clone, Copy)]
pub struct Section<'a> {
    /// The rank that owns the part.
    pub rank: Peer,
    /// Where the elements start, in the rank's units. In a dynamic window, it is their address.
    pub displacement: isize,
    /// The number of elements.
    pub count: usize,
    /// The layout of each element.
    pub datatype: &'a Datatype,
}

impl Section<'_> {
    /// The offset of element zero, if all the elements, at least one, lie within the part.
    fn offset_in(&self, target: &Target) -> Result<isize> {
        let Self { displacement, count, datatype, .. } = *self;
        if displacement < 0 {
            let why = format_args!("the displacement is {displacement}, but must not be negative");
            return Err(Error::new(ErrorClass::Disp, why));
        }
        let offset = displacement as i128 * target.unit as i128;
        let span = datatype.extent() as i128 * (count - 1) as i128;
        let first = offset + datatype.true_lb() as i128;
        let (low, high) =
            (first + span.min(0), first + span.max(0) + datatype.true_extent() as i128);
        if low < 0 || high > target.len as i128 {
            let len = target.len;
            let why = format_args!("bytes {low} to {high} are outside the target's {len} bytes");
            return Err(Error::new(ErrorClass::RmaRange, why));
        }
        Ok(offset as isize)
    }
}

/// Cuts the buffers to the bytes that move, and gives their number. As in a message, what receives
/// may be longer than what is sent.
#[inline]
fn fit(operation: &mut Operation, theirs: usize) -> Result<usize> {
    let within = |sent: usize, room: usize| {
        let why = format_args!("{sent} bytes do not fit in {room}; check the counts and datatypes");
        if sent <= room { Ok(sent) } else { Err(Error::new(ErrorClass::Truncate, why)) }
    };
    let receive = |into: &mut Buffer| -> Result<usize> {
        if within(theirs, into.len())? < into.len() {
            *into = into.window(0, theirs);
        }
        Ok(theirs)
    };
    match operation {
        Operation::Put(from) => within(from.len(), theirs),
        Operation::Get(into) => receive(into),
        Operation::Update { change, operand, old } => {
            let len = old.as_mut().map_or_else(|| within(operand.len(), theirs), receive)?;
            if len > 0 && change.operand_len(len) != Some(operand.len()) {
                let why = "the origin's elements do not match the target's in number or type";
                return Err(Error::new(ErrorClass::Type, why));
            }
            Ok(len)
        }
    }
}

fn operate_directly(memory: &Buffer, update_lock: UpdateLock, operation: &Operation) {
    let (change, operand, old) = match operation {
        Operation::Put(from) => return crate::rma::copy(from, memory),
        Operation::Get(into) => return crate::rma::copy(memory, into),
        Operation::Update { change, operand, old } => (*change, operand, old),
    };
    let (total, step) = (memory.len(), BYTES_PER_LOCK - BYTES_PER_LOCK % change.primitive().size());
    for at in (0..total).step_by(step) {
        let piece = |of: &Buffer| match of.len() == total {
            true => of.window(at, step.min(total - at)),
            false => of.clone(),
        };
        let (memory, operand, old) = (piece(memory), piece(operand), old.as_ref().map(piece));
        update_lock.with(|| {
            old.iter().for_each(|old| crate::rma::copy(&memory, old));
            change.apply_locked(&memory, &operand);
        });
    }
}

/// The request of an operation.
struct Pending {
    op_ids: OpIds,
    polls: u32,
}

impl Task for Pending {
    fn advance(&mut self, core: &mut CoreGuard<'_>) -> Option<Result<Status>> {
        while self.op_ids.last().is_some_and(|&op_id| osc::is_complete(core, op_id)) {
            self.op_ids.pop();
        }
        self.polls = self.polls.saturating_add(1);
        if self.polls == POLLS_BEFORE_WAKING {
            core.wake_targets();
        }
        self.op_ids.is_empty().then(|| osc::check_targets(core).map(|()| Status::EMPTY))
    }
}

/// Starts an operation. Its buffers are free once the returned operations are complete, or after a
/// flush.
pub fn access(
    core: &mut CoreGuard,
    id: WindowId,
    section: Section<'_>,
    mut operation: Operation,
) -> Result<OpIds> {
    let window = super::window(core, id)?;
    let Some(rank) = window.rank_of(section.rank)? else { return Ok(OpIds::new()) };
    if !(window.all_open || window.targets[rank as usize].open) {
        active::await_post(core, id, rank)?;
    }
    let Section { count, datatype, .. } = section;
    let theirs = count.checked_mul(datatype.size()).filter(|&len| isize::try_from(len).is_ok());
    let why = "the target's count describes more memory than there can be";
    let len = fit(&mut operation, theirs.ok_or_else(|| Error::new(ErrorClass::Count, why))?)?;
    if len == 0 {
        return Ok(OpIds::new());
    }
    let window = super::window_mut(core, id)?;
    let (target, start) = (&window.targets[rank as usize], || window.data.location(rank, 0));
    let base = if window.flavor == Flavor::Dynamic {
        start().by_request().moved(section.displacement)
    } else if let Some(mapped) = target.mapped {
        let base = mapped.start.as_ptr().wrapping_offset(section.offset_in(target)?);
        // SAFETY: the elements lie in the part, which its owner has opened to us.
        let memory = unsafe { Buffer::typed(base, count, datatype) };
        operate_directly(&memory.window(0, len), mapped.update_lock, &operation);
        window.stored |= !matches!(operation, Operation::Get(_));
        window.used = true;
        return Ok(OpIds::new());
    } else {
        start().moved(section.offset_in(target)?)
    };
    window.used = true;
    let op_ids = osc::operate_on_array(core, (base, datatype, len), operation);
    // An operation on a lost link is dropped at once, and so has no ID.
    if op_ids.is_empty() {
        osc::check_targets(core)?;
    }
    Ok(op_ids)
}

/// Does an operation on this rank's part, in any epoch or none. Its buffers must be as long as
/// the section.
pub(crate) fn access_own(
    core: &mut CoreGuard,
    id: WindowId,
    section: Section<'_>,
    operation: &Operation,
) -> Result<()> {
    passive::sync(core, id)?;
    let window = super::window(core, id)?;
    let target = &window.targets[window.rank as usize];
    if let Some(mapped) = target.mapped.filter(|_| section.count > 0) {
        let base = mapped.start.as_ptr().wrapping_offset(section.offset_in(target)?);
        // SAFETY: the elements lie in the part.
        let memory = unsafe { Buffer::typed(base, section.count, section.datatype) };
        operate_directly(&memory, mapped.update_lock, operation);
        fence(Ordering::SeqCst);
    }
    Ok(())
}

/// Makes a request that completes when all these operations have.
pub fn request_for(core: &mut CoreGuard, id: WindowId, op_ids: OpIds) -> Result<RequestId> {
    if op_ids.is_empty() {
        // A get from a mapped part is complete, so no later access may overtake its loads.
        fence(Ordering::Acquire);
        return Ok(RequestId::SENT);
    }
    let comm = super::window(core, id)?.comm;
    Ok(core.start_task(comm, Pending { op_ids, polls: 0 }))
}
