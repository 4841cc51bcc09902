//! How links get their numbers.

use super::{Kind, LinkId};
use crate::net::PeerId;

/// In place of the index of a link that a transport does not have.
const ABSENT: u32 = u32::MAX;

/// How a transport's links are numbered. The transports take turns at the numbers from `first` on.
#[derive(Clone, Debug)]
pub struct Numbering {
    first: u32,
    /// The job whose ranks have fixed numbers, if one has, and by rank the index of each link.
    job: Option<u64>,
    indices: Vec<u32>,
    /// By index.
    links: Vec<LinkId>,
}

impl Numbering {
    /// The numbers of the transport of this kind.
    pub fn new(first: LinkId, kind: Kind) -> Self {
        Self { first: first.0 + kind as u32, job: None, indices: Vec::new(), links: Vec::new() }
    }

    /// The same, but rank `r` of `job` is [`LinkId::local`] of `r`, whichever transport reaches it.
    pub fn by_rank(job: u64, size: u32, kind: Kind) -> Self {
        let (job, indices) = (Some(job), vec![ABSENT; size as usize]);
        Self { job, indices, ..Self::new(LinkId::local(size as usize), kind) }
    }

    /// Numbers the transport's next link.
    pub(super) fn add(&mut self, PeerId(job, rank): PeerId) {
        let index = self.links.len() as u32;
        self.links.push(match self.indices.get_mut(rank as usize) {
            Some(slot) if self.job == Some(job) => {
                *slot = index;
                LinkId::local(rank as usize)
            }
            _ => LinkId(self.first + 2 * index),
        });
    }

    #[inline(always)]
    pub(super) fn link(&self, index: usize) -> LinkId {
        self.links[index]
    }

    /// The inverse of [`Numbering::link`]. For another's link it is too large to be an index.
    #[inline(always)]
    pub(super) fn index(&self, link: LinkId) -> usize {
        let fixed = self.indices.get(link.local_index()).copied();
        fixed.unwrap_or(link.0.wrapping_sub(self.first).rotate_right(1)) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_has_one_number_on_any_transport_and_strangers_have_others() {
        let [mut verbs, mut tcp] = Kind::ALL.map(|kind| Numbering::by_rank(7, 4, kind));
        [PeerId(7, 3), PeerId(8, 0)].into_iter().for_each(|peer| tcp.add(peer));
        [PeerId(8, 1), PeerId(7, 0)].into_iter().for_each(|peer| verbs.add(peer));
        assert_eq!([tcp.link(0), verbs.link(1)], [3, 0].map(LinkId::local));
        for (own, other) in [(&tcp, &verbs), (&verbs, &tcp)] {
            assert!(
                (0..2).all(|at| own.index(own.link(at)) == at && other.index(own.link(at)) > 2)
            );
        }
    }
}
