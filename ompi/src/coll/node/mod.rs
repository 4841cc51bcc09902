//! Collectives among the ranks of one host, on a shared [`Board`] for each communicator.
//!
//! Which algorithm runs depends only on what all members share: the communicator, the operation,
//! the length, and the collectives that went before.

mod movement;
mod parted;
mod reducing;
mod seat;
mod setup;

use opal::btl::LinkId;
use opal::btl::sm::board::{Board, CHUNK};

pub(super) use movement::{LARGE, fits_alltoall};

use super::memory::Aligned;

/// Up to this many members all read each other. Beyond it, a tree has this many children a node.
const FLAT: usize = 8;

/// Whether a communicator has a board.
#[derive(Default)]
pub(crate) enum Node {
    /// No collective has asked for one yet.
    #[default]
    Untried,
    /// It cannot have one, and its collectives go by messages.
    Unavailable,
    Ready(Box<Shared>),
    /// Its members have been restored apart, and each has a copy of the board.
    Parted(Box<Shared>),
}

/// A communicator's board, and what goes with it.
pub(crate) struct Shared {
    board: Board,
    /// The links to the other members, by which sleepers are woken.
    links: Vec<LinkId>,
    /// A partial result on its way up the tree.
    partial: Aligned,
    /// The furthest step of any member, when the process was last saved while they were together.
    furthest: u64,
    /// Room for what another member says of its copy, once they are parted.
    news: Aligned,
}

/// The pieces, as offset and length, in which `len` bytes pass over a board: at least one, whole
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

/// The children of `member` in the tree of `size` members that has `root` at its top.
fn children(member: usize, root: usize, size: usize) -> impl Iterator<Item = usize> + Clone {
    let first = (member + size - root) % size * FLAT + 1;
    (first..size.min(first + FLAT)).map(move |place| (place + root) % size)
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

    #[test]
    fn every_member_but_the_root_is_one_members_child() {
        for (size, root) in [(2, 1), (9, 0), (10, 4), (100, 99)] {
            let mut all: Vec<_> = (0..size).flat_map(|m| children(m, root, size)).collect();
            all.push(root);
            all.sort_unstable();
            assert!(all.into_iter().eq(0..size));
        }
    }
}
