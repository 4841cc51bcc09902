//! Operations on memory that a datatype lays out, and the choice of a route for them.

use opal::btl::WHOLE_PAYLOAD;
use opal::buffer::Buffer;
use opal::datatype::{Datatype, Primitive};
use smallvec::SmallVec;

use super::{Location, calls};
use crate::core::CoreGuard;
use crate::rma::batch::{self, Batch, MOST_DATA};
use crate::rma::origin::Action;
use crate::rma::{Change, OpId};

/// Blocks this long on average are worth an operation each, which a device or the kernel can do.
const LONG_BLOCK: usize = 16 << 10;

/// A batch is a copy, so only this many operations may wait ahead of a long one.
const BATCHES_AHEAD: usize = 16;

/// What is done to the target's memory. All buffers that are used have one length.
pub enum Operation {
    /// These bytes are stored at the target.
    Put(Buffer),
    /// The target's bytes are fetched into this buffer.
    Get(Buffer),
    /// The target's elements change atomically.
    Update {
        /// How each element changes.
        change: Change,
        /// The operands, packed.
        operand: Buffer,
        /// The buffer for the elements' previous values.
        old: Option<Buffer>,
    },
}

/// The parts of an operation that were not complete at once.
pub type OpIds = SmallVec<[OpId; 2]>;

/// Starts an operation on the first `len` packed bytes, at least one, of an array at `base`.
pub(crate) fn operate_on_array(
    core: &mut CoreGuard,
    (base, datatype, len): (Location, &Datatype, usize),
    operation: Operation,
) -> OpIds {
    let seamless = datatype.blocks() == 1 && datatype.extent() == datatype.size() as isize;
    let elements = if seamless { 1 } else { len.div_ceil(datatype.size()) };
    let (blocks, first) = (datatype.blocks() * elements, base.moved(datatype.true_lb()));
    let mut op_ids = OpIds::new();
    match operation {
        Operation::Put(from) if blocks == 1 => op_ids.push(calls::put(core, first, from)),
        Operation::Get(into) if blocks == 1 => op_ids.push(calls::get(core, first, into)),
        Operation::Put(ref ours) | Operation::Get(ref ours) if len / blocks >= LONG_BLOCK => {
            let mut done = 0;
            datatype.for_each_block(0, len, |start, len| {
                let (location, piece) = (base.moved(start), ours.window(done, len));
                op_ids.push(match operation {
                    Operation::Put(_) => calls::put(core, location, piece),
                    _ => calls::get(core, location, piece),
                });
                done += len;
            });
        }
        // An update is cut into short frames, which only shared memory carries cheaply.
        Operation::Update { change, operand, old }
            if blocks == 1 && (len <= WHOLE_PAYLOAD || core.shared_link(base.owner).is_some()) =>
        {
            // An RDMA device would not take the target's update lock, so this goes as a request.
            op_ids.push(calls::update(core, first.by_request(), change, operand, old));
        }
        _ => op_ids = send_batches(core, (base, datatype, len), operation),
    }
    op_ids.retain(|op_id| !calls::is_complete(core, *op_id));
    op_ids
}

fn send_batches(
    core: &mut CoreGuard,
    (base, datatype, total): (Location, &Datatype, usize),
    operation: Operation,
) -> OpIds {
    let (change, operand, old) = match operation {
        Operation::Put(from) => (Change::Replace(Primitive::Byte), from, None),
        Operation::Get(into) => (Change::Read(Primitive::Byte), Buffer::EMPTY, Some(into)),
        Operation::Update { change, operand, old } => (change, operand, old),
    };
    let step = MOST_DATA - MOST_DATA % change.primitive().size();
    let send = |from: usize| {
        let len = step.min(total - from);
        let mut payload = batch::records(base.offset, datatype, from, len);
        let records = payload.len();
        if !operand.is_empty() {
            operand.window(from, len).append_to(&mut payload);
        }
        if payload.len() > WHOLE_PAYLOAD {
            calls::wait_for_backlog(core, base, BATCHES_AHEAD);
        }
        let old = old.as_ref().map(|old| old.window(from, len));
        let batch = Batch { area: base.area, change, records, payload, old };
        calls::operate(core, base, len, |_| Action::Batch(batch))
    };
    (0..total).step_by(step).map(send).collect()
}
