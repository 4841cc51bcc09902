//! Probes, and receives whose length is not known beforehand.

use std::mem::ManuallyDrop;

use opal::buffer::Buffer;

use super::data::sink;
use super::{Comm, DataMut, Element, Mpi, Request, StableMut, Status};
use crate::request::{self, MessageId, Peer, Tag};
use crate::{Error, ErrorClass, Result, pt2pt};

/// A message that a matched probe has set aside. Dropping it discards the message.
///
/// ```
/// # ompi::run(|world| {
/// let sending = world.isend(vec![1.5f32; 3], world.rank(), 9)?;
/// let message = world.mprobe(world.rank(), ompi::Tag::Any)?;
/// assert_eq!(message.status().tag(), Some(9));
/// assert_eq!(message.recv_vec::<f32>()?.0, [1.5; 3]);
/// sending.wait()?;
/// # Ok(()) }).unwrap();
/// ```
#[derive(Debug)]
#[must_use = "a dropped message is discarded"]
pub struct Message<'mpi> {
    mpi: &'mpi Mpi,
    id: MessageId,
    status: Status,
}

impl<'mpi> Comm<'mpi> {
    /// Waits for a message that matches `from` and `tag`, and describes it without receiving it.
    pub fn probe(&self, from: impl Into<Peer>, tag: impl Into<Tag>) -> Result<Status> {
        let (from, tag) = (from.into(), tag.into());
        self.call_as(&"MPI_Probe", |core, comm| pt2pt::probe(core, comm, from, tag)).map(Status)
    }

    /// Does a [`probe`](Self::probe) without waiting. Returns `None` if no message matches.
    pub fn iprobe(&self, from: impl Into<Peer>, tag: impl Into<Tag>) -> Result<Option<Status>> {
        let (from, tag) = (from.into(), tag.into());
        let found = self.call_as(&"MPI_Iprobe", |core, comm| pt2pt::iprobe(core, comm, from, tag));
        Ok(found?.map(Status))
    }

    /// Waits for a message, and sets it aside so that no other receive gets it.
    pub fn mprobe(&self, from: impl Into<Peer>, tag: impl Into<Tag>) -> Result<Message<'mpi>> {
        let (from, tag) = (from.into(), tag.into());
        let found = self.call_as(&"MPI_Mprobe", |core, comm| pt2pt::mprobe(core, comm, from, tag));
        Ok(self.message(found?))
    }

    /// Does an [`mprobe`](Self::mprobe) without waiting. Returns `None` if no message matches.
    pub fn improbe(
        &self,
        from: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<Option<Message<'mpi>>> {
        let (from, tag) = (from.into(), tag.into());
        let found = self.call_as(&"MPI_Improbe", |core, id| pt2pt::improbe(core, id, from, tag));
        Ok(found?.map(|found| self.message(found)))
    }

    /// Receives a message of any length.
    pub fn recv_vec<T: Element>(
        &self,
        from: impl Into<Peer>,
        tag: impl Into<Tag>,
    ) -> Result<(Vec<T>, Status)> {
        self.mprobe(from, tag)?.recv_vec()
    }

    fn message(&self, (id, status): (MessageId, request::Status)) -> Message<'mpi> {
        Message { mpi: self.mpi(), id, status: Status(status) }
    }
}

impl<'mpi> Message<'mpi> {
    /// Returns the message's sender, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives this message, as [`Comm::recv`] does.
    pub fn recv(self, data: &mut (impl DataMut + ?Sized)) -> Result<Status> {
        let data = sink(data);
        Status::checked(ManuallyDrop::new(self).take(data)?)
    }

    /// Starts to receive this message, as [`Comm::irecv`] does.
    pub fn irecv<B: StableMut>(self, data: B) -> Result<Request<'mpi, B>> {
        let message = ManuallyDrop::new(self);
        Request::new(&"MPI_Imrecv", message.mpi, data, |core, data| {
            pt2pt::imrecv(core, message.id, data)
        })
    }

    /// Receives this message into a new `Vec`, as [`Comm::recv_vec`] does.
    pub fn recv_vec<T: Element>(self) -> Result<(Vec<T>, Status)> {
        let Some(count) = self.status.count::<T>() else {
            let (bytes, name) = (self.status.0.bytes, std::any::type_name::<T>());
            let why = format!("the message's {bytes} bytes are not a whole number of {name}");
            return Err(Error::new(ErrorClass::Type, why));
        };
        // SAFETY: any bytes make a valid element.
        let mut items = vec![unsafe { std::mem::zeroed::<T>() }; count];
        self.recv(&mut items).map(|status| (items, status))
    }

    fn take(&self, buffer: Buffer) -> Result<request::Status> {
        self.mpi.call_as(&"MPI_Mrecv", |core| {
            pt2pt::imrecv(core, self.id, buffer).and_then(|id| core.wait(id))
        })
    }
}

impl Drop for Message<'_> {
    fn drop(&mut self) {
        // The message's sender may be waiting for a receive.
        if !self.mpi.is_forked() {
            let _ = self.take(Buffer::EMPTY);
        }
    }
}
