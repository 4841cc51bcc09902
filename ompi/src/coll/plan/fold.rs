//! What the reducing algorithms share: a running result, and a way to shrink a team to a power of
//! two without disturbing rank order.

use std::ops::Range;

use super::schedule::Schedule;
use super::span::Span;
use super::team::{Address, Team};

/// The reduction of the vectors of several members, as far as this member has it.
///
/// It starts as the member's input, which is never written, and moves to `home` when it is first
/// combined. Until then the other operand can land in `home`, so two members need no scratch.
pub(super) struct Partial {
    now: Span,
    home: Span,
    spare: Span,
}

impl Partial {
    pub fn new(input: Span, home: Span) -> Partial {
        Partial { now: input, home, spare: Span::EMPTY }
    }

    /// Where the running result is.
    pub fn now(&self) -> Span {
        self.now
    }

    /// Receives the bytes `keep` of another member's result, ends the round and combines them with
    /// ours, on the left if that member comes `earlier`. The other bytes are no longer valid.
    pub fn combine(
        &mut self,
        plan: &mut Schedule,
        from: Address,
        earlier: bool,
        keep: Range<usize>,
    ) {
        let (ours, out) = (self.now.part(keep.clone()), self.home.part(keep));
        let theirs = if self.now != self.home {
            out
        } else {
            if self.spare.len < out.len {
                self.spare = plan.scratch(out.len);
            }
            self.spare.first(out.len)
        };
        plan.recv(from, theirs);
        plan.wait();
        if earlier {
            plan.reduce(theirs, ours, out);
        } else {
            plan.reduce(ours, theirs, out);
        }
        self.now = self.home;
    }

    /// Receives the whole of another member's result, and combines it with ours.
    pub fn combine_all(&mut self, plan: &mut Schedule, from: Address, earlier: bool) {
        self.combine(plan, from, earlier, 0..self.now.len);
    }
}

/// A team shrunk to a power of two. Its first members form pairs of neighbours, and one of each
/// pair acts for both.
#[derive(Clone, Copy)]
pub(super) struct Folded<T> {
    team: T,
    pairs: u32,
    /// A member that must stay active. In every pair, the member of the same parity stays active.
    kept: u32,
}

impl<T: Team> Folded<T> {
    pub fn new(team: T, kept: u32) -> Self {
        Folded { team, pairs: team.size() - (1 << team.size().ilog2()), kept }
    }

    /// The other member of this member's pair, numbered as in the full team.
    pub fn partner(self) -> Option<u32> {
        (self.team.me() < 2 * self.pairs).then_some(self.team.me() ^ 1)
    }

    /// The partner that acts for this member, if this member sits out.
    pub fn proxy(self) -> Option<Address> {
        let partner = self.partner().filter(|partner| partner % 2 == self.kept % 2)?;
        Some(self.team.address(partner))
    }

    /// Combines the vector of the partner that sits out with ours, if there is such a partner.
    pub fn combine_partner(self, plan: &mut Schedule, partial: &mut Partial) {
        if let Some(partner) = self.partner() {
            partial.combine_all(plan, self.team.address(partner), partner < self.team.me());
        }
    }

    /// The number in the shrunk team of a member of the full team, or of the proxy that acts for
    /// it.
    pub fn number_of(self, member: u32) -> u32 {
        member - self.pairs.min(member.div_ceil(2))
    }

    /// The members of the full team that a run of active members act for.
    pub fn acted_for(self, active: Range<u32>) -> Range<u32> {
        active.start + self.pairs.min(active.start)..active.end + self.pairs.min(active.end)
    }
}

impl<T: Team> Team for Folded<T> {
    fn me(self) -> u32 {
        self.number_of(self.team.me())
    }

    fn size(self) -> u32 {
        self.team.size() - self.pairs
    }

    fn address(self, member: u32) -> Address {
        let paired = member < self.pairs;
        self.team.address(if paired { 2 * member + self.kept % 2 } else { member + self.pairs })
    }
}
