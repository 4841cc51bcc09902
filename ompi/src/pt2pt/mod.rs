//! The point-to-point calls. They check their arguments, turn ranks into links and envelopes, and
//! wait; the protocol itself is [`mtl`](crate::mtl)'s.

mod buffered;
mod complete;
mod partitioned;
mod probe;
mod recv;
mod send;

use opal::btl::LinkId;

use crate::engine::{Comm, CommId, State};
use crate::request::{Charge, Envelope, Mode, Peer, TAG_UB, Tag};
use crate::{Error, ErrorClass, Result};

pub(crate) use buffered::Buffers;
pub use buffered::{Attachment, Holder};
pub(crate) use partitioned::Pairings;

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
