//! Short names for the blocking collectives, which the layers above use.

use opal::buffer::Buffer;

use super::{Blocking, Reduction, Root};
use crate::Result;
use crate::core::CoreGuard;
use crate::request::CommId;

macro_rules! blocking {
    ($($name:ident = $general:ident($($argument:ident: $type:ty),*);)+) => {
        $(#[doc = concat!("The blocking form of [`super::", stringify!($general), "`].")]
        #[inline(always)]
        pub fn $name(core: &mut CoreGuard, comm: CommId, $($argument: $type),*) -> Result<()> {
            super::$general(core, Blocking, comm, $($argument),*).map(drop)
        })+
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
