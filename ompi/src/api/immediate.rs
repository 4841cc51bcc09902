//! The non-blocking collectives. Each request holds its call's buffers.

use super::collective::{blocks, lens};
use super::held::unless_in_place;
use super::{
    Comm, Element, Held, Operation, Request, Stable, StableInput, StableMut, StableOutput,
};
use crate::Result;
use crate::coll::Deferred::Immediate;
use crate::coll::{self, Root};
use crate::core::{CallName, CoreGuard};
use crate::request::{CommId, RequestId};

/// Defines the non-blocking forms of the collectives that `collective::collectives!` defines.
macro_rules! collectives {
    ($($(#[$doc:meta])+ $call:literal: $name:ident($(op: $op:ident)? $(,)? $(root: $root:ident)?) = $start:ident;)+) => {$(
        $(#[$doc])+
        pub fn $name<T: Element, S: StableInput<T>, R: StableMut<Item = T>>(
            &self,
            mut send: S,
            mut recv: R,
            $($op: impl Operation<T> + 'static,)?
            $($root: impl Into<Root>,)?
        ) -> Result<Request<'mpi, (S, R)>> {
            $(let $root = $root.into();)?
            $(let $op = $op.reduction()?;)?
            let (input, output) = (unless_in_place(&mut send), recv.raw().buffer);
            $(let output = self.at_root($root, output);)?
            self.begin(&$call, (send, recv), |core, comm| {
                coll::$start(core, Immediate, comm, input, output $(, &$op)? $(, $root)?)
            })
        }
    )+};
}

/// Each call starts the collective whose name lacks the `i`. All members must start their
/// collectives, blocking or not, in the same order. The request gives the buffers back, as `(send,
/// recv)` if there are two. A reduction's operation must borrow nothing.
///
/// ```
/// # ompi::run(|world| {
/// let (mine, mut total) = (world.rank() + 1, 0);
/// world.scope(|scope| {
///     let sum = world.iallreduce(scope.lend(&mine), scope.lend_mut(&mut total), ompi::Op::Sum)?;
///     // Other work goes here.
///     sum.wait().map(drop)
/// })?;
/// assert_eq!(total, world.size() * (world.size() + 1) / 2);
/// # Ok(()) }).unwrap();
/// ```
///
/// A forgotten request would outlast what its operation borrows:
///
/// ```compile_fail,E0373
/// fn reduce(world: &ompi::Comm, limit: u32) {
///     let op = ompi::UserOp::commutative(|a: u32, b| limit.min(a + b));
///     std::mem::forget(world.iallreduce(ompi::InPlace, vec![1], op));
/// }
/// ```
impl<'mpi> Comm<'mpi> {
    /// `start` must give the core no memory but that of `held`.
    #[inline]
    fn begin<B: Held<Items = ()>>(
        &self,
        name: CallName,
        held: B,
        start: impl FnOnce(&mut CoreGuard, CommId) -> Result<RequestId>,
    ) -> Result<Request<'mpi, B>> {
        Ok(Request::holding(self.mpi(), self.call_as(name, start)?, (), held))
    }

    /// Starts a [`barrier`](Self::barrier).
    pub fn ibarrier(&self) -> Result<Request<'mpi, ()>> {
        self.begin(&"MPI_Ibarrier", (), |core, comm| coll::barrier_as(core, Immediate, comm))
    }

    /// Starts a [`bcast`](Self::bcast).
    pub fn ibcast<B: StableMut>(&self, data: B, root: impl Into<Root>) -> Result<Request<'mpi, B>> {
        let root = root.into();
        Request::new(&"MPI_Ibcast", self.mpi(), data, |core, data| {
            coll::bcast_as(core, Immediate, self.id, data, root)
        })
    }

    /// Starts a [`gatherv`](Self::gatherv).
    pub fn igatherv<T: Element, S: StableInput<T>, R: StableMut<Item = T>>(
        &self,
        mut send: S,
        mut recv: R,
        counts: &[usize],
        root: impl Into<Root>,
    ) -> Result<Request<'mpi, (S, R)>> {
        let root = root.into();
        let input = unless_in_place(&mut send);
        let output = self.blocks_at_root::<T>(root, recv.raw().buffer, counts)?;
        self.begin(&"MPI_Igatherv", (send, recv), |core, comm| {
            coll::gatherv_as(core, Immediate, comm, input, &output, root)
        })
    }

    /// Starts a [`scatter`](Self::scatter).
    pub fn iscatter<T: Element, S: Stable<Item = T>, R: StableOutput<T>>(
        &self,
        mut send: S,
        mut recv: R,
        root: impl Into<Root>,
    ) -> Result<Request<'mpi, (S, R)>> {
        let root = root.into();
        let (input, output) = (self.at_root(root, send.raw().buffer), unless_in_place(&mut recv));
        self.begin(&"MPI_Iscatter", (send, recv), |core, comm| {
            coll::scatter_as(core, Immediate, comm, input, output, root)
        })
    }

    /// Starts a [`scatterv`](Self::scatterv).
    pub fn iscatterv<T: Element, S: Stable<Item = T>, R: StableOutput<T>>(
        &self,
        mut send: S,
        counts: &[usize],
        mut recv: R,
        root: impl Into<Root>,
    ) -> Result<Request<'mpi, (S, R)>> {
        let root = root.into();
        let input = self.blocks_at_root::<T>(root, send.raw().buffer, counts)?;
        let output = unless_in_place(&mut recv);
        self.begin(&"MPI_Iscatterv", (send, recv), |core, comm| {
            coll::scatterv_as(core, Immediate, comm, &input, output, root)
        })
    }

    /// Starts an [`allgatherv`](Self::allgatherv).
    pub fn iallgatherv<T: Element, S: StableInput<T>, R: StableMut<Item = T>>(
        &self,
        mut send: S,
        mut recv: R,
        counts: &[usize],
    ) -> Result<Request<'mpi, (S, R)>> {
        let (input, output) =
            (unless_in_place(&mut send), blocks::<T>(&recv.raw().buffer, counts)?);
        self.begin(&"MPI_Iallgatherv", (send, recv), |core, comm| {
            coll::allgatherv_as(core, Immediate, comm, input, &output)
        })
    }

    /// Starts an [`alltoallv`](Self::alltoallv).
    pub fn ialltoallv<T: Element, S: StableInput<T>, R: StableMut<Item = T>>(
        &self,
        mut send: S,
        send_counts: &[usize],
        mut recv: R,
        recv_counts: &[usize],
    ) -> Result<Request<'mpi, (S, R)>> {
        let input =
            unless_in_place(&mut send).map(|send| blocks::<T>(&send, send_counts)).transpose()?;
        let output = blocks::<T>(&recv.raw().buffer, recv_counts)?;
        self.begin(&"MPI_Ialltoallv", (send, recv), |core, comm| {
            coll::alltoallv_as(core, Immediate, comm, input.as_deref(), &output)
        })
    }

    /// Starts a [`reduce_scatter`](Self::reduce_scatter).
    pub fn ireduce_scatter<T: Element, S: StableInput<T>, R: StableMut<Item = T>>(
        &self,
        mut send: S,
        mut recv: R,
        counts: &[usize],
        op: impl Operation<T> + 'static,
    ) -> Result<Request<'mpi, (S, R)>> {
        let (lens, op) = (lens::<T>(counts), op.reduction()?);
        let (input, output) = (unless_in_place(&mut send), recv.raw().buffer);
        self.begin(&"MPI_Ireduce_scatter", (send, recv), |core, comm| {
            coll::reduce_scatter_as(core, Immediate, comm, input, output, &lens, &op)
        })
    }

    collectives! {
        /// Starts a [`gather`](Self::gather).
        "MPI_Igather": igather(root: root) = gather_as;
        /// Starts an [`allgather`](Self::allgather).
        "MPI_Iallgather": iallgather() = allgather_as;
        /// Starts an [`alltoall`](Self::alltoall).
        "MPI_Ialltoall": ialltoall() = alltoall_as;
        /// Starts a [`reduce`](Self::reduce).
        "MPI_Ireduce": ireduce(op: op, root: root) = reduce_as;
        /// Starts an [`allreduce`](Self::allreduce).
        "MPI_Iallreduce": iallreduce(op: op) = allreduce_as;
        /// Starts a [`reduce_scatter_block`](Self::reduce_scatter_block).
        "MPI_Ireduce_scatter_block": ireduce_scatter_block(op: op) = reduce_scatter_block_as;
        /// Starts a [`scan`](Self::scan).
        "MPI_Iscan": iscan(op: op) = scan_as;
        /// Starts an [`exscan`](Self::exscan).
        "MPI_Iexscan": iexscan(op: op) = exscan_as;
    }
}
