//! What a component over the btl offers besides [`Mtl`](super::Mtl). Each trait serves one user.

use std::time::Duration;

use opal::btl::{Capabilities, Frame, Header, LinkEvent, LinkId, Reconnect};
use opal::buffer::Buffer;
use orte::proto::note::Ranks;

use super::{Fault, Mismatch, Reply, Waiting};
use crate::request::{Envelope, RequestId, Signature};

/// For the point-to-point calls, which write and read a message of one frame in a shared-memory
/// ring themselves, with no request.
pub(crate) trait ShortPath {
    /// Whether a new message may go straight to its ring, since it could overtake nothing.
    fn may_send_directly(&self) -> bool;

    /// Whether a new receive has first claim on the next frame, and may skip the queues.
    fn may_receive_directly(&self) -> bool;

    /// Whether a message of `len` bytes, too long for a short frame, may go as one full frame.
    fn fits_one_frame(&self, len: usize) -> bool;

    /// The header of the full frame that holds a whole message of `total` bytes.
    fn encode_whole(envelope: Envelope, total: usize) -> Header;

    /// The message in `frame`, if all of it is there and it needs no answer.
    fn decode_whole(frame: Frame<'_>) -> Option<(Envelope, &[u8])>;
}

/// For progress, which polls the btl and passes on what is not the one-sided protocol's.
pub(crate) trait BtlEvents {
    /// Prepares for frames from `link`. `network` describes its transport, if it is on the network.
    fn add_link(&mut self, link: LinkId, network: Option<Capabilities>);

    /// Takes in a frame that arrived on `link`.
    fn on_frame(&mut self, link: LinkId, frame: Frame<'_>) -> Result<(), Fault>;

    /// Where the next bytes of the frame with this header go, if that is a receive's buffer.
    fn destination(&mut self, link: LinkId, header: &Header) -> Option<Buffer>;

    /// Notes that the first `len` bytes of the [`BtlEvents::destination`] have been filled.
    fn on_placed(&mut self, link: LinkId, header: &Header, len: usize);

    /// Handles a new connection, the peer's signal on one, or the end of an RDMA transfer.
    fn on_link_event(
        &mut self,
        btl: &mut impl Reconnect,
        link: LinkId,
        event: &LinkEvent,
    ) -> Result<(), Fault>;
}

/// The user's limits on the memory for unexpected messages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub budget: usize,
    /// The most that the budget grows to; `None` if it stays fixed.
    pub cap: Option<usize>,
    /// How long blocked ranks must have waited before that counts as a stall.
    pub stall: Duration,
}

/// What came of an attempt to grow the budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Growth {
    Grown,
    /// The budget is fixed, and the senders go on waiting.
    Fixed,
    /// The budget is at its cap.
    Exhausted,
}

/// For the stall detector and the counters: the budget for unexpected messages. While a receiver's
/// budget is spent, its senders send envelopes and defer the payloads.
pub(crate) trait FlowControl {
    /// The limits, with the budget as far as it has grown.
    fn limits(&self) -> Limits;

    /// The bytes that count against the budget now.
    fn unexpected_bytes(&self) -> usize;

    /// How many peers make us defer payloads.
    fn throttled_links(&self) -> usize;

    /// A number that changes whenever a request completes or an unexpected payload arrives.
    fn activity(&self) -> u64;

    /// How many payloads our senders have had to defer so far.
    fn deferred_so_far(&self) -> u64;

    /// The links whose senders defer a payload now.
    fn deferred_links(&self) -> Vec<LinkId>;

    /// The link of the oldest message whose payload is still deferred.
    fn oldest_deferred_link(&mut self) -> Option<LinkId>;

    /// Fetches deferred payloads if any of the budget is free. This is for a program that waits,
    /// and so will free no more of it.
    fn use_spare_budget(&mut self);

    /// Doubles the budget if the limits allow, and lets senders go on. With `spill`, what exceeds
    /// the present budget is kept in temporary files from now on.
    fn grow_budget(&mut self, spill: bool) -> Growth;
}

/// For the stall detector: carries the questions and answers of a [`Survey`](super::Survey).
pub(crate) trait Surveys {
    /// Whether this rank holds up a sender, or has been asked by a rank that does.
    fn may_be_stalled(&self) -> bool;

    /// Whether a peer waits for an answer.
    fn is_asked(&self) -> bool;

    /// Starts a survey. Replies to earlier ones are dropped from now on.
    fn begin_survey(&mut self);

    /// Asks the peer behind `link` whom it waits for.
    fn ask_peer(&mut self, link: LinkId);

    /// The replies that have come since the last call.
    fn take_replies(&mut self) -> Vec<(LinkId, Reply)>;

    /// Tells every peer that has asked how, for how long and for whom this rank has waited.
    fn answer_questions(&mut self, waiting: Waiting, lasted: Duration, releasers: &[Ranks]);
}

pub(super) const CHILDREN: u32 = 8;

/// The parent and the children of `rank` in the tree along which a job quiesces.
pub(crate) fn neighbours(rank: u32, size: u32) -> (Option<u32>, std::ops::Range<u32>) {
    let first = rank.saturating_mul(CHILDREN).saturating_add(1).min(size);
    (rank.checked_sub(1).map(|above| above / CHILDREN), first..size.min(first + CHILDREN))
}

/// The links to a rank's [`neighbours`].
pub(crate) struct Tree {
    pub parent: Option<LinkId>,
    pub children: Vec<LinkId>,
}

/// For snapshots: emptying the links before one, and going on over new transports after a restore.
pub(crate) trait Quiesce {
    /// Takes this rank's next steps, and returns true once nothing that any rank sent before its
    /// first call is in flight. The program must start nothing between those two calls.
    fn quiesce(&mut self, tree: &Tree) -> bool;

    /// How many of the frames received so far have only served to quiesce.
    fn quiesce_frames(&self) -> u64;

    /// Forgets the old transports in a restored process, which has the same peers behind the same
    /// links. Returns the links on which it may have to send before any frame has come, each of
    /// which must be added again. `pull_first` replaces the setting of that name.
    fn on_restore(&mut self, pull_first: bool) -> Vec<LinkId>;
}

/// For `--check` and the deadlock reports: comparing type signatures, and explaining a blocked send.
pub(crate) trait Checking {
    /// From now on, each message of the program's own carries its signature and is never buffered.
    fn check_messages(&mut self);

    /// Whether [`Checking::check_messages`] has been called.
    fn is_checking(&self) -> bool;

    /// Whether messages are checked, and this is one of the program's own.
    fn is_checked(&self, envelope: &Envelope, buffer: &Buffer) -> bool;

    /// The signature of a send that is checked.
    fn signature_for(&self, envelope: &Envelope, buffer: &Buffer) -> Option<Signature>;

    /// The first mismatch that has been found since the last call.
    fn take_mismatch(&mut self) -> Option<Mismatch>;

    /// Why a standard send waits for its receive, if this request is one that does.
    fn why_unbuffered(&self, id: RequestId) -> Option<&'static str>;
}
