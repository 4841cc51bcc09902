//! The origin's half of the protocol: each link's operations in order, and the frames for them.
//!
//! Frames are applied in the order of sending, and exactly once. Nothing orders them against the
//! transfers of a device, or those against each other, except waiting for one to be over.

use std::collections::VecDeque;

use opal::btl::{Direction, LinkId, MemoryHandle, WHOLE_PAYLOAD};
use opal::buffer::Buffer;

use super::batch::Batch;
use super::packet::{Packet, Span};
use super::{Change, Paths, Rma};
use crate::Error;
use crate::mtl::Fault;

/// The most requests on one link that may wait for an answer.
const MOST_PENDING: usize = 256;

/// An operand of at most this many bytes is copied.
const SHORT_OPERAND: usize = 32;

/// From this length on, the kernel's copy between processes is faster than frames.
const SHORTEST_PUSH: usize = 4096;

/// Names an operation until it is complete. Nobody has to wait for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OpId(u64);

impl OpId {
    /// The ID of an operation that was complete at once.
    pub const DONE: Self = Self(0);
}

/// Where an operation starts in the target's memory, in the terms of each route that leads there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RemoteAddress {
    pub area: u64,
    pub offset: u64,
    /// The address in the target process, for the kernel's copy between processes.
    pub address: Option<u64>,
    /// The memory handle for a device, with the link of the endpoint that does RDMA.
    pub handle: Option<(LinkId, MemoryHandle)>,
}

impl RemoteAddress {
    fn span(&self, from: usize, len: usize) -> Span {
        Span { area: self.area, offset: self.offset + from as u64, len }
    }
}

pub(crate) enum Operand {
    Copied([u8; SHORT_OPERAND], usize),
    Borrowed(Buffer),
}

impl Operand {
    pub fn new(buffer: Buffer) -> Self {
        let mut bytes = [0; SHORT_OPERAND];
        let Some(room) = bytes.get_mut(..buffer.len()) else { return Self::Borrowed(buffer) };
        buffer.read(0, room);
        Self::Copied(bytes, buffer.len())
    }

    fn with<R>(&self, read: impl FnOnce(&Buffer) -> R) -> R {
        match self {
            // SAFETY: every caller only copies from the operand, and keeps nothing.
            Self::Copied(bytes, len) => unsafe { Buffer::reading(&bytes[..*len], read) },
            Self::Borrowed(buffer) => read(buffer),
        }
    }
}

pub(crate) struct Update {
    pub change: Change,
    /// The bytes of the elements that change.
    pub len: usize,
    pub operand: Operand,
    pub old: Option<Buffer>,
}

pub(crate) enum Action {
    Put(RemoteAddress, Buffer),
    Get(RemoteAddress, Buffer),
    Update(RemoteAddress, Update),
    Batch(Batch),
    /// Repeats as frames the RDMA transfer with this token, which was aborted.
    Repeat(u32),
    /// Has the target apply all earlier operations before any later one.
    Fence,
    /// Completes when all earlier operations are complete at the target.
    Flush,
    /// Completes when all earlier operations are complete at the origin.
    FlushLocal,
}

/// A request whose answer has not arrived in full.
struct PendingAnswer {
    into: Buffer,
    arrived: usize,
    /// What the answer completes, and how many stores it confirms.
    op_id: OpId,
    confirms: u64,
}

/// How far a link's first operation has come.
pub(crate) enum Step {
    /// A part of the operation has been sent.
    Partly,
    /// All of the operation has been sent. An answer or a device will complete it.
    Issued,
    Complete,
}

#[derive(Default)]
pub(crate) struct Origin {
    queue: VecDeque<(Action, OpId)>,
    /// How many bytes of the first queued operation have been sent.
    sent: usize,
    pending: VecDeque<PendingAnswer>,
    /// How many RDMA operations are under way, and how many of those are atomic operations.
    pub rdma_pending: usize,
    pub atomics_pending: usize,
    /// Counts of the frames that store: all that were sent, those known to be applied, and those
    /// before the last fence.
    stores: u64,
    confirmed: u64,
    fenced: u64,
}

impl Origin {
    /// Queues a transfer again, ahead of the fences that wait for it.
    pub fn repeat(&mut self, token: u32, op_id: OpId) {
        self.queue.insert(usize::from(self.sent != 0), (Action::Repeat(token), op_id));
    }

    fn is_remotely_complete(&self) -> bool {
        self.is_locally_complete() && self.is_confirmed()
    }

    fn is_locally_complete(&self) -> bool {
        self.queue.is_empty() && self.awaits_nothing()
    }

    fn awaits_nothing(&self) -> bool {
        self.pending.is_empty() && self.rdma_pending == 0
    }

    fn is_confirmed(&self) -> bool {
        self.confirmed == self.stores
    }

    /// Sends a frame that the target answers into `into`.
    fn ask(
        &mut self,
        send: impl FnOnce() -> Option<usize>,
        into: Buffer,
        op_id: OpId,
    ) -> Option<()> {
        (self.pending.len() < MOST_PENDING).then(send)??;
        self.pending.push_back(PendingAnswer { into, arrived: 0, op_id, confirms: self.stores });
        Some(())
    }

    /// Returns `None` until the first `stores` frames that store are known to be applied, and asks
    /// the target to confirm them if no answer is due that would.
    fn confirm(&mut self, paths: &mut Paths<'_>, link: LinkId, stores: u64) -> Option<()> {
        if self.pending.back().map_or(self.confirmed, |last| last.confirms) < stores {
            let send = || paths.main.send(link, &Packet::Flush.encode(), &Buffer::EMPTY, 0);
            self.ask(send, Buffer::EMPTY, OpId::DONE);
        }
        (self.confirmed >= stores).then_some(())
    }

    fn put(
        &mut self,
        paths: &mut Paths<'_>,
        link: LinkId,
        to: &RemoteAddress,
        from: &Buffer,
    ) -> Option<Step> {
        let header = Packet::Put(to.span(0, from.len())).encode();
        self.sent += paths.main.send(link, &header, from, self.sent)?;
        self.stores += 1;
        Some(if self.sent == from.len() { Step::Complete } else { Step::Partly })
    }

    fn get(
        &mut self,
        (paths, link): (&mut Paths<'_>, LinkId),
        from: &RemoteAddress,
        into: &Buffer,
        op_id: OpId,
    ) -> Option<Step> {
        let header = Packet::Get(from.span(0, into.len())).encode();
        let send = || paths.main.send(link, &header, &Buffer::EMPTY, 0);
        self.ask(send, into.clone(), op_id).map(|()| Step::Issued)
    }

    fn batch(
        &mut self,
        (paths, link): (&mut Paths<'_>, LinkId),
        Batch { area, change, records, payload, old }: &Batch,
        op_id: OpId,
    ) -> Option<Step> {
        let span = Span { area: *area, offset: *records as u64, len: payload.len() };
        let header = Packet::Batch { span, change: *change, fetch: old.is_some() }.encode();
        let send = |all: &Buffer| paths.main.send(link, &header, all, self.sent);
        // SAFETY: the send copies the bytes before it returns.
        self.sent += (self.pending.len() < MOST_PENDING)
            .then(|| unsafe { Buffer::reading(payload, send) })??;
        if self.sent < payload.len() {
            return Some(Step::Partly);
        }
        self.stores += 1;
        let Some(into) = old.clone() else { return Some(Step::Complete) };
        self.pending.push_back(PendingAnswer { into, arrived: 0, op_id, confirms: self.stores });
        Some(Step::Issued)
    }

    /// Sends the next elements that fit in one frame.
    fn update(
        &mut self,
        (paths, link): (&mut Paths<'_>, LinkId),
        at: &RemoteAddress,
        Update { change, len: total, operand, old }: &Update,
        op_id: OpId,
    ) -> Option<Step> {
        let (from, width) = (self.sent, change.primitive().size());
        let len = (total - from).min(WHOLE_PAYLOAD - WHOLE_PAYLOAD % width);
        let packet =
            Packet::Update { span: at.span(from, len), change: *change, fetch: old.is_some() };
        let mut send = || {
            operand.with(|all| {
                let piece = if all.len() == *total { &all.window(from, len) } else { all };
                paths.main.send(link, &packet.encode(), piece, 0)
            })
        };
        let is_last = from + len == *total;
        match old {
            Some(old) => {
                self.ask(send, old.window(from, len), if is_last { op_id } else { OpId::DONE })?;
                self.pending.back_mut()?.confirms += 1;
            }
            None => _ = send()?,
        }
        (self.sent, self.stores) = (from + len, self.stores + 1);
        Some(match old {
            _ if !is_last => Step::Partly,
            Some(_) => Step::Issued,
            None => Step::Complete,
        })
    }
}

impl Rma {
    /// Queues an operation. One whose buffers are not needed again is complete at once.
    pub(crate) fn submit(&mut self, link: LinkId, action: Action) -> OpId {
        if self.peer(link).lost.is_some() {
            self.note_failure(link);
            return OpId::DONE;
        }
        let op_id = match action {
            Action::Fence
            | Action::Batch(Batch { old: None, .. })
            | Action::Update(_, Update { operand: Operand::Copied(..), old: None, .. }) => {
                OpId::DONE
            }
            _ => {
                self.last_id += 1;
                self.open.insert(OpId(self.last_id), ());
                OpId(self.last_id)
            }
        };
        if !std::mem::replace(&mut self.peer(link).active, true) {
            self.active.push(link);
        }
        self.schedule_flush(link).origin.queue.push_back((action, op_id));
        op_id
    }

    /// Ends every operation on `link`, and every later one, so that no wait for them lasts. A wait
    /// learns from [`Rma::failures`] that they were dropped.
    ///
    /// From now on the caller must pass on no frame or event of that link, and its transport must
    /// not touch the buffers of those operations.
    #[cold]
    pub fn on_link_lost(&mut self, link: LinkId, error: &Error) {
        let peer = self.peer(link);
        peer.lost.get_or_insert_with(|| error.clone());
        peer.target = Default::default();
        let origin = std::mem::take(&mut peer.origin);
        if !origin.is_remotely_complete() {
            self.note_failure(link);
        }
        let (queued, pending) = (origin.queue.iter(), origin.pending.iter());
        let op_ids = queued.map(|entry| entry.1).chain(pending.map(|pending| pending.op_id));
        op_ids.chain(self.in_flight.abandon(link)).for_each(|op_id| _ = self.open.remove(&op_id));
    }

    #[cold]
    fn note_failure(&mut self, link: LinkId) {
        if self.failures.iter().all(|failure| failure.0 != link) {
            let error = self.peer(link).lost.clone();
            self.failures.extend(error.map(|error| (link, error)));
        }
    }

    /// The lost links on which an operation was dropped or may not have been applied, each with its
    /// error. A link stays in this list, so that every wait that involves it can fail.
    pub fn failures(&self) -> &[(LinkId, Error)] {
        &self.failures
    }

    pub fn is_complete(&self, op_id: OpId) -> bool {
        !self.open.contains_key(&op_id)
    }

    /// How many operations wait for their turn on a link.
    pub fn backlog(&self, link: LinkId) -> usize {
        self.peers.get(link.0 as usize).map_or(0, |peer| peer.origin.queue.len())
    }

    /// Whether all operations on a link are complete here, or with `remotely` at their target too.
    pub fn is_idle(&self, link: LinkId, remotely: bool) -> bool {
        let origin = self.peers.get(link.0 as usize).map(|peer| &peer.origin);
        origin.is_none_or(|it| {
            if remotely { it.is_remotely_complete() } else { it.is_locally_complete() }
        })
    }

    /// Whether nothing waits to be sent, or for an answer.
    pub fn has_no_transfers(&self) -> bool {
        self.is_flushed() && self.active.iter().all(|&link| self.is_idle(link, false))
    }

    /// Whether an area with this label has refused a request since the last call.
    pub fn take_refusal(&mut self, label: u64) -> bool {
        self.refused.remove(&label).is_some()
    }

    /// The links on which an operation of ours is not known to be complete at its target.
    pub fn active_links(&mut self) -> &[LinkId] {
        self.active.retain(|link| {
            let peer = &mut self.peers[link.0 as usize];
            peer.active = !peer.origin.is_remotely_complete();
            peer.active
        });
        &self.active
    }

    /// Issues a link's queued operations. Returns `None` if one has to wait.
    pub(crate) fn issue(
        &mut self,
        paths: &mut Paths<'_>,
        link: LinkId,
        moved: &mut bool,
    ) -> Option<()> {
        while let Some((action, op_id)) = self.peer(link).origin.queue.pop_front() {
            let step = self.step(paths, link, &action, op_id);
            let origin = &mut self.peer(link).origin;
            match step {
                None | Some(Step::Partly) => origin.queue.push_front((action, op_id)),
                Some(Step::Issued | Step::Complete) => origin.sent = 0,
            }
            if let Step::Complete = step? {
                self.open.remove(&op_id);
            }
            *moved = true;
        }
        Some(())
    }

    fn step(
        &mut self,
        paths: &mut Paths<'_>,
        link: LinkId,
        action: &Action,
        op_id: OpId,
    ) -> Option<Step> {
        let Self { peers, in_flight, .. } = self;
        let origin = &mut peers[link.0 as usize].origin;
        let fresh = origin.sent == 0;
        match action {
            Action::Put(to, from) => {
                if let Some(address) = to.address.filter(|_| fresh && from.len() >= SHORTEST_PUSH)
                    && origin.confirmed >= origin.fenced
                    // SAFETY: the address comes from a region that the target has opened, and
                    // windows and PEs check that an operation stays inside it.
                    && unsafe { paths.main.push(link, address, from) }
                {
                    return Some(Step::Complete);
                }
                if let Some(handle) = to.handle.filter(|_| fresh && in_flight.may_put(from)) {
                    origin.confirm(paths, link, origin.fenced)?;
                    if let Some(step) =
                        in_flight.put((paths.rdma(), link, origin), handle, (to, from), op_id)?
                    {
                        return Some(step);
                    }
                }
                origin.put(paths, link, to, from)
            }
            Action::Get(from, into) => {
                // While earlier stores may not have been applied, a get goes as a frame, so that it
                // sees them.
                if origin.is_confirmed() {
                    if from.address.is_some_and(|address| paths.main.pull(link, address, into)) {
                        return Some(Step::Complete);
                    }
                    let route = (paths.rdma(), link, &mut *origin);
                    if let Some(handle) = from.handle
                        && let Some(step) = in_flight.get(route, handle, (from, into), op_id)?
                    {
                        return Some(step);
                    }
                }
                origin.get((paths, link), from, into, op_id)
            }
            Action::Repeat(token) => {
                let step = match in_flight.fallback(*token) {
                    (Direction::Put, to, from) => origin.put(paths, link, to, from)?,
                    (Direction::Get, from, into) => origin.get((paths, link), from, into, op_id)?,
                };
                if !matches!(step, Step::Partly) {
                    in_flight.forget(origin, *token);
                }
                Some(step)
            }
            Action::Update(at, update) => {
                // The updates of one origin keep their order, whichever route each takes.
                if let Some(handle) = at.handle.filter(|_| fresh && origin.is_confirmed())
                    && let Some(step) =
                        in_flight.atomic((paths.rdma(), link, origin), handle, update, op_id)?
                {
                    return Some(step);
                }
                (origin.atomics_pending == 0)
                    .then(|| origin.update((paths, link), at, update, op_id))?
            }
            Action::Batch(batch) => origin.batch((paths, link), batch, op_id),
            Action::FlushLocal => origin.awaits_nothing().then_some(Step::Complete),
            Action::Fence => (origin.rdma_pending == 0).then(|| {
                origin.fenced = origin.stores;
                Step::Complete
            }),
            Action::Flush => {
                origin.confirm(paths, link, origin.stores)?;
                origin.awaits_nothing().then_some(Step::Complete)
            }
        }
    }

    pub(crate) fn on_refusal(
        &mut self,
        link: LinkId,
        label: u64,
        answers: bool,
    ) -> Result<(), Fault> {
        self.refused.insert(label, ());
        if !answers {
            return Ok(());
        }
        if let Some(pending) = self.peer(link).origin.pending.front_mut() {
            pending.arrived = pending.into.len();
        }
        self.on_answer(link, &[])
    }

    pub(crate) fn on_answer(&mut self, link: LinkId, bytes: &[u8]) -> Result<(), Fault> {
        let origin = &mut self.peer(link).origin;
        let pending =
            origin.pending.front_mut().filter(|it| bytes.len() <= it.into.len() - it.arrived);
        let pending = pending.ok_or(Fault("an answer that nobody asked for"))?;
        pending.into.write(pending.arrived, bytes);
        pending.arrived += bytes.len();
        if let Some(done) = origin.pending.pop_front_if(|it| it.arrived == it.into.len()) {
            origin.confirmed = done.confirms;
            self.open.remove(&done.op_id);
        }
        Ok(())
    }
}
