//! When a communicator gets a segment, and how its members make it.
//!
//! All members count the same calls, so they try at the same moment. If any of them lacks the memory,
//! all go on with messages and try again later.

use std::io;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};
use opal::btl::LinkId;
use opal::btl::sm::coll_segment::CollSegment;
use opal::datatype::{Datatype, Primitive};
use opal::op::Op;
use opal::sys::memfd;
use orte::proto::name::Name;

use super::{CommSegment, SegmentState};
use crate::Result;
use crate::coll::members::Members;
use crate::coll::{Kind, Reduction, form, plan};
use crate::core::{Core, CoreGuard};
use crate::request::CommId;
use crate::scratch::Aligned;

/// The call at which a communicator other than `MPI_COMM_WORLD` gets its segment. Making one takes
/// as long as many calls by messages, and programs make many communicators that they use only once
/// or twice.
const FIRST_ATTEMPT: u64 = 8;

/// The most calls between a refusal and the next attempt.
const LONGEST_RETRY: u64 = 4096;

/// Under a limit on the address space, segments may take this fraction of it.
const ADDRESS_SPACE_DIVISOR: u64 = 16;

/// The segments of this process, and the cap on their memory.
#[derive(Default)]
pub(crate) struct CollSegments {
    /// The most memory that this process contributes to all its segments.
    cap: usize,
    /// Whether the ranks of a host shared memory when the job first started.
    started_with_sm: bool,
    /// Each segment holds a clone, so the reference count is one more than their number.
    count: Arc<()>,
}

/// One segment's part of the cap.
pub(super) type Reservation = Arc<()>;

impl CollSegments {
    pub fn new(settings: &opal::mca::Settings) -> Self {
        let (cap, started_with_sm) = (settings.coll_sm_max_memory, settings.btl.allows("sm"));
        Self { cap, started_with_sm, count: Arc::default() }
    }

    /// Counts one more segment of `size` members, if there is room for it.
    fn reserve(&self, size: usize) -> Option<Reservation> {
        let mapped = Arc::strong_count(&self.count) * CollSegment::len(size);
        let address_space = getrlimit(Resource::RLIMIT_AS).map_or(u64::MAX, |(soft, _)| soft);
        (mapped / size <= self.cap && mapped as u64 <= address_space / ADDRESS_SPACE_DIVISOR)
            .then(|| Arc::clone(&self.count))
    }
}

/// Whether a valid communicator has a segment already. If it has none yet, this counts the call.
#[inline(always)]
pub(in crate::coll) fn has_segment(core: &mut CoreGuard, comm: CommId) -> bool {
    core.comm_mut(comm).is_ok_and(|comm| match comm.upper.get_mut::<SegmentState>() {
        SegmentState::Ready(_) => true,
        SegmentState::Detached(state) => state.is_needed(),
        SegmentState::Counting { calls, .. } => {
            *calls += 1;
            false
        }
        SegmentState::Untried | SegmentState::Unavailable => false,
    })
}

/// Whether a communicator has a segment, after making one if that is due. Making one waits for all
/// members, so this is for collectives that would wait anyway.
#[inline(always)]
pub(in crate::coll) fn wants_segment(
    core: &mut CoreGuard,
    comm: CommId,
    members: Members,
) -> Result<bool> {
    match core.comm(comm)?.upper.get::<SegmentState>() {
        SegmentState::Ready(_) => Ok(true),
        SegmentState::Detached(state) => Ok(state.is_needed()),
        SegmentState::Unavailable => Ok(false),
        SegmentState::Untried | SegmentState::Counting { .. } => count_call(core, comm, members),
    }
}

/// Whether reductions by messages must give the same bits as a segment would, since other calls on
/// this communicator may use one. The answer is valid once [`wants_segment`] has run.
pub(in crate::coll) fn keeps_segment_order(core: &Core, comm: CommId) -> bool {
    core.comm(comm)
        .is_ok_and(|comm| !matches!(*comm.upper.get::<SegmentState>(), SegmentState::Unavailable))
}

#[inline(never)]
fn count_call(core: &mut CoreGuard, comm: CommId, members: Members) -> Result<bool> {
    let (calls, due) = match *core.comm(comm)?.upper.get::<SegmentState>() {
        SegmentState::Counting { calls, due } => (calls + 1, due),
        _ if !started_together(core, comm, members)? => {
            *core.comm_mut(comm)?.upper.get_mut() = SegmentState::Unavailable;
            return Ok(false);
        }
        _ if core.is_world_or_its_host_comm(comm) => (1, 1),
        _ => (1, FIRST_ATTEMPT),
    };
    if calls < due {
        *core.comm_mut(comm)?.upper.get_mut() = SegmentState::Counting { calls, due };
        return Ok(false);
    }
    let due = calls + (FIRST_ATTEMPT * calls).min(LONGEST_RETRY);
    *core.comm_mut(comm)?.upper.get_mut() = SegmentState::Counting { calls, due };
    let reservation = core.upper.get::<CollSegments>().reserve(members.team.size as usize);
    // The wait for the memory has a time limit, so it starts after this vote, when all are here.
    let (true, Some(reservation)) =
        (all_agree(core, comm, members, reservation.is_some())?, reservation)
    else {
        return Ok(false);
    };
    core.uninterrupted(|core| set_up_segment(core, comm, members, reservation))
}

/// Whether all members shared memory when the job first started. A restore does not change it.
fn started_together(core: &Core, comm: CommId, members: Members) -> Result<bool> {
    let job = core.client.first_job();
    let is_here = |name: Name| {
        name.job == job.name().job && job.node_of(name.rank) == job.node_of(job.name().rank)
    };
    Ok(core.upper.get::<CollSegments>().started_with_sm
        && members.remote.is_none()
        && core.comm(comm)?.group().names().all(is_here))
}

/// Creates and maps the segment, and returns whether every member has succeeded.
fn set_up_segment(
    core: &mut CoreGuard,
    comm: CommId,
    members: Members,
    reservation: Reservation,
) -> Result<bool> {
    let others = (0..members.team.size).filter(|&rank| rank != members.team.rank);
    let links = others.map(|rank| core.link(comm, rank)).collect::<Result<Vec<_>>>()?;
    let label = core.comm(comm)?.context().collective().to_bits();
    // A restore may have moved the members apart.
    let segment = match links.iter().all(|&link| core.transports.port(link).is_some()) {
        true => share_memory(core, label, members, &links),
        false => Err(io::ErrorKind::NotConnected.into()),
    };
    let segment = segment.inspect_err(|error| tracing::debug!("no segment: {error}")).ok();
    let (true, Some(segment)) = (all_agree(core, comm, members, segment.is_some())?, segment)
    else {
        return Ok(false);
    };
    let (partial, update) = Default::default();
    let state =
        CommSegment { segment, links, partial, furthest: 0, update, _reservation: reservation };
    *core.comm_mut(comm)?.upper.get_mut() = SegmentState::Ready(Box::new(state));
    Ok(true)
}

/// Maps the segment's memory. The first member creates it, and sends every other member either the
/// descriptor or word that there is none.
fn share_memory(
    core: &mut CoreGuard,
    label: u64,
    members: Members,
    links: &[LinkId],
) -> io::Result<CollSegment> {
    let (me, size) = (members.team.rank as usize, members.team.size as usize);
    let file = if me == 0 {
        let file = memfd::create(CollSegment::len(size));
        for &link in links {
            // Too many descriptors may be in flight. The member must still be told.
            core.send_file(link, label, file.as_deref().ok())
                .or_else(|_| core.send_file(link, label, None))?;
        }
        file?
    } else {
        core.receive_file(label)?
    };
    // SAFETY: the file was made for this communicator, whose members each map it once.
    unsafe { CollSegment::map(&file, size, me) }
}

fn all_agree(core: &mut CoreGuard, comm: CommId, members: Members, yes: bool) -> Result<bool> {
    let all = Reduction::predefined(Op::Min, Datatype::of(Primitive::U8))?;
    let mut memory = Aligned::default();
    memory.grow_to(1);
    let (vote, mut outcome) = (memory.window(0, 1), [u8::from(yes)]);
    vote.write(0, &outcome);
    form::run_schedule(core, comm, Kind::Allreduce, Some(&all), |run| {
        let vote = run.bind(vote.clone());
        plan::allreduce(&mut run.plan, members.team, vote, vote, all.operation());
    })?;
    vote.read(0, &mut outcome);
    Ok(outcome == [1])
}
