//! Operations that a device carries out, with no help from the target's processor.

use opal::btl::{Atomic, Direction, LinkId, MemoryHandle, Rdma, RdmaOps};
use opal::buffer::Buffer;
use opal::class::Slab;
use opal::datatype::Primitive;
use opal::op::Op;

use super::origin::{Operand, Origin, Spot, Step, Update};
use super::{Change, Rma, Ticket};
use crate::scratch::Aligned;

/// The bit that tells our tokens from those of messages.
const OURS: u32 = 1 << 31;

/// The most transfers under way. Each has a slot, through which it passes if it fits, so that the
/// program's small variables need not be registered.
const MOST_FLYING: usize = 128;
const SLOT: usize = 512;

/// The endpoint that does RDMA, and the main link to the target with its state.
type Way<'a> = (&'a mut dyn Rdma, LinkId, &'a mut Origin);

/// `None` if the operation has to wait, and `Some(None)` if it must go as frames.
type Launch = Option<Option<Step>>;

struct Flight {
    link: LinkId,
    ticket: Ticket,
    /// Where the slot's bytes, or the word fetched, belong.
    result: Option<Buffer>,
    /// A transfer as frames would do it, should its link give it back.
    errand: Option<Errand>,
}

/// A put from the buffer, or a get into it.
pub(super) type Errand = (Direction, Spot, Buffer);

#[derive(Default)]
pub(super) struct Flights {
    all: Slab<Flight>,
    slots: Aligned,
}

impl Flights {
    /// A device writes again after a link has failed. A word may be a flag that its owner has
    /// cleared by then, so it goes as a frame, which arrives once.
    pub fn suits_put(&self, from: &Buffer) -> bool {
        from.len() > size_of::<u64>()
    }

    /// The number of the next flight, and its slot if `len` bytes fit there.
    fn next(&mut self, len: usize) -> Option<(u32, Option<Buffer>)> {
        let number = Some(self.all.vacant_key()).filter(|&number| number < MOST_FLYING)?;
        self.slots.grow_to(MOST_FLYING * SLOT);
        Some((OURS | number as u32, (len <= SLOT).then(|| self.slots.window(number * SLOT, len))))
    }

    fn add(&mut self, origin: &mut Origin, flight: Flight) -> Step {
        origin.flying += 1;
        let step = if flight.ticket == Ticket::DONE { Step::Complete } else { Step::Issued };
        self.all.insert(flight);
        step
    }

    /// What the transfer with this token was to do.
    pub fn errand(&self, token: u32) -> &Errand {
        self.all[(token & !OURS) as usize].errand.as_ref().expect("only transfers are given back")
    }

    /// Forgets a transfer that has gone as frames instead.
    pub fn forget(&mut self, origin: &mut Origin, token: u32) {
        self.all.remove((token & !OURS) as usize);
        origin.flying -= 1;
    }

    /// Forgets the operations on a lost link, and returns their tickets.
    pub fn abandon(&mut self, link: LinkId) -> Vec<Ticket> {
        let of_link = self.all.iter().filter(|(_, flight)| flight.link == link);
        let tickets = of_link.map(|(_, flight)| flight.ticket).collect();
        self.all.retain(|_, flight| flight.link != link);
        tickets
    }

    pub fn put(
        &mut self,
        (rdma, link, origin): Way<'_>,
        (via, to): (LinkId, MemoryHandle),
        (spot, from): (&Spot, &Buffer),
        ticket: Ticket,
    ) -> Launch {
        if !rdma.rdma_ops(via).contains(RdmaOps::PUT) || !suits_device(from) {
            return Some(None);
        }
        let (token, slot) = self.next(from.len())?;
        let ticket =
            slot.as_ref().inspect(|slot| slot.copy_from(from)).map_or(ticket, |_| Ticket::DONE);
        let from = slot.unwrap_or_else(|| from.clone());
        let started = rdma.transfer(via, Direction::Put, &from, to, token);
        let errand = Some((Direction::Put, *spot, from));
        Some(started.then(|| self.add(origin, Flight { link, ticket, result: None, errand })))
    }

    pub fn get(
        &mut self,
        (rdma, link, origin): Way<'_>,
        (via, from): (LinkId, MemoryHandle),
        (spot, into): (&Spot, &Buffer),
        ticket: Ticket,
    ) -> Launch {
        if !rdma.rdma_ops(via).contains(RdmaOps::GET) || !suits_device(into) {
            return Some(None);
        }
        let (token, slot) = self.next(into.len())?;
        let started =
            rdma.transfer(via, Direction::Get, slot.as_ref().unwrap_or(into), from, token);
        let result = slot.map(|_| into.clone());
        let errand = Some((Direction::Get, *spot, into.clone()));
        Some(started.then(|| self.add(origin, Flight { link, ticket, result, errand })))
    }

    pub fn atomic(
        &mut self,
        (rdma, link, origin): Way<'_>,
        (via, word): (LinkId, MemoryHandle),
        update: &Update,
        ticket: Ticket,
    ) -> Launch {
        let able = rdma.rdma_ops(via).contains(RdmaOps::ATOMICS | RdmaOps::COHERENT);
        let Some(atomic) = on_device(update).filter(|_| able && word.address.is_multiple_of(8))
        else {
            return Some(None);
        };
        let (token, _) = self.next(0)?;
        rdma.atomic(via, atomic, word, token).then(|| {
            origin.flying_atomics += 1;
            Some(
                self.add(origin, Flight { link, ticket, result: update.old.clone(), errand: None }),
            )
        })
    }
}

fn suits_device(ours: &Buffer) -> bool {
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
        token & OURS != 0
    }

    fn land(&mut self, token: u32) -> Flight {
        let flight = self.flights.all.remove((token & !OURS) as usize);
        self.peer(flight.link).origin.flying -= 1;
        self.open.remove(&flight.ticket);
        flight
    }

    /// The transfer with this token is over.
    pub fn on_transferred(&mut self, token: u32) {
        if let Some(into) = self.land(token).result {
            into.copy_from(&self.flights.slots.window((token & !OURS) as usize * SLOT, into.len()));
        }
    }

    /// The link has given back the transfer with this token. It keeps its slot, and counts as flying,
    /// until it has gone as frames.
    pub fn on_transfer_aborted(&mut self, token: u32) {
        let Flight { link, ticket, .. } = self.flights.all[(token & !OURS) as usize];
        self.work_for(link).origin.repeat(token, ticket);
    }

    /// The atomic operation with this token is over, and this is what the word held.
    pub fn on_fetched(&mut self, token: u32, old: u64) {
        let flight = self.land(token);
        self.peer(flight.link).origin.flying_atomics -= 1;
        if let Some(into) = flight.result {
            into.write(0, &old.to_ne_bytes());
        }
    }
}
