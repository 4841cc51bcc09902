//! Groups: ordered sets of process names, and the standard's algebra on them.
//!
//! A group is a plain value. It knows nothing of communicators, nor which process is asking.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use orte::proto::name::{JobId, Name};

use crate::{Error, ErrorClass, Result};

#[cfg(test)]
mod tests;

/// How alike two groups or two communicators are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Likeness {
    /// They are the same communicator, or groups with the same members in the same order.
    Identical,
    /// They are two communicators with the same members in the same order.
    Congruent,
    /// They have the same members in another order.
    Similar,
    /// Their members differ.
    Unequal,
}

/// The ranks `first`, `first + stride` and so on, as far as `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankRange {
    /// The first rank.
    pub first: i32,
    /// The bound, which is included if the stride lands on it.
    pub last: i32,
    /// The step: negative to count down, never zero.
    pub stride: i32,
}

/// An ordered set of processes. Cloning it copies no members.
#[derive(Clone, Debug)]
pub struct Group(Members);

#[derive(Clone, Debug)]
enum Members {
    /// Consecutive ranks of one job, which take no memory.
    Run {
        job: JobId,
        first: u32,
        size: u32,
    },
    List(Arc<List>),
}

#[derive(Debug)]
struct List {
    names: Box<[Name]>,
    /// The first reverse look-up builds this map, because many groups never need it.
    ranks: OnceLock<HashMap<Name, u32>>,
}

impl Group {
    /// The group with no members.
    pub const EMPTY: Self = Self::job(JobId(0), 0);

    /// Every process of a job, in rank order.
    pub const fn job(job: JobId, size: u32) -> Self {
        Self(Members::Run { job, first: 0, size })
    }

    /// The named processes in that order. The caller sees to it that none is named twice.
    pub fn new(names: Vec<Name>) -> Self {
        let Some(&Name { job, rank: first }) = names.first() else { return Self::EMPTY };
        if names.iter().zip(first..).all(|(&name, rank)| name == Name { job, rank }) {
            return Self(Members::Run { job, first, size: names.len() as u32 });
        }
        Self(Members::List(Arc::new(List { names: names.into(), ranks: OnceLock::new() })))
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> u32 {
        match &self.0 {
            Members::Run { size, .. } => *size,
            Members::List(list) => list.names.len() as u32,
        }
    }

    /// The member with this rank.
    ///
    /// # Panics
    /// If `rank` is not below [`size`](Self::size).
    #[inline]
    pub fn name(&self, rank: u32) -> Name {
        match &self.0 {
            Members::Run { job, first, size } => {
                assert!(rank < *size, "the rank is outside the group");
                Name { job: *job, rank: first + rank }
            }
            Members::List(list) => list.names[rank as usize],
        }
    }

    /// The members in rank order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = Name> + '_ {
        (0..self.size()).map(|rank| self.name(rank))
    }

    /// The rank of a process, if it is a member.
    pub fn rank_of(&self, name: Name) -> Option<u32> {
        match &self.0 {
            Members::Run { job, first, size } => {
                name.rank.checked_sub(*first).filter(|rank| name.job == *job && rank < size)
            }
            Members::List(list) => {
                let index = || list.names.iter().copied().zip(0..).collect();
                list.ranks.get_or_init(index).get(&name).copied()
            }
        }
    }

    /// Whether a process is a member.
    pub fn contains(&self, name: Name) -> bool {
        self.rank_of(name).is_some()
    }

    /// The rank in `other` of this group's member `rank`, if it has one there.
    pub fn translate(&self, rank: u32, other: &Self) -> Result<Option<u32>> {
        Ok(other.rank_of(self.name(self.check(rank.into())?)))
    }

    /// Compares two groups. The result is never [`Likeness::Congruent`].
    pub fn compare(&self, other: &Self) -> Likeness {
        if self.size() != other.size() {
            Likeness::Unequal
        } else if self.names().eq(other.names()) {
            Likeness::Identical
        } else if self.names().all(|name| other.contains(name)) {
            Likeness::Similar
        } else {
            Likeness::Unequal
        }
    }

    /// This group's members, followed by those that only `other` has.
    pub fn union(&self, other: &Self) -> Self {
        Self::new(self.names().chain(other.names().filter(|&name| !self.contains(name))).collect())
    }

    /// The members that `other` has too, in this group's order.
    pub fn intersection(&self, other: &Self) -> Self {
        Self::new(self.names().filter(|&name| other.contains(name)).collect())
    }

    /// The members that `other` lacks, in this group's order.
    pub fn difference(&self, other: &Self) -> Self {
        Self::new(self.names().filter(|&name| !other.contains(name)).collect())
    }

    /// The members with the given ranks, in the order given.
    pub fn include(&self, ranks: impl IntoIterator<Item = i64>) -> Result<Self> {
        // This stops at the first rank that is out of range or repeated, so an absurd range costs
        // no more than the group's size.
        let mut seen = vec![false; self.size() as usize];
        let name = |rank| {
            let rank = self.check(rank)?;
            if std::mem::replace(&mut seen[rank as usize], true) {
                let why = format_args!("rank {rank} is listed twice");
                return Err(Error::new(ErrorClass::Rank, why));
            }
            Ok(self.name(rank))
        };
        ranks.into_iter().map(name).collect::<Result<_>>().map(Self::new)
    }

    /// All members but those with the given ranks.
    pub fn exclude(&self, ranks: impl IntoIterator<Item = i64>) -> Result<Self> {
        Ok(self.difference(&self.include(ranks)?))
    }

    /// [`include`](Self::include) for ranks given as ranges.
    pub fn include_ranges(&self, ranges: &[RankRange]) -> Result<Self> {
        let ranges = ranges.iter().map(RankRange::ranks).collect::<Result<Vec<_>>>()?;
        self.include(ranges.into_iter().flatten())
    }

    /// [`exclude`](Self::exclude) for ranks given as ranges.
    pub fn exclude_ranges(&self, ranges: &[RankRange]) -> Result<Self> {
        Ok(self.difference(&self.include_ranges(ranges)?))
    }

    fn check(&self, rank: i64) -> Result<u32> {
        let size = self.size();
        u32::try_from(rank).ok().filter(|&rank| rank < size).ok_or_else(|| {
            Error::new(ErrorClass::Rank, format_args!("rank {rank} is outside a group of {size}"))
        })
    }
}

impl RankRange {
    fn ranks(&self) -> Result<impl Iterator<Item = i64> + use<>> {
        let [first, last, stride] = [self.first, self.last, self.stride].map(i64::from);
        if stride == 0 || (last - first) * stride.signum() < 0 {
            let why =
                format!("a stride of {stride} does not lead from rank {first} to rank {last}");
            return Err(Error::new(ErrorClass::Arg, why));
        }
        Ok((0..=(last - first) / stride).map(move |step| first + step * stride))
    }
}
