//! Tagged messages: the interface through which the layers above send, receive and probe.
//!
//! A component implements [`Mtl`]. It matches messages and moves their bytes, and knows nothing of
//! communicators, ranks' names or waiting. [`native`] is our own protocol over the btl. What only
//! such a component needs is in [`extensions`]. Dispatch is static, through [`Component`].

mod extensions;
mod native;
mod signature;
mod survey;

use opal::btl::{Btl, Capabilities, LinkId};
use opal::buffer::Buffer;

pub(crate) use extensions::*;
pub(crate) use native::{Reconnects, Tuning};
pub(crate) use signature::{Mismatch, primitive_name};
pub(crate) use survey::{Finding, Reply, Survey, Waiting};

use crate::Error;
use crate::request::{CommId, Envelope, MessageId, Request, RequestId, Requests, Status};

/// The component that carries this process's messages.
pub(crate) type Component = native::Native;

/// A peer broke the protocol, or a message found no memory. The job cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fault(pub &'static str);

/// A message of the program's that no receive has taken.
pub(crate) struct Unmatched {
    pub link: LinkId,
    pub envelope: Envelope,
    /// How many messages this stands for. The other fields describe the first of them.
    pub count: usize,
    pub len: usize,
    /// Whether its sender is known to be in a blocking send.
    pub holds_up_its_sender: bool,
}

/// Matches tagged messages and moves their bytes.
///
/// - No method blocks. The caller polls, and calls [`Mtl::flush`] after each poll and each call that
///   may have queued an answer.
/// - The caller makes, reads and frees requests in [`Mtl::requests`]. The component activates a
///   request when it is started, keeps its `Stage` true, and completes or fails it exactly once.
///   After that, nothing may touch the request's buffer.
/// - Matching follows MPI: messages from one sender in one context do not overtake each other, and
///   a message goes to the oldest posted receive that matches it. All 64 bits of a context count.
/// - A [`LinkId`] names a peer, whatever carries its messages. `btl` leads to this process itself
///   and to the peers on this host, also for a component that has a network of its own.
pub(crate) trait Mtl: Sized {
    /// A component with the same settings and no peers or requests, for a forked child. `place` is
    /// the rank and the size of the job.
    fn fresh(&self, place: (u32, u32)) -> Self;

    /// The table of all requests, including those that are not messages.
    fn requests(&self) -> &Requests;
    fn requests_mut(&mut self) -> &mut Requests;

    /// Prepares for sends on `link`. `network` describes its transport, if it is on the network.
    fn use_link(&mut self, link: LinkId, network: Option<Capabilities>);

    /// The links that were passed to [`Mtl::use_link`] and are not lost.
    fn used_links(&self) -> impl Iterator<Item = LinkId>;

    /// Sends a standard-mode message with no request, if all of it can go at once. Otherwise it
    /// returns how many bytes went, which may be none, and the caller must [`Mtl::start_send`].
    fn try_send(
        &self,
        btl: &mut impl Btl,
        link: LinkId,
        envelope: Envelope,
        buffer: &Buffer,
    ) -> Result<(), usize>;

    /// Starts an inactive send, of which `sent` bytes have left already. A synchronous send must
    /// not complete before its receive has matched it.
    fn start_send(&mut self, btl: &mut impl Btl, id: RequestId, sent: usize);

    /// Starts an inactive persistent send.
    fn restart_send(&mut self, btl: &mut impl Btl, id: RequestId) {
        let request = &self.requests()[id];
        let attempt = match request.synchronous {
            true => Err(0),
            false => self.try_send(btl, request.link, request.envelope, &request.buffer),
        };
        match attempt {
            Ok(()) => self.requests_mut().complete_at_once(id, Status::EMPTY),
            Err(sent) => self.start_send(btl, id, sent),
        }
    }

    /// Starts an inactive receive. `pattern` repeats the request's envelope, because loading what
    /// the caller has just stored field by field would stall the processor.
    fn post_receive(&mut self, id: RequestId, pattern: Envelope);

    /// Starts an inactive persistent receive.
    fn start_receive(&mut self, id: RequestId) {
        self.post_receive(id, self.requests()[id].envelope);
    }

    /// Receives an unexpected message with no request, if all of it is here. If the message that
    /// matches needs more work, it is set aside for [`Mtl::receive_matched`] and returned as `Err`.
    /// On `None` the caller posts a receive, so a component may always return that.
    fn try_receive(
        &mut self,
        pattern: &Envelope,
        buffer: &Buffer,
    ) -> Option<Result<Status, MessageId>>;

    /// The status of the oldest unexpected message that `pattern` matches.
    fn probe(&mut self, pattern: &Envelope) -> Option<Status>;

    /// Probes, and sets the message aside so that only [`Mtl::receive_matched`] can receive it.
    fn matched_probe(&mut self, pattern: &Envelope, comm: CommId) -> Option<(MessageId, Status)>;

    /// The communicator and the envelope of a message, if a matched probe has set it aside.
    fn matched_message(&self, id: MessageId) -> Option<(CommId, Envelope)>;

    /// Starts an inactive receive of a message that was set aside.
    fn receive_matched(&mut self, message: MessageId, id: RequestId);

    /// Cancels a pending request if it is not too late. The request completes either way.
    fn cancel(&mut self, id: RequestId);

    /// Does the work that has waited for room, and returns whether anything moved.
    fn flush(&mut self, btl: &mut impl Btl) -> bool;

    /// Is called when polls have found nothing for a while. It may finish receives without their
    /// senders' help, and returns whether it did.
    fn pull_stalled(&mut self, btl: &mut impl Btl) -> bool;

    /// Whether nothing waits to be sent.
    fn is_flushed(&self) -> bool;

    /// Whether no request is pending and nothing waits to be sent.
    fn is_idle(&self) -> bool;

    /// Whether no message is on its way in or out. Requests may still wait for a match.
    fn has_no_transfers(&self) -> bool;

    /// Whether the component will send nothing until a message comes or the program makes a call.
    /// Deadlock reports rest on this, so a component that cannot tell must return false.
    fn waits_for_input(&self) -> bool;

    /// Whether a send on a link that is in use has yet to complete.
    fn has_sends(&self, link: LinkId) -> bool;

    /// The links whose peers must make progress before one of our requests can complete.
    fn awaited_links(&self) -> impl Iterator<Item = LinkId>;

    /// The program's own messages that no receive has taken, as far as the component can see them.
    fn unmatched(&self) -> impl Iterator<Item = Unmatched>;

    /// How many messages wait for a receive, including those of collectives.
    fn unexpected_messages(&self) -> usize;

    /// Fails every request that depends on `link`, and every later send on it, with `error`. A
    /// message that has arrived whole can still be received; an incomplete one fails its receive.
    ///
    /// From now on the caller must pass on no frame or event of that link, and its transport must
    /// not touch the buffers of those requests.
    fn on_link_lost(&mut self, btl: &mut impl Btl, link: LinkId, error: &Error);

    /// Why `link` was lost, if it was.
    fn link_error(&self, link: LinkId) -> Option<&Error>;

    /// Fails, with `error`, each receive that no message has matched and that `picks` accepts.
    fn fail_receives(&mut self, error: &Error, picks: impl FnMut(&Request) -> bool);
}
