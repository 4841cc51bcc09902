//! Collectives among the ranks of one host, on a shared [`CollSegment`] for each communicator.
//!
//! Which algorithm runs depends only on what all members share: the communicator, the operation,
//! the length, and the collectives that went before. A communicator gets its segment once it has been
//! used several times, if every member has memory to spare (`setup`).

mod detached;
mod member;
mod movement;
mod reducing;
mod setup;

use opal::btl::LinkId;
use opal::btl::sm::coll_segment::{CHUNK, CollSegment};

pub(crate) use detached::{detach_segments, list_segments};
pub(super) use movement::*;
pub(super) use reducing::*;
pub(crate) use setup::*;

use super::plan::segment_order::{RADIX, children};
use crate::scratch::Aligned;

/// Up to this many members all read each other. Beyond it, a tree has this many children a node.
const FLAT: usize = RADIX;

/// Whether a communicator has a segment.
#[derive(Default)]
pub(crate) enum Node {
    /// No collective has asked for one yet.
    #[default]
    Untried,
    /// It cannot have one, and its collectives go by messages.
    Unavailable,
    /// It may get one later. Until then its collectives go by messages.
    Counting {
        /// The calls so far that could have used a segment.
        calls: u64,
        /// The number of calls at which the members next try to make one.
        due: u64,
    },
    Ready(Box<Shared>),
    /// Its members have been restored apart, and each has a copy of the segment.
    Detached(Box<Shared>),
}

/// A communicator's segment, and what goes with it.
pub(crate) struct Shared {
    segment: CollSegment,
    /// The links to the other members, by which sleepers are woken.
    links: Vec<LinkId>,
    /// A partial result on its way up the tree.
    partial: Aligned,
    /// The furthest step of any member, when the process was last saved while they were together.
    furthest: u64,
    /// Room for what another member says of its copy, once they are detached.
    news: Aligned,
    /// Counts the segment among those of the process, until it is dropped.
    _reservation: setup::Reservation,
}

/// The pieces, as offset and length, in which `len` bytes pass over a segment: at least one, whole
/// elements of `width` bytes, and short enough that the readers' copies overlap the poster's.
#[inline(always)]
fn pieces(len: usize, width: usize) -> impl Iterator<Item = (usize, usize)> {
    const SHORTEST: usize = 4 << 10;
    let piece = if len < 4 * SHORTEST {
        len
    } else {
        // As in a ring, the number of pieces is best at the root of the length.
        let even = len.div_ceil((len / SHORTEST).isqrt()).next_multiple_of(64 * width);
        even.min(CHUNK / width * width)
    };
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let offset = next?;
        next = Some(offset + piece).filter(|&next| next < len);
        Some((offset, piece.min(len - offset)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_the_bytes_in_whole_elements() {
        for width in [1, 8, 12, 20] {
            for len in [0, 1, 300, 512, 513, 9999, 100_003].map(|count| count * width) {
                let mut end = 0;
                for (offset, piece) in pieces(len, width) {
                    assert!(offset == end && piece <= CHUNK && piece.is_multiple_of(width));
                    end += piece;
                }
                assert_eq!(end, len);
            }
        }
        assert_eq!(pieces(0, 1).count(), 1);
    }
}
