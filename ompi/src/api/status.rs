//! What a receive or a probe found.

use super::Element;
use crate::Result;
use crate::request::{self, Peer, Tag};

/// The outcome of an operation.
///
/// ```
/// # ompi::run(|world| {
/// let me = world.rank();
/// let status = world.sendrecv(&[1u32, 2], me, 5, &mut [0u32; 9], me, ompi::Tag::Any)?;
/// assert_eq!((status.source(), status.tag(), status.count::<u32>()), (Some(me), Some(5), Some(2)));
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub(super) request::Status);

impl Status {
    /// Turns a truncated receive into an error.
    #[inline(always)]
    pub(super) fn checked(status: request::Status) -> Result<Self> {
        status.check().map(Self)
    }

    /// The sender's rank. It is `None` for a send, and if no message was received.
    pub fn source(&self) -> Option<u32> {
        if let Peer::Rank(rank) = self.0.source { Some(rank) } else { None }
    }

    /// The message's tag. It is `None` whenever [`source`](Self::source) is.
    pub fn tag(&self) -> Option<u32> {
        if let Tag::Is(tag) = self.0.tag { Some(tag) } else { None }
    }

    /// How many elements of `T` the message holds, or `None` if that is not a whole number.
    pub fn count<T: Element>(&self) -> Option<usize> {
        let (bytes, size) = (self.0.bytes, T::datatype().size());
        bytes.is_multiple_of(size).then(|| bytes / size.max(1))
    }

    /// Whether the operation was cancelled.
    pub fn cancelled(&self) -> bool {
        self.0.cancelled
    }
}
