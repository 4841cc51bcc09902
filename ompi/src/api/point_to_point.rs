//! Sends and receives: blocking, non-blocking and persistent.

use super::data::{sink, source};
use super::{Comm, Data, DataMut, Persistent, Request, Stable, StableMut, Status};
use crate::core::CallName;
use crate::request::{Mode, Peer, Tag};
use crate::{Result, pt2pt};

impl From<u32> for Peer {
    #[inline(always)]
    fn from(rank: u32) -> Self {
        Self::Rank(rank)
    }
}

/// `None`, such as the neighbour past the edge of a grid, is [`Peer::Null`].
impl From<Option<u32>> for Peer {
    #[inline(always)]
    fn from(rank: Option<u32>) -> Self {
        rank.map_or(Self::Null, Self::Rank)
    }
}

impl From<u32> for Tag {
    #[inline(always)]
    fn from(tag: u32) -> Self {
        Self::Is(tag)
    }
}

/// A communicator's sends in a chosen [`Mode`]; see [`Comm::mode`].
#[derive(Clone, Copy, Debug)]
pub struct Sender<'comm, 'mpi> {
    comm: &'comm Comm<'mpi>,
    mode: Mode,
}

impl<'mpi> Sender<'_, 'mpi> {
    #[inline(always)]
    fn name(self, [standard, synchronous, buffered]: [CallName; 3]) -> CallName {
        match self.mode {
            Mode::Standard => standard,
            Mode::Synchronous => synchronous,
            Mode::Buffered => buffered,
        }
    }

    /// Does a [`Comm::send`] in this mode.
    #[inline]
    pub fn send(self, data: &(impl Data + ?Sized), to: impl Into<Peer>, tag: u32) -> Result<()> {
        let (data, to) = (source(data), to.into());
        self.comm.call_as(self.name([&"MPI_Send", &"MPI_Ssend", &"MPI_Bsend"]), |core, comm| {
            pt2pt::send(core, comm, to, Tag::Is(tag), data, self.mode)
        })
    }

    /// Does a [`Comm::isend`] in this mode.
    #[inline]
    pub fn isend<B: Stable>(
        self,
        data: B,
        to: impl Into<Peer>,
        tag: u32,
    ) -> Result<Request<'mpi, B>> {
        let (to, name) = (to.into(), self.name([&"MPI_Isend", &"MPI_Issend", &"MPI_Ibsend"]));
        Request::new(name, self.comm.mpi(), data, |core, data| {
            pt2pt::isend(core, self.comm.id, to, Tag::Is(tag), data, self.mode)
        })
    }

    /// Does a [`Comm::send_init`] in this mode.
    pub fn send_init<B: Stable>(
        self,
        data: B,
        to: impl Into<Peer>,
        tag: u32,
    ) -> Result<Persistent<'mpi, B>> {
        let to = to.into();
        let name = self.name([&"MPI_Send_init", &"MPI_Ssend_init", &"MPI_Bsend_init"]);
        Request::new(name, self.comm.mpi(), data, |core, data| {
            pt2pt::send_init(core, self.comm.id, to, Tag::Is(tag), data, self.mode)
        })
        .map(Persistent)
    }
}

impl<'mpi> Comm<'mpi> {
    /// Chooses the mode of a send: `world.mode(Mode::Synchronous).send(&data, 1, 0)`.
    #[inline]
    pub fn mode(&self, mode: Mode) -> Sender<'_, 'mpi> {
        Sender { comm: self, mode }
    }

    /// Sends `data`. This may wait for the matching receive.
    #[inline]
    pub fn send(&self, data: &(impl Data + ?Sized), to: impl Into<Peer>, tag: u32) -> Result<()> {
        self.mode(Mode::Standard).send(data, to, tag)
    }

    /// Starts a send.
    #[inline]
    pub fn isend<B: Stable>(
        &self,
        data: B,
        to: impl Into<Peer>,
        tag: u32,
    ) -> Result<Request<'mpi, B>> {
        self.mode(Mode::Standard).isend(data, to, tag)
    }

    /// Prepares a send that can be started many times.
    pub fn send_init<B: Stable>(
        &self,
        data: B,
        to: impl Into<Peer>,
        tag: u32,
    ) -> Result<Persistent<'mpi, B>> {
        self.mode(Mode::Standard).send_init(data, to, tag)
    }

    /// Receives into the start of `data`. A longer message is an error.
    ///
    /// ```
    /// # ompi::run(|world| {
    /// let mut text = [0u8; 5];
    /// match world.rank() {
    ///     0 if world.size() > 1 => world.send(b"hello", 1, 7)?,
    ///     1 => assert_eq!(world.recv(&mut text, 0, 7)?.count::<u8>(), Some(5)),
    ///     _ => {}
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[inline]
    pub fn recv(
        &self,
        data: &mut (impl DataMut + ?Sized),
        from: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<Status> {
        let (data, from, tag) = (sink(data), from.into(), tag.into());
        let status =
            self.call_as(&"MPI_Recv", |core, id| pt2pt::recv(core, id, from, tag, data))?;
        Status::checked(status)
    }

    /// Starts a receive.
    #[inline]
    pub fn irecv<B: StableMut>(
        &self,
        data: B,
        from: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<Request<'mpi, B>> {
        let (from, tag) = (from.into(), tag.into());
        Request::new(&"MPI_Irecv", self.mpi(), data, |core, data| {
            pt2pt::irecv(core, self.id, from, tag, data)
        })
    }

    /// Prepares a receive that can be started many times.
    pub fn recv_init<B: StableMut>(
        &self,
        data: B,
        from: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<Persistent<'mpi, B>> {
        let (from, tag) = (from.into(), tag.into());
        Request::new(&"MPI_Recv_init", self.mpi(), data, |core, data| {
            pt2pt::recv_init(core, self.id, from, tag, data)
        })
        .map(Persistent)
    }

    /// Sends and receives at once, so that a ring of ranks cannot deadlock.
    ///
    /// ```
    /// # ompi::run(|world| {
    /// let (rank, size) = (world.rank(), world.size());
    /// let (left, mut theirs) = ((rank + size - 1) % size, 0);
    /// world.sendrecv(&rank, (rank + 1) % size, 0, &mut theirs, left, 0)?;
    /// assert_eq!(theirs, left);
    /// # Ok(()) }).unwrap();
    /// ```
    pub fn sendrecv(
        &self,
        send: &(impl Data + ?Sized),
        to: impl Into<Peer>,
        send_tag: u32,
        recv: &mut (impl DataMut + ?Sized),
        from: impl Into<Peer>,
        recv_tag: impl Into<Tag>,
    ) -> Result<Status> {
        let (send, to, send_tag) = (source(send), to.into(), Tag::Is(send_tag));
        let (recv, from, recv_tag) = (sink(recv), from.into(), recv_tag.into());
        Status::checked(self.call_as(&"MPI_Sendrecv", |core, comm| {
            pt2pt::sendrecv(core, comm, to, send_tag, send, from, recv_tag, recv)
        })?)
    }

    /// Sends `data`, and receives into it.
    pub fn sendrecv_replace(
        &self,
        data: &mut (impl DataMut + ?Sized),
        to: impl Into<Peer>,
        send_tag: u32,
        from: impl Into<Peer>,
        recv_tag: impl Into<Tag>,
    ) -> Result<Status> {
        let (data, to, send_tag) = (sink(data), to.into(), Tag::Is(send_tag));
        let (from, recv_tag) = (from.into(), recv_tag.into());
        Status::checked(self.call_as(&"MPI_Sendrecv_replace", |core, comm| {
            pt2pt::sendrecv_replace(core, comm, data, to, send_tag, from, recv_tag)
        })?)
    }
}
