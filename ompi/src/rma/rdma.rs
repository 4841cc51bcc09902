//! Operations that a device carries out, with no help from the target's processor.

use opal::btl::{Atomic, Direction, LinkId, MemoryHandle, Rdma, RdmaOps};
use opal::buffer::Buffer;
use opal::class::Slab;
use opal::datatype::Primitive;
use opal::op::Op;

use super::origin::{Operand, Origin, RemoteAddress, Step, Update};
use super::{Change, OpId, Rma};
use crate::scratch::Aligned;

/// The bit that tells this protocol's transfer tokens from those of the mtl.
const TOKEN_BIT: u32 = 1 << 31;

/// The most RDMA operations under way. Each has a bounce buffer of [`SLOT`] bytes, through which
/// its data passes if it fits, so that the program's small variables need not be registered.
const MOST_IN_FLIGHT: usize = 128;
const SLOT: usize = 512;

/// The endpoint that does RDMA, and the main link to the target with its state.
type Route<'a> = (&'a mut dyn Rdma, LinkId, &'a mut Origin);

/// The result of trying RDMA: `None` if the operation has to wait, and `Some(None)` if it must go
/// as frames.
type Attempt = Option<Option<Step>>;

struct RdmaOperation {
    link: LinkId,
    op_id: OpId,
    /// Where the slot's bytes, or the word fetched, belong.
    result: Option<Buffer>,
    /// What to do as frames if the transfer is aborted. An atomic operation is never repeated.
    fallback: Option<Fallback>,
}

/// A put from the buffer, or a get into it, at this place in the target.
pub(super) type Fallback = (Direction, RemoteAddress, Buffer);

#[derive(Default)]
pub(super) struct InFlight {
    all: Slab<RdmaOperation>,
    slots: Aligned,
}

impl InFlight {
    /// Whether a put may go by RDMA. A device repeats a write after a link has failed, and a word
    /// may be a flag that its owner has cleared by then. So a word goes as a frame, which arrives
    /// once.
    pub fn may_put(&self, from: &Buffer) -> bool {
        from.len() > size_of::<u64>()
    }

    /// The token of the next operation, and its bounce buffer if `len` bytes fit there.
    fn next(&mut self, len: usize) -> Option<(u32, Option<Buffer>)> {
        let number = Some(self.all.vacant_key()).filter(|&number| number < MOST_IN_FLIGHT)?;
        self.slots.grow_to(MOST_IN_FLIGHT * SLOT);
        let slot = (len <= SLOT).then(|| self.slots.window(number * SLOT, len));
        Some((TOKEN_BIT | number as u32, slot))
    }

    fn add(&mut self, origin: &mut Origin, operation: RdmaOperation) -> Step {
        origin.rdma_pending += 1;
        let step = if operation.op_id == OpId::DONE { Step::Complete } else { Step::Issued };
        self.all.insert(operation);
        step
    }

    /// What the transfer with this token was to do.
    pub fn fallback(&self, token: u32) -> &Fallback {
        self.all[index_of(token)].fallback.as_ref().expect("only transfers are aborted")
    }

    /// Forgets a transfer that has gone as frames instead.
    pub fn forget(&mut self, origin: &mut Origin, token: u32) {
        self.all.remove(index_of(token));
        origin.rdma_pending -= 1;
    }

    /// Forgets the operations on a lost link, and returns their IDs.
    pub fn abandon(&mut self, link: LinkId) -> Vec<OpId> {
        let of_link = self.all.iter().filter(|(_, operation)| operation.link == link);
        let op_ids = of_link.map(|(_, operation)| operation.op_id).collect();
        self.all.retain(|_, operation| operation.link != link);
        op_ids
    }

    pub fn put(
        &mut self,
        (rdma, link, origin): Route<'_>,
        (via, to): (LinkId, MemoryHandle),
        (place, from): (&RemoteAddress, &Buffer),
        op_id: OpId,
    ) -> Attempt {
        if !rdma.rdma_ops(via).contains(RdmaOps::PUT) || !is_usable_by_device(from) {
            return Some(None);
        }
        let (token, slot) = self.next(from.len())?;
        let op_id =
            slot.as_ref().inspect(|slot| slot.copy_from(from)).map_or(op_id, |_| OpId::DONE);
        let from = slot.unwrap_or_else(|| from.clone());
        let started = rdma.transfer(via, Direction::Put, &from, to, token);
        let fallback = Some((Direction::Put, *place, from));
        let put = RdmaOperation { link, op_id, result: None, fallback };
        Some(started.then(|| self.add(origin, put)))
    }

    pub fn get(
        &mut self,
        (rdma, link, origin): Route<'_>,
        (via, from): (LinkId, MemoryHandle),
        (place, into): (&RemoteAddress, &Buffer),
        op_id: OpId,
    ) -> Attempt {
        if !rdma.rdma_ops(via).contains(RdmaOps::GET) || !is_usable_by_device(into) {
            return Some(None);
        }
        let (token, slot) = self.next(into.len())?;
        let started =
            rdma.transfer(via, Direction::Get, slot.as_ref().unwrap_or(into), from, token);
        let result = slot.map(|_| into.clone());
        let fallback = Some((Direction::Get, *place, into.clone()));
        Some(started.then(|| self.add(origin, RdmaOperation { link, op_id, result, fallback })))
    }

    pub fn atomic(
        &mut self,
        (rdma, link, origin): Route<'_>,
        (via, word): (LinkId, MemoryHandle),
        update: &Update,
        op_id: OpId,
    ) -> Attempt {
        let able = rdma.rdma_ops(via).contains(RdmaOps::ATOMICS | RdmaOps::COHERENT);
        let Some(atomic) = on_device(update).filter(|_| able && word.address.is_multiple_of(8))
        else {
            return Some(None);
        };
        let (token, _) = self.next(0)?;
        rdma.atomic(via, atomic, word, token).then(|| {
            origin.atomics_pending += 1;
            let operation =
                RdmaOperation { link, op_id, result: update.old.clone(), fallback: None };
            Some(self.add(origin, operation))
        })
    }
}

fn index_of(token: u32) -> usize {
    (token & !TOKEN_BIT) as usize
}

fn is_usable_by_device(ours: &Buffer) -> bool {
    ours.len() <= SLOT || ours.contiguous().is_some()
}

/// The device's form of an update, if it has one.
fn on_device(update: &Update) -> Option<Atomic> {
    use Primitive::{I64, Long, U64, ULong};
    let (Operand::Copied(bytes, _), 8) = (&update.operand, update.len) else { return None };
    let word = |at: usize| u64::from_ne_bytes(bytes.as_chunks().0[at]);
    match update.change {
        _ if update.change.primitive().size() != 8 => None,
        Change::Read(_) => Some(Atomic::FetchAdd(0)),
        Change::Apply(Op::Sum, I64 | U64 | Long | ULong) => Some(Atomic::FetchAdd(word(0))),
        Change::CompareSwap(_) => Some(Atomic::CompareSwap(word(0), word(1))),
        _ => None,
    }
}

impl Rma {
    /// Whether a transfer's token is one of this protocol's.
    pub fn owns_token(token: u32) -> bool {
        token & TOKEN_BIT != 0
    }

    fn complete_rdma(&mut self, token: u32) -> RdmaOperation {
        let operation = self.in_flight.all.remove(index_of(token));
        self.peer(operation.link).origin.rdma_pending -= 1;
        self.open.remove(&operation.op_id);
        operation
    }

    /// The transfer with this token is over.
    pub fn on_transferred(&mut self, token: u32) {
        if let Some(into) = self.complete_rdma(token).result {
            into.copy_from(&self.in_flight.slots.window(index_of(token) * SLOT, into.len()));
        }
    }

    /// The transfer with this token was aborted. It keeps its bounce buffer, and counts as under
    /// way, until it has been sent as frames.
    pub fn on_transfer_aborted(&mut self, token: u32) {
        let RdmaOperation { link, op_id, .. } = self.in_flight.all[index_of(token)];
        self.schedule_flush(link).origin.repeat(token, op_id);
    }

    /// The atomic operation with this token is over, and this is what the word held.
    pub fn on_fetched(&mut self, token: u32, old: u64) {
        let operation = self.complete_rdma(token);
        self.peer(operation.link).origin.atomics_pending -= 1;
        if let Some(into) = operation.result {
            into.write(0, &old.to_ne_bytes());
        }
    }
}
