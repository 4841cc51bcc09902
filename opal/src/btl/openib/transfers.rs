//! Puts, gets and atomics. A transfer is cut into chunks, which the best lanes that are up share.
//! The chunks of a lane that is lost go again on another: writing or reading them twice does no harm.

use std::ops::Range;

use smallvec::SmallVec;

use super::address::MAX_DEVICES;
use super::head::Control;
use super::memory::{Registrations, rkeys};
use super::pairs::Posted;
use super::transport::Openib;
use crate::btl::transport::NetworkTransport;
use crate::btl::{Atomic, Direction, LinkEvent, LinkId, MemoryHandle, Rdma, RdmaOps};
use crate::buffer::Buffer;
use crate::rcache::Registration;
use crate::verbs::{Access, Operation, Remote, Span};

/// The bounds of a chunk, where several lanes share a transfer.
const SHORTEST_STRIPE: usize = 64 << 10;
const LONGEST_STRIPE: usize = 1 << 20;

pub(super) struct Transfer {
    way: Direction,
    pub token: u32,
    ours: Buffer,
    registrations: Registrations,
    theirs: u64,
    keys: [Option<u32>; MAX_DEVICES],
    /// Its last request for a key: the token of the connection, and the request's number.
    asked: Option<(u32, u32)>,
    stripe: usize,
    /// What is still to be posted.
    pub todo: SmallVec<[Range<usize>; 1]>,
    /// The bytes that have not completed.
    left: usize,
}

/// The access that a transfer needs to our memory. Nothing reads that memory before the completion,
/// so the order of its bytes does not matter.
fn access_for(way: Direction) -> Access {
    let access = if way == Direction::Get { Access::LOCAL_WRITE } else { Access::empty() };
    access | Access::RELAXED_ORDERING
}

impl Rdma for Openib {
    #[inline]
    fn rdma_ops(&self, link: LinkId) -> RdmaOps {
        let theirs = self.index(link).map_or(0, |index| self.links[index].address.rdma_ops);
        RdmaOps::from_bits_truncate(theirs & self.own.rdma_ops)
    }

    /// Registers memory for any peer, such as a window. Programs poll such memory, so its writes
    /// keep their order. It is registered on every device, since its owner may be away when a peer
    /// needs a key.
    fn register(&mut self, buffer: &Buffer, to: RdmaOps) -> Option<(u32, MemoryHandle)> {
        buffer.contiguous().filter(|_| !buffer.is_empty())?;
        let (access, mut all) = (self.remote_access(to), Registrations::default());
        for (device, registration) in all.iter_mut().enumerate().take(self.adapters.len()) {
            *registration = self.register_on(device, buffer, access).ok()?;
        }
        self.make_handle(None, (buffer, access), all)
    }

    fn register_for_transfer(
        &mut self,
        link: LinkId,
        buffer: &Buffer,
        to: RdmaOps,
    ) -> Option<(u32, MemoryHandle)> {
        buffer.contiguous().filter(|_| !buffer.is_empty())?;
        let (link, access) = (self.index(link)?, self.remote_access(to));
        let devices = self.devices_for(link);
        // The peer reports its writes with a send. The completion of that send makes only the same
        // device's writes visible, so relaxed ordering is safe with one device only.
        let relaxed = if devices.len() == 1 { Access::RELAXED_ORDERING } else { Access::empty() };
        let registrations = self.register_message(&devices, buffer, access | relaxed)?;
        self.make_handle(Some(link), (buffer, access), registrations)
    }

    fn deregister(&mut self, number: u32) {
        self.registered.try_remove(number as usize);
    }

    fn transfer(
        &mut self,
        link: LinkId,
        way: Direction,
        ours: &Buffer,
        theirs: MemoryHandle,
        token: u32,
    ) -> bool {
        let Some(index) = self.index(link) else { return false };
        if ours.contiguous().is_none() || ours.is_empty() {
            return false;
        }
        let devices = self.devices_for(index);
        let Some(registrations) = self.register_message(&devices, ours, access_for(way)) else {
            return false;
        };
        let left = ours.len();
        let id = self.transfers.insert(Transfer {
            way,
            token,
            ours: ours.clone(),
            registrations,
            theirs: theirs.address,
            keys: rkeys(theirs.key).map(|key| (key != 0).then_some(key)),
            asked: None,
            stripe: usize::MAX,
            todo: std::iter::once(0..left).collect(),
            left,
        });
        if left > SHORTEST_STRIPE {
            let open = self.links[index].lanes.clone().filter(|&lane| self.has_keys(lane, id));
            let best = self.links[index].current.or(open.clone().next()).map(|it| self.cost(it));
            if let lanes @ 2.. = open.filter(|&lane| Some(self.cost(lane)) == best).count() {
                let share = left.div_ceil(lanes).next_multiple_of(4096);
                self.transfers[id].stripe = share.clamp(SHORTEST_STRIPE, LONGEST_STRIPE);
            }
        }
        self.links[index].transfers.push_back(id);
        self.request_connection(index);
        self.pump(index);
        true
    }

    fn atomic(&mut self, link: LinkId, atomic: Atomic, word: MemoryHandle, token: u32) -> bool {
        let able = self.rdma_ops(link).contains(RdmaOps::ATOMICS);
        let Some(link) = self.index(link).filter(|_| able) else { return false };
        self.request_connection(link);
        // Peers may use different devices of the target. Those are atomic against each other only
        // if the link is coherent.
        let is_open = !self.links[link].tx.is_closing();
        let Some(index) = self.links[link].current.filter(|_| is_open) else { return false };
        let lane = &mut self.lanes[index];
        let device = self.links[link].address.rails[lane.theirs].device;
        let slots = &mut self.adapters[lane.adapter].slots;
        let has_room = lane.up().is_some_and(|connection| connection.pairs.has_room_for_rdma());
        let Some(slot) = has_room.then(|| slots.take(8, false)).flatten() else { return false };
        let at = Remote { address: word.address, rkey: rkeys(word.key)[usize::from(device)] };
        let operation = match atomic {
            Atomic::FetchAdd(add) => Operation::FetchAdd { at, add },
            Atomic::CompareSwap(compare, swap) => Operation::CompareSwap { at, compare, swap },
        };
        let span = slots.span(&slot, 8);
        self.post_rdma(index, Posted::Atomic { token, slot }, operation, span);
        true
    }
}

impl Openib {
    fn is_up(&self, lane: usize) -> bool {
        self.lanes[lane].connection.as_ref().is_some_and(|connection| connection.up)
    }

    fn far_device(&self, lane: usize) -> usize {
        let lane = &self.lanes[lane];
        self.links[lane.link].address.rails[lane.theirs].device.into()
    }

    /// Whether both ends of a transfer are registered on a lane's devices.
    fn has_keys(&self, lane: usize, id: usize) -> bool {
        let transfer = &self.transfers[id];
        transfer.registrations[self.lanes[lane].adapter].is_some()
            && transfer.keys[self.far_device(lane)].is_some()
    }

    /// The next lane in turn that has room for a transfer, and is as good as `best`.
    fn lane_for_rdma(&mut self, best: usize, id: usize) -> Option<usize> {
        let link = Some(self.lanes[best].link).filter(|&it| !self.links[it].tx.is_closing())?;
        let (lanes, last) = (self.links[link].lanes.clone(), self.links[link].last_lane);
        let suits = |&at: &usize| {
            let lane = &self.lanes[at];
            self.adapters[lane.adapter].chunks_free != 0
                && lane.connection.as_ref().is_some_and(|it| it.up && it.pairs.has_room_for_rdma())
                && (at == best || self.has_keys(at, id) && self.cost(at) == self.cost(best))
        };
        let index = lanes.clone().cycle().skip(last + 1).take(lanes.len()).find(suits)?;
        self.links[link].last_lane = index - lanes.start;
        Some(index)
    }

    /// Posts the chunks of a link's transfers. False if some still wait for room.
    pub(super) fn pump_transfers(&mut self, link: usize) -> bool {
        while let Some((lane, control)) = self.links[link].keys.pending.pop_front() {
            self.on_key_control(lane, control);
        }
        while let Some(&id) = self.links[link].transfers.front() {
            let mut lanes = self.links[link].lanes.clone();
            let Some(best) = lanes.find(|&lane| self.is_up(lane) && self.has_keys(lane, id)) else {
                match self.links[link].current.is_some_and(|lane| self.seek_keys(lane, id)) {
                    true => continue,
                    false => return true,
                }
            };
            let Some(index) = self.lane_for_rdma(best, id) else { return false };
            let (lane, transfer) = (&mut self.lanes[index], &mut self.transfers[id]);
            let far = &self.links[link].address.rails[lane.theirs];
            let longest = far.max_message.min(self.own.rails[lane.rail].max_message) as usize;
            let mut range = transfer.todo.pop().expect("a listed transfer has chunks");
            let end = range.start + range.len().min(transfer.stripe).min(longest);
            if end < range.end {
                transfer.todo.push(end..std::mem::replace(&mut range.end, end));
            }
            let lkey = transfer.registrations[lane.adapter].as_ref().map_or(0, Registration::lkey);
            let start = transfer.ours.contiguous().map_or(0, |it| it.expose_provenance());
            let span =
                Span { address: (start + range.start) as u64, len: range.len() as u32, lkey };
            let address = transfer.theirs.wrapping_add(range.start as u64);
            let remote =
                Remote { address, rkey: transfer.keys[usize::from(far.device)].unwrap_or(0) };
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

    /// Gets both keys of a transfer for a lane, when no lane that has them is up. True once it has
    /// both.
    #[cold]
    fn seek_keys(&mut self, index: usize, id: usize) -> bool {
        let (link, device) = (self.lanes[index].link, self.lanes[index].adapter);
        let transfer = &mut self.transfers[id];
        if transfer.registrations[device].is_none() {
            // No chunk is under way, and the limit on locked memory may have room for only one.
            transfer.registrations = Registrations::default();
            let (ours, access) = (transfer.ours.clone(), access_for(transfer.way));
            let Ok(registration @ Some(_)) = self.register_on(device, &ours, access) else {
                self.fail_transfer(index, id, "this rank");
                return false;
            };
            self.transfers[id].registrations[device] = registration;
        }
        if self.has_keys(index, id) {
            return true;
        }
        let (transfer, exchange) = (&mut self.transfers[id], &mut self.links[link].keys);
        if let Some(connection) = self.lanes[index].up()
            && transfer.asked.is_none_or(|(token, _)| token != connection.pairs.token)
        {
            exchange.requests = exchange.requests.wrapping_add(1);
            let (request, address) = (exchange.requests, transfer.theirs);
            transfer.asked = Some((connection.pairs.token, request));
            self.send_control(index, Control::KeyWanted { request, address });
        }
        false
    }

    /// Queues a control frame, and posts it at once if it can, since the process may be about to
    /// sleep.
    fn send_control(&mut self, lane: usize, control: Control) {
        // The peer may know that the lane is up before we do.
        self.lanes[lane].connection.iter_mut().for_each(|it| it.controls.push_back(control));
        if !self.pump_lane(lane) {
            self.schedule(self.lanes[lane].link);
        }
    }

    #[cold]
    fn on_key_control(&mut self, index: usize, control: Control) {
        let (link, device) = (self.lanes[index].link, self.lanes[index].adapter);
        match control {
            Control::KeyWanted { request, address } => {
                let key = self.register_on_another_device(link, address, device);
                self.send_control(index, Control::Key { request, key });
            }
            Control::Key { request, key } => {
                let has_asked = |it: &Transfer| it.asked.is_some_and(|(_, own)| own == request);
                let mut waiting = self.links[link].transfers.iter().copied();
                let Some(id) = waiting.find(|&id| has_asked(&self.transfers[id])) else { return };
                let far = self.far_device(index);
                match key {
                    Some(_) => self.transfers[id].keys[far] = key,
                    None => self.fail_transfer(index, id, "the peer"),
                }
            }
            _ => {}
        }
    }

    /// Fails a link because a transfer's memory cannot be registered for a lane. `whose` names the
    /// end.
    fn fail_transfer(&mut self, lane: usize, id: usize, whose: &str) {
        let (link, port) = (self.lanes[lane].link, &self.rails[self.lanes[lane].rail].name);
        let why = format!(
            "a message of {} bytes has to go on through {port}, for which {whose} cannot register \
             it; raise ulimit -l",
            self.transfers[id].ours.len()
        );
        self.report(link, LinkEvent::Failed(why));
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
            self.report(link, event);
        }
    }

    /// Takes a chunk back from a lane that is lost.
    pub(super) fn redo_chunk(&mut self, link: usize, id: usize, range: Range<usize>) {
        if self.transfers[id].todo.is_empty() {
            self.links[link].transfers.push_front(id);
        }
        self.transfers[id].todo.push(range);
    }
}
