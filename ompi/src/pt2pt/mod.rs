//! The point-to-point calls. They check their arguments, turn ranks into links and envelopes, and
//! wait; the protocol itself is `mtl`'s.

mod buffered;
mod partitioned;
mod persistent;
mod probe;
mod recv;
mod send;

use opal::btl::LinkId;

use crate::core::{Core, bad_rank};
use crate::request::{BufferClaim, CommId, Envelope, Mode, Peer, TAG_UB, Tag};
use crate::{Error, ErrorClass, Result};

pub use buffered::*;
pub use partitioned::*;
pub use persistent::*;
pub use probe::*;
pub use recv::*;
pub use send::*;

#[cold]
fn bad_tag(tag: Tag) -> Error {
    match tag {
        Tag::Any => {
            Error::new(ErrorClass::Tag, "tag is the wildcard, which only a receive may use")
        }
        Tag::Is(tag) => Error::new(ErrorClass::Tag, format_args!("tag is {tag}, above {TAG_UB}")),
    }
}

/// The link and envelope of a send; `None` if it goes to nobody.
#[inline]
fn address(
    core: &mut Core,
    comm: CommId,
    to: Peer,
    tag: Tag,
) -> Result<Option<(LinkId, Envelope)>> {
    let record = core.comm(comm)?;
    let Tag::Is(tag @ ..=TAG_UB) = tag else { return Err(bad_tag(tag)) };
    let envelope = Envelope { context: record.context(), source: record.rank(), tag };
    match to {
        Peer::Rank(rank) => Ok(Some((core.link(comm, rank)?, envelope))),
        Peer::Null => Ok(None),
        Peer::Any => {
            Err(Error::new(ErrorClass::Rank, "dest is the wildcard, which only a receive may use"))
        }
    }
}

/// The pattern of a receive; `None` if it comes from nobody.
#[inline(always)]
fn pattern(core: &Core, comm: CommId, from: Peer, tag: Tag) -> Result<Option<Envelope>> {
    let record = core.comm(comm)?;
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
