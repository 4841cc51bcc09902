//! Probes, and the receive of a message that a matched probe has set aside.

use opal::btl::LinkId;
use opal::buffer::Buffer;

use super::{Peer, Tag};
use crate::engine::{Awaited, CommId, Inside, MessageId, RequestId, State, Status};
use crate::mtl::Mtl;
use crate::request::{Action, Envelope, Request};
use crate::{Error, ErrorClass, Result};

const FROM_NOBODY: (MessageId, Status) = (MessageId::NO_PROC, Status::NULL);

impl State {
    /// Starts the receive of a message that was set aside.
    pub fn imrecv(&mut self, message: MessageId, buffer: Buffer) -> Result<RequestId> {
        if message == MessageId::NO_PROC {
            return Ok(self.received_nothing(CommId::SELF));
        }
        let unknown = || Error::new(ErrorClass::Request, "message is not from a matched probe");
        let (comm, envelope) = self.mtl.claimed(message).ok_or_else(unknown)?;
        let request = Request::new(Action::Receive, comm, LinkId::NONE, envelope, buffer);
        let id = self.mtl.requests.insert(request);
        self.mtl.start_claimed(message, id);
        self.mtl.flush(&mut self.transports);
        Ok(id)
    }
}

impl Inside<'_> {
    /// Looks, and if there is nothing yet, looks again after some progress.
    fn glance<T>(
        &mut self,
        pattern: Envelope,
        mut look: impl FnMut(&mut Mtl) -> Option<T>,
    ) -> Option<T> {
        look(&mut self.mtl).or_else(|| {
            if self.mtl.may_be_stalled() {
                self.stall.polls.probed(pattern);
            }
            self.progress();
            look(&mut self.mtl)
        })
    }

    /// The status of the message that such a receive would get, if one has come.
    pub fn iprobe(&mut self, comm: CommId, from: Peer, tag: Tag) -> Result<Option<Status>> {
        let Some(pattern) = self.pattern(comm, from, tag)? else { return Ok(Some(Status::NULL)) };
        Ok(self.glance(pattern, |mtl| mtl.probe(&pattern)))
    }

    /// As [`Inside::iprobe`], and sets the message aside for [`State::imrecv`].
    pub fn improbe(
        &mut self,
        comm: CommId,
        from: Peer,
        tag: Tag,
    ) -> Result<Option<(MessageId, Status)>> {
        let Some(pattern) = self.pattern(comm, from, tag)? else { return Ok(Some(FROM_NOBODY)) };
        Ok(self.glance(pattern, |mtl| mtl.claim(&pattern, comm)))
    }

    fn watch_for<T>(
        &mut self,
        pattern: Envelope,
        mut look: impl FnMut(&mut Mtl) -> Option<T>,
    ) -> T {
        let mut found = None;
        self.wait_until(Awaited::Probe(pattern), |state| {
            found = found.take().or_else(|| look(&mut state.mtl));
            found.is_some()
        });
        found.expect("the wait ends only when something was found")
    }

    /// Waits for a message that such a receive would get.
    pub fn probe(&mut self, comm: CommId, from: Peer, tag: Tag) -> Result<Status> {
        let Some(pattern) = self.pattern(comm, from, tag)? else { return Ok(Status::NULL) };
        Ok(self.watch_for(pattern, |mtl| mtl.probe(&pattern)))
    }

    /// As [`Inside::probe`], and sets the message aside for [`State::imrecv`].
    pub fn mprobe(&mut self, comm: CommId, from: Peer, tag: Tag) -> Result<(MessageId, Status)> {
        let Some(pattern) = self.pattern(comm, from, tag)? else { return Ok(FROM_NOBODY) };
        Ok(self.watch_for(pattern, |mtl| mtl.claim(&pattern, comm)))
    }
}
