//! Collective segments in a snapshot of whole processes, and after a restore that puts their
//! members on different hosts.
//!
//! A collective that any member had begun must end on the segment. So each member goes on with its
//! own copy, and sends the others an update after every step and post. Later collectives use
//! messages.

use opal::btl::sm::coll_segment::CollSegment;
use opal::buffer::Buffer;
use orte::client::Library;

use super::{CommSegment, SegmentState, comm_segment};
use crate::coll::Kind;
use crate::core::{Core, CoreGuard};
use crate::pt2pt;
use crate::request::CommId;

/// The tag of updates, in the communicator's collective context. No collective uses this tag.
const UPDATE_TAG: u32 = (Kind::SegmentUpdate as u32) << 1;

impl CommSegment {
    /// Whether the next collective had been begun by some member when they were detached.
    pub(super) fn is_needed(&self) -> bool {
        self.segment.step() < self.furthest
    }
}

/// Tells the runtime what to save of each segment. No rank may be at work on one.
pub(crate) fn list_segments(core: &mut Core, library: &mut Library) {
    for (_, comm) in core.comms.iter_mut() {
        if let SegmentState::Ready(state) = comm.upper.get_mut::<SegmentState>() {
            state.furthest = state.segment.furthest_step();
        }
        if let SegmentState::Ready(state) | SegmentState::Detached(state) =
            comm.upper.get::<SegmentState>()
        {
            library.coll_segments.insert(state.segment.address(), state.segment.live_parts());
        }
    }
}

/// Records that a restore has replaced the segments at these addresses with private copies.
pub(crate) fn detach_segments(core: &mut Core, addresses: &[usize]) {
    for (_, comm) in core.comms.iter_mut() {
        let state = comm.upper.get_mut::<SegmentState>();
        *state = match std::mem::take(state) {
            SegmentState::Ready(state) if addresses.contains(&state.segment.address()) => {
                state.segment.expect_update();
                SegmentState::Detached(state)
            }
            other => other,
        };
    }
}

#[inline(always)]
pub(super) fn is_detached(core: &Core, comm: CommId) -> bool {
    matches!(*core.comms[comm.0 as usize].upper.get::<SegmentState>(), SegmentState::Detached(_))
}

pub(super) fn send_segment_update(core: &mut Core, comm: CommId) {
    let segment = &comm_segment(core, comm).segment;
    segment.expect_update();
    let (update, me, size) = (segment.update(), segment.me() as u32, segment.size() as u32);
    let mut others = (0..size).filter(|&rank| rank != me);
    // SAFETY: the send copies the bytes before it returns.
    let sent = unsafe {
        Buffer::reading(&update, |update| {
            others.try_for_each(|rank| {
                pt2pt::coll_send_detached(core, comm, rank, UPDATE_TAG, update)
            })
        })
    };
    sent.unwrap_or_else(|error| core.client.abort(1, &error.to_string()));
    core.transports.network.flush();
}

/// Waits for the next update from `member`, and applies it to this process's copy of the segment.
#[cold]
pub(super) fn receive_segment_update(core: &mut CoreGuard, comm: CommId, member: usize) {
    let mut room = std::mem::take(&mut comm_segment(core, comm).update);
    room.grow_to(CollSegment::LONGEST_UPDATE);
    let posted =
        pt2pt::coll_irecv(core, comm, member as u32, UPDATE_TAG, room.window(0, room.len()));
    let len = posted.and_then(|request| core.wait(request)).map_or(0, |status| status.bytes);
    let update = room.window(0, len.min(room.len()));
    if !comm_segment(core, comm).segment.apply_update(member, update.as_bytes().unwrap_or_default())
    {
        core.client.abort(1, &format!("rank {member} has sent a damaged part of a collective"));
    }
    comm_segment(core, comm).update = room;
}
