//! Windows. The library owns their memory and lends no reference to it, and an operation either
//! blocks until its buffer is free or holds it in a request.

use std::fmt;
use std::marker::PhantomData;

use opal::buffer::Buffer;

use super::data::{sink, source};
use super::{Comm, Data, DataMut, Element, Group, Mpi, Op, Request, Stable, StableMut};
use crate::core::{CallName, CoreGuard};
use crate::request::Peer;
use crate::win::{self, Change, Lock, Memory, Operation, Section, WindowId};
use crate::{Error, ErrorClass, Result, osc};

/// An array on each rank of a communicator, which the others read and write during an epoch.
///
/// ```
/// # ompi::run(|world| {
/// let counter = world.window::<u64>(1)?;
/// let epoch = counter.lock(0, ompi::Lock::Shared)?;
/// let ticket = counter.fetch_and_op(1, 0, 0, ompi::Op::Sum)?;
/// epoch.end()?;
/// assert!(ticket < u64::from(world.size()));
/// # Ok(()) }).unwrap();
/// ```
///
/// Elements are copied in and out, since other ranks may write them at any time. A read that races
/// with a write may get bytes of both values, unless both calls are atomic.
///
/// A drop waits for no call of another rank, and leaves this rank's part open to them. Once all have
/// dropped the window, the next one that is made or dropped frees it.
pub struct Window<'mpi, T> {
    mpi: &'mpi Mpi,
    id: WindowId,
    rank: u32,
    len: usize,
    item: PhantomData<fn(T) -> T>,
}

impl<'mpi> Comm<'mpi> {
    /// Makes a window with `len` zeroed elements on this rank. Every member calls it, each with a
    /// length of its own.
    pub fn window<T: Element>(&self, len: usize) -> Result<Window<'mpi, T>> {
        if T::datatype().size() == 0 {
            let why = format_args!("{} has no bytes to share", std::any::type_name::<T>());
            return Err(Error::new(ErrorClass::Type, why));
        }
        let memory = Memory::Allocated(len.saturating_mul(size_of::<T>()));
        let id = self.call_as(&"MPI_Win_allocate", |core, comm| {
            let made = win::create(core, comm, memory, size_of::<T>());
            win::free_abandoned_windows(core).and(made)
        })?;
        Ok(Window { mpi: self.mpi(), id, rank: self.rank(), len, item: PhantomData })
    }
}

/// The section of `rank`'s part that starts at `index` and has as many elements as `ours`.
fn section<T: Element>(rank: Peer, index: usize, ours: &Buffer) -> Section<'static> {
    let (datatype, displacement) = (T::datatype(), index.try_into().unwrap_or(isize::MAX));
    Section { rank, displacement, count: ours.len() / datatype.size(), datatype }
}

/// These methods access this rank's own part of the window, and need no epoch.
impl<T: Element> Window<'_, T> {
    /// The number of elements in this rank's part.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether this rank's part has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Fills `data` with the elements from `index` on.
    pub fn read(&self, data: &mut (impl DataMut<Item = T> + ?Sized), index: usize) -> Result<()> {
        let into = sink(data);
        let section = section::<T>(self.rank.into(), index, &into);
        self.mpi.call(|core| win::access_own(core, self.id, section, &Operation::Get(into)))
    }

    /// Stores `data` from `index` on.
    pub fn write(&self, data: &(impl Data<Item = T> + ?Sized), index: usize) -> Result<()> {
        let from = source(data);
        let section = section::<T>(self.rank.into(), index, &from);
        self.mpi.call(|core| win::access_own(core, self.id, section, &Operation::Put(from)))
    }

    /// Returns a copy of all elements in this rank's part.
    pub fn to_vec(&self) -> Vec<T> {
        // SAFETY: any bytes make a valid element.
        let mut items = vec![unsafe { std::mem::zeroed() }; self.len];
        self.read(&mut items, 0).expect("the part has that length");
        items
    }
}

/// These methods access the part of `rank`, from its element `index` on. Each needs an epoch that
/// includes that rank. Fetched data has arrived when the method returns. Stored data has arrived
/// after a [`flush`](Self::flush) or the end of the epoch.
impl<'mpi, T: Element> Window<'mpi, T> {
    /// Returns once the core has finished with the operation's buffers.
    fn operate(&self, name: CallName, section: Section<'_>, operation: Operation) -> Result<()> {
        self.mpi.call_as(name, |core| {
            let op_ids = win::access(core, self.id, section, operation)?;
            osc::complete_all(core, &op_ids)
        })
    }

    fn begin<B: Stable>(
        &self,
        name: CallName,
        data: B,
        (rank, index): (Peer, usize),
        operation: fn(Buffer) -> Operation,
    ) -> Result<Request<'mpi, B>> {
        Request::new(name, self.mpi, data, |core, ours| {
            let section = section::<T>(rank, index, &ours);
            let op_ids = win::access(core, self.id, section, operation(ours))?;
            win::request_for(core, self.id, op_ids)
        })
    }

    /// Changes one element, and returns its old value.
    fn exchange(&self, change: Change, operands: &[T], rank: u32, index: usize) -> Result<T> {
        // SAFETY: any bytes make a valid element.
        let mut held: T = unsafe { std::mem::zeroed() };
        let (operand, old) = (source(operands), sink(&mut held));
        let section = section::<T>(rank.into(), index, &old);
        let update = Operation::Update { change, operand, old: Some(old) };
        self.operate(&"MPI_Fetch_and_op", section, update).map(|()| held)
    }

    /// Stores `data` in the target's part.
    pub fn put(
        &self,
        data: &(impl Data<Item = T> + ?Sized),
        rank: impl Into<Peer>,
        index: usize,
    ) -> Result<()> {
        let (rank, from) = (rank.into(), source(data));
        self.operate(&"MPI_Put", section::<T>(rank, index, &from), Operation::Put(from))
    }

    /// Fills `data` from the target's part.
    pub fn get(
        &self,
        data: &mut (impl DataMut<Item = T> + ?Sized),
        rank: impl Into<Peer>,
        index: usize,
    ) -> Result<()> {
        let (rank, into) = (rank.into(), sink(data));
        self.operate(&"MPI_Get", section::<T>(rank, index, &into), Operation::Get(into))
    }

    /// Starts a [`put`](Self::put).
    pub fn iput<B: Stable<Item = T>>(
        &self,
        data: B,
        rank: impl Into<Peer>,
        index: usize,
    ) -> Result<Request<'mpi, B>> {
        self.begin(&"MPI_Rput", data, (rank.into(), index), Operation::Put)
    }

    /// Starts a [`get`](Self::get).
    pub fn iget<B: StableMut<Item = T>>(
        &self,
        data: B,
        rank: impl Into<Peer>,
        index: usize,
    ) -> Result<Request<'mpi, B>> {
        self.begin(&"MPI_Rget", data, (rank.into(), index), Operation::Get)
    }

    /// Combines `data` with the target's elements by `op`. Each element is changed atomically.
    pub fn accumulate(
        &self,
        data: &(impl Data<Item = T> + ?Sized),
        rank: impl Into<Peer>,
        index: usize,
        op: Op,
    ) -> Result<()> {
        let (rank, operand) = (rank.into(), source(data));
        let change = Change::of(op.untyped(), T::datatype())?;
        let section = section::<T>(rank, index, &operand);
        self.operate(&"MPI_Accumulate", section, Operation::Update { change, operand, old: None })
    }

    /// Atomically reads one element.
    pub fn fetch(&self, rank: u32, index: usize) -> Result<T> {
        self.exchange(Change::of(opal::op::Op::NoOp, T::datatype())?, &[], rank, index)
    }

    /// Atomically combines `value` with one element by `op`, and returns the element's old value.
    pub fn fetch_and_op(&self, value: T, rank: u32, index: usize, op: Op) -> Result<T> {
        self.exchange(Change::of(op.untyped(), T::datatype())?, &[value], rank, index)
    }

    /// Atomically replaces one element, and returns its old value.
    pub fn swap(&self, value: T, rank: u32, index: usize) -> Result<T> {
        self.exchange(Change::of(opal::op::Op::Replace, T::datatype())?, &[value], rank, index)
    }

    /// Does a [`swap`](Self::swap) only if the element, a number, has the bits of `expected`.
    pub fn compare_swap(&self, expected: T, value: T, rank: u32, index: usize) -> Result<T> {
        self.exchange(Change::compare_swap(T::datatype())?, &[expected, value], rank, index)
    }
}

/// These methods begin epochs. A rank has one kind of access epoch on a window at a time.
impl<T> Window<'_, T> {
    fn open(
        &self,
        name: CallName,
        kind: Kind,
        begin: impl FnOnce(&mut CoreGuard) -> Result<()>,
    ) -> Result<Epoch<'_>> {
        self.mpi.call_as(name, begin)?;
        Ok(Epoch { mpi: self.mpi, id: self.id, kind: Some(kind) })
    }

    /// Completes all ranks' operations since the last fence, and begins an epoch that includes every
    /// rank. Every member calls it.
    pub fn fence(&self) -> Result<()> {
        self.mpi.call_as(&"MPI_Win_fence", |core| win::fence(core, self.id, true))
    }

    /// Waits for a lock on the part of `rank`, which need not be in a call. Several ranks may be
    /// locked at once.
    pub fn lock(&self, rank: u32, lock: Lock) -> Result<Epoch<'_>> {
        self.open(&"MPI_Win_lock", Kind::Lock(rank), |core| {
            win::lock(core, self.id, rank.into(), lock, true)
        })
    }

    /// Waits for a shared lock on every part.
    pub fn lock_all(&self) -> Result<Epoch<'_>> {
        self.open(&"MPI_Win_lock_all", Kind::AllLocks, |core| win::lock_all(core, self.id, true))
    }

    /// Opens this rank's part to `origins`. The epoch's end waits until each has ended its own.
    pub fn post(&self, origins: &Group) -> Result<Epoch<'_>> {
        self.open(&"MPI_Win_post", Kind::Exposure, |core| {
            win::post(core, self.id, &origins.members)
        })
    }

    /// Begins an access epoch on `targets`. An operation on a target, and the end of the epoch,
    /// wait for that target's [`post`](Self::post).
    pub fn start(&self, targets: &Group) -> Result<Epoch<'_>> {
        self.open(&"MPI_Win_start", Kind::Access, |core| {
            win::start_access(core, self.id, &targets.members, false)
        })
    }

    /// Waits until the operations so far on `rank`, which is locked, are complete there.
    pub fn flush(&self, rank: u32) -> Result<()> {
        let rank = Some(rank.into());
        self.mpi.call_as(&"MPI_Win_flush", |core| win::flush(core, self.id, rank, true))
    }

    /// Does a [`flush`](Self::flush) of every rank that is locked.
    pub fn flush_all(&self) -> Result<()> {
        self.mpi.call_as(&"MPI_Win_flush_all", |core| win::flush(core, self.id, None, true))
    }
}

impl<T> Drop for Window<'_, T> {
    fn drop(&mut self) {
        if !self.mpi.is_forked() {
            self.mpi.call_or_end_job(&"MPI_Win_free", |core| win::abandon(core, self.id));
        }
    }
}

impl<T> fmt::Debug for Window<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("len", &self.len).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Lock(u32),
    AllLocks,
    Access,
    Exposure,
}

/// An open epoch of a [`Window`], which ends when it is dropped. In a panic, an epoch from
/// [`post`](Window::post) or [`start`](Window::start) stays open, as its peers may never come.
///
/// It cannot outlive its window:
///
/// ```compile_fail,E0505
/// fn lock(window: ompi::Window<u8>) {
///     let epoch = window.lock_all().unwrap();
///     drop(window);
///     epoch.end();
/// }
/// ```
#[derive(Debug)]
#[must_use = "a dropped epoch ends at once"]
pub struct Epoch<'window> {
    mpi: &'window Mpi,
    id: WindowId,
    /// The kind of epoch, or `None` once it has ended.
    kind: Option<Kind>,
}

impl Epoch<'_> {
    /// Completes the epoch's operations and ends it. Unlike a drop, this reports a failure.
    pub fn end(mut self) -> Result<()> {
        self.close()
    }

    fn close(&mut self) -> Result<()> {
        let Some(kind) = self.kind.take() else { return Ok(()) };
        let name = match kind {
            Kind::Lock(_) => &"MPI_Win_unlock",
            Kind::AllLocks => &"MPI_Win_unlock_all",
            Kind::Access => &"MPI_Win_complete",
            Kind::Exposure => &"MPI_Win_wait",
        };
        self.mpi.call_as(name, |core| match kind {
            Kind::Lock(rank) => win::unlock(core, self.id, rank.into()),
            Kind::AllLocks => win::unlock_all(core, self.id),
            Kind::Access => win::complete_access(core, self.id),
            Kind::Exposure => win::end_exposure(core, self.id, true).map(drop),
        })
    }
}

impl Drop for Epoch<'_> {
    fn drop(&mut self) {
        let needs_peers = matches!(self.kind, Some(Kind::Access | Kind::Exposure));
        if self.mpi.is_forked() || needs_peers && std::thread::panicking() {
            return;
        }
        if let Err(error) = self.close() {
            self.mpi.abort(1, error);
        }
    }
}
