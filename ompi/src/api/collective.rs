//! The blocking collectives. Lengths come from the buffers, and `coll` checks that they agree.

use opal::buffer::Buffer;

use super::data::{Given, sink, source};
use super::{Comm, Data, DataMut, Element, Mpi, Operation};
use crate::coll::{self, Root};
use crate::{Error, ErrorClass, Result};

impl From<u32> for Root {
    #[inline(always)]
    fn from(rank: u32) -> Self {
        Self::Rank(rank)
    }
}

/// Stands for a collective's buffer whose data is in the other buffer, like `MPI_IN_PLACE`.
///
/// ```
/// # ompi::run(|world| {
/// let mut sums = [1, 2];
/// world.allreduce(ompi::InPlace, &mut sums, ompi::Op::Sum)?;
/// assert_eq!(sums, [world.size(), 2 * world.size()]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug)]
pub struct InPlace;

/// A reference to [`Data`] of `T`, or [`InPlace`].
pub trait Input<T>: sealed::Argument<T> {}

/// A mutable reference to [`DataMut`] of `T`, or [`InPlace`].
///
/// No other crate can implement this trait for a shared reference:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, ompi::Element)]
/// struct Cell(u8);
/// impl ompi::Output<Cell> for &Cell {}
/// ```
pub trait Output<T>: sealed::Argument<T> + sealed::Writable {}

impl<T> Input<T> for InPlace {}
impl<T> Output<T> for InPlace {}
impl<D: Data + ?Sized> Input<D::Item> for &D {}
impl<D: DataMut + ?Sized> Output<D::Item> for &mut D {}

mod sealed {
    use super::{Data, DataMut, Given, InPlace, sink, source};

    pub trait Argument<T>: Sized {
        #[doc(hidden)]
        fn given(self) -> Given {
            Given(None)
        }
    }

    /// Without this bound, another crate could implement `Output` for its own element type.
    pub trait Writable {}

    impl Writable for InPlace {}
    impl<D: ?Sized> Writable for &mut D {}

    impl<T> Argument<T> for InPlace {}

    impl<D: Data + ?Sized> Argument<D::Item> for &D {
        #[inline(always)]
        fn given(self) -> Given {
            Given(Some(source(self)))
        }
    }

    impl<D: DataMut + ?Sized> Argument<D::Item> for &mut D {
        #[inline(always)]
        fn given(self) -> Given {
            Given(Some(sink(self)))
        }
    }
}

/// Cuts the start of `whole` into consecutive blocks of `counts` elements.
pub(super) fn blocks<T: Element>(whole: &Buffer, counts: &[usize]) -> Result<Vec<Buffer>> {
    let size = T::datatype().size();
    let mut offset = 0;
    let cut = |&count: &usize| {
        let len = count.saturating_mul(size);
        if len > whole.len() - offset {
            let room = whole.len() / size;
            let why = format_args!("the counts add up to more than the buffer's {room} elements");
            return Err(Error::new(ErrorClass::Count, why));
        }
        offset += len;
        Ok(whole.window(offset - len, len))
    };
    counts.iter().map(cut).collect()
}

/// Converts counts of elements to lengths in packed bytes.
pub(super) fn lens<T: Element>(counts: &[usize]) -> Vec<usize> {
    counts.iter().map(|count| count.saturating_mul(T::datatype().size())).collect()
}

/// Defines the collectives that take a `send` that may be in place and a `recv`, and then an
/// operation, a root, or both. Each calls the function of the same name in `coll`.
macro_rules! collectives {
    ($($(#[$attribute:meta])+ $call:literal: $name:ident($(op: $op:ident)? $(,)? $(root: $root:ident)?);)+) => {$(
        $(#[$attribute])+
        pub fn $name<T: Element>(
            &self,
            send: impl Input<T>,
            recv: &mut (impl DataMut<Item = T> + ?Sized),
            $($op: impl Operation<T>,)?
            $($root: impl Into<Root>,)?
        ) -> Result<()> {
            $(let $root = $root.into();)?
            $(let $op = $op.reduction()?;)?
            let (send, recv) = (send.given().0, sink(recv));
            $(let recv = self.at_root($root, recv);)?
            self.call_as(&$call, |core, comm| coll::$name(core, comm, send, recv $(, &$op)? $(, $root)?))
        }
    )+};
}

/// Every member calls each collective, in the same order. An argument that matters only at the
/// root is ignored elsewhere, where `&mut []` or `&[]` will do.
impl Comm<'_> {
    pub(super) fn is_root(&self, root: Root) -> bool {
        root == if self.remote_size().is_some() { Root::Here } else { Root::Rank(self.rank()) }
    }

    pub(super) fn at_root(&self, root: Root, buffer: Buffer) -> Buffer {
        if self.is_root(root) { buffer } else { Buffer::EMPTY }
    }

    pub(super) fn blocks_at_root<T: Element>(
        &self,
        root: Root,
        whole: Buffer,
        counts: &[usize],
    ) -> Result<Vec<Buffer>> {
        blocks::<T>(&whole, if self.is_root(root) { counts } else { &[] })
    }

    /// Returns once every member has called it.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.call_as(&"MPI_Barrier", coll::barrier)
    }

    /// Copies the root's `data` to every other member's.
    ///
    /// ```
    /// # ompi::run(|world| {
    /// let mut steps = if world.rank() == 0 { 50 } else { 0 };
    /// world.bcast(&mut steps, 0)?;
    /// assert_eq!(steps, 50);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn bcast(&self, data: &mut (impl DataMut + ?Sized), root: impl Into<Root>) -> Result<()> {
        let (data, root) = (sink(data), root.into());
        self.call_as(&"MPI_Bcast", |core, comm| coll::bcast(core, comm, data, root))
    }

    /// Gathers blocks of different lengths: rank `i` contributes `counts[i]` elements.
    pub fn gatherv<T: Element>(
        &self,
        send: impl Input<T>,
        recv: &mut (impl DataMut<Item = T> + ?Sized),
        counts: &[usize],
        root: impl Into<Root>,
    ) -> Result<()> {
        let root = root.into();
        let (send, recv) = (send.given().0, self.blocks_at_root::<T>(root, sink(recv), counts)?);
        self.call_as(&"MPI_Gatherv", |core, comm| coll::gatherv(core, comm, send, &recv, root))
    }

    /// Sends equal blocks of the root's `send` to the members, in rank order.
    ///
    /// ```
    /// # ompi::run(|world| {
    /// let (shares, mut own) = (Vec::from_iter(0..world.size()), 0);
    /// world.scatter(&shares, &mut own, 0)?;
    /// assert_eq!(own, world.rank());
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn scatter<T: Element>(
        &self,
        send: &(impl Data<Item = T> + ?Sized),
        recv: impl Output<T>,
        root: impl Into<Root>,
    ) -> Result<()> {
        let root = root.into();
        let (send, recv) = (self.at_root(root, source(send)), recv.given().0);
        self.call_as(&"MPI_Scatter", |core, comm| coll::scatter(core, comm, send, recv, root))
    }

    /// Scatters blocks of different lengths: rank `i` receives `counts[i]` elements.
    pub fn scatterv<T: Element>(
        &self,
        send: &(impl Data<Item = T> + ?Sized),
        counts: &[usize],
        recv: impl Output<T>,
        root: impl Into<Root>,
    ) -> Result<()> {
        let root = root.into();
        let (send, recv) = (self.blocks_at_root::<T>(root, source(send), counts)?, recv.given().0);
        self.call_as(&"MPI_Scatterv", |core, comm| coll::scatterv(core, comm, &send, recv, root))
    }

    /// Gathers blocks of different lengths on every member: rank `i` gives `counts[i]` elements.
    ///
    /// ```
    /// # ompi::run(|world| {
    /// let counts = Vec::from_iter(1..=world.size() as usize);
    /// let mut all = vec![0; counts.iter().sum()];
    /// world.allgatherv(&vec![7; world.rank() as usize + 1], &mut all, &counts)?;
    /// assert!(all.iter().all(|&it| it == 7));
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn allgatherv<T: Element>(
        &self,
        send: impl Input<T>,
        recv: &mut (impl DataMut<Item = T> + ?Sized),
        counts: &[usize],
    ) -> Result<()> {
        let (send, recv) = (send.given().0, blocks::<T>(&sink(recv), counts)?);
        self.call_as(&"MPI_Allgatherv", |core, comm| coll::allgatherv(core, comm, send, &recv))
    }

    /// Does an all-to-all with a count for each block. With [`InPlace`], `send_counts` is ignored.
    pub fn alltoallv<T: Element>(
        &self,
        send: impl Input<T>,
        send_counts: &[usize],
        recv: &mut (impl DataMut<Item = T> + ?Sized),
        recv_counts: &[usize],
    ) -> Result<()> {
        let send = send.given().0.map(|send| blocks::<T>(&send, send_counts)).transpose()?;
        let recv = blocks::<T>(&sink(recv), recv_counts)?;
        self.call_as(&"MPI_Alltoallv", |core, comm| {
            coll::alltoallv(core, comm, send.as_deref(), &recv)
        })
    }

    /// Reduces, and gives rank `i` the next `counts[i]` elements of the result. With [`InPlace`],
    /// `recv` holds the whole input, and the rank's share ends up at its start.
    pub fn reduce_scatter<T: Element>(
        &self,
        send: impl Input<T>,
        recv: &mut (impl DataMut<Item = T> + ?Sized),
        counts: &[usize],
        op: impl Operation<T>,
    ) -> Result<()> {
        let (send, recv, op) = (send.given().0, sink(recv), op.reduction()?);
        let lens = lens::<T>(counts);
        self.call_as(&"MPI_Reduce_scatter", |core, comm| {
            coll::reduce_scatter(core, comm, send, recv, &lens, &op)
        })
    }

    collectives! {
        /// Collects every member's `send` in the root's `recv`, in rank order.
        ///
        /// ```
        /// # ompi::run(|world| {
        /// let mut ranks = vec![0; world.size() as usize];
        /// world.gather(&world.rank(), &mut ranks, 0)?;
        /// assert!(world.rank() != 0 || ranks.into_iter().eq(0..world.size()));
        /// # Ok(()) }).unwrap();
        /// ```
        "MPI_Gather": gather(root: root);

        /// Collects every member's `send` in every member's `recv`, in rank order.
        "MPI_Allgather": allgather();

        /// Sends block `j` of rank `i`'s `send` to block `i` of rank `j`'s `recv`.
        ///
        /// ```
        /// # ompi::run(|world| {
        /// let mut senders = vec![0; world.size() as usize];
        /// world.alltoall(&vec![world.rank(); senders.len()], &mut senders)?;
        /// assert!(senders.into_iter().eq(0..world.size()));
        /// # Ok(()) }).unwrap();
        /// ```
        "MPI_Alltoall": alltoall();

        /// Combines the members' `send`, element by element, in the root's `recv`.
        "MPI_Reduce": reduce(op: op, root: root);

        /// Reduces, and gives every member the same result, bit for bit.
        ///
        /// ```
        /// # ompi::run(|world| {
        /// let mut last = 0;
        /// world.allreduce(&world.rank(), &mut last, ompi::Op::Max)?;
        /// assert_eq!(last, world.size() - 1);
        /// # Ok(()) }).unwrap();
        /// ```
        #[inline]
        "MPI_Allreduce": allreduce(op: op);

        /// Does a [`reduce_scatter`](Self::reduce_scatter) with equal shares.
        "MPI_Reduce_scatter_block": reduce_scatter_block(op: op);

        /// Gives rank `i` the reduction over ranks `0..=i`.
        ///
        /// ```
        /// # ompi::run(|world| {
        /// let mut so_far = 0;
        /// world.scan(&1, &mut so_far, ompi::Op::Sum)?;
        /// assert_eq!(so_far, world.rank() + 1);
        /// # Ok(()) }).unwrap();
        /// ```
        "MPI_Scan": scan(op: op);

        /// Gives rank `i` the reduction over ranks `0..i`. Rank 0's `recv` is left as it is.
        "MPI_Exscan": exscan(op: op);
    }
}

impl Mpi {
    /// Sets `inout[i] = input[i] op inout[i]`, on this process alone.
    pub fn reduce_local<T: Element>(
        &self,
        input: &(impl Data<Item = T> + ?Sized),
        inout: &mut (impl DataMut<Item = T> + ?Sized),
        op: impl Operation<T>,
    ) -> Result<()> {
        let (input, inout, op) = (source(input), sink(inout), op.reduction()?);
        self.call_as(&"MPI_Reduce_local", |core| coll::reduce_local(core, input, inout, &op))
    }
}
