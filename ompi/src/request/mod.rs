//! The table of requests: the record of each operation from its start until its result is
//! collected. It is plain data, and knows nothing of how a message travels or how a call waits.

mod envelope;
mod status;

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use opal::btl::LinkId;
use opal::buffer::Buffer;
use opal::class::FastMap;

pub use envelope::Context;
pub(crate) use envelope::Envelope;
pub use status::{CommId, Mode, Peer, Status, TAG_UB, Tag};

use crate::Error;

/// Names a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(pub u32);

impl RequestId {
    /// Stands for every send that was complete when it was started.
    pub const SENT: Self = Self(0);
}

/// Names a message that a matched probe has set aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId(pub u32);

impl MessageId {
    /// What a matched probe of [`Peer::Null`] finds.
    pub const NO_PROC: Self = Self(u32::MAX);
}

/// How far a request has come, as a program sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestState {
    /// The request is persistent, and has not been started.
    Inactive,
    /// The operation is under way.
    Pending,
    /// The operation has ended, and its result has not been collected.
    Complete,
}

/// How far a request has come, as the protocol sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// There is no request: the entry is on the free list.
    Vacant,
    Inactive,
    Complete,
    /// A receive that no message has matched.
    Posted,
    /// A receive whose bytes are on their way.
    Receiving,
    /// A send that waits for room on its link.
    Queued,
    /// A send whose envelope has left, and that waits for the receiver's CTS or FIN.
    Announced,
    /// A send whose bytes the receiver has asked for.
    Streaming,
    /// A send whose buffer the receiver or a device may still read.
    AwaitingFin,
    /// A task that is not done.
    Working,
}

impl Stage {
    /// Whether the request is a send that is under way.
    pub fn is_sending(self) -> bool {
        matches!(self, Self::Queued | Self::Announced | Self::Streaming | Self::AwaitingFin)
    }

    /// Whether the request is a message that moves with no further match.
    pub fn is_transferring(self) -> bool {
        matches!(self, Self::Receiving | Self::Queued | Self::Streaming | Self::AwaitingFin)
    }
}

/// What starting a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Send,
    SendCopy,
    Receive,
    SendToNull,
    ReceiveFromNull,
    Task,
}

pub(crate) struct Request {
    pub buffer: Buffer,
    /// A send's envelope, or a receive's pattern.
    pub envelope: Envelope,
    pub status: Status,
    /// The bytes of a send that have left, and how many of a stream the receiver wants.
    pub moved: usize,
    pub wanted: usize,
    /// The memory behind `buffer`, if the engine sends a copy.
    pub copy: Option<Box<OwnedCopy>>,
    pub comm: CommId,
    pub link: LinkId,
    pub action: Action,
    pub stage: Stage,
    pub synchronous: bool,
    /// Whether the caller stays in the library until the request is complete.
    pub blocking: bool,
    pub awaits_fin: bool,
    pub persistent: bool,
    /// Whether nobody will collect the result, so that completion frees the request.
    pub detached: bool,
}

/// The library's own copy of a message that could not leave at once.
pub(crate) struct OwnedCopy {
    pub bytes: Vec<u8>,
    /// The copy's claim on a buffer for buffered sends.
    pub _claim: Option<BufferClaim>,
    /// The type signature of the original, if messages are checked.
    pub signature: Option<Signature>,
}

/// The start of a type signature, as runs of one type: its index in `Primitive::ALL`, and a count.
pub(crate) type Signature = Vec<(u8, usize)>;

/// One message's claim on a buffer, which ends when it is dropped.
pub(crate) struct BufferClaim {
    pub used: Arc<AtomicUsize>,
    pub bytes: usize,
    pub _batch: Arc<()>,
}

impl Drop for BufferClaim {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Relaxed);
    }
}

impl Request {
    /// An inactive request.
    #[inline(always)]
    pub fn new(
        action: Action,
        comm: CommId,
        link: LinkId,
        envelope: Envelope,
        buffer: Buffer,
    ) -> Self {
        Self {
            buffer,
            envelope,
            status: Status::EMPTY,
            moved: 0,
            wanted: 0,
            copy: None,
            comm,
            link,
            action,
            stage: Stage::Inactive,
            synchronous: false,
            blocking: false,
            awaits_fin: false,
            persistent: false,
            detached: false,
        }
    }

    /// An inactive request whose peer is [`Peer::Null`].
    pub fn without_peer(action: Action, comm: CommId) -> Self {
        Self::new(action, comm, LinkId::NONE, Envelope::from_key([0; 2]), Buffer::EMPTY)
    }

    #[inline(always)]
    pub fn state(&self) -> RequestState {
        match self.stage {
            Stage::Inactive => RequestState::Inactive,
            Stage::Complete => RequestState::Complete,
            _ => RequestState::Pending,
        }
    }

    /// Notes which message this receive has matched, and returns the receive buffer.
    #[inline(always)]
    pub fn matched(&mut self, envelope: &Envelope, total: usize) -> &Buffer {
        self.stage = Stage::Receiving;
        self.status = Status::of(envelope, total, self.buffer.len());
        &self.buffer
    }
}

/// Every request of a process.
pub(crate) struct Requests {
    /// This is not a slab, which would build each request on the stack and stall on copying it.
    all: Vec<Request>,
    vacant: Vec<u32>,
    pending: usize,
    /// How many requests have been completed so far.
    pub completions: u64,
    /// By request, why it last failed.
    errors: FastMap<u32, Error>,
}

impl Requests {
    pub fn new() -> Self {
        let sent = Request::without_peer(Action::SendToNull, CommId::SELF);
        let all = vec![Request { stage: Stage::Complete, ..sent }];
        Self { all, vacant: Vec::new(), pending: 0, completions: 0, errors: FastMap::default() }
    }

    /// How many requests are under way.
    #[inline(always)]
    pub fn pending(&self) -> usize {
        self.pending
    }

    /// A request that is under way, or whose result has not been collected.
    pub fn first_active(&self) -> Option<&Request> {
        self.iter().map(|(_, request)| request).find(|request| request.stage != Stage::Inactive)
    }

    /// All requests that exist.
    pub fn iter(&self) -> impl Iterator<Item = (RequestId, &Request)> {
        (0..).map(RequestId).zip(&self.all).skip(1).filter(|(_, it)| it.stage != Stage::Vacant)
    }

    /// How many receives no message has matched.
    pub fn posted(&self) -> usize {
        self.all.iter().filter(|request| request.stage == Stage::Posted).count()
    }

    /// Whether a send or a receive in this context is under way.
    pub fn any_pending_in(&self, context: Context) -> bool {
        let mut stages =
            self.iter().filter(|(_, it)| it.envelope.context == context).map(|it| it.1.stage);
        stages.any(|it| it == Stage::Posted || it == Stage::Receiving || it.is_sending())
    }

    #[inline(always)]
    pub fn get(&self, id: RequestId) -> Option<&Request> {
        self.all.get(id.0 as usize).filter(|request| request.stage != Stage::Vacant)
    }

    #[inline(always)]
    pub fn insert(&mut self, request: Request) -> RequestId {
        let id = RequestId(self.vacant.pop().unwrap_or_else(|| self.grow()));
        // A vacant entry owns nothing, so it need not be dropped.
        std::mem::forget(std::mem::replace(&mut self[id], request));
        id
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.all.push(Request::without_peer(Action::SendToNull, CommId::SELF));
        self.all.len() as u32 - 1
    }

    #[inline(always)]
    fn vacate(&mut self, id: RequestId) {
        let request = &mut self[id];
        request.stage = Stage::Vacant;
        if request.buffer.contiguous().is_none() {
            request.buffer = Buffer::EMPTY;
        }
        self.vacant.push(id.0);
    }

    /// Adds a send that owns its bytes, and that nobody will wait for.
    pub fn insert_copy(&mut self, request: Request, copy: Box<OwnedCopy>) -> RequestId {
        self.insert(Request { copy: Some(copy), detached: true, ..request })
    }

    /// Completes an inactive request that has nothing to wait for.
    pub fn complete_at_once(&mut self, id: RequestId, status: Status) {
        let request = &mut self[id];
        (request.stage, request.status) = (Stage::Complete, status);
    }

    #[inline(always)]
    pub fn activate(&mut self, id: RequestId, stage: Stage) -> &mut Request {
        self.pending += 1;
        let request = &mut self[id];
        request.stage = stage;
        request
    }

    #[inline(always)]
    pub fn complete(&mut self, id: RequestId) {
        self.pending -= 1;
        self.completions += 1;
        let request = &mut self[id];
        request.stage = Stage::Complete;
        if request.detached {
            self.discard(id);
        }
    }

    pub fn complete_cancelled(&mut self, id: RequestId) {
        self[id].status = Status { cancelled: true, ..Status::EMPTY };
        self.complete(id);
    }

    /// Completes a pending request as failed, and keeps `error` for [`Requests::error`].
    #[cold]
    pub fn fail(&mut self, id: RequestId, error: Error) {
        let Status { source, tag, .. } = self[id].status;
        self[id].status = Status { source, tag, failed: true, ..Status::EMPTY };
        self.errors.insert(id.0, error);
        self.complete(id);
    }

    /// The error of a request whose status says that it failed. The request may have been finished,
    /// but no other request may have failed under its number since.
    #[cold]
    pub fn error(&self, id: RequestId) -> Error {
        self.errors[&id.0].clone()
    }

    /// Forgets a request that is not pending.
    #[inline(never)]
    pub fn discard(&mut self, id: RequestId) {
        if id == RequestId::SENT {
            return;
        }
        self[id].copy = None;
        self.vacate(id);
    }

    /// Collects the result of a request that is not pending.
    #[inline(always)]
    pub fn finish(&mut self, id: RequestId) -> Status {
        if id == RequestId::SENT {
            return Status::EMPTY;
        }
        let request = &mut self[id];
        assert_ne!(request.state(), RequestState::Pending);
        let status = request.status;
        if request.persistent {
            (request.stage, request.status) = (Stage::Inactive, Status::EMPTY);
        } else {
            self.vacate(id);
        }
        status
    }
}

impl Index<RequestId> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, id: RequestId) -> &Request {
        &self.all[id.0 as usize]
    }
}

impl IndexMut<RequestId> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, id: RequestId) -> &mut Request {
        &mut self.all[id.0 as usize]
    }
}
