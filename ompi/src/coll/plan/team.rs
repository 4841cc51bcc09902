//! Who takes part in an algorithm. A team numbers its members from zero and maps each to an
//! address, so an algorithm runs as well on a part of a communicator as on the whole.

/// A process that a step exchanges a message with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    /// A rank of this process's own group.
    Local(u32),
    /// A rank of an intercommunicator's other group.
    Remote(u32),
}

/// An ordered set of processes that includes this one.
pub(crate) trait Team: Copy {
    /// This process's number in the team.
    fn me(self) -> u32;

    fn size(self) -> u32;

    fn address(self, member: u32) -> Address;

    /// The member `distance` places after this one, round the ring. The distance is at most the size.
    fn ahead(self, distance: u32) -> u32 {
        (self.me() + distance) % self.size()
    }

    /// The member `distance` places before this one, round the ring.
    fn behind(self, distance: u32) -> u32 {
        self.ahead(self.size() - distance)
    }
}

/// Every rank of this process's group, in order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Whole {
    pub rank: u32,
    pub size: u32,
}

impl Team for Whole {
    fn me(self) -> u32 {
        self.rank
    }

    fn size(self) -> u32 {
        self.size
    }

    fn address(self, member: u32) -> Address {
        Address::Local(member)
    }
}

/// The powers of two below `size`, rising: the distances of a logarithmic algorithm's rounds.
pub(super) fn distances(size: u32) -> impl DoubleEndedIterator<Item = u32> {
    (0..size.next_power_of_two().trailing_zeros()).map(|round| 1 << round)
}
