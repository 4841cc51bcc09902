//! Segments in a snapshot of whole processes, and after it if their members are then apart.
//!
//! A collective that any member had begun must end on the segment. So each goes on with a copy, and
//! sends the others its every step and post. Later collectives go by messages.

use opal::btl::sm::coll_segment::CollSegment;
use opal::buffer::Buffer;
use orte::client::Library;

use super::member::shared;
use super::{Node, Shared};
use crate::coll::Kind;
use crate::core::{Core, CoreGuard};
use crate::pt2pt;
use crate::request::CommId;

/// The tag of a segment's news, on the collective twin of its communicator. No other has it.
const NEWS: u32 = (Kind::SegmentUpdate as u32) << 1;

impl Shared {
    /// Whether the next collective had been begun by some member when they were detached.
    pub(super) fn is_needed(&self) -> bool {
        self.segment.step() < self.furthest
    }
}

impl Node {
    fn part(&mut self) {
        *self = match std::mem::take(self) {
            Self::Ready(shared) => {
                shared.segment.expect_update();
                Self::Detached(shared)
            }
            other => other,
        }
    }
}

/// Tells the runtime what to save of each segment. No rank may be at work on one.
pub(crate) fn list_segments(core: &mut Core, library: &mut Library) {
    for (_, comm) in core.comms.iter_mut() {
        if let Node::Ready(shared) = comm.upper.get_mut::<Node>() {
            shared.furthest = shared.segment.furthest_step();
        }
        if let Node::Ready(shared) | Node::Detached(shared) = comm.upper.get::<Node>() {
            library.coll_segments.insert(shared.segment.address(), shared.segment.live_parts());
        }
    }
}

/// The segments at these addresses are now copies.
pub(crate) fn detach_segments(core: &mut Core, addresses: &[usize]) {
    for (_, comm) in core.comms.iter_mut() {
        if matches!(comm.upper.get::<Node>(), Node::Ready(it) if addresses.contains(&it.segment.address()))
        {
            comm.upper.get_mut::<Node>().part();
        }
    }
}

#[inline(always)]
pub(super) fn is_detached(core: &Core, comm: CommId) -> bool {
    matches!(*core.comms[comm.0 as usize].upper.get::<Node>(), Node::Detached(_))
}

pub(super) fn send_segment_update(core: &mut Core, comm: CommId) {
    let segment = &shared(core, comm).segment;
    segment.expect_update();
    let (news, me, size) = (segment.update(), segment.me() as u32, segment.size() as u32);
    let mut others = (0..size).filter(|&rank| rank != me);
    // SAFETY: the send copies the bytes before it returns.
    let sent = unsafe {
        Buffer::reading(&news, |news| {
            others.try_for_each(|rank| pt2pt::coll_send_detached(core, comm, rank, NEWS, news))
        })
    };
    sent.unwrap_or_else(|error| core.client.abort(1, &error.to_string()));
    core.transports.network.flush();
}

/// Waits for the next news from `member`.
#[cold]
pub(super) fn receive_segment_update(core: &mut CoreGuard, comm: CommId, member: usize) {
    let mut room = std::mem::take(&mut shared(core, comm).news);
    room.grow_to(CollSegment::LONGEST_UPDATE);
    let posted = pt2pt::coll_irecv(core, comm, member as u32, NEWS, room.window(0, room.len()));
    let len = posted.and_then(|request| core.wait(request)).map_or(0, |status| status.bytes);
    let news = room.window(0, len.min(room.len()));
    if !shared(core, comm).segment.apply_update(member, news.as_bytes().unwrap_or_default()) {
        core.client.abort(1, &format!("rank {member} has sent a damaged part of a collective"));
    }
    shared(core, comm).news = room;
}
