//! Probes, and the receive of a message that a matched probe has set aside.

use opal::btl::LinkId;
use opal::buffer::Buffer;

use super::{Peer, Tag, recv};
use crate::core::hooks::{Hooks, Upper};
use crate::core::{Awaited, Core, CoreGuard};
use crate::mtl::{Component, Mtl, Surveys};
use crate::request::{Action, CommId, Envelope, MessageId, Request, RequestId, Status};
use crate::{Error, ErrorClass, Result};

const FROM_NOBODY: (MessageId, Status) = (MessageId::NO_PROC, Status::NULL);

/// Starts the receive of a message that was set aside.
pub fn imrecv(core: &mut Core, message: MessageId, buffer: Buffer) -> Result<RequestId> {
    if message == MessageId::NO_PROC {
        return Ok(recv::received_nothing(core, CommId::SELF));
    }
    let unknown = || Error::new(ErrorClass::Request, "message is not from a matched probe");
    let (comm, envelope) = core.mtl.matched_message(message).ok_or_else(unknown)?;
    let request = Request::new(Action::Receive, comm, LinkId::NONE, envelope, buffer);
    let id = core.mtl.requests_mut().insert(request);
    core.mtl.receive_matched(message, id);
    core.mtl.flush(&mut core.transports);
    Ok(id)
}

/// Calls `look`, and if it finds nothing, makes some progress and calls it again.
fn poll_for<T>(
    core: &mut CoreGuard,
    (comm, pattern): (CommId, Envelope),
    mut look: impl FnMut(&mut Component) -> Option<T>,
) -> Result<Option<T>> {
    let found = look(&mut core.mtl).or_else(|| {
        if core.mtl.may_be_stalled() {
            Upper::on_empty_probe(core, pattern);
        }
        core.progress();
        look(&mut core.mtl)
    });
    if found.is_none() {
        core.check_sender(comm, pattern)?;
    }
    Ok(found)
}

/// The status of the message that a receive with these arguments would get, if one has come.
pub fn iprobe(core: &mut CoreGuard, comm: CommId, from: Peer, tag: Tag) -> Result<Option<Status>> {
    let Some(pattern) = super::pattern(core, comm, from, tag)? else {
        return Ok(Some(Status::NULL));
    };
    poll_for(core, (comm, pattern), |mtl| mtl.probe(&pattern))
}

/// Probes without waiting, and sets the message aside for [`imrecv`] if one has come.
pub fn improbe(
    core: &mut CoreGuard,
    comm: CommId,
    from: Peer,
    tag: Tag,
) -> Result<Option<(MessageId, Status)>> {
    let Some(pattern) = super::pattern(core, comm, from, tag)? else {
        return Ok(Some(FROM_NOBODY));
    };
    poll_for(core, (comm, pattern), |mtl| mtl.matched_probe(&pattern, comm))
}

fn watch_for<T>(
    core: &mut CoreGuard,
    (comm, pattern): (CommId, Envelope),
    mut look: impl FnMut(&mut Component) -> Option<T>,
) -> Result<T> {
    let mut found = None;
    core.wait_until(Awaited::Probe(comm, pattern), |core| {
        found = found.take().or_else(|| look(&mut core.mtl));
        found.is_some()
    })?;
    Ok(found.expect("the wait ends only when something was found"))
}

/// Waits for a message that a receive with these arguments would get.
pub fn probe(core: &mut CoreGuard, comm: CommId, from: Peer, tag: Tag) -> Result<Status> {
    let Some(pattern) = super::pattern(core, comm, from, tag)? else { return Ok(Status::NULL) };
    watch_for(core, (comm, pattern), |mtl| mtl.probe(&pattern))
}

/// Waits for a matching message, and sets it aside for [`imrecv`].
pub fn mprobe(
    core: &mut CoreGuard,
    comm: CommId,
    from: Peer,
    tag: Tag,
) -> Result<(MessageId, Status)> {
    let Some(pattern) = super::pattern(core, comm, from, tag)? else { return Ok(FROM_NOBODY) };
    watch_for(core, (comm, pattern), |mtl| mtl.matched_probe(&pattern, comm))
}
