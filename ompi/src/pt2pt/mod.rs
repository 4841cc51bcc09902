//! The point-to-point calls. They check their arguments, turn ranks into links and envelopes, and
//! wait; the protocol itself is [`mtl`](crate::mtl)'s.

mod buffered;
mod complete;
mod partitioned;
mod probe;
mod recv;
mod send;

use std::fmt;

use opal::btl::LinkId;

use crate::engine::{Comm, CommId, State};
use crate::mtl::Envelope;
use crate::{Error, ErrorClass, Result};

pub use buffered::{Attachment, Holder};
pub(crate) use buffered::{Buffers, Charge};
pub(crate) use partitioned::Pairings;

/// The largest tag.
pub const TAG_UB: u32 = i32::MAX as u32;

/// The other end of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// This rank of the communicator, or of its remote group.
    Rank(u32),
    /// Whoever sends.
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
    /// This one, at most [`TAG_UB`].
    Is(u32),
    /// For a receive, any.
    Any,
}

/// When a send may complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// When its buffer may be used again.
    Standard,
    /// Not before its receive has started.
    Synchronous,
    /// At once, its bytes being copied if need be.
    Buffered,
}

#[cold]
fn bad_rank(argument: &str, rank: u32, comm: &Comm) -> Error {
    let group = if comm.is_inter() { "remote group" } else { "communicator" };
    let last = comm.peers() - 1;
    Error::new(
        ErrorClass::Rank,
        format_args!("{argument} is {rank}, but the {group} has ranks 0 to {last}"),
    )
}

#[cold]
fn bad_tag(tag: Tag) -> Error {
    match tag {
        Tag::Any => {
            Error::new(ErrorClass::Tag, "tag is the wildcard, which only a receive may use")
        }
        Tag::Is(tag) => Error::new(ErrorClass::Tag, format_args!("tag is {tag}, above {TAG_UB}")),
    }
}

impl State {
    /// The link to `rank`, which is looked up on first use.
    #[inline]
    pub(crate) fn link(&mut self, comm: CommId, rank: u32) -> Result<LinkId> {
        let record = self.comm(comm)?;
        match record.links.get(rank as usize).copied().map(LinkId) {
            None => Err(bad_rank("dest", rank, record)),
            Some(LinkId::NONE) => {
                let link = self.link_to(record.peer(rank))?;
                self.comm_mut(comm)?.links[rank as usize] = link.0;
                Ok(link)
            }
            Some(link) => Ok(link),
        }
    }

    /// The link and envelope of a send; `None` if it goes to nobody.
    #[inline]
    fn address(&mut self, comm: CommId, to: Peer, tag: Tag) -> Result<Option<(LinkId, Envelope)>> {
        let record = self.comm(comm)?;
        let Tag::Is(tag @ ..=TAG_UB) = tag else { return Err(bad_tag(tag)) };
        let envelope = Envelope { context: record.context(), source: record.rank(), tag };
        match to {
            Peer::Rank(rank) => Ok(Some((self.link(comm, rank)?, envelope))),
            Peer::Null => Ok(None),
            Peer::Any => Err(Error::new(
                ErrorClass::Rank,
                "dest is the wildcard, which only a receive may use",
            )),
        }
    }

    /// The pattern of a receive; `None` if it comes from nobody.
    #[inline(always)]
    fn pattern(&self, comm: CommId, from: Peer, tag: Tag) -> Result<Option<Envelope>> {
        let record = self.comm(comm)?;
        let tag = match tag {
            Tag::Is(tag @ ..=TAG_UB) => tag,
            Tag::Any => Envelope::ANY,
            Tag::Is(_) => return Err(bad_tag(tag)),
        };
        let source = match from {
            Peer::Rank(rank) if rank < record.peers() => rank,
            Peer::Rank(rank) => return Err(bad_rank("source", rank, record)),
            Peer::Any => Envelope::ANY,
            Peer::Null => return Ok(None),
        };
        Ok(Some(Envelope { context: record.context(), source, tag }))
    }
}
