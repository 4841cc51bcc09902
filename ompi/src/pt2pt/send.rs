//! Sends, in every mode.

use opal::btl::sm::Port;
use opal::btl::{LinkId, SHORT_PAYLOAD};
use opal::buffer::Buffer;

use super::{BufferClaim, Mode, Peer, TAG_UB, Tag, buffered};
use crate::Result;
use crate::core::{Core, CoreGuard};
use crate::mtl::{Checking, Component, Mtl, ShortPath};
use crate::request::{Action, CommId, Envelope, OwnedCopy, Request, RequestId};

/// The ring and the envelope of a send whose arguments are valid and that can overtake nothing.
#[inline(always)]
fn direct(core: &mut Core, comm: CommId, to: Peer, tag: Tag) -> Option<(&mut Port, Envelope)> {
    let (Peer::Rank(rank), true) = (to, core.mtl.may_send_directly()) else { return None };
    let comm = core.comms.get(comm.0 as usize)?;
    let Tag::Is(tag @ ..=TAG_UB) = tag else { return None };
    let port = core.transports.port(LinkId(*comm.links.get(rank as usize)?))?;
    Some((port, Envelope { context: comm.context(), source: comm.rank(), tag }))
}

/// The short path of a send: writes the message to one slot of a ring. If anything is out of the
/// ordinary, errors included, it does nothing and returns false.
#[inline(always)]
pub fn send_short(core: &mut Core, comm: CommId, to: Peer, tag: Tag, buffer: &Buffer) -> bool {
    if buffer.len() <= SHORT_PAYLOAD
        && buffer.contiguous().is_some()
        && let Some((port, envelope)) = direct(core, comm, to, tag)
    {
        return port.send_short(envelope.to_key(), buffer);
    }
    false
}

/// Writes a message of one frame straight to its ring, or does nothing and returns false.
#[inline(always)]
fn send_whole(core: &mut Core, comm: CommId, to: Peer, tag: Tag, buffer: &Buffer) -> bool {
    let total = buffer.len();
    if total <= SHORT_PAYLOAD {
        if core.wait_policy.threaded
            && let Some((port, _)) = direct(core, comm, to, tag)
        {
            port.prefetch_slot();
        }
        return send_short(core, comm, to, tag, buffer);
    }
    if core.mtl.fits_one_frame(total)
        && let Some((port, envelope)) = direct(core, comm, to, tag)
    {
        return port.send(&Component::encode_whole(envelope, total), buffer, 0).is_some();
    }
    false
}

/// Starts a send.
#[inline(always)]
pub fn isend(
    core: &mut Core,
    comm: CommId,
    to: Peer,
    tag: Tag,
    buffer: Buffer,
    mode: Mode,
) -> Result<RequestId> {
    if mode == Mode::Standard && send_whole(core, comm, to, tag, &buffer) {
        return Ok(RequestId::SENT);
    }
    begin_send(core, comm, to, tag, buffer, mode, false)
}

#[inline(never)]
pub(super) fn begin_send(
    core: &mut Core,
    comm: CommId,
    to: Peer,
    tag: Tag,
    buffer: Buffer,
    mode: Mode,
    blocking: bool,
) -> Result<RequestId> {
    let Some((link, envelope)) = super::address(core, comm, to, tag)? else {
        return Ok(RequestId::SENT);
    };
    if mode == Mode::Buffered {
        return buffered::send_buffered(core, comm, link, envelope, &buffer)
            .map(|()| RequestId::SENT);
    }
    Ok(post_send(core, comm, link, envelope, buffer, mode == Mode::Synchronous, blocking))
}

/// Polls when that is due, so that a process that only sends still sees a receiver's flow-control
/// alarm.
#[inline]
pub(super) fn poll_if_due(core: &mut Core, link: LinkId, len: usize) {
    if core.transports.should_poll(link, len) {
        core.drain();
    }
}

#[inline]
pub(crate) fn post_send(
    core: &mut Core,
    comm: CommId,
    link: LinkId,
    envelope: Envelope,
    buffer: Buffer,
    synchronous: bool,
    blocking: bool,
) -> RequestId {
    poll_if_due(core, link, buffer.len());
    let attempt = match synchronous {
        true => Err(0),
        false => core.mtl.try_send(&mut core.transports, link, envelope, &buffer),
    };
    let Err(sent) = attempt else { return RequestId::SENT };
    let request = Request::new(Action::Send, comm, link, envelope, buffer);
    let id = core.mtl.requests_mut().insert(Request { synchronous, blocking, ..request });
    core.mtl.start_send(&mut core.transports, id, sent);
    id
}

/// Starts a send in the collective context of `comm`, where any tag but all ones is allowed.
pub fn coll_isend(
    core: &mut Core,
    comm: CommId,
    rank: u32,
    tag: u32,
    buffer: Buffer,
) -> Result<RequestId> {
    let link = core.link(comm, rank)?;
    let record = core.comm(comm)?;
    let envelope = Envelope { context: record.context().collective(), source: record.rank(), tag };
    Ok(post_send(core, comm, link, envelope, buffer, false, true))
}

/// Sends in the collective context of `comm` without waiting. Data that cannot go at once is
/// copied.
pub(crate) fn coll_send_detached(
    core: &mut Core,
    comm: CommId,
    rank: u32,
    tag: u32,
    buffer: &Buffer,
) -> Result<()> {
    let (link, record) = (core.link(comm, rank)?, core.comm(comm)?);
    let envelope = Envelope { context: record.context().collective(), source: record.rank(), tag };
    send_copy(core, comm, link, envelope, buffer, None)
}

/// Sends without waiting and without an attached buffer. What cannot go at once goes from a copy.
pub fn send_detached(
    core: &mut Core,
    comm: CommId,
    to: Peer,
    tag: Tag,
    buffer: &Buffer,
) -> Result<()> {
    if let Some((link, envelope)) = super::address(core, comm, to, tag)? {
        send_copy(core, comm, link, envelope, buffer, None)?;
    }
    Ok(())
}

pub(super) fn send_copy(
    core: &mut Core,
    comm: CommId,
    link: LinkId,
    envelope: Envelope,
    buffer: &Buffer,
    charge: Option<BufferClaim>,
) -> Result<()> {
    poll_if_due(core, link, buffer.len());
    let Err(sent) = core.mtl.try_send(&mut core.transports, link, envelope, buffer) else {
        return Ok(());
    };
    // Nobody waits for the request below, so its failure would go unnoticed.
    if let Some(error) = core.mtl.link_error(link) {
        return Err(error.clone());
    }
    let signature = core.mtl.signature_for(&envelope, buffer);
    let mut copy = Box::new(OwnedCopy { bytes: buffer.to_vec(), _claim: charge, signature });
    // SAFETY: the request owns these bytes, and nothing else touches them until it is gone.
    let bytes = unsafe { Buffer::bytes(copy.bytes.as_mut_ptr(), copy.bytes.len()) };
    let request = Request::new(Action::Send, comm, link, envelope, bytes);
    let id = core.mtl.requests_mut().insert_copy(request, copy);
    core.mtl.start_send(&mut core.transports, id, sent);
    Ok(())
}

/// Makes a persistent send, which is inactive.
pub fn send_init(
    core: &mut Core,
    comm: CommId,
    to: Peer,
    tag: Tag,
    buffer: Buffer,
    mode: Mode,
) -> Result<RequestId> {
    let action = if mode == Mode::Buffered { Action::SendCopy } else { Action::Send };
    let request = match super::address(core, comm, to, tag)? {
        Some((link, envelope)) => Request::new(action, comm, link, envelope, buffer),
        None => Request::without_peer(Action::SendToNull, comm),
    };
    let synchronous = mode == Mode::Synchronous;
    Ok(core.mtl.requests_mut().insert(Request { synchronous, persistent: true, ..request }))
}

/// Sends, and returns when `mode` allows.
#[inline(always)]
pub fn send(
    core: &mut CoreGuard,
    comm: CommId,
    to: Peer,
    tag: Tag,
    buffer: Buffer,
    mode: Mode,
) -> Result<()> {
    if mode == Mode::Standard && send_whole(core, comm, to, tag, &buffer) {
        return Ok(());
    }
    send_and_wait(core, comm, to, tag, buffer, mode)
}

#[inline(never)]
fn send_and_wait(
    core: &mut CoreGuard,
    comm: CommId,
    to: Peer,
    tag: Tag,
    buffer: Buffer,
    mode: Mode,
) -> Result<()> {
    match begin_send(core, comm, to, tag, buffer, mode, true)? {
        // Waiting would end a burst of sends, which the network gathers into one write.
        RequestId::SENT => Ok(()),
        id => core.wait(id).map(drop),
    }
}
