//! Puts, gets and atomics. A transfer is cut into chunks, which all lanes that are up share. The
//! chunks of a lane that is lost go again on another: writing or reading them twice does no harm.

use std::ops::Range;

use smallvec::SmallVec;

use super::adapter::Adapter;
use super::pairs::Posted;
use super::transport::Openib;
use crate::btl::remote::Carrier;
use crate::btl::{Abilities, Atomic, Direction, LinkEvent, LinkId, Loan};
use crate::buffer::Buffer;
use crate::rcache::Registration;
use crate::verbs::{Access, Operation, Remote, Span};

/// The bounds of a chunk, where several lanes share a transfer.
const SHORTEST_STRIPE: usize = 64 << 10;
const LONGEST_STRIPE: usize = 1 << 20;

/// By device. A dead one has none.
pub(super) type Registrations = SmallVec<[Option<Registration>; 2]>;

pub(super) struct Transfer {
    way: Direction,
    token: u32,
    ours: u64,
    registrations: Registrations,
    theirs: Loan,
    stripe: usize,
    /// What is still to be posted.
    pub todo: SmallVec<[Range<usize>; 1]>,
    /// The bytes that have not completed.
    left: usize,
}

impl Openib {
    #[inline]
    pub(in crate::btl) fn abilities(&self, link: LinkId) -> Abilities {
        let theirs = self.index(link).map_or(0, |index| self.links[index].address.abilities);
        Abilities::from_bits_truncate(theirs & self.own.abilities) | Abilities::SEND
    }

    fn register(&mut self, buffer: &Buffer, access: Access) -> Option<Registrations> {
        buffer.contiguous().filter(|_| !buffer.is_empty())?;
        let attempt = |adapters: &mut [Adapter]| -> std::io::Result<_> {
            adapters.iter_mut().map(|adapter| adapter.register(buffer, access)).collect()
        };
        // The limit on locked memory is the process's, so another device's cache may be in the way.
        let all = attempt(&mut self.adapters).or_else(|_| {
            self.adapters.iter_mut().for_each(Adapter::evict);
            attempt(&mut self.adapters)
        });
        all.inspect_err(|error| tracing::info!("cannot register {} bytes: {error}", buffer.len()))
            .ok()
    }

    pub(in crate::btl) fn expose(&mut self, buffer: &Buffer, to: Abilities) -> Option<(u32, Loan)> {
        let mut access = Access::empty();
        access.set(Access::REMOTE_WRITE, to.contains(Abilities::PUT));
        access.set(Access::REMOTE_READ, to.contains(Abilities::GET));
        let own = Abilities::from_bits_truncate(self.own.abilities);
        access.set(Access::REMOTE_ATOMIC, (to & own).contains(Abilities::ATOMICS));
        let registrations = self.register(buffer, access)?;
        let key =
            |at: usize| registrations.get(at).and_then(Option::as_ref).map_or(0, |it| it.rkey());
        let address = buffer.contiguous()?.expose_provenance() as u64;
        let loan = Loan { address, keys: std::array::from_fn(key) };
        Some((self.loans.insert(registrations) as u32, loan))
    }

    pub(in crate::btl) fn withdraw(&mut self, number: u32) {
        self.loans.try_remove(number as usize);
    }

    pub(in crate::btl) fn transfer(
        &mut self,
        link: LinkId,
        way: Direction,
        ours: &Buffer,
        theirs: Loan,
        token: u32,
    ) -> bool {
        let access = if way == Direction::Get { Access::LOCAL_WRITE } else { Access::empty() };
        let (Some(index), Some(start), Some(registrations)) =
            (self.index(link), ours.contiguous(), self.register(ours, access))
        else {
            return false;
        };
        let (left, lanes) = (ours.len(), self.links[index].lanes.len());
        let stripe = match lanes {
            1 => usize::MAX,
            _ => left.div_ceil(lanes).next_multiple_of(4096).clamp(SHORTEST_STRIPE, LONGEST_STRIPE),
        };
        let (ours, todo) = (start.expose_provenance() as u64, std::iter::once(0..left).collect());
        let transfer = Transfer { way, token, ours, registrations, theirs, stripe, todo, left };
        self.links[index].transfers.push_back(self.transfers.insert(transfer));
        self.want(index);
        self.pump(index);
        true
    }

    /// The next lane in turn that is up and has room.
    fn lane_for_rdma(&mut self, link: usize) -> Option<usize> {
        let link = &mut self.links[link];
        let turns = link.lanes.clone().cycle().skip(link.last_lane + 1).take(link.lanes.len());
        let has_room = |&at: &usize| {
            self.adapters[self.lanes[at].adapter].chunks_free != 0
                && self.lanes[at].up().is_some_and(|it| it.pairs.has_room_for_rdma())
        };
        let index = turns.into_iter().find(has_room)?;
        link.last_lane = index - link.lanes.start;
        Some(index)
    }

    /// False if chunks wait for room.
    pub(super) fn pump_transfers(&mut self, link: usize) -> bool {
        while let Some(&id) = self.links[link].transfers.front() {
            let Some(index) = self.lane_for_rdma(link) else {
                return self.links[link].current.is_none();
            };
            let (lane, transfer) = (&mut self.lanes[index], &mut self.transfers[id]);
            let far = &self.links[link].address.rails[lane.theirs];
            let longest = far.max_message.min(self.own.rails[lane.rail].max_message) as usize;
            let mut range = transfer.todo.pop().expect("a listed transfer has chunks");
            let end = range.start + range.len().min(transfer.stripe).min(longest);
            if end < range.end {
                transfer.todo.push(end..std::mem::replace(&mut range.end, end));
            }
            let lkey = transfer.registrations[lane.adapter].as_ref().map_or(0, Registration::lkey);
            let span =
                Span { address: transfer.ours + range.start as u64, len: range.len() as u32, lkey };
            let address = transfer.theirs.address.wrapping_add(range.start as u64);
            let remote = Remote { address, rkey: transfer.theirs.keys[usize::from(far.device)] };
            let operation = match transfer.way {
                Direction::Put => Operation::Write(remote),
                Direction::Get => Operation::Read(remote),
            };
            if transfer.todo.is_empty() {
                self.links[link].transfers.pop_front();
            }
            self.adapters[lane.adapter].chunks_free -= 1;
            self.post_rdma(index, Posted::Chunk { transfer: id, range }, operation, span);
        }
        true
    }

    fn post_rdma(&mut self, lane: usize, what: Posted, operation: Operation<'_>, span: Span) {
        let connection = self.lanes[lane].up().expect("the lane was chosen for being up");
        if let Err(error) = connection.pairs.post(what, operation, span, false) {
            self.fail_lane(lane, error);
        }
    }

    pub(super) fn on_chunk(&mut self, link: usize, id: usize, len: usize) {
        self.transfers[id].left -= len;
        if self.transfers[id].left == 0 {
            let event = LinkEvent::Transferred(self.transfers.remove(id).token);
            self.events.push_back((self.numbering.link(link), event));
        }
    }

    /// Takes a chunk back from a lane that is lost.
    pub(super) fn redo_chunk(&mut self, link: usize, id: usize, range: Range<usize>) {
        if self.transfers[id].todo.is_empty() {
            self.links[link].transfers.push_front(id);
        }
        self.transfers[id].todo.push(range);
    }

    pub(in crate::btl) fn atomic(
        &mut self,
        link: LinkId,
        atomic: Atomic,
        word: Loan,
        token: u32,
    ) -> bool {
        let able = self.abilities(link).contains(Abilities::ATOMICS);
        let Some(link) = self.index(link).filter(|_| able) else { return false };
        self.want(link);
        // Two devices are not atomic against each other, so all operations take the first lane.
        let Some(index) = self.links[link].current else { return false };
        let lane = &mut self.lanes[index];
        let device = self.links[link].address.rails[lane.theirs].device;
        let slots = &mut self.adapters[lane.adapter].slots;
        let has_room = lane.up().is_some_and(|connection| connection.pairs.has_room_for_rdma());
        let Some(slot) = has_room.then(|| slots.take(8, false)).flatten() else { return false };
        let at = Remote { address: word.address, rkey: word.keys[usize::from(device)] };
        let operation = match atomic {
            Atomic::FetchAdd(add) => Operation::FetchAdd { at, add },
            Atomic::CompareSwap(compare, swap) => Operation::CompareSwap { at, compare, swap },
        };
        let span = slots.span(&slot, 8);
        self.post_rdma(index, Posted::Atomic { token, slot }, operation, span);
        true
    }
}
