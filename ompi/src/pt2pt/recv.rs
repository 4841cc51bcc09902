//! Receives, and the calls that send and receive at once.

use opal::btl::LinkId;
use opal::btl::sm::Offer;
use opal::buffer::Buffer;

use super::{Mode, Peer, TAG_UB, Tag, send};
use crate::Result;
use crate::core::{Core, CoreGuard};
use crate::mtl::{Component, Mtl, ShortPath};
use crate::request::{Action, CommId, Envelope, Request, RequestId, Status};

/// How often a blocking receive polls only its sender's ring. That lasts a few microseconds.
const DIRECT_POLLS: usize = 128;

/// The short path of a receive: takes a short message that is next in its ring, if nothing is
/// posted or unexpected. In any other case it does nothing and returns `None`.
#[inline(always)]
pub fn recv_short(
    core: &mut Core,
    comm: CommId,
    from: Peer,
    tag: Tag,
    buffer: &Buffer,
) -> Option<Status> {
    let (Peer::Rank(source), Tag::Is(tag @ ..=TAG_UB)) = (from, tag) else { return None };
    if !core.mtl.may_receive_directly() || buffer.contiguous().is_none() {
        return None;
    }
    let comm = core.comms.get(comm.0 as usize)?;
    let envelope = Envelope { context: comm.context(), source, tag };
    let port = core.transports.watched_port(LinkId(*comm.links.get(source as usize)?))?;
    let len = port.take_short(envelope.to_key(), buffer)?;
    Some(Status::of(&envelope, len, len))
}

/// Receives a message of one frame straight from its ring, and waits briefly for one to come.
fn recv_direct(
    core: &mut Core,
    link: LinkId,
    pattern: &Envelope,
    buffer: &Buffer,
) -> Option<Status> {
    let polls = if core.wait_policy.oversubscribed { 1 } else { DIRECT_POLLS };
    let port = core.transports.watched_port(link).filter(|_| core.mtl.may_receive_directly())?;
    let mut status = None;
    for _ in 0..polls {
        let offer = port.offer(|frame| {
            let Some((envelope, bytes)) = Component::decode_whole(frame) else { return false };
            if pattern.accepts(&envelope) {
                buffer.write_clipped(0, bytes);
                status = Some(Status::of(&envelope, bytes.len(), buffer.len()));
            }
            status.is_some()
        });
        if offer != Offer::Empty {
            break;
        }
        std::hint::spin_loop();
    }
    status
}

#[inline(always)]
fn flush(core: &mut Core) {
    core.mtl.flush(&mut core.transports);
}

#[inline(always)]
pub(crate) fn post_receive(
    core: &mut Core,
    comm: CommId,
    pattern: Envelope,
    buffer: Buffer,
) -> RequestId {
    let request = Request::new(Action::Receive, comm, LinkId::NONE, pattern, buffer);
    let id = core.mtl.requests_mut().insert(request);
    core.mtl.post_receive(id, pattern);
    flush(core);
    id
}

/// Starts a receive from a given rank with a given tag. With a wildcard or a bad argument it does
/// nothing and returns `None`.
#[inline(always)]
pub fn irecv_exact(
    core: &mut Core,
    comm: CommId,
    from: Peer,
    tag: Tag,
    buffer: Buffer,
) -> Option<RequestId> {
    let (Peer::Rank(source), Tag::Is(tag @ ..=TAG_UB)) = (from, tag) else { return None };
    let record = core.comms.get(comm.0 as usize).filter(|comm| source < comm.peers())?;
    Some(post_receive(core, comm, Envelope { context: record.context(), source, tag }, buffer))
}

/// Makes a receive from [`Peer::Null`], which is complete at once.
pub(super) fn received_nothing(core: &mut Core, comm: CommId) -> RequestId {
    let id = core.mtl.requests_mut().insert(Request::without_peer(Action::ReceiveFromNull, comm));
    core.mtl.requests_mut().complete_at_once(id, Status::NULL);
    id
}

/// Starts a receive.
#[inline]
pub fn irecv(
    core: &mut Core,
    comm: CommId,
    from: Peer,
    tag: Tag,
    buffer: Buffer,
) -> Result<RequestId> {
    Ok(match super::pattern(core, comm, from, tag)? {
        Some(pattern) => post_receive(core, comm, pattern, buffer),
        None => received_nothing(core, comm),
    })
}

/// Starts the receive for a [`coll_isend`](send::coll_isend).
pub fn coll_irecv(
    core: &mut Core,
    comm: CommId,
    rank: u32,
    tag: u32,
    buffer: Buffer,
) -> Result<RequestId> {
    let context = core.comm(comm)?.context().collective();
    Ok(post_receive(core, comm, Envelope { context, source: rank, tag }, buffer))
}

/// Makes a persistent receive, which is inactive.
pub fn recv_init(
    core: &mut Core,
    comm: CommId,
    from: Peer,
    tag: Tag,
    buffer: Buffer,
) -> Result<RequestId> {
    let request = match super::pattern(core, comm, from, tag)? {
        Some(pattern) => Request::new(Action::Receive, comm, LinkId::NONE, pattern, buffer),
        None => Request::without_peer(Action::ReceiveFromNull, comm),
    };
    Ok(core.mtl.requests_mut().insert(Request { persistent: true, ..request }))
}

/// Receives. A truncation is reported in the status, for [`Status::check`].
#[inline(always)]
pub fn recv(
    core: &mut CoreGuard,
    comm: CommId,
    from: Peer,
    tag: Tag,
    buffer: Buffer,
) -> Result<Status> {
    match recv_short(core, comm, from, tag, &buffer) {
        Some(status) => Ok(status),
        None => recv_and_wait(core, comm, from, tag, buffer),
    }
}

#[inline(never)]
fn recv_and_wait(
    core: &mut CoreGuard,
    comm: CommId,
    from: Peer,
    tag: Tag,
    buffer: Buffer,
) -> Result<Status> {
    let Some(pattern) = super::pattern(core, comm, from, tag)? else { return Ok(Status::NULL) };
    match core.mtl.try_receive(&pattern, &buffer) {
        Some(Ok(status)) => {
            flush(core);
            return Ok(status);
        }
        Some(Err(message)) => {
            let request = Request::new(Action::Receive, comm, LinkId::NONE, pattern, buffer);
            let id = core.mtl.requests_mut().insert(request);
            core.mtl.receive_matched(message, id);
            flush(core);
            return core.wait(id);
        }
        None => {}
    }
    if let Peer::Rank(rank) = from {
        let link = core.link(comm, rank)?;
        if let Some(status) = recv_direct(core, link, &pattern, &buffer) {
            return Ok(status);
        }
    }
    let id = post_receive(core, comm, pattern, buffer);
    core.wait(id)
}

/// Sends and receives at once.
#[expect(clippy::too_many_arguments, reason = "they are those of MPI_Sendrecv")]
pub fn sendrecv(
    core: &mut CoreGuard,
    comm: CommId,
    to: Peer,
    send_tag: Tag,
    outgoing: Buffer,
    from: Peer,
    recv_tag: Tag,
    incoming: Buffer,
) -> Result<Status> {
    // Nothing may be left under way if the receive's arguments are bad.
    super::pattern(core, comm, from, recv_tag)?;
    let send = send::begin_send(core, comm, to, send_tag, outgoing, Mode::Standard, true)?;
    let status = recv(core, comm, from, recv_tag, incoming);
    core.wait(send)?;
    status
}

/// Sends the contents of `buffer`, and receives into it.
pub fn sendrecv_replace(
    core: &mut CoreGuard,
    comm: CommId,
    buffer: Buffer,
    to: Peer,
    send_tag: Tag,
    from: Peer,
    recv_tag: Tag,
) -> Result<Status> {
    super::pattern(core, comm, from, recv_tag)?;
    send::send_detached(core, comm, to, send_tag, &buffer)?;
    recv(core, comm, from, recv_tag, buffer)
}
