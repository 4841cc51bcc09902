//! How links get their numbers.

use std::sync::{Arc, Mutex};

use super::{Kind, LinkId};
use crate::class::FastMap;
use crate::net::PeerId;
use crate::sys::lock;

/// In place of the index of a link that a transport does not have.
const ABSENT: u32 = u32::MAX;

/// Which ranks have the link numbers from [`LinkId::local`] of zero on.
#[derive(Clone, Copy, Debug)]
pub enum LinkOrder<'a> {
    /// These ranks of this host have them, in ascending order. Other links are numbered on first use.
    Local(&'a [u32]),
    /// Every rank of a job has its own number, on any transport and from any host.
    ByRank {
        /// The job's identifier.
        job: u64,
        /// Its number of ranks.
        size: u32,
    },
}

impl LinkOrder<'_> {
    /// The index, for [`LinkId::local`], of a rank that has one.
    pub fn index_of(self, rank: u32) -> Option<usize> {
        match self {
            Self::Local(ranks) => ranks.binary_search(&rank).ok(),
            Self::ByRank { size, .. } => (rank < size).then_some(rank as usize),
        }
    }

    /// The rank that has an index.
    pub fn rank_at(self, index: usize) -> Option<u32> {
        match self {
            Self::Local(ranks) => ranks.get(index).copied(),
            Self::ByRank { size, .. } => (index < size as usize).then_some(index as u32),
        }
    }

    /// The first link that cannot be shared memory.
    pub fn first_remote(self) -> LinkId {
        LinkId::local(match self {
            Self::Local(ranks) => ranks.len(),
            Self::ByRank { size, .. } => size as usize,
        })
    }

    /// The numbering of the transport `kind`.
    pub fn numbering(self, kind: Kind) -> Numbering {
        let job = if let Self::ByRank { job, size } = self { Some((job, size)) } else { None };
        Numbering { job, ..Numbering::new(self.first_remote(), kind) }
    }
}

/// How a transport's links are numbered. The transports take turns at the numbers from `first` on.
#[derive(Clone, Debug)]
pub struct Numbering {
    first: u32,
    /// The job whose ranks have fixed numbers, if one has, and its size.
    job: Option<(u64, u32)>,
    /// The index of each link, by its [`LinkId::local_index`].
    indices: Vec<u32>,
    /// The number of each link, by its index.
    links: Vec<LinkId>,
    /// Each peer's number, if two transports must agree on it.
    agreed: Option<Arc<Mutex<FastMap<PeerId, LinkId>>>>,
}

impl Numbering {
    /// Numbers the links of the transport `kind`, from `first` on.
    pub fn new(first: LinkId, kind: Kind) -> Self {
        let (indices, links) = Default::default();
        Self { first: first.0 + kind as u32, job: None, indices, links, agreed: None }
    }

    /// Has a peer keep, on both transports, the number that the first to meet it gave it.
    pub(super) fn agree_with(&mut self, other: &mut Self) {
        other.agreed = Some(Arc::clone(self.agreed.insert(Arc::default())));
    }

    pub(super) fn add(&mut self, peer: PeerId) {
        let index = self.links.len() as u32;
        let mut link = match self.job {
            Some((job, size)) if job == peer.0 && peer.1 < size.into() => {
                LinkId::local(peer.1 as usize)
            }
            _ => LinkId(self.first + Kind::ALL.len() as u32 * index),
        };
        if let Some(agreed) = &self.agreed {
            link = *lock(agreed).entry(peer).or_insert(link);
        }
        self.indices.resize(self.indices.len().max(link.local_index() + 1), ABSENT);
        self.indices[link.local_index()] = index;
        self.links.push(link);
    }

    /// Leaves a link to the other transport. [`Numbering::link`] still gives its number.
    #[cfg(any(test, feature = "verbs"))]
    pub(super) fn disown(&mut self, index: usize) {
        self.indices[self.links[index].local_index()] = ABSENT;
    }

    #[inline(always)]
    pub(super) fn link(&self, index: usize) -> LinkId {
        self.links[index]
    }

    /// The inverse of [`Numbering::link`]. For another transport's link it is too large to be an
    /// index.
    #[inline(always)]
    pub(super) fn index(&self, link: LinkId) -> usize {
        self.indices.get(link.local_index()).copied().unwrap_or(ABSENT) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_has_one_number_on_any_transport_and_other_jobs_have_others() {
        let [mut verbs, mut tcp] =
            Kind::ALL.map(|kind| LinkOrder::ByRank { job: 7, size: 4 }.numbering(kind));
        [PeerId(7, 3), PeerId(8, 0)].into_iter().for_each(|peer| tcp.add(peer));
        [PeerId(8, 1), PeerId(7, 0)].into_iter().for_each(|peer| verbs.add(peer));
        assert_eq!([tcp.link(0), verbs.link(1)], [3, 0].map(LinkId::local));
        for (own, other) in [(&tcp, &verbs), (&verbs, &tcp)] {
            assert!(
                (0..2).all(|at| own.index(own.link(at)) == at && other.index(own.link(at)) > 2)
            );
        }
    }

    #[test]
    fn transports_that_agree_give_a_peer_one_number_whichever_meets_it_first() {
        let [mut verbs, mut tcp] = Kind::ALL.map(|kind| Numbering::new(LinkId::local(2), kind));
        verbs.agree_with(&mut tcp);
        verbs.add(PeerId(7, 0));
        [1, 0, 2].into_iter().for_each(|rank| tcp.add(PeerId(7, rank)));
        [1, 3].into_iter().for_each(|rank| verbs.add(PeerId(7, rank)));
        assert_eq!([verbs.link(0), verbs.link(1)], [tcp.link(1), tcp.link(0)]);
        assert!(verbs.index(tcp.link(2)) > 3 && tcp.index(verbs.link(2)) > 3);
        verbs.disown(0);
        assert!(verbs.index(verbs.link(0)) > 3 && tcp.index(verbs.link(0)) == 1);
    }
}
