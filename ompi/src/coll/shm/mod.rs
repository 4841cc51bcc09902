//! Collectives among the ranks of one host, on a shared [`CollSegment`] for each communicator.
//!
//! Which algorithm runs depends only on what all members share: the communicator, the operation,
//! the length, and the collectives that went before. `MPI_COMM_WORLD` gets its segment at its first
//! use, and another communicator after several uses, if every member has memory to spare (`setup`).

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
use crate::core::Core;
use crate::request::CommId;
use crate::scratch::Aligned;

/// Up to this many members, each reads every other's contribution directly. More members form a
/// tree of this radix.
const FLAT: usize = RADIX;

/// Whether a communicator has a segment.
#[derive(Default)]
pub(crate) enum SegmentState {
    /// No collective has asked for one yet.
    #[default]
    Untried,
    /// The communicator cannot have a segment, so its collectives use messages.
    Unavailable,
    /// The communicator may get a segment later. Until then its collectives use messages.
    Counting {
        /// The calls so far that could have used a segment.
        calls: u64,
        /// The number of calls at which the members next try to make one.
        due: u64,
    },
    Ready(Box<CommSegment>),
    /// A restore has put the members on different hosts, and each has its own copy of the segment.
    Detached(Box<CommSegment>),
}

/// A communicator's segment, and what goes with it.
pub(crate) struct CommSegment {
    segment: CollSegment,
    /// The links to the other members, by which sleepers are woken.
    links: Vec<LinkId>,
    /// A partial result on its way up the tree.
    partial: Aligned,
    /// The furthest step that any member had reached at the last snapshot in which they shared the
    /// segment.
    furthest: u64,
    /// The receive buffer for the other members' updates, once the segment is detached.
    update: Aligned,
    /// Counts the segment among those of the process, until it is dropped.
    _reservation: setup::Reservation,
}

#[inline(always)]
fn comm_segment(core: &mut Core, comm: CommId) -> &mut CommSegment {
    match core.comms[comm.0 as usize].upper.get_mut::<SegmentState>() {
        SegmentState::Ready(state) | SegmentState::Detached(state) => state,
        _ => unreachable!("a member takes part only on a segment that is ready"),
    }
}

/// The pieces, as offset and length, in which `len` bytes pass over a segment: at least one, whole
/// elements of `width` bytes, and short enough that the readers' copies overlap the poster's.
#[inline(always)]
fn pieces(len: usize, width: usize) -> impl Iterator<Item = (usize, usize)> {
    const SHORTEST: usize = 4 << 10;
    let piece = if len < 4 * SHORTEST {
        len
    } else {
        // More pieces overlap the copies better, but each has a fixed cost. A number of pieces that
        // grows with the square root of the length balances the two.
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
