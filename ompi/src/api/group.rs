//! Groups, which are plain values: nothing here enters the core.

use orte::proto::name::Name;

use crate::Result;
use crate::group::{self, Likeness};

/// An ordered set of processes.
///
/// ```
/// # ompi::run(|world| {
/// let others = world.group().exclude([0])?;
/// assert_eq!(others.rank(), world.rank().checked_sub(1));
/// assert_eq!(world.create(&others)?.is_some(), world.rank() != 0);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct Group {
    pub(super) members: group::Group,
    pub(super) me: Name,
}

impl Group {
    fn with(&self, members: group::Group) -> Self {
        Self { members, me: self.me }
    }

    /// The number of members.
    pub fn size(&self) -> u32 {
        self.members.size()
    }

    /// This process's rank, if it is a member of the group.
    pub fn rank(&self) -> Option<u32> {
        self.members.rank_of(self.me)
    }

    /// The rank in `other` of this group's member `rank`, if it has one there.
    pub fn translate(&self, rank: u32, other: &Self) -> Result<Option<u32>> {
        self.members.translate(rank, &other.members)
    }

    /// Compares two groups. The result is never [`Likeness::Congruent`].
    pub fn compare(&self, other: &Self) -> Likeness {
        self.members.compare(&other.members)
    }

    /// Makes a group of the members with these ranks, in the order given.
    pub fn include(&self, ranks: impl IntoIterator<Item = u32>) -> Result<Self> {
        Ok(self.with(self.members.include(ranks.into_iter().map(i64::from))?))
    }

    /// Makes a group of all members but those with these ranks.
    pub fn exclude(&self, ranks: impl IntoIterator<Item = u32>) -> Result<Self> {
        Ok(self.with(self.members.exclude(ranks.into_iter().map(i64::from))?))
    }

    /// Makes a group of this group's members, followed by those that only `other` has.
    pub fn union(&self, other: &Self) -> Self {
        self.with(self.members.union(&other.members))
    }

    /// Makes a group of the members that `other` has too, in this group's order.
    pub fn intersection(&self, other: &Self) -> Self {
        self.with(self.members.intersection(&other.members))
    }

    /// Makes a group of the members that `other` lacks, in this group's order.
    pub fn difference(&self, other: &Self) -> Self {
        self.with(self.members.difference(&other.members))
    }
}
