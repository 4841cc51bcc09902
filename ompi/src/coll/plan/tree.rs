//! A binomial tree whose subtrees are runs of consecutive members, whichever member is the root.
//!
//! Runs of 1, 2, 4, ... members merge in pairs. The root leads any run that it is in, and the first
//! member leads every other. So gathered blocks need no rotation, and reductions keep rank order.

use std::ops::Range;

use super::team::{Team, distances};

/// One member's place in the tree.
#[derive(Clone, Copy)]
pub(super) struct Tree {
    me: u32,
    size: u32,
    root: u32,
    /// The width of the longest run that this member leads.
    width: u32,
}

/// A child, and the members under it, itself among them.
pub(super) struct Child {
    pub member: u32,
    pub subtree: Range<u32>,
}

impl Tree {
    pub fn new(team: impl Team, root: u32) -> Tree {
        let mut tree = Tree { me: team.me(), size: team.size(), root, width: 1 };
        while tree.width < tree.size && tree.leader(tree.run(tree.me, tree.width * 2)) == tree.me {
            tree.width *= 2;
        }
        tree
    }

    pub fn parent(self) -> Option<u32> {
        (self.me != self.root).then(|| self.leader(self.run(self.me, self.width * 2)))
    }

    /// This member and all under it.
    pub fn subtree(self) -> Range<u32> {
        self.run(self.me, self.width)
    }

    /// The children, nearest first: each one's subtree adjoins the members met so far.
    pub fn children(self) -> impl DoubleEndedIterator<Item = Child> {
        distances(self.width).filter_map(move |width| {
            let subtree = self.run(self.me ^ width, width);
            (!subtree.is_empty()).then(|| Child { member: self.leader(subtree.clone()), subtree })
        })
    }

    /// The aligned run of `width` members around `member`, cut off at the team's end.
    fn run(self, member: u32, width: u32) -> Range<u32> {
        let start = member & !(width - 1);
        start..(start + width).min(self.size)
    }

    fn leader(self, run: Range<u32>) -> u32 {
        if run.contains(&self.root) { self.root } else { run.start }
    }
}
