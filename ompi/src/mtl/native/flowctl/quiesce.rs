//! Recovery for a checkpoint, which is the job's. The alarm runs down a tree of all ranks. Each
//! drains by sending a flush behind its last frame on every link that it has used, and waiting for
//! the answers. So once the fan-out has come, nothing that was sent before the alarm is in flight.

use opal::btl::LinkId;

use super::recovery::{Place, Recovery, Step};
use crate::mtl::native::{Mtl, Packet};

const CHILDREN: u32 = 8;

/// The ranks next to one in the tree.
pub(crate) fn neighbours(rank: u32, size: u32) -> (Option<u32>, std::ops::Range<u32>) {
    let first = rank.saturating_mul(CHILDREN).saturating_add(1).min(size);
    (rank.checked_sub(1).map(|above| above / CHILDREN), first..size.min(first + CHILDREN))
}

/// The links to those ranks.
pub(crate) struct Tree {
    pub parent: Option<LinkId>,
    pub children: Vec<LinkId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rest {
    Alarm,
    /// With the sender's place among its parent's children.
    FanIn(u32),
    FanOut,
}

pub(in crate::mtl::native) struct Quiesce {
    recovery: Recovery,
    place: u32,
    /// The last epoch whose alarm we have passed on.
    entered: u64,
    /// The links that still need a flush, and how many flushes are unanswered.
    unflushed: Vec<LinkId>,
    unanswered: usize,
    /// How many frames of its own it has received.
    heard: u64,
}

impl Quiesce {
    pub fn new(rank: u32, size: u32) -> Self {
        let (parent, children) = neighbours(rank, size);
        let recovery =
            Recovery::new(Place { is_root: parent.is_none(), children: children.len() as u32 });
        let place = rank.saturating_sub(1) % CHILDREN;
        Self { recovery, place, entered: 0, unflushed: Vec::new(), unanswered: 0, heard: 0 }
    }
}

impl Mtl {
    pub(in crate::mtl::native) fn on_rest(&mut self, signal: Rest, epoch: u64) {
        self.flow.quiesce.heard += 1;
        let recovery = &mut self.flow.quiesce.recovery;
        match signal {
            Rest::Alarm => _ = recovery.alarm(epoch),
            Rest::FanIn(child) => recovery.fan_in(child, epoch),
            Rest::FanOut => recovery.fan_out(epoch),
        }
    }

    pub(in crate::mtl::native) fn on_flush(&mut self, link: LinkId) {
        self.flow.quiesce.heard += 1;
        self.answer(link, Packet::Flushed);
    }

    /// How many of the frames received so far have only served to come to rest.
    pub fn frames_of_rest(&self) -> u64 {
        self.flow.quiesce.heard
    }

    pub(in crate::mtl::native) fn on_flushed(&mut self) {
        self.flow.quiesce.heard += 1;
        self.flow.quiesce.unanswered = self.flow.quiesce.unanswered.saturating_sub(1);
    }

    /// Takes this rank's next steps towards rest, and says whether the job is there. The program
    /// starts nothing between the first call and that one.
    pub fn come_to_rest(&mut self, tree: &Tree) -> bool {
        let quiesce = &mut self.flow.quiesce;
        if tree.parent.is_none() {
            quiesce.recovery.raise();
        }
        let epoch = quiesce.recovery.epoch();
        let tell_children = |mtl: &mut Self, signal| {
            tree.children.iter().for_each(|&link| mtl.answer(link, Packet::Rest { signal, epoch }));
        };
        if std::mem::replace(&mut quiesce.entered, epoch) != epoch {
            self.flow.quiesce.unflushed = self.used_links().collect();
            tell_children(self, Rest::Alarm);
        }
        for link in std::mem::take(&mut self.flow.quiesce.unflushed) {
            // An answer would overtake these.
            let endpoint = self.endpoint(link);
            if endpoint.queued.is_empty() && endpoint.outbound.is_empty() {
                self.answer(link, Packet::Flush);
                self.flow.quiesce.unanswered += 1;
            } else {
                self.flow.quiesce.unflushed.push(link);
            }
        }
        let quiesce = &mut self.flow.quiesce;
        let step = quiesce.recovery.step(quiesce.unflushed.is_empty() && quiesce.unanswered == 0);
        match (step, tree.parent) {
            (Some(Step::Report), Some(parent)) => {
                let signal = Rest::FanIn(quiesce.place);
                self.answer(parent, Packet::Rest { signal, epoch });
            }
            (Some(Step::Release), _) => tell_children(self, Rest::FanOut),
            _ => {}
        }
        step == Some(Step::Release)
    }
}
