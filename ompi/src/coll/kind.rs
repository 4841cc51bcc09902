//! The kinds of collective. Messages and posts carry theirs, so that ranks which are in different
//! collectives never take each other's data.

use crate::core::Core;
use crate::request::CommId;

/// What a collective does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named after its call")]
pub enum Kind {
    Barrier,
    Bcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
    Neighbors,
    Finalize,
    /// What the members of a segment tell each other once they are detached.
    SegmentUpdate,
}

impl Kind {
    /// How many bits one takes.
    pub const BITS: u32 = 4;

    /// Those that run on a segment.
    pub const ON_SEGMENTS: [Self; 6] = [
        Self::Barrier,
        Self::Bcast,
        Self::Allgather,
        Self::Alltoall,
        Self::Reduce,
        Self::Allreduce,
    ];
}

/// How many non-blocking collectives of a communicator, and how many blocking ones, have taken a tag.
#[derive(Default)]
pub(crate) struct TagCounts([u32; 2]);

/// The tag of the next collective on a valid communicator. Its top bit is clear.
///
/// Blocking ones are counted apart. MPI forbids ranks to order the two kinds differently, but
/// other libraries allow it, and programs rely on that.
#[inline]
pub(super) fn next_coll_tag(core: &mut Core, id: CommId, kind: Kind, blocking: bool) -> u32 {
    let count =
        &mut core.comms[id.0 as usize].upper.get_mut::<TagCounts>().0[usize::from(blocking)];
    *count = (*count + 1) & (u32::MAX >> (2 + Kind::BITS));
    (*count << Kind::BITS | kind as u32) << 1 | u32::from(blocking)
}
