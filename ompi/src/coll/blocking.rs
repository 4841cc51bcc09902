//! Short names for the blocking collectives, which much of the engine uses.

use opal::buffer::Buffer;

use super::{Blocking, Kind, Reduction, Root};
use crate::Result;
use crate::engine::{CommId, Inside};

macro_rules! blocking {
    ($($name:ident = $general:ident($($argument:ident: $type:ty),*);)+) => {
        impl Inside<'_> {$(
            #[doc = concat!("The blocking form of [`Inside::", stringify!($general), "`].")]
            #[inline(always)]
            pub fn $name(&mut self, comm: CommId, $($argument: $type),*) -> Result<()> {
                self.$general(Blocking, comm, $($argument),*).map(drop)
            }
        )+}
    };
}

blocking! {
    barrier = barrier_as();
    bcast = bcast_as(data: Buffer, root: Root);
    gather = gather_as(send: Option<Buffer>, recv: Buffer, root: Root);
    gatherv = gatherv_as(send: Option<Buffer>, recv: &[Buffer], root: Root);
    scatter = scatter_as(send: Buffer, recv: Option<Buffer>, root: Root);
    scatterv = scatterv_as(send: &[Buffer], recv: Option<Buffer>, root: Root);
    allgather = allgather_as(send: Option<Buffer>, recv: Buffer);
    allgatherv = allgatherv_as(send: Option<Buffer>, recv: &[Buffer]);
    alltoall = alltoall_as(send: Option<Buffer>, recv: Buffer);
    alltoallv = alltoallv_as(send: Option<&[Buffer]>, recv: &[Buffer]);
    reduce = reduce_as(send: Option<Buffer>, recv: Buffer, op: &Reduction, root: Root);
    allreduce = allreduce_as(send: Option<Buffer>, recv: Buffer, op: &Reduction);
    reduce_scatter = reduce_scatter_as(send: Option<Buffer>, recv: Buffer, lens: &[usize], op: &Reduction);
    reduce_scatter_block = reduce_scatter_block_as(send: Option<Buffer>, recv: Buffer, op: &Reduction);
    scan = scan_as(send: Option<Buffer>, recv: Buffer, op: &Reduction);
    exscan = exscan_as(send: Option<Buffer>, recv: Buffer, op: &Reduction);
}

impl Inside<'_> {
    /// A barrier of the whole job that makes no segment.
    pub(crate) fn last_barrier(&mut self) -> Result<()> {
        let members = self.members(CommId::WORLD)?;
        match self.hosts(CommId::WORLD)? {
            Some(hosts) => hosts.barrier_by_messages(self, Blocking, Kind::Finalize).map(drop),
            None => {
                self.barrier_by_messages(Blocking, CommId::WORLD, members, Kind::Finalize).map(drop)
            }
        }
    }
}
