//! Quiescing the whole job for a snapshot, and resuming in a restored process.
//!
//! The alarm runs down a tree of all ranks. Each rank drains by sending a flush behind its last
//! frame on every link that it has used, and waiting for the acknowledgements. So once the fan-out
//! has come, nothing that was sent before the alarm is in flight.

use opal::btl::LinkId;

use super::recovery::{Place, Recovery, Step};
use crate::mtl::extensions::CHILDREN;
use crate::mtl::native::{Native, Packet};
use crate::mtl::{Mtl, Quiesce, Surveys, Tree, neighbours};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::mtl::native) enum Signal {
    Alarm,
    /// Carries the sender's index among its parent's children.
    FanIn(u32),
    FanOut,
    /// Asks for `Flushed`, which shows that all frames before it have been taken in.
    Flush,
    Flushed,
}

pub(in crate::mtl::native) struct Quiescing {
    recovery: Recovery,
    place: u32,
    /// The last epoch whose alarm we have passed on.
    entered: u64,
    /// The links that still need a flush, and how many flushes are unanswered.
    unflushed: Vec<LinkId>,
    unanswered: usize,
    /// How many packets of this protocol have been received.
    received: u64,
}

impl Quiescing {
    pub fn new(rank: u32, size: u32) -> Self {
        let (parent, children) = neighbours(rank, size);
        let recovery =
            Recovery::new(Place { is_root: parent.is_none(), children: children.len() as u32 });
        let place = rank.saturating_sub(1) % CHILDREN;
        Self { recovery, place, entered: 0, unflushed: Vec::new(), unanswered: 0, received: 0 }
    }
}

impl Quiesce for Native {
    fn quiesce(&mut self, tree: &Tree) -> bool {
        let quiesce = &mut self.flow.quiesce;
        if tree.parent.is_none() {
            quiesce.recovery.raise();
        }
        let epoch = quiesce.recovery.epoch();
        let tell_children = |mtl: &mut Self, signal| {
            let packet = Packet::Quiesce { signal, epoch };
            tree.children.iter().for_each(|&link| mtl.queue_control(link, packet));
        };
        if std::mem::replace(&mut quiesce.entered, epoch) != epoch {
            self.flow.quiesce.unflushed = self.used_links().collect();
            tell_children(self, Signal::Alarm);
        }
        for link in std::mem::take(&mut self.flow.quiesce.unflushed) {
            // The flush is a control packet, and would overtake the sends that wait for room.
            let endpoint = self.endpoint(link);
            if endpoint.queued.is_empty() && endpoint.outbound.is_empty() {
                self.queue_control(link, Packet::Quiesce { signal: Signal::Flush, epoch });
                self.flow.quiesce.unanswered += 1;
            } else {
                self.flow.quiesce.unflushed.push(link);
            }
        }
        let quiesce = &mut self.flow.quiesce;
        let step = quiesce.recovery.step(quiesce.unflushed.is_empty() && quiesce.unanswered == 0);
        match (step, tree.parent) {
            (Some(Step::Report), Some(parent)) => {
                let signal = Signal::FanIn(quiesce.place);
                self.queue_control(parent, Packet::Quiesce { signal, epoch });
            }
            (Some(Step::Release), _) => tell_children(self, Signal::FanOut),
            _ => {}
        }
        step == Some(Step::Release)
    }

    fn quiesce_frames(&self) -> u64 {
        self.flow.quiesce.received
    }

    fn on_restore(&mut self, pull_first: bool) -> Vec<LinkId> {
        self.tuning.pull_first = pull_first;
        self.registrations.clear();
        self.reconnects = Default::default();
        // Open questions could not be answered over the same links. Their askers start again too.
        self.flow.questions.open.clear();
        self.begin_survey();
        let mut links = Vec::from_iter(self.messages.iter_mut().map(|(_, it)| it.forget_keys()));
        for (link, endpoint) in (0..).map(LinkId).zip(&mut self.endpoints) {
            endpoint.network = None;
            let is_needed = endpoint.used || endpoint.connected || endpoint.flow.is_some();
            links.extend(is_needed.then_some(link));
        }
        links.sort_unstable_by_key(|link| link.0);
        links.dedup();
        links
    }
}

impl Native {
    pub(in crate::mtl::native) fn on_quiesce(&mut self, link: LinkId, signal: Signal, epoch: u64) {
        let quiesce = &mut self.flow.quiesce;
        quiesce.received += 1;
        match signal {
            Signal::Alarm => _ = quiesce.recovery.alarm(epoch),
            Signal::FanIn(child) => quiesce.recovery.fan_in(child, epoch),
            Signal::FanOut => quiesce.recovery.fan_out(epoch),
            Signal::Flush => {
                self.queue_control(link, Packet::Quiesce { signal: Signal::Flushed, epoch })
            }
            Signal::Flushed => quiesce.unanswered = quiesce.unanswered.saturating_sub(1),
        }
    }
}
