//! Messages under `--check`. Each message of the program's own waits for its receive, whatever its
//! length. Its RTS carries the start of its type signature, which the receive's must match.

use opal::btl::{Btl, LinkId};
use opal::buffer::Buffer;
use opal::class::FastMap;

use super::{Native, Packet};
use crate::mtl::signature::{describe, differ, signature};
use crate::mtl::{Checking, Mismatch};
use crate::request::{Action, Envelope, RequestId, Signature, Stage};

#[derive(Default)]
pub(super) struct Checks {
    /// By link and send, the signatures of the unmatched messages, and whether their sends block.
    signatures: FastMap<(u32, u32), (Signature, bool)>,
    mismatch: Option<Mismatch>,
}

impl Checking for Native {
    fn check_messages(&mut self) {
        self.checks = Some(Box::default());
    }

    #[inline(always)]
    fn is_checking(&self) -> bool {
        self.checks.is_some()
    }

    #[inline(always)]
    fn is_checked(&self, envelope: &Envelope, buffer: &Buffer) -> bool {
        self.is_checking() && !envelope.context.is_collective() && buffer.datatype().is_some()
    }

    fn signature_for(&self, envelope: &Envelope, buffer: &Buffer) -> Option<Signature> {
        self.is_checked(envelope, buffer).then(|| signature(buffer))
    }

    fn take_mismatch(&mut self) -> Option<Mismatch> {
        self.checks.as_mut()?.mismatch.take()
    }

    fn why_unbuffered(&self, id: RequestId) -> Option<&'static str> {
        let request =
            self.requests.get(id).filter(|it| it.action == Action::Send && !it.synchronous)?;
        if request.stage != Stage::Announced || request.envelope.context.is_collective() {
            None
        } else if !self.is_eager(request.link, request.buffer.len()) {
            Some("a send this long waits for its receive; post that first, or use MPI_Sendrecv")
        } else if self.is_checking() {
            Some(
                "--check buffers no send, so this one waits for its receive; a program that relies \
                 on buffering is unsafe: post the receive first, or use MPI_Sendrecv",
            )
        } else {
            Some("its receiver has no room for this send, and mtl_flowctl_strict keeps it so")
        }
    }
}

impl Native {
    /// Announces the link's first queued send if it has a signature, and returns whether it did so.
    /// Returns `None` if there is no room.
    #[cold]
    pub(super) fn push_checked(
        &mut self,
        btl: &mut impl Btl,
        link: LinkId,
        id: RequestId,
    ) -> Option<bool> {
        let request = &self.requests[id];
        let (envelope, total) = (request.envelope, request.buffer.len());
        let of_copy = request.copy.as_ref().and_then(|copy| copy.signature.clone());
        let Some(signature) = of_copy.or_else(|| self.signature_for(&envelope, &request.buffer))
        else {
            return Some(false);
        };
        let payload = postcard::to_stdvec(&(signature, request.blocking)).expect("a Vec has room");
        let header = Packet::CheckedRts { envelope, total, send: id.0 }.encode();
        // SAFETY: the send copies the bytes before it returns.
        unsafe { Buffer::reading(&payload, |payload| btl.send(link, &header, payload, 0)) }?;
        self.requests[id].stage = Stage::Announced;
        self.requests[id].awaits_fin = false;
        self.endpoint(link).queued.pop_front();
        Some(true)
    }

    #[cold]
    pub(super) fn keep_signature(&mut self, link: LinkId, send: u32, payload: &[u8]) {
        if let (Some(checks), Ok(sent)) = (&mut self.checks, postcard::from_bytes(payload)) {
            checks.signatures.insert((link.0, send), sent);
        }
    }

    /// Compares the signature of a message, if it has one, with that of the receive which matched
    /// it.
    #[cold]
    pub(super) fn compare_signatures(
        &mut self,
        link: LinkId,
        envelope: Envelope,
        send: u32,
        receive: RequestId,
    ) {
        let Some(checks) = &mut self.checks else { return };
        let Some((sent, _)) = checks.signatures.remove(&(link.0, send)) else { return };
        let received = signature(&self.requests[receive].buffer);
        if differ(&sent, &received) {
            let (sent, received) = (describe(&sent), describe(&received));
            checks.mismatch.get_or_insert(Mismatch { link, envelope, sent, received });
        }
    }

    pub(super) fn forget_signature(&mut self, link: LinkId, send: u32) {
        self.checks.iter_mut().for_each(|checks| _ = checks.signatures.remove(&(link.0, send)));
    }

    pub(super) fn is_of_blocking_send(&self, link: LinkId, send: u32) -> bool {
        let sent = self.checks.as_ref().and_then(|it| it.signatures.get(&(link.0, send)));
        sent.is_some_and(|&(_, is_blocking)| is_blocking)
    }
}
