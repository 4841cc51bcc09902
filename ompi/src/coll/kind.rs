//! The kinds of collective, and their tags. Every message and every post on a segment carries its
//! kind, so that ranks which are in different collectives never take each other's data.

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
    /// Not a collective: the updates that a segment's members send each other once they are
    /// detached.
    SegmentUpdate,
}

impl Kind {
    /// The number of bits that a kind takes in a tag.
    pub const BITS: u32 = 4;

    /// The kinds that can run on a collective segment.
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
/// Blocking and non-blocking collectives are counted separately. MPI forbids ranks to interleave
/// the two in different orders, but other libraries allow it, and programs rely on that.
#[inline]
pub(super) fn next_coll_tag(core: &mut Core, id: CommId, kind: Kind, blocking: bool) -> u32 {
    let count =
        &mut core.comms[id.0 as usize].upper.get_mut::<TagCounts>().0[usize::from(blocking)];
    *count = (*count + 1) & (u32::MAX >> (2 + Kind::BITS));
    (*count << Kind::BITS | kind as u32) << 1 | u32::from(blocking)
}
