//! What a program says of a message, and what it learns: communicator, peer, tag, mode and status.

use std::fmt;

use super::Envelope;
use crate::{Error, ErrorClass, Result};

/// Names a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CommId(pub u32);

impl CommId {
    /// All ranks of the job.
    pub const WORLD: Self = Self(0);
    /// This rank alone.
    pub const SELF: Self = Self(1);
}

/// The largest tag.
pub const TAG_UB: u32 = i32::MAX as u32;

/// The other end of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// This rank of the communicator, or of its remote group.
    Rank(u32),
    /// Any sender, as `MPI_ANY_SOURCE`.
    Any,
    /// Nobody: the operation does nothing, and completes at once.
    Null,
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rank(rank) => write!(f, "rank {rank}"),
            Self::Any => f.write_str("any rank"),
            Self::Null => f.write_str("no rank"),
        }
    }
}

/// The tag of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// This tag, which is at most [`TAG_UB`].
    Is(u32),
    /// Any tag, as `MPI_ANY_TAG`. Only a receive may use it.
    Any,
}

/// When a send may complete.
///
/// ```
/// # ompi::run(|world| {
/// world.mode(ompi::Mode::Buffered).send(&vec![1u8; 1 << 20], world.rank(), 0)?;
/// assert_eq!(world.recv_vec::<u8>(world.rank(), 0)?.0.len(), 1 << 20);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// The send completes when its buffer may be used again.
    Standard,
    /// The send does not complete before its receive has started.
    Synchronous,
    /// The send completes at once. Data that cannot leave yet is copied to the heap.
    Buffered,
}

/// The outcome of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// Who sent the message.
    pub source: Peer,
    /// The message's tag.
    pub tag: Tag,
    /// How many packed bytes were received, or for a probe, would be.
    pub bytes: usize,
    /// Whether the operation was cancelled.
    pub cancelled: bool,
    /// Whether the message was longer than the buffer.
    pub truncated: bool,
    /// Whether the operation ended in an error, which the table of requests keeps.
    pub failed: bool,
}

impl Status {
    /// The status of a send, and of an inactive request.
    pub const EMPTY: Self = Self {
        source: Peer::Any,
        tag: Tag::Any,
        bytes: 0,
        cancelled: false,
        truncated: false,
        failed: false,
    };

    /// The status of a receive from [`Peer::Null`].
    pub const NULL: Self = Self { source: Peer::Null, ..Self::EMPTY };

    /// The status of a message of `total` bytes in a buffer of `room` bytes.
    #[inline(always)]
    pub(crate) fn of(envelope: &Envelope, total: usize, room: usize) -> Self {
        let (source, tag) = (Peer::Rank(envelope.source), Tag::Is(envelope.tag));
        Self { source, tag, bytes: total.min(room), truncated: total > room, ..Self::EMPTY }
    }

    /// Returns an error if the message was truncated.
    #[inline(always)]
    pub fn check(self) -> Result<Self> {
        if self.truncated { Err(truncation(self.source, self.bytes)) } else { Ok(self) }
    }
}

#[cold]
fn truncation(source: Peer, room: usize) -> Error {
    let text = format!(
        "the message from {source} is longer than the receive buffer's {room} bytes; \
         raise the count"
    );
    Error::new(ErrorClass::Truncate, text)
}
