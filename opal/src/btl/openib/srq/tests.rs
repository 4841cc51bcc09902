use super::super::events::Notice;
use super::super::events::rig::*;
use super::super::queues::{Kind, Sharing};
use super::*;
use crate::verbs::sim::{Fabric, Hardware};
use crate::verbs::{Element, EventKind, QueuePair};

const TAG: u16 = 0xbeef;
const SIZE: usize = 4096;
const QUEUE: Queue = Queue {
    size: SIZE,
    count: 50,
    low: 45,
    kind: Kind::Shared(Sharing { max_sends: 8, initial: 8, limit: 2 }),
};

/// A sender, and a receiver on another adapter with one shared queue.
struct Link {
    pairs: [QueuePair; 2],
    receives: Receives,
    sender: Rig,
    rig: Rig,
}

impl Link {
    fn new(fabric: &Fabric, xrc: bool) -> Self {
        let [sender, rig] = [(); 2].map(|()| Rig::new(&fabric.add(Hardware::infiniband())));
        let xrc = xrc.then(|| XrcDomain::open(&rig.device, None).unwrap());
        let through = xrc.as_ref().map(|xrc| (xrc, &rig.completions));
        let receives = Receives::new(&rig.events, &QUEUE, &rig.domain, TAG, through).unwrap();
        let pairs = match &xrc {
            Some(xrc) => [
                QueuePair::xrc_send(&sender.domain, &sender.completions, CAPACITY).unwrap(),
                QueuePair::xrc_receive(xrc).unwrap(),
            ],
            None => [sender.pair(None), rig.pair(Some(receives.queue()))],
        };
        connect(&pairs[0], &pairs[1]);
        Self { pairs, receives, sender, rig }
    }

    /// Sends `count` messages before the receiver looks, and then has it read and return them.
    fn burst(&mut self, count: u32) {
        for message in 0..count {
            let number = self.receives.queue().number().unwrap_or(0);
            send(&self.pairs[0], number, &message.to_le_bytes());
            completion(&self.sender.completions);
        }
        for message in 0..count {
            let done = completion(&self.rig.completions);
            assert_eq!(done.wr_id >> 48, TAG.into());
            // SAFETY: it has just completed.
            let bytes = unsafe { self.receives.bytes(done.wr_id, done.byte_len as usize) };
            assert_eq!(bytes, message.to_le_bytes());
            self.receives.give_back(done.wr_id);
        }
    }

    /// What the device sees: the buffers that are posted, those registered, and the limit.
    fn state(&self) -> (u32, u32, u32) {
        let posted = self.rig.adapter.shared_queues()[0].1 as u32;
        let registered = self.rig.adapter.counters().registered_bytes / SIZE as u64;
        (posted, registered as u32, self.receives.queue().limit().unwrap())
    }
}

#[test]
fn a_queue_doubles_at_each_limit_until_it_is_full() {
    for xrc in [false, true] {
        on_fabric(|fabric| {
            let mut link = Link::new(fabric, xrc);
            assert!(link.receives.queue().depth >= 50);
            assert_eq!(link.state(), (8, 8, 2));
            let mut before = 8;
            for (posted, low, limit) in [(16, 12, 2), (32, 24, 2), (50, 45, 0)] {
                link.burst(before - 1);
                assert_eq!(link.rig.notices(), [Notice::Refill { device: DEVICE, tag: TAG }]);
                // The service thread has neither posted nor armed.
                assert_eq!(link.state(), (1, before, 0));
                link.receives.refill().unwrap();
                assert_eq!(link.receives.targets, Targets { posted, low, limit });
                assert_eq!(link.state(), (posted, posted, limit));
                before = posted;
            }
            link.burst(50);
            link.receives.refill().unwrap();
            assert_eq!(link.state(), (50, 50, 0));
            assert_eq!((link.rig.notices(), link.rig.reports()), (vec![], vec![]));
        });
    }
}

#[test]
fn light_traffic_is_refilled_at_the_low_watermark_and_never_grows_it() {
    on_fabric(|fabric| {
        let mut link = Link::new(fabric, false);
        for posted in [7, 8].repeat(50) {
            link.burst(1);
            link.receives.refill().unwrap();
            assert_eq!(link.state(), (posted, 8, 2));
        }
    });
}

#[test]
fn without_memory_a_queue_works_on_at_its_size() {
    on_fabric(|fabric| {
        let mut link = Link::new(fabric, false);
        link.rig.adapter.limit_locked_memory(10 * SIZE as u64);
        for _ in 0..3 {
            link.burst(8);
            link.rig.settle();
            link.receives.refill().unwrap();
            assert_eq!(link.state(), (8, 8, 0));
        }
        let another = Receives::new(&link.rig.events, &QUEUE, &link.rig.domain, 0, None);
        assert_eq!(another.err().unwrap().raw_os_error(), Some(libc::ENOMEM));
    });
}

#[test]
fn an_event_reaches_only_its_owner_and_is_dropped_once_that_has_gone() {
    on_rig(|rig| {
        let [mut first, mut second] =
            [1, 2].map(|tag| Receives::new(&rig.events, &QUEUE, &rig.domain, tag, None).unwrap());
        let queue = Arc::clone(second.queue());
        let limit =
            || rig.adapter.raise(EventKind::SRQ_LIMIT_REACHED, Element::SharedQueue(queue.id()));
        limit();
        assert_eq!(rig.notices(), [Notice::Refill { device: DEVICE, tag: 2 }]);
        first.refill().and(second.refill()).unwrap();
        assert_eq!((first.targets.posted, second.targets.posted), (8, 16));
        drop(second);
        limit();
        assert_eq!((rig.notices(), rig.reports()), (vec![], vec![]));
    });
}
