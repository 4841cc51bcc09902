//! The kinds of collective. Messages and posts carry theirs, so that ranks which are in different
//! collectives never take each other's data.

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
