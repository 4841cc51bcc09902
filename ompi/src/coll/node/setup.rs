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

use super::{Node, Shared};
use crate::Result;
use crate::coll::members::Members;
use crate::coll::memory::Aligned;
use crate::coll::{Blocking, Reduction};
use crate::engine::{CommId, Inside};

/// The call at which a communicator gets its segment. Making one takes as long as many calls by
/// messages, and programs make many communicators that they use only once or twice.
const FIRST_ATTEMPT: u64 = 8;

/// The most calls between a refusal and the next attempt.
const LONGEST_RETRY: u64 = 4096;

/// Under a limit on the address space, segments may take this fraction of it.
const ADDRESS_SPACE_DIVISOR: u64 = 16;

/// The segments of this process, and the cap on their memory.
pub(crate) struct CollSegments {
    cap: usize,
    /// Each segment holds a clone, so the reference count is one more than their number.
    count: Arc<()>,
}

/// One segment's part of the cap.
pub(super) type Reservation = Arc<()>;

impl CollSegments {
    /// `cap` is the most memory that this process contributes to all its segments.
    pub fn new(cap: usize) -> Self {
        Self { cap, count: Arc::default() }
    }

    /// Counts one more segment of `size` members, if there is room for it.
    fn reserve(&self, size: usize) -> Option<Reservation> {
        let mapped = Arc::strong_count(&self.count) * CollSegment::len(size);
        let address_space = getrlimit(Resource::RLIMIT_AS).map_or(u64::MAX, |(soft, _)| soft);
        (mapped / size <= self.cap && mapped as u64 <= address_space / ADDRESS_SPACE_DIVISOR)
            .then(|| Arc::clone(&self.count))
    }
}

impl Inside<'_> {
    /// Whether a valid communicator has a segment already. If it has none yet, this counts the call.
    #[inline(always)]
    pub(in crate::coll) fn has_segment(&mut self, comm: CommId) -> bool {
        self.comm_mut(comm).is_ok_and(|comm| match &mut comm.node {
            Node::Ready(_) => true,
            Node::Detached(shared) => shared.is_needed(),
            Node::Counting { calls, .. } => {
                *calls += 1;
                false
            }
            Node::Untried | Node::Unavailable => false,
        })
    }

    /// Whether a communicator has a segment, after making one if that is due. Making one waits for all
    /// members, so this is for collectives that would wait anyway.
    #[inline(always)]
    pub(in crate::coll) fn wants_segment(
        &mut self,
        comm: CommId,
        members: Members,
    ) -> Result<bool> {
        match &self.comm(comm)?.node {
            Node::Ready(_) => Ok(true),
            Node::Detached(shared) => Ok(shared.is_needed()),
            Node::Unavailable => Ok(false),
            Node::Untried | Node::Counting { .. } => self.count_call(comm, members),
        }
    }

    /// Whether reductions that go by messages must give the bits that a segment would, since other
    /// calls on this communicator may use one. It is known once [`Inside::wants_segment`] has run.
    pub(in crate::coll) fn keeps_segment_order(&self, comm: CommId) -> bool {
        self.comm(comm).is_ok_and(|comm| !matches!(comm.node, Node::Unavailable))
    }

    #[inline(never)]
    fn count_call(&mut self, comm: CommId, members: Members) -> Result<bool> {
        let (calls, due) = match self.comm(comm)?.node {
            Node::Counting { calls, due } => (calls + 1, due),
            _ if !self.started_together(comm, members)? => {
                self.comm_mut(comm)?.node = Node::Unavailable;
                return Ok(false);
            }
            _ if self.is_part_of_world(comm) => (1, 1),
            _ => (1, FIRST_ATTEMPT),
        };
        if calls < due {
            self.comm_mut(comm)?.node = Node::Counting { calls, due };
            return Ok(false);
        }
        let due = calls + (FIRST_ATTEMPT * calls).min(LONGEST_RETRY);
        self.comm_mut(comm)?.node = Node::Counting { calls, due };
        let reservation = self.coll_segments.reserve(members.team.size as usize);
        // The wait for the memory has a time limit, so it starts after this vote, when all are here.
        let (true, Some(reservation)) =
            (self.all_agree(comm, members, reservation.is_some())?, reservation)
        else {
            return Ok(false);
        };
        self.unsaved(|inside| inside.set_up_segment(comm, members, reservation))
    }

    /// Whether all members shared memory when the job first started. A restore does not change it.
    fn started_together(&self, comm: CommId, members: Members) -> Result<bool> {
        let job = self.client.first_job();
        let is_here = |name: Name| {
            name.job == job.name().job && job.node_of(name.rank) == job.node_of(job.name().rank)
        };
        Ok(self.started_with_sm
            && members.remote.is_none()
            && self.comm(comm)?.group().names().all(is_here))
    }

    /// Says whether every member got the segment.
    fn set_up_segment(
        &mut self,
        comm: CommId,
        members: Members,
        reservation: Reservation,
    ) -> Result<bool> {
        let others = (0..members.team.size).filter(|&rank| rank != members.team.rank);
        let links = others.map(|rank| self.link(comm, rank)).collect::<Result<Vec<_>>>()?;
        let label = self.comm(comm)?.context().collective().to_bits();
        // A restore may have moved the members apart.
        let segment = match links.iter().all(|&link| self.transports.port(link).is_some()) {
            true => self.share(label, members, &links),
            false => Err(io::ErrorKind::NotConnected.into()),
        };
        let segment = segment.inspect_err(|error| tracing::debug!("no segment: {error}")).ok();
        let (true, Some(segment)) = (self.all_agree(comm, members, segment.is_some())?, segment)
        else {
            return Ok(false);
        };
        let (partial, news) = Default::default();
        let shared =
            Shared { segment, links, partial, furthest: 0, news, _reservation: reservation };
        self.comm_mut(comm)?.node = Node::Ready(Box::new(shared));
        Ok(true)
    }

    /// The first member makes the memory, and tells every other of it, or that there is none.
    fn share(&mut self, label: u64, members: Members, links: &[LinkId]) -> io::Result<CollSegment> {
        let (me, size) = (members.team.rank as usize, members.team.size as usize);
        let file = if me == 0 {
            let file = memfd::create(CollSegment::len(size));
            for &link in links {
                // Too many descriptors may be in flight. The member must still be told.
                self.give_file(link, label, file.as_deref().ok())
                    .or_else(|_| self.give_file(link, label, None))?;
            }
            file?
        } else {
            self.take_file(label)?
        };
        // SAFETY: the file was made for this communicator, whose members each map it once.
        unsafe { CollSegment::map(&file, size, me) }
    }

    fn all_agree(&mut self, comm: CommId, members: Members, yes: bool) -> Result<bool> {
        let all = Reduction::predefined(Op::Min, Datatype::of(Primitive::U8))?;
        let mut memory = Aligned::default();
        memory.grow_to(1);
        let (vote, mut outcome) = (memory.window(0, 1), [u8::from(yes)]);
        vote.write(0, &outcome);
        self.allreduce_by_messages(Blocking, comm, members, None, vote.clone(), &all)?;
        vote.read(0, &mut outcome);
        Ok(outcome == [1])
    }
}
